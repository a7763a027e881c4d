"""The CACE within the levels of a column, from completed outcomes at the fit's alphas."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from statsmodels.stats.contrast import ContrastResults

from smcace.base.fitting import Fit
from smcace.cace.cautions import strength_among, weak_groups
from smcace.cace.moments import Contrasts, MomentEffects
from smcace.cace.robust import alternatives
from smcace.cace.trial import Trial
from smcace.core.bootstrap import bootstrap
from smcace.core.inference import Inference, critical_value
from smcace.core.linalg import Array, Index, whitened
from smcace.errors import DataError, IdentificationError
from smcace.inputs.coding import MIN_CLUSTERS
from smcace.inputs.frames import listing
from smcace.inputs.study import Study
from smcace.report.cautions import RISK_DIFFERENCE, Caution, out_of_range
from smcace.report.estimates import Estimates
from smcace.report.summary import p_value

MAX_GROUPS = 50


class SubgroupEffects(Estimates):
    """
    One CACE for each level of a column, with a test that they are equal.

    Examples
    --------
    >>> trial = smcace.datasets.simulate_attrition(rng=0).assign(high=lambda f: f.x1 > 1)
    >>> model = smcace.nonignorable_cace(
    ...     "y ~ x1 + x2", trial, assignment="z", treatment="d", shadow="x2"
    ... )
    >>> by = model.fit().cace_by("high")
    >>> list(by.params.index), by.equality.df_denom
    (['high[False]', 'high[True]'], 1)
    """

    @property
    def equality(self) -> ContrastResults:
        """The Wald test that all the groups have the same effect."""
        return self.wald_test(np.diff(np.eye(len(self.params)), axis=0))

    def _footer(self) -> str:
        if self.bse.isna().any():
            return ""
        return f"Test that the effects are equal: {p_value(self.equality.pvalue)}."


def _by_group(moments: MomentEffects, dummies: Array) -> MomentEffects:
    trial: Trial = moments.trial
    x = np.column_stack([np.ones(len(dummies)), dummies[:, 1:]])
    to_groups = np.column_stack([np.ones(x.shape[1]), np.eye(x.shape[1])[:, 1:]])
    adjusters = whitened(np.hstack([x, trial.adjusters[:, 1:]]), trial.weights)
    return MomentEffects(trial, moments.arms, Contrasts(trial, x, to_groups, adjusters))


def _degrees_of_freedom(study: Study, codes: Index, labels: list[Any], title: str) -> float:
    """A group's error rests on the clusters that it spans, so the smallest group decides."""
    if study.sampling.unit is None or not study.sampling.clustered:
        return np.inf
    spans = np.bincount(np.unique([codes, study.sampling.unit], axis=1)[0])
    if (few := spans < MIN_CLUSTERS).any():
        raise DataError(
            f"cace_by: where {title!r} is {listing(np.array(labels, object)[few])}, the rows span "
            f"fewer than {MIN_CLUSTERS} clusters, too few for a standard error. Merge levels."
        )
    return min(int(spans.min()) - 1, study.sampling.df)


def subgroup_effects(
    study: Study, moments: MomentEffects, fit: Fit, by: Any
) -> tuple[Inference, str, list[Caution]]:
    """Return the groups' effects, with the fit's covariance type; their title; their cautions."""
    codes, labels, title = study.groups(by, "cace_by")
    if title in (study.names["assignment"], study.names["treatment"], study.outcome):
        raise DataError(
            f"cace_by: {title!r} is not a covariate. Group by what preceded assignment."
        )
    if not 2 <= len(labels) <= MAX_GROUPS:
        raise DataError(
            f"cace_by: {title!r} has {len(labels)} levels; it needs 2 to {MAX_GROUPS}. Cut a "
            "continuous column into groups, or use cace_at."
        )
    trial, dummies, groups = moments.trial, np.eye(len(labels))[codes], slice(1, len(labels) + 1)
    df = _degrees_of_freedom(study, codes, labels, title)
    own, alpha_influence = _by_group(moments, dummies), fit.extras["rows_alpha_influence"]
    # A first stage that is negative by chance gets the caution on weak ones.
    takers = own.contrasts.instrument.total(dummies.T * trial.d)[:, 0] / (trial.weights @ dummies)
    strengths = np.array([strength_among(own, members) for members in dummies.T])
    is_negative = (takers < 0) & (strengths > critical_value(0.05, df) ** 2)
    if (bad := is_negative | ~(np.abs(takers) > 1e-9)).any():
        raise IdentificationError(
            f"cace_by: assignment does not raise treatment where {title!r} is "
            f"{listing(np.array(labels, object)[bad])}, so that level has no compliers. Leave it "
            "out with subset=, or group by another column."
        )

    def linearised(alphas: Sequence[float], influence: Array) -> tuple[Array, Array]:
        first, second = (own.contribution(k, alphas[k], influence[:, k]) for k in (0, 1))
        cov = trial.sampling.covariance((first.influence + second.influence)[:, groups])
        return (first.values + second.values)[groups], cov

    def replicate(factors: Array, b: int) -> Array:
        alphas = draws[b, -2:]
        if np.isnan(alphas).any():
            raise IdentificationError("the fit's replicate failed")
        again = _by_group(moments.reweighted(factors), dummies[factors > 0])
        return (again.part(0, alphas[0]) + again.part(1, alphas[1]))[groups]

    names = tuple(f"{title}[{label}]" for label in labels)
    values, cov = linearised([alpha.value for alpha in fit.alphas], alpha_influence)
    inference = Inference(names, values, cov, df)
    if fit.effects.draws is not None and fit.seed is not None:
        draws = fit.effects.draws
        again = bootstrap(
            replicate, len(names), study.resampler(), n_boot=len(draws), seed=fit.seed
        )
        inference = Inference.from_draws(names, values, again, df)
    if pairs := alternatives(fit.alphas):
        kept = alpha_influence * [not alpha.plausible for alpha in fit.alphas]
        moved, covs = zip(*(linearised(pair, kept) for pair in pairs), strict=True)
        inference = replace(inference, scenarios=(np.array(moved), np.array(covs)))
    cautions = weak_groups(own, dummies, names)
    if trial.plan.family == "binomial":
        cautions += out_of_range([f"the CACE in {n}" for n in names], values, RISK_DIFFERENCE)
    return inference, title, cautions

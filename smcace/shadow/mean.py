"""The mean of an outcome that goes missing because of what it is, as users build and fit it."""

import numbers
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from smcace.base.fitting import Settings, infer
from smcace.base.identification import PLAUSIBLE
from smcace.base.model import Model
from smcace.base.profiles import axis_of
from smcace.core.bootstrap import Seed
from smcace.core.parallel import one_thread
from smcace.errors import DataError, check_choice
from smcace.inputs.arrays import read_arrays
from smcace.inputs.coding import family_of
from smcace.inputs.reading import read_frame
from smcace.inputs.response import alpha_rule, check_excluded, warn_if_complete
from smcace.inputs.study import Study
from smcace.inputs.syntax import caller_scope
from smcace.report.cautions import RISK
from smcace.report.sensitivity import Sensitivity
from smcace.shadow.mean_results import ShadowMeanResults
from smcace.shadow.moments import LABEL, Range, solve
from smcace.shadow.terms import sources
from smcace.shadow.weighting import Weighting
from smcace.storage.recipes import recorded


@dataclass(frozen=True)
class MeanPlan:
    """What the user has said of the outcome and of alpha, and how many outcomes are missing."""

    family: str
    fixed: float | None
    sign: int
    missing: int


class ShadowMean(Model[MeanPlan]):
    """
    The mean of an outcome with ``P(response) = expit(alpha * y + phi'u)``, and no model for y.

    Most users build the model with `from_formula`, which describes the options.

    Parameters
    ----------
    endog : array_like
        The outcome, with NaN for nonresponse.
    exog : array_like
        The terms u, with a column of ones.
    shadow, augment : array_like, optional
        Columns for each role.
    weights, cluster, sampling_strata : array_like, optional
    fixed_alpha, alpha_sign, family
        As in `from_formula`.

    Examples
    --------
    >>> survey = smcace.datasets.simulate_shadow(rng=0)
    >>> model = smcace.ShadowMean(survey.y, survey[["u"]].assign(const=1), shadow=survey[["s"]])
    >>> list(model.fit().params.index)
    ['alpha', 'Intercept', 'u']
    """

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        shadow: Any = None,
        augment: Any = None,
        fixed_alpha: float | None = None,
        alpha_sign: Literal["positive", "negative"] | None = None,
        family: Literal["normal", "binomial"] | None = None,
        weights: Any = None,
        cluster: Any = None,
        sampling_strata: Any = None,
    ) -> None:
        study = read_arrays(
            endog,
            exog,
            matrices={"shadow": shadow, "augment": augment},
            weights=weights,
            cluster=cluster,
            sampling_strata=sampling_strata,
        )
        self._setup(study, make_plan(study, family, fixed_alpha, alpha_sign))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        shadow: str | list[str] | None = None,
        augment: str | list[str] | None = None,
        fixed_alpha: float | None = None,
        alpha_sign: Literal["positive", "negative"] | None = None,
        family: Literal["normal", "binomial"] | None = None,
        weights: str | None = None,
        cluster: str | None = None,
        sampling_strata: str | None = None,
        missing: Literal["drop", "raise", "indicator"] = "drop",
        subset: Any = None,
        eval_env: Any = None,
        engine: Literal["patsy", "formulaic"] = "patsy",
    ) -> Self:
        """
        Build the model from a frame. Rows with a missing outcome are data, and are kept.

        Parameters
        ----------
        formula : str
            The outcome, and the terms that response may depend on besides it, as ``"y ~ u"``.
        data : DataFrame
        shadow : str or list of str, optional
            Terms that predict the outcome but, given it and u, not response. Each column is one
            moment, so ``"C(s)"`` allows a J test where ``"s"`` does not.
        augment : str or list of str, optional
            Further terms for the nonrespondents' mean outcome and shadow terms. The estimate
            then holds if either those regressions or the baseline ``phi'u`` is right.
        fixed_alpha : float, optional
            Alpha in the outcome's units; 0 is missing at random. Needs no shadow variable.
        alpha_sign : {"positive", "negative"}, optional
            Cuts the search range; positive means that larger outcomes are reported more often.
        family : {"normal", "binomial"}, optional
            Only sets the unit of "per SD", which is 1 for a binary outcome.
        weights, cluster, sampling_strata, missing, subset, eval_env, engine
            As in `NonignorableCACE.from_formula`.

        Returns
        -------
        ShadowMean

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(rng=0)
        >>> smcace.ShadowMean.from_formula("y ~ u", survey, shadow="s").fit().identified
        True
        """
        study = read_frame(
            formula,
            data,
            caller_scope(eval_env),
            sides={"shadow": shadow, "augment": augment},
            weights=weights,
            cluster=cluster,
            sampling_strata=sampling_strata,
            missing=missing,
            subset=subset,
            engine=engine,
        )
        return cls._restore(study=study, plan=make_plan(study, family, fixed_alpha, alpha_sign))

    @cached_property
    def _logit(self) -> Weighting:
        return Weighting.of(self._study, self._plan.family)

    def _weighting(self, bandwidth: float | None) -> Weighting:
        if bandwidth is None:
            return self._logit
        return Weighting.of(self._study, self._plan.family, bandwidth)

    def _bandwidth(self, odds: str, bandwidth: float) -> float | None:
        """Check the options on the odds; None stands for the logit."""
        check_choice("odds", odds, ("logit", "kernel"))
        if not isinstance(bandwidth, numbers.Real) or not 0 < float(bandwidth) < np.inf:
            raise ValueError(f"bandwidth must be a positive number; got {bandwidth!r}.")
        if odds == "logit" and bandwidth != 1:
            raise ValueError('bandwidth goes with odds="kernel".')
        if odds == "kernel" and "augment" in self._study.designs:
            raise ValueError('augment guards against a wrong logit baseline; use it or "kernel".')
        return float(bandwidth) if odds == "kernel" else None

    def _search(self, alpha_range: Any) -> Range:
        if alpha_range is None:
            return None
        ends = np.asarray(alpha_range, float)
        if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] >= ends[1]:
            raise ValueError(f"alpha_range must be finite (low, high); got {alpha_range!r}.")
        if self._plan.fixed is not None or (ends * self._plan.sign < 0).any():
            raise ValueError("alpha_range contradicts the model's fixed_alpha or alpha_sign.")
        return float(ends[0]), float(ends[1])

    def fit(
        self,
        *,
        odds: Literal["logit", "kernel"] = "logit",
        bandwidth: float = 1.0,
        alpha_range: tuple[float, float] | None = None,
        cov_type: Literal["sandwich", "bootstrap", "HC0", "cluster"] | None = None,
        n_boot: int = 999,
        rng: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
    ) -> ShadowMeanResults:
        """
        Estimate alpha from the shadow variable's moments, and then the mean.

        Parameters
        ----------
        odds : {"logit", "kernel"}
            "kernel" is exponential tilting: ``phi'u`` becomes any smooth function of up to
            three continuous terms, within the levels of the discrete ones.
        bandwidth : float
            A multiple of the default bandwidth.
        alpha_range : (float, float), optional
            Where to search, in the outcome's units. By default within 3 per SD, stopping
            where a few respondents would carry all the weight.
        cov_type : {"sandwich", "bootstrap"}, optional
            By default the sandwich, which "HC0" and "cluster" also mean.
        n_boot, rng, n_jobs, progress
            As in `NonignorableCACE.fit`.

        Returns
        -------
        ShadowMeanResults

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(rng=0)
        >>> model = smcace.ShadowMean.from_formula("y ~ u", survey, shadow="s")
        >>> list(model.fit(odds="kernel").params.index)
        ['alpha']
        """
        study, plan = self._study, self._plan
        settings = Settings(cov_type, n_boot, rng, n_jobs, progress)
        settings = settings.checked(study, is_likelihood=False)
        factor, search = self._bandwidth(odds, bandwidth), self._search(alpha_range)
        with one_thread():
            sample = self._weighting(factor)
            solution = solve(sample, study.designs["formula"].names, plan.fixed, plan.sign, search)
            extras = {**solution.extras, "bandwidth": factor, "alpha_range": search}
            if solution.advice or solution.alphas[0].plausible:
                grid = [alpha for alpha in PLAUSIBLE if alpha * plan.sign >= 0]
                extras["curve"] = self._sensitivity(sample, grid).frame
            notes = (*solution.notes, *_design_notes(study, factor is None))
            fit = infer(replace(solution, extras=extras, notes=notes), odds, study, settings)
        return ShadowMeanResults(self, fit)

    @recorded
    def sensitivity(
        self,
        alpha: Any = None,
        *,
        scale: Literal["sd", "raw"] = "sd",
        odds: Literal["logit", "kernel"] = "logit",
        bandwidth: float = 1.0,
        level: float = 0.95,
    ) -> Sensitivity:
        """
        Recompute the mean and its interval at fixed alphas; needs no fit or shadow variable.

        Parameters
        ----------
        alpha : float or array_like, optional
            Up to 100,000 points; by default steps of 0.1 from -1 to 1 per SD, or the half of those
            that ``alpha_sign`` allows.
        scale : {"sd", "raw"}
            Whether the grid is per residual SD of the outcome or per unit of it.
        odds, bandwidth
            As in `fit`.
        level : float
            The intervals' coverage.

        Returns
        -------
        Sensitivity

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(rng=0)
        >>> smcace.ShadowMean.from_formula("y ~ u", survey).sensitivity().frame["mean"].size
        21
        """
        sample = self._weighting(self._bandwidth(odds, bandwidth))
        return self._sensitivity(sample, alpha, scale, level, sign=self._plan.sign)

    def _sensitivity(
        self,
        sample: Weighting,
        grid: Any,
        scale: str = "sd",
        level: float = 0.95,
        fitted: list[float] | None = None,
        sign: int = 0,
    ) -> Sensitivity:
        odds = "Kernel" if sample.smoother else "Logit"
        return Sensitivity(
            sample.curve,
            [axis_of(LABEL, sample.population, sample.spread, sample.spread, sign=sign)],
            [grid],
            scale=scale,
            target="mean",
            column="mean",
            outcome=self.endog_names,
            df=sample.sampling.df,
            level=level,
            fitted=fitted,
            notes=[f"{odds} odds, with sandwich errors at fixed alpha."],
            limits=RISK if self._plan.family == "binomial" else None,
        )


def make_plan(study: Study, family: str | None, fixed_alpha: Any, alpha_sign: Any) -> MeanPlan:
    """Check that the roles do not contradict one another."""
    designs = study.designs
    if taken := {"alpha", "mean"} & set(designs["formula"].names):
        raise DataError(f"The column name {min(taken)!r} is taken by an estimate. Rename it.")
    if "shadow" in designs:
        check_excluded(designs["shadow"], "formula's", designs["formula"])
    if "shadow" in designs and "augment" in designs:
        check_excluded(designs["shadow"], "augment", designs["formula"].join(designs["augment"]))
        shared = sources(*designs["augment"].columns) & sources(*designs["shadow"].columns)
        for name in sorted(shared - sources(*designs["formula"].columns)):
            raise DataError(f"augment: {name!r} is a shadow variable. Use other covariates.")
    fixed, sign = alpha_rule(fixed_alpha, alpha_sign)
    warn_if_complete(study, "ShadowMean")
    return MeanPlan(family_of(study.y, study.outcome, family), fixed, sign, int(sum(~study.seen)))


def _design_notes(study: Study, is_logit: bool) -> list[str]:
    designs, notes = study.designs, []
    u = designs["formula"]
    if "augment" in designs and u.join(designs["augment"]).names == u.names:
        notes.append("The formula's terms span those of augment, so augment changes nothing.")
    if is_logit and "shadow" in designs:
        inside = sources(*designs["formula"].columns)
        notes += [
            f"The shadow term {column.name} is a function of the response terms, so it tells of "
            "alpha only if response is exactly linear in those."
            for column in designs["shadow"].columns
            if column.sources and inside >= set(column.sources)
        ]
    return notes

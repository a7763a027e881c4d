"""The mean of an outcome that goes missing because of what it is, as users build and fit it."""

import numbers
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np

from smcace.base.options import check_together
from smcace.base.selection_model import SelectionModel, one_group
from smcace.core.linalg import Array
from smcace.core.odds import NoOverlapError
from smcace.core.threads import one_thread
from smcace.errors import DataError, check_choice, warn
from smcace.estimands.regression import Mean
from smcace.estimators.completed import CompletedOutcomes
from smcace.estimators.fit import Fit, Settings
from smcace.estimators.response_model import response_parameters
from smcace.findings import IdleAugment, Imbalance, MeanAtRoots, MeanCurve, first
from smcace.inference.bootstrap import Seed
from smcace.inputs import fieldwork
from smcace.inputs.arrays import read_arrays
from smcace.inputs.design import sources
from smcace.inputs.gaps import Missing
from smcace.inputs.reading import read_frame
from smcace.inputs.response import check_excluded, less_shadow, with_proxies
from smcace.inputs.sample import Sample
from smcace.inputs.syntax import caller_scope
from smcace.missing.specification import Specification
from smcace.report import mean as report
from smcace.report.alarms import warn_if_complete
from smcace.report.cautions import RISK, Limits, collapsed_odds
from smcace.report.fits import warn_of_fit
from smcace.report.sensitivity import Sensitivity
from smcace.shadow.mean_results import ShadowMeanResults
from smcace.storage.recipes import recorded

# The alphas, per SD, at which a summary gives the mean.
_SHOWN = -1.0, -0.5, 0.0, 0.5, 1.0


class ShadowMean(SelectionModel, kind="shadow mean model"):
    """
    The mean of an outcome with ``P(response) = expit(alpha * y + phi'u)``, and no model for y.

    Most users build the model with `from_formula`, which describes the options.

    Parameters
    ----------
    endog : array_like
        The outcome, with NaN for nonresponse.
    exog : array_like
        The terms u, with a column of ones.
    shadow, response_instrument, follow_up, augment : array_like, optional
        Columns for each role.
    weights, cluster, sampling_strata : array_like, optional
    fixed_alpha, alpha_sign, transform, family
        As in `from_formula`.

    Examples
    --------
    >>> survey = smcace.datasets.simulate_shadow(rng=0)
    >>> model = smcace.ShadowMean(survey.y, survey[["u"]].assign(const=1), shadow=survey[["s"]])
    >>> list(model.fit().params.index)
    ['alpha', 'Intercept', 'u']
    """

    _ESTIMANDS, _HEADLINE, _FORMULA_MAY_BORROW = (Mean,), "mean", True

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        shadow: Any = None,
        response_instrument: Any = None,
        follow_up: Any = None,
        augment: Any = None,
        fixed_alpha: float | None = None,
        alpha_sign: Literal["positive", "negative"] | None = None,
        transform: Callable[[Array], Any] | None = None,
        family: Literal["normal", "binomial"] | None = None,
        weights: Any = None,
        cluster: Any = None,
        sampling_strata: Any = None,
    ) -> None:
        sample = read_arrays(
            endog,
            exog,
            matrices={
                "shadow": shadow,
                "augment": augment,
                "response_instrument": response_instrument,
            },
            weights=weights,
            cluster=cluster,
            sampling_strata=sampling_strata,
        )
        sample = fieldwork.from_arrays(sample, None, follow_up, endog)
        self._start(sample, family, fixed_alpha, alpha_sign, transform)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        shadow: str | list[str] | None = None,
        response_instrument: str | list[str] | None = None,
        follow_up: str | None = None,
        augment: str | list[str] | None = None,
        fixed_alpha: float | None = None,
        alpha_sign: Literal["positive", "negative"] | None = None,
        transform: Callable[[Array], Any] | None = None,
        family: Literal["normal", "binomial"] | None = None,
        weights: str | None = None,
        cluster: str | None = None,
        sampling_strata: str | None = None,
        missing: Missing = "auto",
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
        response_instrument, follow_up : optional
            As in `NonignorableCACE.from_formula`.
        augment : str or list of str, optional
            Further terms for the nonrespondents' mean outcome and shadow terms. The estimate
            then holds if either those regressions or the baseline ``phi'u`` is right.
        fixed_alpha : float, optional
            Alpha in the outcome's units; 0 is missing at random. Needs no shadow variable.
        alpha_sign : {"positive", "negative"}, optional
            Cuts the search range; positive means that larger outcomes are reported more often.
        transform : callable, optional
            Response depends on this function of the outcome, such as ``np.log1p``.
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
        sample = read_frame(
            formula,
            data,
            caller_scope(eval_env),
            sides={
                "shadow": shadow,
                "augment": augment,
                "response_instrument": response_instrument,
            },
            weights=weights,
            cluster=cluster,
            sampling_strata=sampling_strata,
            missing=missing,
            subset=subset,
            engine=engine,
        )
        sample = fieldwork.from_frame(sample, None, follow_up)
        return cls._started(sample, family, fixed_alpha, alpha_sign, transform)

    def _specify(self, sample: Sample, *options: Any) -> Specification:
        designs = sample.designs
        if taken := {"alpha", "mean"} & set(designs["formula"].names):
            raise DataError(f"The column name {min(taken)!r} is taken by an estimate. Rename it.")
        if "shadow" in designs:
            check_excluded(designs["shadow"], "formula's", designs["formula"])
        if "shadow" in designs and "augment" in designs:
            check_excluded(
                designs["shadow"], "augment", designs["formula"].join(designs["augment"])
            )
            shared = sources(*designs["augment"].columns) & sources(*designs["shadow"].columns)
            for name in sorted(shared - sources(*designs["formula"].columns)):
                raise DataError(f"augment: {name!r} is a shadow variable. Use other covariates.")
        roles = {role: design for role, design in designs.items() if role in ("shadow", "augment")}
        # The formula lists the response terms, so it may well have the instrument among them.
        terms = less_shadow(designs["formula"], designs.get("response_instrument"))
        response = with_proxies(terms, designs.get("shadow"), sample)
        roles |= dict.fromkeys(("outcome", "selection"), response)
        spec = one_group(sample, roles, "alpha", *options, reports_alpha_set=True)
        warn_if_complete(sample, "ShadowMean")
        return spec

    def _with_odds(self, bandwidth: float | None, by: str | None = None) -> CompletedOutcomes:
        default = super()._with_odds(bandwidth, by)
        if (found := first(Imbalance, default.findings())) and found.is_severe:
            raise NoOverlapError(
                f"The respondents and the nonrespondents do not overlap in {', '.join(found.terms)}"
                ", so the first cannot stand in for the second. If that was recorded after people "
                "responded or did not, remove it from the formula."
            )
        return default

    def _limits(self, target: str) -> Limits | None:
        return RISK if self._spec.family == "binomial" and target == "mean" else None

    def _bandwidth(self, odds: str, bandwidth: float) -> float | None:
        """Check the options on the odds; None stands for the logit."""
        check_choice("odds", odds, ("logit", "kernel"))
        if not isinstance(bandwidth, numbers.Real) or not 0 < float(bandwidth) < np.inf:
            raise ValueError(f"bandwidth must be a positive number; got {bandwidth!r}.")
        if odds == "logit" and bandwidth != 1:
            raise ValueError('bandwidth goes with odds="kernel".')
        if odds == "kernel" and "augment" in self._sample.designs:
            raise ValueError('augment guards against a wrong logit baseline; use it or "kernel".')
        check_together(self._spec, odds == "kernel")
        return float(bandwidth) if odds == "kernel" else None

    def _search(self, alpha_range: Any) -> tuple[float, float] | None:
        if alpha_range is None:
            return None
        ends = np.asarray(alpha_range, float)
        if ends.shape != (2,) or not np.isfinite(ends).all() or ends[0] >= ends[1]:
            raise ValueError(f"alpha_range must be finite (low, high); got {alpha_range!r}.")
        stated = self._spec.alphas[0]
        if stated.source == "fixed" or (ends * stated.sign < 0).any():
            raise ValueError("alpha_range contradicts the model's fixed_alpha or alpha_sign.")
        return float(ends[0]), float(ends[1])

    def fit(
        self,
        *,
        odds: Literal["logit", "kernel"] = "logit",
        bandwidth: float = 1.0,
        alpha_range: tuple[float, float] | None = None,
        cov_type: Literal["sandwich", "bootstrap", "HC0", "cluster"] | None = None,
        n_boot: int | None = None,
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
        cov_type, n_boot, rng, n_jobs, progress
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
        settings = replace(
            Settings("robust", cov_type, n_boot, rng, n_jobs, progress).checked(self._sample),
            bandwidth=self._bandwidth(odds, bandwidth),
            alpha_range=self._search(alpha_range),
        )
        model = self._for_covariance(cov_type)
        with one_thread():
            default, sample = model._with_odds(settings.bandwidth), model._sample
            fit = model._with_findings(default.fit(sample, settings), default)
            fit = model._with_fills_checked(fit)
            fit = replace(fit, parameters=response_parameters(default, fit, sample))
        for alarm in [*report.alarms(fit), *map(str, collapsed_odds(fit))]:
            warn(alarm)
        warn_of_fit(fit)
        return ShadowMeanResults(model, fit)

    def _with_findings(self, fit: Fit, default: CompletedOutcomes) -> Fit:
        """Add the mean at other alphas, where the summary will show it."""
        (alpha,), designs = fit.alphas, self._sample.designs
        fit = fit.finding(MeanAtRoots(tuple(default.effects([a])["mean"] for a in alpha.roots)))
        if alpha.is_open or alpha.plausible:
            profile = self._sensitivity([None], None, bandwidth=fit.settings.bandwidth)
            ends = profile.frame["alpha"].agg(["min", "max"])
            frame = profile.frame[profile.frame["alpha"].round(9).isin([*_SHOWN, *ends.round(9)])]
            shown = "alpha", "alpha_raw", "mean", "se", "lower", "upper", "collapsed"
            rows = zip(*(frame[name].tolist() for name in shown), strict=True)
            fit = fit.finding(MeanCurve(tuple(rows)), *profile.stops)
        u = designs["formula"]
        if "augment" in designs and u.join(designs["augment"]).names == u.names:
            fit = fit.finding(IdleAugment())
        return fit

    @recorded
    def sensitivity(
        self,
        alpha: Any = None,
        *,
        scale: Literal["sd", "raw"] = "sd",
        target: str = "mean",
        odds: Literal["logit", "kernel"] = "logit",
        bandwidth: float = 1.0,
        transform: Callable[[Array], Any] | None = None,
        level: float = 0.95,
    ) -> Sensitivity:
        """
        Recompute the mean and its interval at fixed alphas; needs no fit or shadow variable.

        Parameters
        ----------
        alpha : float or array_like, optional
            Up to 100,000 points; by default steps of 0.1 from -1 to 1 per SD, or the half of those
            that ``alpha_sign`` allows, as far as the odds do not collapse.
        scale : {"sd", "raw"}
            Whether the grid is per residual SD of the outcome or per unit of it.
        target : str
            The estimate to follow.
        odds, bandwidth
            As in `fit`.
        transform : callable, optional
            Let response depend on this function of the outcome, in place of the model's.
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
        factor = self._bandwidth(odds, bandwidth)
        options = scale, target, level
        return self._sensitivity([alpha], None, *options, bandwidth=factor, transform=transform)

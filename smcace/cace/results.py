"""What a CACE fit offers its user."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from smcace.analyses import derived
from smcace.analyses.checks.battery import Battery, failed
from smcace.analyses.checks.response import ResponseChecks
from smcace.analyses.checks.shape import ShapeChecks
from smcace.analyses.subgroups import subgroup_effects
from smcace.analyses.weak_set import weak_set
from smcace.base.effect_model import EffectResults
from smcace.base.likelihood_model import LikelihoodResults
from smcace.cace.checks.diagnostics import Diagnostics
from smcace.cace.curve import EffectCurve
from smcace.cace.subgroups import SubgroupEffects
from smcace.core.linalg import Array
from smcace.core.threads import one_thread
from smcace.errors import IdentificationError, NotAvailableError
from smcace.estimators.by_cell import by_class
from smcace.estimators.fit import Fit, Parameters, Settings
from smcace.estimators.likelihood import parameters_at_fitted_alphas
from smcace.findings import ClassModel, FailedCheck, NoLikelihood, WeakShadowSet, first
from smcace.inference.widening import spanning
from smcace.missing.completion import Completion
from smcace.report import cace as report
from smcace.report import cace_cautions as cautions
from smcace.report import cace_summary, titles
from smcace.report.cautions import Caution, overlap
from smcace.report.comparison import Comparison
from smcace.report.confidence_set import ConfidenceSet
from smcace.report.estimates import Estimates
from smcace.report.rivals import Question
from smcace.report.robustness import Robustness
from smcace.report.sensitivity import Sensitivity
from smcace.report.summary import Summary
from smcace.storage.recipes import recorded


class CACEResults(EffectResults, LikelihoodResults, kind="CACE results"):
    """
    The results of `NonignorableCACE.fit`.

    The effect is `cace`. ``params``, ``bse``, ``conf_int``, ``t_test`` and the other statsmodels
    members concern the likelihood's free parameters, which are named ``block.term``. Where alpha
    is not `identified`, all are estimated as if outcomes were missing at random, and their errors
    include the allowance for selective dropout. With absorbed effects or missing treatments there
    is no likelihood, and asking for ``params`` says so.

    Examples
    --------
    >>> trial = smcace.datasets.simulate_attrition(rng=0)
    >>> model = smcace.nonignorable_cace(
    ...     "y ~ x1 + x2", trial, assignment="z", treatment="d", shadow="x2"
    ... )
    >>> res = model.fit()
    >>> lower, upper = res.cace.conf_int().loc["CACE"]
    >>> list(res.shares.params.index)
    ['always', 'never', 'complier']
    >>> res.predict(trial.head(2), which="posterior").shape
    (2, 3)
    """

    _TITLE = titles.CACE

    @property
    def estimator(self) -> str:
        """The estimator's name."""
        return self._fit.settings.estimator

    @cached_property
    def _common_fit(self) -> Fit:
        """The fit with one alpha for each treatment group, for checks, which need no replicates."""
        settings = self._fit.settings
        is_resampled = settings.cov_type == "bootstrap"
        return self._in_common(replace(settings, cov_type="sandwich") if is_resampled else settings)

    def _in_common(self, settings: Settings) -> Fit:
        fit, model = self._fit, self.model
        if [alpha.members for alpha in fit.alphas] == [own.members for own in model._spec.alphas]:
            return fit
        is_known = fit.has_answer and not any(alpha.estimated for alpha in fit.alphas)
        if is_known and [a.name for a in fit.alphas] == [a.name for a in model._spec.alphas]:
            return fit
        common = model._default.on(self._common_completion).fit_alphas(model._sample, settings)
        return common.finding(fit.allowance) if fit.allowance else common

    @cached_property
    def _common_completion(self) -> Completion:
        common, bandwidth = self.model._common, self._fit.settings.bandwidth
        return common.with_kernels(self.model._sample, bandwidth) if bandwidth else common

    def _fit_parameters(self) -> Parameters:
        strata = self.model._strata
        if strata.obstacle or self._advice:
            return Parameters(None, (strata.obstacle,) if strata.obstacle else ())
        estimated = {alpha.members.group for alpha in self._fit.alphas if alpha.estimated}
        if any(a.is_open and a.members.group in estimated for a in self._common_fit.alphas):
            return Parameters(None, (NoLikelihood("no alpha"),))
        is_resampled = self.cov_type == "bootstrap"
        fit = self._in_common(self._fit.settings) if is_resampled else self._common_fit
        return parameters_at_fitted_alphas(strata, fit, self.model._sample)

    def _battery(self) -> Battery:
        model, own = self.model, ResponseChecks(self._completion, self._fit)

        def common() -> ResponseChecks:
            if model._spec.beyond_strata:
                return own
            return ResponseChecks(self._common_completion, self._common_fit)

        return Battery(model._sample, model._spec, model._compliers, own, common)

    def _failed_checks(self) -> tuple[FailedCheck, ...]:
        battery = self._battery()
        # At an alpha that is not known, a model of response is bound to fit badly.
        return failed(battery.of_design | (battery.of_response() if self.identified else {}))

    def _first_stage_figures(self) -> tuple[float, ...]:
        return self.first_stage.params.item(), self.first_stage.bse.item()

    def remove_data(self) -> None:
        """
        Delete the rows from these results; summaries and prediction on new rows still work.

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(1000, rng=0)
        >>> roles = {"assignment": "z", "treatment": "d", "shadow": "x2"}
        >>> res = smcace.nonignorable_cace("y ~ x1 + x2", trial, **roles).fit()
        >>> res.remove_data()
        >>> print(res.cace.params["CACE"].round(2))
        0.65
        """
        super().remove_data()
        for name in ("_common_fit", "_common_completion"):
            self.__dict__.pop(name, None)

    def _own_notes(self) -> list[str]:
        return report.notes(self._fit, self.model._spec)

    def summary(self, alpha: float = 0.05, *, full: bool | None = None) -> Summary:
        """
        Return the verdict: the effect, what it assumes, and what would overturn it.

        Parameters
        ----------
        alpha : float
            The significance level of the tables' intervals. The verdict is for 95%.
        full : bool, optional
            Add the counts by cell, CACE(x), the compliers' means, and the tables of the strata and
            of response. By default only for "ml" and "two-step".

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(rng=0)
        >>> res = smcace.nonignorable_cace("y ~ 1", trial, assignment="z", treatment="d").fit()
        >>> "missing at random" in str(res.summary())
        True
        """
        full = self.estimator != "robust" if full is None else full
        fit, sample, spec = (
            self._stored_fit() if full else self._reviewed(),
            self.model._sample,
            self.model._spec,
        )
        notes = self._notes_with(fit.parameters) if full else self._effect_notes
        body = cace_summary.verdict_first(sample, spec, fit, notes, alpha, full)
        if full:
            body += cace_summary.details(spec, fit, self._advice, alpha)
        return Summary(cace_summary.title(sample, fit), [*self._warnings(1 - alpha), *body])

    def _own_cautions(self, level: float = 0.95) -> list[Caution]:
        own = cautions.weak(self._fit, level) + cautions.impossible(self._fit, self.model._spec)
        return own + self._shared_cautions()

    def _shared_cautions(self) -> list[Caution]:
        return overlap(self._fit.findings) + super()._own_cautions()

    def _require_convergence(self) -> None:
        if self._fit.failure:
            raise IdentificationError(str(self._failure[0]))

    @property
    def cace(self) -> Estimates:
        """The effect, and the coefficients of CACE(x), the effect among compliers with terms x."""
        spec, title, found = self.model._spec, self._TITLE, self._own_cautions()
        if spec.has("outcome"):
            own = self._effects.take(["CACE", *report.slope_names(spec)])
            return self._estimates(own, title, [report.SLOPES_NOTE, *self._effect_notes], found)
        return self._estimates(self._effects.take(["CACE"]), title, self._effect_notes, found)

    @property
    def itt(self) -> Estimates:
        """The intention-to-treat effect: that of assignment on the outcome."""
        found = cautions.impossible(self._fit, self.model._spec, ["ITT"]) + self._shared_cautions()
        return self._estimates(self._effects.take(["ITT"]), titles.ITT, (), found)

    @property
    def first_stage(self) -> Estimates:
        """The effect of assignment on treatment."""
        own = derived.first_stage(self._fit.effects)
        return self._estimates(own, titles.FIRST_STAGE, (), cautions.weak(self._fit))

    @property
    def shares(self) -> Estimates:
        """The shares of always-takers, never-takers and compliers."""
        return self._estimates(derived.shares(self._fit.effects), titles.SHARES)

    @property
    def assigned_share(self) -> Estimates:
        """P(Z=1), the share of the population that was assigned to the treatment."""
        return self._estimates(self._fit.effects.take(["assigned"]), titles.ASSIGNED_SHARE)

    @property
    def complier_means(self) -> Estimates:
        """The compliers' mean without and with treatment; if binary, risk and odds ratios too."""
        means = derived.complier_means(self._effects, self.model._spec.family)
        notes = report.ratio_notes(means)
        return self._estimates(means, titles.COMPLIER_MEANS, notes, self._own_cautions())

    @property
    def pooled_variance(self) -> Estimates:
        """The variance of the compliers' outcome pooled over arms, at their mean covariates."""
        if self.model._spec.family != "normal":
            raise NotAvailableError("Only a normal outcome has a pooled complier variance.")
        own = report.pooled_variance(self._parameters, self.model._spec)
        return self._estimates(
            own, titles.POOLED_VARIANCE, [report.POOLED_NOTE], self._own_cautions()
        )

    @property
    def anderson_rubin(self) -> ConfidenceSet:
        """The 95% set for the CACE that holds however weak the first stage; it may be unbounded."""
        if np.isnan(self._effects.take(["ITT"]).bse[0]):
            raise IdentificationError("The effects have no standard errors; the summary says why.")
        return cautions.anderson_rubin_set(self._fit)

    @property
    def weak_identification_set(self) -> ConfidenceSet:
        """The conservative 95% set for the CACE that holds however weak the shadow variable."""
        if stored := first(WeakShadowSet, self._fit.findings):
            return ConfidenceSet(stored.intervals)
        return ConfidenceSet(weak_set(self._completion, self.model._compliers, self._fit))

    def cace_at(self, data: Any) -> EffectCurve:
        """
        Return CACE(x), the effect among compliers with given covariates.

        Parameters
        ----------
        data : DataFrame
            Values of the outcome formula's variables.

        Returns
        -------
        EffectCurve
            One estimate for each row, with ``summary_frame()`` and ``plot()``.

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(1000, rng=0)
        >>> roles = {"assignment": "z", "treatment": "d", "shadow": "x2"}
        >>> res = smcace.nonignorable_cace("y ~ x1 + x2", trial, **roles).fit()
        >>> res.cace_at({"x1": [0, 1], "x2": 0}).params.round(2).tolist()
        [1.13, 0.66]
        """
        sample, spec = self.model._sample, self.model._spec
        slopes = self._effects.take(report.slope_names(spec))
        if np.isnan(slopes.values).any():
            raise IdentificationError("CACE(x) is singular. Move some terms to controls=.")
        rows = sample.new_rows(data)
        if rows is None:
            raise ValueError("cace_at needs a frame with values of the formula's variables.")
        x, found = sample.matrix(rows, spec.names("outcome")), self._own_cautions()
        if spec.family == "binomial" and self.converged:
            found += cautions.impossible_at_rows(x @ slopes.values)
        return EffectCurve(slopes, x, rows, title="CACE(x)", **self._labels_with(found))

    def cace_by(self, column: Any) -> SubgroupEffects:
        """
        Return the CACE within each level of a baseline column, with a test of equality.

        Whatever the estimator, these come from outcomes completed at the fit's alphas, so the
        column need not be in the formula.

        Parameters
        ----------
        column : str
            A column of the frame; for a model built from arrays, one label for each row.

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(rng=0).assign(high=lambda f: f.x1 > 1)
        >>> roles = {"assignment": "z", "treatment": "d", "fixed_alpha": 0}
        >>> len(smcace.nonignorable_cace("y ~ x1", trial, **roles).fit().cace_by("high").params)
        2
        """
        if self._advice:
            raise IdentificationError(self._advice)
        self._require_convergence()
        with one_thread():
            sample = self.model._sample
            own, title, strengths = subgroup_effects(sample, self._completion, self._fit, column)
            if (spanned := first(ClassModel, self._fit.findings)) and spanned.groups:
                completion = by_class(self.model._common, spanned.groups)
                fit = self.model._default.on(completion).fit(sample, Settings("robust"))
                other = subgroup_effects(sample, completion, fit, column)[0]
                own = spanning(own.allowing(None), other).allowing(own.allowance)
        found = self._own_cautions() + cautions.weak_levels(own.names, strengths.tolist())
        if self.model._spec.family == "binomial":
            found += cautions.impossible_in_levels(own)
        labels = self._labels_with(found)
        labels["cov_type"] = "sandwich" if own.draws is None else "bootstrap"
        notes = report.subgroup_notes(self.model._sample, own)
        return SubgroupEffects(own, titles.SUBGROUPS.format(title), notes=notes, **labels)

    def predict(self, exog: Any = None, *, which: str = "mean") -> pd.DataFrame | pd.Series:
        """
        Predict from the fitted strata; a row with a missing covariate gives NaN.

        Parameters
        ----------
        exog : DataFrame, optional
            New rows; by default the model's own.
        which : str
            - "mean": each stratum's mean outcome; or one stratum's name, such as "complier1".
            - "cace": the difference of the two complier means.
            - "prior": the class probabilities given the covariates.
            - "posterior": those given assignment, treatment and the outcome or its absence too.
            - "response": the chance of response given covariates, assignment and treatment.
            - "response_given_y": that chance at the row's own outcome; NaN where it is missing.

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(1000, rng=0)
        >>> roles = {"assignment": "z", "treatment": "d", "shadow": "x2"}
        >>> res = smcace.nonignorable_cace("y ~ x1 + x2", trial, **roles).fit()
        >>> res.predict(trial.head(2), which="cace").round(1).tolist()
        [0.9, 0.7]
        """
        return self.model.predict(self.params, exog, which=which)

    @recorded
    def sensitivity(
        self,
        alpha0: Any = None,
        alpha1: Any = None,
        *,
        by: Literal["treatment", "assignment"] | None = None,
        scale: Literal["sd", "raw", "delta", "takers"] = "sd",
        target: str = "CACE",
        estimator: Literal["robust", "ml"] | None = None,
        transform: Callable[[Array], Any] | None = None,
        direct_effect: float = 0.0,
        level: float = 0.95,
    ) -> Sensitivity:
        """
        As `NonignorableCACE.sensitivity`, by default with this fit's estimator.

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(1000, rng=0)
        >>> roles = {"assignment": "z", "treatment": "d", "shadow": "x2"}
        >>> res = smcace.nonignorable_cace("y ~ x1 + x2", trial, **roles).fit()
        >>> res.sensitivity(0, [0, 0.5, 1]).frame["cace"].round(2).tolist()
        [0.9, 0.77, 0.64]
        """
        by = self.model._by(by)
        is_own = (
            self.estimator == "ml" and self.identified and by == "treatment" and scale != "delta"
        )
        estimator = estimator or ("ml" if is_own else "robust")
        options = scale, target, level, estimator, transform, direct_effect, by
        return self.model._vary((alpha0, alpha1), self._fit, *options)

    def compare(
        self,
        *,
        by: Literal["treatment", "assignment"] | None = None,
        delta: Any = None,
        outcome_range: Any = None,
        target: str = "CACE",
        level: float = 0.95,
    ) -> Comparison:
        """
        As `NonignorableCACE.compare`, with this estimate first if there is one.

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(1000, rng=0)
        >>> roles = {"assignment": "z", "treatment": "d", "shadow": "x2"}
        >>> res = smcace.nonignorable_cace("y ~ x1 + x2", trial, **roles).fit()
        >>> res.compare().frame.loc[["complete-case IV", "MAR"], "estimate"].round(2).to_dict()
        {'complete-case IV': 0.93, 'MAR': 0.9}
        """
        question = Question(target, self.model._by(by), delta, outcome_range, level)
        return self.model._compare(self._fit, question)

    def robustness(
        self,
        threshold: float = 0.0,
        *,
        benchmark: str | Sequence[str] | None = None,
        target: str | None = None,
        level: float = 0.95,
    ) -> Robustness:
        """
        As `NonignorableCACE.robustness`, for this fit's interval.

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(1000, rng=0)
        >>> roles = {"assignment": "z", "treatment": "d", "shadow": "x2"}
        >>> res = smcace.nonignorable_cace("y ~ x1 + x2", trial, **roles).fit()
        >>> list(res.robustness(benchmark="x1").benchmarks.loc["assignment"].index)
        ['x1']
        """
        return self.model._robustness(self._fit, threshold, benchmark, target, level)

    @recorded
    def diagnostics(self) -> Diagnostics:
        """
        Check the design, the response model and the likelihood at this fit's alphas.

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(1000, rng=0)
        >>> roles = {"assignment": "z", "treatment": "d", "shadow": "x2"}
        >>> res = smcace.nonignorable_cace("y ~ x1 + x2", trial, **roles).fit()
        >>> res.diagnostics().frame.loc["first stage", "status"]
        'ok'
        """
        self._require_convergence()
        with one_thread():
            model, battery = self.model, self._battery()
            shape = ShapeChecks(model._strata, self._common_fit)
            return Diagnostics(model._sample, battery, shape, model._spec, self._fit)

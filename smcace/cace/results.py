"""What a CACE fit offers its user."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from smcace.base.imputation import draw_parameters
from smcace.base.likelihood_model import LikelihoodResults
from smcace.base.profiles import grid_signs
from smcace.cace import cautions, derived, rivals, surfaces
from smcace.cace.anderson_rubin import anderson_rubin
from smcace.cace.checks.diagnostics import Diagnostics
from smcace.cace.context import Context
from smcace.cace.curve import EffectCurve
from smcace.cace.imputation import impute
from smcace.cace.subgroups import SubgroupEffects, subgroup_effects
from smcace.cace.summary import summarize
from smcace.cace.weak_set import weak_set
from smcace.core.bootstrap import Seed
from smcace.core.linalg import Array
from smcace.core.parallel import one_thread
from smcace.errors import IdentificationError, NotAvailableError
from smcace.report.cautions import RISK_DIFFERENCE, Caution, out_of_range
from smcace.report.comparison import Comparison
from smcace.report.confidence_set import ConfidenceSet
from smcace.report.estimates import Estimates
from smcace.report.sensitivity import Sensitivity
from smcace.report.summary import Summary
from smcace.storage.recipes import recorded

_SLOPES = (
    "CACE is the average over compliers. The other rows are the coefficients of CACE(x), so "
    "CACE.Intercept is the effect where every term is 0."
)


class CACEResults(LikelihoodResults):
    """
    The results of `NonignorableCACE.fit`.

    The effect is `cace`. ``params``, ``bse``, ``conf_int``, ``t_test`` and the other statsmodels
    members concern the likelihood's free parameters, which are named ``block.term``. Where the
    effect is not `identified`, asking for either raises `IdentificationError`, and `summary`
    says how to go on.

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

    @property
    def estimator(self) -> str:
        """The estimator's name."""
        return self._fit.estimator

    @property
    def _context(self) -> Context:
        return self.model._context.with_odds(self._fit.extras["odds"])

    def _doubts(self, level: float = 0.95) -> list[Caution]:
        return cautions.weak(self._fit, level) + cautions.impossible(self._fit, self.model._plan)

    def _require_convergence(self) -> None:
        if self._fit.failure:
            raise IdentificationError(str(self._failure[0]))

    @property
    def cace(self) -> Estimates:
        """The effect, and the coefficients of CACE(x), the effect among compliers with terms x."""
        plan, title, doubts = self.model._plan, "Complier average causal effect", self._doubts()
        if plan.has("outcome"):
            own = self._effects.take(["CACE", *plan.slopes])
            return self._estimates(own, title, [_SLOPES, *self.notes], doubts)
        # Without terms, the intercept of CACE(x) is the CACE.
        aliases = dict.fromkeys(plan.slopes, "CACE")
        return self._estimates(self._effects.take(["CACE"]), title, self.notes, doubts, aliases)

    @property
    def itt(self) -> Estimates:
        """The intention-to-treat effect: that of assignment on the outcome."""
        doubts = cautions.impossible(self._fit, self.model._plan, ["ITT"])
        return self._estimates(self._effects.take(["ITT"]), "Intention-to-treat effect", (), doubts)

    @property
    def first_stage(self) -> Estimates:
        """The effect of assignment on treatment."""
        own = derived.first_stage(self._fit.effects)
        return self._estimates(own, "First stage", (), cautions.weak(self._fit))

    @property
    def shares(self) -> Estimates:
        """The shares of always-takers, never-takers and compliers."""
        return self._estimates(derived.shares(self._fit.effects), "Shares of the classes")

    @property
    def complier_means(self) -> Estimates:
        """The compliers' mean without and with treatment; if binary, risk and odds ratios too."""
        means, notes = derived.complier_means(self._effects, self.model._plan.family)
        return self._estimates(means, "Compliers' mean outcome", notes, self._doubts())

    @property
    def pooled_variance(self) -> Estimates:
        """The variance of the compliers' outcome pooled over arms, at their mean covariates."""
        if self.model._plan.family != "normal":
            raise NotAvailableError("Only a normal outcome has a pooled complier variance.")
        own = derived.pooled_variance(self._inference, self._fit.extras["complier_x"])
        return self._estimates(
            own, "Pooled complier variance", [derived.POOLED_NOTE], self._doubts()
        )

    @property
    def anderson_rubin(self) -> ConfidenceSet:
        """The 95% set for the CACE that holds however weak the first stage; it may be unbounded."""
        if np.isnan(self._effects.take(["ITT"]).bse[0]):
            raise IdentificationError("The effects have no standard errors; the summary says why.")
        return anderson_rubin(self._effects)

    @property
    def weak_identification_set(self) -> ConfidenceSet:
        """The conservative 95% set for the CACE that holds however weak the shadow variable."""
        stored: ConfidenceSet | None = self._fit.extras.get("weak_set")
        return stored or weak_set(self._context)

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
        """
        study, plan = self.model._study, self.model._plan
        slopes = self._effects.take(plan.slopes)
        if np.isnan(slopes.values).any():
            raise IdentificationError("CACE(x) is singular. Move some terms to controls=.")
        rows = study.new_rows(data)
        if rows is None:
            raise ValueError("cace_at needs a frame with values of the formula's variables.")
        x, doubts = study.matrix(rows, plan.names("outcome")), self._doubts()
        if plan.family == "binomial" and self.converged:
            doubts += out_of_range("CACE(x) at one row", x @ slopes.values, RISK_DIFFERENCE)
        return EffectCurve(slopes, x, rows, title="CACE(x)", **self._labels_with(doubts))

    def cace_by(self, column: Any) -> SubgroupEffects:
        """
        Return the CACE within each level of a baseline column, with a test of equality.

        Whatever the estimator, these come from outcomes completed at the fit's alphas, so the
        column need not be in the formula.

        Parameters
        ----------
        column : str
            A column of the frame; for a model built from arrays, one label for each row.
        """
        if self._fit.advice:
            raise IdentificationError(self._fit.advice)
        self._require_convergence()
        with one_thread():
            own, title, doubts = subgroup_effects(
                self.model._study, self._context.moments, self._fit, column
            )
        cov_type = "sandwich" if own.draws is None else "bootstrap"
        notes = [f"{own.failed} bootstrap replicates failed."] if own.failed else []
        labels = self._labels_with(self._doubts() + doubts)
        labels["cov_type"] = cov_type
        return SubgroupEffects(own, f"CACE by {title}", notes=notes, **labels)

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
        """
        return self.model.predict(self.params, exog, which=which)

    @recorded
    def sensitivity(
        self,
        alpha0: Any = None,
        alpha1: Any = None,
        *,
        scale: Literal["sd", "raw"] = "sd",
        target: str = "CACE",
        estimator: Literal["robust", "ml"] | None = None,
        transform: Callable[[Array], Any] | None = None,
        direct_effect: float = 0.0,
        level: float = 0.95,
    ) -> Sensitivity:
        """As `NonignorableCACE.sensitivity`, by default with this fit's estimator."""
        own = "ml" if self.estimator == "ml" and self.identified else "robust"
        options = surfaces.Options(scale, target, estimator or own, transform, direct_effect, level)
        options = replace(options, signs=grid_signs(self.model._plan.signs, self._fit.alphas))
        if self.identified and self.converged and options.estimator == self.estimator:
            options = replace(options, fitted=tuple(alpha.value for alpha in self._fit.alphas))
        return surfaces.sensitivity(
            self.model._study, self._context, (alpha0, alpha1), options, self._fit
        )

    def compare(
        self, *, delta: Any = None, outcome_range: Any = None, level: float = 0.95
    ) -> Comparison:
        """As `NonignorableCACE.compare`, with this estimate first if there is one."""
        own = None
        if self.identified and self.converged:
            values = ("-" if a.source == "complete" else f"{a.value:.3g}" for a in self._fit.alphas)
            own = self._effects.take(["CACE"]), f"selection: alpha = ({', '.join(values)})"
        with one_thread():
            return rivals.compare(
                self.model._study, self._context, delta, outcome_range, level, own, self._fit
            )

    @recorded
    def diagnostics(self) -> Diagnostics:
        """Check the design, the response model and the likelihood at this fit's alphas."""
        self._require_convergence()
        with one_thread():
            return Diagnostics(self.model._study, self._context, self._fit)

    def impute(self, m: int = 20, *, rng: Seed = None) -> list[pd.DataFrame]:
        """
        Return completed copies of the frame, for analyses that this library does not offer.

        Each copy draws the parameters, then each nonrespondent's class and outcome, so it relies
        on the stratum models. Pool analyses of the copies by Rubin's rules.

        Parameters
        ----------
        m : int
            The number of copies, up to 10,000.
        rng : int or Generator, optional

        Returns
        -------
        list of DataFrame
            The outcome's column is filled in, as 0/1 if it is binary. A transformed outcome gets
            a new column named after the transform, such as ``"np.log1p(earnings)"``. Rows that
            the fit did not use stay as they were.
        """
        study, generator = self.model._study.require_data(), np.random.default_rng(rng)
        return [
            impute(study, self.model._plan, self.model._named(pd.Series(draw)), generator)
            for draw in draw_parameters(self._inference, m, generator)
        ]

    def summary(self, alpha: float = 0.05) -> Summary:
        """
        Return the effect, the design, each alpha with its source, and the stratum models.

        Parameters
        ----------
        alpha : float
            The significance level of the intervals.
        """
        return summarize(self, alpha)

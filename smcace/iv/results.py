"""What an IV fit offers its user."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from smcace.analyses.checks import design
from smcace.analyses.checks.battery import failed
from smcace.analyses.checks.response import ResponseChecks
from smcace.analyses.instruments import FirstStage
from smcace.base.effect_model import EffectResults
from smcace.core.linalg import Array
from smcace.errors import IdentificationError, NotAvailableError
from smcace.findings import FailedCheck
from smcace.inference.anderson_rubin import anderson_rubin
from smcace.inference.estimates import Inference
from smcace.iv.reanalysis import weak_instruments
from smcace.report import iv as report
from smcace.report import titles, wording
from smcace.report.cautions import Caution, at_random, attach, heading, unreliable
from smcace.report.comparison import Comparison
from smcace.report.confidence_set import ConfidenceSet
from smcace.report.estimates import Estimates
from smcace.report.rivals import Question
from smcace.report.robustness import Robustness
from smcace.report.sensitivity import Sensitivity
from smcace.report.summary import Summary
from smcace.storage.recipes import recorded


class IVResults(EffectResults, kind="IV results"):
    """
    The results of `NonignorableIV.fit`.

    ``params``, ``bse``, ``conf_int`` and the tests concern the coefficients: those of the exogenous
    terms, and then those of the treatments. Where alpha is not `identified`, they are
    estimated as if outcomes were missing at random, and their errors include the allowance for
    selective dropout.

    Examples
    --------
    >>> study = smcace.datasets.simulate_field(rng=0)
    >>> formula = "score ~ baseline + [sessions ~ C(arm)] | school"
    >>> res = smcace.nonignorable_iv(formula, study, shadow="baseline").fit()
    >>> lower, upper = res.conf_int().loc["sessions"]
    >>> bool(res.first_stage_statistics.loc["sessions", "effective_f"] > 10)
    True
    >>> res.anderson_rubin.bounded
    True
    """

    def _heading(self) -> str:
        fit = self._fit
        cautions = self.model._cautions("", fit) + unreliable(fit) + at_random(fit)
        return heading(self._outcome, cautions, self.nobs, self._missing)

    @property
    def _inference(self) -> Inference:
        return self._effects.take(self.model._coefficients)

    def _terms(self) -> list[str]:
        designs = self.model._sample.designs.values()
        terms = {column.name: column.term for own in designs for column in own.columns}
        return [terms[name] for name in self.model._coefficients]

    @property
    def _stages(self) -> list[FirstStage]:
        if not self.model._treatments:
            raise NotAvailableError("This is a regression, which has no instruments.")
        return [own for own in self._fit.findings if isinstance(own, FirstStage)]

    @property
    def first_stage(self) -> Estimates:
        """The instruments' coefficients for each treatment, named ``treatment.instrument``."""
        cautions, names = weak_instruments(self._stages), self.model._first_stage_names()
        own = self._fit.effects.take(names, [name.partition(".")[2] for name in names])
        return self._estimates(own, titles.FIRST_STAGE, (), cautions)

    @property
    def first_stage_statistics(self) -> pd.DataFrame:
        """
        A row for each treatment, with the instruments' robust ``f`` and its ``pvalue``.

        ``effective_f`` is Montiel Olea and Pflueger's, conditional on any other treatments; under
        10 is weak. ``partial_rsquared`` is from the rows that have the treatments.
        """
        frame = pd.DataFrame(map(vars, self._stages)).set_index("treatment")
        return attach(frame, weak_instruments(self._stages))

    def _first_stage_figures(self) -> tuple[float, ...]:
        return (min(own.effective_f for own in self._stages),) if self.model._treatments else ()

    def _accepted(self, level: float) -> ConfidenceSet | None:
        terms = self.model._spec.names("instruments")[1:]
        names = [*(f"reduced_form.{term}" for term in terms), *self.model._first_stage_names()]
        if len(self.model._treatments) != 1 or self._advice:
            return None
        own = self._fit.effects.take(names)
        return None if np.isnan(own.cov).any() else ConfidenceSet(anderson_rubin(own, level), level)

    @property
    def anderson_rubin(self) -> ConfidenceSet:
        """
        The 95% set for a single treatment's coefficient that holds however weak the instruments.

        It may be unbounded. It is empty if several instruments disagree about the coefficient.
        """
        if len(self._stages) > 1:
            raise NotAvailableError("The Anderson-Rubin set needs a model with a single treatment.")
        if (found := self._accepted(0.95)) is None:
            raise IdentificationError(self._advice or "The estimates have no standard errors.")
        return found

    def _own_cautions(self, level: float = 0.95) -> list[Caution]:
        weak: list[Any] = self.model._weak_instruments(self._fit)
        with_set = [replace(own, anderson_rubin=self._accepted(level)) for own in weak]
        return with_set + super()._own_cautions()

    def _own_notes(self) -> list[str]:
        return [note for alpha in self._fit.alphas for note in wording.alpha_notes(alpha)]

    def _failed_checks(self) -> tuple[FailedCheck, ...]:
        # At an alpha that is not known, a model of response is bound to fit badly.
        if not self.identified:
            return ()
        covariates = design.covariates(self.model._sample, self.model._spec)
        return failed(ResponseChecks(self._completion, self._fit).checks(covariates))

    def summary(self, alpha: float = 0.05) -> Summary:
        """
        Return the coefficients, what they assume, and what would overturn the leading one.

        Parameters
        ----------
        alpha : float
            The significance level of the table's intervals. The verdict is for 95%.

        Examples
        --------
        >>> study = smcace.datasets.simulate_field(rng=0)
        >>> res = smcace.nonignorable_iv("score ~ C(arm) | school", study).fit()
        >>> "missing at random" in str(res.summary())
        True
        """
        model, cautions = self.model, self._warnings(1 - alpha)
        parts = model._sample, model._spec, self._reviewed(), model._coefficients
        return report.summary(*parts, cautions, self._effect_notes, alpha)

    @recorded
    def sensitivity(
        self,
        alpha0: Any = None,
        alpha1: Any = None,
        *,
        target: str | None = None,
        scale: Literal["sd", "raw", "delta", "takers"] = "sd",
        transform: Callable[[Array], Any] | None = None,
        level: float = 0.95,
    ) -> Sensitivity:
        """
        As `NonignorableIV.sensitivity`, with this fit marked in plots.

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(1000, rng=0)
        >>> res = smcace.nonignorable_iv("y ~ x2 + [d ~ z]", trial, fixed_alpha=0).fit()
        >>> res.sensitivity(0, [0, 0.5, 1]).frame["estimate"].round(2).tolist()
        [0.99, 0.64, 0.3]
        """
        return self.model._vary((alpha0, alpha1), self._fit, target, scale, transform, level)

    def compare(
        self,
        *,
        target: str | None = None,
        delta: Any = None,
        outcome_range: Any = None,
        level: float = 0.95,
    ) -> Comparison:
        """
        As `NonignorableIV.compare`, with this estimate first if there is one.

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(1000, rng=0)
        >>> res = smcace.nonignorable_iv("y ~ x2 + [d ~ z]", trial, fixed_alpha=0).fit()
        >>> print(res.compare().frame.loc["complete-case IV", "estimate"].round(2))
        0.96
        """
        question = Question(target or "", "assignment", delta, outcome_range, level)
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
        As `NonignorableIV.robustness`.

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(1000, rng=0)
        >>> res = smcace.nonignorable_iv("y ~ x2 + [d ~ z]", trial, fixed_alpha=0).fit()
        >>> ax = res.robustness(benchmark="x2").plot()
        """
        return self.model._robustness(self._fit, threshold, benchmark, target, level)

"""What a fitted `ShadowMean` offers its user."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from smcace.base.analyses import MeanAnalyses
from smcace.base.selection_results import SelectionResults
from smcace.errors import NotAvailableError
from smcace.missing.alpha import Alpha
from smcace.report import mean as report
from smcace.report import titles
from smcace.report.cautions import Caution, WeakResponseInstrument, WeakShadow
from smcace.report.confidence_set import ConfidenceSet
from smcace.report.estimates import Estimates
from smcace.report.fits import Parts
from smcace.shadow.mean_study import MeanStudy
from smcace.storage import Stored

if TYPE_CHECKING:
    from smcace.shadow.mean import ShadowMean


class _JFigures(NamedTuple):
    statistic: float
    pvalue: float
    df: int


class JTest(Stored, _JFigures, kind="J test"):
    """
    The chi-square test that all the shadow terms agree about alpha.

    Examples
    --------
    >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
    >>> test = smcace.ShadowMean.from_formula("y ~ u", survey, shadow="C(s)").fit().j_test
    >>> test.df, round(float(test.pvalue), 2)
    (1, 0.48)
    """

    def _record(self) -> dict[str, Any]:
        return {"figures": self._asdict()}

    @classmethod
    def _from_record(cls, record: dict[str, Any]) -> "JTest":
        return cls(**record["figures"])


class ShadowMeanResults(SelectionResults, MeanAnalyses, kind="shadow mean results"):
    """
    The results of `ShadowMean.fit`.

    The headline is `mean`. ``params`` holds ``alpha`` and, under logit odds, the other
    coefficients of the log odds of response. Where the mean is not `identified`, asking for
    either raises `IdentificationError`, and `summary` says how to go on.

    Examples
    --------
    >>> survey = smcace.datasets.simulate_shadow(rng=0)
    >>> res = smcace.ShadowMean.from_formula("y ~ u", survey, shadow="C(s)").fit()
    >>> lower, upper = res.mean.conf_int().loc["mean"]
    >>> res.j_test.df, res.strength > 10, res.weak_identification_set.bounded
    (1, True, True)
    """

    model: "ShadowMean"
    _study: MeanStudy
    _TITLE = titles.SHADOW_MEAN

    @property
    def _alpha(self) -> Alpha:
        return self._fit.alphas[0]

    def _model_cautions(self, level: float = 0.95) -> list[Caution]:
        cautions = super()._model_cautions()
        if self._alpha.is_weak:
            kind = WeakShadow if self._alpha.source == "shadow" else WeakResponseInstrument
            cautions.append(kind(self.strength))
        if self.identified and self._study.spec.family == "binomial":
            cautions += report.impossible(self._effects)
        return cautions

    def _report(self, alpha: float) -> Parts:
        sample, spec = self._study.sample, self._study.spec
        return report.summary(sample, spec, self._fit, self.notes, self._advice, alpha)

    @property
    def _from_moments(self) -> Alpha:
        if self._alpha.accepted is None:
            raise NotAvailableError("Alpha was not estimated from a shadow variable in this fit.")
        return self._alpha

    @property
    def mean(self) -> Estimates:
        """The mean of the outcome over respondents and nonrespondents."""
        return self._estimates(
            self._effects.take(["mean"]), titles.MEAN, self.notes, self._model_cautions()
        )

    @property
    def strength(self) -> float:
        """The robust F of the shadow terms, or of an instrument for response; under 10 is weak."""
        return float(self._from_moments.strength or 0)

    @property
    def j_test(self) -> JTest:
        """The over-identification test: ``statistic``, ``pvalue`` and ``df``."""
        alpha = self._alpha
        if alpha.statistic is None or alpha.moments < 2:
            raise NotAvailableError("The J test needs alpha estimated from two or more moments.")
        return JTest(alpha.statistic, alpha.overidentification, alpha.moments - 1)

    @property
    def roots(self) -> pd.DataFrame:
        """Every alpha in the search range that solves a single moment, with its mean."""
        if self._from_moments.moments > 1:
            raise NotAvailableError("Several moments have no roots; see weak_identification_set.")
        return report.roots(self._fit)

    @property
    def search_range(self) -> tuple[float, ...]:
        """The least and greatest alpha that were tried."""
        return tuple(map(float, self._from_moments.search or ()))

    @property
    def weak_identification_set(self) -> ConfidenceSet:
        """
        The 95% set for alpha that holds however weak the shadow variable.

        An interval that reaches an edge of the search range is open there; none at all means
        that the data reject the model.
        """
        return report.accepted_set(self._from_moments)

    def bandwidth_check(self, factors: Any = (0.5, 1.0, 2.0)) -> pd.DataFrame:
        """
        Refit kernel odds at other bandwidths; the estimates should move by little of their error.

        Parameters
        ----------
        factors : sequence of float
            Multiples of this fit's bandwidth.

        Returns
        -------
        DataFrame
            The mean and alpha with sandwich errors; NaN where a refit is not identified.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> res = smcace.ShadowMean.from_formula("y ~ u", survey, shadow="s").fit(odds="kernel")
        >>> res.bandwidth_check([1, 2])["mean"].round(2).tolist()
        [1.02, 0.98]
        """
        fitted, search = self._fit.settings.bandwidth, self._fit.settings.alpha_range
        if fitted is None:
            raise ValueError('Only a fit with odds="kernel" has a bandwidth.')
        rows = []
        for factor in factors:
            fit = self.model.fit(odds="kernel", bandwidth=fitted * factor, alpha_range=search)._fit
            effects = fit.effects.take(["mean", "alpha"])
            figures = np.column_stack([effects.values, effects.bse]).ravel()
            rows.append(figures if fit.identified else np.full(4, np.nan))
        index = pd.Index(factors, name="factor")
        return pd.DataFrame(rows, index, ["mean", "mean_se", "alpha", "alpha_se"])

"""What a fit of the one-population selection model offers its user."""

from typing import Any, Literal

import pandas as pd

from smcace.base.likelihood_model import LikelihoodResults
from smcace.report import fits, wording
from smcace.report.estimates import Estimates
from smcace.report.regressions import selection_summary
from smcace.report.sensitivity import Sensitivity
from smcace.storage.recipes import recorded


class RegressionResults(LikelihoodResults, kind="regression results"):
    """
    The results of `NonignorableRegression.fit`, with parameters ``outcome.*`` and ``selection.*``.

    Examples
    --------
    >>> people = smcace.datasets.simulate_attrition(rng=0).query("d == 1")
    >>> model = smcace.NonignorableRegression.from_formula("y ~ x1 + x2", people, fixed_alpha=1)
    >>> list(model.fit().mean.params.index)
    ['mean']
    """

    _TITLE = "Regression with nonignorable nonresponse"

    @property
    def mean(self) -> Estimates:
        """The outcome's mean over everyone, respondent or not."""
        own = self._effects.take(["mean"])
        return self._estimates(own, "Population mean", self.notes, self._own_cautions())

    def predict(
        self, exog: Any = None, *, which: Literal["mean", "response"] = "mean"
    ) -> pd.Series:
        """Predict the outcome's mean or the chance of response, for new rows or the model's own."""
        return self.model.predict(self.params, exog, which=which)

    @recorded
    def sensitivity(
        self,
        alpha: Any = None,
        *,
        scale: Literal["sd", "raw"] = "sd",
        target: str = "mean",
        level: float = 0.95,
    ) -> Sensitivity:
        """As `NonignorableRegression.sensitivity`; the plot marks this fit."""
        surface = self.model._surface(target)
        return self.model._sensitivity([alpha], self._fit, scale, target, level, likelihood=surface)

    def _own_notes(self) -> list[str]:
        own = fits.likelihood_notes(self._fit, self.model._spec)
        return own + wording.alpha_notes(self._fit.alphas[0])

    def _report(self, alpha: float) -> fits.Parts:
        sample, spec = self.model._sample, self.model._spec
        return selection_summary(sample, spec, self._fit, self.notes, self._advice, alpha)

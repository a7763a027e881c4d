"""What a fit of the one-population selection model offers its user."""

from typing import Any, Literal

import numpy as np
import pandas as pd

from smcace.base.imputation import completed_frame, draw_missing, draw_parameters
from smcace.base.likelihood_model import LikelihoodResults
from smcace.base.maximum import normality_line
from smcace.base.profiles import grid_signs
from smcace.core.bootstrap import Seed
from smcace.core.links import LINKS
from smcace.regression.estimation import ALPHA
from smcace.report.estimates import Estimates, estimates_table
from smcace.report.sensitivity import Sensitivity
from smcace.report.summary import Summary, Table, bullets
from smcace.storage.recipes import recorded


class RegressionResults(LikelihoodResults):
    """
    The results of `NonignorableRegression.fit`, with parameters ``outcome.*`` and ``selection.*``.

    Examples
    --------
    >>> people = smcace.datasets.simulate_attrition(rng=0).query("d == 1")
    >>> model = smcace.NonignorableRegression.from_formula("y ~ x1 + x2", people, fixed_alpha=1)
    >>> res = model.fit()
    >>> int(res.impute(2, rng=0)[0].y.isna().sum())
    0
    """

    @property
    def mean(self) -> Estimates:
        """The outcome's mean over everyone, respondent or not."""
        return self._estimates(self._effects.take(["mean"]), "Population mean", self.notes)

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
        fitted = [self._fit.alphas[0].value] if self.identified and self.converged else None
        (sign,) = grid_signs([self.model._plan.sign], self._fit.alphas)
        return self.model._sensitivity(alpha, scale, target, level, fitted, sign, self._fit.failure)

    def impute(self, m: int = 20, *, rng: Seed = None) -> list[pd.DataFrame]:
        """Return m completed copies of the frame, up to 10,000, as `CACEResults.impute` does."""
        study, plan = self.model._study.require_data(), self.model._plan
        generator, missing, frames = np.random.default_rng(rng), ~study.seen, []
        for draw in draw_parameters(self._inference, m, generator):
            params, y = self.model._named(pd.Series(draw)), study.y.copy()
            index, baseline = (values[missing] for values in self.model._predictors(params, None))
            sigma = np.sqrt(params["outcome.sigma2"]) if plan.family == "normal" else None
            alpha, link = params.get(ALPHA, 0.0), LINKS[plan.link]
            y[missing] = draw_missing(index, sigma, alpha, baseline, link, generator)
            frames.append(completed_frame(study, y))
        return frames

    def summary(self, alpha: float = 0.05) -> Summary:
        """Return the mean, alpha with its source, and the two models, at significance ``alpha``."""
        fit, plan = self._fit, self.model._plan
        estimator = ("Estimator", f"maximum likelihood, {plan.link} response")
        facts = []
        if fit.alphas[0].strength is not None:
            terms = dict.fromkeys(column.term for column in plan.shadow[1:])
            facts.append(("Shadow variable", ", ".join(terms)))
        head = self._heading(plan.family, plan.missing, facts, estimator)
        tail = [bullets("Notes", fit.notes), self._alpha_table(alpha)]
        title = "Regression with nonignorable nonresponse" + self._verdict()
        if fit.advice:
            return Summary(title, [*head, *self._unidentified(alpha), *tail])
        mean = estimates_table("Mean over all rows", fit.effects.take(["mean"]), alpha, tests=False)
        titles = {"outcome": "Outcome", "selection": f"Response, on the {plan.link} scale"}
        blocks: list[Table | str] = [*self._block_tables(titles, alpha)]
        check, llf = (
            normality_line(fit.extras.get("normality")),
            f"Log-likelihood: {self.llf:,.2f}.",
        )
        return Summary(title, [*head, mean, check, *tail, *blocks, llf])

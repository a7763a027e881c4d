"""What a fitted `ShadowMean` offers its user."""

from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from smcace.base.alpha import Alpha
from smcace.base.profiles import grid_signs
from smcace.base.results import Results
from smcace.errors import NotAvailableError
from smcace.report.cautions import RISK, Caution, WeakShadow, out_of_range
from smcace.report.confidence_set import ConfidenceSet
from smcace.report.estimates import Estimates, estimates_table
from smcace.report.sensitivity import Sensitivity
from smcace.report.summary import Summary, Table, bullets, number
from smcace.storage.recipes import recorded


class JTest(NamedTuple):
    """The chi-square test that all the shadow terms agree about alpha."""

    statistic: float
    pvalue: float
    df: int


class ShadowMeanResults(Results):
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

    @property
    def _alpha(self) -> Alpha:
        return self._fit.alphas[0]

    def _doubts(self, level: float = 0.95) -> list[Caution]:
        doubts: list[Caution] = []
        if self._alpha.estimated and not self._alpha.has_shadow:
            doubts.append(WeakShadow(self.strength))
        if self.identified and self.model._plan.family == "binomial":
            doubts += out_of_range("the fitted mean", self._effects.take(["mean"]).values, RISK)
        return doubts

    def _from_moments(self, key: str) -> Any:
        if key not in self._fit.extras:
            raise NotAvailableError("Alpha was not estimated from a shadow variable in this fit.")
        return self._fit.extras[key]

    @property
    def mean(self) -> Estimates:
        """The mean of the outcome over respondents and nonrespondents."""
        return self._estimates(self._effects.take(["mean"]), "Mean", self.notes, self._doubts())

    @property
    def strength(self) -> float:
        """The robust F of the shadow terms for the respondents' outcome; under 10 is weak."""
        self._from_moments("accepted")
        return float(self._alpha.strength or 0)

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
        roots = self._from_moments("roots")
        if self._alpha.moments > 1:
            raise NotAvailableError("Several moments have no roots; see weak_identification_set.")
        return pd.DataFrame(roots, columns=["alpha", "mean"], dtype=float)

    @property
    def search_range(self) -> tuple[float, ...]:
        """The least and greatest alpha that were tried."""
        self._from_moments("accepted")
        return tuple(map(float, self._alpha.search or ()))

    @property
    def weak_identification_set(self) -> ConfidenceSet:
        """
        The 95% set for alpha that holds however weak the shadow variable.

        An interval that reaches an edge of the search range is open there; none at all means
        that the data reject the model.
        """
        return self._from_moments("accepted")

    @recorded
    def sensitivity(
        self, alpha: Any = None, *, scale: Literal["sd", "raw"] = "sd", level: float = 0.95
    ) -> Sensitivity:
        """As `ShadowMean.sensitivity`, with this fit's odds."""
        sample = self.model._weighting(self._fit.extras["bandwidth"])
        fitted = [self._alpha.value] if self.identified else None
        (sign,) = grid_signs([self.model._plan.sign], self._fit.alphas)
        return self.model._sensitivity(sample, alpha, scale, level, fitted, sign)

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
        """
        own, search = self._fit.extras["bandwidth"], self._fit.extras["alpha_range"]
        if own is None:
            raise ValueError('Only a fit with odds="kernel" has a bandwidth.')
        rows = []
        for factor in factors:
            fit = self.model.fit(odds="kernel", bandwidth=own * factor, alpha_range=search)._fit
            figures = np.column_stack([fit.effects.values, fit.effects.bse]).ravel()
            rows.append(figures * (np.nan if fit.advice else 1))
        index = pd.Index(factors, name="factor")
        return pd.DataFrame(rows, index, ["mean", "mean_se", "alpha", "alpha_se"])

    def summary(self, alpha: float = 0.05) -> Summary:
        """
        Return the mean, what the shadow variable says of alpha, and the response model.

        Parameters
        ----------
        alpha : float
            The significance level of the intervals.
        """
        fit, own = self._fit, self._alpha
        parts: list[Table | str] = [*self._opening(), fit.advice]
        doubt = [self._evidence(), self._roots_table(), self._curve()]
        if fit.advice:
            return Summary("Mean: NOT IDENTIFIED", [*parts, *doubt, bullets("Notes", fit.notes)])
        mean = estimates_table(
            "Mean of the outcome", fit.effects.take(["mean"]), alpha, tests=False
        )
        parts += [*doubt, mean] if own.plausible else [mean, *doubt]
        parts.append(bullets("Notes", fit.notes))
        if fit.params is None:
            parts.append("No outcome is missing, so there is no alpha.")
        else:
            title = "Log odds of response (alpha > 0: larger outcomes are reported more often)"
            parts += [
                estimates_table(title, fit.params, alpha),
                f"Alpha is {'estimated' if own.estimated else 'fixed by you'} at "
                f"{own.value * own.sd:.2f} per residual SD ({number(own.sd)}). In effect "
                f"{own.ess:,.0f} respondents stand in for the nonrespondents.",
            ]
        return Summary("Mean under nonignorable nonresponse", parts)

    def _opening(self) -> list[Table | str]:
        designs, plan = self.model._study.designs, self.model._plan
        odds = "logit odds" + ", doubly robust" * ("augment" in designs)
        if bandwidth := self._fit.extras["bandwidth"]:
            odds = f"kernel odds, {bandwidth:g} x the default bandwidth"
        labels = {"formula": "Response terms", "shadow": "Shadow terms", "augment": "Augmented by"}
        roles = [(labels[k], ", ".join(d.names[1:]) or "none") for k, d in designs.items()]
        return self._heading(plan.family, plan.missing, roles, ("Estimator", odds))

    def _evidence(self) -> str:
        if "accepted" not in self._fit.extras:
            return ""
        own, accepted = self._alpha, self.weak_identification_set
        rejected = ", so the data reject the model" * (not accepted.intervals)
        low, high = map(number, self.search_range)
        lines = [
            f"Strength: F = {self.strength:,.1f}" + ", which is WEAK" * (not own.has_shadow) + ".",
            f"Search range: {low} to {high}.",
            f"95% set, valid however weak: {accepted}{rejected}.",
        ]
        if not accepted.bounded:
            reach = "hold only if alpha lies in that range" if own.plausible else "ignore this"
            lines.append(
                "The set reaches an edge of the search range, so the data do not bound alpha "
                f"there. The intervals {reach}; see sensitivity()."
            )
        if own.statistic is not None and own.moments > 1:
            lines.append("J test: {0:.2f} on {2} df, p = {1:.3f}.".format(*self.j_test))
        elif own.estimated:
            lines.append("With one moment, the data cannot test the shadow variable.")
        return bullets("What the shadow variable says of alpha", lines)

    def _roots_table(self) -> Table | str:
        if len(self._alpha.roots) < 2:
            return ""
        title = "Solutions that fit the data equally well"
        return Table(title, self.roots.rename(index=lambda i: f"root {i + 1}"))

    def _curve(self) -> Table | str:
        if (curve := self._fit.extras.get("curve")) is None:
            return ""
        labels = [
            f"{row.alpha:g}" + " (at random)" * (row.alpha == 0) + " (collapsed)" * row.collapsed
            for row in curve.itertuples()
        ]
        shown = {"alpha_raw": "raw alpha", "mean": "mean", "se": "std err"}
        table = curve[[*shown, "lower", "upper"]].rename(columns=shown)
        index = pd.Index(labels, name="alpha per SD")
        return Table("The mean and its 95% interval if alpha were known", table.set_axis(index))

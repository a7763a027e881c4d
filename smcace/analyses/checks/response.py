"""Checks of the response model and the shadow variables; none assumes a normal outcome."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from smcace.analyses.checks.check import Check, bins
from smcace.core.linalg import Array, new_directions
from smcace.core.odds import augmented_sum
from smcace.inference.wald import zero_test
from smcace.missing.alpha import STRONG_SHADOW, Alpha
from smcace.missing.completion import Completion

# A respondent below this stands in for a hundred others.
_SMALLEST_CHANCE = 0.01


class ResponseChecks:
    """The calibrated odds at a fit's alphas, against the nonrespondents whom they stand for."""

    def __init__(self, completion: Completion, alphas: Sequence[Alpha], influence: Array) -> None:
        self._data, self._groups = completion.data, completion.groups
        self._alphas, self._influence = alphas, influence
        self._odds = {k: self._groups[k].odds(alphas[k].value) for k in completion.spec.incomplete}

    def _test(self, k: int, dummies: Array, **figures: str) -> tuple[float, dict[str, str]]:
        """Test that the odds reproduce the nonrespondents in subsets they were not fitted to."""
        group, odds, figures["group"] = self._groups[k], self._odds[k], self._alphas[k].label
        terms = new_directions(dummies, group.u, group.weights)
        if not terms.size or np.count_nonzero(~group.seen) < 10 * terms.shape[1]:
            return np.nan, figures
        gaps = augmented_sum(odds, group.basis(odds.mass), terms, np.ones((1, 1)))
        influence = np.outer(self._influence[:, k], gaps.slope)
        influence[group.rows] += gaps.influence
        size = (gaps.influence**2).sum()
        return zero_test(gaps.total, influence, self._data.sampling, size), figures

    def rates(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return observed and fitted response rates by cell, and by each covariate's quarters."""
        rows = {}
        for k, odds in self._odds.items():
            group = self._groups[k]
            for name, values in {"Z": self._data.labels["cell"], **dict(table.items())}.items():
                own = np.asarray(values)[group.rows]
                for members in bins(own, 4).T:
                    low, high = own[members > 0].min(), own[members > 0].max()
                    where = f"={low:.4g}" if low == high else f" {low:.4g} to {high:.4g}"
                    mass = group.weights * members
                    seen = mass @ group.seen
                    fitted = seen / (seen + odds.mass @ members) if seen else np.nan
                    label = f"{self._alphas[k].label}, {name}{where}"
                    rows[label] = int(members.sum()), seen / mass.sum(), fitted
        return pd.DataFrame.from_dict(rows, orient="index", columns=["rows", "observed", "fitted"])

    def by_cell(self) -> Check:
        tests = (self._test(k, self._groups[k].cell[:, None]) for k in self._odds)
        return Check.smallest("by cell", tests, "no free cells")

    def by_covariate(self, table: pd.DataFrame) -> Check:
        tests = (
            self._test(k, bins(values.to_numpy()[self._groups[k].rows], 4), term=str(name))
            for k in self._odds
            for name, values in table.items()
        )
        return Check.smallest("by covariate", tests, "no free covariates")

    def positivity(self) -> Check:
        if not self._odds:
            return Check("not run", "nothing missing")
        least = min(1 / (1 + odds.values.max()) for odds in self._odds.values())
        found = {
            self._alphas[k].label: self._groups[k].odds_diagnostics(self._alphas[k].value)
            for k in self._odds
        }
        fired = least < _SMALLEST_CHANCE or any(own.collapsed for own in found.values())
        sizes = {label: own.ess for label, own in found.items()}
        return Check.of(fired, "positivity", least=least, sizes=sizes)

    def curves(self) -> dict[str, tuple[Array, Array]]:
        """Return outcomes, and the log odds of response there at three baselines."""
        curves = {}
        for k, odds in self._odds.items():
            alpha, y = self._alphas[k], self._groups[k].y[odds.seen]
            baseline = -np.log(odds.values[odds.seen].clip(1e-300)) - alpha.value * y
            grid = np.linspace(y.min(), y.max(), 100 if self._data.is_continuous else 2)
            log_odds = np.quantile(baseline, [0.5, 0.1, 0.9])[:, None] + alpha.value * grid
            curves[alpha.label] = self._data.centre + grid, log_odds
        return curves


def shadow_strength(alphas: Sequence[Alpha]) -> Check:
    strengths = {alpha.label: alpha.strength for alpha in alphas if alpha.strength is not None}
    if not strengths:
        return Check("not run", "no shadow")
    return Check.of(min(strengths.values()) < STRONG_SHADOW, "strength", strengths=strengths)


def overidentification(alphas: Sequence[Alpha]) -> Check:
    tests = ((alpha.overidentification, {"group": alpha.label}) for alpha in alphas)
    return Check.smallest("over-identification", tests, "one shadow term")

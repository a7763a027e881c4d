"""Checks of the response model and the shadow variables; none assumes a normal outcome."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from smcace.analyses.checks.check import Bins, Check
from smcace.core.linalg import Array, products_with
from smcace.errors import NotAvailableError
from smcace.estimators.fit import Fit
from smcace.missing.alpha import RESPONSE_INSTRUMENT, STRONG_SHADOW, Alpha
from smcace.missing.balance import BalanceTest
from smcace.missing.completion import Completion

# A respondent below this stands in for a hundred others.
_SMALLEST_CHANCE = 0.01


class Rate(NamedTuple):
    """The response of a group's rows in which a term lies between two values."""

    group: str
    term: str
    low: float
    high: float
    rows: int
    observed: float
    fitted: float


class ResponseChecks:
    """The calibrated odds at a fit's alphas, against the nonrespondents whom they stand for."""

    def __init__(self, completion: Completion, fit: Fit) -> None:
        assert fit.alpha_influence is not None
        self._data, self._groups, alphas = completion.data, completion.groups, fit.alphas
        self._alphas, self._influence = alphas, fit.alpha_influence
        groups = enumerate(self._groups)
        self._odds = {k: group.odds(alphas[k].value) for k, group in groups if group.is_incomplete}
        self._quarters: dict[tuple[int, str], Bins] = {}

    def _test(self, k: int) -> BalanceTest:
        return BalanceTest(self._groups[k], self._alphas[k].value, self._influence[:, k])

    def _quarters_of(self, k: int, column: pd.Series) -> Bins:
        if (key := (k, str(column.name))) not in self._quarters:
            self._quarters[key] = Bins(column.to_numpy()[self._groups[k].rows], 4)
        return self._quarters[key]

    def cell_rates(self) -> list[Rate]:
        assigned = self._data.labels["assignment"]
        return self._rates(lambda k: [("Z", Bins(assigned[self._groups[k].rows], 2))])

    def rates(self, table: pd.DataFrame) -> list[Rate]:
        """Return the response rates in the quarters of each column."""
        return self._rates(lambda k: ((name, self._quarters_of(k, table[name])) for name in table))

    def _rates(self, bins_of: Callable[[int], Iterable[tuple[str, Bins]]]) -> list[Rate]:
        rates = []
        for k, odds in () if self._data.levels else self._odds.items():
            group = self._groups[k]
            masses = np.array([group.weights, group.weights * group.seen, odds.mass])
            for name, bins in bins_of(k):
                places = zip(bins.lows, bins.highs, bins.sizes.tolist(), strict=True)
                totals = products_with(bins.dummies(), masses.T)
                for place, (whole, seen, stand_ins) in zip(places, totals, strict=True):
                    fitted = seen / (seen + stand_ins) if seen else np.nan
                    rates.append(Rate(self._alphas[k].label, name, *place, seen / whole, fitted))
        return rates

    def checks(self, covariates: pd.DataFrame) -> dict[str, Check]:
        return {
            "response by covariate": self.by_covariate(covariates),
            "response near zero": self.positivity(),
        }

    def by_cell(self) -> Check:
        if self._data.levels:
            return Check("not run", "absorbed")
        tests = (
            (self._test(k).pvalue(self._groups[k].cell[:, None]), {"group": self._alphas[k].label})
            for k in self._odds
        )
        return Check.smallest("by cell", tests, "no free cells")

    def by_covariate(self, table: pd.DataFrame) -> Check:
        if self._data.levels:
            return Check("not run", "absorbed")
        tests = []
        dummies = {name for name in table if _is_dummy(table[name].to_numpy())}
        for k in self._odds:
            group, test = self._groups[k], self._test(k)
            # A dummy among the response terms is fitted, or else its level has borrowed.
            fitted = dummies & {*group.spec.names(group.role)}
            for name in table:
                if name in fitted:
                    continue
                pvalue = test.pvalue(self._quarters_of(k, table[name]).dummies(1))
                tests.append((pvalue, {"term": str(name), "group": self._alphas[k].label}))
        return Check.smallest("by covariate", tests, "no free covariates")

    def positivity(self) -> Check:
        if not self._odds:
            return Check("not run", "nothing missing")
        least = min(1 / (1 + odds.values.max()) for odds in self._odds.values())
        diagnostics = {
            self._alphas[k].label: self._groups[k].odds_diagnostics(self._alphas[k].value)
            for k in self._odds
        }
        collapsed = any(overlap.collapsed for overlap in diagnostics.values())
        fired = least < _SMALLEST_CHANCE or collapsed
        sizes = tuple((label, overlap.ess) for label, overlap in diagnostics.items())
        return Check.of(fired, "positivity", least=least, sizes=sizes)

    def curves(self) -> dict[str, tuple[Array, Array]]:
        """Return outcomes, and the log odds of response there at three baselines."""
        if self._data.levels:
            raise NotAvailableError("With absorbed effects, no chance of response is fitted.")
        curves = {}
        for k, odds in self._odds.items():
            alpha, group = self._alphas[k], self._groups[k]
            y, at = np.unique(group.y[odds.seen], return_index=True)
            tilt = group.tilt[odds.seen]
            seen_odds = odds.values[odds.seen]
            baseline = -np.log(seen_odds[seen_odds > 0]) - alpha.value * tilt[seen_odds > 0]
            grid = np.linspace(y.min(), y.max(), 100 if self._data.is_continuous else 2)
            slope = alpha.value * np.interp(grid, y, tilt[at])
            log_odds = np.quantile(baseline, [0.5, 0.1, 0.9])[:, None] + slope
            curves[alpha.label] = self._data.centre + grid, log_odds
        return curves


def _is_dummy(values: Array) -> bool:
    return bool(((values == values.min()) | (values == values.max())).all())


def shadow_strength(alphas: Sequence[Alpha]) -> Check:
    strengths = {
        alpha.label: alpha.strength
        for alpha in alphas
        if alpha.strength is not None and alpha.source != RESPONSE_INSTRUMENT
    }
    if not strengths:
        return Check("not run", "no shadow")
    return Check.of(
        min(strengths.values()) < STRONG_SHADOW, "strength", strengths=tuple(strengths.items())
    )


def instrument_strength(alphas: Sequence[Alpha]) -> Check:
    strengths = tuple(
        (a.label, a.instrument_strength) for a in alphas if a.instrument_strength is not None
    )
    if not strengths:
        return Check("not run", "none free")
    weakest = min(strength for _, strength in strengths)
    return Check.of(weakest < STRONG_SHADOW, "instrument", strengths=strengths)


def sources_agree(alphas: Sequence[Alpha]) -> Check:
    """Compare the alphas that an instrument for response and a shadow variable give."""
    both = (alpha for alpha in alphas if alpha.by_shadow)
    tests = (
        (a.by_shadow[1], {"group": a.label, "own": a.value, "other": a.by_shadow[0]}) for a in both
    )
    return Check.smallest("two sources", tests, "one source")


def overidentification(alphas: Sequence[Alpha]) -> Check:
    tests = ((alpha.overidentification, {"group": alpha.label}) for alpha in alphas)
    return Check.smallest("over-identification", tests, "one shadow term")

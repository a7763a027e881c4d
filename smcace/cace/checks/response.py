"""Checks of the response model and the shadow variables; none assumes a normal outcome."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from smcace.base.alpha import STRONG, Alpha
from smcace.cace.arms import Arm
from smcace.cace.checks.check import Check, bins
from smcace.cace.moments import MomentEffects
from smcace.core.linalg import Array, new_directions
from smcace.core.odds import Odds, correct
from smcace.core.wald import zero_test

# A respondent below this stands in for a hundred others.
_SMALLEST_CHANCE = 0.01


class ResponseChecks:
    """The calibrated odds at a fit's alphas, against the nonrespondents whom they stand for."""

    def __init__(self, moments: MomentEffects, alphas: Sequence[Alpha], influence: Array) -> None:
        self._trial, self._alphas, self._influence = moments.trial, alphas, influence
        self._arms: dict[int, tuple[Arm, Odds]] = {
            k: (arm, arm.odds(alphas[k].value * moments.trial.spread))
            for k, arm in enumerate(moments.arms)
            if arm.is_incomplete
        }

    def _test(self, k: int, dummies: Array) -> float:
        """Test that the odds reproduce the nonrespondents in groups they were not fitted to."""
        arm, odds = self._arms[k]
        terms = new_directions(dummies, arm.u, arm.weights)
        if not terms.size or np.count_nonzero(~arm.seen) < 10 * terms.shape[1]:
            return np.nan
        gaps = correct(odds, arm.shadow_basis(odds.mass), terms, np.ones((1, 1)))
        influence = np.outer(self._influence[:, k] * self._trial.spread, gaps.slope)
        influence[arm.rows] += gaps.influence
        return zero_test(gaps.total, influence, self._trial.sampling, (gaps.influence**2).sum())

    def rates(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return observed and fitted response rates by cell, and by each covariate's quarters."""
        rows = {}
        for k, (arm, odds) in self._arms.items():
            for name, values in {"Z": self._trial.z, **dict(table.items())}.items():
                own = np.asarray(values)[arm.rows]
                for members in bins(own, 4).T:
                    low, high = own[members > 0].min(), own[members > 0].max()
                    label = (
                        f"{name}={low:.4g}" if low == high else f"{name} {low:.4g} to {high:.4g}"
                    )
                    mass = arm.weights * members
                    seen = mass @ arm.seen
                    fitted = seen / (seen + odds.mass @ members) if seen else np.nan
                    rows[f"D={k}, {label}"] = int(members.sum()), seen / mass.sum(), fitted
        return pd.DataFrame.from_dict(rows, orient="index", columns=["rows", "observed", "fitted"])

    def by_cell(self) -> Check:
        return Check.smallest(
            {
                f"D={k}": self._test(k, self._trial.z[arm.rows, None])
                for k, (arm, _) in self._arms.items()
            },
            "Response rates of the two cells fit worst in {}",
            "Alpha is wrong, or response depends on assignment or class. See latent ignorability "
            "in compare().",
            "No arm has two cells whose rates the fit leaves free, with enough missing to test.",
        )

    def by_covariate(self, table: pd.DataFrame) -> Check:
        return Check.smallest(
            {
                f"{name}, D={k}": self._test(k, bins(values.to_numpy()[arm.rows], 4))
                for k, (arm, _) in self._arms.items()
                for name, values in table.items()
            },
            "Response rates by quarters of a covariate fit worst along {}",
            "Add that covariate, or its square, to selection=; or alpha is wrong.",
            "No covariate has rates that the fit leaves free, with enough missing to test.",
        )

    def positivity(self) -> Check:
        if not self._arms:
            return Check("not run", "Nothing is missing.")
        least = min(1 / (1 + odds.values.max()) for _, odds in self._arms.values())
        standings = [
            a.standing(self._alphas[k].value * self._trial.spread)
            for k, (a, _) in self._arms.items()
        ]
        sizes = " and ".join(
            f"{own[0]:,.0f} (D={k})" for k, own in zip(self._arms, standings, strict=True)
        )
        return Check.of(
            least < _SMALLEST_CHANCE or any(own[1] for own in standings),
            f"The smallest fitted chance of response is {least:.3f}; in effect {sizes} "
            "respondents stand in for the nonrespondents.",
            "A few rows carry the estimate. If the outcome is skewed, see sensitivity(transform=).",
        )

    def curves(self) -> dict[str, tuple[Array, Array]]:
        """Return outcomes, and the log odds of response there at three baselines."""
        trial, curves = self._trial, {}
        for k, (arm, odds) in self._arms.items():
            alpha, y = self._alphas[k].value * trial.spread, arm.y[arm.seen]
            baseline = -np.log(odds.values[arm.seen].clip(1e-300)) - alpha * y
            grid = np.linspace(y.min(), y.max(), 100 if trial.family.has_scale else 2)
            log_odds = np.quantile(baseline, [0.5, 0.1, 0.9])[:, None] + alpha * grid
            curves[f"D={k}"] = trial.centre + trial.spread * grid, log_odds
        return curves


def shadow_strength(alphas: Sequence[Alpha]) -> Check:
    strengths = {alpha.label: alpha.strength for alpha in alphas if alpha.strength is not None}
    if not strengths:
        return Check("not run", "No free alpha has a shadow variable.")
    shown = " and ".join(f"{strength:,.1f} ({label})" for label, strength in strengths.items())
    return Check.of(
        min(strengths.values()) < STRONG,
        f"The shadow terms predict the outcome with F = {shown}.",
        "Add a stronger predictor, fix the weak arm's alpha, or report sensitivity().",
    )


def overidentification(alphas: Sequence[Alpha]) -> Check:
    return Check.smallest(
        {alpha.label: alpha.overidentification for alpha in alphas},
        "The shadow terms agree least about alpha in {}",
        "Some shadow term affects response. Move the doubtful one to selection=.",
        "This needs an alpha from two or more shadow terms; a single one cannot be tested.",
    )

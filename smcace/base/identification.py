"""Where each alpha comes from: the one table that every default fit follows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from smcace.base.alpha import STRONG, WEAK, Alpha
from smcace.core.gmm import MomentCriterion
from smcace.core.linalg import Array
from smcace.core.odds import Odds, leverage_factors
from smcace.core.population import Population
from smcace.report.summary import p_value

# The alphas, per SD, among which nobody would claim to know the truth.
PLAUSIBLE = (-1.0, -0.5, 0.0, 0.5, 1.0)
NO_RANGE = "too few respondents resemble the nonrespondents to estimate alpha"


@dataclass(frozen=True)
class Candidate:
    """A population, and what the user has said of its alpha."""

    name: str
    label: str
    population: Population
    spread: float
    fixed: float | None
    sign: int

    def alpha(self) -> Alpha:
        """Return what is known before anything is estimated."""
        rows = self.population
        alpha = Alpha(
            self.name, self.label, "unidentified", sd=rows.sd * self.spread, sign=self.sign
        )
        if not rows.is_incomplete:
            return replace(alpha, source="complete")
        if self.fixed is not None:
            return replace(alpha, source="fixed", value=self.fixed)
        return replace(alpha, strength=rows.strength, moments=rows.shadows.shape[1])


@dataclass
class Choice:
    """The alphas; by population, the raw moment estimates' influence and the scaled grids."""

    alphas: list[Alpha]
    influence: dict[int, Array] = field(default_factory=dict)
    grids: dict[int, Array] = field(default_factory=dict)


def choose_alphas(candidates: Sequence[Candidate]) -> Choice:
    """
    Give each alpha the first source that applies.

    1. The user fixed it.
    2. A shadow variable has F >= 10, and its moments do not reject every alpha.

    What remains is "unidentified" and held at 0, until `settle` finds that it does not matter.
    """
    choice = Choice([])
    for k, candidate in enumerate(candidates):
        alpha, rows, spread = candidate.alpha(), candidate.population, candidate.spread
        if alpha.source != "unidentified":
            choice.alphas.append(alpha)
        elif not alpha.has_shadow:
            choice.alphas.append(refused(alpha, lack_of_shadow(alpha)))
        elif len(grid := rows.search_grid(candidate.sign)) == 1:
            choice.alphas.append(refused(alpha, NO_RANGE))
        else:
            alpha, influence, _ = from_moments(alpha, candidate, grid)
            choice.alphas.append(alpha)
            choice.grids[k] = np.array(list(grid))
            if influence is not None:
                leverage = leverage_factors(rows.v, rows.odds(alpha.value * spread).mass)
                choice.influence[k] = influence * leverage / spread
    return choice


def refused(alpha: Alpha, reason: str) -> Alpha:
    """Return the alpha without a source, and with one more reason for that."""
    return replace(alpha, source="unidentified", value=0.0, reasons=(*alpha.reasons, reason))


def lack_of_shadow(alpha: Alpha) -> str:
    """Say why no shadow variable gives this alpha."""
    if alpha.strength is None:
        return "it has no shadow variable"
    return f"its shadow variable is weak (F = {alpha.strength:.1f}, under {WEAK:g})"


def from_moments(
    alpha: Alpha, candidate: Candidate, grid: dict[float, Odds]
) -> tuple[Alpha, Array | None, MomentCriterion]:
    """Solve the shadow moments. The scaled influence is None if they reject every alpha."""
    spread, criterion = candidate.spread, candidate.population.criterion(grid)
    found = criterion.estimate()
    alpha = replace(alpha, search=(min(grid) / spread, max(grid) / spread))
    unsolved = found.on_edge or (criterion.count == 1 and not found.roots)
    if unsolved and found.statistic > criterion.critical():
        which = "of the stated sign" if candidate.sign else "in the search range"
        reasons = (*alpha.reasons, f"its shadow variable rejects every alpha {which}")
        return replace(alpha, reasons=reasons), None, criterion
    influence, plausible = found.influence, np.empty(0)
    if (alpha.strength or 0) < STRONG or unsolved or len(found.roots) > 1:
        ends = np.ravel(criterion.accepted([found.alpha, *found.roots]) or criterion.grid)
        plausible = np.linspace(ends.min(), ends.max(), 5) / spread
        # Where the moments are flat the linear error has no limit, but the accepted set has.
        variance = candidate.population.sampling.covariance(influence[:, None]).item()
        reach = np.abs(ends - found.alpha).max()
        influence = influence * (reach / max(reach, 1.96 * np.sqrt(variance), 1e-100))
    estimate = replace(
        alpha,
        source="shadow",
        value=found.alpha / spread,
        on_edge=unsolved,
        statistic=found.statistic,
        roots=tuple(root / spread for root in found.roots),
        plausible=tuple(plausible.tolist()),
    )
    return estimate, influence, criterion


def plausible_alphas(alpha: Alpha) -> tuple[float, ...]:
    """Return the raw alphas that remain possible without a source, given any stated sign."""
    return tuple(unit / alpha.sd for unit in PLAUSIBLE if unit * alpha.sign >= 0)


def settle(
    alphas: Sequence[Alpha], change: Callable[[int, float], float], se: float
) -> list[Alpha]:
    """
    Apply the table's last rows: alphas without a source are 0 if they hardly matter.

    ``change(k, alpha)`` is how far the estimate moves when population k's alpha leaves 0.
    """
    open_ = [k for k, alpha in enumerate(alphas) if alpha.source == "unidentified"]
    moves = [[change(k, value) for value in plausible_alphas(alphas[k])] for k in open_]
    low, high = sum(map(min, moves)), sum(map(max, moves))
    settled = list(alphas)
    if max(-low, high) < se / 2:
        for k in open_:
            plausible = plausible_alphas(alphas[k])
            settled[k] = replace(alphas[k], source="negligible", plausible=plausible)
    return settled


def advice(
    target: str, alphas: Sequence[Alpha], omitted: Sequence[str] = (), *, offer_ml: bool = False
) -> str:
    """
    Say why the target is not identified, and how to go on, best first.

    ``omitted`` lists the outcome's terms that ``selection=`` leaves out.
    """
    open_ = [alpha for alpha in alphas if alpha.source == "unidentified"]
    lines = [f"The {target} is not identified. Response may depend on the missing outcome itself:"]
    lines += [f"- {a.label}: {'; '.join(dict.fromkeys(a.reasons))}." for a in open_]
    lines.append("To go on, best first:")
    if any(alpha.strength is not None for alpha in open_):
        lines.append(
            "- Add a stronger predictor of the outcome that does not affect response to shadow=."
        )
    else:
        lines.append('- Name a variable that predicts the outcome but not response: shadow="...".')
    if omitted:
        terms = " + ".join(omitted)
        lines.append(
            "- Leaving a term out of selection= does not make it a shadow variable. Only if it "
            f"has no bearing on response, given the outcome, name it: shadow={terms!r}."
        )
    if len(open_) < len(alphas):
        pair = ", ".join(
            "0" if a in open_ else str(a.value) if a.source == "fixed" else "None" for a in alphas
        )
        lines.append(
            f"- Vary alpha with .sensitivity(), or fix the open one: fixed_alpha=({pair})."
        )
    else:
        lines.append(
            "- Vary alpha with .sensitivity(), or fix it: fixed_alpha=0 is missing at random."
        )
    if not any(alpha.sign for alpha in open_):
        lines.append('- To narrow the range, give alpha_sign="positive" or "negative".')
    elif offer_ml:
        lines.append(
            "- alpha_sign only narrows the range. If you are sure that the outcome is normal, "
            'fit(estimator="ml") reads alpha from its shape; mild skew biases that.'
        )
    return "\n".join(lines)


def source_notes(alphas: Sequence[Alpha]) -> list[str]:
    """Return what a reader must know about the alphas that moments or default set."""
    notes = []
    for alpha in alphas:
        if alpha.source == "negligible":
            values = "values of the stated sign" if alpha.sign else "values"
            notes.append(
                f"Alpha ({alpha.label}) is unknown and set to 0: {values} within 1 per SD move the "
                "estimate by under half a standard error, and the interval covers that movement."
            )
        if alpha.source != "shadow":
            continue
        if alpha.plausible:
            cause = "has a weak shadow variable"
            if len(alpha.roots) > 1:
                cause = (
                    f"has several solutions ({', '.join(f'{root:.3g}' for root in alpha.roots)})"
                )
            cause = "has no solution inside its search range" if alpha.on_edge else cause
            notes.append(
                f"Alpha ({alpha.label}) {cause}, so intervals span every alpha that the moments "
                f"do not reject, {alpha.plausible[0]:.3g} to {alpha.plausible[-1]:.3g}."
            )
        if alpha.overidentification < 0.01:
            notes.append(
                f"The shadow terms disagree about alpha ({alpha.label}; J test "
                f"{p_value(alpha.overidentification)}): one of them may affect response."
            )
    return notes


def collapse_note(alpha: Alpha) -> str:
    """Say that the odds have collapsed, and remind the user of alpha's units."""
    return (
        f"At this alpha ({alpha.label}), {alpha.ess:.1f} respondents in effect stand in for all "
        "nonrespondents, so the interval is unreliable. Alpha is in the outcome's units: "
        f"{alpha.value:g} is {alpha.value * alpha.sd:.3g} per SD."
    )

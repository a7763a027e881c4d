"""
The posteriors of the two LATE models, from one table of counts.

The latent classes and missing outcomes are summed out. Imputing them instead gives steps that
shrink with the sample, while the posterior stays wide wherever the data do not identify it.
"""

from functools import partial
from math import ceil, exp, inf, log

import numpy as np
from scipy import special

from smcace.bayes.late_specification import MISSING, LATESpecification
from smcace.bayes.slicing import Block, Flow, Point, along, slice_chain
from smcace.core.linalg import Array
from smcace.missing.specification import PURE

# A point holds log odds: of being a complier, and of being a never-taker if not one. Then for
# each D: of y=1 for the pure class in its own cell, for it in the mixed cell and for compliers;
# of response, midway between y=0 and y=1; and last, alpha.
COMPLIER, NEVER = 0, 1
LIMITS, MIXED, COMPLIERS, RESPONSE, ALPHA = ((2 + j, 7 + j) for j in range(5))


def _odds_to_pair(log_odds: float) -> tuple[float, float]:
    """Return 1 - p and p, each to full precision."""
    return 1 / (1 + exp(log_odds)), 1 / (1 + exp(-log_odds))


def _shares(point: Point, d: int) -> tuple[float, float]:
    """Return the shares of treatment d's pure class and of compliers."""
    rest, complier = _odds_to_pair(point[COMPLIER])
    return rest * _odds_to_pair(point[NEVER])[1 - d], complier


def _beta(log_odds: float, a: float, b: float) -> float:
    """The log density of the log odds of a Beta(a, b) variable."""
    return a * log_odds - (a + b) * log(1 + exp(log_odds))


class Wald:
    """The shares from the counts of treatment, and each arm's outcome apart from them."""

    def __init__(self, spec: LATESpecification, table: Array) -> None:
        self.spec, self.table = spec, table
        self.sizes = table.sum(axis=2).tolist()
        never, complier, always = spec.prior["shares"]
        # A Dirichlet is two independent Betas; a class that is ruled out pins one of them.
        betas = {COMPLIER: (complier, never + always), NEVER: (never, always)}
        self.share_priors = {j: ab for j, ab in betas.items() if min(ab) > 0}

    def __call__(
        self, chain: int, warmup: int, draws: int, rng: np.random.Generator
    ) -> dict[str, Array]:
        points = slice_chain(self.blocks(), self.start(rng), warmup, draws, rng).T
        rest, sign = special.expit(-points[COMPLIER]), np.array([[1], [-1]])
        never, always = rest * special.expit(sign * points[NEVER])
        shares = {"complier": special.expit(points[COMPLIER]), "never": never, "always": always}
        columns = self.effects(points, shares, rng)
        if present := [PURE[d] for d in (0, 1) if self.spec.has_class(d)]:
            columns |= {f"share.{name}": shares[name] for name in ("complier", *present)}
        return columns

    def start(self, rng: np.random.Generator) -> Point:
        point = rng.standard_normal(12).tolist()
        if COMPLIER not in self.share_priors:
            point[COMPLIER] = inf
        if NEVER not in self.share_priors:
            point[NEVER] = inf if self.spec.has_class(0) else -inf
        return point

    def blocks(self) -> list[Block]:
        return [(self.density, [along(j) for j in self.share_priors])]

    def density(self, point: Point) -> float:
        total = self.treatment_density(0, point) + self.treatment_density(1, point)
        for j, (a, b) in self.share_priors.items():
            total += _beta(point[j], a, b)
        return total

    def treatment_density(self, d: int, point: Point) -> float:
        """The log density's terms for those who took treatment d."""
        pure, complier = _shares(point, d)
        unmixed, mixed = self.sizes[1 - d][d], self.sizes[d][d]
        return (unmixed * log(pure) if unmixed else 0) + mixed * log(pure + complier)

    def effects(
        self, points: Array, shares: dict[str, Array], rng: np.random.Generator
    ) -> dict[str, Array]:
        (a, b), draws = self.spec.prior["outcome"], len(points.T)
        columns: dict[str, Array] = {}
        ones = np.repeat(self.table[..., 1].sum(axis=1, keepdims=True), draws, axis=1) * 1.0
        for d in np.flatnonzero(self.table[..., MISSING].any(axis=0)).tolist():
            mean, sd = self.spec.alphas[d]
            alpha = mean + sd * rng.standard_normal(draws)
            if sd:
                columns[f"alpha{d}"] = alpha
            # The selection model makes the nonrespondents' odds exp(-alpha) of the respondents'.
            for z, (no, yes, missing) in enumerate(self.table[:, d]):
                seen = special.logit(rng.beta(a + yes, b + no, draws))
                # Weighted counts need not be whole.
                whole = ceil(missing)
                ones[z] += (
                    rng.binomial(whole, special.expit(seen - alpha)) * missing / max(whole, 1)
                )
        p0, p1 = np.asarray(rng.beta(a + ones, b + self.table.sum(axis=(1, 2))[:, None] - ones))
        effects = {"late": (p1 - p0) / shares["complier"], "itt": p1 - p0}
        return effects | {"outcome.z0": p0, "outcome.z1": p1} | columns


class Strata(Wald):
    """The shares as before, with an outcome probability for each stratum and a response model."""

    def __init__(self, spec: LATESpecification, table: Array) -> None:
        super().__init__(spec, table)
        self.mixed = [LIMITS[d] if spec.exclusion[d] else MIXED[d] for d in (0, 1)]
        self.cells = [table[[1 - d, d], d].ravel().tolist() for d in (0, 1)]
        self.incomplete = [bool(table[:, d, MISSING].any()) for d in (0, 1)]
        self.is_uncertain = [sd > 0 for _, sd in spec.alphas]
        self.outcome_priors = [{COMPLIERS[d]: spec.prior[f"complier{d}"]} for d in (0, 1)]
        for d in filter(spec.has_class, (0, 1)):
            self.outcome_priors[d] |= dict.fromkeys([LIMITS[d], self.mixed[d]], spec.prior[PURE[d]])
        seen = table[..., :MISSING].sum(axis=0) + 0.5
        self.seen_rate = (seen[:, 1] / seen.sum(axis=1)).tolist()

    def start(self, rng: np.random.Generator) -> Point:
        point = super().start(rng)
        for d, (mean, sd) in enumerate(self.spec.alphas):
            point[ALPHA[d]] = mean + sd * point[ALPHA[d]]
        return point

    def blocks(self) -> list[Block]:
        blocks = super().blocks()
        for d in (0, 1):
            flows: list[Flow] = [along(j) for j in self.outcome_priors[d]]
            if self.spec.has_class(d):
                flows.append(partial(self.trade, d))
            if self.incomplete[d]:
                free = [RESPONSE[d], ALPHA[d]] if self.is_uncertain[d] else [RESPONSE[d]]
                flows += [partial(self.retilt, d, j) for j in free]
            blocks.append((partial(self.treatment_density, d), flows))
        return blocks

    def treatment_density(self, d: int, point: Point) -> float:
        pure, complier = _shares(point, d)
        pure0, pure1 = _odds_to_pair(point[LIMITS[d]])
        mixed0, mixed1 = _odds_to_pair(point[self.mixed[d]])
        complier0, complier1 = _odds_to_pair(point[COMPLIERS[d]])
        pure0, pure1 = pure * pure0, pure * pure1
        mixed0, mixed1 = pure * mixed0 + complier * complier0, pure * mixed1 + complier * complier1
        total, lost0, seen0, lost1, seen1 = 0.0, 0.0, 1.0, 0.0, 1.0
        for j, (a, b) in self.outcome_priors[d].items():
            total += _beta(point[j], a, b)
        if self.incomplete[d]:
            middle, alpha, (mean, sd) = point[RESPONSE[d]], point[ALPHA[d]], self.spec.alphas[d]
            lost0, seen0 = _odds_to_pair(middle - alpha / 2)
            lost1, seen1 = _odds_to_pair(middle + alpha / 2)
            total += _beta(middle, *self.spec.prior["response"])
            if sd:
                total -= ((alpha - mean) / sd) ** 2 / 2
        chances = (
            *(pure0 * seen0, pure1 * seen1, pure0 * lost0 + pure1 * lost1),
            *(mixed0 * seen0, mixed1 * seen1, mixed0 * lost0 + mixed1 * lost1),
        )
        for count, chance in zip(self.cells[d], chances, strict=True):
            if count:
                total += count * log(chance)
        return total

    def trade(self, d: int, point: Point, t: float) -> tuple[Point, float]:
        """Move the compliers' outcome against the pure class's, holding their mixture still."""
        pure, complier = _shares(point, d)
        moved, j = point.copy(), self.mixed[d]
        moved[COMPLIERS[d]] += t
        rise = _odds_to_pair(moved[COMPLIERS[d]])[1] - _odds_to_pair(point[COMPLIERS[d]])[1]
        no, yes = _odds_to_pair(point[j])
        new_no, new_yes = no + rise * complier / pure, yes - rise * complier / pure
        moved[j] = log(new_yes) - log(new_no)
        return moved, log(no * yes / (new_no * new_yes))

    def retilt(self, d: int, position: int, point: Point, t: float) -> tuple[Point, float]:
        """Move the response model, holding nearly still what respondents show: a shear."""
        moved = point.copy()
        moved[position] += t
        moved[RESPONSE[d]] += self._offset(d, moved) - self._offset(d, point)
        shift = _tilt(d, point) - _tilt(d, moved)
        for j in self.outcome_priors[d]:
            moved[j] += shift
        return moved, 0.0

    def _offset(self, d: int, point: Point) -> float:
        """How far the midway log odds of response lie above the overall ones."""
        half, rate = exp(point[ALPHA[d]] / 2), self.seen_rate[d]
        return log(rate / half + (1 - rate) * half)

    def effects(
        self, points: Array, shares: dict[str, Array], rng: np.random.Generator
    ) -> dict[str, Array]:
        p = special.expit(points)
        late = p[COMPLIERS[1]] - p[COMPLIERS[0]]
        columns = {"late": late, "itt": shares["complier"] * late}
        columns |= {f"outcome.complier{d}": p[COMPLIERS[d]] for d in (0, 1)}
        for d, name in enumerate(PURE):
            if self.spec.has_class(d) and self.spec.exclusion[d]:
                columns[f"outcome.{name}"] = p[LIMITS[d]]
            elif self.spec.has_class(d):
                z0, z1 = (p[MIXED[d] if z == d else LIMITS[d]] for z in (0, 1))
                columns |= {f"outcome.{name}_z0": z0, f"outcome.{name}_z1": z1}
                columns["itt"] += shares[name] * (z1 - z0)
            if self.incomplete[d]:
                columns[f"response{d}"] = p[RESPONSE[d]]
                if self.is_uncertain[d]:
                    columns[f"alpha{d}"] = points[ALPHA[d]]
        return columns


def _tilt(d: int, point: Point) -> float:
    """What response adds to the log odds of y=1 among respondents."""
    middle, half = point[RESPONSE[d]], point[ALPHA[d]] / 2
    return log((1 + exp(half - middle)) / (1 + exp(-half - middle)))


SAMPLERS = {"wald": Wald, "strata": Strata}

"""What referees conventionally ask for: weighting, Kling-Liebman shifts and Lee's bounds."""

import numpy as np

from smcace.core.linalg import Array, Mask, beside, gram, pseudo_inverse
from smcace.core.logistic import fitted_probabilities
from smcace.core.whitening import take_whitened, whitened
from smcace.errors import NoRival
from smcace.estimands.compliers import ComplierEffects
from smcace.estimands.instrument import Instrument
from smcace.inference.estimates import Inference
from smcace.inference.linearised import Linearised
from smcace.inputs.scaling import ScaledSample
from smcace.missing.completion import Completion
from smcace.missing.variable import Completed


def _arms(data: ScaledSample) -> list[Mask]:
    return [data.arms == k for k in np.unique(data.arms)]


class ResponseLogits:
    """
    A logit of being complete in each arm, on the model's terms; ``chances`` are its fit.

    After a follow-up it concerns the pursued alone.
    """

    def __init__(self, data: ScaledSample, complete: Mask) -> None:
        self._complete = complete
        roles = (own[:, 1:] for role, own in data.designs.items() if role.startswith("selection"))
        terms, self._data, self._arms = beside(data.adjusters, *roles), data, []
        self.chances = np.ones(len(data.y))
        concerned = data.pursued if "follow_up" in data.labels else True
        arms = (np.flatnonzero(own & concerned) for own in _arms(data))
        for rows in filter(len, arms):
            weights = data.weights[rows]
            design = whitened(take_whitened(terms, rows), weights)
            self.chances[rows] = fitted_probabilities(design, self._complete[rows] * 1.0, weights)
            self._arms.append((rows, design))
        if stranded := np.count_nonzero(self.chances < 1e-6):
            raise NoRival("stranded", stranded)

    def influence(self, own: Array) -> Array:
        """Add to the respondents' influence on a weighted estimate that by way of the logits."""
        data, total = self._data, np.zeros(len(self.chances))
        total[self._complete] = own
        for rows, design in self._arms:
            p, weights = self.chances[rows], data.weights[rows]
            on_slopes = pseudo_inverse(gram(design, weights * p * (1 - p))) @ (
                total[rows] * (1 - p) @ design
            )
            total[rows] -= weights * (self._complete[rows] - p) * (design @ on_slopes)
        return total


def kling_liebman(completion: Completion, k: float) -> Completed:
    """Fill in each arm's respondents' mean: k of their SDs above if assigned, and below if not."""
    data = completion.data
    y, parts, shift = data.y.copy(), [], k * (2 * data.labels["assignment"] - 1)
    # A coefficient other than the arms' has two sides that cut across them.
    sides, arms = data.labels["assignment"], _arms(data)
    if any(np.ptp(sides[rows]) for rows in arms):
        arms = [sides == 0, sides == 1]
    for rows in arms:
        absent = rows & ~data.seen
        share = data.weights * completion.sampling_factors * (rows & data.seen)
        share /= share.sum()
        errors = data.y - share @ data.y
        sd = np.sqrt(share @ errors**2)
        y[absent] = share @ data.y + shift[absent] * sd
        on_sd = (errors**2 - sd**2) / (2 * sd) if sd else 0
        parts += [
            (share * errors, data.weights * absent),
            (share * on_sd, data.weights * absent * shift),
        ]

    def influence(load: Array) -> Array:
        return np.sum([np.outer(on_fill, missing @ load) for on_fill, missing in parts], axis=0)

    return Completed(y + data.centre, influence)


class _Compliers:
    """The compliers in one group, as the instrument's signed weights single them out."""

    def __init__(self, completion: Completion, instrument: Instrument, members: Array) -> None:
        data, self._for_everyone = completion.data, completion.for_everyone
        self._instrument, self._y, self._responding = instrument, data.y, members * data.seen
        self.rate, self.on_rate = self._ratio(self._responding, members)
        if not self.rate > 0:
            raise NoRival("complier rate")
        self._values, at = np.unique(data.y[self._responding != 0], return_inverse=True)
        weights = data.weights * completion.sampling_factors
        signed = (weights * instrument.values[:, 0] * self._responding)[self._responding != 0]
        # Chance can make a difference of two distribution functions fall, or leave [0, 1].
        below = np.sort(np.bincount(at, signed).cumsum() / signed.sum()).clip(0, 1)
        self._masses = np.diff(below, prepend=0)

    def _ratio(self, top: Array, bottom: Array) -> tuple[float, Array]:
        above, below = (self._for_everyone(Completed(own)) for own in (top, bottom))
        total, size = self._instrument.total(np.array([above.values, below.values]))[:, 0]
        rest = above.minus(below.scaled(total / size))
        return total / size, self._instrument.influence_of(rest)[:, 0] / size

    def trimmed_mean(self, end: int, kept: float, on_kept: Array) -> tuple[float, Array]:
        """Return the mean of the lowest (1) or highest (-1) share ``kept``, with its influence."""
        if kept == 1:
            return self._ratio(self._responding * self._y, self._responding)
        values, masses = end * self._values[::end], self._masses[::end]
        cut = values[np.searchsorted(masses.cumsum()[:-1], kept - 1e-12)]
        shortfall = masses @ np.minimum(values - cut, 0) / kept
        below = self._responding * np.minimum(end * self._y - cut, 0) / kept
        influence = self._ratio(below, self._responding)[1] - shortfall / kept * on_kept
        return end * (cut + shortfall), end * influence


def lee_bounds(completion: Completion, effects: ComplierEffects, role: str) -> Inference:
    """
    Return Chen and Flores's bounds on the effect among compliers who would respond either way.

    ``role`` is "treatment", or "assignment" for Lee's own bounds on the effect of that.
    """
    data, labels = effects.data, effects.data.labels[role]
    groups = [
        _Compliers(completion, effects.instrument, (2 * k - 1) * (labels == k)) for k in (0, 1)
    ]
    fewer = min(groups, key=lambda group: group.rate)
    values, influence = np.zeros(2), np.zeros((len(labels), 2))
    for sign, group in zip((-1, 1), groups, strict=True):
        kept = fewer.rate / group.rate
        on_kept = (fewer.on_rate - kept * group.on_rate) / group.rate
        # The lower bound takes the treated's low end less the others' high end.
        for j, end in enumerate((sign, -sign)):
            mean, own = group.trimmed_mean(end, kept, on_kept)
            values[j] += sign * mean
            influence[:, j] += sign * own
    df = effects.degrees_of_freedom(data.seen * completion.sampling_factors)[
        effects.names.index("ITT")
    ]
    return Linearised(("lower", "upper"), values, lambda: influence).inference(data.sampling, df)

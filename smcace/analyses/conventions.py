"""What referees conventionally ask for: weighting, Kling-Liebman shifts and Lee's bounds."""

import numpy as np

from smcace.core.distribution import Distribution
from smcace.core.linalg import Array, Mask, beside
from smcace.core.logistic import fitted_chances
from smcace.core.tape import Variable
from smcace.core.whitening import take_whitened, whitened
from smcace.errors import NoRival
from smcace.estimands.compliers import ComplierEffects
from smcace.estimands.instrument import Instrument
from smcace.inference.estimates import Inference
from smcace.inference.named import NamedEstimates
from smcace.inputs.scaling import ScaledSample
from smcace.missing.completion import Completion


def _arms(data: ScaledSample) -> list[Mask]:
    return [data.arms == k for k in np.unique(data.arms)]


def response_chances(data: ScaledSample, complete: Mask) -> Variable:
    """
    Return each row's chance of being complete, by a logit in each arm on the model's terms.

    After a follow-up it concerns the pursued alone.
    """
    roles = (terms[:, 1:] for role, terms in data.designs.items() if role.startswith("selection"))
    terms, count = beside(data.adjusters, *roles), len(data.y)
    concerned = data.pursued if "follow_up" in data.labels else np.ones(count, bool)
    chances = Variable(1.0 * ~concerned)
    for rows in filter(len, (np.flatnonzero(arm & concerned) for arm in _arms(data))):
        weights = data.w[rows]
        design = whitened(take_whitened(terms, rows), weights.values)
        chances += fitted_chances(design, complete[rows] * 1.0, weights).placed(rows, count)
    if stranded := np.count_nonzero(chances.values < 1e-6):
        raise NoRival("stranded", stranded)
    return chances


def kling_liebman(completion: Completion, sides: Array, k: float) -> Variable:
    """Fill in each arm's respondents' mean: k of their SDs above if assigned, and below if not."""
    data = completion.data
    y, filled = Variable(data.y), Variable(data.y + data.centre)
    # A coefficient other than the arms' has two sides that cut across them.
    arms = _arms(data)
    if any(np.ptp(sides[rows]) for rows in arms):
        arms = [sides == 0, sides == 1]
    for rows in arms:
        weights = data.w * (completion.sampling_factors * (rows & data.seen))
        errors = y - (mean := y.mean(weights))
        sd = (errors * errors).mean(weights).power(0.5)
        filled += (mean + sd * (k * (2 * sides - 1))) * (rows & ~data.seen)
    return filled


class _Compliers:
    """The compliers in one group, as the instrument's signed weights single them out."""

    def __init__(self, completion: Completion, instrument: Instrument, members: Array) -> None:
        data, self._for_everyone = completion.data, completion.for_everyone
        self._instrument = instrument
        self._y = data.y
        self._responding = members * data.seen
        self._respondents = self._total(self._responding)
        self.rate = self._respondents / self._total(members)
        if not float(self.rate) > 0:
            raise NoRival("complier rate")
        weights = data.weights * completion.sampling_factors
        signed = (weights * instrument.values[:, 0] * self._responding)[self._responding != 0]
        self._law = Distribution.of(data.y[self._responding != 0], signed)

    def _total(self, values: Array) -> Variable:
        return self._instrument.sums(self._for_everyone(Variable(values))).settled(len(values))

    def _mean(self, values: Array) -> Variable:
        return self._total(self._responding * values) / self._respondents

    def trimmed_mean(self, end: int, kept: Variable) -> Variable:
        """Return the mean of the lowest (1) or highest (-1) share ``kept``."""
        if float(kept) == 1:
            return self._mean(self._y)
        values, masses = end * self._law.values[::end], self._law.masses[::end]
        cut = values[np.searchsorted(masses.cumsum()[:-1], float(kept) - 1e-12)]
        shortfall = Variable.moving_as(
            masses @ np.minimum(values - cut, 0),
            lambda: self._mean(np.minimum(end * self._y - cut, 0)),
        )
        return end * (cut + shortfall / kept)


def lee_bounds(completion: Completion, effects: ComplierEffects, role: str) -> Inference:
    """
    Return Chen and Flores's bounds on the effect among compliers who would respond either way.

    ``role`` is "treatment", or "assignment" for Lee's own bounds on the effect of that.
    """
    data, labels = effects.data, effects.data.labels[role]
    groups = [
        _Compliers(completion, effects.instrument, (2 * k - 1) * (labels == k)) for k in (0, 1)
    ]
    fewer = min((group.rate for group in groups), key=float)
    (low0, high0), (low1, high1) = (
        [group.trimmed_mean(end, fewer / group.rate) for end in (1, -1)] for group in groups
    )
    df = effects.degrees_of_freedom(data.seen * completion.sampling_factors)[
        effects.names.index("ITT")
    ]
    bounds = Variable.join(low1 - high0, high1 - low0)
    return NamedEstimates(("lower", "upper"), bounds).inference(data.sampling, df)

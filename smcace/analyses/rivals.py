"""An estimate under rival assumptions about the missing outcomes."""

from collections.abc import Callable
from functools import cached_property, reduce
from typing import Any

import numpy as np

from smcace.core.leverage import Leverage
from smcace.core.linalg import Array, Mask, beside, cross, residual_sd, residuals
from smcace.errors import IdentificationError
from smcace.estimands.estimand import Estimand
from smcace.estimands.instrument import Instrument
from smcace.estimators.completed import CompletedOutcomes
from smcace.inference.estimates import Inference
from smcace.inference.linearised import Linearised
from smcace.inputs.sample import Sample
from smcace.inputs.scaling import ScaledSample
from smcace.missing.completion import Completed

# A rival gives its estimate, or raises `IdentificationError` with the reason why it cannot.
Rival = Callable[[], Inference]


class Rivals:
    """The rivals that apply to every estimand, for one of its estimates."""

    def __init__(self, default: CompletedOutcomes, target: str) -> None:
        self._default, self._data, self._target = default, default.data, target
        self._estimand = default.estimand_of(target)

    @cached_property
    def _mar(self) -> Linearised:
        completion = self._default.completion
        return self._estimand(completion.outcome([0.0] * len(completion.groups)))

    def complete_cases(self) -> Inference:
        respondents = self._data.resampled(self._data.seen.astype(float))
        estimands = (kind(respondents) for kind in self._default.kinds)
        estimand = next(own for own in estimands if self._target in own.names)
        estimates = estimand(Completed(respondents.y + respondents.centre))
        if np.isnan(estimates[self._target]):
            raise IdentificationError("the respondents have no first stage")
        return self._of_full_data(estimand, estimates)

    def _of_full_data(self, estimand: Estimand, estimates: Linearised) -> Inference:
        df = estimand.degrees_of_freedom()[estimand.names.index(self._target)]
        return estimates.take(self._target).inference(estimand.data.sampling, df)

    def shifted(self, deltas: Array) -> Inference:
        """Return the pattern mixture in which each group's nonrespondents lie delta above MAR."""
        shifts = map(self._default.completion.shift, range(len(deltas)), deltas)
        estimates = self._mar + self._estimand(reduce(Completed.plus, shifts))
        return self._default.inference(estimates.take(self._target))

    def extreme(self, where_raised: float, elsewhere: float) -> Inference:
        """Fill in one value where an outcome raises the estimate, and another elsewhere."""
        data, estimand = self._data, self._estimand
        slope = estimand.loadings @ estimand.combination[estimand.names.index(self._target)]
        fill = np.where(slope > 0, where_raised, elsewhere)
        filled = Completed(np.where(data.seen, data.y + data.centre, fill))
        return self._of_full_data(estimand, estimand(filled))


def regression_on_treatment(data: ScaledSample, rows: Mask) -> Inference:
    """Return the coefficient of treatment received among these respondents."""
    mass = data.weights * rows
    d, y = residuals(data.adjusters, np.column_stack([data.labels["treatment"], data.y]), mass).T
    if (variation := mass @ d**2) < 1e-9 * mass.sum():
        raise IdentificationError("treatment does not vary among these rows")
    slope = mass @ (d * y) / variation
    leverage = Leverage(beside(data.adjusters, d[:, None]), mass, data.sampling)
    loadings = mass * d / variation
    return _effect(slope, loadings * leverage.corrected(y - slope * d), loadings, leverage, data)


def latent_ignorability(data: ScaledSample) -> Inference:
    """Regress among the responding compliers, treated and not, and predict for all compliers."""
    x, d = data.adjusters, data.labels["treatment"]
    instrument = Instrument(data, x, x)
    takers = instrument.total(d)[0]
    complier_x = instrument.total(x.T * d)[:, 0] / takers
    slopes, influence = np.zeros(x.shape[1]), np.zeros(len(x))
    for treated, sign in enumerate((-1, 1)):
        rows = data.seen & (d == treated)
        system = cross(instrument.values, data.weights * rows, x)
        if sign * system[0, 0] <= 0 or np.linalg.cond(system) > 1e9:
            raise IdentificationError("too few compliers respond")
        own = np.linalg.solve(system, instrument.total(rows * data.y))
        lever = np.linalg.solve(system.T, complier_x)
        slopes += sign * own
        influence += sign * instrument.influence(rows * (data.y - x @ own)) @ lever
    effect = complier_x @ slopes
    influence += instrument.influence(d * (x @ slopes - effect))[:, 0] / takers
    loadings = data.weights * data.seen * instrument.values[:, 0]
    return _effect(effect, influence, loadings, instrument.leverage, data)


def _effect(
    value: float, influence: Array, loadings: Array, leverage: Leverage, data: ScaledSample
) -> Inference:
    effect = Linearised(["effect"], np.array([value]), lambda: influence[:, None])
    return effect.inference(data.sampling, leverage.degrees_of_freedom(loadings[:, None]))


def checked_shifts(delta: Any, data: ScaledSample) -> Array:
    """Return one row (D=0, D=1) for each pattern-mixture analysis."""
    if delta is None:
        sd = residual_sd(data.adjusters, data.y, data.weights * data.seen)
        return float(f"{sd / 4:.2g}") * np.array([[1.0, -1.0], [-1.0, 1.0]])
    shifts = np.asarray(delta, float)
    shifts = np.atleast_2d(np.full(2, shifts) if shifts.ndim == 0 else shifts)
    if shifts.shape[1:] != (2,) or not np.isfinite(shifts).all():
        raise ValueError(
            f"delta must be a number, a pair (D=0, D=1) or a list of pairs; got {delta!r}."
        )
    return shifts


def checked_range(outcome_range: Any, sample: Sample) -> tuple[float, float]:
    """Return where a missing outcome may lie; by default, among those that were seen."""
    limits = np.array(sample.outcome_range if outcome_range is None else outcome_range, float)
    if limits.shape != (2,) or not np.isfinite(limits).all() or limits[0] >= limits[1]:
        raise ValueError(f"outcome_range must be (lowest, highest); got {outcome_range!r}.")
    return float(limits[0]), float(limits[1])

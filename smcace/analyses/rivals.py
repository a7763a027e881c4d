"""An estimate under rival assumptions about the missing outcomes."""

from functools import cached_property
from typing import Any

import numpy as np

from smcace.analyses.conventions import ResponseLogits
from smcace.core.leverage import Leverage
from smcace.core.linalg import Array, Mask, cross, residual_sd
from smcace.errors import NoRival
from smcace.estimands.adjustment import AdjustedGap
from smcace.estimands.estimand import Estimand
from smcace.estimands.instrument import Instrument, OverlapError
from smcace.estimators.completed import CompletedOutcomes
from smcace.inference.estimates import Inference
from smcace.inference.linearised import Linearised
from smcace.inputs.sample import Sample
from smcace.inputs.scaling import ScaledSample
from smcace.missing.completion import Completion
from smcace.missing.variable import Completed


class Rivals:
    """
    The rivals that apply to every estimand, for one of its estimates.

    One that cannot be estimated raises `IdentificationError` with the reason.
    """

    def __init__(self, default: CompletedOutcomes, target: str) -> None:
        self._default, self._data, self._target = default, default.data, target
        self._estimand = default.estimand_of(target)
        # The effect of assignment needs no row's treatment.
        needs_treatment = self._estimand.instrumented(target) is not None
        self._complete = self._data.complete if needs_treatment else self._data.seen

    @cached_property
    def _mar(self) -> Linearised:
        completion = self._default.completion
        return self._estimand(completion.outcome([0.0] * len(completion.groups)))

    def _among_respondents(self, factors: Array) -> tuple[Estimand, Linearised]:
        respondents = self._data.resampled(factors * self._default.completion.sampling_factors)
        estimands = (kind(respondents) for kind in self._default.kinds)
        try:
            estimand = next(own for own in estimands if self._target in own.names)
        except OverlapError:
            raise NoRival("no overlap") from None
        estimates = estimand(Completed(respondents.y + respondents.centre)).take(self._target)
        if np.isnan(estimates[self._target]):
            raise NoRival("no first stage")
        return estimand, estimates

    def complete_cases(self) -> Inference:
        return self._of_full_data(*self._among_respondents(self._complete * 1.0))

    def weighted(self) -> Inference:
        """Return the respondents' estimate, weighted by one over their chance of response."""
        logits = ResponseLogits(self._data, self._complete)
        estimand, own = self._among_respondents(self._complete / logits.chances)
        influence = logits.influence(own.influence[:, 0])[:, None]
        df = estimand.degrees_of_freedom()[estimand.names.index(self._target)]
        return Linearised(own.names, own.values, lambda: influence).inference(
            self._data.sampling, df
        )

    def filled(self, outcome: Completed) -> Inference:
        """Return the estimate from an outcome that is filled in where it takes an assumption."""
        completion = self._default.completion
        estimates = self._estimand(completion.for_everyone(outcome))
        return self._of_full_data(self._estimand, estimates, completion.sampling_factors)

    def _of_full_data(
        self, estimand: Estimand, estimates: Linearised, stand_ins: Array | float = 1.0
    ) -> Inference:
        df = estimand.degrees_of_freedom(stand_ins)[estimand.names.index(self._target)]
        return estimates.take(self._target).inference(estimand.data.sampling, df)

    def shifted(self, deltas: Array | float) -> Inference:
        """Return the pattern mixture in which each nonrespondent lies its delta above MAR."""
        estimates = self._mar + self._estimand(self._default.completion.shift(deltas))
        return self._default.inference(estimates.take(self._target))

    def extreme(self, where_raised: float, elsewhere: float) -> Inference:
        """Fill in one value where an outcome raises the estimate, and another elsewhere."""
        data = self._data
        fill = np.where(self._estimand.row_loadings(self._target) > 0, where_raised, elsewhere)
        return self.filled(Completed(np.where(data.seen, data.y + data.centre, fill)))


def regression_on_treatment(completion: Completion, rows: Mask) -> Inference:
    """Return the coefficient of treatment received among these respondents."""
    data = completion.data.resampled(rows * completion.sampling_factors)
    return adjusted_gap(data, data.baseline, data.treatments[:, 0], data.y)


def adjusted_gap(data: ScaledSample, adjusters: Array, groups: Array, outcome: Array) -> Inference:
    """Return the coefficient of a 0/1 column in a regression with some adjusters."""
    gap = AdjustedGap(data, adjusters, groups)
    return _effect(*gap.of(outcome), gap.loadings, gap.leverage, data)


def require_treatments(data: ScaledSample) -> None:
    """Refuse a rival that singles out the compliers, if some rows lack their treatment."""
    if data.recorded is not None:
        raise NoRival("missing treatment")


def latent_ignorability(completion: Completion) -> Inference:
    """Regress among the responding compliers, treated and not, and predict for all compliers."""
    require_treatments(data := completion.data)
    if "follow_up" in data.labels:
        data = data.resampled(completion.sampling_factors)
    x, d = data.baseline, data.labels["treatment"]
    instrument = data.shared(Instrument).along(x)
    takers = instrument.total(d)[0]
    complier_x = instrument.total(x.T * d)[:, 0] / takers
    slopes, influence = np.zeros(x.shape[1]), np.zeros(len(x))
    for treated, sign in enumerate((-1, 1)):
        rows = data.seen & (d == treated)
        system = cross(instrument.values, data.weights * rows, x)
        if sign * system[0, 0] <= 0:
            raise NoRival("complier rate")
        if np.linalg.cond(system) > 1e9:
            raise NoRival("silent level")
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
    """Return the two groups' shifts for each pattern-mixture analysis."""
    if delta is None:
        sd = residual_sd(data.adjusters, data.y, data.weights * data.seen)
        return float(f"{sd / 4:.2g}") * np.array([[1.0, -1.0], [-1.0, 1.0]])
    shifts = np.asarray(delta, float)
    shifts = np.atleast_2d(np.full(2, shifts) if shifts.ndim == 0 else shifts)
    if shifts.shape[1:] != (2,) or not np.isfinite(shifts).all():
        raise ValueError(f"delta must be a number, a pair or a list of pairs; got {delta!r}.")
    return shifts


def checked_range(outcome_range: Any, sample: Sample) -> tuple[float, float]:
    """Return where a missing outcome may lie; by default, among those that were seen."""
    limits = np.array(sample.outcome_range if outcome_range is None else outcome_range, float)
    if limits.shape != (2,) or not np.isfinite(limits).all() or limits[0] >= limits[1]:
        raise ValueError(f"outcome_range must be (lowest, highest); got {outcome_range!r}.")
    return float(limits[0]), float(limits[1])

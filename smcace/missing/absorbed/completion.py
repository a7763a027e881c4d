"""The completed outcome, and any completed treatments, beside absorbed fixed effects."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self, cast

from smcace.core.linalg import Array
from smcace.inputs.scaling import ScaledSample
from smcace.missing.absorbed.group import AbsorbedGroup, Residuals
from smcace.missing.absorbed.prediction import Prediction, Tilt, UptakePredictor
from smcace.missing.alpha import Alpha
from smcace.missing.completion import Completion
from smcace.missing.group import Kernel, ResponseGroup
from smcace.missing.specification import Specification
from smcace.missing.uptake import UptakeCompletion
from smcace.missing.variable import Completed


class AbsorbedCompletion(Completion):
    """Respondents keep their outcomes, and each nonrespondent gets its tilted prediction."""

    def __init__(self, groups: Sequence[ResponseGroup]) -> None:
        super().__init__(groups)
        self._residuals = cast(AbsorbedGroup, groups[0]).residuals
        self.data = self._residuals.data

    @classmethod
    def of(
        cls,
        data: ScaledSample,
        spec: Specification,
        stated: Sequence[Alpha] = (),
        kernels: Sequence[Kernel | None] = (),
    ) -> Self:
        residuals = Residuals(data, spec)
        return cls([AbsorbedGroup(residuals, alpha) for alpha in stated or spec.alphas])

    def regrouped(self, stated: Sequence[Alpha]) -> Self:
        return type(self)([AbsorbedGroup(self._residuals, alpha) for alpha in stated])

    @property
    def _outcome(self) -> Prediction:
        return self._residuals.on_all_terms.outcome

    def _tilt(self, k: int, alpha: float, influence: Array | None, takers: float = 0.0) -> Tilt:
        group = cast(AbsorbedGroup, self.groups[k])
        odds = group.odds(alpha) if group.is_incomplete else None
        return group.tilt_at(odds, None if influence is None else influence[:, k], takers)

    def _completed(self, known: Completed, prediction: Prediction, tilt: Tilt) -> Completed:
        own = known.scaled(tilt.rows & self.data.seen)
        return own.plus(prediction(tilt)) if tilt.absent.any() else own

    def part(self, k: int, alpha: float, alpha_influence: Array | None = None) -> Completed:
        tilt = self._tilt(k, alpha, alpha_influence)
        return self._completed(Completed(self.data.y), self._outcome, tilt)


class AbsorbedUptakeCompletion(AbsorbedCompletion, UptakeCompletion):
    """The same when some rows lack their treatment."""

    @property
    def _predictor(self) -> UptakePredictor:
        return cast(UptakePredictor, self._residuals.on_all_terms)

    def parts(
        self, k: int, alpha: float, alpha_influence: Array | None = None, takers: float = 0.0
    ) -> list[Completed]:
        tilt = self._tilt(k, alpha, alpha_influence, takers)
        treatments = (
            self._predictor.treatment(j, tilt) for j in range(len(self._predictor.filled))
        )
        return [self._completed(Completed(self.data.y), self._outcome, tilt), *treatments]

    @cached_property
    def _product(self) -> tuple[Completed, Prediction]:
        known = self._predictor.filled[0].scaled(self.data.y)
        return known, self._predictor.of(known)

    def _treated_outcome(self, k: int, alpha: float, alpha_influence: Array | None) -> Completed:
        return self._completed(*self._product, self._tilt(k, alpha, alpha_influence))

"""Two-stage least squares, with its first stage and its reduced form."""

from collections.abc import Sequence

import numpy as np

from smcace.core.linalg import Array, beside, gram, inverse_root, sum_by, times
from smcace.core.projection import regression_sums
from smcace.core.tape import Variable
from smcace.errors import IdentificationError
from smcace.estimands.adjustment import Adjustment
from smcace.estimands.estimand import Estimand
from smcace.estimands.instrumented import Instrumented, treatments_of
from smcace.inference.named import NamedEstimates
from smcace.inputs.scaling import ScaledSample
from smcace.missing.completion import Complete


class TooFewInstruments(IdentificationError):
    """Given the other terms, fewer instruments vary than there are treatments."""


class _Stages:
    """The exogenous terms, and what the instruments add to them, in orthonormal columns."""

    def __init__(self, data: ScaledSample) -> None:
        self.adjustment = Adjustment(data, data.designs["exogenous"])
        rest = self.adjustment.rest(data.designs["instruments"][:, 1:])
        root = inverse_root(gram(rest, data.weights))
        self.instruments = times(rest, root)
        # This maps a variable's sums to its coefficients on the user's instruments.
        self.to_raw = data.to_raw["instruments"][1:, 1:] @ root
        self.is_whole = root.shape[0] == root.shape[1]


class TwoStage(Instrumented):
    """
    The coefficients of the exogenous terms, and then of the treatments.

    Instruments with different effects make the first stage's error count (Lee 2018). Errors that
    are not corrected leave that out, as the usual ones do. Absorbed effects leave no intercept.
    """

    def __init__(
        self,
        treatments: tuple[str, ...],
        lead: str,
        data: ScaledSample,
        complete: Complete | None = None,
    ) -> None:
        self.data, self._lead, self._stages = data, lead, data.shared(_Stages)
        taken = treatments_of(data, complete)
        adjustment = self._stages.adjustment
        z = self._instruments(taken)
        first = bool(data.levels)
        self.names = data.terms["exogenous"][first:] + treatments
        # Each of these gives one coefficient of the regression on the exogenous terms alone.
        to_raw = data.to_raw["exogenous"][first:]
        on_exogenous = times(adjustment.fit.design, adjustment.fit.inverse @ to_raw.T)
        self.loadings, self._count = beside(z, on_exogenous), z.shape[1]
        if self._count < len(treatments):
            raise TooFewInstruments("too few instruments vary among these rows")
        self.solve(taken)
        fitted = self.regressor_sums[: self._count]
        directions = (
            np.linalg.qr(fitted)[0] * np.sqrt(data.weights.sum()) if fitted.size else fitted
        )
        self.leverage = adjustment.leverage(times(z, directions))
        sizes = np.linalg.norm(to_raw[:, first:], axis=1, keepdims=True)
        rows = to_raw[:, first:] / sizes
        kept = (adjustment.fit.inverse @ gram(adjustment.fit.design, data.weights))[first:, first:]
        # A term that these rows or the absorbed levels do not determine has no coefficient.
        self.combination[: len(rows)][np.abs(rows @ kept - rows).max(axis=1, initial=0) > 1e-5] = (
            np.nan
        )

    def _instruments(self, treatments: Sequence[Variable]) -> Array:
        return self._stages.instruments

    def residuals(self, y: Array) -> Array:
        return self._stages.adjustment.residuals(y)

    def _equations(self, y: Variable, sums: Array) -> Variable:
        usual, count = super()._equations(y, sums), len(self._treatments)
        if self._count == count or not self.data.sampling.is_corrected:
            return usual
        z = self.loadings[:, : self._count]
        first_stage, on_exogenous = np.vsplit(self.regressor_sums, [self._count])
        # This is what the instruments predict of the residuals, which is zero if they agree.
        misfit = z @ (sums[: self._count] - first_stage @ (self._to_slopes @ sums))

        def misfit_times(treatment: Variable, slopes: Array) -> Variable:
            errors = self.leverage.corrected(self.residuals(treatment.values) - z @ slopes)
            return regression_sums(misfit[:, None], treatment, self.data.w, lambda: errors)

        equations = Variable.join(*map(misfit_times, self._treatments, first_stage.T))
        to_estimates = np.vstack([-on_exogenous, np.eye(count)])
        return usual + (to_estimates @ self._to_slopes @ self._to_slopes.T) @ equations

    @property
    def headline(self) -> str:
        return self._lead

    def solved(self, sums: Array) -> tuple[Array, Array]:
        fitted, on_exogenous = sums[: self._count], sums[self._count :]
        sizes = np.sqrt(self.data.weights @ self.data.treatments**2).clip(1e-300)
        slopes = np.zeros(sums.T.shape)
        slopes[:, : self._count] = np.linalg.pinv(fitted / sizes) / sizes[:, None]
        if sums.size and np.linalg.matrix_rank(fitted / sizes, 1e-9) < len(slopes):
            slopes[:] = np.nan
        exogenous = np.eye(len(on_exogenous), len(sums), self._count) - on_exogenous @ slopes
        return slopes, np.vstack([exogenous, slopes])


class JackknifeTwoStage(TwoStage):
    """
    The same with each unit's treatments predicted from the other units (Ackerberg and Devereux).

    With many instruments, a unit's own part in its prediction pulls the usual estimate towards
    least squares.
    """

    def _instruments(self, treatments: Sequence[Variable]) -> Array:
        data, z, adjustment = self.data, self._stages.instruments, self._stages.adjustment
        unit, predictions = data.sampling.unit, []
        for treatment in treatments:
            parts = z * (data.weights * adjustment.residuals(treatment.values))[:, None]
            left_out = parts if unit is None else sum_by(unit, parts, data.sampling.n_units)[unit]
            predictions.append(z @ parts.sum(axis=0) - np.einsum("ij,ij->i", z, left_out))
        rest = adjustment.rest(beside(*predictions))
        return times(rest, inverse_root(gram(rest, data.weights)))


class ReducedForm(Estimand):
    """
    The instruments' coefficients in the outcome's regression on them and the exogenous terms.

    Theirs in the treatments' regressions, which are the first stage, are auxiliary.
    """

    def __init__(
        self, treatments: tuple[str, ...], data: ScaledSample, complete: Complete | None = None
    ) -> None:
        self.data, self.stages, self._terms = (
            data,
            data.shared(_Stages),
            data.terms["instruments"][1:],
        )
        self.names = tuple(f"reduced_form.{name}" for name in self._terms)
        self._treatments = dict(zip(treatments, treatments_of(data, complete), strict=True))
        self.loadings = z = self.stages.instruments
        self.combination = (
            self.stages.to_raw if self.stages.is_whole else self.stages.to_raw * np.nan
        )
        self.leverage = self.stages.adjustment.leverage(z * np.sqrt(data.weights.sum()))

    def residuals(self, y: Array) -> Array:
        z = self.loadings
        return self.stages.adjustment.residuals(y) - z @ ((self.data.weights * y) @ z)

    def auxiliary(self) -> list[NamedEstimates]:
        return [
            NamedEstimates(
                [f"first_stage.{name}.{term}" for term in self._terms], self(taken).variable
            )
            for name, taken in self._treatments.items()
        ]

    def partial_rsquared(self) -> Array:
        """Return the share of each treatment's residual variance that the instruments explain."""
        weights = self.data.weights
        rest = self.stages.adjustment.residuals(self.data.treatments)
        explained = ((weights * rest.T) @ self.loadings) ** 2
        return explained.sum(axis=1) / (weights @ rest**2)

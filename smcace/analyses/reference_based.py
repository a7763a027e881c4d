"""
Jump to reference and copy reference: what those who left would have had as controls.

Each visit is regressed on the arm, the covariates and the visits before it, among those who have
it. That is the mixed model with one covariance for all arms. The missing outcomes are conditional
means, so the errors are those of repeated sampling.
"""

from collections.abc import Sequence

import numpy as np

from smcace.core.fixed_effects import FixedEffects
from smcace.core.leverage import Leverage
from smcace.core.linalg import Array, Mask, beside
from smcace.core.projection import LinearProjection, fitted_values, regression_sums
from smcace.core.tape import Variable, total
from smcace.inputs.scaling import ScaledSample


class _Equation:
    """One visit's regression on some fixed columns, on the visits before it and on any levels."""

    def __init__(self, data: ScaledSample, design: Array, visit: Array, present: Mask) -> None:
        mass, known = data.w * present, Variable(visit)
        levels = FixedEffects(data.levels, mass.values)
        fit = LinearProjection(levels.within(design), mass.values)
        errors = levels.residuals(visit) - fit.fitted(visit)
        errors = Leverage(data.sampling, fit, levels=data.levels).corrected(errors)
        self._slopes = regression_sums(fit.design @ fit.inverse, known, mass, lambda: errors)
        self.level_effects = Variable(0.0)
        if data.levels:
            rest = known - design @ self._slopes
            self.level_effects = fitted_values(levels, rest, mass, lambda _: errors)

    def __call__(self, fixed: Array, before: Sequence[Variable]) -> Variable:
        """Return what the columns and the visits add to the levels' effects."""
        count = fixed.shape[1]
        by_visit = (visit * self._slopes[j] for j, visit in enumerate(before, count))
        return total([fixed @ self._slopes[:count], *by_visit])


def reference_based(data: ScaledSample, reference: int, jumps: bool) -> Variable:
    """
    Return the outcome if those who left went on as in the ``reference`` arm.

    If they ``jump``, their earlier visits count as deviations from their own arm's mean, so the
    effect so far is lost at once. Otherwise those count as if they had been controls all along.
    """
    count = data.visits.shape[1]
    present = beside(data.attended[:, None] > np.arange(count), data.seen)
    raw = beside(data.visits, data.y)
    means = np.average(raw, 0, present)
    sds = np.sqrt(np.average((raw - means) ** 2, 0, present))
    visits = present * (raw - means) / np.where(sds > 0, sds, 1)
    arms = 1.0 * (data.arms[:, None] == np.setdiff1d(data.arms, reference))
    as_control, effect_alone = beside(0 * arms, data.baseline), beside(arms, 0 * data.baseline)
    effects: list[Variable] = []
    path: list[Variable] = []
    for j, (visit, has) in enumerate(zip(visits.T, present.T, strict=True)):
        equation = _Equation(data, beside(arms, data.baseline, visits[:, :j]), visit, has)
        effects.append(equation(effect_alone, effects[:]))
        seen = visit - effects[j] * has if jumps and j < count else Variable(visit)
        path.append(seen + (equation(as_control, path[:]) + equation.level_effects) * ~has)
    return path[-1] * sds[-1] + (means[-1] + data.centre)

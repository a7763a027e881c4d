"""Some rows' regression on terms by cell, with the effects of the levels absorbed."""

from collections.abc import Callable
from functools import cache, cached_property, partial

import numpy as np

from smcace.core.fixed_effects import FixedEffects, crossing
from smcace.core.leverage import Leverage
from smcace.core.linalg import (
    Array,
    Mask,
    beside,
    cross,
    gram,
    pseudo_inverse,
    row_blocks,
    times,
)
from smcace.core.projection import LinearProjection
from smcace.inputs.scaling import ScaledSample
from smcace.missing.absorbed.levels import PRIOR_ROWS, response_shares
from smcace.missing.variable import Completed

# A cell needs this many residuals for each slope of its own.
_PER_TERM = 10


def cells_of(data: ScaledSample) -> list[tuple[int, Mask]]:
    """Return each cell's response group and its rows."""
    group, cell = data.labels["group"], data.labels["cell"]
    members = (
        (int(k), (group == k) & (cell == j)) for k in np.unique(group) for j in np.unique(cell)
    )
    # The rows that a follow-up sets aside are in no group.
    return [(k, rows) for k, rows in members if k >= 0 and rows.any()]


class CellRegression:
    """The regression among the ``donors``; ``terms`` gives a group's, less the intercept."""

    def __init__(
        self, data: ScaledSample, donors: Mask, terms: Callable[[int], Array], pooled: bool = False
    ) -> None:
        """If it is ``pooled``, no cell has slopes of its own."""
        donors = donors & (data.labels["group"] >= 0)
        self.data, self.donors, self.mass = data, donors, data.weights * donors
        self.effects = FixedEffects(data.levels, self.mass)
        self._design = partial(_by_cell, data, donors, terms, pooled)
        design = self.effects.within(self._design(), overwrite=True)
        self._fit = LinearProjection(design, self.mass)
        self.leverage = Leverage(data.sampling, self._fit, levels=self.effects.levels)

    def predicted(self, target: Array) -> Array:
        """Return every row's prediction; the target need be known for the donors alone."""
        return self.effects.fitted(target) + self._fit.fitted(target)

    def beyond_terms(self, target: Array) -> Array:
        """Return what the terms leave of a target: its levels' effects and its errors."""
        return self.donors * (target - self._design() @ self._fit.coefficients(target))

    @cached_property
    def for_terms(self) -> Array | float:
        """What restores the spread that many terms take from the residuals."""
        if not self.data.is_crowded:
            return 1.0
        fit = self._fit
        lever = times(fit.design, fit.inverse)
        taken = 2 * self.mass * fit.squares()
        taken -= np.einsum("ij,ij->i", lever @ gram(fit.design, self.mass**2), lever)
        kept = 1 - taken * self.effects.studentising**2
        return np.divide(1, np.sqrt(kept.clip(0)), out=np.zeros(len(kept)), where=kept > 1e-6)

    @cached_property
    def studentising(self) -> Array:
        """What gives a residual its error's variance; 0 for a row that is fitted exactly."""
        return self.effects.studentising * self.for_terms

    def lever(self, load: Array) -> Array:
        """Return the derivative of ``sum(load * predicted)`` in each target, over its mass."""
        return self.effects.lever(load) + self._fit.lever(load)

    @cached_property
    def by_arm(self) -> tuple[FixedEffects, Array]:
        """The effects of each arm of each level, and how far each row's is trusted."""
        levels = tuple(crossing(level, self.data.possible_arms) for level in self.data.levels)
        count = np.min([np.bincount(level, self.donors)[level] for level in levels], axis=0)
        return FixedEffects(levels, self.mass), count / (count + PRIOR_ROWS)

    def slopes(self, columns: Array, target: Array) -> list[Completed]:
        """Return the coefficients that further columns would have in this regression."""
        rest = self.donors[:, None] * (columns - self.predicted(columns))
        # A column that the regression already fits has no slope of its own.
        rest[:, self.mass @ rest**2 <= 1e-14 * (self.mass @ columns**2)] = 0
        sizes = np.sqrt(self.mass @ rest**2).clip(1e-300)
        lever = times(rest / sizes, pseudo_inverse(gram(rest / sizes, self.mass))) / sizes
        values = cross(lever, self.mass, target)
        errors = self.donors * (target - self.predicted(target) - rest @ values)
        influence = lever.T * self.mass * self.leverage.corrected(errors)
        pairs = zip(values, influence, strict=True)
        return [Completed.constant(value, own, self.data.weights) for value, own in pairs]


def _by_cell(
    data: ScaledSample, donors: Mask, terms: Callable[[int], Array], pooled: bool
) -> Array:
    """A thin cell keeps its intercept, and shares the slopes of its group's largest cell."""
    cells, has_residual = cells_of(data), FixedEffects(data.levels, 1.0 * donors).studentising > 0
    sizes = [np.count_nonzero(has_residual & rows) for _, rows in cells]
    is_rich = [
        not pooled and n >= _PER_TERM * terms(k).shape[1]
        for n, (k, _) in zip(sizes, cells, strict=True)
    ]
    sharing: dict[int, Mask] = {}
    for i, (group, rows) in enumerate(cells):
        ranks = [(is_rich[j] and k == group, sizes[j]) for j, (k, _) in enumerate(cells)]
        host = i if is_rich[i] else ranks.index(max(ranks))
        sharing[host] = sharing.get(host, rows) | rows
    blocks = [(rows, np.ones((len(rows), 1))) for _, rows in cells]
    blocks += [(rows, terms(cells[host][0])) for host, rows in sharing.items()]
    for _, rows in cells:
        blocks.append((rows, response_shares(data, donors, rows, has_residual)))
    # This is a fit's largest array, so it is filled in place, and row by row for sums by level.
    design = np.empty((len(donors), sum(own.shape[1] for _, own in blocks)))
    for some in row_blocks(len(design)):
        design[some] = beside(*(own[some] * rows[some, None] for rows, own in blocks))
    return design


class Split:
    """A variable as its prediction, and the donors' studentised residuals."""

    def __init__(self, regression: CellRegression, target: Completed) -> None:
        effects, weights = regression.effects, regression.data.weights[:, None]
        values = regression.predicted(target.values)

        @cache
        def errors() -> Array:
            rest = regression.donors * (target.values - values)
            return regression.mass * regression.leverage.corrected(rest)

        def derivative(load: Array, total: Array) -> list[Array]:
            lever = regression.lever(weights * load)
            total += lever * errors()[:, None]
            return [lever * regression.donors[:, None]]

        self._regression, self._errors = regression, errors
        self._additive = Completed.of(values, [target], derivative)
        self._rest = target.minus(self._additive)
        scale = Completed(effects.studentising, lambda own: effects.on_studentising(weights * own))
        self.residuals = self._rest.times(scale)
        if regression.data.is_crowded:
            self.residuals = self.residuals.scaled(regression.for_terms)

    @cached_property
    def fitted(self) -> Completed:
        """
        The regression's fit, plus the donors' mean residual in a row's level and arm.

        That takes up an effect, or a selection, that differs between the levels. It is shrunk if
        the donors are few.
        """
        regression, rest, errors = self._regression, self._rest.values, self._errors
        if not regression.data.levels:
            return self._additive
        (effects, trust), data = regression.by_arm, regression.data
        means = effects.fitted(rest)

        def derivative(load: Array, total: Array) -> list[Array]:
            load = load * (data.weights * trust)[:, None]
            lever = effects.lever(load)
            if data.sampling.is_corrected:
                # A few donors hide their errors in their mean, so its error is counted as theirs.
                total += lever * errors()[:, None] - load * means[:, None]
            else:
                total += lever * (regression.mass * (rest - means))[:, None]
            return [lever * regression.donors[:, None]]

        return self._additive.plus(Completed.of(trust * means, [self._rest], derivative))

"""Some rows' regression on terms by cell, with the effects of the levels absorbed."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from smcace.core.fixed_effects import FixedEffects, crossing
from smcace.core.leverage import Leverage
from smcace.core.linalg import (
    Array,
    Mask,
    beside,
    gram,
    pseudo_inverse,
    row_blocks,
    times,
)
from smcace.core.projection import LinearProjection, fitted_values, regression_sums
from smcace.core.tape import Variable
from smcace.inputs.scaling import ScaledSample
from smcace.missing.absorbed.levels import PRIOR_ROWS, response_shares

# A cell needs this many residuals for each slope of its own.
_PER_TERM = 10


def cells_of(data: ScaledSample, role: str = "group") -> list[tuple[int, Mask]]:
    """Return each cell's response group and its rows."""
    group, cell = data.labels[role], data.labels["cell"]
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
        # The respondents whom a follow-up sets aside still tell of the levels' effects.
        donors = donors & ((data.labels["group"] >= 0) | (data.seen & bool(data.levels)))
        self.data, self.donors, self.w = data, donors, data.w * donors
        self.mass = self.w.values
        self.effects = FixedEffects(data.levels, self.mass)
        self._design = partial(_by_cell, data, donors, terms, pooled)
        design = self.effects.within(self._design(), overwrite=True)
        self._fit = LinearProjection(design, self.mass)
        self.leverage = Leverage(data.sampling, self._fit, levels=self.effects.levels)

    def fitted(self, target: Array) -> Array:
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
        """Return the derivative of ``sum(load * fitted)`` in each target, over its mass."""
        return self.effects.lever(load) + self._fit.lever(load)

    @cached_property
    def by_arm(self) -> tuple[FixedEffects, Array]:
        """The effects of each arm of each level, and how far each row's is trusted."""
        # Those who answered at first say nothing of how the pursued differ from them in a level.
        arms = 2 * self.data.possible_arms + (self.data.labels["group"] < 0)
        levels = tuple(crossing(level, arms) for level in self.data.levels)
        count = np.min([np.bincount(level, self.donors)[level] for level in levels], axis=0)
        return FixedEffects(levels, self.mass), count / (count + PRIOR_ROWS)

    def slopes(self, columns: Array, target: Variable) -> Variable:
        """Return the coefficients that further columns would have in this regression."""
        rest = self.donors[:, None] * (columns - self.fitted(columns))
        # A column that the regression already fits has no slope of its own.
        rest[:, self.mass @ rest**2 <= 1e-14 * (self.mass @ columns**2)] = 0
        sizes = np.sqrt(self.mass @ rest**2).clip(1e-300)
        lever = times(rest / sizes, pseudo_inverse(gram(rest / sizes, self.mass))) / sizes

        def errors() -> Array:
            known = target.values
            explained = self.fitted(known) + rest @ ((self.mass * known) @ lever)
            return self.leverage.corrected(known - explained)

        return regression_sums(lever, target, self.w, errors)


def _by_cell(
    data: ScaledSample, donors: Mask, terms: Callable[[int], Array], pooled: bool
) -> Array:
    """Return the design. The two rounds of a follow-up share nothing but the levels."""
    has_residual = FixedEffects(data.levels, 1.0 * donors).studentising > 0
    blocks: list[tuple[Mask, Array]] = []
    aside = cells_of(data, "aside from") if data.levels and "aside from" in data.labels else []
    for cells in cells_of(data), aside:
        blocks += [(rows, np.ones((len(rows), 1))) for _, rows in cells]
        blocks += _slopes(cells, has_residual, terms, pooled)
        blocks += [(rows, response_shares(data, donors, rows, has_residual)) for _, rows in cells]
    # This is a fit's largest array, so it is filled in place, and row by row for sums by level.
    design = np.empty((len(donors), sum(columns.shape[1] for _, columns in blocks)))
    for some in row_blocks(len(design)):
        design[some] = beside(*(columns[some] * rows[some, None] for rows, columns in blocks))
    return design


def _slopes(
    cells: list[tuple[int, Mask]], has_residual: Mask, terms: Callable[[int], Array], pooled: bool
) -> list[tuple[Mask, Array]]:
    """Return the rows that share slopes, with their terms; a thin cell joins a larger one."""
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
    return [(rows, terms(cells[host][0])) for host, rows in sharing.items()]


class Split:
    """A variable as its prediction, and the donors' studentised residuals."""

    def __init__(self, regression: CellRegression, target: Variable) -> None:
        effects, leverage = regression.effects, regression.leverage
        self._regression = regression
        self.additive = fitted_values(regression, target, regression.w, leverage.corrected)
        self._rest = target - self.additive
        scale = Variable.moving_as(
            effects.studentising, partial(effects.studentising_at, regression.w)
        )
        self.residuals = self._rest * scale
        if regression.data.is_crowded:
            self.residuals *= regression.for_terms

    @cached_property
    def fitted(self) -> Variable:
        """
        The regression's fit, plus the donors' mean residual in a row's level and arm.

        That takes up an effect, or a selection, that differs between the levels. It is shrunk if
        the donors are few.
        """
        regression, rest, data = self._regression, self._rest, self._regression.data
        if not data.levels:
            return self.additive
        effects, trust = regression.by_arm
        if not data.sampling.is_corrected:
            return self.additive + fitted_values(effects, rest, regression.w) * trust
        # A few donors hide their errors in their mean. So its error is counted as theirs: they
        # move it by their whole residuals, and a row's own weight does not multiply it.
        means = fitted_values(
            effects, rest, regression.w, lambda _: regression.leverage.corrected(rest.values)
        )
        return self.additive + means * (trust * data.weights / data.w)

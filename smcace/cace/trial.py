"""A study's arrays in scaled form, as every CACE estimator uses them."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from smcace.cace.plan import Plan
from smcace.core.families import FAMILIES, Family
from smcace.core.linalg import Array, Index, Mask, beside, take_rows, times, whitening
from smcace.core.sampling import Sampling
from smcace.inputs.response import outcome_scale
from smcace.inputs.study import Study


@dataclass(frozen=True)
class Trial:
    """
    The rows, with y as ``(outcome - centre) / spread`` and zero where it is missing.

    ``designs`` are whitened, by role; ``transforms[role] @ coefficients`` undoes that.
    The response terms are in ``selection`` instead, each for its own arm's rows.
    """

    plan: Plan
    y: Array
    seen: Mask
    z: Array
    d: Array
    weights: Array
    sampling: Sampling
    designs: dict[str, Array]
    selection: list[Array]
    transforms: dict[str, Array]
    centre: float
    spread: float

    @classmethod
    def of(cls, study: Study, plan: Plan) -> "Trial":
        study.require_data()
        scaled: dict[tuple[str, ...], tuple[Array, Array]] = {}
        for names in dict.fromkeys(map(plan.names, plan.columns)):
            raw = study.matrix(None, names)
            transform = whitening(raw, study.weights, full_rank=names != plan.names("shadow"))
            scaled[names] = times(raw, transform), transform
        designs = {role: scaled[plan.names(role)][0] for role in plan.columns}
        d = study.indicators["treatment"]
        selection = [
            take_rows(designs.pop(f"selection{k}"), np.flatnonzero(d == k)) for k in (0, 1)
        ]
        centre, spread = outcome_scale(study, _adjusters(designs), plan.family)
        return cls(
            plan,
            np.where(study.seen, (study.y - centre) / spread, 0),
            study.seen,
            study.indicators["assignment"],
            d,
            study.weights,
            study.sampling,
            designs,
            selection,
            {role: scaled[plan.names(role)][1] for role in plan.columns},
            centre,
            spread,
        )

    @property
    def family(self) -> Family:
        return FAMILIES[self.plan.family]

    @cached_property
    def adjusters(self) -> Array:
        """The outcome's terms followed by the controls; their span holds the propensity terms."""
        return _adjusters(self.designs)

    @cached_property
    def arms(self) -> list[tuple[Index, Array, Array]]:
        """Each treatment arm's rows, adjusters and response terms."""
        arms = [np.flatnonzero(self.d == arm) for arm in (0, 1)]
        return [
            (rows, take_rows(self.adjusters, rows), self.selection[k])
            for k, rows in enumerate(arms)
        ]

    def reweighted(self, factors: Array) -> "Trial":
        """Return a bootstrap replicate, without the rows that were not drawn."""
        rows = np.flatnonzero(factors)
        return replace(
            self,
            y=self.y[rows],
            seen=self.seen[rows],
            z=self.z[rows],
            d=self.d[rows],
            weights=(self.weights * factors)[rows],
            sampling=self.sampling.subset(rows),
            designs={role: take_rows(design, rows) for role, design in self.designs.items()},
            selection=[
                take_rows(u, np.flatnonzero(factors[self.d == k]))
                for k, u in enumerate(self.selection)
            ],
        )


def _adjusters(designs: dict[str, Array]) -> Array:
    controls = designs["controls"][:, 1:]
    return beside(designs["outcome"], controls) if controls.size else designs["outcome"]

"""A specification's likelihood: its parameters, and the strata that each cell mixes."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from smcace.core.linalg import Array, least_squares
from smcace.core.links import LINKS
from smcace.errors import NotAvailableError
from smcace.findings import Finding, NoCompliers, NoLikelihood, ThinCell
from smcace.inputs.scaling import ScaledSample
from smcace.likelihood.families import FAMILIES
from smcace.likelihood.layout import Layout
from smcace.likelihood.mixture import ABSENT, Group, Likelihood, Stratum
from smcace.likelihood.plug_in import PlugIn
from smcace.likelihood.problem import Problem
from smcace.missing.completion import Completion
from smcace.missing.specification import PURE


class Strata:
    """The likelihood of a sample's response groups, which is laid out when it is first needed."""

    def __init__(
        self,
        completion: Completion,
        plug_in: Callable[[Completion, Problem], PlugIn],
        has_compliers: bool = True,
    ) -> None:
        self.completion, self.data, self.spec = completion, completion.data, completion.spec
        self._plug_in, self._has_compliers = plug_in, has_compliers

    @cached_property
    def plug_in(self) -> PlugIn:
        """The effects as the fitted strata imply them."""
        return self._plug_in(self.completion, self.problem)

    @cached_property
    def obstacle(self) -> Finding | None:
        """Why the strata cannot be fitted at all, if they cannot."""
        if cause := self._unsuited:
            return NoLikelihood(cause)
        if not self._has_compliers:
            return NoCompliers()
        terms = len(self.spec.names("outcome"))
        for k, cells in enumerate(self.spec.counts if len(self.spec.alphas) > 1 else ()):
            for cell in (1 - k, k):
                if cells[cell].any() and cells[cell, 0] < terms + self.data.is_continuous:
                    return ThinCell(cell, k, int(cells[cell, 0]), terms)
        return None

    @property
    def goes_by_arm(self) -> bool:
        """Whether options differ by arm, and so say nothing of the treatment groups."""
        spec = self.spec
        stated = {
            (a.allowed, spec.names(spec.response_role(a.members.group))) for a in spec.arm_alphas
        }
        return len(stated) > 1

    @property
    def _unsuited(self) -> str:
        return self.spec.unsuited or ("arm alphas" if self.goes_by_arm else "")

    def loglike(self, raw: Array) -> float:
        """Return the log-likelihood at all the parameters, in the user's units."""
        problem = self.problem
        value = problem.likelihood(problem.layout.theta(raw), 1)[0]
        return value - problem.jacobian_term(problem.weights)

    @cached_property
    def problem(self) -> Problem:
        if self._unsuited:
            raise NotAvailableError(
                f"A model with {self.spec.unsuited or 'options by arm'} has no likelihood."
            )
        data, spec = self.data, self.spec
        layout = Layout(data.centre, data.spread, data.is_continuous)

        def block(role: str) -> tuple[tuple[str, ...], Array]:
            return spec.names(role), data.to_raw[role]

        shares = {
            name: layout.coefficients(f"compliance_{name}", *block("compliance"))
            for name in spec.classes
        }
        roles = {k: spec.response_role(k) for k in spec.incomplete}
        responses = {k: layout.selection(role, *block(role)) for k, role in roles.items()}
        outcomes = {name: layout.outcome(name, *block("outcome")) for name in spec.all_strata}
        controls = layout.controls(*block("controls"))

        # The compliers are the base of the logit for the class shares.
        base, groups = np.full(len(spec.names("compliance")), ABSENT), []
        for k, group in enumerate(self.completion.groups):
            alpha, baseline = responses.get(k, (ABSENT, base[:0]))
            strata = tuple(
                Stratum(np.r_[mean, controls], scale, alpha, baseline, shares.get(name, base))
                for name in spec.strata[k]
                for mean, scale in [outcomes[name]]
            )
            u = data.designs[group.role] if k in roles else None
            designs = data.adjusters, u, data.designs["compliance"]
            y = group.y / data.spread
            groups.append(Group(group.rows, strata, y, group.seen, group.cell == k, designs))

        start = np.zeros(len(layout.names))
        if shares:
            counted = dict(zip(PURE, counted_shares(data, data.weights), strict=True))
            for name, slots in shares.items():
                start[slots[0]] = np.log(counted[name] / max(1 - sum(counted.values()), 0.02))
        if len(controls) and data.is_continuous:
            slopes = least_squares(data.adjusters, data.y / data.spread, data.weights * data.seen)
            start[controls] = slopes[-len(controls) :]
        family, link = FAMILIES[spec.family], LINKS[spec.link]
        likelihood = Likelihood.build(family, link, groups, data.weights, len(start))
        return Problem(layout, likelihood, tuple(groups), data.weights, start, controls)


def counted_shares(data: ScaledSample, weights: Array) -> tuple[float, float]:
    """Return the shares of never-takers and always-takers, as P(D=0 | Z=1) and P(D=1 | Z=0)."""
    z, d = data.labels["assignment"], data.labels["treatment"]
    assigned, unassigned = weights * z, weights * (1 - z)
    return float(assigned @ (1 - d) / assigned.sum()), float(unassigned @ d / unassigned.sum())

"""The paper's estimator: each pure cell by likelihood, then the compliers by subtraction."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from smcace.base.fitting import Part, Solution
from smcace.base.maximum import Maximum, effects_part, with_assumptions, with_estimates
from smcace.cace.context import Context
from smcace.cace.likelihood import counted_shares
from smcace.cace.ml import likelihood_alphas
from smcace.core.likelihood import ABSENT, Group
from smcace.core.linalg import Array, gram, pseudo_inverse
from smcace.errors import IdentificationError


def fit_two_step(context: Context, maxiter: int, start: Array | None) -> Solution:
    """Fit the two steps; the sandwich stacks both, and the counted shares."""
    context.require_strata("two-step")
    trial, layout, plug_in = context.trial, context.problem.layout, context.plug_in
    first = context.problem.only([_first_cell(group) for group in context.problem.groups])
    for arm, group in enumerate(first.groups):
        if group.u is not None and group.seen.all():
            raise IdentificationError(
                f'estimator="two-step" learns response from cell Z={1 - arm}, D={arm}, where '
                'nothing is missing. Use the default estimator, or "ml".'
            )
    maximum = Maximum.search(first, context.ranges, maxiter, start)
    alphas = with_estimates(likelihood_alphas(context, "two-step"), maximum)
    if not maximum.failure and (loose := maximum.params(alphas).undetermined):
        raise IdentificationError(
            f'estimator="two-step": the pure cells do not determine {loose[0]}. Use fewer terms, '
            "or the default estimator."
        )
    shown, second = maximum.shown(alphas), _SecondStep(context)
    to_natural = np.diag(layout.jacobian(maximum.theta)) / np.diag(layout.matrix)
    first_influence = maximum.influence(np.diag(to_natural))
    natural, influence = second(layout.natural(maximum.theta), trial.weights, first_influence)

    def covariance(kind: str) -> tuple[Array, Array]:
        linear = plug_in.linearised(natural, trial.weights)
        effects = influence @ linear.jacobian.T + linear.influence
        params = influence @ layout.matrix[shown].T
        return trial.sampling.covariance(effects), trial.sampling.covariance(params)

    def replicate(factors: Array) -> Array:
        weights = trial.weights * factors
        if (theta := maximum.refit(weights)) is None:
            raise IdentificationError("the replicate did not converge")
        own, _ = second(layout.natural(theta), weights, np.zeros((len(weights), len(theta))))
        return np.r_[plug_in.values(own, weights), layout.from_natural(own)[shown]]

    raw, notes = layout.from_natural(natural), maximum.notes(alphas)
    for slot in (slot for slot in layout.scales if raw[slot] <= 0):
        notes.append(
            f"{layout.names[slot]} is undefined: the mixed cell varies less than its other class "
            f'alone would make it, which leaves {raw[slot]:.3g}. "ml" keeps variances positive.'
        )
        raw[slot] = np.nan
    listed = maximum.params(alphas)
    alpha_influence = influence[:, first.alphas] * np.not_equal(first.alphas, ABSENT) / trial.spread
    solution = Solution(
        effects_part(plug_in.names, plug_in.values(natural, trial.weights), alphas),
        Part(listed.names, raw[shown], listed.untested),
        covariance,
        replicate,
        alphas,
        needs_bootstrap=any(alpha.source == "likelihood" for alpha in alphas),
        notes=tuple(notes),
        failure=maximum.failure,
        extras={"retvals": maximum.retvals(), "rows_alpha_influence": alpha_influence},
    )
    free = [arm for arm, alpha in enumerate(alphas) if alpha.source == "likelihood"]
    return with_assumptions(solution, maximum, trial.sampling, trial.plan.omitted(free))


def _first_cell(group: Group) -> Group:
    """The arm's pure cell with its one stratum, or its complier cell if there is no other."""
    cell = ~group.mixed if len(group.strata) == 2 else group.mixed
    stratum = replace(group.strata[0], share=np.array([ABSENT]))
    u = None if group.u is None else group.u[cell]
    arrays = group.y[cell], group.seen[cell], group.x[cell], u, group.v[cell], group.mixed[cell]
    return Group(group.rows[cell], (stratum,), *arrays)


class _SecondStep:
    """Fills in the shares and the compliers; variances stay variances, so they may be negative."""

    def __init__(self, context: Context) -> None:
        self._z, self._d, self._groups = context.trial.z, context.trial.d, context.problem.groups

    def __call__(self, natural: Array, weights: Array, influence: Array) -> tuple[Array, Array]:
        z, d = self._z, self._d
        if not (weights @ z > 0 and weights @ (1 - z) > 0):
            raise IdentificationError("one assignment group is empty")
        shares = np.array(counted_shares(z, d, weights))
        d_shares = np.array([z * (1 - d - shares[0]), (1 - z) * (d - shares[1])]) * weights
        d_shares /= np.array([[weights @ z], [weights @ (1 - z)]])
        complier, d_complier = 1 - shares.sum(), -d_shares.sum(axis=0)
        for group, share, d_share in zip(self._groups, shares, d_shares, strict=True):
            if len(group.strata) == 2:
                if min(share, complier) <= 0:
                    raise IdentificationError("a class is empty")
                slot = group.strata[0].share[0]
                natural[slot] = np.log(share / complier)
                influence[:, slot] = d_share / share - d_complier / complier
                self._compliers(group, natural, weights, influence)
        return natural, influence

    @staticmethod
    def _compliers(group: Group, natural: Array, weights: Array, influence: Array) -> None:
        pure, complier = group.strata
        x, y, w = group.x, group.y, weights[group.rows] * group.mixed
        slots, terms, response = np.empty(0, np.intp), x[:, :0], np.ones(len(y))
        if group.u is not None:
            slots, terms = np.r_[pure.alpha, pure.baseline], np.column_stack([y, group.u])
            response = np.maximum(expit(terms @ natural[slots]), 1e-100)
        mass = w * group.seen / response
        if not mass.any():
            raise IdentificationError("a cell has no respondents")

        def spread_out(rows: Array) -> Array:
            """The influence on a mass-weighted sum, directly and through the response model."""
            rows = rows * mass[:, None]
            total = -influence[:, slots] @ ((terms.T * (1 - response)) @ rows)
            total[group.rows] += rows
            return total

        inverse = pseudo_inverse(gram(x, mass))
        beta = inverse @ ((mass * y) @ x)
        errors = y - x @ beta
        variance = mass @ errors**2 / mass.sum()
        d_beta = spread_out(x * errors[:, None]) @ inverse
        d_variance = spread_out((errors**2 - variance)[:, None])[:, 0] / mass.sum()

        # With r = L / (1 - L), the odds of the pure class in the mixed cell.
        r = np.exp(natural[pure.share[0]])
        d_r = r * influence[:, pure.share[0]]
        gap, d_gap = beta - natural[pure.mean], d_beta - influence[:, pure.mean]
        natural[complier.mean] = beta + r * gap
        influence[:, complier.mean] = d_beta + r * d_gap + np.outer(d_r, gap)
        squares = (x @ gap) ** 2
        square = w @ squares / w.sum()
        d_square = 2 * d_gap @ (gram(x, w) @ gap) / w.sum()
        d_square[group.rows] += w * (squares - square) / w.sum()
        excess = variance - natural[pure.scale]
        natural[complier.scale] = variance + r * excess - r * (1 + r) * square
        influence[:, complier.scale] = (
            (1 + r) * (d_variance - r * d_square)
            - r * influence[:, pure.scale]
            + d_r * (excess - (1 + 2 * r) * square)
        )

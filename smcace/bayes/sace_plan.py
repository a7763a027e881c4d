"""The checked options of a SACE model, and its rows in scaled form."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from smcace.bayes.mixture import Mixture
from smcace.bayes.priors import Prior, updated
from smcace.bayes.rates import difference_z
from smcace.bayes.survival import arms, survival_counts, unexplained, warn_if_survivors_complete
from smcace.core.linalg import Array, whitened, whitening
from smcace.core.logistic import fitted_probabilities
from smcace.errors import DataError, IdentificationError, check_choice
from smcace.inputs.design import INTERCEPT, Column, Design
from smcace.inputs.response import pair
from smcace.inputs.sample import Sample
from smcace.inputs.scaling import outcome_scale
from smcace.missing.alpha import checked_alpha

# Beyond this many log odds per SD of the outcome, response is a step function of it.
MAX_ALPHA = 4.0
_LOGIT_SD = (2.5, 1.0)


@dataclass(frozen=True)
class Plan:
    """``prior`` and ``alphas`` are in the outcome's units; ``counts`` are `survival_counts`."""

    monotone: bool
    missingness: str
    alphas: tuple[float, float]
    prior: Prior
    spread: float
    counts: Array

    @property
    def strata(self) -> tuple[str, ...]:
        return ("LL", "LD", "DD") if self.monotone else ("LL", "LD", "DL", "DD")

    @property
    def responses(self) -> dict[tuple[str, int], str]:
        """The response model of each stratum and arm; response that is ignorable needs none."""
        cells = [("LL", 0), ("DL", 0), ("LL", 1), ("LD", 1)]
        if self.missingness == "by-stratum":
            return {(k, d): f"response_{k}{d}" for k, d in cells if self.counts[d, 2]}
        return {(k, d): f"response{d}" for k, d in cells if self.alphas[d]}


def make_plan(
    sample: Sample, monotone: bool, missingness: str | None, fixed_alpha: Any, prior: Any
) -> Plan:
    """Check the options against the rows, and scale the default priors to the outcome."""
    check_choice("monotone", monotone, (True, False))
    check_choice("missingness", missingness, (None, "ignorable", "by-stratum"))
    counts, y = survival_counts(sample), sample.y[sample.seen]
    if len(np.unique(y)) == 2:
        raise DataError(
            f"The outcome {sample.outcome!r} has two values, but BayesianSACE tells the strata "
            "apart by the normal shape of their outcomes. Use TrimmingBounds."
        )
    if not counts[:, 0].any():
        raise DataError(
            f"{sample.names['survived']!r} is 1 in every row, so nothing is truncated. Include "
            "those who died, with NaN as their outcome, or use an ordinary regression."
        )
    given = [
        None if value is None else checked_alpha(value)
        for value in pair(fixed_alpha, "fixed_alpha")
    ]
    if missingness is None and any(counts[d, 2] and given[d] is None for d in (0, 1)):
        remedy = (
            'Pass missingness="ignorable" if response is unrelated to stratum and outcome, '
            'missingness="by-stratum" if it differs by stratum, or a fixed_alpha.'
        )
        raise unexplained(sample, counts, remedy)
    if missingness or given != [None, None] or "selection" in sample.designs:
        warn_if_survivors_complete(sample, counts)
    designs, treated = completed_designs(sample), arms(sample)[0]
    x, name = designs["formula"], sample.names["treatment"]
    x = Design(np.column_stack([x.values, treated]), (*x.columns, Column(name, name)))
    x.check("formula", sample.seen, " among those whose outcome is seen")
    centre, spread = outcome_scale(sample, whitened(x.values, sample.weights))
    first, second = ((given[d] or 0.0) if counts[d, 2] else 0.0 for d in (0, 1))
    if max(abs(first), abs(second)) * spread > MAX_ALPHA:
        raise ValueError(
            f"fixed_alpha={fixed_alpha!r} is more than {MAX_ALPHA:g} log odds per SD of the "
            f"outcome ({spread:.3g}). Give it per unit of the outcome."
        )
    if monotone:
        _check_monotone(sample)
    defaults = {
        "centre": (centre,),
        "coefficient": (2.5 * float(y.std()),),
        "effect": (2.5 * float(y.std()),),
        "variance": (2.0, spread**2),
        "logit": _LOGIT_SD,
    }
    prior = updated(defaults, prior, signed=("centre",))
    return Plan(bool(monotone), missingness or "ignorable", (first, second), prior, spread, counts)


def _check_monotone(sample: Sample) -> None:
    name, (treated, alive), weights = (
        sample.names["treatment"],
        arms(sample),
        balancing_weights(sample),
    )
    rates = np.bincount(treated, weights * alive) / np.bincount(treated, weights)
    sizes = np.bincount(treated, weights) ** 2 / np.bincount(treated, weights**2)
    if difference_z(rates * sizes, sizes) < -3:
        raise IdentificationError(
            f"monotone=True says that treatment never shortens survival, but {rates[1]:.1%} "
            f"survive with {name}=1 and {rates[0]:.1%} with {name}=0. Pass monotone=False, or use "
            "TrimmingBounds, whose monotonicity may run either way. If you swap the arms instead, "
            "the effect changes sign."
        )


def propensity_score(sample: Sample) -> Array:
    """Return each row's fitted chance of treatment."""
    terms = sample.designs.get("propensity", Design.intercept(sample.nobs))
    treated = sample.indicators["treatment"]
    score = fitted_probabilities(whitened(terms.values, sample.weights), treated, sample.weights)
    if certain := np.count_nonzero(np.minimum(score, 1 - score) < 1e-6):
        raise IdentificationError(
            f"propensity: the terms determine the treatment of {certain:,} rows, which have no "
            "counterpart in the other arm. Leave out their values of the covariates with subset=; "
            "the effect is then that for the other rows."
        )
    return score


def balancing_weights(sample: Sample) -> Array:
    """Return weights under which each arm resembles the whole sample."""
    score = propensity_score(sample)
    return 1 / np.where(arms(sample)[0], score, 1 - score)


def completed_designs(sample: Sample) -> dict[str, Design]:
    """Return each design, by default the outcome's, with the propensity score if there is one."""
    values = np.column_stack([np.ones(sample.nobs), propensity_score(sample)])
    score = Design(values, (INTERCEPT, Column("propensity_score", "propensity_score")))
    roles = "formula", "strata", "selection"
    return {role: sample.designs.get(role, sample.designs["formula"]).join(score) for role in roles}


class Scaled:
    """The mixture on whitened terms and a standardised outcome, and the way back."""

    def __init__(self, sample: Sample, plan: Plan) -> None:
        self.plan, self.designs = plan, completed_designs(sample.require_data())
        self.maps = {role: whitening(d.values, sample.weights) for role, d in self.designs.items()}
        (self.centre,), (shape, scale) = plan.prior["centre"], plan.prior["variance"]
        spread = plan.spread
        prior = plan.prior | {"variance": (shape, scale / spread**2)}
        prior |= {key: (prior[key][0] / spread,) for key in ("coefficient", "effect")}
        self.mixture = Mixture(
            (sample.y - self.centre) / spread,
            *arms(sample),
            {role: design.values @ self.maps[role] for role, design in self.designs.items()},
            strata=plan.strata,
            responses=plan.responses,
            alphas=(plan.alphas[0] * spread, plan.alphas[1] * spread),
            prior=prior,
        )

    def effect(self, theta: Array) -> Array:
        """Return the SACE at each point."""
        return self.plan.spread * theta[..., self.mixture.blocks["LL"][-1]]

    def parameters(self, theta: Array) -> dict[str, Array]:
        """Return the draws of every other parameter, named ``block.term`` and in raw units."""
        columns, spread = {}, self.plan.spread
        for block, positions in self.mixture.blocks.items():
            own = theta[:, positions]
            if block.endswith(".log_sd"):
                columns[block.replace("log_sd", "sigma2")] = (spread * np.exp(own[:, 0])) ** 2
                continue
            role = {"s": "strata", "r": "selection"}.get(block[0], "formula")
            names = self.designs[role].names
            values = own[:, : len(names)] @ self.maps[role].T
            if role == "formula":
                values *= spread
                values[:, 0] += self.centre - (block == "LL") * self.effect(theta) / 2
            elif role == "selection":
                values[:, 0] -= self.plan.alphas[int(block[-1])] * self.centre
            columns |= {f"{block}.{name}": v for name, v in zip(names, values.T, strict=True)}
        return columns

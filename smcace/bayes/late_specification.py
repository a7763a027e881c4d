"""The counts and the checked options from which a Bayesian LATE is drawn."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import chi2_contingency

from smcace.bayes.checks import Prior, difference_z, updated
from smcace.core.linalg import Array, Mask
from smcace.errors import DataError, IdentificationError, check_choice
from smcace.inputs.response import pair
from smcace.inputs.sample import Sample
from smcace.missing.specification import PURE

MISSING = 2
STRATA = (*PURE, "complier0", "complier1")


@dataclass(frozen=True)
class LATESpecification:
    """
    ``counts`` is indexed by group, Z, D, and the outcome as 0, 1 or `MISSING`.

    ``alphas`` holds the mean and SD of each alpha's normal prior; an SD of zero fixes it.
    """

    counts: Array
    model: str
    prior: Prior
    exclusion: tuple[bool, bool]
    alphas: tuple[tuple[float, ...], ...]
    labels: tuple[str, ...]
    grouping: str

    @property
    def pooled(self) -> Array:
        return self.counts.sum(axis=0)

    @property
    def comparable(self) -> Mask:
        """The groups that have people in both arms."""
        return self.counts.sum(axis=(2, 3)).min(axis=1) > 0

    @property
    def has_uncertain_alpha(self) -> bool:
        return any(sd and self.pooled[:, d, MISSING].any() for d, (_, sd) in enumerate(self.alphas))

    def balanced(self, groups: Mask | None = None) -> Array:
        """
        Return one table for some groups, by default all that are comparable.

        Both arms are weighted to the groups' sizes, and then scaled to Kish's effective size.
        Under equal allocation that is the sum of the counts.
        """
        counts = self.counts[self.comparable if groups is None else groups]
        if not len(counts):
            return np.zeros(self.counts.shape[1:])
        sizes = counts.sum(axis=(2, 3))
        weights = sizes.sum(axis=1, keepdims=True) / sizes
        weights *= (sizes * weights).sum(axis=0) / (sizes * weights**2).sum(axis=0)
        return (weights[..., None, None] * counts).sum(axis=0).round(6)

    def has_class(self, d: int) -> bool:
        return self.prior["shares"][2 * d] > 0


def specify(
    sample: Sample, groups: Any, model: str, prior: Any, exclusion: Any, alpha: Any
) -> LATESpecification:
    """Tabulate the rows, whose weights are numbers of people, and check the options."""
    check_choice("model", model, ("strata", "wald"))
    exclusion = pair(exclusion, "exclusion")
    for value in exclusion:
        check_choice("exclusion", value, (True, False))
    if model == "wald" and not all(exclusion):
        raise ValueError('The Wald ratio rests on exclusion. Use model="strata" to drop it.')
    if not np.isin(sample.y[sample.seen], (0, 1)).all():
        raise DataError(
            f"The outcome {sample.outcome!r} is not binary. Recode it as 0/1 with 1 for the event "
            "and NaN where it is missing, or use NonignorableCACE for a continuous outcome."
        )
    group, labels, title = (0, [], "") if groups is None else sample.groups(groups, "groups")
    counts = np.zeros((max(len(labels), 1), 2, 2, 3), np.int64)
    cell = [sample.indicators["assignment"], sample.indicators["treatment"], sample.y]
    z, d, y = np.nan_to_num(cell, nan=MISSING).astype(int)
    np.add.at(counts, (np.asarray(group), z, d, y), sample.weights.astype(np.int64))
    alphas = _alphas(alpha, counts.sum(axis=(0, 1))[:, MISSING], sample.outcome)
    names = tuple(map(str, labels))
    spec = LATESpecification(counts, model, _prior(prior, model), exclusion, alphas, names, title)
    _check_design(spec, sample)
    return spec


def _prior(given: Any, model: str) -> Prior:
    defaults: Prior = {"shares": (0.5, 0.5, 0.5), "outcome": (0.5, 0.5)}
    if model == "strata":
        defaults |= {"response": (1.0, 1.0)} | dict.fromkeys(STRATA, defaults["outcome"])
    prior = updated(defaults, given, signed=("shares",))
    if min(prior["shares"]) < 0 or prior["shares"][1] == 0:
        raise ValueError(
            "prior['shares'] is for (never, complier, always): positive numbers, or 0 for never- "
            f"or always-takers whom the design rules out; got {given['shares']!r}."
        )
    return prior | {name: prior["outcome"] for name in STRATA if name not in (given or {})}


def _alphas(alpha: Any, missing: Array, outcome: str) -> tuple[tuple[float, ...], ...]:
    alphas = []
    for d, value in enumerate(pair(alpha, "alpha")):
        if value is None and missing[d]:
            raise IdentificationError(
                f"The outcome {outcome!r} is missing for {missing[d]:,} people with D={d}, and the "
                "effect depends on why. State alpha, the log odds ratio of response for y=1 "
                "against y=0: alpha=0 is missing at random, and alpha=scipy.stats.norm(0, 1) "
                "leaves it uncertain."
            )
        is_normal = getattr(getattr(value, "dist", None), "name", None) == "norm"
        given = np.array([value.mean(), value.std()] if is_normal else [value or 0, 0])
        if given.dtype.kind not in "fi" or not (np.abs(given) <= 20).all():
            raise ValueError(
                "alpha must be a log odds ratio within 20 of zero, scipy.stats.norm(mean, sd), "
                f"or a pair of these for (D=0, D=1); got {value!r}."
            )
        alphas.append(tuple(given.astype(float).tolist()))
    return tuple(alphas)


def _check_design(spec: LATESpecification, sample: Sample) -> None:
    z_name, d_name = sample.names["assignment"], sample.names["treatment"]
    for z, cells in enumerate(spec.pooled):
        if not cells[:, :MISSING].any():
            raise IdentificationError(
                f"No outcome is seen where {z_name!r} is {z}. The effect needs both arms."
            )
        if (takers := cells[1 - z].sum()) and not spec.has_class(1 - z):
            raise DataError(
                f"prior['shares'] rules out {PURE[1 - z]}-takers, but {takers:,} people have "
                f"{z_name}={z} and {d_name}={1 - z}. Give that class a positive number."
            )
    if not spec.balanced()[..., :MISSING].any(axis=(1, 2)).all():
        raise IdentificationError(
            f"groups: no group of {spec.grouping!r} has outcomes under both values of {z_name!r}, "
            "so the arms cannot be compared. Merge groups that had the same chance of assignment."
        )
    if first_stage_z(spec.balanced()) < -3:
        raise IdentificationError(
            f"Assignment {z_name!r} clearly lowers {d_name!r}, which cannot happen without "
            "defiers. Check which value of each column is coded 1."
        )


def first_stage_z(table: Array) -> float:
    """Return the z statistic of assignment's effect on treatment."""
    return difference_z(table[:, 1].sum(axis=1), table.sum(axis=(1, 2)))


def strength(table: Array) -> float:
    """Return the first stage's F; a negative first stage is no evidence of compliers at all."""
    return max(first_stage_z(table), 0.0) ** 2


def unequal_assignment(spec: LATESpecification) -> bool:
    """Tell whether the chance of assignment differs by group, which confounds the pooled counts."""
    sizes = spec.counts[spec.counts.any(axis=(1, 2, 3))].sum(axis=(2, 3)).astype(float)
    return chi2_contingency(sizes, correction=False).pvalue <= 1e-3

"""From a sample in baseline groups to its trimming bounds: the pool, the direction and the fit."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from smcace.analyses.trimming import LIMITS, ZHANG_RUBIN, Bounds, BoundsSpecification, Trimming
from smcace.core.linalg import Array, Index, Mask
from smcace.core.tape import Variable
from smcace.errors import IdentificationError
from smcace.estimators.fit import Fit, Parameters, Settings, with_covariance
from smcace.findings import AlwaysSurvivors, Finding, Trimmed
from smcace.inference.estimates import critical_value, standard_errors
from smcace.inference.named import NamedEstimates
from smcace.inputs.frames import listing
from smcace.inputs.pooling import Pooling, stand_alone
from smcace.inputs.sample import Sample
from smcace.inputs.survival import treated_and_alive

# The level, over all parts together, at which a part's own gain in survival counts as clear.
_CLEAR = 0.01


class OpposedGroups(Finding, tag="opposed groups"):
    """The largest clear gain in survival among the groups, and the largest clear loss."""

    gain: float
    loss: float


def check_groups(sample: Sample, group: Index, labels: list[Any], title: str) -> None:
    """Refuse groups in which the arms cannot be compared."""
    treated, alive = treated_and_alive(sample)
    everyone, living, seen = (_totals(group, treated, rows) for rows in (1, alive, sample.seen))
    merge = "Merge groups that had the same chance of treatment"
    for lacking, cause, remedy in (
        (
            everyone == 0,
            "one arm has no rows",
            f"{merge}, or cut a continuous column into a few bins with pandas.qcut. Or leave "
            "those groups out with subset=; the effect is then that in the others.",
        ),
        (
            (living > 0) & (seen == 0),
            "an arm has survivors, but no outcome to stand for theirs",
            f"{merge}. Or code survived as 1 only where the outcome is seen, to bound the effect "
            "among those who would be seen in either arm.",
        ),
    ):
        if len(deficient := np.flatnonzero(lacking.any(axis=1))):
            raise IdentificationError(
                f"by: in {len(deficient)} groups of {title!r} {cause} "
                f"({listing(labels[g] for g in deficient)}). {remedy}"
            )


def fit_bounds(sample: Sample, spec: BoundsSpecification, settings: Settings) -> Fit:
    """Return the bounds, and under monotonicity those without it too."""
    weights, group = sample.weights, sample.indicators["by"]
    trim, pooling = _pooled(sample, spec.monotone)
    gains, is_clear = _gains(trim, sample)
    trim = replace(trim, apart=tuple(np.flatnonzero(is_clear).tolist()))
    on_tape, names = Variable.weights(weights), LIMITS + ZHANG_RUBIN * spec.monotone
    free = replace(trim, part=np.zeros_like(group), monotone=False)

    def with_free(bounds: Bounds, weights: Variable) -> Variable:
        if not spec.monotone:
            return bounds.limits
        try:
            return Variable.join(bounds.limits, free(weights).limits)
        except IdentificationError:
            return Variable.join(bounds.limits, Variable(np.full(2, np.nan)))

    def refit(factors: Array) -> Array:
        resampled = Variable(weights * factors)
        values = with_free(trim(resampled), resampled).values
        return np.r_[values, values[:2]]

    bounds = trim(on_tape)
    gain = float(np.average(gains, weights=np.bincount(trim.part, weights)))
    trimmed, clear = Trimmed(gain, int(spec.counts[:, 1].min())), gains[is_clear]
    findings = [AlwaysSurvivors(float(bounds.always)), trimmed, pooling]
    if spec.monotone and (clear > 0).any() and (clear < 0).any():
        findings.append(OpposedGroups(float(clear.max()), float(-clear.min())))
    estimates = NamedEstimates(names, with_free(bounds, on_tape))
    effects = trim.inference(estimates, weights, sample.sampling)
    fit = Fit(settings, effects, (), tuple(findings), Parameters(effects.take(LIMITS)))
    return with_covariance(fit, refit, _without_labels(sample, trim))


def _totals(group: Index, treated: Mask, values: ArrayLike) -> Array:
    """Add up values in each group and arm."""
    values = np.broadcast_to(values, group.shape)
    return np.bincount(2 * group + treated, values, 2 * group.max() + 2).reshape(-1, 2)


def _effective(sample: Sample, group: Index, weights: Array) -> Array:
    """Kish's effective number of sampling units in each group and arm."""
    unit = np.arange(sample.nobs) if sample.sampling.unit is None else sample.sampling.unit
    cell = 2 * group + treated_and_alive(sample)[0]
    _, lead, unit_in_cell = np.unique(
        cell * (unit.max() + 1) + unit, return_index=True, return_inverse=True
    )
    totals, cell = np.bincount(unit_in_cell, weights), cell[lead]
    return (np.bincount(cell, totals) ** 2 / np.bincount(cell, totals**2)).reshape(-1, 2)


def _pooled(sample: Sample, monotone: bool) -> tuple[Trimming, Pooling]:
    """Pool the small groups, with weights under which both arms have the same mix of them."""
    treated, alive = treated_and_alive(sample)
    weights, group = sample.weights, sample.indicators["by"]
    outcomes = _effective(sample, np.zeros_like(group), weights * sample.seen).min()
    # Without monotonicity a group's weight, its number of always-survivors, is itself unknown.
    alone = stand_alone(_effective(sample, group, weights), outcomes if monotone else 0)
    part = np.unique(np.where(alone[group], group, -1), return_inverse=True)[1]
    everyone, living, seen = (_totals(group, treated, weights * k) for k in (1, alive, sample.seen))
    cell = group, treated.astype(np.intp)
    stand_ins = np.divide(living, seen, out=np.ones_like(seen), where=seen > 0)[cell]
    balance = (everyone.sum(axis=1, keepdims=True) / everyone)[cell]
    trim = Trimming(sample.y, treated, alive, part, monotone, stand_ins, balance)
    return trim, Pooling(len(alone), int(np.count_nonzero(~alone)))


def _gains(trim: Trimming, sample: Sample) -> tuple[Array, Mask]:
    """Return each part's gain in survival, and whether it is clearly not zero."""
    survival = trim.survival(Variable.weights(sample.weights))
    sampling = sample.sampling
    by_part = Variable.join(*(treated - controls for controls, treated in survival))
    gains = by_part.values
    errors = standard_errors(sampling.covariance(by_part.influence))
    return gains, np.abs(gains) > critical_value(_CLEAR / len(gains), sampling.df) * errors + 1e-12


def _without_labels(sample: Sample, trim: Trimming) -> Sample:
    """The bootstrap ranks the rows by their data, in which figures must replace the labels."""
    sizes = np.bincount(trim.part)
    level = np.bincount(trim.part, np.nan_to_num(sample.y)) / sizes
    stands_for = np.round(trim.balance * trim.stand_ins, 9)
    figures = {"by": level[trim.part], "size": sizes[trim.part], "stands for": stands_for}
    return replace(sample, indicators=sample.indicators | figures)

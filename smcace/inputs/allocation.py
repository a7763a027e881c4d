"""Strata that differ in the share assigned, by more than chance would make them."""

from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.special import chdtrc

from smcace.core.fixed_effects import crossing, is_constant_within
from smcace.core.linalg import Array, Index
from smcace.core.sampling import Sampling
from smcace.findings import UnequalAllocation
from smcace.inputs.encoder import is_flag
from smcace.inputs.sample import Sample

# Shares that pass this test differ too little for the levels' weights to matter.
_LEVEL = 0.001
# Several factors are crossed if that leaves no more than this share of rows without a comparison.
_LOST = 0.02


def unequal_allocation(
    sample: Sample, z: Array, factors: dict[str, Index]
) -> tuple[UnequalAllocation, Index] | None:
    """Return the strata whose shares differ, among some ``factors`` and those of the terms."""
    once = _assigned_units(z, sample.sampling)
    pvalues = {
        name: (_pvalue(level[once], z[once]), level)
        for name, level in (factors | _factor_terms(sample)).items()
    }
    names = sorted((k for k in pvalues if pvalues[k][0] < _LEVEL), key=lambda k: (pvalues[k][0], k))
    if not names:
        return None
    first, level = pvalues[names[0]][1], reduce(crossing, (pvalues[name][1] for name in names))
    if _has_both(first, z)[first].mean() - _has_both(level, z)[level].mean() > _LOST:
        names, level = names[:1], first
    shares = (np.bincount(level, z) / np.bincount(level))[_has_both(level, z)]
    unmatched = int(np.count_nonzero(~_has_both(level, z)[level]))
    finding = UnequalAllocation(tuple(names), float(shares.min()), float(shares.max()), unmatched)
    return finding, level


def with_allocation(sample: Sample, factors: dict[str, Index]) -> Sample:
    """Give a trial without propensity terms the strata that stand for them, if it needs any."""
    if "propensity" in sample.designs:
        return sample
    if unequal := unequal_allocation(sample, sample.indicators["assignment"], factors):
        finding, level = unequal
        return replace(
            sample,
            indicators=sample.indicators | {"allocation": level},
            findings=(*sample.findings, finding),
        )
    return sample


def _factor_terms(sample: Sample) -> dict[str, Index]:
    """Return the levels of each term that is made of dummies."""
    levels, leading = {}, sample.designs.get("leading")
    for design in (sample.designs[k] for k in ("formula", "controls") if k in sample.designs):
        terms: dict[str, list[int]] = {}
        for j, column in enumerate(design.columns):
            if j and not is_flag(column.name) and not (leading and column in leading.columns):
                terms.setdefault(column.term, []).append(j)
        for term, places in terms.items():
            # Most terms are measurements, which a few rows give away.
            if len(np.unique(design.values[:20, places[0]])) > 2:
                continue
            values = design.values[:, places]
            is_high = values == values.max(axis=0)
            if (is_high | (values == values.min(axis=0))).all():
                levels[term] = reduce(crossing, is_high.T, np.zeros(len(values), np.intp))
    return levels


def _assigned_units(z: Array, sampling: Sampling) -> Index | slice:
    """Return a row of each cluster, if whole clusters were assigned."""
    for dimension in (sampling, *sampling.crossed[:1]):
        if dimension.unit is not None and is_constant_within(dimension.unit, z):
            return np.unique(dimension.unit, return_index=True)[1]
    return slice(None)


def _has_both(level: Index, z: Array) -> Array:
    assigned = np.bincount(level, z)
    return (assigned > 0) & (assigned < np.bincount(level))


def _pvalue(level: Index, z: Array) -> float:
    """Return that of Pearson's test, among the levels that have both arms."""
    has_both = _has_both(level, z)
    assigned, rows = np.bincount(level, z)[has_both], np.bincount(level)[has_both]
    if len(rows) < 2:
        return 1.0
    share = assigned.sum() / rows.sum()
    statistic = ((assigned - share * rows) ** 2 / rows).sum() / (share * (1 - share))
    return float(chdtrc(len(rows) - 1, statistic))

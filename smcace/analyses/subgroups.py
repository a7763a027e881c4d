"""The CACE within the levels of a column, from completed outcomes at a fit's alphas."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from smcace.analyses.derived import first_stage_z
from smcace.core.linalg import Array, Index
from smcace.errors import DataError, IdentificationError
from smcace.estimands.compliers import SubgroupCACEs
from smcace.estimators.allowance import allowed_like
from smcace.estimators.completed import CompletedOutcomes
from smcace.estimators.fit import Fit
from smcace.inference.estimates import Inference, critical_value
from smcace.inputs.frames import listing
from smcace.inputs.sample import Sample
from smcace.missing.completion import Completion

MAX_GROUPS = 50


def subgroup_effects(
    sample: Sample, completion: Completion, fit: Fit, by: Any
) -> tuple[Inference, str, Array]:
    """Return the levels' effects, the column's name, and each level's first-stage F."""
    codes, labels, title = sample.groups(by, "cace_by")
    if title in (sample.names["assignment"], sample.names["treatment"], sample.outcome):
        raise DataError(
            f"cace_by: {title!r} is not a covariate. Group by what preceded assignment."
        )
    if not 2 <= len(labels) <= MAX_GROUPS:
        raise DataError(
            f"cace_by: {title!r} has {len(labels)} levels; it needs 2 to {MAX_GROUPS}. Cut a "
            "continuous column into groups, or use cace_at."
        )
    names = [f"{title}[{k}]" for k in labels]
    data = replace(completion.data, labels=completion.data.labels | {"subgroup": codes})
    by_level = CompletedOutcomes(completion.on(data), [partial(SubgroupCACEs, names)])
    estimand = cast(SubgroupCACEs, by_level.estimands[0])
    z = np.array([first_stage_z(estimand, codes == k) for k in range(len(labels))])
    # A first stage that is negative by chance gets the caution on weak ones.
    df = np.array([by_level.df(name) for name in names])
    if (bad := (z == 0) | (z < -critical_value(0.05, df))).any():
        raise IdentificationError(
            f"cace_by: assignment does not raise treatment where {title!r} is "
            f"{listing(np.array(labels, object)[bad])}, so that level has no compliers. If the "
            "column preceded assignment, merge that level with others, or cut a continuous column "
            "into a few bins. If not, do not group by it."
        )
    _check_clusters(sample, codes, labels, title)
    effects = by_level.at_fitted_alphas(fit, sample)
    return allowed_like(fit, effects.take(names), by_level), title, z**2


def _check_clusters(sample: Sample, codes: Index, labels: list[Any], title: str) -> None:
    if (unit := sample.sampling.unit) is None or not sample.sampling.clustered:
        return
    arms = 2 * codes + sample.indicators["assignment"].astype(int)
    spans = np.bincount(np.unique([arms, unit], axis=1)[0], minlength=2 * len(labels))
    if (few := spans.reshape(-1, 2).min(axis=1) < 2).any():
        raise DataError(
            f"cace_by: where {title!r} is {listing(np.array(labels, object)[few])}, an arm lies "
            "in a single cluster, which gives no standard error. Merge levels."
        )

"""Which terms of a shadow regression play which part, and whether that can identify it."""

from dataclasses import dataclass

import numpy as np

from smcace.errors import DataError, IdentificationError, check_choice
from smcace.inputs.coding import family_of
from smcace.inputs.design import Design, free_of, sources
from smcace.inputs.sample import Sample
from smcace.shadow.pseudo_likelihood import OUTCOMES

# The most values of a shadow variable that is discrete by default, and on request.
_FEW_LEVELS, _MAX_LEVELS = 12, 50


@dataclass(frozen=True)
class ShadowRegressionSpecification:
    """
    The regression's ``terms``, the ``shadows`` among them, and what their law is ``given``.

    ``levels`` counts the values of a discrete shadow variable, and is 0 for a continuous one.
    """

    family: str
    terms: tuple[str, ...]
    shadows: tuple[str, ...]
    given: tuple[str, ...]
    levels: int
    missing: int


def specify(
    sample: Sample, family: str | None, discrete: bool | None
) -> ShadowRegressionSpecification:
    """Split the terms, and refuse what the pseudo-likelihood cannot estimate."""
    check_choice("discrete", discrete, (None, True, False))
    family, missing = _family(sample, family), int(np.count_nonzero(~sample.seen))
    x, declared = sample.designs["formula"], sample.designs.get("shadow")
    if declared is None or len(declared.columns) == 1:
        raise DataError("shadow must name a variable that predicts the outcome but not response.")
    variables = sources(*declared.columns)
    used = sources(*x.columns)
    x = x.join(declared.take(j for j, c in enumerate(declared.columns) if sources(c) - used))
    x.check("formula", sample.seen, " among those whose outcome is seen")
    if "sigma2" in x.names:
        raise DataError("The column name 'sigma2' is taken by a parameter. Rename the column.")
    shadow_places = [j for j, column in enumerate(x.columns) if sources(column) & variables]
    if not shadow_places:
        raise DataError("shadow: its terms are collinear with the formula's. Name those instead.")
    u, s = free_of(x, variables), x.take(shadow_places)
    given = u.join(sample.designs.get("shadow_on", u))
    for column in (*s.columns, *given.columns):
        if sources(column) & variables and (column in given.columns or sources(column) - variables):
            raise DataError(
                f"{column.name!r} makes the shadow variable's law depend on itself, or mixes it "
                "with another covariate. Remove the term, or fit each subgroup with subset=."
            )
    count = len(np.unique(s.values, axis=0))
    if family == "normal" and count == 2 and missing:
        raise IdentificationError(
            f"A normal regression is not identified by a shadow variable with two values "
            f"({s.names[0]!r}): its slope and the variance are determined only as a ratio. Use "
            "one with three or more values, or ShadowMean, which needs only two."
        )
    levels = count if _is_discrete(s, count, discrete, len(given.columns) > 1) else 0
    return ShadowRegressionSpecification(family, x.names, s.names, given.names, levels, missing)


def _family(sample: Sample, family: str | None) -> str:
    check_choice("family", family, (None, *OUTCOMES))
    if family != "poisson":
        return family_of(sample.y, sample.outcome, family)
    y = sample.y[sample.seen]
    if bad := np.count_nonzero((y < 0) | (y != np.round(y))):
        raise DataError(
            f"The outcome {sample.outcome!r} is negative or fractional in {bad} rows, but the "
            'Poisson family needs counts. Use family="normal", or ShadowMean.'
        )
    return family


def _is_discrete(s: Design, count: int, stated: bool | None, has_covariates: bool) -> bool:
    dummies = [len(np.unique(values)) == 2 for values in s.values.T]
    discrete = (count <= _FEW_LEVELS or all(dummies)) if stated is None else stated
    if discrete and count > _MAX_LEVELS:
        raise DataError(
            f"shadow: {', '.join(s.names)} takes {count} distinct values, and a discrete shadow "
            f"variable may have at most {_MAX_LEVELS}. Merge levels, or pass discrete=False."
        )
    if (
        not discrete
        and has_covariates
        and (any(dummies) or len(sources(*s.columns)) < len(dummies))
    ):
        raise DataError(
            f"shadow: the residuals of {', '.join(s.names)} cannot be independent of the other "
            "covariates, since they include a dummy or several functions of one variable. Use "
            "one term for each continuous shadow variable, or cut them all into levels."
        )
    return discrete

"""The bias that filling in a covariate leaves, as the rows that have the covariate show it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from smcace.core.linalg import Array, Mask, least_squares
from smcace.core.links import LOG_ODDS
from smcace.core.odds import LogitResponse, NoOverlapError
from smcace.core.projection import LinearProjection, Regression
from smcace.core.tape import Variable
from smcace.core.whitening import whitened, whitening
from smcace.errors import DataError
from smcace.estimators.completed import CompletedOutcomes
from smcace.estimators.fit import Fit
from smcace.findings import CovariateGaps, SlopesWithheld
from smcace.inputs import frames
from smcace.inputs.design import sources
from smcace.inputs.encoder import is_flag
from smcace.inputs.gaps import WEIGHT_ADVICE
from smcace.inputs.sample import Sample
from smcace.missing.group import ResponseGroup
from smcace.missing.specification import Specification

# A bias of this many standard errors lowers a 95% interval's coverage to 93%.
_TOLERATED = 0.4

Patterns = dict[tuple[str, ...], Mask]


def checked_fills(fit: Fit, estimator: Callable[[], CompletedOutcomes], sample: Sample) -> Fit:
    """Refuse a fit that filling in would bias, or withhold the errors of its CACE(x)."""
    covariate_gaps = next(
        (f for f in sample.findings if isinstance(f, CovariateGaps) and f.flagged), None
    )
    if not (covariate_gaps and covariate_gaps.checked and fit.has_answer) or fit.failure:
        return fit
    # Covariates that go missing together are lost together.
    gaps = {
        name: frames.column(sample.frame, name, "covariate").isna().to_numpy()[sample.rows]
        for name in covariate_gaps.flagged
    }
    patterns = {
        tuple(name for name in gaps if np.array_equal(gaps[name], gap)): gap
        for gap in gaps.values()
    }
    default = estimator()
    _refuse_confounding(fit, default, sample, patterns)
    spec = default.completion.spec
    slopes = [f"CACE.{name}" for name in spec.names("outcome")]
    if slopes[0] in fit.effects.names:
        late = [name for name in covariate_gaps.late if name in sources(*spec.columns("outcome"))]
        if causes := late or _distorting(fit, spec, sample, patterns, slopes):
            fit = replace(fit, effects=fit.effects.unknown(slopes))
            return fit.finding(SlopesWithheld(tuple(causes), bool(late)))
    return fit


def _errors(fit: Fit, names: list[str]) -> Array:
    """Return the standard errors that the intervals imply, widened ones included."""
    return np.ptp(fit.effects.take(names).interval(), axis=1) / (2 * 1.96)


def _refuse_confounding(
    fit: Fit, default: CompletedOutcomes, sample: Sample, patterns: Patterns
) -> None:
    """Rows with a gap are not balanced on the covariate, which may move both y and response."""
    estimand, completion = default.estimands[0], default.completion
    alphas = fit.alpha_variables
    biases = np.zeros((len(patterns), len(estimand.names)))
    influence = np.zeros((sample.nobs, len(estimand.names)))
    for bias, (names, gap) in zip(biases, patterns.items(), strict=True):
        for k, group in enumerate(completion.groups):
            stranded = np.zeros(sample.nobs)
            stranded[group.rows] = gap[group.rows] & ~group.seen
            alpha = alphas[k] * LOG_ODDS[completion.spec.link]
            with suppress(NoOverlapError):
                shift = _imbalance(group, alpha, sample, set(names), gap).settled(sample.nobs)
                load = estimand.values(stranded)
                bias += shift.values * load
                influence += shift.influence * load
    noise = np.sqrt(np.diag(sample.sampling.covariance(influence)))
    for j, target in enumerate(estimand.names):
        total = biases[:, j].sum()
        if target not in fit.effects.names or not abs(total) > 2 * noise[j]:
            continue
        if abs(total) > _TOLERATED * (error := _errors(fit, [target]).item()):
            names, gap = list(patterns.items())[np.argmax(biases[:, j] / total)]
            raise DataError(
                f"{frames.listing(list(names))} is missing in {gap.sum()} rows, and predicts both "
                f"the outcome and response. Filling it in would bias the estimate {target!r} by "
                f"about {total:.2g}, beside a standard error of {error:.2g}. {WEIGHT_ADVICE} "
                "Removing the covariate would add to the bias."
            )


def _imbalance(
    group: ResponseGroup, alpha: Variable, sample: Sample, lost: set[str], gap: Mask
) -> Variable:
    """
    Return how far the odds would miss the nonrespondents' mean without some covariates.

    The rows that have them show this.
    """
    columns = group.spec.columns(group.role)
    recorded = ~gap[group.rows]
    rows, seen, weights = group.rows[recorded], group.seen[recorded], group.weights[recorded]
    if not lost & sources(*columns) or seen.all() or not seen.any():
        return Variable(0.0)
    columns += group.spec.columns("shadow")[1:]
    terms = sample.matrix(None, tuple(column.name for column in columns))[rows]
    kept = whitened(terms[:, [not lost & sources(column) for column in columns]], weights)
    odds = LogitResponse(group.tilt[recorded], seen, weights, kept).odds(float(alpha))
    predicted = LinearProjection(whitened(terms, weights), odds.mass).fitted(
        group.y[recorded, None]
    )
    missed = odds.gaps(predicted, Regression(kept), group.data.w[rows], alpha)
    return Variable.estimated(missed.values[0], missed.influence) / weights[~seen].sum()


def _distorting(
    fit: Fit, spec: Specification, sample: Sample, patterns: Patterns, slopes: list[str]
) -> tuple[str, ...]:
    """Return the filled-in modifiers whose effect the other terms' slopes would take up."""
    columns, beta = spec.columns("outcome"), fit.effects.take(slopes).values
    x, weights = sample.matrix(None, spec.names("outcome")), sample.weights
    to_raw = whitening(x, weights)
    is_judged = np.array([not is_flag(column.name) for column in columns])
    for names, gap in patterns.items():
        is_lost = np.array([bool(set(names) & sources(column)) for column in columns])
        others, part = whitened(x[:, ~is_lost], weights), x[:, is_lost] @ beta[is_lost]
        omitted = gap * (others @ least_squares(others, part, weights * ~gap) - part)
        bias = to_raw @ least_squares(x @ to_raw, omitted, weights)
        if (is_judged & (np.abs(bias) > _TOLERATED * _errors(fit, slopes))).any():
            return names
    return ()

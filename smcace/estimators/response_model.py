"""One population's parameters by moments, at the alpha that a fit found."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from smcace.core.leverage import Leverage
from smcace.core.linalg import Array, gram, undetermined
from smcace.core.projection import LinearProjection
from smcace.core.tape import Variable
from smcace.errors import IdentificationError
from smcace.estimands.regression import Coefficients
from smcace.estimators.allowance import allowed_like
from smcace.estimators.completed import CompletedOutcomes
from smcace.estimators.fit import Fit, Parameters, alpha_variables, at_fitted_alphas
from smcace.inference.estimates import Inference
from smcace.inference.named import NamedEstimates
from smcace.inputs.sample import Sample
from smcace.missing.completion import Completion
from smcace.missing.group import ResponseGroup

# Takes a completion and its alpha.
_Estimator = Callable[[Completion, Variable], NamedEstimates]


def response_parameters(default: CompletedOutcomes, fit: Fit, sample: Sample) -> Parameters:
    """Return alpha and, under logit odds, the baseline's coefficients."""
    (alpha,) = fit.alphas
    if alpha.is_open or alpha.source == "complete":
        return Parameters(None)
    return Parameters(_estimates(partial(_response, ""), default, fit, sample))


def regression_parameters(
    default: CompletedOutcomes, fit: Fit, sample: Sample, names: Sequence[str]
) -> Parameters:
    """Return these parameters of the response model and of a continuous outcome's regression."""
    if not fit.has_answer:
        return Parameters(None)
    estimates = _estimates(_regression, default, fit, sample).take(names)
    return Parameters(allowed_like(fit, estimates, default))


def _estimates(
    estimator: _Estimator, default: CompletedOutcomes, fit: Fit, sample: Sample
) -> Inference:
    (alpha,) = fit.alphas
    completion = default.completion
    sampling = sample.sampling
    known = dict(zip(fit.effects.names, fit.effects.df, strict=True))

    def at(influence: Array, alphas: Sequence[float]) -> Inference:
        joined = estimator(completion, *alpha_variables(alphas, influence))
        estimates = NamedEstimates(joined.names, joined.variable.settled(sample.nobs))
        scores = estimates.influence
        df = Leverage.of_scores(scores, sampling).degrees_of_freedom(scores)
        return estimates.inference(sampling, np.array(list(map(known.get, estimates.names, df))))

    def refit(factors: Array, alphas: Sequence[float]) -> Array:
        return estimator(completion.resampled(factors), Variable(alphas[0])).values

    estimates = at_fitted_alphas(fit, sample, lambda influence: partial(at, influence), refit)
    return replace(
        estimates, untested=() if alpha.estimated and not alpha.on_edge else (alpha.name,)
    )


def _response(prefix: str, completion: Completion, alpha: Variable) -> NamedEstimates:
    (group,), (stated,) = completion.groups, completion.stated
    named = NamedEstimates([stated.name], alpha)
    if group.kernel or stated.source == "complete":
        return named
    if not group.is_incomplete:
        raise IdentificationError("The replicate has no nonrespondents.")
    names = [prefix + name for name in completion.spec.names(group.role)]
    return NamedEstimates.join(named, NamedEstimates(names, _baseline(group, alpha)))


def _baseline(group: ResponseGroup, alpha: Variable) -> Variable:
    """Return logit odds' coefficients on the user's terms."""
    odds, u, to_raw = (
        group.odds(float(alpha)),
        group.design(group.role),
        group.data.to_raw[group.role],
    )
    # The odds are exactly log-linear, so any regression recovers their coefficients.
    lever = u @ LinearProjection(u, odds.mass).inverse @ to_raw.T
    tilt = group.tilt + group.data.tilt_centre
    phi = (
        odds.mass * (-np.log(np.where(odds.values > 0, odds.values, 1)) - odds.alpha * tilt)
    ) @ lever
    # A level without respondents has no coefficient, nor has any that is measured against it.
    unit_rows = to_raw / np.linalg.norm(to_raw, axis=1, keepdims=True)
    phi[undetermined(unit_rows, gram(u, group.weights * group.seen))] = np.nan

    def balance() -> Variable:
        scores = (group.weights * odds.rho)[:, None] * lever
        weights = group.w * Leverage.of_scores(scores, group.sampling).factors()
        return (weights * odds.rho + ((odds.alpha - alpha) * tilt).exp() * odds.mass) @ lever

    return Variable.moving_as(phi, balance)


def _regression(completion: Completion, alpha: Variable) -> NamedEstimates:
    """The variance is the respondents' mean squared residual, weighted for nonresponse."""
    data = completion.data
    (group,) = completion.groups
    estimand = Coefficients(completion.data)
    coefficients = estimand(completion.at([alpha]).outcome)
    to_fitted = data.designs["outcome"] @ np.linalg.inv(data.to_raw["outcome"])
    errors = (data.y + data.centre - to_fitted @ coefficients.variable) * data.seen
    stand_ins = Variable(1.0 * data.seen)
    if group.is_incomplete:
        odds = group.odds(float(alpha)).on_tape(group.w, alpha)
        stand_ins += odds.placed(group.rows, len(data.y))
    squares = errors * errors * stand_ins * completion.sampling_factors
    variance = squares.mean(data.w)

    def with_leverage() -> Variable:
        # A row's weight moves the variance by its squared residual as corrected.
        corrected = estimand.leverage.corrected(errors.values) ** 2 * stand_ins.values
        hidden = corrected * completion.sampling_factors - squares.values
        return variance + data.w.dot(hidden / data.weights.sum())

    sigma2 = NamedEstimates(["outcome.sigma2"], Variable.moving_as(variance.values, with_leverage))
    return NamedEstimates.join(_response("selection.", completion, alpha), coefficients, sigma2)

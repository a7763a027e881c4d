"""One population's parameters by moments, at the alpha that a fit found."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from smcace.core.leverage import Leverage
from smcace.core.linalg import Array, least_squares, times
from smcace.errors import IdentificationError
from smcace.estimands.coefficients import Coefficients
from smcace.estimators.allowance import allowed_like
from smcace.estimators.completed import CompletedOutcomes
from smcace.estimators.fit import Fit, Parameters, at_fitted_alphas
from smcace.inference.estimates import Inference
from smcace.inference.linearised import Linearised
from smcace.inputs.sample import Sample
from smcace.missing.completion import Completion

# Takes a completion, its alpha and the rows' influence on that.
_Estimator = Callable[[Completion, float, Array], Linearised]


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
    (alpha,), completion, sampling = fit.alphas, default.completion, sample.sampling
    known = dict(zip(fit.effects.names, fit.effects.df, strict=True))

    def at(influence: Array, alphas: Sequence[float]) -> Inference:
        own = estimator(completion, alphas[0], influence)
        df = Leverage.of_scores(own.influence, sampling).degrees_of_freedom(own.influence)
        return own.inference(sampling, np.array(list(map(known.get, own.names, df))))

    def refit(factors: Array, alphas: Sequence[float]) -> Array:
        return estimator(completion.resampled(factors), alphas[0], np.zeros(1)).values

    estimates = at_fitted_alphas(fit, sample, lambda influence: partial(at, influence), refit)
    return replace(
        estimates, untested=() if alpha.estimated and not alpha.on_edge else (alpha.name,)
    )


def _response(prefix: str, completion: Completion, alpha: float, influence: Array) -> Linearised:
    (group,), (stated,) = completion.groups, completion.stated
    own = Linearised([stated.name], np.array([alpha]), lambda: influence)
    if group.kernel or stated.source == "complete":
        return own
    if not group.is_incomplete:
        raise IdentificationError("The replicate has no nonrespondents.")
    phi, direct, slope = group.baseline(alpha)

    def on_phi() -> Array:
        factors = Leverage.of_scores(direct, group.sampling).factors()
        return group.placed(direct * factors[:, None]) + influence * slope

    names = [prefix + name for name in completion.spec.names(group.role)]
    return Linearised.join(own, Linearised(names, phi, on_phi))


def _regression(completion: Completion, alpha: float, influence: Array) -> Linearised:
    """The variance is the respondents' mean squared residual, weighted for nonresponse."""
    data, (group,), outcome = (
        completion.data,
        completion.groups,
        completion.outcome([alpha], influence),
    )
    estimand, x, w = Coefficients(data), data.designs["outcome"], data.weights
    coefficients = estimand(outcome)
    errors = data.y - times(x, least_squares(x, outcome.values - data.centre, w))
    mass = w * completion.response_weights([alpha]) / w.sum()
    variance = mass @ errors**2

    def on_variance() -> Array:
        corrected = estimand.leverage.corrected(errors * data.seen)
        own = (mass * corrected**2 - w * variance / w.sum())[:, None]
        if group.is_incomplete:
            by_weight, slope = group.odds(alpha).weight_derivative(errors[group.rows, None] ** 2)
            own += (w[:, None] * group.placed(by_weight) + influence * slope) / w.sum()
        on_coefficients = np.linalg.solve(data.to_raw["outcome"].T, -2 * (mass * errors) @ x)
        return own + coefficients.influence @ on_coefficients[:, None]

    sigma2 = Linearised(["outcome.sigma2"], np.array([variance]), on_variance)
    response = _response("selection.", completion, alpha, influence)
    return Linearised.join(response, coefficients, sigma2)

"""One response group's coefficients of response, at the alpha that a fit found."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from smcace.core.linalg import Array
from smcace.errors import IdentificationError
from smcace.estimators.fit import Fit, Parameters, at_fitted_alphas
from smcace.inference.estimates import Inference
from smcace.inference.linearised import Linearised
from smcace.inputs.sample import Sample
from smcace.missing.completion import Completion


def response_parameters(completion: Completion, fit: Fit, sample: Sample) -> Parameters:
    """Return alpha and, under logit odds, the baseline's coefficients."""
    (alpha,) = fit.alphas
    if alpha.is_open or alpha.source == "complete":
        return Parameters(None)

    def estimates_with(influence: Array) -> Callable[[Sequence[float]], Inference]:
        return lambda alphas: _linearised(completion, alphas[0], influence).inference(
            sample.sampling
        )

    estimates = at_fitted_alphas(fit, sample, estimates_with, partial(_refit, completion))
    untested = () if alpha.estimated and not alpha.on_edge else (alpha.name,)
    return Parameters(replace(estimates, untested=untested))


def _linearised(completion: Completion, alpha: float, influence: Array) -> Linearised:
    (group,), (stated,) = completion.groups, completion.spec.alphas
    own = Linearised([stated.name], np.array([alpha]), lambda: influence)
    if group.kernel:
        return own
    names = completion.spec.names(group.role)
    if not group.is_incomplete:
        raise IdentificationError("The replicate has no nonrespondents.")
    phi, direct, slope = group.baseline(alpha)
    return Linearised.join(own, Linearised(names, phi, lambda: direct + influence * slope))


def _refit(completion: Completion, factors: Array, alphas: Sequence[float]) -> Array:
    return _linearised(completion.resampled(factors), alphas[0], np.zeros(1)).values

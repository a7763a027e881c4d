"""From a sample to the pseudo-likelihood's maximum, in the user's units."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
from scipy.special import chdtrc

from smcace.core import gmm
from smcace.core.kernel import regression_on
from smcace.core.linalg import Array, pseudo_inverse
from smcace.core.newton import Failure, Optimum
from smcace.core.tape import Variable
from smcace.errors import IdentificationError
from smcace.estimators.fit import Fit, Parameters, Settings, with_covariance
from smcace.findings import ShadowStrength
from smcace.inference.estimates import Inference, standard_errors
from smcace.inference.named import NamedEstimates
from smcace.inputs.sample import Sample
from smcace.inputs.scaling import ScaledSample
from smcace.shadow.laws import ContinuousLaw, DiscreteLaw
from smcace.shadow.pseudo_likelihood import PseudoLikelihood, Regression
from smcace.shadow.regression_specification import ShadowRegressionSpecification

# The grid for a continuous shadow variable: its least and greatest size, and its nodes for each
# SD of the outcome's noise on the predictor's scale.
_NODES, _PER_SD = (128, 20_000), 10


class PseudoMaximum:
    """The pseudo-likelihood on whitened terms, shadow columns last, with its ``optimum``."""

    def __init__(self, sample: Sample, spec: ShadowRegressionSpecification, maxiter: int) -> None:
        order = (*(name for name in spec.terms if name not in spec.shadows), *spec.shadows)
        data = ScaledSample.of(sample, {"outcome": order, "given": spec.given}, spec.family)
        self._data, self._spec, self._maxiter = data, spec, maxiter
        self._x, self._v = data.designs["outcome"], data.designs["given"]
        self._y = data.y / data.spread
        self._shadows = slice(-len(spec.shadows), None)
        transform, weights = data.to_raw["outcome"], data.weights
        self._to_raw = transform[[order.index(name) for name in spec.terms]]
        self.strength = self._checked_strength(sample.outcome)
        self.regression = self._regression(weights)
        self.optimum = self.regression.fit()
        self._law: Callable[[Array], DiscreteLaw | ContinuousLaw]
        if spec.levels:
            levels, level = np.unique(
                sample.matrix(None, spec.shadows), axis=0, return_inverse=True
            )
            terms = (levels - levels.mean(axis=0)) @ transform[self._shadows]
            self._law = partial(DiscreteLaw, self._x, terms, level.ravel(), self._v)
        else:
            self._law = partial(
                ContinuousLaw, self._x, len(spec.shadows), self._v, nodes=self._nodes()
            )
        self.problem, self.optimum = self._maximised(self.regression, self.optimum.theta)

    def _regression(self, weights: Array) -> Regression:
        return Regression(self._spec.family, self._y, self._data.seen, self._x, weights)

    def _checked_strength(self, outcome: str) -> float:
        data, shadows = self._data, self._x[:, self._shadows]
        others, mass = regression_on(self._v, None), data.weights * data.seen
        strength = gmm.strength(self._y, shadows, others, mass, data.sampling)
        count = shadows.shape[1]
        if self._spec.missing and (pvalue := chdtrc(count, count * strength)) > 0.01:
            raise IdentificationError(
                f"The shadow terms ({', '.join(self._spec.shadows)}) do not clearly predict "
                f"{outcome!r} given the others (F = {strength:.1f}, p = {pvalue:.2f}), and "
                "without that no coefficient is identified. Choose another shadow variable, or "
                "vary alpha with ShadowMean's sensitivity()."
            )
        return strength

    def _nodes(self) -> int:
        """Enough nodes that the outcome's density is smooth from one to the next."""
        beta = self.optimum.theta[: self.regression.size]
        span = np.ptp(self._x[:, self._shadows] @ beta[self._shadows])
        noise = 1 / np.sqrt(max(self._y.max(), 1)) if self._spec.family == "poisson" else 1
        return int(np.clip(_PER_SD * span / noise, *_NODES))

    def _maximised(
        self, model: Regression, start: Array
    ) -> tuple[PseudoLikelihood | None, Optimum]:
        if self._spec.missing:
            problem = PseudoLikelihood(model, self._law(model.weights))
            return problem, problem.fit(start, self._maxiter)
        optimum = model.fit()
        sizes = np.linalg.eigvalsh(optimum.information)
        flat = Failure.EXACT_FIT if sizes[0] < 1e-7 else Failure.NONE
        return None, replace(optimum, failure=optimum.failure or flat)

    def _values(self, theta: Array, weights: Array) -> Array:
        """The mean, then the parameters."""
        beta, scale = np.split(theta, [self.regression.size])
        mean = np.average(self.regression.family.mean(self._x @ beta)[0], weights=weights)
        values = self._data.spread * np.r_[mean, self._to_raw @ beta]
        values[:2] += self._data.centre
        return np.r_[values, self._data.spread**2 * np.exp(2 * scale)]

    @property
    def shadow_slopes(self) -> Array:
        """The raw shadow columns' coefficients for the scaled outcome."""
        slopes = self._to_raw @ self.optimum.theta[: self.regression.size]
        return slopes[np.isin(self._spec.terms, self._spec.shadows)]

    def influence(self) -> tuple[Array, Array]:
        """Return the rows' influence on theta, and on the mean and the parameters."""
        return self._influence

    @cached_property
    def _influence(self) -> tuple[Array, Array]:
        model, theta, weights = self.regression, self.optimum.theta, self._data.weights
        on_theta = (self.problem or model).scores(theta) @ pseudo_inverse(self.optimum.information)
        on_beta, on_scale = np.split(on_theta, [model.size], axis=1)
        fitted, slope = model.family.mean(self._x @ theta[: model.size])
        share = weights / weights.sum()
        on_mean = share * (fitted - share @ fitted) + on_beta @ ((share * slope) @ self._x)
        linear = self._data.spread * np.column_stack([on_mean, on_beta @ self._to_raw.T])
        variance = self._data.spread**2 * np.exp(2 * theta[model.size :])
        return on_theta, np.hstack([linear, 2 * variance * on_scale])

    def refit(self, factors: Array) -> Array:
        weights = self._data.weights * factors
        optimum = self._maximised(self._regression(weights), self.optimum.theta)[1]
        if optimum.failure:
            raise IdentificationError(optimum.failure)
        return self._values(optimum.theta, weights)

    def fit(self, sample: Sample, settings: Settings) -> Fit:
        """Return the mean and the parameters, with their covariance."""
        failure, sampling, is_flat = self.optimum.failure, self._data.sampling, False
        values = self._values(self.optimum.theta, self._data.weights)
        # Positions serve as names here, since a term may itself be called "mean".
        places = [str(j) for j in range(len(values))]
        estimates = Inference.without_errors(places, values)
        if not failure:
            on_theta, influence = self.influence()
            variable = Variable.estimated(values, influence)
            estimates = NamedEstimates(places, variable).corrected(sampling)
            is_flat = bool(
                self._spec.missing and standard_errors(sampling.covariance(on_theta)).max() > 1
            )
        params = estimates.take(places[1:], (*self._spec.terms, "sigma2")[: len(values) - 1])
        fit = Fit(
            settings,
            estimates.take(places[:1], ["mean"]),
            findings=(ShadowStrength(self.strength, is_flat),),
            parameters=Parameters(replace(params, untested=("sigma2",))),
            failure=str(failure),
        )
        return with_covariance(fit, self.refit, sample)

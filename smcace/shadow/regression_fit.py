"""From a study to the pseudo-likelihood's maximum, in the user's units."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from smcace.base.alpha import WEAK
from smcace.base.fitting import Part, Solution
from smcace.core import gmm
from smcace.core.inference import standard_errors
from smcace.core.linalg import Array, pseudo_inverse, whitened, whitening
from smcace.core.newton import Optimum
from smcace.core.odds import LinearProjection
from smcace.errors import IdentificationError, warn
from smcace.inputs.response import outcome_scale
from smcace.inputs.study import Study
from smcace.shadow.laws import ContinuousLaw, DiscreteLaw
from smcace.shadow.pseudo_likelihood import PseudoLikelihood, Regression
from smcace.shadow.regression_plan import RegressionPlan

# The grid for a continuous shadow variable: its least and greatest size, and its nodes for each
# SD of the outcome's noise on the predictor's scale.
_NODES, _PER_SD = (128, 20_000), 10
_NO_FRAME = pd.DataFrame()


class RegressionFit:
    """The whitened problem, with the shadow columns last, and its ``optimum``."""

    def __init__(self, study: Study, plan: RegressionPlan, maxiter: int) -> None:
        # Workers get a copy of this object, and the user's frame may hold what cannot be sent.
        self._study = replace(study.require_data(), frame=_NO_FRAME, encoder=None)
        self._plan, self._maxiter = plan, maxiter
        order = (*(name for name in plan.terms if name not in plan.shadows), *plan.shadows)
        raw, weights = study.matrix(None, order), study.weights
        transform, self._own = whitening(raw, weights), slice(-len(plan.shadows), None)
        self._x, self._v = raw @ transform, whitened(study.matrix(None, plan.given), weights)
        self._to_raw = transform[[order.index(name) for name in plan.terms]]
        self._centre, self._spread = 0.0, 1.0
        if plan.family == "normal":
            self._centre, self._spread = outcome_scale(study, self._x, plan.family)
        self._y = np.where(study.seen, (study.y - self._centre) / self._spread, 0)
        self.strength = self._checked_strength()
        self.regression = self._regression(weights)
        self.optimum = self.regression.fit()
        self._law: Callable[[Array], DiscreteLaw | ContinuousLaw]
        if plan.levels:
            levels, level = np.unique(raw[:, self._own], axis=0, return_inverse=True)
            terms = (levels - levels.mean(axis=0)) @ transform[self._own]
            self._law = partial(DiscreteLaw, self._x, terms, level.ravel(), self._v)
        else:
            self._law = partial(
                ContinuousLaw, self._x, len(plan.shadows), self._v, nodes=self._nodes()
            )
        self.problem, self.optimum = self._maximised(self.regression, self.optimum.theta)

    def _regression(self, weights: Array) -> Regression:
        return Regression(self._plan.family, self._y, self._study.seen, self._x, weights)

    def _checked_strength(self) -> float:
        study, shadows = self._study, self._x[:, self._own]
        basis, mass = partial(LinearProjection, self._v), study.weights * study.seen
        strength = gmm.strength(self._y, shadows, basis, mass, study.sampling)
        count = shadows.shape[1]
        if self._plan.missing and (pvalue := chdtrc(count, count * strength)) > 0.01:
            raise IdentificationError(
                f"The shadow terms ({', '.join(self._plan.shadows)}) do not clearly predict "
                f"{study.outcome!r} given the others (F = {strength:.1f}, p = {pvalue:.2f}), and "
                "without that no coefficient is identified. Choose another shadow variable, or "
                "vary alpha with ShadowMean's sensitivity()."
            )
        return strength

    def _nodes(self) -> int:
        """Enough nodes that the outcome's density is smooth from one to the next."""
        beta = self.optimum.theta[: self.regression.size]
        span = np.ptp(self._x[:, self._own] @ beta[self._own])
        noise = 1 / np.sqrt(max(self._y.max(), 1)) if self._plan.family == "poisson" else 1
        return int(np.clip(_PER_SD * span / noise, *_NODES))

    def _maximised(
        self, model: Regression, start: Array
    ) -> tuple[PseudoLikelihood | None, Optimum]:
        if self._plan.missing:
            problem = PseudoLikelihood(model, self._law(model.weights))
            return problem, problem.fit(start, self._maxiter)
        found = model.fit()
        sizes = np.linalg.eigvalsh(found.information)
        flat = "the terms predict the outcome exactly" * bool(sizes[0] < 1e-7)
        return None, replace(found, failure=found.failure or flat)

    def _values(self, theta: Array, weights: Array) -> Array:
        """The mean, then the parameters."""
        beta, scale = np.split(theta, [self.regression.size])
        mean = np.average(self.regression.family.mean(self._x @ beta)[0], weights=weights)
        values = self._spread * np.r_[mean, self._to_raw @ beta]
        values[:2] += self._centre
        return np.r_[values, self._spread**2 * np.exp(2 * scale)]

    @property
    def shadow_slopes(self) -> Array:
        """The raw shadow columns' coefficients for the scaled outcome."""
        slopes = self._to_raw @ self.optimum.theta[: self.regression.size]
        return slopes[np.isin(self._plan.terms, self._plan.shadows)]

    def influence(self) -> tuple[Array, Array]:
        """Return the rows' influence on theta, and on the mean and the parameters."""
        model, theta, weights = self.regression, self.optimum.theta, self._study.weights
        on_theta = (self.problem or model).scores(theta) @ pseudo_inverse(self.optimum.information)
        on_beta, on_scale = np.split(on_theta, [model.size], axis=1)
        fitted, slope = model.family.mean(self._x @ theta[: model.size])
        share = weights / weights.sum()
        on_mean = share * (fitted - share @ fitted) + on_beta @ ((share * slope) @ self._x)
        linear = self._spread * np.column_stack([on_mean, on_beta @ self._to_raw.T])
        variance = self._spread**2 * np.exp(2 * theta[model.size :])
        return on_theta, np.hstack([linear, 2 * variance * on_scale])

    def _replicate(self, factors: Array) -> Array:
        weights = self._study.weights * factors
        found = self._maximised(self._regression(weights), self.optimum.theta)[1]
        if found.failure:
            raise IdentificationError(found.failure)
        return self._values(found.theta, weights)

    def solution(self) -> Solution:
        """Return the estimates, with a warning if the data barely determine them."""
        plan, failure, sampling = self._plan, self.optimum.failure, self._study.sampling
        values = self._values(self.optimum.theta, self._study.weights)
        cov, alarms = np.empty((0, 0)), []
        if plan.missing and self.strength < WEAK:
            alarms.append(
                f"The shadow variable is weak (F = {self.strength:.1f}, under {WEAK:g}), so the "
                "estimates may be far off and the intervals too short."
            )
        if not failure:
            on_theta, influence = self.influence()
            cov = sampling.covariance(influence)
            if plan.missing and standard_errors(sampling.covariance(on_theta)).max() > 1:
                alarms.append(
                    "The pseudo-likelihood is nearly flat in some direction, so the standard "
                    "errors are large and the intervals unreliable. Try ShadowMean."
                )
        for alarm in alarms:
            warn(alarm)
        basis = (
            "The estimates need both the outcome's family and the shadow variable's law to be "
            "right; response is left unrestricted."
            if plan.missing
            else "No outcome is missing, so this is the ordinary regression."
        )
        names = (*plan.terms, "sigma2")[: len(values) - 1]
        return Solution(
            Part(("mean",), values[:1]),
            Part(names, values[1:], untested=("sigma2",)),
            lambda kind: (cov[:1, :1], cov[1:, 1:]),
            self._replicate,
            notes=(*alarms, basis),
            failure=failure,
            extras={"strength": self.strength},
        )

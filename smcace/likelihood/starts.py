"""Starting values for the selection likelihood, from regressions among the respondents."""

import numpy as np
from scipy.special import expit

from smcace.core.linalg import Array, gram
from smcace.likelihood.families import FAMILIES, Family
from smcace.likelihood.mixture import ABSENT, Group


def _regress(x: Array, y: Array, weights: Array, prior: Array | float = 0) -> tuple[Array, float]:
    """Coefficients and residual SD; one row's worth of shrinkage to the prior tames thin cells."""
    shift = (weights * (y - x @ np.broadcast_to(prior, x.shape[1]))) @ x
    coefficients = prior + np.linalg.solve(gram(x, weights) + np.eye(x.shape[1]), shift)
    variance = (weights @ (y - x @ coefficients) ** 2 + 1) / (weights.sum() + 1)
    return coefficients, float(np.sqrt(variance))


class GroupStart:
    """A group's starting values at any alpha."""

    def __init__(self, family: Family, group: Group, weights: Array, common: Array) -> None:
        """``common`` holds starting values for the controls, the last columns of x."""
        self._family, self._group = family, group
        mass = weights * group.seen
        width = group.x.shape[1] - len(common)
        x, y = group.x[:, :width], group.y - group.x[:, width:] @ common
        pooled = _regress(x, y, mass)
        self._fits = [pooled]
        if len(group.strata) == 2:
            self._fits = [_regress(x, y, mass * c, pooled[0]) for c in (~group.mixed, group.mixed)]
        if group.u is not None:
            self._missing = 1 - mass.sum() / weights.sum()
            rate = _regress(group.u, group.seen - 1.0 + self._missing, weights)[0]
            rate[0] += 1 - self._missing
            self._baseline = FAMILIES["binomial"].start(rate)
            self._trend, self.sd = _regress(group.u, group.y, mass)

    def fill(self, theta: Array, alpha: float, separate: bool) -> None:
        """Write into theta, whose class shares are set; ``separate`` unmixes the mixed cell."""
        for k, (stratum, (beta, sd)) in enumerate(zip(self._group.strata, self._fits, strict=True)):
            if k and separate:
                pure = self._fits[0][0]
                beta = pure + (beta - pure) / max(
                    expit(-theta[self._group.strata[0].share[0]]), 0.2
                )
            mean = stratum.mean[: len(beta)]
            theta[mean] = self._family.start(beta)
            if stratum.scale != ABSENT:
                theta[stratum.scale] = np.log(sd)
            if self._group.u is not None:
                # Exact if respondents and nonrespondents are normal with one variance.
                theta[stratum.baseline] = self._baseline - alpha * self._trend
                theta[stratum.baseline[0]] += (alpha * self.sd) ** 2 / 2
                theta[mean[0]] -= alpha * self._missing * (sd**2 if self._family.has_scale else 1)
                theta[stratum.alpha] = alpha

"""The test that a group's odds reproduce its nonrespondents in subsets they were not fitted to."""

import numpy as np

from smcace.core.linalg import Array, add_outer, cross, gram, times
from smcace.core.tape import Variable
from smcace.inference.wald import zero_test
from smcace.missing.group import ResponseGroup

# A test needs this many nonrespondents for each subset.
_PER_SUBSET = 10


class BalanceTest:
    """The test at one alpha, on which all the sample's rows have this ``influence``."""

    def __init__(self, group: ResponseGroup, alpha: float, influence: Array) -> None:
        self._group, self._odds = group, group.odds(alpha)
        # The other rows count if they move alpha, as under the likelihood, or the odds.
        is_alone = np.count_nonzero(influence[group.rows]) == np.count_nonzero(influence)
        if is_alone and group.reach is group.rows:
            self._weights, self._sampling = Variable.weights(group.weights), group.sampling
            self._on_alpha = influence[group.rows]
        else:
            self._weights, self._sampling, self._on_alpha = group.w, group.data.sampling, influence

    def pvalue(self, dummies: Array) -> float:
        """Return the p-value for some subsets of the group's rows. NaN means there is no test."""
        group, terms = self._group, times(dummies, self._beyond_u(dummies))
        if not terms.size or np.count_nonzero(~group.seen) < _PER_SUBSET * terms.shape[1]:
            return np.nan
        alpha = Variable.free(self._odds.alpha)
        gaps = self._odds.gaps(terms, group.regression_on_v, self._weights, alpha)
        size = np.einsum("ij,ij", influence := gaps.influence, influence)
        add_outer(influence, self._on_alpha, gaps.slope[:, 0])
        return zero_test(gaps.values.ravel(), influence, self._sampling, size)

    def _beyond_u(self, dummies: Array) -> Array:
        """Return the combinations of the dummies whose residuals on u are orthonormal."""
        shares = self._group.weights / self._group.weights.sum()
        whole, on_u = gram(dummies, shares), cross(self._group.u, shares, dummies)
        variances, axes = np.linalg.eigh(whole - on_u.T @ on_u)
        kept = variances > 1e-10 * whole.trace()
        return axes[:, kept] / np.sqrt(variances[kept])

"""statsmodels' likelihood interface over a `Problem`, in the user's units."""

from typing import Any, NoReturn, TypeVar

import numpy as np
import pandas as pd
from statsmodels.base.model import GenericLikelihoodModel

from smcace.base.likelihood_results import SET_TO_ZERO, LikelihoodResults
from smcace.base.likelihood_study import LikelihoodStudy
from smcace.base.model import SelectionModel
from smcace.core.linalg import Array, Mask
from smcace.estimators.likelihood import stated_alphas
from smcace.inputs.frames import listing
from smcace.likelihood.profile import profile_likelihood
from smcace.report import fits
from smcace.report.profile import ProfileLikelihood

AnyLikelihood = TypeVar("AnyLikelihood", bound=LikelihoodStudy)
AnyResults = TypeVar("AnyResults", bound=LikelihoodResults)


class LikelihoodModel(SelectionModel[AnyLikelihood], GenericLikelihoodModel):
    """A model with a selection likelihood."""

    def _setup(self, study: AnyLikelihood) -> None:
        sample = study.sample
        y, x = sample.y, sample.designs["formula"].values
        if len(y):
            GenericLikelihoodModel.__init__(self, y, x, missing="none", hasconst=True)
        else:
            self.endog = self.exog = None
        super()._setup(study)
        free = [name for name, value in self._study.parameters().items() if value is None]
        self.data.xnames = self.data.param_names = free
        self.nparams = self.df_model = len(free)
        self.df_resid = sample.nobs - len(free)

    def initialize(self) -> None:
        """Do nothing; a model is complete once built, and never changes."""

    def expandparams(self, params: Any) -> Array:
        """Return all parameters: the free ones as given, and the fixed alphas in their places."""
        values, names = self._study.parameters(), self.exog_names
        if isinstance(params, pd.Series) and params.index.isin(list(values)).any():
            return self._by_name(params)
        params = np.asarray(params, float)
        if params.shape != (len(names),):
            raise ValueError(f"params needs {len(names)} values, for {', '.join(names)}.")
        values |= dict(zip(names, params, strict=True))
        return np.array([value or 0.0 for value in values.values()])

    def _by_name(self, params: pd.Series) -> Array:
        values = self._study.parameters()
        odd = ~params.index.isin(list(values)) | params.index.duplicated()
        if strays := params.index[odd].tolist():
            raise ValueError(f"params has unknown or repeated names: {listing(strays)}.")
        # A fit leaves out an alpha that it set to zero, and says so in its model and its params.
        zeros = {*values}.difference(self.exog_names).union(params.attrs.get(SET_TO_ZERO, ()))
        given = dict.fromkeys(zeros, 0.0) | params.to_dict()
        if absent := [name for name in self.exog_names if name not in given]:
            raise ValueError(f"params has no value for {listing(absent)}. Give every parameter.")
        for name, fixed in values.items():
            if fixed is not None and params.get(name, fixed) != fixed:
                raise ValueError(
                    f"This model fixes {name} at {fixed:g}, so leave it out of params."
                )
        return np.array([given[k] if v is None else v for k, v in values.items()], float)

    def reduceparams(self, params: Any) -> Array:
        """Return the free parameters out of all of them."""
        return np.asarray(params, float)[self._free]

    @property
    def _free(self) -> Mask:
        return np.isin(list(self._study.parameters()), self.exog_names)

    def _checked(self, params: Any) -> Array:
        raw = self.expandparams(params)
        if not (np.isfinite(raw).all() and (raw[self._study.problem.layout.scales] > 0).all()):
            raise ValueError("params must be finite, and each sigma2 positive.")
        return raw

    def _theta(self, params: Any) -> Array:
        return self._study.problem.layout.theta(self._checked(params))

    @staticmethod
    def _announced(results: AnyResults, disp: bool) -> AnyResults:
        """Return a fit's results, and print how the search ended if that was asked for."""
        if disp:
            print(fits.SEARCH.format(**results.mle_retvals))
        return results

    def profile_likelihood(self, *, level: float = 0.95) -> ProfileLikelihood:
        """
        Profile the likelihood in each free alpha.

        Parameters
        ----------
        level : float
            The coverage of the likelihood-ratio intervals.

        Returns
        -------
        ProfileLikelihood
            With every mode and, without weights or clusters, the intervals.

        Examples
        --------
        >>> people = smcace.datasets.simulate_attrition(rng=0).query("d == 1")
        >>> model = smcace.NonignorableRegression.from_formula("y ~ x1 + x2", people, shadow="x2")
        >>> len(model.profile_likelihood().modes)
        1
        """
        alphas, valid = stated_alphas(self._study.require_strata()), self._study.sample.is_simple
        frame, intervals = profile_likelihood(self._study.problem, alphas, level if valid else None)
        return ProfileLikelihood(frame, intervals, level)

    def _to_raw(self, theta: Array) -> Array:
        """The derivative of theta in the free raw parameters."""
        return np.linalg.inv(self._study.problem.layout.jacobian(theta))[:, self._free]

    def loglike(self, params: Any) -> float:
        """Return the log-likelihood, with the weights scaled to mean 1."""
        return self._study.strata.loglike(self._checked(params))

    def nloglike(self, params: Any) -> float:
        """Return minus the log-likelihood."""
        return -self.loglike(params)

    def loglikeobs(self, params: Any) -> Array:
        """Return each row's weighted log-likelihood, in the order of the data."""
        values = self._study.problem.likelihood.row_values(self._theta(params))
        return values - self._study.sample.weights * self._study.sample.seen * np.log(
            self._study.problem.layout.spread
        )

    def score(self, params: Any) -> Array:
        """Return the analytic gradient of the log-likelihood."""
        theta = self._theta(params)
        return self._study.problem.likelihood(theta, 1)[1] @ self._to_raw(theta)

    def score_obs(self, params: Any) -> Array:
        """Return each row's weighted score."""
        theta = self._theta(params)
        scores = np.empty((self.nobs, len(theta)))
        for rows, block in self._study.problem.likelihood.row_scores(theta):
            scores[rows] = block
        return scores @ self._to_raw(theta)

    def hessian(self, params: Any) -> Array:
        """Return the analytic Hessian of the log-likelihood."""
        theta, scales = self._theta(params), self._study.problem.layout.scales
        _, score, hessian = self._study.problem.likelihood(theta, 2)
        # Log sigma is itself curved in sigma2.
        hessian[scales, scales] -= 2 * score[scales]
        change = self._to_raw(theta)
        return change.T @ hessian @ change

    def information(self, params: Any) -> Array:
        """Return the observed information, which is minus the Hessian."""
        return -self.hessian(params)

    def hessian_factor(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not available, because the model has several linear predictors."""
        raise NotImplementedError("The model has several linear predictors; use hessian.")

"""statsmodels' likelihood interface over a `Problem`, in the user's units."""

from collections import Counter
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from statsmodels.base.model import GenericLikelihoodModel

from smcace.base.fitting import Fit
from smcace.base.model import Model, Plan
from smcace.base.results import Results
from smcace.core.linalg import Array
from smcace.core.problem import Problem
from smcace.errors import DataError, NotAvailableError
from smcace.inputs.frames import listing
from smcace.inputs.study import Study
from smcace.report.profile import ProfileLikelihood

_SET_TO_ZERO = "set to zero"


def unique_names(names: list[str]) -> list[str]:
    """Refuse a user's column that is named like a parameter, such as alpha."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        term = repeated[0].partition(".")[2]
        raise DataError(f"The column name {term!r} is taken by a parameter. Rename the column.")
    return names


class LikelihoodModel(Model[Plan], GenericLikelihoodModel):
    """A model with a selection likelihood. Subclasses give the parameters and the problem."""

    def _parameters(self) -> dict[str, float | None]:
        """Return every parameter's name in order, with its value if that is fixed."""
        raise NotImplementedError

    @property
    def _problem(self) -> Problem:
        raise NotImplementedError

    def _setup(self, study: Study, plan: Plan) -> None:
        y, x = study.y, study.designs["formula"].values
        if len(y):
            GenericLikelihoodModel.__init__(self, y, x, missing="none", hasconst=True)
        else:
            self.endog = self.exog = None
        super()._setup(study, plan)
        free = [name for name, value in self._parameters().items() if value is None]
        self.data.xnames = self.data.param_names = free
        self.nparams = self.df_model = len(free)
        self.df_resid = study.nobs - len(free)

    def initialize(self) -> None:
        """Do nothing; a model is complete once built, and never changes."""

    def expandparams(self, params: Any) -> Array:
        """Return all parameters: the free ones as given, and the fixed alphas in their places."""
        values, names = self._parameters(), self.exog_names
        if isinstance(params, pd.Series) and params.index.isin(list(values)).any():
            return self._by_name(params)
        params = np.asarray(params, float)
        if params.shape != (len(names),):
            raise ValueError(f"params needs {len(names)} values, for {', '.join(names)}.")
        values |= dict(zip(names, params, strict=True))
        return np.array([value or 0.0 for value in values.values()])

    def _by_name(self, params: pd.Series) -> Array:
        values = self._parameters()
        odd = ~params.index.isin(list(values)) | params.index.duplicated()
        if strays := params.index[odd].tolist():
            raise ValueError(f"params has unknown or repeated names: {listing(strays)}.")
        # A fit leaves out an alpha that it set to zero, and says so in its model and its params.
        zeros = {*values}.difference(self.exog_names).union(params.attrs.get(_SET_TO_ZERO, ()))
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
    def _free(self) -> Any:
        return np.isin(list(self._parameters()), self.exog_names)

    def _theta(self, params: Any) -> Array:
        raw, layout = self.expandparams(params), self._problem.layout
        if not (np.isfinite(raw).all() and (raw[layout.scales] > 0).all()):
            raise ValueError("params must be finite, and each sigma2 positive.")
        return layout.theta(raw)

    def _start_from(self, start_params: Any) -> Array | None:
        return None if start_params is None else self._theta(start_params)

    def _named(self, params: Any) -> dict[str, float]:
        return dict(zip(self._parameters(), self.expandparams(params).tolist(), strict=True))

    def _to_raw(self, theta: Array) -> Array:
        """The derivative of theta in the free raw parameters."""
        return np.linalg.inv(self._problem.layout.jacobian(theta))[:, self._free]

    def _likelihood_extras(self, fit: Fit, disp: bool) -> dict[str, Any]:
        """Return what `LikelihoodResults` needs beyond the solution."""
        if disp:
            print(
                "Likelihood search: {message}, after {iterations} iterations.".format(
                    **fit.extras["retvals"]
                )
            )
        layout, llf = self._problem.layout, np.nan
        if fit.params and np.isfinite(fit.params.values).all():
            llf = self._labelled(fit.params.names).loglike(fit.params.values)
        terms = dict(zip(layout.names, layout.terms, strict=True))
        return {"llf": llf, "terms": terms, "is_simple": self._study.is_simple}

    def loglike(self, params: Any) -> float:
        """Return the log-likelihood, with the weights scaled to mean 1."""
        problem = self._problem
        return problem.likelihood(self._theta(params), 1)[0] - problem.jacobian_term(
            problem.weights
        )

    def nloglike(self, params: Any) -> float:
        """Return minus the log-likelihood."""
        return -self.loglike(params)

    def loglikeobs(self, params: Any) -> Array:
        """Return each row's weighted log-likelihood, in the order of the data."""
        values = self._problem.likelihood.row_values(self._theta(params))
        return values - self._study.weights * self._study.seen * np.log(self._problem.layout.spread)

    def score(self, params: Any) -> Array:
        """Return the analytic gradient of the log-likelihood."""
        theta = self._theta(params)
        return self._problem.likelihood(theta, 1)[1] @ self._to_raw(theta)

    def score_obs(self, params: Any) -> Array:
        """Return each row's weighted score."""
        theta = self._theta(params)
        scores = np.empty((self.nobs, len(theta)))
        for rows, own in self._problem.likelihood.row_scores(theta):
            scores[rows] = own
        return scores @ self._to_raw(theta)

    def hessian(self, params: Any) -> Array:
        """Return the analytic Hessian of the log-likelihood."""
        theta, scales = self._theta(params), self._problem.layout.scales
        _, score, hessian = self._problem.likelihood(theta, 2)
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


class LikelihoodResults(Results):
    """Results of a model with a selection likelihood."""

    @property
    def params(self) -> pd.Series:
        """The free parameters."""
        params = super().params
        if zeros := [alpha.name for alpha in self._fit.alphas if alpha.source == "negligible"]:
            params.attrs[_SET_TO_ZERO] = zeros
        return params

    @property
    def llf(self) -> float:
        """The log-likelihood at ``params``, with the weights scaled to mean 1."""
        self._inference  # noqa: B018 (raises if there are no parameters)
        return float(self._fit.extras["llf"])

    @property
    def mle_retvals(self) -> dict[str, Any]:
        """How the likelihood search ended: converged, iterations, message and every mode."""
        return dict(self._fit.extras["retvals"])

    @property
    def df_model(self) -> int:
        """The number of free parameters."""
        return len(self._inference.names)

    @property
    def df_resid(self) -> int:
        """Rows less free parameters."""
        return self.nobs - self.df_model

    @property
    def aic(self) -> float:
        """Akaike's criterion; withheld with weights or clusters, where it is not valid."""
        return self._penalised("aic", 2.0)

    @property
    def bic(self) -> float:
        """Schwarz's criterion; withheld like `aic`."""
        return self._penalised("bic", float(np.log(self.nobs)))

    def profile_likelihood(self, *, level: float = 0.95) -> ProfileLikelihood:
        """Profile the likelihood in each free alpha, as the model's method of this name does."""
        return self.model.profile_likelihood(level=level)

    def _penalised(self, name: str, price: float) -> float:
        if not self._fit.extras["is_simple"]:
            raise NotAvailableError(
                f"{name} is not valid with weights, clusters or sampling strata. Compare models "
                "with wald_test."
            )
        return price * self.df_model - 2 * self.llf

    def _terms(self) -> list[str]:
        return [self._fit.extras["terms"][name] for name in self._inference.names]

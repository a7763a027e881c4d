"""statsmodels' likelihood interface over a `Problem`, in the user's units."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, NoReturn

import numpy as np
import pandas as pd
from statsmodels.base.model import GenericLikelihoodModel

from smcace.analyses.imputation import imputations
from smcace.analyses.surfaces import LikelihoodSurface
from smcace.base.results import Results
from smcace.base.selection_model import SelectionModel
from smcace.core.limits import MAX_IMPUTATIONS, check_count
from smcace.core.linalg import Array
from smcace.core.threads import one_thread
from smcace.errors import IdentificationError, NotAvailableError, check_choice
from smcace.estimators.fit import Fit, Parameters
from smcace.estimators.likelihood import parameters_at_fitted_alphas, stated_alphas
from smcace.findings import Search, first
from smcace.inference.bootstrap import Seed
from smcace.inputs.frames import listing
from smcace.inputs.sample import Sample
from smcace.likelihood.prediction import Predictor
from smcace.likelihood.problem import Problem
from smcace.likelihood.profile import profile_likelihood
from smcace.likelihood.strata import Strata
from smcace.missing.specification import Specification
from smcace.report import fits, wording
from smcace.report.profile import ProfileLikelihood
from smcace.report.sensitivity import Sensitivity

_SET_TO_ZERO = "set to zero"


class LikelihoodModel(SelectionModel, GenericLikelihoodModel):
    """A model with a selection likelihood. Subclasses give its strata and their predictions."""

    _PREDICTOR: ClassVar[type[Predictor]] = Predictor

    @cached_property
    def _strata(self) -> Strata:
        raise NotImplementedError

    @property
    def _problem(self) -> Problem:
        return self._strata.problem

    def _require_strata(self, estimator: str = "ml") -> Strata:
        if obstacle := self._strata.obstacle:
            raise IdentificationError(
                f'estimator="{estimator}" cannot fit the strata: {wording.obstacle(obstacle)}. Use '
                "the default estimator, or move terms from the formula to controls= if a cell is "
                "thin."
            )
        return self._strata

    def _parameters(self) -> dict[str, float | None]:
        """Return every parameter's name in order, with its value if that is fixed."""
        fixed = {alpha.name: alpha.value for alpha in self._spec.alphas if not alpha.is_free}
        return {name: fixed.get(name) for name in self._spec.parameters()}

    def _setup(self, sample: Sample, spec: Specification) -> None:
        y, x = sample.y, sample.designs["formula"].values
        if len(y):
            GenericLikelihoodModel.__init__(self, y, x, missing="none", hasconst=True)
        else:
            self.endog = self.exog = None
        super()._setup(sample, spec)
        free = [name for name, value in self._parameters().items() if value is None]
        self.data.xnames = self.data.param_names = free
        self.nparams = self.df_model = len(free)
        self.df_resid = sample.nobs - len(free)

    def initialize(self) -> None:
        """
        Do nothing; a model is complete once built, and never changes.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> model = smcace.NonignorableRegression.from_formula("y ~ u", survey, fixed_alpha=0.5)
        >>> model.initialize()
        """

    def expandparams(self, params: Any) -> Array:
        """
        Return all parameters: the free ones as given, and the fixed alphas in their places.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> model = smcace.NonignorableRegression.from_formula("y ~ u", survey, fixed_alpha=0.5)
        >>> params = model.fit().params
        >>> len(params), len(model.expandparams(params))
        (5, 6)
        """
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
        """
        Return the free parameters out of all of them.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> model = smcace.NonignorableRegression.from_formula("y ~ u", survey, fixed_alpha=0.5)
        >>> params = model.fit().params
        >>> np.allclose(model.reduceparams(model.expandparams(params)), params)
        True
        """
        return np.asarray(params, float)[self._free]

    @property
    def _free(self) -> Any:
        return np.isin(list(self._parameters()), self.exog_names)

    def _checked(self, params: Any) -> Array:
        raw = self.expandparams(params)
        if not (np.isfinite(raw).all() and (raw[self._problem.layout.scales] > 0).all()):
            raise ValueError("params must be finite, and each sigma2 positive.")
        return raw

    def _theta(self, params: Any) -> Array:
        return self._problem.layout.theta(self._checked(params))

    def _predictor(self, params: Any, rows: pd.DataFrame | None) -> Any:
        named = dict(zip(self._parameters(), self.expandparams(params).tolist(), strict=True))
        return self._PREDICTOR(self._sample, self._spec, named, rows)

    def _targets(self) -> list[str]:
        alphas = [alpha.name for alpha in self._spec.alphas]
        return super()._targets() + [name for name in self._parameters() if name not in alphas]

    def _surface(self, target: str) -> LikelihoodSurface:
        return LikelihoodSurface(self._require_strata(), self._target(target))

    def _vary(
        self,
        grids: Sequence[Any],
        fit: Fit | None,
        scale: str,
        target: str,
        level: float,
        estimator: str,
        transform: Callable[[Array], Any] | None,
        direct_effect: float = 0.0,
        by: str | None = None,
    ) -> Sensitivity:
        """Vary the alphas under completed outcomes, unless only the likelihood has the target."""
        check_choice("estimator", estimator, ("robust", "ml"))
        if np.ndim(direct_effect) or not np.isfinite(direct_effect):
            raise ValueError(f"direct_effect must be one finite number; got {direct_effect!r}.")
        options: dict[str, Any] = {"bandwidth": fit.settings.bandwidth if fit else None, "by": by}
        if estimator == "robust" and self._target(target) in self._default.targets:
            options |= {"transform": transform, "direct_effect": direct_effect}
        elif transform or direct_effect or scale in ("delta", "takers") or by == "assignment":
            raise ValueError(
                'transform, direct_effect, scale="delta" and by="assignment" go with '
                'estimator="robust" and its effects, not with the likelihood or its parameters.'
            )
        else:
            options["likelihood"] = self._surface(target)
        return self._sensitivity(grids, fit, scale, target, level, **options)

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
        alphas, valid = stated_alphas(self._require_strata()), self._sample.is_simple
        frame, intervals = profile_likelihood(self._problem, alphas, level if valid else None)
        return ProfileLikelihood(frame, intervals, level)

    def _to_raw(self, theta: Array) -> Array:
        """The derivative of theta in the free raw parameters."""
        return np.linalg.inv(self._problem.layout.jacobian(theta))[:, self._free]

    def loglike(self, params: Any) -> float:
        """
        Return the log-likelihood, with the weights scaled to mean 1.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> model = smcace.NonignorableRegression.from_formula("y ~ u", survey, fixed_alpha=0.5)
        >>> params = model.fit().params
        >>> round(model.loglike(params))
        -470
        """
        return self._strata.loglike(self._checked(params))

    def nloglike(self, params: Any) -> float:
        """
        Return minus the log-likelihood.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> model = smcace.NonignorableRegression.from_formula("y ~ u", survey, fixed_alpha=0.5)
        >>> params = model.fit().params
        >>> round(model.nloglike(params))
        470
        """
        return -self.loglike(params)

    def loglikeobs(self, params: Any) -> Array:
        """
        Return each row's weighted log-likelihood, in the order of the data.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> model = smcace.NonignorableRegression.from_formula("y ~ u", survey, fixed_alpha=0.5)
        >>> params = model.fit().params
        >>> np.allclose(model.loglikeobs(params).sum(), model.loglike(params))
        True
        """
        values = self._problem.likelihood.row_values(self._theta(params))
        return values - self._sample.weights * self._sample.seen * np.log(
            self._problem.layout.spread
        )

    def score(self, params: Any) -> Array:
        """
        Return the analytic gradient of the log-likelihood.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> model = smcace.NonignorableRegression.from_formula("y ~ u", survey, fixed_alpha=0.5)
        >>> params = model.fit().params
        >>> model.score(params).shape
        (5,)
        """
        theta = self._theta(params)
        return self._problem.likelihood(theta, 1)[1] @ self._to_raw(theta)

    def score_obs(self, params: Any) -> Array:
        """
        Return each row's weighted score.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> model = smcace.NonignorableRegression.from_formula("y ~ u", survey, fixed_alpha=0.5)
        >>> params = model.fit().params
        >>> model.score_obs(params).shape
        (300, 5)
        """
        theta = self._theta(params)
        scores = np.empty((self.nobs, len(theta)))
        for rows, own in self._problem.likelihood.row_scores(theta):
            scores[rows] = own
        return scores @ self._to_raw(theta)

    def hessian(self, params: Any) -> Array:
        """
        Return the analytic Hessian of the log-likelihood.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> model = smcace.NonignorableRegression.from_formula("y ~ u", survey, fixed_alpha=0.5)
        >>> params = model.fit().params
        >>> model.hessian(params).shape
        (5, 5)
        """
        theta, scales = self._theta(params), self._problem.layout.scales
        _, score, hessian = self._problem.likelihood(theta, 2)
        # Log sigma is itself curved in sigma2.
        hessian[scales, scales] -= 2 * score[scales]
        change = self._to_raw(theta)
        return change.T @ hessian @ change

    def information(self, params: Any) -> Array:
        """
        Return the observed information, which is minus the Hessian.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> model = smcace.NonignorableRegression.from_formula("y ~ u", survey, fixed_alpha=0.5)
        >>> params = model.fit().params
        >>> np.allclose(model.information(params), -model.hessian(params))
        True
        """
        return -self.hessian(params)

    def hessian_factor(self, *args: Any, **kwargs: Any) -> NoReturn:
        """
        Not available, because the model has several linear predictors.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> model = smcace.NonignorableRegression.from_formula("y ~ u", survey, fixed_alpha=0.5)
        >>> model.hessian_factor()
        Traceback (most recent call last):
        NotImplementedError: The model has several linear predictors; use hessian.
        """
        raise NotImplementedError("The model has several linear predictors; use hessian.")


class LikelihoodResults(Results):
    """
    Results of a model with a selection likelihood.

    The default estimator's effects do not need the likelihood. It is maximised when ``params``,
    ``llf``, ``predict`` or the summary first asks for it, and before rows are removed or saved.

    Examples
    --------
    >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
    >>> res = smcace.NonignorableRegression.from_formula("y ~ u", survey, fixed_alpha=0.5).fit()
    >>> res.model.loglike(res.params) == res.llf
    True
    """

    def _parameter_names(self, model: Any) -> list[str]:
        if self._fit.params:
            return list(self._fit.params.names)
        fit = self._fit
        hidden = [alpha.name for alpha in fit.alphas if fit.has_answer and not alpha.estimated]
        return [name for name in model.exog_names if name not in hidden]

    def _fit_parameters(self) -> Parameters:
        return parameters_at_fitted_alphas(self.model._strata, self._fit, self.model._sample)

    def _whole_fit(self) -> Fit:
        if self._fit.parameters is None:
            with one_thread():
                found = self._fit_parameters()
            self._fit = replace(self._fit, parameters=found)
            self._take_model(self.model)
            if self._fit.has_answer:
                fits.warn_of_parameters(found)
        return self._fit

    def _response_weights(self) -> Array:
        if self._fit.settings.estimator == "robust":
            return super()._response_weights()
        sample, predictor = self.model._sample, self.model._predictor(self.params, None)
        weights = sample.seen.astype(float)
        for k in self.model._spec.incomplete:
            rows, (alpha, baseline) = self.model._common.groups[k].rows, predictor.response(k)
            index = (alpha * np.nan_to_num(sample.y) + baseline)[rows]
            weights[rows] *= np.exp(
                -np.where(sample.seen[rows], predictor.link.log_cdf(index)[0], 0)
            )
        return weights

    def _announce(self, disp: bool) -> None:
        fits.warn_of_fit(self._fit)
        if disp:
            print(fits.SEARCH.format(**self.mle_retvals))

    @property
    def params(self) -> pd.Series:
        """The free parameters."""
        params = super().params
        free = (alpha.name for alpha in self.model._spec.alphas if alpha.is_free)
        if zeros := [name for name in free if name not in params.index]:
            params.attrs[_SET_TO_ZERO] = zeros
        return params

    @property
    def llf(self) -> float:
        """The log-likelihood at ``params``, with the weights scaled to mean 1."""
        return float(self._parameters.llf)

    @property
    def mle_retvals(self) -> dict[str, Any]:
        """How the likelihood search ended: converged, iterations, message and every mode."""
        parameters = self._whole_fit().parameters or Parameters(None)
        search = first(Search, parameters.findings) or Search("", 0)
        cause = "".join(map(wording.obstacle, parameters.findings))
        return {
            "converged": not cause,
            "iterations": search.iterations,
            "message": cause or "converged",
            "modes": [{"llf": llf, "alpha": alphas} for llf, alphas in search.modes],
        }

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
        """
        Profile the likelihood in each free alpha, as the model's method of this name does.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> model = smcace.NonignorableRegression.from_formula("y ~ u + s", survey, shadow="s")
        >>> len(model.fit(cov_type="sandwich").profile_likelihood().modes)
        1
        """
        return self.model.profile_likelihood(level=level)

    def impute(self, m: int = 20, *, rng: Seed = None) -> list[pd.DataFrame]:
        """
        Return completed copies of the frame, for analyses that this library does not offer.

        Each nonrespondent gets the outcome of a respondent with a similar prediction, chosen by
        the fitted odds of nonresponse, so only observed values are drawn. The copies reflect the
        error of alpha or else the allowance, and the weights and the clusters. Pool analyses of
        them by Rubin's rules.

        Parameters
        ----------
        m : int
            The number of copies, up to 10,000.
        rng : int or Generator, optional

        Returns
        -------
        list of DataFrame
            The outcome's column is filled in, as 0/1 if it is binary. A transformed outcome gets
            a new column named after the transform, such as ``"np.log1p(earnings)"``. Rows that
            the fit did not use stay as they were.

        Examples
        --------
        >>> people = smcace.datasets.simulate_attrition(rng=0).query("d == 1")
        >>> res = smcace.NonignorableRegression.from_formula("y ~ x1", people, fixed_alpha=1).fit()
        >>> int(res.impute(2, rng=0)[0].y.isna().sum())
        0
        """
        check_count("m, the number of completed frames,", m, 1, MAX_IMPUTATIONS)
        sample, generator = self.model._sample.require_data(), np.random.default_rng(rng)
        if (feature := self.model._spec.beyond_imputation) or sample.sampling.crossed:
            raise NotAvailableError(
                f"impute does not take {feature or 'clusters in two dimensions'}. For a linear "
                "analysis of the completed outcomes, use nonignorable_iv."
            )
        if self._advice or not self.converged:
            raise IdentificationError(
                self._advice or "Imputing needs a fit that converged; see the summary."
            )
        with one_thread():
            return list(imputations(sample, self._completion, self._fit, m, generator))

    def _penalised(self, name: str, price: float) -> float:
        if not self.model._sample.is_simple:
            raise NotAvailableError(
                f"{name} is not valid with weights, clusters or sampling strata. Compare models "
                "with wald_test."
            )
        return price * self.df_model - 2 * self.llf

    def _terms(self) -> list[str]:
        terms = self.model._spec.parameters()
        return [terms[name] for name in self._inference.names]

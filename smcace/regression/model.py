"""The one-population selection model as users build and fit it."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from smcace.base.fitting import Settings, infer
from smcace.base.likelihood_model import LikelihoodModel, unique_names
from smcace.base.maximum import allowed
from smcace.base.profiles import LikelihoodSurface, axis_of, profile_likelihood
from smcace.base.results import unidentified_figures
from smcace.core.bootstrap import Seed
from smcace.core.families import FAMILIES
from smcace.core.linalg import Array
from smcace.core.links import LINKS
from smcace.core.parallel import one_thread
from smcace.core.problem import Problem
from smcace.errors import DataError, check_choice
from smcace.inputs.arrays import read_arrays
from smcace.inputs.coding import family_of
from smcace.inputs.reading import read_frame
from smcace.inputs.response import (
    alpha_rule,
    check_excluded,
    less_shadow,
    shadow_terms,
    warn_if_complete,
)
from smcace.inputs.study import Study
from smcace.inputs.syntax import caller_scope
from smcace.regression.estimation import ALPHA, Regression, RegressionPlan
from smcace.regression.results import RegressionResults
from smcace.report.cautions import NotConverged
from smcace.report.profile import ProfileLikelihood
from smcace.report.sensitivity import Sensitivity
from smcace.storage.recipes import recorded

# A probit coefficient times this is about the logit's.
_LOG_ODDS = {"logit": 1.0, "probit": 1.7}


class NonignorableRegression(LikelihoodModel[RegressionPlan]):
    """
    A regression whose outcome is seen with chance ``F(alpha * y + phi'u)``, by maximum likelihood.

    Alpha is estimated if ``shadow`` names a term with F >= 10. Otherwise the results give a range,
    unless the fit is asked to read alpha from the outcome's normal shape. With the probit link,
    and every outcome term in u, this is Heckman's model. `from_formula` describes the options.

    Parameters
    ----------
    endog : array_like
        The outcome, with NaN for nonresponse.
    exog : array_like
        The outcome's terms, with a column of ones.
    exog_selection, shadow, weights, cluster, sampling_strata : array_like, optional
    alpha_sign, fixed_alpha, family, link
        As in `from_formula`.

    Examples
    --------
    >>> people = smcace.datasets.simulate_attrition(rng=0).query("d == 1")
    >>> model = smcace.NonignorableRegression.from_formula("y ~ x1 + x2", people, shadow="x2")
    >>> res = model.fit(cov_type="sandwich")
    >>> bool(res.mean.params["mean"] < people.y.mean())
    True
    """

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        exog_selection: Any = None,
        shadow: Any = None,
        alpha_sign: Literal["positive", "negative"] | None = None,
        fixed_alpha: float | None = None,
        family: Literal["normal", "binomial"] | None = None,
        link: Literal["logit", "probit"] = "logit",
        weights: Any = None,
        cluster: Any = None,
        sampling_strata: Any = None,
    ) -> None:
        design = {"weights": weights, "cluster": cluster, "sampling_strata": sampling_strata}
        matrices = {"selection": exog_selection, "shadow": shadow}
        study = read_arrays(endog, exog, matrices=matrices, **design)
        self._setup(study, _plan(study, family, link, fixed_alpha, alpha_sign))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        selection: str | None = None,
        shadow: str | list[str] | None = None,
        alpha_sign: Literal["positive", "negative"] | None = None,
        fixed_alpha: float | None = None,
        family: Literal["normal", "binomial"] | None = None,
        link: Literal["logit", "probit"] = "logit",
        weights: str | None = None,
        cluster: str | None = None,
        sampling_strata: str | None = None,
        missing: Literal["drop", "raise", "indicator"] = "drop",
        subset: Any = None,
        eval_env: Any = None,
        engine: Literal["patsy", "formulaic"] = "patsy",
    ) -> Self:
        """
        Build the model from a frame. Rows with a missing outcome are data, and are kept.

        Parameters
        ----------
        formula : str
        data : DataFrame
        selection : str, optional
            The terms u; by default the outcome's terms, less ``shadow``.
        shadow : str, optional
            Terms of the formula that, given the outcome, do not predict response.
        link : {"logit", "probit"}
            The function F.
        alpha_sign, fixed_alpha, family, weights, cluster, sampling_strata
            As in `NonignorableCACE.from_formula`, with single values in place of pairs.
        missing, subset, eval_env, engine
            Likewise.

        Returns
        -------
        NonignorableRegression
        """
        study = read_frame(
            formula,
            data,
            caller_scope(eval_env),
            sides={"selection": selection, "shadow": shadow},
            missing=missing,
            subset=subset,
            engine=engine,
            weights=weights,
            cluster=cluster,
            sampling_strata=sampling_strata,
        )
        return cls._restore(study=study, plan=_plan(study, family, link, fixed_alpha, alpha_sign))

    @cached_property
    def _regression(self) -> Regression:
        return Regression(self._study, self._plan)

    @property
    def _problem(self) -> Problem:
        return self._regression.problem

    def _parameters(self) -> dict[str, float | None]:
        names = unique_names(self._plan.parameters())
        return {name: self._plan.fixed if name == ALPHA else None for name in names}

    def fit(
        self,
        start_params: Any = None,
        *,
        estimator: Literal["ml"] | None = None,
        cov_type: Literal["nonrobust", "sandwich", "bootstrap", "HC0", "cluster"] | None = None,
        n_boot: int = 999,
        rng: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
        maxiter: int = 200,
        disp: bool = False,
    ) -> RegressionResults:
        """
        Maximise the likelihood from several starts.

        Parameters
        ----------
        estimator : "ml", optional
            Without a strong shadow variable, read alpha from the outcome's normal shape, which
            mild skew biases. The probit link with ``alpha_sign`` does so too.
        start_params, cov_type, n_boot, rng, n_jobs, progress, maxiter, disp
            As in `NonignorableCACE.fit`.

        Returns
        -------
        RegressionResults
        """
        check_choice("estimator", estimator, (None, "ml"))
        settings = Settings(cov_type, n_boot, rng, n_jobs, progress, maxiter)
        settings = settings.checked(self._study, is_likelihood=True)
        with one_thread():
            solution = self._regression.fit(estimator, maxiter, self._start_from(start_params))
            fit = infer(solution, "ml", self._study, settings)
            extras = self._likelihood_extras(fit, disp)
            extras |= unidentified_figures(self.sensitivity()) if fit.advice else {}
        return RegressionResults(self, replace(fit, extras=fit.extras | extras))

    def _predictors(self, params: dict[str, float], data: Any) -> tuple[Array, Array]:
        """Return x'beta and phi'u."""

        def linear(block: str) -> Array:
            names = tuple(column.name for column in getattr(self._plan, block)) or ("Intercept",)
            return self._study.matrix(data, names) @ [params.get(f"{block}.{n}", 0) for n in names]

        return linear("outcome"), linear("selection")

    def predict(
        self, params: Any, exog: Any = None, *, which: Literal["mean", "response"] = "mean"
    ) -> pd.Series:
        """
        Predict the outcome's mean, or the chance of response, given the covariates.

        Parameters
        ----------
        params : array_like
        exog : DataFrame, optional
            New rows; by default the model's own.
        which : {"mean", "response"}
        """
        check_choice("which", which, ("mean", "response"))
        named, rows = self._named(params), self._study.new_rows(exog)
        family, (index, baseline) = FAMILIES[self._plan.family], self._predictors(named, rows)
        values = family.mean(index)[0] if which == "mean" else 1 + 0 * index
        if which == "response" and self._plan.selection:
            log_scale = np.log([[named.get("outcome.sigma2", 1.0)]]) / 2
            own = index[None], log_scale, np.array([[named[ALPHA]]]), baseline[None]
            values = -np.expm1(family.nonresponse(*own, LINKS[self._plan.link], 1).value[0])
        return pd.Series(values, self._study.index(rows), name=which)

    @recorded
    def sensitivity(
        self,
        alpha: Any = None,
        *,
        scale: Literal["sd", "raw"] = "sd",
        target: str = "mean",
        level: float = 0.95,
    ) -> Sensitivity:
        """
        Refit over a grid of fixed alphas.

        Parameters
        ----------
        alpha : float or array_like, optional
            Up to 100,000 points; by default steps of 0.1 from -1 to 1 per SD, or the half of those
            that ``alpha_sign`` allows.
        scale : {"sd", "raw"}
        target : str
            "mean", or a parameter such as "outcome.x1".
        level : float

        Returns
        -------
        Sensitivity
            Its frame has the target in the column ``mean``.
        """
        return self._sensitivity(alpha, scale, target, level, None, self._plan.sign)

    def _sensitivity(
        self,
        alpha: Any,
        scale: str,
        target: str,
        level: float,
        fitted: Any,
        sign: int,
        failure: str = "",
    ) -> Sensitivity:
        own, factor = self._regression, _LOG_ODDS[self._plan.link]
        check_choice("target", target, ["mean", *(n for n in self._parameters() if n != ALPHA)])
        spread = own.candidate.spread
        note = "Alpha is on the probit scale; odds ratio, shortfall and ESS use 1.7 times it."
        return Sensitivity(
            LikelihoodSurface(own.problem, own, own.sampling, target),
            [axis_of("all rows", own.candidate.population, spread, spread, factor, sign)],
            [alpha],
            scale=scale,
            target=target,
            column="mean",
            outcome=self.endog_names,
            df=own.sampling.df,
            level=level,
            fitted=fitted,
            notes=[note] * (factor != 1),
            cautions=[NotConverged(failure, "fit")] if failure else [],
        )

    def profile_likelihood(self, *, level: float = 0.95) -> ProfileLikelihood:
        """Profile the likelihood in alpha, as `NonignorableCACE.profile_likelihood` does."""
        alphas, ranges = [self._regression.candidate.alpha()], [allowed(None, self._plan.sign)]
        return profile_likelihood(self._problem, alphas, ranges, self._study.is_simple, level)


def _plan(study: Study, family: str | None, link: str, fixed: Any, sign: Any) -> RegressionPlan:
    check_choice("link", link, LINKS)
    x, shadow = study.designs["formula"], study.designs.get("shadow")
    u = study.designs.get("selection") or less_shadow(x, shadow)
    if shadow:
        check_excluded(shadow, "selection", u)
        if unused := x.join(shadow).names[len(x.columns) :]:
            raise DataError(
                f"shadow: the likelihood learns from {unused[0]!r} only through the outcome "
                "model. Add it to the formula, or use ShadowMean."
            )
    missing = int(np.count_nonzero(~study.seen))
    family = family_of(study.y, study.outcome, family)
    fixed, sign = alpha_rule(fixed, sign)
    warn_if_complete(study, "NonignorableRegression")
    selection = u.columns if missing else ()
    named = shadow_terms(x, shadow).columns if shadow else x.columns[:1]
    return RegressionPlan(family, link, x.columns, selection, fixed, sign, missing, named)

"""The one-population selection model as users build and fit it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from smcace.base.likelihood_model import LikelihoodModel
from smcace.base.selection_model import one_group
from smcace.core.linalg import Array
from smcace.core.links import LINKS
from smcace.core.threads import one_thread
from smcace.errors import DataError, check_choice, warn
from smcace.estimands.estimand import Estimand
from smcace.estimands.regression import Coefficients, Mean
from smcace.estimators.fit import Settings
from smcace.estimators.likelihood import fit_one_population
from smcace.inference.bootstrap import Seed
from smcace.inputs.arrays import read_arrays
from smcace.inputs.design import Design, sources
from smcace.inputs.encoder import is_flag
from smcace.inputs.gaps import FOR_COEFFICIENTS, Missing
from smcace.inputs.reading import read_frame
from smcace.inputs.response import (
    check_excluded,
    less_shadow,
    shadow_terms,
    with_own_flags,
    with_proxies,
)
from smcace.inputs.sample import Sample
from smcace.inputs.scaling import ScaledSample
from smcace.inputs.syntax import caller_scope
from smcace.likelihood.plug_in import PlugInMean
from smcace.likelihood.strata import Strata
from smcace.missing.specification import USUAL_ALLOWANCE, Specification
from smcace.regression.results import RegressionResults
from smcace.report.alarms import warn_if_complete
from smcace.report.cautions import collapsed_odds
from smcace.report.sensitivity import Sensitivity
from smcace.storage.recipes import recorded


class NonignorableRegression(LikelihoodModel, kind="regression model"):
    """
    A regression whose outcome is seen with chance ``F(alpha * y + phi'u)``.

    Alpha is estimated from a ``shadow`` variable or a ``response_instrument`` with F >= 10.
    Otherwise it is taken as 0, and the errors include an allowance for that. The default completes
    the outcomes as the CACE model does, and assumes no law for them.
    The normal likelihood with the probit link, and every outcome term in u, is Heckman's model.
    `from_formula` describes the options.

    Parameters
    ----------
    endog : array_like
        The outcome, with NaN for nonresponse.
    exog : array_like
        The outcome's terms, with a column of ones.
    exog_selection, shadow, response_instrument : array_like, optional
    weights, cluster, sampling_strata : array_like, optional
    alpha_sign, fixed_alpha, allowance, transform, family, link
        As in `from_formula`.

    Examples
    --------
    >>> people = smcace.datasets.simulate_attrition(rng=0).query("d == 1")
    >>> model = smcace.NonignorableRegression.from_formula("y ~ x1 + x2", people, shadow="x2")
    >>> res = model.fit(cov_type="sandwich")
    >>> bool(res.mean.params["mean"] < people.y.mean())
    True
    """

    _HEADLINE = "mean"

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        exog_selection: Any = None,
        shadow: Any = None,
        response_instrument: Any = None,
        alpha_sign: Literal["positive", "negative"] | None = None,
        fixed_alpha: float | None = None,
        allowance: tuple[float, float] = USUAL_ALLOWANCE,
        transform: Callable[[Array], Any] | None = None,
        family: Literal["normal", "binomial"] | None = None,
        link: Literal["logit", "probit"] = "logit",
        weights: Any = None,
        cluster: Any = None,
        sampling_strata: Any = None,
    ) -> None:
        design = {"weights": weights, "cluster": cluster, "sampling_strata": sampling_strata}
        matrices = {
            "selection": exog_selection,
            "shadow": shadow,
            "response_instrument": response_instrument,
        }
        sample = read_arrays(endog, exog, matrices=matrices, **design)
        self._start(sample, link, family, fixed_alpha, alpha_sign, transform, allowance=allowance)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        selection: str | None = None,
        shadow: str | list[str] | None = None,
        response_instrument: str | list[str] | None = None,
        alpha_sign: Literal["positive", "negative"] | None = None,
        fixed_alpha: float | None = None,
        allowance: tuple[float, float] = USUAL_ALLOWANCE,
        transform: Callable[[Array], Any] | None = None,
        family: Literal["normal", "binomial"] | None = None,
        link: Literal["logit", "probit"] = "logit",
        weights: str | None = None,
        cluster: str | None = None,
        sampling_strata: str | None = None,
        missing: Missing = "auto",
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
            Terms that predict the outcome but, given it, not response.
        response_instrument : str, optional
            Terms that move response but not the outcome. They join u.
        link : {"logit", "probit"}
            The function F. The probit is fitted by maximum likelihood, and takes any variable in
            ``selection`` that the formula lacks as an instrument for response, as Heckman's does.
        allowance : pair of float
            As in `NonignorableCACE.from_formula`. There are no arms, so only its level counts.
        alpha_sign, fixed_alpha, transform, family, weights, cluster, sampling_strata
            As in `NonignorableCACE.from_formula`, with single values in place of pairs.
        missing, subset, eval_env, engine
            Likewise, but "auto" fills in only stray gaps in the formula's covariates.

        Returns
        -------
        NonignorableRegression

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> model = smcace.NonignorableRegression.from_formula("y ~ u + s", survey, shadow="s")
        >>> model.nobs
        300
        """
        sample = read_frame(
            formula,
            data,
            caller_scope(eval_env),
            sides={
                "selection": selection,
                "shadow": shadow,
                "response_instrument": response_instrument,
            },
            missing=missing,
            exact={"formula": FOR_COEFFICIENTS},
            subset=subset,
            engine=engine,
            weights=weights,
            cluster=cluster,
            sampling_strata=sampling_strata,
        )
        return cls._started(
            sample, link, family, fixed_alpha, alpha_sign, transform, allowance=allowance
        )

    def _specify(self, sample: Sample, *options: Any) -> Specification:
        link, *stated = options
        check_choice("link", link, LINKS)
        x, shadow = sample.designs["formula"], sample.designs.get("shadow")
        designs = {
            "outcome": with_own_flags(x),
            "selection": sample.designs.get("selection") or less_shadow(x, shadow),
        }
        if shadow:
            check_excluded(shadow, "selection", designs["selection"])
            designs["shadow"] = shadow_terms(x, shadow)
            designs["selection"] = with_proxies(designs["selection"], designs["shadow"], sample)
        _, fixed_alpha, *_ = stated
        if link == "probit" and fixed_alpha is None and "response_instrument" not in sample.designs:
            sample = _with_exclusions(sample, designs)
        spec = one_group(
            sample, designs, "selection.alpha", *stated, link=link, strata=(("outcome",),)
        )
        if link == "probit":
            _check_likelihood(spec)
        warn_if_complete(sample, "NonignorableRegression")
        return spec

    def _estimands(self) -> Sequence[Callable[[ScaledSample], Estimand]]:
        # A binary outcome's coefficients are a logistic regression's, which the likelihood gives.
        return (Mean, Coefficients) if self._spec.family == "normal" else (Mean,)

    @cached_property
    def _strata(self) -> Strata:
        return Strata(self._common, PlugInMean)

    def fit(
        self,
        start_params: Any = None,
        *,
        estimator: Literal["robust", "ml"] | None = None,
        cov_type: Literal["nonrobust", "sandwich", "bootstrap", "HC0", "cluster"] | None = None,
        n_boot: int | None = None,
        rng: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
        maxiter: int = 200,
        disp: bool = False,
    ) -> RegressionResults:
        """
        Estimate the mean, the regression and the model of response.

        Parameters
        ----------
        estimator : {"robust", "ml"}, optional
            "robust", the default under the logit link, takes alpha from ``fixed_alpha`` or from
            the shadow variable's moments. "ml" maximises the likelihood of a normal outcome.
            Without a strong shadow variable it reads alpha from that shape, which mild skew
            biases; the probit link with ``alpha_sign`` does so too.
        start_params, cov_type, n_boot, rng, n_jobs, progress, maxiter, disp
            As in `NonignorableCACE.fit`.

        Returns
        -------
        RegressionResults

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> model = smcace.NonignorableRegression.from_formula("y ~ u", survey, fixed_alpha=0.5)
        >>> model.fit().mean.params.round(2).to_dict()
        {'mean': 1.15}
        """
        name = self._estimator(estimator)
        start = None if start_params is None else self._checked(start_params)
        settings = Settings(name, cov_type, n_boot, rng, n_jobs, progress, maxiter, start)
        settings, model = settings.checked(self._sample), self._for_covariance(cov_type)
        with one_thread():
            if name == "robust":
                fit = model._with_allowance(model._default.fit(model._sample, settings))
            else:
                fit = fit_one_population(model._strata, model._sample, settings, estimator == "ml")
            fit = model._with_fills_checked(fit)
        results = RegressionResults(model, fit)
        for alarm in collapsed_odds(fit):
            warn(str(alarm))
        results._announce(disp)
        return results

    def _estimator(self, asked: str | None) -> str:
        """Return the estimator to use, if it takes this model."""
        check_choice("estimator", asked, (None, "robust", "ml"))
        is_probit = self._spec.link == "probit"
        if asked == "robust" and is_probit:
            raise ValueError(
                'link="probit" means the likelihood. Use the logit, or estimator="ml".'
            )
        if asked == "ml" or is_probit:
            _check_likelihood(self._spec)
            return "ml"
        return "robust"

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

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> model = smcace.NonignorableRegression.from_formula("y ~ u", survey, fixed_alpha=0.5)
        >>> params = model.fit().params
        >>> model.predict(params, {"u": [0, 1]}).round(2).tolist()
        [1.18, 1.8]
        """
        check_choice("which", which, ("mean", "response"))
        rows = self._sample.new_rows(exog)
        predictor = self._predictor(params, rows)
        if which == "mean":
            values = predictor.means()["outcome"].to_numpy()
        else:
            values = -np.expm1(predictor.log_nonresponse("outcome", 0))
        return pd.Series(values, self._sample.index(rows), name=which)

    @recorded
    def sensitivity(
        self,
        alpha: Any = None,
        *,
        scale: Literal["sd", "raw"] = "sd",
        target: str = "mean",
        estimator: Literal["robust", "ml"] | None = None,
        transform: Callable[[Array], Any] | None = None,
        level: float = 0.95,
    ) -> Sensitivity:
        """
        Refit over a grid of fixed alphas.

        Parameters
        ----------
        alpha : float or array_like, optional
            Up to 100,000 points; by default steps of 0.1 from -1 to 1 per SD, or the half of those
            that ``alpha_sign`` allows, as far as the odds do not collapse.
        scale : {"sd", "raw"}
        target : str
            "mean", or a parameter such as "outcome.x1".
        estimator : {"robust", "ml"}, optional
            As in `fit`. Only the mean and a continuous outcome's coefficients have a robust one.
        transform : callable, optional
            Let response depend on this function of the outcome, in place of the model's.
        level : float

        Returns
        -------
        Sensitivity
            Its frame has the target in the column ``mean``.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> model = smcace.NonignorableRegression.from_formula("y ~ u", survey)
        >>> model.sensitivity([-1, 0, 1]).frame["mean"].round(2).tolist()
        [1.68, 1.32, 1.02]
        """
        return self._vary(
            [alpha], None, scale, target, level, self._estimator(estimator), transform
        )


def _with_exclusions(sample: Sample, designs: dict[str, Design]) -> Sample:
    """Take as instruments for response the selection terms whose variables the outcome lacks."""
    own = sources(
        *designs["outcome"].columns, *sample.designs.get("shadow", designs["outcome"]).columns
    )
    selection = designs["selection"]
    excluded = [
        j for j, c in enumerate(selection.columns) if sources(c) - own and not is_flag(c.sources[0])
    ]
    if not excluded:
        return sample
    return replace(
        sample, designs=sample.designs | {"response_instrument": selection.take([0, *excluded])}
    )


def _check_likelihood(spec: Specification) -> None:
    """Refuse what the likelihood has no place for."""
    if spec.transform:
        raise ValueError(
            "The likelihood takes no transform. Use the logit link and the default fit."
        )
    if unused := [name for name in spec.names("shadow") if name not in spec.names("outcome")]:
        raise DataError(
            f"shadow: the likelihood learns from {unused[0]!r} only through the outcome model. Add "
            "it to the formula, or use the logit link and the default fit."
        )

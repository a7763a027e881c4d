"""The one-population selection model as users build and fit it."""

from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from smcace.analyses.filling import checked_fills
from smcace.base.likelihood_model import LikelihoodModel
from smcace.base.selection_model import one_group, with_range
from smcace.core.links import LINKS
from smcace.core.threads import one_thread
from smcace.errors import DataError, check_choice
from smcace.estimands.mean import Mean
from smcace.estimators.fit import Settings
from smcace.estimators.likelihood import fit_one_population
from smcace.inference.bootstrap import Seed
from smcace.inputs.arrays import read_arrays
from smcace.inputs.gaps import FOR_COEFFICIENTS, Missing
from smcace.inputs.reading import read_frame
from smcace.inputs.response import (
    check_excluded,
    less_shadow,
    shadow_terms,
    warn_if_complete,
    with_proxies,
)
from smcace.inputs.sample import Sample
from smcace.inputs.syntax import caller_scope
from smcace.likelihood.plug_in import PlugInMean
from smcace.likelihood.strata import Strata
from smcace.missing.specification import Specification
from smcace.regression.results import RegressionResults
from smcace.report.sensitivity import Sensitivity
from smcace.storage.recipes import recorded


class NonignorableRegression(LikelihoodModel, kind="regression model"):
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

    _ESTIMANDS, _HEADLINE = (Mean,), "mean"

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
        sample = read_arrays(endog, exog, matrices=matrices, **design)
        self._start(sample, link, family, fixed_alpha, alpha_sign)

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
            Terms of the formula that, given the outcome, do not predict response.
        link : {"logit", "probit"}
            The function F.
        alpha_sign, fixed_alpha, family, weights, cluster, sampling_strata
            As in `NonignorableCACE.from_formula`, with single values in place of pairs.
        missing, subset, eval_env, engine
            Likewise, but "auto" fills in only stray gaps in the formula's covariates.

        Returns
        -------
        NonignorableRegression
        """
        sample = read_frame(
            formula,
            data,
            caller_scope(eval_env),
            sides={"selection": selection, "shadow": shadow},
            missing=missing,
            exact={"formula": FOR_COEFFICIENTS},
            subset=subset,
            engine=engine,
            weights=weights,
            cluster=cluster,
            sampling_strata=sampling_strata,
        )
        return cls._started(sample, link, family, fixed_alpha, alpha_sign)

    def _specify(self, sample: Sample, *options: Any) -> Specification:
        link, *stated = options
        check_choice("link", link, LINKS)
        x, shadow = sample.designs["formula"], sample.designs.get("shadow")
        designs = {
            "outcome": x,
            "selection": sample.designs.get("selection") or less_shadow(x, shadow),
        }
        if shadow:
            check_excluded(shadow, "selection", designs["selection"])
            if unused := x.join(shadow).names[len(x.columns) :]:
                raise DataError(
                    f"shadow: the likelihood learns from {unused[0]!r} only through the outcome "
                    "model. Add it to the formula, or use ShadowMean."
                )
            designs["shadow"] = shadow_terms(x, shadow)
            designs["selection"] = with_proxies(designs["selection"], designs["shadow"], sample)
        spec = one_group(
            sample, designs, "selection.alpha", *stated, link=link, strata=(("outcome",),)
        )
        warn_if_complete(sample, "NonignorableRegression")
        return spec

    @cached_property
    def _strata(self) -> Strata:
        return Strata(self._default.completion, PlugInMean)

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
        start = None if start_params is None else self._checked(start_params)
        settings = Settings("ml", cov_type, n_boot, rng, n_jobs, progress, maxiter, start)
        settings = settings.checked(self._sample)
        with one_thread():
            fit = fit_one_population(self._strata, self._sample, settings, estimator == "ml")
            fit = checked_fills(fit, self._default, self._sample)
            fit = with_range(fit, lambda _: self.sensitivity())
        results = RegressionResults(self, fit)
        results._announce(disp)
        return results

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
        return self._sensitivity(
            [alpha], None, scale, target, level, likelihood=self._surface(target)
        )

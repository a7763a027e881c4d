"""A regression whose outcome goes missing in any way that the shadow variable does not affect."""

from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from smcace.base.alpha import WEAK
from smcace.base.fitting import Settings, infer
from smcace.base.model import Model
from smcace.base.results import Results
from smcace.core.bootstrap import Seed
from smcace.core.parallel import one_thread
from smcace.inputs.arrays import read_arrays
from smcace.inputs.reading import read_frame
from smcace.inputs.syntax import caller_scope
from smcace.report.cautions import Caution, WeakShadow
from smcace.report.estimates import Estimates, estimates_table
from smcace.report.summary import Summary, Table, bullets
from smcace.shadow.pseudo_likelihood import OUTCOMES
from smcace.shadow.regression_fit import RegressionFit
from smcace.shadow.regression_plan import RegressionPlan, make_plan

Family = Literal["normal", "binomial", "poisson"] | None


class ShadowRegression(Model[RegressionPlan]):
    """
    A normal, logistic or Poisson regression by pseudo-likelihood, with no model for response.

    Response may depend in any way on the outcome and on every covariate but the shadow
    variable. Most users build the model with `from_formula`, which describes the options.

    Parameters
    ----------
    endog : array_like
        The outcome, with NaN for nonresponse.
    exog : array_like
        The regression's terms, with a column of ones.
    shadow : array_like
        The shadow columns, which may repeat columns of ``exog``.
    shadow_on, weights, cluster, sampling_strata : array_like, optional
    family, discrete
        As in `from_formula`.

    Examples
    --------
    >>> survey = smcace.datasets.simulate_shadow(rng=0)
    >>> exog = survey[["u", "s"]].assign(const=1)
    >>> list(smcace.ShadowRegression(survey.y, exog, shadow=survey[["s"]]).fit().params.index)
    ['Intercept', 'u', 's', 'sigma2']
    """

    def __init__(
        self,
        endog: Any,
        exog: Any,
        *,
        shadow: Any,
        family: Family = None,
        shadow_on: Any = None,
        discrete: bool | None = None,
        weights: Any = None,
        cluster: Any = None,
        sampling_strata: Any = None,
    ) -> None:
        study = read_arrays(
            endog,
            exog,
            matrices={"shadow": shadow, "shadow_on": shadow_on},
            weights=weights,
            cluster=cluster,
            sampling_strata=sampling_strata,
        )
        self._setup(study, make_plan(study, family, discrete))

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: Any,
        *,
        shadow: str | list[str],
        family: Family = None,
        shadow_on: str | list[str] | None = None,
        discrete: bool | None = None,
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
            The regression, as ``"y ~ u + s"``.
        data : DataFrame
        shadow : str or list of str
            The variables that response does not depend on, given the outcome and the other
            terms. One that the formula lacks is added to it.
        family : {"normal", "binomial", "poisson"}, optional
            By default binomial for a two-valued outcome, and otherwise normal.
        shadow_on : str or list of str, optional
            Terms, such as ``"I(u**2)"``, that the shadow variable's law depends on besides the
            formula's. That law must be right too.
        discrete : bool, optional
            Whether the law is a multinomial logit, or least squares with independent residuals.
            By default discrete for factors, and for up to 12 distinct values.
        weights, cluster, sampling_strata, missing, subset, eval_env, engine
            As in `NonignorableCACE.from_formula`.

        Returns
        -------
        ShadowRegression

        Raises
        ------
        IdentificationError
            If the outcome is normal and the shadow variable has two values.

        Examples
        --------
        >>> counts = smcace.datasets.simulate_shadow(family="poisson", rng=0)
        >>> model = smcace.ShadowRegression.from_formula(
        ...     "y ~ u + s", counts, shadow="s", family="poisson"
        ... )
        >>> model.fit().converged
        True
        """
        study = read_frame(
            formula,
            data,
            caller_scope(eval_env),
            sides={"shadow": shadow, "shadow_on": shadow_on},
            weights=weights,
            cluster=cluster,
            sampling_strata=sampling_strata,
            missing=missing,
            subset=subset,
            engine=engine,
        )
        return cls._restore(study=study, plan=make_plan(study, family, discrete))

    def fit(
        self,
        *,
        cov_type: Literal["sandwich", "bootstrap", "HC0", "cluster"] | None = None,
        n_boot: int = 999,
        rng: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
        maxiter: int = 200,
    ) -> "ShadowRegressionResults":
        """
        Maximise the pseudo-likelihood; with nothing missing, the ordinary likelihood.

        Parameters
        ----------
        cov_type : {"sandwich", "bootstrap"}, optional
            By default the sandwich. Both allow for the estimated law of the shadow variable.
        n_boot, rng, n_jobs, progress, maxiter
            As in `NonignorableCACE.fit`.

        Returns
        -------
        ShadowRegressionResults

        Raises
        ------
        IdentificationError
            If the shadow variable does not predict the outcome.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(shadow="continuous", rng=0)
        >>> res = smcace.ShadowRegression.from_formula("y ~ u + s", survey, shadow="s").fit()
        >>> list(res.mean.params.index)
        ['mean']
        """
        settings = Settings(cov_type, n_boot, rng, n_jobs, progress, maxiter)
        settings = settings.checked(self._study, is_likelihood=False)
        with one_thread():
            solution = RegressionFit(self._study, self._plan, maxiter).solution()
            fit = infer(solution, "pseudo-likelihood", self._study, settings)
        return ShadowRegressionResults(self, fit)


class ShadowRegressionResults(Results):
    """
    The results of `ShadowRegression.fit`: the coefficients in ``params``, and `mean`.

    Examples
    --------
    >>> survey = smcace.datasets.simulate_shadow(rng=0)
    >>> res = smcace.ShadowRegression.from_formula("y ~ u + s", survey, shadow="s").fit()
    >>> res.predict(survey.head(2)).shape
    (2,)
    """

    @property
    def mean(self) -> Estimates:
        """The fitted mean, averaged over respondents and nonrespondents."""
        return self._estimates(self._effects, "Mean", self.notes, self._doubts())

    @property
    def strength(self) -> float:
        """The robust F of the shadow terms for the respondents' outcome; under 10 is weak."""
        return float(self._fit.extras["strength"])

    def _doubts(self, level: float = 0.95) -> list[Caution]:
        is_weak = self.model._plan.missing and self.strength < WEAK
        return [WeakShadow(self.strength)] if is_weak else []

    def _terms(self) -> list[str]:
        terms = {c.name: c.term for d in self.model._study.designs.values() for c in d.columns}
        return [terms.get(name, name) for name in self._inference.names]

    def predict(self, exog: Any = None) -> pd.Series:
        """
        Return the mean outcome given the terms; a row with a missing covariate gives NaN.

        Parameters
        ----------
        exog : DataFrame, optional
            New rows; by default the model's own.
        """
        study, plan = self.model._study, self.model._plan
        rows = study.new_rows(exog)
        index = study.matrix(rows, plan.terms) @ self._inference.values[: len(plan.terms)]
        return pd.Series(np.asarray(OUTCOMES[plan.family].mean(index)[0]), study.index(rows))

    def summary(self, alpha: float = 0.05) -> Summary:
        """
        Return the coefficients and the mean, with what they rest on.

        Parameters
        ----------
        alpha : float
            The significance level of the intervals.
        """
        plan, fit = self.model._plan, self._fit
        law = f"multinomial logit ({plan.levels} levels)" if plan.levels else "least squares"
        law += f" on {', '.join(plan.given[1:]) or 'a constant'}"
        facts = [("Shadow terms", f"{', '.join(plan.shadows)}; F = {self.strength:,.1f}")]
        facts += [("Their law", law)] * bool(plan.missing)
        estimator = "pseudo-likelihood" if plan.missing else "maximum likelihood"
        parts: list[Table | str] = [
            *self._heading(plan.family, plan.missing, facts, ("Estimator", estimator)),
            estimates_table("Coefficients", self._inference, alpha),
            estimates_table("Mean of the outcome", fit.effects, alpha, tests=False),
            bullets("Notes", fit.notes),
        ]
        return Summary("Regression under nonignorable nonresponse" + self._verdict(), parts)

"""A regression whose outcome goes missing in any way that the shadow variable does not affect."""

from dataclasses import replace
from typing import Any, Literal, Self, cast

import numpy as np
import pandas as pd

from smcace.base.model import Model
from smcace.base.results import Results
from smcace.core.threads import one_thread
from smcace.errors import NotAvailableError, warn
from smcace.estimators.fit import Fit, Settings
from smcace.findings import ShadowStrength, first
from smcace.inference.bootstrap import Seed
from smcace.inference.estimates import Inference
from smcace.inference.widening import spanning
from smcace.inputs.arrays import read_arrays
from smcace.inputs.gaps import refuse_gaps
from smcace.inputs.reading import read_frame
from smcace.inputs.sample import Sample
from smcace.inputs.syntax import caller_scope
from smcace.missing.alpha import WEAK_SHADOW
from smcace.report import titles
from smcace.report.alarms import warn_if_complete
from smcace.report.cautions import Caution, WeakShadow, WrongLaw, of_design
from smcace.report.estimates import Estimates
from smcace.report.fits import Parts, warn_of_fit
from smcace.shadow import regression_report as report
from smcace.shadow.pseudo_likelihood import OUTCOMES
from smcace.shadow.regression_checks import checked
from smcace.shadow.regression_fit import PseudoMaximum
from smcace.shadow.regression_specification import ShadowRegressionSpecification, specify
from smcace.storage.records import inference_from, inference_record

Family = Literal["normal", "binomial", "poisson"] | None

_GAPS = (
    'For the mean, use ShadowMean with missing="indicator". Pass missing="drop" only if the gaps '
    "are unrelated to the outcome and to response."
)


class ShadowRegression(Model[ShadowRegressionSpecification], kind="shadow regression model"):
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

    _SPECIFICATION = ShadowRegressionSpecification
    _OPTIONS = "family", "terms", "shadows", "given", "levels", "missing"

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
        sample = read_arrays(
            endog,
            exog,
            matrices={"shadow": shadow, "shadow_on": shadow_on},
            weights=weights,
            cluster=cluster,
            sampling_strata=sampling_strata,
        )
        self._start(sample, family, discrete)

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
        missing: Literal["drop", "raise", "indicator"] = "raise",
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
        missing : {"raise", "drop", "indicator"}
            What to do about covariates with gaps. They are refused by default, since neither
            remedy is safe here: a filled-in value breaks both laws and changes what the
            coefficients mean, and dropped rows bias the shadow variable's law unless the gaps
            are unrelated to the outcome and to response.
        weights, cluster, sampling_strata, subset, eval_env, engine
            As in `NonignorableCACE.from_formula`.

        Returns
        -------
        ShadowRegression

        Raises
        ------
        DataError
            If a column is malformed, or a covariate has gaps.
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
        sample = read_frame(
            formula,
            data,
            caller_scope(eval_env),
            sides={"shadow": shadow, "shadow_on": shadow_on},
            weights=weights,
            cluster=cluster,
            sampling_strata=sampling_strata,
            missing="indicator" if missing == "raise" else missing,
            subset=subset,
            engine=engine,
        )
        if missing == "raise":
            refuse_gaps(sample, _GAPS)
        return cls._started(sample, family, discrete)

    def _specify(self, sample: Sample, *options: Any) -> ShadowRegressionSpecification:
        spec = specify(sample, *options)
        warn_if_complete(sample, "shadow=")
        return spec

    def fit(
        self,
        *,
        cov_type: Literal["sandwich", "bootstrap", "HC0", "cluster"] | None = None,
        n_boot: int | None = None,
        rng: Seed = None,
        n_jobs: int | None = None,
        progress: bool | None = None,
        maxiter: int = 200,
    ) -> "ShadowRegressionResults":
        """
        Maximise the pseudo-likelihood; with nothing missing, the ordinary likelihood.

        The outcome's law is then tested, and the mean compared with that by moments. If either
        contradicts the fit, this warns, and the summary leads with ``by_moments``.

        Parameters
        ----------
        cov_type : {"sandwich", "HC0", "bootstrap"}, optional
            By default the sandwich, corrected for leverage. All allow for the estimated law of
            the shadow variable.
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
        settings = Settings("pseudo-likelihood", cov_type, n_boot, rng, n_jobs, progress, maxiter)
        settings, model = settings.checked(self._sample), self._for_covariance(cov_type)
        with one_thread():
            maximum = PseudoMaximum(model._sample, self._spec, maxiter)
            fit = maximum.fit(model._sample, settings)
            fit, moments = checked(fit, maximum, model._sample, self._spec)
        # The checks seldom see that counts are overdispersed.
        is_count = self._spec.family == "poisson"
        if moments and (is_count or report.contradictions(fit, self._spec, moments)):
            fit = replace(fit, effects=spanning(fit.effects, moments))
        for alarm in report.shadow_alarms(fit, self._spec):
            warn(alarm)
        for caution in report.contradictions(fit, self._spec, moments):
            warn(str(caution))
        warn_of_fit(fit)
        return ShadowRegressionResults(model, fit, moments)


class ShadowRegressionResults(Results, kind="shadow regression results"):
    """
    The results of `ShadowRegression.fit`: the coefficients in ``params``, and `mean`.

    Examples
    --------
    >>> survey = smcace.datasets.simulate_shadow(rng=0)
    >>> res = smcace.ShadowRegression.from_formula("y ~ u + s", survey, shadow="s").fit()
    >>> res.predict(survey.head(2)).shape
    (2,)
    """

    _TITLE = titles.SHADOW_REGRESSION

    def __init__(self, model: Any, fit: Fit, moments: Inference | None = None) -> None:
        super().__init__(model, fit)
        self._moments = moments

    def _record(self) -> dict[str, Any]:
        return super()._record() | {"moments": self._moments and inference_record(self._moments)}

    @classmethod
    def _from_record(cls, record: dict[str, Any], **more: Any) -> Self:
        results, moments = super()._from_record(record), record.get("moments")
        results._moments = inference_from(moments) if moments else None
        return results

    @property
    def by_moments(self) -> Estimates:
        """
        The mean as `ShadowMean` gives it, which needs logistic response and no law of the outcome.

        Response depends on the outcome and on every term but the shadow's. A continuous outcome's
        least-squares coefficients follow the mean. The errors are never the bootstrap's.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(rng=0)
        >>> res = smcace.ShadowRegression.from_formula("y ~ u + s", survey, shadow="s").fit()
        >>> list(res.by_moments.params.index)
        ['mean', 'outcome.Intercept', 'outcome.u', 'outcome.s']
        """
        if self._moments is None:
            raise NotAvailableError("This fit has no mean by moments. Fit ShadowMean to see why.")
        cautions = [
            caution for caution in self._own_cautions() if not isinstance(caution, WrongLaw)
        ]
        labels = self._labels_with([])
        labels.update(cov_type="sandwich", cautions=cautions)
        return report.shadow_moments(self._moments, self.model._sample, **labels)

    @property
    def mean(self) -> Estimates:
        """
        The fitted mean, averaged over respondents and nonrespondents.

        For counts, or if a check fails, its interval also covers that of `by_moments`.
        """
        return self._estimates(self._effects, titles.MEAN, self.notes, self._own_cautions())

    @property
    def strength(self) -> float:
        """The robust F of the shadow terms for the respondents' outcome; under 10 is weak."""
        return float(cast(ShadowStrength, first(ShadowStrength, self._fit.findings)).strength)

    def _own_cautions(self, level: float = 0.95) -> list[Caution]:
        is_weak = self.model._spec.missing and self.strength < WEAK_SHADOW
        cautions = report.contradictions(self._fit, self.model._spec, self._moments)
        cautions += of_design(self.model._sample)
        return [*cautions, WeakShadow(self.strength)] if is_weak else cautions

    def _terms(self) -> list[str]:
        terms = {c.name: c.term for d in self.model._sample.designs.values() for c in d.columns}
        return [terms.get(name, name) for name in self._inference.names]

    def predict(self, exog: Any = None) -> pd.Series:
        """
        Return the mean outcome given the terms; a row with a missing covariate gives NaN.

        Parameters
        ----------
        exog : DataFrame, optional
            New rows; by default the model's own.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> res = smcace.ShadowRegression.from_formula("y ~ u + s", survey, shadow="s").fit()
        >>> res.predict({"u": [0, 0], "s": [0, 1]}).round(2).tolist()
        [0.95, 1.86]
        """
        sample, spec = self.model._sample, self.model._spec
        rows = sample.new_rows(exog)
        index = sample.matrix(rows, spec.terms) @ self._inference.values[: len(spec.terms)]
        return pd.Series(np.asarray(OUTCOMES[spec.family].mean(index)[0]), sample.index(rows))

    def _own_notes(self) -> list[str]:
        return report.shadow_notes(self._fit, self.model._spec)

    def _report(self, alpha: float) -> Parts:
        sample, spec = self.model._sample, self.model._spec
        return report.shadow_summary(sample, spec, self._fit, self._moments, self.notes, alpha)

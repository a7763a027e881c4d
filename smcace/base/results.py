"""Results that pair a model with a `Fit`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self, cast

import pandas as pd

from smcace.core.linalg import Array
from smcace.errors import IdentificationError, NotAvailableError
from smcace.estimators.fit import Fit, Parameters
from smcace.inference.estimates import Inference
from smcace.missing.completion import Completion
from smcace.report import fits, titles, wording
from smcace.report.cautions import (
    AtRandom,
    Caution,
    NotConverged,
    at_random,
    heading,
    of_design,
    unreliable,
)
from smcace.report.estimates import Estimates
from smcace.report.summary import Summary
from smcace.storage import from_record, record_of
from smcace.storage.records import fit_from, fit_record


class Results(Estimates):
    """
    The base of the frequentist results; ``params`` and the tests concern the parameters.

    Examples
    --------
    >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
    >>> res = smcace.ShadowMean.from_formula("y ~ u", survey, shadow="s").fit()
    >>> res.identified, res.converged
    (True, True)
    """

    _TITLE: ClassVar[str]

    def __init__(self, model: Any, fit: Fit) -> None:
        self._fit, self._outcome = fit, model._sample.outcome
        self.nobs, self.cov_type = model.nobs, str(fit.settings.cov_type)
        self._take_model(model)

    def _take_model(self, model: Any) -> None:
        """Keep a model that names the fit's parameters, and heads them with what they assume."""
        self.model = model._labelled(self._parameter_names(model))
        # The outcome's name is the only text that stargazer and maketables take from results.
        if (title := self._heading()) != self.model._heading:
            self.model = self.model._twin()
            self.model._heading = title

    def _heading(self) -> str:
        assumed = at_random(self._fit)
        return heading(self._outcome, assumed, self.nobs, self._missing) if assumed else ""

    @property
    def _missing(self) -> int:
        """The count of missing outcomes for the head of a table, or 0 to give none."""
        return 0

    def _parameter_names(self, model: Any) -> list[str]:
        params = self._fit.params
        return list(params.names) if params else model.exog_names

    def _record(self) -> dict[str, Any]:
        return {"model": record_of(self.model), **fit_record(self._stored_fit())}

    @classmethod
    def _from_record(cls, record: dict[str, Any], **more: Any) -> Self:
        return cls(from_record(record["model"]), fit_from(record))

    def _whole_fit(self) -> Fit:
        """Return the fit with its parameters, which some estimators leave until they are needed."""
        return self._fit

    def _stored_fit(self) -> Fit:
        """Return the fit with all that takes the rows to find, as a file must hold it."""
        return self._whole_fit()

    @property
    def identified(self) -> bool:
        """False when some alpha is neither fixed nor estimated, so the data cannot confirm it."""
        return self._fit.identified

    @property
    def converged(self) -> bool:
        """False when the search behind the headline estimate failed; it then has no interval."""
        return not self._fit.failure

    @property
    def _advice(self) -> str:
        """Why there is no estimate, if there is none."""
        if self._fit.has_answer:
            return ""
        return wording.no_estimate(self.model._headline, self._fit.alphas, self.model._spec)

    @property
    def _effects(self) -> Inference:
        if self._advice:
            raise IdentificationError(self._advice)
        return self._fit.effects

    @property
    def _parameters(self) -> Parameters:
        if self._advice:
            raise IdentificationError(self._advice)
        parameters = self._whole_fit().parameters or Parameters(None)
        if parameters.estimates is None:
            raise IdentificationError(fits.no_parameters(parameters))
        return parameters

    @property
    def _inference(self) -> Inference:
        return cast(Inference, self._parameters.estimates)

    @property
    def _df_resid(self) -> int:
        return self.nobs - (len(self.model.exog_names) or 1)

    @property
    def notes(self) -> tuple[str, ...]:
        """What else to know of the data and the fit."""
        return self._notes_with(self._whole_fit().parameters)

    @property
    def _effect_notes(self) -> tuple[str, ...]:
        """The notes that go with the effects. The default estimator's need no parameters."""
        is_apart = self._fit.settings.estimator == "robust"
        return self._notes_with(None if is_apart else self._fit.parameters)

    def _notes_with(self, parameters: Parameters | None) -> tuple[str, ...]:
        notes = fits.fit_notes(self.model._sample, self._fit, self._own_notes())
        if self._fit.allowance:
            notes += wording.idle_options(self._fit.alphas, self.model._spec)
        if parameters:
            notes += fits.parameter_notes(parameters)
        # A file of format 1 holds its notes as sentences, some of which are derived again.
        return tuple(dict.fromkeys(filter(None, notes)))

    def _own_notes(self) -> list[str]:
        return []

    @property
    def cautions(self) -> tuple[Caution, ...]:
        """What to know before quoting the numbers; they follow from the stored estimates."""
        return (*self._failure, *self._own_cautions())

    @property
    def _failure(self) -> list[Caution]:
        return [NotConverged(self._fit.failure)] if self._fit.failure else []

    def _own_cautions(self, level: float = 0.95) -> list[Caution]:
        """Return the model's own cautions; ``level`` is the coverage of any set that they quote."""
        return of_design(self.model._sample) + unreliable(self._fit) + at_random(self._fit)

    def _labels_with(self, cautions: Sequence[Caution]) -> dict[str, Any]:
        """Return what derived estimates take from the fit. A failure concerns them all."""
        return {
            "outcome": self._outcome,
            "nobs": self.nobs,
            "cov_type": self.cov_type,
            "cautions": [*self._failure, *cautions],
            "df_resid": self._df_resid,
            "missing": self._missing,
        }

    def _estimates(
        self,
        inference: Inference,
        title: str,
        notes: Sequence[str] = (),
        cautions: Sequence[Caution] = (),
        **more: Any,
    ) -> Estimates:
        return Estimates(inference, title, notes=notes, **self._labels_with(cautions), **more)

    @property
    def alpha(self) -> Estimates:
        """Each alpha, if outcomes are missing; one that was not estimated has no error."""
        if not self._fit.alphas:
            raise NotAvailableError("This model has no alpha.")
        alphas = [alpha for alpha in self._fit.alphas if alpha.source != "complete"]
        notes = [f"{alpha.name}: {wording.origin(alpha)}." for alpha in alphas]
        own = self._effects.take([alpha.name for alpha in alphas])
        return self._estimates(own, titles.ALPHA, notes)

    @property
    def _completion(self) -> Completion:
        return self.model._completion_of(self._fit)

    @property
    def response_weights(self) -> pd.Series:
        """
        1 / P(response) for the respondents and 0 for the others, under the fitted alphas.

        Times any sampling weights, they let the respondents stand for all rows in an estimating
        equation of your own. Its standard errors will not allow for their estimation. They make up
        for missing outcomes alone: a respondent who lacks the treatment counts once, and must stay.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(rng=0)
        >>> res = smcace.ShadowMean.from_formula("y ~ u", survey, shadow="s").fit()
        >>> round(res.response_weights.sum()) == len(survey)
        True
        """
        if not self._fit.alphas:
            raise NotAvailableError("This model has no model of response.")
        if self.model._spec.absorbs and self.model._spec.missing:
            raise NotAvailableError(
                "With absorbed effects no chance of response is fitted, since a level may have no "
                "respondent. If the levels are large, enter the factor as a term, with C()."
            )
        if self._advice or self._failure:
            raise IdentificationError(self._advice or str(self._failure[0]))
        sample = self.model._sample.require_data()
        return pd.Series(self._response_weights(), sample.index(), name="response weight")

    def _response_weights(self) -> Array:
        return self._completion.response_weights([alpha.value for alpha in self._fit.alphas])

    def remove_data(self) -> None:
        """
        Delete the rows from these results; summaries and prediction on new rows still work.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> res = smcace.ShadowMean.from_formula("y ~ u", survey, shadow="s").fit()
        >>> res.remove_data()
        >>> res.mean.params.round(2).to_dict()
        {'mean': 0.99}
        """
        self._fit = replace(self._stored_fit(), alpha_influence=None, leading=None)
        self._take_model(self.model._without_data())

    def summary(self, alpha: float = 0.05) -> Summary:
        """
        Return the estimates with what they rest on, as a report that prints and exports.

        Parameters
        ----------
        alpha : float
            The significance level of the intervals.

        Examples
        --------
        >>> survey = smcace.datasets.simulate_shadow(300, rng=0)
        >>> res = smcace.ShadowMean.from_formula("y ~ u", survey, shadow="s").fit()
        >>> print(res.summary().title)
        Mean under nonignorable nonresponse
        """
        parts = [*self._warnings(1 - alpha), *self._report(alpha)]
        return Summary(fits.titled(self._TITLE, self._fit), parts)

    def _warnings(self, level: float) -> list[str]:
        """Return the cautions that head a summary, whose own paragraph states the assumption."""
        cautions = self._failure + self._own_cautions(level)
        return [str(caution) for caution in cautions if not isinstance(caution, AtRandom)]

    def _report(self, alpha: float) -> fits.Parts:
        raise NotImplementedError

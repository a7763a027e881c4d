"""Results that pair a model with a `Fit`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from smcace.base.alpha import alpha_table
from smcace.base.fitting import Fit
from smcace.core.inference import Inference
from smcace.core.threads import WARNING_FILTERS
from smcace.errors import IdentificationError, NotAvailableError
from smcace.report.cautions import Caution, NotConverged
from smcace.report.estimates import Estimates, estimates_table, interval_method
from smcace.report.sensitivity import Sensitivity
from smcace.report.summary import Table, bullets, number, outcome_fact


def unidentified_figures(profile: Sensitivity) -> dict[str, Any]:
    """Return what can still be said without alpha, from a profile over the plausible ones."""
    with WARNING_FILTERS:
        return _unidentified_figures(profile)


def _unidentified_figures(profile: Sensitivity) -> dict[str, Any]:
    mar = profile.at(*np.zeros(len(profile.populations)))
    low, high = map(number, profile.estimates.agg(["min", "max"]))
    lower, upper = map(number, profile.interval())
    lines = [
        f"The estimate runs from {low} to {high}, and its 95% intervals from {lower} to {upper}."
    ]
    lines += [repr(profile.tipping_point(kind=kind)) for kind in ("estimate", "significance")]
    if profile.frame["collapsed"].any():
        lines.append(
            "Towards the ends of that range a few extreme outcomes carry all the weight. If the "
            "outcome is skewed, let response depend on a transform of it."
        )
    for label, sign in profile.stated_signs.items():
        lines.append(f"Alpha ({label}) is taken to be {sign}, as alpha_sign says.")
    value, variance = np.array([mar[profile.estimates.name]]), np.array([[mar["se"] ** 2]])
    return {"mar": Inference((f"{profile.target}, if MAR",), value, variance), "range": lines}


class Results(Estimates):
    """The base of the frequentist results; ``params`` and the tests concern the parameters."""

    def __init__(self, model: Any, fit: Fit) -> None:
        self.model = model._labelled(fit.params.names) if fit.params else model
        self._fit, self._outcome = fit, model.endog_names
        self.nobs, self.cov_type, self.notes = model.nobs, fit.cov_type, fit.notes
        self._aliases = {}

    def _state(self) -> dict[str, Any]:
        return {"model": self.model, "fit": self._fit}

    @property
    def identified(self) -> bool:
        """False when the data and the stated assumptions do not determine the answer."""
        return not self._fit.advice

    @property
    def converged(self) -> bool:
        """False when the search behind the headline estimate failed; it then has no interval."""
        return not self._fit.failure

    @property
    def _inference(self) -> Inference:
        if self._fit.advice or self._fit.params is None:
            raise IdentificationError(self._fit.advice or self._fit.absent)
        return self._fit.params

    @property
    def _effects(self) -> Inference:
        if self._fit.advice:
            raise IdentificationError(self._fit.advice)
        return self._fit.effects

    @property
    def _df_resid(self) -> int:
        return self.nobs - (len(self._fit.params.names) if self._fit.params else 1)

    @property
    def cautions(self) -> tuple[Caution, ...]:
        """What to know before quoting the numbers; they follow from the stored estimates."""
        return (*self._failure, *self._doubts())

    @property
    def _failure(self) -> list[Caution]:
        return [NotConverged(self._fit.failure)] if self._fit.failure else []

    def _doubts(self, level: float = 0.95) -> list[Caution]:
        """The model's own cautions; ``level`` is the coverage of any set that they quote."""
        return []

    def _labels_with(self, doubts: Sequence[Caution]) -> dict[str, Any]:
        """What derived estimates take from the fit. A failure to converge concerns them all."""
        return {
            "outcome": self._outcome,
            "nobs": self.nobs,
            "cov_type": self.cov_type,
            "cautions": [*self._failure, *doubts],
            "df_resid": self._df_resid,
        }

    def _estimates(
        self,
        inference: Inference,
        title: str,
        notes: Sequence[str] = (),
        doubts: Sequence[Caution] = (),
        aliases: dict[str, str] | None = None,
    ) -> Estimates:
        return Estimates(
            inference, title, notes=notes, aliases=aliases, **self._labels_with(doubts)
        )

    @property
    def alpha(self) -> Estimates:
        """Each alpha, if outcomes are missing; one that was not estimated has no error."""
        if not self._fit.alphas:
            raise NotAvailableError("This model has no alpha.")
        alphas = [alpha for alpha in self._fit.alphas if alpha.source != "complete"]
        notes = [f"{alpha.name}: {alpha.origin()}." for alpha in alphas]
        own = self._effects.take([alpha.name for alpha in alphas])
        return self._estimates(own, "Dependence of response on the outcome", notes)

    def remove_data(self) -> None:
        """Delete the rows from these results; summaries and prediction on new rows still work."""
        self.model = self.model._without_data()._labelled(tuple(self.model.exog_names))
        extras = {k: v for k, v in self._fit.extras.items() if not k.startswith("rows_")}
        self._fit = replace(self._fit, extras=extras)

    def _verdict(self) -> str:
        """What the summary's title must add."""
        return ": NOT CONVERGED" * bool(self._fit.failure) or ": NOT IDENTIFIED" * (
            not self.identified
        )

    def _heading(
        self,
        family: str,
        missing: int,
        design: Sequence[tuple[str, str]],
        estimator: tuple[str, str],
        level: float = 0.95,
    ) -> list[Table | str]:
        """The summary's opening: any cautions, then the facts of the sample and the fit."""
        kind = {"normal": "continuous", "binomial": "binary"}.get(family, family)
        facts = [
            ("Outcome", outcome_fact(self._outcome, kind, self.model._study.outcome_range)),
            (
                "Rows",
                f"{self.nobs:,}, with {missing:,} outcomes missing ({missing / self.nobs:.1%})",
            ),
            *design,
            *self.model._facts(),
            estimator,
            *self._covariance_facts(),
        ]
        return [*map(str, self._failure + self._doubts(level)), Table.of_facts(facts)]

    def _unidentified(self, alpha: float) -> list[Table | str]:
        """The advice, with what `unidentified_figures` found."""
        extras = self._fit.extras
        title = "Only if outcomes are missing at random (MAR), which the data cannot confirm"
        return [
            self._fit.advice,
            estimates_table(title, replace(extras["mar"], df=self._fit.effects.df), alpha),
            bullets(
                "If unknown alphas lie within 1 log odds of response per SD (binary: per unit)",
                extras["range"],
            ),
        ]

    def _covariance_facts(self) -> list[tuple[str, str]]:
        effects, params = self._fit.effects, self._fit.params
        if self._fit.failure:
            return []
        text = self.cov_type
        if effects.draws is not None:
            text += f", {len(effects.draws):,} replicates ({effects.failed} failed"
            text += f"; {params.failed} for the parameters)" if params else ")"
        return [("Covariance", text), ("Intervals", interval_method(effects))]

    def _alpha_table(self, alpha: float) -> Table | str:
        effects = self._fit.effects
        if all(own.source == "complete" for own in self._fit.alphas):
            return "No outcome is missing, so there is no alpha."
        limits = dict(zip(effects.names, effects.interval(alpha).tolist(), strict=True))
        return alpha_table(self._fit.alphas, limits)

    def _block_tables(self, titles: dict[str, str], alpha: float) -> list[Table]:
        """One table for each block of ``block.term`` parameters that has a title."""
        tables = []
        for block, title in titles.items():
            names = [name for name in self._inference.names if name.startswith(f"{block}.")]
            if names:
                own = self._inference.take(names, [name[len(block) + 1 :] for name in names])
                tables.append(estimates_table(f"{title} [{block}]", own, alpha))
        return tables

"""All the checks of a fit, as users read and plot them."""

from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from scipy.special import expit, ndtri

from smcace.base.fitting import Fit
from smcace.cace import cautions
from smcace.cace.checks import design, response
from smcace.cace.checks.shape import ShapeChecks
from smcace.cace.context import Context
from smcace.errors import IdentificationError, check_choice
from smcace.inputs.study import Study
from smcace.report.summary import Summary, Table, bullets
from smcace.storage.recipes import Rebuilt

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LIMITS = (
    "A check that passes proves nothing. No data can show that assignment acts only through "
    "treatment, that nobody defies it, that a single shadow variable leaves response alone, or "
    "that a fixed alpha is right."
)


class Diagnostics(Rebuilt):
    """
    What the data say for or against a CACE model. A test warns at the 1% level.

    A pickle of it holds the results with their rows, and runs the checks again when it is loaded.

    Attributes
    ----------
    frame : DataFrame
        One row a check: ``status`` ("ok", "warning" or "not run"), ``finding``, ``advice`` and
        ``pvalue``.
    flow : DataFrame
        Counts from assignment, through treatment, to the observed outcome.
    balance : DataFrame
        Covariate differences between the assignment groups, given the propensity terms.
    classes : DataFrame
        Covariate means of compliers, always-takers and never-takers.
    response_rates : DataFrame
        Observed and fitted response rates by cell, and by quarters of each covariate.
    cautions : tuple of Caution
        Those of the fit.

    Examples
    --------
    >>> trial = smcace.datasets.simulate_attrition(rng=0)
    >>> model = smcace.nonignorable_cace(
    ...     "y ~ x1 + x2", trial, assignment="z", treatment="d", shadow="x2"
    ... )
    >>> checks = model.diagnostics()
    >>> checks.frame.loc["first stage", "status"]
    'ok'
    >>> ax = checks.plot("response")
    """

    def __init__(self, study: Study, context: Context, fit: Fit) -> None:
        table, assignment = design.covariates(study, context.plan), design.Assignment(context.trial)
        influence = fit.extras["rows_alpha_influence"]
        self._response = response.ResponseChecks(context.moments, fit.alphas, influence)
        self._shape, self._study = ShapeChecks(study, context, fit.alphas), study
        self._at_zero = [alpha.label for alpha in fit.alphas if alpha.source == "unidentified"]
        balance, self.balance = assignment.balance(table)
        checks = {
            "first stage": design.first_stage(fit.effects),
            "balance": balance,
            "instrument inequalities": assignment.inequalities(),
            "response by cell": self._response.by_cell(),
            "response by covariate": self._response.by_covariate(table),
            "response near zero": self._response.positivity(),
            "outcome law": self._shape.outcome_law(),
            "shadow strength": response.shadow_strength(fit.alphas),
            "over-identification": response.overidentification(fit.alphas),
            "likelihood against moments": self._shape.agreement(),
            "rival modes": self._shape.modes(),
        }
        self.frame = pd.DataFrame(list(checks.values()), index=list(checks))
        self.cautions = (*cautions.weak(fit), *cautions.impossible(fit, context.plan))
        self.flow, self.classes = design.flow(context.plan), assignment.classes(table)
        self.response_rates = self._response.rates(table)

    @property
    def residuals(self) -> pd.Series:
        """Respondents' quantile residuals, standard normal if the strata fit; otherwise NaN."""
        scores = ndtri(self._shape.quantiles.clip(1e-15, 1 - 1e-15))
        return pd.Series(scores, self._study.index(), name="quantile residual")

    def summary(self) -> Summary:
        """Return each check in a line, then the flow, balance and the classes' covariates."""
        verdicts = pd.DataFrame(
            {
                "status": self.frame["status"].replace("warning", "WARNING"),
                "finding, and what to do": (
                    self.frame["finding"] + " " + self.frame["advice"]
                ).str.strip(),
            }
        )
        by_cell = self.response_rates[[", Z=" in label for label in self.response_rates.index]]
        tables = {
            "Checks": verdicts,
            "From assignment to outcome": self.flow,
            "Response rates": by_cell,
            "Balance: Z=1 less Z=0": self.balance,
            "Who the compliers are: covariate means": self.classes,
        }
        zero = f"Alpha ({', '.join(self._at_zero)}) is not identified, so the checks are made at 0."
        notes = bullets("Notes", [zero * bool(self._at_zero), _LIMITS])
        shown = [Table(title, frame) for title, frame in tables.items() if len(frame)]
        parts: list[Table | str] = [*map(str, self.cautions), shown[0], notes, *shown[1:]]
        return Summary(f"Diagnostics: {self._study.outcome}", parts)

    def plot(
        self,
        kind: Literal["outcome", "response", "balance"] = "outcome",
        *,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """
        Draw one diagnostic.

        Parameters
        ----------
        kind : {"outcome", "response", "balance"}
            Each cell's respondents with their fitted law; the chance of response against the
            outcome; or the covariates' differences between the assignment groups.
        ax : matplotlib Axes, optional
        """
        from smcace.report import plots

        check_choice("kind", kind, ("outcome", "response", "balance"))
        if kind == "outcome":
            if self._shape.failure:
                raise IdentificationError(f"There is no fitted law to draw: {self._shape.failure}.")
            return plots.histograms(self._shape.histograms(), self._study.outcome, ax)
        if kind == "balance":
            if self.balance.empty:
                raise ValueError("There are no covariates to compare.")
            gap, margin = self.balance["in SDs"], ndtri(0.975) * self.balance["its std err"]
            table = pd.DataFrame({"estimate": gap, "lower": gap - margin, "upper": gap + margin})
            return plots.forest(table, "Z=1 less Z=0, in SDs, with 95% interval", ax)
        if not (curves := self._response.curves()):
            raise ValueError("Nothing is missing, so there is no response model to draw.")
        ax = plots.canvas(ax, self._study.outcome, "Chance of response")
        for style, (arm, (y, log_odds)) in enumerate(curves.items()):
            label = arm + " (alpha not identified; drawn at 0)" * (arm in self._at_zero)
            middle, low, high = expit(log_odds)
            plots.band(ax, y, middle, low, high, label, style)
            if len(y) == 2:
                ax.set_xticks(np.round(y))
        ax.set_ylim(0, 1.02)
        return plots.legend(
            ax, title="At median covariates; bands span 10% to 90%", title_fontsize="small"
        )

    def __repr__(self) -> str:
        return self.summary().as_text()

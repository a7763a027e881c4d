"""Checks of assignment and compliance, which need no alpha."""

import numpy as np
import pandas as pd
from scipy import special

from smcace.cace.checks.check import Check, bins
from smcace.cace.derived import WEAK_FIRST_STAGE, first_stage_f
from smcace.cace.instrument import Instrument
from smcace.cace.plan import Plan
from smcace.cace.trial import Trial
from smcace.core.inference import Inference
from smcace.core.linalg import Array
from smcace.core.wald import zero_test
from smcace.inputs.study import Study


def covariates(study: Study, plan: Plan) -> pd.DataFrame:
    """Return the design columns once each; a shadow term alone may postdate assignment."""
    roles = (role for role in plan.columns if role != "shadow")
    names = tuple(dict.fromkeys(name for role in roles for name in plan.names(role)))
    return pd.DataFrame(study.matrix(None, names), columns=list(names)).iloc[:, 1:]


def flow(plan: Plan) -> pd.DataFrame:
    """Return the counts from assignment to observed outcome."""
    rows = {}
    for z in (0, 1):
        counts = np.array([plan.cells[z, d] for d in (0, 1)])
        rows[f"Z={z}"] = counts.sum(axis=0)
        rows |= {f"Z={z}, then D={d}": counts[d] for d in (0, 1) if counts[d].any()}
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["seen", "missing"])
    table.insert(0, "rows", table.sum(axis=1))
    return table.assign(**{"share missing": table["missing"] / table["rows"]})


def first_stage(effects: Inference) -> Check:
    strength, share = first_stage_f(effects), effects.take(["first_stage"]).values[0]
    if np.isnan(strength):
        return Check("not run", "The fit has no standard errors.")
    return Check.of(
        strength < WEAK_FIRST_STAGE,
        f"Compliers are {share:.1%} of the population; F = {strength:,.1f}.",
        "Report the Anderson-Rubin set, not the usual interval.",
    )


class Assignment:
    """Differences between the assignment groups, given the propensity terms alone."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self._instrument = Instrument(
            trial, np.ones((len(trial.y), 1)), trial.designs["propensity"]
        )

    def _effects(self, columns: Array) -> tuple[Array, Array]:
        """The effect of assignment on each column, with its influence."""
        scale = self._instrument.total(self._trial.z)[0]
        influence = np.hstack([self._instrument.influence(column) for column in columns.T])
        return self._instrument.total(columns.T)[:, 0] / scale, influence / scale

    def balance(self, table: pd.DataFrame) -> tuple[Check, pd.DataFrame]:
        table, w = (
            table.drop(columns=list(self._trial.plan.names("propensity")[1:])),
            self._trial.weights,
        )
        if table.empty:
            return Check(
                "not run", "There are no covariates beyond the propensity's."
            ), pd.DataFrame()
        centred = table.to_numpy() - w @ table.to_numpy() / w.sum()
        sd = np.sqrt(w @ centred**2 / w.sum())
        gaps, influence = self._effects(centred / sd)
        se = np.sqrt(np.diag(self._trial.sampling.covariance(influence)))
        shown = pd.DataFrame(
            {"difference": gaps * sd, "in SDs": gaps, "its std err": se}, table.columns
        )
        worst = np.abs(gaps).argmax()
        check = Check.smallest(
            {
                f"{gaps[worst]:.2f} SD, in {table.columns[worst]}": zero_test(
                    gaps, influence, self._trial.sampling
                )
            },
            "The widest gap between the assignment groups is {}",
            "If assignment depended on these covariates, name them in propensity=.",
            "There are too few clusters for so many covariates.",
        )
        return check, shown

    def classes(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return each class's covariate means."""
        z, d = self._trial.z, self._trial.d
        a = self._trial.weights * self._instrument.values[:, 0]
        rows = {"always": d * (z - 1), "never": z * (1 - d), "complier": d}
        masses = {k: a * rows[k] for k in ("complier", *self._trial.plan.classes)}
        masses["everyone"] = self._trial.weights
        means = {k: mass @ table.to_numpy() / mass.sum() for k, mass in masses.items()}
        return pd.DataFrame(means, table.columns)

    def inequalities(self) -> Check:
        """No range of outcomes, nor their absence, may hold a negative share of compliers."""
        trial, pvalues = self._trial, {}
        for arm in filter(trial.plan.has_pure_cell, (0, 1)):
            rows = (trial.d == arm) & trial.seen
            own = bins(trial.y[rows], int(np.clip(rows.sum() // 60, 2, 8)))
            events = np.zeros((len(trial.y), own.shape[1] + 1))
            events[rows, :-1], events[:, -1] = own, (trial.d == arm) & ~trial.seen
            shares, influence = self._effects((2 * arm - 1) * events)
            se = np.sqrt(np.diag(trial.sampling.covariance(influence)))
            for j in np.flatnonzero(se > 0):
                y = trial.centre + trial.spread * trial.y[events[:, j] > 0]
                what = (
                    f"outcomes from {y.min():.3g} to {y.max():.3g}"
                    if j < own.shape[1]
                    else "missing outcomes"
                )
                what = f"outcome {y[0]:.3g}" if j < own.shape[1] and not np.ptp(y) else what
                pvalues[f"{shares[j]:.1%} of all rows, for D={arm} and {what}"] = float(
                    special.ndtr(shares[j] / se[j])
                )
        return Check.smallest(
            pvalues,
            "The least secure implied share of compliers is {}",
            "A negative share refutes random assignment, monotonicity or exclusion. Try "
            "sensitivity(direct_effect=), and report the intention-to-treat effect.",
            "Everyone complies.",
        )

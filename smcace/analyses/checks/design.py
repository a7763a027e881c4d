"""Checks of assignment and compliance, which need no alpha."""

import numpy as np
import pandas as pd
from scipy import special

from smcace.analyses.checks.check import Bins, Check
from smcace.analyses.derived import WEAK_FIRST_STAGE, first_stage_f
from smcace.core.fixed_effects import is_constant_within
from smcace.core.linalg import Array, add_to_rows, column_blocks, effective_size, sums_of_squares
from smcace.core.tape import Variable
from smcace.estimands.compliers import ComplierEffects
from smcace.estimands.instrument import Instrument
from smcace.findings import Overlap
from smcace.inference.estimates import Inference
from smcace.inference.wald import wald_test
from smcace.inputs.encoder import is_flag
from smcace.inputs.sample import Sample
from smcace.missing.specification import Specification

# At this chance of assignment, a row of the rarer arm stands in for fifty.
NEAR_CERTAIN = 0.02


def covariates(sample: Sample, spec: Specification) -> pd.DataFrame:
    """Return the columns that assignment cannot have affected, less the intercept."""
    names = tuple(column.name for column in spec.baseline_columns)
    return pd.DataFrame(sample.matrix(None, names)[:, 1:], columns=list(names[1:]), copy=False)


def first_stage(effects: Inference) -> Check:
    strength, share = first_stage_f(effects), effects.take(["first_stage"]).values[0]
    if np.isnan(strength):
        return Check("not run", "no errors")
    if np.isinf(strength):
        return Check("not run", "full compliance")
    return Check.of(strength < WEAK_FIRST_STAGE, "first stage", share=share, strength=strength)


def poor_overlap(effects: ComplierEffects, spec: Specification) -> list[Overlap]:
    """Find the rows whose assignment the propensity terms make nearly certain."""
    e, z = effects.instrument.propensity.chances, effects.data.labels["assignment"]
    if not (spec.has("propensity") or "allocation" in effects.data.labels):
        return []
    mass = effects.data.weights * np.abs(effects.instrument.propensity.weights.values)
    e = e[mass > 0]
    if not (rows := np.minimum(e, 1 - e) < NEAR_CERTAIN).any():
        return []
    sizes = (effective_size(mass * in_arm) for in_arm in (1 - z, z))
    return [Overlap(float(e.min()), float(e.max()), int(rows.sum()), tuple(sizes))]


class Arms:
    """Differences between the arms of assignment, given the propensity terms alone."""

    def __init__(self, effects: ComplierEffects, spec: Specification) -> None:
        self._data = data = effects.data
        self._spec = spec
        self._z, self._d = data.labels["assignment"], effects.taken.values
        self._instrument = Instrument(data, data.designs["propensity"])

    def _effects(self, columns: Array) -> tuple[Array, Array]:
        """Return the effect of assignment on each column, and the effects' covariance."""
        scale = self._instrument.total(self._z)[0]
        parts = column_blocks(*columns.shape)
        influences = (self._instrument.sums(Variable(columns.T[part])).influence for part in parts)
        totals = (self._data.weights * self._instrument.values[:, 0]) @ columns
        return totals / scale, self._data.sampling.covariance(*influences) / scale**2

    def balance(self, table: pd.DataFrame) -> tuple[Check, pd.DataFrame]:
        table = table.drop(columns=list(self._spec.names("propensity")[1:]))
        w = self._data.weights
        if (strata := self._data.labels.get("allocation")) is not None:
            # The weights balance the strata by design.
            table = table[[k for k in table if not is_constant_within(strata, table[k].to_numpy())]]
        if table.empty:
            return Check("not run", "no covariates"), pd.DataFrame()
        centred = np.array(table, float, order="F")
        centred -= w @ centred / w.sum()
        sd = np.sqrt(sums_of_squares(centred, w) / w.sum())
        centred /= sd
        gaps, cov = self._effects(centred)
        worst = np.abs(gaps).argmax()
        pvalue = wald_test(gaps, cov, self._data.sampling.df)
        test = pvalue, {"gap": gaps[worst], "term": table.columns[worst]}
        shown = {"gap": gaps * sd, "standard": gaps, "se": np.sqrt(np.diag(cov))}
        case = "balance in gaps" if is_flag(table.columns[worst]) else "balance"
        return Check.smallest(case, [test], "many covariates"), pd.DataFrame(shown, table.columns)

    def classes(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return each class's covariate means."""
        z, d, weights = self._z, self._d, self._data.weights
        a = weights * self._instrument.values[:, 0]
        rows = {"always": d * (z - 1), "never": z * (1 - d), "complier": d}
        masses = {k: a * rows[k] for k in ("complier", *self._spec.classes)} | {"everyone": weights}
        if not self._spec.classes:
            masses["complier"] = weights
        means = {k: mass @ table.to_numpy() / mass.sum() for k, mass in masses.items()}
        return pd.DataFrame(means, table.columns)

    def inequalities(self) -> Check:
        """No range of outcomes, nor their absence, may hold a negative share of compliers."""
        data, tests = self._data, []
        if self._spec.unrecorded:
            return Check("not run", "missing treatment")
        df = self._instrument.leverage.degrees_of_freedom(self._instrument.values)[0]
        for d in (k for k, strata in enumerate(self._spec.strata) if len(strata) == 2):
            rows = np.flatnonzero((self._d == d) & data.seen)
            bins = Bins(data.y[rows], int(np.clip(len(rows) // 60, 2, 8)))
            events = np.zeros((len(data.y), len(bins.sizes) + 1), order="F")
            add_to_rows(events[:, :-1], rows, bins.dummies())
            events[:, -1] = (self._d == d) & ~data.seen
            shares, cov = self._effects(events)
            shares, se = shares * (2 * d - 1), np.sqrt(np.diag(cov))
            ranges = [*zip(data.centre + bins.lows, data.centre + bins.highs, strict=True), None]
            for j in np.flatnonzero(se > 0):
                figures = {"share": shares[j], "d": d, "outcomes": ranges[j]}
                tests.append((float(special.stdtr(df, shares[j] / se[j])), figures))
        return Check.smallest("inequalities", tests, "full compliance")

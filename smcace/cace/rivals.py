"""The effect under each of the rival assumptions about missing outcomes."""

from typing import Any

import numpy as np

from smcace.base.fitting import Fit
from smcace.cace.cautions import for_reanalysis, limits_of
from smcace.cace.context import Context
from smcace.cace.instrument import Instrument
from smcace.cace.moments import Contrasts, MomentEffects
from smcace.core.inference import Inference, critical_value
from smcace.core.linalg import Array, Mask, cross, residual_sd, residuals
from smcace.errors import IdentificationError
from smcace.inputs.study import Study
from smcace.report.cautions import out_of_range
from smcace.report.comparison import Comparison, Row
from smcace.report.summary import number


class _Rivals:
    """Each method returns an estimate with its standard error."""

    def __init__(self, context: Context) -> None:
        self._trial = context.trial
        self._moments: MomentEffects = context.moments.averages()
        parts = [self._moments.contribution(arm, 0.0) for arm in (0, 1)]
        self._mar = sum(part.values[0] for part in parts)
        self._mar_influence = (parts[0].influence + parts[1].influence)[:, 0]

    def _with_error(
        self, value: float, influence: Array, rows: Mask | None = None
    ) -> tuple[float, float]:
        sampling = self._trial.sampling
        sampling = sampling if rows is None else sampling.subset(np.flatnonzero(rows))
        return float(value), float(np.sqrt(sampling.covariance(influence[:, None])[0, 0]))

    def _through(self, contrasts: Contrasts, t: Array) -> tuple[float, Array]:
        part = contrasts.linearised(t)
        return part.values[0], part.influence[:, 0]

    def regression(self, rows: Mask) -> tuple[float, float]:
        trial = self._trial
        mass = trial.weights * rows
        d, y = residuals(trial.adjusters, np.column_stack([trial.d, trial.y]), mass).T
        if (variation := mass @ d**2) < 1e-9 * mass.sum():
            raise IdentificationError("treatment does not vary among these rows")
        slope = mass @ (d * y) / variation
        influence = mass * d * (y - slope * d) / variation
        return self._with_error(trial.spread * slope, trial.spread * influence)

    def complete_cases(self) -> tuple[float, float]:
        own = self._trial.reweighted(self._trial.seen.astype(float))
        contrasts = Contrasts(own, np.ones((len(own.y), 1)), np.ones((1, 1)), own.adjusters)
        if not abs(contrasts.first_stage) > 1e-9:
            raise IdentificationError("the respondents have no first stage")
        return self._with_error(*self._through(contrasts, own.y), self._trial.seen)

    def shifted(self, delta: Array) -> tuple[float, float]:
        trial, contrasts = self._trial, self._moments.contrasts
        shift = ~trial.seen * delta[trial.d.astype(int)] / trial.spread
        through = np.zeros((len(shift), 1))
        if not trial.family.has_scale:
            for arm, own in zip(self._moments.arms, delta, strict=True):
                load = contrasts.instrument.values[arm.rows]
                shift[arm.rows], through[arm.rows] = arm.shifted_risks(own, load)
        part = contrasts.linearised(shift, through=(np.arange(len(shift)), through))
        influence = self._mar_influence + part.influence[:, 0]
        return self._with_error(self._mar + part.values[0], influence)

    def extreme(self, where_raised: float, elsewhere: float) -> tuple[float, float]:
        """Fill in one value where an outcome raises the estimate, and another elsewhere."""
        trial, contrasts = self._trial, self._moments.contrasts
        fill = np.where(contrasts.instrument.values[:, 0] > 0, where_raised, elsewhere)
        t = np.where(trial.seen, trial.y, (fill - trial.centre) / trial.spread)
        return self._with_error(*self._through(contrasts, t))

    def latent(self) -> tuple[float, float]:
        """Regress among each arm's responding compliers, and predict for all compliers."""
        trial, x = self._trial, self._trial.adjusters
        instrument = Instrument(trial, x, x)
        takers = instrument.total(trial.d)[0]
        complier_x = instrument.total(x.T * trial.d)[:, 0] / takers
        slopes, influence = np.zeros(x.shape[1]), np.zeros(len(x))
        for arm, sign in enumerate((-1, 1)):
            rows = trial.seen & (trial.d == arm)
            system = cross(instrument.values, trial.weights * rows, x)
            if sign * system[0, 0] <= 0 or np.linalg.cond(system) > 1e9:
                raise IdentificationError("too few compliers respond")
            own = np.linalg.solve(system, instrument.total(rows * trial.y))
            lever = np.linalg.solve(system.T, complier_x)
            slopes += sign * own
            influence += sign * instrument.influence(rows * (trial.y - x @ own)) @ lever
        effect = complier_x @ slopes
        influence += instrument.influence(trial.d * (x @ slopes - effect))[:, 0] / takers
        return self._with_error(trial.spread * effect, trial.spread * influence)


def _shifts(delta: Any, context: Context) -> Array:
    """Return one row (D=0, D=1) for each pattern-mixture analysis."""
    if delta is None:
        trial = context.trial
        sd = trial.spread * residual_sd(trial.adjusters, trial.y, trial.weights * trial.seen)
        return float(f"{sd / 4:.2g}") * np.array([[1.0, -1.0], [-1.0, 1.0]])
    shifts = np.asarray(delta, float)
    shifts = np.atleast_2d(np.full(2, shifts) if shifts.ndim == 0 else shifts)
    if shifts.shape[1:] != (2,) or not np.isfinite(shifts).all():
        raise ValueError(
            f"delta must be a number, a pair (D=0, D=1) or a list of pairs; got {delta!r}."
        )
    return shifts


def _limits(outcome_range: Any, study: Study) -> tuple[float, float]:
    limits = np.array(
        [np.nanmin(study.y), np.nanmax(study.y)] if outcome_range is None else outcome_range, float
    )
    if limits.shape != (2,) or not np.isfinite(limits).all() or limits[0] >= limits[1]:
        raise ValueError(f"outcome_range must be (lowest, highest); got {outcome_range!r}.")
    return float(limits[0]), float(limits[1])


def compare(
    study: Study,
    context: Context,
    delta: Any,
    outcome_range: Any,
    level: float,
    own: tuple[Inference, str] | None = None,
    fit: Fit | None = None,
) -> Comparison:
    """Return the table; ``own`` is the ``fit``'s CACE with its assumption."""
    context.require_compliers("compare()")
    shifts, (low, high) = _shifts(delta, context), _limits(outcome_range, study)
    rivals, trial = _Rivals(context), context.trial
    critical, rows = critical_value(1 - level, trial.sampling.df), {}
    if own:
        effect, assumption = own
        lower, upper = effect.interval(1 - level)[0]
        rows["this estimate"] = Row(effect.values[0], effect.bse[0], lower, upper, assumption)

    def add(name: str, assumption: str, method: Any, *arguments: Any) -> None:
        try:
            value, se = method(*arguments)
        except IdentificationError as error:
            value, se, assumption = np.nan, np.nan, f"not available: {error}"
        rows[name] = Row(value, se, value - critical * se, value + critical * se, assumption)

    adhered = trial.seen & (trial.z == trial.d)
    add("as-treated", "no confounding among respondents", rivals.regression, trial.seen)
    add("per-protocol", "no confounding among adherers", rivals.regression, adhered)
    add("complete-case IV", "response is unrelated to all", rivals.complete_cases)
    add("MAR", "missing at random: alpha = 0", rivals.shifted, np.zeros(2))
    add("latent ignorability", "response follows class, not y", rivals.latent)
    for i, shift in enumerate(shifts, 1):
        name = "pattern mixture" + f" {i}" * (len(shifts) > 1)
        add(name, f"missing y: MAR + ({shift[0]:g}, {shift[1]:g})", rivals.shifted, shift)
    (least, se_least), (most, se_most) = rivals.extreme(low, high), rivals.extreme(high, low)
    # No effect is larger than the range of the outcomes.
    widest = max(high, np.nanmax(study.y)) - min(low, np.nanmin(study.y))
    ends = [least - critical * se_least, most + critical * se_most, least, most]
    lower, upper, least, most = np.clip(ends, -widest, widest)
    assumption = f"missing y in [{low:.4g}, {high:.4g}]"
    rows["bounds"] = Row(np.nan, np.nan, lower, upper, assumption, least, most)
    notes = [
        f"The bounds are {number(least)} to {number(most)}; their interval covers both ends."
        + " Their range is that of the seen outcomes; state another with outcome_range=."
        * (outcome_range is None and trial.family.has_scale),
        "Pairs are for (D=0, D=1). As-treated and per-protocol concern others than compliers.",
    ]
    if not trial.family.has_scale:
        notes.append(
            "A pattern mixture adds delta to each nonrespondent's risk, and cuts that to [0, 1]. "
            "For a log odds ratio, fit with fixed_alpha at minus that ratio."
        )
    cautions = for_reanalysis(context.moments, fit)
    if limits := limits_of(context.plan, "CACE"):
        others = {f"the {k} row": row.estimate for k, row in rows.items() if k != "this estimate"}
        cautions += out_of_range(list(others), list(others.values()), limits)
    return Comparison(rows, study.outcome, level, notes, cautions)

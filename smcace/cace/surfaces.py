"""An effect over a grid of fixed alphas, by completed outcomes or by likelihood."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from smcace.base.fitting import Fit
from smcace.base.profiles import LikelihoodSurface, axis_of
from smcace.cace import cautions
from smcace.cace.context import Context
from smcace.cace.moments import MomentEffects
from smcace.core.linalg import Array, residual_sd
from smcace.core.parallel import one_thread
from smcace.errors import DataError, IdentificationError, check_choice
from smcace.inputs.study import Study
from smcace.report.sensitivity import Points, Sensitivity


class MomentSurface:
    """The arms separate, so a G-by-G surface costs 2G calibrations."""

    def __init__(
        self, moments: MomentEffects, target: str, direct_effect: float, unit: float
    ) -> None:
        """``unit`` turns the user's alpha into the one that ``moments`` expects."""
        trial, names = moments.trial, moments.trial.plan.targets
        if not target.startswith("CACE."):
            moments, names = moments.averages(), (*names[:2], *names[-3:])
        elif not moments.contrasts.has_slopes:
            raise IdentificationError("CACE(x) is singular. Move some terms to controls=.")
        self._moments, self._column, self._unit = moments, names.index(target), unit
        self._level = trial.centre * target.startswith("complier")
        self._shifts = {}
        if direct_effect:
            for arm in (0, 1):
                t = -direct_effect / trial.spread * trial.z * (trial.d == arm)
                self._shifts[arm] = moments.contrasts.linearised(t, arm)
        # Root-finding along a slice asks for the other arm's part again and again.
        self._at_zero = cache(lambda arm: self._solve(arm, 0.0))

    def _solve(self, arm: int, alpha: float) -> tuple[float, Array]:
        parts = [self._moments.contribution(arm, alpha * self._unit)]
        parts += [self._shifts[arm]] if self._shifts else []
        influence = np.sum([part.influence[:, [self._column]] for part in parts], axis=0)
        value = sum(part.values[self._column] for part in parts)
        return value, self._moments.trial.sampling.totals(influence)[:, 0]

    def __call__(self, grids: Sequence[Array]) -> Points:
        values, totals = [], []
        with one_thread():
            for arm, grid in enumerate(grids):
                parts = [self._solve(arm, alpha) if alpha else self._at_zero(arm) for alpha in grid]
                values.append(np.array([value for value, _ in parts]))
                totals.append(np.array([total for _, total in parts]))
            first, second = (np.einsum("gi,gi->g", total, total) for total in totals)
            variance = first[:, None] + second + 2 * totals[0] @ totals[1].T
        return Points(self._level + values[0][:, None] + values[1], np.sqrt(variance.clip(0)))


def _transformed(
    study: Study, context: Context, transform: Callable[[Array], Any]
) -> tuple[Array, float]:
    """Return the transform of the seen outcomes, centred and scaled, and its scale."""
    if not callable(transform):
        raise ValueError(f"transform must be a function, such as np.log1p; got {transform!r}.")
    trial = context.trial
    with np.errstate(all="ignore"):
        values = np.asarray(transform(study.y[trial.seen]), float)
    if values.shape != (trial.seen.sum(),) or not np.isfinite(values).all() or not np.ptp(values):
        raise DataError(
            f"transform must give one finite number for each observed {study.outcome!r}, and not "
            "the same for all. Where there are zeros, use np.log1p or np.arcsinh."
        )
    tilt = np.zeros(len(study.y))
    tilt[trial.seen] = values - values.mean()
    scale = residual_sd(trial.adjusters, tilt, trial.weights * trial.seen)
    scale = scale if trial.family.has_scale else float(np.ptp(values))
    return tilt / scale, scale


def resolve_target(context: Context, target: str) -> str:
    """Return the name of an effect or a parameter; a bare term means its part in CACE(x)."""
    effects = context.plan.targets
    parameters = [name for name in context.plan.parameters() if not name.endswith(".alpha")]
    spellings = {"".join(name.split()): name for name in (*effects, *parameters)}
    typed = "".join(str(target).split())
    name = spellings.get(typed) or spellings.get(typed.upper()) or spellings.get(f"CACE.{typed}")
    check_choice("target", name or target, spellings.values())
    return str(name)


@dataclass(frozen=True)
class Options:
    """The options of ``sensitivity``; ``fitted`` holds a fit's raw alphas, for plots to mark."""

    scale: str = "sd"
    target: str = "CACE"
    estimator: str = "robust"
    transform: Callable[[Array], Any] | None = None
    direct_effect: float = 0.0
    level: float = 0.95
    fitted: tuple[float, ...] | None = None
    signs: tuple[int, ...] = (0, 0)


def sensitivity(
    study: Study, context: Context, grids: Sequence[Any], options: Options, fit: Fit | None = None
) -> Sensitivity:
    """Build the surface that the options ask for; it takes on the cautions of any ``fit``."""
    estimator, transform, direct_effect = (
        options.estimator,
        options.transform,
        options.direct_effect,
    )
    check_choice("estimator", estimator, ("robust", "ml"))
    if np.ndim(direct_effect) or not np.isfinite(direct_effect):
        raise ValueError(f"direct_effect must be one finite number; got {direct_effect!r}.")
    target, trial = resolve_target(context, options.target), context.trial
    if target != "ITT":
        context.require_compliers(f"The sensitivity of {target}")
    by_likelihood = estimator == "ml" or target not in context.plan.effect_names
    if by_likelihood and (transform or direct_effect):
        raise ValueError(
            'transform and direct_effect go with estimator="robust" and its effects, not with '
            "the likelihood or its parameters."
        )
    moments, unit, name = context.moments, trial.spread, "outcome"
    notes = [
        f"Estimator: {'ml' if by_likelihood else 'robust'}, with sandwich errors at fixed alpha."
    ]
    if transform is not None:
        tilt, unit = _transformed(study, context, transform)
        moments = moments.tilted(tilt)
        name = getattr(transform, "__name__", "h").replace("<lambda>", "h") + "(outcome)"
        notes.append(f"Response depends on {name}; alpha and the SD refer to that.")
    if direct_effect:
        notes.append(f"A direct effect of assignment, {direct_effect:g}, has been subtracted.")
    notes += [
        f"D={k} is calibrated on the intercept alone: its terms admit no solution."
        for k, arm in enumerate(moments.arms)
        if not (arm.is_calibrated or by_likelihood)
    ]
    surface: Callable[[Sequence[Array]], Points]
    if by_likelihood:
        context.require_strata("ml")
        surface = LikelihoodSurface(context.problem, context.plug_in, trial.sampling, target)
    else:
        surface = MomentSurface(moments, target, direct_effect, unit / trial.spread)
    return Sensitivity(
        surface,
        [
            axis_of(f"D={k}", arm, unit, trial.spread, sign=options.signs[k])
            for k, arm in enumerate(moments.arms)
        ],
        grids,
        scale=options.scale,
        target=target,
        column="cace",
        outcome=study.outcome,
        df=trial.sampling.df,
        level=options.level,
        fitted=None if transform or direct_effect else options.fitted,
        notes=notes,
        tilt=name,
        cautions=cautions.for_reanalysis(context.moments, fit, target),
        limits=cautions.limits_of(context.plan, target),
    )

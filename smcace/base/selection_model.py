"""What the models with an alpha share: their completion, and their sensitivity to alpha."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, ClassVar, cast

import numpy as np

from smcace.analyses.filling import checked_fills
from smcace.analyses.grid import Axis, RiskAxis, Shift, Takers
from smcace.analyses.surfaces import CompletedSurface, Points, alpha_surface
from smcace.base.model import Model
from smcace.base.options import check_together
from smcace.core.linalg import Array, residual_sd
from smcace.core.links import LOG_ODDS
from smcace.core.tape import Variable
from smcace.core.threads import one_thread
from smcace.errors import check_choice
from smcace.estimators.allowance import with_allowance
from smcace.estimators.completed import CompletedOutcomes, Kind
from smcace.estimators.fit import Fit, alpha_variables
from smcace.inputs.coding import family_of
from smcace.inputs.design import Design
from smcace.inputs.response import pursued_counts, with_response_instrument
from smcace.inputs.sample import Sample, transform_name
from smcace.inputs.scaling import ScaledSample
from smcace.missing.alpha import Alpha
from smcace.missing.completion import Completion
from smcace.missing.group import OddsDiagnostics, ResponseGroup
from smcace.missing.planning import completion_of, examined, prepared
from smcace.missing.specification import USUAL_ALLOWANCE, Specification, checked_allowance
from smcace.report.cautions import Caution, Limits, NotConverged, of_design
from smcace.report.sensitivity import Fitted, Sensitivity, Setting
from smcace.report.wording import data_notes, suggested_transform
from smcace.storage.records import specification_from, specification_record


class SelectionModel(Model[Specification]):
    """A model in which response depends on the outcome, through an alpha for each group."""

    # The first estimand has the headline, after which a sensitivity frame names its column.
    _ESTIMANDS: ClassVar[Sequence[Kind]]
    _HEADLINE: ClassVar[str]

    @property
    def _headline(self) -> str:
        """What the model estimates, by the name that messages use; this needs no rows."""
        return self._HEADLINE

    def _options(self) -> dict[str, Any]:
        return specification_record(self._spec)

    @classmethod
    def _from_options(cls, options: dict[str, Any]) -> Specification:
        return specification_from(options)

    def _start(self, sample: Sample, *options: Any, allowance: Any = USUAL_ALLOWANCE) -> None:
        """The last option is the transform, which the specification knows by its name."""
        *others, transform = options
        super()._start(sample.with_transform(transform), *others, transform_name(transform))
        self._spec = replace(self._spec, allowance=checked_allowance(allowance))
        check_together(self._spec)
        with one_thread():
            self._spec = examined(self._spec, self._sample, self._scaled)

    def _row_labels(self) -> dict[str, Array]:
        """Return each row's response "group" and "cell". By default there is one of each."""
        return {}

    @cached_property
    def _scaled(self) -> ScaledSample:
        return self._spec.scaled(self._sample, **self._row_labels())

    @cached_property
    def _common(self) -> Completion:
        """The completion with the likelihood's response groups."""
        return completion_of(prepared(self._scaled, self._sample, self._spec), self._spec)

    def _grouped(self) -> Completion:
        """Return the completion with the default estimator's response groups."""
        return self._common

    @cached_property
    def _default(self) -> CompletedOutcomes:
        return CompletedOutcomes(self._grouped(), self._estimands())

    def _estimands(self) -> Sequence[Kind]:
        return self._ESTIMANDS

    def _with_odds(self, bandwidth: float | None, by: str | None = None) -> CompletedOutcomes:
        """Return the default estimator, with kernel odds if there is a bandwidth."""
        default = self._default if by is None else self._with_alphas_by(by)
        if bandwidth is None:
            return default
        return default.on(default.completion.with_kernels(self._sample, bandwidth))

    def _with_alphas_by(self, by: str) -> CompletedOutcomes:
        """Return the default estimator with an alpha for each of two groups that ``by`` makes."""
        raise NotImplementedError

    def _titles(self, by: str) -> Sequence[str]:
        """Return those two groups in the user's words."""
        return self._sample.group_labels(by)

    def _is_own(self, by: str) -> bool:
        """Tell whether they are the groups of the model's own alphas."""
        return by == ("assignment" if self._spec.arm_alphas else "treatment")

    def _axes_of_groups(self, by: str | None) -> Sequence[int]:
        """Return which of the two each of the model's own groups is in, if not in their order."""
        return ()

    def _at_random(self, bandwidth: float | None) -> CompletedOutcomes:
        """Return the estimator whose outcomes at alpha = 0 are the ones that a delta shifts."""
        return self._with_odds(bandwidth)

    def _completion_of(self, fit: Fit) -> Completion:
        """Return the completion that has a group for each of a fit's alphas."""
        completion, bandwidth = self._default.completion, fit.settings.bandwidth
        if [alpha.members for alpha in fit.alphas] != [own.members for own in completion.stated]:
            completion = completion.for_alphas(fit.alphas)
        return completion.with_kernels(self._sample, bandwidth) if bandwidth else completion

    def _estimator_of(self, fit: Fit) -> CompletedOutcomes:
        """Return the default estimator on that completion."""
        return self._default.on(self._completion_of(fit))

    def _with_allowance(self, fit: Fit) -> Fit:
        """Give a default fit its allowance, if some alpha is unknown."""
        if fit.identified:
            return fit
        return with_allowance(fit, self._estimator_of(fit), self._spans_classes)

    @property
    def _spans_classes(self) -> bool:
        """Whether intervals should cover response by compliance class, where alpha is unknown."""
        return False

    def _with_fills_checked(self, fit: Fit) -> Fit:
        """Refuse a fit, or withhold part of it, where filled-in covariates would bias it."""
        return checked_fills(fit, partial(self._estimator_of, fit), self._sample)

    def _limits(self, target: str) -> Limits | None:
        """Return the possible values of an estimate, if a binary outcome limits them."""
        return None

    def _cautions(self, target: str, fit: Fit | None) -> list[Caution]:
        """Return the cautions for a target that is estimated afresh, beside a fit or not."""
        failure: list[Caution] = [NotConverged(fit.failure, "fit")] if fit and fit.failure else []
        return failure + of_design(self._sample)

    def _targets(self) -> list[str]:
        return self._default.targets

    def _target(self, typed: str) -> str:
        """Return an estimate's name, however it is spaced. A bare term is one of CACE(x)."""
        names, word = {"".join(name.split()): name for name in self._targets()}, str(typed)
        word = "".join(word.split())
        target = names.get(word) or names.get(word.upper()) or names.get(f"CACE.{word}") or typed
        check_choice("target", target, names.values())
        return target

    def _sensitivity(
        self,
        grids: Sequence[Any],
        fit: Fit | None,
        scale: str = "sd",
        target: str | None = None,
        level: float = 0.95,
        *,
        by: str | None = None,
        bandwidth: float | None = None,
        transform: Callable[[Array], Any] | None = None,
        direct_effect: float = 0.0,
        likelihood: Callable[[Sequence[Array]], Points] | None = None,
    ) -> Sensitivity:
        """Vary the alphas under completed outcomes, or else on the ``likelihood``'s surface."""
        self._check_scale(scale, by)
        if scale == "delta" and transform:
            raise ValueError('scale="delta" shifts the outcome itself, so it takes no transform.')
        target = self._target(target or self._HEADLINE)
        cautions, default = self._cautions(target, fit), self._with_odds(bandwidth, by)
        if transform is not None:
            tilted = default.data.tilted(self._sample.with_transform(transform).transformed)
            default = default.on(default.completion.on(tilted))
        completion = self._common if likelihood else default.completion
        is_same = by is None or self._is_own(by)
        is_own = fit and fit.settings.estimator == ("ml" if likelihood else "robust")
        is_own = is_own and is_same and not (transform or direct_effect)
        # An estimated alpha is checked on both sides of zero, whatever its stated sign.
        estimated = {a.members.group for a in (fit.alphas if fit else ()) if a.estimated}
        titles = self._titles(by) if by else [own.label for own in completion.stated]
        # An effect's grids must reach its tipping point, which a binary outcome puts far out.
        kind = RiskAxis if by and self._spec.ceiling and not likelihood else Axis
        axes = [
            _axis(kind, group, titles[k], scale, k in estimated if is_same else bool(estimated))
            for k, group in enumerate(completion.groups)
        ]
        held, on_held = self._held(fit, is_same) if scale == "takers" else ((), None)
        if scale == "delta":
            default = self._at_random(bandwidth)
        surface = likelihood or _surface(
            default, completion, target, scale, held, on_held, direct_effect
        )
        if scale == "delta" and any(grid is None for grid in grids):
            ends = _delta_ends(surface, self._sample, self._spec.ceiling)
            axes = [replace(cast(Shift, axis), ends=ends[k]) for k, axis in enumerate(axes)]
        setting = Setting(
            target,
            self._sample.outcome,
            "ml" if likelihood else "kernel" if bandwidth else "logit",
            _fitted(fit, target) if fit and is_own else None,
            transform_name(transform) or self._spec.transform,
            direct_effect,
            () if likelihood else default.findings(),
            cautions,
            self._limits(target),
            data_notes(self._sample),
            suggested_transform(self._sample, self._spec) if transform is None else "",
            held,
            self._axes_of_groups(by),
        )
        return Sensitivity(setting, surface, axes, grids, scale, self._HEADLINE.lower(), level)

    def _check_scale(self, scale: str, by: str | None) -> None:
        check_choice("scale", scale, ("sd", "raw", "delta", "takers") if by else ("sd", "raw"))
        if scale == "takers" and not self._spec.unrecorded:
            raise ValueError(
                'scale="takers" concerns missing treatments, and no row lacks its own.'
            )
        if scale == "takers" and self._sample.require_data().treatments.shape[1] > 1:
            raise ValueError('scale="takers" needs a model with a single treatment.')

    def _held(self, fit: Fit | None, is_same: bool) -> tuple[tuple[float, ...], Array | None]:
        """Return two groups' alphas as fitted or stated, and the rows' influence on them."""
        alphas = fit.alphas if fit else self._spec.alphas
        shares = np.array([_shares(alphas, k if is_same else None) for k in (0, 1)])
        values = tuple((shares @ [alpha.value for alpha in alphas]).tolist())
        if fit is None or fit.alpha_influence is None:
            return values, None
        return values, fit.alpha_influence @ shares.T


def _fitted(fit: Fit, target: str) -> Fitted | None:
    """Return a fit's place on a grid; where its cells have their own alphas, their mean."""
    if not fit.identified or fit.failure:
        return None
    estimates = fit.effects if target in fit.effects.names else fit.params
    value = estimates.take([target]).values.item() if estimates else None
    groups = sorted({alpha.members.group for alpha in fit.alphas})
    values = [alpha.value for alpha in fit.alphas]
    return Fitted([float(_shares(fit.alphas, k) @ values) for k in groups], value)


def _shares(alphas: Sequence[Alpha], group: int | None) -> Array:
    """Return each alpha's weight in the mean of a group's, or of all."""
    sizes = np.array(
        [
            (a.ess or 1) * (group in (None, a.members.group) and a.source != "complete")
            for a in alphas
        ]
    )
    return sizes / (sizes.sum() or 1)


def _axis(
    kind: type[Axis], group: ResponseGroup, title: str, scale: str, is_estimated: bool
) -> Axis:
    label, sign = group.stated.label, 0 if is_estimated else group.stated.sign
    if scale == "takers":
        recorded = group.data.recorded
        lacks = recorded is not None and not recorded[group.rows].all()
        return Takers(label, title, 1.0, partial(OddsDiagnostics, np.nan, False) if lacks else None)
    if scale == "delta":
        # If larger outcomes are reported more often, the missing ones are lower.
        sd = residual_sd(group.x, group.y, group.weights * group.seen) or group.sd
        shortfall = partial(OddsDiagnostics, np.nan, False) if group.is_incomplete else None
        return Shift(label, title, sd, shortfall, -sign)
    factor = LOG_ODDS[group.spec.link]

    def diagnostics(alpha: float) -> OddsDiagnostics:
        return group.odds_diagnostics(alpha * factor)

    axis = kind(label, title, group.sd, diagnostics if group.is_incomplete else None, sign, factor)
    group.calibrate((axis.plausible / axis.per_sd * factor).tolist())
    return axis


def _delta_ends(
    surface: Callable[[Sequence[Array]], Points], sample: Sample, ceiling: float | None
) -> list[tuple[float, ...]]:
    """Return how far each group's deltas must go: to any risk, or until the estimate passes 0."""
    if ceiling:
        return [(-ceiling, ceiling)] * 2
    span = float(np.ptp(sample.y[sample.seen]))
    estimates = surface([np.array([0, span])] * 2).estimate
    moves = np.array([estimates[1, 0], estimates[0, 1]]) - estimates[0, 0]
    tips = np.divide(
        -1.05 * span * estimates[0, 0], moves, out=np.full(2, np.nan), where=moves != 0
    )
    # A group that hardly moves the estimate would otherwise stretch the grid without limit.
    limit = np.fmax(span, np.fmin(*np.abs(tips)))
    return [(tip,) for tip in tips.clip(-limit, limit).tolist()]


def _surface(
    default: CompletedOutcomes,
    by_side: Completion,
    target: str,
    scale: str,
    held: Sequence[float],
    on_held: Array | None,
    direct_effect: float,
) -> Callable[[Sequence[Array]], Points]:
    """Return a target as a function of each group's alpha, delta or takers' log odds."""
    completion, sides = default.completion, by_side.data.labels["group"]
    data = completion.data
    base = Variable(np.full(len(data.y), data.centre))
    if scale == "delta":
        base = completion.at_random().outcome
    if direct_effect:
        base -= direct_effect * data.labels["assignment"]
    if scale == "delta":
        return CompletedSurface(
            default, target, base, lambda k, by: completion.shift(by * (sides == k))
        )
    if scale == "takers":
        taken, alphas = data.treatments[data.recorded, 0], alpha_variables(held, on_held)
        unit = np.ptp(taken) if len(np.unique(taken)) == 2 else taken.std()
        return alpha_surface(
            default, target, base, lambda k, by: completion.part(k, alphas[k], by / unit)
        )
    return alpha_surface(default, target, base, completion.part)


def one_group(
    sample: Sample,
    designs: Mapping[str, Design],
    name: str,
    family: str | None,
    fixed_alpha: Any,
    alpha_sign: Any,
    transform: str | None,
    **more: Any,
) -> Specification:
    """Return the specification in which all rows form one response group, with this alpha."""
    missing = int(np.count_nonzero(~sample.seen))
    pursued = pursued_counts(sample, np.zeros(sample.nobs), ["all rows"])
    unknown = missing if pursued is None else pursued[0, 1]
    designs = with_response_instrument(dict(designs), sample)
    return Specification(
        family_of(sample.y, sample.outcome, family),
        {role: design.columns for role, design in designs.items()},
        (Alpha.stated(name, "all rows", fixed_alpha, alpha_sign, unknown),),
        np.array([[[sample.nobs - missing, missing]]]),
        pursued=None if pursued is None else pursued[None],
        transform=transform,
        **more,
    )

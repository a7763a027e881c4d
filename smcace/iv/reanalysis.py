"""The analyses of an IV model that estimate a coefficient afresh, beside a fit or without one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from smcace.analyses.baseline import Attrition, single_terms
from smcace.analyses.derived import WEAK_FIRST_STAGE
from smcace.analyses.instruments import FirstStage, first_stages
from smcace.analyses.rivals import adjusted_gap
from smcace.base.effect_model import EffectModel
from smcace.core.fixed_effects import crossing, is_constant_within
from smcace.core.linalg import Array, Mask, beside
from smcace.core.threads import one_thread
from smcace.core.whitening import whitened
from smcace.errors import IdentificationError
from smcace.estimands.compliers import ComplierEffects
from smcace.estimands.two_stage import JackknifeTwoStage, ReducedForm, TooFewInstruments, TwoStage
from smcace.estimators.allowance import open_rows
from smcace.estimators.completed import CompletedOutcomes, Kind
from smcace.estimators.fit import Fit
from smcace.findings import Jackknife
from smcace.inference.estimates import Inference
from smcace.inference.named import NamedEstimates
from smcace.inference.widening import spanning
from smcace.inputs.scaling import ScaledSample
from smcace.iv.groups import Sides, group_signs, reference_group, sides
from smcace.missing.alpha import Alpha, Members
from smcace.missing.completion import Completion
from smcace.missing.grouping import by_cell
from smcace.missing.planning import completion_of
from smcace.report import cace as report
from smcace.report import titles
from smcace.report.cautions import Caution, WeakInstruments, unreliable
from smcace.report.comparison import Comparison
from smcace.report.rivals import Question, comparison
from smcace.report.sensitivity import Sensitivity

# Jackknife IV counts if there are this many spare instruments, and it is so many errors away.
_SPARE, _APART = 3, 0.2


class Reanalysed(EffectModel):
    """
    The private side of `NonignorableIV`'s sensitivity, robustness and rivals.

    Each coefficient has its own two groups, so its name is their ``by``.
    """

    _HEADLINE = "estimate"

    @property
    def _treatments(self) -> tuple[str, ...]:
        designs = self._sample.designs
        return designs["treatments"].names[1:] if "treatments" in designs else ()

    @property
    def _coefficients(self) -> tuple[str, ...]:
        return self._spec.names("exogenous")[self._spec.absorbs :] + self._treatments

    @property
    def _lead(self) -> str:
        return (self._treatments or self._spec.names("leading")[1:])[0]

    @property
    def _headline(self) -> str:
        return titles.COEFFICIENT.format(self._lead)

    def _row_labels(self) -> dict[str, Array]:
        indicators = self._sample.require_data().indicators
        labels = {"arm": indicators["group"]}
        if "cell" in indicators:
            labels["possible arms"] = crossing(indicators["group"], indicators["cell"])
        return labels

    def _grouped(self) -> Completion:
        return by_cell(self._common) if "cell" in self._sample.indicators else self._common

    def _estimands(self) -> Sequence[Kind]:
        kinds: list[Kind] = [partial(TwoStage, self._treatments, self._lead)]
        return [*kinds, partial(ReducedForm, self._treatments)] if self._treatments else kinds

    def _targets(self) -> list[str]:
        return list(self._coefficients)

    def _first_stage_names(self) -> list[str]:
        instruments = self._spec.names("instruments")[1:]
        return [f"first_stage.{name}.{term}" for name in self._treatments for term in instruments]

    def _first_stages(self, effects: Inference | None = None) -> tuple[FirstStage, ...]:
        """Return the strength of the instruments in a fit's estimates, or else without a fit."""
        if not self._treatments:
            return ()
        reduced = cast(ReducedForm, self._default.estimands[1])
        own = effects or self._default.inference(NamedEstimates.join(*reduced.auxiliary()))
        return tuple(first_stages(reduced, self._treatments, own.take(self._first_stage_names())))

    def _cautions(self, target: str, fit: Fit | None) -> list[Caution]:
        return self._weak_instruments(fit) + super()._cautions(target, fit)

    def _weak_instruments(self, fit: Fit | None) -> list[Caution]:
        stages = [own for own in fit.findings if isinstance(own, FirstStage)] if fit else None
        return weak_instruments(self._first_stages() if stages is None else stages)

    @cached_property
    def _known_sides(self) -> dict[str, Sides]:
        return {}

    def _sides_of(self, target: str) -> Sides:
        if target not in self._known_sides:
            labels = [alpha.label for alpha in self._spec.alphas]
            title = f"predicted {target}" if target in self._treatments else target
            loadings = self._default.estimands[0].row_loadings(target)
            self._known_sides[target] = sides(loadings, self._default.data.arms, labels, title)
        return self._known_sides[target]

    def _groupings(self, target: str) -> dict[str, str]:
        return {"group": target}

    def _sides(self, by: str) -> Array:
        return self._sides_of(by).codes

    def _titles(self, by: str) -> Sequence[str]:
        return self._sides_of(by).labels

    def _is_own(self, by: str) -> bool:
        return self._sides_of(by).of_groups == (0, 1)

    def _axes_of_groups(self, by: str | None) -> Sequence[int]:
        return self._sides_of(by or self._lead).of_groups

    def _with_alphas_by(self, by: str) -> CompletedOutcomes:
        if self._is_own(by):
            return self._default
        own, data = self._sides_of(by), self._default.data
        # Whole groups keep their own odds, so that the grid's points are those of refits.
        cells = data.cells if own.of_groups else np.zeros(len(data.y))
        data = replace(data, labels=data.labels | {"group": own.codes, "cell": cells})
        signs = {alpha.sign for alpha in self._spec.alphas}
        sign, alphas = signs.pop() if len(signs) == 1 else 0, []
        for k, label in enumerate(own.labels):
            rows = own.codes == k
            if not data.complete[rows].any():
                raise IdentificationError(f"No row with {label} is complete, so alpha cannot vary.")
            source = "unidentified" if self._default.completion.unknown[rows].any() else "complete"
            members = Members(k, None, "separate" if np.ptp(cells[rows]) else "common")
            alphas.append(Alpha(f"alpha[{label}]", label, source, sign=sign, members=members))
        return self._default.on(completion_of(data, self._spec, alphas))

    def _benchmarks(self, target: str) -> Sequence[str]:
        own = {target, *self._spec.names("leading")}
        return [name for name in single_terms(self._spec, "exogenous") if name not in own]

    def _controls(self, target: str) -> Mask:
        own, reference = self._sides_of(target), reference_group(self._sample)
        is_reference = self._default.data.arms == reference
        if own.of_groups and (is_reference & own.named).any():
            return is_reference
        return own.named & (own.codes == 0)

    def _attrition(self, target: str) -> Attrition:
        own, data, spec = self._sides_of(target), self._default.data, self._spec
        sided = {target, *spec.names("leading")[1:]}
        terms = self._sample.matrix(
            None, tuple(n for n in spec.names("exogenous") if n not in sided)
        )
        idle = (1.0 * (data.arms == k) for k in np.unique(data.arms[~own.named]))
        adjusters = whitened(beside(terms, *idle), data.weights)
        drawn = self._default.completion.sampling_factors
        found = adjusted_gap(
            data.resampled(drawn),
            *(values[drawn > 0] for values in (adjusters, own.codes, data.seen)),
        )
        mass = data.weights * drawn * own.named
        low, high = (float(np.average(data.seen, weights=mass * (own.codes == k))) for k in (0, 1))
        figures = found.values.item(), found.bse.item(), found.pvalues().item()
        return Attrition((low, high), *figures, tuple(own.labels))

    def _vary(
        self,
        grids: Sequence[Any],
        fit: Fit | None,
        target: str | None,
        scale: str,
        transform: Callable[[Array], Any] | None,
        level: float,
    ) -> Sensitivity:
        target = self._effect(target)
        return self._sensitivity(grids, fit, scale, target, level, by=target, transform=transform)

    def _reference(self, target: str) -> int | str:
        """Return the arm that serves as the control for a coefficient, or else why none does."""
        if not (self._has_arms and self._sides_of(target).of_groups):
            return f"{target} compares no arm with a reference arm"
        found = reference_group(self._sample)
        return "say which arm is the control, with reference=" if found is None else found

    @property
    def _has_arms(self) -> bool:
        """Whether the response groups are the levels of what was assigned."""
        data = self._default.data
        return all(
            is_constant_within(data.arms, term.round(9)) for term in data.designs["leading"].T
        )

    @property
    def _is_two_arm_trial(self) -> bool:
        values = self._sample.designs["leading"].values
        return not self._treatments and bool(np.isin(values, (0, 1)).all())

    @property
    def _spans_classes(self) -> bool:
        return len(self._treatments) == 1 and self._has_arms

    def _with_jackknife(self, fit: Fit) -> Fit:
        """Widen the intervals to jackknife IV's, if many instruments set the two apart."""
        treatments = self._treatments
        if not treatments or len(self._spec.names("instruments")) - 1 < len(treatments) + _SPARE:
            return fit
        kind = partial(JackknifeTwoStage, treatments, self._lead)
        rival = CompletedOutcomes(self._completion_of(fit), [kind])
        try:
            found = rival.effects(fit.alpha_variables)
        except TooFewInstruments:
            return fit
        other = rival.inference(found.take(*self._coefficients))
        usual, jackknifed = fit.effects.take(treatments), other.take(treatments)
        if not (np.abs(jackknifed.values - usual.values) > _APART * usual.se).any():
            return fit
        fit = replace(fit, effects=spanning(fit.effects, other))
        return fit.finding(Jackknife(float(jackknifed.values[0]), float(jackknifed.se[0])))

    def _with_allowance(self, fit: Fit) -> Fit:
        """A gap between the groups hardly moves a covariate's coefficient, so it gets its own."""
        fit = super()._with_allowance(fit)
        if fit.allowance is None:
            return fit
        default, effects = self._default, fit.effects
        shifted = open_rows(default.completion, fit.alphas) * fit.allowance.sd
        shifted = default.completion.linear_shift(shifted).values
        assert effects.allowance is not None
        further = []
        for name in (name for name in default.targets if name != "Intercept"):
            estimand = default.estimand_of(name)
            loadings = estimand.row_loadings(name)
            if not group_signs(loadings, default.data.arms).any():
                gap = fit.allowance.gap * np.abs(loadings) @ shifted / 2
                further.append(gap * (np.array(effects.names) == name))
        return replace(fit, effects=effects.allowing(beside(effects.allowance, *further)))

    def _compare(self, fit: Fit | None, question: Question) -> Comparison:
        target = self._effect(question.target)
        own, found = None, self._cautions(target, fit)
        if fit and fit.has_answer:
            own = partial(report.as_fitted, fit, target)
            found += unreliable(fit)
        with one_thread():
            default, sides = self._default, self._sides_of(target)
            data = replace(default.data, labels=default.data.labels | {"assignment": sides.codes})
            question = replace(
                question, target=target, titles=sides.labels, reference=self._reference(target)
            )
            default = default.on(default.completion.on(data))
            if self._spec.names("leading")[1:] == (target,) and self._is_two_arm_trial:
                question = replace(question, trial=_as_trial(data))
            return comparison(self._sample, default, question, own, None, found, None)


def _as_trial(data: ScaledSample) -> ComplierEffects:
    """Return the effect of the label "assignment", for the rivals that only a trial has."""
    z = 1.0 * data.labels["assignment"]
    designs, labels = data.designs | {"propensity": data.ones}, data.labels | {"assignment": z}
    return ComplierEffects(replace(data, designs=designs, labels=labels, treatments=z[:, None]))


def weak_instruments(stages: Sequence[FirstStage]) -> list[Caution]:
    """Return a caution for the weakest first stage, if it is weak."""
    weak = sorted(
        (own.effective_f, own.treatment) for own in stages if own.effective_f < WEAK_FIRST_STAGE
    )
    return [WeakInstruments(name, strength) for strength, name in weak[:1]]

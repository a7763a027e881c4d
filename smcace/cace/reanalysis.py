"""The analyses of a CACE model that estimate an effect afresh, beside a fit or without one."""

from dataclasses import replace
from functools import partial
from typing import cast

from smcace.analyses.baseline import Attrition, differential_attrition
from smcace.analyses.checks.design import poor_overlap
from smcace.base.effect_model import EffectModel
from smcace.base.likelihood_model import LikelihoodModel
from smcace.cace.specification import with_alphas_by
from smcace.core.linalg import Array, Mask
from smcace.core.threads import one_thread
from smcace.errors import IdentificationError, NoRival, check_choice
from smcace.estimands.compliers import ComplierEffects, EffectModifiers
from smcace.estimators.by_cell import by_class
from smcace.estimators.completed import CompletedOutcomes
from smcace.estimators.fit import Fit, Settings
from smcace.inference.estimates import Inference
from smcace.missing.completion import Completion
from smcace.missing.grouping import by_cell, with_intercepts
from smcace.missing.planning import completion_of, prepared
from smcace.report import cace as report
from smcace.report import cace_cautions as cautions
from smcace.report.cautions import Caution, Limits, overlap, unreliable
from smcace.report.comparison import Comparison
from smcace.report.rivals import Question, comparison

GROUPINGS = "assignment", "treatment"


class Reanalysed(EffectModel, LikelihoodModel):
    """The private side of `NonignorableCACE`'s sensitivity, robustness and rivals."""

    @property
    def _compliers(self) -> ComplierEffects:
        return cast(ComplierEffects, self._default.estimands[0])

    def _by(self, asked: str | None = None) -> str:
        """Return the grouping that was asked for, or else that of the model's own pairs."""
        check_choice("by", asked, (None, *GROUPINGS))
        if asked == "treatment" and self._spec.unrecorded:
            raise ValueError('Some rows lack their treatment, so the groups go by="assignment".')
        return asked or ("assignment" if self._spec.arm_alphas else "treatment")

    def _completion_by(self, by: str) -> Completion:
        """Return the completion with an alpha for each arm or treatment group, and cells' odds."""
        spec = with_alphas_by(self._sample, self._spec, by)
        if by == "treatment" and spec is self._spec and not spec.unrecorded:
            return by_cell(self._common)
        labels = self._common.data.labels
        labels = labels | {"group": labels[by], "cell": labels[GROUPINGS[by == "assignment"]]}
        if spec.terms == self._spec.terms:
            data = replace(self._common.data, labels=labels)
        else:
            data = prepared(spec.scaled(self._sample, **labels), self._sample, spec)
        completion = completion_of(data, spec, spec.arm_alphas)
        return with_intercepts(completion) if by == "assignment" else by_cell(completion)

    def _with_alphas_by(self, by: str) -> CompletedOutcomes:
        if by == self._by():
            return self._default
        return CompletedOutcomes(self._completion_by(by), self._estimands())

    def _at_random(self, bandwidth: float | None) -> CompletedOutcomes:
        if self._spec.response_by == "class":
            return self._default.on(by_cell(self._common))
        return self._with_odds(bandwidth)

    @property
    def _spans_classes(self) -> bool:
        # With missing treatments response goes by assignment, whether or not the user said so.
        spec = self._spec
        return bool(spec.classes and (spec.response_by is None or spec.unrecorded))

    def _limits(self, target: str) -> Limits | None:
        return cautions.limits_of(self._spec, target)

    def _cautions(self, target: str, fit: Fit | None) -> list[Caution]:
        others = (k for k in self._default.estimands[1:] if not isinstance(k, EffectModifiers))
        if any(target in own.names for own in others):
            # This estimate does not concern compliers.
            return super()._cautions(target, fit)
        if target != "ITT" and not self._compliers.has_compliers:
            raise IdentificationError(
                f"{target} concerns compliers, and this sample shows none: its first stage is not "
                'positive. Report itt and anderson_rubin, and analyse target="ITT"; in the '
                "attrition report, leave out treatment=."
            )
        own = cautions.for_reanalysis(self._compliers, self._spec, fit, target)
        own += overlap(poor_overlap(self._compliers, self._spec))
        return super()._cautions(target, fit) + own

    @property
    def _headline(self) -> str:
        # Without a treatment there are no compliers to speak of.
        return self._HEADLINE if self._sample.has_treatment else "ITT"

    def _target(self, typed: str) -> str:
        if typed in ("Intercept", "CACE.Intercept") and not self._spec.has("outcome"):
            typed = self._HEADLINE
        return super()._target(self._headline if typed == self._HEADLINE else typed)

    def _compare(self, fit: Fit | None, question: Question) -> Comparison:
        by = question.by if self._sample.has_treatment else "assignment"
        question = replace(question, target=self._effect(question.target), by=by)
        own, target = None, question.target
        found = self._cautions(target, fit)
        if fit and fit.has_answer and not fit.failure and target in fit.effects.names:
            own = partial(report.as_fitted, fit, target)
            found += unreliable(fit)
        with one_thread():
            default = self._at_random(fit.settings.bandwidth if fit else None)
            rival = partial(self._under_class_model, target) if self._spec.classes else None
            return comparison(
                self._sample, default, question, own, rival, found, self._limits(target)
            )

    def _under_class_model(self, target: str) -> tuple[Inference, str]:
        if not self._spec.has_class_model:
            raise NoRival("extension", self._spec.extensions[0])
        if self._strata.goes_by_arm:
            raise NoRival("arm alphas")
        rival = self._default.on(by_class(self._common))
        rival = rival.headline_only() if target in self._compliers.names else rival
        fit = rival.fit(self._sample, Settings("robust"))
        if any(alpha.is_open and "rejected" in alpha.reasons for alpha in fit.alphas):
            raise NoRival("rejected")
        return report.by_class(fit, target)

    def _groupings(self, target: str) -> dict[str, str]:
        by_treatment = self._sample.has_treatment and not self._spec.unrecorded
        return {by: by for by in GROUPINGS[: 1 + by_treatment]}

    def _is_own(self, by: str) -> bool:
        return super()._is_own(by) or not self._sample.has_treatment

    def _sides(self, by: str) -> Array:
        return self._sample.indicators[by]

    def _controls(self, target: str) -> Mask:
        return self._sample.indicators["assignment"] == 0

    def _attrition(self, target: str) -> Attrition:
        return differential_attrition(self._compliers, self._default.completion)

"""The analyses of a CACE model that estimate an effect afresh, beside a fit or without one."""

from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np

from smcace.analyses.baseline import Baseline, single_terms
from smcace.analyses.breakdown import Reach, reach
from smcace.base.likelihood_model import LikelihoodModel
from smcace.cace import cautions
from smcace.cace.specification import with_alphas_by
from smcace.core.threads import one_thread
from smcace.errors import IdentificationError, check_choice
from smcace.estimands.compliers import ComplierEffects
from smcace.estimators.by_cell import by_class
from smcace.estimators.completed import CompletedOutcomes
from smcace.estimators.fit import Fit, Settings
from smcace.inference.estimates import Inference
from smcace.missing.completion import Completion
from smcace.missing.grouping import by_cell, with_intercepts
from smcace.report import cace as report
from smcace.report import verdict, wording
from smcace.report.cautions import Caution, Limits, unreliable
from smcace.report.comparison import Comparison
from smcace.report.rivals import Question, comparison
from smcace.report.robustness import Grouping, Robustness, Words

GROUPINGS = "assignment", "treatment"


class Reanalysed(LikelihoodModel):
    """The private side of `NonignorableCACE`'s sensitivity, robustness and rivals."""

    @property
    def _compliers(self) -> ComplierEffects:
        return cast(ComplierEffects, self._default.estimands[0])

    def _by(self, asked: str | None = None) -> str:
        """Return the grouping that was asked for, or else that of the model's own pairs."""
        check_choice("by", asked, (None, *GROUPINGS))
        return asked or ("assignment" if self._spec.arm_alphas else "treatment")

    def _completion_by(self, by: str) -> Completion:
        """Return the completion with an alpha for each arm or treatment group, and cells' odds."""
        spec = with_alphas_by(self._sample, self._spec, by)
        labels = self._common.data.labels
        labels = labels | {"group": labels[by], "cell": labels[GROUPINGS[by == "assignment"]]}
        if spec.terms == self._spec.terms:
            data = replace(self._common.data, labels=labels)
        else:
            data = spec.scaled(self._sample, **labels)
        completion = Completion.of(data, spec, spec.arm_alphas)
        return with_intercepts(completion) if by == "assignment" else by_cell(completion)

    def _with_alphas_by(self, by: str) -> CompletedOutcomes:
        if by == self._by():
            return self._default
        return CompletedOutcomes(self._completion_by(by), self._estimands())

    def _at_random(self, bandwidth: float | None) -> CompletedOutcomes:
        if self._spec.response_by == "class":
            return self._default.on(by_cell(self._common))
        return self._with_odds(bandwidth)

    def _limits(self, target: str) -> Limits | None:
        return cautions.limits_of(self._spec, target)

    def _cautions(self, target: str, fit: Fit | None) -> list[Caution]:
        # Only the first two estimands concern compliers.
        if any(target in own.names for own in self._default.estimands[2:]):
            return super()._cautions(target, fit)
        if target != "ITT" and not self._compliers.has_compliers:
            raise IdentificationError(
                f"{target} concerns compliers, and this sample shows none: its first stage is not "
                'positive. Report itt and anderson_rubin, and analyse target="ITT".'
            )
        own = cautions.for_reanalysis(self._compliers, self._spec, fit, target)
        return super()._cautions(target, fit) + own

    def _effect(self, typed: str | None) -> str:
        """Return the name of an effect of the default estimator; by default, the headline."""
        target = self._target(typed or self._compliers.headline)
        check_choice("target", target, self._default.targets)
        return target

    @property
    def _headline(self) -> str:
        # Without a treatment there are no compliers to speak of.
        return self._HEADLINE if self._sample.has_treatment else "ITT"

    def _target(self, typed: str) -> str:
        return super()._target(self._headline if typed == self._HEADLINE else typed)

    def _compare(self, fit: Fit | None, question: Question) -> Comparison:
        by = question.by if self._sample.has_treatment else "assignment"
        question = replace(question, target=self._effect(question.target), by=by)
        own, target = None, question.target
        found = self._cautions(target, fit)
        if fit and fit.identified and not fit.failure and target in fit.effects.names:
            own = partial(_as_fitted, fit, target)
            found += unreliable(fit)
        with one_thread():
            default = self._at_random(fit.settings.bandwidth if fit else None)
            rival = partial(self._under_class_model, target)
            return comparison(
                self._sample, default, question, own, rival, found, self._limits(target)
            )

    def _under_class_model(self, target: str) -> tuple[Inference, str]:
        if self._strata.goes_by_arm:
            raise IdentificationError("the model's options go by arm")
        fit = self._default.on(by_class(self._common)).fit(self._sample, Settings("robust"))
        if any(alpha.is_open and "rejected" in alpha.reasons for alpha in fit.alphas):
            raise IdentificationError("the shadow variable rejects it")
        return fit.effects.take([target]), f"response follows class; alpha = {report.alphas(fit)}"

    def _robustness(
        self, fit: Fit | None, threshold: float, benchmark: Any, target: str | None, level: float
    ) -> Robustness:
        sample, spec, target = self._sample, self._spec, self._effect(target)
        if np.ndim(threshold) or not np.isfinite(threshold):
            raise ValueError(f"threshold must be one finite number; got {threshold!r}.")
        if not spec.missing:
            raise IdentificationError("No outcome is missing, so nonresponse can overturn nothing.")
        names = [benchmark] if isinstance(benchmark, str) else benchmark
        baselines = {
            name: Baseline(name, sample, spec, self._default.data)
            for name in (single_terms(spec) if names is None else names)
        }
        groupings, bandwidth = {}, fit.settings.bandwidth if fit else None
        with one_thread():
            for by in GROUPINGS[: 1 + self._sample.has_treatment]:
                options: dict[str, Any] = {"by": by, "bandwidth": bandwidth}
                grid = self._sensitivity([None, None], fit, "sd", target, level, **options)
                slopes = {k: own.slopes(sample.indicators[by]) for k, own in baselines.items()}
                found = reach(grid, by, target, float(threshold))
                groupings[by] = Grouping(found, sample.group_labels(by), grid.frame, slopes)
        words = Words(
            sample.outcome,
            self._by() if self._sample.has_treatment else "assignment",
            verdict.alpha_in_words(sample, spec),
            verdict.per(spec),
            spec.family == "binomial",
            wording.suggested_transform(sample, spec),
            wording.data_notes(sample),
        )
        return Robustness(groupings, words, self._cautions(target, fit))

    def _reach(self, fit: Fit) -> Reach:
        """Return a summary's breakdown: by assignment, unless the user's statements differ."""
        stated = {alpha.allowed for alpha in self._spec.alphas if alpha.source != "complete"}
        by, target = "assignment", self._effect(None)
        grids: list[Any] = [None, None]
        if len(stated) > 1 and not fit.identified:
            by, grids = self._by(), self._open_grids(fit)
        grid = self._sensitivity(grids, fit, "sd", target, by=by, bandwidth=fit.settings.bandwidth)
        return reach(grid, by, target, 0.0)


def _as_fitted(fit: Fit, target: str) -> tuple[Inference, str]:
    return fit.effects.take([target]), report.assumption(fit)

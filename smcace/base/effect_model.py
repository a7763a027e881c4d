"""What the models of an effect share: how selective dropout must be to overturn it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from smcace.analyses.baseline import Attrition, baseline_values, benchmark, single_terms
from smcace.analyses.rivals import Rivals
from smcace.analyses.shifts import PlainEstimate, Shifts, Verdict, check_threshold
from smcace.base.results import Results
from smcace.base.selection_model import SelectionModel
from smcace.core.linalg import Array, Mask
from smcace.core.threads import one_thread
from smcace.errors import IdentificationError, check_choice
from smcace.estimators.fit import Fit
from smcace.findings import FailedCheck, Finding
from smcace.report import fits, verdict, wording
from smcace.report.robustness import Robustness


class EffectModel(SelectionModel):
    """A model of an effect, which moves with the gap between two groups' missing outcomes."""

    @property
    def _lead(self) -> str:
        """The estimate that a summary's verdict concerns."""
        return self._default.estimands[0].headline

    def _effect(self, typed: str | None) -> str:
        """Return the name of an effect of the default estimator; by default, the leading one."""
        target = self._target(typed or self._lead)
        check_choice("target", target, self._default.targets)
        return target

    def _groupings(self, target: str) -> dict[str, str]:
        """Return each way to form two groups, the referee's first: its name, and its ``by``."""
        raise NotImplementedError

    def _sides(self, by: str) -> Array:
        """Return which of the two groups each row is in."""
        raise NotImplementedError

    def _controls(self, target: str) -> Mask:
        """Return the rows that an effect takes as its controls."""
        raise NotImplementedError

    def _attrition(self, target: str) -> Attrition:
        """Compare response as the fit compares the outcomes."""
        raise NotImplementedError

    def _benchmarks(self, target: str) -> Sequence[str]:
        terms = single_terms(self._spec, "outcome", "controls", "selection0", "selection1")
        # The design's own terms say nothing of the outcome, unless the user has listed them too.
        design = set(self._spec.names("propensity")) - set(self._sample.designs["formula"].names)
        stated = self._sample.designs.get("controls")
        return [name for name in terms if name not in design or (stated and name in stated.names)]

    def _shifts(self, by: str, target: str, fit: Fit | None) -> Shifts:
        default = self._at_random(fit.settings.bandwidth if fit else None)
        return Shifts(default, target, self._sides(by))

    def _verdict(
        self, shifts: Shifts, way: str, target: str, fit: Fit, threshold: float, level: float
    ) -> Verdict:
        """Return what would overturn an effect, in the groups of one of the `_groupings`."""
        ways, start = self._groupings(target), shifts.at_random
        if not fit.failure and target in fit.effects.names:
            fitted = fit.effects.take([target])
            if fit.allowance:
                start = fitted
            elif shifts.starts_at(fitted):
                start = fitted.by_sampling_alone()
        if start.allowance is None or way != next(iter(ways)):
            start = start.allowing(shifts.allowance(*self._spec.allowance))
        found = shifts.verdict(start, way, self._titles(ways[way]), threshold, level)
        return replace(found, allowed_for=fit.allowance.missing) if fit.allowance else found

    def _robustness(
        self, fit: Fit, threshold: float, benchmarks: Any, target: str | None, level: float
    ) -> Robustness:
        sample, spec, target = self._sample, self._spec, self._effect(target)
        check_threshold(threshold)
        if not spec.incomplete:
            cause = fits.nothing_unknown(spec)
            raise IdentificationError(f"{cause}, so nonresponse can overturn nothing.")
        cautions = self._cautions(target, fit)
        names = [benchmarks] if isinstance(benchmarks, str) else benchmarks
        terms = self._benchmarks(target) if names is None else names
        baselines = {term: baseline_values(term, sample, spec) for term in terms}
        verdicts, described = [], []
        with one_thread():
            for way, by in self._groupings(target).items():
                shifts, sides = self._shifts(by, target, fit), self._sides(by)
                verdicts.append(self._verdict(shifts, way, target, fit, float(threshold), level))
                data = self._default.data
                described.append([benchmark(*own, data, sides, level) for own in baselines.items()])
        subject = verdict.Subject.of(sample, spec, target)
        notes = [*filter(None, [verdict.class_model(fit)]), *wording.data_notes(sample)]
        return Robustness(verdicts, described, subject, bool(names), notes, cautions)

    def _review(self, fit: Fit) -> Iterator[Finding]:
        """Yield a summary's verdict on the leading effect, and its estimate by simpler methods."""
        target = self._effect(None)
        way, by = next(iter(self._groupings(target).items()))
        shifts = self._shifts(by, target, fit)
        yield self._verdict(shifts, way, target, fit, 0.0, 0.95)
        yield PlainEstimate.of("MAR", shifts.at_random)
        with suppress(IdentificationError):
            yield PlainEstimate.of("complete cases", Rivals(self._default, target).complete_cases())


class EffectResults(Results):
    """Results whose summary says who left, what would overturn the effect, and what failed."""

    @property
    def _missing(self) -> int:
        return self.model._spec.missing

    def _reviewed(self) -> Fit:
        """Return the fit with what a summary says of it, which takes longer than the estimate."""
        if self._fit.review is None:
            with one_thread():
                review = tuple(self._review()) if len(self.model._sample.y) else ()
            self._fit = replace(self._fit, review=review)
        return self._fit

    def _review(self) -> Iterator[Finding]:
        model, fit = self.model, self._fit
        if model._spec.missing:
            yield model._attrition(model._lead)
        if fit.failure:
            return
        if model._spec.incomplete:
            yield from model._review(fit)
        yield from self._failed_checks()

    def _failed_checks(self) -> tuple[FailedCheck, ...]:
        raise NotImplementedError

    def _first_stage_figures(self) -> tuple[float, ...]:
        raise NotImplementedError

    def _stored_fit(self) -> Fit:
        self._reviewed()
        return super()._stored_fit()

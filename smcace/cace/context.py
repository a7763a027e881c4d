"""What an estimator is given: the trial, with its likelihood and its moments built on demand."""

from functools import cached_property

import numpy as np

from smcace.base.identification import Candidate
from smcace.base.maximum import allowed
from smcace.cace.arms import Kernel
from smcace.cace.instrument import OverlapError
from smcace.cace.likelihood import PlugInEffects, build_problem
from smcace.cace.moments import MomentEffects
from smcace.cace.plan import Plan
from smcace.cace.trial import Trial
from smcace.core.inference import critical_value
from smcace.core.kernel import Smoother, kernel_terms
from smcace.core.linalg import Mask
from smcace.core.parallel import one_thread
from smcace.core.problem import Problem
from smcace.errors import IdentificationError, warn
from smcace.inputs import frames
from smcace.inputs.study import Study


class Context:
    """A trial and what is derived from it; one model shares this among all its fits."""

    def __init__(self, trial: Trial, moments: MomentEffects, study: Study) -> None:
        self.trial, self.plan, self.moments, self._study = trial, trial.plan, moments, study

    @cached_property
    def problem(self) -> Problem:
        return build_problem(self.trial)

    @cached_property
    def plug_in(self) -> PlugInEffects:
        return PlugInEffects(self.trial, self.problem)

    @property
    def candidates(self) -> list[Candidate]:
        rules = zip(self.moments.arms, self.plan.fixed, self.plan.signs, strict=True)
        return [
            Candidate(f"selection{k}.alpha", f"D={k}", arm, self.trial.spread, fixed, sign)
            for k, (arm, fixed, sign) in enumerate(rules)
        ]

    @property
    def ranges(self) -> list[tuple[float, float]]:
        """The alphas that the user's options allow."""
        return list(map(allowed, self.plan.fixed, self.plan.signs))

    @property
    def has_compliers(self) -> bool:
        """Whether assignment raised treatment in this sample."""
        return self.moments.contrasts.first_stage > 1e-9

    @property
    def headline(self) -> str:
        """The effect by which an unknown alpha's importance is judged."""
        return "CACE" if self.has_compliers else "ITT"

    @cached_property
    def thin_stratum(self) -> str:
        """Why some stratum's regression cannot be fitted at all, or nothing."""
        if not self.has_compliers:
            return "the first stage is not positive, so the sample shows no compliers"
        own = self.trial.designs["outcome"].shape[1]
        for arm, group in enumerate(self.problem.groups):
            for z, cell in ((1 - arm, ~group.mixed), (arm, group.mixed)):
                seen = np.count_nonzero(cell & group.seen)
                if cell.any() and seen < own + self.trial.family.has_scale:
                    return f"cell Z={z}, D={arm} has {seen} respondents, too few for {own} terms"
        return ""

    def with_odds(self, odds: str) -> "Context":
        """Return the context whose arms have these odds."""
        return self._with_kernels if odds == "kernel" else self

    @cached_property
    def _with_kernels(self) -> "Context":
        columns, kernels = self.plan.columns, []
        others = columns["outcome"] + columns["controls"] + columns["shadow"]
        for k, arm in enumerate(self.moments.arms):
            smoothed, absorbed = (
                self._study.matrix(None, names)[arm.rows, 1:]
                for names in kernel_terms(columns[f"selection{k}"], others)
            )
            kernels.append(Kernel(Smoother.of(smoothed, arm.weights), absorbed))
        return Context(self.trial, MomentEffects.of(self.trial, kernels), self._study)

    def odds_notes(self) -> list[str]:
        """Warn where kernel odds must extrapolate."""
        arms = self.moments.arms
        notes = [f"D={k}: {text}" for k, arm in enumerate(arms) if (text := arm.overlap_warning)]
        for note in notes:
            warn(note)
        return notes

    def require_compliers(self, analysis: str) -> None:
        if not self.has_compliers:
            raise IdentificationError(
                f"{analysis} concerns compliers, and this sample shows none: its first stage is "
                'not positive. Report itt, anderson_rubin and sensitivity(target="ITT").'
            )

    def require_strata(self, estimator: str) -> None:
        if self.thin_stratum:
            raise IdentificationError(
                f'estimator="{estimator}" cannot fit the strata: {self.thin_stratum}. Use the '
                "default estimator, or move terms from the formula to controls= if a cell is thin."
            )


def checked_context(study: Study, plan: Plan) -> Context:
    """Return the context, if assignment varies given its terms and does not lower treatment."""
    z, d = study.names["assignment"], study.names["treatment"]
    with one_thread():
        trial = Trial.of(study, plan)
        try:
            moments = MomentEffects.of(trial)
        except OverlapError as error:
            where, mask = _describe(study, plan, error.rows)
            raise IdentificationError(
                f"propensity: the {error.rows.sum()} rows {where} could have had only one value "
                f"of {z!r}, so they have no comparison. Leave them out by that covariate, with "
                f"subset={mask}; the effect is then that for the other rows."
            ) from None
    if np.isnan(first_stage := moments.contrasts.first_stage):
        raise IdentificationError(
            f"The first stage is zero: the terms determine {z!r}, so nothing of it is left to "
            f"move {d!r}. Remove the term that repeats {z!r}."
        )
    if first_stage < -1e-9:
        se = np.sqrt(trial.sampling.covariance(moments.contrasts.shares_influence())[0, 0])
        if first_stage < -critical_value(0.05, trial.sampling.df) * se:
            raise IdentificationError(
                f"The first stage is negative ({first_stage:.3f}, standard error {se:.3f}): {z!r} "
                f"lowers {d!r}, so there are no compliers. Are the labels of one column "
                "exchanged? Check the codebook before you recode either: reversing the wrong one "
                "reverses the sign of the effect."
            )
    return Context(trial, moments, study)


def _describe(study: Study, plan: Plan, rows: Mask) -> tuple[str, str]:
    """Name some rows by their values of the propensity's variables, and spell the others' mask."""
    sources = list(
        dict.fromkeys(s for column in plan.columns["propensity"] for s in column.sources)
    )
    for name in sources:
        if name in study.frame:
            values = frames.column(study.frame, name, "propensity").iloc[study.rows]
            found = frames.levels(values[rows])
            if not values[~rows].isin(found).any():
                mask = f"~data[{name!r}].isin({found!r})" if 0 < len(found) <= 20 else "..."
                return f"in which {name!r} is {frames.listing(found) or 'missing'}", mask
    return f"at some values of {frames.listing(sources)}", "..."

"""What the models with an alpha share: their completion, and their sensitivity to alpha."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from smcace.analyses.grid import Axis
from smcace.analyses.surfaces import CompletedSurface, Points
from smcace.base.model import Model
from smcace.core.linalg import Array
from smcace.core.links import LOG_ODDS
from smcace.errors import check_choice
from smcace.estimands.estimand import Estimand
from smcace.estimators.completed import CompletedOutcomes
from smcace.estimators.fit import Fit
from smcace.findings import MarEstimate
from smcace.inputs.coding import family_of
from smcace.inputs.design import Design
from smcace.inputs.sample import Sample
from smcace.inputs.scaling import ScaledSample
from smcace.missing.alpha import Alpha
from smcace.missing.completion import Completion
from smcace.missing.specification import Specification
from smcace.report.cautions import Caution, Limits, NotConverged
from smcace.report.sensitivity import Sensitivity, Setting
from smcace.report.wording import data_notes
from smcace.storage.records import specification_from, specification_record


class SelectionModel(Model[Specification]):
    """A model in which response depends on the outcome, through an alpha for each group."""

    # The first estimand has the headline, after which a sensitivity frame names its column.
    _ESTIMANDS: ClassVar[Sequence[Callable[[ScaledSample], Estimand]]]
    _HEADLINE: ClassVar[str]

    def _options(self) -> dict[str, Any]:
        return specification_record(self._spec)

    @classmethod
    def _from_options(cls, options: dict[str, Any]) -> Specification:
        return specification_from(options)

    def _row_labels(self) -> dict[str, Array]:
        """Return each row's response "group" and "cell". By default there is one of each."""
        return {}

    @cached_property
    def _default(self) -> CompletedOutcomes:
        data = self._spec.scaled(self._sample, **self._row_labels())
        return CompletedOutcomes(Completion(data, self._spec), self._ESTIMANDS)

    def _with_odds(self, bandwidth: float | None) -> CompletedOutcomes:
        """Return the default estimator, with kernel odds if there is a bandwidth."""
        if bandwidth is None:
            return self._default
        return self._default.on(self._default.completion.with_kernels(self._sample, bandwidth))

    def _limits(self, target: str) -> Limits | None:
        """Return the possible values of an estimate, if a binary outcome limits them."""
        return None

    def _cautions(self, target: str, fit: Fit | None) -> list[Caution]:
        """Return the cautions for a target that is estimated afresh, beside a fit or not."""
        return [NotConverged(fit.failure, "fit")] if fit and fit.failure else []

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
        bandwidth: float | None = None,
        transform: Callable[[Array], Any] | None = None,
        direct_effect: float = 0.0,
        likelihood: Callable[[Sequence[Array]], Points] | None = None,
    ) -> Sensitivity:
        """Vary the alphas under completed outcomes, or else on the ``likelihood``'s surface."""
        target = self._target(target or self._HEADLINE)
        cautions, default = self._cautions(target, fit), self._with_odds(bandwidth)
        completion = default.completion
        if transform is not None:
            tilted = completion.data.tilted(self._sample, transform)
            completion = Completion(tilted, self._spec, completion.kernels)
        offset = -direct_effect * default.data.labels["assignment"] if direct_effect else 0.0
        surface = likelihood or CompletedSurface(
            completion, default.estimand_of(target), target, offset
        )
        alphas, fitted = fit.alphas if fit else self._spec.alphas, None
        is_own = fit and fit.settings.estimator == ("ml" if likelihood else "robust")
        if fit and is_own and fit.identified and not (fit.failure or transform or direct_effect):
            fitted = [alpha.value for alpha in alphas]
        axes = [
            Axis(
                alpha.label,
                group.sd,
                _diagnostics(group.odds_diagnostics, self._spec.link)
                if group.is_incomplete
                else None,
                # An estimated alpha is checked on both sides of zero, whatever its stated sign.
                0 if alpha.estimated else alpha.sign,
                LOG_ODDS[self._spec.link],
            )
            for alpha, group in zip(alphas, completion.groups, strict=True)
        ]
        setting = Setting(
            target,
            self.endog_names,
            "ml" if likelihood else "kernel" if bandwidth else "logit",
            fitted,
            transform,
            direct_effect,
            () if likelihood else default.on(completion).findings(),
            cautions,
            self._limits(target),
            data_notes(self._sample),
        )
        column, df = self._HEADLINE.lower(), self._sample.sampling.df
        return Sensitivity(setting, surface, axes, grids, scale, column, df, level)


def _diagnostics(at_log_odds: Callable[[float], Any], link: str) -> Callable[[float], Any]:
    return lambda alpha: at_log_odds(alpha * LOG_ODDS[link])


def one_group(
    sample: Sample,
    designs: Mapping[str, Design],
    name: str,
    family: str | None,
    fixed_alpha: Any,
    alpha_sign: Any,
    **more: Any,
) -> Specification:
    """Return the specification in which all rows form one response group, with this alpha."""
    missing = int(np.count_nonzero(~sample.seen))
    return Specification(
        family_of(sample.y, sample.outcome, family),
        {role: design.columns for role, design in designs.items()},
        (Alpha.stated(name, "all rows", fixed_alpha, alpha_sign, missing),),
        np.array([[[sample.nobs - missing, missing]]]),
        **more,
    )


def with_range(fit: Fit, profile_on: Callable[[list[Any]], Sensitivity]) -> Fit:
    """Add what can be said of a fit that is not identified, from a profile over its open alphas."""
    if fit.identified:
        return fit
    profile = profile_on([None if a.is_open else a.value * a.sd for a in fit.alphas])
    value, se = profile._evaluate([np.zeros(1)] * len(fit.alphas))[:2]
    return fit.finding(MarEstimate(profile.target, value.item(), se.item()), profile._range())

"""The study of one population, by a regression with a selection likelihood."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from smcace.base.likelihood_study import LikelihoodStudy
from smcace.base.options import Options
from smcace.base.selection_study import one_group
from smcace.core.links import LINKS
from smcace.core.threads import one_thread
from smcace.errors import DataError, check_choice, warn
from smcace.estimands.regression import Coefficients, Mean
from smcace.estimators.completed import Kind
from smcace.estimators.fit import Fit, Settings
from smcace.estimators.likelihood import fit_one_population
from smcace.inputs.design import Design, sources
from smcace.inputs.encoder import is_flag
from smcace.inputs.response import (
    check_excluded,
    less_shadow,
    shadow_terms,
    with_own_flags,
    with_proxies,
)
from smcace.inputs.sample import Sample
from smcace.likelihood.plug_in import PlugInMean
from smcace.likelihood.strata import Strata
from smcace.missing.specification import Specification
from smcace.report import fits
from smcace.report.alarms import warn_if_complete
from smcace.report.cautions import collapsed_odds


class RegressionStudy(LikelihoodStudy):
    """The study of `NonignorableRegression`."""

    HEADLINE = "mean"

    @classmethod
    def specify(cls, sample: Sample, options: Options) -> Specification:
        check_choice("link", options.link, LINKS)
        x, shadow = sample.designs["formula"], sample.designs.get("shadow")
        designs = {
            "outcome": with_own_flags(x),
            "selection": sample.designs.get("selection") or less_shadow(x, shadow),
        }
        if shadow:
            check_excluded(shadow, "selection", designs["selection"])
            designs["shadow"] = shadow_terms(x, shadow)
            designs["selection"] = with_proxies(designs["selection"], designs["shadow"], sample)
        is_probit = options.link == "probit"
        if (
            is_probit
            and options.fixed_alpha is None
            and "response_instrument" not in sample.designs
        ):
            sample = _with_exclusions(sample, designs)
        spec = one_group(sample, designs, "selection.alpha", options)
        spec = replace(spec, strata=(("outcome",),))
        if is_probit:
            _check_likelihood(spec)
        warn_if_complete(sample, "NonignorableRegression")
        return spec

    def estimands(self) -> Sequence[Kind]:
        # A binary outcome's coefficients are a logistic regression's, which the likelihood gives.
        return (Mean, Coefficients) if self.spec.family == "normal" else (Mean,)

    @cached_property
    def strata(self) -> Strata:
        return Strata(self.common, PlugInMean)

    def estimator(self, asked: str | None) -> str:
        check_choice("estimator", asked, (None, "robust", "ml"))
        is_probit = self.spec.link == "probit"
        if asked == "robust" and is_probit:
            raise ValueError(
                'link="probit" means the likelihood. Use the logit, or estimator="ml".'
            )
        if asked == "ml" or is_probit:
            _check_likelihood(self.spec)
            return "ml"
        return "robust"

    def fit(self, settings: Settings, is_ml_asked: bool) -> Fit:
        """Return the fit under checked settings, and warn of what it found."""
        with one_thread():
            if settings.estimator == "robust":
                fit = self.with_allowance(self.default.fit(self.sample, settings))
            else:
                fit = fit_one_population(self.strata, self.sample, settings, is_ml_asked)
            fit = self.with_fills_checked(fit)
        for alarm in collapsed_odds(fit):
            warn(str(alarm))
        fits.warn_of_fit(fit)
        return fit

    def model_notes(self, fit: Fit) -> list[str]:
        return fits.likelihood_notes(fit, self.spec) + super().model_notes(fit)


def _with_exclusions(sample: Sample, designs: dict[str, Design]) -> Sample:
    """Take as instruments for response the selection terms whose variables the outcome lacks."""
    of_outcome = sources(
        *designs["outcome"].columns, *sample.designs.get("shadow", designs["outcome"]).columns
    )
    selection = designs["selection"]
    excluded = [
        j
        for j, c in enumerate(selection.columns)
        if sources(c) - of_outcome and not is_flag(c.sources[0])
    ]
    if not excluded:
        return sample
    return replace(
        sample, designs=sample.designs | {"response_instrument": selection.take([0, *excluded])}
    )


def _check_likelihood(spec: Specification) -> None:
    """Refuse what the likelihood has no place for."""
    if spec.transform:
        raise ValueError(
            "The likelihood takes no transform. Use the logit link and the default fit."
        )
    if unused := [name for name in spec.names("shadow") if name not in spec.names("outcome")]:
        raise DataError(
            f"shadow: the likelihood learns from {unused[0]!r} only through the outcome model. Add "
            "it to the formula, or use the logit link and the default fit."
        )

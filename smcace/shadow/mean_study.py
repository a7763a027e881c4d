"""The study of a mean whose alpha comes from a shadow variable."""

from dataclasses import replace

from smcace.analyses.effect import Sides
from smcace.base.options import Options
from smcace.base.selection_study import SelectionStudy, one_group
from smcace.base.sensitivity import Variation, vary
from smcace.core.odds import NoOverlapError
from smcace.core.threads import one_thread
from smcace.errors import DataError, warn
from smcace.estimands.regression import Mean
from smcace.estimators.completed import CompletedOutcomes
from smcace.estimators.fit import Fit, Settings
from smcace.estimators.response_model import response_parameters
from smcace.findings import IdleAugment, Imbalance, MeanAtRoots, MeanCurve, first
from smcace.inputs.design import sources
from smcace.inputs.response import check_excluded, less_shadow, with_proxies
from smcace.inputs.sample import Sample
from smcace.missing.specification import Specification
from smcace.report import mean as report
from smcace.report.alarms import warn_if_complete
from smcace.report.cautions import RISK, Limits, collapsed_odds
from smcace.report.fits import warn_of_fit

# The alphas, per SD, at which a summary gives the mean.
_SHOWN = -1.0, -0.5, 0.0, 0.5, 1.0


class MeanStudy(SelectionStudy):
    """The study of `ShadowMean`."""

    ESTIMANDS, HEADLINE, MAY_BORROW = (Mean,), "mean", True

    @classmethod
    def specify(cls, sample: Sample, options: Options) -> Specification:
        designs = sample.designs
        if taken := {"alpha", "mean"} & set(designs["formula"].names):
            raise DataError(f"The column name {min(taken)!r} is taken by an estimate. Rename it.")
        if "shadow" in designs:
            check_excluded(designs["shadow"], "formula's", designs["formula"])
        if "shadow" in designs and "augment" in designs:
            check_excluded(
                designs["shadow"], "augment", designs["formula"].join(designs["augment"])
            )
            shared = sources(*designs["augment"].columns) & sources(*designs["shadow"].columns)
            for name in sorted(shared - sources(*designs["formula"].columns)):
                raise DataError(f"augment: {name!r} is a shadow variable. Use other covariates.")
        roles = {role: design for role, design in designs.items() if role in ("shadow", "augment")}
        # The formula lists the response terms, so it may well have the instrument among them.
        terms = less_shadow(designs["formula"], designs.get("response_instrument"))
        response = with_proxies(terms, designs.get("shadow"), sample)
        roles |= dict.fromkeys(("outcome", "selection"), response)
        spec = replace(one_group(sample, roles, "alpha", options), reports_alpha_set=True)
        warn_if_complete(sample, "ShadowMean")
        return spec

    def with_odds(self, bandwidth: float | None, sides: Sides | None = None) -> CompletedOutcomes:
        default = super().with_odds(bandwidth, sides)
        if (found := first(Imbalance, default.findings())) and found.is_severe:
            raise NoOverlapError(
                f"The respondents and the nonrespondents do not overlap in {', '.join(found.terms)}"
                ", so the first cannot stand in for the second. If that was recorded after people "
                "responded or did not, remove it from the formula."
            )
        return default

    def limits(self, target: str) -> Limits | None:
        return RISK if self.spec.family == "binomial" and target == "mean" else None

    def bandwidth(self, odds: str, factor: float = 1.0) -> float | None:
        if odds == "kernel" and "augment" in self.sample.designs:
            raise ValueError('augment guards against a wrong logit baseline; use it or "kernel".')
        return super().bandwidth(odds, factor)

    def model_notes(self, fit: Fit) -> list[str]:
        return report.notes(fit, self.spec)

    def fit(self, settings: Settings) -> Fit:
        """Return the fit under checked settings, and warn of what it found."""
        with one_thread():
            default = self.with_odds(settings.bandwidth)
            fit = self._with_findings(default.fit(self.sample, settings), default)
            fit = self.with_fills_checked(fit)
            fit = replace(fit, parameters=response_parameters(default, fit, self.sample))
        for alarm in [*report.alarms(fit), *map(str, collapsed_odds(fit))]:
            warn(alarm)
        warn_of_fit(fit)
        return fit

    def _with_findings(self, fit: Fit, default: CompletedOutcomes) -> Fit:
        """Add the mean at other alphas, where the summary will show it."""
        (alpha,), designs = fit.alphas, self.sample.designs
        fit = fit.finding(MeanAtRoots(tuple(default.effects([a])["mean"] for a in alpha.roots)))
        if alpha.is_open or alpha.plausible:
            profile = vary(self, Variation([None], "mean", bandwidth=fit.settings.bandwidth))
            ends = profile.frame["alpha"].agg(["min", "max"])
            frame = profile.frame[profile.frame["alpha"].round(9).isin([*_SHOWN, *ends.round(9)])]
            shown = "alpha", "alpha_raw", "mean", "se", "lower", "upper", "collapsed"
            rows = zip(*(frame[name].tolist() for name in shown), strict=True)
            fit = fit.finding(MeanCurve(tuple(rows)), *profile.stops)
        u = designs["formula"]
        if "augment" in designs and u.join(designs["augment"]).names == u.names:
            fit = fit.finding(IdleAugment())
        return fit

"""Checks that lean on the likelihood: the outcome's law, its alpha, and its modes."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from smcace.base.alpha import Alpha
from smcace.base.identification import choose_alphas
from smcace.base.maximum import Maximum
from smcace.base.normality import CellLaw, cell_laws, smooth_test
from smcace.cace.checks.check import Check
from smcace.cace.context import Context
from smcace.core.linalg import Array
from smcace.core.problem import RIVAL_GAP
from smcace.core.wald import zero_test
from smcace.inputs.study import Study

_MAXITER = 200


class ShapeChecks:
    """The strata fitted at a fit's alphas, and with the alphas free."""

    def __init__(self, study: Study, context: Context, alphas: Sequence[Alpha]) -> None:
        self._study, self._context, self._alphas = study, context, alphas
        held = Maximum.search(context.problem, [(a.value, a.value) for a in alphas], _MAXITER)
        self.failure = context.thin_stratum or held.failure
        self.laws: dict[str, CellLaw] = {}
        if not self.failure:
            z, d = context.trial.z, context.trial.d
            laws = cell_laws(context.problem, held.theta)
            self.laws = dict(
                sorted((f"Z={z[law.rows[0]]:g}, D={d[law.rows[0]]:g}", law) for law in laws)
            )

    @cached_property
    def quantiles(self) -> Array:
        """Each respondent's place in its own fitted law, which is uniform if that is right."""
        quantiles = np.full(len(self._study.y), np.nan)
        if self._context.trial.family.has_scale:
            for law in self.laws.values():
                quantiles[law.rows[law.seen]] = law.quantiles()
        return quantiles

    def outcome_law(self) -> Check:
        trial = self._context.trial
        if not trial.family.has_scale:
            return Check("not run", "A binary outcome has no shape to check.")
        advice = (
            "The default estimator's effect does not need normal outcomes, but the stratum "
            'tables and estimator="ml" do. Transform the outcome if you need those.'
        )
        if self.failure:
            return Check("warning", f"The strata cannot be fitted: {self.failure}.", advice)
        pvalues = {
            cell: smooth_test(law, trial.weights, trial.sampling) for cell, law in self.laws.items()
        }
        finding = "Respondents' quantile residuals depart most from normal in cell {}"
        return Check.smallest(pvalues, finding, advice, "There are too few clusters.")

    def histograms(self) -> dict[str, tuple[Array, Array, Array, Array]]:
        """Return, by cell, bin edges, the respondents' density, a grid and the fitted density."""
        study, trial, result = self._study, self._context.trial, {}
        low, high = np.nanmin(study.y), np.nanmax(study.y)
        binary = not trial.family.has_scale
        edges = np.array([-0.5, 0.5, 1.5]) if binary else np.linspace(low, high, 41)
        grid = np.linspace(low, high, 2 if binary else 200)
        for cell, law in self.laws.items():
            y, w = study.y[law.rows], study.weights[law.rows]
            seen = np.histogram(y[~np.isnan(y)], edges, weights=w[~np.isnan(y)], density=True)[0]
            fitted = np.empty(len(grid))
            for i, at in enumerate((grid - trial.centre) / trial.spread):
                t = (at - law.means) / law.sigmas
                normal = np.exp(-t * t / 2) / (np.sqrt(2 * np.pi) * law.sigmas * trial.spread)
                density = np.where(at, law.means, 1 - law.means) if binary else normal
                fitted[i] = (law.shares * density).sum(axis=0) * law.responding(at) @ w
            total = fitted.sum() if binary else law.below(np.inf) @ w
            result[cell] = edges, seen, grid, fitted / total
        return result

    @cached_property
    def _free(self) -> Maximum | str:
        """The maximum with the alphas free, or why there is none."""
        if not any(a.source not in ("complete", "fixed") for a in self._alphas):
            return "No alpha is free."
        if self.failure:
            return "The strata cannot be fitted."
        maximum = Maximum.search(self._context.problem, self._context.ranges, _MAXITER)
        return f"With alpha free, {maximum.failure}." if maximum.failure else maximum

    def agreement(self) -> Check:
        """Compare the likelihood's alphas with the moments', allowing for their correlation."""
        context, none = self._context, "No alpha has a shadow variable that is strong enough."
        if not any(alpha.has_shadow for alpha in self._alphas):
            return Check("not run", none)
        advice = 'The stratum models are wrong. Prefer the default estimator to "ml".'
        if isinstance(free := self._free, str):
            return Check("not run", free) if self.failure else Check("warning", free, advice)
        choice = choose_alphas(context.candidates)
        influence, pvalues = free.alpha_influence(), {}
        for k, own in choice.influence.items():
            if not free.curvature.undetermined(
                np.eye(len(free.theta))[[context.problem.alphas[k]]]
            )[0]:
                gap, by_moments = influence[:, [k]], choice.alphas[k].value
                gap[context.moments.arms[k].rows, 0] -= own
                label = f"D={k}: {free.alphas[k]:.3g} against {by_moments:.3g}"
                difference = np.array([free.alphas[k] - by_moments]) / np.linalg.norm(own)
                pvalues[label] = zero_test(
                    difference, gap / np.linalg.norm(own), context.trial.sampling, 1
                )
        return Check.smallest(
            pvalues,
            "The likelihood's alpha differs most from the moments' in {}",
            advice,
            "The two coincide by construction, or one of them is not determined.",
        )

    def modes(self) -> Check:
        if not self._context.trial.family.has_scale and not any(a.estimated for a in self._alphas):
            return Check("not run", "No alpha is estimated.")
        if isinstance(free := self._free, str):
            return Check("not run", free)
        modes = free.retvals()["modes"]
        close = [mode for mode in modes if modes[0]["llf"] - mode["llf"] < RIVAL_GAP]
        where = "; ".join(", ".join(f"{alpha:.3g}" for alpha in mode["alpha"]) for mode in close)
        count = "one mode" if len(close) == 1 else f"{len(close)} modes"
        return Check.of(
            len(close) > 1,
            f"The likelihood has {count} within {RIVAL_GAP:g} units of its highest, at "
            f"alpha = ({where}).",
            "Do not take alpha from the likelihood alone. See profile_likelihood().",
        )

"""Checks that lean on the likelihood: the outcome's law, its alpha, and its modes."""

from functools import cached_property

import numpy as np

from smcace.analyses.checks.check import Check
from smcace.core.linalg import Array
from smcace.estimators.fit import Fit
from smcace.findings import NoLikelihood
from smcace.inference.wald import zero_test
from smcace.likelihood.maximum import Maximum, held_at
from smcace.likelihood.normality import CellLaw, cell_laws, smooth_test
from smcace.likelihood.problem import RIVAL_GAP
from smcace.likelihood.strata import Strata
from smcace.missing.alpha import Alpha
from smcace.missing.group import ResponseGroup
from smcace.missing.sources import estimate_alpha


class ShapeChecks:
    """The strata fitted at a fit's alphas, and with the alphas free."""

    def __init__(self, strata: Strata, fit: Fit) -> None:
        alphas, self._fit = fit.alphas, fit
        self._strata, self._data, self._alphas = strata, strata.data, alphas
        # This is a finding that says why the strata cannot be fitted, or None.
        self.obstacle = strata.obstacle
        self.laws: dict[str, CellLaw] = {}
        if self.obstacle:
            return
        ranges = held_at([alpha.value for alpha in alphas])
        # The fit with the alphas free is needed anyway, and is close to this one.
        theta = self._free.nearby(ranges) if any(a.estimated for a in alphas) else None
        if theta is None:
            held = Maximum.search(strata.problem, ranges)
            theta, self.obstacle = held.theta, held.report() if held.failure else None
        if not self.obstacle:
            z, d = self._data.labels["assignment"], self._data.labels["treatment"]
            laws = cell_laws(strata.problem, theta)
            self.laws = dict(
                sorted((f"Z={z[law.rows[0]]:g}, D={d[law.rows[0]]:g}", law) for law in laws)
            )

    def quantiles(self) -> Array:
        """Return each respondent's place in its own fitted law, which is uniform if that holds."""
        quantiles = np.full(len(self._data.y), np.nan)
        if self._data.is_continuous:
            for law in self.laws.values():
                quantiles[law.rows[law.seen]] = law.quantiles()
        return quantiles

    def outcome_law(self) -> Check:
        if not self._data.is_continuous:
            return Check("not run", "binary")
        if isinstance(self.obstacle, NoLikelihood):
            return Check("not run", "no strata")
        if self.obstacle:
            return Check.of(True, "no law", obstacle=self.obstacle)
        tests = (
            (smooth_test(law, self._data.weights, self._data.sampling), {"cell": cell})
            for cell, law in self.laws.items()
        )
        return Check.smallest("law", tests, "few clusters")

    def histograms(self) -> dict[str, tuple[Array, Array, Array, Array]]:
        """Return, by cell, bin edges, the respondents' density, a grid and the fitted density."""
        data, result = self._data, {}
        y, binary = data.centre + data.y, not data.is_continuous
        low, high = y[data.seen].min(), y[data.seen].max()
        edges = np.array([-0.5, 0.5, 1.5]) if binary else np.linspace(low, high, 41)
        grid = np.linspace(low, high, 2 if binary else 200)
        for cell, law in self.laws.items():
            w, fitted = data.weights[law.rows], np.empty(len(grid))
            seen = np.histogram(y[law.rows][law.seen], edges, weights=w[law.seen], density=True)[0]
            for i, at in enumerate((grid - data.centre) / data.spread):
                t = (at - law.means) / law.sigmas
                normal = np.exp(-t * t / 2) / (np.sqrt(2 * np.pi) * law.sigmas * data.spread)
                density = np.where(at, law.means, 1 - law.means) if binary else normal
                fitted[i] = (law.shares * density).sum(axis=0) * law.responding(at) @ w
            total = fitted.sum() if binary else law.response_rates() @ w
            result[cell] = edges, seen, grid, fitted / total
        return result

    @cached_property
    def _free(self) -> Maximum:
        ranges = [alpha.allowed for alpha in self._strata.spec.alphas]
        return Maximum.search(self._strata.problem, ranges)

    def agreement(self) -> Check:
        """Compare the likelihood's alphas with the moments', allowing for their correlation."""
        if not any(alpha.has_shadow for alpha in self._alphas):
            return Check("not run", "no strong shadow")
        if self.obstacle:
            return Check("not run", "no strata")
        if (free := self._free).failure:
            return Check.of(True, "no free maximum", obstacle=free.report())
        influence, tests = free.alpha_influence(), []
        is_flat = free.curvature.undetermined(free.problem.alpha_jacobian)
        for k, group in enumerate(self._strata.completion.groups):
            alpha, moment_influence = self._by_moments(k, group)
            if moment_influence is not None and not is_flat[k]:
                gap, scale = influence[:, [k]], np.linalg.norm(moment_influence)
                gap[:, 0] -= moment_influence
                difference = np.array([free.alphas[k] - alpha.value]) / scale
                figures = {"group": alpha.label, "own": free.alphas[k], "other": alpha.value}
                tests.append((zero_test(difference, gap / scale, self._data.sampling, 1), figures))
        return Check.smallest("agreement", tests, "nothing to compare")

    def _by_moments(self, k: int, group: ResponseGroup) -> tuple[Alpha, Array | None]:
        """Return a group's alpha from logit odds with its influence, which the fit may have."""
        fit, settings = self._fit, self._fit.settings
        if settings.estimator != "robust" or settings.bandwidth or fit.alpha_influence is None:
            alpha, variable, *_ = estimate_alpha(group)
            return alpha, group.placed(variable.influence[:, 0]) if variable else None
        return fit.alphas[k], fit.alpha_influence[:, k] if fit.alphas[k].estimated else None

    def modes(self) -> Check:
        if not (self._data.is_continuous or any(alpha.estimated for alpha in self._alphas)):
            return Check("not run", "none estimated")
        if not any(alpha.is_free for alpha in self._alphas):
            return Check("not run", "none free")
        if self.obstacle:
            return Check("not run", "no strata")
        if (search := self._free.report()).failure:
            return Check("not run", "no free maximum", {"obstacle": search})
        close = [alphas for llf, alphas in search.modes if search.modes[0][0] - llf < RIVAL_GAP]
        return Check.of(len(close) > 1, "modes", modes=close)

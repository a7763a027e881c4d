"""The posterior of the SACE, and its summary."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import softmax

from smcace.bayes.posterior import Posterior, posterior_table
from smcace.bayes.priors import listed
from smcace.bayes.survival import survival_facts, survival_table
from smcace.bayes.trimming import imbens_manski
from smcace.report.summary import Table, bullets, number
from smcace.report.wording import note

_STRATA = {
    "LL": "survive in either arm",
    "LD": "survive only if treated",
    "DL": "survive only if untreated",
    "DD": "die in either arm",
}
_BLOCKS = (
    {"LL": "Outcome of LL, untreated", "LD": "Outcome of LD", "DL": "Outcome of DL"}
    | {f"strata_{k}": f"Log odds of {k} against LL" for k in _STRATA}
    | {f"response{d}": f"Log odds of response, D={d}" for d in (0, 1)}
    | {f"response_{k}{d}": f"Log odds of response, {k} with D={d}" for k in _STRATA for d in (0, 1)}
)


class SACEResults(Posterior, kind="SACE results"):
    """
    The posterior from `BayesianSACE`.

    Notes
    -----
    The columns of ``draws`` are ``sace``; the sample's ``share.LL`` and so on; and the parameters
    in raw units, such as ``LL.x1``, ``LD.sigma2``, ``strata_DD.Intercept`` and
    ``response_LL1.x1``.

    See Also
    --------
    BayesianSACE.fit : Has an example.
    """

    _title = "Bayesian survivor average causal effect"

    @property
    def bounds(self) -> tuple[float, float]:
        """The trimming bounds, Lee's if monotone and else Zhang and Rubin's; infinite if none."""
        bounds = self._extras["bounds"]
        return (-np.inf, np.inf) if bounds is None else tuple(bounds.values.tolist())

    def _bounds_of(self, name: str) -> Sequence[float]:
        return self.bounds if name == "sace" and self._extras["bounds"] else ()

    def stratum_probabilities(self) -> pd.DataFrame:
        """Return each row's posterior probability of each stratum, on the data's index."""
        self._require_convergence()
        self.model._sample.require_data()
        return self._extras["rows_membership"].copy()

    def _report(self, frame: pd.DataFrame, alpha: float) -> list[Table | str]:
        plan, facts = self.model._spec, Table.of_facts(self._facts())
        alarm = " ".join(self._extras["notes"])
        alarm = alarm and f"NOT NORMAL. {alarm} Transform the outcome, or rely on the bounds."
        notes = bullets(
            "Notes", [*map(note, self.model._sample.findings), *self._notes(frame, alpha)]
        )
        if not self.converged:
            remedy = (
                "Fit again with more draws. If the chains still disagree, the data support rival "
                "mixtures: report the bounds."
            )
            advice = self._unconverged(remedy)
            return [
                *advice,
                facts,
                alarm,
                self._bounds_line(alpha),
                notes,
                survival_table(plan.counts),
            ]
        title = "Effect among those who would survive in either arm (LL)"
        shares = {f"share.{name}": f"{name}: {meaning}" for name, meaning in _STRATA.items()}
        parts: list[Table | str] = [
            facts,
            alarm,
            posterior_table(title, frame, {"sace": "SACE"}, alpha, sign=True),
            self._bounds_line(alpha),
            notes,
            posterior_table("Shares of the strata", frame, shares, alpha),
            survival_table(plan.counts),
        ]
        for block, title in _BLOCKS.items():
            if terms := {n: n.partition(".")[2] for n in frame.index if n.startswith(f"{block}.")}:
                parts.append(posterior_table(f"{title} [{block}]", frame, terms, alpha))
        return parts

    def _facts(self) -> list[tuple[str, str]]:
        plan, sample = self.model._spec, self.model._sample
        facts = survival_facts(sample, plan.counts)
        facts.append(("Strata", ", ".join(plan.strata) + " (monotone)" * plan.monotone))
        if "propensity" in sample.designs:
            facts.append(("Random given", ", ".join(sample.designs["propensity"].names[1:])))
        if plan.counts[:, 2].any():
            response = "by stratum" if plan.missingness == "by-stratum" else "same in all strata"
            facts.append(("Response", f"{response}; alpha fixed at {listed(plan.alphas)}"))
        prior = {key: ", ".join(f"{v:.3g}" for v in values) for key, values in plan.prior.items()}
        text = (
            "effect SD {effect}; coefficients SD {coefficient}; variances inverse gamma "
            "({variance}); logits SD ({logit})"
        )
        return [*facts, ("Priors", text.format(**prior)), self._sampler_fact()]

    def _bounds_line(self, alpha: float) -> str:
        if (bounds := self._extras["bounds"]) is None:
            return (
                "There are no trimming bounds: so few survive that, without monotonicity, nobody "
                "need be in LL. Any estimate rests on normality alone."
            )
        plan = self.model._spec
        lower, upper, low, high = map(number, (*self.bounds, *imbens_manski(bounds, alpha)))
        text = (
            f"{'Lee' if plan.monotone else 'Zhang-Rubin'} bounds, which need no normality: {lower} "
            f"to {upper}.\n{100 * (1 - alpha):g}% Imbens-Manski interval: [{low}, {high}]."
        )
        if plan.counts[:, 2].any():
            text += (
                "\nThe bounds take survivors' outcomes as missing at random given the selection "
                "terms, whatever the model assumes."
            )
        return text

    def _notes(self, frame: pd.DataFrame, alpha: float) -> list[str]:
        notes = [
            "Narrowing the bounds to a point rests on normal outcomes in each stratum, with LL's "
            "slopes and variance the same in both arms. Skew or long tails are read as a stratum."
        ]
        if self._extras["bounds"]:
            low, high = imbens_manski(self._extras["bounds"], alpha)
            if frame["median"].iloc[0] < low or frame["median"].iloc[0] > high:
                notes.append("The SACE lies outside the bounds' interval: the model may not fit.")
        effects, log_masses = np.array(self._extras["modes"]).T
        effects = np.sort(effects[softmax(log_masses) > 0.01])
        if np.ptp(effects) > self._draws["sace"].groupby("chain").std().min():
            notes.append(
                f"The posterior has rival modes, with SACEs of {', '.join(map(number, effects))}. "
                + "The chains move between them; see plot() before quoting the median."
                * self.converged
            )
        if "propensity" in self.model._sample.designs:
            notes.append(
                "The fitted propensity score is a covariate of the model and weights the bounds. "
                "Both treat it as known."
            )
        return notes

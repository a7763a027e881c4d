"""The words of `BayesianSACE`: its notes and its summary."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from smcace.analyses.trimming import imbens_manski
from smcace.findings import Finding, Heap, ResidualShape
from smcace.inference.estimates import Inference
from smcace.inputs.sample import Sample
from smcace.mcmc.sace_specification import SACESpecification
from smcace.report.bounds import survival_facts, survival_table
from smcace.report.fits import Parts
from smcace.report.posterior import PosteriorTables, listed
from smcace.report.summary import Table, bullets, number
from smcace.report.wording import note

# Each of the posterior's modes is given by its SACE and its log mass.
Modes = list[tuple[float, float]]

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


def summary(
    sample: Sample,
    spec: SACESpecification,
    tables: PosteriorTables,
    modes: Modes,
    bounds: Inference | None,
    findings: Sequence[Finding],
) -> Parts:
    """Return the SACE beside its bounds, or the bounds alone if the chains did not converge."""
    heading: Parts = [Table.of_facts([*_facts(sample, spec), tables.sampler_fact()])]
    if findings:
        evidence = " ".join(map(_shape, findings))
        heading.append(f"NOT NORMAL. {evidence} Transform the outcome, or rely on the bounds.")
    notes = [*map(note, sample.findings), *_notes(sample, tables, modes, bounds)]
    context = _bounds_line(spec, bounds, tables.alpha), bullets("Notes", notes)
    if not tables.converged:
        remedy = (
            "Fit again with more draws. If the chains still disagree, the data support rival "
            "mixtures: report the bounds."
        )
        return [*tables.unconverged(remedy), *heading, *context, survival_table(spec.counts)]
    title = "Effect among those who would survive in either arm (LL)"
    shares = {f"share.{name}": f"{name}: {meaning}" for name, meaning in _STRATA.items()}
    parts = [*heading, tables.table(title, {"sace": "SACE"}, sign=True), *context]
    parts += [tables.table("Shares of the strata", shares), survival_table(spec.counts)]
    for block, title in _BLOCKS.items():
        terms = {n: n.partition(".")[2] for n in tables.draws if n.startswith(f"{block}.")}
        parts.append(tables.table(f"{title} [{block}]", terms))
    return parts


def _shape(finding: Finding) -> str:
    match finding:
        case Heap(share, value):
            return (
                f"{share:.0%} of the outcomes equal {value:g}, and the model may take such a heap "
                "for a stratum."
            )
        case ResidualShape(skewness, kurtosis):
            return (
                f"Untreated survivors are all LL, yet their residuals have skewness {skewness:.1f} "
                f"and kurtosis {kurtosis:.1f} (0 and 3 if normal)."
            )
    return note(finding)


def _facts(sample: Sample, spec: SACESpecification) -> list[tuple[str, str]]:
    facts = survival_facts(sample, spec.counts)
    facts.append(("Strata", ", ".join(spec.strata) + (" (monotone)" if spec.monotone else "")))
    if "propensity" in sample.designs:
        facts.append(("Random given", ", ".join(sample.designs["propensity"].names[1:])))
    if spec.counts[:, 2].any():
        response = "by stratum" if spec.missingness == "by-stratum" else "same in all strata"
        facts.append(("Response", f"{response}; alpha fixed at {listed(spec.alphas)}"))
    prior = {key: ", ".join(f"{v:.3g}" for v in values) for key, values in spec.prior.items()}
    text = (
        "effect SD {effect}; coefficients SD {coefficient}; variances inverse gamma "
        "({variance}); logits SD ({logit})"
    )
    return [*facts, ("Priors", text.format(**prior))]


def _bounds_line(spec: SACESpecification, bounds: Inference | None, alpha: float) -> str:
    if bounds is None:
        return (
            "There are no trimming bounds: so few survive that, without monotonicity, nobody "
            "need be in LL. Any estimate rests on normality alone."
        )
    lower, upper, low, high = map(number, (*bounds.values, *imbens_manski(bounds, alpha)))
    text = (
        f"{'Lee' if spec.monotone else 'Zhang-Rubin'} bounds, which need no normality: {lower} "
        f"to {upper}.\n{100 * (1 - alpha):g}% Imbens-Manski interval: [{low}, {high}]."
    )
    if spec.counts[:, 2].any():
        text += (
            "\nThe bounds take survivors' outcomes as missing at random given the selection "
            "terms, whatever the model assumes."
        )
    return text


def _notes(
    sample: Sample, tables: PosteriorTables, modes: Modes, bounds: Inference | None
) -> list[str]:
    notes = [
        "Narrowing the bounds to a point rests on normal outcomes in each stratum, with LL's "
        "slopes and variance the same in both arms. Skew or long tails are read as a stratum."
    ]
    if bounds:
        low, high = imbens_manski(bounds, tables.alpha)
        if (median := tables.frame.loc["sace", "median"]) < low or median > high:
            notes.append("The SACE lies outside the bounds' interval: the model may not fit.")
    effects, log_masses = np.array(modes).T
    effects = np.sort(effects[softmax(log_masses) > 0.01])
    if np.ptp(effects) > tables.draws["sace"].groupby("chain").std().min():
        rivals = f"The posterior has rival modes, with SACEs of {', '.join(map(number, effects))}. "
        if tables.converged:
            rivals += "The chains move between them; see plot() before quoting the median."
        notes.append(rivals)
    if "propensity" in sample.designs:
        notes.append(
            "The fitted propensity score is a covariate of the model and weights the bounds. "
            "Both treat it as known."
        )
    return notes

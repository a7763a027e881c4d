"""The words of `BayesianLATE`: its cautions, its notes and its summary."""

from itertools import compress

import pandas as pd

from smcace.analyses.derived import WEAK_FIRST_STAGE
from smcace.bayes import late_specification as late
from smcace.bayes.checks import difference_z
from smcace.bayes.late_specification import MISSING, LATESpecification
from smcace.bayes.posterior_report import PosteriorTables, listed
from smcace.inputs.frames import listing
from smcace.inputs.pooling import Pooling
from smcace.inputs.sample import Sample
from smcace.missing.specification import PURE
from smcace.report.bounds import REWEIGHTED, pooled_groups
from smcace.report.cautions import RISK_DIFFERENCE, Caution, WeakFirstStage, out_of_range
from smcace.report.fits import Parts
from smcace.report.summary import Summary, Table, bullets

_SHARES = {"share.complier": "compliers"} | {f"share.{k}": f"{k}-takers" for k in PURE}
_OUTCOMES = (
    {"outcome.complier0": "untreated compliers", "outcome.complier1": "treated compliers"}
    | {f"outcome.{k}": f"{k}-takers" for k in PURE}
    | {f"outcome.{k}_z{z}": f"{k}-takers, Z={z}" for k in PURE for z in (0, 1)}
    | {f"outcome.z{z}": f"everyone with Z={z}" for z in (0, 1)}
)


def summary(
    sample: Sample,
    spec: LATESpecification,
    tables: PosteriorTables,
    groups: pd.DataFrame | None,
    pooling: Pooling | None,
) -> Summary:
    """Return the LATE with what it rests on, or the chains one by one if they did not converge."""
    title = "Bayesian local average treatment effect"
    facts = [
        ("Outcome", f"{sample.outcome} (binary)"),
        ("Design", f"Z = {sample.names['assignment']}, D = {sample.names['treatment']}"),
        ("Rows", f"{sample.nobs:,}, with {spec.pooled[..., MISSING].sum():,} outcomes missing"),
    ]
    heading = Table.of_facts([*facts, *_assumptions(spec), tables.sampler_fact()])
    labels = [f"Z={z}, D={d}" for z in (0, 1) for d in (0, 1)]
    counts = pd.DataFrame(spec.pooled.reshape(4, 3), labels, ["y=0", "y=1", "missing"])
    cells = Table("Cells", counts)
    if not tables.converged:
        chains = tables.unconverged("Fit again with more draws and warmup.")
        return tables.summary(title, [*chains, heading, cells])
    effect = "Effect of treatment among compliers (risk difference)"
    level, alphas = f"{100 * (1 - tables.alpha):g}% interval", {"alpha0": "D=0", "alpha1": "D=1"}
    group_title = f"Groups: complier share, P(group | complier), LATE ({level})"
    parts: Parts = [
        heading,
        *_alarms(spec, pooling),
        tables.table(effect, {"late": "LATE", "itt": "Intention to treat"}, sign=True),
        bullets("Notes", [*_notes(spec, tables.draws), *_group_notes(spec, pooling)]),
        "" if groups is None else Table(group_title, groups),
        tables.table("Shares of the classes", _SHARES),
        tables.table(f"P({sample.outcome} = 1)", _OUTCOMES),
        tables.table("Alpha (above 0: y=1 is reported more often)", alphas),
        cells,
    ]
    return tables.summary(title, parts)


def _weak_groups(spec: LATESpecification) -> dict[str, float]:
    strengths = zip(spec.labels, map(late.strength, spec.counts), strict=False)
    return {label: strength for label, strength in strengths if strength < WEAK_FIRST_STAGE}


def weak_first_stages(spec: LATESpecification) -> list[Caution]:
    """Return a caution if the whole trial shows few compliers, and one for groups that do."""
    cautions: list[Caution] = []
    if (strength := late.strength(spec.balanced())) < WEAK_FIRST_STAGE:
        cautions.append(WeakFirstStage(strength, bayesian=True))
    if weak := _weak_groups(spec):
        names = tuple(f"{spec.grouping}[{label}]" for label in weak)
        cautions.append(WeakFirstStage(min(weak.values()), names, bayesian=True))
    return cautions


def impossible_medians(ratios: pd.DataFrame) -> list[Caution]:
    """Return a caution if the median of any of these draws cannot be a risk difference."""
    subjects = [f"the median of {name}" for name in ratios]
    return out_of_range(subjects, ratios.median(), RISK_DIFFERENCE)


def one_armed(spec: LATESpecification) -> str:
    """Say which groups the overall LATE leaves out, if any."""
    lacking = ~spec.comparable & spec.counts.any(axis=(1, 2, 3))
    if not lacking.any():
        return ""
    return (
        f"The overall LATE leaves out the groups of {spec.grouping!r} that have only one arm "
        f"({listing(compress(spec.labels, lacking))}; {spec.counts[lacking].sum():,} people), and "
        "their own LATEs reflect the prior. To keep them, merge groups that had the same chance "
        "of assignment."
    )


def _group_notes(spec: LATESpecification, pooling: Pooling | None) -> list[str]:
    if pooling is None:
        return ["The overall LATE is from the pooled counts."] if spec.labels else []
    notes = ["The overall LATE is the groups' average, weighted by their numbers of compliers."]
    if pooling.pooled:
        cause = (
            "so that they share the uncertain alpha"
            if spec.has_uncertain_alpha
            else "since an average of many small fits would be drawn towards the prior"
        )
        shared = " They share one model of response." if spec.pooled[..., MISSING].any() else ""
        notes.append(
            f"{pooled_groups(pooling, spec.grouping)} for it, {cause}. {REWEIGHTED}{shared}"
        )
    return [*notes, one_armed(spec)]


def _notes(spec: LATESpecification, draws: pd.DataFrame) -> list[str]:
    notes = []
    if spec.model == "wald":
        notes.append(
            f"{(draws['late'].abs() > 1).mean():.1%} of the LATE's draws lie outside "
            "[-1, 1], and it has no posterior mean. This model ignores the dependence of y and "
            'D within an arm, so its interval can be too short or too long; prefer "strata".'
        )
    elif any(name.startswith("alpha") for name in draws):
        notes.append(
            "The data move alpha from its prior only through the assumption that response "
            "depends on y and D alone, not on Z or the class."
        )
    for d, name in enumerate(PURE):
        if spec.has_class(d) and not spec.exclusion[d]:
            notes.append(
                f"Without exclusion for {name}-takers the data only bound the LATE. Within "
                "the bounds the posterior follows the prior, however large the trial."
            )
        if spec.has_class(d) and not spec.pooled[1 - d, d].any():
            notes.append(
                f"No {name}-taker was seen, but a few are allowed for. If the design rules "
                "them out, give them 0 in prior['shares'], which is (never, complier, always)."
            )
    if weak := _weak_groups(spec):
        notes.append(
            f"Groups with little sign of compliers: {listing(weak)}. Their LATEs reflect the "
            "prior, and their shares and weights are overstated, since a share cannot be "
            "negative. Do not drop them: choosing groups by observed compliance adds bias."
        )
    return notes


def _alarms(spec: LATESpecification, pooling: Pooling | None) -> list[str]:
    """What the reader must know before the estimate."""
    table, alarms = spec.balanced(), []
    if pooling is None and late.unequal_assignment(spec):
        alarms.append(
            "UNEQUAL ASSIGNMENT. The share assigned to treatment differs by group, and these "
            "saved draws pool the counts, so the overall LATE is confounded. Fit again."
        )
    # Assignment to d only adds compliers to those who take d, whatever their outcome.
    sizes = table.sum(axis=(1, 2))
    for d in (0, 1):
        for y, label in enumerate(("y=0", "y=1", "y missing")):
            if spec.exclusion[d] and (2 * d - 1) * difference_z(table[:, d, y], sizes) < -3:
                alarms.append(
                    f"THE COUNTS CONTRADICT THE MODEL. D={d} with {label} is clearly rarer under "
                    f"Z={d} than under Z={1 - d}, which exclusion and monotonicity forbid. Do not "
                    "rely on the estimate below."
                )
    return alarms


def _assumptions(spec: LATESpecification) -> list[tuple[str, str]]:
    prior = spec.prior
    freed = [f"{k}-takers" for d, k in enumerate(PURE) if not spec.exclusion[d]]
    priors = [f"shares Dirichlet{listed(prior['shares'])}"]
    priors.append(f"outcomes Beta{listed(prior['outcome'])}")
    priors += [f"{k} Beta{listed(prior[k])}" for k in late.STRATA if prior[k] != prior["outcome"]]
    alphas = [
        f"D={d}: " + (f"Normal({mean:g}, SD {sd:g})" if sd else f"fixed at {mean:g}")
        for d, (mean, sd) in enumerate(spec.alphas)
        if spec.pooled[:, d, MISSING].any()
    ]
    if alphas and spec.model == "strata":
        priors.append(f"response Beta{listed(prior['response'])}")
    exclusion = f"no exclusion for {' or '.join(freed)}" if freed else "exclusion"
    facts = [("Model", f"{spec.model}, with {exclusion}"), ("Priors", "; ".join(priors))]
    return [*facts, ("Alpha", "; ".join(alphas))] if alphas else facts

"""The CACE summary: the effect first, then what it rests on."""

from typing import TYPE_CHECKING

import pandas as pd

from smcace.base.maximum import normality_line
from smcace.cace import derived, weak_set
from smcace.cace.estimators import ESTIMATORS
from smcace.cace.plan import PURE, Plan
from smcace.report.estimates import estimates_table
from smcace.report.summary import Summary, Table, bullets, number

if TYPE_CHECKING:
    from smcace.cace.results import CACEResults

_BLOCKS = {
    "complier1": "Treated compliers",
    "complier0": "Untreated compliers",
    "always": "Always-takers",
    "never": "Never-takers",
    "controls": "Controls, common to all strata",
    "selection0": "Log odds of response, D=0",
    "selection1": "Log odds of response, D=1",
    "compliance_always": "Log odds of always-taker against complier",
    "compliance_never": "Log odds of never-taker against complier",
}


def summarize(res: "CACEResults", alpha: float) -> Summary:
    """Return the summary of any fit: identified or not, converged or not."""
    fit, study, plan = res._fit, res.model._study, res.model._plan
    kernel = ", kernel odds" * (fit.extras["odds"] == "kernel")
    estimator = ESTIMATORS[fit.estimator].title + kernel + ", augmented" * plan.has("augment")
    roles = f"assignment {study.names['assignment']}, treatment {study.names['treatment']}"
    facts = [("Design", plan.describe()), ("Z and D", roles)]
    given = dict.fromkeys(column.term for column in plan.columns["propensity"][1:])
    facts += [("Random given", ", ".join(given))] * plan.has("propensity")
    if any(alpha.strength is not None for alpha in fit.alphas):
        terms = [column.term for column in plan.columns["shadow"][1:]]
        if plan.assignment_is_shadow:
            terms.append(study.names["assignment"])
        facts.append(("Shadow variable", ", ".join(dict.fromkeys(terms))))
    missing = sum(count for _, count in plan.cells.values())
    head = res._heading(plan.family, missing, facts, ("Estimator", estimator), 1 - alpha)
    head.append(weak_set.describe(fit.extras.get("weak_set")))
    design: list[Table | str] = [bullets("Notes", fit.notes), _cells(plan)]
    if plan.classes:
        strength = derived.first_stage_f(fit.effects)
        title = "Shares of the classes" + f" (first-stage F = {strength:,.1f})" * (strength > 0)
        design.append(estimates_table(title, derived.shares(fit.effects), alpha, tests=False))
    design.append(res._alpha_table(alpha))
    title = "Complier average causal effect" + res._verdict()
    if fit.advice:
        return Summary(title, [*head, *res._unidentified(alpha), *design])
    return Summary(title, [*head, *_effect(res, alpha), *design, *_strata(res, alpha)])


def _effect(res: "CACEResults", alpha: float) -> list[Table | str]:
    fit, plan = res._fit, res.model._plan
    parts: list[Table | str] = []
    unit = " (risk difference)" * (plan.family == "binomial")
    headline = fit.effects.take(["CACE", "ITT"], ["CACE", "Intention to treat"])
    parts.append(estimates_table(f"Effect of treatment among compliers{unit}", headline, alpha))
    parts.append(normality_line(fit.extras.get("normality")))
    if "plug_in" in fit.extras:
        parts.append(
            f"The stratum models imply a CACE of {number(fit.extras['plug_in'])}; a wide gap "
            "would say that they fit badly."
        )
    if "robust" in fit.extras:
        parts.append(
            f"Without the stratum models these alphas give {number(fit.extras['robust'])}; a "
            "wide gap would say that those models fit badly."
        )
    if plan.has("outcome"):
        slopes = fit.effects.take(plan.slopes, plan.names("outcome"))
        parts.append(
            estimates_table("CACE(x): how the effect varies with the terms", slopes, alpha)
        )
    means, notes = derived.complier_means(fit.effects, plan.family)
    labels = ["untreated", "treated", "risk ratio", "odds ratio"][: len(means.names)]
    table = estimates_table(
        "Compliers' mean outcome", means.take(means.names, labels), alpha, tests=False
    )
    return [*parts, table, *notes * bool(means.ratios and pd.isna(means.values).any())]


def _cells(plan: Plan) -> Table:
    rows = {}
    for (z, d), (seen, missing) in plan.cells.items():
        if seen:
            classes = ["compliers"] * (z == d) + [f"{PURE[d]}-takers"] * plan.has_pure_cell(d)
            rate = f"{missing / (seen + missing):.1%}"
            rows[f"Z={z}, D={d}"] = [seen + missing, seen, missing, rate, " and ".join(classes)]
    columns = ["rows", "seen", "missing", "% missing", "who they are"]
    return Table("Cells", pd.DataFrame.from_dict(rows, orient="index", columns=columns))


def _strata(res: "CACEResults", alpha: float) -> list[Table | str]:
    if res._fit.params is None:
        return [res._fit.absent]
    parts: list[Table | str] = [*res._block_tables(_BLOCKS, alpha)]
    line = f"Log-likelihood: {res.llf:,.2f}." if res.llf == res.llf else ""
    if res.model._plan.family == "normal" and res.pooled_variance.params.notna().all():
        line += (
            " Variance of the compliers' outcome pooled over arms, at their mean covariates: "
            f"{number(res.pooled_variance.params.iloc[0])}."
        )
    return [*parts, line.strip()]

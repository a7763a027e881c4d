"""The posterior of the LATE, and its summary."""

import pandas as pd

from smcace.bayes.late_plan import MISSING, PURE, Plan, first_stage_z, unequal_assignment
from smcace.bayes.posterior import Posterior, posterior_table
from smcace.bayes.priors import listed
from smcace.bayes.rates import difference_z
from smcace.core.linalg import Array
from smcace.errors import NotAvailableError
from smcace.inputs.frames import listing
from smcace.report.cautions import RISK_DIFFERENCE, Caution, WeakFirstStage, attach, out_of_range
from smcace.report.summary import Table, bullets

WEAK_FIRST_STAGE = 10
_SHARES = {"share.complier": "compliers"} | {f"share.{k}": f"{k}-takers" for k in PURE}
_OUTCOMES = (
    {"outcome.complier0": "untreated compliers", "outcome.complier1": "treated compliers"}
    | {f"outcome.{k}": f"{k}-takers" for k in PURE}
    | {f"outcome.{k}_z{z}": f"{k}-takers, Z={z}" for k in PURE for z in (0, 1)}
    | {f"outcome.z{z}": f"everyone with Z={z}" for z in (0, 1)}
)


class LATEResults(Posterior, kind="LATE results"):
    """
    The posterior from `BayesianLATE`.

    Notes
    -----
    The columns of ``draws`` are ``late``, ``itt``, each ``outcome.*`` probability and each
    ``share.*``; with missing outcomes ``response0``, ``alpha0`` and the like; with groups
    ``late[label]``, ``share.complier[label]`` and ``weight[label]``.

    Examples
    --------
    >>> table = smcace.datasets.load_vitamin_a()
    >>> model = smcace.BayesianLATE.from_counts(table, outcome="survived", model="wald")
    >>> model.fit(rng=0).converged
    True
    """

    _title = "Bayesian local average treatment effect"

    def _without_moments(self) -> list[str]:
        ratios = [name for name in self._draws if name.partition("[")[0] == "late"]
        return ratios if self.model._spec.model == "wald" else []

    def _own_cautions(self) -> list[Caution]:
        plan = self.model._spec
        cautions: list[Caution] = []
        if _is_weak(plan.pooled):
            cautions.append(WeakFirstStage(_strength(plan.pooled), bayesian=True))
        groups = zip(plan.labels, plan.counts, strict=False)
        if weak := {f"{plan.grouping}[{k}]": _strength(own) for k, own in groups if _is_weak(own)}:
            cautions.append(WeakFirstStage(min(weak.values()), tuple(weak), bayesian=True))
        # Only the Wald model's ratios can leave their range.
        if self.converged and (ratios := self._without_moments()):
            subjects = [f"the median of {name}" for name in ratios]
            cautions += out_of_range(subjects, self._draws[ratios].median(), RISK_DIFFERENCE)
        return cautions

    def group_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """
        Return a row for each group.

        Parameters
        ----------
        alpha : float
            The posterior probability outside the interval.

        Returns
        -------
        DataFrame
            The group's size; the posterior means of its complier share and of its weight,
            P(group | complier); and its LATE's median and interval.
        """
        plan = self.model._spec
        if not plan.labels:
            raise NotAvailableError("This needs groups= where the model is built.")
        self._require_convergence()
        frame = self.summary_frame(alpha)

        def part(name: str, column: str) -> Array:
            # With full compliance a share, and with one group its weight, is 1 and is not drawn.
            names = [f"{name}[{label}]" for label in plan.labels]
            return frame[column].reindex(names, fill_value=1.0).to_numpy()

        columns = {
            "rows": plan.counts.sum(axis=(1, 2, 3)),
            "compliers": part("share.complier", "mean"),
            "weight": part("weight", "mean"),
            "late": part("late", "median"),
            "lower": part("late", "lower"),
            "upper": part("late", "upper"),
        }
        groups = pd.DataFrame(columns, pd.Index(plan.labels, name=plan.grouping))
        return attach(groups, self.cautions)

    def _report(self, frame: pd.DataFrame, alpha: float) -> list[Table | str]:
        plan, sample = self.model._spec, self.model._sample
        missing = plan.pooled[..., MISSING].sum()
        facts = [
            ("Outcome", f"{sample.outcome} (binary)"),
            ("Design", f"Z = {sample.names['assignment']}, D = {sample.names['treatment']}"),
            ("Rows", f"{self.nobs:,}, with {missing:,} outcomes missing"),
            *_assumptions(plan),
            self._sampler_fact(),
        ]
        if not self.converged:
            advice = self._unconverged("Fit again with more draws and warmup.")
            return [*advice, Table.of_facts(facts), _cells(plan)]
        effects = {"late": "LATE", "itt": "Intention to treat"}
        title = "Effect of treatment among compliers (risk difference)"
        parts: list[Table | str] = [
            Table.of_facts(facts),
            *_alarms(plan),
            posterior_table(title, frame, effects, alpha, sign=True),
            bullets("Notes", self._notes()),
        ]
        if plan.labels:
            title = f"Groups: complier share, P(group | complier), LATE ({1 - alpha:.0%} interval)"
            parts.append(Table(title, self.group_frame(alpha)))
        blocks = {
            "Shares of the classes": _SHARES,
            f"P({sample.outcome} = 1)": _OUTCOMES,
            "Alpha (above 0: y=1 is reported more often)": {"alpha0": "D=0", "alpha1": "D=1"},
        }
        for title, labels in blocks.items():
            if frame.index.isin(labels).any():
                parts.append(posterior_table(title, frame, labels, alpha))
        return [*parts, _cells(plan)]

    def _notes(self) -> list[str]:
        plan, notes = self.model._spec, []
        if plan.model == "wald":
            notes.append(
                f"{(self._draws['late'].abs() > 1).mean():.1%} of the LATE's draws lie outside "
                "[-1, 1], and it has no posterior mean. This model ignores the dependence of y and "
                'D within an arm, so its interval can be too short or too long; prefer "strata".'
            )
        elif any(name.startswith("alpha") for name in self._draws):
            notes.append(
                "The data move alpha from its prior only through the assumption that response "
                "depends on y and D alone, not on Z or the class."
            )
        for d, name in enumerate(PURE):
            if plan.has_class(d) and not plan.exclusion[d]:
                notes.append(
                    f"Without exclusion for {name}-takers the data only bound the LATE. Within "
                    "the bounds the posterior follows the prior, however large the trial."
                )
            if plan.has_class(d) and not plan.pooled[1 - d, d].any():
                notes.append(
                    f"No {name}-taker was seen, but a few are allowed for. If the design rules "
                    "them out, give them 0 in prior['shares'], which is (never, complier, always)."
                )
        weak = [k for k, table in zip(plan.labels, plan.counts, strict=False) if _is_weak(table)]
        if weak:
            notes.append(
                f"Groups with little sign of compliers: {listing(weak)}. Their LATEs reflect the "
                "prior, and their shares and weights are overstated, since a share cannot be "
                "negative. Do not drop them: choosing groups by observed compliance adds bias."
            )
        if plan.labels:
            notes.append("The overall LATE is from the pooled counts, not an average of groups'.")
        return notes


def _strength(table: Array) -> float:
    """The first stage's F; a negative first stage is no evidence of compliers at all."""
    return max(first_stage_z(table), 0.0) ** 2


def _is_weak(table: Array) -> bool:
    return _strength(table) < WEAK_FIRST_STAGE


def _alarms(plan: Plan) -> list[str]:
    """What the reader must know before the estimate."""
    table, alarms = plan.pooled, []
    if confounding := unequal_assignment(plan):
        alarms.append(f"UNEQUAL ASSIGNMENT. {confounding}")
    # Assignment to d only adds compliers to those who take d, whatever their outcome.
    sizes = table.sum(axis=(1, 2))
    for d in (0, 1):
        for y, label in enumerate(("y=0", "y=1", "y missing")):
            if plan.exclusion[d] and (2 * d - 1) * difference_z(table[:, d, y], sizes) < -3:
                alarms.append(
                    f"THE COUNTS CONTRADICT THE MODEL. D={d} with {label} is clearly rarer under "
                    f"Z={d} than under Z={1 - d}, which exclusion and monotonicity forbid. Do not "
                    "rely on the estimate below."
                )
    return alarms


def _assumptions(plan: Plan) -> list[tuple[str, str]]:
    prior = plan.prior
    freed = [f"{k}-takers" for d, k in enumerate(PURE) if not plan.exclusion[d]]
    priors = [f"shares Dirichlet{listed(prior['shares'])}"]
    priors.append(f"outcomes Beta{listed(prior['outcome'])}")
    for name in (*PURE, "complier0", "complier1"):
        priors += [f"{name} Beta{listed(prior[name])}"] * (prior[name] != prior["outcome"])
    alphas = [
        f"D={d}: " + (f"Normal({mean:g}, SD {sd:g})" if sd else f"fixed at {mean:g}")
        for d, (mean, sd) in enumerate(plan.alphas)
        if plan.pooled[:, d, MISSING].any()
    ]
    if alphas and plan.model == "strata":
        priors.append(f"response Beta{listed(prior['response'])}")
    exclusion = f"no exclusion for {' or '.join(freed)}" if freed else "exclusion"
    facts = [("Model", f"{plan.model}, with {exclusion}"), ("Priors", "; ".join(priors))]
    return facts + [("Alpha", "; ".join(alphas))] * bool(alphas)


def _cells(plan: Plan) -> Table:
    labels = [f"Z={z}, D={d}" for z in (0, 1) for d in (0, 1)]
    return Table(
        "Cells", pd.DataFrame(plan.pooled.reshape(4, 3), labels, ["y=0", "y=1", "missing"])
    )

"""The posterior of the LATE."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from smcace.base.model import study_of
from smcace.base.study import Study
from smcace.bayes.late_report import impossible_medians, summary, weak_first_stages
from smcace.bayes.late_specification import LATESpecification
from smcace.bayes.posterior import Posterior
from smcace.bayes.posterior_report import PosteriorTables
from smcace.core.linalg import Array
from smcace.errors import NotAvailableError
from smcace.inputs.pooling import Pooling
from smcace.report.cautions import Caution, attach
from smcace.report.summary import Summary
from smcace.storage.records import findings_from, findings_record


@dataclass(eq=False, repr=False)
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

    # None without groups, and in a file of format 1, whose overall draws are from the raw counts.
    _pooling: Pooling | None = None

    @property
    def _study(self) -> Study[LATESpecification]:
        return study_of(self.model)

    def _record(self) -> dict[str, Any]:
        return super()._record() | {"pooling": findings_record(self._pooling)}

    @classmethod
    def _from_record(cls, record: dict[str, Any], *more: Any) -> Self:
        return super()._from_record(record, findings_from(record.get("pooling")))

    def _without_moments(self) -> list[str]:
        ratios = [name for name in self._draws if name.partition("[")[0] == "late"]
        return ratios if self._study.spec.model == "wald" else []

    @property
    def cautions(self) -> tuple[Caution, ...]:
        """What to know before quoting the numbers; they follow from the counts and the draws."""
        cautions = [*super().cautions, *weak_first_stages(self._study.spec)]
        # Only the Wald model's ratios can leave their range.
        if self.converged and (ratios := self._without_moments()):
            cautions += impossible_medians(self._draws[ratios])
        return tuple(cautions)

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

        Examples
        --------
        >>> trial = smcace.datasets.simulate_attrition(rng=0).dropna()
        >>> roles = {"assignment": trial.z, "treatment": trial.d, "groups": trial.x1 > 0}
        >>> model = smcace.BayesianLATE(trial.y > 0, model="wald", **roles)
        >>> len(model.fit(draws=500, rng=0).group_frame())
        2
        """
        spec = self._study.spec
        if not spec.labels:
            raise NotAvailableError("This needs groups= where the model is built.")
        self._require_convergence()
        frame = self.summary_frame(alpha)

        def part(name: str, column: str) -> Array:
            # With full compliance a share, and with one group its weight, is 1 and is not drawn.
            names = [f"{name}[{label}]" for label in spec.labels]
            return frame[column].reindex(names, fill_value=1.0).to_numpy()

        columns = {
            "rows": spec.counts.sum(axis=(1, 2, 3)),
            "compliers": part("share.complier", "mean"),
            "weight": part("weight", "mean"),
            "late": part("late", "median"),
            "lower": part("late", "lower"),
            "upper": part("late", "upper"),
        }
        groups = pd.DataFrame(columns, pd.Index(spec.labels, name=spec.grouping))
        return attach(groups, self.cautions)

    def _report(self, tables: PosteriorTables) -> Summary:
        spec = self._study.spec
        groups = self.group_frame(tables.alpha) if spec.labels and self.converged else None
        return summary(self._study.sample, spec, tables, groups, self._pooling)

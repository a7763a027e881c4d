"""A model as a checked study and a plan, from which everything else is derived."""

from types import SimpleNamespace
from typing import Any, Generic, Self, TypeVar

from smcace.inputs.study import Study
from smcace.storage import Stored

Plan = TypeVar("Plan")


class Model(Stored, Generic[Plan]):
    """
    The base of every model.

    The plan is a frozen dataclass of the user's options and of names; it holds no rows.
    Scaled arrays and the like are cached properties, which start from ``require_data()``.
    """

    _study: Study
    _plan: Plan
    data: Any

    def _setup(self, study: Study, plan: Plan) -> None:
        self._study, self._plan = study, plan
        self.nobs, self.formula = study.nobs, study.formula
        self.data = SimpleNamespace(ynames=study.outcome, xnames=[], param_names=[])

    def _state(self) -> dict[str, Any]:
        return {"study": self._study, "plan": self._plan}

    @classmethod
    def _restore(cls, **state: Any) -> Self:
        model = cls.__new__(cls)
        model._setup(**state)
        return model

    def _without_data(self) -> Self:
        return self._restore(study=self._study.without_data(), plan=self._plan)

    def _labelled(self, names: tuple[str, ...]) -> Self:
        """Return a model whose parameter names are a fit's, as statsmodels' tables expect."""
        if list(names) == self.exog_names:
            return self
        twin = self._twin()
        twin.data = SimpleNamespace(ynames=self.endog_names, xnames=[*names], param_names=[*names])
        return twin

    @property
    def endog_names(self) -> str:
        """The outcome's name."""
        return self._study.outcome

    @property
    def exog_names(self) -> list[str]:
        """The names of the free parameters."""
        return list(self.data.xnames)

    def _facts(self) -> list[tuple[str, Any]]:
        """Return the summary's lines on the sample's design."""
        names, facts = self._study.names, []
        if "weights" in names:
            facts.append(("Sampling weights", names["weights"]))
        if "cluster" in names:
            facts.append(("Clusters", f"{names['cluster']} ({self._study.sampling.n_units:,})"))
        if "sampling_strata" in names:
            facts.append(("Sampling strata", names["sampling_strata"]))
        return facts

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.formula or self.endog_names}, {self.nobs:,} rows>"

"""Estimates by name, on the tape: the value that estimators pass on."""

from collections.abc import Sequence

import numpy as np

from smcace.core.leverage import Leverage
from smcace.core.linalg import Array
from smcace.core.sampling import Sampling
from smcace.core.tape import Variable
from smcace.inference.estimates import Inference


class NamedEstimates:
    """
    A variable whose values have names.

    Its influence is found on first use, so that a bootstrap replicate runs the same code as the fit
    and pays for the values alone.
    """

    def __init__(self, names: Sequence[str], variable: Variable) -> None:
        self.names, self.variable, self.values = tuple(names), variable, variable.values
        # These stay apart, since a copy of their influence would be large.
        self.parts: Sequence[Variable] = [variable]

    @classmethod
    def join(cls, *sets: "NamedEstimates") -> "NamedEstimates":
        """Return several sets of estimates as one."""
        names = [name for estimates in sets for name in estimates.names]
        if len(set(names)) < len(names):
            raise ValueError(f"Two estimates share a name, among {', '.join(names)}.")
        joined = cls(names, Variable.join(*(estimates.variable for estimates in sets)))
        joined.parts = [part for estimates in sets for part in estimates.parts]
        return joined

    @property
    def influence(self) -> Array:
        """One row for each row of the data, and one column an estimate."""
        return self.variable.influence

    def __getitem__(self, name: str) -> float:
        return float(self.values[self.names.index(name)])

    def take(self, *names: str) -> "NamedEstimates":
        """Return some of the estimates."""
        return NamedEstimates(names, self.variable[np.array([*map(self.names.index, names)])])

    def inference(self, sampling: Sampling, df: Array | float) -> Inference:
        """Return the estimates with the sandwich of an influence that allows for leverage."""
        cov = sampling.covariance(*(part.influence for part in self.parts))
        return Inference.of(self.names, self.values, cov, df)

    def corrected(self, sampling: Sampling, scores: Leverage | None = None) -> Inference:
        """Return them with the sandwich of a plain influence, corrected by it or by ``scores``."""
        scores = scores or Leverage.of_scores(self.influence, sampling)
        cov = sampling.covariance(self.influence * scores.factors()[:, None])
        return Inference.of(self.names, self.values, cov, scores.degrees_of_freedom(self.influence))

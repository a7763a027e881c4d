"""What the fitted strata say of any row: means, response and class probabilities."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax

from smcace.core.linalg import Array
from smcace.core.links import LINKS
from smcace.errors import DataError
from smcace.inputs.sample import Sample
from smcace.likelihood.families import FAMILIES
from smcace.missing.specification import Specification

CLASSES = ("always", "never", "complier")


class Predictor:
    """Parameters in the user's units, applied to new rows or else to the sample's own."""

    def __init__(
        self,
        sample: Sample,
        spec: Specification,
        params: Mapping[str, float],
        rows: pd.DataFrame | None = None,
    ) -> None:
        self.sample, self.spec, self._params, self._rows = sample, spec, params, rows
        self._family, self.link = FAMILIES[spec.family], LINKS[spec.link]
        self._matrices: dict[tuple[str, ...], Array] = {}

    def _linear(self, block: str, role: str) -> Array:
        names = self.spec.names(role)
        if names not in self._matrices:
            self._matrices[names] = self.sample.matrix(self._rows, names)
        return self._matrices[names] @ [self._params.get(f"{block}.{name}", 0.0) for name in names]

    def index(self, stratum: str) -> Array:
        """Return a stratum's linear predictor."""
        return self._linear(stratum, "outcome") + self._linear("controls", "controls")

    def sigma(self, stratum: str) -> float:
        return float(np.sqrt(self._params.get(f"{stratum}.sigma2", 1.0)))

    def response(self, group: int) -> tuple[float, Array]:
        """Return a response group's alpha and baseline."""
        role = self.spec.response_role(group)
        return self._params[f"{role}.alpha"], self._linear(role, role)

    def means(self) -> pd.DataFrame:
        return pd.DataFrame({k: self._family.mean(self.index(k))[0] for k in self.spec.all_strata})

    def log_nonresponse(self, stratum: str, group: int) -> Array:
        """Return the log chance that a row of the stratum does not respond."""
        index = self.index(stratum)
        if group not in self.spec.incomplete:
            return np.where(np.isnan(index), np.nan, -np.inf)
        alpha, baseline = self.response(group)
        log_sigma = np.log([[self.sigma(stratum)]])
        predictors = index[None], log_sigma, np.array([[alpha]]), baseline[None]
        return self._family.nonresponse(*predictors, self.link, 1).value[0]


class ClassPredictor(Predictor):
    """The predictions of a model whose cells mix compliance classes."""

    def prior(self) -> pd.DataFrame:
        log_odds = np.array([self._linear(f"compliance_{name}", "compliance") for name in CLASSES])
        log_odds[[name not in (*self.spec.classes, "complier") for name in CLASSES]] -= np.inf
        return pd.DataFrame(np.exp(log_softmax(log_odds, axis=0).T), columns=CLASSES)

    def members(self) -> list[tuple[str, str, int, Array]]:
        """Return each stratum with its class, its treatment, and the rows whose cell holds it."""
        z, d = (self.sample.indicator(self._rows, role) for role in ("assignment", "treatment"))
        strata = list(enumerate(self.spec.strata))
        pure = [(names[0], names[0], k, d == k) for k, names in strata if len(names) == 2]
        return pure + [(names[-1], "complier", k, (d == k) & (z == k)) for k, names in strata]

    def _within_cell(self, log_evidence: Mapping[str, Array]) -> pd.DataFrame:
        """Return class probabilities given the cell and whatever else the evidence holds."""
        prior = self.prior()
        logs = pd.DataFrame(-np.inf, prior.index, prior.columns)
        # A blank row has no cell, and gets NaN as a row with a missing covariate does.
        possible = np.isnan(self.sample.indicator(self._rows, "treatment"))
        logs[possible] = np.nan
        for stratum, name, _, rows in self.members():
            log_joint = np.log(prior[name].to_numpy().clip(1e-300)) + log_evidence.get(stratum, 0)
            logs[name] = np.where(rows, log_joint, logs[name])
            possible |= rows
        if not possible.all():
            raise DataError(
                f"new data: {(~possible).sum()} rows lie in a cell of assignment and treatment "
                "that was empty in the fit, so no class fits them."
            )
        return pd.DataFrame(softmax(logs.to_numpy(), axis=1), columns=CLASSES)

    def posterior(self) -> pd.DataFrame:
        y, evidence = self.sample.outcomes(self._rows), {}
        for stratum, _, group, _ in self.members():
            log_scale = np.log([[self.sigma(stratum)]])
            seen = self._family.density(np.nan_to_num(y), self.index(stratum)[None], log_scale, 1)
            # Where nobody was missing, being missing does not tell the classes apart.
            unseen = self.log_nonresponse(stratum, group) if group in self.spec.incomplete else 0.0
            evidence[stratum] = np.where(np.isnan(y), unseen, seen.value[0])
        return self._within_cell(evidence)

    def response_rate(self) -> Array:
        """Return the chance of response given the cell and the covariates, whatever the outcome."""
        shares = self._within_cell({})
        return np.ones(len(shares)) - sum(
            rows * shares[name].to_numpy() * np.exp(self.log_nonresponse(stratum, group))
            for stratum, name, group, rows in self.members()
        )

    def response_given_outcome(self) -> Array:
        y = self.sample.outcomes(self._rows)
        d = self.sample.indicator(self._rows, "treatment")
        chance = np.where(np.isnan(y), np.nan, 1)
        for group in self.spec.incomplete:
            alpha, baseline = self.response(group)
            in_group = np.exp(self.link.log_cdf(alpha * y + baseline)[0])
            chance = np.where(d == group, in_group, chance)
        return chance

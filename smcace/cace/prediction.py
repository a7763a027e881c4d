"""What the fitted strata say of any row: means, response and class probabilities."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax

from smcace.cace.plan import PURE, Plan
from smcace.core.families import FAMILIES
from smcace.core.linalg import Array
from smcace.core.links import LOGIT
from smcace.errors import DataError, check_choice
from smcace.inputs.study import Study

CLASSES = ("always", "never", "complier")


class Predictor:
    """Raw parameters applied to the study's rows, or to new ones."""

    def __init__(self, study: Study, plan: Plan, params: dict[str, float], data: Any) -> None:
        self._study, self._plan, self._params, self._data = study, plan, params, data
        self._family = FAMILIES[plan.family]
        self._matrices: dict[tuple[str, ...], Array] = {}

    def _linear(self, block: str, role: str) -> Array:
        names = self._plan.names(role)
        if names not in self._matrices:
            self._matrices[names] = self._study.matrix(self._data, names)
        return self._matrices[names] @ [self._params.get(f"{block}.{name}", 0.0) for name in names]

    def index(self, stratum: str) -> Array:
        """Return a stratum's linear predictor."""
        return self._linear(stratum, "outcome") + self._linear("controls", "controls")

    def sigma(self, stratum: str) -> float:
        return float(np.sqrt(self._params.get(f"{stratum}.sigma2", 1.0)))

    def response(self, arm: int) -> tuple[float, Array]:
        """Return an arm's alpha and baseline."""
        block = f"selection{arm}"
        return self._params[f"{block}.alpha"], self._linear(block, block)

    def means(self) -> pd.DataFrame:
        return pd.DataFrame({k: self._family.mean(self.index(k))[0] for k in self._plan.strata})

    def log_prior(self) -> Array:
        log_odds = np.array([self._linear(f"compliance_{name}", "compliance") for name in CLASSES])
        log_odds[[name not in (*self._plan.classes, "complier") for name in CLASSES]] -= np.inf
        return log_softmax(log_odds, axis=0).T

    def prior(self) -> pd.DataFrame:
        return pd.DataFrame(np.exp(self.log_prior()), columns=CLASSES)

    def log_nonresponse(self, stratum: str, arm: int) -> Array:
        """Return the log chance that a row of the stratum does not respond."""
        index = self.index(stratum)
        if not self._plan.is_incomplete(arm):
            return index * 0 - np.inf
        alpha, baseline = self.response(arm)
        log_scale = np.log([[self.sigma(stratum)]])
        own = index[None], log_scale, np.array([[alpha]]), baseline[None]
        return self._family.nonresponse(*own, LOGIT, 1).value[0]

    def members(self) -> list[tuple[str, str, int, Array]]:
        """Each stratum with its class, its arm, and which rows' cells can hold it."""
        z, d = (self._study.indicator(self._data, role) for role in ("assignment", "treatment"))
        strata = [(PURE[arm], PURE[arm], arm, d == arm) for arm in (0, 1)]
        strata += [(f"complier{arm}", "complier", arm, (d == arm) & (z == arm)) for arm in (0, 1)]
        return [member for member in strata if member[0] in self._plan.strata]

    def _within_cell(self, log_evidence: dict[str, Array]) -> pd.DataFrame:
        """Class probabilities given the cell and whatever else the evidence holds."""
        prior = self.prior()
        logs = pd.DataFrame(-np.inf, prior.index, prior.columns)
        # A blank row has no cell, and gets NaN as a row with a missing covariate does.
        possible = np.isnan(self._study.indicator(self._data, "treatment"))
        logs[possible] = np.nan
        for stratum, name, _, rows in self.members():
            own = np.log(prior[name].to_numpy().clip(1e-300)) + log_evidence.get(stratum, 0)
            logs[name] = np.where(rows, own, logs[name])
            possible |= rows
        if not possible.all():
            raise DataError(
                f"new data: {(~possible).sum()} rows lie in a cell of assignment and treatment "
                "that was empty in the fit, so no class fits them."
            )
        return pd.DataFrame(softmax(logs.to_numpy(), axis=1), columns=CLASSES)

    def given_cell(self) -> pd.DataFrame:
        return self._within_cell({})

    def posterior(self) -> pd.DataFrame:
        y, evidence = self._study.outcomes(self._data), {}
        for stratum, _, arm, _ in self.members():
            log_scale = np.log([[self.sigma(stratum)]])
            seen = self._family.density(np.nan_to_num(y), self.index(stratum)[None], log_scale, 1)
            # Where nobody was missing, being missing tells the classes nothing apart.
            unseen = self.log_nonresponse(stratum, arm) if self._plan.is_incomplete(arm) else 0.0
            evidence[stratum] = np.where(np.isnan(y), unseen, seen.value[0])
        return self._within_cell(evidence)

    def response_rate(self) -> Array:
        """Return the chance of response given the cell and the covariates, whatever the outcome."""
        shares = self.given_cell()
        return np.ones(len(shares)) - sum(
            rows * shares[name].to_numpy() * np.exp(self.log_nonresponse(stratum, arm))
            for stratum, name, arm, rows in self.members()
        )

    def response_given_outcome(self) -> Array:
        y = self._study.outcomes(self._data)
        d = self._study.indicator(self._data, "treatment")
        chance = 1 + 0 * y
        for arm in filter(self._plan.is_incomplete, (0, 1)):
            alpha, baseline = self.response(arm)
            chance = np.where(d == arm, np.exp(LOGIT.log_cdf(alpha * y + baseline)[0]), chance)
        return chance


def predict(study: Study, plan: Plan, params: dict[str, float], data: Any, which: str) -> Any:
    """Return one kind of prediction, labelled like the rows."""
    data = study.new_rows(data)
    predictor = Predictor(study, plan, params, data)
    kinds = {
        "mean": predictor.means,
        "cace": lambda: predictor.means().eval("complier1 - complier0"),
        "response": predictor.response_rate,
        "response_given_y": predictor.response_given_outcome,
        "prior": predictor.prior,
        "posterior": predictor.posterior,
    }
    check_choice("which", which, [*kinds, *plan.strata])
    result = predictor.means()[which] if which in plan.strata else kinds[which]()
    result = result if isinstance(result, pd.DataFrame) else pd.Series(result, name=which)
    return result.set_axis(study.index(data))

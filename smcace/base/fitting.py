"""From an estimator's solution to stored estimates with a covariance, for every model."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from smcace.base.alpha import Alpha
from smcace.core.bootstrap import Seed, bootstrap, draw_seed
from smcace.core.inference import MAX_FAILED, Inference
from smcace.core.limits import MAX_REPLICATES, check_count
from smcace.core.linalg import Array
from smcace.errors import check_choice, warn
from smcace.inputs.study import Study

Scenarios = tuple[Array, Array] | None

_COVARIANCES = {
    None: None,
    "nonrobust": "nonrobust",
    "sandwich": "sandwich",
    "HC0": "sandwich",
    "cluster": "sandwich",
    "bootstrap": "bootstrap",
}


@dataclass(frozen=True)
class Settings:
    """The options of `fit` that every model has."""

    cov_type: str | None = None
    n_boot: int = 999
    rng: Seed = None
    n_jobs: int | None = None
    progress: bool | None = None
    maxiter: int = 200

    def checked(self, study: Study, *, is_likelihood: bool) -> "Settings":
        """Refuse options that do not go with the study or the estimator."""
        check_choice("cov_type", self.cov_type, _COVARIANCES)
        check_count("n_boot", self.n_boot, 2, MAX_REPLICATES)
        check_count("maxiter", self.maxiter, 0)
        if self.cov_type == "cluster" and not study.sampling.clustered:
            raise ValueError('cov_type="cluster" needs cluster= where the model is built.')
        if self.cov_type == "nonrobust" and not (is_likelihood and study.is_simple):
            raise ValueError(
                'cov_type="nonrobust" holds only for maximum likelihood ("ml") without weights, '
                'clusters or sampling strata. Use "sandwich" or "bootstrap".'
            )
        return replace(self, cov_type=_COVARIANCES[self.cov_type])


@dataclass(frozen=True)
class Part:
    """Named point estimates; ``untested`` and ``scenarios`` are as in `Inference`."""

    names: tuple[str, ...]
    values: Array
    untested: tuple[str, ...] = ()
    undetermined: tuple[str, ...] = ()  # these get no standard error
    scenarios: Scenarios = None


@dataclass(frozen=True)
class Solution:
    """
    What an estimator found: the effects, which are the headline, and the parameters.

    Attributes
    ----------
    covariance
        Takes "sandwich" or "nonrobust" and returns the covariances of effects and parameters.
    replicate
        Takes factors for the rows' weights and returns effects and parameters end to end.
    absent
        Why there are no parameters, if there are none.
    advice
        Why the effect is not identified and how to go on, if it is not.
    failure
        Why the search behind the effects did not converge, if it did not.
    extras
        Stored with the results; keys that start with "rows_" go with ``remove_data``.
    """

    effects: Part
    params: Part | None
    covariance: Callable[[str], tuple[Array, Array | None]]
    replicate: Callable[[Array], Array]
    alphas: tuple[Alpha, ...] = ()
    needs_bootstrap: bool = False
    notes: tuple[str, ...] = ()
    absent: str = ""
    advice: str = ""
    failure: str = ""
    extras: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Fit:
    """A solution with its uncertainty: plain values, as results store them."""

    estimator: str
    cov_type: str
    effects: Inference
    params: Inference | None
    alphas: tuple[Alpha, ...]
    notes: tuple[str, ...]
    absent: str
    advice: str
    failure: str
    seed: int | None
    extras: dict[str, Any]


def infer(solution: Solution, estimator: str, study: Study, settings: Settings) -> Fit:
    """Attach the covariance. A fit that did not converge gets none, and warns."""
    cov_type = settings.cov_type or ("bootstrap" if solution.needs_bootstrap else "sandwich")
    cov_type = "sandwich" if solution.advice else cov_type
    parts = [solution.effects] + ([solution.params] if solution.params else [])
    notes, seed, df = [*study.notes, *solution.notes], None, study.sampling.df
    if solution.failure:
        warn(f"The fit did not converge: {solution.failure}.", ConvergenceWarning)
        cov_type = "none"
        found = [Inference(p.names, p.values, np.full((len(p.names),) * 2, np.nan)) for p in parts]
    elif cov_type == "bootstrap":
        seed = draw_seed(settings.rng)
        found = _resampled(solution.replicate, parts, study, settings, seed)
        notes += _failures(found, settings.n_boot)
    else:
        pairs = zip(parts, solution.covariance(cov_type), strict=False)
        found = [Inference(p.names, p.values, cov, df) for p, cov in pairs if cov is not None]
    if study.sampling.clustered and study.sampling.n_units < 30:
        notes.append("With fewer than 30 clusters the standard errors tend to be too small.")
    effects, *params = map(_qualified, found, parts)
    return Fit(
        estimator,
        cov_type,
        effects,
        params[0] if params else None,
        solution.alphas,
        tuple(notes),
        solution.absent,
        solution.advice,
        solution.failure,
        seed,
        dict(solution.extras),
    )


def _resampled(
    replicate: Callable[[Array], Array],
    parts: list[Part],
    study: Study,
    settings: Settings,
    seed: int,
) -> list[Inference]:
    sizes = [len(part.names) for part in parts]
    draws = bootstrap(
        lambda factors, _: replicate(factors),
        sum(sizes),
        study.resampler(),
        n_boot=settings.n_boot,
        seed=seed,
        n_jobs=settings.n_jobs,
        progress=settings.progress,
    )
    return [
        Inference.from_draws(part.names, part.values, own, study.sampling.df)
        for part, own in zip(parts, np.split(draws, sizes[:1], axis=1), strict=False)
    ]


def _failures(found: list[Inference], n_boot: int) -> list[str]:
    notes = []
    for inference, what in zip(found, ("estimate", "model's parameters"), strict=False):
        if inference.failed > MAX_FAILED * n_boot:
            notes.append(
                f"{inference.failed} of {n_boot} bootstrap replicates failed for the {what}, too "
                "many to give standard errors. Use fewer terms, or fix alpha."
            )
            warn(notes[-1], ConvergenceWarning)
        elif (lost := np.isfinite(inference.values) & np.isnan(inference.bse)).any():
            notes.append(
                f"No standard error for {inference.names[lost.argmax()]} and the like, which too "
                "many replicates could not estimate. Merge rare levels, or use fewer terms."
            )
    return notes


def _qualified(inference: Inference, part: Part) -> Inference:
    unknown = np.isin(part.names, part.undetermined) | np.isnan(part.values)
    cov = np.where(unknown | unknown[:, None], np.nan, inference.cov)
    return replace(inference, cov=cov, untested=part.untested, scenarios=part.scenarios)

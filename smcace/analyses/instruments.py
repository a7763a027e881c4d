"""How strongly the instruments move each treatment."""

from collections.abc import Iterator, Sequence

import numpy as np

from smcace.core.linalg import Array
from smcace.estimands.two_stage import ReducedForm
from smcace.findings import Finding
from smcace.inference.estimates import Inference
from smcace.inference.wald import wald_pvalue


class FirstStage(Finding, tag="first stage"):
    """
    One treatment's first stage.

    ``f`` is the robust F statistic of the instruments. ``effective_f`` is Montiel Olea and
    Pflueger's; beside other treatments, it is conditional on them as in Sanderson and Windmeijer.
    """

    treatment: str
    f: float
    pvalue: float
    effective_f: float
    partial_rsquared: float


def first_stages(
    reduced: ReducedForm, treatments: Sequence[str], estimates: Inference
) -> Iterator[FirstStage]:
    """Judge the instruments' coefficients, which ``estimates`` has treatment by treatment."""
    count, data = len(reduced.names), reduced.data
    # In these units the instruments are orthonormal, given the exogenous terms.
    scale = np.kron(np.eye(len(treatments)), np.linalg.inv(reduced.stages.to_raw))
    slopes = (scale @ estimates.values).reshape(-1, count)
    cov = scale @ estimates.cov @ scale.T
    if data.recorded is not None:
        reduced = ReducedForm(tuple(treatments), data.resampled(data.recorded * 1.0))
    shares = reduced.partial_rsquared()
    for j, name in enumerate(treatments):
        alone = np.eye(len(treatments))[j]
        others = np.delete(slopes, j, axis=0).T
        given = np.insert(-np.linalg.lstsq(others, slopes[j])[0], j, 1)
        f = _wald(alone @ slopes, _variance(alone, cov)) / count
        rest, spread = given @ slopes, np.trace(_variance(given, cov))
        effective = rest @ rest / max(spread, 1e-300) * count / (count - len(treatments) + 1)
        if spread < 1e-20 * (rest @ rest):
            # The instruments are the treatment, as under full compliance.
            f = effective = np.inf
        figures = f, wald_pvalue(count * f, count, estimates.fewest_df), effective, shares[j]
        yield FirstStage(name, *map(float, figures))


def _variance(weights: Array, cov: Array) -> Array:
    """Return the covariance of a combination of the treatments' slopes."""
    picks = np.kron(weights, np.eye(len(cov) // len(weights)))
    return picks @ cov @ picks.T


def _wald(values: Array, cov: Array) -> float:
    if np.isnan(cov).any():
        return np.nan
    return float(values @ np.linalg.pinv(cov, hermitian=True) @ values)

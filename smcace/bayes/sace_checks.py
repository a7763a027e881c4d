"""What the SACE is set against: bounds that need no normality, and signs that normality fails."""

import numpy as np
from statsmodels.stats.stattools import jarque_bera

from smcace.bayes.sace_plan import Plan, balancing_weights, completed_designs
from smcace.bayes.survival import arms
from smcace.bayes.trimming import Trimming
from smcace.core.linalg import residuals, whitened
from smcace.core.logistic import fitted_probabilities
from smcace.errors import IdentificationError
from smcace.inference.estimates import Inference
from smcace.inputs.sample import Sample


def bounds_beside(sample: Sample, plan: Plan) -> Inference | None:
    """Return the trimming bounds under the model's monotonicity, or None if there are none."""
    (treated, alive), stand_ins = arms(sample), np.ones(sample.nobs)
    terms = whitened(completed_designs(sample)["selection"].values, sample.weights)
    for d in np.flatnonzero(plan.counts[:, 2]):
        rows = alive & (treated == d)
        chance = fitted_probabilities(terms[rows], sample.seen[rows], sample.weights[rows])
        stand_ins[rows] = 1 / np.where(sample.seen[rows], chance, 1)
    group = np.zeros(sample.nobs, np.intp)
    try:
        bounds = Trimming(sample.y, treated, alive, group, plan.monotone, stand_ins)(
            balancing_weights(sample)
        )
    except IdentificationError:
        return None
    return Inference(
        ("lower", "upper"), bounds.values, sample.sampling.covariance(bounds.influence)
    )


def shape_notes(sample: Sample, plan: Plan) -> list[str]:
    """Return the evidence that outcomes are not normal within a stratum."""
    notes, y = [], sample.y[sample.seen]
    values, counts = np.unique(y, return_counts=True)
    if counts.max() > max(0.1 * len(y), 5):
        notes.append(
            f"{counts.max() / len(y):.0%} of the outcomes equal {values[counts.argmax()]:g}, and "
            "the model may take such a heap for a stratum."
        )
    # Only under monotonicity is any cell a single stratum.
    if plan.monotone and not plan.alphas[0]:
        rows = sample.seen & ~arms(sample)[0]
        terms = whitened(completed_designs(sample)["formula"].values, sample.weights)[rows]
        if rows.sum() > 2 * terms.shape[1] and np.ptp(sample.y[rows]) > 0:
            _, p, skew, kurtosis = jarque_bera(
                residuals(terms, sample.y[rows], sample.weights[rows])
            )
            if p < 0.001:
                notes.append(
                    f"Untreated survivors are all LL, yet their residuals have skewness {skew:.1f} "
                    f"and kurtosis {kurtosis:.1f} (0 and 3 if normal)."
                )
    return notes

"""A shadow regression's checks: its law's score test, and the answer that needs no such law."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from smcace.base.options import Options
from smcace.base.selection_study import one_group
from smcace.core.linalg import Array
from smcace.core.tape import Variable
from smcace.errors import IdentificationError
from smcace.estimands.estimand import Estimand
from smcace.estimands.regression import Coefficients, Mean
from smcace.estimators.completed import CompletedOutcomes
from smcace.estimators.fit import Fit, Settings
from smcace.findings import Imbalance, first
from smcace.inference.estimates import Inference
from smcace.inference.named import NamedEstimates
from smcace.inputs.design import INTERCEPT, Design
from smcace.inputs.sample import Sample
from smcace.inputs.scaling import ScaledSample
from smcace.missing.completion import Completion
from smcace.shadow.regression_fit import PseudoMaximum
from smcace.shadow.regression_specification import ShadowRegressionSpecification
from smcace.shadow.score_test import DEPARTURES, LawTest, MomentGap, departure_score


def checked(
    fit: Fit, maximum: PseudoMaximum, sample: Sample, spec: ShadowRegressionSpecification
) -> tuple[Fit, Inference | None]:
    """Return the fit with its checks, and the estimates by moments if there are any."""
    if maximum.problem is None:
        return fit, None
    moments, on_moments = _by_moments(sample, spec) or (None, None)
    if fit.failure:
        return fit, moments
    on_theta, on_estimates = maximum.influence()
    if spec.family in DEPARTURES:
        score = departure_score(maximum.problem, maximum.optimum.theta, on_theta)
        fit = fit.finding(LawTest(_pvalue(*score, sample)))
    if moments is not None:
        mean, on_mean = fit.effects.values[0], on_estimates[:, 0]
        gap, error = mean - moments.values[0], np.sqrt(sample.sampling.covariance(on_mean[:, None]))
        pvalue = _pvalue(gap, on_mean - on_moments, sample)
        if moments.scenarios:
            # A doubtful alpha has no linear error, so only the widened interval can disagree.
            pvalue = moments.pvalues(mean)[0]
        fit = fit.finding(MomentGap(float(gap / error.item()), float(pvalue)))
    return fit, moments


def _pvalue(value: float, influence: Array, sample: Sample) -> float:
    statistic = NamedEstimates(["statistic"], Variable.estimated(value, influence))
    return float(statistic.corrected(sample.sampling).pvalues()[0])


def _by_moments(
    sample: Sample, spec: ShadowRegressionSpecification
) -> tuple[Inference, Array] | None:
    """Return `ShadowMean`'s estimates on the same terms, and the rows' influence on its mean."""
    columns = {c.name: c for design in sample.designs.values() for c in design.columns}
    u, s, x = (
        Design(sample.matrix(None, names), tuple(columns[name] for name in names))
        for names in (spec.given, (INTERCEPT.name, *spec.shadows), spec.terms)
    )
    family = "binomial" if spec.family == "binomial" else "normal"
    designs = {"outcome": u, "selection": u, "shadow": s, "regression": x}
    kinds: list[Callable[[ScaledSample], Estimand]] = [Mean]
    if spec.family == "normal":
        kinds.append(partial(Coefficients, role="regression"))
    mean_spec = one_group(sample, designs, "alpha", Options(family))
    mean_spec = replace(mean_spec, reports_alpha_set=True)
    try:
        estimator = CompletedOutcomes(Completion.of(mean_spec.scaled(sample), mean_spec), kinds)
        fit = estimator.fit(sample, Settings("robust"))
    except IdentificationError:
        return None
    if not fit.identified or ((gap := first(Imbalance, fit.findings)) and gap.is_severe):
        return None
    assert fit.leading is not None
    return fit.effects.take(estimator.targets), fit.leading.influence[:, 0]

"""Every name that a released manual listed is still where it said."""

from pkgutil import resolve_name

import pytest

PATHS = [
    "smcace.cace.results.CACEResults",
    "smcace.regression.results.RegressionResults",
    "smcace.base.likelihood_model.LikelihoodResults",
    "smcace.base.results.Results",
    "smcace.report.estimates.Estimates",
    "smcace.shadow.mean_results.ShadowMeanResults",
    "smcace.shadow.regression.ShadowRegressionResults",
    "smcace.bayes.posterior.Posterior",
    "smcace.bayes.late_results.LATEResults",
    "smcace.bayes.sace_results.SACEResults",
    "smcace.bayes.bounds.BoundsResults",
    "smcace.report.summary.Summary",
    "smcace.report.sensitivity.Sensitivity",
    "smcace.report.tipping.TippingPoint",
    "smcace.report.profile.ProfileLikelihood",
    "smcace.report.comparison.Comparison",
    "smcace.report.confidence_set.ConfidenceSet",
    "smcace.cace.checks.diagnostics.Diagnostics",
    "smcace.cace.curve.EffectCurve",
    "smcace.cace.subgroups.SubgroupEffects",
]
EXPORTS = [
    *("NonignorableCACE", "nonignorable_cace", "NonignorableRegression", "ShadowMean"),
    *("ShadowRegression", "BayesianLATE", "BayesianSACE", "TrimmingBounds"),
    *("select_shadow_model", "screen_covariates", "reduce_covariates"),
    *("DataError", "IdentificationError", "DataWarning"),
    *("datasets.load_chip", "datasets.load_vitamin_a", "datasets.load_ardsnet", "datasets.truth"),
    *("datasets.simulate_chip", "datasets.simulate_paper", "datasets.simulate_attrition"),
    *("datasets.simulate_shadow", "datasets.simulate_truncation"),
]


@pytest.mark.parametrize("path", PATHS + [f"smcace.{name}" for name in EXPORTS])
def test_a_released_name_still_imports(path):
    assert callable(resolve_name(path))

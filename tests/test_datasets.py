"""The simulators produce what their stated truth says."""

import pandas as pd
import pytest
from scipy import stats

from smcace import datasets
from tests.helpers import cace


def test_the_bundled_sample_is_its_scripts_output():
    pd.testing.assert_frame_equal(datasets.load_chip(), datasets.simulate_chip(rng=2013))


@pytest.mark.parametrize("design", ["paper", "attrition", "chip"])
def test_the_likelihood_recovers_the_truth(design):
    frame = getattr(datasets, f"simulate_{design}")(60000, rng=0)
    if design == "chip":
        formula = "np.log1p(earnings) ~ S + Exper + I(Exper**2)"
        model = cace(
            frame, formula, assignment="Z", treatment="D", weights="weight", alpha_sign="positive"
        )
    else:
        model = cace(frame, selection="x1")
    res = model.fit(estimator="ml", cov_type="sandwich")
    table, truth = (
        pd.concat([res.cace.summary_frame(), res.summary_frame()]),
        datasets.truth(design),
    )
    assert list(table.index) == [
        "CACE",
        *res.cace.params.index[1:],
        *truth.index[1 : len(res.params) + 1],
    ]
    # Among all the parameters, a false alarm has a chance of at most 1 in 1,000.
    critical = stats.norm.isf(0.0005 / len(table))
    assert ((table.estimate - truth).abs() / table.se).max(skipna=False) < critical

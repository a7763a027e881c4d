"""The binned kernel against sums over all pairs of rows."""

import numpy as np
import pytest

from benchmarks.shadow import CURVED_MEAN, curved
from smcace import DataWarning, IdentificationError
from smcace.core.kernel import KernelResponse, Smoother
from tests.helpers import close
from tests.shadow.checks import mean_model, rng


@pytest.mark.parametrize(
    ("terms", "rtol"), [("u", 0.02), ("uvg", 0.03), ("uvwg", 0.3), ("g", 1e-9)]
)
def test_odds_equal_those_from_all_pairs(terms, rtol):
    frame = curved(rng(), 600, axes=3)
    y, seen, w = frame.y.fillna(0).to_numpy(), frame.y.notna().to_numpy(), rng(1).uniform(1, 2, 600)
    smoother = Smoother.of(frame[list(terms)].to_numpy(float), w, 1.0)
    kernel = np.ones((600, 600))
    for name in terms:
        x = frame[name].to_numpy()
        gaps = np.subtract.outer(x, x) / np.sqrt(np.cov(x, aweights=w, ddof=0))
        kernel *= gaps == 0 if name == "g" else np.exp(-0.5 * (gaps / smoother.bandwidth) ** 2)
    tilted = seen * np.exp(-0.5 * y)
    exact = tilted * (kernel @ (w * ~seen)) / (kernel @ (w * tilted))
    binned = KernelResponse(y, seen, w, smoother).odds(0.5).values
    assert np.abs(binned - exact).sum() < rtol / 4 * exact.sum()


# Leverage is measured on the linear terms, which the kernel and the saturated logit do not share.
def test_discrete_terms_give_the_saturated_logit():
    frame = curved(rng(), axes=2).assign(k=lambda f: (f.u > 0) * 1 + (f.u > 1))
    kernel = mean_model(frame, "y ~ g + C(k)").fit(odds="kernel", cov_type="HC0")
    logit = mean_model(frame, "y ~ g * C(k)").fit(cov_type="HC0")
    close(kernel.mean.summary_frame(), logit.mean.summary_frame(), 1e-6)
    close(kernel.bse["alpha"], logit.bse["alpha"], 1e-6)


def test_kernel_odds_remove_the_bias_of_a_wrong_baseline(monkeypatch):
    # Bent regressions would make up for the logit's baseline by themselves.
    monkeypatch.setattr("smcace.missing.planning.curved_covariates", lambda *_: ())
    model = mean_model(curved(rng(), 20_000))
    assert abs(model.fit().mean.t_test(f"mean = {CURVED_MEAN}").tvalue) > 8
    res = model.fit(odds="kernel")
    assert abs(res.mean.t_test(f"mean = {CURVED_MEAN}").tvalue) < 3
    check = res.bandwidth_check()
    close(check.loc[1.0, ["mean", "alpha"]], [res.mean.params["mean"], res.params["alpha"]])
    assert check["mean"].nunique() == 3


def test_functions_of_the_response_terms_add_no_axis_and_are_no_shadow():
    frame = curved(rng())
    plain, square = (
        mean_model(frame, formula)._study.with_odds(1.0).completion.groups[0].smoother
        for formula in ("y~u", "y~u+I(u**2)")
    )
    assert (plain.bins != square.bins).nnz == 0
    assert not mean_model(frame, shadow="I(u**2)").fit(odds="kernel").identified


def test_refusals_and_warnings():
    frame = curved(rng(), axes=3).assign(t=rng(1).random(1000))
    with pytest.raises(IdentificationError, match="at most 3 continuous"):
        mean_model(frame, "y ~ u + v + w + t").fit(odds="kernel")
    frame.loc[frame.index[frame.y.isna()][:3], "g"] = 2
    with pytest.raises(IdentificationError, match="3 nonrespondents have no respondent"):
        mean_model(frame, "y ~ u + g").fit(odds="kernel")
    frame.loc[frame.u > 1, "y"] = np.nan
    with pytest.warns(DataWarning, match="extrapolate"):
        mean_model(frame, fixed_alpha=0).fit(odds="kernel")

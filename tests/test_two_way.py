"""Clusters in two dimensions, and the check of overlap."""

import numpy as np
import pytest

import smcace
from benchmarks import fields
from smcace import DataError, DataWarning
from tests.fields import field
from tests.helpers import cace, close, text

F = field()


def effect(cluster, data=F, **fit):
    return cace(data, "seen ~ x", fixed_alpha=0.5, cluster=cluster).fit(**fit).cace


def test_the_plain_variance_adds_two_dimensions_and_subtracts_their_intersections():
    data = F.assign(both=10 * F.site + F.year)
    site, year, both = (
        effect(own, data, cov_type="HC0").cov_params() for own in ("site", "year", "both")
    )
    close(effect(["site", "year"], cov_type="HC0").cov_params(), site + year - both)


@pytest.mark.parametrize("seed", range(8))
def test_the_default_is_a_covariance_and_no_smaller_than_by_the_fewer_clusters(seed):
    data = field(400, seed, sites=5)
    own = effect(["year", "site"], data)
    assert (own.bse >= effect("site", data).bse * (1 - 1e-9)).all()
    assert np.linalg.eigvalsh(own.cov_params())[0] > -1e-9
    assert (own.df <= effect("site", data).df * (1 + 1e-9)).all()


def test_order_nesting_arrays_and_grids():
    own = effect(["site", "year"])
    close(effect(("year", "site"), F[::-1]).conf_int(), own.conf_int())
    close(
        effect(["class", "site"], F.assign(**{"class": 10 * F.site + F.year})).conf_int(),
        effect("site").conf_int(),
    )
    roles = {"assignment": F.z, "treatment": F.d, "fixed_alpha": 0.5}
    model = smcace.NonignorableCACE(
        F.seen, F[["x"]].assign(one=1), cluster=F[["site", "year"]], **roles
    )
    close(model.fit().cace.conf_int(), own.conf_int())
    close(model.sensitivity(0.5, 0.5, scale="raw").frame["se"], own.bse.iloc[0])
    assert "site (24) and year (7)" in text(model.fit())


def test_the_bootstrap_resamples_both_dimensions():
    data = fields.two_way(0, 30, 40, 1.0)
    model = cace(data, "y ~ x", fixed_alpha=0.5, cluster=["row", "column"])
    resampled = model.fit(cov_type="bootstrap", n_boot=100, rng=0).cace.bse.iloc[0]
    # It counts the rows' own noise three times, which the sandwich counts once.
    assert 0.8 < resampled / model.fit().cace.bse.iloc[0] < 2


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"cluster": ["site", "year", "arm"]}, "a list of two"),
        ({"cluster": ["site", "site"]}, "two different"),
        ({"cluster": ["site", "year"], "sampling_strata": "arm"}, "cannot lie within"),
    ],
)
def test_refusals(options, match):
    with pytest.raises(DataError, match=match):
        cace(F, "seen ~ x", **options)


def test_poor_overlap_travels_with_the_numbers():
    z = (F.v * 3 + np.random.default_rng(0).logistic(size=len(F)) > 0) * 1
    data, options = F.assign(z=z, d=F.d * z), {"propensity": "v", "fixed_alpha": 0}
    with pytest.warns(DataWarning, match="POOR OVERLAP"):
        res = cace(data, "seen ~ x", **options).fit()
    for report in res.cace, res.itt, res.compare(), res.sensitivity(0, 0):
        assert [own.label for own in report.cautions] == ["poor overlap"]
    assert res.diagnostics().frame.loc["overlap", "status"] == "warning"
    assert not cace(data, "seen ~ x", subset=data.v.abs() < 1, **options).fit().cautions

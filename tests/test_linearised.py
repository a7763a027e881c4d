"""Estimates with their influence, against closed forms and numerical derivatives."""

import numpy as np
import pytest

from smcace.core.sampling import Sampling
from smcace.inference.linearised import Linearised
from tests.helpers import close
from tests.shadow.checks import check_influence, rng

N = 50
COLUMNS = dict(zip("abc", rng().normal(size=(3, N)), strict=True))
ONES = np.ones(N)


def means(names, weights=ONES):
    values, shares = np.column_stack([COLUMNS[name] for name in names]), weights / weights.sum()
    return Linearised(names, shares @ values, lambda: shares[:, None] * (values - shares @ values))


def derived(weights):
    """Use every operation."""
    joined = Linearised.join(means("a", weights), means("bc", weights))
    contrasts = joined.linear(np.array([[1.0, -1, 0], [0.5, 2, 3]]), ["gap", "index"])
    return contrasts + joined.take("c", "a")


def test_joined_estimates_are_indexed_by_name():
    joined = Linearised.join(means("c"), means("ab"))
    assert joined.names == ("c", "a", "b")
    close([joined[name] for name in "abc"], [own.mean() for own in COLUMNS.values()])
    taken, direct = joined.take("b", "c"), means("bc")
    assert taken.names == ("b", "c")
    close(taken.values, direct.values)
    close(taken.influence, direct.influence)
    with pytest.raises((KeyError, ValueError)):
        joined["d"]


def test_transformed_estimates_keep_the_derivative_in_the_weights():
    weights = rng(1).uniform(1, 3, N)
    a, b, c = (np.average(own, weights=weights) for own in COLUMNS.values())
    found = derived(weights)
    assert found.names == ("gap", "index")
    close(found.values, [a - b + c, 1.5 * a + 2 * b + 3 * c])
    check_influence(lambda factors: derived(weights * factors).values, found.influence)


def test_the_covariance_of_means_is_the_textbook_one():
    found = Linearised.join(means("a"), means("bc")).inference(Sampling(N), np.inf)
    assert found.names == ("a", "b", "c")
    close(found.cov, np.cov(list(COLUMNS.values()), ddof=0) / N)


def test_an_estimate_without_a_value_has_no_error_and_spoils_no_other():
    unknown = Linearised(["d"], [np.nan], lambda: np.zeros((N, 1)))
    found = Linearised.join(means("a"), unknown).inference(Sampling(N), np.inf)
    close(found.bse[0], COLUMNS["a"].std() / np.sqrt(N))
    assert np.isnan(found.bse[1])


def test_the_influence_is_computed_on_first_use_and_only_then():
    calls = []
    own = Linearised(["one"], [1.0], lambda: calls.append(1) or np.ones((N, 1)))
    total = Linearised.join(own + own, means("a")).take("one")
    total = total.linear(np.array([[2.0]]), ["twice"])
    assert (total["twice"], calls) == (4, [])
    close(total.influence, 4)
    close(own.influence, 1)
    assert calls == [1]

"""The tape's derivatives against numerical ones, and estimates by name."""

import pickle

import numpy as np
import pytest

from smcace.core.projection import LinearProjection, fitted_values, regression_sums
from smcace.core.sampling import Sampling
from smcace.core.tape import Variable, total
from smcace.inference.named import NamedEstimates
from tests.helpers import close
from tests.shadow.checks import check_influence, rng

N = 50
A, B, C = rng().normal(size=(3, N))
WEIGHTS, LEVEL, ROWS = rng(1).uniform(1, 3, N), np.arange(N) % 7, rng(2).permutation(N)[:20]
DESIGN = np.column_stack([np.ones(N), A])


def mean(values, w):
    return Variable(values).mean(w)


def regressed(w, target):
    return fitted_values(LinearProjection(DESIGN, w.values), target, w)


def coefficients(w):
    fit, target = LinearProjection(DESIGN, w.values), mean(C, w) * B
    errors = target.values - fit.fitted(target.values)
    return regression_sums(DESIGN @ fit.inverse, target, w, lambda: errors)


STATISTICS = {
    "arithmetic": lambda w: (2 - mean(A, w)) * mean(B, w) / (3 + mean(C, w)) - 1 / -w.sum(),
    "functions": lambda w: ((A * mean(B, w)).exp().log().clip(-0.1, 0.1) + w.power(1.5, 2)).sum(),
    "rows": lambda w: (w[ROWS] * w[:20]).placed(ROWS, N).dot(w * A) + w[3],
    "levels": lambda w: ((w * A).level_totals(LEVEL) / w.level_totals(LEVEL)).dot(B),
    "matrices": lambda w: np.array([[1.0, 2], [0, 3], [4, 5]]) @ (w * w @ DESIGN),
    "joined": lambda w: Variable.join(mean(A, w), Variable(1.0), w @ DESIGN)[np.array([3, 0])],
    "settled": lambda w: (first := (w @ DESIGN).settled(N))[0] * first[1],
    "stacked": lambda w: (Variable(np.array([A, B])) - mean(C, w)).dot(w * w),
    "used many times": lambda w: total([(w * k)[ROWS].sum() + w.dot(w) for k in range(2000)]),
    "regression": lambda w: regressed(w, mean(C, w) * B).dot(C),
    "coefficients": coefficients,
}


@pytest.mark.parametrize("name", STATISTICS)
def test_influence_is_the_derivative_in_the_weights(name):
    statistic = STATISTICS[name]
    influence = statistic(Variable.weights(WEIGHTS)).influence
    check_influence(lambda by: statistic(Variable(WEIGHTS * by)).values.ravel(), influence)


def test_settling_a_few_columns_at_a_time_changes_nothing(monkeypatch):
    sums = Variable.weights(WEIGHTS) @ DESIGN
    monkeypatch.setattr("smcace.core.linalg._BLOCK_SIZE", 1)
    close(sums.settled(N).influence, sums.influence)


def test_the_slope_is_the_derivative_in_the_free_variable():
    w = Variable.weights(WEIGHTS)
    close((Variable.free(0.3) * A).exp().dot(w).slope, [[WEIGHTS @ (A * np.exp(0.3 * A))]])
    close(Variable.free(A).mean(w).slope, [WEIGHTS / WEIGHTS.sum()])
    close(mean(A, w).slope, 0)


def test_a_pickled_variable_has_its_values_and_refuses_a_derivative():
    sent = pickle.loads(pickle.dumps(original := mean(A, Variable.weights(WEIGHTS))))
    close(sent.values, original.values)
    with pytest.raises(RuntimeError, match="stays in the process"):
        _ = sent.influence


def means(**columns):
    w = Variable.weights(np.ones(N))
    return NamedEstimates(columns, Variable.join(*(mean(x, w) for x in columns.values())))


def test_joined_estimates_are_indexed_by_name():
    joined = NamedEstimates.join(means(c=C), means(a=A, b=B))
    close([joined[name] for name in "abc"], [A.mean(), B.mean(), C.mean()])
    close(joined.take("b", "c").influence, means(b=B, c=C).influence)
    with pytest.raises(ValueError, match="share a name"):
        NamedEstimates.join(joined, means(a=A))


def test_the_covariance_of_means_is_the_textbook_one():
    inference = NamedEstimates.join(means(a=A), means(b=B, c=C)).inference(Sampling(N), np.inf)
    close(inference.cov, np.cov([A, B, C], ddof=0) / N)


def test_an_estimate_without_a_value_has_no_error_and_spoils_no_other():
    first = means(a=A).variable
    for both in Variable.join(first, first / np.nan), np.array([[1], [np.nan]]) @ first:
        inference = NamedEstimates("ab", both).inference(Sampling(N), np.inf)
        close(inference.bse[0], A.std() / np.sqrt(N))
        assert np.isnan(inference.bse[1])


def test_a_derivative_is_found_on_first_use_and_only_then():
    calls = []
    one = Variable.estimated(1.0, lambda: calls.append("influence") or np.ones(N))
    twice = Variable.moving_as(2.0, lambda: calls.append("built") or one + one)
    assert (float(2 * twice), calls) == (4, [])
    close((2 * twice).influence, 4)
    close(twice.influence, 2)
    assert calls == ["built", "influence"]

"""Trimming bounds in baseline groups, against exact populations and invariances."""

import pickle

import numpy as np
import pandas as pd
import pytest

from benchmarks.bounds import trial
from smcace import DataError, DataWarning, IdentificationError, TrimmingBounds
from tests.helpers import close, text


def bounds(frame, **options):
    return TrimmingBounds.from_formula("y ~ 1", frame, treatment="d", survived="alive", **options)


def population(**groups):
    """Each group is (size, survival, outcome) by arm; its outcomes are spread evenly over 1."""
    parts = []
    for name, arms in groups.items():
        for d, (size, rate, level) in enumerate(arms):
            y, living = np.full(size, np.nan), round(size * rate)
            y[:living] = level + (np.arange(living) + 0.5) / max(living, 1)
            parts.append(pd.DataFrame({"y": y, "d": d, "alive": ~np.isnan(y), "g": name}))
    return pd.concat(parts, ignore_index=True)


@pytest.mark.parametrize("groups", [20, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_small_balanced_groups_give_the_bounds_without_groups(groups, seed):
    frame = trial(np.random.default_rng(seed), groups)
    res, plain = bounds(frame, by="g").fit(), bounds(frame).fit()
    close(res.interval(), plain.interval())
    assert f"All {groups:,} groups of 'g' are pooled" in text(res)


def test_pooling_does_not_bring_confounding_back():
    # Nothing differs between the arms but the allocation: 3 to 1 in one kind of site, 1 to 3 else.
    sizes = [(30, 10), (10, 30)]
    frame = population(
        **{
            f"s{g}": [(n, 0.5 + 0.3 * (g % 2), 5 * (g % 2)) for n in sizes[g % 2]]
            for g in range(30)
        }
    )
    close(bounds(frame, by="g").fit().params, 0)
    assert bounds(frame).fit().lower > 1


def test_pooled_respondents_stand_for_their_own_group():
    frame = population(**{f"s{g}": [(10, 0.8, 5 * (g % 2))] * 2 for g in range(30)})
    frame["y"] = frame.y // 1
    frame["y"] = frame.y.mask((frame.d == 1) & (frame.y == 5) & (frame.index % 2 == 0))
    close(bounds(frame, by="g", missingness="ignorable").fit().params, 0)


def test_a_reversal_within_chance_is_not_trimmed():
    frame = population(a=[(1000, 0.5, 0), (1000, 1, 0)], b=[(1000, 0.5, 9), (1000, 0.49, 9)])
    res = bounds(frame, by="g").fit()
    close(res.params, [-0.125, 0.125])
    assert not res.cautions


def test_groups_that_clearly_run_opposite_ways_keep_their_own_direction():
    frame = population(a=[(1000, 0.5, 0), (1000, 1, 0)], b=[(1000, 1, 9), (1000, 0.5, 9)])
    with pytest.warns(DataWarning, match="NOT MONOTONE"):
        res = bounds(frame, by="g").fit()
    close(res.params, [-0.25, 0.25])
    assert [own.label for own in pickle.loads(pickle.dumps(res)).cautions] == ["not monotone"]


@pytest.mark.parametrize("survivors", [0, 1])
def test_a_group_without_survivors_in_an_arm_has_no_weight(survivors):
    sound = [(1000, 0.5, 0), (1000, 1, 0)]
    frame = population(a=sound, b=[(1000, survivors / 1000, 50), (1000, 0, 50)])
    close(bounds(frame, by="g").fit().params, [-0.25, 0.25])


def test_without_monotonicity_no_group_is_assumed_to_lack_always_survivors():
    # If the same half of b survives in either arm, the effect is 10 * 0.5 / (0.5 + 1).
    frame = population(a=[(1000, 1, 0)] * 2, b=[(1000, 0.5, 0), (1000, 0.5, 10)])
    free = bounds(frame, by="g", monotone=False).fit()
    assert free.lower < 10 / 3 < free.upper
    beside = f"Without monotonicity (Zhang-Rubin): from {free.lower:.4f} to {free.upper:.4f}"
    assert beside in text(bounds(frame, by="g").fit())


def test_copies_within_a_cluster_do_not_make_a_group_large():
    frame = trial(np.random.default_rng(0), 4, 400, spread=2)
    copies = frame.loc[frame.index.repeat(10)]
    close(
        bounds(copies, by="g", cluster="unit").fit().interval()[0],
        bounds(frame, by="g").fit().interval()[0],
        0.005,
    )


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cluster": "unit"}])
def test_neither_order_nor_labels_matter(options):
    frame = trial(np.random.default_rng(0), 200, 4000, unequal=True, spread=1, cluster=2)
    frame["g"] = frame.g.where(frame.g >= 160, frame.g % 2)
    other = frame.assign(g=(frame.g * 37 + 11) % 211).sample(frac=1, random_state=0)
    first, second = (bounds(own, by="g", **options).fit() for own in (frame, other))
    assert "The smallest 40 of 42 groups" in text(first)
    close(first.summary_frame(), second.summary_frame())
    if "cluster" not in options:
        close(
            *(res.model.fit(cov_type="bootstrap", n_boot=5, rng=0).draws for res in (first, second))
        )


def test_the_bootstrap_of_pairs_agrees_with_the_sandwich():
    model = bounds(trial(np.random.default_rng(0), 200, 400), by="g")
    close(model.fit(cov_type="bootstrap", n_boot=400, rng=0).bse, model.fit().bse, 0, rtol=0.2)


def test_groups_that_cannot_be_compared_are_refused():
    frame = trial(np.random.default_rng(0), 50, 100)
    with pytest.raises(IdentificationError, match=r"one arm has no rows.*subset="):
        bounds(frame[1:], by="g")
    with pytest.raises(IdentificationError, match="no outcome to stand for theirs"):
        bounds(frame.assign(y=frame.y.mask(frame.g < 9)), by="g", missingness="ignorable")
    with pytest.raises(DataError, match="'g' is missing in 2 rows"):
        bounds(frame.assign(g=frame.g.mask(frame.g == 0)), by="g")

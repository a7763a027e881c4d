"""Checks that hold for every shadow-variable model."""

from dataclasses import replace
from functools import partial

import numpy as np

import smcace
from smcace.missing.sources import estimate_alpha
from tests.helpers import close


def rng(seed=0):
    return np.random.default_rng(seed)


def mean_model(frame, formula="y ~ u", **options):
    return smcace.ShadowMean.from_formula(formula, frame, **({"shadow": "s"} | options))


def regression(frame, formula="y ~ u + s", **options):
    return smcace.ShadowRegression.from_formula(formula, frame, **({"shadow": "s"} | options))


def linearised(res):
    """Return a default fit's effects with their influence, and its bootstrap replicate."""
    default, fit = res.model._study.default.on(res._completion), res._fit
    stated = res.model._study.spec.alphas
    groups = (
        g.regrouped(replace(stated[g.members.group], members=g.members))
        for g in default.completion.groups
    )
    effects = default.effects(fit.alpha_variables)
    return effects, partial(default._refit, list(map(estimate_alpha, groups)))


def check_influence(statistic, influence, rtol=1e-5):
    """Row i of an influence function is the derivative in the log of row i's weight."""
    for seed in range(2):
        direction = rng(seed).standard_normal(len(influence))
        up, down = (statistic(1 + step * direction) for step in (1e-4, -1e-4))
        scale = np.linalg.norm(influence, axis=0).clip(1e-6)
        close((up - down) / 2e-4 / scale, direction @ influence / scale, atol=rtol)

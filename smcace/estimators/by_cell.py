"""The CACE's default fit: by cell, with intervals that also allow for response by class."""

from collections.abc import Container, Iterable
from dataclasses import replace

import numpy as np

from smcace.errors import IdentificationError, NoRival
from smcace.estimators.by_class import ComplierGroup
from smcace.estimators.class_shift import LEVEL
from smcace.estimators.completed import CompletedOutcomes
from smcace.estimators.fit import Fit, Settings
from smcace.findings import ClassModel
from smcace.inference.widening import spanning
from smcace.inputs.sample import Sample
from smcace.missing.balance import BalanceTest
from smcace.missing.completion import Completion
from smcace.missing.group import ResponseGroup
from smcace.missing.grouping import by_cell, cell_alphas, with_baseline


def fit_by_cell(default: CompletedOutcomes, sample: Sample, settings: Settings) -> Fit:
    """Fit with an alpha for each cell that can have one."""
    completion, estimates = cell_alphas(default.completion)
    return default.on(completion).fit(sample, settings, estimates)


def by_class(common: Completion, groups: Iterable[int] = (0, 1)) -> Completion:
    """Return the class model for these treatment groups, unless a response rate rules it out."""
    alphas = [
        with_baseline(group.stated, "compliers")
        if k in groups and len(group.cells) == 2 and group.is_incomplete
        else group.stated
        for k, group in enumerate(by_cell(common).groups)
    ]
    completion = Completion.of(common.data, common.spec, alphas, ComplierGroup)
    for group in completion.groups:
        if isinstance(group, ComplierGroup) and not 0 < group.response_rate < 1:
            raise NoRival("class rate", group.stated.label, group.response_rate)
    return completion


def with_class_model(
    fit: Fit, default: CompletedOutcomes, common: Completion, sample: Sample
) -> Fit:
    """
    Widen a fit's intervals to the class model's, if the cells respond as that model predicts.

    Response by assignment and response by class leave the same trace in the data.
    """
    estimated = {alpha.members.group for alpha in fit.alphas if alpha.estimated}
    pvalues = {k: _cells_alike(common.groups[k], fit) for k in sorted(estimated)}
    if not (differing := tuple(k for k, pvalue in pvalues.items() if pvalue < LEVEL)):
        return fit
    finding = ClassModel(differing, min(pvalues[k] for k in differing))
    # Where the cells respond alike, chance alone can put the compliers' rate beyond its limits.
    for groups in dict.fromkeys([(0, 1), differing]):
        if other := _class_fit(default, common, groups, sample, estimated):
            effect = other.effects.take([default.estimands[0].headline])
            finding = replace(
                finding, groups=groups, value=effect.values.item(), se=effect.se.item()
            )
            # The class model's alphas are other quantities than the cells'.
            alphas = [alpha.name for alpha in other.alphas]
            shared = other.effects.take([n for n in other.effects.names if n not in alphas])
            fit = replace(fit, effects=spanning(fit.effects, shared))
            break
    return fit.finding(finding)


def _class_fit(
    default: CompletedOutcomes,
    common: Completion,
    groups: Iterable[int],
    sample: Sample,
    estimated: Container[int],
) -> Fit | None:
    """Return the class model's fit, or None if it has no alpha for an ``estimated`` group."""
    try:
        fit = default.on(by_class(common, groups)).fit(sample, Settings("robust"))
    except IdentificationError:
        return None
    return None if any(a.is_open and a.members.group in estimated for a in fit.alphas) else fit


def _cells_alike(group: ResponseGroup, fit: Fit) -> float:
    """Return the p-value that a group's cells respond alike, at their precision-weighted alpha."""
    assert fit.alpha_influence is not None
    in_group = [a.estimated and a.members.group == group.members.group for a in fit.alphas]
    values = np.compress(in_group, [alpha.value for alpha in fit.alphas])
    influence = fit.alpha_influence[:, in_group]
    precision = 1 / np.einsum("ij,ij->j", influence, influence).clip(1e-300)
    shares = precision / precision.sum()
    test = BalanceTest(group, float(values @ shares), influence @ shares)
    return test.pvalue(group.cell[:, None])

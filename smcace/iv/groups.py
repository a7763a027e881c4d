"""The response groups of an IV model, and the two sides that matter to one coefficient."""

from typing import Any, NamedTuple

import numpy as np

from smcace.analyses.effect import Sides
from smcace.core.fixed_effects import FixedEffects, crossing
from smcace.core.limits import MAX_ARMS
from smcace.core.linalg import Array, Index, beside, least_squares
from smcace.core.whitening import whitened
from smcace.errors import DataError
from smcace.inputs import frames, syntax
from smcace.inputs.arms import spelt
from smcace.inputs.design import Design
from smcace.inputs.encoder import is_flag
from smcace.inputs.labels import is_control, meanings
from smcace.inputs.sample import Sample
from smcace.report import titles

# A term with this few values may be the arms, if none are named.
MAX_GROUPS = 6
# Instruments with more values than this, such as judges, are no arms.
_MOST_OFFERS = 12
# Other factors make up to so many cells with the arms, each with this many respondents a term.
_MOST_CELLS, _PER_TERM = 16, 5
# A measurement's value with fewer rows makes no group, unless there are only two.
_FEWEST = 10
# A group counts for a coefficient if it holds this share of the heaviest group's net loading.
_COUNTS = 0.2
# The groups make a coefficient's sides if they hold this share of its loadings' sizes.
_EXPLAINED = 1 / 3


class Groups(NamedTuple):
    """Each row's group, the groups in the user's words, and what they go by."""

    codes: Index
    labels: list[str]
    name: str


def leading_terms(sample: Sample, assignment: Any) -> Design:
    """
    Return what stands for assignment: the instruments, or else a regression's arms.

    Those are the term in ``assignment``, or else its first with few values, with any later dummies
    that exclude it.
    """
    if "instruments" in sample.designs:
        return sample.designs["instruments"]
    design, text = sample.designs["formula"], (sample.formula or "").partition("~")[2]
    terms: dict[str, list[int]] = {}
    for j, column in enumerate(design.columns):
        if j and not is_flag(column.name):
            terms.setdefault(column.term, []).append(j)
    if not terms:
        raise DataError("formula: there is no term to estimate. For a mean, use ShadowMean.")
    # The engines put factors first, whatever the user's order.
    typed = [_compact(term) for term in syntax.split_outside_brackets(text, "+*|")]
    order = sorted(terms, key=lambda term: [*typed, _compact(term)].index(_compact(term)))
    few = [term for term in order if _patterns(design.values[:, terms[term]]) is not None]
    named = [term for term in order if design.columns[terms[term][0]].sources == (assignment,)]
    few = list(dict.fromkeys(named[:1] + few))
    chosen = list(terms[(few or order)[0]])
    for term in few[1:]:
        both = design.values[:, chosen + terms[term]]
        if np.isin(both, (0, 1)).all() and both.sum(axis=1).max() == 1:
            chosen += terms[term]
    return design.take([0, *chosen])


def other_factors(sample: Sample, leading: Design) -> tuple[str, ...]:
    """Return a regression's further terms with few values, which might be its arms instead."""
    design = sample.designs["formula"]
    terms = dict.fromkeys(
        c.term for c in design.columns if c not in leading.columns and not is_flag(c.name)
    )
    by_term = {term: design.values[:, [c.term == term for c in design.columns]] for term in terms}
    return tuple(term for term, values in by_term.items() if _patterns(values) is not None)


def factor_cells(sample: Sample, groups: Index, terms: tuple[str, ...]) -> Index:
    """
    Return the cells that some other factors make within the groups, as far as the rows suffice.

    Any of them might be the arms, so its levels need slopes of their own.
    """
    design, cells = sample.designs["formula"], np.zeros(len(groups), np.intp)
    factors = [_patterns(design.values[:, [c.term == t for c in design.columns]]) for t in terms]
    gaps = 1.0 * sample.seen - sample.seen.mean()

    def spread(codes: Index) -> float:
        return float((np.bincount(codes, gaps) ** 2 / np.bincount(codes)).sum())

    # The factors that move response most come first, whatever their order in the formula.
    for codes in sorted(
        (factor for factor in factors if factor is not None), key=spread, reverse=True
    ):
        both = crossing(groups, finer := crossing(cells, codes))
        fewest = np.bincount(both, sample.seen).min()
        if both.max() < _MOST_CELLS and fewest >= _PER_TERM * len(design.columns):
            cells = finer
    return cells


def _compact(term: str) -> str:
    return "".join(term.split()).replace('"', "'")


def _patterns(columns: Array, most: int = MAX_GROUPS) -> Index | None:
    """Number the distinct rows in the order of a factor's levels, if they are few."""
    codes = np.zeros(len(columns), np.intp)
    for column in columns.T[::-1]:
        values, level = np.unique(column, return_inverse=True)
        codes = np.unique(codes * len(values) + level, return_inverse=True)[1]
        if codes.max() >= most:
            return None
    return codes


def response_groups(sample: Sample, leading: Design, response_by: Any, role: str) -> Groups:
    """Return the levels of a named column, or else of the leading terms, or else two halves."""
    if response_by is not None:
        return _named(sample, response_by, role)
    # An instrument's interactions with covariates make no further groups.
    plain = [j for j, c in enumerate(leading.columns) if ":" not in syntax.outline(c.term)]
    assigned = leading.take(plain) if len(plain) > 1 else leading
    is_factor = "instruments" not in sample.designs and np.isin(assigned.values, (0, 1)).all()
    codes = _patterns(assigned.values[:, 1:], len(assigned.columns) if is_factor else _MOST_OFFERS)
    if codes is not None and codes.max() >= MAX_ARMS:
        raise DataError(
            f"formula: {assigned.columns[1].term} has {codes.max() + 1} levels, and a study may "
            f"have at most {MAX_ARMS} arms. If it is a covariate, pass it as absorb=."
        )
    if codes is not None and (codes.max() == 1 or _are_arms(assigned, codes)):
        return _levels(sample, assigned, codes)
    if len(leading.columns) == 2:
        return halves(leading.values[:, 1], sample.weights, leading.names[1])
    return halves(_index(sample, leading), sample.weights, titles.FIRST_STAGE_INDEX)


def _are_arms(design: Design, codes: Index) -> bool:
    """A factor's level is an arm, however thin. A measurement's rare value is none."""
    if np.isin(design.values, (0, 1)).all():
        return True
    return bool(np.bincount(codes).min() >= _FEWEST and codes.max() < MAX_GROUPS)


def _named(sample: Sample, column: Any, role: str) -> Groups:
    if (
        isinstance(column, str)
        and column not in sample.frame
        and column in ("cell", "assignment", "treatment", "class")
    ):
        raise DataError(f"response_by: in this model it names a column, and {column!r} is none.")
    codes, labels, name = sample.groups(column, role)
    most = MAX_ARMS if role == "assignment" else MAX_GROUPS
    if name == sample.outcome or not 2 <= len(labels) <= most:
        raise DataError(
            f"{role}: {name!r} has {len(labels)} levels. It must be a column other than the "
            f"outcome, with 2 to {most}."
        )
    return Groups(codes, [f"{name}={spelt(label)}" for label in labels], name)


def _levels(sample: Sample, design: Design, codes: Index) -> Groups:
    """Label the groups by the user's columns if those are constant in them, else by the terms."""
    firsts = np.unique(codes, return_index=True)[1]
    names = list(dict.fromkeys(name for column in design.columns for name in column.sources))
    found: dict[str, Any] = dict(zip(design.names[1:], design.values[firsts, 1:].T, strict=True))
    if all(name in sample.frame for name in names):
        columns = {k: frames.column(sample.frame, k, "formula").iloc[sample.rows] for k in names}
        if all(column.groupby(codes).nunique().max() == 1 for column in columns.values()):
            found = {name: column.iloc[firsts].tolist() for name, column in columns.items()}
    labels = [
        ", ".join(f"{name}={spelt(values[k])}" for name, values in found.items())
        for k in range(len(firsts))
    ]
    return Groups(codes, labels, ", ".join(found))


def reference_group(sample: Sample) -> int | None:
    """Return the group that the user named as the reference, or that its label shows to be."""
    labels = sample.levels["group"]
    if stated := sample.levels.get("reference"):
        return labels.index(stated[0])
    # Separate dummies label their reference "a=0, b=0".
    parts = [[part.rpartition("=")[2] for part in label.split(", ")] for label in labels]
    found = [k for k, values in enumerate(parts) if all(map(is_control, values))]
    if len(labels) == 2 and (meaning := meanings([values[-1] for values in parts])):
        found = [k for k, values in enumerate(parts) if not meaning[values[-1]]]
    return found[0] if len(found) == 1 else None


def _index(sample: Sample, instruments: Design) -> Array:
    """Return the part of the first treatment, or else of the outcome, that these terms predict."""
    target = sample.treatments[:, 0] if "treatments" in sample.designs else sample.y
    mass, exogenous = sample.weights * ~np.isnan(target), sample.designs["formula"]
    z = whitened(instruments.values, sample.weights)[:, 1:]
    others = [name not in instruments.names[1:] for name in exogenous.names]
    design = beside(z, whitened(exogenous.values[:, others], sample.weights))
    design = FixedEffects(sample.absorbed, mass).within(design)
    return z @ least_squares(design, np.nan_to_num(target), mass)[: z.shape[1]]


def halves(values: Array, weights: Array, name: str) -> Groups:
    """Split the rows as evenly as ties allow."""
    # Rounding keeps tied rows together, whatever their order.
    ranks = np.unique(
        np.round((values - values.min()) / (np.ptp(values) or 1), 9), return_inverse=True
    )[1]
    below = np.bincount(ranks, weights).cumsum()[:-1] / weights.sum()
    cut = np.abs(below - 0.5).round(9).argmin() if len(below) else 0
    return Groups((ranks > cut).astype(np.intp), titles.halves(name), name)


def group_signs(loadings: Array, groups: Index) -> Array:
    """Return whether each group lowers a coefficient or raises it; zeros if none stand opposed."""
    net = np.bincount(groups, loadings)
    signs = np.sign(net) * (np.abs(net) > _COUNTS * np.abs(net).max())
    return signs * (np.abs(net).sum() > _EXPLAINED * np.abs(loadings).sum() and np.ptp(signs) == 2)


def sides_of(loadings: Array, groups: Index, labels: list[str], title: str) -> Sides:
    """Return the rows whose outcomes lower a coefficient, and those whose outcomes raise it."""
    if (signs := group_signs(loadings, groups)).any():
        names = [" or ".join(np.compress(signs == sign, labels)) for sign in (-1, 1)]
        side = (signs > 0) * 1
        of_groups = tuple(side.tolist())
        return Sides(
            "group", side[groups], names, of_groups == (0, 1), of_groups, signs[groups] != 0
        )
    raises = loadings > 1e-9 * np.abs(loadings).max()
    return Sides("group", raises * 1, titles.halves(title), False, (), np.ones(len(groups), bool))

"""The selection likelihood of rows that each belong to one of at most two strata."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from smcace.core.linalg import BLOCK_ROWS, Array, Index, Mask, take_rows
from smcace.core.links import LOGIT, MAX_SPREAD, Link
from smcace.likelihood.families import ALPHA, BASELINE, MEAN, SCALE, SHARE, Family, Terms

# The slot of a parameter that a stratum lacks; it reads as zero.
ABSENT = -1
_EXCLUDED = -1e200


@dataclass(frozen=True)
class Stratum:
    """Where a stratum's parameters lie in the parameter vector."""

    mean: Index
    scale: int
    alpha: int
    baseline: Index
    share: Index


@dataclass(frozen=True)
class Group:
    """
    Rows with the same candidate strata and the same designs.

    Of two strata, the first is open to every row and the second only to ``mixed`` rows.
    ``designs`` are the whole sample's, for the outcome, the response and the class shares; x, u
    and v are the group's rows of them. The response has none where nothing is missing.
    """

    rows: Index
    strata: tuple[Stratum, ...]
    y: Array
    seen: Mask
    mixed: Mask
    designs: tuple[Array, Array | None, Array]

    @cached_property
    def x(self) -> Array:
        return take_rows(self.designs[0], self.rows)

    @cached_property
    def u(self) -> Array | None:
        return None if self.designs[1] is None else take_rows(self.designs[1], self.rows)

    @cached_property
    def v(self) -> Array:
        return take_rows(self.designs[2], self.rows)

    def subset(self, members: Mask) -> "Group":
        """Return the group with only some of its rows."""
        at = np.flatnonzero(members)
        by_row = {name: getattr(self, name)[at] for name in ("rows", "y", "seen", "mixed")}
        return replace(self, **by_row)


class Block(NamedTuple):
    """A run of a group's respondents, or of its nonrespondents, laid out for speed."""

    rows: Index
    weights: Array
    y: Array | None
    design: Array  # one row a parameter of a stratum, one column a row of the data
    closed: Array  # a huge negative number where the second stratum is ruled out
    slots: Index  # strata by parameters
    parts: tuple[slice, ...]  # the parameters of each predictor
    diagonal: Index  # where a predictor meets its parameters, in predictors by strata by parameters
    selected: bool


def _blocks(group: Group, weights: Array, size: int) -> Iterator[Block]:
    x, u, v = group.designs
    # Each design starts with the intercept.
    designs = [x, x[:, :1], x[:, :1], x[:, :0] if u is None else u, v]
    edges = np.cumsum([0, *(design.shape[1] for design in designs)])
    parts = tuple(map(slice, edges[:-1], edges[1:]))
    slots = np.array(
        [np.concatenate([k.mean, [k.scale, k.alpha], k.baseline, k.share]) for k in group.strata]
    )
    predictor = np.repeat(np.arange(len(parts)), np.diff(edges))
    for seen in (True, False):
        # The rows whose stratum is known come first, so that long runs of them need only that one.
        among = (group.seen == seen) & (weights[group.rows] > 0)
        members = np.r_[np.flatnonzero(among & ~group.mixed), np.flatnonzero(among & group.mixed)]
        for start in range(0, len(members), BLOCK_ROWS):
            run = members[start : start + BLOCK_ROWS]
            rows = group.rows[run]
            used = slots if group.mixed[run].any() else slots[:1]
            yield Block(
                rows,
                weights[rows],
                group.y[run] if seen else None,
                np.vstack([take_rows(design, rows).T for design in designs]),
                np.where(group.mixed[run], 0.0, _EXCLUDED),
                used % (size + 1),
                parts,
                (predictor * used.size + np.arange(used.size).reshape(used.shape)).ravel(),
                u is not None,
            )


@dataclass(frozen=True)
class Likelihood:
    """A weighted log-likelihood with its analytic score and Hessian."""

    family: Family
    link: Link
    blocks: tuple[Block, ...]
    classes: Index  # slots of the class-share logit, one row a class other than the base
    size: int
    nobs: int

    @classmethod
    def build(
        cls, family: Family, link: Link, groups: Sequence[Group], weights: Array, size: int
    ) -> "Likelihood":
        """Lay out the groups' rows that have weight; ``weights`` covers all rows of the sample."""
        blocks = tuple(block for group in groups for block in _blocks(group, weights, size))
        shares = {tuple(k.share) for group in groups for k in group.strata if ABSENT not in k.share}
        classes = np.array(sorted(shares), dtype=np.intp)
        return cls(family, link, blocks, classes, size, len(weights))

    def reweighted(self, weights: Array) -> "Likelihood":
        """Return the likelihood under other weights, without the rows that have none."""
        blocks = []
        for block in self.blocks:
            new_weights = weights[block.rows]
            kept = new_weights.nonzero()[0]
            if len(kept):
                y = None if block.y is None else block.y[kept]
                design, closed = block.design.take(kept, axis=1), block.closed[kept]
                rows = block.rows[kept]
                blocks.append(Block(rows, new_weights[kept], y, design, closed, *block[5:]))
        return replace(self, blocks=tuple(blocks))

    def __call__(self, theta: Array, order: int) -> tuple[float, Array, Array]:
        """Return value, score and Hessian; the Hessian is zero unless ``order`` is 2."""
        padded = np.append(theta, 0.0)
        value, score = 0.0, np.zeros(self.size + 1)
        hessian = np.zeros((self.size + 1, self.size + 1))
        for block in self.blocks:
            coefficients = padded[block.slots]
            if block.y is None and self._is_step(block, coefficients):
                return -np.inf, score[:-1], hessian[:-1, :-1]
            row_values, posterior, terms = self._rows(block, coefficients, order)
            mass = posterior * block.weights
            slopes = np.zeros((len(block.parts), *mass.shape))
            slopes[SHARE] = mass
            for j, slope in terms.first.items():
                np.multiply(mass, slope, out=slopes[j])
            # One product of every slope with every column is cheaper than a product for each.
            local = np.dot(slopes.reshape(-1, mass.shape[1]), block.design.T).take(block.diagonal)
            value += row_values @ block.weights
            score += np.bincount(block.slots.ravel(), local, self.size + 1)
            if order == 2:
                slots = block.slots.ravel()
                np.add.at(hessian, (slots[:, None], slots), _curvature(block, terms, posterior))
        for v, weights in self._share_rows:
            log_total, shares = self._shares(theta, v)
            value -= log_total @ weights
            score[self.classes] -= (shares * weights) @ v.T
            if order == 2:
                stacked = (shares[:, None] * v).reshape(self.classes.size, -1)
                slots = self.classes.ravel()
                hessian[slots[:, None], slots] += (stacked * weights) @ stacked.T
                for of_class, share in zip(self.classes, shares, strict=True):
                    hessian[of_class[:, None], of_class] -= (v * (weights * share)) @ v.T
        return float(value), score[:-1], hessian[:-1, :-1]

    def row_values(self, theta: Array) -> Array:
        """Return each row's weighted log-likelihood."""
        padded, values = np.append(theta, 0.0), np.zeros(self.nobs)
        for block in self.blocks:
            if block.y is None and self._is_step(block, padded[block.slots]):
                values[block.rows] = -np.inf
                continue
            log_density = self._rows(block, padded[block.slots], 1)[0]
            if self.classes.size:
                log_density = log_density - self._shares(theta, block.design[block.parts[SHARE]])[0]
            values[block.rows] = log_density * block.weights
        return values

    def row_scores(self, theta: Array) -> Iterator[tuple[Index, Array]]:
        """Yield rows with their weighted scores, a block at a time, since all may not fit."""
        padded = np.append(theta, 0.0)
        for block in self.blocks:
            _, posterior, terms = self._rows(block, padded[block.slots], 1)
            scores = np.zeros((self.size + 1, len(block.rows)))
            by_stratum = _stratum_scores(block, terms)
            by_stratum *= (posterior * block.weights)[:, None]
            for slots, part in zip(block.slots, by_stratum, strict=True):
                scores[slots] += part
            if self.classes.size:
                v = block.design[block.parts[SHARE]]
                scores[self.classes] -= (self._shares(theta, v)[1] * block.weights)[:, None] * v
            yield block.rows, scores[:-1].T

    def _is_step(self, block: Block, coefficients: Array) -> bool:
        scale, alpha = coefficients[:, block.parts[SCALE].start : block.parts[ALPHA].stop].T
        return self.family.has_scale and bool((np.abs(alpha) * np.exp(scale)).max() > MAX_SPREAD)

    def _rows(self, block: Block, coefficients: Array, order: int) -> tuple[Array, Array, Terms]:
        """Each row's log-likelihood short of the shares' total, and its strata's posteriors."""
        design, parts = block.design, block.parts
        index = np.dot(coefficients[:, parts[MEAN]], design[parts[MEAN]])
        log_scale = coefficients[:, parts[SCALE]]
        # The strata share their response model.
        response = coefficients[:1]
        alpha = response[:, parts[ALPHA]]
        baseline = np.dot(response[:, parts[BASELINE]], design[parts[BASELINE]])
        if block.y is None:
            terms = self.family.nonresponse(index, log_scale, alpha, baseline, self.link, order)
            joint = terms.value
        else:
            terms = self.family.density(block.y, index, log_scale, order)
            joint = terms.value
            if block.selected:
                value, slope, bend = self.link.log_cdf(alpha * block.y + baseline)
                joint = joint + value
                terms.first[ALPHA], terms.first[BASELINE] = slope * block.y, slope
                if order == 2:
                    terms.second[ALPHA, ALPHA] = bend * block.y**2
                    terms.second[ALPHA, BASELINE] = bend * block.y
                    terms.second[BASELINE, BASELINE] = bend
        joint = joint + np.dot(coefficients[:, parts[SHARE]], design[parts[SHARE]])
        if len(joint) == 1:
            return joint[0], np.ones(joint.shape), terms
        posterior = np.empty(joint.shape)
        log_first, posterior[1], _ = LOGIT.log_cdf(joint[0] - joint[1] - block.closed)
        posterior[0] = 1 - posterior[1]
        return joint[0] - log_first, posterior, terms

    @cached_property
    def _share_rows(self) -> list[tuple[Array, Array]]:
        """Designs and weights for the total that turns the classes' odds into shares."""
        if not self.classes.size:
            return []
        if self.classes.shape[1] == 1:
            return [(np.ones((1, 1)), np.array([sum(b.weights.sum() for b in self.blocks)]))]
        return [(block.design[block.parts[SHARE]], block.weights) for block in self.blocks]

    def _shares(self, theta: Array, v: Array) -> tuple[Array, Array]:
        log_odds = theta[self.classes] @ v
        top = np.maximum(log_odds.max(axis=0), 0)
        odds = np.exp(log_odds - top)
        total = odds.sum(axis=0) + np.exp(-top)
        return top + np.log(total), odds / total


def _stratum_scores(block: Block, terms: Terms) -> Array:
    """Each stratum's own score: strata by parameters by rows."""
    scores = np.zeros((len(block.slots), *block.design.shape))
    for j, slope in terms.first.items():
        np.multiply(slope[:, None], block.design[block.parts[j]], out=scores[:, block.parts[j]])
    scores[:, block.parts[SHARE]] = block.design[block.parts[SHARE]]
    return scores


def _curvature(block: Block, terms: Terms, posterior: Array) -> Array:
    """The Hessian in the strata's stacked parameters: within strata, plus between them."""
    count, width = block.slots.shape
    mass = posterior * block.weights
    within = np.zeros((count, width, width))
    for (i, j), bend in terms.second.items():
        rows, columns = block.parts[i], block.parts[j]
        part = ((mass * bend)[:, None] * block.design[rows]) @ block.design[columns].T
        within[:, rows, columns] = part
        within[:, columns, rows] = part.transpose(0, 2, 1)
    if count == 1:
        return within[0]
    contrast = _stratum_scores(block, terms).reshape(2 * width, -1)
    contrast *= np.sqrt(mass[0] * posterior[1])
    curvature = contrast @ contrast.T
    curvature[:width, width:] *= -1
    curvature[width:, :width] *= -1
    curvature[:width, :width] += within[0]
    curvature[width:, width:] += within[1]
    return curvature

"""The overall LATE of baseline groups: which are fitted alone, and the average of their draws."""

from collections.abc import Sequence

import numpy as np

from smcace.bayes.late_specification import MISSING, LATESpecification, strength
from smcace.core.linalg import Array, Mask
from smcace.inputs.pooling import stand_alone
from smcace.missing.specification import PURE

Draws = dict[str, Array]

# The class over whose members each quantity is averaged; for the others it is everyone.
_AMONG = dict.fromkeys(("late", "outcome.complier0", "outcome.complier1"), "complier") | {
    f"outcome.{name}{arm}": name for name in PURE for arm in ("", "_z0", "_z1")
}


def split(spec: LATESpecification) -> tuple[Mask, Mask]:
    """
    Return the groups that enter the average alone, and those that enter it as one pool.

    Each fit is drawn towards the prior, and an average of many keeps that pull as its spread
    shrinks. The pull is large where compliers or events are few.
    """
    table, used = spec.balanced(), spec.comparable
    information = min(strength(table), table[..., :MISSING].sum(axis=1).min())
    alone = np.zeros_like(used)
    # Separate fits would each draw their own alpha, and the average would cancel its uncertainty.
    sizes = spec.counts[used].sum(axis=(2, 3))
    alone[used] = stand_alone(sizes, 0 if spec.has_uncertain_alpha else information)
    return alone, used & ~alone


def complier_weights(groups: Sequence[Draws], sizes: Array) -> Array:
    """Return P(group | complier) in each draw, from the groups' shares of the sample."""
    return _weights(groups, sizes, "complier")


def average(parts: Sequence[Draws], sizes: Array) -> Draws:
    """Average each quantity over the people whom it concerns: the LATE over compliers."""
    if len(parts) == 1:
        return dict(parts[0])
    return {
        name: (_weights(parts, sizes, _AMONG.get(name, "")) * _stacked(parts, name)).sum(axis=0)
        for name in dict.fromkeys(name for part in parts for name in part)
    }


def _stacked(parts: Sequence[Draws], name: str) -> Array:
    """What is not drawn is 1: a share under full compliance, or response if none is missing."""
    return np.array([part.get(name, np.ones_like(part["late"])) for part in parts])


def _weights(parts: Sequence[Draws], sizes: Array, among: str) -> Array:
    members = sizes * _stacked(parts, f"share.{among}") if among else sizes
    return members / members.sum(axis=0)

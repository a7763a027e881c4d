"""Noticing what stands for "no answer", such as -9, 99 or "Refused", among real values."""

import re

import numpy as np
import pandas as pd

from smcace.core.linalg import Array
from smcace.findings import Finding, MissingCodes

# What codebooks use, with either sign: 7 to 9, 77, 888, 95 to 99, 9998, 99.9 and the like.
_CODE = re.compile(r"[789]|([5-8])\1+|9+[4-9]|9{2,}\d|9+\.9+")
_WORDS = re.compile(
    r"\W+|n/?a|nan|null|missing|unknown|refused|declined|d/?k|do ?n.?t know|no (answer|response)",
    re.IGNORECASE,
)
_LONGEST_RUN = 10
_SHORT_SCALE = 11
_FEWEST_ROWS = 3


def missing_codes(values: Array, name: str, role: str, *, complete: bool) -> list[Finding]:
    """Find values that look like codes. ``complete`` marks an outcome with nothing missing."""
    codes = find_codes(values, is_outcome=role == "outcome", complete=complete)
    count = int(np.isin(values, codes).sum()) if codes else 0
    return [MissingCodes(role, name, tuple(codes), count)] if codes else []


def missing_labels(values: pd.Series, name: str) -> list[Finding]:
    """Find the labels of a text outcome that look like codes."""
    labels = values.dropna().unique().tolist()
    codes = sorted(
        text for text in labels if isinstance(text, str) and _WORDS.fullmatch(text.strip())
    )
    count = int(values.isin(codes).sum())
    return [MissingCodes("outcome", name, tuple(codes), count)] if codes else []


def find_codes(values: Array, *, is_outcome: bool, complete: bool) -> list[float]:
    """Return the values at either end that look like codes."""
    values = values[np.isfinite(values)]
    # Measurements end in no round number, which spares sorting them.
    if not len(values) or all(
        end % 1 and not _is_code(end) for end in (values.min(), values.max())
    ):
        return []
    distinct, counts = np.unique(values, return_counts=True)
    codes: list[float] = []
    # Codes at one end hide the scale from the other, so peel until nothing is left to find.
    while len(distinct) > 2:
        low, high = 0, _past_a_gap(-distinct[::-1], counts[::-1], is_outcome)
        if not high:
            negative = _negative_codes(distinct, counts, complete and not codes)
            low = max(negative, _past_a_gap(distinct, counts, is_outcome))
        if not low + high:
            break
        end = len(distinct) - high
        codes += [*distinct[:low].tolist(), *distinct[end:].tolist()]
        distinct, counts = distinct[low:end], counts[low:end]
    return sorted(codes)


def _is_code(value: float) -> bool:
    return bool(_CODE.fullmatch(f"{abs(value):.15g}"))


def _is_short_scale(rest: Array) -> bool:
    return len(rest) <= _SHORT_SCALE and bool((np.diff(rest) == 1).all())


def _are_identifiers(distinct: Array, counts: Array) -> bool:
    """Tell whether values are scattered numbers that many rows share, as those of sites are."""
    if len(distinct) < 10 or counts.min() < _FEWEST_ROWS or (distinct % 1).any():
        return False
    is_sparse = len(distinct) < 0.25 * np.ptp(distinct)
    # Brackets of income are scattered too, but they are round numbers.
    return bool(is_sparse and np.median(np.diff(distinct)) < 5)


def _stands_apart(gap: float, pile: int, rest: Array) -> bool:
    """Tell whether a tail would hardly put so many rows on one value and none in the gap."""
    steps = np.diff(rest)
    cells = gap / min(np.median(steps), steps[0])
    if cells < 2 or pile < _FEWEST_ROWS:
        return False
    return bool(pile >= 6 if _is_short_scale(rest) else pile * np.log10(cells) > 5)


def _past_a_gap(distinct: Array, counts: Array, is_outcome: bool) -> int:
    """Count the lowest values that are codes because a gap parts them from the rest."""
    for cut in range(min(_LONGEST_RUN, len(distinct) - 2), 0, -1):
        if (pile := counts[:cut].max()) < _FEWEST_ROWS:
            break
        ends, rest = distinct[:cut], distinct[cut:]
        gap, span = rest[0] - ends[-1], rest[-1] - rest[0]
        if gap < 0.05 * span or _are_identifiers(rest, counts[cut:]):
            continue
        if all(map(_is_code, ends)):
            is_digit = abs(ends[-1]) < 10
            # Among a few uneven values, such as doses or squares, a 9 is just the next one.
            is_scale = _is_short_scale(rest) or len(rest) >= 10
            if gap > (2 if is_digit else 0.5) * span and (is_scale or not is_digit):
                return cut
            if is_scale and _stands_apart(gap, pile, rest):
                return cut
            continue
        # Any tight pile of outcomes far out is suspect, but for zeros and the bulk of the rows.
        is_stray = 0 not in ends and (cut == 1 or counts[:cut].sum() < counts[cut:].sum())
        if is_outcome and is_stray and cut <= 3 and gap > 2 * max(span, ends[-1] - ends[0]):
            return cut
    return 0


def _negative_codes(distinct: Array, counts: Array, complete: bool) -> int:
    """Count the negative values, if they are codes on a scale that is otherwise not negative."""
    cut = int(np.searchsorted(distinct, 0))
    ends, rest = distinct[:cut], distinct[cut:]
    if not 0 < cut <= _LONGEST_RUN or len(rest) < 2 or (ends % 1).any():
        return 0
    pile, reach = counts[:cut].max(), rest[-1] / -ends[0]
    if np.array_equal(-ends[::-1], rest[rest > 0]):
        # A scale such as -3 to 3. Only -1, 0, 1 may as well be a yes/no outcome and a code.
        return int(complete and distinct.tolist() == [-1, 0, 1] and pile >= _FEWEST_ROWS)
    is_fine = len(rest) >= 20
    if not (is_fine or all(end >= -10 or _is_code(end) for end in ends)):
        return 0
    off_the_scale = is_fine and (
        (pile >= _FEWEST_ROWS and np.mean(rest % 1 > 0) > 0.7) or (pile >= 5 and reach >= 30)
    )
    # A real tail fades out, so a heavy lowest value should have had others beyond it.
    is_cliff = counts[0] * min(counts[0] / counts[1], 1) >= 20
    is_lopsided = reach >= 3 and (rest[-1] >= 5 or complete)
    apart = _stands_apart(rest[0] - ends[-1], pile, rest)
    return cut if apart or off_the_scale or (is_cliff and is_lopsided) else 0

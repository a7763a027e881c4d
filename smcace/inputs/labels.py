"""Which of a column's labels mean yes and which mean no, where that is beyond doubt."""

import re
from collections.abc import Sequence
from typing import Any

_WORDS = dict.fromkeys(["1", "1.0", "yes", "y", "true", "t", "treated", "treatment", "treat"], 1.0)
_WORDS |= dict.fromkeys(["0", "0.0", "no", "n", "false", "f", "control", "c", "untreated"], 0.0)
# Each of these names an arm of its own, so two of them on one side are two arms.
_ARMS = dict.fromkeys(["intervention", "active", "active treatment", "experimental"], 1.0)
_ARMS |= dict.fromkeys(["placebo", "sham", "comparison", "controls", "usual care"], 0.0)
_ARMS |= dict.fromkeys(["standard care", "standard of care", "treatment as usual"], 0.0)
_ARMS |= dict.fromkeys(["waitlist", "wait list", "waiting list"], 0.0)
# These mean 1 beside their own negation. With "declined" or "dead", the order would be a guess.
_EVENTS = {"assigned", "selected", "offered", "invited", "encouraged", "enrolled", "survived"}
_NEGATION = re.compile(r"(?:not|non|no|un) ?(.+)")
# As Stata, SPSS and REDCap print value labels: "0. No", "[1] Yes", "1 = Yes" or "Yes (1)".
_NUMBERED = [
    re.compile(r"[(\[]?(?P<number>\d+)[\s.,:=)\]_-]+(?P<word>[^\W\d_].*)"),
    re.compile(r"(?P<word>[^\W\d_].*?)\s*[(\[](?P<number>\d+)[)\]]"),
]
_GROUP = re.compile(r"(.{4,}) (?:group|arm|condition)")


def _parts(label: Any) -> tuple[int | None, str]:
    """Return the number that a label carries, if any, and its words."""
    number, word = None, str(label).strip().casefold()
    for pattern in _NUMBERED:
        if number is None and (match := pattern.fullmatch(word)):
            number, word = int(match["number"]), match["word"]
    word = re.sub(r"(?<=\w)[\s_-]+", " ", word)
    return number, match[1] if (match := _GROUP.fullmatch(word)) else word


def is_control(label: Any) -> bool:
    """Tell whether a label names the controls. Among several arms, "C" is just a letter."""
    word = _parts(label)[1]
    return (len(word) > 1 or word == "0") and (_WORDS | _ARMS).get(word) == 0


def meanings(labels: Sequence[Any]) -> dict[Any, float] | None:
    """Return 0 or 1 for each label, or None unless all of them plainly say yes or no."""
    parts = {label: _parts(label) for label in labels}
    meaning, distinct = _WORDS | _ARMS, {word for _, word in parts.values()}
    for word in distinct - set(meaning):
        stem = negated[1] if (negated := _NEGATION.fullmatch(word)) else None
        if stem in distinct and (stem in meaning or stem in _EVENTS):
            meaning[word] = 1 - meaning.setdefault(stem, 1.0)
    if not distinct <= set(meaning):
        return None
    sides = [{word for word in distinct if meaning[word] == side} for side in (0, 1)]
    # "t" and "c", "t" and "f" or "y" and "n" pair up; "c" and "f" are just two labels.
    if len(distinct) > 1 and not all(sides):
        return None
    if any(len(side) > 1 and side & set(_ARMS) for side in sides):
        return None
    numbered = {(number, meaning[word]) for number, word in parts.values() if number is not None}
    if not _numbers_agree(numbered):
        return None
    return {label: meaning[word] for label, (_, word) in parts.items()}


def _numbers_agree(pairs: set[tuple[int, float]]) -> bool:
    """Each side has one number, and a 0 or 1 means what it says unless the count runs 1, 2."""
    numbers = {number for number, _ in pairs}
    if not len(pairs) == len(numbers) == len({side for _, side in pairs}):
        return False
    return numbers == {1, 2} or all(number == side for number, side in pairs if number < 2)

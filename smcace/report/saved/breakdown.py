"""The sentences for the breakdown points in alpha that release 0.2 saved."""

import math
from collections.abc import Sequence

from smcace.analyses.breakdown import Breakdown, Reach
from smcace.estimators.fit import Fit
from smcace.inputs.sample import Sample
from smcace.missing.specification import Specification
from smcace.report import wording
from smcace.report.assumptions import per
from smcace.report.summary import span
from smcace.report.tipping import stop_notes
from smcace.report.verdict import amount

GROUPS = {"assignment": "arms", "treatment": "treatment groups", "group": "groups"}


def overturning(
    reach: Reach, labels: Sequence[str], sample: Sample, spec: Specification, fit: Fit
) -> str:
    """Give a summary's `conclusion`, with any limits on the range of alpha."""
    sets_aside = fit.is_selective and all(map(math.isnan, reach.held))
    text = conclusion(reach, labels, per(spec), says_start=sets_aside)
    if sets_aside:
        text = f"Taking alpha as unknown instead, {text[0].lower()}{text[1:]}"
    return " ".join([text, *stop_notes(reach.stops, wording.suggested_transform(sample, spec))])


def conclusion(reach: Reach, labels: Sequence[str], per: str, says_start: bool = False) -> str:
    """Say what it would take to overturn the conclusion under missing at random."""
    threshold, interval = f"{reach.threshold:g}", f"{100 * reach.level:g}% interval"
    extent = (
        f"With {_varied(reach, labels, per)}, the estimate runs "
        f"{span(*reach.ends, form='from {} to {}')}"
    )
    if reach.is_significant and not reach.significance:
        return (
            f"The conclusion holds across the whole range. {extent}, and its {interval} always "
            f"excludes {threshold}."
        )
    if reach.is_significant:
        how = _how(reach.significance, reach.by, labels, per)
        start = f"excludes {threshold} at alpha = 0, but " if says_start else ""
        sentences = [f"The {interval} {start}would include {threshold} {how}."]
        sentences.append(_if_opposed(reach.significance, reach.can_oppose))
    else:
        sentences = [
            f"Even if outcomes are missing at random, the {interval} includes {threshold}."
        ]
    if not (point := reach.estimate):
        sentences.append(
            f"{extent}, so it stays on one side of {threshold} across the whole range."
        )
    else:
        how = _briefly(point, per) if reach.is_significant else _how(point, reach.by, labels, per)
        sentences.append(f"The estimate would reach {threshold} {how}.")
        sentences += [_if_opposed(point, reach.can_oppose), f"{extent}."]
    return " ".join(filter(None, sentences))


def _varied(reach: Reach, labels: Sequence[str], per: str) -> str:
    """Describe the range of alphas, with whatever narrows it."""
    within = "a shortened range" if reach.stops else f"1 {per} of 0"
    limits = []
    for label, sign, held in zip(labels, reach.signs, reach.held, strict=True):
        if not math.isnan(held):
            limits.append(f"held at {held:z.2g} with {label}")
        elif sign:
            limits.append(f"{'positive' if sign > 0 else 'negative'} with {label}")
    text = f"the {GROUPS[reach.by]}' alphas within {within}"
    return f"{text} ({'; '.join(limits)})" if limits else text


def _briefly(point: Breakdown, per: str) -> str:
    if point.gap == 0:
        return f"with a common alpha of {point.alphas[0]:.2g} {per}"
    return "with a gap of {:.2g}, at alphas of {:z.2f} and {:z.2f}".format(point.gap, *point.alphas)


def _how(point: Breakdown, by: str, labels: Sequence[str], per: str) -> str:
    """Give both groups' alphas and shortfalls, because their difference alone may not suffice."""
    where = _briefly(point, per)
    if point.gap > 0:
        alphas = " and ".join(
            f"{a:z.2f} with {k}" for a, k in zip(point.alphas, labels, strict=True)
        )
        where = f"if the {GROUPS[by]}' alphas differed by {point.gap:.2g} {per}, at {alphas}"
    shifts = " and ".join(
        f"{amount(abs(shortfall))} {'lower' if shortfall > 0 else 'higher'} with {label}"
        for shortfall, label in zip(point.shortfalls, labels, strict=True)
        if abs(shortfall) > 1e-9 * max(map(abs, point.shortfalls))
    )
    return f"{where}. Missing outcomes would then lie {shifts} than similar respondents'"


def _if_opposed(point: Breakdown, can_oppose: bool) -> str:
    """Give the gap around missing at random, where the least gap would give another impression."""
    if not can_oppose or point.opposed < 1.1 * point.gap:
        return ""
    if math.isnan(point.opposed):
        return "Opposite alphas in the range do not suffice."
    return f"Opposite alphas would need a gap of {point.opposed:.2g}."


def sides_note(target: str, labels: Sequence[str]) -> str:
    """Say which two groups a coefficient's sensitivity concerns."""
    return (
        f"Group 0 is {labels[0]}, whose higher outcomes would lower the coefficient of {target}. "
        f"Group 1 is {labels[1]}, whose higher outcomes would raise it."
    )


def gaps(reach: Reach, kind: str) -> tuple[str, str]:
    """Return the least gap and that of opposite alphas, for the attrition report's table."""
    # "None" would read as robustness where there is no significance to lose.
    if kind == "significance" and not reach.is_significant:
        return "not significant", "-"
    if not (point := getattr(reach, kind)):
        return "none", "-"
    least = f"{point.gap:.2f}" if point.gap else f"common {point.alphas[0]:z.2f}"
    if not reach.can_oppose:
        return least, "-"
    return least, "none" if math.isnan(point.opposed) else f"{point.opposed:.2f}"

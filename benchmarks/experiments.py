"""Field experiments' features, simulated: python -m benchmarks.experiments [parts] [--jobs N]."""

from functools import partial
from typing import Any

import pandas as pd

import smcace
from benchmarks import fields
from benchmarks.defaults import SAMPLES, Draw, Fit, cace, cells, coverage, study
from benchmarks.validate import run_parts, simulate, write

EFFECT = fields.EFFECT
SHADOW = {"controls": "x", "shadow": "x"}


def coefficient(frame: pd.DataFrame, formula: str, target: str, **options: Any) -> pd.Series:
    return smcace.nonignorable_iv(formula, frame, **options).fit().summary_frame().loc[target]


def complete_cases(fit: Fit, frame: pd.DataFrame) -> pd.Series:
    return fit(frame.dropna())


def rows_of(
    name: str, draw: Draw, plain: Fit, sources: dict[str, dict[str, Any]], jobs: int
) -> dict[str, dict[str, str]]:
    """Return a row for each source of alpha, beside the complete cases' bias."""
    fits = [partial(plain, **options) for options in sources.values()]
    *tables, complete = study(name, draw, [*fits, partial(complete_cases, plain)], jobs)
    bias = {"Complete cases": f"{complete['estimate'].mean() - EFFECT:.3f}"}
    return {
        f"{name}; {source}" if source else name: cells(table, EFFECT) | bias
        for source, table in zip(sources, tables, strict=True)
    }


def levels(slope: float, table: str, jobs: int) -> None:
    designs = {
        "75 x 40, the level": (75, 40, (0, 0), False),
        "75 x 40, that and y": (75, 40, (0.8, 0.8), False),
        "1,500 x 2, the level": (1500, 2, (0, 0), False),
        "1,500 x 2, that and y, skewed": (1500, 2, (0.8, 0.8), True),
        "1,500 x 2, skewed, alphas 0.3 and 0.9": (1500, 2, (0.3, 0.9), True),
    }
    rows, plain = {}, partial(cace, formula="y ~ 1 | level", controls="x")
    for name, (count, size, alpha, skewed) in designs.items():
        draw = partial(
            fields.levels, count=count, size=size, alpha=alpha, skewed=skewed, slope=slope
        )
        sources = {"known": {"fixed_alpha": alpha}} | ({"shadow": SHADOW} if any(alpha) else {})
        rows |= rows_of(name, draw, plain, sources, jobs)
    write(table, rows, "Levels x size, what moves response; alpha")


def take_up(jobs: int) -> None:
    rows, sources = {}, {"known": {"fixed_alpha": 0.8}, "shadow": SHADOW}
    for pattern in "with the outcome", "alone", "never with the outcome", "all three":
        draw, plain = partial(fields.take_up, pattern=pattern), partial(cace, controls="x")
        rows |= rows_of(pattern, draw, plain, {"": {}} if pattern == "alone" else sources, jobs)
    draw = partial(fields.take_up, pattern="all three", spread=1)
    plain = partial(cace, controls="x", absorb="level")
    rows |= rows_of("all three, 75 levels", draw, plain, sources, jobs)
    write("take-up", rows, "The treatment is missing; alpha")


def weak_replicate(seed: int) -> tuple[bool, bool, float]:
    frame = fields.dose(seed, 1000, strength=0.05)
    res = smcace.nonignorable_iv("y ~ x + [d ~ z + v]", frame, fixed_alpha=0.8).fit()
    (lower, upper), strength = res.conf_int().loc["d"], res.first_stage_statistics["effective_f"]
    return EFFECT in res.anderson_rubin, lower < EFFECT < upper, strength.item()


def instruments(jobs: int) -> None:
    designs: dict[str, tuple[Draw, str, str, dict[str, str]]] = {
        "a dose, one continuous instrument": (fields.dose, "y ~ x + [d ~ z]", "d", {}),
        "a dose, two instruments": (fields.dose, "y ~ x + [d ~ z + v]", "d", {}),
        "three arms": (fields.arms, "y ~ C(arm) + x", "C(arm)[T.2]", {}),
        "a fuzzy discontinuity": (
            fields.discontinuity,
            "y ~ running + running:z + x + [d ~ z]",
            "d",
            {"weights": "kernel"},
        ),
    }
    rows = {}
    for name, (draw, formula, target, options) in designs.items():
        plain = partial(coefficient, formula=formula, target=target, **options)
        rows |= rows_of(name, draw, plain, {"": {"shadow": "x"}}, jobs)
    write("instruments", rows)
    weak = pd.DataFrame(simulate("weak", weak_replicate, SAMPLES, jobs)).astype(float)
    shares = {
        "Anderson-Rubin covers": f"{weak[0].mean():.1%}",
        "Wald covers": f"{weak[1].mean():.1%}",
    }
    write(
        "weak-instruments",
        {"two weak instruments": {"Median F": f"{weak[2].median():.1f}"} | shares},
    )


def two_way(jobs: int) -> None:
    rows = {}
    for name, shock in {"both dimensions matter": 0.4, "neither does": 0}.items():
        draw = partial(fields.two_way, rows=20, columns=60, shock=shock)
        fits: list[Fit] = [
            partial(cace, controls="x", fixed_alpha=0.5, cluster=cluster)
            for cluster in (["row", "column"], "column")
        ]
        both, one = study(name, draw, fits, jobs)
        rows[name] = cells(both, EFFECT) | {"By one dimension": coverage(one, EFFECT)}
    write("two-way", rows)


if __name__ == "__main__":
    parts = {
        "levels": partial(levels, 0.5, "levels"),
        "levels-reversed": partial(levels, -0.5, "levels-reversed"),
        "take-up": take_up,
        "instruments": instruments,
        "two-way": two_way,
    }
    run_parts(parts, __doc__)

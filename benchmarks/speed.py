"""Time small samples against their baselines, all in one run: python -m benchmarks.speed."""

from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import smcace
from benchmarks import baselines
from benchmarks.timing import in_terms_of, python, timed, write_times

FRAME = smcace.datasets.simulate_paper(3000, rng=0)


def model(shadow: str | None = "x2") -> smcace.NonignorableCACE:
    return smcace.nonignorable_cace(
        "y ~ x1 + x2", FRAME, assignment="z", treatment="d", shadow=shadow
    )


def report(frame: pd.DataFrame) -> pd.DataFrame:
    outcomes = frame.filter(regex=r"y\d").columns.tolist()
    roles = {"assignment": "z", "treatment": "d", "controls": "x1 + x2"}
    return smcace.attrition_report(outcomes, frame, **roles).frame


def with_outcomes(count: int) -> pd.DataFrame:
    """Return the frame with noisy copies of its outcome, each with some gaps of its own."""
    rng, n = np.random.default_rng(2), len(FRAME)
    copies = (
        (FRAME["y"] + rng.standard_normal(n)).where(rng.random(n) > 0.05) for _ in range(count)
    )
    return FRAME.join(pd.DataFrame({f"y{j}": copy for j, copy in enumerate(copies)}))


def measure() -> dict[str, float]:
    start = model().fit(estimator="two-step", cov_type="sandwich").params
    maximum = model().fit(estimator="ml", cov_type="nonrobust").llf
    if abs(baselines.plain_fit(FRAME, start) - maximum) > 0.01:
        raise RuntimeError("The plain fit did not reach the same maximum.")
    iv = partial(baselines.complete_case_iv, FRAME)
    t = timed(
        41,
        iv=iv,
        default=lambda: model().fit().cace.bse,
        summary=lambda: str(model(None).fit().summary()),
        ml=lambda: model().fit(estimator="ml", cov_type="nonrobust").cace.bse,
        params=lambda: model().fit().bse,
        surface=lambda: model().sensitivity().frame,
    )

    def bootstrap(estimator: Literal["robust", "ml"], n_jobs: int = 1) -> object:
        options: dict[str, Any] = {"rng": 0, "n_jobs": n_jobs, "progress": False}
        return model().fit(estimator=estimator, cov_type="bootstrap", **options).cace.bse

    t |= timed(1, cold=partial(bootstrap, "ml", 2), em=partial(baselines.monte_carlo_alphas, FRAME))
    t |= timed(
        7,
        plain=partial(baselines.plain_fit, FRAME, start),
        refits=partial(bootstrap, "robust"),
        one=partial(bootstrap, "ml"),
        two=partial(bootstrap, "ml", 2),
        ten=partial(report, with_outcomes(10)),
    )
    t |= timed(3, hundred=partial(report, with_outcomes(100)))
    imports = {"smcace": "import smcace", "statsmodels": "import statsmodels.api"}
    return t | timed(9, **{name: partial(python, code) for name, code in imports.items()})


def main() -> None:
    with threadpool_limits(1):
        t = measure()
    ratio = partial(in_terms_of, t)
    rows = [
        ("IV", "iv", ""),
        (
            "the default effect, with a shadow variable",
            "default",
            ratio("default", "iv", "IV fits"),
        ),
        ("the same with `params`", "params", ratio("params", "iv", "IV fits")),
        ("fit and summary, with no shadow variable", "summary", ratio("summary", "iv", "IV fits")),
        ("999 bootstrap refits of the default", "refits", ratio("refits", "iv", "IV fits")),
        ("21 by 21 sensitivity surface", "surface", ratio("surface", "default", "default effects")),
        ("the attrition report, 10 outcomes", "ten", ratio("ten", "default", "default effects")),
        ("the same, 100 outcomes", "hundred", ratio("hundred", "ten", "times that")),
        ("plain", "plain", ""),
        ("Monte Carlo EM, first step only", "em", ratio("em", "plain", "plain fits")),
        ('`"ml"` with standard errors', "ml", ratio("plain", "ml", "times as fast as plain")),
        ('999 `"ml"` refits, one core', "one", ratio("one", "plain", "plain fits")),
        ("the same on two cores, workers running", "two", ratio("one", "two", "times as fast")),
        ("the same, starting the workers", "cold", ratio("one", "cold", "times as fast")),
        ("`import smcace`", "smcace", ratio("smcace", "statsmodels", "times `statsmodels.api`")),
    ]
    write_times("speed", t, rows)


if __name__ == "__main__":
    main()

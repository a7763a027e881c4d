"""Time the library against its baselines, all in one run: python -m benchmarks.speed."""

import json
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

import smcace
from benchmarks import baselines
from benchmarks.tables import write_table

FRAME = smcace.datasets.simulate_paper(3000, rng=0)


def model(frame: pd.DataFrame = FRAME, formula: str = "y ~ x1 + x2") -> smcace.NonignorableCACE:
    return smcace.nonignorable_cace(formula, frame, assignment="z", treatment="d", shadow="x2")


def timed(repeats: int, **tasks: Callable[[], object]) -> dict[str, float]:
    """Return median seconds; the tasks take turns, so that they meet the same noise."""
    times: dict[str, list[float]] = {name: [] for name in tasks}
    for _ in range(repeats):
        for name, task in tasks.items():
            start = time.perf_counter()
            task()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(own) for name, own in times.items()}


def large_fit(n: int) -> None:
    """Print the seconds and the process's peak gigabytes for one fit with 10 covariates."""
    frame, rng = smcace.datasets.simulate_paper(n, rng=0), np.random.default_rng(1)
    frame = frame.assign(**{f"x{j}": rng.standard_normal(n) for j in range(3, 11)})
    formula = "y ~ " + " + ".join(f"x{j}" for j in range(1, 11))
    model().fit()
    seconds = timed(3, fit=lambda: model(frame, formula).fit().cace.bse)["fit"]
    print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9]))


def python(code: str) -> str:
    return subprocess.run(
        [sys.executable, "-c", code], check=True, capture_output=True, text=True
    ).stdout


def measure() -> dict[str, float]:
    start = model().fit(estimator="two-step", cov_type="sandwich").params
    maximum = model().fit(estimator="ml", cov_type="nonrobust").llf
    if abs(baselines.plain_fit(FRAME, start) - maximum) > 0.01:
        raise RuntimeError("The plain fit did not reach the same maximum.")
    t = timed(
        41,
        iv=partial(baselines.complete_case_iv, FRAME),
        ml=lambda: model().fit(estimator="ml", cov_type="nonrobust").cace.bse,
        default=lambda: model().fit().cace.bse,
        params=lambda: model().fit().bse,
        surface=lambda: model().sensitivity().frame,
    )

    def bootstrap(n_jobs: int) -> object:
        return model().fit(estimator="ml", rng=0, n_jobs=n_jobs, progress=False)

    t |= timed(1, cold=partial(bootstrap, 2), em=partial(baselines.monte_carlo_alphas, FRAME))
    plain = partial(baselines.plain_fit, FRAME, start)
    t |= timed(5, plain=plain, one=partial(bootstrap, 1), two=partial(bootstrap, 2))
    imports = {"smcace": "import smcace", "statsmodels": "import statsmodels.api"}
    t |= timed(9, **{name: partial(python, code) for name, code in imports.items()})
    for name, n in (("large", 100_000), ("huge", 1_000_000)):
        code = f"from benchmarks.speed import large_fit; large_fit({n})"
        t[name], t["memory"] = json.loads(python(code))
    return t


def main() -> None:
    with threadpool_limits(1):
        t = measure()

    def ratio(a: str, b: str, words: str) -> str:
        return f"{t[a] / t[b]:.3g} {words}"

    def against_baselines(key: str) -> str:
        return f"{ratio('plain', key, 'times faster than plain')}; {ratio(key, 'iv', 'times IV')}"

    rows = [
        ("plain", "plain", ""),
        ("IV", "iv", ""),
        ("Monte Carlo EM, first step only", "em", ratio("em", "plain", "plain fits")),
        ('`"ml"` with standard errors', "ml", against_baselines("ml")),
        ("default effect, with a shadow variable", "default", against_baselines("default")),
        ("the same with `params`", "params", against_baselines("params")),
        ('999 `"ml"` refits, one core', "one", ratio("one", "plain", "plain fits")),
        ("the same on two cores, workers running", "two", ratio("one", "two", "times one core")),
        ("the same, starting the workers", "cold", ratio("one", "cold", "times one core")),
        ("21 by 21 sensitivity surface", "surface", ratio("surface", "default", "default effects")),
        ("default effect, n = 100,000, 10 covariates", "large", ""),
        (
            "the same, n = 1,000,000",
            "huge",
            f"{ratio('huge', 'large', 'times that')}; peak {t['memory']:.2f} GB",
        ),
        ("`import smcace`", "smcace", ratio("smcace", "statsmodels", "times `statsmodels.api`")),
    ]
    table = pd.DataFrame(rows, columns=["Work", "Seconds", "Ratio"])
    table["Seconds"] = [f"{t[key]:.3g}" for key in table["Seconds"]]
    write_table("speed.md", "speed", table)


if __name__ == "__main__":
    main()

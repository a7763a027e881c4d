"""A simulated survey with a shadow variable."""

from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from smcace.errors import check_choice
from smcace.inference.bootstrap import Seed

# Each family has the outcome's coefficients on (1, u, s), and response's intercept and alpha.
_FAMILIES = {
    "normal": ((1, 0.5, 1), 0.4, 0.6),
    "poisson": ((0.5, 0.3, 0.5), 0.0, 0.6),
    "binomial": ((0, 0.5, 1.5), 0.3, 1.5),
}


def simulate_shadow(
    n: int = 1000,
    *,
    family: Literal["normal", "poisson", "binomial"] = "normal",
    shadow: Literal["discrete", "continuous"] = "discrete",
    rng: Seed = None,
    latent: bool = False,
) -> pd.DataFrame:
    """
    Simulate a survey in which larger outcomes are reported more often.

    Parameters
    ----------
    n : int
    family : {"normal", "poisson", "binomial"}
        The outcome's predictor is ``1 + 0.5 u + s``, ``0.5 + 0.3 u + 0.5 s`` or
        ``0.5 u + 1.5 s``, and alpha is 0.6, 0.6 or 1.5. The normal outcome has mean 1.
    shadow : {"discrete", "continuous"}
        Whether s is -1, 0 or 1, or continuous and skewed. Either way it rises with u.
    rng : int or Generator, optional
    latent : bool
        Add ``y_full``, which no study sees.

    Returns
    -------
    DataFrame
        Columns y, u and s. Response depends on y and u, so s is a shadow variable.

    Examples
    --------
    >>> list(smcace.datasets.simulate_shadow(100, rng=0))
    ['y', 'u', 's']
    """
    check_choice("family", family, _FAMILIES)
    check_choice("shadow", shadow, ("discrete", "continuous"))
    (b0, b_u, b_s), baseline, alpha = _FAMILIES[family]
    draw = np.random.default_rng(rng)
    u = draw.standard_normal(n)
    if shadow == "discrete":
        below = softmax(0.4 * np.outer(u, [-1, 0, 1]), axis=1).cumsum(axis=1)[:, :2]
        s = (draw.random((n, 1)) > below).sum(axis=1) - 1.0
    else:
        s = 0.5 * u + (draw.gamma(4, size=n) - 4) / 2
    y = b0 + b_u * u + b_s * s
    if family == "normal":
        y += draw.standard_normal(n)
    else:
        y = 1.0 * (draw.poisson(np.exp(y)) if family == "poisson" else draw.random(n) < expit(y))
    seen = draw.random(n) < expit(baseline + 0.5 * u + alpha * y)
    frame = pd.DataFrame({"y": np.where(seen, y, np.nan), "u": u, "s": s})
    return frame.assign(y_full=y) if latent else frame

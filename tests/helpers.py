"""What several test files need: the reference samples, the public data and short model calls."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import smcace

REFERENCE = Path(__file__).parent / "reference"
PUBLIC = Path(__file__).parents[2] / "shared" / "data"


def reference(name):
    return pd.read_csv(REFERENCE / f"{name}.csv")


def public(name):
    """Read a public data set, which is not distributed with the project, or skip."""
    if not (PUBLIC / f"{name}.csv").exists():
        pytest.skip(f"{name}.csv is not available")
    return pd.read_csv(PUBLIC / f"{name}.csv")


def cace(frame, formula="y ~ x1 + x2", **options):
    options = {"assignment": "z", "treatment": "d", "eval_env": 1} | options
    return smcace.nonignorable_cace(formula, frame, **options)


def close(actual, expected, atol=1e-8, rtol=0):
    np.testing.assert_allclose(actual, expected, atol=atol, rtol=rtol, equal_nan=False)


def text(report, **options):
    """Return a summary's words on one line."""
    return " ".join(str(report.summary(**options)).split())

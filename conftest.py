"""Set-up that the tests and the docstring examples share."""

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

import smcace

matplotlib.use("Agg")


@pytest.fixture(autouse=True)
def _examples(doctest_namespace):
    doctest_namespace.update(smcace=smcace, np=np)
    yield
    pyplot.close("all")

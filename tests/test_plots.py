"""Every plot draws its data on the axes that it is given, legibly in grey too."""

from itertools import combinations

import numpy as np
import pytest
from matplotlib import colors, pyplot

from benchmarks.designs import Design
from tests.helpers import cace, close

PLOTS = {
    "slices": lambda res, ax: res.sensitivity().plot(threshold=0.6, ax=ax),
    "contour": lambda res, ax: res.sensitivity().plot("contour", threshold=0.6, ax=ax),
    "profile": lambda res, ax: res.profile_likelihood().plot(ax=ax),
    "forest": lambda res, ax: res.compare().plot(ax=ax),
    "curve": lambda res, ax: res.cace_at({"x1": np.arange(3), "x2": 0}).plot(ax=ax),
    "response": lambda res, ax: res.diagnostics().plot("response", ax=ax),
    "outcome": lambda res, ax: res.diagnostics().plot(ax=ax),
    "balance": lambda res, ax: res.diagnostics().plot("balance", ax=ax),
}


def grey(line):
    colour = line.get_color() if line.get_marker() == "None" else line.get_markerfacecolor()
    return np.dot(colors.to_rgb(colour), [0.299, 0.587, 0.114])


def fit(binary):
    # Read as a formula, this name would stop matplotlib from drawing.
    frame = Design(1200, binary=binary).sample(0).rename(columns={"y": "$a_b_c$"})
    return cace(frame, 'Q("$a_b_c$") ~ x1 + x2', shadow="x2").fit()


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("name", PLOTS)
def test_plots(name, binary):
    ax = pyplot.subplots()[1]
    assert PLOTS[name](fit(binary), ax) is ax
    ax.figure.canvas.draw()
    assert ax.get_xlabel()
    assert ax.lines
    assert any(np.isfinite(line.get_xydata()).all(axis=1).any() for line in ax.lines)
    named = {line.get_label(): line for line in ax.lines if not line.get_label().startswith("_")}
    for one, other in combinations(named.values(), 2):
        styles = [(line.get_linestyle(), line.get_marker()) for line in (one, other)]
        assert styles[0] != styles[1] or abs(grey(one) - grey(other)) > 0.2


def test_a_slice_shows_the_frame_and_its_tipping_point():
    profile = fit(False).sensitivity()
    threshold = profile.at(0, 0.33).cace
    lines = {
        line.get_label(): line for line in profile.plot(along="arm1", threshold=threshold).lines
    }
    close(lines["d=1 alone"].get_ydata(), profile.slice("arm1").cace)
    close(lines["Tipping point: estimate"].get_xdata(), 0.33, 1e-6)

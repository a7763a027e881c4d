"""Redraw the figures of the README and the tutorial: python docs/figures.py."""

from pathlib import Path

import smcace

HERE = Path(__file__).parent

trial = smcace.datasets.simulate_attrition(rng=0)
model = smcace.nonignorable_cace("y ~ x1 + x2", trial, assignment="z", treatment="d", shadow="x2")
model.fit().sensitivity().plot().figure.savefig(HERE / "readme.png", dpi=110)

model = smcace.nonignorable_cace(
    "np.log1p(earnings) ~ S + Exper + I(Exper**2)",
    smcace.datasets.load_chip(),
    assignment="Z",
    treatment="D",
    weights="weight",
    alpha_sign="positive",
)
model.fit().sensitivity().plot().figure.savefig(HERE / "sensitivity.png", dpi=110)

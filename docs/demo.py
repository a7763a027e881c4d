"""The return to migration in the simulated survey: its range, the paper's estimate and a plot."""

from pathlib import Path

import smcace

chip = smcace.datasets.load_chip()
model = smcace.nonignorable_cace(
    "np.log1p(earnings) ~ S + Exper + I(Exper**2)",
    chip,
    assignment="Z",
    treatment="D",
    weights="weight",
    alpha_sign="positive",
)
# The survey has no shadow variable, so the default gives a range.
res = model.fit()
print(res.summary())

profile = res.sensitivity()
print(profile.summary())

print("One number needs the paper's assumption that log earnings are normal:")
print(model.fit(estimator="ml", rng=0, n_jobs=-1).cace.summary())

figure = Path("build/sensitivity.png")
figure.parent.mkdir(exist_ok=True)
profile.plot().figure.savefig(figure, dpi=150)
print(f"The data are simulated; their true CACE is {smcace.datasets.truth('chip')['CACE']:.4f}.")
print(f"Saved {figure}.")

"""The return to migration in the simulated survey: the default, a profile and the paper's model."""

from pathlib import Path

import smcace

chip = smcace.datasets.load_chip()
model = smcace.nonignorable_cace(
    "np.log1p(earnings) ~ S + Exper + I(Exper**2)",
    chip,
    assignment="Z",
    treatment="D",
    weights="weight",
)
res = model.fit(cov_type="bootstrap", n_boot=199, rng=0, n_jobs=-1)
print(res.summary())

print("The compliers' wage equations, with bootstrap errors and the allowance:")
print(res.summary_frame().filter(like="complier", axis=0)[["estimate", "se"]].round(4))

profile = res.sensitivity()
print(profile.summary())

print("These earnings go missing more selectively than the allowance. The paper's model estimates")
print("by how much, if log earnings are normal and higher earners report more often:")
paper = smcace.nonignorable_cace(
    model.formula, chip, assignment="Z", treatment="D", weights="weight", alpha_sign="positive"
)
print(paper.fit(estimator="ml", rng=0, n_jobs=-1).cace.summary())

figure = Path("build/sensitivity.png")
figure.parent.mkdir(exist_ok=True)
profile.plot().figure.savefig(figure, dpi=150)
print(f"The data are simulated; their true CACE is {smcace.datasets.truth('chip')['CACE']:.4f}.")
print(f"Saved {figure}.")

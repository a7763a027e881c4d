"""The structure of one CACE model, found from the user's options and the data."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from smcace.base.likelihood_model import unique_names
from smcace.errors import DataError, IdentificationError
from smcace.inputs.coding import family_of
from smcace.inputs.design import Column, Design
from smcace.inputs.response import (
    alpha_rule,
    check_excluded,
    less_shadow,
    omitted_terms,
    pair,
    shadow_terms,
    warn_if_complete,
)
from smcace.inputs.study import Study

# The class that is seen alone in each treatment arm: in cell (Z=1, D=0), and in (Z=0, D=1).
PURE = ("never", "always")


@dataclass(frozen=True)
class Plan:
    """
    Which columns play which part, and which classes and response models exist.

    ``columns`` has the roles outcome, controls, selection0, selection1, shadow, augment,
    compliance and propensity, each starting with the intercept. ``cells`` counts the seen and
    the missing outcomes by (Z, D). Pairs are ordered (D=0, D=1).
    """

    family: str
    columns: dict[str, tuple[Column, ...]]
    cells: dict[tuple[int, int], tuple[int, int]]
    fixed: tuple[float | None, ...]
    signs: tuple[int, ...]
    assignment_is_shadow: bool

    def names(self, role: str) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns[role])

    def has(self, role: str) -> bool:
        """Tell whether a role has more than the intercept."""
        return len(self.columns[role]) > 1

    def omitted(self, arms: Sequence[int]) -> list[str]:
        """Return the outcome's terms that these arms' response omits, shadow terms apart."""
        columns = self.columns
        outcome, shadow = columns["outcome"] + columns["controls"], columns["shadow"]
        found = [omitted_terms(outcome, columns[f"selection{k}"], shadow) for k in arms]
        return list(dict.fromkeys(term for terms in found for term in terms))

    def has_pure_cell(self, arm: int) -> bool:
        return sum(self.cells[1 - arm, arm]) > 0

    def is_incomplete(self, arm: int) -> bool:
        return self.cells[0, arm][1] + self.cells[1, arm][1] > 0

    @property
    def classes(self) -> list[str]:
        """The classes other than compliers that exist."""
        return [PURE[arm] for arm in (1, 0) if self.has_pure_cell(arm)]

    @property
    def strata(self) -> list[str]:
        return [*self.classes, "complier0", "complier1"]

    @property
    def slopes(self) -> tuple[str, ...]:
        """The coefficients of CACE(x)."""
        return tuple(f"CACE.{name}" for name in self.names("outcome"))

    @property
    def targets(self) -> tuple[str, ...]:
        """The effects that depend on alpha."""
        return ("CACE", *self.slopes, "ITT", "complier0", "complier1")

    @property
    def effect_names(self) -> tuple[str, ...]:
        """Everything that each estimator reports besides the parameters, in order."""
        return (
            *self.targets,
            "first_stage",
            "always",
            "never",
            "selection0.alpha",
            "selection1.alpha",
        )

    def parameters(self) -> dict[str, float | None]:
        """Return the likelihood's parameters in order, with the values of fixed ones."""
        names = [
            f"compliance_{c}.{name}" for c in self.classes for name in self.names("compliance")
        ]
        for arm in filter(self.is_incomplete, (0, 1)):
            names += [f"selection{arm}.{n}" for n in ("alpha", *self.names(f"selection{arm}"))]
        own = [*self.names("outcome"), *["sigma2"] * (self.family == "normal")]
        names += [f"{stratum}.{name}" for stratum in self.strata for name in own]
        names += [f"controls.{name}" for name in self.names("controls")[1:]]
        fixed = {f"selection{arm}.alpha": self.fixed[arm] for arm in (0, 1)}
        return {name: fixed.get(name) for name in unique_names(names)}

    def describe(self) -> str:
        """Name the kind of noncompliance."""
        return {
            ("always", "never"): "two-sided noncompliance",
            ("never",): "one-sided noncompliance (no always-takers)",
            ("always",): "one-sided noncompliance (no never-takers)",
            (): "full compliance",
        }[tuple(self.classes)]


def make_plan(study: Study, family: str | None, fixed_alpha: Any, alpha_sign: Any) -> Plan:
    """Compose the designs and check that the cells can bear the model."""
    rules = map(alpha_rule, pair(fixed_alpha, "fixed_alpha"), pair(alpha_sign, "alpha_sign"))
    fixed, signs = zip(*rules, strict=True)
    designs, assignment_is_shadow = _compose(study)
    asked = {
        "shadow=": "shadow" in study.designs,
        "selection=": "selection0" in study.designs or "selection1" in study.designs,
        "augment=": "augment" in study.designs,
        "fixed_alpha=": fixed != (None, None),
        "alpha_sign=": any(signs),
    }
    if options := [option for option, given in asked.items() if given]:
        warn_if_complete(study, options[0])
    return Plan(
        family_of(study.y, study.outcome, family),
        {role: design.columns for role, design in designs.items()},
        _cells(study),
        fixed,
        signs,
        assignment_is_shadow,
    )


def _compose(study: Study) -> tuple[dict[str, Design], bool]:
    def given(role: str) -> Design:
        return study.designs.get(role) or Design.intercept(study.nobs)

    x, stated, propensity, shadow = map(given, ("formula", "controls", "propensity", "shadow"))
    z = study.indicators["assignment"]
    added = x.join(stated).names[len(x.columns) :]
    typed = (name for name in stated.names[1:] if not name.startswith("missing("))
    for repeated in (name for name in typed if name not in added):
        raise DataError(
            f"controls: {repeated!r} is in the outcome formula, or collinear with it. Keep it in "
            "the formula if it may modify the effect, and otherwise only in controls."
        )
    # What drives assignment must be adjusted for everywhere.
    adjusted = x.join(stated, propensity)
    if adjusted is not x:
        adjusted.check("formula and controls", study.seen, " among those whose outcome is seen")
    controls = adjusted.take([0, *range(len(x.columns), len(adjusted.columns))])
    is_z = [bool((column == z).all() or (column == 1 - z).all()) for column in shadow.values.T]
    shadow = shadow.take(j for j, same in enumerate(is_z) if not same)
    designs = {"outcome": x, "controls": controls, "shadow": shadow, "propensity": propensity}
    for role in ("selection0", "selection1"):
        own = study.designs.get(role) or less_shadow(x.join(stated), shadow)
        designs[role] = own.join(propensity)
    check_excluded(shadow, "selection", designs["selection0"], designs["selection1"])
    designs["augment"] = given("augment")
    check_excluded(shadow, "augment", designs["augment"])
    designs["compliance"] = given("compliance").join(propensity)
    designs["shadow"] = shadow_terms(x.join(stated), shadow)
    return designs, any(is_z)


def _cells(study: Study) -> dict[tuple[int, int], tuple[int, int]]:
    z, d = study.indicators["assignment"], study.indicators["treatment"]
    for role, values in study.indicators.items():
        if np.ptp(values) == 0:
            raise IdentificationError(
                f"The {role} column {study.names[role]!r} is {values[0]:g} in every row, so the "
                "first stage is zero. Check the column, and any subset."
            )
    counts = np.bincount((4 * z + 2 * d + ~study.seen).astype(int), minlength=8).reshape(2, 2, 2)
    cells = {(i, j): (int(counts[i, j, 0]), int(counts[i, j, 1])) for i in (0, 1) for j in (0, 1)}
    for (i, j), (seen, missing) in cells.items():
        if missing and not seen:
            raise IdentificationError(
                f"The outcome {study.outcome!r} is missing in all {missing} rows with "
                f"{study.names['assignment']}={i} and {study.names['treatment']}={j}, so nothing "
                "is known of that cell. Recover some of its outcomes, or correct the treatment if "
                "it was misrecorded. Leaving the rows out would select on the treatment received, "
                "which biases the effect."
            )
    return cells

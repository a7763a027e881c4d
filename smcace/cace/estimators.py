"""The table of the CACE's estimators."""

from collections.abc import Callable

from smcace.base.features import KERNEL, check_together
from smcace.errors import check_choice
from smcace.estimators.by_cell import fit_by_cell, with_class_model
from smcace.estimators.completed import CompletedOutcomes
from smcace.estimators.fit import Fit, Settings
from smcace.estimators.ml import fit_ml
from smcace.estimators.two_step import fit_two_step
from smcace.inputs.sample import Sample
from smcace.likelihood.strata import Strata
from smcace.missing.specification import Specification


def _fit_default(
    strata: Strata, default: CompletedOutcomes, sample: Sample, settings: Settings
) -> Fit:
    if (named := strata.spec.response_by) not in (None, "cell"):
        return default.fit(sample, settings)
    fit = fit_by_cell(default, sample, settings)
    if named or not strata.spec.has_class_model:
        return fit
    return with_class_model(fit, default, strata.completion, sample)


ESTIMATORS: dict[str, Callable[[Strata, CompletedOutcomes, Sample, Settings], Fit]] = {
    "robust": _fit_default,
    "ml": fit_ml,
    "two-step": lambda strata, _, sample, settings: fit_two_step(strata, sample, settings),
}


def check_estimator(name: str, spec: Specification, odds: str) -> None:
    """Refuse an estimator that does not take everything that the model asks for."""
    check_choice("estimator", name, ESTIMATORS)
    check_together(spec, f'estimator="{name}"', *([KERNEL] if odds == "kernel" else []))
    unused = [
        n for n in spec.names("shadow") if n not in spec.names("outcome") + spec.names("controls")
    ]
    if unused and name != "robust" and any(alpha.is_free for alpha in spec.alphas):
        raise ValueError(
            f'estimator="{name}" learns from a shadow variable only through the outcome model. '
            f"Add {unused[0]} to the formula or the controls if it was measured before "
            "assignment, and otherwise use the default estimator."
        )

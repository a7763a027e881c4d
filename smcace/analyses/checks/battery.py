"""The checks of a CACE fit that need no likelihood, and are quick enough for every summary."""

from collections.abc import Callable, Mapping
from functools import cached_property

from smcace.analyses.checks import design
from smcace.analyses.checks.check import Check
from smcace.analyses.checks.response import ResponseChecks
from smcace.estimands.compliers import ComplierEffects
from smcace.findings import FailedCheck
from smcace.inputs.sample import Sample
from smcace.missing.specification import Specification


class Battery:
    """
    The checks of the design and of the response model.

    ``response`` has the fit's odds. ``common`` gives those of one model for each treatment group,
    under which the two cells' response rates can be compared.
    """

    def __init__(
        self,
        sample: Sample,
        spec: Specification,
        effects: ComplierEffects,
        response: ResponseChecks,
        common: Callable[[], ResponseChecks],
    ) -> None:
        self.covariates = table = design.covariates(sample, spec)
        self.arms = design.Arms(effects, spec)
        balance, self.balance = self.arms.balance(table)
        self.of_design = {"balance": balance, "instrument inequalities": self.arms.inequalities()}
        self.response, self._common = response, common

    @cached_property
    def common(self) -> ResponseChecks:
        return self._common()

    def of_response(self) -> dict[str, Check]:
        return {"response by cell": self.common.by_cell(), **self.response.checks(self.covariates)}


def failed(checks: Mapping[str, Check]) -> tuple[FailedCheck, ...]:
    """Return the checks that warn, in the form in which a fit keeps them."""
    return tuple(
        FailedCheck(name, check.case, tuple(check.figures.items()), check.pvalue)
        for name, check in checks.items()
        if check.status == "warning"
    )

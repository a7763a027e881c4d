"""The options that the models with an alpha share."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from smcace.core.linalg import Array
from smcace.inputs.sample import transform_name
from smcace.missing.specification import USUAL_ALLOWANCE

Sign = Literal["positive", "negative"] | None
Transform = Callable[[Array], Any]


@dataclass(frozen=True)
class Options:
    """What the user stated of the outcome and of response, as `from_formula` describes it."""

    family: str | None
    fixed_alpha: float | Sequence[float | None] | None = None
    alpha_sign: Sign | Sequence[Sign] = None
    transform: Transform | None = None
    allowance: tuple[float, float] = USUAL_ALLOWANCE
    response_by: str | None = None
    link: str = "logit"

    @property
    def transform_name(self) -> str | None:
        """A specification knows the transform by its name alone."""
        return transform_name(self.transform)

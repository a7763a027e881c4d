"""Everything that the report says of one outcome."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from smcace.analyses.baseline import Attrition, Baseline, differential_attrition
from smcace.cace.model import NonignorableCACE
from smcace.errors import DataError, IdentificationError
from smcace.report import checks, verdict, wording
from smcace.report.comparison import Comparison
from smcace.report.robustness import Robustness

# These do not estimate the effect in question, or repeat what other rows and the breakdown say.
_LEFT_OUT = "as-treated", "per-protocol", "latent ignorability", "pattern mixture"


@dataclass(frozen=True)
class OutcomeAnalysis:
    """
    One outcome's analyses, or else the ``failure`` that prevented them.

    ``counts`` has the rows by treatment, arm, and whether the outcome is seen or missing.
    ``missing_rows`` are the positions in the frame of each arm's nonrespondents.
    """

    failure: str = ""
    comparison: Comparison | None = None
    robustness: Robustness | None = None
    attrition: Attrition | None = None
    selective: tuple[float, float] = (np.nan, np.nan)
    control_mean: float = np.nan
    first_stage: tuple[float, float] = (np.nan, np.nan)
    counts: np.ndarray = field(default_factory=lambda: np.zeros((2, 2, 2), int))
    missing_rows: tuple[np.ndarray, ...] = ()
    assumption: str = ""
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()

    @property
    def methods(self) -> pd.DataFrame:
        """A row for each method that the report shows."""
        assert self.comparison is not None
        return self.comparison.frame


def analysed(level: float, given: tuple[NonignorableCACE | str, str | None]) -> OutcomeAnalysis:
    """Analyse a model, with the name of its outcome at baseline; text is why there is no model."""
    model, baseline = given
    if isinstance(model, str):
        return OutcomeAnalysis(model)
    try:
        return _analysed(model, baseline, level)
    except (DataError, IdentificationError) as error:
        return OutcomeAnalysis(str(error))


def _analysed(model: NonignorableCACE, baseline: str | None, level: float) -> OutcomeAnalysis:
    res, sample, spec = model.fit(), model._sample, model._spec
    comparison = res.compare(level=level)
    comparison.frame = comparison.frame[~comparison.frame.index.str.startswith(_LEFT_OUT)]
    notes, failed = res._effect_notes, checks.failure_frame(res._failed_checks())
    if not res._fit.is_selective:
        # The row for missing at random stands in its place, and is not widened.
        comparison.frame = comparison.frame.drop(index="this estimate", errors="ignore")
        widenings = {note for alpha in res._fit.alphas for note in wording.alpha_notes(alpha)}
        notes = tuple(note for note in notes if note not in widenings)
    z, selective = sample.indicators["assignment"], (np.nan, np.nan)
    if baseline and spec.missing:
        selective = Baseline(baseline, sample, spec, model._default.data).selective_attrition()
    controls = sample.seen & (z == 0)
    return OutcomeAnalysis(
        comparison=comparison,
        robustness=res.robustness(benchmark=baseline, level=level) if spec.missing else None,
        attrition=differential_attrition(model._compliers) if spec.missing else None,
        selective=selective,
        control_mean=float(np.average(sample.y[controls], weights=sample.weights[controls])),
        first_stage=(res.first_stage.params.item(), res.first_stage.bse.item()),
        counts=spec.counts,
        missing_rows=tuple(sample.rows[~sample.seen & (z == k)] for k in (0, 1)),
        assumption=verdict.assumption(sample, spec, res._fit),
        warnings=(
            *map(str, comparison.cautions),
            *(f"FAILED CHECK, {name}: {text}" for name, text in failed["finding"].items()),
        ),
        notes=notes,
        advice=tuple(f"On the failed check of {k}: {text}" for k, text in failed["advice"].items()),
    )

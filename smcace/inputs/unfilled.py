"""The refusal of covariates with gaps, by models whose outcome's law a filled-in value breaks."""

from smcace.errors import DataError
from smcace.findings import CovariateGaps, first
from smcace.inputs.sample import Sample


def refuse_gaps(sample: Sample, advice: str) -> None:
    """Stop if a covariate was filled in, with the model's own advice."""
    if finding := first(CovariateGaps, sample.findings):
        which = ", ".join(f"{name!r} in {count:,}" for name, count in finding.gaps)
        raise DataError(
            f"Covariates are missing ({which} rows). Filling them in would change the outcome's "
            f"law, on which this model rests. Complete them from the study's records. {advice}"
        )

"""Which data columns lie behind a design's terms."""

from smcace.inputs.design import Column, Design


def sources(*columns: Column) -> set[str]:
    """Return the variables that these columns are built from."""
    return {source for column in columns for source in column.sources}


def free_of(design: Design, variables: set[str]) -> Design:
    """Return the columns that use none of these variables."""
    return design.take(j for j, c in enumerate(design.columns) if not variables & sources(c))

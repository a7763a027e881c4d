"""How selective dropout was in real randomised studies."""

from importlib.resources import files

import pandas as pd


def load_dropout_shifts() -> pd.DataFrame:
    """
    Load the figures behind the default allowance: how selective dropout was in 48 real studies.

    In each study, an outcome that people did have was hidden for those who really dropped out. A
    *shift* is how far an arm's hidden outcomes lay above their predictions under missing at random,
    in residual SDs. Outcomes are oriented so that higher is better; that direction is
    model-labelled. The figures were computed for this library, and no study's rows are included.

    Returns
    -------
    DataFrame
        A row for each ``study`` and ``comparison``. The "first wave" is hidden for those without
        the last; the "late" comparison hides the last wave but one; and "after an absence" hides
        the last wave for those who missed the one before. ``level`` is the mean of the two arms'
        shifts, and ``gap`` is the assigned arm's less the controls', with errors ``level_se`` and
        ``gap_se``. Of the ``rows``, so many were ``hidden``. ``source`` credits the R package,
        the GitHub repository or the archive that publishes the study's data.

    Examples
    --------
    >>> shifts = smcace.datasets.load_dropout_shifts()
    >>> int((shifts["comparison"] == "first wave").sum())
    48
    """
    with files(__package__).joinpath("dropout_shifts.csv").open() as file:
        return pd.read_csv(file)

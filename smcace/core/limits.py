"""The most work that one call takes on, so that a slip of the finger fails at once."""

import numbers

MAX_GRID_POINTS = 100_000
MAX_IMPUTATIONS = 10_000
MAX_REPLICATES = 1_000_000
MAX_CHAINS = 1_000
MAX_VISITS, MAX_ARMS = 100, 200
# Draws are counted over all chains, with the warm-up.
MAX_DRAWS = 10_000_000


def check_count(name: str, value: object, least: int, most: int | None = None) -> None:
    """Refuse what is not an integer within the limits."""
    if not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}; got {value!r}.")
    if most is not None and int(value) > most:
        raise ValueError(f"{name} is {int(value):,}, and the limit is {most:,}. Ask for fewer.")

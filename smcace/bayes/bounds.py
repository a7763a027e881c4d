"""The released path of the trimming bounds, which are not Bayesian."""

from smcace.survival.bounds import BoundsResults, TrimmingBounds

__all__ = ["BoundsResults", "TrimmingBounds"]

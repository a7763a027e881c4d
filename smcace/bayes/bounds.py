"""The manual's path for the results of the trimming bounds, which are not Bayesian."""

from smcace.survival.bounds import BoundsResults

__all__ = ["BoundsResults"]

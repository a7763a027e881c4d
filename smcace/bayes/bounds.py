"""The public path of release 0.1 for the results of the trimming bounds, which are not Bayesian."""

from smcace.survival.bounds import BoundsResults

__all__ = ["BoundsResults"]

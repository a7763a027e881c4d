"""The path by which a ``t_test`` result that was pickled with release 0.1 names its estimates."""

from smcace.inference.estimates import Inference

__all__ = ["Inference"]

"""Random operators, all built on the two draws in `primitives`."""

from . import choice, continuous, dropout, empty, integers, normal, rejection, uniform

__all__ = ["choice", "continuous", "dropout", "empty", "integers", "normal", "rejection", "uniform"]

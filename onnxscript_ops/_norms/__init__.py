"""The normalization family, all built on `core`."""

from . import batch, constants, group, layer, statistics, vector

__all__ = ["batch", "constants", "group", "layer", "statistics", "vector"]

"""The normalization family, all built on `core`."""

from . import batch, group, layer, statistics

__all__ = ["batch", "group", "layer", "statistics"]

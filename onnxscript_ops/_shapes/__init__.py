"""Operators beside the norms that stock fails on for want of a rank, a size or a dtype."""

from . import axes, convolution, int_lists, padding, pooling, resize, sequences, splits

__all__ = ["axes", "convolution", "int_lists", "padding", "pooling", "resize", "sequences", "splits"]

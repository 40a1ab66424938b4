"""Sparse tensors, which a file holds as their indices and values."""

"""Operators written in PyTorch: the user's, ours, and torch's own decompositions."""

"""The normalization family, all built on `core`."""

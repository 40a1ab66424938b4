"""Recovering the ranks, sizes and dtypes that the exporter loses while it converts."""

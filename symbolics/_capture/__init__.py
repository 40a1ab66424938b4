"""Capture, for both exporters: running a model on each of its paths, and joining their graphs into one file."""

"""Capturing a model by tracing it."""

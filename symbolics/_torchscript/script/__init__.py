"""Capturing a scripted model."""

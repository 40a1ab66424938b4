"""Repairs to the graph that tracing or scripting makes, before the exporter's own passes see it."""

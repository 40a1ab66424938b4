"""Repairs to a captured graph, traced or scripted."""

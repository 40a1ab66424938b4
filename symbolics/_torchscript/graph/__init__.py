"""Reading, probing and repairing a captured graph, traced or scripted."""

"""Rolling a Python loop under torch.export. `_loops` has the method, and what both exporters share."""

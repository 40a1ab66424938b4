"""The TorchScript exporter's side: symbolics made from the table, and hooks that keep what it drops."""

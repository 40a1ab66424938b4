"""Complex tensors as two real ones, for the TorchScript exporter, which has no complex type."""

"""Objects as a model's arguments and results, for exporters that take only tensors."""

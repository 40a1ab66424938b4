"""What is done while torch.export captures a model."""

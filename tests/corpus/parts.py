"""What several files of cases are built from."""

import torch
from torch import nn


def batches(*shapes, dtype=torch.float32, mean=1.0, std=2.0):
    return [((torch.randn(shape) * std + mean).to(dtype),) for shape in shapes]


def standard_batches(*shapes):
    return batches(*shapes, mean=0.0, std=1.0)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class ApplyPair(Apply):
    def forward(self, x, y):
        return self.function(x, y)

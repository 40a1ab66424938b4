"""What several files of cases are built from."""

import torch
from torch import nn


def batches(*shapes, dtype=torch.float32, mean=1.0, std=2.0):
    return [((torch.randn(shape) * std + mean).to(dtype),) for shape in shapes]


def standard_batches(*shapes, dtype=torch.float32):
    return batches(*shapes, dtype=dtype, mean=0.0, std=1.0)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class ApplyPair(Apply):
    def forward(self, x, y):
        return self.function(x, y)


class Parts(nn.Module):
    """Calls `function(self, ...)`; the keywords become submodules or buffers."""

    strict = False  # a switch that some cases read

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            (self.register_buffer if isinstance(part, torch.Tensor) else self.add_module)(name, part)

    def forward(self, x):
        return self.function(self, x)


class PartsOfPair(Parts):
    def forward(self, x, y):
        return self.function(self, x, y)


class PartsOfThree(Parts):
    def forward(self, x, y, z):
        return self.function(self, x, y, z)

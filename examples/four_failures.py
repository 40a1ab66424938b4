"""Four models that stock PyTorch cannot export, and the same four with symbolics."""

import contextlib
import inspect
import io
import os
import sys
import warnings

import torch
from torch import nn
from torch.nn import functional

import symbolics


class HalfNoise(nn.Module):
    def forward(self, x):
        return x + torch.randn(x.shape, dtype=x.dtype)


class InstanceNormOfAnyWidth(nn.Module):
    def forward(self, x):
        return functional.instance_norm(x)


class LayerNormOverImage(nn.Module):
    def forward(self, x):
        return functional.layer_norm(x, x.shape[1:])


class GroupNormAfterList(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.GroupNorm(2, 4)

    def forward(self, x):
        levels = []
        for scale in (1.0, 2.0):
            levels.append(x * scale)
        return self.norm(levels[-1])


def cases():
    """Each is a title, a model, and inputs of two sizes."""

    def inputs(channels, dtype=torch.float32):
        return [(torch.randn(shape).to(dtype),) for shape in ((2, 4, 5, 6), (3, channels, 7, 3))]

    yield "half-precision noise", HalfNoise(), inputs(8, torch.half)
    yield "instance_norm with dynamic channels", InstanceNormOfAnyWidth(), inputs(8)
    yield "layer_norm over x.shape[1:]", LayerNormOverImage(), inputs(8)
    if hasattr(torch.jit, "script"):
        yield "group_norm after a scripted list", torch.jit.script(GroupNormAfterList()), inputs(4)
    else:
        yield "group_norm in float64 (this torch cannot script)", GroupNormAfterList().double(), inputs(4, torch.double)


@contextlib.contextmanager
def without_graph_dump():
    """A failed export prints its whole graph, from C++."""
    sys.stdout.flush()
    saved = os.dup(1)
    with open(os.devnull, "w") as sink:
        os.dup2(sink.fileno(), 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def export_and_verify(model, inputs):
    axes = [axis for axis in range(4) if inputs[0][0].shape[axis] != inputs[1][0].shape[axis]]
    options = {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
    file = io.BytesIO()
    with without_graph_dump():
        torch.onnx.export(model.eval(), inputs[0], file, input_names=["x"], dynamic_axes={"x": axes}, **options)
    return symbolics.verify(model, file, inputs)


def main():
    warnings.simplefilter("ignore")
    all_match = True
    for title, model, inputs in cases():
        try:
            stock = str(export_and_verify(model, inputs))
        except RuntimeError as error:
            stock = f"FAILED: {error}"
        with symbolics.installed():
            result = export_and_verify(model, inputs)
        print(f"{title}\n  stock:     {stock.splitlines()[0][:150]}\n  symbolics: {str(result).splitlines()[0]}")
        all_match &= result.ok
    return 0 if all_match else 1


if __name__ == "__main__":
    sys.exit(main())

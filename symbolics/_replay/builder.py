"""A builder that computes at once, so that a sampler is written one time for the file and for its replay."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from onnxscript_ops._interface import TORCH_TYPES, Builder, Export, Facts, Settings, Value

from .numbering import Numbering


def _divide(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    rounding = None if x.is_floating_point() else "trunc"
    return torch.div(x, y, rounding_mode=rounding)


def _reshape(x: torch.Tensor, sizes: torch.Tensor, allowzero: int = 0) -> torch.Tensor:
    if allowzero:
        return x.reshape(sizes.tolist())
    return x.reshape([size or x.shape[axis] for axis, size in enumerate(sizes.tolist())])


def _slice(x: torch.Tensor, starts: torch.Tensor, ends: torch.Tensor, axes: torch.Tensor) -> torch.Tensor:
    for start, end, axis in zip(starts.tolist(), ends.tolist(), axes.tolist()):
        x = torch.ops.aten.slice(x, axis, start, end)
    return x


def _gather(x: torch.Tensor, indices: torch.Tensor, axis: int) -> torch.Tensor:
    return x[(slice(None),) * (axis % x.dim()) + (indices,)]


def _unsqueeze(x: torch.Tensor, axes: torch.Tensor) -> torch.Tensor:
    return functools.reduce(torch.unsqueeze, sorted(axes.tolist()), x)


def _reduction(function: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    return lambda x, axes, keepdims: function(x, axes.tolist(), bool(keepdims))


def _top(x: torch.Tensor, count: torch.Tensor, axis: int, largest: int) -> list[torch.Tensor]:
    return [each.narrow(axis, 0, int(count)) for each in x.sort(stable=True, dim=axis, descending=bool(largest))]


# The ONNX operators that the samplers use, at opset 18.
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(torch, name.lower()) for name in "Abs Add Exp Floor Log MatMul Mul Neg Sin Sqrt Sub Where".split()
    },
    **{"And": torch.logical_and, "Not": torch.logical_not, "Less": torch.lt, "Greater": torch.gt, "Sum": torch.add},
    **{"Max": torch.maximum, "Min": torch.minimum, "Div": _divide, "Mod": torch.remainder},
    **{"Reshape": _reshape, "Slice": _slice, "Gather": _gather, "Unsqueeze": _unsqueeze, "TopK": _top},
    **{"ReduceSum": _reduction(torch.sum), "ReduceMax": _reduction(torch.amax)},
    "ArgMax": lambda x, axis, keepdims: x.argmax(axis, bool(keepdims)),
    "Cast": lambda x, to: x.to(TORCH_TYPES[to]),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Constant": lambda value: value,
    "ConstantOfShape": lambda sizes, value: value.reshape(()).expand(sizes.tolist()),
    "CumSum": lambda x, axis: x.cumsum(int(axis)),
    "Expand": lambda x, sizes: x.expand(np.broadcast_shapes(tuple(x.shape), tuple(sizes.tolist()))),
    "GatherElements": lambda x, indices, axis: x.gather(axis, indices),
    "NonZero": lambda x: x.nonzero().T,
    "Range": lambda start, end, step: torch.arange(int(start), int(end), int(step), device="cpu"),
    "ScatterElements": lambda x, indices, updates, axis: x.scatter(axis, indices, updates),
    "Softmax": lambda x, axis: x.softmax(axis),
    "Squeeze": lambda x, axes: x.squeeze(int(axes)),
    "Transpose": lambda x, perm: x.permute(perm),
}


class EagerBuilder(Builder):
    exporter = "replay"
    opset = 18

    def __init__(self, name: str, results: int, numbering: Numbering) -> None:
        self.name = name
        self.results = [Facts()] * results
        self._numbering = numbering
        self.export = Export(Settings())

    def _emit(self, op_type: str, inputs: list[Any], outputs: int, attributes: dict[str, Any]) -> Sequence[Any]:
        made = _OPERATORS[op_type](*inputs, **attributes)
        if outputs > 1:
            return made
        return [made]

    def _facts(self, raw: Any) -> Facts:
        return Facts(raw.dtype, tuple(raw.shape))

    def draw(self, kind: str, template: Value, dtype: torch.dtype) -> Value:
        return self.wrap(torch.from_numpy(self._numbering.draw(kind, tuple(template.raw.shape), dtype).copy()))

"""Finding out which numbers of a trace change with the input, by running its graph on shapes alone at other sizes."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import warnings
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from onnxscript_ops._interface import Shape, Sizes

from .. import facts, private_torch
from ..graph import draw_order

_UNKNOWN = object()
_MOST_ELEMENTS = 64  # of a stored tensor whose values are followed
_PROPERTIES = {"prim::dtype", "prim::device", "prim::layout"}
_RECURRENT = {"aten::lstm", "aten::gru", "aten::rnn_tanh", "aten::rnn_relu"}  # slow on shapes alone, step by step
_MOST_ZEROS = 2**20
SIZED_BY_DATA = {
    f"aten::{name}"
    for name in "nonzero nonzero_numpy argwhere masked_select _unique _unique2 unique_dim unique_consecutive".split()
} | {"torchvision::nms", "aten::Int", "aten::ScalarImplicit"}
# Doubling keeps sizes divisible, one more changes the remainders, and the extremes cross most thresholds.
_RESIZES: tuple[Callable[[int], int], ...] = (lambda n: 2 * n, lambda n: n + 1, lambda n: 1024 * n, lambda n: 2)
_STRUCTURE: dict[str, Callable[..., Sequence[Any]]] = {
    "prim::ListConstruct": lambda *items: [list(items)],
    "prim::TupleConstruct": lambda *items: [items],
    "prim::ListUnpack": list,
    "prim::TupleUnpack": list,
    "prim::NumToTensor": lambda number: [torch.tensor(number, device="cpu")],
    **dict.fromkeys(("aten::Int", "aten::Float", "aten::Bool", "aten::ScalarImplicit"), lambda x: [x.item()]),
}


@dataclass(frozen=True)
class Inputs:
    """A traced graph's inputs, by position."""

    fed: Mapping[int, Mapping[int, str]]  # for each tensor that the caller passes, its dynamic axes and their names
    stored: Mapping[int, torch.Tensor]  # the values of the others


class Probe:
    def __init__(self, graph: Any, inputs: Inputs, nodes: Sequence[Any] | None = None) -> None:
        """Of all the graph's nodes, unless `nodes` are given."""
        self._graph, raws = graph, list(graph.inputs())
        self.fed = {raws[position]: axes for position, axes in inputs.fed.items()}
        self.stored = {raws[position]: each for position, each in inputs.stored.items()}
        self.nodes: list[Any] = []
        self.positions: dict[Any, int] = {}
        self._from_data = set(self.fed)
        self.from_sizes = {raw for raw, axes in self.fed.items() if axes}
        self.sizes: Sizes = {
            name: raw.type().sizes()[axis] for raw, axes in self.fed.items() for axis, name in axes.items()
        }
        self._runs: dict[tuple[int, ...], _Run] = {}
        self.extend(list(facts.all_nodes(graph)) if nodes is None else nodes)

    def extend(self, nodes: Sequence[Any]) -> None:
        self.positions.update(zip(nodes, itertools.count(len(self.nodes))))
        self.nodes += nodes
        _reach(nodes, self._from_data, through_sizes=False)
        self.from_sizes.update(*(facts.outputs_of(node) for node in nodes if self.is_sized_by_data(node)))
        _reach(nodes, self.from_sizes, through_sizes=True)

    def is_sized_by_data(self, node: Any) -> bool:
        kind, inputs = node.kind(), facts.inputs_of(node)
        if kind == "aten::index":
            inputs = [raw for raw in facts.inputs_of(inputs[1].node()) if facts.read(raw).dtype == torch.bool]
        elif kind == "aten::repeat_interleave":
            inputs = inputs[1:2] if facts.is_tensor(inputs[1]) else inputs[:1] * (len(inputs) == 2)
        elif kind not in SIZED_BY_DATA and (kind, len(inputs)) != ("aten::where", 1):
            return False
        return bool(self._from_data.intersection(inputs))

    def _all_at_once(self, resize: Callable[[int], int]) -> Sizes:
        """Axes of different names must often be equal."""
        return {name: resize(size) for name, size in self.sizes.items()}

    def samples(self) -> list[Sizes]:
        """The example's sizes, and then others."""
        together = [self._all_at_once(resize) for resize in (*_RESIZES, _far_beyond)]
        alone = [{**self.sizes, name: max(2 * size, 2)} for name, size in self.sizes.items() if len(self.sizes) > 1]
        return [self.sizes, *together, *alone]

    def _run_at(self, sizes: Sizes, wanted: Iterable[Any]) -> _Run:
        key = tuple(sizes[name] for name in self.sizes)
        if key not in self._runs:
            self._runs[key] = _Run(self, sizes)
        self._runs[key].compute(wanted)
        return self._runs[key]

    def number_at(self, raw: Any, sizes: Sizes) -> float | None:
        """None where the graph fails at these sizes, or the number hangs on the data."""
        with private_torch.not_tracing():
            number = self._run_at(sizes, [raw]).number(raw)
        return number if isinstance(number, (int, float)) else None

    def varying(self, values: Iterable[Any]) -> set[Any]:
        """Those of `values` that hang on the input's elements, or are not the same at every dynamic size."""
        found = self._from_data.intersection(values)
        open_, settled = self.from_sizes.intersection(values) - found, set[Any]()
        example = self._run_at(self.sizes, open_)
        for sizes in self.samples()[1:]:
            run = self._run_at(sizes, open_ - found)
            known = {raw for raw in open_ - found if _UNKNOWN not in (example.number(raw), run.number(raw))}
            found |= {raw for raw in known if example.number(raw) != run.number(raw)}
            settled |= known
        return found | (open_ - settled)

    @functools.cached_property
    def runs_at_every_size(self) -> list[_Run]:
        return [self._run_at(self._all_at_once(resize), self.from_sizes) for resize in _RESIZES]

    def static_sizes(self, raw: Any, example: Shape) -> Shape:
        """The example's shape, less each size that is not seen to stay the same."""
        if raw not in self.from_sizes:
            return example
        shapes = [
            each.shape for each in (run.value(raw) for run in self.runs_at_every_size) if isinstance(each, torch.Tensor)
        ]
        if not shapes or any(len(shape) != len(example) for shape in shapes):
            return (None,) * len(example)
        return tuple(size if {size} == set(others) else None for size, *others in zip(example, *shapes))


def _far_beyond(size: int) -> int:
    """Past any length at which a model cuts its input."""
    return 2**16 * max(size, 1)


def _reach(nodes: Sequence[Any], reached: set[Any], through_sizes: bool) -> None:
    for node in nodes:
        if not through_sizes and node.kind() in facts.READS_NO_ELEMENTS:
            continue
        if reached.intersection(facts.inputs_of(node)) or (not through_sizes and draw_order.is_drawing(node)):
            reached.update(facts.outputs_of(node))


def _blank(raw: Any, sizes: Sequence[Any] | None = None) -> Any:
    dtype, shape = facts.read(raw)
    if shape is None or None in shape:
        return _UNKNOWN
    try:
        return torch.empty([size or 0 for size in sizes or shape], dtype=dtype, device="meta")
    except RuntimeError:  # more elements than an int64 counts
        return _UNKNOWN


def _to_meta(given: Any, least_rank: int = 1) -> Any:
    if isinstance(given, list):
        return [_to_meta(each, least_rank) for each in given]
    if isinstance(given, torch.device):
        return torch.device("meta")
    return given.to("meta") if isinstance(given, torch.Tensor) and given.dim() >= least_rank else given


def _to_zeros(given: Any) -> Any:
    if isinstance(given, list):
        return [_to_zeros(each) for each in given]
    is_affordable = isinstance(given, torch.Tensor) and given.is_meta and given.numel() <= _MOST_ZEROS
    return torch.zeros_like(given, device="cpu") if is_affordable else given


def _tensors(arguments: Iterable[Any]) -> list[torch.Tensor]:
    items = (item for each in arguments for item in (each if isinstance(each, list) else [each]))
    return [item for item in items if isinstance(item, torch.Tensor)]


class _Run:
    """Sizes and small stored tensors have values here. Every other tensor has only a shape."""

    def __init__(self, probe: Probe, sizes: Sizes) -> None:
        self._probe, self._sizes = weakref.proxy(probe), sizes  # a cycle would keep the graph alive
        self._values: dict[Any, Any] = {}

    def compute(self, wanted: Iterable[Any]) -> None:
        probe = self._probe
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for node in sorted(self._missing_steps(wanted), key=probe.positions.__getitem__):
                outputs = facts.outputs_of(node)
                if probe.is_sized_by_data(node):
                    self._values.update(dict.fromkeys(outputs, _UNKNOWN))
                else:
                    self._values.update(zip(outputs, self._step(node, outputs, outputs[0] in probe.from_sizes)))

    def _missing_steps(self, wanted: Iterable[Any]) -> set[Any]:
        """Also fills in the inputs that those steps need."""
        probe, steps, pending = self._probe, set[Any](), list(wanted)
        while pending:
            raw = pending.pop()
            if raw in self._values:
                continue
            if raw in probe.fed:
                axes, example = probe.fed[raw], facts.shape_of(raw) or ()
                shape = [self._sizes[axes[axis]] if axis in axes else size for axis, size in enumerate(example)]
                self._values[raw] = _blank(raw, shape)
            elif raw in probe.stored and self._is_small(raw):
                self._values[raw] = probe.stored[raw].detach().cpu().clone()
            elif raw in probe.from_sizes or self._is_small(raw):
                node = raw.node()
                if node in probe.positions and node not in steps:
                    steps.add(node)
                    pending += facts.inputs_of(node)
        return steps

    @staticmethod
    def _is_small(raw: Any) -> bool:
        return math.prod(size or 0 for size in facts.shape_of(raw) or ()) <= _MOST_ELEMENTS

    def value(self, raw: Any) -> Any:
        return self._values[raw] if raw in self._values else _blank(raw)

    def number(self, raw: Any) -> Any:
        """A value in a form that can be compared. For a list of tensors, that is its length."""
        value = self.value(raw)
        if isinstance(value, torch.Tensor):
            return _UNKNOWN if value.is_meta else value.tolist()
        return len(value) if isinstance(value, list) else value

    def _step(self, node: Any, outputs: list[Any], varies: bool) -> list[Any]:
        arguments = [self.value(raw) for raw in facts.inputs_of(node)]
        if not any(each is _UNKNOWN for each in arguments):
            tensors = _tensors(arguments)
            on_meta = any(each.is_meta for each in tensors) or (varies and not tensors) or draw_order.is_drawing(node)
            # An index tensor may have to stay where it is, and an operator may have no kernel for shapes alone.
            forms = (_to_meta, list, _to_zeros) if on_meta and tensors else (_to_meta,) if on_meta else (list,)
            for form in forms[: 1 if draw_order.is_drawing(node) else None]:
                with contextlib.suppress(Exception):
                    made = list(self._call(node, form(arguments)))
                    if len(made) == len(outputs):
                        return _to_meta(made, least_rank=0) if form is _to_zeros else made
        if not varies:
            return [_blank(raw) for raw in outputs]
        if not node.kind().startswith(("prim::Call", "prim::PythonOp", "onnx::Placeholder")):
            return [_UNKNOWN] * len(outputs)
        # A Python or scripted function cannot be looked into. Most give a tensor like one that they get.
        like = dict(zip(map(facts.shape_of, facts.inputs_of(node)[::-1]), arguments[::-1]))
        return [like.get(facts.shape_of(raw), _UNKNOWN) if facts.shape_of(raw) else _UNKNOWN for raw in outputs]

    @staticmethod
    def _call(node: Any, arguments: list[Any]) -> Sequence[Any]:
        if node.kind() == "prim::Constant":
            value = node.output().toIValue()
            return [value.cpu().clone() if isinstance(value, torch.Tensor) else value]
        if node.kind() in _STRUCTURE:
            return _STRUCTURE[node.kind()](*arguments)
        if node.kind() == "prim::ConstantChunk":
            return arguments[0].chunk(node.i("chunks"), node.i("dim"))
        if node.kind().startswith(("prim::", "onnx::")) and node.kind() not in _PROPERTIES:
            raise NotImplementedError  # these have no kernel, and some crash if they are called
        if node.kind() in _RECURRENT and arguments[0].is_meta and isinstance(arguments[-1], bool):
            axis = 1 if arguments[-1] else 0  # by batch_first
            y, *states = private_torch.call(node, [arguments[0].narrow(axis, 0, 1), *arguments[1:]])
            return [y.new_empty(*arguments[0].shape[:2], y.shape[2]), *states]
        result = private_torch.call(node, arguments)
        return [result] if node.outputsSize() == 1 else result

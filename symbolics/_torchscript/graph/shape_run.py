"""Running a traced graph on shapes alone. Sizes and small stored tensors have values; any other tensor has none."""

from __future__ import annotations

import contextlib
import functools
import math
import warnings
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from onnxscript_ops._interface import Sizes, aten, labels

from .. import private_torch
from . import draw_order, facts, loop_markers
from .shape_rules import rule_for

UNKNOWN = object()
_MOST_ELEMENTS = 64  # of a stored tensor whose values are followed
_MOST_ZEROS = 2**20
_MOST_PIECES = 2**12  # into which a tensor is cut. Each takes as long as a whole step.
_PROPERTIES = {"prim::dtype", "prim::device", "prim::layout"}
_OPAQUE = ("prim::Call", "prim::PythonOp", "onnx::Placeholder")
_RECURRENT = {"aten::lstm", "aten::gru", "aten::rnn_tanh", "aten::rnn_relu"}  # slow on shapes alone, step by step
_COUNTED_ALONG_THE_FIRST_AXIS = {"aten::nonzero", "aten::argwhere", "aten::masked_select", "torchvision::nms"}
_STRUCTURE: dict[str, Callable[..., Sequence[Any]]] = {
    "prim::ListConstruct": lambda *items: [list(items)],
    "prim::TupleConstruct": lambda *items: [items],
    "prim::ListUnpack": list,
    "prim::TupleUnpack": list,
    "prim::NumToTensor": lambda number: [torch.full((), number, device="cpu")],
    "aten::size": lambda x, dim=None: [list(x.shape) if dim is None else x.size(dim)],
    **dict.fromkeys(("aten::Int", "aten::Float", "aten::Bool", "aten::ScalarImplicit"), lambda x: [x.item()]),
}


@dataclass(eq=False)
class Step:
    """A node, read once for all runs."""

    node: torch.Node
    kind: str
    inputs: list[torch.Value]
    outputs: list[torch.Value]
    position: int
    varies: bool = False  # with a dynamic size
    is_sized_by_data: bool = False
    varying_inputs: Collection[torch.Value] = ()

    @functools.cached_property
    def may_grow(self) -> bool:
        """Whether a number that varies may set the size of its result."""
        return self.kind.startswith("aten::") and any(map(_is_a_size_argument, self.varying_inputs))

    @functools.cached_property
    def draws(self) -> bool:
        return draw_order.is_drawing(self.node)

    @functools.cached_property
    def operator(self) -> Callable[..., Any]:
        return private_torch.operator_of(self.node)


class Program:
    """What all runs of one graph share."""

    def __init__(
        self, fed: Mapping[torch.Value, Mapping[int, str]], stored: Mapping[torch.Value, torch.Tensor]
    ) -> None:
        self.fed = fed
        self.stored = stored
        self.makers: dict[torch.Value, Step] = {}  # of the values that a run computes
        self._fixed: dict[torch.Value, Any] = {}
        self._tensors: dict[Hashable, torch.Tensor] = {}
        # By operator and arguments, since layers repeat. Each keeps its arguments alive, whose ids are in its key.
        self.results: dict[Hashable, tuple[list[Any], list[Any]]] = {}

    def add(self, step: Step) -> None:
        for raw in step.outputs:
            if step.kind == "prim::Constant" and not facts.is_tensor(raw):
                with contextlib.suppress(RuntimeError):  # a function has no value
                    self._fixed[raw] = _off_the_gpu(raw.toIValue())
            elif step.varies or is_small(raw):
                self.makers[raw] = step

    def fixed(self, raw: torch.Value) -> Any:
        """A value that no run computes."""
        if raw not in self._fixed:
            self._fixed[raw] = self.shared(_blank(raw))
        return self._fixed[raw]

    def shared(self, value: object) -> Any:
        """One object stands for all tensors of one layout, so that they are quick to compare."""
        if isinstance(value, (list, tuple)):
            return [self.shared(each) for each in value]
        if not isinstance(value, torch.Tensor) or not value.is_meta:
            return value
        return self._tensors.setdefault((value.dtype, value.shape, value.stride()), value)


class ShapeRun:
    """With a `count`, a size that comes from the data is some multiple of that. Otherwise it is unknown."""

    def __init__(self, program: Program, sizes: Sizes, count: int | None) -> None:
        self._program = program
        self._sizes = sizes
        self._count = count
        self._values: dict[torch.Value, Any] = {}
        self._counted = 0

    def compute(self, wanted: Iterable[torch.Value]) -> None:
        steps = sorted(self._missing_steps(wanted), key=lambda step: step.position)
        for step in steps:
            self._values.update(zip(step.outputs, self._results(step)))

    def value(self, raw: torch.Value) -> Any:
        if raw in self._values:
            return self._values[raw]
        return self._program.fixed(raw)

    def number(self, raw: torch.Value) -> Any:
        """A value in a form that can be compared. For a list of tensors, that is its length."""
        value = self.value(raw)
        if isinstance(value, list):
            return len(value)
        if not isinstance(value, torch.Tensor):
            return value
        if value.is_meta:
            return UNKNOWN
        return value.tolist()

    def _missing_steps(self, wanted: Iterable[torch.Value]) -> set[Step]:
        """Also fills in the inputs that those steps need."""
        program = self._program
        steps = set[Step]()
        pending = list(wanted)
        while pending:
            raw = pending.pop()
            if raw in self._values:
                continue
            if raw in program.makers:
                step = program.makers[raw]
                if step not in steps:
                    pending += step.inputs
                    steps.add(step)
            elif raw in program.fed:
                shape = list(facts.shape_of(raw) or ())
                for axis, name in program.fed[raw].items():
                    shape[axis] = self._sizes[name]
                self._values[raw] = _blank(raw, shape)
            elif raw in program.stored and is_small(raw):
                self._values[raw] = program.stored[raw].detach().cpu().clone()
        return steps

    def _results(self, step: Step) -> list[Any]:
        """A step's outputs at these sizes, with UNKNOWN for what cannot be told."""
        values = self._values
        fixed = self._program.fixed
        arguments = [values[raw] if raw in values else fixed(raw) for raw in step.inputs]
        if step.kind == loop_markers.KIND:
            return [self._program.shared(_for_a_marker(step, arguments, self._count))]
        if step.kind == "aten::select" and arguments[2] is UNKNOWN:  # which gives one shape at any place
            arguments = [_to_meta(arguments[0], least_rank=0), arguments[1], 0]
        if step.is_sized_by_data:
            return self._with_a_count(step, arguments)
        if step.kind == "aten::slice" and any(bound is UNKNOWN for bound in arguments[2:4]):
            return [self._cut_at_a_count(step, *arguments[:2])]
        if step.varies and _count_of_pieces(step.kind, arguments) > _MOST_PIECES:
            return [UNKNOWN]
        if step.kind in facts.CHANGES_SHAPE and isinstance(arguments[0], torch.Tensor):
            arguments[0] = self._values[step.inputs[0]] = arguments[0].detach()  # other values may be this object
        if id(UNKNOWN) not in map(id, arguments):
            made = self._computed(step, arguments)
            if made is not None:
                return made
        if not step.varies:
            return [_blank(raw) for raw in step.outputs]
        if not step.kind.startswith(_OPAQUE):
            return [UNKNOWN] * len(step.outputs)
        return [_argument_like(output, step, arguments) for output in step.outputs]

    def _with_a_count(self, step: Step, arguments: list[Any]) -> list[Any]:
        """The outputs of a step whose size hangs on data, as if it had found some count of elements."""
        unknown = [UNKNOWN] * len(step.outputs)
        if self._count is None or any(each is UNKNOWN for each in arguments):
            return unknown
        if step.kind in _STRUCTURE:  # a number that follows from a loop's index has a value
            return self._computed(step, arguments) or unknown
        count = self._next_count(self._count)
        if step.kind in _COUNTED_ALONG_THE_FIRST_AXIS:
            (result,) = step.outputs
            return [_blank(result, [count, *(facts.shape_of(result) or ())[1:]])]
        if step.kind == "aten::index":
            x, indices = arguments
            places = [each for index in indices for each in _as_places(index, count)]
            return self._computed(step, [x, places]) or unknown
        return unknown

    def _cut_at_a_count(self, step: Step, source: object, axis: object) -> object:
        """A slice whose bound hangs on data, as in `x[:length]`, keeps its other sizes."""
        if self._count is None or not isinstance(source, torch.Tensor) or not isinstance(axis, int):
            return UNKNOWN
        sizes = list(source.shape)
        sizes[axis] = self._next_count(self._count)
        return self._program.shared(_blank(step.outputs[0], sizes))

    def _next_count(self, unit: int) -> int:
        """No two agree by chance."""
        self._counted += 1
        return unit * self._counted

    def _computed(self, step: Step, arguments: list[Any]) -> list[Any] | None:
        """None where the node fails."""
        if step.kind in _STRUCTURE:
            return _attempted(step, arguments)
        key = step.operator, *map(_key, arguments)
        if key in self._program.results:
            return self._program.results[key][0]
        has_meta = any(each.is_meta for each in _tensors(arguments))
        if not (has_meta or step.may_grow or step.draws):
            return _attempted(step, arguments)
        made = _without_large_values(_on_shapes(step, arguments, has_meta))
        if made is None or not step.kind.startswith("aten::") or step.kind in facts.CHANGES_SHAPE:
            return made
        made = self._program.shared(made)
        if all(each.is_meta for each in _tensors(made)):  # values may be written to
            self._program.results[key] = made, arguments
        return made


def _off_the_gpu(constant: object) -> object:
    """The values that a run follows are all on the CPU."""
    if isinstance(constant, torch.device):
        return torch.device("cpu")
    return constant


def _count_of_pieces(kind: str, arguments: list[Any]) -> int:
    """Roughly, and 0 for a step that cuts nothing."""
    if kind not in ("aten::unbind", "aten::split") or any(each is UNKNOWN for each in arguments):
        return 0
    whole, *sizes, axis = arguments
    if not -whole.dim() <= axis < whole.dim() or not all(type(each) is int and each > 0 for each in sizes):
        return 0
    return whole.size(axis) // math.prod(sizes)


def _for_a_marker(step: Step, arguments: list[Any], count: int | None) -> object:
    """`count` picks the round: the first of the body's, the second, or the last."""
    source, rounds, _, role, _, _, open_axis = arguments
    if source is UNKNOWN or (count is None and step.is_sized_by_data):
        return UNKNOWN
    if role in (labels.INDEX, labels.SPARE_INDEX):
        return _index_of_a_round(source, count or 0)
    shape = list(source.shape)
    if role == labels.STACK:
        if rounds is UNKNOWN or rounds.is_meta:
            return UNKNOWN
        shape.insert(0, max(int(rounds), 0))
    if step.is_sized_by_data:
        shape[open_axis] = count
    return _blank(step.outputs[0], shape)


def _index_of_a_round(rounds: torch.Tensor, count: int) -> object:
    if rounds.is_meta or rounds < 2:
        return UNKNOWN
    last = rounds - 1
    if count > 1:
        return last
    return last.clamp(max=count + 1)


def _argument_like(output: torch.Value, step: Step, arguments: list[object]) -> object:
    """A Python or scripted function cannot be looked into. Most give a tensor like one that they get."""
    shape = facts.shape_of(output)
    for value, argument in zip(step.inputs, arguments):
        if shape and facts.shape_of(value) == shape:
            return argument
    return UNKNOWN


def _by_our_rule(step: Step, arguments: list[object]) -> torch.Tensor | None:
    with contextlib.suppress(Exception):  # torch's own rule then decides
        rule = rule_for(step.node)
        if rule is not None:
            return torch.empty(tuple(rule(*arguments)), dtype=facts.read(step.outputs[0]).dtype, device="meta")
    return None


def _on_shapes(step: Step, arguments: list[object], has_meta: bool) -> list[object] | None:
    """Run a step without computing any elements, in the first way that works."""
    if has_meta and step.kind.startswith("aten::"):
        result = _by_our_rule(step, arguments)
        if result is not None:
            return [result]
    least_rank = 1 if has_meta else 0
    made = _attempted(step, _to_meta(arguments, least_rank))
    if made is not None or step.draws or not has_meta:
        return made
    # An index tensor may have to stay where it is, and an operator may have no kernel for shapes alone.
    made = _attempted(step, arguments)
    if made is None and not step.may_grow:
        made = _to_meta(_attempted(step, _to_zeros(arguments)), least_rank=0)
    return made


def _attempted(step: Step, arguments: list[Any]) -> list[Any] | None:
    try:
        made = list(_call(step, arguments))
    except Exception:
        return None
    if len(made) == len(step.outputs):
        return made
    return None


def _call(step: Step, arguments: list[Any]) -> Sequence[Any]:
    """Run one node on these arguments. A recurrent layer on shapes alone takes a single step."""
    if step.kind in _STRUCTURE:
        return _STRUCTURE[step.kind](*arguments)
    if step.kind == "prim::Constant":
        return [step.node.t("value").cpu().clone()]
    if step.kind == "prim::ConstantChunk":
        return arguments[0].chunk(step.node.i("chunks"), step.node.i("dim"))
    if step.kind.startswith(("prim::", "onnx::")) and step.kind not in _PROPERTIES:
        raise NotImplementedError  # these have no kernel, and some crash if they are called
    if step.kind in _RECURRENT and arguments[0].is_meta and isinstance(arguments[-1], bool):
        axis = 1 if arguments[-1] else 0  # by batch_first
        y, *states = step.operator(arguments[0].narrow(axis, 0, 1), *arguments[1:])
        return [y.new_empty(*arguments[0].shape[:2], y.shape[2]), *states]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = step.operator(*arguments)
    if len(step.outputs) == 1:
        return [result]
    return result


def _is_a_size_argument(raw: torch.Value) -> bool:
    return raw.type().kind() in ("IntType", "NumberType", "FloatType") or facts.is_int_list(raw.type())


def is_small(raw: torch.Value) -> bool:
    return math.prod(size or 0 for size in facts.shape_of(raw) or ()) <= _MOST_ELEMENTS


def _blank(raw: torch.Value, sizes: Sequence[int | None] | None = None) -> Any:
    dtype, shape = facts.read(raw)
    if shape is None or None in shape:
        return UNKNOWN
    try:
        return torch.empty([size or 0 for size in sizes or shape], dtype=dtype, device="meta")
    except RuntimeError:  # more elements than an int64 counts
        return UNKNOWN


def _as_places(index: object, count: int) -> list[object]:
    """A mask picks as one list of places for each of its axes does."""
    if not isinstance(index, torch.Tensor) or index.dtype != torch.bool:
        return [index]
    return [torch.empty(count, dtype=torch.int64, device="meta")] * index.dim()


def _key(argument: Any) -> object:
    """Equal for arguments that give an operator the same results."""
    kind = type(argument)
    if kind is list or kind is tuple:
        return tuple(map(_key, argument))
    if kind is not torch.Tensor:
        return kind, argument
    if argument.is_meta:  # see `Program.shared`
        return id(argument)
    return argument.dtype, argument.shape, repr(argument.tolist())


def _to_meta(given: object, least_rank: int) -> Any:
    if isinstance(given, list):
        return [_to_meta(each, least_rank) for each in given]
    if isinstance(given, torch.device):
        return torch.device("meta")
    if isinstance(given, torch.Tensor) and given.dim() >= least_rank:
        return given.to("meta")
    return given


def _without_large_values(given: object) -> Any:
    """A number that is broadcast keeps its value, at any size."""
    if isinstance(given, (list, tuple)):
        return [_without_large_values(each) for each in given]
    if isinstance(given, torch.Tensor) and not given.is_meta and given.numel() > _MOST_ELEMENTS:
        return given.to("meta")
    return given


def _to_zeros(given: object) -> Any:
    if isinstance(given, list):
        return [_to_zeros(each) for each in given]
    if isinstance(given, torch.Tensor) and given.is_meta and given.numel() <= _MOST_ZEROS:
        return torch.zeros_like(given, device="cpu")
    return given


def _tensors(arguments: Iterable[object]) -> list[torch.Tensor]:
    items = (item for each in arguments for item in aten.as_list(each))
    return [item for item in items if isinstance(item, torch.Tensor)]

"""What a lowering is written against. Only this module knows how opsets differ."""

from __future__ import annotations

import abc
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .errors import UnsupportedError
from .export import RANDOM_NODES, Export
from .value import ONNX_TYPES, Facts, Int, Ints, Operand, Shape, Value

END = 2**63 - 1
LOWEST_OPSET = 11  # that every lowering is written for
_BOOLEAN_RESULTS = {"Less", "Greater", "Equal", "IsNaN", "IsInf"}
_INDEX_RESULTS = {"Shape", "Size", "ArgMax", "NonZero"}


class Builder(abc.ABC):
    """Emits the ONNX nodes for one aten node. An adapter supplies the attributes and the abstract methods."""

    exporter: str
    name: str  # of the aten operator, for messages
    opset: int
    export: Export
    keeps_training: bool = False  # whether the file is meant to be trained further
    is_for_training: bool = False  # whether the user has said so, and has not merely kept each module's mode
    results: Sequence[Facts] = ()  # what the exporter expects of each output
    unpacks_results: bool = True  # False where a list of results is passed on whole

    @abc.abstractmethod
    def _emit(self, op_type: str, inputs: list[Any], outputs: int, attributes: dict[str, Any]) -> Sequence[Any]: ...

    @abc.abstractmethod
    def _facts(self, raw: Any) -> Facts: ...

    def _emit_loop(
        self, limits: Any, carried: Sequence[Value], body: Callable[..., list[Any]], stacked: Sequence[Facts]
    ) -> Sequence[Any]:
        """`body` takes the Loop body's inputs and gives its outputs."""
        raise NotImplementedError

    # What both exporters can tell. Each default is the answer that is safe when nothing is known.

    def is_used(self, output: int) -> bool:
        return output < len(self.results)

    def producer(self, x: Value) -> str:
        """The ONNX type of the node that made `x`."""
        return ""

    def known_ints(self, x: Value) -> list[int | None] | None:
        """The elements of a scalar or 1-D integer value, as far as they are fixed at export."""
        return None

    def known_number(self, x: Value) -> float | None:
        """The number that the model passed, where the exporter has made a tensor of it."""
        return None

    def stored(self, x: Value) -> torch.Tensor | None:
        """The elements of a weight, a buffer or a constant."""
        return None

    def is_fixed(self, x: Value) -> bool:
        """Whether it is computed from those alone."""
        return False

    def is_nonnegative(self, x: Value) -> bool:
        """Whether an integer is made of sizes and constants in a way that keeps it from being negative."""
        return False

    def example_shape(self, x: Value) -> Shape | None:
        """An argument's shape in the example, if there was one. It says nothing of other inputs."""
        return None

    def sampled_sizes(self, x: Value, axis: int) -> list[tuple[int, int]]:
        """Of an argument and of the one result, in the example and at other sizes of each dynamic axis. Or none."""
        return []

    def lasting_shapes(self, x: Value) -> tuple[Shape, Shape] | None:
        """Of an argument and of the one result, where the exporter's own inference may have lost a static size."""
        return None

    def place(self) -> str:
        """The module and the line in the model, for messages."""
        return ""

    def name_node(self, x: Value, name: str) -> None:  # noqa: B027
        """Name the node that made `x`, unless the exporter names all nodes itself."""

    # The target

    def has(self, op_type: str) -> bool:
        runtime = self.export.settings.runtime
        return runtime is None or op_type not in runtime.lacking_operators

    @property
    def widest_float(self) -> torch.dtype:
        return self.export.settings.widest_float

    # Nodes

    def wrap(self, raw: Any) -> Value:
        return Value(self, raw, self._facts(raw))

    def op(self, op_type: str, *inputs: Operand | None, **attributes: Any) -> Value:
        """One ONNX node. A number takes the dtype of the first value among the inputs; None leaves an input out."""
        return self.multi_op(op_type, 1, *inputs, **attributes)[0]

    def multi_op(self, op_type: str, outputs: int, *inputs: Operand | None, **attributes: Any) -> list[Value]:
        """As `op`, for a node with several outputs."""
        operands = inputs[1:] if op_type == "Where" else inputs
        lead = next((x for x in operands if isinstance(x, Value)), None)
        raws = [None if x is None else self.like(x, lead).raw for x in inputs]
        dtype = lead.dtype if lead else None
        if op_type in _BOOLEAN_RESULTS:
            dtype = torch.bool
        elif op_type in _INDEX_RESULTS:
            dtype = torch.int64
        for key, attribute in attributes.items():
            if isinstance(attribute, torch.dtype):
                dtype = attribute
                attributes[key] = ONNX_TYPES[attribute]
            elif isinstance(attribute, torch.Tensor):
                dtype = attribute.dtype
        made = self._emit(op_type, raws, outputs, attributes)
        return [Value(self, raw, Facts(dtype, self._facts(raw).shape)) for raw in made]

    def const(self, data: Any, dtype: torch.dtype = torch.int64) -> Value:
        if dtype == torch.bfloat16:  # numpy, which carries dynamo's constants, has none
            return self.cast(self.const(data, torch.float32), dtype)
        # Only scalars are shared: TorchScript's constant folder changes lists of axes in place.
        key = (repr(data), dtype)
        if key not in self._constants or isinstance(data, list):
            tensor = torch.tensor(data, dtype=dtype, device="cpu")
            self._constants[key] = self.op("Constant", value=tensor).raw, Facts(dtype, tuple(tensor.shape))
        return Value(self, *self._constants[key])

    @functools.cached_property
    def _constants(self) -> dict[tuple[str, torch.dtype], tuple[Any, Facts]]:
        """Not values, which would make a cycle: torch 1.13 fails if its graph object outlives a symbolic."""
        return {}

    def refuse(self, cause: str, way_out: str) -> UnsupportedError:
        """The error to raise for arguments that cannot be exported right."""
        place = self.place()
        where = f" in {place}" if place else ""
        return UnsupportedError(f"{self.name}{where} cannot be exported: {cause}. {way_out}.")

    def refuse_if_strict(self, cause: str, way_out: str) -> None:
        """Where the lowering can go on, and may give a wrong result."""
        self.export.refuse_if_strict(str(self.refuse(cause, way_out)))

    def draw(self, kind: str, template: Value, dtype: torch.dtype) -> Value:
        """A standard normal or a unit uniform in the shape of `template`: a placeholder, until the file is finished."""
        return self.op(RANDOM_NODES[kind], template, dtype=dtype)

    def repeat(
        self, count: Int, carried: Sequence[Value], step: Callable[..., Sequence[Value]], most_unrolled: int = 32
    ) -> Sequence[Value]:
        """`carried = step(i, *carried)` for each i below `count`. Their shapes and dtypes must stay."""
        if not isinstance(count, Value) and count <= most_unrolled:
            for number in range(count):
                carried = step(number, *carried)
            return carried
        facts = [Facts(each.dtype, each.shape) for each in carried]
        return [Value(self, *each) for each in zip(self._loop(count, carried, step, ()), facts)]

    def stack(self, count: Int, step: Callable[[Value], Value], dtype: torch.dtype, rank: int) -> Value:
        """`step(i)` for each i below `count`, along a new first axis. Each has that dtype and rank."""
        (stacked,) = self.scan(count, (), lambda number: [step(number)], Facts(dtype, (None,) * rank))
        return stacked

    def scan(
        self, count: Int, carried: Sequence[Value], step: Callable[..., Sequence[Value]], each: Facts
    ) -> list[Value]:
        """As `repeat`, but `step` gives one more value, with the facts of `each`. Those come last, stacked."""
        facts = [*(Facts(own.dtype, own.shape) for own in carried), Facts(each.dtype, (None, *(each.shape or ())))]
        return [Value(self, *own) for own in zip(self._loop(count, carried, step, [each]), facts)]

    def _loop(
        self, count: Int, carried: Sequence[Value], step: Callable[..., Sequence[Value]], stacked: Sequence[Facts]
    ) -> Sequence[Any]:
        """A Loop node. Gives the carried values, and then one for each of `stacked`."""
        facts = [Facts(each.dtype, each.shape) for each in carried]
        outer = dict(self._constants)

        def body(number: Any, going: Any, *raws: Any) -> list[Any]:
            own = (Value(self, *each) for each in zip(raws, facts))
            results = step(Value(self, number, Facts(torch.int64, ())), *own)
            return [self.op("Identity", each).raw for each in (Value(self, going, Facts(torch.bool, ())), *results)]

        limits = self.cast(count, torch.int64).raw, self.const(True, torch.bool).raw
        made = self._emit_loop(limits, carried, body, stacked)
        self._constants.clear()  # the body's own are not visible outside it
        self._constants.update(outer)
        return made

    # Types

    def cast(self, x: Operand, dtype: torch.dtype) -> Value:
        if not isinstance(x, Value):
            return self.const(x, dtype)
        if x.dtype == dtype:
            return x
        return Value(self, self.op("Cast", x, to=dtype).raw, Facts(dtype, x.shape))

    def cast_operand(self, x: Operand, dtype: torch.dtype) -> Operand:
        """Cast a value, but leave a number as it is, so that Python can still compute with it."""
        if not isinstance(x, Value):
            return x
        return self.cast(x, dtype)

    def cast_like(self, x: Value, model: Value) -> Value:
        if model.dtype is not None:
            return self.cast(x, model.dtype)
        if self.opset < 15:
            raise self.refuse("the exporter has lost the dtype of its input", "Use opset_version=15 or higher")
        return Value(self, self.op("CastLike", x, model).raw, Facts(None, x.shape))

    def like(self, x: Operand, model: Value | None) -> Value:
        """Turn a number into a constant of `model`'s dtype."""
        if isinstance(x, Value):
            return x
        if model is None:
            dtype = torch.float32 if isinstance(x, float) else torch.int64
            return self.const(x, dtype)
        if model.dtype:
            return self.const(x, model.dtype)
        return self.cast_like(self.const(x, torch.float64), model)

    # Sizes. Each is a Python int where the size is static, so that arithmetic on it emits nothing.

    def rank(self, x: Value) -> int:
        if x.rank is None:
            raise self.refuse(
                "the rank of its input is not known at export",
                "Give the tensor one rank on every path, or export the model without torch.jit.script",
            )
        return x.rank

    def size(self, x: Value, axis: int) -> Int:
        static = x.static_size(axis)
        if static is not None:
            return static
        return self.gather(self.op("Shape", x), axis)

    def sizes(self, x: Value) -> list[Int]:
        return [self.size(x, axis) for axis in range(self.rank(x))]

    def shape(self, x: Value, start: int = 0, end: int = END) -> Ints:
        """`x.shape[start:end]`: a list if those sizes are all static, and otherwise a 1-D value."""
        if x.shape is not None and None not in x.shape[start:end]:
            return [size for size in x.shape[start:end] if size is not None]
        # TorchScript's constant folder ignores the `end` attribute of Shape.
        whole = self.op("Shape", x)
        if (start, end) == (0, END):
            return whole
        return self.slice(whole, 0, start, end)

    def product(self, sizes: Ints) -> Int:
        if isinstance(sizes, Value):
            return self.op("ReduceProd", sizes, keepdims=0)
        return functools.reduce(operator.mul, sizes, 1)

    def settle(self, x: Int) -> Int:
        """Replace a run-time integer with its value where that is fixed at export."""
        known = None
        if isinstance(x, Value):
            known = self.known_ints(x)
        if not known or known[0] is None:
            return x
        return known[0]

    def items(self, sizes: Ints) -> list[Int] | None:
        """The elements of an `int[]`, or None if even their number is not known."""
        if not isinstance(sizes, Value):
            return [self.settle(size) for size in sizes]
        known = self.known_ints(sizes)
        if known is None:
            return None
        return [self.gather(sizes, i) if size is None else size for i, size in enumerate(known)]

    def vector(self, *parts: Ints) -> Value:
        """Join `int[]` parts into one 1-D value."""
        pieces: list[Value | list[int]] = []
        for part in parts:
            if isinstance(part, Value):
                pieces.append(part)
                continue
            for item in part:
                if isinstance(item, Value):
                    number = self.cast(item, torch.int64)
                    if item.rank == 0:
                        pieces.append(self.unsqueeze(number, [0]))
                    else:
                        pieces.append(self.reshape(number, [1]))
                elif pieces and isinstance(pieces[-1], list):
                    pieces[-1].append(item)
                else:
                    pieces.append([item])
        values = [piece if isinstance(piece, Value) else self.const(piece) for piece in pieces or [[]]]
        return self.concat(values, 0)

    # Operators whose form depends on the opset, or whose arguments are sizes

    def reshape(self, x: Value, *parts: Ints) -> Value:
        """As in ONNX, a size of 0 copies the input's. TorchScript's inference crashes on a 0 without a -1."""
        return self.op("Reshape", x, self.vector(*parts))

    def reshape_exactly(self, x: Value, *parts: Ints) -> Value:
        """Reshape to sizes without -1, among which 0 means an empty axis (from opset 14)."""
        if self.opset >= 14:
            return self.op("Reshape", x, self.vector(*parts), allowzero=1)
        return self.reshape(x, *parts)

    def expand(self, x: Value, *parts: Ints) -> Value:
        return self.op("Expand", x, self.vector(*parts))

    def full(self, sizes: Ints, fill: float, dtype: torch.dtype) -> Value:
        return self.op("ConstantOfShape", self.vector(sizes), value=torch.tensor([fill], dtype=dtype, device="cpu"))

    def arange(self, end: Int) -> Value:
        return self.op("Range", self.const(0), self.cast(end, torch.int64), self.const(1))

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        if len(values) == 1:
            return values[0]
        return self.op("Concat", *values, axis=axis)

    def gather(self, x: Value, indices: Int, axis: int = 0) -> Value:
        return self.op("Gather", x, self.cast(indices, torch.int64), axis=axis)

    def slice(self, x: Value, axis: int, start: Int, end: Int = END) -> Value:
        return self.op("Slice", x, self.vector([start]), self.vector([end]), self.const([axis]))

    def resize(self, x: Value, scales: Value | None = None, sizes: Value | None = None, **attributes: Any) -> Value:
        absent = None
        if self.opset < 13:  # where these inputs are not yet optional
            absent = self.const([], torch.float32)
        inputs = [x, absent, scales or absent]
        if sizes:
            inputs.append(sizes)
        return self.op("Resize", *inputs, **attributes)

    def split(self, x: Value, axis: int, pieces: int | list[Int]) -> list[Value]:
        """Into a number of equal pieces, or pieces of given sizes. Computed sizes need opset 13."""
        if not isinstance(pieces, int):
            return self.multi_op("Split", len(pieces), x, self.vector(pieces), axis=axis)
        if self.opset >= 18:
            return self.multi_op("Split", pieces, x, axis=axis, num_outputs=pieces)
        return self.multi_op("Split", pieces, x, axis=axis)

    def top_indices(self, x: Value, count: Int, axis: int = -1, largest: bool = True) -> Value:
        """The positions of the largest or smallest elements, in that order. Equal ones keep theirs."""
        indices = self.multi_op("TopK", 2, x, self.vector([count]), axis=axis, largest=int(largest))[1]
        return Value(self, indices.raw, Facts(torch.int64, indices.shape))

    def dft(self, x: Value, axis: int, is_inverse: bool = False) -> Value:
        if self.opset >= 20:
            return self.op("DFT", x, None, self.const(axis), inverse=int(is_inverse))
        return self.op("DFT", x, axis=axis, inverse=int(is_inverse))

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return x
        return self.op("Transpose", x, perm=list(order))

    def unsqueeze(self, x: Value, axes: Sequence[int]) -> Value:
        # TorchScript's constant folder misplaces several negative axes given at once.
        steps: Sequence[Sequence[int]]
        if all(axis < 0 for axis in axes):
            steps = [[axis] for axis in sorted(axes, reverse=True)]
        else:
            steps = [axes]
        for step in steps:
            x = self._with_axes("Unsqueeze", 13, x, step)
        return x

    def squeeze(self, x: Value, axes: Sequence[int]) -> Value:
        if not axes:
            return x
        return self._with_axes("Squeeze", 13, x, axes)

    def reduce(self, kind: str, x: Value, axes: Sequence[int] | None, keep: bool = False) -> Value:
        """Reduce{kind} over `axes`, or over everything if that is None."""
        if axes is None:
            return self.op(f"Reduce{kind}", x, keepdims=int(keep))
        input_from = 13 if kind == "Sum" else 18
        return self._with_axes(f"Reduce{kind}", input_from, x, axes, keepdims=int(keep))

    def _with_axes(self, op_type: str, input_from: int, x: Value, axes: Sequence[int], **attributes: Any) -> Value:
        """A node whose axes are an attribute before opset `input_from`, and an input from there on."""
        if self.opset >= input_from:
            return self.op(op_type, x, self.const(list(axes)), **attributes)
        return self.op(op_type, x, axes=list(axes), **attributes)

    # Elementwise

    def where(self, condition: Value, yes: Operand, no: Operand) -> Value:
        return self.op("Where", condition, yes, no)

    def minimum(self, x: Any, y: Any) -> Any:
        return self._extreme("Min", x, y)

    def maximum(self, x: Any, y: Any) -> Any:
        return self._extreme("Max", x, y)

    def clamp(self, x: Value, low: Operand, high: Operand) -> Value:
        return self.minimum(self.maximum(x, low), high)

    def _extreme(self, op_type: str, x: Any, y: Any) -> Any:
        """Min or Max, in Python if both are numbers."""
        lead = x if isinstance(x, Value) else y
        if not isinstance(lead, Value):
            if op_type == "Min":
                return min(x, y)
            return max(x, y)
        # Min and Max take no integers before opset 12.
        if self.opset >= 12 or lead.dtype is None or lead.dtype.is_floating_point:
            return self.op(op_type, x, y)
        x, y = (self.cast_operand(each, torch.int64) for each in (x, y))  # the only type that every Less and Where take
        takes_x = x < y if op_type == "Min" else x > y
        return self.cast(self.where(takes_x, x, y), lead.dtype)

    def sqrt(self, x: Value) -> Value:
        return self.op("Sqrt", x)

    def log(self, x: Value) -> Value:
        return self.op("Log", x)

    def exp(self, x: Value) -> Value:
        return self.op("Exp", x)

    def floor(self, x: Value) -> Value:
        return self.op("Floor", x)


def work_dtype(dtype: torch.dtype | None) -> torch.dtype:
    """The dtype to compute in: ONNX Runtime has few 16-bit kernels, and 16-bit sums overflow."""
    if dtype in (torch.float64, None):
        return torch.float64
    return torch.float32

"""Reading and writing what the TorchScript graph knows about a value."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from typing import Any, Optional

import torch

from onnxscript_ops import _private_torch as private_torch
from onnxscript_ops._value import Facts, Shape

KnownInts = Optional[list[Optional[int]]]

_DTYPES = {
    "Byte": torch.uint8,
    "Char": torch.int8,
    "Short": torch.int16,
    "Int": torch.int32,
    "Long": torch.int64,
    "Half": torch.float16,
    "Float": torch.float32,
    "Double": torch.float64,
    "ComplexHalf": torch.complex32,
    "ComplexFloat": torch.complex64,
    "ComplexDouble": torch.complex128,
    "Bool": torch.bool,
    "QInt8": torch.qint8,
    "QUInt8": torch.quint8,
    "QInt32": torch.qint32,
    "BFloat16": torch.bfloat16,
}
# A `dtype` argument arrives as its position in this order.
DTYPES_BY_CODE = dict(enumerate(_DTYPES.values()))
_ARITHMETIC = {
    "onnx::Add": operator.add,
    "onnx::Sub": operator.sub,
    "onnx::Mul": operator.mul,
    "onnx::Div": lambda x, y: x // y if x >= 0 and y > 0 else None,
    "onnx::Mod": lambda x, y: x % y if y else None,
}
_KEEPS_ELEMENTS = {"onnx::Identity", "onnx::Reshape", "onnx::Squeeze", "onnx::Unsqueeze"}
_LONGEST_SHAPE = 64
_DEEPEST_WALK = 24


def all_nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        for inner in node.blocks():
            yield from all_nodes(inner)


def inputs_of(node: Any) -> list[Any]:
    """`node.inputs()` ends with a C++ exception, which takes fifteen times as long as this."""
    return list(map(node.inputsAt, range(node.inputsSize())))


def outputs_of(node: Any) -> list[Any]:
    return list(map(node.outputsAt, range(node.outputsSize())))


def is_tensor(raw: Any) -> bool:
    return raw.type().kind() == "TensorType"


def is_int_list(type_: Any) -> bool:
    return type_.kind() == "ListType" and type_.getElementType().kind() == "IntType"


def _shape_in(tensor_type: Any) -> Shape | None:
    return None if tensor_type.dim() is None else tuple(tensor_type.varyingSizes())


def shape_of(raw: Any) -> Shape | None:
    type_ = raw.type()
    return _shape_in(type_) if type_.kind() == "TensorType" else None


def read(raw: Any) -> Facts:
    type_ = raw.type()
    return Facts(_DTYPES.get(type_.scalarType()), _shape_in(type_)) if type_.kind() == "TensorType" else Facts()


def write(raw: Any, facts: Facts) -> None:
    raw.setType(private_torch.tensor_type(facts.dtype, facts.shape))


def add(raw: Any, facts: Facts) -> None:
    """Fill in what the graph does not know yet, and change nothing that it does."""
    old = read(raw)
    shape = old.shape
    if shape is None:
        shape = facts.shape
    elif facts.shape is not None and len(facts.shape) == len(shape):
        shape = tuple(new if size is None else size for size, new in zip(shape, facts.shape))
    merged = Facts(old.dtype or facts.dtype, shape)
    if merged != old and is_tensor(raw):
        write(raw, merged)


def common(candidates: Iterable[Facts]) -> Facts:
    """What holds whichever of the candidates a value turns out to be."""
    candidates = list(candidates)
    dtypes, ranks = {each.dtype for each in candidates}, {each.rank for each in candidates}
    dtype = dtypes.pop() if len(dtypes) == 1 else None
    if len(ranks) != 1 or None in ranks:
        return Facts(dtype)
    axes = zip(*(each.shape or () for each in candidates))
    return Facts(dtype, tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in axes))


def constant(raw: Any) -> Any:
    """The tensor or string in a Constant node, else None."""
    node = raw.node()
    if node.kind() != "onnx::Constant":
        return None
    return node.t("value") if node.kindOf("value") == "t" else node.s("value")


def attribute(node: Any, name: str, default: Any = None) -> Any:
    return getattr(node, node.kindOf(name))(name) if node.hasAttribute(name) else default


class Knowledge:
    """The facts of one graph, less the sizes that only describe the traced example."""

    def __init__(self) -> None:
        self.example_sized: set[Any] = set()

    def of(self, raw: Any) -> Facts:
        facts = read(raw)
        if raw in self.example_sized and facts.shape:
            return Facts(facts.dtype, (None,) * len(facts.shape))
        return facts

    def ints(self, raw: Any, depth: int = 0) -> KnownInts:
        """The elements of a small integer value; None for each unknown one, or if their number is unknown."""
        found = self._follow(raw, depth + 1) if depth < _DEEPEST_WALK else None
        shape = self.of(raw).shape
        if found is not None or shape is None or len(shape) > 1:
            return found
        length = shape[0] if shape else 1
        return None if length is None or length > _LONGEST_SHAPE else [None] * length

    def fixed_ints(self, raw: Any, depth: int = 0) -> list[int] | None:
        known = self.ints(raw, depth)
        return None if known is None or None in known else [item for item in known if item is not None]

    def _follow(self, raw: Any, depth: int) -> KnownInts:
        node = raw.node()
        kind, inputs = node.kind(), inputs_of(node)
        if kind == "onnx::Constant":
            value = constant(raw)
            small = isinstance(value, torch.Tensor) and value.dim() < 2 and value.numel() <= _LONGEST_SHAPE
            return value.flatten().tolist() if small and (value.numel() == 0 or not value.is_floating_point()) else None
        if kind == "onnx::Shape" and not node.attributeNames():
            shape = self.of(inputs[0]).shape
            return None if shape is None else list(shape)
        if kind == "onnx::Size":
            known = self.ints(inputs[0], depth)
            return None if known is None else [len(known)]
        if (read(raw).rank or 0) > 1:
            return None
        if kind in _KEEPS_ELEMENTS or (kind == "onnx::Cast" and read(raw).dtype == torch.int64):
            return self.ints(inputs[0], depth)
        if kind in ("prim::ListConstruct", "onnx::Concat"):
            parts = [self.ints(each, depth) for each in inputs]
            if kind == "prim::ListConstruct":
                parts = [part if part and len(part) == 1 else [None] for part in parts]
            return None if None in parts else [item for part in parts for item in part or []]
        if kind in ("onnx::Gather", "onnx::Slice"):
            return self._select(kind, inputs, depth)
        if kind in _ARITHMETIC and read(raw).dtype == torch.int64:
            left, right = (self.ints(each, depth) for each in inputs)
            if left and right and len(left) == len(right):
                return [None if None in pair else _ARITHMETIC[kind](*pair) for pair in zip(left, right)]
        return None

    def _select(self, kind: str, inputs: list[Any], depth: int) -> KnownInts:
        source = self.ints(inputs[0], depth)
        picks = [pick for each in inputs[1:] if (pick := self.fixed_ints(each, depth))]
        if source is None or not picks or len(picks) < len(inputs) - 1:
            return None
        if kind == "onnx::Gather":
            valid = all(-len(source) <= index < len(source) for index in picks[0])
            return [source[index] for index in picks[0]] if valid else None
        return source[picks[0][0] : picks[1][0] : picks[3][0] if len(picks) > 3 else 1]

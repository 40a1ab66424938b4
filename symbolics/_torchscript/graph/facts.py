"""Reading and writing what the TorchScript graph knows about a value."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeVar, cast

import torch

from onnxscript_ops._interface import Facts, Shape, structure

from .. import private_torch

_Item = TypeVar("_Item")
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
READS_NO_ELEMENTS = {
    *("aten::size", "aten::dim", "aten::numel", "aten::len", "prim::dtype", "prim::device"),
    *("onnx::Shape", "onnx::Size"),
}
CHANGES_SHAPE = {f"aten::{name}_" for name in ("t", "transpose", "squeeze", "unsqueeze", "resize", "as_strided", "set")}
TRUNCATE = "aten::_cast_Long"  # what we put in the place of a script's `int(x)`
_WITHOUT_BLOCKS = ("aten::", "prim::Constant", "prim::ListConstruct", "prim::GetAttr")


def all_nodes(block: torch.Graph | torch.Block) -> Iterator[torch.Node]:
    """With those in bodies, each straight after the node that owns it."""
    for node in block.nodes():
        yield node
        if not node.kind().startswith(_WITHOUT_BLOCKS):  # asking for a node's blocks costs a C++ exception
            for inner in node.blocks():
                yield from all_nodes(inner)


def maker_of(value: torch.Value) -> torch.Node:
    """For an item of a tuple, the node that has made the tuple."""
    node = value.node()
    if node.kind() == "prim::TupleUnpack":
        return node.inputsAt(0).node()
    return node


def body_of(loop: torch.Node) -> torch.Block:
    return next(iter(loop.blocks()))


def nodes_of_kind(graph: torch.Graph, kind: str) -> list[torch.Node]:
    """By torch's own search, which is far quicker than a walk in Python."""
    return graph.findAllNodes(kind)  # type: ignore[attr-defined]


def leaves(nested: object) -> list[Any]:
    """The arguments of a model that become inputs of its graph."""
    items = (each.item for each in structure.leaves(nested, is_leaf=_is_leaf_of_a_trace))
    return [each for each in items if isinstance(each, (torch.Tensor, *structure.NUMBERS))]


def is_traceable(nested: object) -> bool:
    """Whether the tracer can take it apart."""
    items = (each.item for each in structure.leaves(nested, is_leaf=_is_leaf_of_a_trace))
    return not any(structure.is_object(each) or structure.is_container(each) for each in items)


def _is_leaf_of_a_trace(item: object) -> bool:
    return not isinstance(item, (list, tuple, dict))


def inputs_of(node: torch.Node) -> list[torch.Value]:
    """`node.inputs()` ends with a C++ exception, which takes fifteen times as long as this."""
    return list(map(node.inputsAt, range(node.inputsSize())))


def outputs_of(node: torch.Node) -> list[torch.Value]:
    return list(map(node.outputsAt, range(node.outputsSize())))


def named_inputs(node: torch.Node) -> dict[str, torch.Value]:
    """By the names in the schema of an aten node."""
    return dict(zip(private_torch.argument_names(node), inputs_of(node)))


def is_tensor(value: torch.Value) -> bool:
    return value.type().kind() == "TensorType"


def tensor_type_of(value: torch.Value) -> torch.TensorType:
    return cast(torch.TensorType, value.type())


def is_int_list(type_: torch.JitType) -> bool:
    return type_.kind() == "ListType" and type_.getElementType().kind() == "IntType"


def _shape_in(type_: torch.TensorType) -> Shape | None:
    if type_.dim() is None:
        return None
    return tuple(type_.varyingSizes() or ())


def shape_of(value: torch.Value) -> Shape | None:
    type_ = tensor_type_of(value)
    if type_.kind() != "TensorType":
        return None
    return _shape_in(type_)


def read(value: torch.Value) -> Facts:
    type_ = tensor_type_of(value)
    if type_.kind() != "TensorType":
        return Facts()
    return Facts(_DTYPES.get(type_.scalarType() or ""), _shape_in(type_))


def write(value: torch.Value, facts: Facts) -> None:
    value.setType(private_torch.tensor_type(facts.dtype, facts.shape))


def add(value: torch.Value, facts: Facts) -> None:
    """Fill in what the graph does not know yet, and change nothing that it does."""
    old = read(value)
    shape = old.shape
    if shape is None:
        shape = facts.shape
    elif facts.shape is not None and len(facts.shape) == len(shape):
        shape = tuple(new if size is None else size for size, new in zip(shape, facts.shape))
    merged = Facts(old.dtype or facts.dtype, shape)
    if merged != old and is_tensor(value):
        write(value, merged)


def common(candidates: Iterable[Facts]) -> Facts:
    """What holds whichever of the candidates a value turns out to be."""
    candidates = list(candidates)
    dtype = _the_only([each.dtype for each in candidates])
    if _the_only([each.rank for each in candidates]) is None:
        return Facts(dtype)
    return Facts(dtype, common_shape([each.shape or () for each in candidates]))


def common_shape(shapes: Sequence[Shape]) -> Shape:
    """Of shapes of one rank, with None where they differ."""
    return tuple(map(_the_only, zip(*shapes)))


def _the_only(items: Sequence[_Item]) -> _Item | None:
    """None unless all are equal."""
    if len(set(items)) != 1:
        return None
    return items[0]


def branch_ends(output: torch.Value) -> list[Facts]:
    """What each side of an If gives for one of its outputs."""
    return [read(list(block.outputs())[output.offset()]) for block in output.node().blocks()]


def constant(value: torch.Value) -> Any:
    """The tensor or string in a Constant node, else None."""
    node = value.node()
    if node.kind() != "onnx::Constant":
        return None
    if node.kindOf("value") == "t":
        return node.t("value")
    return node.s("value")


def attribute(node: torch.Node, name: str, default: object = None) -> Any:
    """A node has a method for each kind of attribute, under the name of that kind."""
    if not node.hasAttribute(name):
        return default
    return getattr(node, node.kindOf(name))(name)

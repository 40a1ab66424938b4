"""Reading and writing what the TorchScript graph knows about a value."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import torch

from onnxscript_ops._interface import Facts, Shape, structure

from . import private_torch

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
_WITHOUT_BLOCKS = ("aten::", "prim::Constant", "prim::ListConstruct", "prim::GetAttr")


def all_nodes(block: Any) -> Iterator[Any]:
    for node in block.nodes():
        yield node
        # Asking for a node's blocks costs a C++ exception.
        for inner in () if node.kind().startswith(_WITHOUT_BLOCKS) else node.blocks():
            yield from all_nodes(inner)


def leaves(nested: Any) -> list[Any]:
    """The arguments of a model that become inputs of its graph."""
    items = (each.item for each in structure.leaves(nested, is_leaf=_is_leaf_of_a_trace))
    return [each for each in items if isinstance(each, (torch.Tensor, *structure.NUMBERS))]


def is_traceable(nested: object) -> bool:
    """Whether the tracer can take it apart."""
    items = (each.item for each in structure.leaves(nested, is_leaf=_is_leaf_of_a_trace))
    return not any(structure.is_object(each) or structure.is_container(each) for each in items)


def _is_leaf_of_a_trace(item: object) -> bool:
    return not isinstance(item, (list, tuple, dict))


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


def branch_ends(output: Any) -> list[Facts]:
    """What each side of an If gives for one of its outputs."""
    return [read(list(block.outputs())[output.offset()]) for block in output.node().blocks()]


def constant(raw: Any) -> Any:
    """The tensor or string in a Constant node, else None."""
    node = raw.node()
    if node.kind() != "onnx::Constant":
        return None
    return node.t("value") if node.kindOf("value") == "t" else node.s("value")


def attribute(node: Any, name: str, default: Any = None) -> Any:
    return getattr(node, node.kindOf(name))(name) if node.hasAttribute(name) else default

"""The in-place operators that the exporter does not take for writes, or lets change their tensor's dtype."""

from __future__ import annotations

import functools

import torch

from onnxscript_ops._interface import Facts, is_beyond_half

from .. import private_torch
from . import facts
from .snippets import STORE, insert

_NAMES = {
    "aten::__iand__": "aten::bitwise_and_",
    "aten::__ior__": "aten::bitwise_or_",
    "aten::__ixor__": "aten::bitwise_xor_",
    "prim::data": "aten::detach",  # through which a script may write
}
_GIVE_TRUTHS = {f"aten::{name}_" for name in "eq ne lt le gt ge logical_and logical_or logical_xor logical_not".split()}
_PROMOTING = {
    f"aten::{name}_" for name in "bitwise_and bitwise_or bitwise_xor remainder fmod pow addcmul addcdiv".split()
}
_VIEWS = ("aten::slice", "aten::select")  # for which the exporter casts what is written


def rename(graph: torch.Graph) -> None:
    for old, new in _NAMES.items():
        for node in facts.nodes_of_kind(graph, old):
            renamed = private_torch.create(graph, new, facts.inputs_of(node)).insertBefore(node)
            renamed.copyMetadata(node)
            node.output().replaceAllUsesWith(renamed.output().setType(node.output().type()))
            node.destroy()


def keep_dtypes(graph: torch.Graph) -> list[torch.Node]:
    """As of `x.ge_(0.5)`, which leaves floats in `x`. Returns the writes that it has mended."""
    mended = []
    for node in list(facts.all_nodes(graph)):
        computed = _other_dtype_of_the_result(node)
        if _scales_beyond_half(node):  # the exporter would cast the number first, and our lowering come too late
            computed = torch.float16
        if computed is not None:
            node = _as_a_copy(graph, node, computed)
        elif node.kind() != "aten::copy_" or not _loses_its_cast(node):
            continue
        target, source, *_ = facts.inputs_of(node)
        cast = private_torch.create(graph, "aten::type_as", [source, target]).insertBefore(node)
        cast.copyMetadata(node)
        facts.write(cast.output(), Facts(facts.read(target).dtype, facts.shape_of(source)))
        node.replaceInput(1, cast.output())
        mended.append(node)
    return mended


def _other_dtype_of_the_result(write: torch.Node) -> torch.dtype | None:
    """That of the same operator out of place. None if it is the target's, or if the exporter casts it back."""
    if write.kind() not in _GIVE_TRUTHS and write.kind() not in _PROMOTING:
        return None
    target, *operands = map(facts.read, facts.inputs_of(write))
    if write.kind() in _GIVE_TRUTHS:
        dtype = torch.bool
    elif target.dtype is None:
        return None
    else:
        others = [each.dtype for each in operands if each.dtype is not None and each.rank != 0]
        dtype = functools.reduce(torch.promote_types, others, target.dtype)
    return None if dtype == target.dtype else dtype


def _scales_beyond_half(write: torch.Node) -> bool:
    """As `total /= count` does in float16."""
    if write.kind() not in ("aten::mul_", "aten::div_") or write.inputsSize() != 2:
        return False
    target, number = facts.inputs_of(write)
    if facts.read(target).dtype != torch.float16 or not facts.is_tensor(number) or facts.shape_of(number) != ():
        return False
    if number.node().kind() == "prim::Constant":
        return is_beyond_half(number.node().t("value").item())
    return write.kind() == "aten::div_" and facts.read(number).dtype in (torch.int32, torch.int64)


def _loses_its_cast(copy: torch.Node) -> bool:
    target, source, *_ = facts.inputs_of(copy)
    if target.node().kind() in _VIEWS or not facts.is_tensor(source):
        return False
    dtypes = {facts.read(target).dtype, facts.read(source).dtype}
    return len(dtypes) > 1 and None not in dtypes


def _as_a_copy(graph: torch.Graph, write: torch.Node, dtype: torch.dtype) -> torch.Node:
    """`x.ge_(y)` becomes `x.copy_(x.ge(y))`."""
    target = write.inputsAt(0)
    result = private_torch.create(graph, write.kind().removesuffix("_"), facts.inputs_of(write)).insertBefore(write)
    result.copyMetadata(write)
    facts.write(result.output(), Facts(dtype, facts.shape_of(target)))
    stored = insert(graph, STORE, write, target, result.output())
    stored.node().copyMetadata(write)
    write.output().replaceAllUsesWith(stored.setType(write.output().type()))
    write.destroy()
    return stored.node()

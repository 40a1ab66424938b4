"""The in-place operators that the exporter does not take for writes, or lets change their tensor's dtype."""

from __future__ import annotations

import torch

from onnxscript_ops._interface import Facts

from .. import private_torch
from . import facts
from .snippets import STORE, insert

_NAMES = {"__iand__": "bitwise_and_", "__ior__": "bitwise_or_", "__ixor__": "bitwise_xor_"}
_GIVE_TRUTHS = {f"aten::{name}_" for name in "eq ne lt le gt ge logical_and logical_or logical_xor logical_not".split()}
_VIEWS = ("aten::slice", "aten::select")  # for which the exporter casts what is written


def rename(graph: torch.Graph) -> None:
    for old, new in _NAMES.items():
        for node in facts.nodes_of_kind(graph, f"aten::{old}"):
            renamed = private_torch.create(graph, f"aten::{new}", facts.inputs_of(node)).insertBefore(node)
            renamed.copyMetadata(node)
            node.output().replaceAllUsesWith(renamed.output().setType(node.output().type()))
            node.destroy()


def keep_dtypes(graph: torch.Graph) -> list[torch.Node]:
    """As of `x.ge_(0.5)`, which leaves floats in `x`. Returns the writes that it has mended."""
    mended = []
    for node in list(facts.all_nodes(graph)):
        if node.kind() in _GIVE_TRUTHS and facts.read(node.inputsAt(0)).dtype != torch.bool:
            node = _as_a_copy(graph, node)
        elif node.kind() != "aten::copy_" or not _loses_its_cast(node):
            continue
        target, source, *_ = facts.inputs_of(node)
        cast = private_torch.create(graph, "aten::type_as", [source, target]).insertBefore(node)
        cast.copyMetadata(node)
        facts.write(cast.output(), Facts(facts.read(target).dtype, facts.shape_of(source)))
        node.replaceInput(1, cast.output())
        mended.append(node)
    return mended


def _loses_its_cast(copy: torch.Node) -> bool:
    target, source, *_ = facts.inputs_of(copy)
    if target.node().kind() in _VIEWS or not facts.is_tensor(source):
        return False
    dtypes = {facts.read(target).dtype, facts.read(source).dtype}
    return len(dtypes) > 1 and None not in dtypes


def _as_a_copy(graph: torch.Graph, write: torch.Node) -> torch.Node:
    """`x.ge_(y)` becomes `x.copy_(x.ge(y))`."""
    target = write.inputsAt(0)
    truths = private_torch.create(graph, write.kind().removesuffix("_"), facts.inputs_of(write)).insertBefore(write)
    truths.copyMetadata(write)
    facts.write(truths.output(), Facts(torch.bool, facts.shape_of(target)))
    stored = insert(graph, STORE, write, target, truths.output())
    stored.node().copyMetadata(write)
    write.output().replaceAllUsesWith(stored.setType(write.output().type()))
    write.destroy()
    return stored.node()

"""Writing out the casts that autocast has made inside a traced operator. See `_core/autocast.py`."""

from __future__ import annotations

import torch

from onnxscript_ops._interface import Facts, autocast

from .. import private_torch
from . import facts
from .snippets import insert

_CODES = {torch.float16: 5, torch.float32: 6, torch.bfloat16: 15}  # as TorchScript writes a dtype
_CAST = """
graph(%x : Tensor):
  %dtype : int = prim::Constant[value={code}]()
  %no : bool = prim::Constant[value=0]()
  %none : NoneType = prim::Constant()
  %cast : Tensor = aten::to(%x, %dtype, %no, %no, %none)
  return (%cast)
"""


def spell_out(graph: torch.Graph) -> list[torch.Node]:
    """Returns the nodes that it has mended."""
    mended = [node for node in facts.all_nodes(graph) if _hides_a_cast(node)]
    for node in mended:
        dtype = facts.read(node.output()).dtype
        assert dtype is not None
        for reader, position in _tensor_inputs(node):
            given = reader.inputsAt(position)
            known = facts.read(given)
            if known.dtype in _CODES:
                cast = insert(graph, _CAST.format(code=_CODES[dtype]), reader, given)
                cast.node().copyMetadata(node)
                facts.write(cast, Facts(dtype, known.shape))
                reader.replaceInput(position, cast)
    return mended


def _hides_a_cast(node: torch.Node) -> bool:
    if node.outputsSize() != 1 or not node.kind().startswith("aten::") or not facts.is_tensor(node.output()):
        return False
    inputs = [facts.read(reader.inputsAt(position)).dtype for reader, position in _tensor_inputs(node)]
    if not autocast.has_cast_its_inputs(inputs, facts.read(node.output()).dtype):
        return False
    if private_torch.schema_of(node) is None:
        return False
    given = {name: each for name, each in facts.named_inputs(node).items() if not each.node().mustBeNone()}
    return not autocast.chooses_a_dtype(given)


def _tensor_inputs(node: torch.Node) -> list[tuple[torch.Node, int]]:
    """Where each is read: by the node itself, or by the list that the tracer has made for it."""
    places = []
    for position, given in enumerate(facts.inputs_of(node)):
        if facts.is_tensor(given):
            places.append((node, position))
        elif given.node().kind() == "prim::ListConstruct":
            places += _tensor_inputs(given.node())
    return places

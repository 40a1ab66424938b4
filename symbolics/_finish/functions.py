"""Making each draw in a local function belong to one call, so that later passes can treat each in its own way."""

from __future__ import annotations

import itertools
from typing import Any

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass, RemoveUnusedFunctionsPass

from .file import File
from .protos import is_random


def _draws(file: File, function: ir.Function) -> bool:
    return any(is_random(node) for node, _ in file.nodes(function))


def give_each_call_its_function(file: File) -> None:
    called: set[Any] = set()
    # The walk enters a call's function after the call has been given its copy.
    for node, _ in file.nodes():
        function = file.function_of(node)
        if function is not None and _draws(file, function):
            called.add(function.identifier())
            _specialize(file, node, function)
    for identifier in called:
        function = file.model.functions.pop(identifier)
        _take_over_name(file, function)


def _specialize(file: File, call: ir.Node, function: ir.Function) -> None:
    own = ir.serde.deserialize_function(ir.serde.serialize_function(function))
    taken = {each.name for each in file.model.functions.values()}
    own.name = call.op_type = next(name for n in itertools.count(1) if (name := f"{function.name}.{n}") not in taken)
    own.meta["original"] = function.identifier()
    for node in ir.traversal.RecursiveGraphIterator(own):
        for name, each in list(node.attributes.items()):
            given = call.attributes.get(each.ref_attr_name or "") or own.attributes.get(each.ref_attr_name or "")
            if given is not None and given.value is not None:
                node.attributes[name] = ir.Attr(name, given.type, given.value)
            elif each.is_ref():
                del node.attributes[name]
    call.attributes.clear()
    own.attributes.clear()
    file.model.functions[own.identifier()] = own


def _take_over_name(file: File, original: ir.Function) -> None:
    """The first copy is called what the function was."""
    for node, _ in file.nodes():
        own = file.function_of(node)
        if own is not None and own.meta.get("original") == original.identifier():
            del file.model.functions[own.identifier()]
            own.name = node.op_type = original.name
            file.model.functions[own.identifier()] = own
            return


def inline_functions_that_draw(file: File) -> None:
    drawing = {identifier for identifier, each in file.model.functions.items() if _draws(file, each)}
    if drawing:
        InlinePass(criteria=lambda function: function.identifier() in drawing)(file.model)
        RemoveUnusedFunctionsPass()(file.model)

"""Making each draw in a local function belong to one call, so that later passes can treat each in its own way."""

from __future__ import annotations

import itertools

import onnx_ir as ir
from onnx_ir.passes.common import InlinePass

from .file import File
from .protos import may_draw


def _draws(file: File, function: ir.Function) -> bool:
    return any(may_draw(node.op_type, node.domain, len(node.inputs)) for node, _ in file.nodes(function))


def give_each_call_its_function(file: File) -> None:
    """Copy a function that draws for each of its calls, so that each draw can be treated on its own."""
    called: dict[ir.OperatorIdentifier, None] = {}
    # The walk enters a call's function after the call has been given its copy.
    for node, _ in file.nodes():
        function = file.function_of(node)
        if function is not None and _draws(file, function):
            called[function.identifier()] = None
            _specialize(file, node, function)
    for identifier in called:
        _take_over_name(file, file.model.functions.pop(identifier))


def _specialize(file: File, call: ir.Node, function: ir.Function) -> None:
    """Give the call a copy of its function, with the call's attributes written into it."""
    own = function.clone()
    taken = {each.name for each in file.model.functions.values()}
    candidates = (f"{function.name}.{number}" for number in itertools.count(1))
    own.name = call.op_type = next(name for name in candidates if name not in taken)
    own.meta["original"] = function.identifier()
    for node in ir.traversal.RecursiveGraphIterator(own):
        for name, attribute in list(node.attributes.items()):
            if attribute.ref_attr_name is None:
                continue
            given = call.attributes.get(attribute.ref_attr_name) or own.attributes.get(attribute.ref_attr_name)
            if given is None or given.value is None:
                del node.attributes[name]
            else:
                node.attributes[name] = ir.Attr(name, given.type, given.value)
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
    drawing = {identifier for identifier, function in file.model.functions.items() if _draws(file, function)}
    if not drawing:
        return
    InlinePass(criteria=lambda function: function.identifier() in drawing)(file.model)
    for never_called in drawing.intersection(file.model.functions):
        del file.model.functions[never_called]

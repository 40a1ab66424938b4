"""Carrying traced numbers into and out of a call of an aten overload.

In a trace a size is a tensor of rank 0. torch's Python functions tell the tracer about it on the side, and give the
operator a plain number. `torch.ops` tells it nothing.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from onnxscript_ops._interface import Call, Overload, aten

from .. import private_torch
from ..graph import facts
from .traced_sizes import is_number, numbers_in

_CONVERSIONS = {"int": "aten::Int", "float": "aten::Float", "Scalar": "aten::ScalarImplicit"}


class _Recorded(Exception):
    """Stops an operator once the tracer has written it down."""


def with_traced_numbers(call: Call, spelled: tuple[Sequence[Any], Mapping[str, Any]] | None) -> Call:
    """The call as the model has meant it. `spelled` are the arguments of the Python function of the same name."""
    schema = aten.schema_of(call.target)
    given = call.named
    if schema.name.startswith("aten::"):
        traced = _as_recorded(call)
    else:
        traced = {}
    if spelled:
        args, kwargs = spelled
        by_name = {**dict(zip(given, args)), **kwargs}
        traced.update({name: each for name, each in by_name.items() if _stands_for(each, given.get(name))})
    if not traced:
        return call
    return _with_named(call, {**given, **traced})


def with_plain_numbers(call: Call) -> Call:
    given = call.named
    with private_torch.not_tracing():
        plain = {name: _plain(given[name]) for name in _numeric_parameters(call)}
    return _with_named(call, {**given, **plain})


def run_linked(call: Call) -> Any:
    """Makes the call on plain numbers, and then puts the traced ones into its node."""
    given = call.named
    linked = [name for name in _numeric_parameters(call) if numbers_in(given[name])]
    if not linked:
        return call.run()
    result = with_plain_numbers(call).run()
    node = _maker_of(result)
    if node.kind() != call.name:
        raise NotImplementedError(f"the tracer records {call.name} as {node.kind()}")
    for name in linked:
        _link(node, list(given).index(name), given[name])
    return result


def _maker_of(result: torch.Tensor | Sequence[torch.Tensor]) -> torch.Node:
    if not isinstance(result, torch.Tensor):
        result = result[0]
    node = private_torch.value_of(result).node()
    if node.kind() == "prim::ListUnpack":
        return node.inputsAt(0).node()
    return node


def _numeric_parameters(call: Call) -> list[str]:
    return [each.name for each in aten.schema_of(call.target).arguments if "Tensor" not in str(each.type)]


def _with_named(call: Call, named: Mapping[str, Any]) -> Call:
    parameters = aten.schema_of(call.target).arguments
    before = call.named
    args = [named[each.name] for each in parameters if not each.kwarg_only]
    # A default such as that of `dtype` is a bare code, which the operator would not take.
    passed = [each.name for each in parameters if each.name in call.kwargs or named[each.name] is not before[each.name]]
    kwargs = {each.name: named[each.name] for each in parameters if each.kwarg_only and each.name in passed}
    return Call(call.target, args, kwargs)


def _plain(given: object) -> object:
    if isinstance(given, (list, tuple)):
        return [_plain(each) for each in given]
    if not is_number(given):
        return given
    return given.item()


def _stands_for(spelled: object, received: object) -> bool:
    if not numbers_in(spelled) or numbers_in(received) or isinstance(received, torch.Tensor):
        return False
    with private_torch.not_tracing():
        return bool(_plain(spelled) == received)


def _link(node: torch.Node, position: int, given: object) -> None:
    """Put the traced numbers of one argument in the place of a node's constants."""
    if isinstance(given, (list, tuple)):
        items = node.inputsAt(position).node()
        if items.kind() != "prim::ListConstruct":
            raise NotImplementedError(f"the tracer records a list for {node.kind()} in one piece")
        for slot, item in enumerate(given):
            _link(items, slot, item)
    elif is_number(given):
        type_ = node.inputsAt(position).type()
        if node.kind() != "prim::ListConstruct" and _takes_a_scalar(node, position):
            conversion = _CONVERSIONS["Scalar"]
            type_ = torch._C.NumberType.get()
        else:
            conversion = _CONVERSIONS[str(type_)]
        graph = private_torch.graph_being_traced()
        assert graph is not None
        number = private_torch.create(graph, conversion, [private_torch.value_of(given)]).insertBefore(node)
        node.replaceInput(position, number.output().setType(type_))


def _takes_a_scalar(node: torch.Node, position: int) -> bool:
    return "number" in str(private_torch.schema_of(node).arguments[position].type)


def _as_recorded(call: Call) -> dict[str, Any]:
    """The arguments that hold traced numbers. The tracer makes its node before the operator runs, so that need not."""
    graph = private_torch.graph_being_traced()
    assert graph is not None
    tensors = [each for each in call.leaves() if isinstance(each, torch.Tensor)]
    raws = [private_torch.traced_value(each) for each in tensors]
    start = graph.insertPoint().prev()
    with private_torch.keeping_the_trace(), contextlib.suppress(_Recorded), _stopping_mode()():
        call.run()
    for tensor, value in zip(tensors, raws):  # an operator that only hands its argument back has run to its end
        private_torch.set_traced_value(tensor, value)

    node = graph.insertPoint().prev()
    if node is start or not node.kind().startswith("aten::") or node.outputsSize():
        return {}
    if node.kind() != call.name:
        names = private_torch.argument_names(node)
    else:
        names = list(call.named)
    recorded = dict(zip(names, facts.inputs_of(node)))
    given = call.named
    node.destroy()
    traced = {name: _traced(given[name], recorded[name]) for name in _numeric_parameters(call) if name in recorded}
    return {name: each for name, each in traced.items() if numbers_in(each)}


def _traced(plain: Any, value: torch.Value) -> object:
    """An argument that the tracer has recorded as `value`, with a tensor for each of its traced numbers."""
    maker = value.node()
    if maker.kind() == "prim::ListConstruct" and len(plain) == maker.inputsSize():
        return [_traced(*each) for each in zip(plain, facts.inputs_of(maker))]
    if maker.kind() not in _CONVERSIONS.values():
        return plain
    source = maker.inputsAt(0)
    with private_torch.not_tracing():
        number = torch.full([1] * len(facts.shape_of(source) or ()), plain, dtype=facts.read(source).dtype)
    private_torch.set_traced_value(number, source)
    if number.dim():
        number = number.reshape(())
    if maker.kind() == "aten::Int" and number.is_floating_point():
        return number.long()
    return number


@functools.cache
def _stopping_mode() -> Any:
    class Stopping(aten.dispatch_mode()):  # type: ignore[misc]
        def __torch_dispatch__(
            self, func: Overload, types: object, args: tuple = (), kwargs: dict | None = None
        ) -> None:
            raise _Recorded

    return Stopping

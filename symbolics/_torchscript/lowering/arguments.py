"""Matching a TorchScript node to an aten overload, and naming its arguments.

By the time a symbolic runs, the node has lost its overload, and numbers have become tensors.
What is left to go by is the count of inputs, and which of them are None or lists.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from onnxscript_ops._interface import Facts, Literal, Value, aten

from ..graph import facts
from .builder import TorchScriptBuilder
from .conversion import Conversion

_NUMBERS = {"int", "float", "bool", "number", "t"}
_TENSOR_LISTS = ("List[Tensor]", "List[Optional[Tensor]]")
GENERATOR = object()


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str  # as a schema writes it, without Optional
    optional: bool


def parameters_of(overload: str) -> list[Parameter] | None:
    """None if this torch lacks the overload."""
    name, _, suffix = overload.partition(".")
    for schema in aten.schemas(name):
        if schema.overload_name == suffix:
            return list(map(_parameter, schema.arguments))
    return None


def _parameter(argument: torch.Argument) -> Parameter:
    if argument.type.kind() == "OptionalType":
        return Parameter(argument.name, str(argument.type.getElementType()), optional=True)
    return Parameter(argument.name, str(argument.type), optional=False)


def matches(
    conversion: Conversion, parameters: list[Parameter], node: torch.Node, inputs: Sequence[torch.Value]
) -> bool:
    return len(parameters) == len(inputs) and all(
        _fits(conversion, *each) for each in zip(parameters, facts.inputs_of(node), inputs)
    )


def _fits(conversion: Conversion, parameter: Parameter, original: torch.Value, raw: torch.Value) -> bool:
    """`original` is the node's own input, and `raw` what the exporter has made of that."""
    wanted = parameter.type
    kind = original.type().kind()
    producer = raw.node()
    if kind == "GeneratorType":
        return wanted == "Generator"
    if producer.mustBeNone():
        return parameter.optional
    if wanted == "Tensor" or wanted in _NUMBERS:
        # A quantized tensor arrives as a tuple, and is left to stock.
        if producer.kind() == "prim::TupleConstruct" or kind == "ListType" or original in conversion.retyped_lists:
            return False
        return wanted == "Tensor" or all(size == 1 for size in facts.shape_of(raw) or ())
    if wanted in ("List[int]", "List[t]"):
        return conversion.is_int_list(original)
    if wanted == "str":
        return kind == "StringType"
    if wanted == "List[float]":
        return kind == "ListType"
    return wanted != "Generator"


def bind(
    b: TorchScriptBuilder,
    parameters: list[Parameter],
    node: torch.Node,
    inputs: Sequence[torch.Value],
    names: Container[str] | None,
) -> dict[str, object]:
    """The arguments in `names`, or all of them if that is None."""
    return {
        parameter.name: _convert(b, parameter, node.inputsAt(position), raw)
        for position, (parameter, raw) in enumerate(zip(parameters, inputs))
        if names is None or parameter.name in names
    }


def _convert(b: TorchScriptBuilder, parameter: Parameter, original: torch.Value, raw: torch.Value) -> object:
    """Into what a lowering takes: a Python value where that is fixed at export, and otherwise a `Value`."""
    if parameter.type == "Generator" and original.type().kind() == "GeneratorType":
        return GENERATOR
    if raw.node().mustBeNone() or parameter.type == "Device":
        return None
    if parameter.type == "Tensor":
        return b.wrap(raw)
    if parameter.type == "List[float]" and original.toIValue() is not None:
        return original.toIValue()  # the converted constant is rounded to float32
    if parameter.type in _TENSOR_LISTS:
        return [None if each.raw.node().mustBeNone() else each for each in b.tensors_in(raw)]
    if parameter.type.startswith("List"):
        return int_list(b, raw)
    value = _number(b, raw)
    if parameter.name == "dtype":
        if isinstance(value, Value):
            raise b.refuse("its dtype is chosen at run time", "Pass a constant dtype, or export by tracing")
        return facts.DTYPES_BY_CODE.get(value, value)
    if parameter.type == "bool" and not isinstance(value, Value):
        return bool(value)
    return value


def int_list(b: TorchScriptBuilder, raw: torch.Value) -> Any:
    if raw.node().kind() == "prim::ListConstruct":
        return [_number(b, item) for item in facts.inputs_of(raw.node())]
    value = facts.constant(raw)
    if value is not None:
        return Literal(value.flatten().tolist())
    known = b.wrap(raw)
    return Value(b, raw, Facts(known.dtype or torch.int64, known.shape))


def _number(b: TorchScriptBuilder, raw: torch.Value) -> Any:
    value = facts.constant(raw)
    if isinstance(value, str):
        return value
    if value is not None and value.numel() == 1:
        return value.item()
    return b.wrap(raw)


def as_scalars(b: TorchScriptBuilder, parameters: list[Parameter], arguments: dict[str, object]) -> dict[str, object]:
    """Stock leaves some run-time numbers with shape [1]; lowerings expect rank 0, and int64 integers."""

    def scalar(item: object, is_int: bool) -> object:
        if not isinstance(item, Value):
            return item
        if item.rank != 0:
            item = b.reshape(item, [])
        if is_int:
            item = b.cast(item, torch.int64)
        return Value(b, item.raw, Facts(item.dtype, ()))

    result = dict(arguments)
    for parameter in parameters:
        given = arguments[parameter.name]
        if parameter.type in _NUMBERS:
            result[parameter.name] = scalar(given, parameter.type in ("int", "t"))
        elif isinstance(given, list) and parameter.type not in _TENSOR_LISTS:
            result[parameter.name] = [scalar(item, parameter.type != "List[float]") for item in given]
    return result

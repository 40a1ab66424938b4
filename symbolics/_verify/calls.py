"""The caller's inputs, and how they map to the file's."""

from __future__ import annotations

import copy
import dataclasses
import inspect
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from onnxscript_ops._interface import structure

_MOST_READINGS = 8


@dataclasses.dataclass(frozen=True)
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    named: dict[str, Any]  # every argument, defaults included, in the order of the signature

    def with_tensors(self, copies: Mapping[int, torch.Tensor]) -> Call:
        """A copy, in which each tensor is replaced by the one under its id. A generator goes on drawing."""
        kept = {id(each): each for each in self.generators()}
        return Call(*copy.deepcopy((self.args, self.kwargs, self.named), {**kept, **copies}))

    def generators(self) -> list[torch.Generator]:
        return [each.item for each in structure.leaves(self.named) if isinstance(each.item, torch.Generator)]


def tensors_in(nested: object) -> list[torch.Tensor]:
    return [each.item for each in structure.tensors_in(nested)]


def _values_in(nested: object) -> list[structure.Leaf]:
    """The tensors and numbers, in the exporters' order."""
    return [each for each in structure.leaves(nested) if isinstance(each.item, (torch.Tensor, *structure.NUMBERS))]


def _names_for(leaf: structure.Leaf) -> list[str]:
    """Ours, and the dynamo exporter's."""
    return [leaf.name, "_".join(map(str, leaf.path))]


def parse(model: Any, inputs: Any, shared: Mapping[str, Any] | None) -> list[Call]:
    if isinstance(inputs, list) and not inputs:
        raise ValueError("inputs is empty; pass a tuple of arguments, or a list of such tuples")
    signature = _signature(model)
    return [_call(signature, each, shared or {}) for each in (inputs if isinstance(inputs, list) else [inputs])]


def _signature(model: Any) -> inspect.Signature | None:
    function = getattr(model, "forward", model)
    if hasattr(function, "schema"):  # scripted
        kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
        arguments = [each for each in function.schema.arguments if each.name != "self"]
        return inspect.Signature(
            [
                inspect.Parameter(
                    re.sub(r"\W", "_", each.name),
                    kind,
                    default=each.default_value if each.has_default_value() else empty,
                )
                for each in arguments
            ]
        )
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None


def _call(signature: inspect.Signature | None, given: Any, shared: Mapping[str, Any]) -> Call:
    args = given if isinstance(given, tuple) else (given,)
    readings = [(args, dict(shared))]
    if args and isinstance(args[-1], Mapping):  # keyword arguments, unless the model takes the dict itself
        readings.insert(0, (args[:-1], {**shared, **args[-1]}))
    if signature is None:
        args, kwargs = readings[0]
        return Call(args, kwargs, {"args": args, **kwargs})
    problems = []
    for args, kwargs in readings:
        try:
            bound = signature.bind(*args, **kwargs)
        except TypeError as problem:
            problems.append(f"wrong number of inputs for the model, which takes {signature}: {problem}")
            continue
        bound.apply_defaults()
        named = dict(bound.arguments)
        for each in signature.parameters.values():
            if each.kind is each.VAR_KEYWORD:  # its entries are named by their keywords alone
                named.update(named.pop(each.name))
        return Call(args, kwargs, named)
    raise ValueError(problems[0])


def feeds(call: Call, wanted: Sequence[Any]) -> list[dict[str, Any]]:
    """The ways in which the call's arguments can fill the file's inputs, likeliest first."""
    names = [each.name for each in wanted]
    whole = any(each.type.startswith("seq") for each in wanted)  # a scripted List[Tensor] stays one input
    arguments = [structure.Leaf((name,), value) for name, value in call.named.items()]
    offered = arguments if whole else _values_in(call.named)
    by_name = {name: each.item for each in offered for name in _names_for(each)}
    plain = [name if name in by_name else re.sub(r"\.\d+$", "", name) for name in names]
    if len(set(plain)) == len(plain) and all(name in by_name for name in plain):
        return [{name: by_name[key] for name, key in zip(names, plain)}]

    values = [each.item for each in offered if each.item is not None and _may_be_an_input(each, names)]
    # The dynamo exporter keeps keyword arguments in the order they were passed.
    as_passed = [each.item for each in _values_in((call.args, call.kwargs)) if _may_be_an_input(each, ())]
    found: dict[tuple[int, ...], dict[str, Any]] = {}
    for order in (values, as_passed):
        for chosen in itertools.islice(_fitting(order, list(wanted)), _MOST_READINGS):
            found.setdefault(tuple(map(id, chosen)), dict(zip(names, chosen)))
    if found:
        return list(found.values())
    tensors = [value for value in values if isinstance(value, (torch.Tensor, list))]
    if len(tensors) == len(names):  # let the runtime say what does not fit
        return [dict(zip(names, tensors))]
    raise ValueError(
        f"wrong number of inputs for the file, which takes {len(names)} ({', '.join(names)}): "
        f"the arguments hold {len(tensors)} tensor(s), and no choice among them fits"
    )


def _may_be_an_input(leaf: structure.Leaf, names: Sequence[str]) -> bool:
    """A number in an object is one only under its own name."""
    return isinstance(leaf.item, torch.Tensor) or not leaf.is_in_an_object or leaf.name in names


def _fitting(values: list[Any], wanted: list[Any]) -> Iterator[list[Any]]:
    if not wanted:
        yield []
        return
    for position, value in enumerate(values[: len(values) - len(wanted) + 1]):
        if _fits(value, wanted[0]):
            yield from ([value, *rest] for rest in _fitting(values[position + 1 :], wanted[1:]))


def _fits(value: Any, wanted: Any) -> bool:
    if wanted.type.startswith("seq"):
        return isinstance(value, (list, tuple))
    shape = tuple(value.shape) + (2,) * value.is_complex() if isinstance(value, torch.Tensor) else ()
    is_float = (
        value.is_floating_point() or value.is_complex() if isinstance(value, torch.Tensor) else isinstance(value, float)
    )
    return (
        is_float == ("float" in wanted.type or "double" in wanted.type)
        and len(shape) == len(wanted.shape)
        and all(size == own for size, own in zip(wanted.shape, shape) if isinstance(size, int))
    )

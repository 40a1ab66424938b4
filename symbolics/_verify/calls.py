"""The caller's inputs, and how they map to the file's."""

from __future__ import annotations

import dataclasses
import inspect
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

_MOST_READINGS = 8


@dataclasses.dataclass(frozen=True)
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    named: dict[str, Any]  # every argument, defaults included, in the order of the signature


def leaves(name: str, nested: Any) -> Iterator[tuple[str, Any]]:
    """The tensors and numbers in a nested value, in the exporters' order and with dynamo's names."""
    if dataclasses.is_dataclass(nested) and not isinstance(nested, (type, Mapping)):
        nested = {field.name: getattr(nested, field.name) for field in dataclasses.fields(nested)}
    if isinstance(nested, (Mapping, list, tuple)):
        for key, item in nested.items() if isinstance(nested, Mapping) else enumerate(nested):
            yield from leaves(f"{name}_{key}", item)
    elif isinstance(nested, (torch.Tensor, bool, int, float)):
        yield name, nested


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
        return Call(args, kwargs, dict(bound.arguments))
    raise ValueError(problems[0])


def feeds(call: Call, wanted: Sequence[Any]) -> list[dict[str, Any]]:
    """The ways in which the call's arguments can fill the file's inputs, likeliest first."""
    names = [each.name for each in wanted]
    whole = any(each.type.startswith("seq") for each in wanted)  # a scripted List[Tensor] stays one input
    offered = [
        leaf for name, value in call.named.items() for leaf in ([(name, value)] if whole else leaves(name, value))
    ]
    by_name = dict(offered)
    plain = [re.sub(r"\.\d+$", "", name) for name in names]
    if len(set(plain)) == len(plain) and all(name in by_name for name in plain):
        return [{name: by_name[key] for name, key in zip(names, plain)}]

    values = [value for _, value in offered if value is not None]
    # The dynamo exporter keeps keyword arguments in the order they were passed.
    as_passed = [value for _, value in leaves("", (call.args, call.kwargs))]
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

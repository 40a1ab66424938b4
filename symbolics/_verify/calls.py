"""The caller's inputs, as calls of the model."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch

from onnxscript_ops._interface import structure

Arguments = dict[str, object]  # by the names of the model's parameters


@dataclasses.dataclass(frozen=True)
class Call:
    passed: Arguments  # in the caller's order
    positional_count: int
    in_signature: Arguments  # the same with the defaults, in the order of the signature
    replaced: Mapping[structure.Path, object] = dataclasses.field(default_factory=dict)

    def with_values(self, values: Mapping[structure.Path, object]) -> Call:
        return dataclasses.replace(self, replaced={**self.replaced, **values})

    def leaves(self, arguments: Arguments | None = None) -> list[structure.Leaf]:
        """In the order of the signature, unless other `arguments` are given."""
        if arguments is None:
            arguments = self.in_signature
        found = structure.leaves(arguments)
        return [leaf._replace(item=self.replaced.get(leaf.path, leaf.item)) for leaf in found]

    def tensors(self) -> list[torch.Tensor]:
        return [leaf.item for leaf in self.leaves() if isinstance(leaf.item, torch.Tensor)]

    def generators(self) -> list[torch.Generator]:
        return [leaf.item for leaf in self.leaves() if isinstance(leaf.item, torch.Generator)]

    @contextlib.contextmanager
    def lent(self) -> Iterator[Arguments]:
        """The arguments for one run, with copies of their tensors. All that the run does to them is taken back."""
        copies = {id(tensor): tensor.detach().clone() for tensor in self.tensors()}
        values = {leaf.path: copies[id(leaf.item)] for leaf in self.leaves() if id(leaf.item) in copies}
        loan = structure.Loan()
        try:
            yield loan.filled(self.passed, {**self.replaced, **values})
        finally:
            loan.take_back()

    def split(self, arguments: Arguments) -> tuple[list[object], Arguments]:
        """Into positional and keyword arguments."""
        names = list(arguments)
        count = self.positional_count
        return [arguments[name] for name in names[:count]], {name: arguments[name] for name in names[count:]}


def with_tensors_for_arrays(given: object) -> object:
    """The arguments with a tensor in place of each numeric numpy array."""

    def converted(leaf: structure.Leaf) -> object:
        is_an_array = isinstance(leaf.item, (np.ndarray, np.generic)) and leaf.item.dtype.kind in "biufc"
        if not is_an_array:
            return leaf.item
        return torch.from_numpy(np.array(leaf.item))

    has_arrays = any(converted(leaf) is not leaf.item for leaf in structure.outer_leaves(given))
    if not has_arrays:
        return given
    return structure.with_outer_leaves(given, converted)


def parse(model: object, all_inputs: Sequence[object], shared: Mapping[str, object]) -> list[Call]:
    signature = _signature(model)
    keywords = {name: with_tensors_for_arrays(each) for name, each in shared.items()}
    return [_call(signature, with_tensors_for_arrays(given), keywords) for given in all_inputs]


def _signature(model: object) -> inspect.Signature:
    function = getattr(model, "forward", model)
    if hasattr(function, "schema"):
        return _signature_of_a_script(function.schema)
    try:
        return inspect.signature(function)  # type: ignore[arg-type]
    except (TypeError, ValueError):  # written in C++
        return inspect.signature(lambda *args, **kwargs: None)


def _signature_of_a_script(schema: torch.FunctionSchema) -> inspect.Signature:
    parameters = []
    for argument in schema.arguments:
        if argument.name == "self":
            continue
        name = re.sub(r"\W", "_", argument.name)
        default = argument.default_value if argument.has_default_value() else inspect.Parameter.empty
        parameters.append(inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default))
    return inspect.Signature(parameters)


def _call(signature: inspect.Signature, given: object, shared: Arguments) -> Call:
    """One item of `inputs`, as a call of the model."""
    args = given if isinstance(given, tuple) else (given,)
    readings = [(args, shared)]
    if args and isinstance(args[-1], Mapping):  # keyword arguments, unless the model takes the dict itself
        readings.insert(0, (args[:-1], {**shared, **args[-1]}))
    problems = []
    for args, kwargs in readings:
        try:
            signature.bind(*args, **kwargs)
        except TypeError as problem:
            problems.append(problem)
        else:
            return _bound(signature, args, kwargs)
    parameters = ", ".join(signature.parameters)
    raise ValueError(f"wrong number of inputs for the model, which takes ({parameters}): {problems[0]}")


def _bound(signature: inspect.Signature, args: Sequence[object], kwargs: Arguments) -> Call:
    """Name each argument, and put them in the order of the signature."""
    names: list[str] = []  # of all that could be passed without a keyword, and then of the others
    for parameter in signature.parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            names += [f"{parameter.name}.{place}" for place in range(len(args) - len(names))]
        elif parameter.kind is not parameter.VAR_KEYWORD:
            names.append(parameter.name)
    passed = {**dict(zip(names, args)), **kwargs}
    in_signature = {name: passed[name] if name in passed else signature.parameters[name].default for name in names}
    return Call(passed, len(args), {**in_signature, **passed})

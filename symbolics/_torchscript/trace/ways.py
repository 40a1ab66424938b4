"""The ways in which a trace can call a model.

The exporter passes every argument by position, adds the defaults that the caller has left out, and makes a tensor of
each number. Where that works, the file keeps those inputs. Otherwise the model is called as the user has written it.
"""

from __future__ import annotations

import contextlib
import enum
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from onnxscript_ops._interface import Export, Host, PackedCall, aten, structure

from ..._capture.repeats import are_close, copies_of, results_of_a_rehearsal
from ..graph import facts


class Way(enum.Enum):
    STOCKS = enum.auto()
    AS_CALLED = enum.auto()  # the numbers that the caller has passed are still inputs
    WITH_CONSTANTS = enum.auto()


class Mistraced(Exception):
    """The trace has other results than the user's own call."""


class UsersCall:
    """`given` are the exporter's arguments."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        self.model: torch.nn.Module = given["model"]
        self.input_names: Sequence[str] = given.get("input_names") or ()
        self.output_names: Sequence[str] = given.get("output_names") or ()
        self._signature = inspect.signature(self.model.forward)
        self.args, self.kwargs = self._split(given["args"])
        later = list(self._signature.parameters.values())[len(self.args) :]
        left_out = [each.default for each in later if each.name not in self.kwargs]
        self.leaves_out_numbers = bool(_numbers_in(left_out))

    @staticmethod
    def can_be_made(model: object) -> bool:
        """Before torch 2.0, a hook cannot pass keywords."""
        is_python = isinstance(model, torch.nn.Module) and not isinstance(model, torch.jit.ScriptModule)
        return is_python and aten.torch_version() >= (2, 0)

    def first_way(self) -> Way:
        has_objects = not facts.is_traceable((self.args, self.kwargs))
        # The exporter silently drops a keyword that goes to `**kwargs`.
        would_lose_keywords = not self.kwargs.keys() <= self._signature.parameters.keys()
        if has_objects or would_lose_keywords:
            return Way.AS_CALLED
        return Way.STOCKS

    def way_after(self, failed: Way, has_failed_to_trace: bool) -> Way | None:
        """The next way to pass the arguments that could make a difference, if any."""
        numbers = _numbers_in((self.args, self.kwargs))
        has_flags = any(isinstance(each, bool) for each in numbers)
        if failed is Way.STOCKS and (has_failed_to_trace or has_flags or self.leaves_out_numbers):
            return Way.AS_CALLED
        has_number_inputs = not all(isinstance(each, bool) for each in numbers)
        are_named = len(self.input_names) > len(structure.tensors_in((self.args, self.kwargs)))
        if failed is not Way.WITH_CONSTANTS and has_number_inputs and not are_named:
            return Way.WITH_CONSTANTS
        return None

    def eager_results(self, export: Export) -> list[torch.Tensor] | None:
        args, kwargs = structure.map_tensors(lambda tensor: tensor.detach().clone(), (self.args, self.kwargs))
        return results_of_a_rehearsal(self.model, export.generators, lambda: self.model(*args, **kwargs))

    def _split(self, given: object) -> tuple[tuple, dict[str, object]]:
        """A dict at the end holds keywords, which are put in the order of the signature."""
        if isinstance(given, tuple):
            args = tuple(given)
        else:
            args = (given,)
        if not args or not isinstance(args[-1], dict):
            return args, {}
        try:
            self._signature.bind(*args[:-1], **args[-1])
        except TypeError:
            return args, {}
        named = {name: args[-1][name] for name in self._signature.parameters if name in args[-1]}
        return args[:-1], {**named, **args[-1]}


class TracedCall:
    """The exporter passes `inputs`, a flat tuple, and the model gets the user's own call."""

    def __init__(self, users: UsersCall, way: Way, export: Export, host: Host) -> None:
        self._users = users
        self._call = PackedCall(users.model, users.args, users.kwargs, export, host)
        leaves = self._call.flat_arguments()
        stocks = [each for each in leaves if isinstance(each.item, (torch.Tensor, *structure.NUMBERS))]
        constants = structure.NUMBERS if way is Way.WITH_CONSTANTS else bool
        self._leaves = [each for each in stocks if not isinstance(each.item, constants)]
        self.inputs = tuple(each.item for each in self._leaves)
        names = users.input_names
        if len(names) > len(self._leaves):  # so they count the flags too
            names = [name for name, each in zip(names, stocks) if not isinstance(each.item, constants)]
        has_own_names = any(self._call.packs.values()) or bool(users.kwargs)
        if has_own_names:
            self.input_names = self._call.input_names(self._leaves, names)
        else:
            self.input_names = list(names)
        self.output_names = self._call.output_names

    def unpacked(self) -> contextlib.AbstractContextManager[None]:
        paths = [each.path for each in self._leaves]
        return self._call.unpacked(lambda args, _: dict(zip(paths, args)), self._users.output_names)


def require_results(traced: object, expected: Sequence[torch.Tensor] | None) -> None:
    if expected is not None and not are_close(expected, copies_of(traced)):
        raise Mistraced


def _numbers_in(root: object) -> list[object]:
    return [each.item for each in structure.outer_leaves(root) if isinstance(each.item, structure.NUMBERS)]

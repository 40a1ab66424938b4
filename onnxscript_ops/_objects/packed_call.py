"""A call of a model that an exporter can make: tensors stand for its objects, and its result is a flat tuple."""

from __future__ import annotations

import contextlib
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from .._core.errors import UnsupportedError
from .._core.export import Export, Host, SizeCheck
from .._core.questions import StandIn
from . import structure
from .counters import Counter, counter_for, is_a_counter
from .step import OUTPUT, Change, Step
from .structure import Leaf, Loan, Path

# From the exporter's positional and keyword arguments, gives the value for each path.
ReadInputs = Callable[[tuple, dict], Mapping[Path, Any]]


def name_arguments(model: torch.nn.Module, args: Sequence[object], kwargs: Mapping[str, object]) -> dict[str, object]:
    parameters = inspect.signature(model.forward).parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    names += [f"args.{place}" for place in range(len(args) - len(names))]
    return {**dict(zip(names, args)), **kwargs}


def holds_objects(root: object) -> bool:
    return any(structure.is_object(each.item) for each in structure.outer_leaves(root))


def holds_numbers(results: object) -> bool:
    """As `logits, 0` does, which neither exporter takes."""
    return any(type(each.item) in structure.NUMBERS for each in structure.outer_leaves(results))


def runs_eagerly(
    model: torch.nn.Module, args: Sequence[object], kwargs: Mapping[str, object], export: Export, host: Host
) -> bool:
    return eager_results(model, args, kwargs, export, host) is not None


def eager_results(
    model: torch.nn.Module, args: Sequence[object], kwargs: Mapping[str, object], export: Export, host: Host
) -> list[torch.Tensor] | None:
    """Of the model on copies of the arguments, outside the exporter. None if it fails."""
    loan = Loan()
    given = (list(args), dict(kwargs))
    try:
        own_args, own_kwargs = loan.filled(
            given, {each.path: each.item.clone() for each in structure.tensors_in(given)}
        )
        return host.rehearse(model, export, lambda: model(*own_args, **own_kwargs))
    finally:
        loan.take_back()


class PackedCall:
    def __init__(
        self, model: torch.nn.Module, args: Sequence[object], kwargs: Mapping[str, object], export: Export, host: Host
    ) -> None:
        self._model = model
        self._export = export
        self._loan = Loan()
        self.arguments = name_arguments(model, args, kwargs)
        self._positional = list(self.arguments)[: len(args)]
        self._counters: list[Counter] = []
        self._numbers: frozenset[Path] = frozenset()  # the outputs that eager PyTorch gives as no tensors
        self._step: Step | None = None
        self._output_paths: list[Path] | None = None
        self.output_names: list[str] = []  # filled during the capture, which is before an exporter reads it
        export.generators = [each.item for each in structure.leaves(self.arguments) if _is_generator(each.item)]
        if holds_objects(self.arguments) or export.returns_objects:
            host.rehearse(model, export, self._rehearse)
        # For each object's path, what stands for it.
        self.packs = self._packs()

    def split(self, arguments: Mapping[str, object]) -> tuple[tuple, dict[str, object]]:
        """Into positional and keyword arguments."""
        keywords = {name: each for name, each in arguments.items() if name not in self._positional}
        return tuple(arguments[name] for name in self._positional), keywords

    def flat_arguments(self) -> list[Leaf]:
        """As an exporter sees them."""
        return [each for leaf in structure.outer_leaves(self.arguments) for each in self.packs.get(leaf.path, [leaf])]

    def input_names(self, inputs: Sequence[Leaf], given: Sequence[str]) -> list[str]:
        """The user's names go to the inputs that the user knows of."""
        counters = {each.path for each in self._counters}
        chosen = dict(zip((each.path for each in inputs if each.path not in counters), given))
        return [chosen.get(each.path, each.name) for each in inputs]

    @contextlib.contextmanager
    def unpacked(self, read_inputs: ReadInputs, output_names: Sequence[str]) -> Iterator[None]:
        """Meanwhile the model takes the exporter's arguments. Its own hooks, and `forward`, see the caller's."""

        def before(_: object, args: tuple, kwargs: dict) -> tuple[tuple, dict] | None:
            if self._is_nested():
                return None
            return self._unpack(read_inputs(args, kwargs))

        def after(_: object, args: object, results: object) -> object:
            if self._is_nested():
                return results
            return self._pack(results, output_names)

        with contextlib.ExitStack() as undo:
            undo.callback(self._loan.take_back)
            undo.callback(self._model.register_forward_pre_hook(before, prepend=True, with_kwargs=True).remove)
            undo.callback(self._model.register_forward_hook(after).remove)
            yield

    def _is_nested(self) -> bool:
        """Whether the model has called itself. A count of the calls would go wrong with each one that fails."""
        frames = [frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "_call_impl"]
        return sum(frame.f_locals.get("self") is self._model for frame in frames) > 1

    def _rehearse(self) -> None:
        """Learns from one eager call which numbers change."""
        tensors = {each.path: each.item for each in structure.tensors_in(self.arguments)}
        try:
            arguments = self._loan.filled(self.arguments, {path: _own_copy(each) for path, each in tensors.items()})
            step = Step(arguments)
            args, kwargs = self.split(arguments)
            results = self._model(*args, **kwargs)
            outputs = step.outputs(results)
            changes = step.changes(results)
        finally:
            self._loan.take_back()
        self._numbers = frozenset(each.path for each in outputs if not isinstance(each.item, torch.Tensor))
        settings = self._export.settings
        can_guard = self._export.will_finish and settings.strict and (not settings.runtime or settings.runtime.can_fail)
        if can_guard:
            before = {path: each.shape for path, each in tensors.items()}
        else:
            before = {}
        after = {each.path: each.item.shape for each in outputs if isinstance(each.item, torch.Tensor)}
        numbers = filter(is_a_counter, changes)
        self._counters = [counter_for(each, before, after, settings.widest_float) for each in numbers]

    def _packs(self) -> dict[Path, list[Leaf]]:
        # A tensor that is in two places now need not be at the next step, so each place gets its own.
        inputs = [each._replace(item=each.item.detach()) for each in structure.tensors_in(self.arguments)]
        inputs += [Leaf(each.path, each.example, True) for each in self._counters if each.tensor is None]
        objects = [each.path for each in structure.outer_leaves(self.arguments) if structure.is_object(each.item)]
        return {path: [each for each in inputs if each.path[: len(path)] == path] for path in objects}

    def _unpack(self, inputs: Mapping[Path, Any]) -> tuple[tuple, dict]:
        """From the file's inputs to the arguments as the user gave them."""
        self._loan.take_back()  # after a run that has failed
        values = dict(inputs)
        for leaf in (each for pack in self.packs.values() for each in pack):
            values[leaf.path] = _own_copy(inputs[leaf.path])  # a model may write to its cache
        for counter in self._counters:
            if counter.tensor is None:
                values[counter.path] = inputs[counter.path].item()
            else:
                values[counter.path] = inputs[counter.tensor].size(counter.dim)
        arguments = self._loan.filled(self.arguments, values)
        self._step = Step(arguments, self._numbers)
        return self.split(arguments)

    def _pack(self, results: object, given_names: Sequence[str]) -> object:
        """From the model's results to the file's outputs, which include what it has changed in its arguments."""
        assert self._step is not None
        outputs = self._step.outputs(results)
        changes = self._step.changes(results)
        self._step = None
        self._loan.take_back()
        if not any(each.is_in_an_object for each in outputs) and not self._export.returns_objects:
            self.output_names[:] = given_names
            return results
        self._refuse_frozen_values(changes)
        values = {each.path: each.item for each in outputs}
        kept = [each for each in outputs if is_an_output(each, self._numbers)]
        # The counters that are inputs come after those, and last the ones that only the file's checks need.
        counters = sorted(self._counters, key=lambda each: each.tensor is not None)
        paths = [*(each.path for each in kept), *((OUTPUT, *each.path) for each in counters)]
        self._note_outputs(paths, given_names)
        numbers = [_as_tensor(values[(OUTPUT, *each.path)], each.example.dtype) for each in counters]
        return *(_as_tensor(each.item) for each in kept), *numbers

    def _refuse_frozen_values(self, changes: Sequence[Change]) -> None:
        counters = {each.path for each in self._counters}
        for change in changes:
            if change.path not in counters and (change.is_in_place or type(change.before) in structure.NUMBERS):
                raise UnsupportedError(
                    f"{type(self._model).__name__} cannot be exported: it changes `{structure.name_of(change.path)}`, "
                    "of which a file would hold only the example's value. Keep that value in a tensor."
                )

    def _note_outputs(self, paths: list[Path], given_names: Sequence[str]) -> None:
        """Name the outputs, which must be the same on every path."""
        if self._output_paths not in (None, paths):
            raise UnsupportedError("the model gives other results there than for the example")
        self._output_paths = paths
        names = [structure.name_of(path) for path in paths]
        self.output_names[:] = [*given_names, *names[len(given_names) :]]
        given = {(OUTPUT, *leaf.path): leaf.item for pack in self.packs.values() for leaf in pack}
        self._export.handed_on = [(given[path], position) for position, path in enumerate(paths) if path in given]
        self._export.size_checks = [
            SizeCheck(structure.name_of(each.path), paths.index((OUTPUT, *each.tensor)), each.dim)
            for each in self._counters
            if each.tensor is not None
        ]


def is_an_output(leaf: Leaf, numbers: frozenset[Path] = frozenset()) -> bool:
    """A number in an object only describes it. One that the model returns by itself is a result."""
    if leaf.is_in_an_object:
        return isinstance(leaf.item, torch.Tensor) and leaf.path not in numbers
    return isinstance(leaf.item, (torch.Tensor, *structure.NUMBERS, *structure.SYMBOLIC))


def _own_copy(tensor: torch.Tensor) -> torch.Tensor:
    """One that is made in inference mode would not count the writes to it."""
    if not torch.is_inference_mode_enabled():
        return tensor.clone()
    with torch.inference_mode(False):
        return tensor.clone()


def _is_generator(item: object) -> bool:
    return isinstance(item, torch.Generator)


def _as_tensor(item: Any, dtype: torch.dtype | None = None) -> torch.Tensor:
    """A result that is a tensor or any kind of number, as a tensor."""
    if isinstance(item, torch.Tensor):
        if dtype is None:
            return item
        return item.to(dtype)
    if dtype is None and isinstance(item, (bool, torch.SymBool)):
        dtype = torch.bool
    elif dtype is None and isinstance(item, (int, torch.SymInt)):
        dtype = torch.int64
    if type(item) in structure.NUMBERS:
        return torch.tensor(item, dtype=dtype)
    if issubclass(type(item), StandIn):  # which the tracer follows through arithmetic
        return torch.ones((), dtype=dtype) * item
    return torch.scalar_tensor(item, dtype=dtype)

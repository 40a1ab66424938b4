"""Refusing a model whose calls follow one another otherwise than a file's runs do.

A file keeps nothing from one run to the next, and draws afresh on each. So the model is called eagerly three times:

    first     as it was handed to us, on one input
    other     as it was handed to us, on another input, with the generators where `first` has left them
    again     after `other`, on the input of `first`, and with its noise

If `other` draws from a generator in the same state as `first`, the model seeds itself. If `again` differs from `first`,
it keeps state. Writing the same values again does not show, and nor does a table that is filled on first use.
A model that takes Python's random numbers is also called with the lowest and the highest of those.
"""

from __future__ import annotations

import contextlib
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch

from onnxscript_ops._interface import (
    Export,
    Subject,
    default_generators,
    leaves,
    seeding_refusal,
    state_refusal,
    where_operators_fail,
    without_compiling,
    written_tensors,
)

from .changes import Snapshot
from .plans import Change
from .quiet import unheard
from .signs import Signs, pythons_generators
from .stack import current_stack
from .state import State

_NAMES_SHOWN = 3
_TWISTER_WORDS = 624
_EXTREME_WORDS = 1, 0x12DD9BB3  # for which `random.random()` gives 0.001, and nearly 1
_ROUNDING = 1e-5  # of the largest element. Normalizing a weight once more may change its last bits.


class Repeats:
    """`states` can put the model back, and the first of them as it was handed to us."""

    def __init__(self, subject: Subject, states: Sequence[State], signs: Signs, export: Export) -> None:
        self._subject = subject
        self._states = states
        self._signs = signs
        self._export = export

    def check(self, input_for: Change) -> None:
        """On the inputs of one path. A model that cannot run eagerly gives no evidence."""
        self._states[0].restore()
        eager = _Eager(self._states, State(self._subject.arguments))
        try:
            with unheard(), torch.no_grad():
                refusal = self._refusal(eager, input_for)
        finally:
            eager.rewind()
        if refusal:
            self._export.refuse_if_strict(refusal)

    def fails(self, input_for: Change) -> bool:
        """Whether the model raises on these inputs, from its first state."""
        self._states[0].restore()
        call = self._subject.call_on(lambda tensor: input_for(tensor).detach().clone())
        with unheard(), torch.no_grad():
            return not _Eager(self._states, State(())).runs(call)

    def results(self, refill: Change = torch.clone) -> list[torch.Tensor] | None:
        """Of an eager call on the example, from the model's first state. None if it fails."""
        self._states[0].restore()
        eager = _Eager(self._states, State(self._subject.arguments))
        call = self._subject.call_on(lambda tensor: refill(tensor.detach()))
        with unheard(), torch.no_grad():
            return eager.results if eager.runs(call) else None

    def _refusal(self, eager: _Eager, input_for: Change) -> str:
        """Why the model cannot be exported, if it repeats its noise or remembers an earlier call. Otherwise empty."""
        call = self._first_that_runs(eager, input_for, (like_an_image, torch.clone))
        if call is None:
            return ""
        first = eager.results
        first_draws = eager.draws
        self._states[0].restore_objects()
        if self._first_that_runs(eager, input_for, (unlike_the_example, torch.clone)) is None:
            return ""
        repeated = [where for state, where in eager.draws.items() if state in first_draws]
        if repeated:
            return seeding_refusal(repeated[0])
        if not self._signs.of_state:
            return ""
        eager.rewind()
        generators_before = pythons_generators()
        if not (eager.runs(call()) and are_close(first, eager.results)):
            return self._describe_state(eager, call)
        if generators_before == pythons_generators():
            return ""
        for word in _EXTREME_WORDS:  # `if random.random() < p` may have gone the same way by chance
            eager.rewind()
            _fill_pythons_generators(word)
            if eager.runs(call()) and not are_close(first, eager.results):
                return self._pythons_numbers_refusal()
        return ""

    def _first_that_runs(
        self, eager: _Eager, input_for: Change, refills: Iterable[Change]
    ) -> Callable[[], Callable[[], object]] | None:
        """An example of zeros would hide the state, but the model may reject other values."""
        for refill in refills:

            def call(refill: Change = refill) -> Callable[[], object]:
                return self._subject.call_on(lambda tensor: refill(input_for(tensor).detach()))

            if eager.runs(call()):
                return call
            self._states[0].restore_objects()
        return None

    def _describe_state(self, eager: _Eager, call: Callable[[], Callable[[], object]]) -> str:
        """The refusal, with the names of what a call changes and the line that does it."""
        self._states[0].restore()
        generators_before = pythons_generators()
        snapshot = Snapshot(self._subject.model)
        eager.runs(call())
        changes = snapshot.changes()
        if not changes and generators_before != pythons_generators():
            return self._pythons_numbers_refusal()
        self._states[0].restore()
        if changes:
            where = snapshot.line_that_changes(changes[0].path, lambda: eager.runs(call()))
        else:
            where = ""
        names = [f"`{each.name}`" for each in changes[:_NAMES_SHOWN]]
        if len(changes) > _NAMES_SHOWN:
            names.append("more")
        return state_refusal(", ".join(names) or "its own state", where or type(self._subject.model).__name__)

    def _pythons_numbers_refusal(self) -> str:
        return (
            f"{type(self._subject.model).__name__} cannot be exported: its result hangs on Python's or NumPy's "
            "random numbers, of which a file would hold only the example's. Draw with torch.rand or its like."
        )


def _fill_pythons_generators(word: int) -> None:
    """Both are Mersenne Twisters, whose next few hundred numbers are then all the same."""
    words = (word,) * _TWISTER_WORDS
    position = 0
    random.setstate((random.Random.VERSION, (*words, position), None))
    np.random.set_state(("MT19937", np.array(words, np.uint32), position, 0, 0.0))  # with no normal in store


def results_of_a_rehearsal(
    model: torch.nn.Module, generators: Sequence[object], call: Callable[[], object]
) -> list[torch.Tensor] | None:
    """Of an eager call that leaves no trace. None if it fails."""
    state = State((model, generators))
    eager = _Eager([state], State(()))
    try:
        with unheard(), torch.no_grad():
            return eager.results if eager.runs(call) else None
    finally:
        state.restore()


class _Eager(torch.overrides.TorchFunctionMode):
    """Calls the model, and notes the state of the generator at each draw."""

    def __init__(self, states: Sequence[State], arguments: State) -> None:
        super().__init__()
        self._states = [*states, arguments]
        self._arguments = arguments
        self._at_first: dict[torch.Generator, torch.Tensor] = {}
        self.draws: dict[bytes, str] = {}  # of the last call, each with its place
        self.results: list[torch.Tensor] = []

    def runs(self, call: Callable[[], object]) -> bool:
        """Stacks end at this frame."""
        self.draws = {}
        self._arguments.restore_objects()  # a change to those is no hidden state
        with contextlib.suppress(Exception, SystemExit):
            with without_compiling(), where_operators_fail(), self:
                results = call()
            self.results = copies_of(results)
            return True
        return False

    def rewind(self) -> None:
        for generator, state in self._at_first.items():
            generator.set_state(state)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        for tensor in written_tensors(getattr(func, "__name__", ""), args, kwargs):
            for each in self._states:
                each.before_write(tensor)
        given = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Generator)]
        before = {generator: generator.get_state() for generator in given or default_generators()}
        self._at_first = {**before, **self._at_first}
        result = func(*args, **kwargs)
        for generator, state in before.items():
            if not torch.equal(state, generator.get_state()):
                self.draws[state.numpy().tobytes()] = current_stack(_Eager.runs.__code__).where
        return result


def copies_of(results: object) -> list[torch.Tensor]:
    """Copies, since a result may be the state itself."""
    items = (each.item for each in leaves(results))
    tensors = [torch.as_tensor(each) for each in items if isinstance(each, (torch.Tensor, int, float))]
    return [each.coalesce().values().clone() if each.is_sparse else each.clone() for each in tensors]


def are_close(first: Sequence[torch.Tensor], second: Sequence[torch.Tensor]) -> bool:
    if [(each.shape, each.dtype) for each in first] != [(each.shape, each.dtype) for each in second]:
        return False
    return all(_is_close(one, other) for one, other in zip(first, second) if not one.is_meta and one.numel())


def _is_close(one: torch.Tensor, other: torch.Tensor) -> bool:
    if not one.is_floating_point() and not one.is_complex():
        return torch.equal(one, other)
    rounding = max(_ROUNDING, 4 * torch.finfo(one.dtype).eps)
    wide = torch.promote_types(one.dtype, torch.float32)
    one = one.to(wide)
    other = other.to(wide)
    scale = one.abs().nan_to_num(0, 0).max().item()
    return torch.allclose(one, other, rtol=0, atol=rounding * scale, equal_nan=True)


def like_an_image(tensor: torch.Tensor) -> torch.Tensor:
    """Values that nearly every model takes."""
    if not tensor.is_floating_point():
        return tensor.clone()
    return torch.rand(tensor.shape, generator=torch.Generator().manual_seed(0), device="cpu").to(tensor)


def unlike_the_example(tensor: torch.Tensor) -> torch.Tensor:
    if not tensor.is_floating_point():
        return tensor.flip(list(range(tensor.dim())))
    return 4 * torch.randn(tensor.shape, generator=torch.Generator().manual_seed(1), device="cpu").to(tensor)

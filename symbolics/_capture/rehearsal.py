"""Seeing that a check in one layer is a check in the next too, without the exporter and without computing for each.

A real run has shown that a line only raises. Elsewhere a flag may switch it off, or a handler absorb it.

The model runs eagerly once along a path, and the result of each torch call is put on a tape. To reach a question
after that, only its Python runs, and each call gets its result from the tape. Unless the same line then raises, a real
run decides.
"""

from __future__ import annotations

import contextlib
import functools
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch

from onnxscript_ops._interface import TRUTHS, written_tensors

from .run import Abandoned, Run
from .stack import Line, current_stack, is_raised_by_the_model, line_of

_Tape = list[tuple[object, object]]  # each function, and its result


class Rehearsal:
    """`prepare` puts the model in its first state, and gives a function that calls it on the inputs of `run`."""

    def __init__(self, run: Run, prepare: Callable[[], Callable[[], object]]) -> None:
        self.run = run
        self._prepare = prepare
        self._numbers: dict[Hashable, list[int]] = {}  # of the run's questions on data, by their lines
        for number, question in enumerate(run.questions):
            if question.is_on_data:
                self._numbers.setdefault(question.stack.users_lines, []).append(number)

    def line_of_raise(self, number: int) -> Line | None:
        """Where the model raises as soon as this question gets the other answer, if it does."""
        if self._tape is None:
            return None
        player = _Player(self.run, self._numbers, self._tape, number)
        try:
            self._play(player)
        except Abandoned:
            return None
        except (Exception, SystemExit) as error:
            askers = self.run.questions[number].stack.codes
            if player.has_turned and is_raised_by_the_model(error, askers):
                return line_of(error)
        return None

    @functools.cached_property
    def _tape(self) -> _Tape | None:
        """None if eager PyTorch asks other questions than the exporter's run, as where it compares plain numbers."""
        player = _Player(self.run, self._numbers, [], None)
        with contextlib.suppress(Exception, SystemExit):  # the path may end in a check
            self._play(player)
        is_the_same = all(player.asked[lines] == len(numbers) for lines, numbers in self._numbers.items())
        return player.tape if is_the_same else None

    def _play(self, player: _Player) -> None:
        """Stacks end at this frame."""
        model = self._prepare()
        with torch.no_grad(), player:
            model()


class _Player(torch.overrides.TorchFunctionMode):
    """Fills the tape, or plays it as far as the question numbered `turn`."""

    def __init__(self, run: Run, numbers: Mapping[Hashable, Sequence[int]], tape: _Tape, turn: int | None) -> None:
        super().__init__()
        self._run = run
        self._numbers = numbers
        self._turn = turn
        self.tape = tape
        self._playing = iter(tape)
        self.asked: Counter[Hashable] = Counter()
        self.has_turned = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        written = written_tensors(name, args, kwargs)
        if self.has_turned:  # only a message may be left to make
            if func in TRUTHS or written:
                raise Abandoned
            return func(*args, **kwargs)
        is_truth = func in TRUTHS or (name == "item" and args[0].dtype == torch.bool)
        if is_truth and (answer := self._answer()) is not None:
            return answer
        if self._turn is not None:
            taped, result = next(self._playing, (None, None))
            if taped != func:
                raise Abandoned
            return result
        for tensor in written:
            self._run.before_write(tensor)
        result = func(*args, **kwargs)
        self.tape.append((func, result))
        return result

    def _answer(self) -> bool | None:
        """The captured run's answer at this place, or its opposite for the question on trial. None if it has none."""
        lines = current_stack(Rehearsal._play.__code__).users_lines
        numbers = self._numbers.get(lines, ())
        count = self.asked[lines]
        self.asked[lines] += 1
        if count >= len(numbers):
            return None
        self.has_turned = numbers[count] == self._turn
        return self._run.questions[numbers[count]].answer != self.has_turned

"""What one run of the model is to do: the sizes that it gets, and the answers to its questions."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from onnxscript_ops._interface import OnSizes, Sizes

from .sizes import Answer
from .stack import Line, Stack

Change = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class Question:
    stack: Stack
    answer: bool
    is_open: bool = False  # whether some input gets the other answer, after the same ones so far
    is_on_data: bool = False
    is_an_operators: bool = False  # and not the model's own
    on_sizes: OnSizes | None = None
    other_sizes: Sequence[Sizes] = ()  # that do
    test: Hashable = field(default_factory=object)  # equal in two runs that ask the same of the same inputs

    @property
    def is_on_sizes(self) -> bool:
        return self.on_sizes is not None

    @property
    def is_on_constants(self) -> bool:
        return not self.is_on_data and not self.is_on_sizes

    @property
    def needs_an_empty_input(self) -> bool:
        """For the other answer."""
        return all(0 in sizes.values() for sizes in self.other_sizes)

    def answered_otherwise(self) -> Question:
        return dataclasses.replace(self, answer=not self.answer)


def answers_by_place(questions: Iterable[Question]) -> dict[Stack, list[bool]]:
    """Those to the open ones, as `Plan.later_answers` takes them."""
    answers: dict[Stack, list[bool]] = {}
    for question in questions:
        if question.is_open:
            answers.setdefault(question.stack, []).append(question.answer)
    return answers


def answers_on_sizes(questions: Iterable[Question]) -> list[Answer]:
    """Those to the open ones."""
    return [Answer(each.on_sizes, each.answer) for each in questions if each.is_open and each.on_sizes]


@dataclass(frozen=True)
class Plan:
    sizes: Sizes
    questions: Sequence[Question] = ()  # the first that the run will meet, with their answers
    forces_sizes: bool = False  # whether `sizes` would give another answer to one of those
    refill: Change | None = None  # gives the inputs other values
    later_answers: Mapping[Stack, Sequence[bool]] = field(default_factory=dict)  # to the open questions at a place
    favoured_answers: Mapping[Stack, bool] = field(default_factory=dict)  # to those on data, after the later answers
    watched_switches: Collection[int] = ()  # by their order, of the open questions at the places with favoured answers
    changes: Mapping[tuple[Line, ...], Change] = field(default_factory=dict)  # to the numbers that are lost there
    compared_questions: Collection[int] = ()  # whose conditions may be computed otherwise than in the planned run
    meets_only_checks: bool = False
    is_trial: bool = False
    lengthens_loops: bool = False
    repeats_the_example: bool = False

"""Operators that ask about a size which comes from the data, as `x[mask].cummax(0)` asks whether it is 0.

torch.export has no answer, and fails. We take the question for a branch of the model's, and call the operator again.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol, TypeVar

from .. import private_torch
from .answers import Answers
from .numbers import Numbers
from .open_graph import OpenGraph

_Made = TypeVar("_Made")


class Watched(Protocol):
    answers: Answers
    numbers: Numbers
    graph: OpenGraph


def with_answers(record: Callable[[], _Made], mode: AbstractContextManager[object], watched: Watched) -> _Made:
    """`mode` is the one that records calls. It is off while it deals with this one."""
    asked = set[private_torch.Expression]()
    while True:
        watched.numbers.undecided = None
        nodes_before = watched.graph.node_count
        try:
            return record()
        except Exception as error:
            truth = watched.numbers.undecided
            if truth is None or not private_torch.is_about_data(error):
                raise
            expression = private_torch.expression_of(truth)
            if expression in asked:  # torch could not use the answer
                raise
            asked.add(expression)
        watched.graph.erase_a_failed_call(nodes_before)
        with mode:
            watched.answers.ask(truth, is_an_operators=True)

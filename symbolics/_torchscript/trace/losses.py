"""The places where a trace has kept only the example's number in the place of a traced one."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType
from typing import NamedTuple

import torch

from .. import private_torch
from ..graph import facts, locations

_PIN_MEMORY = 4  # torch.empty always gives this argument, and the legacy constructors never


@dataclass(frozen=True)
class Place:
    code: CodeType  # a comprehension has its own, on a line that it shares
    line: int
    instruction: int

    @property
    def file(self) -> str:
        return self.code.co_filename

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Loss:
    """Traced values of which the graph holds only the example's numbers."""

    values: Sequence[torch.Value]
    operator: str
    place: Place
    # Where they have been put back into the graph at once, so that all that follows sees them: undoes that.
    unlink: Callable[[], None] | None = None
    guard: Callable[[], None] | None = None  # keeps the condition that the value is the example's
    numbers: Sequence[torch.Tensor] = ()  # the values, where neither of those is given
    way_out: str = "Pass a constant, or make that axis static"


class _Read(NamedTuple):
    """Of a traced number, by C++ code."""

    loss: Loss
    number: int


class Losses:
    def __init__(self, graph: torch.Graph) -> None:
        self._graph = graph
        self.found: list[Loss] = []
        self._reads: dict[torch.Node, _Read] = {}  # by a node that marks when each has happened

    def converted(self, x: torch.Tensor, operator: str, place: Place, guard: Callable[[], None] | None) -> None:
        """Python has taken the number out of a tensor."""
        value = private_torch.traced_value(x)
        if value is not None:
            self.found.append(Loss([value], operator, place, guard=guard))

    def read(self, x: torch.Tensor, place: Place) -> None:
        """C++ code that is no torch function has taken the number out of a tensor."""
        self.forget_type_checks(lambda: place)
        value = private_torch.traced_value(x)
        if value is None:
            return
        loss = Loss([value], "a constructor", place, numbers=[x], way_out="Use torch.empty in its place")
        self.found.append(loss)
        marker = self._graph.insertNode(private_torch.create(self._graph, "aten::Int", [value]))
        marker.output().setType(torch.IntType.get())
        self._reads[marker] = _Read(loss, private_torch.read_scalar()(x))

    def forget_type_checks(self, place: Callable[[], Place]) -> None:
        """Older versions test an argument with `__index__` before they make the call."""
        while self.found and self.found[-1].operator == "__index__" and self.found[-1].place == place():
            self.found.pop()

    def relinked(self, node: torch.Node, position: int, values: Mapping[int, torch.Value], place: Place) -> Loss:
        """For constants in one input of a node. `values` belong there, by their slots if the input is a list."""
        undo = contextlib.ExitStack()
        maker = node.inputsAt(position).node()
        for slot, value in values.items():
            if maker.kind() == "prim::ListConstruct":
                self._put_number(maker, slot, value, undo)
            else:
                self._put_number(node, position, value, undo)
        return Loss(list(values.values()), node.kind(), place, undo.close)

    def _put_number(self, user: torch.Node, position: int, value: torch.Value, undo: contextlib.ExitStack) -> None:
        constant = user.inputsAt(position)
        conversion = "aten::Int" if constant.type().kind() == "IntType" else "aten::Float"
        number = private_torch.create(self._graph, conversion, [value]).insertBefore(user)
        user.replaceInput(position, number.output().setType(constant.type()))
        undo.callback(user.replaceInput, position, constant)

    def match_constructors(self) -> None:
        """`torch.FloatTensor(n, 3)` cannot be watched as a call, but it reads its sizes just before it allocates."""
        if not self._reads:
            return
        recent: list[_Read] = []
        for node in list(facts.all_nodes(self._graph)):
            if node in self._reads:
                read = self._reads[node]
                if recent and recent[-1].loss.place != read.loss.place:
                    recent = []
                recent.append(read)
            elif not node.kind().startswith("prim::"):
                if recent and node.kind() == "aten::empty" and node.inputsAt(_PIN_MEMORY).node().mustBeNone():
                    self._match_constructor(node, recent)
                recent = []
        self._reads = {marker: read for marker, read in self._reads.items() if any(read is each for each in recent)}

    def _match_constructor(self, node: torch.Node, reads: Sequence[_Read]) -> None:
        """Relink the reads, if it is certain which of the node's sizes they have become."""
        place = reads[0].loss.place
        if f"{place.file}({place.line})" not in locations.source_of(node):
            return
        sizes = [size.toIValue() for size in node.inputsAt(0).node().inputs()]
        numbers = [read.number for read in reads]
        choices = itertools.combinations(range(len(sizes)), len(reads))
        fitting = [slots for slots in choices if [sizes[slot] for slot in slots] == numbers]
        if len(fitting) != 1:  # a literal equals a size, and nothing tells which is which
            return
        for slot, read in zip(fitting[0], reads):
            position = next(at for at, loss in enumerate(self.found) if loss is read.loss)
            self.found[position] = self.relinked(node, 0, {slot: read.loss.values[0]}, place)

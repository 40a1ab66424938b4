"""What the round that becomes a loop's body has read, written and handed to the next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Sequence

import torch

from onnxscript_ops._interface import CannotRoll, Progress, obstacles

from ... import private_torch
from ...graph import facts
from ...graph.shape_run import Step
from ..open_trace import OpenTrace
from .entries import Entrance, Entry


def written_memory(trace: OpenTrace, steps: Sequence[Step]) -> set[Hashable]:
    """Each is named by the value that owns it."""
    operators = (step for step in steps if step.kind.startswith("aten::"))
    written = (step.inputs[place] for step in operators for place in private_torch.written_positions(step.node))
    return set(map(trace.lineage.owner, written))


class Body:
    """Made when that round has ended."""

    def __init__(
        self, trace: OpenTrace, steps: Sequence[Step], progress: Progress[torch.Value], entrance: Entrance, where: str
    ) -> None:
        self._trace = trace
        self._steps = steps
        self._progress = progress
        self._before = entrance.values
        self.entrance = entrance
        self._entering = {each.marker for each in entrance.entries}
        self._where = where
        self._owner = trace.lineage.owner
        self._written = written_memory(trace, steps)
        self.made = {value for step in steps for value in step.outputs}
        self.after = progress.latest.nodes
        self._assigned = {path for path, each in progress.latest.tensors.items() if not entrance.is_still(path, each)}

    def changed_variables(self) -> set[Hashable]:
        """Those that it has assigned or written to, of the ones that the first round has left a tensor."""
        written = {path for path, value in self._before.items() if self._owner(value) in self._written}
        return (self._assigned | written) & self._progress.at_first.nodes.keys()

    def growing_variables(self) -> dict[Hashable, int]:
        """Those whose tensor it has given another size on one axis, with that axis."""
        growing = {}
        for path in self._assigned & self._before.keys():
            before = facts.shape_of(self._before[path]) or ()
            after = facts.shape_of(self.after[path]) or ()
            axes = [axis for axis, (old, new) in enumerate(zip(before, after)) if old != new]
            if len(before) == len(after) and len(axes) == 1:
                growing[path] = axes[0]
        return growing

    def overwritten_variables(self) -> set[Hashable]:
        """After `total = row` in the first round, two names hold one tensor, and only `total` is computed from it.

        The other is taken not to be read. The trial, in which they hold two tensors, shows whether that is so.
        """
        holders: dict[torch.Value, list[Hashable]] = {}
        for path in self._assigned & self._before.keys():
            holders.setdefault(self._before[path], []).append(path)
        overwritten: set[Hashable] = set()
        for value, paths in holders.items():
            following = self._following(value) if len(paths) > 1 else set()
            unrelated = {path for path in paths if self.after[path] not in following}
            if len(unrelated) < len(paths):
                overwritten |= unrelated
        return overwritten

    def _following(self, source: torch.Value) -> set[torch.Value]:
        following = {source}
        for step in self._steps:
            if not following.isdisjoint(step.inputs):
                following.update(step.outputs)
        return following

    def assigned_tensors(self) -> list[torch.Tensor]:
        return [tensor for path, tensor in self._progress.latest.tensors.items() if path in self._assigned]

    def is_written(self, value: torch.Value) -> bool:
        """Whether its memory is from before the round, and the round writes to that."""
        owner = self._owner(value)
        return owner in self._written and owner in self._entering

    def carried(self) -> list[tuple[Entry, torch.Value]]:
        """The entries that the round reads, each with what the next round gets in its place."""
        handed_on = {self.after[path] for path in self._assigned}
        read = [each for each in self.entrance.entries if each.marker.uses() or each.marker in handed_on]
        carried = [(each, self._successor_of(each)) for each in read]
        for entry, successor in carried:
            self._require_one_form(entry, successor)
        self._require_sole_names(carried, self._entering - {each.marker for each in read})
        return carried

    def _successor_of(self, entry: Entry) -> torch.Value:
        read_first = self._assigned - self.entrance.overwritten
        assigned = [path for path in read_first if self._before.get(path) is entry.marker]
        holders = assigned or [entry.path]
        starts = {self._progress.at_first.nodes.get(path) for path in holders}
        successors = {self.after.get(path) for path in holders}
        successor = successors.pop()
        if starts != {entry.start} or successors or successor is None:
            raise CannotRoll(self._where, obstacles.UNEVEN_ROUNDS)
        if assigned and (self.is_written(entry.marker) or self.is_written(successor)):
            raise CannotRoll(self._where, obstacles.SHARED_MEMORY)
        return successor

    def _require_one_form(self, entry: Entry, successor: torch.Value) -> None:
        """All that is known of the sizes in the body is known for the entry's, so the next round must get the same."""
        has_one_dtype = facts.read(entry.marker).dtype == facts.read(successor).dtype
        if not has_one_dtype or not self._trace.probe.have_one_shape(entry.marker, successor, entry.open_axis):
            raise CannotRoll(self._where, obstacles.CHANGING_FORM)

    def _require_sole_names(
        self, carried: Sequence[tuple[Entry, torch.Value]], unread: Collection[torch.Value]
    ) -> None:
        """The round writes to a copy, so it must not read the original too."""
        steps = (step for step in self._steps if not any(each in unread for each in step.outputs))
        reads = Counter(self._owner(each) for step in steps for each in step.inputs if each not in self.made)
        for entry, _ in carried:
            if self.is_written(entry.marker) and reads[self._owner(entry.start)] > 1:
                raise CannotRoll(self._where, obstacles.SHARED_MEMORY)

"""What each value of a captured graph is computed from, counting writes through views."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

import torch

DATA = "data"  # the source that stands for an input's elements, and for draws
_FROM_DATA: frozenset[Hashable] = frozenset([DATA])
_NO_SOURCES: frozenset[Hashable] = frozenset()


@dataclass(eq=False)
class _Origin:
    describe: Callable[[], str]  # slow, and seldom needed
    parents: Sequence[_Origin]
    sources: frozenset[Hashable]
    read: Sequence[_Origin] = ()  # the parents whose elements it reads, and not just their shapes
    digest: bytes | None = None


class Lineage:
    """An adapter records its graph's nodes in program order. A value is whatever the adapter names it by."""

    def __init__(self) -> None:
        self._origins: dict[Hashable, _Origin] = {}
        self._owners: dict[Hashable, Hashable] = {}  # of the memory that a view shows
        self._last_writes: dict[Hashable, _Origin] = {}

    def record(
        self,
        describe: Callable[[], str],
        inputs: Sequence[Hashable],
        outputs: Sequence[Hashable],
        *,
        sources: Iterable[Hashable] = (),
        shapes_only: Sequence[Hashable] = (),
        viewed: Hashable | None = None,
        written: Sequence[Hashable] = (),
    ) -> None:
        """One node. `sources` are those that it adds to its inputs', and it reads no element of `shapes_only`."""
        parents = [origin for value in inputs for origin in self._current(value)]
        read = parents
        if shapes_only:
            read = [origin for value in inputs if value not in shapes_only for origin in self._current(value)]
        all_sources = _joined([frozenset(sources), *(origin.sources for origin in read)])
        step = _Origin(describe, parents, all_sources, read)
        for value in written:
            self._last_writes[self.owner(value)] = step
        for position, output in enumerate(outputs):
            if position:
                self._origins[output] = _Origin(str(position).__str__, [step], step.sources, read=[step])
            else:
                self._origins[output] = step
            if viewed is not None:
                self._owners[output] = self.owner(viewed)

    def record_constant(self, describe: Callable[[], str], value: Hashable) -> None:
        self._origins[value] = _Origin(describe, (), _NO_SOURCES)

    def record_alias(self, value: Hashable, of: Hashable) -> None:
        """A step that changes no element, and that a graph has at some sizes only."""
        self._origins[value] = self._current(of)[0]
        self._owners[value] = self.owner(of)

    def sources(self, value: Hashable) -> frozenset[Hashable]:
        """Empty for a value that is the same for every input."""
        return _joined([origin.sources for origin in self._current(value)])

    def identity(self, value: Hashable) -> bytes:
        """Equal for values that are computed alike, also in two graphs."""
        return b"".join(map(_digest, self._current(value)))

    def recipe(self, value: Hashable) -> tuple[str, ...]:
        """The steps that make its elements. Unlike `identity`, it leaves out how a tensor got a shape that is read."""
        steps = self._current(value)
        seen = set(steps)
        for step in steps:
            new = [each for each in dict.fromkeys(step.read) if each not in seen]
            seen.update(new)
            steps += new
        return tuple(step.describe() for step in steps)

    def test_for_ancestors(self, value: Hashable) -> Callable[[Hashable], bool]:
        """Gives a function that tells whether `value` is computed from another, or from its shape."""
        pending = self._current(value)
        ancestors = set(pending)
        while pending:
            new = set(pending.pop().parents) - ancestors
            ancestors |= new
            pending += new
        return lambda other: self._origins.get(other) in ancestors

    def is_written(self, value: Hashable) -> bool:
        """Whether its memory has been written to in place."""
        return self.owner(value) in self._last_writes

    def owner(self, value: Hashable) -> Hashable:
        """Of the memory that it shows."""
        return self._owners.get(value, value)

    def _current(self, value: Hashable) -> list[_Origin]:
        if value not in self._origins:  # nothing is known of it, so it is like no other
            self._origins[value] = _Origin(object().__repr__, [], _FROM_DATA)
        last_write = self._last_writes.get(self.owner(value))
        if last_write is None:
            return [self._origins[value]]
        return [self._origins[value], last_write]


def describe_tensor(tensor: torch.Tensor) -> str:
    """Equal for tensors of equal elements."""
    if tensor.is_meta or tensor.is_quantized or tensor.layout != torch.strided:
        return f"tensor {id(tensor)}"
    flat = tensor.detach().cpu().resolve_conj().flatten().clone(memory_format=torch.contiguous_format)
    elements = hashlib.sha256(flat.view(torch.uint8).numpy().tobytes()).hexdigest()
    return f"{tensor.dtype} {tuple(tensor.shape)} {elements}"


def _joined(sets: Sequence[frozenset[Hashable]]) -> frozenset[Hashable]:
    joined = _NO_SOURCES.union(*sets)
    return _FROM_DATA if DATA in joined else joined  # beside which no other source matters


def _digest(origin: _Origin) -> bytes:
    """A hash of how a value was computed, all the way back to the inputs."""
    pending = [origin]  # a deep model would overflow Python's stack
    while origin.digest is None:
        current = pending[-1]
        missing = [parent for parent in current.parents if parent.digest is None]
        if missing:
            pending += missing
            continue
        pending.pop()
        if current.digest is None:
            parents = b"".join(parent.digest or b"" for parent in current.parents)
            current.digest = hashlib.sha256(current.describe().encode() + parents).digest()
    return origin.digest

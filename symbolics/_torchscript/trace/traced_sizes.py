"""Sizes that reach the tracer as plain numbers, and would stay at the example's.

In a trace, a size is an integer tensor of rank 0. Each call that gets one is watched. If the tracer has written down
only its number, the size is linked in afterwards where we can lower that, and guarded where we cannot.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from onnxscript_ops._interface import add_note, calls, sized_calls

from .. import facts, private_torch

_PIN_MEMORY = 4  # torch.empty always gives this argument, and the legacy constructors never
_LINKABLE = re.compile(r"(avg|max)_pool[123]d(_with_indices)?|conv(_transpose)?[123]d|pad|split|roll")
_ARITHMETIC = re.compile(r"r?(add|sub|mul|(true)?div|pow)")
_WINDOW = ("kernel_size", "stride", "padding", "dilation", "output_padding", "shifts")
_FROM_LISTS = (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)


@dataclass(frozen=True)
class Place:
    file: str
    line: int
    instruction: int


@dataclass(frozen=True)
class Loss:
    """Traced values of which the graph holds only the example's numbers."""

    values: Sequence[Any]
    operator: str
    place: Place
    relink: Callable[[], None] | None = None
    guard: Callable[[], None] | None = None  # keeps the condition that the value is the example's
    numbers: Sequence[torch.Tensor] = ()  # the values, where neither of those is given
    way_out: str = "Pass a constant, or make that axis static"


def is_number(given: Any) -> bool:
    return isinstance(given, torch.Tensor) and given.dim() == 0


def numbers_in(given: Any) -> list[torch.Tensor]:
    if isinstance(given, (list, tuple)):
        return [number for each in given for number in numbers_in(each)]
    return [given] if is_number(given) else []


@dataclass
class Losses:
    graph: Any
    has_float64: bool
    found: list[Loss] = field(default_factory=list)
    replaced_calls: int = 0  # by a formula
    _indices: dict[Any, tuple[Loss, int]] = field(default_factory=dict)  # by a node that marks when it happened
    _in_float64: dict[int, tuple[torch.Tensor, torch.Tensor]] = field(default_factory=dict)  # by the first one's id

    def as_in_python(self, number: torch.Tensor) -> torch.Tensor:
        """The tracer computes `0.7 * size` in float32, which `int` or `math.ceil` may round to another number."""
        is_unchanged = id(number) in self._in_float64 and not private_torch.was_written_to(number)
        return self._in_float64[id(number)][1] if is_unchanged else number

    def _is_arithmetic_on_sizes(self, name: str, args: Sequence[Any]) -> bool:
        are_sizes = (is_size(each) or id(each) in self._in_float64 for each in args)
        return _ARITHMETIC.fullmatch(name.strip("_")) is not None and all(are_sizes)

    def converted(self, x: torch.Tensor, operator: str, place: Place, guard: Callable[[], None] | None) -> None:
        """Python has taken the number out of a tensor."""
        if (raw := private_torch.traced_value(x)) is not None:
            self.found.append(Loss([raw], operator, place, guard=guard))

    def forget_type_checks(self, place: Callable[[], Place]) -> None:
        """Older versions test an argument with `__index__` before they make the call."""
        while self.found and self.found[-1].operator == "__index__" and self.found[-1].place == place():
            self.found.pop()

    def read(self, x: torch.Tensor, place: Place) -> None:
        """C++ code that is no torch function has taken the number out of a tensor."""
        self.forget_type_checks(lambda: place)
        if (raw := private_torch.traced_value(x)) is not None:
            self.found.append(Loss([raw], "a constructor", place, numbers=[x], way_out="Use torch.empty in its place"))
            marker = self.graph.insertNode(self.graph.create("aten::Int", [raw]))
            marker.output().setType(torch.IntType.get())
            self._indices[marker] = self.found[-1], private_torch.read_scalar()(x)

    def call(
        self, called: Any, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], place: Callable[[], Place]
    ) -> Any:
        """Make a call whose arguments hold tensors of rank 0. `function` makes it as the model has."""
        name = getattr(called, "__name__", "")
        is_followed = name == "new" or called in _FROM_LISTS or name.startswith("lp_pool") or _LINKABLE.fullmatch(name)
        named = (calls.bind(called, args, kwargs) if is_followed else None) or {}
        if name == "new" and (sizes := _sizes_for_new(named)) is not None:
            return named["input"].new_empty(sizes, device=named.get("device"))
        if called in _FROM_LISTS and isinstance(named.get("data"), (list, tuple)):
            return self._from_list(function(*args, **kwargs), named["data"], place())
        if named and (found := re.fullmatch(r"lp_pool(\d)d", name)):
            pool = getattr(torch.nn.functional, f"avg_pool{found[1]}d")
            return sized_calls.lp_pool(int(found[1]), lambda *own: self.call(pool, pool, own, {}, place), **named)

        given = numbers_in(
            [*args[1:], *kwargs.values()] if is_number(args[0] if args else None) else [*args, *kwargs.values()]
        )
        numbers = {raw: each for each in given if (raw := private_torch.traced_value(each)) is not None}
        uses = {raw: len(raw.uses()) for raw in numbers}
        named = named if _LINKABLE.fullmatch(name) else {}
        if named:  # older tracers refuse a bare size
            bare = {id(each) for key, each in named.items() if key in _WINDOW and is_number(each)}
            with private_torch.not_tracing():
                args = [int(each) if id(each) in bare else each for each in args]
                kwargs = {key: int(each) if id(each) in bare else each for key, each in kwargs.items()}
        replaced_before = self.replaced_calls
        try:
            result = function(*args, **kwargs)
        except TypeError as error:
            if name == "interpolate" and numbers_in(kwargs.get("scale_factor")):
                add_note(
                    error, f"symbolics: interpolate takes no scale that comes from a size. {sized_calls.SCALE_WAY_OUT}."
                )
            raise
        is_new_float = is_number(result) and result.dtype == torch.float32 and all(result is not each for each in args)
        if is_new_float and self._is_arithmetic_on_sizes(name, args):
            wide = function(*(self.as_in_python(each).double() if is_number(each) else each for each in args), **kwargs)
            if self.has_float64:
                return wide
            self._in_float64[id(result)] = result, wide

        first = result[0] if isinstance(result, (list, tuple)) and result else result
        if isinstance(first, torch.Tensor) and name != "to":
            has_its_node = self.replaced_calls == replaced_before
            linked = self._link_arguments(first, named, place()) if named and has_its_node else set()
            lost = [raw for raw, count in uses.items() if len(raw.uses()) == count and raw not in linked]
            if lost:
                self.found.append(Loss(lost, name, place(), numbers=[numbers[raw] for raw in lost]))
        return result

    def _link_arguments(self, result: torch.Tensor, named: Mapping[str, Any], place: Place) -> set[Any]:
        node = private_torch.traced_value(result).node()
        while node.kind() in ("prim::ListUnpack", "aten::squeeze"):
            node = node.inputsAt(0).node()
        linked: set[Any] = set()
        for position, name in enumerate(private_torch.argument_names(node)):
            old, given = node.inputsAt(position), named.get(name)
            slots = facts.inputs_of(old.node()) if old.node().kind() == "prim::ListConstruct" else [old]
            items: Any = itertools.cycle(given) if isinstance(given, (list, tuple)) else itertools.repeat(given)
            raws = {
                slot: private_torch.traced_value(item)
                for slot, (own, item) in enumerate(zip(slots, items))
                if is_number(item) and own.node().kind() == "prim::Constant"
            }
            if raws := {slot: raw for slot, raw in raws.items() if raw is not None}:
                relink = functools.partial(self._relink, node, position, raws)
                self.found.append(Loss(list(raws.values()), node.kind(), place, relink))
                linked.update(raws.values())
        return linked

    def _relink(self, node: Any, position: int, raws: Mapping[int, Any]) -> None:
        old = node.inputsAt(position)
        user = old.node() if old.node().kind() == "prim::ListConstruct" else node
        for slot, raw in raws.items():
            at = position if user is node else slot
            type_ = user.inputsAt(at).type()
            number = self.graph.create("aten::Int" if type_.kind() == "IntType" else "aten::Float", [raw])
            user.replaceInput(at, number.insertBefore(user).output().setType(type_))

    def _from_list(self, result: torch.Tensor, data: Sequence[Any], place: Place) -> torch.Tensor:
        raws = [raw for raw in map(private_torch.traced_value, numbers_in(data)) if raw is not None]
        old, new = (private_torch.traced_value(each) for each in (result, _stacked(data, result)))
        self.found.append(Loss(raws, "aten::tensor", place, lambda: old.replaceAllUsesWith(new)))
        return result

    def match_constructors(self) -> None:
        """`torch.FloatTensor(n, 3)` cannot be watched as a call, but it takes its indices just before it allocates."""
        recent: list[Any] = []
        for node in facts.all_nodes(self.graph) if self._indices else ():
            if node in self._indices:
                is_same_call = recent and self._indices[recent[-1]][0].place == self._indices[node][0].place
                recent = [*recent, node] if is_same_call else [node]
            elif not node.kind().startswith("prim::"):
                if recent and node.kind() == "aten::empty" and node.inputsAt(_PIN_MEMORY).node().mustBeNone():
                    self._match_constructor(node, [self._indices[marker] for marker in recent])
                recent = []

    def _match_constructor(self, node: Any, indices: list[tuple[Loss, int]]) -> None:
        place, numbers = indices[0][0].place, [each.toIValue() for each in node.inputsAt(0).node().inputs()]
        if f"{place.file}({place.line})" not in node.sourceRange():
            return
        choices = itertools.combinations(range(len(numbers)), len(indices))
        fitting = [slots for slots in choices if [numbers[slot] for slot in slots] == [number for _, number in indices]]
        if len(fitting) == 1:  # otherwise a literal equals a size, and nothing tells which is which
            for slot, (loss, _) in zip(fitting[0], indices):
                relink = functools.partial(self._relink, node, 0, {slot: loss.values[0]})
                position = next(at for at, each in enumerate(self.found) if each is loss)
                self.found[position] = Loss(loss.values, node.kind(), place, relink)


def _stacked(item: Any, like: torch.Tensor) -> torch.Tensor:
    if isinstance(item, (list, tuple)):
        return torch.stack([_stacked(each, like) for each in item])
    return (item if is_number(item) else torch.tensor(item, dtype=like.dtype)).to(like.device, like.dtype)


def is_size(given: Any) -> bool:
    """Whether this is a Python number where the model is not traced."""
    if not isinstance(given, torch.Tensor):
        return isinstance(given, (int, float))
    raw = private_torch.traced_value(given) if is_number(given) and given.dtype in (torch.int64, torch.bool) else None
    pending, seen = [raw.node()] if raw is not None else [], set()
    while pending and (node := pending.pop()).kind() != "prim::Param":
        if node not in seen and node.kind() not in facts.READS_NO_ELEMENTS:
            seen.add(node)
            pending += [each.node() for each in facts.inputs_of(node)]
    return bool(seen) and node.kind() != "prim::Param"


def _sizes_for_new(named: calls.Arguments) -> Sequence[Any] | None:
    """None where `new` is given elements, or one tensor, which may be a size or the elements."""
    contents = named.get("contents", ())
    if len(contents) == 1 and isinstance(contents[0], torch.Size):
        return contents[0]
    return contents if len(contents) > 1 else named.get("size")

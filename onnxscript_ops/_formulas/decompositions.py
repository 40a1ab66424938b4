"""torch's own formula for one call, as a graph that is shown to hold at other sizes.

A decomposition is Python or C++ that reads sizes freely, so it is captured on symbolic ones. torch then lists what the
graph assumes. Most of that is harmless, such as that an axis is not 1, so the graph is tried at sizes that break each
assumption. What the trials do not clear is left for a guard.
"""

from __future__ import annotations

import enum
import logging
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import torch

from . import private_torch
from .comparison import difference
from .formula import Call, is_in_place, name_of
from .private_torch import Kernel, Overload

if TYPE_CHECKING:
    import sympy

_SMALLEST_SYMBOLIC = 2


class Slot(NamedTuple):
    """A number that varies: an axis of one of a call's leaves, or that leaf itself."""

    leaf: int
    dim: int | None


_Sizes = Mapping[Slot, int]


class _Verdict(enum.Enum):
    AGREES = enum.auto()
    DIFFERS = enum.auto()
    NO_SUCH_CALL = enum.auto()  # the operator does not take those sizes, or those values


class _AsInAFile(torch.fx.Interpreter):
    """ONNX's Expand keeps an axis where it is asked for a size of 1."""

    def call_function(self, target: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if target is torch.ops.aten.expand.default:
            tensor, sizes = args
            return tensor.expand(torch.broadcast_shapes(tensor.shape, [1 if size < 0 else size for size in sizes]))
        return target(*args, **kwargs)


@dataclass(frozen=True)
class Doubt:
    condition: sympy.Basic  # that holds for the example
    is_wrong_beyond: bool  # as a trial has shown


@dataclass(frozen=True)
class Decomposition:
    graph: torch.fx.GraphModule  # takes the leaves at `inputs`
    inputs: Sequence[int]
    symbols: Mapping[sympy.Symbol, Slot]
    doubts: Sequence[Doubt] = ()

    def run(self, call: Call) -> object:
        leaves = call.on_copies().leaves()
        return _AsInAFile(self.graph).run(*(leaves[position] for position in self.inputs))

    def agrees_on(self, call: Call) -> bool:
        """With the real operator."""
        try:
            return not difference(self.run(call), call.on_copies().run())
        except Exception:
            return False

    def holds(self, condition: sympy.Basic, sizes: _Sizes) -> bool:
        return bool(condition.subs({symbol: sizes[slot] for symbol, slot in self.symbols.items()}))


def can_serve(overload: Overload) -> bool:
    """A draw must reach its lowering whole, to get its number."""
    pure = _pure_form(overload)
    is_pure = not private_torch.is_drawing(pure) and not private_torch.is_mutable(pure)
    return is_pure and bool(private_torch.decompositions_of(pure))


def without_the_write(call: Call) -> Call:
    """`erf` for `erf_`, and any other call itself."""
    pure = _pure_form(cast(Overload, call.target))
    if pure is call.target:
        return call
    return Call(pure, call.args, call.kwargs)


def _pure_form(overload: Overload) -> Overload:
    name = name_of(overload)
    twin = None
    if is_in_place(name):
        twin = private_torch.twin_of(overload, name.removesuffix("_"))
    return twin or overload


class Decompositions:
    """Those of one export, whose layers repeat."""

    def __init__(self) -> None:
        self._known: dict[Hashable, dict[Hashable, Decomposition | None]] = {}  # by the form of a call, then its sizes

    def of(self, call: Call, slots: Sequence[Slot], is_trial: bool) -> Decomposition | None:
        """`call` has plain numbers. None if no decomposition can be trusted.

        A trial of the whole model asks whether the file is right at other sizes, so there an earlier graph will do.
        """
        example = {slot: _size_at(call.leaves(), slot) for slot in slots}
        alike = self._known.setdefault(_form_of(call, slots), {})
        earlier = (each for each in alike.values() if each and is_trial and each.agrees_on(call))
        found = next(earlier, None)
        if found:
            return found
        sizes = tuple(example.values())
        if sizes not in alike:
            alike[sizes] = _decompose(call, example)
        return alike[sizes]


def _form_of(call: Call, slots: Sequence[Slot]) -> Hashable:
    """All but the elements of its tensors, and the numbers that vary."""
    forms: list[object] = []
    for position, leaf in enumerate(call.leaves()):
        if isinstance(leaf, torch.Tensor):
            shape = [None if Slot(position, dim) in slots else size for dim, size in enumerate(leaf.shape)]
            forms.append(f"{leaf.dtype} {shape} {leaf.device}")
        elif Slot(position, None) in slots:
            forms.append("a number")
        else:
            forms.append(leaf)
    return repr(call.with_leaves(forms))


def _decompose(call: Call, example: _Sizes) -> Decomposition | None:
    """The first of torch's decompositions that can be captured on symbolic sizes, and passes its trials."""
    if not all(isinstance(size, int) for size in example.values()):  # a float would stay the example's
        return None
    candidates = [example]
    if 1 in example.values():  # at which torch takes shortcuts that hold for no other size
        without_ones = {slot: _SMALLEST_SYMBOLIC if size == 1 else size for slot, size in example.items()}
        candidates = [without_ones, {slot: size + 1 for slot, size in example.items()}, example]
    for kernel in private_torch.decompositions_of(cast(Overload, call.target)):
        for sizes in candidates:
            try:
                found = _shown_to_hold(kernel, call, sizes, example)
            except Exception as error:
                logging.getLogger("symbolics").debug("a decomposition of %s fails: %s", call.name, error)
                continue
            if found:
                return found
    return None


def _shown_to_hold(kernel: Kernel, call: Call, sizes: _Sizes, example: _Sizes) -> Decomposition | None:
    """Capture a kernel at `sizes`, and try its graph at others. None if it will not do for the example."""
    captured, assumptions = _captured(kernel, call, sizes)
    if not _is_progress(captured.graph, call) or not captured.agrees_on(call):
        return None
    trials = [(each, _tried(captured, kernel, _resized(call, each))) for each in _other_sizes(example)]
    trials.append((example, _Verdict.AGREES))

    doubts = _doubts(captured, assumptions, trials)
    if not all(captured.holds(doubt.condition, example) for doubt in doubts):
        return None
    return Decomposition(captured.graph, captured.inputs, captured.symbols, doubts)


def _doubts(
    captured: Decomposition, assumptions: Sequence[sympy.Basic], trials: Sequence[tuple[_Sizes, _Verdict]]
) -> list[Doubt]:
    """What has made a trial differ, and each assumption that no trial has cleared."""
    import sympy

    numbers = {symbol for symbol, slot in captured.symbols.items() if slot.dim is None}
    # The graph holds such a number as a constant, which a trial may miss, as that of a tolerance would.
    fixed = [each for each in assumptions if isinstance(each, sympy.Eq) and _is_about_one_of(each, numbers)]
    doubts = [Doubt(each, is_wrong_beyond=True) for each in fixed]
    cleared = set(fixed)
    for sizes, verdict in trials:
        broken = [each for each in assumptions if not captured.holds(each, sizes)]
        if verdict is _Verdict.AGREES:
            cleared.update(broken)
        elif verdict is _Verdict.DIFFERS:  # if it breaks none, this is false at every size
            doubts.append(Doubt(sympy.Or(*broken), is_wrong_beyond=True))
    doubts += [Doubt(each, is_wrong_beyond=False) for each in assumptions if each not in cleared]
    return list(dict.fromkeys(doubts))


def _is_about_one_of(equality: sympy.Eq, symbols: set[sympy.Symbol]) -> bool:
    return len(equality.free_symbols) == 1 and equality.free_symbols <= symbols


def _captured(kernel: Kernel, call: Call, sizes: _Sizes) -> tuple[Decomposition, list[sympy.Basic]]:
    """With all that it assumes."""
    import sympy

    symbolic = private_torch.SymbolicSizes()
    numbers: dict[Slot, int | torch.SymInt] = {}
    symbols = {}
    assumptions = []
    for slot, size in sizes.items():
        name = f"size_{len(numbers)}"
        if size >= _SMALLEST_SYMBOLIC:
            numbers[slot], symbol = symbolic.new_size(name, size)
            if slot.dim is not None:
                assumptions.append(sympy.Ne(symbol, 1))
            else:
                assumptions.append(_is_at_least_two(symbol))
        else:
            numbers[slot] = size
            symbol = sympy.Symbol(name, integer=True)
            assumptions.append(sympy.Eq(symbol, size))
        symbols[symbol] = slot

    leaves = call.leaves()
    stand_ins = dict[int, object]()
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, torch.Tensor):
            shape = [numbers.get(Slot(position, dim), size) for dim, size in enumerate(leaf.shape)]
            stand_ins[position] = symbolic.stand_in(leaf, shape)
        elif Slot(position, None) in numbers:
            stand_ins[position] = numbers[Slot(position, None)]

    def decomposed(*inputs: object) -> object:
        replaced = dict(zip(stand_ins, inputs))
        own = call.with_leaves([replaced.get(position, leaf) for position, leaf in enumerate(leaves)])
        return kernel(*own.args, **own.kwargs)

    graph = symbolic.capture(decomposed, list(stand_ins.values()))
    for node in graph.graph.nodes:
        if node.target is torch.ops.aten.view.default:  # the stand-ins are contiguous, and the real ones may not be
            node.target = torch.ops.aten.reshape.default
    return Decomposition(graph, list(stand_ins), symbols), [*assumptions, *symbolic.assumptions()]


def _is_at_least_two(symbol: sympy.Symbol) -> sympy.Basic:
    """A number, unlike a size, may be negative."""
    import sympy

    return sympy.Ge(symbol, _SMALLEST_SYMBOLIC, evaluate=False)


def _is_progress(graph: torch.fx.GraphModule, call: Call) -> bool:
    """Many decompositions end in their own operator. Others count in strides, which a file does not have."""
    targets = [node.target for node in graph.graph.nodes]
    return call.target not in targets and not any("stride" in str(each) for each in targets)


def _size_at(leaves: Sequence[object], slot: Slot) -> int:
    leaf = leaves[slot.leaf]
    if isinstance(leaf, torch.Tensor) and slot.dim is not None:
        return leaf.shape[slot.dim]
    return cast(int, leaf)


def _other_sizes(example: _Sizes) -> Iterator[_Sizes]:
    """Each size changes alone, as under broadcasting, and together with those that may have to equal it."""
    groups: list[tuple[Slot, ...]] = [(slot,) for slot in example]
    groups += [tuple(slot for slot in example if example[slot] == size) for size in example.values()]
    for group in dict.fromkeys(groups):
        size = example[group[0]]
        are_numbers = all(slot.dim is None for slot in group)
        others = {1, size + 1, 2 * size}
        if are_numbers:
            others.update((0, -1))
        if size == 1:  # it may be broadcast to one of the others
            others.update(example.values())
        for other in sorted(others - {size}):
            yield {**example, **dict.fromkeys(group, other)}


def _resized(call: Call, sizes: _Sizes) -> Call:
    """The call at other sizes. New elements repeat old ones."""
    leaves = call.leaves()
    for slot, size in sizes.items():
        leaf = leaves[slot.leaf]
        if slot.dim is None:
            leaves[slot.leaf] = size
        elif leaf.shape[slot.dim] == 0:
            leaves[slot.leaf] = leaf.new_ones(*leaf.shape[: slot.dim], size, *leaf.shape[slot.dim + 1 :])
        else:
            places = torch.arange(size, device=leaf.device) % leaf.shape[slot.dim]
            leaves[slot.leaf] = leaf.index_select(slot.dim, places)
    return call.with_leaves(leaves)


def _tried(captured: Decomposition, kernel: Kernel, call: Call) -> _Verdict:
    """The decomposition is called first, since some real kernels crash on sizes that do not match."""
    try:
        own = call.on_copies()
        kernel(*own.args, **own.kwargs)
        wanted = call.on_copies().run()
    except Exception:
        return _Verdict.NO_SUCH_CALL
    try:
        got = captured.run(call)
    except Exception:
        return _Verdict.DIFFERS
    return _Verdict.DIFFERS if difference(got, wanted) else _Verdict.AGREES

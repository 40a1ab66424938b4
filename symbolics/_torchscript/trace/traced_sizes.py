"""Calls that are given a traced size.

In a trace, a size is an integer tensor of rank 0. For some arguments the tracer writes down only its number:

    F.avg_pool1d(x, [x.size(2)])

keeps the example's window at every length. So each call that gets a size is watched. A size that it has lost is linked
in afterwards where we can lower that, and guarded where we cannot.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch

from onnxscript_ops._interface import aten, calls, sized_calls

from .. import private_torch
from ..graph import facts
from .losses import Loss, Losses, Place
from .numbers import quotient

if TYPE_CHECKING:
    from typing_extensions import TypeGuard

_LINKABLE = re.compile(r"(avg|max)_pool[123]d(_with_indices)?|conv(_transpose)?[123]d|pad|split|roll")
_LP_POOL = re.compile(r"lp_pool(\d)d")
_ARITHMETIC = re.compile(r"r?(add|sub|mul|(true)?div|pow)")
_STEPS = re.compile(r"r?(floordiv|mod)|floor_divide|remainder|eq|ne|lt|le|gt|ge")
_REFLECTED_DIVISIONS = ("__rdiv__", "__rtruediv__")
_WINDOW = ("kernel_size", "stride", "padding", "dilation", "output_padding", "shifts")
_FROM_LISTS = (torch.tensor, torch.as_tensor, torch.Tensor.new_tensor)


def is_number(given: object) -> TypeGuard[torch.Tensor]:
    """Whether it is a tensor of rank 0, as every size is."""
    return isinstance(given, torch.Tensor) and given.dim() == 0


def numbers_in(given: object) -> list[torch.Tensor]:
    if isinstance(given, (list, tuple)):
        return [number for each in given for number in numbers_in(each)]
    if is_number(given):
        return [given]
    return []


def is_size(given: object) -> bool:
    """Whether this is a Python number where the model is not traced."""
    if not isinstance(given, torch.Tensor):
        return isinstance(given, (int, float))
    if given.dim() > 0 or given.dtype not in (torch.int64, torch.bool):
        return False
    value = private_torch.traced_value(given)
    return value is not None and _shapes_read_for(value) is not None


def may_be_a_size(value: torch.Value) -> bool:
    """Static or dynamic, but no mere constant."""
    return facts.shape_of(value) == () and bool(_shapes_read_for(value))


def is_computed_from(number: torch.Tensor, sources: Set[torch.Value], ends: Set[torch.Value] = frozenset()) -> bool:
    """From the elements of one of those, by a way that passes none of the `ends`."""
    pending = [private_torch.value_of(number)]
    seen = set(pending)
    while pending and sources:
        value = pending.pop()
        if value in sources:
            return True
        if value not in ends and value.node().kind() not in facts.READS_NO_ELEMENTS:
            new = set(facts.inputs_of(value.node())) - seen
            seen |= new
            pending += new
    return False


def _shapes_read_for(value: torch.Value) -> set[torch.Node] | None:
    """The nodes that read them. None if the value hangs on an input's elements too."""
    pending = [value.node()]
    seen = set()
    readers = set()
    while pending:
        node = pending.pop()
        if node.kind() == "prim::Param":
            return None
        if node.kind() in facts.READS_NO_ELEMENTS:
            readers.add(node)
        elif node not in seen:
            seen.add(node)
            pending += [each.node() for each in facts.inputs_of(node)]
    return readers if seen else None


@dataclass(frozen=True)
class TorchCall:
    called: Callable[..., object]  # the torch function
    function: Callable[..., Any]  # calls that from the model's own line
    args: Sequence[object]
    kwargs: Mapping[str, object]
    place: Callable[[], Place]

    @property
    def name(self) -> str:
        return getattr(self.called, "__name__", "")

    def named(self) -> calls.Arguments:
        """Empty if the function's parameters are not known."""
        return calls.bind(self.called, self.args, self.kwargs) or {}

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)


class SizedCalls:
    """Makes the calls whose arguments hold tensors of rank 0, and notes in `losses` what the tracer loses of those."""

    def __init__(self, losses: Losses, has_float64: bool, widest_float: torch.dtype) -> None:
        self._losses = losses
        self._has_float64 = has_float64
        self._may_use_float64 = widest_float == torch.float64
        self.replaced_calls = 0  # by a formula
        self._in_float64: dict[int, tuple[torch.Tensor, torch.Tensor]] = {}  # by the id of the first, its float32 twin
        self._made_tensors: set[torch.Value] = set()  # as `torch.tensor(n)`, which has float32 quotients in eager mode
        self.items: set[torch.Value] = set()  # as `item()` gives them, which are Python's numbers again

    def as_in_python(self, number: torch.Tensor) -> torch.Tensor:
        """The tracer computes `0.7 * size` in float32, which `int` or `math.ceil` may round to another number."""
        if id(number) not in self._in_float64 or private_torch.was_written_to(number):
            return number
        _, wide = self._in_float64[id(number)]
        return wide

    def make(self, call: TorchCall) -> object:
        if call.name == "new":
            return self._new(call)
        if call.called in _FROM_LISTS:
            return self._made_tensor(call)
        if _LP_POOL.fullmatch(call.name):
            return self._lp_pool(call)
        if self._is_a_step_of_floats(call):
            return self._step_in_float64(call)
        if _is_arithmetic_in_float64(call):
            call = replace(call, args=[self.as_in_python(each) if is_number(each) else each for each in call.args])
        return self._watched(call)

    def _made_tensor(self, call: TorchCall) -> object:
        result = self._from_a_list(call)
        assert isinstance(result, torch.Tensor)
        is_the_operand = result is call.named().get("data")  # as from `as_tensor`
        if is_the_operand:
            if not is_size(result):
                return result
            result = result.detach()  # the size itself stays a number
        self._made_tensors.add(private_torch.value_of(result))
        return result

    def _is_pythons(self, operand: object) -> bool:
        """Whether it is a number, and no tensor, in eager mode."""
        if id(operand) in self._in_float64:
            return True
        if not is_size(operand):
            return False
        return not (isinstance(operand, torch.Tensor) and is_computed_from(operand, self._made_tensors, self.items))

    def _new(self, call: TorchCall) -> object:
        """`x.new(n, 3)` is traced with constant sizes, and `new_empty` is not. `x.new([n, 3])` has two elements."""
        named = call.named()
        sizes = _sizes_for_new(named)
        if sizes is not None:
            return named["input"].new_empty(sizes, device=named.get("device"))
        elements = next(iter(named.get("contents", ())), None)
        if isinstance(elements, (list, tuple)):
            return _stacked(elements, like=call.run())
        return self._watched(call)

    def _from_a_list(self, call: TorchCall) -> object:
        """`torch.tensor([h, w])` is traced as a constant, and a stack of the two is not."""
        data = call.named().get("data")
        if not isinstance(data, (list, tuple)):
            return self._watched(call)
        result = call.run()
        values = list(_by_traced_value(numbers_in(data)))
        stacked = _stacked(data, result)
        old = private_torch.value_of(result)
        new = private_torch.value_of(stacked)
        private_torch.set_traced_value(result, new)

        def unlink() -> None:
            new.replaceAllUsesWith(old)
            if private_torch.value_of(result) is new:  # the model may return it
                private_torch.set_traced_value(result, old)

        self._losses.found.append(Loss(values, "aten::tensor", call.place(), unlink))
        return result

    def _lp_pool(self, call: TorchCall) -> object:
        """It makes an average pool out of our sight, so it is written out here."""
        named = call.named()
        if not named:
            return self._watched(call)
        dimensions = int(call.name.removeprefix("lp_pool").removesuffix("d"))
        average = getattr(torch.nn.functional, f"avg_pool{dimensions}d")

        def watched_average(*args: object) -> Any:
            return self._watched(TorchCall(average, average, args, {}, call.place))

        return sized_calls.lp_pool(dimensions, watched_average, **named)

    def _watched(self, call: TorchCall) -> object:
        """A number is lost if the call has added no use of it to the graph."""
        numbers = _by_traced_value(_numbers_among_the_arguments(call))
        uses_before = {value: len(value.uses()) for value in numbers}
        if _LINKABLE.fullmatch(call.name):
            linkable = call.named()
        else:
            linkable = {}
        replaced_before = self.replaced_calls
        result = _with_plain_windows(call, linkable).run()
        if self._is_arithmetic_on_sizes(call, result):
            wide = self._again_in_float64(call)
            if self._has_float64:
                return wide
            self._in_float64[id(result)] = result, wide

        if isinstance(result, (list, tuple)) and result:
            first = result[0]
        else:
            first = result
        gives_or_writes_a_tensor = isinstance(first, torch.Tensor) or call.name == "__setitem__"
        if not gives_or_writes_a_tensor or call.name == "to":
            return result
        linked: set[torch.Value] = set()
        if linkable and self.replaced_calls == replaced_before:  # a formula leaves no node of this operator
            linked = self._link_arguments(first, linkable, call.place())
        lost = [value for value, count in uses_before.items() if len(value.uses()) == count and value not in linked]
        if lost:
            self._losses.found.append(Loss(lost, call.name, call.place(), numbers=[numbers[each] for each in lost]))
        return result

    def _is_arithmetic_on_sizes(self, call: TorchCall, result: object) -> bool:
        """That gives a new float32 number."""
        if not is_number(result) or result.dtype != torch.float32 or any(result is each for each in call.args):
            return False
        if not _ARITHMETIC.fullmatch(call.name.strip("_")):
            return False
        return all(map(self._is_pythons, call.args))

    def _is_a_step_of_floats(self, call: TorchCall) -> bool:
        """Whether it compares or divides Python's floats, so that their last digit can change its result by much."""
        if not self._may_use_float64 or call.kwargs or not _STEPS.fullmatch(call.name.strip("_")):
            return False
        computed = [each for each in call.args if id(each) in self._in_float64]
        rounded = [each for each in call.args if isinstance(each, float) and not aten.is_exact_in_float32(each)]
        if not computed and not rounded:
            return False
        return all(map(self._is_pythons, call.args))

    def _step_in_float64(self, call: TorchCall) -> torch.Tensor:
        wide = self._again_in_float64(call)
        if wide.dtype == torch.bool or self._has_float64:
            return wide
        result = wide.float()
        self._in_float64[id(result)] = result, wide
        return result

    def _again_in_float64(self, call: TorchCall) -> torch.Tensor:
        args = [self.as_in_python(each).double() if is_number(each) else each for each in call.args]
        if call.name in _REFLECTED_DIVISIONS:
            return quotient(args[1], args[0])
        return replace(call, args=args).run()

    def _link_arguments(self, result: torch.Tensor, named: calls.Arguments, place: Place) -> set[torch.Value]:
        """Note each constant of the result's node that stands for a traced number. Returns those numbers."""
        node = private_torch.value_of(result).node()
        while node.kind() in ("prim::ListUnpack", "aten::squeeze"):
            node = node.inputsAt(0).node()
        linked: set[torch.Value] = set()
        for position, name in enumerate(private_torch.argument_names(node)):
            values = _lost_in(node.inputsAt(position), named.get(name))
            if values:
                self._losses.found.append(self._losses.relinked(node, position, values, place))
                linked.update(values.values())
        return linked


def _is_arithmetic_in_float64(call: TorchCall) -> bool:
    has_float64 = any(each.dtype == torch.float64 for each in aten.tensors_among(call.args))
    return has_float64 and bool(_ARITHMETIC.fullmatch(call.name.strip("_")))


def with_numbers_for_elements(call: TorchCall) -> TorchCall:
    """`torch.tensor([x[:1], y[:1]])` takes each tensor for a number, and is traced as a constant."""
    if call.called not in _FROM_LISTS and call.name != "new":
        return call
    args = list(map(_with_scalars, call.args))
    kwargs = {name: _with_scalars(each) for name, each in call.kwargs.items()}
    return replace(call, args=args, kwargs=kwargs)


def _with_scalars(given: object) -> object:
    if type(given) is not list and type(given) is not tuple:
        return given
    return [each.reshape(()) if _is_a_wrapped_number(each) else _with_scalars(each) for each in given]


def _is_a_wrapped_number(item: object) -> bool:
    return isinstance(item, torch.Tensor) and item.dim() > 0 and private_torch.traced_value(item) is not None


def _numbers_among_the_arguments(call: TorchCall) -> list[torch.Tensor]:
    """A number that comes first is the tensor that the call works on."""
    args = list(call.args)
    if args and is_number(args[0]):
        del args[0]
    return numbers_in([*args, *call.kwargs.values()])


def _by_traced_value(numbers: Iterable[torch.Tensor]) -> dict[torch.Value, torch.Tensor]:
    traced = {private_torch.traced_value(number): number for number in numbers}
    return {value: number for value, number in traced.items() if value is not None}


def _with_plain_windows(call: TorchCall, named: calls.Arguments) -> TorchCall:
    """Older tracers refuse a bare size for a window or a stride."""
    bare = {id(each): each for name, each in named.items() if name in _WINDOW and is_number(each)}
    if not bare:
        return call
    with private_torch.not_tracing():
        plain = {key: int(number) for key, number in bare.items()}
    args = [plain.get(id(each), each) for each in call.args]
    kwargs = {name: plain.get(id(each), each) for name, each in call.kwargs.items()}
    return replace(call, args=args, kwargs=kwargs)


def _lost_in(recorded: torch.Value, given: object) -> dict[int, torch.Value]:
    """The traced numbers in one argument that have been recorded as constants, by their slots.

    One number may fill several slots, as a window of 3 stands for [3, 3].
    """
    slots = [recorded]
    if recorded.node().kind() == "prim::ListConstruct":
        slots = facts.inputs_of(recorded.node())
    if isinstance(given, (list, tuple)):
        items = given
    else:
        items = [given]
    lost = {}
    for slot, (own, item) in enumerate(zip(slots, itertools.cycle(items))):
        if is_number(item) and own.node().kind() == "prim::Constant":
            value = private_torch.traced_value(item)
            if value is not None:
                lost[slot] = value
    return lost


def _stacked(item: object, like: torch.Tensor) -> torch.Tensor:
    """Nested lists of numbers, as one traced tensor."""
    if isinstance(item, (list, tuple)):
        return torch.stack([_stacked(each, like) for each in item])
    if is_number(item):
        number = item
    else:
        number = torch.tensor(item, dtype=like.dtype)
    return number.to(like.device, like.dtype)


def _sizes_for_new(named: calls.Arguments) -> Sequence[int | torch.Tensor] | None:
    """None where `new` is given elements, or one tensor, which may be a size or the elements."""
    contents = named.get("contents", ())
    if len(contents) > 1:
        return contents
    if len(contents) == 1 and isinstance(contents[0], torch.Size):
        return contents[0]
    return named.get("size")

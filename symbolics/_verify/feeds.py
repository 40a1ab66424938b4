"""Which argument goes to which of the file's inputs.

That follows from names and positions. Whether the results then agree has no say in it, or a file that reads the wrong
argument would pass.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterator, Sequence

import torch

from onnxscript_ops._interface import structure

from .calls import Call
from .file import Input

Leaf = structure.Leaf
Places = dict[str, structure.Path]  # in the arguments, by the names of the file's inputs
Feed = dict[str, object]
_Reading = tuple[structure.Path, ...]  # one place for each of the file's inputs

_MOST_READINGS = 256
_TRACERS_NAME = re.compile(r"(?:onnx::\w+_)?(\d+)")  # which ends in the input's position
_NUMBERED_NAME = re.compile(r"\D+(\d+)")


def feed_of(call: Call, places: Places) -> Feed:
    values: dict[structure.Path, object] = {(name,): argument for name, argument in call.in_signature.items()}
    values.update((leaf.path, leaf.item) for leaf in call.leaves())
    return {name: values[path] for name, path in places.items()}


def find_places(
    call: Call, inputs: Sequence[Input], input_names: Sequence[str] | None, matters: Callable[[Leaf], bool]
) -> Places:
    """`input_names` are the export's, and `matters` tells whether the model's result hangs on a value."""
    names = [each.name for each in inputs]
    offered = _offered(call, call.in_signature, inputs)
    as_passed = _offered(call, call.passed, inputs)
    is_from_dynamo = any(each.original_name for each in inputs)
    if input_names is not None:
        if is_from_dynamo:
            order = [leaf for leaf in as_passed if _is_data(leaf)]
        else:
            order = _positional(offered, names)
        by_export = dict(zip(input_names, order))
        if all(name in by_export and _fits(by_export[name].item, each) for name, each in zip(names, inputs)):
            return {name: by_export[name].path for name in names}
    by_name = _by_name(offered, names)
    if by_name is not None:
        return dict(zip(names, by_name))

    # The dynamo exporter keeps keyword arguments in the order in which they were passed.
    orders = [_positional(offered, names)]
    if is_from_dynamo:
        orders.append(_positional(as_passed, names))
    readings = list(dict.fromkeys(reading for order in orders for reading in _fitting(order, inputs)))
    if not readings:
        return dict(zip(names, _as_given(orders[0], names)))
    if len(readings) > 1:
        readings = _by_the_exporters_names(readings, orders[0], inputs) or readings
    if len(readings) > 1:
        readings = _by_what_matters(readings, orders[0], names, matters)
    return dict(zip(names, readings[0]))


def _is_data(leaf: Leaf) -> bool:
    return isinstance(leaf.item, (torch.Tensor, list, tuple))


def _offered(call: Call, arguments: dict[str, object], inputs: Sequence[Input]) -> list[Leaf]:
    if any(each.type.startswith("seq") for each in inputs):  # a scripted List[Tensor] stays one input
        return [Leaf((name,), argument) for name, argument in arguments.items() if argument is not None]
    return [leaf for leaf in call.leaves(arguments) if isinstance(leaf.item, (torch.Tensor, *structure.NUMBERS))]


def _positional(offered: Sequence[Leaf], names: Sequence[str]) -> list[Leaf]:
    """A number in an object is an input only under its own name."""
    return [leaf for leaf in offered if _is_data(leaf) or not leaf.is_in_an_object or leaf.name in names]


def _by_name(offered: Sequence[Leaf], names: Sequence[str]) -> _Reading | None:
    """None unless each name is that of another argument, as we or an exporter would spell it."""
    paths = {}
    for leaf in offered:
        paths[re.sub(r"\W", "_", leaf.name).lower()] = leaf.path
    paths.update((leaf.name, leaf.path) for leaf in offered)
    reading = []
    for name in names:
        spelling = name if name in paths else re.sub(r"\.\d+$", "", name)  # the tracer numbers a name that it reuses
        if spelling not in paths or paths[spelling] in reading:
            return None
        reading.append(paths[spelling])
    return tuple(reading)


def _fitting(order: Sequence[Leaf], inputs: Sequence[Input]) -> Iterator[_Reading]:
    """An exporter may drop arguments, and keeps the order of the others."""

    def continuations(start: int, done: int) -> Iterator[_Reading]:
        if done == len(inputs):
            yield ()
            return
        for place in range(start, len(order) - (len(inputs) - done) + 1):
            if _fits(order[place].item, inputs[done]):
                yield from ((order[place].path, *rest) for rest in continuations(place + 1, done + 1))

    return itertools.islice(continuations(0, 0), _MOST_READINGS)


def _fits(value: object, wanted: Input) -> bool:
    """Whether a value could be this input, by its kind of dtype, its rank and its static sizes."""
    if wanted.type.startswith("seq"):
        return isinstance(value, (list, tuple))
    shape: tuple[int, ...] = ()
    is_float = isinstance(value, float)
    if isinstance(value, torch.Tensor):
        if value.is_complex():
            shape = (*value.shape, 2)
        else:
            shape = tuple(value.shape)
        is_float = value.is_floating_point() or value.is_complex()
    if is_float != ("float" in wanted.type or "double" in wanted.type) or len(shape) != len(wanted.shape):
        return False
    return all(size == own for size, own in zip(wanted.shape, shape) if isinstance(size, int))


def _as_given(order: Sequence[Leaf], names: Sequence[str]) -> _Reading:
    """The runtime will say what does not fit."""
    tensors = [leaf for leaf in order if _is_data(leaf)]
    if len(tensors) != len(names):
        raise ValueError(
            f"wrong number of inputs for the file, which takes {len(names)} ({', '.join(names)}): "
            f"the arguments hold {len(tensors)} tensor(s), and no choice among them fits"
        )
    return tuple(leaf.path for leaf in tensors)


def _by_the_exporters_names(readings: list[_Reading], order: Sequence[Leaf], inputs: Sequence[Input]) -> list[_Reading]:
    """The readings that agree with what the file says of each input by itself."""
    for place, wanted in enumerate(inputs):
        path = _place_by_own_name(order, wanted)
        if path is not None:
            readings = [reading for reading in readings if reading[place] == path]
    return readings


def _place_by_own_name(order: Sequence[Leaf], wanted: Input) -> structure.Path | None:
    for name in (wanted.name, wanted.original_name):
        if name and (reading := _by_name(order, [name])):
            return reading[0]
    numbered = _TRACERS_NAME.fullmatch(wanted.name)
    if numbered and int(numbered[1]) < len(order):
        return order[int(numbered[1])].path
    return None


def _by_what_matters(
    readings: list[_Reading], order: Sequence[Leaf], names: Sequence[str], matters: Callable[[Leaf], bool]
) -> list[_Reading]:
    """The tracer drops only arguments that the model does not use. Refuses if that leaves a choice."""
    in_doubt = [leaf for leaf in order if len({_position(leaf, reading) for reading in readings}) > 1]
    needed = [leaf for leaf in in_doubt if matters(leaf)]
    # The dynamo exporter and a script's defaults leave out numbers, even those that matter.
    complete = _holding(readings, needed) or _holding(readings, [leaf for leaf in needed if _is_data(leaf)])
    choices = {tuple(_position(leaf, reading) for leaf in needed) for reading in complete}
    numbered = _by_numbered_names(order, names)
    if numbered in complete and len(choices) == 1:
        return [numbered]
    if len(choices) != 1 or numbered in readings:
        raise ValueError(
            f"it is not clear which of the arguments ({', '.join(leaf.name for leaf in in_doubt)}) the file's inputs "
            f"({', '.join(names)}) stand for; pass input_names= as you did to the export"
        )
    return complete


def _position(leaf: Leaf, reading: _Reading) -> int | None:
    if leaf.path not in reading:
        return None
    return reading.index(leaf.path)


def _holding(readings: list[_Reading], leaves: Sequence[Leaf]) -> list[_Reading]:
    return [reading for reading in readings if all(leaf.path in reading for leaf in leaves)]


def _by_numbered_names(order: Sequence[Leaf], names: Sequence[str]) -> _Reading | None:
    """A name such as `in1` proves nothing, but it casts doubt on any other reading."""
    reading = []
    for name in names:
        numbered = _NUMBERED_NAME.fullmatch(name)
        if numbered is None or int(numbered[1]) >= len(order):
            return None
        reading.append(order[int(numbered[1])].path)
    return tuple(reading)

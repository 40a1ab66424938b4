"""Evaluating every node but branches and loops."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ... import private_torch
from ...graph import facts
from . import containers, tensors
from .values import (
    MISSING,
    UNSET,
    CannotEvaluate,
    Container,
    Entries,
    Instance,
    Items,
    KeepInGraph,
    Raised,
    Symbol,
    is_constant,
)
from .writer import Writer, described, type_of

_DROPPED = {"aten::warn", "prim::Print", "prim::AddStatValue"}
_NO_GRAD = "__torch__.torch.autograd.grad_mode.no_grad"
# What an example tells of every input.
_PROPERTIES = {
    *(
        f"prim::{name}"
        for name in "device dtype layout is_cuda is_cpu is_meta is_nested is_sparse is_quantized".split()
    ),
    *("prim::requires_grad", "aten::is_floating_point", "aten::is_complex", "aten::element_size"),
}
# The operators on a whole list of numbers, and their step.
_FOLDS = {
    **{kind: kind for kind in ("prim::max", "prim::min")},
    **{"aten::sum": "aten::add", "aten::any": "aten::__or__", "aten::all": "aten::__and__"},
}
_COPIES_ITS_LISTS = ("aten::append", "aten::insert", "aten::_set_item")


class Operators:
    def __init__(self, kept: set[Any], before_change: Callable[[Container], None]) -> None:
        self.writer, self.weights = Writer(), list[torch.Tensor]()
        self._kept, self._before_change = kept, before_change
        self._runner, self._stored = tensors.Runner(), dict[int, Symbol]()

    def adopt(self, value: Any, type_: Any, origin: Any, leaf: Callable[[Any, str], Any], path: str = "") -> Any:
        """Hold a Python value as the evaluator does. `leaf` takes whatever is no container, and its path."""
        if isinstance(value, (Container, Symbol)) or value is None or value is UNSET:
            return value
        if type_.kind() in ("OptionalType", "UnionType"):
            kind = f"{type(value).__name__.capitalize()}Type"
            type_ = next((each for each in type_.containedTypes() if each.kind() == kind), type_.containedTypes()[0])
        inner = type_.containedTypes()
        if isinstance(value, tuple):
            types = inner if type_.kind() == "TupleType" else inner * len(value)
            items = (self.adopt(*each, origin, leaf, f"{path}.{at}") for at, each in enumerate(zip(value, types)))
            if type_.kind() == "TupleType":
                return tuple(items)
            value = list(items)
        made: Container
        if isinstance(value, list):
            made = Items(
                [self.adopt(each, inner[0], origin, leaf, f"{path}.{at}") for at, each in enumerate(value)],
                type_,
                origin,
            )
        elif isinstance(value, dict):
            made = Entries(
                {key: self.adopt(each, inner[1], origin, leaf, f"{path}.{key}") for key, each in value.items()},
                type_,
                origin,
            )
        else:
            return leaf(value, path)
        return Symbol(self.writer.raw(made)) if origin in self._kept else made

    def stored(self, value: Any, path: str) -> Any:
        """An attribute of a module."""
        if isinstance(value, torch.Tensor):
            if id(value) not in self._stored:
                raw = self.writer.graph.addInput()
                raw.inferTypeFrom(value)
                raw.setDebugName(path.lstrip("."))
                self.weights.append(value)
                # Running statistics change as the example runs.
                example = value.clone() if value.dim() < 2 and not value.requires_grad else value
                self._stored[id(value)] = Symbol(raw, example, True, tuple(value.shape))
            return self._stored[id(value)]
        if isinstance(value, (bool, int, float, str, torch.device)):
            return value
        made = Instance({}, None, None)
        made.source, made.path, made.born = private_torch.attributes_of(value), path, -1
        return made

    def evaluate(self, node: Any, arguments: list[Any]) -> Sequence[Any]:
        kind, first = node.kind(), arguments[0] if arguments else None
        self.writer.place = node
        if kind in _DROPPED:
            return []
        if kind == "prim::RaiseException":
            raise Raised
        if kind == "prim::Uninitialized" or (any(each is UNSET for each in arguments) and "Construct" not in kind):
            return [UNSET] * node.outputsSize()
        if kind.startswith("prim::") and (results := self._structure(node, kind[6:], arguments)) is not None:
            return results
        if kind in ("aten::__is__", "aten::__isnot__") and (is_same := _is_same(*arguments)) is not None:
            return [is_same == (kind == "aten::__is__")]
        has_container = isinstance(first, (list, tuple, dict)) or (kind == "aten::dict" and not arguments)
        if has_container and (results := self._on_a_container(node, arguments)) is not None:
            return results
        if isinstance(first, Symbol) and (known := self._property(node, first, arguments[1:])) is not MISSING:
            return [known]
        if kind in facts.CHANGES_SHAPE:
            raise CannotEvaluate(f"{kind} changes the shape of a tensor in place")
        gives_tensors = any("Tensor" in str(raw.type()) for raw in facts.outputs_of(node))
        if is_constant(arguments) and not gives_tensors and (results := self._runner.run(node, arguments)) is not None:
            return self._held(node, results)
        return self.in_graph(node, arguments)

    def _held(self, node: Any, results: Sequence[Any]) -> list[Any]:
        return [
            self.adopt(each, raw.type(), node, self._constant) for each, raw in zip(results, facts.outputs_of(node))
        ]

    def _constant(self, value: Any, path: str) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return Symbol(self.writer.raw(value), value, True, tuple(value.shape))

    def _structure(self, node: Any, name: str, arguments: list[Any]) -> Sequence[Any] | None:
        first: Any = arguments[0] if arguments else None
        if name == "Constant":
            type_ = node.output().type()
            if type_.kind() == "GeneratorType":
                return [Symbol(*self.writer.copy(node, []))]
            return self._held(node, [None if type_.kind() == "FunctionType" else node.output().toIValue()])
        if name in ("ListConstruct", "TupleConstruct"):
            return self._held(node, [arguments if name == "ListConstruct" else tuple(arguments)])
        if name == "DictConstruct" and is_constant(arguments[::2]):
            return self._held(node, [dict(zip(arguments[::2], arguments[1::2]))])
        if name in ("ListUnpack", "TupleUnpack") and not isinstance(first, Symbol):
            if len(first) != node.outputsSize():
                raise Raised
            return list(first)
        if name == "TupleSlice":
            return [first[node.i("beg") : node.i("end")]]
        if name == "unchecked_cast" and not _is_open(first):
            return [first]
        if name == "isinstance" and not _is_open(first):
            return [any(type_of(first).isSubtypeOf(each) for each in private_torch.tested_types(node))]
        return self._on_an_object(node, name, arguments)

    def _on_an_object(self, node: Any, name: str, arguments: list[Any]) -> Sequence[Any] | None:
        if name == "CreateObject":
            return [Instance({}, node.output().type(), None)]
        if name in ("Enter", "Exit") and arguments[0].type.qualified_name() == _NO_GRAD:
            return [None]
        if name not in ("GetAttr", "SetAttr"):
            return None
        owner, key = arguments[0], node.s("name")
        if not isinstance(owner, Instance):
            raise CannotEvaluate("an object is chosen at run time")
        if owner.source is not None and key not in owner:
            type_ = (node.output() if name == "GetAttr" else node.inputsAt(1)).type()
            owner[key] = self.adopt(owner.source(key), type_, None, self.stored, f"{owner.path}.{key}")
            for container in _containers_in(owner[key]):
                container.born = -1
        if name == "GetAttr":
            return [owner[key]]
        self._before_change(owner)
        owner[key] = arguments[1]
        return []

    def _on_a_container(self, node: Any, arguments: list[Any]) -> Sequence[Any] | None:
        kind = node.kind()
        if kind in _FOLDS and len(arguments) == 1 and not is_constant(arguments):
            return [self._folded(_FOLDS[kind], arguments[0], node.output().type())]
        if (
            kind in ("aten::tensor", "aten::as_tensor")
            and not is_constant(arguments)
            and isinstance(arguments[0][0], list)
        ):
            return [self._table_of_numbers(node, *arguments)]
        if kind == "aten::__contains__":
            return self._contains(*arguments)
        if (
            kind in ("aten::eq", "aten::ne")
            and isinstance(arguments[1], list)
            and len(arguments[0]) != len(arguments[1])
        ):
            return [kind == "aten::ne"]
        rule = containers.WRITES.get(kind) or containers.READS.get(kind)
        if rule is None or not containers.can_apply(kind, rule, arguments):
            if kind in containers.WRITES:
                raise KeepInGraph(arguments[0].origin)
            return None
        if kind in containers.WRITES:
            self._before_change(arguments[0])
        try:
            return self._held(node, [rule[0](*arguments)])
        except (LookupError, ValueError):
            raise Raised from None

    def _table_of_numbers(self, node: Any, rows: Any, *options: Any) -> Symbol:
        """The exporter makes a tensor of a flat list only."""
        sizes = [len(rows)]
        while isinstance(rows[0], Items):
            sizes.append(len(rows[0]))
            rows = Items([item for row in rows for item in row], rows[0].type, None)
        flat = self.on_numbers(node.kind(), [rows, *options], node.output().type())
        table = self.on_numbers(
            "aten::reshape", [flat, Items(sizes, torch.ListType.ofInts(), None)], node.output().type()
        )
        return described(Symbol(table.raw, table.example, True, tuple(sizes)))

    def _contains(self, container: Any, item: Any) -> list[Any] | None:
        keys = list(container)
        if is_constant([*keys, item]):
            return [item in keys]
        matches = [self.on_numbers("aten::eq", [item, key], torch.BoolType.get()) for key in keys]
        return [self._folded("aten::__or__", matches or [False], torch.BoolType.get())]

    def _folded(self, kind: str, numbers: Sequence[Any], type_: Any) -> Any:
        return functools.reduce(lambda *pair: self.on_numbers(kind, pair, type_), numbers)

    def on_numbers(self, kind: str, operands: Sequence[Any], type_: Any) -> Symbol:
        node = self.writer.add(kind, operands, type_)
        return Symbol(node.output(), *self._runner.run(node, operands) or ())

    def _property(self, node: Any, x: Symbol, rest: list[Any]) -> Any:
        kind, shape = node.kind(), x.shape
        if kind in _PROPERTIES and isinstance(x.example, torch.Tensor):
            return (self._runner.run(node, [x]) or [MISSING])[0]
        if shape is None or not is_constant(rest):
            return MISSING
        if kind == "aten::dim":
            return len(shape)
        if kind in ("aten::size", "prim::shape") and not rest:
            return self._held(node, [[self._size(x, axis) for axis in range(len(shape))]])[0]
        if kind in ("aten::size", "aten::len"):
            axis = rest[0] if rest else 0
            if not -len(shape) <= axis < len(shape):
                raise Raised
            return self._size(x, axis)
        return x.example.numel() if kind == "aten::numel" and None not in shape else MISSING

    def _size(self, x: Symbol, axis: int) -> Any:
        if (static := (x.shape or ())[axis]) is not None:
            return static
        return Symbol(self.writer.add("aten::size", [x, axis], torch.IntType.get()).output(), x.example.shape[axis])

    def in_graph(self, node: Any, arguments: list[Any]) -> list[Any]:
        raws, examples = self.writer.copy(node, arguments), self._runner.run(node, arguments)
        if arguments and isinstance(arguments[0], Symbol):
            self._note_change(node, arguments)
        if examples is None:
            return [Symbol(raw) for raw in raws]
        is_fixed = tensors.keeps_rank(node, arguments)
        if raws and str(raws[0].type()) == "List[Tensor]" and tensors.has_fixed_length(node, arguments):
            pieces = self.writer.add(
                "prim::ListUnpack", [Symbol(raws[0])], *[raws[0].type().getElementType()] * len(examples[0])
            )
            return self._held(
                node, [[described(Symbol(*each, is_fixed)) for each in zip(pieces.outputs(), examples[0])]]
            )
        results = []
        for raw, example in zip(raws, examples):
            is_tensor = isinstance(example, torch.Tensor)
            has_ranks = is_fixed and (is_tensor or (node.kind() in tensors.CUTS and isinstance(example, list)))
            shape = tensors.static_shape(node, arguments, example) if is_fixed and is_tensor else None
            results.append(described(Symbol(raw, example, has_ranks, shape)))
        return results

    def _note_change(self, node: Any, arguments: list[Any]) -> None:
        target = arguments[0]
        if node.kind() in containers.WRITES and not facts.is_tensor(target.raw):
            target.example, target.has_fixed_rank = MISSING, False
            for container in _containers_in(arguments[1:]) if node.kind() in _COPIES_ITS_LISTS else ():
                container.is_copied = True


def _containers_in(value: Any) -> list[Container]:
    if not isinstance(value, (list, tuple, dict)) or isinstance(value, Instance):
        return []
    inner = (each for item in (value.values() if isinstance(value, dict) else value) for each in _containers_in(item))
    return [value, *inner] if isinstance(value, Container) else list(inner)


def _is_open(value: Any) -> bool:
    """Whether its type is known only at run time."""
    return isinstance(value, Symbol) and value.raw.type().kind() in ("OptionalType", "UnionType", "AnyType")


def _is_same(first: Any, second: Any) -> bool | None:
    if first is second:
        return True
    if _is_open(first) or _is_open(second):
        return None
    if first is None or second is None or not (isinstance(first, Symbol) or isinstance(second, Symbol)):
        return False
    # A tensor may come back as it was from `to` or `contiguous`, and then does so for every input.
    are_tensors = all(isinstance(getattr(each, "example", None), torch.Tensor) for each in (first, second))
    return first.example is second.example if are_tensors else None

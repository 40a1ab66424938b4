"""Following a script's branches and loops, and keeping those that hang on the input."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from ... import private_torch
from ...graph import facts, locations
from .operators import Operators
from .values import MISSING, UNSET, CannotEvaluate, Container, Instance, KeepInGraph, Raised, Symbol, is_constant, now
from .writer import described, type_of

_MOST_PLAIN_ROUNDS, _MOST_ROUNDS = 8, 1024  # of an unrolled loop that does not, or does, work on a container


@dataclass
class _Body:
    """A branch or loop body that stays in the graph."""

    is_loop: bool
    start: int = field(default_factory=now)
    changed: dict[int, tuple[Container, Any]] = field(default_factory=dict)  # older containers, as they were


class Evaluator:
    def __init__(self, kept: set[Any], names: Sequence[str], dynamic: Mapping[str, Any]) -> None:
        self._kept, self._names, self._dynamic = kept, iter(names), dynamic
        self._operators = Operators(kept, self._before_change)
        self.writer, self.weights, self.left_out = self._operators.writer, self._operators.weights, list[str]()
        self._values: dict[Any, Any] = {}
        self._bodies: list[_Body] = []
        self._branch_start = 0  # of the branch whose results are being merged

    def run(self, graph: Any, model: Any, args: Sequence[Any], given: int) -> Any:
        parameters = private_torch.parameters_of(model)
        held = [self._operators.stored(model, "")] if isinstance(model, torch.nn.Module) else []
        for position, parameter in enumerate(parameters):
            value = args[position] if position < len(args) else parameter.default_value
            is_default = position >= given and not isinstance(value, torch.Tensor) and value == parameter.default_value
            leaf = (lambda each, path: each) if is_default else self._input
            held.append(self._operators.adopt(value, parameter.type, None, leaf, parameter.name))
        return self._block(graph, held)[0]

    def _input(self, value: Any, path: str) -> Any:
        if not isinstance(value, (torch.Tensor, bool, int, float)):
            return value
        raw, name = self.writer.graph.addInput(), next(self._names, None)
        raw.setDebugName(path.replace(".", "_"))
        if not isinstance(value, torch.Tensor):
            return Symbol(raw.setType(type_of(value)), value)
        raw.inferTypeFrom(value)
        axes = range(value.dim()) if name is None and self._dynamic else self._dynamic.get(name or "", ())
        varying = {axis % max(value.dim(), 1) for axis in axes}
        return Symbol(
            raw, value, True, tuple(None if axis in varying else size for axis, size in enumerate(value.shape))
        )

    def _block(self, block: Any, arguments: Sequence[Any] = ()) -> list[Any]:
        self._values.update(zip(block.inputs(), arguments))
        for node in block.nodes():
            step = {"prim::If": self._branch, "prim::Loop": self._loop}.get(node.kind(), self._operators.evaluate)
            self._values.update(
                zip(facts.outputs_of(node), step(node, [self._values[raw] for raw in facts.inputs_of(node)]))
            )
        return [self._values[raw] for raw in block.outputs()]

    def _before_change(self, container: Container) -> None:
        around = [body for body in self._bodies if container.born < body.start]
        if container.is_copied:
            raise CannotEvaluate("a container changes after a branch or loop has passed it on")
        if any(body.is_loop for body in around):
            raise KeepInGraph(container.origin)
        for body in around:
            body.changed.setdefault(id(container), (container, container.content()))

    @contextlib.contextmanager
    def _inside(self, block: Any, is_loop: bool = False) -> Iterator[_Body]:
        self._bodies.append(_Body(is_loop))
        try:
            with self.writer.graph.insert_point_guard(block.returnNode()):
                yield self._bodies[-1]
        finally:
            self._bodies.pop()

    # Branches

    def _branch(self, node: Any, arguments: list[Any]) -> list[Any]:
        (condition,), sources = arguments, list(node.blocks())
        if not isinstance(condition, Symbol):
            return self._block(sources[not condition])
        self.writer.place = node
        start = now()
        made, ends, before = self.writer.add("prim::If", [condition]), [], {}
        for source in sources:
            with self._inside(made.addBlock()) as body:
                results = None
                with contextlib.suppress(Raised):
                    results = self._block(source)
            ends.append((results, {key: each.content() for key, (each, _) in body.changed.items()}))
            for container, content in body.changed.values():
                container.restore({**container, **content} if isinstance(container, Instance) else content)
            before.update(body.changed)
        self.writer.place, self._branch_start = node, start
        if any(results is None for results, _ in ends):
            return self._without_the_raising_side(node, made, ends, before)
        for key, (container, content) in before.items():
            container.restore(
                self._merged_content(made, condition, container, *(end.get(key, content) for _, end in ends))
            )
        return [self._merged(made, condition, *pair) for pair in zip(*(results or () for results, _ in ends))]

    def _without_the_raising_side(self, node: Any, made: Any, ends: list[Any], before: dict[int, Any]) -> list[Any]:
        survivors = [(block, *end) for block, end in zip(made.blocks(), ends) if end[0] is not None]
        for block, _, contents in survivors:
            for inner in list(block.nodes()):
                inner.moveBefore(made)
            for key, content in contents.items():
                before[key][0].restore(content)
        made.destroy()
        if not survivors:
            raise Raised
        self.left_out.append(locations.of_node(node))
        return survivors[0][1]

    def _merged_content(self, made: Any, condition: Symbol, container: Any, first: Any, second: Any) -> Any:
        if isinstance(container, Instance):  # a side that has not read an attribute has the module's
            first, second = {**container, **first}, {**container, **second}
        if (list(first) != list(second)) if isinstance(first, dict) else len(first) != len(second):
            raise KeepInGraph(container.origin)
        if isinstance(first, dict):
            return {key: self._merged(made, condition, each, second[key]) for key, each in first.items()}
        return [self._merged(made, condition, *pair) for pair in zip(first, second)]

    def _merged(self, made: Any, condition: Symbol, first: Any, second: Any) -> Any:
        if first is second or second is UNSET:
            return first if first is second else self._from_one_side(made, condition, first, 0)
        if first is UNSET:
            return self._from_one_side(made, condition, second, 1)
        if type(first) is type(second) and isinstance(first, (tuple, Container)) and not isinstance(first, Instance):
            if len(first) == len(second) and (not isinstance(first, dict) or list(first) == list(second)):  # type: ignore[arg-type]
                content = self._merged_content(made, condition, first, first, second)
                return tuple(content) if isinstance(first, tuple) else self._copy_of((first, second), content)
        elif is_constant([first, second]) and (type(first), first) == (type(second), second):
            return first
        return self._output(made, condition, first, second)

    def _from_one_side(self, made: Any, condition: Symbol, value: Any, side: int) -> Any:
        if isinstance(value, (tuple, Container)) and not isinstance(value, Instance):
            blank: Any = dict.fromkeys(value, UNSET) if isinstance(value, dict) else [UNSET] * len(value)  # type: ignore[arg-type]
            content = self._merged_content(made, condition, value, *((blank, value) if side else (value, blank)))
            return tuple(content) if isinstance(value, tuple) else self._copy_of([value], content)
        return (
            self._output(made, condition, *((UNSET, value) if side else (value, UNSET)))
            if isinstance(value, Symbol)
            else value
        )

    def _copy_of(self, originals: Sequence[Any], content: Any) -> Container:
        """One container for either of `originals`. If one of those is older than the branch, none may change now."""
        made = type(originals[0])(content, originals[0].type, originals[0].origin)
        if any(each.is_copied or each.born < self._branch_start for each in originals):
            for each in (made, *originals):
                each.is_copied = True
        return made

    def _output(self, made: Any, condition: Symbol, *sides: Any) -> Symbol:
        known = [each for each in sides if each is not UNSET]
        types = [type_of(each) for each in known if each is not None]
        type_ = next((each for each in types if each.kind() == "OptionalType"), types[0])
        if any(each is None for each in known) and type_.kind() != "OptionalType":
            type_ = torch.OptionalType(type_)
        for block, each in zip(made.blocks(), sides):
            with self._inside(block):
                block.registerOutput(self._passed_on(each, type_))
        return _either(made.addOutput().setType(type_), known[::-1] if condition.example is False else known)

    def _passed_on(self, value: Any, type_: Any = None) -> Any:
        if isinstance(value, Container):
            value.is_copied = True
        return self.writer.raw(value, type_)

    # Loops

    def _loop(self, node: Any, arguments: list[Any]) -> list[Any]:
        count, going, *carried = arguments
        (source,) = node.blocks()
        most = _MOST_ROUNDS if self._works_on_containers(node, carried) else _MOST_PLAIN_ROUNDS
        is_while = count == torch.iinfo(torch.int64).max
        if node in self._kept or not is_constant([count, going]) or (count > most and not is_while):
            return self._loop_in_graph(node, count, going, carried)
        for number in itertools.count():
            if isinstance(going, Symbol) or number > most:
                raise KeepInGraph(node)
            if not going or number >= count:
                break
            going, *carried = self._block(source, [number, *carried])
        return carried

    def _works_on_containers(self, node: Any, carried: list[Any]) -> bool:
        inside = list(facts.all_nodes(next(node.blocks())))
        outer = {raw for each in inside for raw in facts.inputs_of(each)}.difference(*map(facts.outputs_of, inside))
        values = (*carried, *(self._values.get(raw) for raw in outer))
        return any(isinstance(each, (tuple, Container)) and not isinstance(each, Instance) for each in values)

    def _loop_in_graph(self, node: Any, count: Any, going: Any, carried: list[Any]) -> list[Any]:
        (source,) = node.blocks()
        self.writer.place, types = node, [raw.type() for raw in source.inputs()]
        starts = [Symbol(self._passed_on(*each)) for each in zip(carried, types[1:])]
        made = self.writer.add("prim::Loop", [count, going, *starts], *types[1:])
        block = made.addBlock()
        examples = [0, *(each.example if isinstance(each, Symbol) else MISSING for each in carried)]
        inputs = [Symbol(block.addInputToBlock().setType(type_), each) for type_, each in zip(types, examples)]
        with self._inside(block, is_loop=True):
            try:
                ends = self._block(source, inputs)
            except Raised:
                raise CannotEvaluate("a loop's body always raises") from None
            for each, raw in zip(ends, source.outputs()):
                block.registerOutput(self._passed_on(each, raw.type()))
        return [_either(raw, [end, start]) for raw, end, start in zip(made.outputs(), ends[1:], inputs[1:])]


def _either(raw: Any, candidates: Sequence[Any]) -> Symbol:
    """The first candidate gives the example."""
    examples = [each.example if isinstance(each, Symbol) else each for each in candidates]
    if not facts.is_tensor(raw):
        return Symbol(raw, examples[0] if isinstance(examples[0], (bool, int, float)) else MISSING)
    if any(not isinstance(each, torch.Tensor) or each.dtype != examples[0].dtype for each in examples):
        return Symbol(raw)
    shape = facts.common(facts.Facts(None, each.shape) for each in candidates).shape
    return described(Symbol(raw, examples[0], shape is not None, shape))

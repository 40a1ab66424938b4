"""Whether each operator of a program gives, at other sizes, the shapes that the program has written down for it."""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ..._core import aten
from ..._objects import structure
from .. import private_torch, programs
from ..private_torch import Expression

Values = Mapping[Expression, int]  # of the symbols for the inputs' sizes
_Shapes = list[tuple[int, ...]]
_OPEN = -1  # for a size that the program does not predict
_UNUSABLE = object()  # for an argument that is not known, with which no operator runs


class Miss(enum.Enum):
    COUNT = enum.auto()
    RANK = enum.auto()
    SIZE = enum.auto()


@dataclass(frozen=True)
class _Number:
    """A symbolic one, which is equal to its like in another program."""

    expression: Expression
    kind: type


@dataclass(frozen=True)
class _Form:
    """A tensor without its elements."""

    shape: tuple[int | _Number, ...]
    dtype: torch.dtype


class _Call:
    """An operator with the forms of its arguments and results. Layers and paths repeat, so one stands for all alike."""

    def __init__(self, operator: Any, arguments: Any, results: tuple[_Form, ...]) -> None:
        self._operator = operator
        self._arguments = arguments
        self._results = results
        self._symbols = tuple(_symbols_in((arguments, results)))
        self._outcomes: dict[tuple[int | None, ...], tuple[_Shapes, _Shapes] | None] = {}

    def predicted_and_real(self, values: Values) -> tuple[_Shapes, _Shapes] | None:
        """None where the operator fails, as the model then does, or where an argument comes from the data."""
        key = tuple(map(values.get, self._symbols))
        if key not in self._outcomes:
            self._outcomes[key] = self._try_at(values)
        return self._outcomes[key]

    def _try_at(self, values: Values) -> tuple[_Shapes, _Shapes] | None:
        try:
            args, keywords = torch.fx.node.map_aggregate(self._arguments, functools.partial(_at_sizes, values))
            real = _real_shapes(self._operator, args, keywords)
            if real is None:
                return None
            return [_at_sizes(values, each).shape for each in self._results], real
        except Exception:
            return None


_shared_call = functools.lru_cache(maxsize=2**12)(_Call)


class Predictions:
    def __init__(self, program: torch.export.ExportedProgram) -> None:
        first_nodes: dict[_Call, torch.fx.Node] = {}
        for node in (call.node for call in programs.calls(program.graph_module)):
            if _may_miss(node):
                first_nodes.setdefault(_call_of(node), node)
        self._calls = {node: call for call, node in first_nodes.items()}

    def sizes(self) -> list[Expression]:
        """The dynamic ones of those operators' inputs."""
        fakes = (each.meta.get("val") for node in self._calls for each in node.all_input_nodes)
        sizes = (size for fake in fakes if isinstance(fake, torch.Tensor) for size in fake.shape)
        return list(dict.fromkeys(map(private_torch.expression_of, filter(aten.is_symbolic, sizes))))

    def misses(self, values: Values) -> Iterator[tuple[torch.fx.Node, Miss]]:
        for node, call in self._calls.items():
            shapes = call.predicted_and_real(values)
            if shapes and (miss := _compare(*shapes)):
                yield node, miss

    def is_right(self, node: torch.fx.Node, values: Values) -> bool:
        shapes = self._calls[node].predicted_and_real(values)
        return shapes is not None and _compare(*shapes) is None


def _may_miss(node: torch.fx.Node) -> bool:
    if not programs.is_operator(node):
        return False
    if _is_pointwise(node):
        return _loses_a_dynamic_size(node)
    # Without axes, ONNX's Squeeze finds them at run time too.
    if node.target in (torch.ops.aten.squeeze.default, torch.ops.aten.squeeze_copy.default) and _ends_pointwise(node):
        return False
    fakes = (each.meta.get("val") for each in node.all_input_nodes)
    return any(isinstance(fake, torch.Tensor) and any(map(aten.is_symbolic, fake.shape)) for fake in fakes)


def _loses_a_dynamic_size(pointwise: torch.fx.Node) -> bool:
    """Once torch has assumed that a dynamic size is 1, it broadcasts that to a plain 1."""
    result = pointwise.meta.get("val")
    operands = (each.meta.get("val") for each in pointwise.all_input_nodes)
    if not isinstance(result, torch.Tensor):
        return False
    for operand in (each for each in operands if isinstance(each, torch.Tensor)):
        for given, made in zip(reversed(operand.shape), reversed(result.shape)):
            if aten.is_symbolic(given) and not aten.is_symbolic(made) and made == 1:
                return True
    return False


def _is_pointwise(node: torch.fx.Node) -> bool:
    return programs.is_operator(node) and torch.Tag.pointwise in node.target.tags  # type: ignore[union-attr]


def _ends_pointwise(node: torch.fx.Node) -> bool:
    """Whether only pointwise operators lie between this node and the outputs."""
    reached = dict.fromkeys(node.users)
    pending = list(reached)
    for user in pending:
        if user.op != "output" and not _is_pointwise(user):
            return False
        pending += [each for each in user.users if each not in reached]
        reached.update(dict.fromkeys(user.users))
    return True


def _call_of(node: torch.fx.Node) -> _Call:
    arguments: Any = torch.fx.node.map_aggregate((node.args, tuple(node.kwargs.items())), _described)
    results = tuple(map(_predicted_form, _tensors_in(node.meta.get("val"))))
    return _shared_call(node.target, arguments, results)


def _described(given: Any) -> Any:
    """Without anything that keeps a program alive."""
    if isinstance(given, torch.fx.Node):
        return torch.fx.node.map_aggregate(given.meta.get("val", _UNUSABLE), _described)
    if isinstance(given, torch.Tensor):
        return _Form(tuple(map(_described, given.shape)), given.dtype)
    if isinstance(given, torch.device):
        return torch.device("meta")
    if type(given) in structure.SYMBOLIC:
        return _Number(private_torch.expression_of(given), private_torch.plain_type_of(given))
    return given if isinstance(given, Hashable) else _UNUSABLE


def _predicted_form(result: torch.Tensor) -> _Form:
    """A size that the program leaves open says nothing, but the number of results and their ranks still do."""
    shape = tuple(_OPEN if aten.is_from_the_data(size) else _described(size) for size in result.shape)
    return _Form(shape, result.dtype)


def _symbols_in(described: Any) -> set[Expression]:
    if isinstance(described, _Number):
        return described.expression.free_symbols
    if isinstance(described, _Form):
        return _symbols_in(described.shape)
    if isinstance(described, (tuple, list)):
        return {symbol for each in described for symbol in _symbols_in(each)}
    return set()


def _at_sizes(values: Values, described: Any) -> Any:
    if isinstance(described, _Number):
        return described.kind(private_torch.evaluator(described.expression)(values))
    if isinstance(described, _Form):
        return _Form(tuple(_at_sizes(values, size) for size in described.shape), described.dtype)
    return described


@functools.lru_cache(maxsize=2**14)  # many Meta kernels are written in Python
def _real_shapes(operator: Any, args: tuple[Any, ...], keywords: tuple[tuple[str, Any], ...]) -> _Shapes | None:
    args, kwargs = torch.fx.node.map_aggregate((args, dict(keywords)), _on_shapes_alone)
    try:
        return [tuple(each.shape) for each in _tensors_in(operator(*args, **kwargs))]
    except Exception:
        return None


def _on_shapes_alone(given: Any) -> Any:
    if isinstance(given, _Form):
        return torch.empty(given.shape, dtype=given.dtype, device="meta")  # type: ignore[arg-type]
    return given


def _tensors_in(results: object) -> list[torch.Tensor]:
    return [each for each in aten.as_list(results) if isinstance(each, torch.Tensor)]


def _compare(predicted: _Shapes, real: _Shapes) -> Miss | None:
    if len(predicted) != len(real):
        return Miss.COUNT
    if list(map(len, predicted)) != list(map(len, real)):
        return Miss.RANK
    sizes = zip(itertools.chain(*predicted), itertools.chain(*real))
    if any(written not in (actual, _OPEN) for written, actual in sizes):
        return Miss.SIZE
    return None

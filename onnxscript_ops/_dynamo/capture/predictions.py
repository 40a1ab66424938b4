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
from .. import private_torch, programs
from ..private_torch import Expression

Values = Mapping[Expression, int]  # of the symbols for the inputs' sizes
_Shapes = list[tuple[int, ...]]
_OPEN = -1  # for a size that the program does not predict


class Miss(enum.Enum):
    COUNT = enum.auto()
    RANK = enum.auto()
    SIZE = enum.auto()


class Predictions:
    def __init__(self, program: torch.export.ExportedProgram) -> None:
        # Layers repeat, so one node stands for all that are alike.
        alike: dict[Hashable, torch.fx.Node] = {}
        for node in (call.node for call in programs.calls(program.graph_module)):
            if _may_miss(node):
                alike.setdefault((node.target, repr(torch.fx.map_arg((node.args, node.kwargs), _described))), node)
        self._nodes = list(alike.values())

    def sizes(self) -> list[Expression]:
        """The dynamic ones of those operators' inputs."""
        fakes = (each.meta.get("val") for node in self._nodes for each in node.all_input_nodes)
        sizes = (size for fake in fakes if isinstance(fake, torch.Tensor) for size in fake.shape)
        return list(dict.fromkeys(map(private_torch.expression_of, filter(aten.is_symbolic, sizes))))

    def misses(self, values: Values) -> Iterator[tuple[torch.fx.Node, Miss]]:
        for node in self._nodes:
            shapes = _predicted_and_real(node, values)
            if shapes and (miss := _compare(*shapes)):
                yield node, miss

    def is_right(self, node: torch.fx.Node, values: Values) -> bool:
        shapes = _predicted_and_real(node, values)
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


def _described(node: torch.fx.Node) -> str:
    fake = node.meta.get("val")
    if isinstance(fake, torch.Tensor):
        return repr((fake.dtype, *fake.shape))
    return repr(fake)


@dataclass(frozen=True)
class _Form:
    """A tensor without its elements."""

    shape: tuple[int, ...]
    dtype: torch.dtype


def _on_shapes_alone(given: Any) -> Any:
    if isinstance(given, _Form):
        return torch.empty(given.shape, dtype=given.dtype, device="meta")
    return given


def _predicted_and_real(node: torch.fx.Node, values: Values) -> tuple[_Shapes, _Shapes] | None:
    """None where the operator fails, as the model then does, or where an argument comes from the data."""

    def at_these_sizes(given: Any) -> Any:
        if isinstance(given, torch.fx.Node):
            given = given.meta["val"]
        if isinstance(given, torch.Tensor):
            return _Form(_shape(given, values), given.dtype)
        if isinstance(given, torch.device):
            return torch.device("meta")
        return _number(given, values)

    try:
        args, kwargs = torch.fx.node.map_aggregate((node.args, node.kwargs), at_these_sizes)
        real = _real_shapes(node.target, args, tuple(kwargs.items()))  # type: ignore[arg-type]
        if real is None:
            return None
        return _predicted_shapes(node, values), real
    except Exception:
        return None


def _predicted_shapes(node: torch.fx.Node, values: Values) -> _Shapes:
    """A size that the program leaves open says nothing, but the number of results and their ranks still do."""

    def predicted(size: int | torch.SymInt) -> int:
        return _OPEN if aten.is_from_the_data(size) else _number(size, values)

    return [tuple(map(predicted, each.shape)) for each in _tensors_in(node.meta["val"])]


@functools.lru_cache(maxsize=2**14)  # layers and paths repeat, and many Meta kernels are written in Python
def _real_shapes(operator: Any, args: tuple[Any, ...], keywords: tuple[tuple[str, Any], ...]) -> _Shapes | None:
    args, kwargs = torch.fx.node.map_aggregate((args, dict(keywords)), _on_shapes_alone)
    try:
        return [tuple(each.shape) for each in _tensors_in(operator(*args, **kwargs))]
    except Exception:
        return None


def _number(given: Any, values: Values) -> Any:
    if not isinstance(given, (torch.SymInt, torch.SymFloat)):
        return given
    number = private_torch.evaluator(private_torch.expression_of(given))(values)
    if isinstance(given, torch.SymInt):
        return int(number)
    return float(number)


def _shape(tensor: torch.Tensor, values: Values) -> tuple[int, ...]:
    return tuple(_number(size, values) for size in tensor.shape)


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

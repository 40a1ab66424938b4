"""Running one operator on the example, and telling which facts of its results hold for every input."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch

from onnxscript_ops._interface import Shape

from ... import private_torch
from ...graph import facts
from ...graph.probe import SIZED_BY_DATA
from .values import MISSING, Items, Symbol, example_of, symbols_in


def _kinds(names: str) -> set[str]:
    return {f"aten::{name}" for name in names.split()}


# The position of the argument that lists the sizes of the result.
_SIZE_ARGUMENT = {
    **dict.fromkeys(_kinds("zeros ones empty full rand randn"), 0),
    **dict.fromkeys(_kinds("view reshape expand new_zeros new_ones new_empty new_full"), 1),
}
_SAME_SHAPE = _kinds("clone contiguous detach to type_as relu sigmoid tanh softmax dropout layer_norm group_norm")
_LISTS_BY_RANK = _kinds("meshgrid broadcast_tensors where nonzero_numpy")
CUTS = _kinds("split split_with_sizes tensor_split chunk unbind")
_MAY_BE_SIZED_BY_DATA = SIZED_BY_DATA | _kinds(
    "index repeat_interleave where bincount one_hot unique_dim_consecutive _pack_padded_sequence _pad_packed_sequence"
)


class Runner:
    def __init__(self) -> None:
        self._functions: dict[Any, Callable[..., Any]] = {}

    def run(self, node: Any, arguments: Sequence[Any]) -> list[Any] | None:
        """The results on the example, or None where it fails, as a branch that it does not take may."""
        if any(each.example is MISSING for each in symbols_in(arguments)):
            return None
        examples = example_of(list(arguments))
        if node.kind().endswith("_") and examples and isinstance(examples[0], torch.Tensor):
            examples[0] = examples[0].detach().clone()
        if node not in self._functions:
            self._functions[node] = private_torch.function_of(node)
        with contextlib.suppress(RuntimeError, IndexError, ValueError, torch.jit.Error):
            results = self._functions[node](*examples)
            # What comes back as it went in keeps its identity, which `is` may ask about.
            same = {id(now): given.example for now, given in zip(examples, arguments) if isinstance(given, Symbol)}
            return [same.get(id(each), each.detach()) if isinstance(each, torch.Tensor) else each for each in results]
        return None


def keeps_rank(node: Any, arguments: Sequence[Any]) -> bool:
    """Whether the results have the example's rank for every input."""
    if _listed_sizes(node, arguments) is not None:
        return True
    if node.kind() in ("aten::squeeze", "aten::squeeze_"):
        shape, axes = arguments[0].shape, arguments[1:] and arguments[1]
        if shape is None or symbols_in(axes):
            return False
        listed = range(len(shape)) if len(arguments) == 1 else axes if isinstance(axes, list) else [axes]
        return not shape or all(shape[axis] is not None for axis in listed)
    return all(
        each.has_fixed_rank or each.raw.type().kind() not in ("TensorType", "ListType")
        for each in symbols_in(arguments)
    )


def _listed_sizes(node: Any, arguments: Sequence[Any]) -> Shape | None:
    sizes = arguments[_SIZE_ARGUMENT[node.kind()]] if node.kind() in _SIZE_ARGUMENT else None
    if not isinstance(sizes, Items):
        return None
    return tuple(size if isinstance(size, int) and size >= 0 else None for size in sizes)


def static_shape(node: Any, arguments: Sequence[Any], example: torch.Tensor) -> Shape | None:
    """For a result of fixed rank. Only the commonest rules are here; the exporter's own inference comes later."""
    kind, symbols = node.kind(), symbols_in(arguments)
    is_plain = kind.startswith("aten::") and kind not in _MAY_BE_SIZED_BY_DATA
    takes_numbers = any(facts.is_tensor(each.raw) and each.shape == () for each in symbols)  # which may be sizes
    if is_plain and not takes_numbers and all(each.shape is not None and None not in each.shape for each in symbols):
        return tuple(example.shape)
    first = arguments[0].shape if arguments and isinstance(arguments[0], Symbol) else None
    if first is not None and kind in _SAME_SHAPE:
        return first
    if first is not None and kind == "aten::unsqueeze" and isinstance(arguments[1], int):
        axis = arguments[1] % (len(first) + 1)
        return (*first[:axis], 1, *first[axis:])
    if first and kind == "aten::linear" and len(arguments[1].shape or ()) == 2:
        return (*first[:-1], arguments[1].shape[0])
    return _listed_sizes(node, arguments)


def has_fixed_length(node: Any, arguments: Sequence[Any]) -> bool:
    """For an operator that gives a list of tensors."""
    kind = node.kind()
    if kind in _LISTS_BY_RANK:
        return keeps_rank(node, arguments) and not any(
            each.raw.type().kind() == "ListType" for each in symbols_in(arguments)
        )
    if kind not in CUTS:
        return False
    if isinstance(arguments[1], Items) or (kind == "aten::tensor_split" and isinstance(arguments[1], int)):
        return True
    shape = arguments[0].shape
    return bool(shape) and not symbols_in(arguments[1:]) and shape[arguments[-1]] is not None

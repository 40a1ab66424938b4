"""Following sizes through the small tensors that a model makes of them, as a detector does with its levels' shapes.

To torch.export, a number that is read from any tensor hangs on data, and many operators cannot take such a size.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .. import private_torch

_READS = ("aten::item", "aten::_local_scalar_dense")
_LARGEST = 64  # elements


def _along(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, dim=0: function(x, axis=dim)


def _sliced(x: np.ndarray, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> np.ndarray:
    return x.take(range(x.shape[dim])[start:end:step], axis=dim)


def _divided(x: np.ndarray, y: np.ndarray | int, rounding_mode: str | None = None) -> np.ndarray:
    """Rounding toward zero is Python's `//` where neither number is negative."""
    operands = (*_as_array(x).flat, *_as_array(y).flat)
    if rounding_mode == "floor" or (rounding_mode == "trunc" and all(map(private_torch.is_nonnegative, operands))):
        return x // y
    raise ValueError(rounding_mode)


# Each works on arrays of symbolic integers, and takes the operator's positional arguments.
_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("scalar_tensor", "to", "detach", "detach_", "clone", "alias"), lambda x, *_: x),
    "stack": _along(np.stack),
    "cat": _along(np.concatenate),
    "cumsum": _along(np.cumsum),
    "prod": lambda x, dim=None: np.prod(x, axis=dim),
    "sum": lambda x, dims=None: np.sum(x, axis=dims and tuple(dims)),
    "select": lambda x, dim, index: x.take(index, axis=dim),
    "slice": _sliced,
    "unbind": lambda x, dim=0: list(np.moveaxis(x, dim, 0)),
    **{name: getattr(operator, name) for name in ("add", "sub", "mul")},
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "div": _divided,
}


class SizeTensors:
    def __init__(self, answers: bool) -> None:
        self._answers = answers  # or else only notes that it could
        # With the count of writes. torch would copy a new tensor that we held, and the copy has no node.
        self._known: dict[torch.fx.Node, tuple[int, np.ndarray]] = {}
        self._tracer: torch.fx.Tracer | None = None
        self.could_answer = False

    def record(
        self, as_usual: Callable[[], Any], mode: Any, overload: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """Record a call, and follow the contents of small tensors that are made of sizes."""
        self._tracer = mode.tracer
        name = overload.name().partition(".")[0]
        if name in _READS and (contents := self._contents(args[0])) is not None:
            self.could_answer = True
            if self._answers:
                return contents.item()
            return as_usual()
        rule = _RULES.get(name.removeprefix("aten::"))
        starts_with_a_number = bool(args) and isinstance(args[0], (int, torch.SymInt))
        results = None
        if rule and (self._known or starts_with_a_number) and kwargs.get("alpha", 1) == 1:
            rounding = [kwargs["rounding_mode"]] if "rounding_mode" in kwargs else []
            results = self._by_rule(rule, [*args, *rounding])
        made = as_usual()
        if results is not None:
            self._note(made, results)
        return made

    def _by_rule(self, rule: Callable[..., Any], args: Sequence[Any]) -> Any:
        """None if an operand is not known, or the call has a form that the rule lacks."""
        try:
            return rule(*map(self._as_operand, args))
        except (LookupError, TypeError, ValueError):
            return None

    def _note(self, made: Any, contents: Any) -> None:
        """Remember the contents of a call's results, if they are few and all whole numbers."""
        tensors = made if isinstance(made, (list, tuple)) else [made]
        # One that is made in inference mode does not count its writes, so its contents cannot be trusted later.
        if any(each.dtype != torch.int64 or each.is_inference() for each in tensors):
            return
        contents_of_each = contents if tensors is made else [contents]
        for tensor, own in zip(tensors, contents_of_each):
            array = _as_array(own)
            if array.size <= _LARGEST and all(isinstance(each, (int, torch.SymInt)) for each in array.flat):
                self._known[private_torch.node_of(self._tracer, tensor)] = tensor._version, array

    def _as_operand(self, given: object) -> object:
        """An argument for a rule. Raises LookupError for a tensor whose contents are not known."""
        if isinstance(given, list):
            return list(map(self._as_operand, given))
        if isinstance(given, torch.SymInt):
            return _as_array(given)
        if not isinstance(given, torch.Tensor):
            return given
        contents = self._contents(given)
        if contents is None:
            raise LookupError
        return contents

    def _contents(self, tensor: torch.Tensor) -> np.ndarray | None:
        """None once the tensor, or a view of it, has been written to."""
        writes, contents = self._known.get(private_torch.node_of(self._tracer, tensor), (None, None))
        if contents is not None and writes == tensor._version:
            return contents
        return None


def _as_array(contents: object) -> np.ndarray:
    """numpy would ask a symbolic integer for its value."""
    if isinstance(contents, np.ndarray):
        return contents
    array = np.empty((), dtype=object)
    array[()] = contents
    return array

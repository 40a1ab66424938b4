"""Sparing the exporter work that does not change its result. Each path through a model pays for that work again."""

from __future__ import annotations

import contextlib
import functools
import sys
import traceback
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from ..._core.patching import Patches
from .. import private_torch

if TYPE_CHECKING:
    import onnx_ir as ir

_remembering = functools.lru_cache(maxsize=2**14, typed=True)


def remember_sympys_answers(patches: Patches) -> None:
    """Its expressions never change, yet it works these facts out again for every operator and every path."""
    import sympy  # slow to import
    from sympy.core import relational

    for name in ("is_eq", "is_ge"):
        patches.put(relational, name, _remembering(getattr(relational, name)))
    patches.put(sympy.Expr, "is_number", property(_remembering(sympy.Expr.is_number.fget)))
    symbols_of: Callable[[Any], set[Any]] = _remembering(sympy.Basic.free_symbols.fget)
    # A caller may change the set that it is given.
    patches.put(sympy.Basic, "free_symbols", property(lambda expression: symbols_of(expression).copy()))


class _Stack(traceback.StackSummary):
    """With what torch.fx asks of its own `CapturedTraceback`."""

    def summary(self) -> traceback.StackSummary:
        return self


def remember_source_lines(patches: Patches) -> None:
    """For each node, torch looks up the source of every frame on the stack, and then keeps a few."""
    summary_of = functools.cache(traceback.FrameSummary)

    def extract() -> _Stack:
        frames = traceback.walk_stack(sys._getframe(1))
        summaries = [summary_of(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in frames]
        return _Stack(reversed(summaries))

    patches.put(private_torch.NODE_MAKER(), "CapturedTraceback", SimpleNamespace(extract=extract))


def skip_rules_for_other_operators(
    original: Callable[..., Any], rule: Any, model: ir.Model, graph: ir.Graph, node: ir.Node, **kwargs: Any
) -> Any:
    """The optimizer tries each rule on each node, and some rules go through the whole graph before they look at it."""
    if not private_torch.can_end_at(rule, node):
        return None
    return original(rule, model, graph, node, **kwargs)


class Shortcuts:
    """For the captures after the example's, which stays PyTorch's own.

    torch remembers the shapes that each call has given. That pays only where layers repeat with the same sizes, and not
    in a decoding step, where each layer's past has its own axes. The example's capture shows which it is.
    """

    def __init__(self) -> None:
        self._shape_cache_pays = True

    @contextlib.contextmanager
    def around_a_capture(self, is_example: bool) -> Iterator[None]:
        if is_example:
            before = private_torch.shape_cache_balance()
            yield
            self._shape_cache_pays = private_torch.shape_cache_balance() >= before
            return
        caching = contextlib.nullcontext() if self._shape_cache_pays else private_torch.without_the_shape_cache()
        with for_another_path(), caching:
            yield


@contextlib.contextmanager
def for_another_path() -> Iterator[None]:
    """Leaves out of a program what only its user would read, who gets just the example's."""
    patches = Patches()
    try:
        patches.hook(private_torch.DESCRIBE_TENSOR, _without_the_memory_format)
        with private_torch.compiling_graphs_on_first_use():
            yield
    finally:
        patches.undo()


def _without_the_memory_format(original: Callable[..., object], tensor: object) -> object:
    return original(tensor, include_contiguity=False)

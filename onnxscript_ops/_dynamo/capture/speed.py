"""Sparing torch.export work on dynamic sizes, which takes most of a capture's time."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from ..._core.patching import Patches
from .. import private_torch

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
        patches = Patches()
        with contextlib.ExitStack() as undo:
            undo.callback(patches.undo)
            patches.hook(private_torch.DESCRIBE_TENSOR, _without_the_memory_format)
            if not self._shape_cache_pays:
                undo.enter_context(private_torch.without_the_shape_cache())
            yield


def _without_the_memory_format(original: Callable[..., object], tensor: object) -> object:
    """Decomposing the program describes its tensors again."""
    return original(tensor, include_contiguity=False)

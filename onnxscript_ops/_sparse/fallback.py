"""Exporting a model with sparse tensors once more, after the exporter has failed on it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from .._core import aten
from .._core.export import Export, Host
from .._core.patching import Patches
from .._formulas.registry import are_available
from .._objects import structure
from .._objects.holdings import held
from .._objects.packed_call import runs_eagerly
from .mode import AsEntries, Capturing, is_on_sparse_tensors, is_sparse

_Result = TypeVar("_Result")
_OLD_CONSTRUCTORS = "FloatTensor", "DoubleTensor", "HalfTensor", "LongTensor", "IntTensor"


@dataclass(frozen=True)
class SparseFallback:
    model: torch.nn.Module
    args: Sequence[object]
    kwargs: Mapping[str, object]
    host: Host

    def as_given_or_as_entries(self, export: Callable[[], _Result], capturing: Capturing) -> _Result:
        try:
            return export()
        except Exception:
            if not are_available() or not self._is_needed():
                raise
        with _as_entries(self.model, capturing):
            return export()

    def _is_needed(self) -> bool:
        """Whether an eager call meets a sparse tensor."""
        given = [each.item for each in structure.leaves((list(self.args), dict(self.kwargs)))]
        generators = [each for each in given if isinstance(each, torch.Generator)]
        export = Export(self.host.settings(), generators=generators)
        with _Lookout() as lookout:
            runs_eagerly(self.model, self.args, self.kwargs, export, self.host)
        return lookout.has_seen_one


class _Lookout(torch.overrides.TorchFunctionMode):
    has_seen_one = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        self.has_seen_one |= is_on_sparse_tensors(func, args, kwargs)
        return func(*args, **kwargs)


@contextlib.contextmanager
def _as_entries(model: torch.nn.Module, capturing: Capturing) -> Iterator[None]:
    stored = [each for each in held(model) if isinstance(each, torch.Tensor) and is_sparse(each)]
    original = model.forward

    @functools.wraps(original)
    def forward(*args: object, **kwargs: object) -> object:
        if not capturing.is_at_work():
            return original(*args, **kwargs)
        for each in stored:
            capturing.admit(each)
        with AsEntries(stored, capturing) as mode, _constructors_seen():
            results = original(*args, **kwargs)
        mode.check_results(results)
        return results

    patches = Patches()
    try:
        patches.put(model, "forward", forward)
        for module in model.modules():
            _unregister_sparse_tensors(module, patches)
        yield
    finally:
        patches.undo()


def _unregister_sparse_tensors(module: torch.nn.Module, patches: Patches) -> None:
    """As plain attributes they do not become inputs of the graph, and torch.export leaves them real."""
    for registry in ("_buffers", "_parameters"):
        tensors = getattr(module, registry)
        sparse = {name: each for name, each in tensors.items() if is_sparse(each)}
        if not sparse:
            continue
        attributes = vars(module)
        patches.on_undo(functools.partial(attributes.update, {registry: tensors}))
        attributes[registry] = {name: each for name, each in tensors.items() if name not in sparse}
        attributes.update(sparse)
        for name in sparse:
            patches.on_undo(functools.partial(attributes.pop, name, None))


@contextlib.contextmanager
def _constructors_seen() -> Iterator[None]:
    patches = Patches()
    try:
        patches.on_undo(aten.forget_the_compilers_tables)
        patches.wrap(torch, "sparse_coo_tensor", _straight_to_the_mode)
        for name in _OLD_CONSTRUCTORS:
            patches.put(torch.sparse, name, _OldConstructor(name, (), {"original": getattr(torch.sparse, name)}))
        yield
    finally:
        patches.undo()


def _straight_to_the_mode(original: Callable[..., torch.Tensor], *args: object, **kwargs: object) -> object:
    """torch's own parser would first take the plain value of a size that comes from the data."""
    if not torch.overrides.has_torch_function_unary(args):  # as in another thread
        return original(*args, **kwargs)
    return torch.overrides.handle_torch_function(original, (), *args, **kwargs)


class _OldConstructor(type):
    """Stands for a class such as `torch.sparse.FloatTensor`, whose calls no function mode sees."""

    original: Any

    def __call__(cls, *args: Any, **kwargs: Any) -> torch.Tensor:
        has_entries = len(args) >= 2 and isinstance(args[0], torch.Tensor) and isinstance(args[1], torch.Tensor)
        if has_entries:
            return torch.sparse_coo_tensor(*args, **kwargs)
        return cls.original(*args, **kwargs)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.original)

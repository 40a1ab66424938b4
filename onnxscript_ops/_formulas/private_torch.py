"""Every private name of torch's dispatcher and decompositions that formulas rely on. They need torch 2.6."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from .._core.aten import example_axes, schema_of, schemas

if TYPE_CHECKING:
    import sympy

Overload = torch._ops.OpOverload
Kernel = Callable[..., Any]
_Nested = TypeVar("_Nested")

# A dispatch key that comes before the tracer and autograd, has no kernels, and is off unless a thread turns it on.
_OUR_KEY = "TESTING_ONLY_GenericMode"


# Operators


def overloads_named(name: str) -> list[Overload]:
    """Those of `namespace::name` that take tensors through the dispatcher, less the forms with `out=`."""
    namespace, _, bare_name = name.partition("::")
    found = []
    for schema in schemas(name):
        has_out = any(each.is_out for each in schema.arguments)
        full_name = f"{name}.{schema.overload_name}".removesuffix(".")
        if not has_out and torch._C._dispatch_has_kernel(full_name):
            packet = getattr(getattr(torch.ops, namespace), bare_name)
            found.append(getattr(packet, schema.overload_name or "default"))
    return found


def twin_of(overload: Overload, name: str) -> Overload | None:
    """The overload of another operator that has the same parameters, such as that of `erf_` for `erf`."""
    return next((each for each in overloads_named(name) if _parameters_of(each) == _parameters_of(overload)), None)


def _parameters_of(overload: Overload) -> list[tuple[str, str]]:
    return [(each.name, str(each.type)) for each in schema_of(overload).arguments]


def name_of_packet(given: object) -> str | None:
    """`aten::add` for `torch.ops.aten.add`."""
    if isinstance(given, torch._ops.OpOverloadPacket):
        return given._qualified_op_name
    return None


def overload_of_custom_op(given: object) -> Overload | None:
    if isinstance(given, torch._library.custom_ops.CustomOpDef):
        return given._opoverload
    return None


def shares_memory(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    return bool(torch._C._is_alias_of(tensor, other))  # type: ignore[attr-defined]


def typical_value(size: int | torch.SymInt) -> int:
    """The example's, with 2 for a dynamic size that is unknown or less, where two strides would happen to be equal."""
    if not isinstance(size, torch.SymInt):
        return size
    typical = {symbol: max(example or 0, 2) for symbol, example in example_axes(size).items()}
    return int(size.node.expr.subs(typical))


def count_of_writes(tensor: torch.Tensor) -> int:
    """To it, or to any view of its memory."""
    return 0 if tensor.is_inference() else tensor._version


def leaves(nested: object) -> list[Any]:
    return importlib.import_module("torch.utils._pytree").tree_leaves(nested)


def with_leaves(nested: _Nested, new_leaves: Sequence[object]) -> _Nested:
    pytree = importlib.import_module("torch.utils._pytree")
    return pytree.tree_unflatten(new_leaves, pytree.tree_structure(nested))


# Standing in front of an operator


def _our_key() -> torch._C.DispatchKey:
    return torch._C._dispatch_key_parse(_OUR_KEY)


def let_other_operators_pass() -> Callable[[], None]:
    """Those without a kernel of ours. Returns the undo."""
    library = torch.library.Library("_", "IMPL")
    library.fallback(torch.library.fallthrough_kernel, _OUR_KEY)
    # torch.cond and its like have a dispatcher of their own, and some are defined later.
    skipped_by_new_ones = torch._ops._HIGHER_ORDER_OP_DEFAULT_FALLTHROUGH_DISPATCH_KEYS
    skipped_by_new_ones.append(_our_key())
    for each in torch._ops._higher_order_ops.values():
        each.fallthrough(_our_key())

    def undo() -> None:
        library._destroy()
        skipped_by_new_ones.remove(_our_key())
        for each in torch._ops._higher_order_ops.values():
            each.non_fallthrough_keys = each.non_fallthrough_keys.add(_our_key())

    return undo


def our_kernels_on() -> AbstractContextManager[None]:
    """In this thread."""
    return torch._C._IncludeDispatchKeyGuard(_our_key())


def past_the_tracer() -> AbstractContextManager[None]:
    """Meanwhile no trace records an operator."""
    return torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(torch._C._dispatch_key_parse("Tracer")))


def add_kernel(overload: Overload, kernel: Kernel) -> Callable[[], None]:
    """`kernel` gets a function that makes the call as usual, and then the call's arguments. Returns the undo."""

    def with_keys(keys: torch.DispatchKeySet, /, *args: object, **kwargs: object) -> object:
        args = _with_numbers_as_tensors(overload, args)
        later_keys = keys.remove(_our_key())
        return kernel(lambda: overload.redispatch(later_keys, *args, **kwargs), args, kwargs)

    library = torch.library.Library(overload.namespace, "IMPL")
    library.impl(overload, with_keys, _OUR_KEY, with_keyset=True)
    return library._destroy


def _with_numbers_as_tensors(overload: Overload, args: tuple[object, ...]) -> tuple[object, ...]:
    """C++ may pass a number for a tensor. It reaches Python as a number, which most overloads do not take back."""
    schema = schema_of(overload)
    tensors = [each for each in args if isinstance(each, torch.Tensor)]
    if not tensors or torch._C._should_allow_numbers_as_tensors(schema.name.removeprefix("aten::")):
        return args

    def as_declared(given: object, parameter: torch.Argument) -> object:
        if isinstance(given, (int, float, complex)) and str(parameter.type) == "Tensor":
            return torch.full((), given, dtype=torch.result_type(tensors[0], given))
        return given

    return tuple(map(as_declared, args, schema.arguments))


# torch's decompositions


def decompositions_of(overload: Overload) -> list[Kernel]:
    """The one in Python first, which seldom fixes a size."""
    importlib.import_module("torch._refs")
    in_python = importlib.import_module("torch._decomp").decomposition_table.get(overload)
    found = [in_python] if in_python else []
    if overload._can_decompose():
        found.append(overload.decompose)
    return found


@functools.cache
def prims_in_aten() -> dict[Overload, Kernel]:
    """The decompositions end in `prims`, each of which knows an aten form of itself."""
    members = vars(importlib.import_module("torch._prims")).values()
    table = {each: each.impl_aten for each in members if isinstance(each, Overload) and hasattr(each, "impl_aten")}
    # These are written with `copy_` and strides.
    table[torch.ops.prims.convert_element_type.default] = lambda x, dtype: x.to(dtype)
    table[torch.ops.prims.clone.default] = lambda x, **_: x.clone()
    return table


def tensor_of_sizes(data: Any, **options: Any) -> torch.Tensor:
    """What torch.export puts in place of torch.tensor, and of none of its siblings."""
    return importlib.import_module("torch._refs").tensor(data, **options)


def is_drawing(overload: Overload) -> bool:
    return torch.Tag.nondeterministic_seeded in overload.tags


def is_mutable(overload: Overload) -> bool:
    return bool(schema_of(overload).is_mutable)


class SymbolicSizes:
    """Captures a function on stand-in tensors, and tells what the capture assumes of their sizes."""

    def __init__(self) -> None:
        # A ShapeEnv imports it too. With torch functions switched off, that fails and leaves it broken for good.
        with torch._C._EnableTorchFunction():  # type: ignore[attr-defined]
            importlib.import_module("torch._dynamo")
        self._shapes = importlib.import_module("torch.fx.experimental.symbolic_shapes")
        self._known = self._shapes.ShapeEnv(duck_shape=False)
        self._mode = torch._subclasses.FakeTensorMode(shape_env=self._known, allow_non_fake_inputs=True)

    def new_size(self, name: str, example: int) -> tuple[torch.SymInt, sympy.Symbol]:
        """torch takes it to be 2 or more."""
        source = importlib.import_module("torch._dynamo.source").ConstantSource(name)
        symbol = self._known.create_symbol(example, source, dynamic_dim=self._shapes.DimDynamic.DYNAMIC)
        return self._known.create_symintnode(symbol, hint=example), symbol

    def stand_in(self, like: torch.Tensor, shape: Sequence[int | torch.SymInt]) -> torch.Tensor:
        with self._mode:
            return torch.empty(shape, dtype=like.dtype, device=like.device)

    def capture(self, function: Kernel, inputs: Sequence[object]) -> torch.fx.GraphModule:
        make_fx = importlib.import_module("torch.fx.experimental.proxy_tensor").make_fx
        with self._mode, importlib.import_module("torch._dispatch.python").enable_python_dispatcher():
            return make_fx(function, prims_in_aten(), pre_dispatch=True, _error_on_data_dependent_ops=False)(*inputs)

    def assumptions(self) -> list[sympy.Basic]:
        deferred = self._known.deferred_runtime_asserts.get(None, ())
        return [each.expr for each in (*self._known.guards, *deferred)]

"""Every private torch name that either package relies on. Nothing here is imported until it is used."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch

_DYNAMO = "torch.onnx._internal.exporter"
DYNAMO_BASE_OPSET = 18
DYNAMO_ENTRY = f"{_DYNAMO}._compat", "export_compat"
DYNAMO_DECOMPOSITIONS = f"{_DYNAMO}._decomp", "create_onnx_friendly_decomposition_table"
DYNAMO_TRANSLATION = f"{_DYNAMO}._core", "_exported_program_to_onnx_program"

# Functions of the TorchScript exporter, as (module, name) for `torchscript_module`.
CAPTURE_GRAPH = "utils", "_create_jit_graph"
CONVERT_GRAPH = "utils", "_optimize_graph"
CONVERT_NODE = "utils", "_run_symbolic_function"
TYPE_INPUTS = "_C", "_propagate_and_assign_input_shapes"
REFUSE_NONE = "utils", "_check_flatten_did_not_remove"
ADD_NODE = "jit_utils", "_add_op"
CREATE_NODE = "jit_utils", "_create_node"


def torch_version() -> tuple[int, int]:
    major, minor = torch.__version__.split(".")[:2]
    return int(major), int(minor)


# aten


def schemas(name: str) -> list[Any]:
    return torch._C._jit_get_schemas_for_operator(f"aten::{name}")


def schema_of(overload: Any) -> Any:
    """Also for a function of Python's `operator` module, which is how torch.export writes arithmetic on sizes."""
    if hasattr(overload, "_schema"):
        return overload._schema
    return torch._C.parse_schema(f"_operator::{overload.__name__}(Scalar a, Scalar b) -> Scalar")


def eager_mode() -> AbstractContextManager[Any]:
    """Compute with real tensors, even in the middle of torch.export."""
    return importlib.import_module("torch.utils._python_dispatch")._disable_current_modes()


def register_meta_kernels(kernels: dict[str, Callable[..., Any]]) -> Callable[[], None]:
    """Give a Meta kernel to those overloads that exist and have none. Returns the undo."""
    library, changed = torch.library.Library("aten", "IMPL"), []
    for overload, kernel in kernels.items():
        name, _, suffix = overload.partition(".")
        exists = any(schema.overload_name == suffix for schema in schemas(name))
        if exists and not torch._C._dispatch_has_kernel_for_dispatch_key(f"aten::{overload}", "Meta"):
            library.impl(overload, kernel, "Meta")
            changed.append(getattr(getattr(torch.ops.aten, name), suffix or "default"))

    def forget_resolved_kernels() -> None:
        for each in changed:
            each._dispatch_cache.clear()

    def undo() -> None:
        library._destroy()
        forget_resolved_kernels()

    forget_resolved_kernels()
    return undo


def replace_traced_kernel(overload: Any, kernel: Callable[..., Any]) -> Callable[[], None]:
    """Replace how torch.export, but not eager mode, takes a composite operator apart. Returns the undo.

    `kernel` receives the original as its first argument.
    """
    key = torch._C.DispatchKey.CompositeImplicitAutograd
    if key in overload.py_kernels:
        return lambda: None
    overload.py_impl(key)(functools.partial(kernel, functools.partial(overload._op_dk, key)))

    def undo() -> None:
        overload.py_kernels.pop(key, None)
        overload._dispatch_cache.clear()

    return undo


def respell_overload(packet: Any, name: str, spelling: str) -> Callable[[], None]:
    """torch.fx writes Python source, in which an overload named by a keyword is a syntax error. Returns the undo."""
    overload = getattr(packet, name)
    original = overload.__name__
    overload.__name__ = f"{packet.__name__}.{spelling}"
    setattr(packet, spelling, overload)

    def undo() -> None:
        overload.__name__ = original
        delattr(packet, spelling)

    return undo


# torch.export


def capture_mode() -> Any:
    """The torch function mode that sees each call of a model that torch.export runs."""
    return importlib.import_module("torch._export.non_strict_utils")._NonStrictTorchFunctionHandler


def is_capturing_for_translation_of(overload: Any) -> bool:
    """Whether torch.export runs on behalf of an ONNX export that has a translation for `overload`."""
    registries = (frame.f_locals.get("registry") for frame in _frames_in(f"{_DYNAMO}._core"))
    return any(registry is not None and registry.is_registered(overload) for registry in registries)


def _frames_in(module: str) -> Iterator[Any]:
    frame: Any = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__") == module:
            yield frame
        frame = frame.f_back


def is_symbolic(number: Any) -> bool:
    return isinstance(number, (torch.SymInt, torch.SymFloat)) and not number.node.expr.is_number


def example_value(size: Any) -> Any:
    return size.node.hint if isinstance(size, torch.SymInt) else size


def is_pinned(number: Any) -> bool:
    """Whether a guard holds `number` to one value although the sizes that it comes from stay dynamic."""
    if not is_symbolic(number):
        return False
    known, own = number.node.shape_env, (number.node.expr, -number.node.expr)
    guards = (guard.expr for guard in (*known.guards, *known.deferred_runtime_asserts.get(None, ())))
    return any(
        guard.is_Equality and any(side.is_number for side in guard.args) and any(side in own for side in guard.args)
        for guard in guards
    )


def count_guards(number: Any) -> int:
    known = number.node.shape_env
    return len(known.guards) + len(known.deferred_runtime_asserts.get(None, ()))


# The TorchScript exporter


@functools.cache
def torchscript_module(name: str) -> ModuleType:
    if name == "_C":
        return torch._C
    for package in ("torch.onnx._internal.torchscript_exporter", "torch.onnx", "torch.onnx._internal"):
        try:
            return importlib.import_module(f"{package}.{name}")
        except ModuleNotFoundError:
            continue
    raise ModuleNotFoundError(f"the TorchScript exporter has no module {name}")


def torchscript_caller(module: str, name: str) -> ModuleType:
    """The module on which the exporter looks `name` up. Older C++ goes through an alias in torch.onnx."""
    is_aliased = (module, name) == CONVERT_NODE and name in vars(torch.onnx)
    return torch.onnx if is_aliased else torchscript_module(module)


def _symbolics_by_opset(name: str) -> tuple[dict[int, Any], dict[int, Any]]:
    group = torchscript_module("registration").registry.get_function_group(name)
    return ({}, {}) if group is None else (group._functions._base, group._functions._overrides)


def stock_symbolics(name: str) -> dict[int, Any]:
    return _symbolics_by_opset(name)[0]


def custom_symbolics(name: str) -> dict[int, Any]:
    return _symbolics_by_opset(name)[1]


def forget_if_unused(name: str) -> None:
    """Unregistering leaves an empty entry, on which stock's own error message would crash."""
    if not any(_symbolics_by_opset(name)):
        torchscript_module("registration").registry._registry.pop(name, None)


def has_symbolic(name: str) -> bool:
    return any(opset <= torchscript_opset() for registered in _symbolics_by_opset(name) for opset in registered)


def unsupported_operator_error(name: str, opset: int) -> Exception:
    """The error that the exporter raises for an operator it has no symbolic for."""
    names: list[Any] = name.split("::") if torch_version() < (2, 0) else [name]
    error_type: Any = torch.onnx.errors.UnsupportedOperatorError
    return error_type(*names, opset, min(stock_symbolics(name), default=None))


def torchscript_opset() -> int:
    return torchscript_module("_globals").GLOBALS.export_onnx_opset_version


def torchscript_keeps_training() -> bool:
    return torchscript_module("_globals").GLOBALS.training_mode != torch.onnx.TrainingMode.EVAL


def tensor_type(dtype: torch.dtype | None, shape: Any) -> Any:
    blank: Any = torch._C.TensorType.get()
    if dtype is not None:  # the exporter ignores a type that has no device
        blank = blank.with_dtype(dtype).with_device(torch.device("cpu"))
    return blank if shape is None else blank.with_sizes(list(shape))


def none_type() -> Any:
    return torch._C.NoneType.get()


def graph_being_traced() -> Any:
    state = torch._C._get_tracing_state()
    return state and state.graph()


def compile_script(model: Any) -> None:
    """The exporter rewrites a script's graph in place and then runs it, which fails for an antialiased
    `interpolate`. A script that is already compiled runs as it was written."""
    with contextlib.suppress(RuntimeError, AttributeError):  # compiles, then complains of having never run
        model.get_debug_state()


def fold_known_branches(graph: Any) -> None:
    torch._C._jit_pass_peephole(graph, True)
    torch._C._jit_pass_constant_propagation(graph)


# The dynamo exporter


def stock_translation(overload: Any, opset: int, node: torch.fx.Node | None = None) -> Callable[..., Any] | None:
    """The function that the exporter would call for `overload` without a custom table."""
    schema = schema_of(overload)
    candidates = _stock_translations(opset).get(f"{schema.name}.{schema.overload_name}".removesuffix("."), [])
    if node is not None and len(candidates) > 1:
        dispatching = importlib.import_module(f"{_DYNAMO}._dispatching")
        # Older exporters choose by the arguments' types; newer ones take the first.
        if hasattr(dispatching, "get_matching_overload"):
            return dispatching.dispatch(node, _stock_registry())[0]
    return candidates[0] if candidates else None


@functools.cache
def _stock_registry() -> Any:
    return importlib.import_module(f"{_DYNAMO}._registration").ONNXRegistry.from_torchlib()


@functools.cache
def _stock_translations(opset: int) -> dict[str, list[Callable[..., Any]]]:
    # Building the exporter's own registry a second time would add a tenth to a small export.
    registration = importlib.import_module(f"{_DYNAMO}._registration")
    found: dict[str, list[Callable[..., Any]]] = {}
    for entry in registration.onnxscript_apis.get_torchlib_ops():
        if not entry.is_complex:
            found.setdefault(entry.qualified_name.removesuffix(".default"), []).append(entry.function)
    own: Any = getattr(registration._torchlib_registry, "get_torchlib_ops", tuple)()
    for since, entry in sorted(((getattr(each, "opset_introduced", 0), each) for each in own), key=lambda x: x[0]):
        if not entry.is_complex and since <= opset and hasattr(entry.fx_target, "name"):
            name = entry.fx_target.name() if callable(entry.fx_target.name) else entry.fx_target.name
            found[name] = [entry.onnx_function, *(found.get(name, []) if since <= DYNAMO_BASE_OPSET else [])]
    return found


@dataclass(frozen=True)
class DynamoPosition:
    model: Any  # the ONNX model being built
    graph: Any  # its main graph, or the function for one body
    node: torch.fx.Node


def dynamo_position() -> DynamoPosition | None:
    """Where the exporter is, seen from inside a translation.

    A translation is told none of this, and a table has to work with no hook installed, so it is
    read from the calling frame.
    """
    for frame in _frames_in(f"{_DYNAMO}._core"):
        if {"model", "graph_like", "node"} <= set(frame.f_locals):
            return DynamoPosition(frame.f_locals["model"], frame.f_locals["graph_like"], frame.f_locals["node"])
    return None

"""The private torch names that do not belong to one exporter."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Iterable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef as Memory

pad_sequence = torch._C._nn.pad_sequence  # what a mode sees of the public function
_COMPILERS_TABLES = (
    ("trace_rules", "get_torch_obj_rule_map"),
    ("trace_rules", "_numpy_function_ids"),
    ("variables.misc", "get_np_to_tnp_map"),
    ("variables.torch", "TorchInGraphFunctionVariable._get_handlers"),
)


@functools.cache
def torch_version() -> tuple[int, int]:
    major, minor = torch.__version__.split(".")[:2]
    return int(major), int(minor)


def schemas(name: str) -> list[Any]:
    qualified = name if "::" in name else f"aten::{name}"
    return torch._C._jit_get_schemas_for_operator(qualified)


def schema_of(overload: Any) -> Any:
    """Also for a function of Python's `operator` module, which is how torch.export writes arithmetic on sizes."""
    if hasattr(overload, "_schema"):
        return overload._schema
    return torch._C.parse_schema(f"_operator::{overload.__name__}(Scalar a, Scalar b) -> Scalar")


def named_arguments(overload: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    """A call's arguments under the names in the schema, defaults included."""
    return {
        each.name: args[position] if position < len(args) else kwargs.get(each.name, each.default_value)
        for position, each in enumerate(schema_of(overload).arguments)
    }


def eager_mode() -> AbstractContextManager[Any]:
    """Compute with real tensors, even in the middle of torch.export."""
    if torch_version() < (2, 1):
        return contextlib.nullcontext()
    return importlib.import_module("torch.utils._python_dispatch")._disable_current_modes()


def default_device() -> torch.device:
    if hasattr(torch, "get_default_device"):  # from torch 2.3
        return torch.get_default_device()
    return torch.device("cpu")


def has_a_rule_for_autocast(overload: Any, device: torch.device) -> bool:
    key = "AutocastCPU" if device.type == "cpu" else "AutocastCUDA"
    return bool(torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), key))


def forget_the_compilers_tables() -> None:
    """torch.compile files torch's and NumPy's functions when it first needs them, which may be while we stand in."""
    for module_name, path in _COMPILERS_TABLES:
        table: Any = sys.modules.get(f"torch._dynamo.{module_name}")
        for name in path.split("."):
            table = getattr(table, name, None)
        if hasattr(table, "cache_clear"):
            table.cache_clear()
        elif hasattr(table, "function_ids"):
            table.function_ids = None


def without_function_modes() -> AbstractContextManager[Any]:
    return torch._C.DisableTorchFunction()


def dispatch_mode() -> Any:
    """The base class of a mode that sees each aten call."""
    base = importlib.import_module("torch.utils._python_dispatch").TorchDispatchMode
    # Otherwise the first call imports torch._dynamo, which takes seconds.
    return type("DispatchMode", (base,), {"_should_skip_dynamo": classmethod(lambda cls: False)})


def is_symbolic(number: Any) -> bool:
    return isinstance(number, (torch.SymInt, torch.SymFloat)) and not number.node.expr.is_number


def example_axes(size: torch.SymInt) -> dict[Any, int | None]:
    """The example's value of each symbol in a size. None for one that comes from the data."""
    known: Any = size.node.shape_env
    examples = known.backed_var_to_val if hasattr(known, "backed_var_to_val") else known.var_to_val
    symbols = size.node.expr.free_symbols
    return {symbol: int(examples[symbol]) if symbol in examples else None for symbol in symbols}


def is_from_the_data(number: object) -> bool:
    """Whether it is a symbolic size or truth whose value torch.export does not know, even for the example."""
    return isinstance(number, (torch.SymInt, torch.SymBool)) and number.node.hint is None


def is_certain(truth: bool | torch.SymBool) -> bool:
    """Whether it follows from what torch.export knows of the sizes."""
    shapes = importlib.import_module("torch.fx.experimental.symbolic_shapes")
    return bool(shapes.statically_known_true(truth))


def is_exact_in_float32(constant: float) -> bool:
    """Whether float32 holds its product with a size, as it does for a whole number of sixteenths."""
    return float(constant * 16).is_integer()


def as_list(one_or_many: Any) -> list[Any]:
    """An operator's argument or result, which may be a list or tuple of values or a single one."""
    if isinstance(one_or_many, (list, tuple)):
        return list(one_or_many)
    return [one_or_many]


def items_among(arguments: Iterable[object]) -> list[object]:
    """A call's arguments, with the items of each list or tuple in its place."""
    items: list[object] = []
    for given in arguments:
        is_plain_list = type(given) in (list, tuple)  # one of our stand-ins for a list must not be read
        items += as_list(given) if is_plain_list else [given]
    return items


def tensors_among(arguments: Iterable[object]) -> list[torch.Tensor]:
    return [each for each in items_among(arguments) if isinstance(each, torch.Tensor)]


def memory_of(x: torch.Tensor) -> Memory | None:
    """Equal for a tensor and its views, and keeps none of them alive. None for a tensor without plain elements."""
    if x.layout != torch.strided or x.is_meta or x.is_quantized or torch_version() < (2, 2):
        return None
    try:
        return Memory(x.untyped_storage())
    except RuntimeError:  # as for the wrappers of torch.func
        return None

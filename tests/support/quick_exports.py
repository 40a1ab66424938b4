"""Each dynamo export rebuilds the same tables, which is most of a small export's time. Tests build them once."""

import functools
import gc
import importlib
import typing

import torch
from harness import available

_REBUILT = [
    ("torch.onnx._internal.exporter._registration", "onnxscript_apis.get_torchlib_ops"),
    ("torch.onnx._internal.exporter._schemas", "op_signature_from_function"),
    ("torch._export.utils", "_materialize_cpp_cia_ops"),
]


def enable():
    for module, path in _REBUILT if available("dynamo") else ():
        *parents, name = path.split(".")
        owner = functools.reduce(getattr, parents, importlib.import_module(module))
        if hasattr(owner, name):
            setattr(owner, name, _remembered(getattr(owner, name)))
    # Each decomposition annotates 10,000 new functions with a `Callable[...]`, and only typing's form remembers those.
    if hasattr(torch._ops, "Callable"):
        torch._ops.Callable = typing.Callable
    gc.freeze()
    gc.get_freeze_count = functools.cache(gc.get_freeze_count)  # which each export asks, and which walks them all


def _remembered(function):
    results = {}

    @functools.wraps(function)
    def remembered(*args, **kwargs):
        # A table's own entries must not be kept alive, since its repairs end with it.
        if args and not getattr(args[0], "__module__", "").startswith(("onnxscript.", "torch.")):
            return function(*args, **kwargs)
        key = (*args, *kwargs.items())
        if key not in results:
            results[key] = function(*args, **kwargs)
        return results[key]

    return remembered

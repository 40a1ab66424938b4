"""Export a model on a route, run the file in ONNX Runtime, and compare it with eager PyTorch."""

import contextlib
import inspect
import io
import itertools
import linecache
import math
import textwrap
import typing
import warnings
from collections import Counter

import devices
import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import symbolics

ROUTES = ("trace", "script", "dynamo")
TARGET = "portable"
DEVICE = None
TOLERANCE = {torch.bfloat16: 3e-2, torch.float16: 4e-3, torch.float32: 1e-4, torch.float64: 1e-9}
TORCH = tuple(map(int, torch.__version__.split(".")[:2]))
_OPTIONS = inspect.signature(torch.onnx.export).parameters
_numbers = itertools.count()

needs_formulas = pytest.mark.skipif(TORCH < (2, 6), reason="formulas need torch 2.6")
# Eager PyTorch on the CPU gained most of its float16 kernels in 2.2.
needs_cpu_half = pytest.mark.skipif(TORCH < (2, 2), reason="eager has no float16 kernel for this on the CPU")
DTYPES = [pytest.param(torch.float16, marks=needs_cpu_half), torch.float32, torch.float64]
needs_a_recent_torch = pytest.mark.skipif(TORCH < (2, 11), reason="fails with an error on torch 2.6")
RUNTIME = tuple(int(part) for part in onnxruntime.__version__.split(".")[:2])
# The last release for Python 3.9. docs/limits.md lists its faults.
OLD_RUNTIME = RUNTIME < (1, 20)


def available(route):
    return {"trace": True, "script": hasattr(torch.jit, "script"), "dynamo": TORCH >= (2, 6)}[route]


def require(route):
    if not available(route):
        pytest.skip(f"torch {torch.__version__} has no {route} route")


def model_of(source, arguments="x", **attributes):
    """A module whose forward is `source`: an expression, or statements that end in a return."""
    body = textwrap.dedent(source).strip() if "return " in source else f"return {source}"
    name = f"Model{next(_numbers)}"
    code = f"class {name}(torch.nn.Module):\n    def forward(self, {arguments}):\n{textwrap.indent(body, ' ' * 8)}\n"
    # Scripting and stack traces read the source back.
    linecache.cache[f"{name}.py"] = (len(code), None, code.splitlines(True), f"{name}.py")
    scope = {"torch": torch, "F": torch.nn.functional, "D": torch.distributions, "math": math, "__name__": __name__}
    scope.update(List=typing.List, Optional=typing.Optional, Dict=typing.Dict)
    exec(compile(code, f"{name}.py", "exec"), scope)
    model = scope[name]()
    for key, value in attributes.items():
        setattr(model, key, value)
    return model.eval()


def tensors(*shapes, dtype=torch.float32, mean=1.0, std=2.0):
    return [((torch.randn(shape) * std + mean).to(dtype),) for shape in shapes]


def scrambled(model):
    """Move weights and running statistics off their neutral defaults."""
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(torch.rand(tensor.shape) + 0.5 if "var" in name else torch.randn(tensor.shape) * 0.5)
    return model.eval()


def export_as_is(model, inputs, route, opset=None, **options):
    """Export with whatever is installed. Axes whose size differs between `inputs` are dynamic."""
    copies = tuple(each.clone() for each in inputs[0])
    axes = [[a for a in range(same[0].dim()) if len({t.shape[a] for t in same}) > 1] for same in zip(*inputs)]
    options.setdefault("opset_version", opset)
    with devices.moved(model, copies, DEVICE, route) as example:
        return _export_example(model, example, axes, route, options)


def _export_example(model, example, axes, route, options):
    names = [f"in{i}" for i in range(len(example))]
    options["input_names"] = names
    if route == "dynamo":
        if any(axes):
            options["dynamic_shapes"] = tuple(dict.fromkeys(own, torch.export.Dim.DYNAMIC) for own in axes)
        return torch.onnx.export(model, example, dynamo=True, verbose=False, **options).model_proto
    if "dynamo" in _OPTIONS:
        options["dynamo"] = False
    if model.training:
        options.update(training=torch.onnx.TrainingMode.PRESERVE, do_constant_folding=False)
    options.setdefault("dynamic_axes", {name: {a: f"{name}_{a}" for a in own} for name, own in zip(names, axes) if own})
    file = io.BytesIO()
    torch.onnx.export(torch.jit.script(model) if route == "script" else model, example, file, **options)
    return onnx.load_from_string(file.getvalue())


def export(model, inputs, route, opset=None, seed=None, target=None, noise="runtime", strict=True, **options):
    with symbolics.installed(seed=seed, target=target or TARGET, noise=noise, strict=strict):
        proto = export_as_is(model, inputs, route, opset, **options)
    assert_standard(proto)
    return proto


def assert_standard(proto):
    onnx.checker.check_model(proto, full_check=True)
    foreign = {node.domain for node in nodes(proto)} - {"", *(function.domain for function in proto.functions)}
    assert not foreign, f"operators outside standard ONNX: {foreign}"


def draws_in(proto):
    return [node for node in nodes(proto) if node.op_type.startswith(("Random", "Bernoulli", "Multinomial"))]


def nodes(proto):
    pending = [node for graph in (proto.graph, *proto.functions) for node in graph.node]
    for node in pending:
        pending.extend(inner for attribute in node.attribute for inner in attribute.g.node)
    return pending


def op_counts(proto):
    return Counter(node.op_type for node in nodes(proto))


def runner(proto, provider="CPUExecutionProvider"):
    """A fresh session, as a function from tensors to a list of arrays."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, providers=[provider])
    used = {each.name for each in session.get_inputs()}

    def run(*args, **more):
        feed = {f"in{i}": x.cpu().numpy() for i, x in enumerate(args)} | more
        return session.run(None, {name: np.asarray(each) for name, each in feed.items() if name in used})

    return run


def flatten(result):
    if isinstance(result, (list, tuple, dict)):
        parts = result.values() if isinstance(result, dict) else result
        return [tensor for part in parts if part is not None for tensor in flatten(part)]
    return [result.detach().cpu()]


def eager(model, args):
    with torch.no_grad():
        return flatten(model(*(each.clone() for each in args)))


def assert_close(got, want, tolerance=None):
    assert len(got) == len(want)
    for position, (a, b) in enumerate(zip(got, want)):
        tol = tolerance or TOLERANCE.get(b.dtype, 0)
        message = f"output {position}: {{}}".format
        torch.testing.assert_close(torch.from_numpy(np.array(a)), b, rtol=tol, atol=tol, equal_nan=True, msg=message)


def check(model, inputs, route, tolerance=None, quiet=True, **options):
    """Export on the first of `inputs`, and compare with eager on each. Returns the file."""
    model = model_of(model) if isinstance(model, str) else model
    with no_export_warning() if quiet else contextlib.nullcontext():
        proto = export(model, inputs, route, **options)
    run = runner(proto)
    for args in inputs:
        assert_close(run(*args), eager(model, args), tolerance)
    return proto


@contextlib.contextmanager
def export_warnings():
    """Gives a list that holds the messages once the block ends."""
    messages = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield messages
    messages += [str(each.message) for each in caught if each.category is symbolics.ExportWarning]


@contextlib.contextmanager
def no_export_warning():
    with export_warnings() as messages:
        yield
    assert not messages, messages


def fixed_operators(model, inputs, route, **options):
    """`check`, and the operators that our report names."""
    with symbolics.installed() as report:
        check(model, inputs, route, **options)
    return {fix.operator.partition("::")[2] for fix in report}

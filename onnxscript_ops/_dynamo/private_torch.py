"""Every private name of torch.export, the dynamo exporter and onnxscript that we rely on.

Nothing here is imported until it is used.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch

from .._core.aten import eager_mode, schema_of, schemas
from .._core.patching import Hook

_DYNAMO = "torch.onnx._internal.exporter"
BASE_OPSET = 18
_HOOK_MODULES = ("onnxscript_ops._core.patching", "onnxscript_ops._dynamo.capture.watcher")
Expression = Any  # sympy's, which is slow to import
ENTRY_MODULE = f"{_DYNAMO}._compat"


def _in(module: str, name: str = "") -> Callable[[], Any]:
    return lambda: getattr(importlib.import_module(module), name) if name else importlib.import_module(module)


ENTRY = Hook(
    _in(ENTRY_MODULE), "export_compat", "model args ...", "the dynamo exporter; pass translation_table() to it"
)
BUILD = Hook(_in(f"{_DYNAMO}._core"), "export", "model", "finishing a dynamo export's draws, and checking its file")
SAVE = Hook(_in(f"{_DYNAMO}._onnx_program", "ONNXProgram"), "save", "self destination", BUILD.failure)
SERIALIZE = Hook(SAVE.owner, "model_proto", "self", BUILD.failure)
PREPARE = Hook(
    _in(f"{_DYNAMO}._core"),
    "_prepare_exported_program_for_export",
    "exported_program registry",
    "dynamo drops unused draws before they are numbered, and drops guards without a word",
)
DECOMPOSITIONS = Hook(
    _in(f"{_DYNAMO}._decomp"),
    "create_onnx_friendly_decomposition_table",
    "onnx_registered_ops",
    "a table entry stops its operator's decomposition, even where that is right",
)
TRANSLATION = Hook(
    _in(f"{_DYNAMO}._core"),
    "_exported_program_to_onnx_program",
    "exported_program registry",
    "onnxscript rounds float64 numbers, and a failed dynamo export does not name the user's line",
)
CAPTURED_CALL = Hook(
    _in("torch._export.non_strict_utils", "_NonStrictTorchFunctionHandler"),
    "__torch_function__",
    "self func types",
    "torch.export fixes pooling windows and group counts that come from dynamic sizes",
)
GUARDS = [
    Hook(
        _in("torch.fx.experimental.sym_node", "SymNode"),
        f"guard_{kind}",
        "self file line",
        "torch.export stops at a number that is read from a stored tensor",
    )
    for kind in ("bool", "int", "float")
]
CAPTURE = Hook(
    _in(f"{_DYNAMO}._capture_strategies", "TorchExportNonStrictStrategy"),
    "_capture",
    "self model args kwargs dynamic_shapes",
    "torch.export stops at a Python branch on the input, and keeps the example's side of one on a size",
)
SYMBOLIC_TRUTH = Hook(lambda: torch.SymBool, "__bool__", "self", CAPTURE.failure)
COMPARISONS = {
    name: Hook(lambda: torch.SymInt, f"__{name}__", "...", "torch.export takes a dynamic size never to be 0")
    for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
FORMATS = [
    Hook(_in("torch", name), "__format__", "self format_spec", "a check whose message shows a number gets a guard")
    for name in ("SymInt", "SymFloat")
]
MATCH_CONSTANT = Hook(
    _in("onnxscript.rewriter._matcher", "SimplePatternMatcher"),
    "_match_constant",
    "self pattern_constant value",
    "onnxscript's optimizer takes a factor near 1 for 1, and a tiny term for 0",
)
MATCH_SCATTER = Hook(
    _in("onnxscript.rewriter.rules.common._redundant_scatter_nd", "no_op_static_scatter_nd_rule"),
    "_condition_function",
    "context data indices updates",
    "onnxscript's optimizer takes a scatter that adds to every row for one that overwrites them",
)


def without_tolerance(pattern: Any) -> Any:
    """An optimizer rule's constant, as one that matches 0 or 1 only exactly."""
    return type(pattern)(pattern.value, 0.0, 0.0) if pattern.value in (0, 1) else pattern


# aten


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


def is_nonnegative(number: Any) -> bool:
    """Whether a size is at least zero for every input."""
    shapes = importlib.import_module("torch.fx.experimental.symbolic_shapes")
    return bool(shapes.statically_known_true(number >= 0))


def is_pinned(number: Any) -> bool:
    """Whether a guard holds `number` to one value although the sizes that it comes from stay dynamic."""
    if not is_symbolic(number):
        return False
    own = number.node.expr
    gaps = (guard.expr.lhs - guard.expr.rhs for guard in _guards(number.node.shape_env) if guard.expr.is_Equality)
    return any((gap - own).is_number or (gap + own).is_number for gap in gaps)


def pinned_numbers(program: Any) -> set[int]:
    """What torch.export has fixed the arguments of calls at, while the sizes that they come from stay dynamic."""
    fakes = (node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder")
    sizes: Any = (size for fake in fakes if isinstance(fake, torch.Tensor) for size in fake.shape)
    known: Any = next((size.node.shape_env for size in sizes if is_symbolic(size)), None)
    found: set[int] = set()
    for guard in _guards(known) if known else ():
        expr = guard.expr.xreplace(known.replacements)
        if expr.is_Equality and "Mod" not in str(expr):
            # Guards that an operator's own rules add, such as a split's count of pieces, come from deeper in torch.
            frame = _frame_of(guard)
            file, name = getattr(frame, "filename", ""), getattr(frame, "name", "")
            if name in ("__torch_function__", "check", "run_node") or not file.startswith(
                os.path.dirname(torch.__file__)
            ):
                found.update(int(side) for side in expr.args if side.is_Integer)
    return found


def _guards(known: Any) -> list[Any]:
    return [*known.guards, *known.deferred_runtime_asserts.get(None, ())]


def _frame_of(guard: Any) -> Any:
    if hasattr(guard, "sloc"):
        return guard.sloc.framework_loc
    arithmetic = (os.path.join("fx", "experimental"), torch.__file__)
    return next(
        (each for each in reversed(guard.stack.summary()) if not any(part in each.filename for part in arithmetic)),
        None,
    )


def assume(condition: Any) -> None:
    torch._check(condition)


def tensor_of_sizes(data: Any, **options: Any) -> torch.Tensor:
    """What torch.export puts in place of torch.tensor, and of none of its siblings."""
    return importlib.import_module("torch._refs").tensor(data, **options)


def is_about_data(error: Exception) -> bool:
    shapes = importlib.import_module("torch.fx.experimental.symbolic_shapes")
    return isinstance(error, shapes.GuardOnDataDependentSymNode)


def assume_value(number: Any, value: Any) -> None:
    """`number` is the inside of a symbolic number."""
    outer = {bool: torch.SymBool, int: torch.SymInt, float: torch.SymFloat}[number.pytype](number)
    assume((outer if value else torch.sym_not(outer)) if number.pytype is bool else outer == value)


def is_about_shapes(error: Exception) -> bool:
    """Whether torch.export finds that the program does not keep the promise of its dynamic shapes."""
    shapes = importlib.import_module("torch.fx.experimental.symbolic_shapes")
    return isinstance(error, (shapes.ConstraintViolationError, importlib.import_module("torch._dynamo.exc").UserError))


def expression_of(truth: torch.SymBool) -> Expression:
    return truth.node.expr


def comparison_for_any_size(name: str, left: torch.SymInt, right: torch.SymInt | int) -> Expression:
    """sympy settles `size == 0` at once, since torch's symbol for a size is positive. These may be 0."""
    sympy = importlib.import_module("sympy")
    sides = [each.node.expr if isinstance(each, torch.SymInt) else sympy.Integer(each) for each in (left, right)]
    positive = {symbol for side in sides for symbol in side.free_symbols if symbol.is_positive}
    twins = {symbol: sympy.Symbol(symbol.name, integer=True, nonnegative=True) for symbol in positive}
    return getattr(sympy, name.title())(*(side.xreplace(twins) for side in sides))


def is_settled(truth: Any) -> bool:
    return not isinstance(truth, torch.SymBool) or not truth.node.expr.free_symbols


def symbols_in(truth: torch.SymBool) -> set[Any]:
    return set(truth.node.expr.free_symbols)


def example_truth(truth: Any) -> bool:
    """Without telling torch.export."""
    return bool(truth.node.hint)


def guard_truth(truth: torch.SymBool) -> bool:
    return bool(truth.node.bool_())


def is_from_data(truth: torch.SymBool) -> bool:
    return truth.node.hint is None


def is_equality(expression: Expression, answer: bool) -> bool:
    return getattr(expression, "rel_op", "") == ("==" if answer else "!=")


def is_narrowed(truth: Any, expression: Expression) -> bool:
    """Whether torch.export has put something in the place of a symbol of `expression`, as it was when it was asked."""
    replaced = truth.node.shape_env.replacements
    return not expression.free_symbols or any(symbol in replaced for symbol in expression.free_symbols)


def literals_in(expression: Expression) -> set[int]:
    return {int(atom) for atom in expression.atoms() if atom.is_number and atom.is_finite}


def evaluator(expression: Expression) -> Callable[[dict[Any, int]], Any]:
    """A function from the values of its symbols, which is much faster than substituting them."""
    interpret = importlib.import_module("torch.utils._sympy.interp").sympy_interp
    analysis = importlib.import_module("torch.utils._sympy.reference").PythonReferenceAnalysis

    def evaluate(values: dict[Any, int]) -> Any:
        try:
            return interpret(analysis, values, expression)
        except (AttributeError, NotImplementedError):  # torch's interpreter lacks a function of torch's own
            return expression.subs(values)

    return evaluate


def symbol_of(number: Any) -> Any:
    """The symbol that stands for an input's size, or for the number read from a tensor."""
    return next(iter(number.node._expr.free_symbols), None) if hasattr(number, "node") else None


def current_tracer() -> Any:
    mode = importlib.import_module("torch.fx.experimental.proxy_tensor").get_proxy_mode()
    return mode and mode.tracer


def node_of(tracer: Any, tensor: Any) -> Any:
    """The node that a stand-in tensor is the result of, or None."""
    slot = tracer.tensor_tracker.get(tensor) if isinstance(tensor, torch.Tensor) else None
    return slot and slot.proxy.node


def trace_as(tracer: Any, tensor: torch.Tensor, other: torch.Tensor) -> None:
    tracer.tensor_tracker[tensor] = tracer.tensor_tracker[other]


def is_stand_in(given: Any) -> bool:
    return isinstance(given, torch.Tensor) and torch._subclasses.fake_tensor.is_fake(given)


def is_control_flow(target: Any) -> bool:
    return isinstance(target, torch._ops.HigherOrderOperator)


def is_plain_function(target: Any) -> bool:
    """Whether the target of a node that is no operator only computes: `getitem`, or arithmetic on numbers."""
    is_pythons = getattr(target, "__module__", "") in ("_operator", "math", "builtins")
    return is_pythons or getattr(target, "__name__", "").startswith(("sym_", "_sym_", "_get_data_attr"))


def without_function_modes() -> Any:
    return torch._C.DisableTorchFunction()


def real_truth(value: Any) -> bool:
    with eager_mode(), without_function_modes():
        return bool(value)


def passes_on_a_truth(frame: Any) -> bool:
    """Whether a frame only hands Python's `bool` of a symbolic number on to us."""
    module = frame.f_globals.get("__name__", "")
    return (module == "torch" and frame.f_code.co_name == "__bool__") or module.startswith(_HOOK_MODULES)


def _pytree() -> Any:
    return importlib.import_module("torch.utils._pytree")


def flat_arguments(args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """torch.export may pass the keywords in another order."""
    return _pytree().tree_leaves((args, dict(sorted(kwargs.items()))))


def flat_results(results: Any) -> tuple[list[Any], str]:
    leaves, nesting = _pytree().tree_flatten(results)
    return leaves, str(nesting)


def map_tensors(function: Callable[[torch.Tensor], torch.Tensor], nested: Any) -> Any:
    """`nested` itself if no tensor changes. A tensor that is in it twice stays one."""
    tensors = [each for each in _pytree().tree_leaves(nested) if isinstance(each, torch.Tensor)]
    made = {id(each): function(each) for each in tensors}
    if all(made[id(each)] is each for each in tensors):
        return nested
    return _pytree().tree_map(lambda each: made.get(id(each), each), nested)


def is_dynamic(description: Any) -> bool:
    """Of one axis in `dynamic_shapes`."""
    return description is not None and not isinstance(description, int) and description != torch.export.Dim.STATIC


def map_dynamic_shapes(function: Callable[[Any, Any], Any], model: Any, args: Any, kwargs: Any, shapes: Any) -> Any:
    """`function` gets each input with its description, and gives a new one."""
    module = importlib.import_module("torch.export.dynamic_shapes")
    if hasattr(shapes, "dynamic_shapes"):  # a ShapesCollection
        shapes = shapes.dynamic_shapes(model, args, kwargs)
    inputs = module._combine_args(model, args, kwargs)
    if isinstance(shapes, (tuple, list)):
        inputs = type(shapes)(inputs.values())
    return module._tree_map_with_path(lambda path, given, shape: function(given, shape), inputs, shapes)


def count_guards(number: Any) -> int:
    return len(_guards(number.node.shape_env))


# The dynamo exporter


def prepare(program: Any, registry: Any) -> Any:
    """Through every hook."""
    return PREPARE.owner()._prepare_exported_program_for_export(program, registry=registry)


def translate(program: Any, registry: Any) -> Any:
    return TRANSLATION.owner()._exported_program_to_onnx_program(program, registry=registry)


def stock_translation(
    overload: Any, opset: int, node: torch.fx.Node | None = None, is_complex: bool = False
) -> Callable[..., Any] | None:
    """The function that the exporter would call for `overload` without a custom table."""
    schema = schema_of(overload)
    candidates = _stock_translations(opset, is_complex).get(
        f"{schema.name}.{schema.overload_name}".removesuffix("."), []
    )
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
def _stock_translations(opset: int, is_complex: bool) -> dict[str, list[Callable[..., Any]]]:
    # Building the exporter's own registry a second time would add a tenth to a small export.
    registration = importlib.import_module(f"{_DYNAMO}._registration")
    found: dict[str, list[Callable[..., Any]]] = {}
    for entry in registration.onnxscript_apis.get_torchlib_ops():
        if entry.is_complex == is_complex:
            found.setdefault(entry.qualified_name.removesuffix(".default"), []).append(entry.function)
    own: Any = getattr(registration._torchlib_registry, "get_torchlib_ops", tuple)()
    for since, entry in sorted(((getattr(each, "opset_introduced", 0), each) for each in own), key=lambda x: x[0]):
        if entry.is_complex == is_complex and since <= opset and hasattr(entry.fx_target, "name"):
            name = entry.fx_target.name() if callable(entry.fx_target.name) else entry.fx_target.name
            found[name] = [entry.onnx_function, *(found.get(name, []) if since <= BASE_OPSET else [])]
    return found


def register_for_complex_arguments(registry: Any, carrier: Any) -> None:
    """A table serves real arguments only, so our entry for `carrier` brings the translations for complex ones."""
    for overload, entry in getattr(registry.get_decomps(carrier)[0].onnx_function, "for_complex", {}).items():
        registry.register_op(overload, entry, is_complex=True)


def origin_of(node: Any) -> torch.fx.Node | None:
    """The fx node that an ONNX node was translated from."""
    return node.meta.get("node")


def is_given_a_program() -> bool:
    """Whether the ONNX export in progress was handed a program that is already captured."""
    models = (
        frame.f_locals.get("model") for frame in _frames_in(f"{_DYNAMO}._core") if frame.f_code.co_name == "export"
    )
    return any(isinstance(model, torch.export.ExportedProgram) for model in models)


@dataclass(frozen=True)
class Position:
    model: Any  # the ONNX model being built
    graph: Any  # its main graph, or the function for one body
    node: torch.fx.Node
    fed: tuple[Any, ...]  # the names of the inputs that are not weights


def position() -> Position | None:
    """Where the exporter is, seen from inside a translation.

    A translation is told none of this, and a table has to work with no hook installed, so it is
    read from the calling frame.
    """
    frames = [frame.f_locals for frame in _frames_in(f"{_DYNAMO}._core")]
    own = next((each for each in frames if {"model", "graph_like", "node"} <= set(each)), None)
    program = next((each["exported_program"] for each in frames if "exported_program" in each), None)
    fed = tuple(program.graph_signature.user_inputs) if program is not None else ()
    return None if own is None else Position(own["model"], own["graph_like"], own["node"], fed)

"""Every private name of torch.export, the dynamo exporter and onnxscript that we rely on.

Nothing here is imported until it is used.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import inspect
import math
import operator
import os
import sys
import traceback
from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

import torch

from .._core.aten import eager_mode, is_certain, is_from_the_data, schema_of, schemas, without_function_modes
from .._core.locations import is_ours
from .._core.patching import Hook, Patches

_DYNAMO = "torch.onnx._internal.exporter"
BASE_OPSET = 18
_OWN_RECORD = "symbolics_assumptions"  # an attribute that we give torch's shape environment
# In a strict capture, these files do what Python's statements, numbers, lists and builtins would.
_ACTING_AS_PYTHON = ("symbolic_convert.py", "tensor.py", "constant.py", "lists.py", "builtin.py")
_FORMULAS = ("torch._refs", "torch._decomp", "torch._meta_registrations")
Expression = Any  # sympy's, which is slow to import
ENTRY_MODULE = f"{_DYNAMO}._compat"


def _in(module: str, name: str = "") -> Callable[[], Any]:
    """Finds a module, or a class in it, when it is called."""
    if not name:
        return lambda: importlib.import_module(module)
    return lambda: getattr(importlib.import_module(module), name)


ENTRY = Hook(
    _in(ENTRY_MODULE), "export_compat", "model args ...", "the dynamo exporter; pass translation_table() to it"
)
BUILD = Hook(_in(f"{_DYNAMO}._core"), "export", "model", "finishing a dynamo export's draws, and checking its file")
SAVE = Hook(_in(f"{_DYNAMO}._onnx_program", "ONNXProgram"), "save", "self destination", BUILD.failure)
SERIALIZE = Hook(SAVE.owner, "model_proto", "self", BUILD.failure)
RUN = Hook(SAVE.owner, "__call__", "self ...", "calling an ONNXProgram with objects")
NAME_AXES = Hook(SAVE.owner, "_rename_dynamic_axes", "self dynamic_shapes", "the names of the axes in objects")
DESCRIBE_SHAPES = [
    Hook(_in("torch.export", name), "dynamic_shapes", "self m args", f"objects in {name}")
    for name in ("ShapesCollection", "AdditionalInputs")
    if hasattr(getattr(torch, "export", None), name)
]
PREPARE = Hook(
    _in(f"{_DYNAMO}._core"),
    "_prepare_exported_program_for_export",
    "exported_program registry",
    "dynamo drops unused draws before they are numbered, and drops guards without a word",
)
_PROMOTION = "torch.onnx._internal.fx.passes.type_promotion"
FIND_OVERLOAD = Hook(  # in older versions
    _in(_PROMOTION, "_OpTraceDispatchMode"), "__torch_dispatch__", "...", "some models fail under autocast"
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
COMPILED_CALL = Hook(
    _in("torch._dynamo.utils"),
    "run_node",
    "tracer node args kwargs nnmodule",
    f"inside torch.cond, {CAPTURED_CALL.failure}",
)
RECORD_CALL = Hook(
    _in("torch.fx.experimental.proxy_tensor"),
    "proxy_call",
    "proxy_mode func pre_dispatch args kwargs",
    "formulas, on the dynamo exporter",
)
_SYMBOLIC_NUMBER = _in("torch.fx.experimental.sym_node", "SymNode")
GUARDS = [
    Hook(
        _SYMBOLIC_NUMBER,
        f"guard_{kind}",
        "self file line",
        "torch.export stops at a number that is read from a stored tensor",
    )
    for kind in ("bool", "int", "float")
]
REBUILD_SIZE = Hook(
    _in("torch.fx.experimental.proxy_tensor"),
    "_build_proxy_for_sym_expr",
    "tracer expr",
    "a size that is a sum or a product of three terms, on the dynamo exporter",
)
CAPTURE = Hook(
    _in(f"{_DYNAMO}._capture_strategies", "TorchExportNonStrictStrategy"),
    "_capture",
    "self model args kwargs dynamic_shapes",
    "torch.export stops at a Python branch on the input, and keeps the example's side of one on a size",
)
STRATEGIES = _in(f"{_DYNAMO}._capture_strategies")  # which take the model's `repr` for each line of progress
NODE_MAKER = _in("torch.fx.proxy")  # which takes a `CapturedTraceback` for each node
FALLBACK_TRACE = Hook(  # before torch 2.8
    _in(f"{_DYNAMO}._capture_strategies", "JitTraceConvertStrategy"),
    CAPTURE.name,
    "self model args kwargs dynamic_shapes",
    "the exporter falls back on a trace, which keeps the example's value of a number that Python takes",
)
SYMBOLIC_TRUTH = Hook(lambda: torch.SymBool, "__bool__", "self", CAPTURE.failure)
TRUTH_AS_A_NUMBER = [Hook(lambda: torch.SymBool, name, "self", CAPTURE.failure) for name in ("__int__", "__hash__")]
COMPARISONS = {
    name: Hook(lambda: torch.SymInt, f"__{name}__", "...", "torch.export takes a dynamic size never to be 0")
    for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
MAKE_A_FLAG = [
    *(Hook(lambda: torch.SymFloat, f"__{name}__", "...", "`is True` on a comparison") for name in COMPARISONS),
    *(Hook(lambda: torch.SymBool, f"__{name}__", "...", "`is True` on a comparison") for name in ("and", "or")),
]
HASH_A_NUMBER = Hook(_in("torch", "SymInt"), "__hash__", "self", "a size as the key of a cache or a table")
SPELL_A_NUMBER = Hook(_in("torch", "SymInt"), "__repr__", "self", "a size as a part of a key, as in `str(n) in layers`")
MAX_OR_MIN = Hook(
    _in("torch._export.non_strict_utils"),
    "_tensor_min_max",
    "...",
    "torch.export keeps the example's winner in a `max` or `min` of floats, or of three sizes",
)
CEILING = Hook(_SYMBOLIC_NUMBER, "ceil", "self", "each layer that pads to a multiple triples the time of an export")
MAXIMUM = Hook(_SYMBOLIC_NUMBER, "sym_max", "self other", CEILING.failure)
REPLACE_BUILTINS = Hook(_in("torch.export._trace"), "_override_builtin_ops", "", "`math.pow` gives an int for ints")
FORMATS = [
    Hook(_in("torch", name), "__format__", "self format_spec", "a check whose message shows a number gets a guard")
    for name in ("SymInt", "SymFloat")
]
GUESS_CONTIGUITY = Hook(  # from torch 2.15
    _in("torch._subclasses.fake_impls"),
    "_is_contiguous_with_hinted_checks",
    "a",
    "torch.export takes a slice whose length comes from the data for the whole tensor",
)
SKIPPED_FILES = Hook(
    _in("torch.fx.experimental.symbolic_shapes"),
    "uninteresting_files",
    "",
    "torch's errors name our hooks as the cause",
)
MATCH_CONSTANT = Hook(
    _in("onnxscript.rewriter._matcher", "SimplePatternMatcher"),
    "_match_constant",
    "self pattern_constant value",
    "onnxscript's optimizer takes a factor near 1 for 1, and a tiny term for 0",
)
REWRITE = Hook(
    _in("onnxscript.rewriter._rewrite_rule", "RewriteRule"),
    "try_rewrite",
    "self model graph_or_function node",
    "onnxscript's optimizer gives two of its constants one name, and fuses limits wrongly",
)
DESCRIBE_TENSOR = Hook(
    _in("torch.fx.experimental.proxy_tensor"),
    "_extract_tensor_metadata",
    "result",
    "a capture of another path spends time on memory formats that nothing reads",
)
TO_LIST = Hook(_in("torch._subclasses", "FakeTensor"), "tolist", "self", "a list of lengths for a packed sequence")
WATCH_BUFFERS = Hook(
    _in("torch.export._trace"),
    "register_buffer_assignment_hook",
    "mod assigned_buffers",
    "torch.export fails on a buffer that the model makes or enlarges on first use",
)
MATCH_SCATTER = Hook(
    _in("onnxscript.rewriter.rules.common._redundant_scatter_nd", "no_op_static_scatter_nd_rule"),
    "_condition_function",
    "context data indices updates",
    "onnxscript's optimizer takes a scatter that adds to every row for one that overwrites them",
)


def without_tolerance(pattern: Any) -> Any:
    """An optimizer rule's constant, as one that matches 0 or 1 only exactly."""
    if pattern.value not in (0, 1):
        return pattern
    return type(pattern)(pattern.value, 0.0, 0.0)


def can_end_at(rule: Any, node: Any) -> bool:
    """Whether an optimizer rule's pattern ends in this node's operator."""
    return all(each.op.matches(node.op_type) for each in rule._target_pattern.output_nodes[:1])


# aten


def register_meta_kernels(kernels: dict[str, Callable[..., Any]]) -> Callable[[], None]:
    """Give a Meta kernel to those overloads that exist and have none. Returns the undo."""
    library = torch.library.Library("aten", "IMPL")
    changed = []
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


def _frames_in(module: str) -> Iterator[Any]:
    frame: Any = sys._getframe(1)
    while frame is not None:
        if frame.f_globals.get("__name__") == module:
            yield frame
        frame = frame.f_back


def capturing_calls_again() -> AbstractContextManager[object]:
    """torch.export's function mode is off while it deals with a call."""
    return CAPTURED_CALL.owner()()


def shape_cache_balance() -> int:
    """Its hits so far, less its misses."""
    counts = torch._subclasses.FakeTensorMode.cache_info()
    return counts.hits - counts.misses


def without_the_shape_cache() -> AbstractContextManager[object]:
    return importlib.import_module("torch._dynamo.config").patch(fake_tensor_cache_enabled=False)


def compiling_graphs_on_first_use() -> AbstractContextManager[object]:
    """Each of torch.export's passes otherwise writes and compiles Python code for the whole graph."""
    return importlib.import_module("torch.fx._lazy_graph_module")._use_lazy_graph_module(True)


def stack_of_the_node_being_decomposed() -> str:
    return importlib.import_module("torch.fx.traceback").get_current_meta().get("stack_trace") or ""


def example_value(size: Any) -> Any:
    if isinstance(size, (torch.SymInt, torch.SymBool)):
        return size.node.hint
    return size


def is_nonnegative(number: Any) -> bool:
    """Whether a size is at least zero for every input."""
    return is_certain(number >= 0)


def are_of_one_form(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Whether two stand-ins have one dtype and one shape, for every input."""
    if first.dtype != second.dtype or first.dim() != second.dim():
        return False
    return all(map(are_always_equal, first.shape, second.shape))


def are_always_equal(first: int, second: int) -> bool:
    """Past our hook on `==`, which would take this for a question of the model's."""
    gap = first - second
    if not isinstance(gap, torch.SymInt):
        return gap == 0
    return is_certain(inspect.unwrap(torch.SymInt.__eq__)(gap, 0))


class InputSize(NamedTuple):
    input: str
    dim: int
    example: int
    is_fixed: bool  # in the end


def _fed_sizes(program: Any) -> Iterator[tuple[str, int, Any]]:
    """The name of each input, each of its axes that began as dynamic, and the inside of that size."""
    for node in program.graph.nodes:
        fake = node.meta.get("val")
        if node.name not in program.graph_signature.user_inputs or not isinstance(fake, torch.Tensor):
            continue
        for dim, size in enumerate(fake.shape):
            inside: Any = getattr(size, "node", None)
            if inside is not None and inside.hint is not None:
                yield node.name, dim, inside


def input_sizes(program: Any) -> dict[Expression, InputSize]:
    """By their symbols. torch may have put another axis' symbol in the place of a size's own."""
    return {
        symbol: InputSize(name, dim, inside.hint, bool(inside.expr.is_number))
        for name, dim, inside in _fed_sizes(program)
        for symbol in (inside._expr, inside.expr)
        if symbol.is_Symbol
    }


def noted_assumptions(program: Any) -> list[tuple[Expression, traceback.FrameSummary | None]]:
    """torch.export's record of what it assumes, each with the frame that has asked, if that is known."""
    known = next(_fed_sizes(program))[2].shape_env
    entries = [(guard.expr, guard.sloc.framework_loc) for guard in known.guards]
    entries += [(each.expr, None) for each in known.deferred_runtime_asserts.get(None, ())]
    entries += vars(known).get(_OWN_RECORD, [])
    return [
        (expression.xreplace(known.replacements), asker if isinstance(asker, traceback.FrameSummary) else None)
        for expression, asker in entries
    ]


def noting_the_asker(original: Callable[..., Any], number: Any, *place: Any) -> Any:
    """Around one of the `GUARDS`. Where torch defers an assumption, it forgets the asker, or only narrows a range."""
    known = number.shape_env
    expression = number.expr
    if known is None or not expression.free_symbols:
        return original(number, *place)

    def assumed() -> object:
        ranges = [known.var_to_range.get(symbol) for symbol in expression.free_symbols]
        return len(known.deferred_runtime_asserts.get(None, ())), ranges

    before = assumed()
    value = original(number, *place)
    if assumed() != before:
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
        frame = next(each for each in frames if not passes_on_a_number(each))
        asker = traceback.FrameSummary(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        vars(known).setdefault(_OWN_RECORD, []).append((has_value(expression, value), asker))
    return value


def without_shortcuts_for_empty_tensors(original: Callable[..., Any], number: Any, *place: Any) -> Any:
    """Around one of the `GUARDS`. torch's formulas ask whether a tensor is empty, and fail if the data decide that."""
    if number.hint is None and getattr(number.expr, "rel_op", "") == "==" and number.expr.rhs == 0:
        frames = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
        asker = next(each for each in frames if not passes_on_a_number(each))
        if asker.f_globals.get("__name__", "").startswith(_FORMULAS) and "numel" in asker.f_code.co_names:
            return is_certain(outside_of(number))
    return original(number, *place)


def without_guessing_a_size(original: Callable[[torch.Tensor], bool], viewed: torch.Tensor) -> bool:
    """Around `GUESS_CONTIGUITY`, which assumes whatever sizes let a `view` succeed. A file's Reshape always does."""
    has_sizes_from_data = any(map(is_from_the_data, viewed.shape))
    return has_sizes_from_data or original(viewed)


def runs_python(asker: traceback.FrameSummary) -> bool:
    """Whether a frame of torch's asks on the model's behalf: in a strict capture, or to pick from a list of layers."""
    is_dynamos = f"{os.sep}_dynamo{os.sep}" in asker.filename
    acts_as_python = is_dynamos and os.path.basename(asker.filename) in _ACTING_AS_PYTHON
    return acts_as_python or asker.filename == torch.nn.modules.container.__file__


def imitates_numpy(node: torch.fx.Node) -> bool:
    """Whether a strict capture has put this call in the place of one of NumPy's."""
    kinds = [type(source) for _, source in node.meta.get("source_fn_stack", ())]
    return any(kind.__module__ == "torch._dynamo.utils" and kind.__name__.startswith("numpy_") for kind in kinds)


def calls_operators(asker: traceback.FrameSummary) -> bool:
    """The generated code of a body does, too."""
    is_by_name = os.path.basename(asker.filename) == "_ops.py"  # as in `torch.ops.aten.diagonal(x, n)`
    return is_by_name or asker.name in ("__torch_function__", "check", "run_node") or asker.filename.startswith("<")


def is_not_one(size: Expression) -> Expression:
    return importlib.import_module("sympy").Ne(size, 1)


def has_value(expression: Expression, value: float) -> Expression:
    sympy = importlib.import_module("sympy")
    if isinstance(value, bool):
        if value:
            return expression
        return sympy.Not(expression)
    return sympy.Eq(expression, value, evaluate=False)


def fixes_a_size(number: Any) -> bool:
    """Whether only one size of an axis gives the example's value."""
    if type(number.expr).__name__ == "ToFloat":
        expression = number.expr.args[0]
    else:
        expression = number.expr
    return len(expression.free_symbols) == 1 and bool(expression.is_polynomial())


def function_names(expression: Expression) -> set[str]:
    parts = importlib.import_module("sympy").preorder_traversal(expression)
    return {type(each).__name__ for each in parts if not each.is_Symbol and not each.is_Number}


def assume(condition: Any) -> None:
    torch._check(condition)


def is_about_data(error: BaseException) -> bool:
    shapes = importlib.import_module("torch.fx.experimental.symbolic_shapes")
    return isinstance(error, shapes.GuardOnDataDependentSymNode)


def is_about_a_symbolic_layout(error: RuntimeError) -> bool:
    """Whether C++ has needed a tensor's sizes as plain numbers."""
    return "on tensor with symbolic sizes/strides" in str(error)


def operator_without_a_kernel(error: BaseException) -> Any:
    """The overload that torch.export has failed to run on stand-ins, if that is what the error is about."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_missing = hasattr(error, "func") or frames[-1].f_code.co_name == "fake_impl"
    recording = [frame for frame in frames if frame.f_code.co_name == RECORD_CALL.name]
    if is_missing and recording:
        return recording[-1].f_locals["func"]
    return None


def outside_of(number: Any) -> Any:
    """`number` is the inside of a symbolic number."""
    return {bool: torch.SymBool, int: torch.SymInt, float: torch.SymFloat}[number.pytype](number)


def assume_value(number: Any, value: Any) -> None:
    outer = outside_of(number)
    if number.pytype is not bool:
        assume(outer == value)
    elif value:
        assume(outer)
    else:
        assume(torch.sym_not(outer))


def is_about_a_static_axis(error: BaseException, dim: int) -> bool:
    """That the user has described as dynamic."""
    is_a_conflict = isinstance(error, ValueError) and "conflicts between user-specified ranges" in str(error)
    is_about_one = is_a_conflict or "Constraints violated" in str(error)
    return is_about_one and any(f"{each}[{dim}]" in str(error) for each in ("shape", "size()"))


def place_in_memory(tensor: torch.Tensor) -> Hashable:
    """Of a stand-in too, whose sizes are compared as they are written."""
    return (
        storage_of(without_transforms(tensor)),
        tensor.dtype,
        str((tensor.storage_offset(), tuple(tensor.shape), tensor.stride())),
    )


def without_transforms(tensor: torch.Tensor) -> torch.Tensor:
    """torch.func wraps a tensor once for each."""
    while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
        tensor = unwrapped(tensor)
    return tensor


def unwrapped(tensor: torch.Tensor) -> torch.Tensor:
    return torch._C._functorch.get_unwrapped(tensor)


def is_wrapped_for_grad(tensor: torch.Tensor) -> bool:
    return torch._C._functorch.is_gradtrackingtensor(tensor)


def storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def is_composite(overload: Any) -> bool:
    """Whether autograd sees only the operators inside it."""
    has_kernel = functools.partial(torch._C._dispatch_has_kernel_for_dispatch_key, overload.name())
    return (
        has_kernel("CompositeImplicitAutograd")
        and not has_kernel("CPU")
        and not has_kernel("CompositeExplicitAutograd")
    )


def is_about_shapes(error: Exception) -> bool:
    """Whether torch.export finds that the program does not keep the promise of its dynamic shapes."""
    shapes = importlib.import_module("torch.fx.experimental.symbolic_shapes")
    if isinstance(error, ValueError) and "conflicts between user-specified ranges" in str(error):  # for a Dim.DYNAMIC
        return True
    return isinstance(error, (shapes.ConstraintViolationError, importlib.import_module("torch._dynamo.exc").UserError))


def expression_of(number: Any) -> Expression:
    return number.node.expr


def plain_type_of(number: Any) -> type:
    return number.node.pytype


def comparison_for_any_size(name: str, left: torch.SymInt, right: torch.SymInt | int) -> Expression:
    """sympy settles `size == 0` at once, since torch's symbol for a size is positive. These may be 0."""
    sympy = importlib.import_module("sympy")
    sides = [each.node.expr if isinstance(each, torch.SymInt) else sympy.Integer(each) for each in (left, right)]
    positive = {symbol for side in sides for symbol in side.free_symbols if symbol.is_positive}
    twins = {symbol: sympy.Symbol(symbol.name, integer=True, nonnegative=True) for symbol in positive}
    return getattr(sympy, name.title())(*(side.xreplace(twins) for side in sides))


def is_settled(truth: Any) -> bool:
    return not isinstance(truth, torch.SymBool) or not truth.node.expr.free_symbols


def new_symbols_of(node: torch.fx.Node) -> list[Expression]:
    """Those that stand for the numbers which this node takes from the data."""
    return list(node.meta.get("unbacked_bindings") or ())


def copy_of_a_number(number: torch.SymInt) -> torch.SymInt:
    return torch.SymInt(number.node)


def overwrite_a_number(number: torch.SymInt, new: Any) -> None:
    number.node = new.node


def symbols_in(number: Any) -> set[Any]:
    return set(number.node.expr.free_symbols)


def first_symbols_in(number: Any) -> set[Any]:
    """Also those in whose place torch.export has put something since."""
    return set(number.node._expr.free_symbols)


def example_truth(truth: Any) -> bool:
    """Without telling torch.export."""
    return bool(truth.node.hint)


def guard_truth(truth: torch.SymBool) -> bool:
    return bool(truth.node.bool_())


def is_equality(expression: Expression, answer: bool) -> bool:
    relation = "==" if answer else "!="
    return getattr(expression, "rel_op", "") == relation


def is_only_renamed(truth: Any, expression: Expression) -> bool:
    """Whether each of its sizes is still dynamic, though perhaps known to equal another."""
    replaced = truth.node.shape_env.replacements
    symbols = expression.free_symbols
    return bool(symbols) and all(replaced.get(symbol, symbol).free_symbols for symbol in symbols)


def is_narrowed(truth: Any, expression: Expression) -> bool:
    """Whether torch.export has put something in the place of a symbol of `expression`, as it was when it was asked."""
    replaced = truth.node.shape_env.replacements
    return not expression.free_symbols or any(symbol in replaced for symbol in expression.free_symbols)


def function_of(expression: Expression) -> str:
    """The name of the outermost, such as torch's `FloorDiv`."""
    return type(expression).__name__


def floor_division(dividend: Expression, divisor: Expression) -> Expression:
    return importlib.import_module("torch.utils._sympy.functions").FloorDiv(dividend, divisor)


def count_ceilings(number: Any) -> int:
    """The different ones in its formula."""
    return len(number._expr.atoms(importlib.import_module("torch.utils._sympy.functions").CeilToInt))


def rewrite_formula(number: Any, rewrite: Callable[[Expression], Expression]) -> None:
    """Of a number that has just been made."""
    number._expr = rewrite(number._expr)


def literals_in(expression: Expression) -> set[int]:
    return {int(atom) for atom in expression.atoms() if atom.is_number and atom.is_finite}


def evaluator(expression: Expression) -> Callable[[Mapping[Any, int]], Any]:
    """A function from the values of its symbols, which is much faster than substituting them.

    It raises an ArithmeticError where the formula has no value.
    """
    symbols = tuple(expression.free_symbols)
    value_at = _remembering_evaluator(expression, symbols)
    return lambda values: value_at(*[values[symbol] for symbol in symbols])


@functools.lru_cache(maxsize=256)  # each run of a model asks much the same, and is searched at the same sizes
def _remembering_evaluator(expression: Expression, symbols: tuple[Expression, ...]) -> Callable[..., Any]:
    interpret = importlib.import_module("torch.utils._sympy.interp").sympy_interp
    analysis = importlib.import_module("torch.utils._sympy.reference").PythonReferenceAnalysis

    @functools.lru_cache(maxsize=2**13)
    def value_at(*numbers: int) -> Any:
        values = dict(zip(symbols, numbers))
        try:
            with without_function_modes():  # which would see each `sym_max`, while a model is captured
                return interpret(analysis, values, expression)
        except (AssertionError, AttributeError, NotImplementedError):  # the interpreter lacks one of torch's functions
            return expression.subs(values)
        except (TypeError, ValueError) as error:  # as for the root of a negative number
            raise ArithmeticError(f"{expression} has no value at {values}") from error

    return value_at


def complete_the_interpreter(patches: Patches) -> None:
    """It evaluates sizes and writes a program's assertions, but fails on `/` and on rounding."""
    analysis = importlib.import_module("torch.utils._sympy.reference").PythonReferenceAnalysis
    functions: dict[str, Callable[..., Any]] = {
        "int_truediv": operator.truediv,
        "trunc_to_int": functools.partial(_rounded_by, math.trunc),
        "floor_to_int": functools.partial(_rounded_by, math.floor),
        "ceil_to_int": functools.partial(_rounded_by, math.ceil),
        "round_to_int": functools.partial(_rounded_by, round),
    }
    for name, function in functions.items():
        patches.put(analysis, name, staticmethod(function))


def is_a_draft_for_the_examples_values(program: torch.export.ExportedProgram) -> bool:
    """`draft_export`, the last fallback of torch 2.8, answers each question about the data from the example."""
    report = getattr(program, "_report", None)
    return report is not None and any(each.failure_type.name == "DATA_DEPENDENT_ERROR" for each in report.failures)


def two_terms_at_a_time(original: Callable[..., Any], tracer: Any, expr: Any, out: Any = None) -> Any:
    """Around `REBUILD_SIZE`, which gives all terms of a sum or a product to one Python operator."""
    is_long = (getattr(expr, "is_Add", False) or getattr(expr, "is_Mul", False)) and len(expr.args) > 2
    if is_long and expr not in tracer.sympy_expr_tracker:
        *others, last = expr.args
        expr = expr.func(expr.func(*others, evaluate=False), last, evaluate=False)
    return original(tracer, expr, out)


def _rounded_by(function: Callable[[Any], Any], number: Any, dtype: torch.dtype) -> Any:
    if isinstance(number, torch.fx.Proxy):
        return number.tracer.create_proxy("call_function", function, (number,), {})
    return function(number)


def symbol_of(number: Any) -> Any:
    """The symbol that stands for an input's size, or for the number read from a tensor."""
    if not hasattr(number, "node"):
        return None
    return next(iter(number.node._expr.free_symbols), None)


def is_in_a_constructor() -> bool:
    """While `torch.Tensor([n])` reads its elements, no call is captured."""
    return torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python)


def current_tracer() -> Any:
    mode = importlib.import_module("torch.fx.experimental.proxy_tensor").get_proxy_mode()
    return mode and mode.tracer


def node_of(tracer: Any, tensor: Any) -> Any:
    """The node that a stand-in tensor is the result of, or None."""
    slot = None
    if isinstance(tensor, torch.Tensor):
        slot = tracer.tensor_tracker.get(tensor)
    return slot and slot.proxy.node


def entries_of(tracer: Any) -> Any:
    """By the tensors that it follows."""
    return tracer.tensor_tracker


def trace_as(tracer: Any, tensor: torch.Tensor, other: torch.Tensor) -> None:
    tracer.tensor_tracker[tensor] = tracer.tensor_tracker[other]


def tracked_tensors(tracer: Any) -> list[tuple[torch.Tensor, torch.fx.Node]]:
    """Each stand-in that is alive, and the node that it is the result of."""
    return [(tensor, entry.proxy.node) for tensor, entry in tracer.tensor_tracker.items()]


def track_as(tracer: Any, tensor: torch.Tensor, node: torch.fx.Node) -> None:
    entry = tracer.tensor_tracker[tensor]
    tracer.tensor_tracker[tensor] = dataclasses.replace(entry, proxy=torch.fx.Proxy(node, tracer))


def redirect(tracer: Any, new_nodes: Mapping[torch.fx.Node, torch.fx.Node]) -> None:
    """From now on, each stand-in that is the result of a key is taken for the result of its value."""
    for tensor, node in tracked_tensors(tracer):
        if node in new_nodes:
            track_as(tracer, tensor, new_nodes[node])


def has_constants(tracer: Any, nodes: Container[torch.fx.Node]) -> bool:
    """Whether torch.export knows the value of one of their results, as it does for `torch.tensor(0) + 1`."""
    known = (
        entry.proxy.node
        for tensor, entry in tracer.tensor_tracker.items()
        if entry.constant is not None or getattr(tensor, "constant", None) is not None
    )
    return any(node in nodes for node in known)


def is_stand_in(given: Any) -> bool:
    return isinstance(given, torch.Tensor) and torch._subclasses.fake_tensor.is_fake(given)


def is_control_flow(target: Any) -> bool:
    return isinstance(target, torch._ops.HigherOrderOperator)


def is_plain_function(target: Any) -> bool:
    """Whether the target of a node that is no operator only computes: `getitem`, or arithmetic on numbers."""
    is_pythons = getattr(target, "__module__", "") in ("_operator", "math", "builtins")
    return is_pythons or getattr(target, "__name__", "").startswith(("sym_", "_sym_", "_get_data_attr"))


def real_truth(value: Any) -> bool:
    with eager_mode(), without_function_modes():
        return bool(value)


def passes_on_a_truth(frame: Any) -> bool:
    """Whether a frame only hands Python's `bool` of a symbolic number on to us."""
    code = frame.f_code
    is_torchs = code.co_name == "__bool__" and frame.f_globals.get("__name__") == "torch"
    return is_torchs or is_ours(code.co_filename)


def replaces_max_and_min() -> bool:
    return hasattr(MAX_OR_MIN.owner(), MAX_OR_MIN.name)


def does_pythons_arithmetic(code: CodeType) -> bool:
    """torch's `max` and `min` compare their arguments, and its powers ask for the exponent's sign."""
    return code.co_name in (MAX_OR_MIN.name, "__pow__", "__rpow__")


def passes_on_a_number(frame: Any) -> bool:
    """The same for `int` and `float`."""
    module = frame.f_globals.get("__name__", "")
    is_torchs = module in ("torch", "torch.nn.modules.container") or module.startswith("torch.fx.experimental.sym")
    return is_torchs or is_ours(frame.f_code.co_filename)


def _pytree() -> Any:
    return importlib.import_module("torch.utils._pytree")


def flat_arguments(args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """torch.export may pass the keywords in another order."""
    return _pytree().tree_leaves((args, dict(sorted(kwargs.items()))))


def flat_results(results: Any) -> tuple[list[Any], str]:
    leaves, nesting = _pytree().tree_flatten(results)
    return leaves, str(nesting)


def is_described_int(item: object) -> bool:
    """How a ShapesCollection marks a number as dynamic."""
    return type(item).__name__ == "_IntWrapper"


def which_arguments_are_inputs(program: torch.export.ExportedProgram) -> list[bool]:
    """For each of the flat arguments, whether the file takes it."""
    signatures = importlib.import_module("torch.export.graph_signature")
    specs = [each for each in program.graph_signature.input_specs if each.kind == signatures.InputKind.USER_INPUT]
    return [not isinstance(each.arg, signatures.ConstantArgument) for each in specs]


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

    def describe(path: object, given: Any, shape: Any) -> Any:
        return function(given, shape)

    return module._tree_map_with_path(describe, inputs, shapes, tree_name="inputs")  # for the error on a mismatch


# The dynamo exporter


def finds_overloads_by_running() -> bool:
    return hasattr(_in(_PROMOTION)(), "_OpTraceDispatchMode")


def forget_the_last_operator(mode: Any) -> None:
    """Of the mode that `FIND_OVERLOAD` is about."""
    mode.traced_ops.pop()


def can_fall_back_on_a_trace() -> bool:
    return hasattr(importlib.import_module(f"{_DYNAMO}._capture_strategies"), "JitTraceConvertStrategy")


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
    if not candidates:
        return None
    return candidates[0]


@functools.cache
def _stock_registry() -> Any:
    return importlib.import_module(f"{_DYNAMO}._registration").ONNXRegistry.from_torchlib()


@functools.cache
def _stock_translations(opset: int, is_complex: bool) -> dict[str, list[Callable[..., Any]]]:
    """PyTorch's own translations at this opset, by operator."""
    # Building the exporter's own registry a second time would add a tenth to a small export.
    registration = importlib.import_module(f"{_DYNAMO}._registration")
    found: dict[str, list[Callable[..., Any]]] = {}
    for entry in registration.onnxscript_apis.get_torchlib_ops():
        if entry.is_complex == is_complex:
            found.setdefault(entry.qualified_name.removesuffix(".default"), []).append(entry.function)
    own: Any = getattr(registration._torchlib_registry, "get_torchlib_ops", tuple)()
    for since, entry in sorted(((getattr(each, "opset_introduced", 0), each) for each in own), key=lambda x: x[0]):
        if entry.is_complex == is_complex and since <= opset and hasattr(entry.fx_target, "name"):
            if callable(entry.fx_target.name):
                name = entry.fx_target.name()
            else:
                name = entry.fx_target.name
            kept = found.get(name, []) if since <= BASE_OPSET else []
            found[name] = [entry.onnx_function, *kept]
    return found


def entry_for(registry: Any, overload: Any) -> Any:
    """The function that the exporter will call, or None."""
    if not registry.is_registered(overload):
        return None
    return registry.get_decomps(overload)[0].onnx_function


def is_custom(registry: Any, overload: Any) -> bool:
    """Whether that function comes from a translation table."""
    return bool(registry.is_registered(overload) and registry.get_decomps(overload)[0].is_custom)


def register_for_complex_arguments(registry: Any, table: Mapping[Any, Callable[..., Any]]) -> None:
    """A table of the user's serves real arguments only."""
    for overload, entry in table.items():
        registry.register_op(overload, entry, is_complex=True)


def origin_of(node: Any) -> torch.fx.Node | None:
    """The fx node that an ONNX node was translated from."""
    return node.meta.get("node")


@dataclass(frozen=True)
class Position:
    model: Any  # the ONNX model being built
    graph: Any  # its main graph, or the function for one body
    node: torch.fx.Node
    program: torch.export.ExportedProgram | None

    @property
    def fed(self) -> tuple[Any, ...]:
        """The names of the inputs that are not weights."""
        if not self.program:
            return ()
        return tuple(self.program.graph_signature.user_inputs)

    @functools.cached_property
    def stored(self) -> dict[str, torch.Tensor]:
        """The others, by name."""
        if self.program is None:
            return {}
        tensors = {**self.program.state_dict, **self.program.constants}
        inputs = self.program.graph_signature.input_specs
        return {each.arg.name: tensors[each.target] for each in inputs if each.target in tensors}


def position() -> Position | None:
    """Where the exporter is, seen from inside a translation.

    A translation is told none of this, and a table has to work with no hook installed, so it is
    read from the calling frame.
    """
    frames = [frame.f_locals for frame in _frames_in(f"{_DYNAMO}._core")]
    own = next((each for each in frames if {"model", "graph_like", "node"} <= set(each)), None)
    program = next((each["exported_program"] for each in frames if "exported_program" in each), None)
    if own is None:
        return None
    return Position(own["model"], own["graph_like"], own["node"], program)

"""Every private name of TorchScript and its exporter that we rely on. Nothing is imported until it is used."""

from __future__ import annotations

import contextlib
import functools
import importlib
import re
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Protocol, Union, cast

import torch

from onnxscript_ops._interface import Hook, Target, aten, overloads_named

if TYPE_CHECKING:
    from typing_extensions import TypeGuard

Script = Any  # a ScriptModule or a ScriptFunction, which torch 2.16 no longer makes and does not describe
Model = Union[torch.nn.Module, Callable[..., object]]
Made = Union[torch.Value, Sequence[torch.Value]]  # by a symbolic


class GraphContext(Protocol):
    """What the exporter gives a symbolic first, as `g`."""

    opset: int
    block: torch.Block
    original_node: torch.Node  # that is being converted

    def op(self, op_type: str, *inputs: object, **attributes: object) -> Any:
        """Add an ONNX node. Gives its value, or with `outputs=` several."""


Symbolic = Callable[..., Made]


@functools.cache
def module(name: str) -> ModuleType:
    """One of the exporter's modules, in whichever package this torch keeps it."""
    if name == "_C":
        return torch._C
    for package in ("torch.onnx._internal.torchscript_exporter", "torch.onnx", "torch.onnx._internal"):
        try:
            return importlib.import_module(f"{package}.{name}")
        except ModuleNotFoundError:
            continue
    raise ModuleNotFoundError(f"the TorchScript exporter has no module {name}")


OURS = "is_from_symbolics"  # an attribute of each symbolic that we register


def _in(name: str) -> Callable[[], ModuleType]:
    return lambda: module(name)


EXPORT = Hook(_in("utils"), "_export", "model args f", "finishing a TorchScript export's draws, and checking its file")
# Adding the user's functions is the last step before the file is written. torch 1.13 has no such step.
ADDS_FUNCTIONS = aten.torch_version() >= (2, 0)
SERIALIZE = Hook(lambda: torch.Graph, "_export_onnx", "...", EXPORT.failure)
ADD_FUNCTIONS = Hook(_in("onnx_proto_utils"), "_add_onnxscript_fn", "model_bytes custom_opsets", EXPORT.failure)
CAPTURE_GRAPH = Hook(
    _in("utils"), "_create_jit_graph", "model args", "the tracer fixes sizes at the example's without a word"
)
CHECK_AXES = Hook(
    _in("utils"), "_validate_dynamic_axes", "dynamic_axes model input_names output_names", "dynamic axes of FX modules"
)
MARK_AXES = Hook(_in("_C"), "_jit_pass_onnx_set_dynamic_input_shape", "...", "a negative axis ends the process")
RUN_SCRIPT = Hook(_in("utils"), "_get_example_outputs", "model args", "a script's dicts, objects and nested lists")
TYPE_INPUTS = Hook(
    _in("_C"), "_propagate_and_assign_input_shapes", "...", "a script's Optional arguments and list edits are dropped"
)
REFUSE_NONE = Hook(
    _in("utils"), "_check_flatten_did_not_remove", "original jit_flattened", "None arguments of a script are refused"
)
CONVERT_GRAPH = Hook(
    _in("utils"), "_optimize_graph", "graph operator_export_type", "some TorchScript operators above opset 11"
)
REMOVE_MUTATION = Hook(
    _in("_C"),
    "_jit_pass_onnx_remove_inplace_ops_for_onnx",
    "...",
    "TorchScript loses writes through views, and reorders draws",
)
PEEPHOLE = Hook(
    REMOVE_MUTATION.owner, "_jit_pass_onnx_peephole", "graph ...", "the last state alone of a packed sequence"
)
FOLD_CONSTANTS = Hook(
    _in("_C"), "_jit_pass_onnx_constant_fold", "...", "folding fails where a weight on a GPU meets a constant"
)
CONVERT_NODE = Hook(
    # Older C++ goes through an alias in torch.onnx.
    lambda: torch.onnx if "_run_symbolic_function" in vars(torch.onnx) else module("utils"),
    "_run_symbolic_function",
    "graph block node inputs env ...",
    "a script's lists of integers are taken for sequences",
)
NEW_TENSOR = Hook(
    lambda: torch.Tensor, "__new__", "...", "before torch 2.2, torch.Tensor(...) fails under a dispatch mode"
)
HASH = Hook(lambda: torch.Tensor, "__hash__", "self", "a size as the key of a dict or a set, in a trace")
CHECK = Hook(lambda: torch, "_check_with", "error_type cond message", "torch._check on a size, in a trace")
FUNCTIONAL_CALL = Hook(  # from torch 2.0
    lambda: importlib.import_module("torch.nn.utils.stateless"),
    "_functional_call",
    "module parameters_and_buffers",
    "functional_call in a trace",
)
NAME_VALUES = Hook(
    lambda: importlib.import_module("torch.jit._trace"),
    "_create_interpreter_name_lookup_fn",
    "",
    "a traced file's inputs get other default names",
)
ADD_NODE = Hook(
    _in("jit_utils"), "_add_op", "graph_context opname", "TorchScript computes float64 of rank 0 in float32"
)
CREATE_NODE = Hook(
    _in("jit_utils"), "_create_node", "graph_or_block domain_op ...", "TorchScript loses ranks and sizes"
)


def is_script(model: object) -> TypeGuard[Script]:
    return isinstance(model, (torch.jit.ScriptModule, torch.jit.ScriptFunction))


def _symbolics_by_opset(name: str) -> tuple[dict[int, Symbolic], dict[int, Symbolic]]:
    """The exporter's own, and the registered ones."""
    group = module("registration").registry.get_function_group(name)
    if group is None:
        return {}, {}
    return group._functions._base, group._functions._overrides


def stock_symbolics(name: str) -> dict[int, Symbolic]:
    return _symbolics_by_opset(name)[0]


def custom_symbolics(name: str) -> dict[int, Symbolic]:
    return _symbolics_by_opset(name)[1]


def forget_if_unused(name: str) -> None:
    """Unregistering leaves an empty entry, on which stock's own error message would crash."""
    if not any(_symbolics_by_opset(name)):
        module("registration").registry._registry.pop(name, None)


def has_symbolic(name: str) -> bool:
    return any(since <= opset() for registered in _symbolics_by_opset(name) for since in registered)


def has_users_symbolic(name: str) -> bool:
    if "::" not in name:
        return False
    return any(since <= opset() and not hasattr(each, OURS) for since, each in custom_symbolics(name).items())


def unsupported_operator_error(name: str, opset: int) -> Exception:
    """The error that the exporter raises for an operator it has no symbolic for."""
    names: list[Any] = name.split("::") if aten.torch_version() < (2, 0) else [name]
    error_type: Any = torch.onnx.errors.UnsupportedOperatorError
    return error_type(*names, opset, min(stock_symbolics(name), default=None))


def lists_weights(serializer_arguments: Sequence[object]) -> bool:
    """`keep_initializers_as_inputs`, from what `SERIALIZE` gets after the graph and the weights."""
    return bool(serializer_arguments[5])


def opset() -> int:
    return module("_globals").GLOBALS.export_onnx_opset_version


def keeps_training() -> bool:
    return module("_globals").GLOBALS.training_mode != torch.onnx.TrainingMode.EVAL


def is_for_training() -> bool:
    return module("_globals").GLOBALS.training_mode == torch.onnx.TrainingMode.TRAINING


def tensor_type(dtype: torch.dtype | None, shape: Sequence[int | None] | None) -> torch.JitType:
    blank: Any = torch._C.TensorType.get()
    if dtype is not None:  # the exporter ignores a type that has no device
        blank = blank.with_dtype(dtype).with_device(torch.device("cpu"))
    if shape is None:
        return blank
    return blank.with_sizes(list(shape))


def add_loop(g: GraphContext, outputs: int, *inputs: torch.Value) -> tuple[torch.Node, GraphContext]:
    """A Loop node with an empty body, and what to emit the body's nodes on."""
    _, (body,), node = module("jit_utils").add_op_with_blocks(g, "Loop", *inputs, outputs=outputs, n_blocks=1)
    return node, body


def function_of_a_context(context: object) -> object:
    """The autograd.Function whose `ctx` it is, or None."""
    return getattr(type(context), "_forward_cls", None)


def create(graph: torch.Graph, kind: str, inputs: Sequence[torch.Value] = ()) -> torch.Node:
    """A node with one output, which is not yet in the graph."""
    return graph.create(kind, list(inputs), 1)


def clone(graph: torch.Graph, node: torch.Node) -> torch.Node:
    """With the same inputs, and not yet in the graph."""
    return graph.createClone(node, lambda value: value)  # type: ignore[attr-defined]


def constant(graph: torch.Graph, value: object) -> torch.Value:
    """A new one, at the graph's insertion point."""
    return graph.insertConstant(value)  # type: ignore[attr-defined]


def none_type() -> torch.JitType:
    return torch._C.NoneType.get()


def graph_being_traced() -> torch.Graph | None:
    state = torch._C._get_tracing_state()
    if not state:
        return None
    return state.graph()


def compile_script(model: Script) -> None:
    """The exporter rewrites a script's graph in place and then runs it, which fails for an antialiased
    `interpolate`. A script that is already compiled runs as it was written."""
    with contextlib.suppress(RuntimeError, AttributeError):  # compiles, then complains of having never run
        model.get_debug_state()


def _callable(model: Script) -> Script:
    """A scripted module's `forward`, or a scripted function itself."""
    return getattr(model, "forward", model)


def inlined_graph(model: Script) -> torch.Graph:
    """A copy of a script's graph without calls, whose nodes know their modules."""
    graph = _callable(model).graph.copy()
    module("_C")._jit_pass_onnx_function_substitution(graph)
    torch._C._jit_pass_inline(graph)
    return graph


def graphs_of(model: Script) -> list[torch.Graph]:
    """Graphs that have all of a script's nodes, or on torch 1.13, which may crash on a copy, those of its modules."""
    if aten.torch_version() >= (2, 0):
        return [_callable(model).inlined_graph]
    if not isinstance(model, torch.nn.Module):
        return [model.graph]
    insides: list[Any] = [each._c for each in model.modules()]
    return [inside._get_method(name).graph for inside in insides for name in inside._method_names()]


def parameters_of(model: Script) -> list[torch.Argument]:
    """Those of a script's schema, less `self`."""
    parameters = _callable(model).schema.arguments
    if isinstance(model, torch.nn.Module):
        return parameters[1:]
    return parameters


def attributes_of(owner: object) -> Callable[[str], Any]:
    """What reads the attributes of a scripted module or object."""
    inner: Any = getattr(owner, "_c", owner)
    return getattr(inner, "getattr", None) or functools.partial(getattr, inner)


def tested_types(node: torch.Node) -> list[torch.JitType]:
    """Those of a prim::isinstance, which Python can reach only as text."""
    listed = str(node).partition("types=[")[2].partition("]](")[0]
    (as_a_tuple,) = parse_graph(f"graph(%x : ({listed})):\n  return (%x)").inputs()
    return cast(torch.TupleType, as_a_tuple.type()).elements()


def function_of(node: torch.Node) -> Callable[..., tuple[Any, ...]]:
    """Runs that one node, and gives a tuple of its results."""
    graph: Any = torch.Graph()
    blank = tensor_type(None, None)
    inputs = [
        graph.addInput().setType(blank if raw.type().kind() == "TensorType" else raw.type()) for raw in node.inputs()
    ]
    copy = graph.insertNode(graph.createClone(node, lambda raw: inputs[0]))
    for position, raw in enumerate(inputs):
        copy.replaceInput(position, raw)
    results = graph.insertNode(graph.create("prim::TupleConstruct", list(copy.outputs())))
    graph.registerOutput(results.output().setType(torch.TupleType([raw.type() for raw in copy.outputs()])))
    return module("_C")._create_function_from_graph("node", graph)


def fold_known_branches(graph: torch.Graph) -> None:
    torch._C._jit_pass_peephole(graph, True)
    torch._C._jit_pass_constant_propagation(graph)


def schema_of(node: torch.Node) -> Any:
    """The schema of the overload that a node matches, or None."""
    return _parse_schema(node.schema())


@functools.cache
def _parse_schema(text: str) -> Any:
    with contextlib.suppress(RuntimeError):
        return torch._C.parse_schema(text)


def argument_names(node: torch.Node) -> list[str]:
    """Late in the export a node matches no overload any more; then those of the first with as many."""
    matched = schema_of(node)
    if matched:
        schemas = [matched]
    else:
        schemas = aten.schemas(node.kind().removeprefix("aten::"))
    for schema in schemas:
        if len(schema.arguments) == node.inputsSize():
            return [argument.name for argument in schema.arguments]
    return []


def function_class_of(node: torch.Node) -> type[torch.autograd.Function] | None:
    """Of a prim::PythonOp."""
    return getattr(node.pyobj(), "__self__", None)  # type: ignore[attr-defined]


def has_its_own_symbolic(node: torch.Node) -> bool:
    """Whether it is that of an autograd.Function with a `symbolic` method."""
    return node.kind() == "prim::PythonOp" and hasattr(function_class_of(node), "symbolic")


def formula_target_of(node: torch.Node) -> Target | None:
    """What a user would register for a node that the exporter has failed on. By then it matches no overload."""
    if node.kind() == "prim::PythonOp":
        return function_class_of(node)
    overloads = overloads_named(node.kind())
    fitting = (each for each in overloads if len(aten.schema_of(each).arguments) == node.inputsSize())
    return next(fitting, None)


def returns_a_view(node: torch.Node) -> bool:
    return _returns_a_view(node.schema())


@functools.cache
def _returns_a_view(text: str) -> bool:
    return re.search(r"^[^(]*\(Tensor\(a( -> \*)?\) ", text) is not None and "Tensor(a)" in text.partition(") -> ")[2]


def written_positions(node: torch.Node) -> list[int]:
    """Of the inputs that a node writes to."""
    schema = schema_of(node)
    if schema is None or not schema.is_mutable:
        return []
    aliases = (each.alias_info for each in schema.arguments)
    return [position for position, alias in enumerate(aliases) if alias is not None and alias.is_write]


def operator_of(node: torch.Node) -> Callable[..., Any]:
    """Takes the node's inputs by position. Nodes of one overload get the same object."""
    return _operator(node.schema())


def is_pointwise(node: torch.Node) -> bool:
    schema = schema_of(node)
    return schema is not None and getattr(torch.Tag, "pointwise", None) in _overload(schema).tags


def _overload(schema: torch.FunctionSchema) -> Any:
    namespace, _, name = schema.name.partition("::")
    return getattr(getattr(getattr(torch.ops, namespace), name), schema.overload_name or "default")


@functools.cache
def _operator(text: str) -> Callable[..., Any]:
    """The operator with this schema, as a function that takes even its keyword arguments by position."""
    schema = _parse_schema(text)

    def call(*arguments: Any) -> Any:
        pairs = list(zip(schema.arguments, arguments))
        keywords = {parameter.name: each for parameter, each in pairs if parameter.kwarg_only}
        return _overload(schema)(*(each for parameter, each in pairs if not parameter.kwarg_only), **keywords)

    return call


def parse_graph(text: str) -> torch.Graph:
    return torch._C.parse_ir(text)


def value_of(x: torch.Tensor) -> torch.Value:
    """The graph's value for a tensor that a traced call has given."""
    return module("_C")._get_value_trace(x)


def traced_value(x: torch.Tensor) -> torch.Value | None:
    """The graph's value for a tensor, or None for one that the tracer cannot hold."""
    state = torch._C._get_tracing_state()
    try:
        return value_of(x)
    except RuntimeError:
        module("_C")._set_tracing_state(state)  # which that failure has cleared
        return None


def was_written_to(x: torch.Tensor) -> bool:
    return not x.is_inference() and x._version > 0


def fills_its_memory(x: torch.Tensor) -> bool:
    with not_tracing():
        return x.numel() * x.element_size() == x.untyped_storage().nbytes() > 0


def set_traced_value(x: torch.Tensor, raw: torch.Value | None) -> None:
    module("_C")._set_value_trace(x, raw)


def replace_by_constant(graph: torch.Graph, raw: torch.Value, tensor: torch.Tensor) -> None:
    node = create(graph, "prim::Constant").t_("value", tensor).insertBefore(raw.node())
    node.copyMetadata(raw.node())
    raw.replaceAllUsesWith(node.output().setType(raw.type()))


def remove_dead_nodes(graph: torch.Graph) -> None:
    torch._C._jit_pass_dce(graph)


def stored_names(model: torch.nn.Module) -> set[str]:
    return set(torch.jit._unique_state_dict(model))


def state_of(model: torch.nn.Module) -> list[torch.Tensor]:
    """The parameters and buffers, in the order in which they are the last inputs of a traced graph."""
    return list(torch.jit._unique_state_dict(model).values())


@contextlib.contextmanager
def without_graph_dumps() -> Iterator[None]:
    """The exporter prints the whole graph when it fails."""
    was_allowed = module("_C")._jit_is_onnx_log_enabled()
    module("_C")._jit_set_onnx_log_enabled(False)
    try:
        yield
    finally:
        module("_C")._jit_set_onnx_log_enabled(was_allowed)


@contextlib.contextmanager
def not_tracing() -> Iterator[None]:
    state = torch._C._get_tracing_state()
    with tracing_inside_a_constructor():
        module("_C")._set_tracing_state(None)
        try:
            yield
        finally:
            module("_C")._set_tracing_state(state)


def is_tracer_shut_out() -> bool:
    """As while `copy_` moves its source to another device, with calls that belong in no graph."""
    return bool(module("_C")._dispatch_tls_is_dispatch_key_excluded("Tracer"))


@contextlib.contextmanager
def tracing_inside_a_constructor() -> Iterator[None]:
    """While `torch.Tensor([n])` reads its elements the tracer is shut out, and it is an error to switch it."""
    native = module("_C")
    if not is_tracer_shut_out():
        yield
        return
    native._dispatch_tls_set_dispatch_key_excluded("Tracer", False)
    try:
        yield
    finally:
        native._dispatch_tls_set_dispatch_key_excluded("Tracer", True)


@contextlib.contextmanager
def keeping_the_trace() -> Iterator[None]:
    """The tracer switches itself off while an operator runs, and stays off if that raises."""
    state = torch._C._get_tracing_state()
    try:
        yield
    finally:
        module("_C")._set_tracing_state(state)


@contextlib.contextmanager
def without_copying_functions() -> Iterator[None]:
    """The tracer copies the nodes of an autograd.Function into a graph of its own, and fails if they use more than
    its tensor arguments."""
    settings = module("_globals").GLOBALS
    if not hasattr(settings, "autograd_inlining"):  # before torch 2.1 it always copies
        yield
        return
    was_copying = settings.autograd_inlining
    settings.autograd_inlining = False
    try:
        yield
    finally:
        settings.autograd_inlining = was_copying


def is_mode_on(mode: object) -> bool:
    function_modes = torch.overrides._get_current_function_mode_stack()
    return mode in function_modes or mode is torch.utils._python_dispatch._get_current_dispatch_mode()


def without_dispatch_mode(mode: object) -> contextlib.AbstractContextManager[object]:
    """Switches it off, if it is the innermost."""
    if mode is None or torch.utils._python_dispatch._get_current_dispatch_mode() is not mode:
        return contextlib.nullcontext()
    return torch.utils._python_dispatch._pop_mode_temporarily()


def read_scalar() -> Any:
    """The operator that takes the number out of a tensor."""
    return torch.ops.aten._local_scalar_dense.default


def register_first_pre_hook(model: torch.nn.Module, hook: Callable[..., object]) -> torch.utils.hooks.RemovableHandle:
    """torch 1.13 has no `prepend`."""
    handle = model.register_forward_pre_hook(hook)
    model._forward_pre_hooks.move_to_end(handle.id, last=False)  # type: ignore[attr-defined]
    return handle


def functions_for_layers() -> object:
    """The module through which `torch.nn` calls operators."""
    return torch._VF

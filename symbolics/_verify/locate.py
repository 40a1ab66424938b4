"""Finding the first module whose output in the file parts from eager's."""

from __future__ import annotations

import ast
import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir
import torch

from onnxscript_ops._interface import structure

from . import rounding
from .comparison import Comparison
from .eager import comparable
from .file import OnnxFile
from .parting import exposing
from .result import Check, Location
from .runtime import OnnxRuntime
from .values import Tolerance, compare_output

_SCOPES = "pkg.torch.onnx.name_scopes"


@dataclass(frozen=True)
class _Call:
    """One call of a submodule."""

    name: str
    path: str  # as the TorchScript exporter writes it into the names of nodes
    type: str
    outputs: list[torch.Tensor]


def locate(comparison: Comparison, checks: Sequence[Check], file: OnnxFile, runtime: OnnxRuntime) -> Location | str:
    """The location, or why there is none."""
    eager = comparison.sides.eager
    noises = comparison.sides.noises
    model = eager.model
    noise = None
    if comparison.noises_tried:
        noise = comparison.noises_tried[-1]
    if not isinstance(model, torch.nn.Module) or isinstance(model, torch.jit.ScriptModule):
        return "it needs the torch.nn.Module itself, not a script or a function"
    if noise is None and any(check.random for check in checks):
        return "random outputs that are compared by distribution have no first place"
    calls: list[_Call] = []
    if noise and noises:
        eager.run(comparison.call, noise.replayed(), _recording(model, calls))
        edited = noises.editable()
        feed = noises.feed(comparison.feed, noise)
    else:
        eager.run(comparison.call, _recording(model, calls))
        edited = file.editable()
        feed = comparison.feed
    exits = _exits(edited.graph, calls)
    if calls and not exits:
        return "the file's nodes do not say which modules they come from"
    exposed = list(dict.fromkeys(value for own in exits.values() for value in own))
    if exposed:
        found = dict(zip(exposed, runtime.open(file, exposing(edited, exposed))(feed)))
    else:
        found = {}
    results = {name: [found[value] for value in values] for name, values in exits.items()}
    in_a_submodule = _first_difference(calls, results, comparison.sides.tolerance)
    largest_error = max((check.error or 0.0 for check in checks), default=0.0)
    return in_a_submodule or Location("", type(model).__name__, largest_error)


@contextlib.contextmanager
def _recording(model: torch.nn.Module, calls: list[_Call]) -> Iterator[None]:
    """In the order in which the calls end, so a layer comes before the block around it."""
    open_: list[str] = []
    with contextlib.ExitStack() as undo:
        for name, module in model.named_modules():
            if not name or isinstance(module, torch.jit.ScriptModule):
                continue

            def before(*_: object, name: str = name) -> None:
                # A numbered child keeps the name of its container.
                open_.append(re.split(r"\.(?!\d+(?:\.|$))", name)[-1])

            def after(module: torch.nn.Module, _: object, result: object, name: str = name) -> None:
                outputs = [comparable(leaf.item) for leaf in structure.tensors_in(result)]
                calls.append(_Call(name, "/".join(open_), type(module).__name__, outputs))
                open_.pop()

            undo.callback(module.register_forward_pre_hook(before).remove)
            undo.callback(module.register_forward_hook(after).remove)
        yield


def _modules_of(node: ir.Node, by_path: Mapping[str, str]) -> set[str]:
    """The modules that a node lies in: by dynamo's metadata, or else by the path in its name."""
    if _SCOPES in node.metadata_props:
        return set(ast.literal_eval(node.metadata_props[_SCOPES])[:-1]) - {""}
    found = set()
    path = ""
    for part in (node.name or "").split("/")[1:-1]:
        # A module's later calls get a suffix.
        paths = (f"{path}/{each}".lstrip("/") for each in (part, re.sub(r"_\d+$", "", part)))
        path = next((each for each in paths if each in by_path), "")
        if not path:
            break
        found.add(by_path[path])
    return found


def _exits(graph: ir.Graph, calls: Sequence[_Call]) -> dict[str, list[ir.Value]]:
    """For each module, the values that its nodes make and that are read outside it."""
    by_path = {call.path: call.name for call in calls}
    modules = {node: _modules_of(node, by_path) for node in graph}
    exits = defaultdict(list)
    for node in (each for each in graph if each.op_type != "Constant" and "Sequence" not in each.op_type):
        for value in node.outputs:
            readers = [modules.get(user, set()) for user, _ in value.uses()]
            if value.is_graph_output():
                readers.append(set())
            if readers:
                for name in modules[node] - set.intersection(*readers):
                    exits[name].append(value)
    return exits


def _first_difference(
    calls: Sequence[_Call], exits: Mapping[str, list[torch.Tensor]], tolerance: Tolerance
) -> Location | None:
    """The first module with an output that no value of its shape matches, among those that leave it in the file."""

    def compare(want: torch.Tensor, got: torch.Tensor) -> Check:
        allowance = rounding.allowance_by_size(want, tolerance.precision)
        return compare_output(0, "", want, got.to(want.dtype), tolerance, allowance)

    def is_some_output(got: torch.Tensor) -> bool:
        """An exporter folds batch norm into the convolution before it, whose node then gives the norm's output."""
        return any(compare(want, got).ok for call in calls for want in call.outputs if want.shape == got.shape)

    for call in calls:
        for want in call.outputs:
            alike = [got for got in exits.get(call.name, ()) if got.shape == want.shape]
            checks = [compare(want, got) for got in alike]
            if not any(check.ok for check in checks) and not all(map(is_some_output, alike)):
                return Location(call.name, call.type, min(check.error or 0.0 for check in checks))
    return None

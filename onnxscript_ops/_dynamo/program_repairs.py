"""Repairs to an exported program on its way to ONNX, which no single translation can make."""

from __future__ import annotations

from typing import Any

import numpy
import torch

from .._core import aten, autocast
from .._core.export import Export
from . import private_torch, programs


def spell_out_inferred_ones(program: Any) -> None:
    """Decomposition works out a `-1` again. Beside a dynamic size of 1 it may get `1 // n`, which `squeeze` keeps."""
    for node, _, _ in programs.calls(program.graph_module):
        if programs.name_of(node) not in ("aten::view", "aten::reshape") or not isinstance(node.args[1], (list, tuple)):
            continue
        sizes = node.meta["val"].shape
        if not any(aten.is_symbolic(size) and private_torch.example_value(size) == 1 for size in sizes):
            continue
        requested = list(node.args[1])
        for axis, size in enumerate(sizes):
            if requested[axis] == -1 and not aten.is_symbolic(size) and size == 1:
                requested[axis] = 1
        node.update_arg(1, requested)


def spell_out_hidden_casts(program: Any) -> None:
    """Before it is decomposed, which forgets them. See `_core/autocast.py`."""
    for node, _, _ in list(programs.calls(program.graph_module)):
        if not _hides_a_cast(node):
            continue
        dtype = node.meta["val"].dtype
        for given in node.all_input_nodes:
            value = given.meta.get("val")
            if isinstance(value, torch.Tensor) and value.is_floating_point():
                with node.graph.inserting_before(node):
                    cast = node.graph.call_function(torch.ops.aten._to_copy.default, (given,), {"dtype": dtype})
                cast.meta = {**node.meta, "val": value.to(dtype)}
                node.replace_input_with(given, cast)
        owner = node.graph.owning_module
        assert owner is not None
        owner.recompile()  # a block's graph runs as its module's code


def _hides_a_cast(node: torch.fx.Node) -> bool:
    result = node.meta.get("val")
    if not isinstance(result, torch.Tensor) or not programs.name_of(node).startswith("aten::"):
        return False
    values = [each.meta.get("val") for each in node.all_input_nodes]
    inputs = [each.dtype for each in values if isinstance(each, torch.Tensor)]
    if not autocast.has_cast_its_inputs(inputs, result.dtype):
        return False
    if aten.has_a_rule_for_autocast(node.target, result.device):  # whose casts decomposition does record
        return False
    arguments = aten.named_arguments(node.target, node.args, node.kwargs)
    return not autocast.chooses_a_dtype(arguments)


def follow_final_casts(program: Any) -> None:
    """Type promotion casts a 16-bit sum back, but leaves the program's signature pointing at the uncast one."""
    results = next(node for node in reversed(program.graph.nodes) if node.op == "output").args[0]
    for spec, result in zip(program.graph_signature.output_specs, results):
        is_cast = getattr(result, "target", None) is torch.ops.prims.convert_element_type.default
        if is_cast and getattr(spec.arg, "name", None) == result.args[0].name:
            spec.arg.name = result.name


def drop_unused_negations(program: Any) -> None:
    """They are left of the assertions that the exporter removes, and torch 2.6 cannot translate them."""
    for node in program.graph.find_nodes(op="call_function", target=torch.sym_not):
        if not node.users:
            program.graph.erase_node(node)


def keep_float64_numbers(model: Any) -> None:
    """onnxscript makes a float32 constant of each Python float, and casts that."""
    import onnx_ir as ir

    for graph in (model.graph, *model.functions.values()):
        for node in graph:
            source = None
            if node.op_type in ("Cast", "CastLike"):
                source = node.inputs[0].producer()
            if source is None or source.op_type != "Constant" or (origin := private_torch.origin_of(node)) is None:
                continue
            stored = next(iter(source.attributes.values())).value
            if hasattr(stored, "numpy"):
                rounded = numpy.asarray(stored.numpy())
            else:
                rounded = numpy.asarray(stored)
            if rounded.dtype.kind == "f" and rounded.size == 1:
                for number in _float64_numbers(origin):
                    with numpy.errstate(over="ignore"):
                        is_it = numpy.float32(number) == rounded.astype(numpy.float32)
                    if is_it:
                        exact = ir.node("Constant", [], {"value": ir.tensor(numpy.full(rounded.shape, number))})
                        graph.insert_before(node, exact)
                        node.replace_input_with(0, exact.outputs[0])
                        break


def _float64_numbers(node: torch.fx.Node) -> list[float]:
    values = (each.meta.get("val") for each in (node, *node.all_input_nodes))
    if not any(getattr(each, "dtype", None) == torch.float64 for each in values) or not programs.is_operator(node):
        return []
    return [
        each for each in aten.named_arguments(node.target, node.args, node.kwargs).values() if isinstance(each, float)
    ]


def refuse_float64(program: Any, export: Export) -> None:
    """For a table used alone, whose file is not checked against the target runtime."""
    runtime = export.settings.runtime
    if runtime is None or export.will_finish:
        return
    for node, _, _ in programs.calls(program.graph_module):
        if getattr(node.meta.get("val"), "dtype", None) == torch.float64:
            export.refuse_if_strict(
                f"{programs.name_of(node)} in {programs.where(node)} cannot be exported: {runtime.name} computes "
                "float64 in float32. Compute in float32, or use ONNX Runtime and the default target."
            )
            return

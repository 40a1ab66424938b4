"""Joining the ONNX graphs of a model's paths into one file: read each, merge them, place the nodes, and write."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Sequence

import onnx_ir as ir
import torch

from onnxscript_ops._interface import Export, Facts, PathFile, UnsupportedError, Value, guards

from .composition import Composition, DoNotAddUp
from .merge import merge
from .placement import place
from .reading import PathTerms, read_path, shape_of
from .terms import Form, Kind, Node, Operator, Table, Term, cone, in_order, shared_shape
from .tree import Branch, Path, Stretch
from .writing import Names, Values, Writer

_STATUS = Form(ir.TensorType(ir.DataType.INT64), 0)


class Join:
    def __init__(self, export: Export) -> None:
        self._export = export
        self._table = Table()
        self._paths: dict[Path, PathTerms] = {}
        self._models: list[ir.Model] = []

    def __contains__(self, path: Path) -> bool:
        return path in self._paths

    def add(self, path: Path, file: PathFile) -> None:
        """The example's comes first, and gives the file its names."""
        terms = read_path(file, self._table, self._export)
        example = next(iter(self._paths.values()), terms)
        if [each.type for each in terms.declared_outputs] != [each.type for each in example.declared_outputs]:
            raise UnsupportedError("its outputs differ from the example's in number or type")
        self._paths[path] = terms
        self._models.append(file.model)

    def compose(self, path: Path, tested: Collection[int]) -> bool:
        """Let a path stand for every mix of answers at its switches. Returns whether it can."""
        if path.switches:
            try:
                self._paths[path] = Composition(self._table, path, path.switches, self._paths, tested).terms()
            except DoNotAddUp:
                return False
        return True

    def model(self, kept: Stretch) -> ir.Model:
        """The one model for all the paths that are kept."""
        all_clear = self._table.node(Operator(Kind.GUARD, None), [], [_STATUS]).outputs[0]
        *outputs, status = self._results(kept, [], all_clear)
        example = self._models[0]
        final_status = None if status is all_clear else status
        graph = self._graph(outputs, final_status, kept.paths())
        for model in self._models:
            graph.opset_imports.update(model.opset_imports)
        return ir.Model(
            graph,
            ir_version=example.ir_version,
            producer_name=example.producer_name,
            producer_version=example.producer_version,
            metadata_props=dict(example.metadata_props),
        )

    def _results(self, stretch: Stretch, conditions: Sequence[Term], status: Term) -> list[Term]:
        """The outputs, and last the status of all guards on the way."""
        if self._export.settings.strict:
            for guard in stretch.guards:
                condition = self._condition(stretch, guard.number, guard.where)
                operator = Operator(Kind.GUARD, (guard.answer, guard.where))
                status = self._table.node(operator, [status, condition], [_STATUS]).outputs[0]
        branch = stretch.end
        if not isinstance(branch, Branch):
            return [*self._paths[branch].outputs, status]

        condition = self._condition(stretch, branch.number, branch.stack.where)
        conditions = [*conditions, condition]
        if_true = self._results(branch.if_true, conditions, status)
        if_false = self._results(branch.if_false, conditions, status)
        return merge(self._table, branch.stack.lines, conditions, if_true, if_false)

    def _condition(self, stretch: Stretch, number: int, where: str) -> Term:
        """The term for the condition of question `number`, which the paths through `stretch` share."""
        paths = [self._paths[path] for path in stretch.paths()]
        # Where a later answer leaves an axis one size, the condition may have that number in the axis' place.
        paths.sort(key=_count_dynamic_axes, reverse=True)
        found = [path.conditions[number] for path in paths if number in path.conditions]
        if not found:
            raise UnsupportedError(
                f"The branch in {where} cannot be exported: torch.export has fixed a size in its condition. Make that "
                "axis static, or use dynamo=False."
            )
        if any(_draws_in(each) != _draws_in(found[0]) for each in found):
            raise UnsupportedError(
                f"The branch in {where} cannot be exported: it tests a draw that the exporter makes in another way on "
                "each side. Use torch.where, or the other exporter."
            )
        return found[0]

    def _graph(self, outputs: Sequence[Term], status: Term | None, kept: Sequence[Path]) -> ir.Graph:
        """Write the terms out. The first output is made to depend on `status`, so that no runtime drops the guards."""
        example_path = next(iter(self._paths))
        held = {example_path, *kept, *(variant.path for path in kept for variant in path.variants)}
        paths = [terms for path, terms in self._paths.items() if path in held]
        inputs = _inputs(paths)
        declared = _declared_outputs(paths)
        names = Names(each.name or "" for each in (*inputs.values(), *declared))
        example = self._models[0].graph
        graph = ir.Graph(list(inputs.values()), [], nodes=[], name=example.name)
        graph.metadata_props.update(example.metadata_props)

        results = [*outputs, status] if status else outputs
        values: Values = ChainMap()
        for node in in_order(cone(results)):
            if node.kind is Kind.INPUT:
                values[node.outputs[0]] = inputs[node.operator.key]  # type: ignore[index]
            elif node.kind is Kind.WEIGHT:
                values[node.outputs[0]] = _add_weight(graph, node, names)
        axis_names = {size for each in inputs.values() for size in shape_of(each) or () if isinstance(size, str)}
        writer = Writer(names, axis_names, example.opset_imports[""], self._export)
        writer.write(place(results), graph, values)

        made = [values[term] for term in outputs]
        if status:
            b = writer.builder(graph)
            made[0] = guards.depending_on(b, Value(b, values[status], Facts(torch.int64, ())), b.wrap(made[0])).raw
        for value, description in zip(made, declared):
            output = writer.result(value, graph)
            is_free = description.name not in {each.name for each in (*graph.inputs, *graph.outputs)}
            if is_free:
                output.name = description.name
            output.type = description.type
            output.shape = description.shape
            graph.outputs.append(output)
        return graph


def _count_dynamic_axes(path: PathTerms) -> int:
    """Those with a symbol of their own, and not a number or a formula of another's."""
    sizes = {size for each in path.inputs.values() for size in shape_of(each) or ()}
    return sum(isinstance(size, str) and size.isidentifier() for size in sizes)


def _draws_in(condition: Term) -> set[Node]:
    draws = (node for node in cone([condition]) if node.kind is Kind.DRAW)
    return {node for node in draws if isinstance(node.operator.source, ir.Node) and not node.operator.source.domain}


def _add_weight(graph: ir.Graph, node: Node, names: Names) -> ir.Value:
    source = node.operator.source
    assert isinstance(source, ir.Value)
    weight = ir.Value(name=names.new(source.name), type=source.type, shape=source.shape, const_value=source.const_value)
    weight.metadata_props.update(source.metadata_props)
    graph.register_initializer(weight)
    return weight


def _inputs(paths: Sequence[PathTerms]) -> dict[int, ir.Value]:
    """A path may have left out an input, fixed one of its sizes, or taken two sizes for equal."""

    def count_axes(path: PathTerms) -> int:
        return len({size for each in path.inputs.values() for size in shape_of(each) or () if isinstance(size, str)})

    names = Names(())
    most_general_first = sorted(paths, key=count_axes, reverse=True)
    inputs = {}
    for place_ in sorted({each for path in paths for each in path.inputs}):
        first = next(path.inputs[place_] for path in paths if place_ in path.inputs)
        shapes = [shape_of(path.inputs[place_]) or () for path in most_general_first if place_ in path.inputs]
        sizes = [next((size for size in axis if not isinstance(size, int)), axis[0]) for axis in zip(*shapes)]
        shape = None if first.shape is None else ir.Shape(sizes)
        inputs[place_] = ir.Value(name=names.new(first.name), type=first.type, shape=shape)
        inputs[place_].metadata_props.update(first.metadata_props)
    return inputs


def _declared_outputs(paths: Sequence[PathTerms]) -> list[ir.Value]:
    """ONNX wants a rank for each. Where the paths differ, it is the example's, which runtimes do not hold a file to."""
    outputs = []
    for first, *others in zip(*(path.declared_outputs for path in paths)):
        shape = shape_of(first)
        for other in others:
            shape = shared_shape(shape, shape_of(other))
        if shape is None and first.shape is not None:
            shape = (None,) * len(first.shape)
        output = ir.Value(name=first.name, type=first.type)
        if shape is not None:
            output.shape = ir.Shape(shape)
        outputs.append(output)
    return outputs

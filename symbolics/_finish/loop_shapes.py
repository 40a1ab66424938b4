"""Finding the loops that change the shape of a tensor that they carry."""

from __future__ import annotations

import onnx

from .protos import Survey

_SOME_SIZE = 64  # for every dynamic axis, since ONNX's inference does no arithmetic on unknown sizes


def changing_loops(survey: Survey) -> set[str]:
    """The name of the first output of each."""
    if not any(node.op_type == "Loop" for node in survey.nodes):
        return set()
    inputs = [_with_sizes(each) for each in survey.outline.graph.input]
    return _within(survey.outline, survey.outline.graph, inputs)[0]


def _with_sizes(described: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    fixed = onnx.ValueInfoProto(name=described.name, type=described.type)
    sizes = fixed.type.tensor_type.shape.dim  # none, for what is no tensor
    for axis, size in enumerate(sizes[::-1]):
        size.dim_value = size.dim_value or _SOME_SIZE * (axis + 1)
    return fixed


def _within(
    model: onnx.ModelProto, graph: onnx.GraphProto, inputs: list[onnx.ValueInfoProto]
) -> tuple[set[str], Survey]:
    """The loops in `graph` whose carried tensors change shape, and a survey of it on these inputs."""
    alone = onnx.helper.make_graph(graph.node, "body", inputs, [], graph.initializer)
    survey = Survey(onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, graph=alone))
    found = set()
    for node in graph.node:
        for body in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
            carried = dict(
                zip((each.name for each in body.input[2:]), (_undisguised(survey, name) for name in node.input[2:]))
            )
            used = {name for each in Survey(onnx.ModelProto(graph=body)).nodes for name in each.input}
            made = {name for each in body.node for name in each.output} | {each.name for each in body.input[:2]}
            sources = {**{name: name for name in used - made}, **carried}
            given = [
                onnx.ValueInfoProto(name=name, type=onnx.TypeProto(tensor_type=survey.types[source]))
                for name, source in sources.items()
                if source in survey.types
            ]
            nested, inner = _within(model, body, [*body.input[:2], *given])
            found |= nested
            if any(_differ(inner, start, end.name) for start, end in zip(carried, body.output[1:])):
                found.add(node.output[0])
    return found, survey


def _undisguised(survey: Survey, name: str) -> str:
    """A tensor that enters a loop may have been reshaped to its own shape, to hide that from inference."""
    made_by = name
    for kind, position in (("Reshape", 1), ("Max", 0), ("Shape", 0)):
        node = survey.makers.get(made_by)
        if node is None or node.op_type != kind:
            return name
        made_by = node.input[position]
    return made_by


def _differ(survey: Survey, first: str, second: str) -> bool:
    a = survey.facts(first).shape
    b = survey.facts(second).shape
    if a is None or b is None:
        return False
    return len(a) != len(b) or any(None not in pair and pair[0] != pair[1] for pair in zip(a, b))

"""Reading a ModelProto, and making a light copy of a model for ONNX's own tools."""

from __future__ import annotations

import contextlib
import functools
import graphlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import onnx

from onnxscript_ops._interface import TORCH_TYPES, Facts

if TYPE_CHECKING:
    import onnx_ir as ir

_RANDOM = ("Random", "Bernoulli", "Multinomial")
_WITH_BODIES = {"If", "Loop", "Scan", "SequenceMap"}
LARGEST_KEPT = 1024  # elements: shape inference reads the small initializers


def is_random(node: onnx.NodeProto | ir.Node) -> bool:
    return node.op_type.startswith(_RANDOM) and node.domain == ""


def may_draw(op_type: str, domain: str, input_count: int) -> bool:
    """A Dropout draws if its third input says so."""
    return domain == "" and (op_type.startswith(_RANDOM) or (op_type == "Dropout" and input_count == 3))


def all_nodes(model: onnx.ModelProto) -> Iterator[onnx.NodeProto]:
    pending = [node for graph in (model.graph, *model.functions) for node in graph.node]
    for node in pending:
        yield node
        for body in _bodies(node):
            pending += body.node


def sort_nodes(graph: onnx.GraphProto) -> bool:
    """Put each node after those that it reads. Returns whether they were in such an order already."""
    makers = {name: place for place, node in enumerate(graph.node) for name in node.output if name}
    sources = {
        place: {makers[name] for name in _reads(node) if name in makers} for place, node in enumerate(graph.node)
    }
    if all(source < place for place, own in sources.items() for source in own):
        return True
    with contextlib.suppress(graphlib.CycleError):  # which the checker will tell
        nodes = [graph.node[place] for place in graphlib.TopologicalSorter(sources).static_order()]
        ordered = onnx.GraphProto(node=nodes)
        del graph.node[:]
        graph.node.extend(ordered.node)
    return False


def _reads(node: onnx.NodeProto) -> set[str]:
    """With what its bodies read from outside."""
    names = set(node.input)
    for body in _bodies(node):
        own = {name for inner in body.node for name in inner.output} | {each.name for each in body.input}
        names.update(name for inner in body.node for name in _reads(inner) - own)
    return names


def opset_of(model: onnx.ModelProto) -> int:
    return next((each.version for each in model.opset_import if not each.domain), 0)


def _bodies(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    """Reading every node's attributes would be a good part of an export's time."""
    if node.op_type not in _WITH_BODIES and not node.domain:
        return []
    return [attribute.g for attribute in node.attribute if attribute.type == attribute.GRAPH]


def without_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy in which each large or external initializer has become an input."""
    graph = model.graph
    inputs = {each.name: each for each in model.graph.input}
    small = []
    for tensor in graph.initializer:
        if math.prod(tensor.dims) <= LARGEST_KEPT and tensor.data_location != onnx.TensorProto.EXTERNAL:
            small.append(tensor)
        elif tensor.name not in inputs:
            inputs[tensor.name] = onnx.helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
    light = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import, functions=model.functions)
    light.graph.name = graph.name
    light.graph.input.extend(inputs.values())
    light.graph.initializer.extend(small)
    for field in ("node", "output", "value_info"):
        getattr(light.graph, field).MergeFrom(getattr(graph, field))
    return light


def _take_external_constants(graph: onnx.GraphProto) -> Iterator[onnx.ValueInfoProto]:
    """The checker would look for their data in the current folder."""
    for node in list(graph.node):
        for body in _bodies(node):
            yield from _take_external_constants(body)
            for weight in [each for each in body.initializer if each.data_location == each.EXTERNAL]:
                yield onnx.helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
                body.initializer.remove(weight)
        tensor = None
        if node.op_type == "Constant":
            tensor = node.attribute[0].t
        if tensor is not None and tensor.data_location == tensor.EXTERNAL:
            yield onnx.helper.make_tensor_value_info(node.output[0], tensor.data_type, tensor.dims)
            graph.node.remove(node)


def inferred_types(outline: onnx.ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    """The type of each tensor outside the functions, as far as ONNX can tell."""
    with contextlib.suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        outline = onnx.shape_inference.infer_shapes(outline, data_prop=True)
    return _declared_types(outline)


def _declared_types(outline: onnx.ModelProto) -> dict[str, onnx.TypeProto.Tensor]:
    graphs = [outline.graph, *(body for node in all_nodes(outline) for body in _bodies(node))]
    stored = (
        onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims) for each in graphs for t in each.initializer
    )
    described = (info for each in graphs for info in (*each.input, *each.value_info, *each.output))
    return {info.name: info.type.tensor_type for info in (*stored, *described)}


def _checked(outline: onnx.ModelProto) -> onnx.ModelProto | Exception:
    try:
        onnx.checker.check_model(outline)
        return onnx.shape_inference.infer_shapes(outline, check_type=True, strict_mode=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as complaint:
        return complaint.with_traceback(None)


class Survey:
    """What can be read off an outline."""

    def __init__(self, outline: onnx.ModelProto) -> None:
        self.outline = outline
        self.nodes = list(all_nodes(outline))
        self.opset = opset_of(outline)
        self.outputs = {each.name for each in outline.graph.output}
        self.has_draws = any(map(is_random, self.nodes))
        self.is_a_draft = False  # of a file that will be changed, and checked only then

    @functools.cached_property
    def types(self) -> dict[str, onnx.TypeProto.Tensor]:
        """With the shapes that follow from other shapes, which is slow on long vectors."""
        return inferred_types(self.outline)

    @functools.cached_property
    def checked(self) -> onnx.ModelProto | Exception:
        """The outline with its types, or the complaint of ONNX's full check. Most files need no other inference."""
        checked = _checked(self.outline)
        if not isinstance(checked, Exception):
            return checked
        constants = list(_take_external_constants(self.outline.graph))
        if not constants:
            return checked
        self.outline.graph.input.extend(constants)
        return _checked(self.outline)

    @functools.cached_property
    def type_codes(self) -> dict[str, int]:
        """Taken from whichever inference the file needs anyway."""
        if self.is_a_draft or isinstance(self.checked, Exception):
            types = self.types
        else:
            types = _declared_types(self.checked)
        return {name: each.elem_type for name, each in types.items()}

    def facts(self, name: str | None) -> Facts:
        found = self.types.get(name or "")
        if found is None:
            return Facts()
        dtype = TORCH_TYPES.get(found.elem_type)
        if not found.HasField("shape"):
            return Facts(dtype, None)
        shape = tuple(size.dim_value if size.HasField("dim_value") else None for size in found.shape.dim)
        return Facts(dtype, shape)

    @functools.cached_property
    def makers(self) -> dict[str, onnx.NodeProto]:
        return {name: node for node in self.nodes for name in node.output}

    @functools.cached_property
    def computed(self) -> set[str]:
        """The values that can change from one run to the next, or are large weights."""
        found = {each.name for each in self.outline.graph.input} - set(self._stored)
        for node in self.nodes:
            shape = None
            if node.op_type in ("Shape", "Size"):
                shape = self.facts(node.input[0]).shape
            if found.intersection(node.input) and (shape is None or None in shape):
                found.update(node.output)
        return found

    @functools.cached_property
    def _stored(self) -> dict[str, onnx.TensorProto]:
        return {each.name: each for each in self.outline.graph.initializer}

    def behind_casts(self, name: str) -> str:
        """The value that this one is a cast or a copy of, or else itself."""
        maker = self.makers.get(name)
        if maker is not None and maker.op_type in ("Cast", "Identity"):
            return self.behind_casts(maker.input[0])
        return name

    def axes_of(self, reduction: onnx.NodeProto) -> list[int]:
        """Empty if it reduces all, or if they are no constant."""
        as_an_attribute = [axis for each in reduction.attribute if each.name == "axes" for axis in each.ints]
        as_an_input = [axis for name in reduction.input[1:] for axis in self.integers(name)]
        return as_an_attribute + as_an_input

    def integers(self, name: str) -> list[int]:
        """The elements of a constant int64 tensor, or none for any other value."""
        node = self.makers.get(name)
        if node is not None and node.op_type in ("Identity", "Reshape", "Squeeze", "Unsqueeze"):
            return self.integers(node.input[0])
        tensor = self._constant(name)
        if tensor is None or tensor.data_type != tensor.INT64:
            return []
        return onnx.numpy_helper.to_array(tensor).ravel().tolist()

    def numbers(self, name: str) -> list[float]:
        """The elements of a constant of any dtype, or none for any other value."""
        tensor = self._constant(name)
        if tensor is None or not tensor.data_type:  # as for a Constant node's `value_int`
            return []
        return onnx.numpy_helper.to_array(tensor).ravel().tolist()

    def _constant(self, name: str) -> onnx.TensorProto | None:
        node = self.makers.get(name)
        if node is not None and node.op_type == "Constant":
            tensor = node.attribute[0].t
        else:
            tensor = self._stored.get(name)
        if tensor is None or tensor.data_location == tensor.EXTERNAL:
            return None
        return tensor

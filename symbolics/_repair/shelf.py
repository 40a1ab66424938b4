"""Keeping aside what onnx-ir would drop or reject: sparse tensors, map types and a file's training graphs."""

from __future__ import annotations

import copy

import onnx

from .messages import all_within

_SPARSE = "symbolics sparse tensor "  # and its place on the shelf
_TYPES_OF_ONNX_IR = (None, "tensor_type", "sequence_type", "optional_type")


class Shelf:
    """Takes those out of `model`. A sparse tensor leaves an external one behind, whose data is never read."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._training_info = [copy.deepcopy(each) for each in model.training_info]
        del model.training_info[:]
        self._sparse: list[onnx.SparseTensorProto] = []
        for graph in list(all_within(model, onnx.GraphProto)):
            graph.initializer.extend(self._stand_in(each) for each in graph.sparse_initializer)
            del graph.sparse_initializer[:]
        for attribute in list(all_within(model, onnx.AttributeProto)):
            if attribute.name == "sparse_value" and attribute.HasField("sparse_tensor"):
                attribute.CopyFrom(onnx.helper.make_attribute("value", self._stand_in(attribute.sparse_tensor)))

        self._types: dict[str, onnx.TypeProto] = {}
        for described in all_within(model, onnx.ValueInfoProto):
            if any(each.WhichOneof("value") not in _TYPES_OF_ONNX_IR for each in all_within(described, onnx.TypeProto)):
                self._types[described.name] = copy.deepcopy(described.type)
                described.ClearField("type")

    def _stand_in(self, sparse: onnx.SparseTensorProto) -> onnx.TensorProto:
        tensor = onnx.TensorProto(name=sparse.values.name, data_type=sparse.values.data_type, dims=sparse.dims)
        tensor.data_location = tensor.EXTERNAL
        tensor.external_data.add(key="location", value=f"{_SPARSE}{len(self._sparse)}")
        self._sparse.append(copy.deepcopy(sparse))
        return tensor

    def put_back(self, model: onnx.ModelProto) -> None:
        """Return to the model what was set aside because onnx-ir would lose it."""
        for graph in list(all_within(model, onnx.GraphProto)):
            self._put_back_initializers(graph)
        for attribute in list(all_within(model, onnx.AttributeProto)):
            sparse = self._sparse_for(attribute.t)
            if sparse is not None:
                attribute.CopyFrom(onnx.helper.make_attribute("sparse_value", sparse))
        self.put_back_types(model)
        model.training_info.extend(self._training_info)

    def put_back_types(self, model: onnx.ModelProto) -> None:
        for described in all_within(model, onnx.ValueInfoProto):
            if described.name in self._types:
                described.type.CopyFrom(self._types[described.name])

    def _put_back_initializers(self, graph: onnx.GraphProto) -> None:
        for place, tensor in reversed(list(enumerate(graph.initializer))):
            sparse = self._sparse_for(tensor)
            if sparse is None:
                continue
            sparse.values.name = tensor.name
            graph.sparse_initializer.insert(0, sparse)
            # onnx-ir has described it as dense.
            for described in [each for each in graph.value_info if each.name == tensor.name]:
                graph.value_info.remove(described)
            del graph.initializer[place]

    def _sparse_for(self, tensor: onnx.TensorProto) -> onnx.SparseTensorProto | None:
        for entry in tensor.external_data:
            if entry.key == "location" and entry.value.startswith(_SPARSE):
                return self._sparse[int(entry.value.removeprefix(_SPARSE))]
        return None

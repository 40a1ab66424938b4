"""noise="seed": computing every draw from one new input.

RandomNormalLike(x)    becomes    Normal(noise_seed, the draw's number, Shape(x))
"""

from __future__ import annotations

import hashlib

import onnx_ir as ir
import torch

from onnxscript_ops._interface import LOWEST_OPSET, Facts, Int, Value

from .._replay.stream import SEED_INPUT
from .file import Draw, File
from .new_inputs import add_input, check_draws, require_opset
from .numbering import numbers_of_draws
from .philox import numbers, seed_bytes, wide
from .philox.narrow import NarrowGenerator

_DOMAIN = "symbolics"
_FIRST_IR_WITH_FUNCTIONS = 8


def compute_noise_from_a_seed(file: File) -> None:
    """Add the input `noise_seed`, and replace each draw with the nodes that compute its noise from that."""
    if not file.draws:
        return
    has_a_runtime = file.export.settings.runtime is not None
    # An export can simply be made at a later opset, and then its noise is several times as fast.
    if has_a_runtime or file.export.is_a_repair:
        require_opset(file, LOWEST_OPSET)
    else:
        require_opset(file, wide.FIRST_OPSET)
    check_draws(file)
    seed = add_input(file, SEED_INPUT, ir.DataType.INT64, [])
    functions = None
    generator: numbers.Generator
    if has_a_runtime or file.opset < wide.FIRST_OPSET:
        b = file.builder(file.model.graph[0])
        generator = NarrowGenerator(b, seed_bytes.bytes_of(b, b.wrap(seed)))
    else:
        generator = wide.WideGenerator(seed)
        functions = _Functions(file)

    for draw, number in numbers_of_draws(file).items():
        b = file.builder(draw.node)
        sizes = file.sizes(b, draw)
        place: Int = number if isinstance(number, int) else Value(b, number, Facts(torch.int64, ()))
        # onnx.compose renames functions, but not the calls inside a body.
        if functions is None or draw.scope.in_body:
            noise = numbers.draw(b, generator, place, draw.kind, sizes, _computed_dtype(draw))
        else:
            inputs = [seed, b.cast(place, torch.int64).raw, b.vector(sizes).raw]
            (result,) = b.add(ir.node(functions.name_for(draw), inputs, domain=_DOMAIN))
            noise = Value(b, result, Facts(_computed_dtype(draw)))
        file.replace(draw.node, b.cast(noise, draw.dtype))


def _computed_dtype(draw: Draw) -> torch.dtype:
    return torch.float64 if draw.dtype == torch.float64 else torch.float32


class _Functions:
    """One local function for each kind and dtype, which all such draws share."""

    def __init__(self, file: File) -> None:
        self._file = file
        # onnx.compose refuses to merge two files that have a function of one name.
        value_names = repr([value.name for node, _ in file.nodes() for value in (*node.inputs, *node.outputs) if value])
        self._suffix = hashlib.sha256(value_names.encode()).hexdigest()[:8]

    def name_for(self, draw: Draw) -> str:
        """The function for draws of this kind and dtype, which is added to the file on first use."""
        model = self._file.model
        dtype = _computed_dtype(draw)
        name = f"{draw.kind.title()}{torch.finfo(dtype).bits}_{self._suffix}"
        if (_DOMAIN, name, "") not in model.functions:
            model.functions[_DOMAIN, name, ""] = ir.Function(
                _DOMAIN, name, graph=self._body(draw.kind, dtype), attributes=[]
            )
            model.opset_imports[_DOMAIN] = 1
            model.ir_version = max(model.ir_version, _FIRST_IR_WITH_FUNCTIONS)
        return name

    def _body(self, kind: str, dtype: torch.dtype) -> ir.Graph:
        seed, number, shape = inputs = [ir.Value(name=name) for name in ("seed", "number", "shape")]
        body = ir.Graph(inputs, [], nodes=[], opset_imports={"": self._file.opset})
        b = self._file.builder(body)
        place = Value(b, number, Facts(torch.int64, ()))
        sizes = Value(b, shape, Facts(torch.int64))
        body.outputs.append(numbers.draw(b, wide.WideGenerator(seed), place, kind, sizes, dtype).raw)
        return body

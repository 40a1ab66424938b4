"""noise="seed": computing every draw from one new input."""

from __future__ import annotations

import onnx_ir as ir
import torch

from onnxscript_ops._interface import Facts, Value

from .._replay.stream import SEED_INPUT
from . import philox
from .file import File
from .new_inputs import add_input, check_draws, require_opset
from .numbering import number_draws
from .record import entries

_FIRST_BITWISE_OPSET, _FIRST_IR_WITH_FUNCTIONS = 18, 8


def compute_noise_from_a_seed(file: File) -> None:
    require_opset(file, _FIRST_BITWISE_OPSET)
    check_draws(file)
    model, seed = file.model, add_input(file, SEED_INPUT, ir.DataType.INT64, [])
    numbers = number_draws(file, entries(file), {draw.value.name or "": draw.value for draw in file.draws})
    forms = dict.fromkeys((draw.kind, draw.dtype == torch.float64) for draw in file.draws)
    functions = {form: philox.draw_function(file.opset, *form) for form in forms}
    for function in (philox.block_function(file.opset), *functions.values()):
        model.functions[function.identifier()] = function
    model.opset_imports[philox.DOMAIN] = 1
    model.ir_version = max(model.ir_version, _FIRST_IR_WITH_FUNCTIONS)

    for draw in file.draws:
        b, number, is_double = file.builder(draw.node), numbers[draw.value.name or ""], draw.dtype == torch.float64
        inputs = [seed, b.const(number).raw if isinstance(number, int) else number, b.vector(file.sizes(b, draw)).raw]
        (made,) = b.add(ir.node(functions[draw.kind, is_double].name, inputs, domain=philox.DOMAIN))
        noise = Value(b, made, Facts(torch.float64 if is_double else torch.float32))
        file.replace(draw.node, b.cast(noise, draw.dtype))

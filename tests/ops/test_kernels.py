"""Kernels that write to a tensor's memory behind PyTorch's back, as Triton's and those of C++ extensions do."""

import ctypes

import numpy as np
import pytest
import torch
from branching import guarded
from harness import check, export, model_of, needs_a_recent_torch, runner, tensors

import symbolics

pytestmark = needs_a_recent_torch
INPUTS = {"static": [(2, 4)], "dynamic": [(2, 4), (3, 4)]}


def double_at(source, target, count):
    def elements(address):
        return np.ctypeslib.as_array(ctypes.cast(address, ctypes.POINTER(ctypes.c_float)), [count])

    elements(target)[:] = elements(source) * 2


def launch(x, y):
    """As Triton does, with addresses that Python takes."""
    double_at(x.data_ptr(), y.data_ptr(), x.untyped_storage().nbytes() // 4)
    return y


def extension(x, y=None):
    """As C++ code does, whose calls no function mode sees."""
    with torch._C.DisableTorchFunction():
        return launch(x, torch.empty_like(x) if y is None else y)


class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return extension(x, x.new_zeros(x.shape))


class Translated(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return launch(x, extension(x)).view_as(x)

    @staticmethod
    def symbolic(g, x):
        return g.op("Add", x, x)


class TranslatedInPlace(torch.autograd.Function):
    @staticmethod
    def forward(context, x, y):
        return launch(x, y)

    @staticmethod
    def symbolic(g, x, y):
        return g.op("Add", x, x)


def with_kernels(source):
    functions = {"double_it": Double.apply, "translated": Translated.apply, "in_place": TranslatedInPlace.apply}
    return model_of(source, launch=launch, extension=extension, **functions)


@pytest.mark.parametrize("axes", INPUTS)
@pytest.mark.parametrize(
    "source",
    [
        "self.launch(x, torch.empty_like(x))",
        "y = x + 1\nself.launch(y, y)\nreturn y * x",
        "self.extension(x) + x",
        "self.extension(x, x.new_zeros(x.shape).contiguous()) + x",
        "self.extension(x, torch.zeros(x.shape, dtype=torch.float64).float())[:, :2]",
        "self.extension(x, torch.FloatTensor(x.size()).zero_()) + x",
        "self.double_it(x) + x",
    ],
)
def test_a_kernel_that_the_trace_lacks_is_refused(source, axes):
    with pytest.raises(symbolics.UnsupportedError, match=r"kernel of its own \(see .*py:\d+\).*symbolics.register"):
        export(with_kernels(source), tensors(*INPUTS[axes]), "trace")


def test_memory_that_still_holds_the_result_hides_nothing():
    model, inputs = with_kernels("self.extension(x) + x"), tensors((64, 64))
    model(*inputs[0])
    with torch.inference_mode(), pytest.raises(symbolics.UnsupportedError, match="kernel of its own"):
        export(model, inputs, "trace")


def test_a_formula_is_the_way_out():
    symbolics.register(Double)(lambda x: x * 2)
    try:
        check(with_kernels("self.double_it(x) + x"), tensors(*INPUTS["dynamic"]), "trace")
    finally:
        symbolics.unregister(Double)


@pytest.mark.parametrize("axes", INPUTS)
@pytest.mark.parametrize(
    "source",
    [
        "self.translated(x) + x",
        "self.in_place(x, torch.zeros_like(x)) + x",
        "y = torch.empty_like(x)\ny[:, :2] = 0\ny[:, 2:] = x[:, :2]\nreturn y + (y.data_ptr() == x.data_ptr())",
        "y = torch.zeros(4)\nF.batch_norm(x, y, torch.ones(4), training=True)\nreturn x + y.new_ones(4)",
    ],
)
def test_a_write_that_the_file_holds_is_fine(source, axes):
    check(with_kernels(source), tensors(*INPUTS[axes]), "trace")


def test_a_users_translation_of_every_function_wins():
    torch.onnx.register_custom_op_symbolic("prim::PythonOp", lambda g, x, **_: g.op("Add", x, x), 9)
    try:
        check(with_kernels("self.double_it(x) + x"), tensors(*INPUTS["dynamic"]), "trace")
    finally:
        torch.onnx.unregister_custom_op_symbolic("prim::PythonOp", 9)


def test_what_another_library_computes_gets_a_guard():
    model = model_of("x + torch.from_dlpack(self.through(x) * 2)", through=np.from_dlpack)
    inputs = tensors((2, 4), (2, 4))
    proto, _ = guarded(model, inputs, "trace")
    with pytest.raises(Exception, match="symbolics guard"):
        runner(proto)(*inputs[1])

"""`verify` on two files."""

import copy

import numpy as np
import onnx
import onnxslim
import pytest
import torch
from harness import TORCH, export, export_as_is, model_of, runner, scrambled, tensors
from onnx_files import parsed, repaired
from torch import nn

import symbolics

OPSET = 18 if TORCH >= (2, 1) else 17
SAMPLER = "self.second(self.first(x + torch.randn_like(x)).tanh() * torch.rand_like(x)) + torch.randn_like(x)"
FEED = {"in0": np.linspace(-1, 1, 24, dtype=np.float32).reshape(4, 6)}


def sampler():
    return model_of(SAMPLER, first=nn.Linear(6, 6), second=nn.Linear(6, 6))


def by_value(result):
    return result.ok and {check.compared_by for check in result.checks} == {"value, same noise"}


@pytest.mark.parametrize("settings", [{}, {"seed": 1}, {"noise": "seed"}, {"noise": "inputs"}], ids=str)
@pytest.mark.parametrize("exporter", [export, export_as_is])
@pytest.mark.slow_with(exporter=export, settings={"seed": 1})
@pytest.mark.slow_with(exporter=export, settings={"noise": "seed"})
def test_a_repaired_file_agrees_under_the_same_noise(exporter, settings):
    before = exporter(sampler(), tensors((2, 6), (3, 6)), "trace", OPSET)
    after = repaired(before, **settings)
    assert by_value(symbolics.verify(before, after, FEED)) and by_value(symbolics.verify(after, before, FEED))
    assert by_value(symbolics.verify(after, after, FEED, resize=True))


@pytest.mark.parametrize("keeps_the_record", [True, False])
def test_a_slimmed_file_agrees(keeps_the_record, tmp_path):
    before = export(sampler(), tensors((2, 6), (3, 6)), "trace", OPSET)
    after = onnxslim.slim(copy.deepcopy(before))
    if not keeps_the_record:
        del after.metadata_props[:]
    onnx.save(before, tmp_path / "before.onnx")
    onnx.save(after, tmp_path / "after.onnx")
    assert by_value(symbolics.verify(tmp_path / "before.onnx", str(tmp_path / "after.onnx"), [(FEED["in0"],), FEED]))


def test_draws_in_another_order_are_paired_by_name():
    nodes = ["a = RandomNormalLike(in0)", "b = RandomUniformLike(in0)"]
    one, other = (
        parsed(f"g (float[4, 6] in0) => (float[4, 6] y) {{ {' '.join(each)} y = Sub(a, b) }}")
        for each in (nodes, nodes[::-1])
    )
    assert by_value(symbolics.verify(one, other, FEED))


def test_the_first_value_that_parts_is_named():
    model, inputs = sampler(), tensors((2, 6), (3, 6))
    before = export(model, inputs, "trace", OPSET)
    model.first.bias.data += 0.5
    result = symbolics.verify(before, export(model, inputs, "trace", OPSET), FEED)
    assert (result.location.module, result.location.type) == ("/first/Gemm_output_0", "Gemm")
    assert result.location.error == pytest.approx(0.5, rel=1e-3) and "disagrees with the first file" in str(result)


def test_a_quantized_file_tells_the_tolerance_that_it_needs(tmp_path):
    quantization = pytest.importorskip("onnxruntime.quantization")
    model = scrambled(
        model_of("(x.sin() @ self.weight).tanh() + torch.randn_like(x)", weight=nn.Parameter(torch.ones(6, 6)))
    )
    before, after = tmp_path / "before.onnx", tmp_path / "after.onnx"
    onnx.save(export(model, tensors((4, 6)), "trace", OPSET), before)
    quantization.quantize_dynamic(before, after)
    result = symbolics.verify(before, after, FEED)
    needed = result.checks[0].tolerance
    assert not result and result.location.module == "/MatMul_output_0"
    assert symbolics.verify(before, after, FEED, rtol=2 * needed, atol=2 * needed)


@pytest.mark.parametrize(
    ("nodes", "problem"),
    [
        ("y = Identity(in0)", "frozen"),
        ("a = RandomNormalLike(in0)  y = Sub(a, a)", "frozen"),
        ("a = RandomNormalLike(in0)  b = RandomNormalLike<scale = 1.1>(in0)  y = Sub(a, b)", "values differ"),
    ],
)
def test_a_tool_that_spoils_the_draws_is_caught(nodes, problem):
    text = "g (float[4, 6] in0) => (float[4, 6] y) {{ {} }}"
    before = parsed(text.format("a = RandomNormalLike(in0)  b = RandomNormalLike(in0)  y = Sub(a, b)"))
    result = symbolics.verify(before, parsed(text.format(nodes)), FEED, runs=100)
    assert not result and problem in str(result) and "PyTorch" not in str(result)


def test_a_draw_that_the_runtime_gets_wrong_is_caught():
    wrong = parsed("g (float[4, 6] in0) => (float[4, 6] y) { p = Sigmoid(in0)  y = Bernoulli(p) }")
    right = repaired(wrong)
    assert symbolics.verify(wrong, right, FEED) and not symbolics.verify(right, wrong, FEED, runs=300)


def test_a_runner_takes_the_second_file():
    before = export(sampler(), tensors((4, 6)), "trace", OPSET)
    after = repaired(before, noise="seed")
    run = runner(after)
    assert by_value(symbolics.verify(before, after, FEED, runner=lambda feed: run(**feed)))
    assert not symbolics.verify(before, after, FEED, runner=lambda feed: [run(**feed)[0] + 1])


def test_inputs_that_do_not_fit_get_one_sentence():
    file = export(model_of("x + 1"), tensors((4, 6)), "trace")
    for inputs, message in (({"x": FEED["in0"]}, r"takes \(in0\)"), ((torch.ones(2),), "first file fails on input 0")):
        with pytest.raises(ValueError, match=message):
            symbolics.verify(file, file, inputs)
    with pytest.raises(FileNotFoundError, match=r"nowhere\.onnx"):
        symbolics.verify("nowhere.onnx", file, FEED)

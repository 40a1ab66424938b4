"""The fake quantizers of quantization-aware training."""

import pytest
import torch
from harness import TORCH, check, export, export_as_is, fixed_operators, model_of, op_counts, tensors
from torch import nn
from torch.ao import quantization

import symbolics

pytestmark = pytest.mark.skipif(TORCH < (2, 6), reason="older versions fold a quantizer's buffers in other ways")
ROWS = (3, 6), (5, 6)


def calibrated(model, shape):
    model(torch.randn(shape) * 2)
    return model.apply(quantization.disable_observer).eval()


def prepared(backend):
    layers = quantization.QuantStub(), nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), quantization.DeQuantStub()
    model = nn.Sequential(*layers).train()
    model.qconfig = quantization.get_default_qat_qconfig(backend)
    return quantization.prepare_qat(quantization.fuse_modules_qat(model, ["1", "2", "3"]))


def assert_quantizers(proto, count):
    assert op_counts(proto)["QuantizeLinear"] == op_counts(proto)["DequantizeLinear"] == count


def test_a_frozen_quantizer_on_dynamic_shapes(exporter_route):
    model = calibrated(nn.Sequential(quantization.FakeQuantize(quant_min=0, quant_max=255), nn.Linear(6, 4)), (32, 6))
    assert_quantizers(check(model, tensors(*ROWS), exporter_route), 1)


@pytest.mark.parametrize("backend", ["qnnpack", "fbgemm"], ids=["per tensor", "per channel"])
def test_the_default_recipe(backend, exporter_route):
    model, inputs = calibrated(prepared(backend), (8, 3, 6, 6)), tensors((2, 3, 6, 6), (3, 3, 5, 7))
    with symbolics.installed() as report:
        assert_quantizers(check(model, inputs, exporter_route), 3)
    assert "aten::fused_moving_avg_obs_fake_quant" in {fix.operator for fix in report}


def test_a_quantizer_that_was_off_during_calibration(exporter_route):
    """Its buffers still hold the first scale, which the operator does not use."""
    model = calibrated(prepared("qnnpack").apply(quantization.disable_fake_quant), (8, 3, 6, 6))
    assert_quantizers(check(model, tensors((2, 3, 6, 6), (3, 3, 5, 7)), exporter_route), 0)
    check(model.apply(quantization.enable_fake_quant), tensors((2, 3, 6, 6), (3, 3, 5, 7)), exporter_route)


def test_an_observer_that_is_on_is_refused(exporter_route):
    with pytest.raises(Exception) as failure:
        export(prepared("qnnpack").eval(), tensors((2, 3, 6, 6)), exporter_route)
    assert "disable_observer" in str(failure.getrepr(style="native"))


@pytest.mark.parametrize(("low", "high", "zero"), [(-8, 7, 1), (0, 15, 3), (-127, 127, 0), (-32768, 32767, 5)])
def test_other_ranges(low, high, zero, exporter_route):
    scales, zeros = torch.rand(6) / 9 + 0.02, torch.full((6,), zero, dtype=torch.int32)
    source = (
        f"torch.fake_quantize_per_tensor_affine(x, 0.03, {zero}, {low}, {high}), "
        f"torch.fake_quantize_per_channel_affine(x, self.scales, self.zeros, 1, {low}, {high})"
    )
    model = model_of(source, scales=scales, zeros=zeros)
    assert "fake_quantize_per_channel_affine" in fixed_operators(model, tensors(*ROWS), exporter_route)
    assert_quantizers(export(model, tensors(*ROWS), exporter_route), 2 if high < 256 else 0)


@pytest.mark.parametrize("weight", ["self.weight", "self.weight * self.one"], ids=["stored", "computed"])
def test_weights_on_a_tie_get_eagers_level(weight, exporter_route):
    scale = torch.tensor(0.0123)
    ties = (torch.arange(-120, 120) + 0.5) * scale
    assert not torch.equal((ties / scale).round(), (ties * scale.reciprocal()).round())
    source = f"x[:, :1] + torch.fake_quantize_per_tensor_affine({weight}, {scale.item()}, 0, -128, 127)"
    model = model_of(source, weight=nn.Parameter(ties), one=nn.Parameter(torch.ones(240)))
    assert_quantizers(check(model, tensors(*ROWS), exporter_route), 1)
    unfolded = {"optimize": False} if exporter_route == "dynamo" else {"do_constant_folding": False}
    check(model, tensors(*ROWS), exporter_route, **unfolded)


def test_weights_without_a_tie_keep_stocks_graph(exporter_route):
    source = "F.linear(x, torch.fake_quantize_per_tensor_affine(self.weight, 0.03, 0, -128, 127))"
    model, inputs = model_of(source, weight=nn.Parameter(torch.randn(4, 6))), tensors(*ROWS)
    assert op_counts(export(model, inputs, exporter_route)) == op_counts(export_as_is(model, inputs, exporter_route))


def test_scales_and_zero_points_that_are_learned(exporter_route):
    source = (
        "torch._fake_quantize_learnable_per_tensor_affine(x, self.scales[:1], self.zeros[:1], 0, 255, 1.0), "
        "torch._fake_quantize_learnable_per_channel_affine(x, self.scales, self.zeros, 1, 0, 15, 1.0)"
    )
    model = model_of(source, scales=nn.Parameter(torch.rand(6) / 9 + 0.02), zeros=nn.Parameter(torch.rand(6) * 9))
    assert_quantizers(check(model, tensors(*ROWS), exporter_route), 2)


def test_a_zero_point_with_a_fraction(exporter_route):
    source = "torch.fake_quantize_per_channel_affine(x, self.scales, self.zeros, 1, 0, 255)"
    model = model_of(source, scales=torch.rand(6) / 9 + 0.02, zeros=torch.rand(6) * 99)
    assert "fake_quantize_per_channel_affine" in fixed_operators(model, tensors(*ROWS), exporter_route)

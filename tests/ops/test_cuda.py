"""CUDA-resident models and the CUDA provider. These skip where there is no GPU."""

import onnxruntime
import pytest
import torch
from branching import levels, model_with
from distribution_checks import assert_fits
from harness import assert_close, eager, export, export_as_is, model_of, runner, scrambled, tensors
from scipy import stats
from torch import nn

import symbolics

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

NORMS = "self.group(x), F.instance_norm(x), F.layer_norm(x, x.shape[1:]), self.batch(x)"


@pytest.fixture(params=["CPUExecutionProvider", "CUDAExecutionProvider"])
def provider(request):
    if request.param not in onnxruntime.get_available_providers():
        pytest.skip(f"needs onnxruntime-gpu for the {request.param}")
    return request.param


def on_gpu(inputs):
    return [tuple(tensor.cuda() for tensor in args) for args in inputs]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_norms_of_a_cuda_model(dtype, route, provider):
    model = scrambled(model_of(NORMS, group=nn.GroupNorm(2, 4), batch=nn.BatchNorm2d(4, affine=False))).to(
        "cuda", dtype
    )
    inputs = on_gpu(tensors((2, 4, 5, 6), (3, 4, 40, 64), dtype=dtype, std=400))
    assert_close(runner(export(model, inputs, route), provider)(*inputs[1]), eager(model, inputs[1]))


@pytest.mark.parametrize(
    "source",
    ["torch.cuda.FloatTensor(x.size()).normal_()", "torch.randn(x.shape, dtype=x.dtype, device=x.device).float()"],
)
def test_draws_of_a_cuda_model(source, exporter_route, provider):
    inputs = on_gpu(tensors((3, 4), (400, 300), dtype=torch.half))
    run = runner(export(model_of(source).cuda(), inputs, exporter_route), provider)
    assert_fits(run(*inputs[1])[0], stats.norm())


@pytest.mark.parametrize(
    "source",
    [
        "x = self.a(x) if x.mean() > 0 else self.b(x) / x.abs().max().item()",
        "assert x.isfinite().all()\nx = x[:3] * len(x) if x.size(0) > 2 else self.a(x) * int(self.kept[0])",
        "e = torch.randn_like(x) * 0\nif x.mean() + e.sum() > 0:\n    self.kept.mul_(1)\n    x = x + e.exp()",
    ],
    ids=["values", "sizes", "draws"],
)
def test_branches_of_a_cuda_model(source, exporter_route, provider):
    model, inputs = model_with(source).cuda(), on_gpu(levels(1, -1, 2))
    run = runner(export(model, inputs, exporter_route), provider)
    for args in inputs:
        assert_close(run(*args), eager(model, args))


def test_other_sides_leave_the_cuda_generator_alone(exporter_route):
    def next_number(exporter, test):
        torch.manual_seed(0)
        model = model_with(f"x = x + torch.rand_like(x)\nif {test}:\n    x = x + torch.rand_like(x)").cuda()
        exporter(model, on_gpu(levels(1)), exporter_route)
        return torch.rand(1, device="cuda").item()

    assert next_number(export, "x.mean() < 0") == next_number(export_as_is, "False")


def test_a_guard_in_a_cuda_model(exporter_route, provider):
    inputs = on_gpu(levels(1, -1))
    with pytest.warns(symbolics.ExportWarning):
        proto = export(model_with("if x.mean() < 0:\n    return x, x").cuda(), inputs, exporter_route)
    with pytest.raises(Exception, match="symbolics guard"):
        runner(proto, provider)(*inputs[1])

"""CUDA-resident models and the CUDA provider. These skip where there is no GPU."""

import onnxruntime
import pytest
import torch
from distribution_checks import assert_fits
from harness import assert_close, eager, export, model_of, runner, scrambled, tensors
from scipy import stats
from torch import nn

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

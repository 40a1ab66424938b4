"""Variances, vector norms, and the norms that are built from them with plain arithmetic."""

import pytest
import torch
from harness import DTYPES, OLD_RUNTIME, TORCH, check, no_export_warning, tensors

IMAGES = (2, 4, 5, 6), (3, 4, 7, 3)
TOKENS = (2, 5, 8), (3, 4, 8)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_variance(dtype, route):
    if OLD_RUNTIME and dtype == torch.float64:
        pytest.skip("this runtime has no float64 ReduceL2")
    if route == "dynamo" and TORCH < (2, 8):
        pytest.skip("this exporter cannot turn a dynamic size into a float")
    source = """
    return (x.var(), x.std(False), x.var([0, 2]), x.std(-1, False, True), torch.var_mean(x, 1), torch.std_mean(x),
            torch.var(x, dim=None, correction=1, keepdim=True), torch.var(x, [1], correction=2), F.normalize(x))
    """
    check(source, tensors(*TOKENS, dtype=dtype), route)


@pytest.mark.skipif(OLD_RUNTIME, reason="this runtime has no float64 ReduceL2")
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_vector_norms(dtype, route):
    source = """
    return (F.normalize(x, 3.0), F.normalize(x, 0.0), F.normalize(x, float("inf"), -1), x.norm(),
            torch.linalg.vector_norm(x, -1.0), torch.linalg.vector_norm(x, 2.0, None, True),
            torch.norm(x, 2.0, [1], dtype=torch.float64), torch.linalg.vector_norm(x, -float("inf"), [0, -1], True))
    """
    check(source, tensors(*TOKENS, dtype=dtype), route)


@pytest.mark.smoke
@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_a_tiny_eps_is_kept(dtype, route):
    source = "x * ((x * x).mean(1, keepdim=True) + 1e-8).rsqrt(), x / (1e-12 + x.abs().sum())"
    check(source, tensors(*TOKENS, dtype=dtype, mean=0, std=1e-12), route)


def test_float64_constants_keep_their_digits(route):
    check("x * 0.1 + 1.1, x.clamp(0.1, 0.3), x.clamp_min(0.7)", tensors(*TOKENS, dtype=torch.double), route)


@pytest.mark.skipif(OLD_RUNTIME, reason="this runtime has no float64 ReduceL2")
@pytest.mark.parametrize("opset", [11, 17])
def test_normalize_in_float64(opset, torchscript_route):
    source = "F.normalize(x), F.normalize(x * 1e-14, 1.0), F.normalize(x[0, 0, 0], dim=0), x.clamp(0.1, 0.3)"
    check(source, tensors(*TOKENS, dtype=torch.double), torchscript_route, opset=opset)


@pytest.mark.smoke
@pytest.mark.parametrize("opset", [11, 17])
def test_float64_statistics_of_rank_zero_stay_float64(opset, torchscript_route):
    source = """
    mean, std = x.mean(), x.std()
    return ((x - mean) / (std + 1e-5), x * (std * std + 1e-5).rsqrt(), x.sum() / x.size(0), 0.1 - mean, std**0.3,
            torch.maximum(mean, std), mean < mean + 1e-12, torch.stack([mean / 3, mean * std.float()]),
            torch.where(x > 1, mean, std), (x > 1).to(torch.int32) * mean)
    """
    with no_export_warning():
        check(source, tensors(*TOKENS, dtype=torch.double), torchscript_route, opset=opset)


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_local_response_norm(dtype, route):
    source = "F.local_response_norm(x, 2, 0.1, 0.3, 1.1), F.local_response_norm(x[:, :, 0], 3, 0.5)"
    check(source, tensors(*IMAGES, dtype=dtype), route, tolerance=1e-6 if dtype == torch.float32 else None)

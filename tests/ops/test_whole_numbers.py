"""Tensors that stand for whole numbers, in another dtype or rank than int64 of rank 0."""

import pytest
import torch
from harness import check, model_of, needs_a_recent_torch, op_counts, tensors

pytestmark = needs_a_recent_torch
SHAPES = (2, 5, 4), (3, 8, 4)


def with_lengths(source, route, dtype=torch.int32):
    lengths = torch.tensor([2, 4], dtype=dtype), torch.tensor([7, 1, 7], dtype=dtype)
    inputs = [(x, own) for (x,), own in zip(tensors(*SHAPES), lengths)]
    return check(model_of(source, "x, lengths"), inputs, route)


@pytest.mark.parametrize(
    "source",
    [
        "x[:, : lengths.max()]",
        "x[:, 1 : lengths.max().item()]",
        "y = x.clone()\ny[:, : lengths[0]] = 0\nreturn y",
        "x.narrow(1, lengths.max() - 1, 1)",
        "x.narrow(1, lengths.max() * 0 - 1, 1)",
        "x.new_ones(lengths.max() + 1, x.size(1))",
        "x[:, : lengths.max()].reshape(x.size(0), lengths.max(), 2, 2)",
        "x.repeat(1, lengths.min(), 1)",
        "torch.arange(lengths.max())",
        "x.tril(lengths.min())",
        "torch.stack([x[row, : lengths[row]].sum(0) for row in range(x.size(0))])",
    ],
)
def test_an_element_serves_as_a_size(source, exporter_route):
    with_lengths(source, exporter_route)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int16])
def test_so_does_one_of_a_narrower_dtype(dtype, exporter_route):
    with_lengths("x[:, : lengths.max()]", exporter_route, dtype)


@pytest.mark.parametrize(
    "source",
    [
        "x[torch.arange(x.size(0)), lengths - 1]",
        "y = x.clone()\ny[torch.arange(x.size(0)), lengths - 1] = 0\nreturn y",
        "x[:, 0].repeat_interleave(lengths, 0)",
        "torch.repeat_interleave(lengths)",
        "F.embedding_bag(lengths, x[0], torch.tensor([0, 1], dtype=torch.int32))",
        "return lengths.unique(return_inverse=True, return_counts=True)",
        "(lengths > 2).unique()",
    ],
)
def test_a_tensor_serves_as_indices_or_counts(source, exporter_route):
    with_lengths(source, exporter_route)


def test_an_index_that_stock_takes_gets_no_cast():
    assert "Cast" not in op_counts(with_lengths("x[:, lengths[0]]", "trace"))


@pytest.mark.parametrize(
    "source",
    [
        "x.select(1, lengths[:1])",
        "x[:, :1].expand(-1, lengths[:1], -1)",
        "x[:, : lengths[:1, None]].reshape(-1, lengths[:1, None], 4)",
        "x.new_zeros(lengths[:1], 2)",
    ],
)
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_a_traced_tensor_of_one_element_serves_as_a_size(source, dtype):
    with_lengths(source, "trace", dtype)


@pytest.mark.parametrize(
    "source",
    [
        "(lengths - 2).to(torch.int8).nonzero()",
        "(x.double().relu() * 1e-300).nonzero()",
        "F.pad(lengths.short(), [1, 0], value=3)",
        "torch.arange(x.size(1) - 2, x.size(1) + 0.5)",
    ],
)
def test_operators_that_lack_these_dtypes(source, exporter_route):
    with_lengths(source, exporter_route)

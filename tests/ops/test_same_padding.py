"""Layers that pad to a multiple of their stride, for each of which torch's formula for a size triples."""

import textwrap

import pytest
import torch
from harness import check, export, model_of, op_counts

pytestmark = pytest.mark.parametrize("route", ["dynamo"], indirect=True)

PADDINGS = {
    "same": "max((math.ceil(n / stride) - 1) * stride + kernel - n, 0)",
    "floats": "max(0, (math.ceil(float(n) / float(stride)) - 1) * stride + kernel - n)",
    "whole_frames": "(math.ceil((n - stride) / stride + 1) - 1) * stride + kernel - n",
}


def layers(padding, windows, result="x"):
    source = f"""
        for kernel, stride in {windows}:
            n = x.size(2)
            padding = {PADDINGS[padding]}
            x = F.max_pool1d(F.pad(x, (padding // 2, padding - padding // 2)), kernel, stride)
        return {result}"""
    return model_of(textwrap.dedent(source))


def signals(*lengths):
    return [(torch.randn(2, 3, length),) for length in lengths]


@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.slow_with(padding={"floats"})
def test_many_layers_serve_every_remainder(padding, route):
    windows = [(3, 2), (2, 3), (5, 2), (1, 2), (3, 2)]
    check(layers(padding, windows), signals(480, *range(1, 100)), route)


def test_a_maximum_that_either_side_may_win_stays(route):
    padded = "F.pad(x, (0, max(math.ceil(x.size(2) / 3) * 3 - x.size(2), 1)))"
    model = layers("whole_frames", [(3, 2)] * 4, result=f"torch.arange({padded}.size(2))")
    check(model, signals(480, *range(8, 100, 8)), route)


def test_the_file_grows_by_the_same_for_each_layer(route):
    files = [export(layers("whole_frames", [(3, 2)] * count), signals(1024, 700), route) for count in (4, 5, 6)]
    few, more, most = (sum(op_counts(each).values()) for each in files)
    assert most - more == more - few

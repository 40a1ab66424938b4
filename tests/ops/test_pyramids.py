"""An example whose size halves evenly at every level says nothing of other sizes."""

import pytest
import torch
from harness import check, model_of, needs_a_recent_torch, tensors
from torch import nn

pytestmark = needs_a_recent_torch

LEVELS = """
skip = F.max_pool1d(x, 4)
up = F.interpolate(F.max_pool1d(skip, 2), scale_factor=2.0)
gap = skip.size(2) - up.size(2)
"""


@pytest.mark.parametrize(
    "source",
    [
        "return skip * torch.tensor([gap])",
        "return F.max_pool1d(skip, 1 + gap, 1)",
        "return F.conv_transpose1d(up[..., ::2], torch.ones(2, 3, 2), stride=2, output_padding=gap)",
        "return skip.roll(gap, 2)",
        "return skip * len(skip[0, 0, up.size(2) :])",
        "return skip * 2 if skip.shape != up.shape else skip",
    ],
)
@pytest.mark.slow_with(exporter_route={"dynamo"})
def test_the_gap_at_a_deep_level(source, exporter_route):
    check(LEVELS + source, tensors((1, 2, 64), (1, 2, 20), (1, 2, 70), (1, 2, 127)), exporter_route)


def test_a_stride_that_is_the_same_for_all_large_sizes(exporter_route):
    source = "stride = x.size(2) // F.max_pool1d(x, 8).size(2)\nreturn F.max_pool1d(x, [stride])"
    check(source, tensors((1, 2, 128), (1, 2, 15), (1, 2, 44)), exporter_route)


@pytest.mark.parametrize("bins", [2, 3, 7, 8])
@pytest.mark.parametrize(
    "use", ["y.sum(2) / int(y.size(2))", "y.sum(2) if y.size(2) == bins else y.amax(2)", "y[..., ::y.size(2) - 1]"]
)
def test_a_count_of_bins_that_is_the_same_for_all_large_sizes(bins, use):
    source = f"bins = {bins}\nx = F.max_pool1d(x, 4)\ny = F.avg_pool1d(x, [x.size(2) // bins])\nreturn {use}"
    check(source, tensors((1, 2, 672), (1, 2, 4 * bins + 4), (1, 2, 8 * bins - 1), (1, 2, 400)), "trace")


def test_a_crop_that_only_a_small_input_does_not_fill(exporter_route):
    source = "y = F.avg_pool1d(x, 4)[..., :3]\nreturn y.sum(2) / int(y.size(2))"
    check(source, tensors((1, 2, 64), (1, 2, 9), (1, 2, 40)), exporter_route)


def unet(depth, fit, rounds_up=False):
    lines = [
        "skips = []",
        "for layer in self.down:",
        "    skips.append(layer(x).relu())",
        f"    x = F.max_pool2d(skips[-1], 2, ceil_mode={rounds_up})",
        "for layer in self.up:",
        "    skip = skips.pop()",
        "    x = F.interpolate(x, scale_factor=2.0)",
        *(f"    {line}" for line in fit),
        "    x = layer(torch.cat([x, skip], 1))",
        "return x",
    ]
    down = nn.ModuleList(nn.Conv2d(2, 2, 1) for _ in range(depth))
    up = nn.ModuleList(nn.Conv2d(4, 2, 1) for _ in range(depth))
    return model_of("\n".join(lines), down=down, up=up)


def test_a_traced_unet_that_pads_at_three_levels():
    model = unet(3, ["if x.size(2) != skip.size(2):", "    x = F.pad(x, (0, 0, 0, 1))"])
    check(model, tensors(*((1, 2, height, 8) for height in range(16, 25))), "trace")


def test_a_traced_unet_that_crops_at_three_levels():
    model = unet(3, ["if x.size(2) != skip.size(2):", "    x = x[:, :, :-1]"], rounds_up=True)
    check(model, tensors(*((1, 2, height, 8) for height in range(16, 25))), "trace")


def test_a_traced_unet_that_pads_each_axis_in_its_own_branch():
    fit = [
        "if x.size(3) != skip.size(3) and x.size(2) != skip.size(2):",
        "    x = F.pad(x, (1, 0, 0, 1))",
        "elif x.size(2) != skip.size(2):",
        "    x = F.pad(x, (0, 0, 0, 1))",
        "elif x.size(3) != skip.size(3):",
        "    x = F.pad(x, (1, 0, 0, 0))",
    ]
    sides = range(8, 12)
    check(unet(2, fit), [(torch.randn(1, 2, height, width),) for height in sides for width in sides], "trace")


@pytest.mark.parametrize(
    "fit",
    [
        ["if x.shape != skip.shape:", "    x = F.interpolate(x, size=skip.shape[2:], mode='bilinear')"],
        pytest.param(
            ["x = x if x.size()[-2:] == skip.shape[2:] else F.interpolate(x, size=skip.shape[2:], mode='bilinear')"],
            marks=pytest.mark.slow,
        ),
    ],
)
@pytest.mark.slow_with(exporter_route={"dynamo"})
def test_a_unet_that_compares_shapes_at_four_levels(fit, exporter_route):
    sizes = [(32, 32), (33, 32), (32, 34), (36, 40), (47, 47), (41, 54)]
    check(unet(4, fit), tensors(*((1, 2, *each) for each in sizes)), exporter_route, tolerance=1e-4)


def test_a_size_in_a_message_beside_a_branch_on_the_count_of_patches(exporter_route):
    source = """
        torch._assert(x.size(2) % 4 == 0, f"a length of {x.size(2)}")
        patches = F.max_pool1d(x, 4)
        return patches if patches.size(2) == 4 else patches * 2
    """
    check(source, tensors((1, 2, 16), (1, 2, 24), (1, 2, 8)), exporter_route)

"""Operators that fail because a rank, a size or a dtype is not known at export."""

from typing import Optional

import torch
import torch.nn.functional as F
from judge import Case, case
from parts import Apply, batches
from torch import nn

IMAGES = (2, 4, 6, 6), (3, 4, 7, 10)
SEQUENCES = (2, 4, 12), (3, 4, 17)


# Adaptive pooling


def pool_to_half_size(x):
    return F.adaptive_avg_pool2d(x, [x.size(2) // 2, x.size(3) // 2])


def resize_by_area(x):
    return F.interpolate(x, size=[3, 4], mode="area")


@case()
def adaptive_avg_pool_not_dividing():
    return Case(nn.AdaptiveAvgPool2d((4, 5)), batches((2, 3, 6, 7)))


@case()
def adaptive_avg_pool_dynamic_image():
    return Case(nn.AdaptiveAvgPool2d((3, 3)), batches(*IMAGES))


@case()
def adaptive_avg_pool_dynamic_image_not_dividing():
    return Case(nn.AdaptiveAvgPool2d((3, 3)), batches((2, 4, 7, 10), (3, 4, 11, 8)))


@case()
def adaptive_avg_pool_after_pad():
    return Case(nn.Sequential(nn.ZeroPad2d(1), nn.AdaptiveAvgPool2d((4, 4))), batches(IMAGES[0]))


@case()
def adaptive_avg_pool_size_from_input():
    return Case(Apply(pool_to_half_size), batches(*IMAGES))


@case()
def adaptive_max_pool_global_dynamic_length():
    return Case(nn.AdaptiveMaxPool1d(1), batches(*SEQUENCES))


@case()
def adaptive_max_pool_not_dividing():
    return Case(nn.AdaptiveMaxPool1d(5), batches(SEQUENCES[0]))


@case()
def interpolate_area_dynamic():
    return Case(Apply(resize_by_area), batches((2, 3, 6, 8), (3, 3, 7, 10)))


# Pooling windows taken from the input


def average_whole_image(x):
    return F.avg_pool2d(x, x.shape[2:])


def largest_over_time(x):
    return F.max_pool1d(x, x.size(2))


@case("trace", "script")
def avg_pool_window_from_size_dynamic():
    return Case(Apply(average_whole_image), batches(*IMAGES))


@case("script")
def max_pool_window_from_size_dynamic():
    return Case(Apply(largest_over_time), batches(*SEQUENCES))


@case()
def ceil_mode_pools_after_pad():
    pools = nn.MaxPool2d(2, 1, ceil_mode=True), nn.AvgPool2d(2, ceil_mode=True)
    return Case(nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), *pools), batches(*IMAGES))


# Convolution with a computed kernel


class ModulatedConv(nn.Module):
    def __init__(self):
        super().__init__()
        self.kernel = nn.Parameter(torch.randn(1, 5, 4, 3, 3) * 0.3)

    def forward(self, x):
        n, c, h, w = x.shape
        kernels = self.kernel * x.mean([2, 3]).view(n, 1, c, 1, 1)
        y = F.conv2d(x.reshape(1, n * c, h, w), kernels.view(n * 5, c, 3, 3), padding=1, groups=n)
        return y.view(n, 5, h, w)


class Correlate(nn.Module):
    def forward(self, x, template):
        return F.conv2d(x, template)


@case()
def conv_kernel_per_sample_dynamic_image():
    return Case(ModulatedConv(), batches((2, 4, 6, 6), (2, 4, 7, 10)))


@case()
def conv_kernel_per_sample_dynamic_batch():
    return Case(ModulatedConv(), batches(*IMAGES))


@case()
def conv_kernel_of_dynamic_size():
    inputs = [(torch.randn(2, 4, 6, 6), torch.randn(2, 4, 3, 3)), (torch.randn(2, 4, 7, 9), torch.randn(2, 4, 2, 4))]
    return Case(Correlate(), inputs)


# Windows, repeats and splits


def frames(x):
    return x.unfold(2, 4, 2)


def half_length_windows(x):
    return x.unfold(2, x.size(2) // 2, 1)


def each_twice(x):
    return x.repeat_interleave(2)


def rows_by_width(x):
    return x.repeat_interleave(x.size(1), dim=0)


def thirds(x):
    a, b, c = x.chunk(3, dim=2)
    return a, b, c


def sum_of_pieces(x):
    return torch.stack([piece.sum(2) for piece in x.split(5, dim=2)])


def swap_halves(x):
    front, back = torch.tensor_split(x, 2, dim=2)
    return torch.cat([back, front], 2)


def restack_samples(x):
    return torch.stack(x.unbind(0), dim=1)


class Stretch(nn.Module):
    def forward(self, x, durations):
        return x.repeat_interleave(durations, dim=1)


@case()
def unfold_dynamic_length():
    return Case(Apply(frames), batches(*SEQUENCES))


@case("trace", "script")
def unfold_window_from_size():
    return Case(Apply(half_length_windows), batches(*SEQUENCES))


@case()
def repeat_interleave_flat_dynamic():
    return Case(Apply(each_twice), batches((2, 3), (4, 5)))


@case()
def repeat_interleave_count_from_size():
    return Case(Apply(rows_by_width), batches((2, 3), (4, 5)))


@case()
def repeat_interleave_by_durations():
    inputs = [(torch.randn(2, 3, 4), torch.tensor([2, 0, 3])), (torch.randn(2, 5, 4), torch.tensor([1, 2, 1, 0, 4]))]
    return Case(Stretch(), inputs)


@case()
def chunk_dynamic_length():
    return Case(Apply(thirds), batches(*SEQUENCES))


@case("script")
def split_dynamic_piece_count():
    return Case(Apply(sum_of_pieces), batches(*SEQUENCES))


@case()
def tensor_split_dynamic_length():
    return Case(Apply(swap_halves), batches(*SEQUENCES))


@case("script")
def unbind_dynamic_batch():
    return Case(Apply(restack_samples), batches(*SEQUENCES))


# Unknown rank: scripting loses it when a tensor is taken from a list


class AfterList(nn.Module):
    def __init__(self, head):
        super().__init__()
        self.stages, self.head = nn.ModuleList([nn.Conv2d(4, 4, 1), nn.Conv2d(4, 8, 1)]), head

    def forward(self, x):
        levels = []
        for stage in self.stages:
            x = stage(x)
            levels.append(x)
        return self.head(levels[-1])


def swap_axes(x):
    return x.transpose(1, 2)


def mask_in_own_dtype(x):
    return (x > 0).type_as(x) * x


def split_heads(x):
    return x.unflatten(1, [2, 4]).transpose(1, 2)


@case()
def transpose_after_list():
    return Case(AfterList(Apply(swap_axes)), batches(*IMAGES))


@case()
def softmax_after_list():
    return Case(AfterList(nn.Sequential(nn.Softmax(1), nn.LogSoftmax(2))), batches(*IMAGES))


@case()
def conv_after_list():
    return Case(AfterList(nn.Conv2d(8, 3, 3)), batches(*IMAGES))


@case()
def pixel_shuffle_after_list():
    return Case(AfterList(nn.PixelShuffle(2)), batches(*IMAGES))


@case()
def linear_after_list():
    return Case(AfterList(nn.Linear(6, 3)), batches((2, 4, 6, 6), (3, 4, 7, 6)))


@case()
def type_as_after_list():
    return Case(AfterList(Apply(mask_in_own_dtype)), batches(*IMAGES))


@case()
def unflatten_dynamic():
    return Case(Apply(split_heads), batches((2, 8, 5), (3, 8, 7)))


def grow_in_loop(x):
    for _ in range(x.size(1) // 4):
        x = torch.cat([x, x.transpose(0, 1).sum(2, keepdim=True).transpose(0, 1)], 2)
    return x.flatten(1)


@case("script")
def transpose_inside_loop():
    return Case(Apply(grow_in_loop), batches((2, 4, 3), (3, 8, 5)))


@case()
def pixel_shuffle_rank_5():
    return Case(nn.PixelShuffle(2), batches((2, 3, 4, 2, 3), (3, 2, 4, 3, 2)))


# Optional arguments


class AddIfGiven(nn.Module):
    def forward(self, x, extra: Optional[torch.Tensor] = None):
        if extra is None:
            extra = torch.zeros_like(x)
        return x + extra


@case()
def optional_tensor_is_given():
    return Case(AddIfGiven(), [(x, torch.randn_like(x)) for (x,) in batches(*IMAGES)])

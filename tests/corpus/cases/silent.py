"""Ordinary programs whose file is wrong with no error, or is worse with symbolics than without."""

import math

import torch
import torch.nn.functional as F
from judge import Case, case
from parts import Apply, ApplyPair, batches
from torch import nn

UNSCRIPTED = ("trace", "dynamo")
ROWS = (2, 5), (3, 8)
SEQUENCES = (2, 4, 8), (3, 4, 10)


# Right on stock, on at least one route


def mean_after_squeeze(x):
    v = x.squeeze(-1)
    return v.sum(-1) / v.size(-1)


@case("trace")
def size_read_after_squeeze():
    return Case(Apply(mean_after_squeeze), batches(*SEQUENCES))


def pool_beside_a_size(x):
    height, y = x.shape[2], F.max_pool2d(x, 2)
    return y * height


@case()
def literal_window_equal_to_the_batch():
    return Case(Apply(pool_beside_a_size), batches((2, 3, 12, 12), (4, 3, 12, 12)))


def gain_beside_a_size(x):
    width = x.shape[1]
    gain = torch.FloatTensor(1).fill_(2.0)
    return x * gain / width


@case("trace")
def literal_constructor_size_equal_to_the_batch():
    return Case(Apply(gain_beside_a_size), batches((1, 5), (3, 5)))


class RectifyFirstHalf(nn.Linear):
    def forward(self, x):
        first, second = F.linear(x, self.weight).tensor_split(2)
        return torch.cat([first.relu_(), second])


@case(*UNSCRIPTED)
def in_place_on_a_piece_of_tensor_split():
    return Case(RectifyFirstHalf(4, 4), batches((6, 4), (8, 4)))


def double_through_windows(x):
    y = x.clone()
    half = y.size(1) // 2
    y.unfold(1, half, half).mul_(2)
    return y


@case("dynamo")
def in_place_through_unfold():
    return Case(Apply(double_through_windows), batches((2, 8), (2, 12)), may_refuse=True)


def enlarge_bytes(x):
    return F.interpolate(x, size=[24, 24], mode="bicubic", antialias=True).float() / 255


@case()
def bicubic_bytes_do_not_wrap():
    return Case(Apply(enlarge_bytes), [((torch.rand(1, 3, 16, 16) > 0.5).to(torch.uint8) * 255,)], tolerance=0.1)


class Noise(nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)


class TwoNoises(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = Noise(), Noise()

    def forward(self, x):
        return self.first(x), self.second(x)


@case("trace")
def noise_modules_as_functions():
    return Case(TwoNoises(), batches((2, 3)), random=True, export={"export_modules_as_functions": {Noise}})


# Sizes that keep the example's value


def mean_after_unflatten(x):
    v = x.unflatten(1, [2, 2])
    return v.sum(-1) / v.size(-1)


@case()
def size_read_after_unflatten():
    return Case(Apply(mean_after_unflatten), batches(*SEQUENCES))


def draw_after_unflatten(x):
    return torch.empty_like(x.unflatten(1, [2, 2])).uniform_()


@case()
def draw_shaped_by_unflatten():
    return Case(Apply(draw_after_unflatten), batches(*SEQUENCES), random=True, draws=500)


@case("dynamo")
def squeeze_of_an_axis_declared_dynamic():
    axes = {"dynamic_shapes": (dict.fromkeys(range(4), torch.export.Dim.AUTO),)}
    return Case(Apply(lambda x: x.squeeze(-1)), batches((5, 1, 5, 1)), export=axes)


def windows_of_a_piece(x):
    return x.tensor_split(2, 2)[1].unfold(0, 2, 3)


@case()
def unfold_after_tensor_split():
    return Case(Apply(windows_of_a_piece), batches((2, 4, 8), (5, 4, 14)))


@case("trace")
def pad_value_from_a_size():
    return Case(Apply(lambda x: F.pad(x, [1, 0], value=x.size(0))), batches(*ROWS), may_refuse=True)


@case("trace")
def split_size_from_a_size():
    return Case(Apply(lambda x: x.split(x.size(1) // 2, 1)[0]), batches((2, 8), (3, 12)), may_refuse=True)


@case("trace")
def math_on_a_size():
    return Case(Apply(lambda x: x / math.sqrt(x.size(1))), batches(*ROWS), may_refuse=True)


# Values and dtypes


def largest(x):
    return F.max_pool2d(x, [2, 2])


@case("trace", "script")
def max_pool_of_large_integers():
    return Case(Apply(largest), [(torch.randint(2**24, 2**30, (1, 4, 4), dtype=torch.int32),)], may_refuse=True)


@case()
def adaptive_max_pool_keeps_nan():
    x = torch.randn(1, 1, 5, 5)
    x[0, 0, 1, 1] = torch.nan
    return Case(nn.AdaptiveMaxPool2d(2), [(x,)])


def floor_of_thirds(x):
    return (x * 4).long() // 3


@case()
def floor_division_of_negatives():
    return Case(Apply(floor_of_thirds), batches(*ROWS))


def similarity(x):
    return F.cosine_similarity(x, x.flip([1]))


@case()
def cosine_similarity_half():
    return Case(Apply(similarity), batches(*ROWS, dtype=torch.half))


def row_sums(x):
    return x.sum(1), x.sum()


@case()
def sum_half():
    return Case(Apply(row_sums), batches(*ROWS, dtype=torch.half))


@case(*UNSCRIPTED)
def full_like_double():
    return Case(Apply(lambda x: x + torch.full_like(x, 0.1)), batches(*ROWS, dtype=torch.double))


@case(*UNSCRIPTED)
def factor_close_to_one():
    return Case(Apply(lambda x: x * 1.000001), batches(*ROWS, dtype=torch.double))


def norm_of_everything(x):
    return torch.linalg.norm(x, keepdim=True)


@case()
def linalg_norm_keeps_axes():
    return Case(Apply(norm_of_everything), batches(*ROWS))


def phase(real, imaginary):
    return torch.atan2(imaginary, real)


@case()
def atan2_on_the_axes():
    return Case(ApplyPair(phase), [(torch.tensor([0.0, -1, 1, 0, 0, -2]), torch.tensor([0.0, 0, 0, 1, -1, 1]))])


def grouped():
    return [(torch.randn(4, 2), torch.tensor([0, 2, 0, 0])), (torch.randn(6, 2), torch.tensor([1, 1, 2, 0, 1, 2]))]


def sum_by_group(x, group):
    return x.new_zeros(3, 2).index_add_(0, group, x)


@case()
def index_add_repeated_indices():
    return Case(ApplyPair(sum_by_group), grouped())


def mean_by_group(x, group):
    return x.new_zeros(3, 2).scatter_reduce(0, group.unsqueeze(1).expand_as(x), x, "mean", include_self=False)


@case()
def scatter_reduce_mean():
    return Case(ApplyPair(mean_by_group), grouped())


def blank_through_view(x):
    y = x * 2
    y.view(-1, 2).masked_fill_(torch.tensor([True, False]), -1.0)
    return y


@case()
def write_through_view():
    return Case(Apply(blank_through_view), batches((2, 4), (3, 4)), may_refuse=True)


# The export succeeds, and the file does not load or run


class StyledRecurrence(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(8, 3, batch_first=True, bidirectional=True)
        self.norm, self.style = nn.InstanceNorm1d(6), nn.Linear(8, 12)

    def forward(self, x):
        gain, shift = self.style(x.mean(1)).unsqueeze(-1).chunk(2, 1)
        return self.norm(self.rnn(x)[0].permute(0, -1, 1)) * (1 + gain) + shift


@case()
def adain_after_negative_permute():
    return Case(StyledRecurrence(), batches((2, 5, 8), (3, 7, 8)))


def pick_real_tokens(x):
    chosen = torch.rand(x.size(0)) < 0.4
    chosen[x < 0] = False
    return chosen


@case()
def random_mask_cleared_by_mask():
    return Case(Apply(pick_real_tokens), batches((6,), (9,)), random=True, draws=500)


def anchor_centres(x):
    return x + torch.arange(x.size(1), dtype=x.dtype) + 0.5


@case()
def arange_half_dynamic():
    return Case(Apply(anchor_centres), batches(*ROWS, dtype=torch.half))


def repeat_last(x):
    return x.view(x.size(0), x.size(1), -1, 1).repeat_interleave(2, -1)


@case()
def repeat_interleave_after_view():
    return Case(Apply(repeat_last), batches(*SEQUENCES))


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2)

    def forward(self, x):
        return self.attention(x, x, x, need_weights=False)[0]


@case(*UNSCRIPTED)
def multihead_attention_dynamic_length():
    return Case(SelfAttention(), batches((2, 5, 8), (3, 7, 8)))

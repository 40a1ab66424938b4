"""Programs that our own warnings and docs admit to getting wrong. Each must be right, or fail loudly."""

import torch
import torch.nn.functional as F
from judge import Case, case
from parts import Apply, standard_batches
from torch import nn


def add_into_bins(x):
    return x.new_zeros(3).index_put((torch.tensor([0, 0, 1]),), x, accumulate=True)


@case("trace", "dynamo")
def accumulate_in_half():
    return Case(Apply(add_into_bins), standard_batches(3, dtype=torch.float16))


@case("trace")
def accumulate_at_opset_15():
    return Case(Apply(add_into_bins), standard_batches(3), export={"opset_version": 15})


@case("trace?")
def floor_division_at_opset_10():
    model = Apply(lambda x: torch.div(x, 2, rounding_mode="floor"))
    return Case(model, [(torch.tensor([-3.0, 3.0]),)], export={"opset_version": 10})


class WritesThroughReshape(nn.Module):
    def forward(self, x):
        y = x * 2
        y.reshape(-1).add_(1)
        return y


@case("script?")
def write_through_reshape():
    return Case(WritesThroughReshape(), standard_batches((2, 4), (3, 4)))


class SortsItsSizes(nn.Module):
    def forward(self, x):
        sizes = [x.size(0), x.size(1)]
        sizes.sort()
        return x * sizes[0]


@case("script?")
def list_sorted_in_place():
    return Case(SortsItsSizes(), standard_batches((4, 2), (3, 5)))


@case("trace?", "dynamo?")
def float64_scalar_into_erf():
    return Case(Apply(lambda x: torch.erf(x.std() + 1e-9)), standard_batches(4, dtype=torch.float64))


@case("trace?", "dynamo?")
def diagonal_offset_from_a_size():
    return Case(Apply(lambda x: x.diagonal(x.size(0) // 2)), standard_batches((4, 9), (6, 9)))


@case("trace?", "dynamo")
def divided_by_len():
    return Case(Apply(lambda x: x.sum(0) / len(x)), standard_batches((2, 4), (5, 4)))


@case("trace", "dynamo")
def scaled_by_an_item():
    return Case(Apply(lambda x: x / x.abs().max().item()), standard_batches((2, 4), (5, 4)))


@case("trace?")
def legacy_constructor_beside_a_literal():
    return Case(Apply(lambda x: torch.FloatTensor(x.size(0), 2).fill_(1)), standard_batches((2, 4), (5, 4)))


@case("trace?", "dynamo?")
def last_piece_of_a_split():
    """The number of pieces follows the length."""
    return Case(Apply(lambda x: x.split(2)[-1]), standard_batches(6, 8, 4))


@case("trace?", "dynamo?")
def long_input_in_pieces():
    return Case(Apply(lambda x: torch.cat([piece.softmax(0) for piece in x.split(4)])), standard_batches(12, 16, 8))


@case("trace", "dynamo?")
def squeeze_of_an_axis_that_becomes_one():
    return Case(Apply(lambda x: x.squeeze(0) * 2), standard_batches((2, 3), (1, 3)))


def two_modulated_convolutions(x):
    kernels = x[:, :, None, :3, :3].expand(-1, -1, 4, -1, -1) * 0.1
    for _ in range(2):
        batch, channels, height, width = x.shape
        flat = x.reshape(1, batch * channels, height, width)
        x = F.conv2d(flat, kernels.reshape(batch * channels, channels, 3, 3), padding=1, groups=batch)
        x = x.reshape(batch, channels, height, width)
    return x


@case("trace", "dynamo")
def second_convolution_grouped_by_the_batch():
    """As in StyleGAN2. One such convolution alone is right."""
    return Case(Apply(two_modulated_convolutions), standard_batches((2, 4, 5, 5), (3, 4, 5, 5)))

"""Normalization layers in the forms that users report, and their near neighbours."""

import torch
import torch.nn.functional as F
from judge import Case, case
from parts import Apply, batches
from torch import nn

IMAGES = (2, 4, 5, 6), (3, 4, 7, 3)
ANY_CHANNELS = (2, 4, 5, 6), (3, 8, 7, 3)
TOKENS = (2, 5, 8), (3, 4, 8)


def trained(model):
    """Move weights and running statistics away from their neutral defaults."""
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.5)
    for name, buffer in model.named_buffers():
        if name.endswith("running_mean"):
            buffer.uniform_(-1, 1)
        if name.endswith("running_var"):
            buffer.uniform_(0.5, 2)
    return model


class AfterList(nn.Module):
    """Scripting forgets the rank and dtype of a tensor that is taken from a list."""

    def __init__(self, head):
        super().__init__()
        self.head = head

    def forward(self, x):
        levels = []
        for scale in (1.0, 2.0):
            levels.append(x * scale)
        return self.head(levels[-1])


# Instance norm


@case()
def instance_norm_running_stats_static():
    return Case(trained(nn.InstanceNorm2d(4, track_running_stats=True)), batches(IMAGES[0]))


@case()
def instance_norm_running_stats_dynamic_batch():
    return Case(trained(nn.InstanceNorm1d(4, track_running_stats=True)), batches((2, 4, 6), (3, 4, 6)))


@case()
def instance_norm_running_stats_train_mode():
    model = nn.InstanceNorm2d(4, affine=True, track_running_stats=True)
    return Case(trained(model), batches(IMAGES[0]), train=True)


@case()
def instance_norm_unbatched():
    return Case(trained(nn.InstanceNorm2d(4, affine=True)), batches((4, 5, 6), (4, 7, 3)))


@case()
def instance_norm_after_pad_and_dilated_conv():
    model = nn.Sequential(nn.ZeroPad2d(2), nn.Conv2d(4, 6, 3, dilation=2), nn.InstanceNorm2d(6))
    return Case(model, batches(IMAGES[0]))


class FusePyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.down, self.mix, self.norm = nn.Conv2d(4, 4, 2, 2), nn.Conv2d(8, 8, 1, groups=8), nn.InstanceNorm2d(8)

    def forward(self, x):
        coarse = F.interpolate(self.down(x), size=x.shape[2:], mode="bilinear")
        return self.norm(self.mix(torch.cat([x, coarse], 1)))


@case()
def instance_norm_after_resize_and_concat():
    return Case(FusePyramid(), batches((2, 4, 6, 6), (3, 4, 4, 8)), tolerance=1e-3)


@case()
def instance_norm_double():
    return Case(trained(nn.InstanceNorm1d(4, affine=True)).double(), batches((2, 4, 6), (3, 4, 9), dtype=torch.double))


@case()
def instance_norm_half_big_values():
    return Case(nn.InstanceNorm2d(4), batches(*IMAGES, dtype=torch.half, std=400))


@case()
def instance_norm_half_input_float_weights():
    return Case(trained(nn.InstanceNorm2d(4, affine=True)), batches(*IMAGES, dtype=torch.half))


class Styled(nn.Module):
    """Per-sample gain and shift, applied by folding the batch into the channels."""

    def __init__(self):
        super().__init__()
        self.gain, self.shift = nn.Linear(3, 4), nn.Linear(3, 4)
        self.register_buffer("zeros", torch.zeros(4))
        self.register_buffer("ones", torch.ones(4))


class StyledByBatchNorm(Styled):
    def forward(self, x, style):
        n, c, h, w = x.shape
        gain, shift = self.gain(style).flatten(), self.shift(style).flatten()
        y = F.batch_norm(x.reshape(1, n * c, h, w), self.zeros.repeat(n), self.ones.repeat(n), gain, shift, True)
        return y.view(n, c, h, w)


def with_styles(*shapes):
    return [(x, torch.randn(len(x), 3)) for (x,) in batches(*shapes)]


@case()
def adain_by_batch_norm_static():
    return Case(StyledByBatchNorm(), with_styles(IMAGES[0]))


# Layer norm


def over_last_axis(x):
    return F.layer_norm(x, [x.size(-1)])


def over_all_but_batch(x):
    return F.layer_norm(x, x.shape[1:])


def layer_norm_and_statistics(x):
    return torch.native_layer_norm(x, [8], None, None, 1e-5)


@case()
def layer_norm_dynamic_last_axis():
    return Case(Apply(over_last_axis), batches((2, 5, 8), (3, 4, 6)))


@case("trace", "script")
def layer_norm_dynamic_shape_opset_13():
    return Case(Apply(over_all_but_batch), batches(*ANY_CHANNELS), export={"opset_version": 13})


@case()
def layer_norm_half_no_affine():
    return Case(nn.LayerNorm(8, elementwise_affine=False), batches(*TOKENS, dtype=torch.half))


@case()
def layer_norm_half_input_float_weights():
    return Case(trained(nn.LayerNorm(8)), batches(*TOKENS, dtype=torch.half))


@case("trace", "script")
def layer_norm_half_tiny_eps_opset_13():
    inputs = batches(TOKENS[0], dtype=torch.half)
    inputs[0][0][:, -1] = 0
    return Case(trained(nn.LayerNorm(8, eps=1e-12)).half(), inputs, export={"opset_version": 13})


@case()
def layer_norm_large_mean():
    return Case(nn.LayerNorm(64), batches((2, 64), (3, 64), mean=3000, std=1), tolerance=2e-3)


@case()
def layer_norm_constant_row():
    return Case(nn.LayerNorm(256), [(torch.full((2, 256), 1500.0),)])


@case()
def native_layer_norm_statistics_half():
    return Case(Apply(layer_norm_and_statistics), batches(*TOKENS, dtype=torch.half))


# Group norm


def two_channels_a_group(x):
    return F.group_norm(x, x.size(1) // 2)


def group_norm_and_statistics(x):
    n, c, h, w = x.shape
    return torch.native_group_norm(x, None, None, n, c, h * w, 2, 1e-5)


@case()
def group_norm_rank_2():
    return Case(trained(nn.GroupNorm(2, 8)), batches((3, 8), (5, 8)))


@case()
def group_norm_rank_3_after_list():
    return Case(AfterList(trained(nn.GroupNorm(1, 4))), batches((2, 4, 6), (3, 4, 9)))


@case("trace", "script")
def group_norm_groups_from_channels_dynamic():
    return Case(Apply(two_channels_a_group), batches(*ANY_CHANNELS))


@case()
def group_norm_double():
    return Case(trained(nn.GroupNorm(2, 4)).double(), batches(*IMAGES, dtype=torch.double))


@case()
def group_norm_large_mean():
    return Case(nn.GroupNorm(2, 4), batches((1, 4, 128, 128), mean=1000, std=1), tolerance=2e-3)


@case()
def group_norm_empty_batch():
    return Case(trained(nn.GroupNorm(2, 4)), batches((2, 4, 3, 3), (0, 4, 3, 3)))


@case("dynamo")
def group_norm_opset_21():
    return Case(trained(nn.GroupNorm(2, 4)), batches(*IMAGES), export={"opset_version": 21})


@case("dynamo")
def group_norm_opset_21_offset_input():
    inputs = batches((2, 4, 8, 8), mean=300, std=1)
    return Case(nn.GroupNorm(2, 4), inputs, tolerance=2e-3, export={"opset_version": 21})


@case()
def native_group_norm_statistics():
    return Case(Apply(group_norm_and_statistics), batches(*IMAGES))


# RMS norm


def rms_over_last_axis(x):
    return F.rms_norm(x, [x.size(-1)], eps=1e-6)


@case()
def rms_norm_module():
    return Case(trained(nn.RMSNorm(8)), batches(*TOKENS))


@case()
def rms_norm_dynamic_last_axis():
    return Case(Apply(rms_over_last_axis), batches((2, 5, 8), (3, 4, 6)))


@case("dynamo")
def rms_norm_opset_23_double_small_values():
    inputs = batches(*TOKENS, dtype=torch.double, mean=0, std=1e-4)
    return Case(nn.RMSNorm(8).double(), inputs, tolerance=1e-5, export={"opset_version": 23})


# Batch norm


@case()
def batch_norm_no_running_stats():
    return Case(trained(nn.BatchNorm2d(4, track_running_stats=False)), batches(*IMAGES))


@case()
def batch_norm_no_running_stats_after_conv():
    model = nn.Sequential(nn.Conv2d(4, 6, 1), nn.BatchNorm2d(6, track_running_stats=False), nn.ReLU())
    return Case(trained(model), batches(IMAGES[0]))


@case()
def batch_norm_train_mode():
    return Case(trained(nn.BatchNorm2d(4)), batches(*IMAGES), train=True)


@case()
def batch_norm_no_affine_after_upsample():
    model = nn.Sequential(nn.Upsample(scale_factor=2.0), nn.BatchNorm2d(4, affine=False))
    return Case(trained(model), batches(*IMAGES))


@case()
def batch_norm_no_affine_after_list():
    return Case(AfterList(trained(nn.BatchNorm2d(4, affine=False))), batches(*IMAGES))


@case()
def batch_norm_double():
    return Case(trained(nn.BatchNorm1d(4, affine=False)).double(), batches((3, 4), (5, 4), dtype=torch.double))


# Other normalizers


def standardize(x):
    return (x - x.mean(-1, keepdim=True)) / x.std(-1, keepdim=True)


def image_variance(x):
    return x.var(dim=[2, 3])


def overall_variance(x):
    return torch.var(x, dim=None, correction=1, keepdim=True)


@case()
def local_response_norm_dynamic():
    return Case(nn.LocalResponseNorm(3, alpha=0.5), batches(*IMAGES))


@case()
def std_half():
    return Case(Apply(standardize), batches(*TOKENS, dtype=torch.half))


@case()
def var_half_many_elements():
    return Case(Apply(image_variance), batches((1, 2, 8, 8), (1, 2, 260, 260), dtype=torch.half))


@case()
def var_all_axes_keepdim():
    return Case(Apply(overall_variance), batches(*TOKENS))


@case()
def std_half_after_list():
    return Case(AfterList(Apply(standardize)), batches(*TOKENS, dtype=torch.half))


@case()
def local_response_norm_after_list():
    return Case(AfterList(nn.LocalResponseNorm(3, alpha=0.5)), batches(*IMAGES))


@case("trace", "dynamo")
def weight_norm_conv():
    return Case(trained(nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 6, 3))), batches((2, 4, 6), (3, 4, 9)))


@case("trace", "dynamo")
def weight_norm_vector_weight():
    return Case(trained(nn.utils.parametrizations.weight_norm(nn.LayerNorm(8))), batches(*TOKENS))


@case("trace", "dynamo")
def spectral_norm_hook():
    return Case(nn.utils.spectral_norm(nn.Conv2d(4, 6, 3)), batches(*IMAGES), tolerance=1e-3)


@case("trace", "dynamo")
def spectral_norm_parametrization():
    return Case(nn.utils.parametrizations.spectral_norm(nn.Conv2d(4, 6, 3)), batches(*IMAGES))

"""The five failures that the project exists for, in the forms users meet them."""

from typing import Dict, List, Optional

import torch
import torch.nn.functional as F
from judge import Case, case
from torch import nn


def images(*shapes, dtype=torch.float32):
    return [((torch.randn(shape) * 2 + 1).to(dtype),) for shape in shapes]


def scrambled(model):
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.3)
    return model


class AddNoise(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.tensor([0.7]))

    def forward(self, x):
        n, _, h, w = x.shape
        return x + self.gain * torch.randn(n, 1, h, w, dtype=x.dtype, device=x.device)


class AddNoiseUnlessGiven(AddNoise):
    def forward(self, x, given: Optional[torch.Tensor] = None):
        if given is None:
            n, _, h, w = x.shape
            given = torch.randn(n, 1, h, w, dtype=x.dtype, device=x.device)
        return x + self.gain * given


@case()
def noise_injection_half():
    return Case(AddNoise().half(), images((2, 3, 4, 4), (3, 3, 2, 5), dtype=torch.half), random=True)


@case()
def noise_injection_half_static():
    return Case(AddNoise().half(), images((2, 3, 4, 4), dtype=torch.half), random=True)


@case()
def noise_injection_half_optional_argument():
    return Case(AddNoiseUnlessGiven().half(), images((2, 3, 4, 4), (3, 3, 2, 5), dtype=torch.half), random=True)


@case()
def noise_injection_float():
    return Case(AddNoise(), images((2, 3, 4, 4), (3, 3, 2, 5)), random=True)


class Latent(nn.Module):
    def __init__(self):
        super().__init__()
        self.centre, self.spread = nn.Linear(12, 6), nn.Linear(12, 6)


class LatentByNormal(Latent):
    def forward(self, x):
        sigma = self.spread(x).mul(0.5).exp_()
        draw = torch.normal(torch.zeros(sigma.size()), torch.ones(sigma.size()))
        return draw.mul(sigma).add_(self.centre(x))


class LatentByRandn(Latent):
    def forward(self, x):
        sigma = self.spread(x).mul(0.5).exp_()
        return torch.randn(sigma.size()).mul(sigma).add_(self.centre(x))


class LatentByEmpty(Latent):
    def forward(self, x):
        sigma = self.spread(x).mul(0.5).exp_()
        return torch.empty(sigma.size()).normal_().mul(sigma).add_(self.centre(x))


class LatentByFloatTensor(Latent):
    def forward(self, x):
        sigma = self.spread(x).mul(0.5).exp_()
        return torch.FloatTensor(sigma.size()).normal_().mul(sigma).add_(self.centre(x))


@case()
def vae_normal():
    return Case(LatentByNormal(), images((4, 12), (7, 12)), random=True)


@case()
def vae_randn():
    return Case(LatentByRandn(), images((4, 12), (7, 12)), random=True)


@case()
def vae_empty_normal_():
    return Case(LatentByEmpty(), images((4, 12), (7, 12)), random=True)


@case("trace", "dynamo")
def vae_float_tensor_normal_static():
    return Case(LatentByFloatTensor(), images((4, 12)), random=True)


@case("trace", "dynamo")
def vae_float_tensor_normal_dynamic():
    return Case(LatentByFloatTensor(), images((4, 12), (7, 12)), random=True)


def upsample_then_norm():
    return nn.Sequential(nn.Upsample(scale_factor=2.0, mode="bilinear", align_corners=True), nn.InstanceNorm2d(8))


@case()
def instance_norm_after_upsample_static():
    return Case(upsample_then_norm(), images((2, 8, 6, 6)))


@case()
def instance_norm_after_upsample_dynamic():
    return Case(upsample_then_norm(), images((2, 8, 6, 6), (3, 8, 5, 9)))


@case()
def instance_norm_after_reflection_pad():
    model = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(4, 6, 3), nn.InstanceNorm2d(6))
    return Case(model, images((2, 4, 6, 6), (3, 4, 5, 9)))


class BareInstanceNorm(nn.Module):
    def forward(self, x):
        return F.instance_norm(x)


@case()
def instance_norm_dynamic_channels():
    return Case(BareInstanceNorm(), images((2, 8, 6, 6), (3, 5, 4, 9)))


class NormOverUnpacked(nn.Module):
    def forward(self, x):
        _, c, h, w = x.shape
        return F.layer_norm(x, [c, h, w])


class NormOverSlice(nn.Module):
    def forward(self, x):
        return F.layer_norm(x, x.size()[1:])


@case()
def layer_norm_unpacked_shape_static():
    return Case(NormOverUnpacked(), images((2, 4, 6, 8)))


@case()
def layer_norm_unpacked_shape_dynamic():
    return Case(NormOverUnpacked(), images((2, 4, 6, 8), (3, 5, 7, 2)))


@case()
def layer_norm_sliced_shape_static():
    return Case(NormOverSlice(), images((2, 4, 6, 8)))


@case()
def layer_norm_sliced_shape_dynamic():
    return Case(NormOverSlice(), images((2, 4, 6, 8), (3, 5, 7, 2)))


class Pyramid(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList(nn.Conv2d(a, b, 3, 2, 1) for a, b in [(3, 4), (4, 8), (8, 12)])

    def forward(self, x):
        levels = []
        for depth, stage in enumerate(self.stages):
            x = stage(x)
            if depth > 0:
                levels.append(x)
        return levels[0], levels[1]


class NormAfterList(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.pyramid, self.norm = Pyramid(), norm

    def forward(self, x):
        return self.norm(self.pyramid(x)[0])


class NormAfterListWithTargets(NormAfterList):
    def forward(self, x, targets: Optional[List[Dict[str, torch.Tensor]]] = None):
        return self.norm(self.pyramid(x)[0])


class NormAfterListAndBranch(NormAfterList):
    def forward(self, x):
        fine, coarse = self.pyramid(x)
        y = self.norm(fine)
        if bool(x.mean() > 0):
            y = y + coarse.mean()
        return y


class ViewAfterList(NormAfterList):
    def forward(self, x):
        fine = self.pyramid(x)[0]
        return self.norm((fine + fine).view(2, 8, 4, 4))


@case()
def group_norm_after_list():
    return Case(scrambled(NormAfterList(nn.GroupNorm(2, 8))), images((2, 3, 16, 16), (3, 3, 20, 12)))


@case()
def group_norm_after_list_optional_argument():
    return Case(scrambled(NormAfterListWithTargets(nn.GroupNorm(1, 8))), images((2, 3, 16, 16)))


@case()
def group_norm_after_list_half():
    model = scrambled(NormAfterList(nn.GroupNorm(1, 8))).half()
    return Case(model, images((2, 3, 16, 16), (3, 3, 20, 12), dtype=torch.half), tolerance=3e-2)


@case()
def group_norm_after_list_no_affine():
    return Case(NormAfterList(nn.GroupNorm(4, 8, affine=False)), images((2, 3, 16, 16), (3, 3, 20, 12)))


@case()
def group_norm_after_list_and_view():
    return Case(scrambled(ViewAfterList(nn.GroupNorm(2, 8))), images((2, 3, 16, 16)))


@case("script")
def group_norm_after_list_keeps_branch():
    x = torch.randn(2, 3, 16, 16)
    return Case(scrambled(NormAfterListAndBranch(nn.GroupNorm(2, 8))), [(x + 1,), (x - 1,)])


@case()
def layer_norm_after_list():
    return Case(scrambled(NormAfterList(nn.LayerNorm([8, 4, 4]))), images((2, 3, 16, 16), (3, 3, 16, 16)))


@case()
def instance_norm_after_list():
    return Case(NormAfterList(nn.InstanceNorm2d(8)), images((2, 3, 16, 16), (3, 3, 20, 12)))

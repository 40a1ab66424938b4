"""Detectors as people write them for torch.jit.script: lists of levels, dicts, attention and one real branch."""

from typing import Dict, List, Optional

import torch
import torch.nn.functional as F
from judge import Case, case
from parts import standard_batches
from torch import Tensor, nn

TOKENS = (2, 5, 8), (3, 7, 8)


def pyramids():
    return [(torch.randn(n, 8, h, w), torch.randn(n, 8, h // 2, w // 2)) for n, h, w in ((2, 6, 6), (3, 8, 10))]


class NamedOutputs(nn.Module):
    def forward(self, x) -> Dict[str, Tensor]:
        return {"scores": x.softmax(1), "total": x.sum(1)}


@case("script")
def dict_of_outputs():
    return Case(NamedOutputs(), standard_batches((2, 3), (4, 3)))


class ListedTokens(nn.Module):
    def forward(self, x):
        listed: List[int] = [1, 4, 6]
        y = x.clone()
        for i in range(x.size(0)):
            if int(x[i]) in listed:
                y[i] = x[i] * 2
        return y


@case("script")
def membership_test_in_loop():
    return Case(ListedTokens(), [(torch.tensor([1, 2, 6]),), (torch.tensor([0, 4, 4, 5, 1]),)])


class LevelAreas(nn.Module):
    def forward(self, fine, coarse):
        shapes: List[List[int]] = []
        for level in [fine, coarse]:
            shapes.append([level.shape[2], level.shape[3]])
        total = fine.sum()
        for shape in shapes:
            total = total + torch.ones(shape[0], shape[1]).sum()
        return total


@case("script")
def list_of_spatial_shapes():
    return Case(LevelAreas(), pyramids())


class SampledLevels(nn.Module):
    def forward(self, fine, coarse):
        levels: List[Tensor] = []
        levels.append(fine)
        levels.append(coarse)
        queries = fine[:, :, 0, :4].transpose(1, 2)
        places = queries[..., :2].tanh().unsqueeze(2)
        for i in range(len(levels)):
            level = levels[i].reshape(queries.shape[0], 8, levels[i].shape[2], levels[i].shape[3])
            queries = queries + F.grid_sample(level, places, align_corners=False).squeeze(-1).transpose(1, 2)
        return queries


@case("script")
def rank_kept_through_level_loop():
    return Case(SampledLevels(), pyramids())


class SelfAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(8, 2)

    def forward(self, x):
        return self.attention(x, x, x, need_weights=False)[0]


@case("script")
def multihead_attention():
    return Case(SelfAttention(), standard_batches(*TOKENS))


@case("trace", "script")
def frozen_encoder_layer():
    """Without gradients, the layer takes PyTorch's fused path."""
    return Case(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).requires_grad_(False), standard_batches(*TOKENS))


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList([nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, 2, 1)])
        self.projections = nn.ModuleList([nn.Sequential(nn.Conv2d(8, 8, 1), nn.GroupNorm(2, 8)) for _ in range(2)])
        self.attention, self.norm = nn.MultiheadAttention(8, 2, batch_first=True), nn.LayerNorm(8)
        self.classes, self.boxes = nn.Linear(8, 3), nn.Linear(8, 4)

    def forward(self, x: Tensor, targets: Optional[List[Dict[str, Tensor]]] = None) -> Dict[str, Tensor]:
        is_bright = bool(x.mean() > 0.5)
        levels: List[Tensor] = []
        for stage in self.stages:
            x = stage(x).relu()
            levels.append(x)
        if is_bright:
            levels[0] = levels[0] + F.interpolate(levels[1], size=levels[0].shape[-2:])
        tokens: List[Tensor] = []
        shapes: List[List[int]] = []
        for i, project in enumerate(self.projections):
            level = project(levels[i])
            shapes.append([level.shape[2], level.shape[3]])
            tokens.append(level.flatten(2).permute(0, 2, 1))
        memory = self.norm(torch.cat(tokens, 1))
        best = self.classes(memory).max(-1).values.topk(4, dim=1).indices
        queries = memory.gather(1, best.unsqueeze(-1).repeat(1, 1, memory.shape[-1]))
        if targets is not None:
            queries = queries + torch.stack([target["boxes"].sum() for target in targets]).sum()
        queries = queries + self.attention(queries, queries, queries)[0]
        values = memory.split([shape[0] * shape[1] for shape in shapes], dim=1)
        places = self.boxes(queries)[..., :2].tanh().unsqueeze(2)
        for i, shape in enumerate(shapes):
            value = values[i].transpose(1, 2).reshape(memory.shape[0], 8, shape[0], shape[1])
            queries = queries + F.grid_sample(value, places, align_corners=False).squeeze(-1).transpose(1, 2)
        queries = self.norm(queries)
        return {"logits": self.classes(queries), "boxes": self.boxes(queries).sigmoid()}


@case("script")
def detector_with_a_branch():
    """The two inputs take different branches."""
    return Case(Detector(), [(torch.randn(2, 3, 16, 16),), (torch.randn(3, 3, 20, 24) + 1,)], tolerance=1e-3)

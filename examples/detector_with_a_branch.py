"""A detector with lists, a branch on its input and a GroupNorm: exported without scripting, and run on both sides."""

import warnings

import onnx
import torch
from torch import nn
from torch.nn import functional

import symbolics


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList([nn.Conv2d(3, 8, 3, 2, 1), nn.Conv2d(8, 8, 3, 2, 1)])
        self.for_dark_images = nn.Conv2d(8, 8, 3, padding=1)
        self.norm = nn.GroupNorm(2, 8)
        self.head = nn.Conv2d(8, 5, 1)

    def forward(self, image):
        levels = []
        features = image
        for stage in self.stages:
            features = stage(features).relu()
            levels.append(features)
        fine, coarse = levels
        if image.mean() < 0.25:
            fine = self.for_dark_images(fine) + functional.interpolate(coarse, scale_factor=2.0)
        return self.head(self.norm(fine))


def main():
    warnings.simplefilter("ignore")
    warnings.simplefilter("error", symbolics.ExportWarning)
    torch.manual_seed(0)
    model = Detector().eval()
    bright, dark = torch.rand(2, 3, 32, 32), torch.rand(3, 3, 32, 32) * 0.2
    routes = {
        "dynamo": {"dynamo": True, "verbose": False, "dynamic_shapes": ({0: "batch"},)},
        "trace": {"dynamo": False, "dynamic_axes": {"image": {0: "batch"}}},
    }
    for route, options in routes.items():
        path = f"detector_{route}.onnx"
        with symbolics.installed():
            torch.onnx.export(model, (bright,), path, input_names=["image"], **options)
        symbolics.verify(model, path, [(bright,), (dark,)]).assert_ok()
        branches = sum(node.op_type == "If" for node in onnx.load(path).graph.node)
        print(f"{path}: {branches} If node, and right for a bright and a dark image")


if __name__ == "__main__":
    main()

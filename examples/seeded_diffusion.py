"""One export of a diffusers denoising step. Each request brings a seed, and PyTorch replays it. Needs diffusers."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from diffusers import DDPMScheduler, UNet2DModel

import symbolics


class Step(torch.nn.Module):
    def __init__(self):
        super().__init__()
        blocks = {"down_block_types": ("DownBlock2D",) * 2, "up_block_types": ("UpBlock2D",) * 2}
        self.unet = UNet2DModel(block_out_channels=(8, 16), layers_per_block=1, norm_num_groups=4, **blocks)
        self.scheduler = DDPMScheduler()

    def forward(self, image):
        return self.scheduler.step(self.unet(image, 500).sample, 500, image).prev_sample  # this adds noise


model, image = Step().eval(), torch.randn(1, 3, 16, 16)
with tempfile.TemporaryDirectory() as folder:
    path = str(Path(folder, "step.onnx"))
    with symbolics.installed(noise="seed"):
        torch.onnx.export(model, (image,), path, input_names=["image"], opset_version=18, dynamo=False)
    session = onnxruntime.InferenceSession(path)

results = []
for seed in (1, 2):
    (result,) = session.run(None, {"image": image.numpy(), "noise_seed": np.array(seed, np.int64)})
    with symbolics.replay(seed), torch.no_grad():
        np.testing.assert_allclose(result, model(image), atol=1e-4)
    print(f"seed {seed}: the file equals PyTorch's replay")
    results.append(result)
print(f"the two seeds differ by up to {np.abs(results[0] - results[1]).max():.2f}")

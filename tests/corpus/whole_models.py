"""Whole library models, unmodified, from tiny configs with random weights, each judged by `verify(resize=True)`."""

import contextlib
import re
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

import symbolics

ROUTES = ("trace", "script", "dynamo")
MODELS = {}


@dataclass
class Subject:
    model: nn.Module
    args: tuple
    axes: list  # for each tensor in `args`, the names of its dynamic axes


class Through(nn.Module):
    """Tensors in and out, around a model whose own interface is richer."""

    def __init__(self, net, call):
        super().__init__()
        self.net, self.call = net, call

    def forward(self, x):
        return self.call(self.net, x)


class ThroughPair(Through):
    def forward(self, x, y):
        return self.call(self.net, x, y)


def model(name, *routes):
    """Only torchvision's models can be scripted."""
    return lambda build: MODELS.setdefault(name, (build, routes or ("trace", "dynamo")))[0]


def stirred(net):
    """Move gains off one and biases off zero, so that every layer shows in the output."""
    with torch.no_grad():
        for parameter in net.parameters():
            if parameter.min() == parameter.max():
                parameter.add_(torch.randn_like(parameter) * 0.1)
    return net


@model("VITS")
def vits():
    from transformers import VitsConfig, VitsModel

    config = VitsConfig(
        vocab_size=20, hidden_size=8, num_hidden_layers=1, ffn_dim=8, flow_size=8, spectrogram_bins=8,
        upsample_initial_channel=8, upsample_rates=[2, 2], upsample_kernel_sizes=[4, 4], resblock_kernel_sizes=[3],
        resblock_dilation_sizes=[[1, 3]], duration_predictor_num_flows=2, duration_predictor_filter_channels=8,
        depth_separable_num_layers=1, prior_encoder_num_flows=1, prior_encoder_num_wavenet_layers=1,
        posterior_encoder_num_wavenet_layers=1, initializer_range=0.2,
    )  # fmt: skip
    net = Through(stirred(VitsModel(config)), lambda net, ids: net(ids).waveform)
    return Subject(net, (torch.randint(1, 20, (2, 7)),), [{0: "batch", 1: "tokens"}])


@model("SpeechT5 with HiFi-GAN")
def speech_t5():
    from transformers import SpeechT5Config, SpeechT5ForTextToSpeech, SpeechT5HifiGan, SpeechT5HifiGanConfig

    config = SpeechT5Config(
        vocab_size=20, hidden_size=8, encoder_layers=1, decoder_layers=1, encoder_attention_heads=2,
        decoder_attention_heads=2, encoder_ffn_dim=8, decoder_ffn_dim=8, num_mel_bins=6, speech_decoder_prenet_units=8,
        speech_decoder_postnet_units=8, speech_decoder_postnet_layers=2, reduction_factor=2, initializer_range=0.2,
    )  # fmt: skip
    voice = SpeechT5HifiGanConfig(
        model_in_dim=6, upsample_initial_channel=8, upsample_rates=[2, 2], upsample_kernel_sizes=[4, 4],
        resblock_kernel_sizes=[3], resblock_dilation_sizes=[[1, 3]], initializer_range=0.3,
    )  # fmt: skip

    def speak(net, ids, frames):
        return net[1](net[0](ids, decoder_input_values=frames, use_cache=False).spectrogram)

    net = ThroughPair(stirred(nn.ModuleList([SpeechT5ForTextToSpeech(config), SpeechT5HifiGan(voice)])), speak)
    args = torch.randint(2, 20, (2, 7)), torch.randn(2, 5, 6)
    return Subject(net, args, [{0: "batch", 1: "tokens"}, {0: "batch", 1: "frames"}])


@model("EnCodec")
def encodec():
    from transformers import EncodecConfig, EncodecModel

    config = EncodecConfig(
        hidden_size=8,
        num_filters=2,
        upsampling_ratios=[4, 2],
        codebook_size=16,
        num_lstm_layers=1,
        target_bandwidths=[24.0],
    )
    net = stirred(EncodecModel(config))
    for layer in net.quantizer.layers:
        layer.codebook.embed.normal_(std=0.3)
    return Subject(
        Through(net, lambda net, x: net(x).audio_values), (torch.randn(2, 1, 100),), [{0: "batch", 2: "samples"}]
    )


def detection(net):
    def detect(net, x):
        found = net(x)
        return found.logits, found.pred_boxes

    return Subject(Through(stirred(net), detect), (torch.randn(2, 3, 64, 96),), [{0: "batch", 2: "height", 3: "width"}])


@model("Deformable DETR")
def deformable_detr():
    from transformers import DeformableDetrConfig, DeformableDetrForObjectDetection, ResNetConfig

    backbone = ResNetConfig(embedding_size=8, hidden_sizes=[8, 8, 8], depths=[1, 1, 1], out_indices=[2, 3])
    config = DeformableDetrConfig(
        backbone_config=backbone, d_model=32, encoder_layers=1, decoder_layers=2, encoder_attention_heads=2,
        decoder_attention_heads=2, encoder_ffn_dim=8, decoder_ffn_dim=8, num_queries=5, num_feature_levels=3,
        init_std=0.2,
    )  # fmt: skip
    return detection(DeformableDetrForObjectDetection(config))


@model("RT-DETR")
def rt_detr():
    from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

    backbone = RTDetrResNetConfig(embedding_size=8, hidden_sizes=[8, 8, 8, 8], depths=[1] * 4, out_indices=[2, 3, 4])
    config = RTDetrConfig(
        backbone_config=backbone, encoder_in_channels=[8, 8, 8], encoder_hidden_dim=16, encoder_ffn_dim=8,
        encoder_attention_heads=2, d_model=16, decoder_in_channels=[16] * 3, decoder_ffn_dim=8, decoder_layers=1,
        decoder_attention_heads=2, num_queries=5, initializer_range=0.2,
    )  # fmt: skip
    return detection(RTDetrForObjectDetection(config))


@model("UNet with a DDPM step")
def unet_step():
    from diffusers import DDPMScheduler, UNet2DModel

    blocks = {"down_block_types": ("DownBlock2D", "AttnDownBlock2D"), "up_block_types": ("AttnUpBlock2D", "UpBlock2D")}
    unet = UNet2DModel(block_out_channels=(8, 8), layers_per_block=1, norm_num_groups=2, attention_head_dim=4, **blocks)
    scheduler = DDPMScheduler()
    scheduler.set_timesteps(10)

    def step(net, x):
        timestep = scheduler.timesteps[3]
        return scheduler.step(net(x, timestep).sample, timestep, x).prev_sample

    return Subject(Through(stirred(unet), step), (torch.randn(2, 3, 8, 12),), [{0: "batch", 2: "height", 3: "width"}])


@model("Video VAE (LTX)")
def video_vae():
    from diffusers import AutoencoderKLLTXVideo

    net = AutoencoderKLLTXVideo(
        latent_channels=4, block_out_channels=(8, 8), decoder_block_out_channels=(8, 8), layers_per_block=(1, 1, 1),
        decoder_layers_per_block=(1, 1, 1), spatio_temporal_scaling=(True, False), patch_size=1,
        down_block_types=("LTXVideoDownBlock3D",) * 2, decoder_spatio_temporal_scaling=(True, False),
        decoder_inject_noise=(True, False, True), downsample_type=("conv",) * 2, upsample_residual=(False,) * 2,
        upsample_factor=(1, 1),
    )  # fmt: skip
    both = Through(stirred(net), lambda net, x: net(x, sample_posterior=True).sample)
    return Subject(both, (torch.randn(2, 3, 5, 8, 12),), [{0: "batch", 2: "frames", 3: "height", 4: "width"}])


def torchvision_detector(make):
    from torchvision.models.detection.backbone_utils import BackboneWithFPN
    from torchvision.ops.feature_pyramid_network import LastLevelP6P7

    stages = nn.Sequential(*(nn.Conv2d(before, 8, 3, stride, 1) for before, stride in ((3, 4), (8, 2), (8, 2), (8, 2))))
    backbone = BackboneWithFPN(stages, {"1": "0", "2": "1", "3": "2"}, [8] * 3, 32, LastLevelP6P7(32, 32))
    net = make(backbone, 3, min_size=64, max_size=96, score_thresh=0.01, detections_per_img=5, topk_candidates=20)
    with torch.no_grad():  # so that the scores lie apart
        for layer in (each for each in net.head.modules() if isinstance(each, nn.Conv2d)):
            layer.weight.mul_(6)
    axes = [{1: "height", 2: "width"}, {1: "other_height", 2: "other_width"}]
    return Subject(stirred(net), ([torch.rand(3, 40, 52), torch.rand(3, 70, 50)],), axes)


@model("RetinaNet", "trace", "script")
def retinanet():
    from torchvision.models.detection import RetinaNet

    return torchvision_detector(RetinaNet)


@model("FCOS", "trace", "script")
def fcos():
    from torchvision.models.detection import FCOS

    return torchvision_detector(FCOS)


@model("Swin", *ROUTES)
def swin():
    from torchvision.models import SwinTransformer

    net = SwinTransformer([2, 2], 8, [2, 2], [2, 2], [4, 4], num_classes=5)
    with torch.no_grad():
        for layer in (each for each in net.modules() if isinstance(each, nn.Linear)):
            layer.weight.mul_(10)
    return Subject(stirred(net), (torch.randn(2, 3, 20, 28),), [{0: "batch", 2: "height", 3: "width"}])


def export(subject, net, route, path):
    names = [f"in{position}" for position in range(len(subject.axes))]
    if route != "dynamo":
        torch.onnx.export(
            net, subject.args, path, dynamo=False, input_names=names, dynamic_axes=dict(zip(names, subject.axes))
        )
        return
    shapes = subject.axes if isinstance(subject.args[0], torch.Tensor) else [subject.axes]
    torch.onnx.export(
        net, subject.args, path, dynamo=True, verbose=False, input_names=names, dynamic_shapes=tuple(shapes)
    )


def outcome(name, route, installed=True):
    """One of right, error, warned and wrong, and the cause."""
    torch.manual_seed(0)
    subject = MODELS[name][0]()
    net = torch.jit.script(subject.model.eval()) if route == "script" else subject.model.eval()
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        path = str(Path(folder, "model.onnx"))
        try:
            with symbolics.installed() if installed else contextlib.nullcontext():
                export(subject, net, route, path)
        except Exception as error:
            while error.__cause__ is not None:
                error = error.__cause__
            return "error", first_sentence(f"{type(error).__name__}: {error}")
        messages = [str(each.message) for each in caught if each.category is symbolics.ExportWarning]
        result = symbolics.verify(net, path, subject.args, resize=True, runs=200)
    if result.ok:
        return "right", first_sentence(messages[0]) if messages else ""
    problem = result.error or next(f"{each.input}: {each.problem}" for each in result.checks if not each.ok)
    return ("warned", first_sentence(messages[0])) if messages else ("wrong", first_sentence(problem))


def first_sentence(text):
    text = re.sub(r"(/[\w.+-]+)+/(?=\w+\.py)", "", " ".join(text.split()))
    return re.split(r"\. |\[Caused|\(unhinted", text)[0][:160].strip()

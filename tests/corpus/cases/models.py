"""Models from third-party libraries, unmodified, built from tiny configs with random weights."""

import torch
from judge import Case, case
from torch import nn

UNSCRIPTED = ("trace", "dynamo")


def tensors(*shapes, dtype=torch.float32):
    return [(torch.randn(shape).to(dtype),) for shape in shapes]


def levels(channels):
    sizes = (2, 4, 4), (3, 3, 5)
    return [(torch.randn(n, channels, 2 * h, 2 * w), torch.randn(n, channels, h, w)) for n, h, w in sizes]


class Plain(nn.Module):
    """Hides a model's optional arguments; scriptable when the model is.

    Gains are moved off one and biases off zero, so that dropping either shows in the output.
    """

    def __init__(self, net):
        super().__init__()
        self.net = net
        with torch.no_grad():
            for parameter in net.parameters():
                if parameter.min() == parameter.max():
                    parameter.add_(torch.randn_like(parameter) * 0.2)

    def forward(self, x):
        return self.net(x)


class Through(Plain):
    """Tensors in and out, around a model whose own interface is richer; not scriptable."""

    def __init__(self, net, call):
        super().__init__(net)
        self.call = call

    def forward(self, x):
        return self.call(self.net, x)


class ThroughPair(Through):
    def forward(self, x, y):
        return self.call(self.net, x, y)


class OverLevels(Plain):
    def forward(self, fine, coarse):
        return self.net([fine, coarse])


class PerLevel(Plain):
    def forward(self, fine, coarse):
        maps = self.net([fine, coarse])
        return maps[0], maps[1]


# diffusers. Every draw goes through torch.randn(shape, generator=None), a separate overload.


def sample_latent(net, x):
    return net.encode(x).latent_dist.sample()


def autoencoder_kl():
    from diffusers import AutoencoderKL

    return Through(AutoencoderKL(block_out_channels=(8,), norm_num_groups=2, latent_channels=2), sample_latent)


@case(*UNSCRIPTED)
def diffusers_kl_sample_static():
    return Case(autoencoder_kl(), tensors((2, 3, 4, 4)), random=True, draws=300)


@case(*UNSCRIPTED)
def diffusers_kl_sample_half():
    inputs = tensors((2, 3, 8, 8), (3, 3, 4, 6), dtype=torch.half)
    return Case(autoencoder_kl().half(), inputs, random=True, draws=300)


@case(*UNSCRIPTED)
def diffusers_ltx_noise_injection_half():
    from diffusers.models.autoencoders.autoencoder_kl_ltx import LTXVideoResnetBlock3d

    inputs = tensors((2, 4, 3, 4, 4), (3, 4, 2, 3, 5), dtype=torch.half)
    return Case(Plain(LTXVideoResnetBlock3d(4, inject_noise=True)).half(), inputs, random=True, draws=300)


@case(*UNSCRIPTED)
def diffusers_longcat_layer_norm():
    from diffusers.models.transformers.transformer_longcat_audio_dit import (
        AudioDiTBlock,
    )

    net = AudioDiTBlock(
        dim=8, cond_dim=8, heads=2, dim_head=4, cross_attn=False, adaln_type="local", adaln_use_text_cond=False
    )
    inputs = [(torch.randn(n, length, 8), torch.randn(n, 8)) for n, length in ((2, 5), (3, 9))]
    return Case(ThroughPair(net, lambda net, x, time: net(x, time, None)), inputs)


# transformers


@case(*UNSCRIPTED)
def vits_duration_predictor():
    from transformers import VitsConfig
    from transformers.models.vits.modeling_vits import VitsStochasticDurationPredictor

    config = VitsConfig(hidden_size=8, duration_predictor_num_flows=2, depth_separable_num_layers=1)
    net = VitsStochasticDurationPredictor(config)
    model = Through(net, lambda net, x: net(x, torch.ones_like(x[:, :1]), reverse=True, noise_scale=0.8))
    return Case(model, tensors((2, 8, 6), (3, 8, 9)), random=True, draws=300)


@case(*UNSCRIPTED)
def upernet_pyramid_pooling():
    """The pooled sizes divide the example's feature map but not the second input's."""
    from transformers import (
        ConvNextConfig,
        UperNetConfig,
        UperNetForSemanticSegmentation,
    )

    backbone = ConvNextConfig(num_stages=2, hidden_sizes=[8, 8], depths=[1, 1], out_features=["stage1", "stage2"])
    config = UperNetConfig(
        backbone_config=backbone, hidden_size=8, use_auxiliary_head=False, pool_scales=[1, 3], initializer_range=0.2
    )
    model = Through(UperNetForSemanticSegmentation(config), lambda net, x: net(x).logits)
    return Case(model, tensors((2, 3, 48, 48), (3, 3, 64, 80)))


def patchtst(**options):
    from transformers import PatchTSTConfig, PatchTSTForPrediction

    sizes = {"context_length": 16, "patch_length": 4, "patch_stride": 4, "prediction_length": 3}
    widths = {"d_model": 8, "ffn_dim": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    return PatchTSTForPrediction(PatchTSTConfig(**sizes, **widths, **options))


def patchtst_samples(distribution):
    net = patchtst(loss="nll", distribution_output=distribution, num_parallel_samples=2)
    model = Through(net, lambda net, x: net.generate(x).sequences)
    return Case(model, tensors((2, 16, 1), (3, 16, 1)), random=True, draws=400)


@case(*UNSCRIPTED)
def patchtst_point_forecast():
    """As many channels as patch steps, so a misplaced unfold axis leaves the shape intact."""
    net = patchtst(num_input_channels=4, init_std=0.3)
    return Case(Through(net, lambda net, x: net(x).prediction_outputs), tensors((2, 16, 4), (3, 16, 4)))


@case(*UNSCRIPTED)
def patchtst_sample_normal():
    return patchtst_samples("normal")


@case(*UNSCRIPTED)
def patchtst_sample_student_t():
    return patchtst_samples("student_t")


@case(*UNSCRIPTED)
def gpt2_top_k_sample():
    from transformers import GPT2Config, GPT2LMHeadModel, TopKLogitsWarper

    def next_token(net, ids):
        scores = TopKLogitsWarper(5)(ids, net(ids, use_cache=False).logits[:, -1])
        return torch.multinomial(scores.softmax(-1), 1)

    config = GPT2Config(
        vocab_size=20, n_embd=8, n_layer=1, n_head=2, initializer_range=0.4, bos_token_id=0, eos_token_id=0
    )
    inputs = [(torch.randint(1, 20, shape),) for shape in ((2, 5), (3, 7))]
    return Case(Through(GPT2LMHeadModel(config), next_token), inputs, random=True, draws=400)


@case(*UNSCRIPTED)
def wav2vec2_group_norm_half():
    from transformers import Wav2Vec2Config, Wav2Vec2Model

    config = Wav2Vec2Config(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=(8, 8),
        conv_stride=(4, 2),
        conv_kernel=(8, 3),
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
    )
    model = Through(Wav2Vec2Model(config), lambda net, x: net(x).last_hidden_state)
    return Case(model.half(), tensors((2, 200), (3, 333), dtype=torch.half))


@case(*UNSCRIPTED)
def speecht5_prenet_dropout():
    """The prenet drops units at inference too, with one mask for the whole batch."""
    from transformers import SpeechT5Config
    from transformers.models.speecht5.modeling_speecht5 import (
        SpeechT5SpeechDecoderPrenet,
    )

    config = SpeechT5Config(hidden_size=8, num_mel_bins=6, speech_decoder_prenet_units=16, max_speech_positions=32)
    return Case(Plain(SpeechT5SpeechDecoderPrenet(config)), tensors((2, 4, 6), (3, 7, 6)), random=True, draws=400)


# MONAI


@case()
def monai_basic_unet_instance_norm():
    from monai.networks.nets import BasicUNet

    net = BasicUNet(2, features=(4,) * 6, norm="instance", upsample="nontrainable")
    return Case(Plain(net), tensors((2, 1, 64, 64), (3, 1, 80, 96)))


@case("script")
def monai_basic_unet_odd_sizes():
    """Odd sizes take a padding branch that only scripting keeps."""
    from monai.networks.nets import BasicUNet

    net = BasicUNet(2, features=(4,) * 6, norm=("group", {"num_groups": 2}))
    return Case(Plain(net), tensors((2, 1, 32, 32), (3, 1, 50, 70)))


@case()
def monai_retinanet_head_group_norm():
    from monai.apps.detection.networks.retinanet_network import (
        RetinaNetClassificationHead,
    )

    return Case(PerLevel(RetinaNetClassificationHead(16, 1, 2, spatial_dims=2)), levels(16))


@case()
def monai_dynunet():
    from monai.networks.nets import DynUNet

    net = DynUNet(3, 1, 2, kernel_size=[3, 3, 3], strides=[1, 2, 2], upsample_kernel_size=[2, 2], filters=[4, 4, 8])
    return Case(Plain(net), tensors((2, 1, 8, 8, 8), (3, 1, 8, 12, 16)))


@case()
def monai_var_autoencoder_training():
    """This model draws only in training mode."""
    from monai.networks.nets import VarAutoEncoder

    net = VarAutoEncoder(2, (1, 8, 8), 1, latent_size=3, channels=(4, 4), strides=(2, 2))
    return Case(Plain(net), tensors((2, 1, 8, 8), (3, 1, 8, 8)), random=True, train=True, draws=300)


# timm


def small_vit(**options):
    from timm.models.vision_transformer import VisionTransformer

    net = VisionTransformer(img_size=32, patch_size=8, embed_dim=16, depth=1, num_heads=2, num_classes=0, **options)
    nn.init.normal_(net.pos_embed)
    return net


@case(*UNSCRIPTED)
def timm_vit_resampled_positions():
    model = Through(small_vit(dynamic_img_size=True), lambda net, x: net.forward_features(x))
    return Case(model, tensors((2, 3, 48, 40), (3, 3, 24, 64)))


@case()
def timm_vit_rms_norm():
    return Case(Plain(small_vit(norm_layer="rmsnorm")), tensors((2, 3, 32, 32), (3, 3, 32, 32)))


@case()
def timm_convnext_drop_path():
    from timm.models.convnext import ConvNeXtBlock

    model = Plain(ConvNeXtBlock(4, ls_init_value=1.0, drop_path=0.4))
    return Case(model, tensors((2, 4, 4, 4), (3, 4, 3, 5)), random=True, train=True, draws=400)


@case()
def timm_mobilevitv2_block():
    from timm.models.mobilevit import MobileVitV2Block

    net = MobileVitV2Block(8, transformer_dim=8, transformer_depth=1, patch_size=2)
    return Case(Plain(net), tensors((2, 8, 4, 4), (3, 8, 4, 4)))


@case()
def timm_poolformer():
    from timm.layers import GroupNorm1
    from timm.models.metaformer import MetaFormer

    net = MetaFormer(depths=(1, 1), dims=(8, 16), num_classes=0, norm_layers=GroupNorm1)
    return Case(Plain(net), tensors((2, 3, 32, 32), (3, 3, 48, 64)))


# torchvision


@case()
def torchvision_fcos_head():
    from torchvision.models.detection.fcos import FCOSClassificationHead

    return Case(OverLevels(FCOSClassificationHead(64, 1, 3, num_convs=1)), levels(64))


# kornia

"""The normalization family. Each row is run on a shape other than the export example."""

import copy

import onnx.reference
import pytest
import torch
from harness import (
    DTYPES,
    TORCH,
    assert_close,
    check,
    eager,
    export,
    fixed_operators,
    model_of,
    needs_cpu_half,
    op_counts,
    require,
    runner,
    scrambled,
    tensors,
)
from torch import nn

import symbolics

IMAGES = (2, 4, 5, 6), (3, 4, 7, 3)
ANY_CHANNELS = (2, 4, 5, 6), (3, 8, 7, 3)
TOKENS = (2, 5, 8), (3, 4, 8)
needs_rms_norm = pytest.mark.skipif(TORCH < (2, 4), reason="this torch has no rms_norm")


class Each(nn.Module):
    """Several layers on one input, so that one export tests them all."""

    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        outputs = []
        for layer in self.layers:
            outputs.append(layer(x))
        return torch.stack(outputs)


def image_norms():
    return scrambled(
        Each(
            nn.InstanceNorm2d(4),
            nn.InstanceNorm2d(4, affine=True),
            nn.InstanceNorm2d(4, affine=True, track_running_stats=True),
            nn.GroupNorm(2, 4),
            nn.GroupNorm(1, 4, affine=False),
            nn.BatchNorm2d(4),
            nn.BatchNorm2d(4, affine=False),
            nn.BatchNorm2d(4, track_running_stats=False),
        )
    )


@pytest.mark.smoke
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("train", [False, True], ids=["eval", "train"])
@pytest.mark.slow_with(route="dynamo", dtype=torch.float32)
def test_layers(train, dtype, route):
    check(image_norms().to(dtype).train(train), tensors(*IMAGES, dtype=dtype), route)


@pytest.mark.smoke
@pytest.mark.parametrize("opset", [11, 13, 14])
@pytest.mark.parametrize("train", [False, True], ids=["eval", "train"])
def test_layers_at_old_opsets(train, opset, torchscript_route):
    check(image_norms().train(train), tensors(*IMAGES), torchscript_route, opset=opset)


@pytest.mark.skipif(TORCH < (2, 9), reason="this dynamo exporter writes opset 18 only")
@pytest.mark.parametrize("opset", [pytest.param(17, marks=pytest.mark.slow), 21, 23])
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.slow_with(dtype=torch.float32, opset=23)
def test_dynamo_opsets(opset, dtype):
    source = "self.norms(x), F.layer_norm(x, x.shape[1:]), F.rms_norm(x, x.shape[2:]), self.rms(x.transpose(1, 3))"
    model = scrambled(model_of(source, norms=image_norms(), rms=nn.RMSNorm(4))).to(dtype)
    check(model, tensors(*IMAGES, dtype=dtype), "dynamo", opset=opset)


@needs_cpu_half
def test_half_input_with_float_weights(route):
    model = model_of("self.norms(x), self.layer(x.transpose(1, 3))", norms=image_norms(), layer=nn.LayerNorm(4))
    check(scrambled(model), tensors(*IMAGES, dtype=torch.half), route)


@needs_cpu_half
def test_bfloat16(route):
    source = """
    y = x.to(torch.bfloat16)
    return (self.group(y).float(), self.instance(y).float(), self.batch(y).float(),
            F.layer_norm(y, y.shape[1:]).float(),
            F.batch_norm(y, None, None, training=True).float(),
            self.layer(x.transpose(1, 3).to(torch.bfloat16)).float())
    """
    layers = {"group": nn.GroupNorm(2, 4), "instance": nn.InstanceNorm2d(4, affine=True), "batch": nn.BatchNorm2d(4)}
    model = scrambled(model_of(source, **layers, layer=nn.LayerNorm(4))).to(torch.bfloat16)
    check(model, tensors(*IMAGES), route, tolerance=3e-2)


COMPUTED = """
c = x.size(1)
w, b = x[0, :, 0, 0], x[1, :, 0, 0]
return (F.instance_norm(x), F.instance_norm(x, weight=w), F.instance_norm(x, bias=b), F.instance_norm(x.flatten(2)),
        F.instance_norm(x[..., None], None, None, w, b), F.instance_norm(x, b, w.abs() + 1, use_input_stats=False),
        F.layer_norm(x, x.shape), F.layer_norm(x, x.size()[1:], x[0]), F.layer_norm(x, [x.size(-1)], None, x[0, 0, 0]),
        F.layer_norm(x, [x.size(2), x.size(3)], x[0, 0], x[0, 1]), F.group_norm(x, 2, w), F.group_norm(x, 1, None, b),
        F.group_norm(x[:, :, 0, 0], 1, w, b), F.group_norm(x[..., None], 2, w, b), F.batch_norm(x, b, w.abs() + 1),
        F.batch_norm(x, None, None, w, b, True))
"""


@pytest.mark.smoke
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.slow_with(route="dynamo", dtype=torch.float32)
def test_sizes_and_weights_known_only_at_run_time(dtype, route):
    check(COMPUTED, tensors(*ANY_CHANNELS, dtype=dtype), route, tolerance=1e-2 if dtype == torch.half else None)


@pytest.mark.smoke
def test_sizes_known_only_at_run_time_at_opset_11(torchscript_route):
    check(COMPUTED, tensors(*ANY_CHANNELS), torchscript_route, opset=11)


@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_group_count_known_only_at_run_time(dtype, route):
    check("F.group_norm(x, x.size(1) // 2, x[0, :, 0, 0])", tensors(*ANY_CHANNELS, dtype=dtype), route)


@pytest.mark.parametrize(
    ("layer", "shapes"),
    [
        (nn.InstanceNorm1d(4, affine=True), [(4, 6), (4, 9)]),
        (nn.InstanceNorm2d(4), [(4, 5, 6), (4, 7, 3)]),
        (nn.InstanceNorm3d(4, track_running_stats=True), [(4, 2, 5, 6), (4, 3, 7, 3)]),
    ],
    ids=["1d", "2d", "3d"],
)
def test_unbatched_instance_norm(layer, shapes, route):
    check(scrambled(layer), tensors(*shapes), route)


@pytest.mark.smoke
def test_running_statistics_on_a_static_shape(route):
    model, inputs = scrambled(nn.InstanceNorm2d(4, track_running_stats=True)), tensors(IMAGES[0], IMAGES[0])
    check(model, inputs, route)


@pytest.mark.parametrize("shapes", [[(2, 16, 32, 32)], [(2, 16, 32, 32), (3, 4, 5, 6)]], ids=["static", "dynamic"])
def test_layer_norm_stores_no_activation(shapes, route):
    proto = check("F.layer_norm(x, x.shape[1:])", tensors(*shapes), route, opset=17 if route != "dynamo" else 18)
    assert op_counts(proto)["LayerNormalization"] == 1 and proto.ByteSize() < 16 * 32 * 32


@needs_rms_norm
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_rms_norm(dtype, route):
    source = (
        "self.norm(x), F.rms_norm(x, x.shape[1:], eps=1e-3), F.rms_norm(x / 1000, [8]), "
        "F.rms_norm(x * 0, [8], eps=1e-12)"
    )
    check(scrambled(model_of(source, norm=nn.RMSNorm(8))).to(dtype), tensors(*TOKENS, dtype=dtype), route)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.slow_with(route="dynamo", dtype=torch.float32)
@pytest.mark.on_the_cpu
def test_native_forms_return_their_statistics(dtype, route):
    source = """
    n, c, h, w = x.shape
    y = x[0, :, 0, 0].contiguous()
    return (torch.native_layer_norm(x, [h, w], None, None, 1e-5),
            torch.native_group_norm(x, y, y, n, c, h * w, 2, 1e-5),
            torch.native_batch_norm(x, y, None, None, None, True, 0.1, 1e-5),
            torch.native_batch_norm(x, None, y, y, y.abs() + 1, False, 0.1, 1e-5))
    """
    check(source, tensors(*IMAGES, dtype=dtype), route, tolerance=1e-2 if dtype == torch.half else None)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
@pytest.mark.parametrize("train", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["eval", "train"])
def test_program_that_the_caller_decomposed(train, dtype):
    require("dynamo")
    model = model_of("self.norms(x), F.layer_norm(x, x.shape[2:])", norms=image_norms()).to(dtype).train(train)
    inputs = tensors(*IMAGES, dtype=dtype)
    dynamic = (dict.fromkeys([0, 2, 3], torch.export.Dim.DYNAMIC),)
    program = torch.export.export(copy.deepcopy(model), inputs[0], dynamic_shapes=dynamic).run_decompositions()
    with symbolics.installed():
        proto = torch.onnx.export(program, dynamo=True, verbose=False, input_names=["in0"]).model_proto
    assert_close(runner(proto)(*inputs[1]), eager(model, inputs[1]))


def test_batch_statistics_after_a_convolution_are_not_folded_away(route):
    source = (
        "F.batch_norm(self.conv(x), "
        "self.norm.running_mean, self.norm.running_var, self.norm.weight, self.norm.bias, True)"
    )
    check(scrambled(model_of(source, conv=nn.Conv2d(4, 4, 1), norm=nn.BatchNorm2d(4))), tensors(*IMAGES), route)


@needs_cpu_half
@pytest.mark.parametrize("opset", [15, 18])
def test_half_statistics_do_not_overflow(opset, route):
    """onnx.reference computes in float16 where ONNX Runtime's CPU provider quietly uses float32."""
    source = """
    return (F.instance_norm(x), F.group_norm(x, 2), F.layer_norm(x, x.shape[2:]), F.layer_norm(x, [64]),
            F.batch_norm(x, None, None, training=True), x.std([2, 3]), F.normalize(x, dim=3))
    """
    model, inputs = model_of(source), tensors((2, 4, 8, 64), (3, 4, 40, 64), dtype=torch.half, std=400)
    evaluator = onnx.reference.ReferenceEvaluator(
        export(model, inputs, route, opset=18 if route == "dynamo" else opset)
    )
    assert_close(evaluator.run(None, {"in0": inputs[1][0].numpy()}), eager(model, inputs[1]))


def exact(model, args):
    return [each.float() for each in eager(copy.deepcopy(model).double(), [each.double() for each in args])]


@pytest.mark.parametrize("target", ["portable", "cpu"])
def test_large_mean_and_constant_rows(target, route):
    source = (
        "self.norm(x), F.instance_norm(x), F.layer_norm(x, x.shape[1:]), F.batch_norm(x, None, None, training=True)"
    )
    model = scrambled(model_of(source, norm=nn.GroupNorm(2, 4)))
    inputs = [*tensors((2, 4, 8, 8), (3, 4, 64, 48), mean=1000, std=1), (torch.full((2, 4, 16, 16), 1536.0),)]
    run = runner(export(model, inputs, route, target=target))
    assert_close(run(*inputs[1]), exact(model, inputs[1]), 2e-3)
    # Scaling by 1 / sqrt(eps) before subtracting the mean, as eager does too, rounds at 2^-5.
    assert_close(run(*inputs[2]), exact(model, inputs[2]), 2**-5)


@pytest.mark.parametrize("target", ["portable", "cpu"])
@pytest.mark.parametrize(
    "shapes",
    [[(2, 4), (0, 4)], [(2, 4, 3), (0, 4, 5)], [(2, 4, 3, 3), (0, 4, 5, 2)], [(2, 4, 3, 3, 3), (0, 4, 5, 2, 4)]],
    ids=["rank2", "rank3", "rank4", "rank5"],
)
def test_empty_batch(shapes, target, route):
    source = "self.group(x), F.layer_norm(x, x.shape[1:]), F.batch_norm(x, self.mean, self.mean + 1)"
    model = scrambled(model_of(source, group=nn.GroupNorm(1, 4), mean=torch.rand(4)))
    check(model, tensors(*shapes), route, target=target)


def test_one_element_groups(route):
    model = scrambled(model_of("self.group(x), self.layer(x)", group=nn.GroupNorm(4, 4), layer=nn.LayerNorm(1)))
    check(model, tensors((2, 4, 1), (3, 4, 1), std=0.1), route)


@pytest.mark.parametrize(
    "shapes",
    [[(1, 8, 192, 192)], [(2, 8, 160, 128)], [(2, 8, 6, 6), (1, 8, 64, 50), (3, 8, 9, 9)], [(2, 8, 30), (3, 8, 7)]],
    ids=["one", "batch", "dynamic", "small"],
)
def test_group_norm_for_the_cpu_target(shapes, route):
    model, inputs = scrambled(nn.GroupNorm(4, 8)), tensors(*shapes, mean=0.3)
    run = runner(export(model, inputs, route, target="cpu"))
    for (x,) in inputs:
        x[:, 2:4] += 40  # one group needs the second look
        assert_close(run(x), exact(model, (x,)))


@pytest.mark.skipif(TORCH < (2, 1), reason="no weight_norm parametrization")
def test_weight_norm_and_spectral_norm(exporter_route):
    wrap = nn.utils.parametrizations
    layers = [
        wrap.weight_norm(nn.LayerNorm(8)),
        wrap.weight_norm(nn.Linear(8, 8), dim=1),
        wrap.spectral_norm(nn.Linear(8, 8)),
    ]
    model = Each(*map(scrambled, layers[:2]), layers[2]).eval()
    check(model, tensors(*TOKENS), exporter_route)


def test_the_new_running_statistics():
    name = "_native_batch_norm_legit_functional"
    source = f"torch.ops.aten.{name}(x, None, None, x[0, :, 0], x[1, :, 0].abs(), True, 0.3, 1e-5)"
    require("dynamo")
    assert name in fixed_operators(source, tensors((2, 3, 2), (3, 3, 4)), "dynamo")


@pytest.mark.parametrize(("source", "target"), [("F.layer_norm(x, x.shape[1:])", "portable"), ("self.norm(x)", "cpu")])
def test_a_long_sum_with_a_large_mean_is_corrected(source, target):
    model, inputs = (
        model_of(source, norm=nn.GroupNorm(1, 2)),
        tensors((1, 2, 8, 8), (1, 2, 1024, 1024), mean=1000.3, std=1),
    )
    run = runner(export(model, inputs, "trace", opset=13, target=target))
    assert_close(run(*inputs[1]), exact(model, inputs[1]))

"""Operators beside the norms. Each row is a forward body and the shapes that one file must serve."""

import pytest
import torch
from harness import (
    ROUTES,
    TORCH,
    assert_close,
    check,
    eager,
    export,
    export_as_is,
    fixed_operators,
    model_of,
    needs_a_recent_torch,
    op_counts,
    require,
    runner,
    tensors,
)

import symbolics

IMAGES = (2, 4, 6, 6), (3, 4, 7, 10), (2, 4, 13, 5)
SEQUENCES = (2, 4, 12), (3, 4, 17), (2, 4, 10)
VOLUMES = (2, 2, 4, 6, 6), (3, 2, 7, 5, 9)
TORCHSCRIPT, UNSCRIPTED = ("trace", "script"), ("trace", "dynamo")

ROWS = {
    "adaptive_avg": ("F.adaptive_avg_pool2d(x, [3, 3]), F.adaptive_avg_pool2d(x, [9, 1])", IMAGES, ROUTES),
    "adaptive_avg_static": ("F.adaptive_avg_pool2d(x, [4, 5]), F.adaptive_avg_pool2d(x, [3, 2])", IMAGES[:1], ROUTES),
    "adaptive_avg_1d": ("F.adaptive_avg_pool1d(x, [5])", SEQUENCES, ROUTES),
    "adaptive_avg_3d": ("F.adaptive_avg_pool3d(x, [2, 3, 4])", VOLUMES, ROUTES),
    "adaptive_avg_computed": ("F.adaptive_avg_pool2d(x, [x.size(2) // 2, x.size(3) - 1])", IMAGES, ROUTES),
    "adaptive_1d_computed": (
        "F.adaptive_avg_pool1d(x, [x.size(2) // 2]), F.adaptive_max_pool1d(x, [x.size(2) // 3])",
        SEQUENCES,
        ROUTES,
    ),
    "adaptive_max_computed": (
        """
        half = x.size(2) // 2
        return F.adaptive_max_pool2d_with_indices(x, [half, 3]), F.adaptive_max_pool3d(x, [2, half, 3])
        """,
        IMAGES,
        ROUTES,
    ),
    "area_1d": (
        "F.interpolate(x, scale_factor=0.5, mode='area'), F.interpolate(x, size=[x.size(2) // 3], mode='area')",
        SEQUENCES,
        ROUTES,
    ),
    "adaptive_avg_like": ("F.adaptive_avg_pool2d(x, x[:, :, ::2, 1:].shape[2:])", IMAGES, ROUTES),
    "adaptive_unbatched": (
        "F.adaptive_avg_pool2d(x, [1, 1]), F.adaptive_avg_pool2d(x, [2, 5]), F.adaptive_max_pool2d(x, [1, 1])",
        SEQUENCES,
        ROUTES,
    ),
    "adaptive_double": (
        "F.adaptive_avg_pool2d(x.double(), [3, 2]), F.adaptive_max_pool2d(x.double(), [3, 2])",
        IMAGES,
        ROUTES,
    ),
    "adaptive_keeps_infinity_local": ("F.adaptive_avg_pool1d(x.masked_fill(x > 3, math.inf), [5])", SEQUENCES, ROUTES),
    "adaptive_max": ("F.adaptive_max_pool2d(x, [3, 4]), F.adaptive_max_pool2d(x, [1, 1])", IMAGES, ROUTES),
    "adaptive_max_1d_3d": ("F.adaptive_max_pool3d(x, [2, 3, 4]), F.adaptive_max_pool1d(x[0, 0], [4])", VOLUMES, ROUTES),
    "adaptive_max_indices": (
        "F.adaptive_max_pool2d_with_indices(x.floor(), [3, 4]), F.adaptive_max_pool1d_with_indices(x[0], [1])",
        IMAGES,
        ROUTES,
    ),
    "adaptive_max_indices_static": ("F.adaptive_max_pool2d_with_indices(x, [3, 2])", IMAGES[:1], ROUTES),
    "area": ("F.interpolate(x, size=[3, 4], mode='area')", IMAGES, ROUTES),
    "area_by_factor": ("F.interpolate(x, scale_factor=0.5, mode='area')", IMAGES, ROUTES),
    "resize_to_size_list": (
        """
        small, size = x[:, :, ::2, ::3], x.shape[2:]
        return (F.interpolate(small, size=size), F.interpolate(small, size=size, mode='bicubic'),
                F.interpolate(small, size=size, mode='bilinear', align_corners=True))
        """,
        IMAGES,
        TORCHSCRIPT,
    ),
    "antialias": (
        """
        return (F.interpolate(x, size=[4, 3], mode='bilinear', antialias=True),
                F.interpolate(x, size=[3, 11], mode='bicubic', antialias=True))
        """,
        IMAGES,
        ROUTES,
    ),
    "antialias_by_factor": (
        """
        return (F.interpolate(x, scale_factor=0.6, mode='bicubic', antialias=True),
                F.interpolate(x, size=[4, 3], mode='bilinear', antialias=True, align_corners=True))
        """,
        IMAGES,
        ROUTES,
    ),
    "pool_whole": ("F.avg_pool2d(x, x.shape[2:]), F.max_pool2d(x, [x.size(2), x.size(3)])", IMAGES, ROUTES),
    "pool_from_size": (
        """
        k = [x.size(2) // 2, 3]
        return (F.avg_pool2d(x, k, [2, 2], [1, 1], True), F.avg_pool2d(x, k, [2, 1], [1, 0], True, False),
                F.max_pool2d(x, k, [2, 2], [1, 1], [2, 1], True), F.max_pool2d_with_indices(x, k))
        """,
        IMAGES,
        ROUTES,
    ),
    "pool_1d_from_size": ("F.avg_pool1d(x, x.size(2) // 3, 2)", SEQUENCES, ROUTES),
    "pool_1d_whole": ("F.max_pool1d(x, x.size(2)), F.avg_pool1d(x, x.shape[-1], x.shape[-1])", SEQUENCES, ROUTES),
    "pool_square_from_size": ("F.avg_pool2d(x, x.size(3))", [(2, 4, 6, 6), (3, 4, 9, 4)], ROUTES),
    "pool_unbatched": (
        "F.avg_pool3d(x, [1, 2, 3]), F.max_pool2d(x[0], [2, 2]), F.max_pool1d(x[0, 0], [2])",
        IMAGES,
        TORCHSCRIPT,
    ),
    "pool_divisor": ("F.avg_pool2d(x, [2, 2], divisor_override=3), F.avg_pool2d(x.double(), [3, 2])", IMAGES, ROUTES),
    "conv_computed_kernel": ("F.conv2d(x, x[:2, :, 2:, 3:], x[:2, 0, 0, 0]) / 9", IMAGES, ROUTES),
    "conv_computed_padding": ("F.conv1d(x, x[:2, :, 7:], padding=[(x.size(2) - 7) // 2]) / 9", SEQUENCES, TORCHSCRIPT),
    "conv_same": ("F.conv2d(x, x[:2, :, 2:, 3:], padding='same') / 9", IMAGES, TORCHSCRIPT),
    "conv_transposed_computed": (
        "F.conv_transpose2d(x, x[:2, :, 3:, 3:].transpose(0, 1), stride=[2, 1])",
        IMAGES,
        ROUTES,
    ),
    "conv_per_sample": (
        """
        n, c, h, w = x.shape
        kernels = torch.stack([x[:, :, :3, :2], x[:, :, 1:4, 1:3]], 1).reshape(n * 2, c, 3, 2)
        flat = x.reshape(1, n * c, h, w)
        return F.conv2d(flat, kernels, kernels.mean([1, 2, 3]), [2, 1], [1, 2], [1, 2], n).view(n, -1)
        """,
        IMAGES,
        ROUTES,
    ),
    "conv_per_sample_transposed": (
        """
        n, c, h, w = x.shape
        kernels = torch.stack([x[:, :, :3, :3], x[:, :, 1:4, 1:4]], 2).reshape(n * c, 2, 3, 3)
        return F.conv_transpose2d(x.reshape(1, n * c, h, w), kernels, None, [2, 2], [1, 0], [1, 0], n).view(n, -1)
        """,
        IMAGES,
        ROUTES,
    ),
    "conv_depthwise_correlation": (
        """
        n, c, h, w = x.shape
        return F.conv2d(x.reshape(1, n * c, h, w), x[:, :, 2:, 3:].reshape(n * c, 1, h - 2, w - 3), groups=n * c) / 9
        """,
        IMAGES,
        ROUTES,
    ),
    "unfold": ("x.unfold(2, 4, 2), x.unfold(-1, 3, 3), x.unfold(-2, 2, 1), x.unfold(0, 2, 1)", SEQUENCES, ROUTES),
    "unfold_negative_static": ("x.unfold(-2, 2, 2), x.unfold(-1, 5, 1), x.unfold(-3, 1, 1)", SEQUENCES[:1], ROUTES),
    "unfold_patches": ("x.unfold(2, 2, 2).unfold(3, 3, 1).flatten(2, 3).transpose(1, 2)", IMAGES, ROUTES),
    "unfold_computed": ("x.unfold(2, x.size(2) // 2, x.size(0))", SEQUENCES, ROUTES),
    "repeat_scalar": (
        "x.repeat_interleave(2), x.repeat_interleave(3, -1), x.repeat_interleave(2, 0)",
        SEQUENCES,
        ROUTES,
    ),
    "repeat_computed": (
        "x.repeat_interleave(x.size(2), 0), x.repeat_interleave(x.size(0), -1), x.repeat_interleave(x.size(0))",
        SEQUENCES,
        ROUTES,
    ),
    "repeat_each": ("x.repeat_interleave((x[0, 0] > 0).long() + (x[0, 1] > 2).long(), -1)", SEQUENCES, ROUTES),
    "repeat_each_first": ("x.repeat_interleave((x[:, 0, 0] > 0).long() + 1, 0)", SEQUENCES, ROUTES),
    "repeat_each_flat": ("x.repeat_interleave((x.flatten() > 0).long())", SEQUENCES, ROUTES),
    "repeat_positions": ("torch.repeat_interleave((x[0, 0] > 0).long() * 2)", SEQUENCES, ROUTES),
    "chunk": ("a, b, c = x.chunk(3, -1)\nd, e = x.chunk(2)\nreturn a, b, c, d, e", SEQUENCES, ROUTES),
    "split_ragged": ("a, b = x.split(9, 2)\nreturn a, b", SEQUENCES, TORCHSCRIPT),
    "split_computed": ("a, b = x.split((x.size(2) + 1) // 2, 2)\nreturn a, b", SEQUENCES, ROUTES),
    "tensor_split": (
        "a, b, c = x.tensor_split(3, 2)\nd, e = x.tensor_split(2, -3)\nreturn a, b, c, d, e",
        SEQUENCES,
        ROUTES,
    ),
    "tensor_split_at": ("a, b, c = x.tensor_split([2, x.size(2) - 3], 2)\nreturn a, b, c", SEQUENCES, ROUTES),
    "unflatten": (
        "x.unflatten(1, [2, 2]).transpose(1, 2), x.unflatten(-1, [1, -1]).transpose(0, 3), "
        "x.unflatten(0, [x.size(0), 1])",
        SEQUENCES,
        ROUTES,
    ),
    "pixel_shuffle": ("F.pixel_shuffle(x, 2), F.pixel_shuffle(x[0], 2), F.pixel_shuffle(x[None], 2)", IMAGES, ROUTES),
    "pixel_unshuffle": (
        "F.pixel_unshuffle(x, 2), F.pixel_unshuffle(x[0], 2), F.pixel_unshuffle(x[None], 2)",
        [(2, 3, 4, 6), (3, 3, 8, 4)],
        ROUTES,
    ),
    "movedim": ("x.movedim(-1, 1), x.movedim(1, -1), x.movedim([-1, 0], [0, -2]), x.movedim(2, -1)", IMAGES, ROUTES),
    "diff": ("x.diff(), x.diff(2, 1), x.diff(1, -1, x[:, :, :1], x[:, :, :2]), (x > 0).diff()", SEQUENCES, ROUTES),
    "cumsum": (
        "(x > 0).cumsum(-1), x.int().cumsum(1), (x > 0).cumsum(0, dtype=torch.float32), x.cumsum(1, dtype=torch.int32)",
        SEQUENCES,
        ROUTES,
    ),
    "squeeze_kept": ("x.squeeze(2).transpose(0, 2), x.squeeze(1)", SEQUENCES, UNSCRIPTED),
    "squeeze_dropped": ("x.reshape(x.size(0), -1, 4 * x.size(2)).squeeze(1).transpose(0, 1)", SEQUENCES, UNSCRIPTED),
    "squeeze_several": ("x[:, :1].squeeze([1, -1]), x.sum([0, 2], True).squeeze([0, 2])", SEQUENCES, ROUTES),
    "squeeze_either_way": ("x.squeeze(0).reshape(-1), x.squeeze(-3).sum(0)", [(2, 4, 3), (1, 4, 5)], ["script"]),
    "floor_division": ("x[:, :, : -(-x.size(2) // 5)], x.floor() + x.ceil()", SEQUENCES, ROUTES),
    "pad": (
        """
        return (F.pad(x, [1, 2, -1, 3], value=1.5), F.pad(x, [1, 2, 2, 0], mode='reflect'),
                F.pad(x, [0, 2, 1, 1], mode='replicate'), F.pad(x, [1, 2, 2, 1], mode='circular'),
                F.pad(x > 0, [1, 0]), F.pad(x.long(), [1, 0], value=3.0))
        """,
        IMAGES,
        ROUTES,
    ),
    "pad_computed": (
        "F.instance_norm(F.pad(x, [0, (4 - x.size(3) % 4) % 4, x.size(2) // 3, 0], mode='replicate'))",
        IMAGES,
        TORCHSCRIPT,
    ),
}
CASES = [pytest.param(name, route, id=f"{name}-{route}") for name, (_, _, routes) in ROWS.items() for route in routes]


def check_row(name, route, opset=None, pick=slice(None)):
    require(route)
    if route == "trace" and TORCH < (2, 10) and name in ("pool_1d_whole", "pool_1d_from_size", "pool_square_from_size"):
        pytest.skip("this tracer refuses a size as a window")
    if route == "dynamo" and TORCH < (2, 8) and name in ("area_by_factor", "area_1d", "chunk", "tensor_split"):
        pytest.skip("a documented limit of this exporter")
    if name == "squeeze_several" and TORCH < (2, 0):
        pytest.skip("this torch squeezes one axis at a time")
    source, shapes, _ = ROWS[name]
    check(source, tensors(*shapes[pick]), route, opset=opset)


@pytest.mark.parametrize(("name", "route"), CASES)
def test_matches_eager(name, route):
    check_row(name, route)


@pytest.mark.smoke
@pytest.mark.parametrize("name", [name for name, (_, _, routes) in ROWS.items() if "trace" in routes])
def test_matches_eager_at_opset_11(name):
    check_row(name, "trace", opset=11)


@pytest.mark.parametrize(("name", "route"), [case for case in CASES if case.values[1] != "dynamo"])
def test_static_sizes_survive_the_constant_folder(name, route):
    check_row(name, route, pick=slice(-1, None))


def test_computed_stride_with_a_stored_bias(route):
    source = "F.conv2d(x, x[:1, :, :2, :2].expand(3, -1, -1, -1), self.bias, [x.size(0), 1]) / 9"
    check(model_of(source, bias=torch.nn.Parameter(torch.randn(3))), tensors(*IMAGES), route)


@pytest.mark.parametrize(
    "layer",
    [
        torch.nn.Conv2d(4, 6, 3, stride=2, padding=1),
        torch.nn.Conv2d(4, 4, (2, 3), padding="same", dilation=2, groups=4, bias=False),
        torch.nn.ConvTranspose2d(4, 2, 3, stride=2, output_padding=1, groups=2),
        torch.nn.Sequential(torch.nn.Flatten(2), torch.nn.Conv1d(4, 2, 5, padding=2, padding_mode="reflect")),
        torch.nn.Conv3d(1, 2, 2),
    ],
    ids=["strided", "depthwise", "transposed", "sequence", "volume"],
)
def test_a_float64_convolution_is_a_product(layer, route):
    source = "self.layer(x.unsqueeze(1))" if isinstance(layer, torch.nn.Conv3d) else "self.layer(x)"
    proto = check(model_of(source, layer=layer.double()), tensors(*IMAGES, dtype=torch.float64), route)
    assert op_counts(proto)["MatMul"] == 1


def test_adaptive_pooling_to_a_size_from_another_input(route):
    model = model_of("F.adaptive_avg_pool2d(x, y.shape[2:])", "x, y")
    shapes = [((2, 3, 8, 8), (2, 1, 4, 2)), ((2, 3, 9, 14), (2, 1, 5, 3)), ((2, 3, 3, 4), (2, 1, 7, 9))]
    check(model, [(torch.randn(a), torch.randn(b)) for a, b in shapes], route)


def test_adaptive_pooling_does_not_unroll_its_windows():
    few, many = (export(torch.nn.AdaptiveAvgPool2d(size).eval(), tensors(*IMAGES), "trace") for size in (3, 90))
    assert len(many.graph.node) == len(few.graph.node)


def test_traced_per_sample_kernels_from_a_batch_of_one():
    check(ROWS["conv_per_sample"][0], tensors((1, 4, 6, 6), (3, 4, 7, 10)), "trace")


def test_traced_transposed_per_sample_kernels_from_a_batch_of_one():
    check(ROWS["conv_per_sample_transposed"][0], tensors((1, 4, 6, 6), (3, 4, 7, 10)), "trace")


@pytest.mark.smoke
def test_sizes_stay_symbolic_with_the_table_alone():
    require("dynamo")
    model, inputs = model_of(ROWS["pool_from_size"][0]), tensors(*IMAGES)
    table = symbolics.translation_table()
    run = runner(export_as_is(model, inputs, "dynamo", custom_translation_table=table))
    assert_close(run(*inputs[1]), eager(model, inputs[1]))
    without_table = export_as_is(model_of("F.avg_pool2d(x, [x.size(2) // 2, 1])"), inputs, "dynamo")
    assert op_counts(without_table)["AveragePool"] == 1


@pytest.mark.smoke
def test_the_exported_program_still_runs_and_others_are_stocks():
    require("dynamo")
    model, inputs = model_of("F.avg_pool1d(x, x.size(2) // 3), x.unfold(2, x.size(2) // 2, 2)"), tensors(*SEQUENCES)
    shapes = {"dynamic_shapes": ({2: torch.export.Dim.AUTO},)}
    with symbolics.installed():
        for_onnx = torch.onnx.export(model, inputs[0], dynamo=True, verbose=False, **shapes).exported_program
        assert "symbolics" not in str(torch.export.export(model, inputs[0], strict=False, **shapes).graph)
    torch.testing.assert_close(for_onnx.module()(*inputs[2]), model(*inputs[2]))


@pytest.mark.parametrize("opset", [None, 11])
def test_a_convolution_grouped_by_the_batch_is_a_scan_of_plain_ones(opset, exporter_route):
    if opset and exporter_route == "dynamo":
        pytest.skip("dynamo has no such opset")
    source = """
        n, kernels = x.size(0), x[:, :, None, :3, :3] * x[:, None, :, :3, :3].cos()
        flat, kernels = x.reshape(1, n * 2, 6, 7), kernels.reshape(n * 2, 2, 3, 3)
        first = F.conv2d(flat, kernels, kernels.mean((1, 2, 3)), padding=1, groups=n)
        return first, F.conv_transpose2d(torch.cat([flat, -flat]), kernels, stride=2, groups=n)
    """
    proto = check(source, tensors((2, 2, 6, 7), (3, 2, 6, 7), (1, 2, 6, 7)), exporter_route, opset=opset)
    assert op_counts(proto)["Scan"] == 2 and not op_counts(proto)["MatMul"]


@pytest.mark.parametrize("axes", [[0, -1], {0: "batch", -1: "time"}], ids=["list", "dict"])
@pytest.mark.parametrize("source", ["x.flip(-1) * x.size(-1)", "x.cumsum(-1) if x.size(-1) > 4 else -x"])
def test_a_dynamic_axis_may_be_counted_from_the_end(source, axes, route):
    model = model_of(source)
    example, *others = tensors((2, 3, 5), (4, 3, 7), (1, 3, 2))
    run = runner(export(model, [example], route, dynamic_axes={"in0": axes}))
    for args in others:
        assert_close(run(*args), eager(model, args))


@pytest.mark.parametrize(
    "call",
    [
        "torch.einsum('...nd,...de->...ne', [x, x[0].t()])",
        "torch.einsum('...nd, ...de', [x[None], x.transpose(1, 2)])",
        "torch.einsum('n...,n...->...', [x.transpose(0, 1), x[0]])",
        "torch.einsum('...d->d', [x])",
        "torch.einsum('bNd,bad', [x, x[:, :2]])",
    ],
)
def test_an_equation_that_onnx_rejects_is_written_out(call, route):
    assert "einsum" in fixed_operators(call, tensors((2, 3, 4), (3, 5, 4)), route)


@pytest.mark.parametrize(
    "call",
    [
        "torch.einsum('bnd,bnd->bnd', [x.sum([0, 1], True), x])",
        "torch.einsum('bnd,dd->bnd', [x.sum(2, True), torch.eye(4) + 1])",
        "torch.einsum('...d,...d->...', [x.sum(1, True), x])",
        "torch.einsum('nd,bnd->bdn', [x.sum().reshape(1, 1), x])",
    ],
)
def test_an_einsum_that_broadcasts_its_first_operand_has_the_right_shape(call, route):
    source = f"y = {call}\nreturn y * y.size(1) * y.size(-1)"
    assert "einsum" in fixed_operators(source, tensors((2, 3, 4), (3, 5, 4)), route)


def test_an_equation_with_dots_for_equally_many_axes_stays():
    assert not fixed_operators("torch.einsum('...nd,...md->...nm', x, x)", tensors((2, 3, 4), (3, 5, 4)), "trace")


@pytest.mark.parametrize("call", ["view(0, 2, 2)", "reshape(-1, 2)", "reshape(4, 0)"])
def test_an_empty_weight_may_be_reshaped(call, torchscript_route):
    model = model_of(f"x + 1, self.weight.{call} * x.sum()", weight=torch.nn.Parameter(torch.ones(0, 4)))
    assert fixed_operators(model, tensors((2, 4), (3, 4)), torchscript_route) & {"view", "reshape"}


def test_a_selection_that_is_empty_only_in_the_example_may_be_reshaped(exporter_route):
    (x,), (other,) = tensors((6, 4), (6, 4))
    check("x[x[:, 0] > 0].reshape(-1, 2)", [(-x.abs(),), (other.abs(),)], exporter_route)


@needs_a_recent_torch
def test_the_side_of_a_loop_without_rounds_may_reshape_its_empty_result():
    source = """
        numbers = torch.tensor([float(each) for each in x])
        return (numbers.reshape(-1, 1) * torch.ones(4)).view(*numbers.shape, 2, 2)
    """
    check(model_of(source), tensors((4,), (6,)), "trace")

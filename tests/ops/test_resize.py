"""`interpolate` with a scale factor or a ratio of sizes that float32 cannot hold."""

import io

import onnx
import pytest
import torch
from harness import (
    assert_close,
    check,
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


@pytest.mark.parametrize("options", ["mode='nearest'", "mode='linear'", "mode='linear', align_corners=True"])
@pytest.mark.parametrize(("factor", "length"), [(0.7, 90), (0.29, 100), (1.15, 100)])
@pytest.mark.slow_with(factor={0.29, 1.15})
def test_the_length_is_pytorchs(options, factor, length, route):
    model = model_of(f"F.interpolate(x, scale_factor={factor}, {options})")
    assert fixed_operators(model, tensors((3, 2, 20), (2, 2, length), (1, 2, 33)), route, tolerance=1e-4)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_each_axis_has_its_own_factor(mode, exporter_route):
    model = model_of(f"F.interpolate(x, scale_factor=(2.0, 0.7), mode='{mode}')")
    check(model, tensors((1, 2, 4, 20), (1, 2, 5, 90)), exporter_route, tolerance=1e-4)


SHORT_AXES = [(9, 11), (3, 11), (9, 3), (3, 3), (4, 4), (1, 4), (100, 3), (101, 3)]


@pytest.mark.parametrize(
    "options",
    [
        "scale_factor=1.25",
        "scale_factor=2.25",
        "scale_factor=(1.0, 1.2)",
        "scale_factor=1.25, mode='bilinear'",
        "scale_factor=1.2, mode='bilinear'",
        "scale_factor=1.25, mode='bicubic'",
        "scale_factor=1.25, mode='bilinear', antialias=True",
    ],
)
@needs_a_recent_torch
def test_an_axis_too_short_for_its_factor(options, route):
    inputs = tensors(*[(1, 2, *sizes) for sizes in SHORT_AXES])
    assert fixed_operators(f"F.interpolate(x, {options})", inputs, route, tolerance=1e-4)


def test_a_factor_that_misses_1_by_rounding_lengthens_nothing(exporter_route):
    source = "F.interpolate(x, scale_factor=1 + 2**-50, mode='bicubic')"
    check(source, tensors((1, 2, 4, 4), (1, 2, 9, 5)), exporter_route, tolerance=1e-4)


@pytest.mark.parametrize("mode, rest", [("nearest", ()), ("linear", ()), ("nearest", (3, 3)), ("trilinear", (3, 9))])
@needs_a_recent_torch
def test_a_short_axis_at_other_ranks(mode, rest, route):
    check(f"F.interpolate(x, scale_factor=1.25, mode='{mode}')", tensors((1, 2, 9, *rest), (1, 2, 3, *rest)), route)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_static_axes_that_are_long_enough_keep_pytorchs_graph(mode, exporter_route):
    model, inputs = model_of(f"F.interpolate(x, scale_factor=1.25, mode='{mode}')"), tensors((2, 2, 4, 8), (3, 2, 4, 8))
    assert op_counts(check(model, inputs, exporter_route)) == op_counts(export_as_is(model, inputs, exporter_route))


@pytest.mark.parametrize("factor", [2.0, 0.5, 1.5, 3.0])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_the_usual_factors_keep_pytorchs_graph(factor, mode):
    model, inputs = model_of(f"F.interpolate(x, scale_factor={factor}, mode='{mode}')"), tensors((1, 2, 8), (1, 2, 13))
    assert op_counts(check(model, inputs, "trace")) == op_counts(export_as_is(model, inputs, "trace"))


@pytest.mark.parametrize(
    "size, shapes",
    [
        ("4", [(1, 2, 28), (2, 2, 28)]),
        ("(16, 82)", [(1, 2, 9, 5), (1, 2, 14, 2), (1, 2, 30, 8)]),
        ("(x.size(2) // 7, 3)", [(1, 2, 30, 3), (1, 2, 28, 3), (1, 2, 56, 3)]),
        ("(x.size(0), 2, 2)", [(5, 1, 14, 2, 2), (16, 1, 14, 2, 2)]),
    ],
)
@needs_a_recent_torch
def test_the_nearest_pixel_is_pytorchs(size, shapes, exporter_route):
    assert fixed_operators(model_of(f"F.interpolate(x, size={size})"), tensors(*shapes), exporter_route)


@pytest.mark.parametrize("size", ["4", "[16, 82]"])
@needs_a_recent_torch
def test_the_nearest_pixel_on_every_route(size, route):
    model = model_of(f"F.interpolate(x, size={size})")
    assert fixed_operators(model, tensors((1, 2, 14, 28), (2, 2, 14, 28)), route)


@pytest.mark.parametrize(
    "source, shapes",
    [
        ("F.interpolate(x, size=x.size(0))", [(10, 2, 5), (4, 2, 28), (82, 2, 14)]),
        ("F.interpolate(x, size=x.size(1))", [(1, 6, 6), (1, 4, 28)]),
        ("F.interpolate(x, size=32 - x.size(2))", [(1, 2, 11), (1, 2, 28)]),
        ("F.interpolate(x, size=(x.size(3), x.size(2)))", [(1, 2, 9, 9), (1, 2, 28, 4)]),
    ],
)
@needs_a_recent_torch
def test_an_example_that_happens_to_double_or_keep_the_size(source, shapes, exporter_route):
    assert fixed_operators(model_of(source), tensors(*shapes), exporter_route)


@pytest.mark.parametrize(
    "source, shapes",
    [
        ("F.interpolate(x, size=(16, 24))", [(1, 2, 5, 9), (2, 2, 5, 9)]),
        ("F.interpolate(x[:, :, ::3, ::3], size=x.shape[2:])", [(1, 2, 10, 9), (2, 2, 10, 9)]),
        ("F.interpolate(x[..., : x.size(3) // 2], size=(int(x.size(2) * 1.5), 20))", [(2, 3, 10, 11), (3, 3, 10, 11)]),
        ("F.interpolate(x[:, :, ::2, ::2], size=x.shape[2:])", [(1, 2, 10, 9), (1, 2, 27, 56)]),
        ("F.interpolate(x.mean((2, 3), keepdim=True), size=x.shape[2:])", [(1, 2, 10, 9), (1, 2, 27, 56)]),
    ],
)
@needs_a_recent_torch
def test_sizes_that_round_alike_keep_pytorchs_resize(source, shapes, exporter_route):
    assert op_counts(check(source, tensors(*shapes), exporter_route))["Resize"] == 1


@needs_a_recent_torch
def test_levels_with_derived_sizes_keep_pytorchs_resize():
    require("dynamo")
    model = model_of("y + F.interpolate(x, size=y.shape[2:])", "x, y")
    length = torch.export.Dim("length", min=2, max=512)
    example = torch.randn(1, 2, 5), torch.randn(1, 2, 10)
    with symbolics.installed():
        program = torch.onnx.export(model, example, dynamo=True, dynamic_shapes=({2: length}, {2: 2 * length}))
    assert op_counts(program.model_proto)["Resize"] == 1


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_a_script_resizes_between_two_dynamic_sizes(mode):
    require("script")
    model = model_of(f"F.interpolate(x, size=[x.size(0) * 41, 1], mode='{mode}')")
    assert fixed_operators(model, tensors((1, 1, 9, 1), (1, 1, 2, 1), (2, 1, 2, 1), (3, 1, 6, 1)), "script")


def with_heights(*rest):
    """1 + 7 / 9 keeps a size of 1, and 1 + 7 / 6 doubles one of 4. Some kernels then ignore the factor."""
    return tensors(*[(2, 2, height, *rest) for height in (18, 2, 6, 9, 49, 131)])


@pytest.mark.parametrize(
    "mode, rest",
    [
        ("nearest", ()),
        ("nearest", (4,)),
        ("nearest-exact", (4,)),
        ("linear", ()),
        ("bilinear", (4,)),
        ("bicubic", (4,)),
        ("trilinear", (3, 4)),
        ("area", ()),
        ("area", (4,)),
    ],
)
@needs_a_recent_torch
def test_a_factor_may_follow_a_size(mode, rest, exporter_route):
    source = f"F.interpolate(x, scale_factor=1 + 7 / x.size(2), mode='{mode}')"
    check(source, with_heights(*rest), exporter_route, tolerance=1e-4)


@pytest.mark.parametrize(
    "source",
    [
        "F.interpolate(self.table, scale_factor=((n + 0.1) / math.sqrt(self.table.size(1)), 1.5), mode='bicubic')",
        "F.interpolate(x, scale_factor=(29 / n, 1.0), mode='bilinear', align_corners=True)",
        "F.interpolate(x, scale_factor=(1 / n * 49, 1.0), mode='bilinear', recompute_scale_factor=True)",
        "F.interpolate(x, scale_factor=((20 / torch.tensor(n)).item(), 1.0), recompute_scale_factor=True)",
        "F.interpolate(self.table, scale_factor=n)",
        "F.interpolate(self.table, scale_factor=1 + x.mean().abs().item(), mode='bilinear')",
        "F.interpolate(self.table.abs().byte(), scale_factor=n / 4)",
        "torch.nn.Upsample(scale_factor=n / 4, mode='bilinear')(self.table)",
        "torch.nn.Upsample(scale_factor=(n / 4, 2))(self.table)",
    ],
)
@needs_a_recent_torch
def test_the_ways_to_compute_a_factor(source, exporter_route):
    model = model_of(f"n = x.size(2)\nreturn {source}", table=torch.nn.Parameter(torch.randn(1, 3, 4, 4) * 9))
    check(model, with_heights(4), exporter_route, tolerance=1e-4)


@needs_a_recent_torch
def test_a_default_factor_is_no_input_of_the_file(exporter_route):
    model = model_of("F.interpolate(x, scale_factor=factor) * factor", "x, factor=2")
    proto = check(model, with_heights(4), exporter_route)
    assert [each.name for each in proto.graph.input] == ["in0"]
    assert op_counts(proto)["Resize"] == 1


@needs_a_recent_torch
def test_a_passed_factor_is_no_input_that_the_resize_ignores():
    model = model_of("F.interpolate(x, scale_factor=factor) * factor", "x, factor")
    (x,), (other,) = tensors((2, 2, 4, 4), (3, 2, 4, 4))
    file = io.BytesIO()
    with symbolics.installed():
        torch.onnx.export(model, (x, 2), file, dynamo=False, input_names=["in0"], dynamic_axes={"in0": [0]})
    proto = onnx.load_from_string(file.getvalue())
    assert [each.name for each in proto.graph.input] == ["in0"]
    assert_close(runner(proto)(other), [model(other, 2)])


def test_a_factor_from_a_static_size_keeps_resize(exporter_route):
    source = "F.interpolate(x, scale_factor=x.size(1) * 1.5, mode='bilinear')"
    assert op_counts(check(source, with_heights(4), exporter_route))["Resize"] == 1


@needs_a_recent_torch
def test_a_changing_factor_with_antialiasing_is_refused_with_a_way_out(exporter_route):
    source = "F.interpolate(x, scale_factor=8 / x.size(2), mode='bilinear', antialias=True{})"
    inputs = tensors((2, 2, 18, 9), (2, 2, 6, 9))
    with pytest.raises(symbolics.UnsupportedError, match="recompute_scale_factor=True"):
        check(source.format(""), inputs, exporter_route)
    check(source.format(", recompute_scale_factor=True"), inputs, exporter_route)

"""`interpolate` with a scale factor that float32 cannot hold."""

import pytest
from harness import check, export_as_is, fixed_operators, model_of, op_counts, tensors


@pytest.mark.parametrize("options", ["mode='nearest'", "mode='linear'", "mode='linear', align_corners=True"])
@pytest.mark.parametrize(("factor", "length"), [(0.7, 90), (0.29, 100), (1.15, 100)])
@pytest.mark.slow_with(factor={0.29, 1.15})
def test_the_length_is_pytorchs(options, factor, length, route):
    model = model_of(f"F.interpolate(x, scale_factor={factor}, {options})")
    assert fixed_operators(model, tensors((1, 2, 20), (2, 2, length), (1, 2, 33)), route, tolerance=1e-4)


@pytest.mark.parametrize("mode", ["nearest", "bilinear", "bicubic"])
def test_each_axis_has_its_own_factor(mode, exporter_route):
    model = model_of(f"F.interpolate(x, scale_factor=(2.0, 0.7), mode='{mode}')")
    check(model, tensors((1, 2, 4, 20), (1, 2, 5, 90)), exporter_route, tolerance=1e-4)


@pytest.mark.parametrize("factor", [2.0, 0.5, 1.5, 3.0])
@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_the_usual_factors_keep_pytorchs_graph(factor, mode):
    model, inputs = model_of(f"F.interpolate(x, scale_factor={factor}, mode='{mode}')"), tensors((1, 2, 8), (1, 2, 13))
    assert op_counts(check(model, inputs, "trace")) == op_counts(export_as_is(model, inputs, "trace"))

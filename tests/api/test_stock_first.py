"""Graphs that stock gets right stay as they are."""

import pytest
import torch
from harness import (
    TORCH,
    assert_close,
    check,
    eager,
    export,
    export_as_is,
    model_of,
    needs_a_recent_torch,
    no_export_warning,
    op_counts,
    require,
    runner,
    scrambled,
    tensors,
)
from torch import nn

import symbolics

pytestmark = pytest.mark.smoke


class Residual(nn.Module):
    def __init__(self, before, after, stride):
        super().__init__()
        first = nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(inplace=True)
        self.body = nn.Sequential(*first, nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after))
        self.skip = nn.Sequential(nn.Conv2d(before, after, 1, stride), nn.BatchNorm2d(after))

    def forward(self, x):
        return torch.relu(self.body(x) + self.skip(x))


def residual_network():
    stem = nn.Conv2d(4, 4, 3), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 3)
    return nn.Sequential(*stem, Residual(4, 4, 1), Residual(4, 8, 2), *head)


def norm_stack():
    return nn.Sequential(
        nn.Conv2d(4, 8, 3), nn.GroupNorm(2, 8), nn.InstanceNorm2d(8), nn.InstanceNorm2d(8, affine=True)
    )


def encoder_layer():
    return model_of("self.layer(x.flatten(2))", layer=nn.TransformerEncoderLayer(144, 2, 8))


UNCHANGED = {
    "residual_network": residual_network,
    "norm_stack": norm_stack,
    "encoder_layer": encoder_layer,
    "pools": lambda: model_of(
        "F.adaptive_avg_pool2d(x, [3, 4]), F.adaptive_max_pool2d(x, [2, 2]), F.avg_pool2d(x, [2, 2])"
    ),
    "draws_off": lambda: model_of("F.dropout(x, 0.5, False) + F.dropout2d(x, 0.5, False) + x.var(1, keepdim=True)"),
}


def skip_if_stock_fails(name, route):
    too_old = {"residual_network": TORCH < (2, 7), "pools": TORCH < (2, 15)}
    if route == "dynamo" and too_old.get(name):
        pytest.skip("this exporter has no working batch norm or adaptive max pooling to compare with")


@pytest.mark.parametrize("name", UNCHANGED)
def test_the_graph_is_stocks(name, exporter_route):
    skip_if_stock_fails(name, exporter_route)
    model, inputs = scrambled(UNCHANGED[name]()), tensors((2, 4, 12, 12))
    stock = export_as_is(model, inputs, exporter_route)
    with symbolics.installed() as report:
        ours = export_as_is(model, inputs, exporter_route)
    assert not report, report
    assert ours.SerializeToString() == stock.SerializeToString() or (
        exporter_route == "dynamo"  # whose metadata holds addresses
        and [(node.op_type, node.attribute) for node in ours.graph.node]
        == [(node.op_type, node.attribute) for node in stock.graph.node]
    )


@needs_a_recent_torch
def test_each_node_has_stocks_source_lines():
    require("dynamo")
    model, inputs = encoder_layer().eval(), tensors((2, 4, 12, 12))

    def source_lines(proto):
        notes = (note for node in proto.graph.node for note in node.metadata_props)
        return [note.value for note in notes if note.key.endswith("stack_trace")]

    ours = source_lines(export(model, inputs, "dynamo"))
    assert ours == source_lines(export_as_is(model, inputs, "dynamo"))
    assert any("transformer.py" in each for each in ours)


@pytest.mark.parametrize("draw", ["torch.randn_like(x)", "torch.rand_like(x.sin())"])
def test_a_lone_draw_keeps_stocks_nodes(draw, exporter_route):
    model, inputs = model_of(f"x + {draw}"), tensors((2, 3), (4, 3))
    with symbolics.installed() as report:
        ours = export_as_is(model, inputs, exporter_route)
    assert not report and op_counts(ours) == op_counts(export_as_is(model, inputs, exporter_route))


def test_a_scripted_graph_needs_no_fix():
    require("script")
    with symbolics.installed() as report:
        export_as_is(residual_network().eval(), tensors((2, 4, 12, 12), (3, 4, 15, 9)), "script")
    assert not report, report


@pytest.mark.smoke
def test_ordinary_sums_and_floors_stay_stocks(exporter_route):
    source = "x + 1e-5, x + 0.0, x.long() + 1, torch.add(x, x, alpha=2), x.clamp(0.1, 0.3), F.normalize(x)"
    model, inputs = model_of(source), tensors((2, 3), (4, 3))
    assert op_counts(check(model, inputs, exporter_route)) == op_counts(export_as_is(model, inputs, exporter_route))


def test_float64_numbers_in_a_float32_model_stay_stocks(torchscript_route):
    source = "x * (1 - self.rates[1]) ** 0.5, x * torch.cos(self.rates[0] * 2), x * (1 / x.size(0))"
    model, inputs = model_of(source, rates=nn.Parameter(torch.rand(2).double())), tensors((2, 3), (4, 3))
    with no_export_warning():
        ours = export(model, inputs, torchscript_route)
    assert op_counts(ours) == op_counts(export_as_is(model, inputs, torchscript_route))


@pytest.mark.parametrize("build", [residual_network, norm_stack])
def test_no_node_is_gained_on_dynamic_sizes(build, route):
    skip_if_stock_fails(build.__name__, route)
    model, inputs = scrambled(build()), tensors((2, 4, 12, 12), (3, 4, 15, 9))
    ours = export(model, inputs, route, target="portable")
    assert not op_counts(ours) - op_counts(export_as_is(model, inputs, route))
    assert_close(runner(ours)(*inputs[1]), eager(model, inputs[1]))


@pytest.mark.skipif(TORCH < (2, 6), reason="no dynamo exporter")
def test_right_decompositions_go_ahead():
    model, inputs = model_of("F.adaptive_avg_pool2d(x, [5, 7]), F.rms_norm(x, [12])"), tensors((2, 4, 12, 12))
    assert op_counts(export(model, inputs, "dynamo")) == op_counts(export_as_is(model, inputs, "dynamo"))


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small", "shufflenet_v2_x0_5"])
def test_torchvision_models_gain_no_node(name):
    torchvision = pytest.importorskip("torchvision")
    model, inputs = getattr(torchvision.models, name)(weights=None).eval(), tensors((2, 3, 32, 32), (3, 3, 48, 40))
    stock, ours = export_as_is(model, inputs, "trace"), export(model, inputs, "trace", target="portable")
    assert not op_counts(ours) - op_counts(stock)
    assert (runner(ours)(*inputs[1])[0] == runner(stock)(*inputs[1])[0]).all()

"""verify's `locate` and `resize`."""

import copy
from collections import OrderedDict

import pytest
import torch
from harness import export, export_as_is, model_of, scrambled, tensors
from torch import nn

import symbolics


def linear_block():
    return model_of("x + self.layer(x).relu() + 0.1 * torch.randn_like(x)", layer=nn.Linear(6, 6))


def image_block():
    return nn.Sequential(nn.Conv2d(3, 3, 3, padding=1), nn.BatchNorm2d(3), nn.Tanh(), nn.Conv2d(3, 3, 1))


@pytest.mark.smoke
def test_the_first_wrong_module_is_named(exporter_route):
    model = nn.Sequential(OrderedDict((f"block{n}", linear_block()) for n in range(10))).eval()
    other, inputs = copy.deepcopy(model), tensors((2, 6))
    other.block7.layer.bias.data += 0.5
    result = symbolics.verify(model, export(other, inputs, exporter_route), inputs, locate=True)
    assert (result.location.module, result.location.type) == ("block7.layer", "Linear")
    assert result.location.error == pytest.approx(0.5, rel=1e-3) and "block7.layer (Linear)" in str(result)
    assert symbolics.verify(model, export(model, inputs, exporter_route), inputs, locate=True).location is None


def test_folded_layers_before_it_are_not_blamed(exporter_route):
    blocks = nn.ModuleList(scrambled(image_block()) for _ in range(3))
    model = model_of("for block in self.blocks:\n    x = block(x)\nreturn x", blocks=blocks)
    other, inputs = copy.deepcopy(model), tensors((1, 3, 5, 5))
    other.blocks[1][3].bias.data += 0.5
    assert (
        symbolics.verify(model, export(other, inputs, exporter_route), inputs, locate=True).location.module
        == "blocks.1.3"
    )


def test_a_fault_outside_the_submodules_is_the_models_own():
    layer, inputs = nn.Linear(6, 6), tensors((2, 6))
    file = export(model_of("self.layer(x) * 2", layer=layer), inputs, "trace")
    assert "the model itself" in str(
        symbolics.verify(model_of("self.layer(x) * 3", layer=layer), file, inputs, locate=True)
    )


@pytest.mark.parametrize("source", ["x / len(x)", "x.view(int(x.size(0)), -1)"])
def test_resizing_catches_a_baked_in_batch(source):
    model, inputs = model_of(source), tensors((2, 6), (3, 6))
    file = export_as_is(model, inputs, "trace")
    assert symbolics.verify(model, file, inputs[0])
    assert not (result := symbolics.verify(model, file, inputs[0], resize=True)) and "in0_0=3" in str(result)


@pytest.mark.parametrize("names", [("n", "n"), ("n", "m")], ids=["shared", "apart"])
def test_axes_that_must_be_equal_are_resized_together(names):
    model, example = (
        model_of("self.table(ids) + x", "x, ids", table=nn.Embedding(4, 3)),
        (torch.ones(2, 3), torch.arange(2)),
    )
    file = export(model, [example], "trace", dynamic_axes={"in0": {0: names[0]}, "in1": {0: names[1]}})
    result = symbolics.verify(model, file, example, resize=True)
    assert result and len(result.checks) == 4 and "only one size" not in str(result)


def test_a_size_that_the_model_rejects_is_skipped_with_a_note():
    model, inputs = nn.Linear(6, 2).eval(), tensors((2, 6))
    file = export(model, inputs, "trace", dynamic_axes={"in0": {0: "batch", 1: "width"}})
    result = symbolics.verify(model, file, inputs, resize=True)
    assert result and len(result.checks) == 4 and "Skipped resizing width" in str(result)

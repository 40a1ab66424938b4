"""A trace takes the weights that no module has registered."""

import pytest
import torch
from harness import check, export_as_is, model_of, tensors
from torch import nn

SHAPES = (2, 5, 4), (3, 2, 4)


class Scale(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        return x * weight


HELD = {
    "layers in a list": ("self.held[1](self.held[0](x)[0])", lambda: [nn.GRU(4, 4), nn.LayerNorm(4)]),
    "a parameter in a dict": ("x * self.held['gain']", lambda: {"gain": nn.Parameter(torch.randn(4))}),
    "a converted parameter": ("x * self.held", lambda: nn.Parameter(torch.randn(4).double()).float()),
    "for a Function": ("self.scale(x, self.held)", lambda: torch.randn(4, requires_grad=True)),
    "on one side": ("self.held[0](x) if x.size(1) < 3 else -x", lambda: [nn.Linear(4, 4)]),
}


@pytest.mark.parametrize("name", HELD)
@pytest.mark.on_the_cpu
def test_weights_that_the_model_holds(name):
    source, make = HELD[name]
    check(model_of(source, held=make(), scale=Scale.apply), tensors(*SHAPES), "trace")


@pytest.mark.smoke
def test_a_global_layer_is_traced_and_can_still_be_trained():
    model, layer = model_of("layer(x)"), nn.Linear(4, 4)
    model.forward.__globals__["layer"] = layer
    inputs = tensors(*SHAPES)
    with pytest.raises(RuntimeError, match="requires grad as a constant"):
        export_as_is(model, inputs, "trace")
    check(model, inputs, "trace")
    model(*inputs[0]).sum().backward()
    assert layer.weight.grad is not None

"""A `forward` that builds a layer and gives it weights, as code for fixed filters does."""

import pytest
import torch
from harness import check, model_of, needs_a_recent_torch, tensors

pytestmark = needs_a_recent_torch
SHAPES = (2, 1, 5), (3, 1, 8)
MAKE = "kernel = torch.tensor([[[1.0, 0.0, -1.0]]])\nlayer = torch.nn.Conv1d(1, 1, 3, bias=False)\n"


@pytest.mark.parametrize(
    "fill",
    [
        "layer.weight.data = kernel",
        "layer.weight.data = kernel * x.size(0)",
        "layer.weight = torch.nn.Parameter(kernel)",
        "layer.weight.data.copy_(kernel)",
        "layer.load_state_dict({'weight': kernel})",
        "layer.weight.data = kernel.double()\nlayer = layer.to(x)",
        "torch.nn.init.constant_(layer.to(x.device).weight, 0.5)",
    ],
)
@pytest.mark.on_the_cpu
def test_the_file_has_the_weights_that_the_layer_was_given(fill, exporter_route):
    check(f"{MAKE}{fill}\nreturn layer(x)", tensors(*SHAPES), exporter_route)


@pytest.mark.parametrize("first", ["torch.tensor([2.0])", "torch.ones(1) * 2", "x[0, 0, :1] * 2"])
@pytest.mark.on_the_cpu
def test_new_data_reaches_only_the_later_reads(first, exporter_route):
    check(f"w = {first}\ny = x * w\nw.data = torch.full((1,), 5.0)\nreturn y + w", tensors(*SHAPES), exporter_route)


@pytest.mark.on_the_cpu
def test_set_reaches_only_the_later_reads(exporter_route):
    source = "w = torch.tensor([2.0])\ny = x * w\nw.set_(torch.tensor([5.0]))\nreturn y + w"
    check(source, tensors(*SHAPES), exporter_route)


@pytest.mark.parametrize("layer", ["BatchNorm1d(2)", "InstanceNorm1d(2, momentum=0.3, track_running_stats=True)"])
@pytest.mark.on_the_cpu
def test_a_norm_has_the_statistics_that_it_has_gathered(layer, exporter_route):
    source = f"norm = torch.nn.{layer}\ny = norm(x)\ny = norm(x * y)\nreturn norm.eval()(x) + y, norm.running_var"
    check(source, tensors((2, 2, 5), (3, 2, 8)), exporter_route)


@pytest.mark.parametrize(
    "write", ["torch.nn.init.constant_(w, 5)", "torch.clamp_(input=w, max=1)", "torch.ops.aten.add_.Tensor(w, w)"]
)
@pytest.mark.on_the_cpu
def test_a_write_to_a_constant_is_seen_however_it_is_spelled(write, exporter_route):
    check(f"w = torch.tensor([2.0])\ny = x * w\n{write}\nreturn y + w", tensors(*SHAPES), exporter_route)


def test_functional_call_uses_the_weights_that_it_is_given(exporter_route):
    source = """weights = {"weight": self.layer.weight * x.mean(), "bias": x[0, 0, :1]}
return torch.func.functional_call(self.layer, weights, (x,)) + self.layer(x)"""
    check(model_of(source, layer=torch.nn.Conv1d(1, 1, 3)), tensors(*SHAPES), exporter_route)

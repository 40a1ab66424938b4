"""What PyTorch computes in float32 for a 16-bit model, and an exporter would not."""

import pytest
import torch
from harness import check, export, export_as_is, fixed_operators, model_of, needs_a_recent_torch, op_counts, tensors

pytestmark = needs_a_recent_torch


@pytest.mark.parametrize(
    ("operator", "source"),
    [
        ("mul", "(x / 64) * 1e5"),
        ("mul", "1e-8 * (x * 4096) * 4096"),
        ("mul", "y = x / 64\ny *= 1e5\nreturn y"),
        ("div", "x * 1024 / 100000"),
        ("div", "x.amax(1) * 1024 / x.numel()"),
        ("div", "y = x.amax(1) * 1024\ny /= (x > -99).sum()\nreturn y"),
    ],
)
def test_a_number_that_float16_cannot_hold(operator, source, exporter_route):
    inputs = tensors((2, 3), (3, 30000), dtype=torch.half)
    assert {operator, f"{operator}_"} & fixed_operators(source, inputs, exporter_route)


def test_a_number_that_it_can_hold_keeps_stocks_graph(exporter_route):
    model, inputs = model_of("x * 0.125 / 60000 / x.size(1) * x.size(0)"), tensors((2, 3), (4, 3), dtype=torch.half)
    assert op_counts(export(model, inputs, exporter_route)) == op_counts(export_as_is(model, inputs, exporter_route))


@pytest.mark.parametrize(
    "call",
    [
        "F.pad(self.layer(x), (1, 1), mode='replicate')",
        "torch.inner(x, self.layer.weight)",
        "torch.einsum('bnc,bmc->bnm', x, x)",
    ],
)
@pytest.mark.parametrize("is_inside", [False, True], ids=["around the export", "in the model"])
def test_a_cast_that_autocast_makes_inside_an_operator(call, is_inside, exporter_route):
    source = f"with torch.autocast('cpu', torch.half):\n    return {call}" if is_inside else call
    with torch.autocast("cpu", torch.half, enabled=not is_inside):
        check(model_of(source, layer=torch.nn.Linear(4, 4)), tensors((2, 3, 4), (3, 5, 4)), exporter_route, 4e-3)

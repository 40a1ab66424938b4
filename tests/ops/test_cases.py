"""A number that changes with the input picks an item of a Python list."""

import pytest
import torch
from branching import assert_stops, batches, guarded
from harness import check, model_of, needs_a_recent_torch, op_counts, runner
from torch import nn

pytestmark = needs_a_recent_torch


def picking(source, arguments="x, choice"):
    layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
    shifts = nn.ParameterList(nn.Parameter(torch.randn(4)) for _ in range(3))
    return model_of(source, arguments, layers=layers, shifts=shifts, scales=[2.0, 3.0, 5.0])


def choices(*numbers):
    return [(torch.randn(2 + place, 4), torch.tensor(number)) for place, number in enumerate(numbers)]


@pytest.mark.parametrize(
    "source",
    [
        "self.layers[choice](x)",
        "self.layers[int(choice)](x)",
        "x + self.shifts[choice.item()]",
        "x * self.scales[choice]",
        "place = choice.item()\nreturn self.layers[place](x) * self.scales[place]",
        "for place in range(choice + 1):\n    x = self.layers[place](x)\nreturn x",
    ],
)
def test_each_item_is_a_side(source, exporter_route):
    counts = op_counts(check(picking(source), choices(1, 0, 2), exporter_route))
    assert counts["If"] >= 2
    assert counts["Gemm"] <= 3


def test_a_size_may_pick(exporter_route):
    check(picking("self.layers[x.size(0) % 3](x)", "x"), batches(4, 3, 5, 9), exporter_route)


@pytest.mark.parametrize("other", [3, -1])
def test_any_other_number_stops_the_file(other, exporter_route):
    *inputs, outside = choices(1, 0, other)
    run = runner(check(picking("self.layers[choice](x)"), inputs, exporter_route))
    with pytest.raises(Exception, match="symbolics guard"):
        run(*outside)


def test_too_many_mixes_keep_the_guard():
    model = picking("for step in range(4):\n    x = self.layers[(choice + step) % 3](x)\nreturn x")
    inputs = choices(1, 0)
    proto, message = guarded(model, inputs, "trace")
    assert "leaves the graph" in message
    assert_stops(runner(proto), inputs[1], model, line=2)

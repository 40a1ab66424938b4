"""What a model does only off the example's path: take another square of tokens, convert a size, or test its type."""

import pytest
import torch
from branching import assert_stops, batches, guarded
from harness import check, model_of, needs_a_recent_torch, op_counts, runner

pytestmark = needs_a_recent_torch

RESIZED = "F.interpolate(self.table.t().reshape(1, 4, 4, 4), size=(side, side), mode='bicubic').flatten(2)[0].t()"
NATIVE = "if n == 16:\n    return x + self.table\nside = int(math.sqrt(n))\n"
SOURCES = {
    "resizes": f"{NATIVE}return x + {RESIZED}",
    "checks": f"{NATIVE}assert side * side == n\nreturn x + {RESIZED}",
    "pads": "side = int(math.sqrt(n))\ny = x.view(side, side, 4)\nreturn F.pad(y, (0, 0, 0, 1)) if side % 2 else y",
}


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("extra", [0, 1])
@pytest.mark.slow_with(extra={0})
def test_a_branch_serves_every_square(name, extra, exporter_route):
    source = f"n = x.size(0) - {extra}\nx = x[{extra}:]\n{SOURCES[name]}"
    model = model_of(source, table=torch.nn.Parameter(torch.randn(16, 4)))
    inputs = batches(*(side**2 + extra for side in (4, 2, 3, 5, 14)))
    assert op_counts(check(model, inputs, exporter_route))["If"] == 1


def test_a_conversion_on_the_other_side_stays_linked(exporter_route):
    source = "n = x.size(0)\nreturn x[: int(n * 0.6)] / float(n) if n > 20 else x"
    check(source, batches(8, 21, 30, 77), exporter_route)


def as_a_pair(size):
    return (size, size) if isinstance(size, int) else (size, 1)


@pytest.mark.parametrize("factor", ["self.as_a_pair(n)[1]", "(2 if type(x.size(0)) is int else 3)"])
@pytest.mark.parametrize("condition", ["n > 20", "x.abs().sum() > 40"])
def test_a_size_is_an_int_on_the_other_side_too(condition, factor, exporter_route):
    model = model_of(f"n = x.size(0)\nif {condition}:\n    return x * {factor}\nreturn x", as_a_pair=as_a_pair)
    check(model, batches(4, 30, 77), exporter_route)


@pytest.mark.parametrize("start, example", [("pass", 16), ("if n == 4: return x", 4)])
def test_a_check_of_a_plain_number_does_not_pass_for_its_guard(start, example, exporter_route):
    model = model_of(f"n = x.size(0)\n{start}\ncount = math.gcd(n, n)\nassert count == n\nreturn x * count")
    inputs = batches(example, 13)
    proto, _ = guarded(model, inputs, exporter_route)
    assert_stops(runner(proto), inputs[1], model, line=3)

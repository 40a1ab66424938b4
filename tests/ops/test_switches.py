"""Branches on the data that are independent of one another each become an If, however many paths they make."""

import gc
import itertools

import numpy as np
import pytest
import torch
from branching import count_stopped, guarded, place_of
from harness import TORCH, assert_close, check, eager, export, model_of, needs_a_recent_torch, op_counts, runner
from torch import nn

import symbolics

COUNT = 6  # the fewest that make too many paths


def every_mix(count=COUNT):
    """One input for each mix of answers to `x[0, i] > 0`. The first has both answers."""
    mixes = sorted(itertools.product([1.0, -1.0], repeat=count), key=lambda signs: abs(sum(signs)))
    inputs = []
    for number, signs in enumerate(mixes):
        x = torch.rand(2 + number % 3, count) + 0.5
        inputs.append((x * torch.tensor(signs),))
    return inputs


def gated(body, before="", after="", count=COUNT):
    """`body` is in a loop over `i`, and works on `y`."""
    lines = ["y = x", before, f"for i in range({count}):", *(f"    {line}" for line in body.splitlines())]
    layers = nn.ModuleList(nn.Linear(count, count) for _ in range(count))
    return model_of("\n".join([*lines, after, "return y"]), layers=layers)


def mixture(body):
    """Each row goes to the expert of its largest value."""
    head = "y = torch.zeros_like(x)\nchoices = x.argmax(1)\nfor i, expert in enumerate(self.experts):\n"
    source = head + "".join(f"    {line}\n" for line in body.splitlines()) + "return y"
    return model_of(source, experts=nn.ModuleList(nn.Linear(COUNT, COUNT) for _ in range(COUNT)))


def rows_for_every_mix():
    """One input for each set of experts that get a row. The first leaves some without."""
    sets = [each for size in (3, 1, 2, 4, 5, 6) for each in itertools.combinations(range(COUNT), size)]
    return [(torch.rand(2 * len(each), COUNT) + 2 * torch.eye(COUNT)[[*each, *each]],) for each in sets]


EXPERTS = {
    "any": "chosen = choices == i\nif chosen.any():\n    y[chosen] = expert(x[chosen])",
    "item": "chosen = choices == i\nif chosen.sum().item() == 0:\n    continue\ny[chosen] += expert(x[chosen])",
    "rows": "(rows,) = torch.where(choices == i)\nif len(rows) > 0:\n    y.index_add_(0, rows, expert(x[rows]))",
}


@needs_a_recent_torch
@pytest.mark.parametrize(
    "name, route",
    [
        *((name, "trace") for name in EXPERTS),
        ("any", "dynamo"),
        pytest.param("item", "dynamo", marks=pytest.mark.slow),
        pytest.param("rows", "dynamo", marks=pytest.mark.slow),
    ],
)
def test_an_expert_runs_only_if_it_has_rows(name, route):
    proto = check(mixture(EXPERTS[name]), rows_for_every_mix(), route)
    assert op_counts(proto)["If"] == op_counts(proto)["Gemm"] == COUNT
    assert all(node.op_type != "Gemm" for node in proto.graph.node)


@needs_a_recent_torch
def test_one_mixture_after_another():
    source = """
        for layer in self.layers:
            y = torch.zeros_like(x)
            choices = x[:, :3].argmax(1)
            for i, expert in enumerate(layer):
                if (choices == i).any():
                    y[choices == i] = expert(x[choices == i])
            x = x + 5 * y
        return x
    """
    layers = nn.ModuleList(nn.ModuleList(nn.Linear(4, 4) for _ in range(3)) for _ in range(2))
    inputs = [(torch.randn(1 + number % 6, 4),) for number in range(3, 60)]
    assert op_counts(check(model_of(source, layers=layers), inputs, "trace"))["If"] == 6


GATE = "if x[0, i] > 0:\n    y = self.layers[i](y)"
INDEPENDENT = {
    "gates": {"body": GATE},
    "two_sides": {"body": f"{GATE}\nelse:\n    y = y.sin()"},
    "on_earlier_results": {"body": "if y[0, i] > 0:\n    y = y + self.layers[i](y)"},
    "two_values": {"body": f"{GATE}\n    z = z + y", "before": "z = x.cos()", "after": "y = y * z"},
    "with_a_variable_of_its_own": {"body": "if x[0, i] > 0:\n    layer = self.layers[i]\n    y = layer(y)"},
    "with_a_check": {"body": f"{GATE}\n    assert y.isfinite().all()"},
    "reading_constants": {"body": f"{GATE} * self.layers[i].bias[0].item()\nassert y.size(1) == 6"},
    "before_a_branch_on_a_size": {"body": GATE, "after": "y = y[1:] if y.size(0) % 2 else y"},
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.smoke] * (name == "gates")) for name in INDEPENDENT]
)
def test_every_mix_of_answers_is_right(name):
    proto = check(gated(**INDEPENDENT[name]), every_mix(), "trace")
    assert op_counts(proto)["Gemm"] == COUNT


NOTED = set()


class InAGlobal:
    @staticmethod
    def clear():
        NOTED.clear()

    @staticmethod
    def add(number):
        NOTED.add(number)

    @staticmethod
    def are(numbers):
        return numbers == NOTED


class InAClass:
    def clear(self):
        type(self).noted = ()

    def add(self, number):
        type(self).noted += (number,)

    def are(self, numbers):
        return numbers == set(self.noted)


ENTANGLED = {
    "count": {"body": f"{GATE}\n    count += 1", "before": "count = 0", "after": "y = -y if count == 4 else y"},
    "factor": {"body": f"{GATE}\n    count += 1", "before": "count = 1", "after": "y = y / count"},
    "pair": {
        "body": f"{GATE}\nelse:\n    left.add(i)",
        "before": "left = set()",
        "after": "y = -y if {1, 4} <= left else y",
    },
    "pattern": {
        "body": f"{GATE}\nelse:\n    left.add(i)",
        "before": "left = set()",
        "after": "y = -y if left == {1, 4} else y",
    },
    "pattern_in_an_array": {
        "body": f"{GATE}\nelse:\n    left[i] = True",
        "before": "import numpy\nleft = numpy.zeros(6, bool)",
        "after": "y = -y if list(left.nonzero()[0]) == [1, 4] else y",
    },
    "pattern_in_a_comprehension": {
        "body": "y = self.layers[i](y) if flags[i] else y",
        "before": "flags = [bool(each > 0) for each in (x[0, i] for i in range(6))]",
        "after": "y = -y if flags == [True, False, True, True, False, True] else y",
    },
    "pattern_in_a_tensor": {
        "body": f"{GATE}\nelse:\n    left[i] = 1",
        "before": "left = torch.zeros(6)",
        "after": "y = -y if torch.equal(left, torch.tensor([0.0, 1, 0, 0, 1, 0])) else y",
    },
    "pattern_in_a_number_of_a_tensor": {
        "body": f"{GATE}\nelse:\n    left = left + 2**i",
        "before": "left = torch.zeros(x.size(1))",
        "after": "y = -y if int(left[0]) == 18 else y",
    },
    "pattern_in_a_list_of_a_tensor": {
        "body": f"{GATE}\nelse:\n    left[i] = 1",
        "before": "left = torch.zeros(6, dtype=torch.int64)",
        "after": "y = -y if left.tolist() == [0, 1, 0, 0, 1, 0] else y",
    },
    "pattern_in_a_global": {
        "body": f"{GATE}\nelse:\n    notes.add(i)",
        "before": "from test_switches import InAGlobal as notes\nnotes.clear()",
        "after": "y = -y if notes.are({1, 4}) else y",
    },
    "pattern_in_a_class": {
        "body": f"{GATE}\nelse:\n    notes.add(i)",
        "before": "from test_switches import InAClass\nnotes = InAClass()\nnotes.clear()",
        "after": "y = -y if notes.are({1, 4}) else y",
    },
    "counting_for_a_later_branch": {
        "body": "if x[0, i] > 0:\n    count = count + 1",
        "before": "count = x.sum() * 0",
        "after": "y = torch.stack([layer(y) for layer in self.layers]).sum(0)\ny = -y if count > 3 else y",
    },
    "last": {"body": f"{GATE}\n    last = i", "before": "last = 0", "after": "y = y + x[:, last, None]"},
    "list": {"body": f"{GATE}\n    parts.append(y)", "before": "parts = [y]", "after": "y = torch.cat(parts)"},
}


@pytest.mark.parametrize(
    "name, route",
    [
        *((name, "trace") for name in ENTANGLED),
        pytest.param("pattern_in_a_list_of_a_tensor", "dynamo", marks=pytest.mark.slow),
        pytest.param("pattern_in_a_global", "dynamo", marks=pytest.mark.slow),
    ],
)
def test_branches_that_act_on_one_another_are_guarded(name, route):
    model, inputs = gated(**ENTANGLED[name]), every_mix()
    proto, message = guarded(model, inputs, route)
    assert "more than 32 paths" in message
    assert 0 < count_stopped(runner(proto), model, inputs) < len(inputs)


def count_a_collection(phase, info):
    NOTED.add(object())


def test_what_the_garbage_collector_calls_is_not_the_models():
    model = gated(f"{GATE}\ngarbage = [[] for _ in range(2000)]\ndel garbage")
    gc.callbacks.append(count_a_collection)
    try:
        check(model, every_mix(), "trace")
    finally:
        gc.callbacks.remove(count_a_collection)
    assert gc.isenabled()


def test_the_report_names_the_branch():
    model = gated(GATE)
    with symbolics.installed() as report:
        export(model, every_mix(), "trace")
    (fix,) = (each for each in report if "becomes an If" in each.reason)
    assert place_of(model, 4) in fix.where


@pytest.mark.skipif(TORCH < (2, 1), reason="no opset 18")
def test_a_draw_after_the_switches_has_the_noise_of_its_seed():
    model, inputs = gated(GATE, after="y = y + torch.randn_like(y)"), every_mix()
    run = runner(export(model, inputs, "trace", 18, noise="seed"))
    for args in inputs[::7]:
        with symbolics.replay(3):
            want = eager(model, args)
        assert_close(run(*args, noise_seed=np.int64(3)), want)

"""A file keeps nothing between runs, and draws afresh on each. A model that does otherwise is refused."""

import random
import types

import numpy as np
import pytest
import torch
from branching import batches, place_of
from harness import TORCH, check, export, export_as_is, export_warnings, model_of, require, runner, tensors
from torch import nn

import symbolics

ZEROS = [(torch.zeros(2, 4),), (torch.ones(3, 4),)]  # an example that hides most state


def with_state(source):
    model = model_of(source, count=0, table=None, seen=[], layer=nn.Linear(4, 4), own=torch.Generator(), random=random)
    model.register_buffer("kept", torch.zeros(4))
    return model


# With the line that writes, and what it writes to.
STATE = {
    "running_mean": ("self.kept += 0.5 * (x.mean(0) - self.kept)\nreturn x - self.kept", 1, "kept"),
    "tail": ("y = x + self.kept\nself.kept.copy_(x[0])\nreturn y", 2, "kept"),
    "through_data": ("y = x + self.kept\nself.kept.data.copy_(x[0])\nreturn y", 2, "kept"),
    "new_data": ("y = x + self.kept\nself.kept.data = x[0]\nreturn y", 2, "kept"),
    "counter": ("self.count += 1\nreturn x * self.count", 1, "count"),
    "history": ("self.seen.append(x.sum())\nreturn x + sum(self.seen)", 1, "seen.0"),
    "first_input": ("if self.table is None:\n    self.table = x.mean(0)\nreturn x + self.table", 2, "table"),
    "first_draw": ("if self.table is None:\n    self.table = torch.randn(4)\nreturn x + self.table", 2, "table"),
    "decay": ("self.layer.weight.data.mul_(0.9)\nreturn self.layer(x)", 1, "layer.weight"),
}


@pytest.mark.parametrize("name", [pytest.param(each, marks=[pytest.mark.smoke] * (each == "tail")) for each in STATE])
def test_state_is_refused(name, exporter_route):
    source, line, changed = STATE[name]
    model = with_state(source)
    with pytest.raises(symbolics.UnsupportedError, match=f"{place_of(model, line)} it changes `{changed}`.*argument"):
        export(model, ZEROS, exporter_route)


@pytest.mark.parametrize("name", ["running_mean", "tail", "counter"])
def test_the_state_of_a_script_is_refused(name):
    require("script")
    source, line, changed = STATE[name]
    model = model_of(source, count=0)
    model.register_buffer("kept", torch.zeros(4))
    with pytest.raises(symbolics.UnsupportedError, match=f"{place_of(model, line)}.* it changes `{changed}`"):
        export(model, ZEROS, "script")


@pytest.mark.parametrize("source", [STATE["tail"][0], "self.kept.add_(1)\nreturn x * self.kept"])
def test_a_table_alone_refuses_a_buffer_that_keeps_state(source):
    require("dynamo")
    with pytest.raises(Exception) as raised:
        export_as_is(with_state(source), ZEROS, "dynamo", custom_translation_table=symbolics.translation_table())
    assert "it changes `kept`" in str(raised.value.__cause__)


NO_STATE = [
    "self.kept.copy_(x[0])\nreturn x + self.kept",
    "self.kept.clamp_(min=1)\nreturn x + self.kept",
    "self.count += 1\nself.table = x * 2\nreturn self.table",
    "if self.table is None:\n    self.table = torch.arange(4.0)\nreturn x + self.table",
    "torch.manual_seed(0)\nreturn x + 1",
]


@pytest.mark.parametrize("source", NO_STATE)
def test_what_no_later_call_depends_on_is_no_state(source, exporter_route):
    check(with_state(source), ZEROS, exporter_route)


@pytest.mark.parametrize("source", NO_STATE[:2])
def test_nor_is_it_for_a_table_alone(source):
    require("dynamo")
    table = symbolics.translation_table()
    (result,) = runner(export_as_is(with_state(source), ZEROS, "dynamo", custom_translation_table=table))(*ZEROS[1])
    assert (result == 2).all()


def test_looking_for_state_leaves_the_model_and_the_generator_as_stock_does(exporter_route):
    def after(exporter):
        torch.manual_seed(5)
        model = with_state("self.count += 1\nself.kept.add_(1)\nreturn x + torch.rand(4)")
        exporter(model, ZEROS, exporter_route)
        return model.count, model.kept.tolist(), torch.initial_seed(), torch.rand(()).item()

    assert after(export) == after(export_as_is)


def test_the_ways_out_of_state(exporter_route):
    stream = model_of("x + kept, x[0] * 1", "x, kept")
    check(stream, [(torch.randn(size, 4), torch.randn(4)) for size in (2, 3)], exporter_route)
    initialized = with_state(STATE["first_input"][0])
    initialized(torch.randn(5, 4))
    check(initialized, batches(2, 3), exporter_route)


def test_without_strict_state_gives_a_warning(exporter_route):
    with export_warnings() as messages:
        export(with_state(STATE["tail"][0]), ZEROS, exporter_route, strict=False)
    assert len(messages) == 1 and "may be wrong" in messages[0]


SEEDING = {
    "the_seed_in_force": "torch.manual_seed(0)\nreturn x + torch.randn(4)",
    "forked": "with torch.random.fork_rng():\n    torch.manual_seed(3); y = torch.rand(4)\nreturn x + y",
    "new_generator": "own = torch.Generator().manual_seed(1)\nreturn x + torch.randn(4, generator=own)",
    "own_generator": "self.own.manual_seed(1)\nreturn x + torch.randn(4, generator=self.own)",
}


@pytest.mark.parametrize("name", SEEDING)
def test_a_model_that_seeds_itself_is_refused(name, exporter_route):
    model = with_state(SEEDING[name])
    torch.manual_seed(0)
    with pytest.raises(symbolics.UnsupportedError, match=f"draw in {place_of(model, 2)}.*Draw once in __init__"):
        export(model, ZEROS, exporter_route)


def test_a_script_that_seeds_itself_is_refused():
    require("script")
    with pytest.raises(symbolics.UnsupportedError, match="seeds its generator"):
        export(model_of(SEEDING["the_seed_in_force"]), ZEROS, "script")


def test_a_result_that_hangs_on_pythons_random_numbers_is_refused(exporter_route):
    check(with_state("self.random.random()\nreturn x + 1"), ZEROS, exporter_route)
    with pytest.raises(symbolics.UnsupportedError, match=r"Python's or NumPy's random numbers.*torch\.rand"):
        export(with_state("x * self.random.random()"), ZEROS, exporter_route)


@pytest.mark.parametrize("test", ["self.random.random() < 0.01", "self.np.random.rand() > 0.99"])
def test_a_rare_random_choice_in_python_is_refused(test, exporter_route):
    model = model_of(f"-x if {test} else x + 1", random=random, np=np)
    random.seed(0)
    np.random.seed(0)
    with pytest.raises(symbolics.UnsupportedError, match="Python's or NumPy's random numbers"):
        export(model, ZEROS, exporter_route)


@pytest.mark.smoke
def test_dropout_left_in_training_mode_stays_live(route):
    model = model_of("self.off(self.live(x))", live=nn.Dropout(0.25), off=nn.Dropout(0.5))
    model.live.train()
    run = runner(export(model, [(torch.ones(2, 4000),), (torch.ones(3, 4000),)], route, seed=1))
    first, second = (run(torch.ones(3, 4000))[0] == 0 for _ in range(2))
    assert abs(first.mean() - 0.25) < 0.02 and abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.05
    assert (model.training, model.live.training, model.off.training) == (False, True, False)


@pytest.mark.skipif(TORCH < (2, 1), reason="this exporter has no batch norm in training mode")
def test_batch_norm_left_in_training_mode_uses_the_batch(exporter_route):
    model = model_of("self.norm(self.conv(x))", conv=nn.Conv1d(4, 4, 1), norm=nn.BatchNorm1d(4))
    model.norm.train()
    check(model, [(torch.randn(size, 4, 5),) for size in (2, 3)], exporter_route)


@pytest.mark.parametrize("first", [None, torch.ones(1)])
def test_a_buffer_that_is_replaced_on_first_use_is_no_state(first):
    require("dynamo")
    source = """
    if self.table is None or self.table.size(0) != x.size(1):
        self.table = torch.arange(x.size(1)).sin() + torch.tensor(2.0)
    return x * self.table
    """
    model = model_of(source)
    model.register_buffer("table", first)
    check(model, tensors((2, 3), (4, 5)), "dynamo")


def test_a_buffer_that_is_replaced_with_the_input_is_state():
    require("dynamo")
    model = model_of("y = x * self.table.sum()\nself.table = x.sum(0)\nreturn y")
    model.register_buffer("table", torch.ones(1))
    with pytest.raises(symbolics.UnsupportedError, match="changes `table`"):
        export(model, tensors((2, 3)), "dynamo")


def test_a_change_to_an_argument_is_no_state():
    """torch.export rejects this object, and that error must stand."""
    require("dynamo")
    model = model_of("cache.keys.append(x)\nreturn sum(cache.keys)", "x, cache")
    with symbolics.installed():
        example = torch.ones(2), types.SimpleNamespace(keys=[torch.ones(2)])
        program = torch.onnx.export(model, example, dynamo=True, verbose=False)
    assert [each.name for each in program.model.graph.outputs] == [
        "output",
        "output.cache.keys.0",
        "output.cache.keys.1",
    ]


def test_state_is_seen_though_a_first_attempt_has_failed():
    source = "if self.table is None:\n    self.table = x.mean(0)\nreturn F.max_pool1d(x + self.table, 2, ceil_mode=up)"
    with pytest.raises(symbolics.UnsupportedError, match="changes `table`"):
        export(model_of(source, "x, up=True", table=None), ZEROS, "trace")


@pytest.mark.parametrize(
    "write", ["y.numpy()[0] = 3", "y.detach().numpy()[:] *= 2", "y.apply_(lambda each: each * 2 + 1)"]
)
@pytest.mark.parametrize("result", ["y", "x + y[0]"])
def test_a_traced_write_that_goes_around_pytorch_is_refused(write, result):
    model = model_of(f"y = torch.ones(2, 4)\n{write}\nreturn {result}")
    with pytest.raises(symbolics.UnsupportedError, match=r"through NumPy or a Python function.* \(see .*py:4"):
        export(model, tensors((2, 4)), "trace")


def test_a_traced_array_that_is_only_read_or_takes_the_tensors_place_is_fine():
    source = """
    y, z = torch.ones(4), torch.ones(4)
    read, written = y.numpy(), z.numpy()
    written[0] = read.sum()
    y += 1
    return x * y + torch.from_numpy(written)
    """
    check(source, tensors((2, 4), (3, 4)), "trace")

"""A number that changes with the input is looked up in a set or a dict, where the example's own may find nothing."""

import collections
import functools
import textwrap

import numpy as np
import pytest
import torch
from branching import assert_stops, batches, guarded
from harness import check, export, export_warnings, model_of, needs_a_recent_torch, op_counts, runner
from torch import nn

import symbolics

pytestmark = needs_a_recent_torch
ROWS = "(x[:, 0] * 0 + 1).sum().long()"  # the size, as a number from the data
FILLS_A_CACHE = """
if key not in self.cache:
    self.cache[key] = torch.arange(n)[:, None]
return x * self.cache[key]
"""


def looking_up(source):
    tables = {
        "scales": {3: 2.0, 6: 4.0},
        "shapes": {(3, 4), (6, 2)},
        "names": {"3x4": 2.0, "6x4": 4.0},
        "layers": nn.ModuleDict({"3": nn.Linear(4, 4), "6": nn.Tanh()}),
        "levels": [{2: 3.0}, {3: 2.0, 6: 4.0}],
        "special": [3, 6],
        "three": 3,
        "with_default": collections.defaultdict(lambda: 1.0, {3: 2.0, 6: 4.0}),
        "large": dict.fromkeys([3, *range(20, 100)], 2.0),
        "get_scales": lambda: {3: 2.0},
        "shifted": lambda table: {key + 1: item for key, item in table.items()},
        "head_3": nn.Tanh(),
        "gain_6": nn.Parameter(torch.tensor(4.0)),
    }
    ending = source if "return " in source else f"return {source}"
    return model_of(f"n = x.size(0)\n{ending}", cache={}, **tables)


@pytest.mark.parametrize(
    "source",
    [
        "x * 2 if n in {3, 6} else x",
        "x * {3: 2.0}.get(n, 1.0)",
        "x * {3: 2.0, 6: 4.0}.get(n, 1.0)",
        "x * self.scales.get(n, 1.0)",
        "scales = self.scales\nreturn x * scales[n] if n in scales else x",
        "x * {1.5: 2.0}.get(n / 2, 1.0)",
        f"x * 2 if ({ROWS} / 2).item() in {{1.5, 3.0}} else x",
        "x * self.levels[1].get(n, 1.0)",
        "x * 2 if x.shape in self.shapes else x",
        "x * 2 if n in {self.three, 6} else x",
        "x * self.with_default[n]",
        "x * 2 if n in self.scales.keys() else x",
        "scales = self.get_scales()\nreturn x * scales.get(n, 1.0)",
        "x * self.scales.get(len(x), 1.0)",
        "x * self.scales.get(int(n), 1.0)",
        f"x * 2 if {ROWS}.item() in {{3, 6}} else x",
        f"x * self.scales.get(int({ROWS}), 1.0)",
    ],
)
@pytest.mark.parametrize("example", [5, 3])
def test_each_key_is_a_branch(source, example):
    check(looking_up(source), batches(example, 2, 3, 4, 6, 9), "trace")


@pytest.mark.parametrize(
    "source",
    [
        "x * 2 if n in {3, 6} else x",
        "x * self.scales.get(n, 1.0)",
        "x * self.scales.get(int(n), 1.0)",
        "x * self.with_default[n]",
        "x * 2 if x.shape in self.shapes else x",
        f"x * 2 if {ROWS}.item() in {{3, 6}} else x",
    ],
)
@pytest.mark.parametrize("example", [5, pytest.param(3, marks=pytest.mark.slow)])
def test_each_key_is_a_branch_on_dynamo(source, example):
    check(looking_up(source), batches(example, 2, 3, 4, 6, 9), "dynamo")


@pytest.mark.parametrize(
    "test", ["n in self.large", "n in self.get_scales()", "n in self.shifted(self.scales)", "len({n, x.size(1)}) == 1"]
)
def test_keys_that_are_not_all_known_fail_on_dynamo(test):
    with pytest.raises(Exception, match="unhashable"):
        export(looking_up(f"x * 2 if {test} else x"), batches(5, 3), "dynamo")


@pytest.mark.parametrize(
    "source",
    [
        "self.layers[str(n)](x) if str(n) in self.layers else x",
        "key = f'{n}x{x.size(1)}'\nreturn x * self.names.get(key, 1.0)",
        "x * getattr(self, f'gain_{n}', 1.0)",
        "name = f'head_{n}'\nreturn getattr(self, name)(x) if hasattr(self, name) else x",
    ],
)
@pytest.mark.parametrize("example", [5, pytest.param(3, marks=pytest.mark.slow)])
def test_a_size_in_the_text_of_a_key(source, example, exporter_route):
    check(looking_up(source), batches(example, 2, 3, 4, 6, 9), exporter_route)


@pytest.mark.parametrize("lookup", ["self.scales[n]", "self.scales[len(x)]", "self.names[f'{n}x4']"])
def test_a_key_that_must_be_there(lookup):
    check(looking_up(f"x * {lookup}"), batches(3, 6), "trace")


def test_an_error_that_shows_a_linked_number_is_the_models_own():
    with pytest.raises(KeyError, match="5"):
        export(looking_up("x * self.scales[len(x)]"), batches(5), "trace")


@pytest.mark.parametrize(
    "test, route",
    [
        ("len([0] * n) in self.scales", "dynamo"),
        ("n in self.large", "trace"),
        (f"{ROWS}.item() in self.large", "trace"),
        ("n in self.get_scales()", "trace"),
        ("n in self.shifted(self.levels[0])", "trace"),
        ("self.shifted({2: 1.0}).get(n)", "trace"),
        ("n in {self.three * 1, 7}", "trace"),
        ("self.get_scales().get(len(x))", "trace"),
        ("n / 2 in set([1.5])", "trace"),
        ("n in {each * 3 for each in (1, 10)}", "trace"),
        (f"{ROWS}.numpy() in self.special", "trace"),
        (f"{ROWS}.numpy() in (3, 8)", "trace"),
    ],
)
def test_a_plain_number_that_may_be_found_gets_a_guard(test, route):
    model, inputs = looking_up(f"x * 2 if {test} else x"), batches(12, 3)
    run = runner(guarded(model, inputs, route)[0])
    np.testing.assert_allclose(run(*inputs[0])[0], model(*inputs[0]))
    assert_stops(run, inputs[1], model, line=2)


@pytest.mark.parametrize("key, route", [("n", "trace"), ("(n, x.dtype)", "trace"), ("f'{n}'", "dynamo")])
def test_a_cache_that_earlier_calls_have_filled_is_no_table(key, route):
    model = looking_up(f"key = {key}{FILLS_A_CACHE}")
    inputs = batches(5, 3, 6)
    model(*inputs[0])
    model(*inputs[1])
    assert op_counts(check(model, inputs, route))["If"] == 0


@pytest.mark.parametrize("key", ["n", "(x.shape, x.dtype)"])
@pytest.mark.parametrize("kind", [dict, collections.OrderedDict])
def test_a_cache_by_a_size(key, kind, exporter_route):
    model = looking_up(f"key = {key}{FILLS_A_CACHE}")
    model.cache = kind()
    assert op_counts(check(model, batches(5, 3, 4), exporter_route))["If"] == 0


def test_on_dynamo_what_a_cache_holds_is_a_branch():
    model = looking_up(f"key = n{FILLS_A_CACHE}")
    model.cache[3] = torch.ones(3, 1)
    assert op_counts(check(model, batches(5, 3, 4), "dynamo"))["If"] == 1


def test_on_dynamo_a_dict_compares_the_sizes_in_it():
    source = "self.cache.clear()\nself.cache[n] = 1\nself.cache[9 - n // 2] = 2\nreturn x * len(self.cache)"
    model = looking_up(source)
    check(model, batches(5, 6, 7), "dynamo")


def test_a_global_cache_keeps_nothing_of_a_capture():
    source = "if n not in CACHE:\n    CACHE[n] = torch.arange(n)[:, None]\nreturn x.squeeze(0) * CACHE[n]"
    model = looking_up(source)
    cache = model.forward.__globals__["CACHE"] = {}
    check(model, batches(5, 1, 3), "dynamo")
    assert {(type(key), type(item)) for key, item in cache.items()} == {(int, torch.Tensor)}


def test_a_count_for_each_size_is_state(exporter_route):
    model = looking_up("self.cache[n] = self.cache.get(n, 0) + 1\nreturn x * self.cache[n]")
    with pytest.raises(symbolics.UnsupportedError, match="state"):
        export(model, batches(5, 3), exporter_route)


def test_a_cache_that_comes_out_of_a_call_is_no_table():
    source = """
        if n not in self.get_cache():
            self.get_cache()[n] = torch.arange(n)[:, None]
        return x * self.get_cache()[n]
    """
    model = looking_up(textwrap.dedent(source))
    model.get_cache = lambda: model.cache
    assert op_counts(check(model, batches(5, 3, 6), "trace"))["If"] == 0


def test_a_cache_by_a_linked_number_needs_no_guard():
    model = model_of("x * self.cache.setdefault(len(x), torch.arange(len(x))[:, None])", cache={})
    inputs = batches(5, 20, 6)
    model(*inputs[1])
    check(model, inputs, "trace")


def test_the_cache_of_a_function_is_no_table():
    model = looking_up("x * self.get(n)")
    model.get = functools.cache(lambda n: torch.arange(n)[:, None])
    model(*batches(5)[0])
    assert op_counts(check(model, batches(5, 3, 6), "trace"))["If"] == 0


def test_a_lookup_that_only_logs_changes_nothing(exporter_route):
    model = looking_up("print(self.names.get(f'{n}x4'))\nreturn x * 2")
    with export_warnings() as messages:
        proto = check(model, batches(5, 3, 6), exporter_route)
    assert not messages
    assert op_counts(proto)["If"] == 0


@pytest.mark.parametrize(
    "source",
    [
        "x * len({n, x.size(1)})",
        "x * len(set(x.shape))",
        "x * len({each.shape for each in (x, x[:3], x.t())})",
        "seen = set()\nseen.add(n)\nreturn x * 2 if 7 - n in seen or n // 2 + 3 in seen else x",
    ],
)
@pytest.mark.parametrize("example", [9, 4])
def test_a_set_compares_the_sizes_in_it(source, example):
    check(looking_up(source), batches(example, 2, 3, 4, 5, 6), "trace")


def test_a_set_of_shapes_gives_the_same_file_each_time():
    model = looking_up("x * len({each.shape for each in (x, x[:3], x.t())})")
    files = [check(model, batches(9, 3, 4), "trace") for _ in range(6)]
    assert all(op_counts(each) == op_counts(files[0]) for each in files)


def test_a_global_set_keeps_no_size_of_a_trace():
    model = looking_up("if n not in SEEN:\n    SEEN.add(n)\n    print('new')\nreturn x * 2 if n > 3 else x")
    seen = model.forward.__globals__["SEEN"] = set()
    assert op_counts(check(model, batches(5, 2, 4), "trace"))["If"] <= 2
    assert {type(each) for each in seen} == {int}


def test_a_check_that_sizes_are_alike_keeps_the_graph():
    model = looking_up("assert len({each.size(0) for each in (x, x.sin())}) == 1\nreturn x * 2")
    assert op_counts(check(model, batches(5, 3), "trace"))["If"] == 0


def test_numbers_that_are_compared_through_a_set_are_guarded():
    source = "seen = {-1, x[0].argmax().item()}\nreturn x * 2 if x[1].argmax().item() in seen else x"
    model, inputs = model_of(source), [(torch.eye(4),), (torch.eye(4)[[0, 0]],)]
    run = runner(guarded(model, inputs, "trace")[0])
    with pytest.raises(Exception, match="symbolics guard"):
        run(*inputs[1])

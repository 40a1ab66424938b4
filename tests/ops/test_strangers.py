"""A traced model uses a tensor that the tracer has not seen being made."""

import concurrent.futures
import functools
import pickle

import numpy as np
import pytest
import torch
from branching import batches, place_of
from harness import check, export, model_of, needs_a_recent_torch

import symbolics

pytestmark = needs_a_recent_torch


def in_a_thread(x):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        return pool.submit(torch.sin, x).result()


def through_pickle(x):
    return pickle.loads(pickle.dumps(x))


def through_dlpack(x):
    return torch.from_dlpack(torch.to_dlpack(x))


@pytest.mark.parametrize("detour", [in_a_thread, through_pickle, through_dlpack])
@pytest.mark.parametrize("example", [torch.ones(5, 4), torch.zeros(5, 4, dtype=torch.int64)], ids=["floats", "tokens"])
def test_one_that_comes_from_the_input_is_refused(detour, example):
    model = model_of("y = self.detour(x)\nreturn x + y", detour=detour)
    with pytest.raises(symbolics.UnsupportedError, match=f"{place_of(model, 2)}.*another thread"):
        export(model, [(example,)], "trace")


def test_one_that_forward_loads_is_kept(tmp_path):
    torch.save(torch.randn(4), tmp_path / "mean.pt")
    check(model_of("x - torch.load(self.path)", path=tmp_path / "mean.pt"), batches(5, 3), "trace")


def test_on_the_side_that_the_example_does_not_take():
    model = model_of("x if x.size(0) > 4 else x + self.detour(x)", detour=in_a_thread)
    with pytest.raises(symbolics.UnsupportedError, match="another thread"):
        export(model, batches(5, 3), "trace")


@pytest.mark.parametrize("before", ["print(x.tolist())", "x = x * math.atan(x.size(0))", "x = x * x.numpy().std()"])
def test_beside_a_number_that_leaves_the_graph(before):
    model = model_of(f"{before}\nreturn x + self.detour(x)", detour=in_a_thread)
    with pytest.raises(symbolics.UnsupportedError, match="another thread"):
        export(model, batches(5, 3), "trace")


def test_beyond_more_branches_than_the_search_tries():
    source = """
        for place, step in enumerate(self.steps):
            if x.flatten()[place] > 0:
                x = x + step(x).abs()
        return x
    """
    model = model_of(source, steps=[torch.cos] * 5 + [in_a_thread] + [torch.cos] * 5)
    with pytest.raises(symbolics.UnsupportedError, match="another thread"):
        export(model, [(-torch.rand(5, 4),)], "trace")


@pytest.mark.parametrize(
    "source",
    [
        "x + self.detour(torch.ones(4))",
        "x + self.cached(4) * self.cached(4)",
        "x + torch.from_dlpack(self.table)",
        "print(self.detour(x).sum())\nreturn x * 2",
    ],
)
def test_one_that_is_constant_or_only_logged_is_kept(source):
    cached = functools.cache(lambda count: in_a_thread(torch.ones(count)).cumsum(0))
    model = model_of(source, detour=in_a_thread, cached=cached, table=np.ones(4, np.float32))
    check(model, batches(5, 3), "trace")


def test_a_global_table_that_grows_for_another_side_is_kept():
    grows = "if n > len(TABLE[0]):\n    TABLE[0] = torch.arange(1000.0)"
    model = model_of(f"n = x.size(0)\n{grows}\nreturn x * TABLE[0][:n, None]")
    model.forward.__globals__["TABLE"] = [torch.arange(8.0)]
    check(model, batches(5, 3, 20), "trace", quiet=False)

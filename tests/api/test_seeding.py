"""Separate draws stay separate, with and without a seed."""

import copy
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from distribution_checks import assert_fits, assert_independent, to_uniform
from harness import TORCH, export, export_as_is, model_of, no_export_warning, nodes, require, runner, tensors
from scipy import stats

import symbolics

SIZES = (3, 4), (400, 300)
MIXED = "torch.randn_like(x), torch.randn_like(x), torch.rand_like(x), torch.rand_like(x), torch.rand_like(x)"
MIXED_DISTRIBUTIONS = [stats.norm()] * 2 + [stats.uniform()] * 3


def seeds(proto):
    return [attribute.f for node in nodes(proto) for attribute in node.attribute if attribute.name == "seed"]


def assert_jointly_independent(outputs, distributions):
    uniform = [to_uniform(draws, distribution) for draws, distribution in zip(outputs, distributions)]
    for position, (a, draws, distribution) in enumerate(zip(uniform, outputs, distributions)):
        assert_fits(draws, distribution)
        for b in uniform[:position]:
            assert_independent(a, b)
    for a, b, c in zip(uniform, uniform[1:], uniform[2:]):
        assert_independent((a - 2 * b + c) % 1, b)


@pytest.mark.smoke
@pytest.mark.parametrize("target", ["portable", "cpu"])
@pytest.mark.parametrize("seed", [None, 0])
@pytest.mark.slow_with(exporter_route="dynamo", target="cpu")
def test_nodes_are_independent_under_small_process_seeds(seed, target, exporter_route):
    proto = export(model_of(MIXED), tensors(*SIZES), exporter_route, seed=seed, target=target)
    for process_seed in (0, 1, 42):
        onnxruntime.set_seed(process_seed)
        assert_jointly_independent(runner(proto)(torch.ones(SIZES[1])), MIXED_DISTRIBUTIONS)


@pytest.mark.smoke
@pytest.mark.parametrize("draw", ["torch.randn(400, 300)", "torch.randn_like({})"])
def test_the_first_two_nodes_of_a_file_differ_under_process_seed_zero(draw, exporter_route):
    model = model_of(f"{draw.format('x')}, {draw.format('y')}", "x, y")
    inputs = torch.ones(SIZES[1]), torch.ones(SIZES[1])
    proto = export(model, [inputs], exporter_route)
    onnxruntime.set_seed(0)
    assert_jointly_independent(runner(proto)(*inputs), [stats.norm()] * 2)


@pytest.mark.parametrize(
    ("draw", "target"),
    [
        ("torch.rand_like(x)", "portable"),
        ("torch.bernoulli(x * 0.5)", "portable"),
        ("torch.randn_like(x)", "portable"),
        ("torch.randn_like(x)", "cpu"),
    ],
)
@pytest.mark.parametrize("how", ["trace", "dynamo", "table"])
@pytest.mark.slow_with(how="dynamo")
def test_draws_are_uncorrelated_on_the_first_run_of_fresh_processes(draw, target, how):
    require("trace" if how == "trace" else "dynamo")
    x = torch.ones(2**15 if target == "cpu" else 8)
    model = model_of(", ".join([draw] * 3))
    if how == "table":
        proto = export_as_is(
            model, [(x,)], "dynamo", custom_translation_table=symbolics.translation_table(target=target)
        )
    else:
        proto = export(model, [(x,)], how, target=target)
    rows = []
    for process_seed in np.random.default_rng(0).integers(2**31, size=400):
        onnxruntime.set_seed(int(process_seed))
        rows.append(
            np.concatenate(
                [each[[0, 1, 2, 7, 256 % len(x), -1]][: 4 if len(x) == 8 else 6] for each in runner(proto)(x)]
            )
        )
    for values in (np.array(rows), np.abs(np.array(rows) - np.median(rows))):
        varying = values[:, values.std(0) > 0]
        between = (
            np.corrcoef(varying.T) * (1 - np.kron(np.eye(3), np.ones((varying.shape[1] // 3,) * 2)))
            if varying.size
            else 0
        )
        assert np.abs(between).max() < 0.22  # 4.4 standard errors


def test_a_draw_like_a_view_differs_from_one_like_its_tensor(route):
    model, x = model_of("torch.randn_like(x.view(4, 8)), torch.randn_like(x)"), torch.ones(32)
    proto = export(model, [(x,)], route)
    onnxruntime.set_seed(0)
    first, second = runner(proto)(x)
    assert not np.isin(first, second).any()


@pytest.mark.parametrize("seed", [None, 2])
def test_each_call_of_a_local_function_has_its_own_noise(seed):
    layer = model_of("torch.randn_like(x), torch.rand(x.shape)")
    outer = model_of("self.layer(x)", layer=layer)
    model = model_of("*self.first(x), *self.second(x)", first=outer, second=copy.deepcopy(outer))
    functions = {type(layer), type(outer)}
    proto = export(model, tensors(*SIZES), "trace", opset=16, seed=seed, export_modules_as_functions=functions)
    assert {type(layer).__name__, type(outer).__name__} <= {each.name for each in proto.functions}
    assert_jointly_independent(runner(proto)(torch.ones(SIZES[1])), [stats.norm(), stats.uniform()] * 2)


def test_the_users_own_random_nodes_are_kept_apart_and_their_seeds_stay():
    def symbolic(g, x):
        return g.op(
            "Add",
            g.op("RandomUniformLike", x, low_f=2.0, high_f=4.0),
            g.op("RandomNormalLike", x, seed_f=7.0, scale_f=1e-30),
        )

    torch.onnx.register_custom_op_symbolic("aten::tanh", symbolic, 11)
    try:
        proto = export(model_of("x.tanh(), (x * 2).tanh()"), tensors(*SIZES), "trace")
    finally:
        torch.onnx.unregister_custom_op_symbolic("aten::tanh", 11)
    onnxruntime.set_seed(0)
    assert seeds(proto).count(7.0) == 2
    assert_jointly_independent(runner(proto)(torch.ones(SIZES[1])), [stats.uniform(2, 2)] * 2)


LOOPS = """
a, b, c, d = x, x, x, x
for _ in range(x.size(0) // x.size(0)):
    a, b = torch.randn_like(a), torch.rand_like(b)
for _ in range(x.size(0) // x.size(0)):
    c, d = torch.randn_like(c), torch.rand_like(d)
e = torch.randn_like(x) if bool(x.sum() > 0) else x
f = torch.randn_like(x) if bool(x.mean() > 0) else x
return a, c, e, f, torch.randn_like(x), b, d
"""
CONDS = """
draws = [torch.cond(x.sum() > k, draw, torch.neg, (x,))
         for k, draw in enumerate([lambda t: torch.randn_like(t)] * 4 + [lambda t: torch.rand_like(t)] * 2)]
return (*draws[:4], torch.randn_like(x), *draws[4:])
"""


@pytest.mark.parametrize("target", ["portable", "cpu"])
@pytest.mark.parametrize("seed", [None, 5])
@pytest.mark.parametrize(("route", "source"), [("script", LOOPS), ("dynamo", CONDS)], ids=["loops", "conds"])
@pytest.mark.slow_with(route="dynamo", target="cpu")
def test_bodies_are_independent(route, source, seed, target):
    require(route)
    proto = export(model_of(source), tensors(*SIZES, std=0), route, seed=seed, target=target)
    outputs = []
    for process_seed in (1, 42):
        onnxruntime.set_seed(process_seed)
        outputs.append(runner(proto)(torch.ones(SIZES[1])))
        assert_jointly_independent(outputs[-1], [stats.norm()] * 5 + [stats.uniform()] * 2)
    assert all(np.array_equal(a, b) == (seed is not None) for a, b in zip(*outputs))


@pytest.mark.smoke
def test_a_seed_repeats_the_sequence_of_results(route):
    model, inputs = model_of(f"{MIXED}, torch.randint(1000, x.shape), F.dropout(x, 0.5, True)"), tensors(*SIZES)
    first, again, other = (export(model, inputs, route, seed=seed) for seed in (7, 7, 8))
    assert seeds(first) == seeds(again) and not set(seeds(first)) & set(seeds(other))
    assert len(set(seeds(first))) == sum(node.op_type.startswith("Random") for node in nodes(first))

    def sequence(process_seed):
        onnxruntime.set_seed(process_seed)
        run = runner(first)
        return np.array([run(*inputs[1]) for _ in range(2)])

    assert np.array_equal(sequence(1), sequence(2))
    assert not any(np.array_equal(a, b) for a, b in zip(*sequence(1)))


def test_one_table_gives_the_same_seeds_twice():
    require("dynamo")
    table, model = symbolics.translation_table(seed=7), model_of(MIXED)
    first, again = (export_as_is(model, tensors(*SIZES), "dynamo", custom_translation_table=table) for _ in range(2))
    assert len(set(seeds(first))) == 5 and seeds(first) == seeds(again)


@pytest.mark.parametrize("target", ["portable", "cpu"])
def test_without_a_seed_two_processes_differ(target, tmp_path):
    (tmp_path / "m.onnx").write_bytes(
        export(model_of(MIXED), tensors(*SIZES), "trace", target=target).SerializeToString()
    )
    code = (
        "import onnxruntime, numpy; session = onnxruntime.InferenceSession('m.onnx');"
        "print(*(y.sum() for y in session.run(None, {'in0': numpy.ones((9, 9), 'f')})))"
    )
    first, second = (subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).split() for _ in range(2))
    assert len(first) == 5 and all(a != b for a, b in zip(first, second))


@pytest.mark.skipif(TORCH < (2, 3), reason="the tracer refuses generator objects")
def test_a_generator_object_is_an_ordinary_draw_with_one_warning():
    source = "torch.randn(x.shape, generator=self.own), torch.empty_like(x).uniform_(generator=self.own)"
    with pytest.warns(symbolics.ExportWarning, match="generator") as caught:
        proto = export(model_of(source, own=torch.Generator()), tensors(*SIZES), "trace")
    assert sum(each.category is symbolics.ExportWarning for each in caught) == 1
    assert_jointly_independent(runner(proto)(torch.ones(SIZES[1])), [stats.norm(), stats.uniform()])


@pytest.mark.skipif(TORCH < (2, 9), reason="no opset 22")
def test_opset_22_warns_once_and_names_the_way_out(exporter_route):
    with pytest.warns(symbolics.ExportWarning, match=r'noise="seed".*opset_version=21') as caught:
        export(model_of(MIXED), tensors(*SIZES), exporter_route, opset=22)
    assert sum(each.category is symbolics.ExportWarning for each in caught) == 1
    with no_export_warning():
        proto = export(model_of(MIXED), tensors(*SIZES), exporter_route, opset=21)
    assert_jointly_independent(runner(proto)(torch.ones(SIZES[1])), MIXED_DISTRIBUTIONS)


def test_a_body_never_has_a_plain_draw_whose_stream_the_main_graph_could_share():
    require("script")
    source = "for _ in range(x.size(0)):\n    x = x + torch.randn_like(x)\nreturn x + torch.randn_like(x)"
    (loop,) = (
        node for node in export(model_of(source), tensors(*SIZES), "script").graph.node if node.op_type == "Loop"
    )
    assert {node.op_type for node in loop.attribute[0].g.node if "Random" in node.op_type} == {"RandomUniformLike"}

"""Files for TensorRT and OpenVINO. TensorRT builds engines without a GPU, and runs them only with one."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from deployed import build_engine, engine_runner, openvino_runner
from distribution_checks import assert_fits
from harness import (
    TORCH,
    assert_close,
    check,
    eager,
    export,
    export_as_is,
    export_warnings,
    model_of,
    needs_cpu_half,
    no_export_warning,
    nodes,
    op_counts,
    require,
    runner,
    scrambled,
    tensors,
)
from onnx.reference import ReferenceEvaluator
from scipy import stats
from torch import nn

import symbolics

TARGETS = ["tensorrt", "openvino"]
SHAPES = (2, 4, 6), (3, 4, 9)
PLAIN = """
pieces = x.tensor_split(3, 2)
return (
    F.batch_norm(x, None, None, training=True), x.flatten().argmax(), x[0, 0].min(0)[1], pieces[2] - pieces[0].sum(),
    torch.stack(x.unbind(1)[1:], 2), F.group_norm(x, 2), F.layer_norm(x, x.shape[1:])
)
"""
DRAWS = {
    "x - torch.randn_like(x)": stats.norm(1),
    "1 - torch.rand_like(x)": stats.uniform(),
    "x - torch.rand(x.shape)": stats.uniform(),
    "torch.randn_like(x)": stats.norm(),
    "torch.bernoulli(x * 0.3)": stats.bernoulli(0.3),
    "torch.randint(50_000, x.shape)": stats.randint(0, 50_000),
    "torch.poisson(x * 3)": stats.poisson(3),
    "torch.poisson(x * 2e6)": stats.poisson(2e6),
    "torch.binomial(x * 1e6, x * 0.2)": stats.binom(10**6, 0.2),
    "torch.binomial(x * 1e7, x * 3e-7)": stats.binom(10**7, 3e-7),
    "torch._standard_gamma(x * 0.7)": stats.gamma(0.7),
    "torch.multinomial(x[:, :5], 200, True)": stats.randint(0, 5),
}


def draws_for(target, route, **options):
    inputs = [(torch.ones(500, 200),)]
    with no_export_warning():
        return export(model_of(", ".join(DRAWS)), inputs, route, target=target, **options), inputs


def assert_right_draws(run, args):
    first, second = run(*args), run(*args)
    for sample, distribution in zip(first, DRAWS.values()):
        assert_fits(sample, distribution)
    correlations = np.corrcoef([each.ravel() for each in (*first, *second)]) - np.eye(2 * len(DRAWS))
    assert np.abs(correlations).max() < 0.022  # seven standard errors


@pytest.mark.smoke
@pytest.mark.parametrize("target", ["portable", *TARGETS])
def test_one_graph_serves_every_runtime(target, torchscript_route):
    if torchscript_route == "script" and TORCH < (2, 0):
        pytest.skip("slicing this list needs the script to be evaluated")
    proto = check(PLAIN, tensors(*SHAPES), torchscript_route, target=target)
    assert not [kind for kind in op_counts(proto) if "Sequence" in kind]
    assert not [each for node in nodes(proto) for each in node.attribute if each.name == "training_mode" and each.i]
    ranks = {
        each.name: len(each.type.tensor_type.shape.dim)
        for each in onnx.shape_inference.infer_shapes(proto).graph.value_info
    }
    assert {ranks[node.input[0]] for node in nodes(proto) if node.op_type.startswith("Arg")} == {2}


def test_draws_are_named_for_tract(route):
    proto = export(model_of("torch.randn_like(x) + torch.rand_like(x)"), tensors(*SHAPES), route)
    assert all(node.name.endswith("Like") for node in nodes(proto) if node.op_type.endswith("Like"))


@pytest.mark.parametrize("target", TARGETS)
def test_draws_for_a_target_are_right_in_onnx_runtime(target):
    proto, inputs = draws_for(target, "trace")
    assert_right_draws(runner(proto), inputs[0])


@pytest.mark.parametrize("how", ["trace", pytest.param("dynamo", marks=pytest.mark.slow)])
def test_openvino_gets_the_draws_right(how):
    require(how)
    proto, inputs = draws_for("openvino", how, seed=3)
    assert_right_draws(openvino_runner(proto), inputs[0])


@pytest.mark.parametrize("how", ["trace", "table"])
def test_unseeded_draws_in_openvino_are_fresh_and_apart(how):
    """OpenVINO's own generator cannot be seeded, so the bounds are ten standard errors wide."""
    model, inputs = (
        model_of("x - torch.randn_like(x), x - torch.randn_like(x), 1 - torch.rand_like(x)"),
        [(torch.zeros(40_000),)],
    )
    if how == "table":
        require("dynamo")
        proto = export_as_is(
            model, inputs, "dynamo", custom_translation_table=symbolics.translation_table(target="openvino")
        )
    else:
        proto = export(model, inputs, how, target="openvino")
    run = openvino_runner(proto)
    samples = [*run(*inputs[0]), *run(*inputs[0])]
    assert np.abs(np.corrcoef(samples) - np.eye(6)).max() < 0.05
    for sample, distribution in zip(samples, (stats.norm(), stats.norm(), stats.uniform())):
        assert stats.kstest(sample, distribution.cdf).statistic < 0.025


def test_openvino_agrees_with_eager(exporter_route):
    model, inputs = model_of(PLAIN), tensors(*SHAPES)
    run = openvino_runner(export(model, inputs, exporter_route, target="openvino"))
    assert_close(run(*inputs[1]), eager(model, inputs[1]))


def test_noise_as_inputs_in_openvino():
    model, inputs = model_of("x + torch.randn_like(x), torch.randint(50_000, x.shape)"), tensors((2, 3), (90, 80))
    run = openvino_runner(export(model, inputs, "trace", target="openvino", noise="inputs"))
    with symbolics.replay(5) as noise:
        want = eager(model, inputs[1])
    assert_close(run(*inputs[1], **noise), want)


@pytest.mark.parametrize("noise", ["runtime", "inputs"])
def test_tensorrt_builds_the_draws(noise):
    proto, inputs = draws_for("tensorrt", "trace", noise=noise)
    assert build_engine(proto, inputs).nbytes


def test_tensorrt_builds_a_draw_of_rank_0():
    inputs = tensors(*SHAPES)
    assert build_engine(export(model_of("x + torch.randn(())"), inputs, "trace", target="tensorrt"), inputs).nbytes


def test_tensorrt_builds_the_norms(exporter_route):
    inputs = tensors(*SHAPES)
    assert build_engine(export(model_of(PLAIN), inputs, exporter_route, target="tensorrt"), inputs).nbytes


@pytest.mark.skipif(not torch.cuda.is_available(), reason="running an engine needs a CUDA device")
def test_an_engine_agrees_with_eager_and_draws_right(exporter_route):
    model, inputs = model_of(PLAIN), tensors(*SHAPES)
    run = engine_runner(export(model, inputs, exporter_route, target="tensorrt"), inputs)
    assert_close(run(*inputs[1]), eager(model, inputs[1]))
    proto, inputs = draws_for("tensorrt", exporter_route)
    assert_right_draws(engine_runner(proto, inputs), inputs[0])


LIMITS = [
    ("tensorrt", "x.repeat(1, 1, 1000)[..., :4000].topk(3840)[0]", "TopK.*at most 3839"),
    ("tensorrt", "x[x > 0]", "NonZero.*TensorRT for RTX lacks.*torch.where.*TensorRT 10"),
    ("tensorrt", "x.scatter_add(0, torch.zeros_like(x).long(), x)", "reduction=add"),
    ("tensorrt", "(x.abs().byte() * 2).float()", "uint8"),
]


@pytest.mark.skipif(TORCH < (2, 1), reason="older versions default to an opset without scatter reductions")
@pytest.mark.parametrize(("target", "source", "message"), LIMITS)
def test_what_a_target_lacks_gives_one_warning_with_the_line(target, source, message, exporter_route):
    with pytest.warns(symbolics.ExportWarning, match=message) as caught:
        export(model_of("self.block(x)", block=model_of(source)), tensors(*SHAPES), exporter_route, target=target)
    (warning,) = (str(each.message) for each in caught if each.category is symbolics.ExportWarning)
    assert " in block (Model" in warning and ".py:3)" in warning


@pytest.mark.parametrize(("step", "count"), [("torch.cat([y, x], 1)", 1), ("y + x.tanh()", 0)])
def test_a_loop_whose_shapes_change_gives_a_warning_for_tensorrt(step, count):
    require("script")
    model = model_of(f"y = x\nfor _ in range(x.size(0)):\n    y = {step}\nreturn y")
    with export_warnings() as messages:
        export(model, tensors(*SHAPES), "script", target="tensorrt")
    assert ["change shape" in each for each in messages] == [True] * count


def test_a_seed_that_tensorrt_ignores_is_refused():
    with pytest.raises(symbolics.UnsupportedError, match=r'aten::randn_like.*noise="seed"'):
        export(model_of("x + torch.randn_like(x)"), tensors(*SHAPES), "trace", target="tensorrt", seed=1)
    check("x + 1", tensors(*SHAPES), "trace", target="tensorrt", seed=1)


SEEDED = "x + torch.randn_like(x), torch.rand(x.size(0), 700)"
SEEDS = [0, 7, -1, 2**31, 2**32 - 1, -(2**40), 0x1F_8123_8765_F321, -(2**53), 2**63 - 1, -(2**63)]


def assert_takes_these_seeds(run, x, seeds):
    for seed in seeds:
        with symbolics.replay(seed):
            want = eager(model_of(SEEDED), (x,))
        normal, uniform = run(x, noise_seed=np.array(seed, np.int64))
        assert_close([normal], want[:1], tolerance=1e-5)
        assert (uniform == want[1].numpy()).all()


@pytest.mark.smoke
@pytest.mark.parametrize("target", ["tensorrt", "openvino"])
def test_the_seed_in_small_integers_gives_the_same_noise(target):
    inputs = tensors(*SHAPES)
    with no_export_warning():
        proto = export(model_of(SEEDED), inputs, "trace", 11, target=target, noise="seed")
    assert_takes_these_seeds(runner(proto), inputs[1][0], SEEDS)


def test_openvino_takes_a_seed_of_53_bits_and_stops_at_more():
    inputs = tensors(*SHAPES)
    run = openvino_runner(export(model_of(SEEDED), inputs, "trace", target="openvino", noise="seed"))
    generator = np.random.default_rng(0)
    others = generator.integers(-(2**53), 2**53, 200) >> generator.integers(30, size=200)
    near_carries = [2**31 + step * 2**16 + offset for step in (-1, 0, 1) for offset in (-65, -1, 0, 63, 255)]
    assert_takes_these_seeds(run, inputs[1][0], [*SEEDS[:-2], *others.tolist(), *near_carries])
    with pytest.raises(Exception, match="reads noise_seed only between"):
        run(*inputs[1], noise_seed=np.array(2**62))


def test_tensorrt_builds_a_file_that_takes_a_seed():
    inputs = tensors(*SHAPES)
    proto = export(model_of("x + torch.randn_like(x)"), inputs, "trace", target="tensorrt", noise="seed")
    assert build_engine(proto, inputs).nbytes


def test_openvino_stops_at_a_computed_bound_that_it_would_get_wrong(exporter_route):
    model, inputs = (
        model_of("torch.randint(x.size(0) ** 2, [50]) + x[0].long()"),
        [(torch.zeros(3),), (torch.zeros(4),)],
    )
    run = openvino_runner(export(model, inputs, exporter_route, target="openvino"))
    assert 9 <= run(*inputs[1])[0].max() < 16
    with pytest.raises(Exception, match="Reshape"):
        run(torch.zeros(5000))


@needs_cpu_half
@pytest.mark.parametrize("target", TARGETS)
def test_norms_keep_their_fused_nodes_and_do_not_overflow_in_float16(target, exporter_route):
    source = "self.group(x), self.layer(x), F.instance_norm(x), F.normalize(x), x.std(1)"
    model = scrambled(model_of(source, group=nn.GroupNorm(2, 4), layer=nn.LayerNorm(64))).half()
    inputs = tensors((2, 4, 64), (3, 4, 64), dtype=torch.half, std=400)
    proto = export(model, inputs, exporter_route, 18, target=target)
    assert (op_counts(proto)["InstanceNormalization"], op_counts(proto)["LayerNormalization"]) == (2, 1)
    assert_close(ReferenceEvaluator(proto).run(None, {"in0": inputs[1][0].numpy()}), eager(model, inputs[1]))


@pytest.mark.parametrize("target", TARGETS)
def test_the_example_detector_keeps_its_branch(target, exporter_route):
    model = runpy.run_path(str(Path(__file__).parents[2] / "examples/detector_with_a_branch.py"))["Detector"]().eval()
    inputs = [(torch.rand(2, 3, 32, 32),), (torch.rand(3, 3, 32, 32) * 0.2,)]
    proto = check(model, inputs, exporter_route, target=target)
    assert op_counts(proto)["If"] == 1
    if target == "tensorrt":
        build_engine(proto, inputs)
        return
    run = openvino_runner(proto)
    for args in inputs:
        assert_close(run(*args), eager(model, args))

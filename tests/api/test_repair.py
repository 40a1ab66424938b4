"""`repair` on the draws of files from any exporter."""

import numpy as np
import onnx
import pytest
import torch
from distribution_checks import assert_fits
from harness import (
    OLD_RUNTIME,
    TORCH,
    assert_close,
    draws_in,
    eager,
    export,
    export_as_is,
    export_warnings,
    model_of,
    no_export_warning,
    require,
    runner,
    tensors,
)
from onnx_files import parsed, repaired, repaired_bytes, run_with_seed
from scipy import stats

import symbolics

SETTINGS = [{}, {"seed": 3}, {"noise": "seed"}, {"target": "cpu"}, {"target": "openvino", "noise": "seed"}]
MANY = 100_000


def assert_equals_replay(proto, model, inputs, tolerance=None):
    assert not draws_in(proto)
    for args, seed in zip(inputs, (5, -(2**62))):
        with symbolics.replay(seed) as noise:
            want = eager(model, args)
        assert_close(run_with_seed(proto, seed, *args, **noise), want, tolerance)


@pytest.mark.smoke
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_every_random_operator_has_its_distribution(settings):
    proto = parsed("""g (float[N] in0, float[2, C] in1) => (
            float[N] a, float[N] b, float[100000] c, float[100000] d, int32[N] e, int64[2, 50000] f, float[N] g) {
        a = RandomNormalLike<mean = 1.0, scale = 2.0>(in0)
        b = RandomUniformLike<low = -1.0, high = 3.0>(in0)
        c = RandomNormal<shape = [100000]>()
        d = RandomUniform<shape = [100000]>()
        e = Bernoulli<dtype = 6>(in0)
        f = Multinomial<sample_size = 50000, dtype = 7>(in1)
        rate = Constant<value = float {0.25}>()
        on = Constant<value = bool {1}>()
        g = Dropout(in0, rate, on)
    }""")
    chances = torch.tensor([[0.1, 0.2, 0.7], [0.5, 0.0, 0.5]])
    with no_export_warning():
        proto = repaired(proto, **settings)
    onnx.checker.check_model(proto, full_check=True)
    a, b, c, d, e, f, g = run_with_seed(proto, 1, torch.full((MANY,), 0.2), chances.log() + 1000)
    for values, expected in ((a, stats.norm(1, 2)), (b, stats.uniform(-1, 4)), (c, stats.norm()), (d, stats.uniform())):
        assert_fits(values, expected)
    assert e.dtype == np.int32 and e.mean() == pytest.approx(0.2, abs=0.01)
    np.testing.assert_allclose([np.bincount(row, minlength=3) / len(row) for row in f], chances, atol=0.015)
    assert (g == 0).mean() == pytest.approx(0.25, abs=0.01) and g.max() == pytest.approx(0.2 / 0.75)
    correlations = np.corrcoef([a, b, c, d, e, f.ravel() * 1.0, g]) - np.eye(7)
    assert np.abs(correlations).max() < 0.025


@pytest.mark.parametrize("noise", ["seed", "inputs"])
@pytest.mark.parametrize("opset", [9, 11, 13, 17, 18])
@pytest.mark.slow_with(opset={13, 17})
def test_pytorchs_own_trace_equals_replay(opset, noise):
    if opset == 18 and TORCH < (2, 1):
        pytest.skip("this torch has no opset 18")
    source = """
    y = F.interpolate(x[None, None], scale_factor=2.0)[0, 0].softmax(0).clamp(0.1, 0.9)
    return y + torch.randn_like(y), torch.rand_like(x.double()), torch.bernoulli(y), torch.multinomial(y, 3, True)
    """
    model, inputs = model_of(source), tensors((2, 3), (5, 4))
    assert_equals_replay(repaired(export_as_is(model, inputs, "trace", opset), noise=noise), model, inputs)


def test_pytorchs_own_dropout_and_half_precision_equal_replay(exporter_route):
    source = "F.dropout(x, 0.3, True), torch.randn_like(x.half()), torch.rand_like(x.half())"
    model, inputs = model_of(source).train(), tensors((2, 3), (5, 4))
    assert_equals_replay(repaired(export_as_is(model, inputs, exporter_route, 17), noise="seed"), model, inputs)


@pytest.mark.parametrize("settings", SETTINGS[:3], ids=str)
def test_half_precision_draws_load_and_stay_below_one(settings):
    proto = parsed("""g (float16[N] in0) => (float16[N] a, float16[100000] b, float16[N] c) {
        a = RandomNormalLike<scale = 2.0>(in0)
        b = RandomUniform<shape = [100000], dtype = 10>()
        c = RandomUniformLike<low = 1.0, high = 2.0>(in0)
    }""")
    a, b, c = run_with_seed(repaired(proto, **settings), 0, torch.zeros(MANY).half())
    assert_fits(a, stats.norm(0, 2))
    assert b.max() < 1 and c.max() < 2 and c.mean(dtype=float) - b.mean(dtype=float) == pytest.approx(1, abs=0.01)


BODIES = """
g (float[N] in0) => (float[N] y, float[N] z) {
    count = Constant<value = int64 {3}>()
    going = Constant<value = bool {1}>()
    total = Loop<body = step (int64 i, bool go, float[N] carried) => (bool on, float[N] next) {
        on = Identity(go)
        next = own.Noisy<scale = 2.0>(carried)
    }>(count, going, in0)
    size = Size(in0)
    is_long = Greater(size, count)
    y = If(is_long) <
        then_branch = a () => (float[N] result) {
            t = Cast<to = 11>(total)  noise = RandomUniformLike(t)  sum = Add(t, noise)  result = Cast<to = 1>(sum)
        },
        else_branch = b () => (float[N] result) {
            t = Identity(total)  noise = Bernoulli(t)  result = Add(t, noise)
        }>
    z = own.Noisy<scale = 1.0>(in0)
}
<domain: "own", opset_import: ["": OPSET]>
Noisy <scale> (t) => (result) { noise = RandomNormalLike<scale: float = @scale>(t)  result = Add(t, noise) }
"""
BODIES_IN_PYTORCH = """
t = x
for _ in range(3):
    t = t + 2 * torch.randn_like(t)
y = (t.double() + torch.rand_like(t.double())).float() if len(x) > 3 else t + (torch.rand_like(t) < t)
return y, x + torch.randn_like(x)
"""


@pytest.mark.parametrize("first", [None, {}, {"seed": 1}], ids=str)
@pytest.mark.parametrize("opset", [16, 18])
def test_draws_in_loops_branches_and_functions(opset, first):
    """The branches use the same names for other types, and the float64 draw is described nowhere."""
    proto = parsed(BODIES.replace("OPSET", str(opset)), opset, domains=', "own": 1')
    if first is not None:
        proto = repaired(proto, **first)
        y, z = runner(proto)(torch.zeros(MANY))
        assert y.var() == pytest.approx(12 + 1 / 12, rel=0.03) and abs(np.corrcoef(y, z)[0, 1]) < 0.02
    assert_equals_replay(repaired(proto, noise="seed"), model_of(BODIES_IN_PYTORCH), tensors((2,), (7,)))


@pytest.mark.parametrize("settings", SETTINGS[:3], ids=str)
@pytest.mark.parametrize("opset", [13, 22])
def test_a_dropout_that_the_request_switches(opset, settings):
    if opset == 22 and OLD_RUNTIME:
        pytest.skip("this runtime has no opset 22")
    text = "g (float[N] in0, float rate, bool on) => (float[N] y) { t = Dropout(in0, rate, on)  y = Neg(t) }"
    proto, x = repaired(parsed(text, opset, ir_version=10), **settings), torch.ones(MANY)
    on, again, off = (run_with_seed(proto, 0, x, rate=np.float32(0.3), on=flag)[0] for flag in (True, True, False))
    assert (on == 0).mean() == pytest.approx(0.3, abs=0.01) and (off == -1).all()
    assert (on == again).all() or not settings


def test_a_seed_of_the_files_own_stays_unless_another_is_given():
    proto = parsed("g (float[N] in0) => (float[N] y) { y = Bernoulli<seed = 77.0>(in0) }")
    seeds = [draws_in(repaired(proto, seed=seed))[0].attribute for seed in (None, 1)]
    assert [[each.f for each in own if each.name == "seed"] == [77.0] for own in seeds] == [True, False]


OWN_DRAWS = """
unused = torch.randn_like(x)
a, b = torch.rand_like(x), torch.randn(x.size(0), 64)
return torch.randn_like(x), b, a, torch.randint(9, x.shape), F.dropout(x, 0.3, True), torch.rand(x.size(0), 64)
"""


@pytest.mark.parametrize("first", [{}, {"seed": 1}, {"target": "cpu"}, {"target": "openvino"}], ids=str)
@pytest.mark.slow_with(exporter_route="dynamo")
def test_a_finished_file_takes_another_mode(first, exporter_route):
    model, inputs = model_of(OWN_DRAWS), tensors((2, 3), (5, 4))
    finished = export(model, inputs, exporter_route, **first)
    assert repaired(finished, **first) == finished
    for noise in ("seed", "inputs"):
        assert_equals_replay(repaired(finished, noise=noise), model, inputs)
    reseeded = repaired(finished, seed=2)
    assert_close(runner(reseeded)(*inputs[1]), list(map(torch.from_numpy, runner(reseeded)(*inputs[1]))))
    assert symbolics.verify(model, reseeded, inputs)


def test_a_finished_file_with_python_branches_keeps_its_numbers(exporter_route):
    source = """
    if x.sum() > 0:
        x = x + torch.rand_like(x)
    return x + torch.randn_like(x)
    """
    model, inputs = model_of(source), [(torch.ones(2, 3),), (-torch.ones(4, 3),)]
    assert_equals_replay(repaired(export(model, inputs, exporter_route), noise="seed"), model, inputs)


@pytest.mark.parametrize("settings", [{}, {"seed": 1}, {"noise": "inputs"}, {"noise": "seed", "target": "tensorrt"}])
def test_a_file_that_takes_a_seed_cannot_take_another_mode(settings):
    seeded = repaired(parsed("g (float[N] in0) => (float[N] y) { y = RandomNormalLike(in0) }"), noise="seed")
    with pytest.raises(symbolics.UnsupportedError, match=r"already has noise='seed'.*file that it was made from"):
        repaired(seeded, **settings)


def test_what_the_runtime_lacks_is_told_as_in_an_export():
    late = parsed("g (float[N] in0) => (float[N] y) { y = RandomNormalLike(in0) }", 22, ir_version=10)
    with export_warnings() as messages:
        repaired_bytes(late.SerializeToString())
    assert len(messages) == 1 and 'noise="seed"' in messages[0]
    with pytest.raises(symbolics.UnsupportedError, match="float64 in float32"):
        repaired(parsed("g (double[N] in0) => (double[N] y) { y = Exp(in0) }"), target="openvino")
    with pytest.raises(symbolics.UnsupportedError, match=r'ignores seed=.*noise="seed"'):
        repaired(late, target="tensorrt", seed=1)


def to_float16(tool, proto):
    return pytest.importorskip(tool).convert_float_to_float16(proto, keep_io_types=True)


def preprocessed(proto, folder):
    onnx.save(proto, folder / "in.onnx")
    tool = pytest.importorskip("onnxruntime.quantization.shape_inference")
    tool.quant_pre_process(str(folder / "in.onnx"), str(folder / "out.onnx"), skip_symbolic_shape=True)
    return onnx.load(folder / "out.onnx")


TOOLS = {
    "onnxruntime's float16": lambda proto, _: to_float16("onnxruntime.transformers.float16", proto),
    "onnxconverter's float16": lambda proto, _: to_float16("onnxconverter_common.float16", proto),
    "version_converter": lambda proto, _: onnx.version_converter.convert_version(proto, 19),
    "quant_pre_process": preprocessed,
}


@pytest.mark.parametrize("exporter", [export, export_as_is])
@pytest.mark.parametrize("tool", TOOLS)
@pytest.mark.slow_with(exporter_route="dynamo", exporter=export_as_is)
def test_converting_first_and_seeding_last(tool, exporter, exporter_route, tmp_path):
    source = """
    y = x + torch.randn_like(x)
    y = y * torch.rand_like(y)
    y = y + torch.randn_like(y)
    return y + torch.bernoulli(y.sigmoid())
    """
    model, inputs = model_of(source), tensors((2, 3), (5, 4))
    if (tool, exporter) == ("quant_pre_process", export_as_is):  # which writes out ONNX Runtime's inverted Bernoulli
        model = model_of(source.replace("torch.bernoulli", ""))
    converted = TOOLS[tool](exporter(model, inputs, exporter_route, 18 if TORCH >= (2, 1) else 17), tmp_path)
    assert_equals_replay(repaired(converted, noise="seed"), model, inputs, tolerance=1e-2)


@pytest.mark.parametrize("noise", ["runtime", "seed", "inputs"])
def test_two_of_our_files_merge(noise):
    require("dynamo")
    first = export(model_of("x + torch.randn_like(x)"), tensors((MANY,)), "dynamo", noise=noise, output_names=["y"])
    second = export(model_of("x + 2 * torch.randn_like(x)"), tensors((MANY,)), "dynamo", noise=noise)
    onnx.compose.add_prefix_graph(second.graph, "second/", inplace=True)
    merged = onnx.compose.merge_models(first, second, [("y", "second/in0")])
    if noise == "runtime":
        merged = repaired(merged)
    feed = {"second/noise_seed": 2, "noise_0": torch.randn(MANY), "second/noise_0": torch.randn(MANY)}
    assert_fits(run_with_seed(merged, 1, torch.zeros(MANY), **feed)[0], stats.norm(0, 5**0.5))

"""noise="seed" and noise="inputs", and replaying their noise in eager PyTorch."""

import importlib.util

import numpy as np
import onnx.inliner
import onnxruntime
import pytest
import torch
from distribution_checks import assert_sound
from harness import TORCH, assert_close, draws_in, eager, export, model_of, require, runner, tensors
from scipy import stats

import symbolics
from symbolics._finish.philox import wide

needs_opset_18 = pytest.mark.skipif(TORCH < (2, 1), reason="this torch has no opset 18")
MODES = [pytest.param("seed", marks=needs_opset_18), "inputs"]
OPSET = 18 if TORCH >= (2, 1) else 17
SIZES = (2, 3), (5, 7)


def chances(*shapes, dtype=torch.float32):
    return [((torch.rand(shape) * 0.5 + 0.1).to(dtype),) for shape in shapes]


def check_replay(model, inputs, route, noise, opset=OPSET, **options):
    model = model_of(model) if isinstance(model, str) else model
    proto = export(model, inputs, route, opset, noise=noise, **options)
    run = runner(proto)
    assert not draws_in(proto)
    for args, seed in zip(inputs, (3, -(2**63), 2**63 - 1)):
        with symbolics.replay(seed) as drawn:
            want = eager(model, args)
        assert_close(run(*args, noise_seed=np.int64(seed), **drawn), want)
    return proto


SAMPLERS = {
    "plain": """
        return (torch.randn(x.shape), torch.rand_like(x), torch.randn_like(x.double()), torch.rand_like(x.double()),
                torch.normal(x, x), torch.normal(1.0, x), torch.normal(0.0, 2.0, x.shape), torch.randn(()) + x,
                x.clone().normal_(1.0, 2.0), x.clone().uniform_(2.0, 3.0), x.clone().exponential_(),
                x.clone().log_normal_(), x.clone().geometric_(0.3), x.clone().cauchy_().atan())
        """,
    "whole": """
        return (torch.randint(9, x.shape), torch.randint(x.size(1), x.shape), torch.randint_like(x, -5, 1000),
                x.long().clone().random_(), torch.randperm(x.size(1)), torch.multinomial(x, 1), torch.multinomial(x, 2),
                torch.multinomial(x, 4, True), torch.bernoulli(x), x.clone().bernoulli_(0.3))
        """,
    "layers": """
        y = x[:, :, None, None].expand(-1, -1, 2, 2)
        return (F.dropout(x, 0.5, False), F.dropout(x, 1.0, True), F.dropout(x, 0.4, True), F.dropout2d(y, 0.4, True),
                F.alpha_dropout(x, 0.4, True), F.rrelu(-x, 0.1, 0.9, True), F.gumbel_softmax(x), torch.rand_like(x))
        """,
    "rejection": "torch.poisson(x * 40), torch.binomial(x.ceil() * 60, x), torch._standard_gamma(x * 4)",
}


@pytest.mark.parametrize("noise", MODES)
@pytest.mark.parametrize("name", SAMPLERS)
@pytest.mark.slow_with(route="dynamo", noise="inputs")
@pytest.mark.slow_with(route="dynamo", name="rejection")
def test_a_file_equals_its_replay(name, noise, route):
    check_replay(SAMPLERS[name], chances(*SIZES), route, noise)


@pytest.mark.skipif(TORCH < (2, 1), reason="no attention")
@pytest.mark.parametrize("noise", MODES)
def test_attention_and_distributions(noise, exporter_route):
    source = """
    y = x[None, None]
    return (F.scaled_dot_product_attention(y, y, y, dropout_p=0.3), D.Normal(x, x, validate_args=False).rsample(),
            D.Beta(x, x + 1, validate_args=False).sample(), D.Categorical(x, validate_args=False).sample())
    """
    check_replay(source, chances(*SIZES), exporter_route, noise)


@pytest.mark.smoke
@pytest.mark.parametrize("noise", MODES)
def test_dropped_and_reordered_draws_keep_their_numbers(noise, exporter_route):
    source = """
    unused = torch.randn_like(x)
    a, b = [torch.empty_like(x).normal_() for _ in range(3)][::2]
    c, d = torch.rand_like(x), torch.rand_like(x)
    with torch.no_grad():
        e, _, f = torch.rand_like(x), torch.rand_like(x), torch.randn_like(x)
    return f, d, c.mul_(2), b.mul_(2), a.mul_(3), e
    """
    proto = check_replay(source, chances(*SIZES), exporter_route, noise)
    names = ["noise_seed"] if noise == "seed" else ["noise_1", "noise_3", "noise_4", "noise_5", "noise_6", "noise_8"]
    assert [each.name for each in proto.graph.input] == ["in0", *names]


BODIES = """
y = torch.rand_like(x)
for i in range(x.size(0)):
    y = y + torch.randn_like(x)
    if i % 2 == 1:
        for _ in range(i):
            y = y * torch.rand_like(x)
if x.size(1) > 4:
    y = y + torch.randn_like(x) + torch.rand_like(x)
if x.dim() > 5:
    y = y + torch.randn_like(x)
return y, torch.randn_like(x)
"""
BRANCH = """
y = torch.cond(x.size(1) > 4, lambda t: torch.randn_like(t) + torch.rand_like(t), lambda t: t + 1, (x,))
return y, torch.randn_like(x)
"""


@needs_opset_18
@pytest.mark.parametrize(("route", "source"), [("script", BODIES), ("dynamo", BRANCH)], ids=["script", "dynamo"])
def test_draws_in_bodies_are_counted_as_they_happen(route, source):
    require(route)
    if route == "dynamo" and TORCH < (2, 10):
        pytest.skip("this torch.cond cannot run under a dispatch mode")
    check_replay(source, chances(*SIZES), route, "seed")
    with pytest.raises(symbolics.UnsupportedError, match=r'aten::randn_like.*loop or a branch.*noise="seed"'):
        export(model_of(source), chances(*SIZES), route, noise="inputs")


@pytest.mark.parametrize("noise", MODES)
def test_draws_in_local_functions(noise):
    layer = model_of("x + torch.randn_like(x)")
    model = model_of("self.layer(self.layer(x))", layer=layer)
    check_replay(model, chances(*SIZES), "trace", noise, export_modules_as_functions={type(layer)})


@needs_opset_18
def test_a_seed_needs_no_unsigned_arithmetic_where_the_runtime_has_none(monkeypatch):
    monkeypatch.setattr(wide, "is_older_than", lambda version: True)
    proto = check_replay("torch.randn_like(x), torch.rand_like(x)", chances(*SIZES), "trace", "seed")
    graph = onnx.shape_inference.infer_shapes(onnx.inliner.inline_local_functions(proto)).graph
    types = {each.name: each.type.tensor_type.elem_type for each in graph.value_info}
    arithmetic = {types[node.output[0]] for node in graph.node if node.op_type in ("Add", "Mul")}
    assert arithmetic == {onnx.TensorProto.INT64, onnx.TensorProto.FLOAT}


def test_the_stream_is_pinned():
    with symbolics.replay(5):
        *_, uniform = (torch.rand(5) for _ in range(4))
    with symbolics.replay(5):
        *_, normal = (torch.randn(3) for _ in range(4))
    assert uniform.tolist() == [
        0.040702760219573975,
        0.13029885292053223,
        0.3582218885421753,
        0.624866783618927,
        0.0785529613494873,
    ]
    assert normal.tolist() == pytest.approx([-1.343033, 0.127942, 0.6967], abs=1e-4)


@pytest.mark.skipif(TORCH < (2, 15) or not importlib.util.find_spec("torch.func._random"), reason="no stateless stream")
@pytest.mark.parametrize("seed", [0, 2**40 + 1, -3])
def test_the_stream_is_pytorchs_stateless_one(seed):
    from torch.func import _random

    source, x = (
        "torch.randn_like(x), torch.rand_like(x), torch.randn_like(x.double()), torch.rand_like(x.double())",
        torch.ones(301, 7),
    )
    got = runner(export(model_of(source), tensors(*SIZES), "trace", noise="seed"))(x, noise_seed=np.int64(seed))
    for number, (values, draw) in enumerate(zip(got, [_random.normal, _random.uniform] * 2)):
        np.testing.assert_allclose(
            values, draw(_random.fold_in(_random.key(seed % 2**64), number), x.shape), atol=1e-5, rtol=0
        )


@needs_opset_18
def test_a_seed_gives_sound_draws_that_repeat_in_any_session():
    proto, x = (
        export(model_of("torch.randn_like(x)"), tensors(*SIZES), "trace", OPSET, noise="seed"),
        torch.ones(401, 300),
    )
    first, second = (runner(proto)(x, noise_seed=np.int64(seed))[0] for seed in (0, 1))
    assert_sound(first, second, stats.norm())
    onnxruntime.set_seed(5)
    assert (runner(proto)(x, noise_seed=np.int64(0))[0] == first).all()
    # Each thread's last few elements go through the scalar form of the runtime's Log, Sin and Cos.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 16
    threaded = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    (again,) = threaded.run(None, {"in0": x.numpy(), "noise_seed": np.array(0)})
    np.testing.assert_array_max_ulp(again, first, maxulp=2)
    assert runner(proto)(x[:0], noise_seed=np.int64(0))[0].shape == (0, 300)


@needs_opset_18
def test_many_draws_share_their_nodes():
    one, many = (
        export(model_of(" + ".join(["torch.randn_like(x)"] * n)), tensors(*SIZES), "trace", OPSET, noise="seed")
        for n in (1, 100)
    )
    assert len(many.functions) == len(one.functions) == 1 and len(many.graph.node) < 600


def test_inputs_from_manual_seed_reproduce_eager(route):
    model, inputs = model_of("x * torch.randn_like(x) + torch.rand(x.size(0), 1)"), tensors((2, 3), (5, 3))
    proto = export(model, inputs, route, noise="inputs")
    shapes = [
        [size.dim_param or size.dim_value for size in each.type.tensor_type.shape.dim] for each in proto.graph.input
    ]
    assert shapes[1:] == [shapes[0], [shapes[0][0], 1]]
    torch.manual_seed(4)
    want = eager(model, inputs[1])
    torch.manual_seed(4)
    assert_close(runner(proto)(*inputs[1], noise_0=torch.randn(5, 3), noise_1=torch.rand(5, 1)), want)


@pytest.mark.skipif(TORCH < (2, 9), reason="no opset 23")
@pytest.mark.parametrize("opset", [22, 23])
def test_a_seed_works_where_the_runtime_has_no_random_kernels(opset):
    check_replay("x + torch.randn_like(x), torch.bernoulli(x)", chances(*SIZES), "dynamo", "seed", opset)


@pytest.mark.parametrize("noise", ["seed", "inputs"])
def test_a_model_that_does_not_sample_gains_nothing(noise):
    model, inputs = model_of("F.dropout(x, 0.5, False) + 1"), tensors(*SIZES)
    assert export(model, inputs, "trace", 11, noise=noise) == export(model, inputs, "trace", 11)


@pytest.mark.parametrize(("noise", "opset", "lowest"), [("seed", 17, 18), ("inputs", 10, 11)])
def test_an_opset_that_is_too_low_names_the_lowest(noise, opset, lowest):
    with pytest.raises(symbolics.UnsupportedError, match=f"opset_version={lowest} or higher"):
        export(model_of("torch.randn_like(x)"), tensors(*SIZES), "trace", opset, noise=noise)


def test_an_input_never_takes_a_name_of_the_users():
    model = model_of("x + torch.randn_like(x) + self.noise_0", noise_0=torch.nn.Parameter(torch.ones(3)))
    check_replay(model, chances((2, 3), (4, 3)), "trace", "inputs")
    with pytest.raises(symbolics.UnsupportedError, match=r"'noise_0'.*output_names"):
        export(model, tensors((2, 3)), "trace", noise="inputs", output_names=["noise_0"])


@pytest.mark.parametrize("noise", ["seed", "inputs"])
def test_a_table_alone_refuses(noise):
    with pytest.raises(symbolics.UnsupportedError, match="installed"):
        symbolics.translation_table(noise=noise)


@pytest.mark.smoke
def test_replay_leaves_the_generator_alone_and_keeps_gradients():
    before, scale = torch.get_rng_state(), torch.ones(3, requires_grad=True)
    with symbolics.replay(1) as noise:
        torch.distributions.Normal(0.0, scale).rsample().sum().backward()
        torch.randn(2, out=(out := torch.empty(0)))
        with torch.inference_mode():
            dropped = torch.nn.functional.dropout(torch.ones(50), 0.5)
    assert torch.equal(torch.get_rng_state(), before) and list(noise) == ["noise_0", "noise_1", "noise_2"]
    assert (scale.grad.numpy() == noise["noise_0"]).all() and (out.numpy() == noise["noise_1"]).all()
    assert (dropped.numpy() == (noise["noise_2"] < 0.5) * 2).all()
    with pytest.raises(ValueError, match="int64"), symbolics.replay(2**63):
        pass

"""Every draw against scipy.stats. `x` is all ones, so an expression can make its parameters from it."""

import numpy as np
import pytest
import torch
from distribution_checks import ALPHA, assert_fits, assert_independent, assert_sound, to_uniform
from harness import TORCH, check, eager, export, model_of, needs_cpu_half, op_counts, require, runner, tensors
from scipy import stats

import symbolics

EXAMPLE, LARGE = (3, 4), (401, 300)
UNSOUND_OPS = {"Bernoulli", "Dropout", "Multinomial"}

# One export serves a whole family.
FAMILIES = {
    "normal": {
        "torch.randn(x.shape)": stats.norm(),
        "torch.randn(x.size(0), x.size(1), generator=None)": stats.norm(),
        "torch.randn_like(x)": stats.norm(),
        "torch.randn_like(x) * 1.0": stats.norm(),
        "torch.randn_like(x.long(), dtype=torch.float64)": stats.norm(),
        "torch.normal(x * 2, 3.0)": stats.norm(2, 3),
        "torch.normal(2.0, x * 3)": stats.norm(2, 3),
        "torch.normal(x[:1] * 2, x[:, :1] * 3)": stats.norm(2, 3),
        "torch.normal(x[0, 0], x.double().float())": stats.norm(1, 1),
        "torch.normal(1.0, 0.5, x.shape)": stats.norm(1, 0.5),
        "torch.empty_like(x).normal_(3.0, 0.5)": stats.norm(3, 0.5),
        "x.double().clone().normal_()": stats.norm(),
    },
    "uniform": {
        "torch.rand(x.shape)": stats.uniform(),
        "torch.rand(x.shape, generator=None)": stats.uniform(),
        "torch.rand_like(x)": stats.uniform(),
        "torch.rand_like(x, dtype=torch.float64)": stats.uniform(),
        "torch.empty_like(x).uniform_(-2.0, 3.0)": stats.uniform(-2, 5),
        "x.double().clone().uniform_(-3.0, -1.0)": stats.uniform(-3, 2),
    },
    "integers": {
        "torch.randint(40, x.shape)": stats.randint(0, 40),
        "torch.randint(-30, 34, x.shape, generator=None, dtype=torch.int32)": stats.randint(-30, 34),
        "torch.randint(0, 2000000000, x.shape) % 256": stats.randint(0, 256),
        "torch.randint(0, 6917529027641081856, x.shape) % 256": stats.randint(0, 256),
        "torch.randint(-3458764513820540928, 3458764513820540928, x.shape).double()": stats.uniform(
            -3 * 2**60, 3 * 2**61
        ),
        "torch.randint(-x.size(0), x.size(1), x.shape)": stats.randint(-LARGE[0], LARGE[1]),
        "torch.randint_like(x, 1, 50)": stats.randint(1, 50),
        "torch.randint_like(x, x.size(1))": stats.randint(0, LARGE[1]),
        "torch.empty_like(x).random_(70)": stats.randint(0, 70),
        "x.long().clone().random_(-5, 90)": stats.randint(-5, 90),
        "x.to(torch.uint8).clone().random_()": stats.randint(0, 256),
        "x.long().clone().random_().double()": stats.uniform(0, 2**63),
    },
    "flips": {
        "torch.bernoulli(x * 0.1)": stats.bernoulli(0.1),
        "torch.bernoulli(x, 0.3)": stats.bernoulli(0.3),
        "x.new_empty(x.shape).bernoulli_(0.8)": stats.bernoulli(0.8),
        "x.long().clone().bernoulli_(x[0] * 0.2)": stats.bernoulli(0.2),
        "(F.dropout(x, 0.75, True) / 4)": stats.bernoulli(0.25),
        "F.dropout(x * 0.5, 0.5, True, True)": stats.bernoulli(0.5),
        "(F.rrelu(-x, 0.1, 0.9, True))": stats.uniform(-0.9, 0.8),
    },
    "continuous": {
        "torch.empty_like(x).exponential_(2.0)": stats.expon(scale=0.5),
        "x.double().clone().exponential_()": stats.expon(),
        "torch.empty_like(x).log_normal_(0.5, 0.7)": stats.lognorm(0.7, scale=np.exp(0.5)),
        "torch.empty_like(x).cauchy_(1.0, 2.0)": stats.cauchy(1, 2),
        "x.double().clone().cauchy_()": stats.cauchy(),
        "torch.empty_like(x).geometric_(0.3)": stats.geom(0.3),
        "x.long().clone().geometric_(0.001)": stats.geom(0.001),
    },
    "counts": {
        **{f"torch.poisson(x * {rate})": stats.poisson(rate) for rate in (0.3, 9.9, 10.0, 250.0)},
        "torch.poisson(x.double() * 1e9)": stats.poisson(1e9),
        **{f"torch.binomial(x * {n}, x * {p})": stats.binom(n, p) for n, p in ((7, 0.3), (21, 0.5), (4000, 0.9))},
    },
    "gamma": {
        **{f"torch._standard_gamma(x * {shape})": stats.gamma(shape) for shape in (0.2, 1.0, 7.5, 3000.0)},
        "torch._sample_dirichlet(torch.stack([x * 0.5, x * 2, x], -1))[..., 0]": stats.beta(0.5, 3),
    },
}
DISTRIBUTIONS = {
    "D.Normal(x, x * 2).sample()": stats.norm(1, 2),
    "D.Normal(x, x * 2).rsample()": stats.norm(1, 2),
    "D.LogNormal(x * 0, x).rsample()": stats.lognorm(1),
    "D.HalfNormal(x * 2).sample()": stats.halfnorm(scale=2),
    "D.Uniform(x, x * 3).sample()": stats.uniform(1, 2),
    "D.Bernoulli(logits=x * 0).sample()": stats.bernoulli(0.5),
    "D.Exponential(x * 2).rsample()": stats.expon(scale=0.5),
    "D.Laplace(x, x * 2).rsample()": stats.laplace(1, 2),
    "D.Cauchy(x, x).sample()": stats.cauchy(1, 1),
    "D.Gumbel(x, x * 2).sample()": stats.gumbel_r(1, 2),
    "D.Gamma(x * 2, x * 4).rsample()": stats.gamma(2, scale=0.25),
    "D.Beta(x * 2, x * 5).rsample()": stats.beta(2, 5),
    "D.Chi2(x * 3).sample()": stats.chi2(3),
    "D.StudentT(x * 4, x, x * 2).rsample()": stats.t(4, 1, 2),
    "D.Poisson(x * 4).sample()": stats.poisson(4),
    "D.Geometric(x * 0.2, validate_args=False).sample()": stats.geom(0.2, loc=-1),
    "D.Binomial(12, x * 0.3).sample()": stats.binom(12, 0.3),
    "D.NegativeBinomial(x * 5, x * 0.4).sample()": stats.nbinom(5, 0.6),
    "D.Weibull(x * 2, x * 3).sample()": stats.weibull_min(3, scale=2),
    "D.Categorical(torch.stack([x, x * 2, x], -1)).sample()": stats.binom(2, 0.5),
    "self.stored.sample(x.shape)": stats.norm(3, 2),
}


def draws_of(expressions, route, dtype=torch.float32, model=None, **options):
    """Two runs at a large size that is not the example's, checked against eager's shapes and dtypes."""
    model = model or model_of(f"({', '.join(expressions)},)")
    example, large = (torch.ones(shape, dtype=dtype) for shape in (EXAMPLE, LARGE))
    proto = export(model, [(example,), (large,)], route, **options)
    assert not UNSOUND_OPS & set(op_counts(proto))
    run = runner(proto)
    first = run(large)
    assert [(each.shape, each.dtype) for each in run(example)] == [
        (tuple(each.shape), each.numpy().dtype) for each in eager(model, (example,))
    ]
    return first, run(large)


def assert_family(family, first, second):
    for (expression, distribution), a, b in zip(family.items(), first, second):
        try:
            assert_sound(a, b, distribution)
        except AssertionError as error:
            raise AssertionError(f"{expression}: {error}") from None
    uniform = [to_uniform(a, distribution, seed) for seed, (a, distribution) in enumerate(zip(first, family.values()))]
    for a, b in zip(uniform, uniform[1:]):
        assert_independent(a, b)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.slow_with(route="dynamo", name={"counts", "gamma"})
def test_distributions(name, route):
    assert_family(FAMILIES[name], *draws_of(FAMILIES[name], route))


@pytest.mark.smoke
@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.slow_with(name={"counts", "gamma"})
def test_seeded_distributions_at_opset_11(name):
    assert_family(FAMILIES[name], *draws_of(FAMILIES[name], "trace", opset=11, seed=3))


@pytest.mark.smoke
@pytest.mark.parametrize("name", ["normal", "uniform", "integers"])
@pytest.mark.slow_with(exporter_route="dynamo", name="integers")
def test_distributions_for_the_cpu_target(name, exporter_route):
    assert_family(FAMILIES[name], *draws_of(FAMILIES[name], exporter_route, target="cpu"))


@pytest.mark.parametrize("shape", [(400, 300), (3, 200, 200), (401, 301), (1, 2**17)], ids=str)
def test_static_normal_draws_for_the_cpu_target(shape, exporter_route):
    family, x = {"torch.randn_like(x)": stats.norm(), "torch.randn(x.shape)": stats.norm()}, torch.ones(shape)
    proto = export(model_of(", ".join(family)), [(x,)], exporter_route, target="cpu")
    assert "RandomNormalLike" not in op_counts(proto)
    run = runner(proto)
    assert [each.shape for each in run(x)] == [shape, shape]
    assert_family(family, run(x), run(x))


@pytest.mark.parametrize("exporter_route", ["trace", pytest.param("dynamo", marks=pytest.mark.slow)])
def test_torch_distributions(exporter_route):
    require(exporter_route)
    if exporter_route == "dynamo" and TORCH == (2, 14):
        pytest.skip("this torch.export cannot capture a distribution's checks; see docs/limits.md")
    stored = torch.distributions.Normal(torch.tensor(3.0), torch.tensor(2.0))
    model = model_of(f"({', '.join(DISTRIBUTIONS)},)", stored=stored)
    assert_family(DISTRIBUTIONS, *draws_of(DISTRIBUTIONS, exporter_route, model=model))


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_a_planted_scale_error_of_five_percent_is_caught(name):
    for draws, distribution in zip(draws_of(FAMILIES[name], "trace")[0], FAMILIES[name].values()):
        with pytest.raises(AssertionError):
            assert_fits(draws * 1.05, distribution)


SIXTEEN_BIT = {
    "torch.randn(x.shape, dtype=y.dtype)": stats.norm(),
    "torch.randn_like(y)": stats.norm(),
    "torch.normal(y, y * 2)": stats.norm(1, 2),
    "torch.normal(2.0, y)": stats.norm(2, 1),
    "torch.empty_like(y).normal_()": stats.norm(),
    "torch.rand_like(y)": stats.uniform(),
    "torch.empty_like(y).uniform_(-1.0, 1.0)": stats.uniform(-1, 2),
    "torch.empty_like(y).exponential_()": stats.expon(),
    "torch.empty_like(y).cauchy_()": stats.cauchy(),
}


@pytest.mark.smoke
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_sixteen_bit_draws(dtype, route):
    # ONNX Runtime has no bfloat16 arithmetic, so each parameter is cast on its own.
    source = ", ".join(f"{each}.float()" for each in SIXTEEN_BIT).replace("y * 2", f"(x * 2).to({dtype})")
    model = model_of(f"y = x.to({dtype})\nreturn {source}")
    for draws, (expression, distribution) in zip(draws_of([], route, model=model)[0], SIXTEEN_BIT.items()):
        low, high = distribution.support()
        assert np.isfinite(draws).all() and low <= draws.min() and draws.max() < high, expression
        # Rounding moves a draw by at most one step of the dtype.
        assert stats.kstest(draws.ravel(), distribution.cdf).statistic < 0.006 + torch.finfo(dtype).eps / 2, expression


@needs_cpu_half
def test_half_draws_are_half(route):
    source = (
        "torch.randn_like(x), torch.normal(2.0, x), torch.rand_like(x), torch.bernoulli(x), torch.randint_like(x, 9)"
    )
    run = runner(export(model_of(source), tensors(EXAMPLE, LARGE, dtype=torch.half, mean=0.5, std=0), route))
    assert {each.dtype for each in run(torch.full((2, 5), 0.5).half())} == {np.dtype("float16")}


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_uniform_stays_below_its_bound(dtype, route):
    high = 1 + 8 * torch.finfo(dtype).eps
    draws = draws_of([f"torch.empty_like(x).uniform_(1.0, {high!r})"], route, dtype)[0][0]
    assert draws.min() == 1 and draws.max() == high - torch.finfo(dtype).eps


def test_uniform_with_computed_bounds():
    require("script")
    family = {"torch.empty_like(x).uniform_(-1.0 * x.size(0), 2.0 * x.size(1))": stats.uniform(-401, 1001)}
    assert_family(family, *draws_of(family, "script"))


@pytest.mark.smoke
def test_draws_of_rank_zero(route):
    source = "torch.randn(()) + x[0], torch.randn_like(x[0]), torch.normal(x[0], x[1]) - 1, x[0].clone().normal_()"
    run = runner(export(model_of(source + ", torch.rand(()), torch.randint(5, ())"), [(torch.ones(2),)], route))
    draws = np.array([run(torch.ones(2)) for _ in range(2000)])
    assert draws.shape == (2000, 6)
    for seed, (column, distribution) in enumerate(
        zip(draws.T, [stats.norm(1), *[stats.norm()] * 3, stats.uniform(), stats.randint(0, 5)])
    ):
        assert stats.kstest(to_uniform(column, distribution, seed), "uniform").pvalue > ALPHA


@pytest.mark.slow_with(route="dynamo")
def test_edge_parameters_give_exact_results(route):
    source = """
    return (torch.bernoulli(x), torch.bernoulli(x * 0), F.dropout(x, 1.0, True), torch.poisson(x * 0),
            torch.normal(x, x * 0), torch.randint(3, 4, x.shape), torch.binomial(x * 50, x),
            torch.binomial(x * 0, x / 2))
    """
    check(source, tensors(EXAMPLE, LARGE, std=0), route)


def test_empty_draws(route):
    source = (
        "torch.randn_like(x.half()).float(), torch.rand_like(x) + torch.rand_like(x), "
        "torch.randint(5, x.shape), torch.poisson(x)"
    )
    run = runner(export(model_of(source), tensors((2, 3), (0, 3), std=0), route))
    assert [each.shape for each in run(torch.ones(0, 3))] == [(0, 3)] * 4


@pytest.mark.parametrize(
    "constructor",
    [
        "torch.FloatTensor(x.size())",
        "torch.Tensor(x.size(0), x.size(1))",
        "torch.FloatTensor(len(x), x.size(1))",
        "x.new(x.size())",
        "x.data.new(x.size(0) + 0, x.size(1))",
    ],
)
def test_legacy_constructors_follow_the_input(constructor):
    family = {f"{constructor}.normal_()": stats.norm()}
    assert_family(family, *draws_of(family, "trace"))


def test_a_legacy_constructor_whose_size_is_lost_warns():
    with pytest.warns(symbolics.ExportWarning, match="torch.empty"):
        export(model_of("torch.FloatTensor(x.size(0), 2).normal_() + x[:, :1]"), tensors((2, 3), (4, 3)), "trace")


def test_draw_into_a_slice(route):
    model = model_of("y = x.clone()\ny[:, 1:].normal_()\ny[0].uniform_(5.0, 6.0)\nreturn (y,)")
    y = draws_of([], route, model=model)[0][0]
    assert (y[1:, 0] == 1).all() and (y[0] >= 5).all()
    assert_fits(y[1:, 1:], stats.norm())


@pytest.mark.parametrize("call", ["F.dropout2d", "F.feature_alpha_dropout"])
def test_channel_dropout_drops_whole_channels(call, route):
    model = model_of(f"({call}(x[:, :, None, None].expand(-1, -1, 2, 2), 0.3, True),)")
    y = draws_of([], route, model=model)[0][0]
    levels = eager(model, (torch.ones(50, 50),))[0].unique().numpy()
    np.testing.assert_allclose(np.unique(y), levels, rtol=1e-5)
    assert (y == y[:, :, :1, :1]).all()
    assert_fits(y[:, :, 0, 0] > levels.mean(), stats.bernoulli(0.7))


def test_alpha_dropout(route):
    model = model_of("(F.alpha_dropout(x, 0.2, True),)")
    y, levels = draws_of([], route, model=model)[0][0], eager(model, (torch.ones(50, 50),))[0].unique().numpy()
    np.testing.assert_allclose(np.unique(y), levels, rtol=1e-5)
    assert_fits(y > levels.mean(), stats.bernoulli(0.8))


@pytest.mark.skipif(TORCH < (2, 5), reason="no enable_gqa")
@pytest.mark.parametrize(
    "options",
    ["is_causal=True", "attn_mask=x[0, 0, :, :1] > x[0, 0, :, 1]", "attn_mask=x[0, 0] @ x[0, 0].t(), scale=0.3"],
)
def test_attention_dropout(options, route):
    model = model_of(
        f"F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], dropout_p=0.3, enable_gqa=True, {options})"
    )
    inputs = tensors((2, 4, 3, 4), (3, 4, 5, 4), mean=0, std=1)
    symbolics.verify(model, export(model, inputs, route), inputs[1], runs=500).assert_ok()


def test_randperm(route):
    model = model_of("torch.randperm(x.size(0)), torch.randperm(4, generator=None, dtype=torch.int32)")
    run = runner(export(model, tensors((3,), (5,)), route))
    long, _ = run(torch.ones(10**5))
    assert (np.sort(long) == np.arange(10**5)).all()
    assert_independent(long / 10**5, np.arange(10**5) / 10**5)
    short = np.array([run(torch.ones(2))[1] for _ in range(3000)])
    counts = np.unique(short, axis=0, return_counts=True)[1]
    assert short.dtype == np.int32 and len(counts) == 24 and stats.chisquare(counts).pvalue > ALPHA


WEIGHTS = torch.tensor([0.0, 1.0, 0.0, 2.0, 5.0, 0.0])


def assert_picks(picks, chances):
    counts = np.bincount(picks.ravel(), minlength=len(chances))
    assert picks.size >= 10**5 and not counts[chances == 0].any()
    assert stats.chisquare(counts[chances > 0], chances[chances > 0] / chances.sum() * picks.size).pvalue > ALPHA


@pytest.mark.smoke
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_multinomial(dtype, route):
    if route == "dynamo" and TORCH < (2, 8):
        pytest.skip("this torch.export refuses a count that varies")
    source = """
    return (torch.multinomial(x, 1), torch.multinomial(x, 3, True), torch.multinomial(x[0], x.size(0), True),
            torch.multinomial(x, x.size(1) // 2))
    """
    large = WEIGHTS.repeat(10**5, 1).to(dtype)
    run = runner(export(model_of(source), [(torch.rand(3, 5).to(dtype),), (large,)], route))
    one, three, many, distinct = run(large)
    assert (one.shape, three.shape, many.shape, distinct.shape) == ((10**5, 1), (10**5, 3), (10**5,), (10**5, 3))
    chances = WEIGHTS.double().numpy() / 8
    for picks in (one, many):
        assert_picks(picks, chances)
    assert_picks(three[:, 0] * 6 + three[:, 2], np.outer(chances, chances).ravel())
    assert (np.sort(distinct) == [1, 3, 4]).all()
    in_order = np.outer(chances / (1 - chances), chances) * (1 - np.eye(6))
    assert_picks(distinct[:, 0] * 6 + distinct[:, 1], in_order.ravel())


def test_gumbel_softmax(route):
    large = WEIGHTS.log().clamp(min=-100).repeat(10**5, 1)
    run = runner(export(model_of("F.gumbel_softmax(x, 0.7, True)"), [(large[:3],), (large,)], route))
    assert_picks(run(large)[0].argmax(1), WEIGHTS.double().numpy())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("torch.randint(-(2**63), 2**63 - 1, x.shape)", r"aten::randint.*the widest is 2\*\*63"),
        ("torch.randn(x.shape, dtype=torch.complex64).real", "randn in .*complex"),
    ],
)
def test_refusals_name_the_operator(source, message):
    with pytest.raises(symbolics.UnsupportedError, match=message):
        export(model_of(source), tensors(EXAMPLE), "trace")

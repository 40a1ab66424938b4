"""Models that draw random numbers while they run."""

import torch
import torch.distributions as D
import torch.nn.functional as F
from judge import Case, case
from parts import Apply
from torch import nn

UNSCRIPTED = ("trace", "dynamo")


def chances(*shapes, dtype=torch.float32):
    """Values in (0.05, 0.4): valid as probabilities, scales and rates, and unlike their complements."""
    return [((torch.rand(shape) * 0.35 + 0.05).to(dtype),) for shape in shapes]


def fixed(function, shape=(3, 4), dtype=torch.float32, **options):
    return Case(Apply(function), chances(shape, dtype=dtype), random=True, **options)


def resized(function, dtype=torch.float32, **options):
    return Case(Apply(function), chances((3, 4), (12, 7), dtype=dtype), random=True, **options)


# Normal draws


@case()
def randn_like_half():
    def draw(x):
        return x + torch.randn_like(x)

    return resized(draw, torch.half)


@case()
def randn_like_bfloat16():
    def draw(x):
        return x + torch.randn_like(x.to(torch.bfloat16)).float()

    return resized(draw, tolerance=1e-2)


@case()
def normal_tensor_mean_tensor_std_half():
    def draw(x):
        return torch.normal(x * 5, x)

    return resized(draw, torch.half)


@case()
def normal_number_mean_tensor_std():
    def draw(x):
        return torch.normal(2.0, x)

    return resized(draw)


@case()
def normal_numbers_with_fixed_size():
    def draw(x):
        return x + torch.normal(1.0, 0.5, size=(3, 4))

    return fixed(draw)


class NoiseThenLinear(nn.Linear):
    def forward(self, x):
        return F.linear(x + x.new_empty(x.size(0), 1).normal_(), self.weight, self.bias)


@case()
def normal_in_place_feeds_next_layer():
    return Case(NoiseThenLinear(4, 3), chances((3, 4), (2, 4)), random=True)


@case()
def normal_in_place_with_mean_and_std():
    def draw(x):
        return torch.empty_like(x).normal_(3.0, 0.5)

    return resized(draw)


@case()
def normal_in_place_on_slice():
    def draw(x):
        y = x.clone()
        y[:, :2].normal_()
        return y

    return fixed(draw)


class OwnGenerator(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.generator = function, torch.Generator().manual_seed(7)

    def forward(self, x):
        return self.function(x, self.generator)


@case("trace")
def randn_with_generator():
    model = OwnGenerator(lambda x, g: x + torch.randn(x.shape, generator=g, dtype=x.dtype))
    return Case(model, chances((3, 4), (2, 5)), random=True)


@case("trace")
def multinomial_with_generator():
    model = OwnGenerator(lambda x, g: torch.multinomial(x, 1, generator=g))
    return Case(model, chances((3, 4), (2, 5)), random=True)


# Uniform and integer draws


@case()
def rand_half():
    def draw(x):
        return torch.rand(x.shape, dtype=x.dtype)

    return resized(draw, torch.half)


@case()
def rand_half_stays_below_one():
    def draw(x):
        return (torch.rand(8192, dtype=x.dtype) >= 1).any()

    return fixed(draw, dtype=torch.half, draws=300)


@case()
def uniform_in_place():
    def draw(x):
        return torch.empty_like(x).uniform_(-2.0, 3.0)

    return resized(draw)


@case()
def randint_high_only():
    def draw(x):
        return torch.randint(6, x.shape)

    return resized(draw)


@case()
def randint_negative_low():
    def draw(x):
        return torch.randint(-3, 3, x.shape)

    return resized(draw)


@case()
def randint_bound_from_shape():
    def draw(x):
        return torch.randint(0, x.size(1), (x.size(0),))

    return resized(draw)


@case()
def randint_wide_range_keeps_low_bits():
    def draw(x):
        return torch.randint(0, 2_000_000_000, x.shape) % 4

    return fixed(draw)


@case()
def randint_like_keeps_float_type():
    def draw(x):
        return torch.randint_like(x, 1, 5)

    return resized(draw)


@case("trace", "script")
def random_in_place():
    def draw(x):
        return torch.empty_like(x).random_(0, 5)

    return resized(draw)


@case()
def randperm_shuffles_columns():
    def draw(x):
        return x[:, torch.randperm(x.size(1))]

    return resized(draw)


# Coin flips and dropout


@case()
def bernoulli_of_probabilities():
    def draw(x):
        return torch.bernoulli(x)

    return resized(draw)


@case()
def bernoulli_in_place_drops_paths():
    def draw(x):
        return x * x.new_empty(x.size(0), 1).bernoulli_(0.8).div_(0.8)

    return resized(draw)


@case()
def bernoulli_in_place_with_tensor_chance():
    def draw(x):
        return torch.empty_like(x).bernoulli_(x)

    return resized(draw)


@case()
def dropout_kept_on_in_eval():
    def draw(x):
        return F.dropout(x, 0.3, training=True) + 1

    return resized(draw)


@case()
def dropout_module_in_train_mode():
    return Case(nn.Sequential(nn.Linear(4, 6), nn.Dropout(0.3), nn.Tanh()), chances((3, 4)), random=True, train=True)


@case()
def channel_dropout_kept_on():
    def draw(x):
        return F.dropout2d(x, 0.3, training=True)

    return fixed(draw, (2, 3, 2, 2))


@case()
def attention_dropout_kept_on():
    def draw(x):
        return F.scaled_dot_product_attention(x, x, x, dropout_p=0.3)

    return fixed(draw, (1, 2, 3, 4))


@case()
def rrelu_kept_on():
    def draw(x):
        return F.rrelu(x - 0.3, 0.1, 0.9, training=True)

    return fixed(draw)


# Choices


@case()
def multinomial_of_vector():
    def draw(x):
        return torch.multinomial(x[0], 1)

    return resized(draw)


@case()
def multinomial_without_replacement():
    def draw(x):
        return torch.multinomial(x, 3)

    return resized(draw)


@case()
def multinomial_double():
    def draw(x):
        return torch.multinomial(x, 2, replacement=True)

    return resized(draw, torch.double)


@case()
def gumbel_softmax_hard():
    def draw(x):
        return F.gumbel_softmax(x * 4, tau=0.7, hard=True)

    return resized(draw)


@case()
def log_normal_cauchy_and_geometric():
    def draw(x):
        return x.clone().log_normal_(0.0, 0.5), x.clone().cauchy_(), x.clone().geometric_(0.3)

    return fixed(draw)


@case()
def poisson_shot_noise():
    def draw(x):
        return torch.poisson(x * 20)

    return resized(draw)


# torch.distributions


@case(*UNSCRIPTED)
def distribution_normal_rsample():
    return resized(lambda x: D.Normal(x * 5, x).rsample())


@case(*UNSCRIPTED)
def distribution_normal_sample():
    return resized(lambda x: D.Normal(x * 5, x).sample())


@case(*UNSCRIPTED)
def distribution_categorical():
    return resized(lambda x: D.Categorical(logits=x * 8).sample())


@case(*UNSCRIPTED)
def distribution_bernoulli():
    return resized(lambda x: D.Bernoulli(probs=x).sample())


@case(*UNSCRIPTED)
def distribution_uniform():
    return resized(lambda x: D.Uniform(x, x + 2).sample())


@case(*UNSCRIPTED)
def distribution_multivariate_normal():
    factor = torch.ones(4, 4).tril()
    return fixed(lambda x: D.MultivariateNormal(x, scale_tril=factor).rsample())


@case(*UNSCRIPTED)
def distribution_beta():
    return fixed(lambda x: D.Beta(x * 10, x + 1).sample())


# Separate draws stay separate


@case()
def two_randn_like_of_one_tensor():
    def draw(x):
        return x + torch.randn_like(x), x - torch.randn_like(x)

    return resized(draw)


@case()
def two_bernoullis_of_one_tensor():
    def draw(x):
        even = x * 0 + 0.5
        return torch.bernoulli(even) + 1, torch.bernoulli(even) - 1

    return fixed(draw)


@case()
def two_uniform_draws():
    def draw(x):
        return x + torch.rand_like(x), x - torch.rand_like(x)

    return fixed(draw)


@case()
def three_uniform_draws_are_jointly_independent():
    def draw(x):
        a, b, c = torch.rand_like(x), torch.rand_like(x), torch.rand_like(x)
        return torch.cos(6.283185307 * (a - 2 * b + c))

    return fixed(draw)


@case()
def fresh_noise_each_step():
    def draw(x):
        for _ in range(x.size(0)):
            x = x + torch.randn(3, 4)
        return x

    return fixed(draw)


@case("script")
def two_loops_draw_different_noise():
    def draw(x):
        a, b = x, x
        for _ in range(x.size(0)):
            a = a + torch.randn_like(a)
        for _ in range(x.size(0)):
            b = b + torch.randn_like(b)
        return a, b

    return resized(draw)


@case("dynamo")
def two_conds_draw_different_noise():
    def noisy(x):
        return x + torch.randn_like(x)

    def draw(x):
        return torch.cond(x.sum() > 0, noisy, torch.neg, (x,)), torch.cond(x.mean() < 1, noisy, torch.neg, (x,))

    return fixed(draw)

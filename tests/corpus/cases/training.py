"""Programs from public reports: fake quantization, derivatives and vmap, control-flow bodies, fused norms."""

import torch
import torch.ao.quantization.fx._decomposed
import torch.nn.functional as F
from judge import Case, case
from parts import Parts, PartsOfPair, standard_batches
from torch import nn
from torch._higher_order_ops import scan, while_loop
from torch.ao import quantization
from torch.utils.checkpoint import checkpoint

ROWS = (3, 6), (5, 6)
TOKENS = (2, 5, 6), (3, 7, 6)
SIGNALS = (2, 4, 12), (3, 4, 16)
IMAGES = (2, 3, 6, 6), (3, 3, 5, 7)


def trained(norm):
    for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        tensor.data.uniform_(0.5, 1.5)
    return norm


def calibrated(model, shape):
    """Let the observers see one batch, then freeze them."""
    model(torch.randn(shape))
    return model.apply(quantization.disable_observer)


@case("trace", "dynamo")
def fake_quantize_module():
    """A linear layer behind a calibrated, frozen FakeQuantize."""
    model = nn.Sequential(quantization.FakeQuantize(quant_min=0, quant_max=255), nn.Linear(6, 4))
    return Case(calibrated(model, (32, 6)), standard_batches(*ROWS))


@case("trace", "dynamo")
def default_qat_recipe():
    """A convolution prepared with the default QAT configuration, whose fake quantizers are the fused kind."""
    model = nn.Sequential(quantization.QuantStub(), nn.Conv2d(3, 2, 3), nn.ReLU(), quantization.DeQuantStub())
    model.qconfig = quantization.get_default_qat_qconfig("qnnpack")
    return Case(calibrated(quantization.prepare_qat(model.train()), (8, 3, 6, 6)), standard_batches(*IMAGES))


def four_bit_linear(m, x):
    return F.linear(x, torch.fake_quantize_per_tensor_affine(m.layer.weight, 0.04, 0, -8, 7), m.layer.bias)


@case("trace", "dynamo")
def four_bit_weights():
    """A linear layer whose weights are rounded to sixteen levels."""
    return Case(Parts(four_bit_linear, layer=nn.Linear(6, 4)), standard_batches(*ROWS))


def stored_as_bytes(m, x):
    weight = torch.ops.quantized_decomposed.dequantize_per_channel(m.codes, m.steps, m.zeros, 0, -127, 127, torch.int8)
    return F.conv2d(x, weight)


@case("dynamo")
def converted_per_channel_weights():
    """A convolution as PT2E conversion leaves it: int8 weights with one step for each output channel."""
    codes = torch.randint(-127, 128, (4, 3, 3, 3), dtype=torch.int8)
    model = Parts(stored_as_bytes, codes=codes, steps=torch.rand(4) / 100, zeros=torch.zeros(4, dtype=torch.int64))
    return Case(model, standard_batches(*IMAGES))


def attend_with_mapped_mask(m, x, real):
    def sees(row, query, key):
        return (key <= query) & real[row, key]

    for dims in [(None, None, 0), (None, 0, None), (0, None, None)]:
        sees = torch.vmap(sees, dims)
    steps = torch.arange(x.size(1))
    return F.scaled_dot_product_attention(*[x[:, None]] * 3, sees(torch.arange(x.size(0)), steps, steps)[:, None])


@case("dynamo")
def mask_built_by_vmap():
    """Attention whose mask comes from a rule for one position, mapped over batch, query and key."""
    lengths = [5, 3], [4, 7, 2]
    inputs = [(torch.randn(len(n), max(n), 6), torch.arange(max(n)) < torch.tensor(n)[:, None]) for n in lengths]
    return Case(PartsOfPair(attend_with_mapped_mask), inputs)


@case("trace", "dynamo")
def vmap_over_a_submodule():
    """A small network written for one sample and mapped over the batch."""
    model = Parts(lambda m, x: torch.vmap(m.net)(x), net=nn.Sequential(nn.Linear(6, 4), nn.ReLU()))
    return Case(model, standard_batches(*ROWS))


def energy_and_forces(m, x):
    with torch.enable_grad():
        x = x.requires_grad_()
        energy = m.net(x).sum()
        return energy, -torch.autograd.grad(energy, x, create_graph=True)[0]


@case("dynamo")
def forces_from_energy():
    """A learned potential that also returns its gradient with respect to the positions."""
    net = nn.Sequential(nn.Linear(6, 8), nn.Tanh(), nn.Linear(8, 1))
    return Case(Parts(energy_and_forces, net=net), standard_batches(*ROWS))


def slope_of_each_element(m, x):
    with torch.enable_grad():
        x = x.requires_grad_()
        return torch.autograd.grad(x.pow(3), x, torch.ones_like(x), create_graph=True)[0]


@case("dynamo")
def gradient_with_grad_outputs():
    """The derivative of an elementwise curve, asked for with a tensor of ones."""
    return Case(Parts(slope_of_each_element), standard_batches(*ROWS))


def sensitivities(m, x):
    return torch.autograd.functional.jacobian(lambda z: (z[:, :2].sin() * z[:, 2:4]).sum(0), x)


@case("dynamo")
def functional_jacobian():
    """The Jacobian of two totals with respect to every input."""
    return Case(Parts(sensitivities), standard_batches(*ROWS))


def refine(m, x, rounds):
    return while_loop(lambda left, h: left.sum() > 0, lambda left, h: (left - 1, m.norm(h + h.sin())), (rounds, x))[1]


@case("dynamo")
def while_loop_with_norm():
    """A refinement step with a layer norm, repeated as often as an input says."""
    inputs = [(torch.randn(shape), torch.tensor([n])) for shape, n in zip(ROWS, (2, 4))]
    return Case(PartsOfPair(refine, norm=nn.LayerNorm(6)), inputs)


def pooled_tower():
    return nn.Sequential(nn.MaxPool1d(2), nn.Conv1d(4, 4, 3), trained(nn.BatchNorm1d(4)))


def either_tower(*shapes):
    model = Parts(
        lambda m, x: torch.cond(x.mean() > 0, lambda z: m.one(z), lambda z: m.other(z), (x,)),
        one=pooled_tower(),
        other=pooled_tower(),
    )
    return Case(model, [(torch.randn(shape) + shift,) for shape, shift in zip(shapes, (1, -1))])


@case("dynamo")
def cond_with_pool_and_batch_norm():
    """Two towers of pooling, convolution and batch norm, of which the input's sign picks one."""
    return either_tower((2, 4, 12), (3, 4, 12))


@case("dynamo")
def cond_with_pool_dynamic_length():
    """The same two towers, where the signal's length varies too."""
    return either_tower(*SIGNALS)


def normed_recurrence(m, x):
    def step(state, frame):
        state = m.norm(state + frame)
        return state, state.clone()

    return scan(step, torch.zeros_like(x[0]), x)[1]


@case("dynamo")
def scan_with_norm():
    """A recurrence over a dynamic number of frames, with a layer norm in each step."""
    return Case(Parts(normed_recurrence, norm=nn.LayerNorm(6)), standard_batches(*TOKENS))


@case("trace", "dynamo")
def scaled_bias_before_batch_norm():
    """A matrix product whose bias is halved by `beta`, followed by a batch norm."""
    model = Parts(
        lambda m, x: m.norm(torch.addmm(m.bias, x, m.weight, beta=0.5)),
        weight=torch.randn(6, 4),
        bias=torch.randn(4),
        norm=trained(nn.BatchNorm1d(4)),
    )
    return Case(model, standard_batches(*ROWS))


@case("trace", "dynamo")
def grouped_upsampling_before_batch_norm():
    """A transposed convolution in two groups, followed by a batch norm."""
    return Case(
        nn.Sequential(nn.ConvTranspose1d(4, 4, 3, 2, groups=2), trained(nn.BatchNorm1d(4))), standard_batches(*SIGNALS)
    )


@case("trace", "dynamo")
def checkpointed_block():
    """A normed block that stays behind reentrant gradient checkpointing at inference."""
    block = nn.Sequential(nn.LayerNorm(6), nn.Linear(6, 6))
    return Case(
        Parts(lambda m, x: x + checkpoint(m.block, x, use_reentrant=True), block=block), standard_batches(*TOKENS)
    )


@case("trace", "dynamo")
def length_of_half_vectors():
    """Half-precision embeddings divided by their Euclidean length."""
    return Case(Parts(lambda m, x: x / x.norm(2.0, -1, keepdim=True)), standard_batches(*TOKENS, dtype=torch.float16))


def redraw_chosen_rows(m, x, flags):
    chosen, x = flags.any(1), x.clone()
    x[chosen] = torch.rand_like(x)[chosen]
    return x


@case("trace", "dynamo")
def noise_written_through_a_mask():
    """Queries that a mask picks are replaced by uniform noise."""
    flags = [[1, 0], [0, 0], [0, 1]], [[0, 0], [1, 1], [0, 0], [1, 0], [0, 1]]
    inputs = [(torch.randn(len(each), 6), torch.tensor(each).bool()) for each in flags]
    return Case(PartsOfPair(redraw_chosen_rows), inputs, random=True)


def covariance(x):
    return x[:, :, None] * x[:, None] * 0.1 + torch.eye(6)


@case("trace", "dynamo")
def gaussian_log_likelihood():
    """A full covariance needs Cholesky and a triangular solve."""
    normal = torch.distributions.MultivariateNormal
    return Case(Parts(lambda m, x: normal(x.cos(), covariance(x)).log_prob(x)), standard_batches(*ROWS))


@case("trace", "dynamo")
def filled_with_a_tensor():
    return Case(Parts(lambda m, x: x + torch.full((x.size(0), 1), fill_value=x.amax())), standard_batches(*ROWS))

"""Ways of writing PyTorch that turn up in research code and in libraries."""

import dataclasses
import logging
import math

import numpy as np
import torch
import torch.nn.functional as F
from judge import Case, case
from parts import Parts, standard_batches
from torch import nn

ROWS = (2, 4), (3, 4)
IMAGES = (2, 4, 6, 6), (3, 4, 8, 10)


BOTH = "trace", "dynamo"


@case(*BOTH)
def weights_read_through_data():
    return Case(
        Parts(lambda m, x: x @ m.layer.weight.data + m.layer.bias.data, layer=nn.Linear(4, 4)), standard_batches(*ROWS)
    )


def masked_convolution(m, x):
    m.conv.weight.data.mul_(m.mask)
    return m.conv(x)


@case(*BOTH)
def weights_masked_in_forward():
    """Writing the same values again on each call is no state."""
    model = Parts(masked_convolution, conv=nn.Conv2d(4, 2, 3), mask=torch.ones(3, 3).tril())
    return Case(model, standard_batches(*IMAGES), quiet=True)


def attend(m, query, key):
    return m.joint(query) if query.data_ptr() == key.data_ptr() else m.joint(query) + key


@case(*BOTH)
def arguments_compared_by_address():
    return Case(
        Parts(lambda m, x: attend(m, x, x) + attend(m, x, x.cos()), joint=nn.Linear(4, 4)), standard_batches(*ROWS)
    )


def remembers_its_weight(m, x):
    m.last = m.layer.weight.renorm(2, 0, 0.5)
    return x @ m.last


@case(*BOTH)
def renormed_weight_kept_as_an_attribute():
    return Case(Parts(remembers_its_weight, layer=nn.Linear(4, 4)), standard_batches(*ROWS))


@case(*BOTH)
def cross_entropy_with_soft_labels():
    return Case(Parts(lambda m, x: F.cross_entropy(x, x.cos().softmax(1), reduction="none")), standard_batches(*IMAGES))


@case(*BOTH)
def one_tensor_clamped_twice():
    return Case(Parts(lambda m, x: x.clamp(0, 1) + x.clamp(-1, 2)), standard_batches(*ROWS))


@case(*BOTH)
def reversed_by_arange():
    """The file is valid, but ONNX Runtime's optimizer turns this Gather into a Slice that is empty."""
    return Case(Parts(lambda m, x: x[:, torch.arange(x.size(1) - 1, -1, -1)]), standard_batches((2, 4), (3, 6)))


@case(*BOTH)
def masked_select():
    return Case(Parts(lambda m, x: torch.masked_select(x, x[:, :1] > -9).mean()), standard_batches(*ROWS))


def hide_the_future(m, x):
    scores = x @ x.T
    rows, columns = torch.triu_indices(x.size(0), x.size(0), 1)
    scores[rows, columns] = -9.0
    return scores


@case(*BOTH)
def causal_mask_from_triu_indices():
    return Case(Parts(hide_the_future), standard_batches(*ROWS))


@case(*BOTH)
def spectral_block():
    return Case(
        Parts(lambda m, x: torch.fft.irfft2(torch.fft.rfft2(x) * 0.5, s=x.shape[2:])), standard_batches(*IMAGES)
    )


class Defaults(nn.Module):
    def forward(self, x, factor=2, offset=0.5, smooth=True):
        smooth &= x.dim() == 4
        return F.interpolate(x, scale_factor=factor) + offset if smooth else x


@case(*BOTH)
def python_defaults_that_the_caller_leaves_out():
    return Case(Defaults(), standard_batches(*IMAGES))


def each_row(m, x):
    return torch.stack([m.layer(row) for row in x])


@case("trace?", "dynamo?")
def loop_over_a_dynamic_axis():
    """It may be refused, in words that give the loop's line."""
    return Case(Parts(each_row, layer=nn.Linear(4, 4)), standard_batches(*ROWS))


def track_the_mean(m, x):
    m.mean += 0.5 * (x.mean(0) - m.mean)
    return x - m.mean


@case("trace?", "dynamo?")
def running_mean_updated_in_eval():
    return Case(Parts(track_the_mean, mean=torch.zeros(4)), standard_batches(*ROWS, (2, 4)))


def fixed_projection(m, x):
    torch.manual_seed(0)
    return x @ torch.randn(4, 3)


@case("trace?", "dynamo?")
def seeds_itself():
    """The model gives the same result on every call."""
    return Case(Parts(fixed_projection), standard_batches(*ROWS))


@case(*BOTH)
def constructors_by_keyword():
    def scale(m, x):
        sizes = torch.tensor(data=[x.size(0)]) + torch.as_tensor(data=x.size(1)) + x.new_tensor(data=[x.size(0)])
        return x * sizes + x.new(size=(x.size(0), 4)).zero_()

    return Case(Parts(scale), standard_batches(*ROWS))


@case(*BOTH)
def squeeze_two_axes_then_pool():
    def pool(m, x):
        return F.avg_pool1d(x[:, :, None, None].squeeze(2, 3), [x.size(-1) // 2])

    return Case(Parts(pool), standard_batches((2, 3, 8), (2, 3, 12)))


@case("trace?")
def squeeze_a_tuple_with_a_dynamic_axis():
    return Case(Parts(lambda m, x: x.squeeze((0, 1))), standard_batches((2, 1, 3), (1, 1, 3)))


@case("trace")
def index_add_beside_a_huge_value():
    add = Parts(lambda m, x: torch.zeros(2).index_add(0, torch.tensor([0, 1]), x))
    return Case(add, [(torch.tensor([-1e30, 1.0]),)], export={"opset_version": 14})


@case("trace")
def constant_computed_from_buffer_data():
    model = Parts(lambda m, x: x / torch.linalg.svdvals(m.basis.data)[0], basis=torch.randn(4, 4))
    return Case(model, standard_batches(*ROWS))


def scaled_by_the_batch(m, x):
    parts = []
    parts.append(torch.einsum("b c -> b c", x) / math.sqrt(x.size(0)))
    return parts[0]


@case("trace?", "dynamo")
def math_on_a_size_beside_a_string():
    return Case(Parts(scaled_by_the_batch), standard_batches(*ROWS))


class NumpyRelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return torch.from_numpy(np.maximum(x.detach().numpy(), 0))

    @staticmethod
    def symbolic(g, x):
        return g.op("Relu", x)


@case("trace")
def numpy_in_a_function_with_a_symbolic():
    return Case(Parts(lambda m, x: NumpyRelu.apply(x)), standard_batches(*ROWS), quiet=True)


def static_size_after_a_mask(m, x):
    y = torch.stack([x, x], -1)[x > -99]
    return y / float(y.shape[1])


@case("trace")
def static_size_read_after_a_mask():
    return Case(Parts(static_size_after_a_mask), standard_batches(*ROWS), quiet=True)


def logs(m, x):
    logging.debug("mean %.2f", x.mean().item())
    return x + 1


@case(*BOTH)
def value_that_is_only_logged():
    return Case(Parts(logs), standard_batches(*ROWS))


@dataclasses.dataclass
class Prediction:
    logits: torch.Tensor
    hidden: tuple
    loss: None = None


@case(*BOTH)
def result_is_a_dataclass():
    return Case(Parts(lambda m, x: Prediction(x.exp(), (x + 1, x * 2))), standard_batches(*ROWS))

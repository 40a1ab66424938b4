"""Plain Python branches on the input. Every case is run on inputs that take each side."""

import contextlib

import torch
import torch.nn.functional as F
from judge import Case, case
from parts import Parts
from torch import nn


def levels(*means, shape=(4,)):
    """One input near each mean, with a batch that grows."""
    return [(torch.rand(2 + n, *shape) * 0.2 + mean,) for n, mean in enumerate(means)]


def small_or_large_path(m, x):
    y = m.stem(x)
    if x.mean() > 0:
        y = m.large(y)
    else:
        y = F.interpolate(m.small(F.avg_pool2d(y, 2)), scale_factor=2)
    return m.head(m.norm(y))


@case("dynamo", "trace")
def detector_picks_a_path():
    """The founding group_norm report without torch.jit.script: one branch, then a norm."""
    convs = {name: nn.Conv2d(4, 4, 3, padding=1) for name in ("stem", "large", "small", "head")}
    return Case(Parts(small_or_large_path, norm=nn.GroupNorm(2, 4), **convs), levels(1, -1, 2, shape=(4, 8, 8)))


def until_sure(m, x):
    for layer in m.layers:
        x = x * 3 + layer(x).tanh() * 0.01
        if x.max() > 5:
            break
    return x


@case("dynamo", "trace")
def early_exit():
    layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(4))
    return Case(Parts(until_sure, layers=layers), levels(0.7, 3, 0.2, -1))


def gate_each_layer(m, x):
    for number, layer in enumerate(m.layers):
        if x[0, number] > 0:
            x = x + layer(x).tanh() * 0.01
    return x


@case("dynamo", "trace")
def four_gates_in_a_row():
    """Sixteen paths, which part and meet again."""
    signs = [1, 1, 1, 1], [-1, 1, -1, 1], [1, -1, -1, -1], [-1, -1, 1, -1]
    inputs = [(torch.tensor([each] * (2 + n), dtype=torch.float32),) for n, each in enumerate(signs)]
    return Case(Parts(gate_each_layer, layers=nn.ModuleList(nn.Linear(4, 4) for _ in range(4))), inputs)


def remembered(m, x):
    scale = 1
    if x.mean() > 0:
        scale = 3
    if x.abs().max() > 2:
        return x * scale
    return x + 1


@case("dynamo", "trace")
def python_state_outlives_its_branch():
    """The first branch changes no tensor, and matters only inside the second."""
    return Case(Parts(remembered), levels(1, -1, 3, -3))


def flag_used_twice(m, x):
    negative = (x < 0).any().item()
    if negative and m.strict:
        raise ValueError("a negative input")
    if negative:
        x = x.abs()
    return x + 1


@case("dynamo", "trace")
def check_that_is_switched_off():
    return Case(Parts(flag_used_twice), levels(1, -1))


def root(x):
    if x.min() < 0:
        raise ValueError("a negative input")
    return x.sqrt()


def lenient_root(m, x):
    try:
        return root(x)
    except ValueError:
        if not m.strict:
            return x * 0 + 7
        raise


@case("dynamo", "trace")
def raise_that_a_handler_absorbs():
    return Case(Parts(lenient_root), levels(1, -1))


@contextlib.contextmanager
def ignoring_errors():
    try:
        yield
    except ValueError:
        pass


def root_or_default(m, x):
    y = x * 0 + 7
    with ignoring_errors():
        y = root(x)
    return y


@case("dynamo", "trace")
def raise_that_a_context_manager_absorbs():
    return Case(Parts(root_or_default), levels(1, -1))


@case("dynamo", "trace")
def raise_that_nothing_absorbs():
    """A check: the file needs no branch, and the export no warning."""
    return Case(Parts(lambda m, x: root(x)), levels(1, 2), quiet=True)


def check_each_layer(m, x):
    for layer in m.layers:
        x = layer(x).tanh()
        if x.isnan().any():
            raise FloatingPointError("a layer has diverged")
    return x


@case("dynamo", "trace")
def a_check_in_each_of_24_layers():
    layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(24))
    return Case(Parts(check_each_layer, layers=layers), levels(1, 2), quiet=True)


def through_a_buffer(m, x):
    m.level.data = x.mean()
    return x + 1 if m.level > 0 else x - 1


@case("dynamo?", "trace?")
def input_reaches_the_branch_through_a_buffer():
    return Case(Parts(through_a_buffer, level=torch.tensor(-1.0)), levels(1, -1))


def noisy_when_quiet(m, x):
    if x.abs().mean() < 1:
        x = x + torch.randn_like(x)
    return x + torch.rand_like(x)


@case("dynamo", "trace")
def draw_inside_a_branch():
    return Case(Parts(noisy_when_quiet), levels(0.1, 3), random=True, draws=500)


def nothing_found(m, x):
    boxes = x[x[:, 0] > 0]
    if boxes.numel() == 0:
        return x.new_zeros(1, 4)
    return boxes.amax(0, keepdim=True)


@case("dynamo", "trace")
def no_boxes():
    """A branch on a count that comes from the data, as in a detector's last step."""
    return Case(Parts(nothing_found), levels(1, -1, 2))


def halve(m, x):
    while x.abs().max() > 1:
        x = x / 2
    return x


@case("dynamo?", "trace?")
def loop_with_no_bound():
    return Case(Parts(halve), levels(3, 1e9, 0.1))


@case("dynamo", "trace")
def batch_of_one_is_special():
    """A branch on a size that the example does not take."""
    return Case(Parts(lambda m, x: x * 2 if x.size(0) == 1 else x + 5), [(torch.rand(n, 4),) for n in (4, 1)])


@case("dynamo", "trace")
def long_input_is_cut():
    return Case(Parts(lambda m, x: x[:, :6] * 2 if x.size(1) > 6 else x), [(torch.rand(2, n),) for n in (4, 9)])


def collect(m, x):
    parts = [x]
    if x.sum() > 0:
        parts.append(torch.einsum("b c, b c -> b c", x, x))
    return sum(parts)


@case("dynamo", "trace")
def branch_around_a_call_with_a_string():
    return Case(Parts(collect), levels(1, -1))


def in_fours_if_possible(m, x):
    if x.size(1) % 4 == 0:
        return x.view(x.size(0), -1, 4).amax(2)
    return x + 1


@case("dynamo?", "trace?")
def other_side_cannot_run_on_the_example():
    """That side fails at the example's size, though it is no check."""
    return Case(Parts(in_fours_if_possible), [(torch.rand(2, n),) for n in (6, 8, 7)])


def clamp_if_large(m, x):
    for layer in m.layers:
        x = x + layer(x).tanh() * 0.01
        if x.abs().max() > 100:
            x = x.clamp(-100, 100)
    return x


def rarely_clamped(*means):
    layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(24))
    return Case(Parts(clamp_if_large, layers=layers), levels(*means))


@case("dynamo", "trace")
def rare_branch_in_each_of_24_layers():
    """Too many paths, as in BART at half precision. Ordinary inputs must still work."""
    return rarely_clamped(1, -2)


@case("dynamo?", "trace?")
def rare_branch_is_taken():
    return rarely_clamped(1, 500)

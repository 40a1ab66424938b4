"""A function of the user's that hands its call to `__torch_function__` runs as it does in eager mode."""

import torch
from branching import batches
from harness import check, model_of
from torch.overrides import handle_torch_function, has_torch_function, has_torch_function_unary


def scaled(x, gain=1.0):
    if has_torch_function((x,)):
        return handle_torch_function(scaled, (x,), x)  # which forgets the gain
    return x * gain


def folded(x):
    if has_torch_function_unary(x):
        return handle_torch_function(folded, (x,), x)
    return x.flip(0) if x.size(0) % 2 else x


def test_an_argument_that_the_second_call_lacks(exporter_route):
    check(model_of("self.scaled(x, 3.0)", scaled=scaled), batches(4, 3), exporter_route)
    assert has_torch_function is torch.overrides.has_torch_function


def test_a_branch_inside_it(exporter_route):
    check(model_of("self.folded(x) + 1", folded=folded), batches(4, 3), exporter_route)

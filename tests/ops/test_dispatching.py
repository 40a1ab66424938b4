"""A function of the user's that hands its call to `__torch_function__` runs as it does in eager mode."""

import pytest
import torch
import torch.nn.functional as F
from branching import batches
from harness import check, model_of
from torch.overrides import handle_torch_function, has_torch_function, has_torch_function_unary


def scaled(x, gain=1.0):
    if has_torch_function((x,)):
        return handle_torch_function(scaled, (x,), x)  # which forgets the gain
    return x * gain


def spelled_out(x, gain=1.0):
    if torch.overrides.has_torch_function((x,)):
        return torch.overrides.handle_torch_function(spelled_out, (x,), x)
    return x * gain


def borrowed(x, gain=1.0):
    if F.has_torch_function_variadic(x, gain):
        return F.handle_torch_function(borrowed, (x,), x)
    return F.layer_norm(x, x.shape[:]) * gain


def imported_late(x, gain=1.0):
    from torch.overrides import has_torch_function_unary as is_overridden

    if is_overridden(x):
        return handle_torch_function(imported_late, (x,), x)
    return x * gain


def folded(x):
    if has_torch_function_unary(x):
        return handle_torch_function(folded, (x,), x)
    return x.flip(0) if x.size(0) % 2 else x


@torch.overrides.wrap_torch_function(lambda x: (x,))
def decorated(x):
    return x.flip(0) if x.size(0) % 2 else x * len(x)


@pytest.mark.parametrize("function", [scaled, spelled_out, borrowed, imported_late])
def test_an_argument_that_the_second_call_lacks(function, exporter_route):
    check(model_of("self.scaled(x, 3.0)", scaled=function), batches(4, 3), exporter_route)
    assert has_torch_function is torch.overrides.has_torch_function
    assert has_torch_function_unary is torch.overrides.has_torch_function_unary
    assert F.has_torch_function_variadic is torch.overrides.has_torch_function_variadic


@pytest.mark.parametrize("function", [folded, decorated])
def test_a_branch_inside_it(function, exporter_route):
    check(model_of("self.folded(x) + 1", folded=function), batches(4, 3), exporter_route)

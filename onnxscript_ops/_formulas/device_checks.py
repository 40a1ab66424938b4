"""Keeping a bad index or probability from the GPU.

We run a model on inputs that its author never meant, such as the example on the other side of a branch. On the CPU an
index out of range then raises, and that run ends. A CUDA kernel asserts instead, after which every CUDA call of the
process fails. So the operators that can assert are first tried on the CPU.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator

import torch

from .._core import aten
from .._core.generators import keeping_the_random_state
from . import interception, private_torch
from .formula import Call
from .private_torch import Overload
from .registry import are_available

# With their in-place forms. `embedding`, `one_hot`, `cross_entropy` and their like come down to these.
_ASSERTING = """
    index _index_put_impl index_select index_add index_copy index_fill index_reduce take put masked_scatter
    gather scatter scatter_add scatter_reduce repeat_interleave max_unpool2d max_unpool3d
    _embedding_bag _embedding_bag_forward_only embedding_renorm
    nll_loss_forward nll_loss2d_forward multi_margin_loss binary_cross_entropy
    multinomial bernoulli poisson _assert_async
""".split()


@contextlib.contextmanager
def sparing_the_gpu() -> Iterator[None]:
    """Meanwhile a call that would assert on a GPU raises as it does on the CPU."""
    if not torch.cuda.is_initialized() or not are_available():
        yield
        return
    with interception.checking(_asserting_overloads(), _try_on_the_cpu):
        yield


@functools.cache
def _asserting_overloads() -> list[Overload]:
    names = [f"aten::{name}{suffix}" for name in _ASSERTING for suffix in ("", "_")]
    return [overload for name in names for overload in private_torch.overloads_named(name)]


def _try_on_the_cpu(call: Call) -> None:
    with aten.without_function_modes():
        leaves = call.leaves()
        tensors = [each for each in leaves if isinstance(each, torch.Tensor)]
        if not all(map(_has_elements, tensors)) or not any(each.is_cuda for each in tensors):
            return
        with aten.eager_mode(), private_torch.past_the_tracer(), torch.no_grad(), keeping_the_random_state():
            on_the_cpu = call.with_leaves([_on_the_cpu(each) for each in leaves])
            with contextlib.suppress(NotImplementedError):  # only the GPU has a kernel
                on_the_cpu.run()


def _has_elements(tensor: torch.Tensor) -> bool:
    """Unlike the stand-ins of torch.export."""
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and not tensor.is_meta


def _on_the_cpu(argument: object) -> object:
    """A copy, in a dtype for which the CPU has kernels."""
    if isinstance(argument, torch.Generator):
        return None
    if not isinstance(argument, torch.Tensor):
        return argument
    copy = argument.to("cpu", copy=True)
    if copy.is_floating_point() and copy.dtype != torch.float64:
        return copy.float()
    return copy

"""The calls that take another way through PyTorch on a GPU, and end in a kernel that no exporter knows."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..._core.aten import has_a_rule_for_autocast
from ..._core.registry import DYNAMO, TORCHSCRIPT
from ..._core.value import HALF_TYPES
from ..registry import formula
from .common import cast

# Recurrent layers


def _cell_fault(input: Tensor) -> str | None:
    return "on a GPU it runs a fused kernel, which stock cannot export" if input.is_cuda else None


@formula("gru_cell", fault=_cell_fault)
def gru_cell(input: Tensor, hx: Tensor, w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None, b_hh: Tensor | None) -> Tensor:
    input_reset, input_update, input_candidate = functional.linear(input, w_ih, b_ih).chunk(3, 1)
    hidden_reset, hidden_update, hidden_candidate = functional.linear(hx, w_hh, b_hh).chunk(3, 1)
    reset = torch.sigmoid(input_reset + hidden_reset)
    update = torch.sigmoid(input_update + hidden_update)
    candidate = torch.tanh(input_candidate + reset * hidden_candidate)
    previous = cast(hx, candidate.dtype)  # which differs under autocast
    return candidate + update * (previous - candidate)


@formula("lstm_cell", fault=_cell_fault)
def lstm_cell(
    input: Tensor, hx: Sequence[Tensor], w_ih: Tensor, w_hh: Tensor, b_ih: Tensor | None, b_hh: Tensor | None
) -> tuple[Tensor, Tensor]:
    hidden, cell = hx
    gates = functional.linear(input, w_ih, b_ih) + functional.linear(hidden, w_hh, b_hh)
    admit, keep, candidate, show = gates.chunk(4, 1)
    new_cell = keep.sigmoid() * cast(cell, gates.dtype) + admit.sigmoid() * candidate.tanh()
    return show.sigmoid() * new_cell.tanh(), new_cell


def _autocast_fault(input: Tensor) -> str | None:
    is_cast = input.is_cuda and torch.is_autocast_enabled("cuda")
    return "autocast casts inside this layer, where a trace does not see it" if is_cast else None


def _declare_layer_under_autocast(name: str) -> None:
    @formula(f"{name}.input", fault=_autocast_fault, only=TORCHSCRIPT)
    def layer(
        input: Tensor,
        hx: Tensor | Sequence[Tensor],
        params: list[Tensor],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool,
    ) -> tuple[Tensor, ...]:
        """The file computes it in the weights' dtype."""
        stored = params[0].dtype
        states: Tensor | list[Tensor]
        if isinstance(hx, Tensor):
            states = cast(hx, stored)
        else:
            states = [cast(each, stored) for each in hx]
        options = has_biases, num_layers, dropout, train, bidirectional, batch_first
        results = getattr(torch, name)(cast(input, stored), states, params, *options)
        return tuple(each.to(each.dtype, copy=True) for each in results)  # a Cast in the file


for _name in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
    _declare_layer_under_autocast(_name)


# Products with `out_dtype`


def _product_fault() -> str:
    return "stock has no product with an out_dtype"


@formula("mm.dtype", "bmm.dtype", fault=_product_fault)
def product(self: Tensor, mat2: Tensor, out_dtype: torch.dtype) -> Tensor:
    return cast(self, out_dtype) @ cast(mat2, out_dtype)


@formula("addmm.dtype", fault=_product_fault)
def addmm(self: Tensor, mat1: Tensor, mat2: Tensor, out_dtype: torch.dtype, beta: float, alpha: float) -> Tensor:
    operands = [cast(each, out_dtype) for each in (self, mat1, mat2)]
    return torch.addmm(*operands, beta=beta, alpha=alpha)


@formula("baddbmm.dtype", fault=_product_fault)
def baddbmm(self: Tensor, batch1: Tensor, batch2: Tensor, out_dtype: torch.dtype, beta: float, alpha: float) -> Tensor:
    operands = [cast(each, out_dtype) for each in (self, batch1, batch2)]
    return torch.baddbmm(*operands, beta=beta, alpha=alpha)


# What only torch.export trips over


def _sampler_fault(input: Tensor, align_corners: bool) -> str | None:
    may_take_cudnn = input.is_cuda and input.dim() == 4 and align_corners
    return "torch.export cannot follow cuDNN's sampler" if may_take_cudnn else None


@formula("grid_sampler", fault=_sampler_fault, only=DYNAMO)
def grid_sampler(
    input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool
) -> Tensor:
    if torch.is_autocast_enabled("cuda"):  # which promotes for `grid_sampler` alone
        widest = torch.promote_types(input.dtype, grid.dtype)
        input = cast(input, widest)
        grid = cast(grid, widest)
    return torch.grid_sampler_2d(input, grid, interpolation_mode, padding_mode, align_corners)


def _declare_resize(name: str) -> None:
    def fault(input: Tensor) -> str | None:
        is_narrow = input.is_cuda and input.dtype in HALF_TYPES
        if not is_narrow or not torch.is_autocast_enabled("cuda"):
            return None
        is_widened = has_a_rule_for_autocast(getattr(torch.ops.aten, name).default, input.device)
        return "torch.export does not see that autocast resizes in float32" if is_widened else None

    def nearest(input: Tensor, output_size: list[int] | None, scale_factors: list[float] | None) -> Tensor:
        return getattr(torch.ops.aten, name).vec(input.float(), output_size, scale_factors)

    def smooth(
        input: Tensor, output_size: list[int] | None, align_corners: bool, scale_factors: list[float] | None
    ) -> Tensor:
        return getattr(torch.ops.aten, name).vec(input.float(), output_size, align_corners, scale_factors)

    formula(f"{name}.vec", fault=fault, only=DYNAMO)(nearest if "nearest" in name else smooth)


for _name in "nearest1d nearest2d nearest3d linear1d bilinear2d trilinear3d bicubic2d".split():
    _declare_resize(f"upsample_{_name}")


def _mean_fault(std: Tensor) -> str | None:
    is_promoted = std.is_cuda and std.dtype in HALF_TYPES
    return "stock makes a tensor on the CPU of the mean" if is_promoted else None


@formula("normal.float_Tensor", fault=_mean_fault, only=DYNAMO)
def normal(mean: float, std: Tensor) -> Tensor:
    return torch.normal(torch.full_like(std, mean), std)


def _memory_fault() -> str:
    return "torch.export cannot follow this call, which means nothing to a file"


@formula("pin_memory", fault=_memory_fault, only=DYNAMO)
def pin_memory(self: Tensor) -> Tensor:
    return self.clone()


@formula("record_stream", fault=_memory_fault, only=DYNAMO)
def record_stream() -> None:
    return None

"""Copies of aten operators, in the `symbolics` namespace, that take symbolic sizes where aten takes plain integers.

Each shares the lowering of its original. The fused quantizer has a copy too, which does not write to its buffers.
Three more are what ONNX has a node for, and aten no operator: a recurrent layer with lengths, a transform of parts,
and the loop over time of the CTC loss.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from .._core.aten import schema_of

AXES = (1, 2, 3)
FUSED_QUANTIZER = "fused_moving_avg_obs_fake_quant"
RECURRENT = "recurrent"
DFT = "dft"
ALIGNMENTS = "alignments"
_EVERY_DEVICE = "CompositeExplicitAutograd"


def operator(name: str) -> Any:
    define()
    return getattr(torch.ops.symbolics, name)


def per_axis(axes: int, sizes: Any) -> list[Any]:
    if isinstance(sizes, (list, tuple)):
        sizes = list(sizes)
    else:
        sizes = [sizes]
    if len(sizes) == 1:
        return sizes * axes
    return sizes


def window(axes: int, kernel_size: Any, stride: Any, *others: Any) -> list[list[Any]]:
    if stride is None or per_axis(axes, stride) == []:
        stride = kernel_size
    return [per_axis(axes, each) for each in (kernel_size, stride, *others)]


@functools.cache
def define() -> torch.library.Library:
    """Define them, for good: an exported program may outlive the export."""
    shape_rules: dict[str, Callable[..., Any]] = {
        "group_norm": lambda x, *_: torch.empty_like(x),
        "unfold": _unfolded,
        "adaptive_avg_pool1d": _resized,
        "affine_grid_generator": lambda theta, size, _: theta.new_empty([size[0], *size[2:], len(size) - 2]),
    }
    shape_rules[FUSED_QUANTIZER] = lambda x, *_: torch.empty_like(x)
    for axes in AXES:
        shape_rules[f"avg_pool{axes}d"] = _averaged
        shape_rules[f"max_pool{axes}d_with_indices"] = lambda *arguments: _with_indices(_pooled(*arguments))
        shape_rules[f"adaptive_max_pool{axes}d"] = lambda *arguments: _with_indices(_resized(*arguments))

    library = torch.library.Library("symbolics", "FRAGMENT")
    for name, rule in shape_rules.items():
        original = getattr(torch.ops.aten, name).default
        schema = str(schema_of(original)).removeprefix("aten::")
        schema = re.sub(r"\(\w!?\)", "", schema)  # a copy neither aliases nor writes
        library.define(re.sub(r"\bint(?=\[| size| step| num_groups)", "SymInt", schema))
        library.impl(name, functools.partial(_on_copies, original), _EVERY_DEVICE)
        torch.library.register_fake(f"symbolics::{name}", rule, lib=library)

    layers = "Tensor[] params, str mode, bool has_biases, int num_layers, bool bidirectional"
    library.define(f"{RECURRENT}(Tensor input, Tensor lengths, Tensor[] hx, {layers}) -> Tensor[]")
    library.impl(RECURRENT, _recurrent, _EVERY_DEVICE)
    library.impl(RECURRENT, _recurrent_shapes, "Meta")
    library.define(f"{DFT}(Tensor self, int dim) -> Tensor")
    library.impl(DFT, _dft, _EVERY_DEVICE)
    library.impl(DFT, lambda parts, dim: torch.empty_like(parts), "Meta")
    library.define(f"{ALIGNMENTS}(Tensor emissions, Tensor may_skip, Tensor lengths) -> Tensor")
    library.impl(ALIGNMENTS, _alignments, _EVERY_DEVICE)
    library.impl(ALIGNMENTS, lambda emissions, *_: emissions.new_empty(emissions.shape[1:]), "Meta")
    return library


def _on_copies(original: Callable[..., Any], *arguments: Any) -> Any:
    """`unfold` would give a view, and the quantizer would write to its buffers."""
    copies = [each.clone() if isinstance(each, torch.Tensor) else each for each in arguments]
    result = original(*copies)
    if not isinstance(result, torch.Tensor):
        return result
    return result.contiguous()


def _resized(x: torch.Tensor, sizes: Sequence[Any]) -> torch.Tensor:
    return x.new_empty([*x.shape[: -len(sizes)], *sizes])


def _with_indices(y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return y, y.new_empty(y.shape, dtype=torch.int64)


def _pooled(
    x: torch.Tensor, kernel: Any, stride: Any, padding: Any = 0, dilation: Any = 1, ceil_mode: bool = False
) -> torch.Tensor:
    """A tensor with the shape of a pool's result."""
    axes = len(kernel)
    counts = []
    for size, width, step, pad, gap in zip(x.shape[-axes:], *window(axes, kernel, stride, padding, dilation)):
        room = size + 2 * pad - (width - 1) * gap - 1
        if ceil_mode:
            last = torch.sym_min((room + step - 1) // step, (size + pad - 1) // step)
        else:
            last = room // step
        counts.append(last + 1)
    return _resized(x, counts)


def _averaged(x: torch.Tensor, kernel: Any, stride: Any, padding: Any = 0, ceil_mode: bool = False, *_: Any) -> Any:
    return _pooled(x, kernel, stride, padding, 1, ceil_mode)


def _unfolded(x: torch.Tensor, dimension: int, size: Any, step: Any) -> torch.Tensor:
    shape = list(x.shape)
    shape[dimension] = (shape[dimension] - size) // step + 1
    return x.new_empty([*shape, size])


def _dft(parts: torch.Tensor, dim: int) -> torch.Tensor:
    result = torch.fft.fft(torch.view_as_complex(parts.contiguous()), dim=dim)
    return torch.view_as_real(result).contiguous()


def _alignments(emissions: torch.Tensor, may_skip: torch.Tensor, lengths: torch.Tensor) -> torch.Tensor:
    """For [steps, batch, states], the log of the probability of being in each state after a sequence's last step."""
    scores = emissions.new_full(emissions.shape[1:], -math.inf)
    scores[:, 0] = 0
    for step, emitted in enumerate(emissions.detach()):
        padded = torch.nn.functional.pad(scores, (2, 0), value=-math.inf)
        skipping = padded[:, :-2].masked_fill(~may_skip, -math.inf)
        reached = torch.stack([scores, padded[:, 1:-1], skipping]).logsumexp(0) + emitted
        scores = torch.where(step < lengths[:, None], reached, scores)
    return scores


def _recurrent(
    x: torch.Tensor,
    lengths: torch.Tensor,
    hx: list[torch.Tensor],
    params: list[torch.Tensor],
    mode: str,
    has_biases: bool,
    num_layers: int,
    bidirectional: bool,
) -> list[torch.Tensor]:
    data, batch_sizes, _, _ = pack_padded_sequence(x, lengths.cpu())
    layer = getattr(torch, mode.lower())
    states = hx if mode == "LSTM" else hx[0]
    data, *last = layer(data, batch_sizes, states, params, has_biases, num_layers, 0.0, False, bidirectional)
    return [pad_packed_sequence(PackedSequence(data, batch_sizes), total_length=x.size(0))[0], *last]


def _recurrent_shapes(x: torch.Tensor, lengths: object, hx: list[torch.Tensor], *options: Any) -> list[torch.Tensor]:
    directions = 1 + options[-1]
    return [x.new_empty(x.size(0), x.size(1), directions * hx[0].size(2)), *map(torch.empty_like, hx)]

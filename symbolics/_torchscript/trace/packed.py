"""Packed sequences in a trace.

The exporter never packs. It cancels each packing against a padding, which works only with nothing but recurrent layers
between the two. For any other use, as in `linear(packed.data)`, the next attempt traces our formulas.
"""

from __future__ import annotations

from collections.abc import Sequence

import torch

from onnxscript_ops._interface import Patches, packed

from .. import private_torch


def write_out(patches: Patches) -> None:
    """As calls on plain tensors."""
    functions = private_torch.functions_for_layers()
    patches.put(functions, "_pack_padded_sequence", packed.pack)
    patches.put(functions, "_pad_packed_sequence", packed.pad)
    packed.take_over_recurrent_layers(lambda data: torch.jit.is_tracing(), patches)


def without_the_default_length(args: Sequence[object]) -> Sequence[object]:
    """For `_pad_packed_sequence`. The default is the size of `batch_sizes`, which the exporter makes another tensor."""
    if len(args) != 5 or not isinstance(batch_sizes := args[1], torch.Tensor):
        return args
    value = None
    if isinstance(args[4], torch.Tensor):
        value = private_torch.traced_value(args[4])
    if value is None or value.node().kind() != "prim::NumToTensor":
        return args
    size = value.node().input().node()
    is_the_default = size.kind() == "aten::size" and size.inputsAt(0) is private_torch.traced_value(batch_sizes)
    if not is_the_default:
        return args
    return (*args[:4], 0)

"""A tensor that each round hands on with another size, as in `out = torch.cat([out, row])`.

One run finds the variable and the axis. In the next, the body gets that tensor with an unknown size there.
"""

from __future__ import annotations

import torch
from torch.fx import Node

from ..._core import aten
from ..._loops import labels
from ..._loops.labels import Label
from .. import private_torch
from . import markers


def changed_axis(before: torch.Tensor, after: torch.Tensor) -> int | None:
    """If they differ in the size of one axis, and in nothing else."""
    if before.dtype != after.dtype or before.dim() != after.dim():
        return None
    pairs = enumerate(zip(before.shape, after.shape))
    axes = [axis for axis, (old, new) in pairs if not private_torch.are_always_equal(old, new)]
    return axes[0] if len(axes) == 1 else None


class GrowingTensor:
    """Made just before the body. `tensor` is the variable's now, and `start` was that after the first round."""

    def __init__(
        self, tracer: torch.fx.Tracer, tensor: torch.Tensor, start: torch.Tensor, label: Label, axis: int
    ) -> None:
        self._tracer = tracer
        self._tensor = tensor
        self._own_node = private_torch.node_of(tracer, tensor)
        self._label = label
        self._axis = axis
        self.entering = self._put_in_place_of(tensor, markers.mark(start, label, open_axis=axis))

    def keeps_its_form_in(self, after: torch.Tensor) -> bool:
        """On all other axes."""
        return changed_axis(self.entering.meta["val"], after) == self._axis

    def leave(self, after: torch.Tensor) -> Node:
        """Have `after` stand for the loop's result. Any other name for the old tensor gets its own value back."""
        self._become(self._tensor, self._own_node)
        label = self._label._replace(role=labels.LEAVE)
        return self._put_in_place_of(after, markers.mark(after, label, open_axis=self._axis))

    def _put_in_place_of(self, tensor: torch.Tensor, marked: torch.Tensor) -> Node:
        """Python's variables cannot be assigned to from here, so the tensor itself changes."""
        node = private_torch.node_of(self._tracer, marked)
        self._become(tensor, node)
        return node

    def _become(self, tensor: torch.Tensor, node: Node) -> None:
        with aten.without_function_modes(), aten.eager_mode():
            tensor.data = node.meta["val"]
        private_torch.track_as(self._tracer, tensor, node)

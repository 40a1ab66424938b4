"""`copy.copy` of a tensor, which builds another from the first one's memory where no exporter sees it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from .patching import Patches


def follow_shallow_copies(is_in_the_graph: Callable[[torch.Tensor], bool], patches: Patches) -> None:
    def shallow_copy(tensor: torch.Tensor) -> torch.Tensor:
        if is_in_the_graph(tensor):
            copy = tensor.detach()
            return copy.requires_grad_() if tensor.requires_grad else copy
        recipe: Any = tensor.__reduce_ex__(4)  # as `copy` does for a class without `__copy__`
        build, arguments = recipe
        return build(*arguments)

    patches.add(torch.Tensor, "__copy__", shallow_copy)

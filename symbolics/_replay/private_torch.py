"""The private names of torch that a replay relies on."""

from __future__ import annotations

import torch
import torch.utils.checkpoint

from onnxscript_ops._interface import Hook

_FAILURE = "replay gives a checkpoint's backward pass other noise"

# Each takes the checkpointed function first. This one calls it for the forward pass too, and again for each backward.
REENTRANT_CHECKPOINT = Hook(lambda: torch.utils.checkpoint.CheckpointFunction, "apply", "...", _FAILURE)


def other_checkpoint() -> tuple[Hook, bool]:
    """The hook for `use_reentrant=False`, and whether it calls the function for the forward pass."""
    module = torch.utils.checkpoint
    for name in ("_checkpoint_without_reentrant_generator_impl", "_checkpoint_without_reentrant_generator"):
        if hasattr(module, name):
            return Hook(lambda: module, name, "...", _FAILURE), False
    return Hook(lambda: module, "_checkpoint_without_reentrant", "...", _FAILURE), True


def is_in_a_backward_pass() -> bool:
    if hasattr(torch._C, "_current_graph_task_id"):
        return torch._C._current_graph_task_id() != -1
    try:  # torch 1.13 tells only by refusing a callback
        torch.autograd.Variable._execution_engine.queue_callback(lambda: None)
    except RuntimeError:
        return False
    return True

"""Exporting a test's model from another device, for `pytest --device cuda`."""

import contextlib
import copy

import pytest
import torch


@contextlib.contextmanager
def moved(model, example, device, route):
    """Holds `model` on `device`, and gives its example there. Skips the test if the model cannot run there."""
    if device is None or any(each.device.type != "cpu" for each in example):
        yield example
        return
    example = tuple(each.to(device) for each in example)
    # A model that makes tensors without naming a device runs only where that is the default, which no script sees.
    defaults = [contextlib.nullcontext()] if route == "script" else [contextlib.nullcontext(), torch.device(device)]
    for default in defaults:
        if _runs(model, example, device, default):
            break
    else:
        pytest.skip(f"the model does not run on {device}")
    model.to(device)
    try:
        with default:
            yield example
    finally:
        model.cpu()


def _runs(model, example, device, default):
    try:
        with torch.random.fork_rng(), default:
            copy.deepcopy(model).to(device)(*copy.deepcopy(example))
    except Exception:
        return False
    return True

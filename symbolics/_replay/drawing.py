"""A block in which eager PyTorch takes its noise from a source."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator

import torch

from onnxscript_ops._interface import (
    Patches,
    SharedPatches,
    UnsupportedError,
    default_generators,
    where_operators_fail_or_draw,
)

from . import private_torch
from .mode import sampling_mode
from .numbering import Numbering, Source

_thread = threading.local()  # has the `numbering` of its innermost block


@contextlib.contextmanager
def drawing_from(source: Source) -> Iterator[None]:
    """Within this block, each draw of this thread takes its noise from `source`."""
    before = {generator: generator.get_state() for generator in default_generators()}
    with _numbered_by(Numbering(source)):
        yield
    # The block's own draws leave torch's generators alone.
    if any(_has_drawn(generator, state) for generator, state in before.items()):
        raise UnsupportedError(
            "A draw in another thread cannot be replayed: its place among the model's draws is not fixed, and it has "
            "used torch's own generator. Draw in the thread that calls the model."
        )


def _has_drawn(generator: torch.Generator, earlier: torch.Tensor) -> bool:
    just_seeded = torch.Generator(generator.device).manual_seed(generator.initial_seed()).get_state()
    return not any(torch.equal(generator.get_state(), state) for state in (earlier, just_seeded))


@contextlib.contextmanager
def _numbered_by(numbering: Numbering) -> Iterator[None]:
    with contextlib.ExitStack() as undo:
        undo.callback(_checkpoints.hold())
        undo.callback(setattr, _thread, "numbering", getattr(_thread, "numbering", None))
        _thread.numbering = numbering
        with where_operators_fail_or_draw(), sampling_mode(numbering):
            yield


def _hook_checkpoints(patches: Patches) -> None:
    other_hook, other_runs_forward = private_torch.other_checkpoint()
    patches.hook(private_torch.REENTRANT_CHECKPOINT, functools.partial(_checkpoint, True))
    patches.hook(other_hook, functools.partial(_checkpoint, other_runs_forward))


_checkpoints = SharedPatches(_hook_checkpoints)


def _checkpoint(
    runs_forward: bool,
    original: Callable[..., object],
    function: Callable[..., object],
    /,
    *args: object,
    **kwargs: object,
) -> object:
    """torch repeats a checkpoint's draws by rewinding its generator. We rewind the count, even after the block."""
    numbering: Numbering | None = getattr(_thread, "numbering", None)
    if numbering is None:
        return original(function, *args, **kwargs)
    again = numbering.from_here_again()
    is_the_forward_pass = runs_forward

    def with_the_same_noise(*own_args: object, **own_kwargs: object) -> object:
        nonlocal is_the_forward_pass
        if is_the_forward_pass:
            is_the_forward_pass = False
            return function(*own_args, **own_kwargs)
        with _numbered_by(dataclasses.replace(again)):
            return function(*own_args, **own_kwargs)

    return original(with_the_same_noise, *args, **kwargs)

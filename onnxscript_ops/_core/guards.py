"""Making a file fail for an input that it cannot serve. ONNX has no assertion.

    side   = 1 + is_bad + earlier status
    status = Reshape([0.0], [side, side])        fails unless `side` is 1; the node's name is the message
    output = Gather(Unsqueeze(output), status)   copies one output, so that no optimizer drops the above

A Gather out of range would not do, since OpenVINO runs on after one. And onnxscript's optimizer sees through a Reshape
of integers, or to one unknown size.
"""

from __future__ import annotations

import os
from collections.abc import Iterable

import torch

from .builder import Builder
from .errors import UnsupportedError
from .export import Export
from .value import Value

_MESSAGE = "symbolics guard: the file does not hold what the model does for this input in"


def message(where: str) -> str:
    """The file goes to other people, who need not learn the author's folders."""
    return f"{_MESSAGE} {os.path.basename(where)}"


def message_about_a_number(name: str) -> str:
    """One that the file reads from a size."""
    return (
        f"symbolics guard: {name} no longer equals the size that the file reads it from. "
        "Export with an example that is past this point, and it becomes an input"
    )


def all_clear(b: Builder) -> Value:
    return b.const(0)


def guard(b: Builder, earlier: Value, condition: Value, answer: bool, name: str) -> Value:
    """A status that can be computed only if `condition` is `answer`. Of several that fail, the earliest is named."""
    is_bad = b.op("Not", condition) if answer else condition
    shape = b.const([1, 1]) + b.cast(is_bad, torch.int64) + _first(b, earlier)
    square = b.op("Reshape", b.const([0.0], torch.float32), shape)
    b.name_node(square, name)
    return b.cast(b.reduce("Max", square, None), torch.int64)


def depending_on(b: Builder, status: Value, output: Value) -> Value:
    return b.gather(b.unsqueeze(output, [0]), _first(b, status))


def _first(b: Builder, status: Value) -> Value:
    """Of a node's inputs, ONNX Runtime computes first the one that is made last in the file.

    So a guard speaks before the work behind it can fail with another message.
    """
    return b.op("Neg", status)


def announce(export: Export, missing: str, way_out: str, is_quiet: bool) -> None:
    """`missing` is a sentence that says what the file lacks, and where."""
    settings = export.settings
    if settings.strict and settings.runtime and not settings.runtime.can_fail:
        raise UnsupportedError(
            f"{missing} {settings.runtime.name} cannot be made to fail for an input that needs more. {way_out}. "
            "If no such input will come, pass strict=False."
        )
    export.has_guards |= settings.strict
    outcome = "fails at run time" if settings.strict else "gets a wrong result, as strict=False leaves out guards"
    if not is_quiet:
        warning = f"{missing} An input that needs more {outcome}. {way_out}. {export.loop_obstacle}"
        export.warn_once("guards", warning.rstrip())


def require_survival(node_names: Iterable[str], export: Export) -> None:
    """The dynamo exporter optimizes the file after the guards are in it, by rules that change with each release."""
    if export.has_guards and not any(name.startswith(_MESSAGE) for name in node_names):
        raise UnsupportedError("onnxscript's optimizer has removed the file's guards. Export with optimize=False.")

"""Making a file fail for an input that it cannot serve. ONNX has no assertion.

    status = Reshape([0], 1 + is_bad + earlier status)    has room for one element only; its name is the message
    output = Gather(Unsqueeze(output), status)            copies one output, so that no optimizer drops the above

A Gather out of range would not do: OpenVINO and ONNX Runtime's CUDA provider run on after one.
"""

from __future__ import annotations

import os

import torch

from onnxscript_ops._interface import Builder, Value


def message(where: str) -> str:
    """The file goes to other people, who need not learn the author's folders."""
    return f"symbolics guard: this input takes a side of the branch in {os.path.basename(where)} that the file lacks"


def all_clear(b: Builder) -> Value:
    return b.const([0])


def guard(b: Builder, earlier: Value, condition: Value, answer: bool, name: str) -> Value:
    """A status that can be computed only if `condition` is `answer`. Of several that fail, the earliest is named."""
    is_bad = b.op("Not", condition) if answer else condition
    length = earlier + 1 + b.cast(is_bad, torch.int64)
    status = b.op("Reshape", all_clear(b), length)
    status.raw.producer().name = name
    return status


def depending_on(b: Builder, status: Value, output: Value) -> Value:
    zero = b.reduce("Max", status, None)
    return b.gather(b.unsqueeze(output, [0]), zero)

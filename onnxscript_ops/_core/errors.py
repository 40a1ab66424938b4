"""The public error and warning, and the note added to a failed export's exception."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .aten import torch_version


class ExportWarning(UserWarning):
    """The export goes on, but the file fails to load, fails for some inputs, or draws other noise than the model."""


class UnsupportedError(RuntimeError):
    """An operator cannot be exported right with the arguments it was given."""


def state_refusal(what: str, where: str) -> str:
    return (
        f"The model cannot be exported: in {where} it changes {what}, so that a second call gives another result, and "
        "a file keeps nothing between runs. Pass that state in as an argument, and return its new value. If it is set "
        "only once, call the model before the export."
    )


def summarize(error: BaseException) -> str:
    return f"stock fails: {first_line(error)}"


def seeding_refusal(where: str) -> str:
    return (
        f"The draw in {where} cannot be exported: the model seeds its generator, and so gets the same noise on every "
        "call, while a file draws afresh. Draw once in __init__ and keep that in a buffer, or leave out the seeding."
    )


def root_cause(error: BaseException) -> BaseException:
    while error.__cause__ is not None:
        error = error.__cause__
    return error


def first_line(error: BaseException) -> str:
    """A complaint without the graph dump and the boilerplate around it."""
    error = root_cause(error)
    message = re.split(r"\n|\[Caused by|Please | '%", str(error))[0]
    message = re.sub(r"^(Unsupported: )?(ONNX export of )?(operator )?", "", message).strip(" .")
    return message[:100] or type(error).__name__


def add_note(error: BaseException, note: str) -> None:
    if hasattr(error, "add_note"):
        error.add_note(note)
    elif len(error.args) == 1 and isinstance(error.args[0], str):  # before Python 3.11
        error.args = (f"{error.args[0]}\n{note}",)
    else:
        error.args = (*error.args, note)


def explain(
    error: BaseException,
    failed: tuple[str, str] | None,
    untranslated: Iterable[str],
    other_exporter: str,
    template: str = "",
) -> None:
    """`failed` is the operator and its place in the user's code, if the failure is at one node.

    `template` has the lines that the user can fill in for that operator.
    """
    operator, where = failed or ("", "")
    lines = [f"symbolics: the export failed at {operator}" if operator else "symbolics: the export failed"]
    if where:
        lines[0] += f", in {where}"
    if others := sorted(set(untranslated) - {operator}):
        lines.append(f"  Other operators in the graph that have no translation: {', '.join(others)}")
    exporter = f"the other exporter ({other_exporter})"
    if torch_version() < (2, 6):
        exporter += " of torch 2.6 or later"
    own = "custom_translation_table" if other_exporter == "dynamo=False" else "torch.onnx.register_custom_op_symbolic"
    lines.append(f"  Try {exporter}, a higher opset_version, or your own translation through {own}.")
    lines += template.splitlines()
    add_note(error, "\n".join(lines))

"""The public error and warning, and the words of refusals."""

from __future__ import annotations

import re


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
    message = re.split(r"\n| \(unhinted|\[Caused by|Please | '%", str(error))[0]
    message = re.sub(r"^(Unsupported: )?(ONNX export of )?(operator )?", "", message).strip(" .")
    return message[:100] or type(error).__name__


def add_note(error: BaseException, note: str) -> None:
    if hasattr(error, "add_note"):
        error.add_note(note)
    elif len(error.args) == 1 and isinstance(error.args[0], str):  # before Python 3.11
        error.args = (f"{error.args[0]}\n{note}",)
    else:
        error.args = (*error.args, note)

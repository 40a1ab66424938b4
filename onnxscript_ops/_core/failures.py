"""The note on a failed export's exception: where in the model it has failed, why, and what to do."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .aten import torch_version
from .errors import UnsupportedError, add_note, first_line, root_cause
from .locations import describe, frames_in, is_ours, is_the_models


@dataclass(frozen=True)
class Exporter:
    other: str  # the option that picks the other one
    own_translation: str
    stand_ins: str  # what the model meets under it
    without_stand_ins: str

    @property
    def try_the_other(self) -> str:
        needed = " of torch 2.6 or later" if torch_version() < (2, 6) else ""
        return f"Try the other exporter ({self.other}){needed}"


DYNAMO_EXPORTER = Exporter(
    "dynamo=False",
    "custom_translation_table",
    "Under torch.export a dynamic size is a torch.SymInt and no int, and a tensor has no values",
    "If it tests a size, make that axis static. If it needs values, use dynamo=False",
)
TORCHSCRIPT_EXPORTER = Exporter(
    "dynamo=True",
    "torch.onnx.register_custom_op_symbolic",
    "In a trace each size is a tensor and no int",
    "Use dynamo=True, with that axis static",
)


def explain_a_node(
    error: BaseException, operator: str, where: str, untranslated: Iterable[str], exporter: Exporter, template: str
) -> None:
    """`template` has the lines that the user can fill in for that operator."""
    lines = [f"symbolics: the export failed at {operator}{where and f', in {where}'}"]
    others = sorted(set(untranslated) - {operator})
    if others:
        lines.append(f"  Other operators in the graph that have no translation: {', '.join(others)}")
    if not isinstance(root_cause(error), UnsupportedError):  # which has its own way out
        opset = ", a higher opset_version," if _asks_for_an_opset(error) else ""
        lines.append(f"  {exporter.try_the_other}{opset} or your own translation through {exporter.own_translation}.")
    add_note(error, "\n".join([*lines, *template.splitlines()]))


def explain(error: BaseException, exporter: Exporter, runs_eagerly: Callable[[], bool]) -> None:
    """For a failure that is at no node of the graph."""
    cause = root_cause(error)
    if isinstance(cause, (OSError, UnsupportedError)):  # which say all there is to say
        return
    frames = _frames_in_the_model(cause)
    if isinstance(cause, AttributeError):  # each attribute of a size is read through `type_tests.overhear`
        frames = [frame for frame in frames if not is_ours(frame[0])]
    where = describe("", frames or frames_in(str(cause)))
    if frames and not runs_eagerly():
        why = "The model fails on these arguments without an exporter too"
        way_out = "Make that call work first"
    elif frames and is_the_models(frames[0][0]):
        why = f"That line fails only at export. {exporter.stand_ins}"
        way_out = exporter.without_stand_ins
    else:
        why = f"The exporter cannot take it: {first_line(error)}"
        way_out = exporter.try_the_other
    if where:
        add_note(error, f"symbolics: the export failed in {where}\n  {why}.\n  {way_out}.")


def _asks_for_an_opset(error: BaseException) -> bool:
    """As in "added in version 16", and unlike "to ONNX opset version 20 is not supported"."""
    message = str(root_cause(error))
    return "opset" in message.replace("to ONNX opset version", "").lower() or "added in version" in message


def _frames_in_the_model(error: BaseException) -> list[tuple[str, str]]:
    """From the inside out."""
    frames = traceback.extract_tb(error.__traceback__)
    start = next((place for place, frame in enumerate(frames) if frame.name == "_slow_forward"), None)
    if start is None:
        start = next((place for place, frame in enumerate(frames) if frame.name == "_call_impl"), len(frames))
    return [(frame.filename, str(frame.lineno)) for frame in reversed(frames[start:])]

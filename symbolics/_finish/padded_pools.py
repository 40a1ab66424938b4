"""Keeping ONNX Runtime 1.19 from spoiling an AveragePool that follows a Pad.

It moves the padding into the pool, which then leaves the zeros out of its count. On a pool without padding of its own,
`count_include_pad=1` changes nothing, and stays right after that move. Later versions need no help, and Python 3.9 has
none of them, so the file changes only where that version is the installed one.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING

from .installed_runtime import is_older_than
from .protos import Survey

if TYPE_CHECKING:
    from .file import File


def find(survey: Survey) -> set[str]:
    found = set()
    for node in (each for each in survey.nodes if each.op_type == "AveragePool"):
        settings = {each.name: each.i or any(each.ints) for each in node.attribute}
        is_plain = not any(settings.get(name) for name in ("pads", "ceil_mode", "count_include_pad"))
        if is_plain and _may_be_padded(survey, node.input[0]) and is_older_than((1, 20)):
            found.add(node.output[0])
    return found


def _may_be_padded(survey: Survey, name: str) -> bool:
    source = survey.makers.get(name)
    if source is None or source.op_type != "Pad":
        return False
    if len(source.input) > 1:
        widths = survey.integers(source.input[1])
    else:
        widths = []
    return not widths or any(widths)


def count_the_padding(file: File, names: Collection[str]) -> None:
    import onnx_ir as ir

    for node in file.nodes_that_make(names):
        node.attributes["count_include_pad"] = ir.AttrInt64("count_include_pad", 1)
        file.has_changed = True

"""Recording in the file which value carries each draw. docs/verify.md describes the format."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass

import onnx_ir as ir

from .file import File

KEY = "symbolics.draws"
_COUNTED, _STATED = 1, 2  # the versions: whether a draw's number follows from the order, or is given with it


@dataclass(frozen=True)
class Entry:
    """One draw of the model. The exporter has dropped it if there is no `value`."""

    value: str | None
    kind: str | None
    block: int
    number: int | str | None = None  # or the name of the value that holds it


def entries(file: File) -> list[Entry]:
    """In program order."""
    if any(draw.number is not None for draw in file.draws):
        return [Entry(draw.value.name, draw.kind, 0, _stated(draw.number)) for draw in file.draws]
    kept = {draw.site for draw in file.draws}
    found = [(site.order, Entry(None, None, site.block)) for site in file.export.sites if site not in kept]
    for draw in file.draws:
        order, block = (draw.site.order, draw.site.block) if draw.site else (len(file.export.sites), 0)
        found.append((order, Entry(draw.value.name, draw.kind, block)))
    return [entry for _, entry in sorted(found, key=lambda pair: pair[0])]


def _stated(number: int | ir.Value | None) -> int | str | None:
    return number.name if isinstance(number, ir.Value) else number


def record_draws(file: File) -> None:
    if not file.draws:
        return
    for number, draw in enumerate(file.draws):
        if draw.scope.calls or draw.scope.in_body:
            draw.value.name = f"{draw.value.name}_draw_{number}"  # names may repeat between functions and bodies
    draws = [asdict(each) for each in entries(file)]
    version = _COUNTED if draws[0]["number"] is None else _STATED
    if version == _COUNTED:
        for each in draws:
            del each["number"]
    record = {"version": version, "noise": file.export.settings.noise, "draws": draws}
    file.model.metadata_props[KEY] = json.dumps(record, separators=(",", ":"))


def read_record(metadata: Mapping[str, str]) -> tuple[str, list[Entry]] | None:
    """The noise mode and the draws. Raises ValueError for a record that this release cannot read."""
    if KEY not in metadata:
        return None
    try:
        record = json.loads(metadata[KEY])
        if record["version"] not in (_COUNTED, _STATED):
            raise ValueError(f"its version is {record['version']}, and this release reads up to version {_STATED}")
        draws = [
            Entry(each["value"] and str(each["value"]), each["kind"], int(each["block"]), each.get("number"))
            for each in record["draws"]
        ]
        return record["noise"], draws
    except (KeyError, TypeError) as error:
        raise ValueError(f"it is malformed ({error!r})") from None

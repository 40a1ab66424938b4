"""Recording in the file which value carries each draw. docs/verify.md describes the format."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass

import onnx_ir as ir

from onnxscript_ops._interface import Settings

from .file import File

_KEY = "symbolics.draws"
_COUNTED, _STATED = 1, 2  # the versions: whether a draw's number follows from the order, or is given with it


@dataclass(frozen=True)
class Entry:
    """One draw of the model. The exporter has dropped it if there is no `value`."""

    value: str | None
    kind: str | None
    block: int
    number: int | str | None = None  # or the name of the value that holds it


@dataclass(frozen=True)
class Record:
    entries: list[Entry]
    noise: str
    target: str
    seed: int | None

    def was_made_with(self, settings: Settings) -> bool:
        return (self.noise, self.target, self.seed) == (settings.noise, settings.target, settings.seed)


def entries(file: File) -> list[Entry]:
    """In program order."""
    if any(draw.number is not None for draw in file.draws):
        return [Entry(draw.value.name, draw.kind, 0, _stated(draw.number)) for draw in file.draws]
    kept = {draw.site for draw in file.draws}
    ordered = [(site.order, Entry(None, None, site.block)) for site in file.export.sites if site not in kept]
    for draw in file.draws:
        if draw.site is None:
            ordered.append((len(file.export.sites), Entry(draw.value.name, draw.kind, 0)))
        else:
            ordered.append((draw.site.order, Entry(draw.value.name, draw.kind, draw.site.block)))
    ordered.sort(key=lambda pair: pair[0])
    return [entry for _, entry in ordered]


def _stated(number: int | ir.Value | None) -> int | str | None:
    return number.name if isinstance(number, ir.Value) else number


def record_draws(file: File) -> None:
    """List the draws in the file's metadata, for `verify` and `repair`. docs/verify.md gives the format."""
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
    settings = file.export.settings
    record = {"version": version, "noise": settings.noise, "target": settings.target, "seed": settings.seed}
    text = json.dumps({**record, "draws": draws}, separators=(",", ":"))
    # onnx.compose refuses to merge two files that have different values under one key.
    digest = hashlib.sha256(text.encode()).hexdigest()[:16]
    file.model.metadata_props[f"{_KEY}.{digest}"] = text


def keys_of_records(keys: Iterable[str]) -> list[str]:
    """A file that is merged from several has several."""
    return [key for key in keys if key == _KEY or key.startswith(f"{_KEY}.")]


def read_records(metadata: Mapping[str, str]) -> list[Record]:
    """Raises ValueError for one that this release cannot read."""
    try:
        return [_parsed(metadata[key]) for key in keys_of_records(metadata)]
    except (KeyError, TypeError) as error:
        raise ValueError(f"it is malformed ({error!r})") from None


def _parsed(text: str) -> Record:
    record = json.loads(text)
    if record["version"] not in (_COUNTED, _STATED):
        raise ValueError(f"its version is {record['version']}, and this release reads up to version {_STATED}")
    draws = []
    for draw in record["draws"]:
        value = str(draw["value"]) if draw["value"] else None
        draws.append(Entry(value, draw["kind"], int(draw["block"]), draw.get("number")))
    return Record(draws, record["noise"], record.get("target", "portable"), record.get("seed"))

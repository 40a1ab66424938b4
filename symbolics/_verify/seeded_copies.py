"""Making two files draw the same noise, by giving each a copy that takes a seed, as `repair` would."""

from __future__ import annotations

import contextlib
import copy
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx
import onnx_ir as ir
import torch

from onnxscript_ops._interface import Export, ExportWarning, Settings, UnsupportedError

from .._finish.file import File
from .._finish.record import Entry, keys_of_records, read_records
from .._finish.recorded import Misfit, RecordedDraws
from .._repair.foreign_draws import drawing_nodes
from .._repair.steps import repaired
from .._replay import stream
from .._report import Report
from .feeds import Feed
from .file import OnnxFile


@dataclass(frozen=True)
class SeededCopy:
    """A file that takes all its noise from the request."""

    file: OnnxFile
    proto: onnx.ModelProto
    entries: list[Entry]

    @property
    def draws(self) -> list[tuple[int, str | None]]:
        """The number and kind of each."""
        return [(number, entry.kind) for number, entry in enumerate(self.entries) if entry.value]

    def editable(self) -> ir.Model:
        return ir.serde.deserialize_model(self.proto)


def seeded_copies(first: OnnxFile, second: OnnxFile) -> tuple[SeededCopy, SeededCopy] | None:
    """None if the draws of the one cannot be paired with those of the other."""
    first_record = _fitting_record(first, first.metadata)
    # A tool may drop the record and keep the names in it.
    second_record = _fitting_record(second, second.metadata) or _fitting_record(second, first_record)
    for records in ((first_record, second_record), ({}, {})):
        with contextlib.suppress(UnsupportedError):
            one = _seeded(first, records[0], [])
            other = _seeded(second, records[1], _names_of_random_values(first))
            is_unknown = not one.entries or not other.entries
            if one.draws == other.draws or (is_unknown and not (first.draws or second.draws)):
                return one, other
    return None


def _fitting_record(file: OnnxFile, metadata: Mapping[str, str]) -> dict[str, str]:
    """The entry of `metadata` that describes this file's random nodes, if there is one."""
    with contextlib.suppress(ValueError, Misfit):
        (record,) = read_records(metadata)
        RecordedDraws(File(file.editable(), Export(Settings())), record.entries)
        return {key: metadata[key] for key in keys_of_records(metadata)}
    return {}


def _names_of_random_values(file: OnnxFile) -> list[str]:
    model = file.editable()
    ir.external_data.set_base_dir(model.graph, file.folder)
    return [node.outputs[0].name or "" for node in drawing_nodes(File(model, Export(Settings())))]


def _seeded(file: OnnxFile, record: Mapping[str, str], order: Sequence[str]) -> SeededCopy:
    """`order` has the names of the other file's random values. A tool may have sorted the same ones otherwise."""
    proto = file.proto
    own_order = _names_of_random_values(file) if file.draws else []
    if own_order:
        edited = copy.deepcopy(proto)
        onnx.helper.set_model_props(edited, dict(record))
        export = Export(Settings(noise="seed", strict=False), will_finish=True, is_a_repair=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ExportWarning)  # `verify` says itself what does not load
            common_order = order if sorted(order) == sorted(own_order) else []
            proto = repaired(edited, Path(file.folder), export, Report(), common_order) or proto
    entries: list[Entry] = []
    with contextlib.suppress(ValueError):
        (found,) = read_records({each.key: each.value for each in proto.metadata_props})
        entries = found.entries
    return SeededCopy(file, proto, entries)


def noise_by_declared_shapes(taker: SeededCopy, names: Sequence[str], feed: Feed, seed: int) -> Feed:
    """For the inputs of a `noise="inputs"` file that have these names."""
    sizes: dict[int | str | None, int] = {}
    for each in taker.file.inputs:
        sizes.update(zip(each.shape, getattr(feed.get(each.name), "shape", ())))
    draws = {stream.input_name(number): (number, kind or "") for number, kind in taker.draws}
    noise: Feed = {}
    for wanted in (each for each in taker.file.inputs if each.name in names):
        if wanted.name not in draws or not all(isinstance(size, int) or size in sizes for size in wanted.shape):
            raise ValueError(f"the size or the kind of {wanted.name} is not known; give it among the inputs")
        shape = tuple(size if isinstance(size, int) else sizes[size] for size in wanted.shape)
        dtype = torch.float64 if "double" in wanted.type else torch.float32
        number, kind = draws[wanted.name]
        noise[wanted.name] = stream.draw(seed, number, kind, shape, dtype)
    return noise

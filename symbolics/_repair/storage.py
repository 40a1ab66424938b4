"""Reading a file without its external weights, and writing one whole or not at all."""

from __future__ import annotations

import contextlib
import filecmp
import itertools
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError, EncodeError
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from .messages import all_within


def read(path: Path) -> onnx.ModelProto:
    """Also checks that the weights are there."""
    if not path.is_file():
        raise FileNotFoundError(f"the ONNX file {path} does not exist")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except DecodeError:
        raise ValueError(f"{path} is not an ONNX file, or is cut short") from None
    if not model.HasField("graph") or not model.opset_import:
        raise ValueError(f"{path} is not an ONNX file, or is cut short")
    for tensor in _external_tensors(model):
        _check_weights(path, ExternalDataInfo(tensor))
    return model


def _external_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    return [tensor for tensor in all_within(model, onnx.TensorProto) if uses_external_data(tensor)]


def _check_weights(path: Path, info: ExternalDataInfo) -> None:
    """Raise unless the external data is all there, and inside the file's folder."""
    location = Path(info.location)
    weights = path.parent / location
    # In a download cache the file and its weights are links into one other folder.
    folders = path.parent.resolve(), path.resolve().parent
    stays_inside = any(weights.resolve().is_relative_to(folder) for folder in folders)
    if location.is_absolute() or ".." in location.parts or not stays_inside:
        raise ValueError(f"{path} keeps weights in {info.location!r}, which is outside its folder")
    if not weights.is_file():
        raise FileNotFoundError(f"{path} keeps weights in {info.location!r}, which does not exist")
    if weights.stat().st_size < (info.offset or 0) + (info.length or 0):
        raise ValueError(f"{path} keeps weights in {info.location!r}, which is cut short")


def write(source: Path, destination: Path, repaired: onnx.ModelProto | None) -> None:
    """`repaired` is None if the source needs no change."""
    if not destination.parent.is_dir():
        raise FileNotFoundError(f"the folder {destination.parent} does not exist")
    model = read(source) if repaired is None else repaired
    with contextlib.ExitStack() as on_failure:
        has_new_locations = _bring_weights(model, source, destination, on_failure)
        with _replacing(destination) as temporary:
            if repaired is None and not has_new_locations:
                shutil.copyfile(source, temporary)
            else:
                temporary.write_bytes(_serialized(model))
        on_failure.pop_all()


def _serialized(model: onnx.ModelProto) -> bytes:
    with contextlib.suppress(EncodeError):
        content = model.SerializeToString()
        if len(content) <= onnx.checker.MAXIMUM_PROTOBUF:
            return content
    raise ValueError("the repaired file would exceed 2 GB. Save the source with external data first")


def _bring_weights(model: onnx.ModelProto, source: Path, destination: Path, on_failure: contextlib.ExitStack) -> bool:
    """Put the weights where the destination finds them. Returns whether the model has had to change for that."""
    entries = [entry for each in _external_tensors(model) for entry in each.external_data if entry.key == "location"]
    new_locations = {}
    for location in dict.fromkeys(entry.value for entry in entries):
        weights = source.parent / location
        if destination.exists() and destination.samefile(weights):
            raise ValueError(f"the destination {destination} holds the weights of {source}")
        new_locations[location] = _free_location(weights, destination, location)
        copy = destination.parent / new_locations[location]
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            with _replacing(copy) as temporary:
                shutil.copyfile(weights, temporary)
            on_failure.callback(copy.unlink)
    for entry in entries:
        entry.value = new_locations[entry.value]
    return any(old != new for old, new in new_locations.items())


def _free_location(weights: Path, destination: Path, wanted: str) -> str:
    """One that holds these weights already, or nothing. Another model's weights must not be overwritten."""

    def is_free(location: str) -> bool:
        path = destination.parent / location
        if not os.path.lexists(path):
            return path != destination
        return path.is_file() and (path.samefile(weights) or filecmp.cmp(path, weights, shallow=False))

    others = (f"{destination.name}.{number}.data" for number in itertools.count(1))
    return next(filter(is_free, itertools.chain([wanted], others)))


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Gives a path to write to, which takes the place of `path` if the block ends well."""
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        if path.is_file():
            shutil.copymode(path, temporary)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)

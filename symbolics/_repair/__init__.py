"""Running Finish on a file from any exporter."""

from __future__ import annotations

import os
from pathlib import Path

from onnxscript_ops._interface import Export, Settings

from .._report import Report


def repair(
    source: str | os.PathLike[str],
    destination: str | os.PathLike[str],
    *,
    seed: int | None = None,
    target: str = "portable",
    noise: str = "runtime",
    strict: bool = True,
) -> Report:
    """Mend an ONNX file's random operators, and give it the noise mode and the target that an export would get.

    A file that needs nothing is copied byte for byte. The destination is written whole or not at all, and may be the
    source. External weights are not read; if the destination is in another folder, they are copied there.

    Args:
        source: The path of an ONNX file from any exporter.
        destination: The path of the result.
        seed, target, noise, strict: As for `install`.

    Returns:
        The report of what was changed.

    Raises:
        FileNotFoundError: The file or its weights are missing.
        ValueError: The file is damaged, or its weights lie outside its folder.
        UnsupportedError: The file cannot be given these settings.
    """
    # onnx and onnx-ir are slow to import.
    from . import storage
    from .steps import repaired

    export = Export(Settings(seed, target, noise, strict), will_finish=True, is_a_repair=True)
    source = Path(source)
    destination = Path(destination)
    report = Report()
    model = repaired(storage.read(source), source.parent, export, report)
    storage.write(source, destination, model)
    return report

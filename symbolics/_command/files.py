"""`python -m symbolics model.onnx --output repaired.onnx`."""

from __future__ import annotations

import argparse
import sys
import warnings

from onnxscript_ops._interface import ExportWarning, UnsupportedError

from .._repair import repair


def repair_a_file(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    if options.output is None:
        parser.error("give --output, the path of the repaired file")
    settings = {"seed": options.seed, "target": options.target, "noise": options.noise, "strict": options.strict}
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", ExportWarning)
            report = repair(options.source, options.output, **settings)
    except (OSError, ValueError, UnsupportedError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    for warning in caught:
        print(f"symbolics: warning: {warning.message}", file=sys.stderr)
    print(report, file=sys.stderr)

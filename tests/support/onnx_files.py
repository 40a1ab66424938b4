"""Small ONNX files written as text, and repairing them."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from harness import runner

import symbolics


def parsed(text, opset=18, ir_version=8, domains=""):
    return onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["": {opset}{domains}]> {text}')


def repaired_bytes(content, **settings):
    with tempfile.TemporaryDirectory() as folder:
        source, destination = Path(folder, "source.onnx"), Path(folder, "repaired.onnx")
        source.write_bytes(content)
        symbolics.repair(source, destination, **settings)
        return destination.read_bytes()


def repaired(proto, **settings):
    """A second repair with the same settings must change nothing."""
    content = repaired_bytes(proto.SerializeToString(), **settings)
    assert repaired_bytes(content, **settings) == content
    return onnx.load_from_string(content)


def run_with_seed(proto, seed, *args, **more):
    return runner(proto)(*args, noise_seed=np.int64(seed), **more)

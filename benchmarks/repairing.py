"""Time `repair` on a file with large external weights, and measure its memory."""

from __future__ import annotations

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from timing import heading, megabytes, row, start  # isort: skip

import onnx

import symbolics

_MODEL = """<ir_version: 8, opset_import: ["": 18]>
    g (int64[N] ids) => (float[N, 1024] y) { x = Gather(table, ids)  noise = RandomNormalLike(x)  y = Add(x, noise) }"""
_BLOCK = 2**20  # bytes


def write_model(path: Path, blocks: int) -> None:
    with path.with_name("weights").open("wb") as weights:
        for _ in range(blocks):
            weights.write(bytes(_BLOCK))
    model = onnx.parser.parse_model(_MODEL)
    table = model.graph.initializer.add(name="table", data_type=onnx.TensorProto.FLOAT, dims=[blocks * 256, 1024])
    table.data_location = table.EXTERNAL
    table.external_data.add(key="location", value="weights")
    path.write_bytes(model.SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=3, help="of weights")
    options = parser.parse_args()
    start()
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        source = Path(first, "model.onnx")
        write_model(source, blocks=1)
        symbolics.repair(source, source, noise="seed")  # pays for the imports
        write_model(source, round(options.gigabytes * 1024))
        tasks = {
            "repair, in the same folder": lambda: symbolics.repair(source, Path(first, "seeded.onnx"), noise="seed"),
            "repair, into another": lambda: symbolics.repair(source, Path(second, "seeded.onnx"), noise="seed"),
            "a plain copy of the weights": lambda: shutil.copyfile(Path(first, "weights"), Path(second, "copy")),
        }
        heading(f"{options.gigabytes:g} GB of external weights", "time, s", "more peak memory, MB")
        for name, task in tasks.items():
            peak, begin = megabytes("VmHWM"), time.perf_counter()
            task()
            row(name, f"{time.perf_counter() - begin:.2f}", f"{megabytes('VmHWM') - peak:.0f}")


if __name__ == "__main__":
    main()

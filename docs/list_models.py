"""Export each whole model on each route, with and without symbolics, and rewrite the table in models.md.

Needs the `corpus` extra, and a torch that has torch.jit.script.
"""

from __future__ import annotations

import logging
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "corpus"))

from whole_models import MODELS, outcome

PAGE = Path(__file__).with_name("models.md")
MARKER = "<!-- The rest is written by list_models.py. -->"


def row(name: str, route: str) -> str:
    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    stock, (ours, cause) = outcome(name, route, installed=False)[0], outcome(name, route)
    ours += ", with a warning" * (ours == "right" and bool(cause))
    text = cause.replace("`", "'").replace("|", "\\|")
    return f"| {name} | {route} | {stock} | {ours} | {text and f'`{text}`'} |"


def main() -> None:
    cases = [(name, route) for name, (_, routes) in MODELS.items() for route in routes]
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        rows = list(pool.map(row, *zip(*cases)))
    heading = "| Model | Route | PyTorch alone | With symbolics | Cause |\n| --- | --- | --- | --- | --- |"
    version = f"Exported with torch {torch.__version__.partition('+')[0]}."
    PAGE.write_text("\n".join([PAGE.read_text().partition(MARKER)[0] + MARKER, "", version, "", heading, *rows, ""]))


if __name__ == "__main__":
    main()

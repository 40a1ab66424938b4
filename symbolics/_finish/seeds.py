"""With `seed=`, giving each draw a seed of its own."""

from __future__ import annotations

import onnx_ir as ir

from .file import File


def seed_draws(file: File) -> None:
    for draw in file.draws:
        draw.node.attributes["seed"] = ir.AttrFloat32("seed", file.streams.next_seed())
        file.has_changed = True

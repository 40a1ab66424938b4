"""For the cpu target, computing large normal draws from uniform ones."""

from __future__ import annotations

from onnxscript_ops._interface import UNIFORM, Value, streams

from .file import Draw, File


def use_box_muller(file: File) -> None:
    for draw in file.draws:
        if streams.prefers_box_muller(file.export.settings, draw.kind, draw.shape, draw.dtype):
            _from_uniform(file, draw)


def _from_uniform(file: File, draw: Draw) -> None:
    """Compute a normal draw from a uniform one, which `draw` then stands for."""
    normal = draw.node
    b = file.builder(draw.node)

    def uniform(template: Value) -> Value:
        shares = b.draw(UNIFORM, template, draw.dtype)
        draw.node = shares.raw.producer()
        draw.kind = UNIFORM
        draw.shape = template.shape
        return shares

    file.replace(normal, streams.fast_normal(b, file.template(b, draw), uniform))

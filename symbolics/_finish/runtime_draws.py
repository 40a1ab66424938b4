"""Giving draws a form that the target runtime gets right, and saying what it will not do with them."""

from __future__ import annotations

import torch

from onnxscript_ops._interface import streams

from .file import File


def draw_in_float32(file: File) -> None:
    """Both targets reject a float64 draw. What is computed from it is reported like any other float64."""
    for draw in (each for each in file.draws if each.dtype == torch.float64):
        b = file.builder(draw.node)
        narrow = b.draw(draw.kind, file.template(b, draw), torch.float32)
        file.replace(draw.node, b.cast(narrow, torch.float64))
        draw.node = narrow.raw.producer()
        draw.dtype = torch.float32


def give_draws_an_axis(file: File) -> None:
    """TensorRT cannot build a draw of rank 0."""
    for draw in (each for each in file.draws if each.shape == ()):
        b = file.builder(draw.node)
        single = b.draw(draw.kind, b.unsqueeze(file.template(b, draw), [0]), draw.dtype)
        file.replace(draw.node, b.squeeze(single, [0]))
        draw.node = single.raw.producer()
        draw.shape = (1,)


def redraw_against_folding(file: File) -> None:
    """Takes the place of the passes for seeds and independence."""
    for draw in file.draws:
        b = file.builder(draw.node)
        file.replace(draw.node, file.streams.unfoldable(b, draw.kind, file.template(b, draw), draw.dtype))


def check_the_seed(file: File) -> None:
    if file.draws:
        streams.check_the_seed(file.draws[0].describe(), file.export)

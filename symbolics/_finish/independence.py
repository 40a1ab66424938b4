"""Without a seed, keeping each draw apart from the others. One has no neighbour to depend on, and stays as it is."""

from __future__ import annotations

from .file import File


def separate_draws(file: File) -> None:
    plain = next((draw for draw in file.draws if not draw.scope.in_body), None)
    for draw in file.draws:
        if draw is not plain:
            b = file.builder(draw.node)
            template = file.template(b, draw)
            file.replace(draw.node, file.streams.separate(b, draw.kind, template, draw.dtype, draw.scope.in_body))

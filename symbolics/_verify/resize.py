"""Making inputs of other sizes from an example."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from .calls import Call, tensors_in
from .eager import Eager
from .file import Input

_Axes = dict[str, list[tuple[torch.Tensor, int]]]


def resized_calls(
    eager: Eager, call: Call, feed: Mapping[str, Any], inputs: Sequence[Input]
) -> Iterator[tuple[str, Call | None]]:
    """For each dynamic axis, a description and a call with another size; or why there is none, and None."""
    axes: _Axes = defaultdict(list)
    for each in inputs:
        for axis, size in enumerate(each.shape):
            if (
                not isinstance(size, int)
                and isinstance(tensor := feed[each.name], torch.Tensor)
                and axis < tensor.dim()
            ):
                axes[size or f"{each.name}[{axis}]"].append((tensor, axis))
    rejected = []
    for name, places in axes.items():
        size = places[0][0].shape[places[0][1]]
        attempts = (
            (new, _resized(eager, call, axes, {name: new})) for new in dict.fromkeys((size + 1, 2 * size)) if size
        )
        new, other = next(((new, other) for new, other in attempts if other), (0, None))
        if other:
            yield f"{name}={new}", other
        else:
            rejected.append(name)
    # Axes of different names may still have to be equal.
    doubled = {name: 2 * axes[name][0][0].shape[axes[name][0][1]] for name in rejected}
    if len(doubled) > 1 and all(doubled.values()) and (other := _resized(eager, call, axes, doubled)):
        yield ", ".join(f"{name}={size}" for name, size in doubled.items()), other
    elif rejected:
        yield f"Skipped resizing {', '.join(rejected)}: the model rejects the other sizes that were tried.", None


def _resized(eager: Eager, call: Call, axes: _Axes, sizes: Mapping[str, int]) -> Call | None:
    """New positions repeat old ones, so that indices and masks stay valid."""
    copies = {id(each): each for each in tensors_in(call.named)}
    for name, size in sizes.items():
        for tensor, axis in {(id(tensor), axis): (tensor, axis) for tensor, axis in axes[name]}.values():
            old = tensor.shape[axis]
            places = torch.cat([torch.arange(old), torch.arange(size - old).flip(0) % old]).to(tensor.device)
            copies[id(tensor)] = copies[id(tensor)].detach().index_select(axis, places)
    other = call.with_tensors(copies)
    try:
        eager.run(other)
    except Exception:
        return None
    return other

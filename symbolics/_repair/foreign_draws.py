"""Rewriting each of ONNX's random operators as the samplers would have: with one standard draw in float32 or float64.

ONNX Runtime inverts Bernoulli, deletes a Dropout whose mask is unused, and has no 16-bit draws. And the noise modes
know only the standard normal and the unit uniform. With our own samplers the file also agrees with `replay`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import onnx_ir as ir
import torch

from onnxscript_ops._interface import (
    NORMAL,
    ONNX_TYPES,
    RANDOM_NODES,
    TORCH_TYPES,
    FileBuilder,
    Site,
    UnsupportedError,
    Value,
    samplers,
    streams,
)

from .._finish.draws import KINDS, shift_and_scale
from .._finish.file import File
from .._finish.numbering import Number
from .._finish.protos import is_random

_STANDARD_DTYPES = (torch.float32, torch.float64)
_FIRST_OPSET_WITH_CAST_LIKE = 15


class DrawBuilder(FileBuilder):
    """For new nodes before `place`. Its draws belong to `site`, or else keep a seed of the file's own."""

    def __init__(
        self, file: File, place: ir.Node, site: Site, own_seed: float | None = None, number: Number | None = None
    ) -> None:
        assert place.graph is not None
        super().__init__(place.graph, place, file.opset, file.export, file.new_name)
        self.name = f"The {place.op_type} node {place.name!r}"
        self._site = site
        self._own_seed = own_seed
        self._number = number

    def draw(self, kind: str, template: Value, dtype: torch.dtype) -> Value:
        """A placeholder that carries the old node's own seed, or else the mark that Finish knows a draw by."""
        if self._own_seed is None:
            seed = self.export.mark(self._site, template.shape)
        else:
            seed = self._own_seed
        inputs = [template]
        if self._number is not None:  # see `attach_numbers`
            if isinstance(self._number, int):
                inputs.append(self.const(self._number))
            else:
                inputs.append(self.wrap(self._number))
        return self.op(RANDOM_NODES[kind], *inputs, dtype=dtype, seed=seed)

    def standard(self, kind: str, template: Value, dtype: torch.dtype) -> Value:
        """A draw in any float dtype."""
        sample = samplers.randn_like if kind == NORMAL else samplers.rand_like
        return sample(self, template, dtype)


def drawing_nodes(file: File) -> list[ir.Node]:
    """In the file's order."""
    return [node for node, _ in file.nodes() if is_random(node) or _is_a_dropout_that_may_be_on(file, node)]


def _is_a_dropout_that_may_be_on(file: File, node: ir.Node) -> bool:
    if (node.domain, node.op_type, len(node.inputs)) != ("", "Dropout", 3) or node.inputs[2] is None:
        return False
    return file.constant(node.inputs[2]) != [False] and file.constant(node.inputs[1]) != [0.0]


def is_standard(file: File, node: ir.Node) -> bool:
    """Whether Finish can take it as it is."""
    return node.op_type in KINDS and _dtype_of(file, node) in _STANDARD_DTYPES


def adopt_draws(file: File, order: Sequence[str]) -> None:
    """Number them, and mark them for Finish. `order` may have the names of their values."""
    ranks = {name: rank for rank, name in enumerate(order)}
    blocks: dict[ir.Graph | None, int] = {file.model.graph: 0}
    for node in sorted(drawing_nodes(file), key=lambda node: ranks.get(node.outputs[0].name or "", 0)):
        if node.op_type in KINDS and node.attributes.get_float("seed", 0.0) in file.export.marks:
            continue
        site = file.export.add_site(blocks.setdefault(node.graph, len(blocks)), node.op_type, node.name or "")
        own_seed = _seed_to_keep(file, node)
        if is_standard(file, node):
            _mark(file, node, site, own_seed)
        elif is_a_kept_dropout(file, node):
            _keep_dropout(file, node)
        else:
            rewrite = _REWRITES.get(node.op_type, _in_another_dtype)
            rewrite(file, DrawBuilder(file, node, site, own_seed), node)


def _seed_to_keep(file: File, node: ir.Node) -> float | None:
    """A node's own seed stays, unless the user asks for other noise."""
    settings = file.export.settings
    if settings.noise != "runtime" or settings.seed is not None or "seed" not in node.attributes:
        return None
    return float(node.attributes["seed"].value)


def _dtype_of(file: File, node: ir.Node) -> torch.dtype | None:
    """The output's declared type comes first, since a float16 converter may have forgotten the attribute."""
    declared = file.survey.facts(node.outputs[0].name).dtype
    return declared or TORCH_TYPES.get(node.attributes.get_int("dtype", 0))


def _input(file: File, b: FileBuilder, node: ir.Node, place: int) -> Value:
    value = node.inputs[place]
    assert value is not None
    return file.described(b, value)


def _mark(file: File, node: ir.Node, site: Site, own_seed: float | None) -> None:
    dtype = _dtype_of(file, node)
    assert dtype is not None
    node.attributes["dtype"] = ir.AttrInt64("dtype", ONNX_TYPES[dtype])
    if own_seed is None:
        shape = file.survey.facts(node.outputs[0].name).shape
        node.attributes["seed"] = ir.AttrFloat32("seed", file.export.mark(site, shape))


def _in_another_dtype(file: File, b: DrawBuilder, node: ir.Node) -> None:
    """A normal or uniform draw of 16 bits, or of a dtype that is not known."""
    if node.inputs:
        template = _input(file, b, node, 0)
    else:
        sizes = node.attributes["shape"].as_ints()
        template = b.full(list(sizes), 0, torch.bool).with_shape(tuple(sizes))
    kind = KINDS[node.op_type]
    dtype = _dtype_of(file, node)
    shift, scale = shift_and_scale(node)
    if dtype is None:
        result = _like(file, b, b.draw(kind, template, torch.float32) * scale + shift, template)
    elif (shift, scale) == (0, 1):
        result = b.standard(kind, template, dtype)
    elif kind == NORMAL:
        result = b.cast(b.standard(kind, template, torch.float32) * scale + shift, dtype)
    else:
        result = samplers.uniform(b, b.cast(template, dtype), shift, shift + scale)
    file.replace(node, result)


def _like(file: File, b: DrawBuilder, result: Value, model: Value) -> Value:
    """`result` in the dtype of `model`."""
    if model.dtype is None and file.opset < _FIRST_OPSET_WITH_CAST_LIKE:
        raise UnsupportedError(
            f"{b.name} cannot be repaired: the dtype of its input is not known. Describe that value in the file's "
            "value_info."
        )
    return b.cast_like(result, model)


def _bernoulli(file: File, b: DrawBuilder, node: ir.Node) -> None:
    chances = _input(file, b, node, 0)
    flips = samplers.bernoulli(b, b.cast(chances, torch.float32))
    code = node.attributes.get_int("dtype")
    if code is None:
        file.replace(node, _like(file, b, flips, chances))
    else:
        file.replace(node, b.op("Cast", flips, to=code))


def _multinomial(file: File, b: DrawBuilder, node: ir.Node) -> None:
    logits = _input(file, b, node, 0)
    wide = b.cast(logits, b.widest_float)
    weights = b.exp(wide - b.reduce("Max", wide, [1], keep=True)).with_shape(logits.shape or (None, None))
    count = node.attributes.get_int("sample_size", 1)
    classes = samplers.multinomial(b, weights, count, replacement=True)
    file.replace(node, b.op("Cast", classes, to=node.attributes.get_int("dtype", ONNX_TYPES[torch.int32])))


def _dropout(file: File, b: DrawBuilder, node: ir.Node) -> None:
    """Write a Dropout in training mode as a uniform draw and a mask."""
    x = _input(file, b, node, 0)
    known_rate: list[float] | None
    if node.inputs[1] is None:
        known_rate = [0.5]
    else:
        known_rate = file.constant(node.inputs[1])
    rate: Value | float
    if known_rate is None:
        rate = b.cast(_input(file, b, node, 1), torch.float32)
    else:
        rate = float(known_rate[0])
    if file.constant(node.inputs[2]) is None:  # it then draws even while it is off
        rate = b.cast(_input(file, b, node, 2), torch.float32) * rate
    if x.dtype is not None:
        known = x
    else:
        known = b.cast(x, torch.float32)
    dropped, mask = samplers.native_dropout(b, known, rate, train=True)
    file.replace(node, _like(file, b, dropped, x), mask)


def is_a_kept_dropout(file: File, node: ir.Node) -> bool:
    """At a late opset Dropout is the only random operator that ONNX Runtime loads."""
    settings = file.export.settings
    draws_in_onnx_runtime = settings.noise == "runtime" and settings.runtime is None
    return node.op_type == "Dropout" and draws_in_onnx_runtime and file.opset >= streams.FIRST_OPSET_WITHOUT_KERNELS


def _keep_dropout(file: File, node: ir.Node) -> None:
    """With a use for its mask, without which ONNX Runtime deletes it."""
    if file.export.settings.seed is not None:
        seed = int(file.streams.next_seed())
        file.has_changed |= node.attributes.get_int("seed") != seed
        node.attributes["seed"] = ir.AttrInt64("seed", seed)
    if any(mask.uses() or mask.is_graph_output() for mask in node.outputs[1:]):
        return
    b = file.builder(node)
    dropped, mask = b.add(ir.node("Dropout", node.inputs, dict(node.attributes), num_outputs=2))
    file.replace(node, b.op("Where", b.wrap(mask), b.wrap(dropped), b.wrap(dropped)), mask)


_REWRITES: dict[str, Callable[[File, DrawBuilder, ir.Node], None]] = {
    "Bernoulli": _bernoulli,
    "Multinomial": _multinomial,
    "Dropout": _dropout,
}

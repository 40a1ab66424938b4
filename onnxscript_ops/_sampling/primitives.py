"""The standard normal and the unit uniform, in a form whose separate draws are independent.

ONNX Runtime seeds an unseeded node with the process seed plus the node's index in its own graph.
So nodes in different Loop or If bodies can share a stream, and neighbouring uniform nodes are
linearly dependent. Normal nodes are not, because their sampler skips ahead irregularly.

Each draw takes a `donor`, a value whose shape it copies.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from .._builder import Builder
from .._value import Ints, Value

_PLAIN_UNIFORM = "the one uniform node that needs no protection"
_MAY_VANISH = {"Shape", "Size", "Identity", "CastLike"}
_DONOR_TYPE = torch.bool  # only the shape counts, so take the smallest
_CHUNK_BITS = 16
# Below this many elements, the extra nodes of Box-Muller cost more than they save.
_BOX_MULLER_FROM = 2**15
_ROW = 256
# tan(pi a) = c0 / (a + c1 / (a + c2 / (a + c3 / a))) on [-1/2, 1/2], within 3e-6 rad. Its poles lie just outside.
_TANGENT = -2.9839287, -3.1574047, -0.7261731, -0.31244197


def donor_of_size(b: Builder, sizes: Ints) -> Value:
    if isinstance(sizes, list) and not any(isinstance(size, Value) for size in sizes):
        return _static_donor(b, sizes)
    return b.full(sizes, 0, _DONOR_TYPE)


def donor_like(b: Builder, x: Value) -> Value:
    source = b.first_input()
    if x.is_static and source and not b.reads(x, source):
        return _static_donor(b, b.sizes(x))
    # Random*Like takes no bfloat16 before opset 22.
    return b.cast(x, torch.float32) if x.dtype in (torch.bfloat16, None) else x


def _static_donor(b: Builder, sizes: list[Any]) -> Value:
    """Tie the donor to a graph input: onnxslim folds a draw from a constant donor into a constant."""
    source = b.first_input()
    if source is None or source.rank is None:
        donor = b.full(sizes, 0, _DONOR_TYPE)
    else:
        if source.rank:
            source = b.op("Slice", source, b.const([0] * source.rank), b.const([1] * source.rank))
        donor = b.expand(b.cast(b.reduce("Sum", b.cast(source, torch.float32), None), _DONOR_TYPE), sizes)
    donor.shape, donor.rank = tuple(sizes), len(sizes)
    return donor


def stock_draw_fault(b: Builder, dtype: torch.dtype | None, generator: Any) -> str | None:
    """Why stock's single random node will not do, for reasons common to every distribution."""
    if dtype not in (torch.float32, torch.float64):
        return "ONNX Runtime draws only in float32 and float64"
    if generator is not None:
        return "a generator object cannot be exported"
    if b.export.settings.seed is not None:
        return "a seed was asked for"
    if b.in_subgraph:
        return "Loop and If bodies would share their noise"
    if _follows_opening_draw(b):
        return "after onnxruntime.set_seed(0) it would repeat the draw before it"
    _warn_if_no_kernels(b)
    return None


def _follows_opening_draw(b: Builder) -> bool:
    """Whether the file may start with one draw and then this one. Their seeds could be 0 and 1, which are equal."""
    source, draws = b.first_input(), 0

    def is_never_folded(x: Value) -> bool:
        return (source is not None and x.raw is source.raw) or b.producer(x).startswith("Random")

    for op_type, inputs in b.earlier_nodes():
        if op_type.startswith("Random"):
            draws += 1
        elif op_type == "ConstantOfShape" or (op_type not in _MAY_VANISH and any(map(is_never_folded, inputs))):
            return False
    return draws == 1


def claim_plain_uniform(b: Builder) -> bool:
    """One unseeded uniform node per file has no neighbour to depend on."""
    return not b.in_subgraph and b.export.claim(_PLAIN_UNIFORM)


def _warn_if_no_kernels(b: Builder) -> None:
    if b.opset >= 22:
        b.export.warn_once(
            "opset",
            f"{b.name}: ONNX Runtime has no random kernels at opset 22 and above, so it will not load this "
            f"opset {b.opset} file. Export with opset_version=21 or lower.",
        )


def prefers_box_muller(b: Builder, elements: int | None, dtype: torch.dtype | None) -> bool:
    large = elements is None or elements >= _BOX_MULLER_FROM
    return b.export.settings.target == "cpu" and dtype == torch.float32 and large


def _node(b: Builder, op_type: str, donor: Value, dtype: torch.dtype, seeded: bool, **attributes: float) -> Value:
    _warn_if_no_kernels(b)
    if seeded:
        attributes["seed"] = float(b.export.next_seed())
    elif not b.in_subgraph and _follows_opening_draw(b):
        donor = b.cast(donor, torch.int32 if donor.dtype == torch.bool else torch.bool)  # any node in between will do
    return b.op(op_type, donor, dtype=dtype, **attributes)


def _fraction(b: Builder, x: Value) -> Value:
    return x - b.floor(x)


def normal(b: Builder, donor: Value, dtype: torch.dtype = torch.float32) -> Value:
    if prefers_box_muller(b, donor.static_numel, dtype):
        return _fast_normal(b, donor)
    if b.in_subgraph and b.export.settings.seed is None:
        radius = b.sqrt(exponential(b, donor, dtype) * 2.0)
        return radius * b.op("Sin", uniform(b, donor, dtype) * (2 * math.pi))
    return _normal_node(b, donor, dtype)


def _normal_node(b: Builder, donor: Value, dtype: torch.dtype) -> Value:
    if b.export.settings.seed is not None:
        return _node(b, "RandomNormalLike", donor, dtype, seeded=True)
    # onnxslim merges nodes with equal attributes; this mean is far too small to change a draw.
    return _node(b, "RandomNormalLike", donor, dtype, seeded=False, mean=b.export.next_seed() * 2.0**-120)


def uniform(b: Builder, donor: Value, dtype: torch.dtype = torch.float32) -> Value:
    """Uniform on [0, 1)."""
    seeded = b.export.settings.seed is not None
    if seeded or claim_plain_uniform(b):
        return _node(b, "RandomUniformLike", donor, dtype, seeded)
    if b.in_subgraph or b.export.settings.target == "cpu":
        # The seeded term sets this node apart from all others; the unseeded one, this process.
        own, fresh = (_node(b, "RandomUniformLike", donor, dtype, seeded) for seeded in (True, False))
        return _fraction(b, own + fresh)
    if dtype == torch.float64:  # Erf has no float64 kernel
        return b.cast(bits(b, donor, 53), dtype) * 2.0**-53
    centred = b.op("Erf", _normal_node(b, donor, dtype) * math.sqrt(0.5))
    return b.clamp(centred * 0.5 + 0.5, 0.0, 1 - 2.0**-24)


def open_uniform(b: Builder, donor: Value, dtype: torch.dtype = torch.float32) -> Value:
    """Uniform on (0, 1), so that its logarithm is finite and not zero."""
    return b.maximum(uniform(b, donor, dtype), torch.finfo(dtype).eps / 4)


def exponential(b: Builder, donor: Value, dtype: torch.dtype = torch.float32) -> Value:
    return -b.log(open_uniform(b, donor, dtype))


def bits(b: Builder, donor: Value, count: int) -> Value:
    """An int64 whose low `count` bits, at most 63, are random."""

    def chunk(shift: int) -> Value:
        width = min(_CHUNK_BITS, count - shift)
        return b.cast(uniform(b, donor) * 2.0**width, torch.int64) * 2**shift

    return sum(map(chunk, range(_CHUNK_BITS, count, _CHUNK_BITS)), start=chunk(0))


def _fast_normal(b: Builder, donor: Value) -> Value:
    """Box-Muller on whole tensors, which beats ONNX Runtime's element-by-element sampler."""
    seeded = b.export.settings.seed is not None
    is_plain = seeded or claim_plain_uniform(b)
    if is_plain and (axis := _axis_to_halve(donor)) is not None:
        return _box_muller(b, _plain_fractions(b, donor, seeded), axis)

    shape = b.shape(donor)
    elements = b.product(shape)
    rows = (elements + (2 * _ROW - 1)) // (2 * _ROW) * 2
    fits = not isinstance(elements, Value) and elements % (2 * _ROW) == 0
    grid = b.reshape(donor, [rows, _ROW]) if fits else donor_of_size(b, [rows, _ROW])
    if is_plain:
        normals = _box_muller(b, _plain_fractions(b, grid, seeded), 0)
    else:
        # One unseeded row is enough to set this process apart, at no cost to independence within it.
        own = _node(b, "RandomUniformLike", grid, torch.float32, seeded=True)
        mixed = own + _node(b, "RandomUniformLike", b.slice(grid, 0, 0, 1), torch.float32, seeded=False)
        normals = _box_muller(b, _fraction(b, mixed), 0, may_be_zero=True)
    return b.reshape_exactly(normals if fits else b.slice(b.reshape(normals, [-1]), 0, 0, elements), shape)


def _plain_fractions(b: Builder, donor: Value, seeded: bool) -> Value:
    return _node(b, "RandomUniformLike", donor, torch.float32, seeded, low=2.0**-33)


def _axis_to_halve(donor: Value) -> int | None:
    """An axis that cuts a static shape in two halves made of long runs, which spares the reshapes."""
    sizes = [size or 0 for size in donor.shape or ()] if donor.is_static else []
    fitting = (axis for axis, size in enumerate(sizes) if size % 2 == 0 and math.prod(sizes[axis:]) >= 2 * _ROW)
    return next(fitting, None)


def _box_muller(b: Builder, fractions: Value, axis: int, may_be_zero: bool = False) -> Value:
    """One half gives the radii and the other the angles. Sin and Cos are slow, so use the half angle's tangent."""
    for_radius, for_angle = b.halves(fractions, axis)
    diameter = b.sqrt(b.log(1.0 - for_radius if may_be_zero else for_radius) * -8.0)
    a = for_angle - 0.5
    tangent = _TANGENT[0] / (a + _TANGENT[1] / (a + _TANGENT[2] / (a + _TANGENT[3] / a)))
    chord = diameter / (tangent * tangent + 1.0)
    return b.concat([chord * tangent, chord - diameter * 0.5], axis)

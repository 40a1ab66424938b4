"""Forms of a draw that stay fresh and independent in the runtime's own generator.

The passes in Finish choose among them. A translation table used alone gets no such stage, and has `Unfinished`.

ONNX Runtime seeds an unseeded node with the process seed plus the node's index in its own graph, and its generator
is linear. So the n-th numbers of two nodes differ by the same amount in every process, and nodes in different Loop
or If bodies can share a stream. onnxslim and OpenVINO merge nodes that have the same inputs and attributes.
"""

from __future__ import annotations

import functools
import hashlib
import itertools
import math
from collections.abc import Callable

import torch

from ..._core.builder import Builder
from ..._core.export import NORMAL, RANDOM_NODES, UNIFORM, Export
from ..._core.settings import Settings
from ..._core.value import Ints, Shape, Value
from . import primitives

FIRST_OPSET_WITHOUT_KERNELS = 22
_SKIPPED = 256  # a normal stream skips ahead irregularly, and after this many numbers has lost step with its neighbours
# Below this many elements, the extra nodes of Box-Muller cost more than they save.
_BOX_MULLER_FROM = 2**15
_BEYOND_ANY_DRAW = 64.0
_ROW, _SHORTEST_ROW, _LONGEST_ROW = 256, 32, 4096
# tan(pi a) = c0 / (a + c1 / (a + c2 / (a + c3 / a))) on [-1/2, 1/2], within 3e-6 rad. Its poles lie just outside.
_TANGENT = -2.9839287, -3.1574047, -0.7261731, -0.31244197


def no_kernels_message(operator: str, opset: int) -> str:
    return (
        f"{operator}: ONNX Runtime has no random kernels at opset 22 and above, so it will not load this opset {opset} "
        'file. Use noise="seed", or export with opset_version=21 or lower.'
    )


def check_the_seed(operator: str, export: Export) -> None:
    """Whether the target runtime will use it."""
    settings = export.settings
    runtime = export.settings.runtime
    if runtime and settings.seed is not None and not runtime.honours_seeds:
        export.refuse_if_strict(
            f'{operator} cannot be made to repeat: {runtime.name} ignores seed=. Use noise="seed" in its place.'
        )


@functools.cache
def _stretches() -> list[int]:
    """Primes, so that no two are in a small ratio; and small, so that stretching leaves bits and fits float16."""
    return [n for n in range(67, 2**13) if all(n % factor for factor in range(2, math.isqrt(n) + 1))]


class Streams:
    """Hands out what sets each random node of one file apart from the others."""

    def __init__(self, seed: int | None) -> None:
        self._seed = seed
        self._tries = itertools.count(1)
        self._given = set[int]()
        self._stretch = itertools.cycle(_stretches())
        self._skip = itertools.count(_SKIPPED)

    def next_seed(self) -> float:
        """A new, well-mixed integer that a float32 attribute holds exactly."""
        while True:
            seed = int.from_bytes(hashlib.sha256(f"{self._seed}/{next(self._tries)}".encode()).digest()[:3], "big")
            # ONNX Runtime's generator starts near zero from a small seed.
            if seed >= 2**18 and seed not in self._given:
                self._given.add(seed)
                return float(seed)

    def separate(self, b: Builder, kind: str, template: Value, dtype: torch.dtype, in_body: bool) -> Value:
        """An unseeded draw that depends on no other."""
        if kind == UNIFORM and _is_large_for_the_cpu(b.export.settings, template.shape, dtype):
            mixed = functools.partial(self._mixed_uniform, b, dtype=dtype, by_rows=True)
            if _has_rows(template):
                return mixed(template)
            return _on_a_grid(b, template, mixed)
        if kind == UNIFORM:
            return self._mixed_uniform(b, template, dtype)
        if in_body:
            return self._normal_from_uniforms(b, template, dtype)
        return self._late_normal(b, template, dtype)

    def unfoldable(self, b: Builder, kind: str, template: Value, dtype: torch.dtype) -> Value:
        """A draw, seeded or not, that OpenVINO gets right.

        It folds a draw of static shape that meets a subtraction, unless a Mod comes between. And it makes an unseeded
        normal from one uniform where it needs two.
        """
        if self._seed is not None:
            seeded = b.op(RANDOM_NODES[kind], template, dtype=dtype, seed=self.next_seed())
            return b.op("Mod", seeded, _BEYOND_ANY_DRAW, fmod=1)
        if kind == UNIFORM:
            return self._mixed_uniform(b, template, dtype)
        return self._normal_from_uniforms(b, template, dtype)

    def _normal_from_uniforms(self, b: Builder, template: Value, dtype: torch.dtype) -> Value:
        radius = b.sqrt(primitives.waiting_time(b, self._mixed_uniform(b, template, dtype)) * 2.0)
        return radius * b.op("Sin", self._mixed_uniform(b, template, dtype) * (2 * math.pi))

    def _mixed_uniform(self, b: Builder, template: Value, dtype: torch.dtype, by_rows: bool = False) -> Value:
        """The unseeded term sets this process apart, and its stretch this node. The seeded one restores low bits.

        With `by_rows`, all rows share the seeded term, which nearly halves the time.
        """
        fresh = b.op("RandomUniformLike", template, dtype=dtype, high=float(next(self._stretch)))
        if by_rows and template.shape:
            template = tied_to(b, template, [template.shape[-1] or 0])
        own = b.op("RandomUniformLike", template, dtype=dtype, seed=self.next_seed())
        if b.export.settings.runtime:
            return b.op("Mod", own + b.op("Mod", fresh, 1.0, fmod=1), 1.0, fmod=1)
        # Mod is slow on large numbers, and OpenVINO miscomputes `s - Floor(s)`.
        total = own - (b.floor(fresh) - fresh)
        if by_rows:
            return total - b.floor(total)
        return b.op("Mod", total, 1.0, fmod=1)

    def _late_normal(self, b: Builder, template: Value, dtype: torch.dtype) -> Value:
        shape = b.shape(template)
        skipped = next(self._skip)
        longer = b.op("RandomNormalLike", tied_to(b, template, [b.product(shape) + skipped], dtype))
        return b.reshape_exactly(b.slice(longer, 0, skipped), shape)


def anchor(b: Builder, source: Value) -> Value:
    """A scalar that no optimizer can fold unless it can fold `source`, and that costs next to nothing."""
    if source.rank is None or b.opset < 11:  # whose Slice is inferred to keep a dynamic size
        source = b.reshape(source, [-1]).with_shape((None,))
    if source.rank:
        source = b.op("Slice", source, b.const([0] * source.rank), b.const([1] * source.rank))
    count = b.reduce("Sum", b.cast(b.cast(source, torch.bool), torch.int32), None)
    return b.cast(count, primitives.TEMPLATE_TYPE).with_shape(())


def tied_to(b: Builder, source: Value, sizes: Ints, dtype: torch.dtype = primitives.TEMPLATE_TYPE) -> Value:
    """A template that is as far from constant as `source`. onnxslim folds a draw from a constant one.

    The float16 converters break a normal draw unless it takes its dtype from its template.
    """
    if source.shape == () and source.dtype == primitives.TEMPLATE_TYPE:
        scalar = source
    else:
        scalar = anchor(b, source)
    shape = None
    if not isinstance(sizes, Value):
        shape = tuple(None if isinstance(size, Value) else size for size in sizes)
    if dtype != scalar.dtype:  # one of those converters breaks a Cast to float too
        scalar = b.where(scalar, b.const(1, dtype), 0)
    return b.expand(scalar, sizes).with_shape(shape)


def _is_large_for_the_cpu(settings: Settings, shape: Shape | None, dtype: torch.dtype) -> bool:
    large = shape is None or None in shape or math.prod(size or 0 for size in shape) >= _BOX_MULLER_FROM
    return settings.target == "cpu" and dtype == torch.float32 and large


def prefers_box_muller(settings: Settings, kind: str, shape: Shape | None, dtype: torch.dtype) -> bool:
    return kind == NORMAL and _is_large_for_the_cpu(settings, shape, dtype)


def fast_normal(b: Builder, template: Value, uniform: Callable[[Value], Value]) -> Value:
    """Box-Muller on whole tensors, which beats ONNX Runtime's element-by-element sampler."""
    axis = _axis_to_halve(template)
    if axis is not None:
        return _box_muller(b, uniform(template), axis)
    return _on_a_grid(b, template, lambda grid: _box_muller(b, uniform(grid), 0))


def _has_rows(template: Value) -> bool:
    return bool(template.rank) and _SHORTEST_ROW <= (template.static_size(-1) or 0) <= _LONGEST_ROW


def _on_a_grid(b: Builder, template: Value, draw: Callable[[Value], Value]) -> Value:
    """Draw an even number of rows, and cut them to the shape of `template`."""
    shape = b.shape(template)
    elements = b.product(shape)
    rows = (elements + (2 * _ROW - 1)) // (2 * _ROW) * 2
    grid = draw(tied_to(b, template, [rows, _ROW]))
    fits = not isinstance(elements, Value) and elements % (2 * _ROW) == 0
    if not fits:
        grid = b.slice(b.reshape(grid, [-1]), 0, 0, elements)
    return b.reshape_exactly(grid, shape)


def _axis_to_halve(template: Value) -> int | None:
    """An axis that cuts a static shape in two halves made of long runs, which spares the reshapes."""
    if template.is_static:
        sizes = [size or 0 for size in template.shape or ()]
    else:
        sizes = []
    fitting = (axis for axis, size in enumerate(sizes) if size % 2 == 0 and math.prod(sizes[axis:]) >= 2 * _ROW)
    return next(fitting, None)


def _box_muller(b: Builder, shares: Value, axis: int) -> Value:
    """One half gives the radii and the other the angles. Sin and Cos are slow, so use the half angle's tangent."""
    for_radius, for_angle = b.split(shares, axis, 2)
    diameter = b.sqrt(b.log(1.0 - for_radius) * -8.0)
    a = for_angle - 0.5
    tangent = _TANGENT[0] / (a + _TANGENT[1] / (a + _TANGENT[2] / (a + _TANGENT[3] / a)))
    chord = diameter / (tangent * tangent + 1.0)
    return b.concat([chord * tangent, chord - diameter * 0.5], axis)


class Unfinished:
    """Makes each draw of a file safe as it is emitted, knowing only of the draws before it."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._streams = Streams(settings.seed)
        self._has_plain_draw = False

    def draw(
        self, b: Builder, kind: str, template: Value, dtype: torch.dtype, in_body: bool, fed: Value | None
    ) -> Value:
        """The nodes for one draw, kept fresh and apart from those made before it."""
        if b.opset >= FIRST_OPSET_WITHOUT_KERNELS:
            b.export.warn_once("opset", no_kernels_message(b.name, b.opset))
        check_the_seed(b.name, b.export)
        if dtype == torch.float64 and b.widest_float != torch.float64:
            return b.cast(self.draw(b, kind, template, torch.float32, in_body, fed), dtype)
        if fed and template.is_static:
            template = tied_to(b, fed, b.shape(template))

        def emit(kind: str, template: Value) -> Value:
            if self._settings.runtime and self._settings.runtime.folds_draws:
                return self._streams.unfoldable(b, kind, template, dtype)
            if self._settings.seed is not None:
                return b.op(RANDOM_NODES[kind], template, dtype=dtype, seed=self._streams.next_seed())
            if in_body or self._has_plain_draw:
                return self._streams.separate(b, kind, template, dtype, in_body)
            self._has_plain_draw = True
            return b.op(RANDOM_NODES[kind], template, dtype=dtype)

        if prefers_box_muller(self._settings, kind, template.shape, dtype):
            return fast_normal(b, template, lambda grid: emit(UNIFORM, grid))
        return emit(kind, template)

"""The other sizes of a dynamic axis at which the probe runs a graph.

They must tell apart what the example does not. A U-Net pads by `n // 4 - n // 8 * 2`, which is 0 at 64, 65 and 128.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

Resize = Callable[[int], int]
_MOST_LEVELS = 6  # of a pyramid, whose remainders are changed one by one


def one_larger(size: int) -> int:
    return size + 1


def far_beyond(size: int) -> int:
    """Past any length at which a model cuts its input."""
    return 2**16 * max(size, 1)


def odd_at_every_level(size: int) -> int:
    """Of a pyramid that halves it and rounds down."""
    return _beside_a_power(2, -1, size)


def _beside_a_power(base: int, step: int, size: int) -> int:
    power = base
    while power <= size + 1:
        power *= base
    return power + step


def with_one_other_remainder(size: int) -> list[int]:
    """At one level of a pyramid that rounds down, or up. Those at the other levels stay."""
    bits = [2**level for level in range(min(size.bit_length() - 1, _MOST_LEVELS))]
    rounding_down = [size ^ bit for bit in bits]
    rounding_up = [((size - 1) ^ bit) + 1 for bit in bits]
    return list(dict.fromkeys(rounding_down + rounding_up))


def rising_to(limit: int) -> list[int]:
    """Two sizes for each doubling: 2, 3, 4, 6, 8, 12 and so on."""
    sizes = [factor * 2**level for level in range(limit.bit_length()) for factor in (2, 3)]
    return [size for size in sizes if size < limit]


USUAL: tuple[Resize, ...] = (
    lambda size: 2 * size,  # keeps it divisible
    one_larger,
    lambda size: 1024 * size,  # this and the next cross most thresholds
    lambda size: 2,
    lambda size: size + 2 ** size.bit_length(),  # keeps each level's remainder, as a path that pads odd sizes needs
    odd_at_every_level,
    functools.partial(_beside_a_power, 2, 1),  # is odd at every level if the halves are rounded up
)
# For a size that has been divided by other numbers than 2.
UNEVEN: tuple[Resize, ...] = tuple(
    functools.partial(_beside_a_power, base, step) for base in (3, 10) for step in (-1, 1)
)

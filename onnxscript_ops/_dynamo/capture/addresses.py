"""What `data_ptr()` gives under torch.export, where a tensor has no memory."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass


@dataclass(frozen=True)
class Address:
    """It can be compared with another, and tested for alignment. It is no int, which a kernel would follow."""

    storage: Hashable
    offset: int  # in bytes

    def __mod__(self, alignment: int) -> int:
        return self.offset % alignment

"""The record of what was fixed."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING

from ._text import table

if TYPE_CHECKING:
    from ._verify.result import Verification

_PLACES_SHOWN = 3


@dataclasses.dataclass(frozen=True)
class Fix:
    """One kind of fix at one place. `where` is the module and source line, or a node's name, or ""."""

    operator: str
    reason: str
    where: str
    count: int = 1


class Report:
    """The fixes applied inside an `installed()` block, or by `repair`. Print it, or iterate over it."""

    def __init__(self) -> None:
        self._counts: Counter[Fix] = Counter()
        self._has_a_failure = False
        self.verifications: list[Verification] = []  # one for each export, with `verify=True`

    def add(self, fix: Fix) -> None:
        self._counts[fix] += 1

    def __iter__(self) -> Iterator[Fix]:
        return iter([dataclasses.replace(fix, count=count) for fix, count in self._counts.items()])

    def __len__(self) -> int:
        return len(self._counts)

    def __repr__(self) -> str:
        return "\n".join([self._fixes(), *map(str, self.verifications)])

    def _fixes(self) -> str:
        if not self:
            outcome = "an export failed, and no fix was applied" if self._has_a_failure else "no fixes were needed"
            return f"symbolics: {outcome}"
        groups: dict[tuple[str, str], list[Fix]] = {}
        for fix in self:
            groups.setdefault((fix.operator, fix.reason), []).append(fix)
        rows = [
            (operator, str(sum(fix.count for fix in fixes)), reason, _places(fixes))
            for (operator, reason), fixes in groups.items()
        ]
        total = sum(self._counts.values())
        noun = "fix" if total == 1 else "fixes"
        heading = f"symbolics: {total} {noun} applied"
        heading += ", and an export failed" if self._has_a_failure else ""
        return f"{heading}\n{table(('operator', 'count', 'reason', 'where'), rows)}"


def _places(fixes: list[Fix]) -> str:
    places = [fix.where for fix in fixes if fix.where]
    if len(places) > _PLACES_SHOWN:
        more = [f"and {len(places) - _PLACES_SHOWN} more"]
    else:
        more = []
    return ", ".join(places[:_PLACES_SHOWN] + more)

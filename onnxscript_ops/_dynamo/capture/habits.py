"""What one capture has shown about a model, and the next should know from its start."""

from __future__ import annotations

from dataclasses import dataclass, field

from .callers import Place


@dataclass
class Habits:
    uses_squeezed_ranks: bool = False
    # `n > 1 and flag` gives the comparison itself where that is false, which a torch function does not take for a bool.
    plain_comparisons: set[Place] = field(default_factory=set)
    # Where Python takes a number that makes torch.export fail, or makes an axis static. The exporter's strict capture
    # may still keep that number linked, so a guard is the last resort.
    lost_number_at: str = ""
    guards_every_number: bool = False
    returns_objects: bool = False

"""What one capture has shown about a model, and the next should know from its start."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType

import torch

from ..._core.flags import Flags
from ..._core.questions import Axis
from ..._core.rolling import Rolling
from ..._objects import structure
from ..loops.lessons import Lessons


@dataclass(frozen=True)
class Pin:
    """Where torch.export has made a dynamic axis static."""

    where: str
    input: torch.Tensor
    dim: int
    is_a_loop: bool

    def message(self, arguments: Mapping[str, object], loop_obstacle: str) -> str:
        """`arguments` are the model's, by their names."""
        inputs = [each for each in structure.tensors_in(dict(arguments)) if each.item is self.input]
        owner = f"`{inputs[0].name}`" if inputs else "an input"
        axis = f"axis {self.dim} of {owner}"
        if self.is_a_loop:
            cause = f"Python loops over {axis}"
            way_out = "or work on the whole tensor at once"
        else:
            cause = f"torch.export needs the size of {axis} as a plain number"
            way_out = "or try dynamo=False"
        return (
            f"in {self.where}, {cause}, which is dynamic, and a file can hold only the example's size. "
            f"Make that axis static, {way_out}. {loop_obstacle}"
        ).rstrip()


class LosesAnAxis(Exception):
    """torch.export has made a dynamic axis static without failing, as it does for a named `Dim` or a size of 1."""


@dataclass
class Narrowing:
    """Whether it may, for one export. That is the last resort."""

    is_allowed: bool = False
    is_wanted: bool = False
    pin: Pin | None = None  # for which a named `Dim` has become static

    def ask(self) -> None:
        """Ends the attempt, unless it is allowed."""
        if not self.is_allowed:
            self.is_wanted = True
            raise LosesAnAxis


@dataclass
class Habits:
    rolling: Rolling
    narrowing: Narrowing
    uses_squeezed_ranks: bool = False
    flags: Flags = field(default_factory=Flags)
    # Where Python takes a number that makes torch.export fail, or makes an axis static. The exporter's strict capture
    # may still keep that number linked, so a guard is the last resort.
    lost_number_at: str = ""
    guards_every_number: bool = False
    loosens_named_axes: bool = False  # in the example's capture too
    returns_objects: bool = False
    has_complex_numbers: bool = False
    splits_complex_numbers: bool = False
    differentiates: bool = False
    reads_sizes_from_tensors: bool = False
    shortens_formulas: bool = False  # of sizes
    # For each `for` statement, by its code and instruction.
    lessons: dict[tuple[CodeType, int], Lessons] = field(default_factory=dict)
    axes: list[Axis] = field(default_factory=list)
    pins: list[Pin] = field(default_factory=list)

    def note_static_axes(self, axes: Sequence[Axis]) -> None:
        """The exporter has made these named ones static. Another attempt may keep them."""
        pins = [pin for pin in self.pins for axis in axes if pin.input is axis.tensor and pin.dim == axis.dim]
        if pins:
            self.narrowing.ask()
            self.narrowing.pin = pins[0]
        elif any(axis.tensor.size(axis.dim) == 1 for axis in axes):  # for which its own operators take shortcuts
            self.loosens_named_axes = not self.narrowing.is_allowed
            self.narrowing.ask()

    def note_a_capture(self) -> None:
        """It does not fail where Python takes a size of 1, which another attempt may keep linked."""
        has_a_pinned_one = any(pin.input.size(pin.dim) == 1 for pin in self.pins)
        if has_a_pinned_one and self.lost_number_at and not self.guards_every_number:
            self.narrowing.ask()

"""What one capture has shown about a model, and the next should know from its start."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import torch

from ..._core.questions import Axis
from ..._core.rolling import Rolling
from ..._objects import structure
from .callers import Place


@dataclass(frozen=True)
class Pin:
    """Where torch.export has made a dynamic axis static."""

    where: str
    input: torch.Tensor
    dim: int
    is_a_loop: bool

    def refusal(self, arguments: Mapping[str, object]) -> str:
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
            f"The model cannot be exported: in {self.where}, {cause}, which is dynamic, and a file would hold only "
            f"the example's size. Make that axis static, {way_out}."
        )


@dataclass
class Habits:
    rolling: Rolling
    uses_squeezed_ranks: bool = False
    # Those that a torch function before 2.16 does not take for a bool, as in `is_causal=n > 1`.
    plain_comparisons: set[Place] = field(default_factory=set)
    # Where Python takes a number that makes torch.export fail, or makes an axis static. The exporter's strict capture
    # may still keep that number linked, so a guard is the last resort.
    lost_number_at: str = ""
    guards_every_number: bool = False
    returns_objects: bool = False
    has_complex_numbers: bool = False
    splits_complex_numbers: bool = False
    differentiates: bool = False
    reads_sizes_from_tensors: bool = False
    axes: list[Axis] = field(default_factory=list)
    pins: list[Pin] = field(default_factory=list)

"""What the attempts at one export find out about its trace, such as which operators are to be written as formulas.

The exporter folds or rewrites many an operator that it has no symbolic for. So only its failure tells that a formula
is needed, and every file that it can write stays as it is.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable
from dataclasses import dataclass, field
from types import CodeType

import torch

from onnxscript_ops._interface import (
    TORCHSCRIPT,
    Flags,
    Rolling,
    decompositions,
    formulas_are_available,
    our_formulas,
    overloads_named,
)

from ..graph import facts
from . import loose_weights
from .inlined_functions import InlinedFunctions
from .loops.lessons import Lessons


class TraceAgain(BaseException):
    """Another attempt may get further. It is no `Exception`, which a side of a branch would turn into a guard."""


class SizesAs(enum.Enum):
    """What the model gets for its sizes."""

    TENSORS_IF_RIGHT = enum.auto()  # as the tracer has it, but where their type may matter the results are checked
    NUMBERS = enum.auto()
    TENSORS = enum.auto()


@dataclass
class Fallbacks:
    wanted: set[str] = field(default_factory=set)  # by names such as `aten::hypot`
    # For each operator that a decomposition of torch's has brought in, the model's own.
    origins: dict[str, str] = field(default_factory=dict)
    decomposed: decompositions.Decompositions = field(default_factory=decompositions.Decompositions)
    inlined: InlinedFunctions = field(default_factory=InlinedFunctions)
    splits_complex: bool = False
    writes_out_packing: bool = False  # of sequences
    helps_the_parser: bool = False  # of arguments, to take a linked number
    has_loose_weights: bool = False  # see `loose_weights`
    follows_weights: bool = False  # whether each write to a weight is in the graph
    moves_sizes: bool = False  # see `devices`
    folds_on_the_cpu: bool = False
    counts_in_shapes: bool = False  # whether `shape.numel()` may have lost a number
    sizes: SizesAs = SizesAs.TENSORS_IF_RIGHT
    has_given_sizes: bool = False
    tests_types_at: str = ""  # the place of a size whose type the model may test
    has_a_doubtful_side: bool = False  # where such a test cannot be compared, since no eager call need take that side
    flags: Flags = field(default_factory=Flags)
    rolling: Rolling = field(default_factory=Rolling)
    # For each `for` statement, by its code and instruction.
    lessons: dict[tuple[CodeType, int], Lessons] = field(default_factory=dict)
    _given_up: set[str] = field(default_factory=set)

    def learn_from_failure(self, failed: str, untranslated: Iterable[str]) -> bool:
        """Returns whether to try again."""
        if self.origins.get(failed) in self.wanted and not self._is_worth_trying(failed):
            # The error should name the operator that the user has called.
            self._given_up.add(self.origins[failed])
            self.wanted.remove(self.origins[failed])
            return True
        if not self._is_worth_trying(failed):
            return False
        self.wanted.update(filter(self._is_worth_trying, (failed, *untranslated)))
        return True

    def learn_from_a_failed_trace(self, error: Exception, graph: torch.Graph) -> bool:
        if loose_weights.is_rejection(error) and not self.has_loose_weights:
            self.has_loose_weights = True
            return True
        # The tracer fails to look up a tensor that a Function has used beside its arguments, as a checkpoint does.
        return str(error).endswith(("unordered_map::at", "_Map_base::at")) and self.inlined.learn_from(graph)

    def learn_from_a_rejected_number(self, error: Exception) -> bool:
        """In a trace that has given Python a linked number."""
        is_new = isinstance(error, TypeError) and not self.helps_the_parser
        self.helps_the_parser |= is_new
        return is_new

    def learn_from_complex_values(self, graph: torch.Graph) -> bool:
        values = [*graph.inputs(), *(raw for node in facts.all_nodes(graph) for raw in node.outputs())]
        has_complex = any("Complex" in (raw.type().scalarType() or "") for raw in values if facts.is_tensor(raw))
        is_new = has_complex and formulas_are_available() and not self.splits_complex
        self.splits_complex |= is_new
        return is_new

    def learn_from_packing(self) -> bool:
        """That the exporter has not been able to cancel."""
        is_new = formulas_are_available() and not self.writes_out_packing
        self.writes_out_packing |= is_new
        return is_new

    def _is_worth_trying(self, name: str) -> bool:
        if name in self.wanted or name in self._given_up:
            return False
        ours = {target for target, formula in our_formulas(TORCHSCRIPT).items() if not formula.fault}
        return any(each in ours or decompositions.can_serve(each) for each in overloads_named(name))

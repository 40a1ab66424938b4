"""What an exporter's adapter and the search for a model's paths say to each other.

Python asks a *question* wherever it needs a truth value from a tensor or a size. A *run* is one call of the model, in
which the search answers them. A *path* is a run that reaches the end of `forward`.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import torch

from .rolling import CannotRoll

if TYPE_CHECKING:
    import onnx_ir as ir

Sizes = Mapping[str, int]  # by the name of a dynamic axis
Groups = set[frozenset[str]]  # of such names
LARGEST_SIZE = 2**31 - 1
# Those of `math` and NumPy whose result stays linked to a size. torch has each under the same name.
FUNCTIONS_OF_FLOATS = "sqrt", "exp", "log", "log2", "log10", "log1p", "sin", "cos", "tanh"


@dataclass(frozen=True, eq=False)
class Axis:
    """A dynamic axis of one input. Those of one name have one `size`."""

    tensor: torch.Tensor
    dim: int
    name: str
    size: int  # in the example
    low: int = 0
    high: int = LARGEST_SIZE
    length: Callable[[int], int] = int  # of the tensor for a given size, as in `2 * Dim("n")`

    def allows(self, length: int) -> bool:
        """Whether the user's description lets the tensor have this length."""
        offset = self.length(0)
        size, remainder = divmod(length - offset, self.length(1) - offset)
        return remainder == 0 and self.low <= size <= self.high


@dataclass(frozen=True)
class OnData:
    """A condition that may hang on the elements of an input, or on a draw."""

    identity: Hashable  # equal for conditions that are computed alike


@dataclass(frozen=True)
class OnSizes:
    """A condition that follows from the sizes of the inputs."""

    identity: Hashable
    holds: Callable[[Sizes], bool | None]  # None if that is not known, or the model fails before the question
    axes: Collection[str]
    literals: Collection[int]  # the numbers in it, near which its answer is likely to change
    answer_if_equal: bool | None  # where it tests two numbers for equality, which few sizes may bring about
    is_formula: bool = True  # if not, `holds` is slow
    origin: Hashable = None  # how the graph computes one that is no formula. Its `identity` changes with the example.


class Condition(Protocol):
    """One question, as an exporter has captured it."""

    def read(self) -> OnData | OnSizes | None:
        """None if it cannot vary."""

    def answer_for_example(self) -> bool | None:
        """None if that cannot be computed."""

    def keep(self, number: int) -> None:
        """Keep it in the graph under this number, since the file may have to test it."""


@dataclass(frozen=True)
class Assumption:
    """Something that holds for the example, and that a graph takes for granted without Python having asked."""

    condition: Condition
    where: str
    cause: str
    way_out: str
    is_in_the_translation: bool = False  # so that the file is wrong beyond it, even if torch's graph is the same
    keeps_a_one: bool = False  # whether it is made only because the example has a size of 1
    questions_before: int | None = None  # if Python has got a number by it, on which later questions may hang


@dataclass(frozen=True)
class RolledLoops:
    """The Python loops of one run that become ONNX Loops."""

    where: str  # the first
    conditions: Hashable  # of the run, which must not hang on how many rounds Python has run
    obstacle: CannotRoll | None = None  # which a run with more linked numbers may not meet


class Signs(Protocol):
    """Gathers signs that the model keeps state between calls, or seeds itself."""

    def before_forward(self) -> None: ...

    def after_forward(self) -> None: ...

    def before_call(self, kwargs: Mapping[str, object]) -> None:
        """Of a torch function."""

    def note_write(self) -> None:
        """One to a stored tensor, of a kind that may leave no trace."""

    def note_write_to_an_array(self, where: str) -> None:
        """One to a tensor with the memory of a NumPy array, which does not get the file's values."""


# A set or a dict compares any two sizes that have this hash, and that is a question. The hash also decides how often
# it compares them, so it must be the same in every run.
HASH_OF_ANY_SIZE = 2**40


class KeyForm(enum.Enum):
    """What Python looks up a number by."""

    TEXT = enum.auto()
    HASH = enum.auto()
    SYMBOL = enum.auto()  # which PyTorch alone refuses to hash


class Run(Protocol):
    is_trial: bool  # whether its graph is only compared, and goes into no file
    is_example: bool  # whether every answer is the example's own
    is_like_the_example: bool  # that run itself, or a trial that must give its graph
    meets_only_checks: bool  # whether it is known that none of its questions is a branch
    lengthens_loops: bool  # whether this is the trial in which each rolled loop has a spare round
    links_numbers: bool  # whether a `StandIn` may take the place of a number

    @property
    def signs(self) -> Signs: ...

    def input_for(self, tensor: torch.Tensor) -> torch.Tensor:
        """What stands for one of the example's inputs in this run."""

    def ask(self, condition: Condition, is_an_operators: bool = False) -> bool:
        """One of torch's operators may ask in the model's place, as whether its input is empty."""

    @property
    def is_past_a_switch(self) -> bool:
        """One of many branches that are tried one by one, and must not act on each other."""

    def note_a_constant(self, recipe: Hashable) -> None:
        """Python reads the elements of a tensor that no input changes, though an earlier switch may."""

    def assume(self, assumption: Assumption) -> None: ...

    def pinned_axes(self) -> set[str]:
        """Those that the answers so far leave only one size."""

    def start_again(self) -> None:
        """The exporter is about to call the model once more."""

    def before_write(self, tensor: torch.Tensor) -> None: ...

    @property
    def has_linked_arrays(self) -> bool: ...

    def with_linked_arrays(
        self, function: Callable[..., Any], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> torch.Tensor | None:
        """The result of a call that takes an array or a list which is made of sizes. None for any other call."""

    def link_builtins(self, *names: str) -> None:
        """Those may be at work on a size that varies. This may end the run, and begin it again."""

    def note_linked_number(self) -> None: ...

    def branches_on_chunks(self) -> bool:
        """Whether the count of those that the running line makes has needed a guard."""

    def compares_whole_shapes(self) -> bool:
        """Whether the running line has had too many paths by comparing shapes axis by axis."""

    def may_catch_an_error(self) -> bool:
        """Whether a running function of the model has a handler. This only spares needless runs."""

    def note_a_tensor(self, size: int) -> None:
        """A call has taken so many bytes of real memory. This may end the run."""

    def note_a_stranger(self, tensor: torch.Tensor, inputs: Sequence[torch.Tensor]) -> None:
        """The graph has taken it for a constant, without having seen it made."""

    def note_failed_call(self) -> None:
        """A torch function has raised."""

    def look_up(self, is_equal_to: Callable[[float], bool], form: KeyForm) -> float | None:
        """Python hashes or spells a number that varies. Gives the key of some table that it equals, if any."""

    def note_a_type_test(self) -> None:
        """The model may be asking whether a dynamic size is an `int`."""

    def own_type_tests(self) -> Mapping[tuple[CodeType, int], FrameType]:
        """The lines of those that the example's path does not make."""

    def count_questions(self) -> int:
        """So far."""

    def case_of(self, is_equal_to: Callable[[float], bool]) -> int | None:
        """Python takes a whole number that varies. Where that picks an item of a list, gives the one that it equals."""

    def has_looked_up_blindly(self) -> bool:
        """Whether the table may have other keys than that lookup has asked about."""

    def restore_caches(self) -> None:
        """The sets and dicts that may have got a dynamic size for a key, which means nothing after this capture."""

    def take_number(self, number: torch.Tensor, is_from_data: bool) -> tuple[torch.Tensor, Callable[[Condition], None]]:
        """Python is about to take the plain value of a tensor that varies.

        Gives the tensor to take it from, and what to call with the condition that it has the example's value, unless
        the adapter finds a way to link it.
        """

    def linked_elements(self, tensor: torch.Tensor, kind: type) -> object:
        """What stands for its `list` or `np.ndarray`, or None. This may end the run, and begin it again."""

    def note_unknown_number(self) -> None:
        """Python has been given a number that need not be that of an input on this path."""

    def note_loops(self, loops: RolledLoops) -> None: ...

    def on_fix(self, operator: str, reason: str, where: str) -> None:
        """This is heard only if the run's path is in the file."""


class Capture(Protocol):
    """torch's graph of one path."""

    @property
    def form(self) -> Hashable:
        """How the results are nested, and their dtypes."""

    @property
    def identity(self) -> Hashable:
        """Equal for paths that compute their results alike."""

    @property
    def size(self) -> int:
        """The number of its operations."""

    def growing_alike(self, groups: Groups) -> Groups:
        """Within groups of equal axes, those that a step changes and leaves equal, for the next step's input."""


Captured = TypeVar("Captured", bound=Capture)
Captured_co = TypeVar("Captured_co", bound=Capture, covariant=True)


@dataclass
class PathFile:
    """One path in ONNX, before it is optimized or finished."""

    model: ir.Model
    conditions: Mapping[int, ir.Value]  # by the numbers given to `keep`; less those that hold for this path only
    input_places: Mapping[str, int]  # each input's place among the model's, since a path may leave some out
    stored_names: Collection[str]  # of the weights that have this name on every path


class Paths(Protocol[Captured_co]):
    @property
    def example(self) -> Captured_co: ...

    @property
    def must_be_joined(self) -> bool:
        """If not, the example's graph is the whole file."""

    def conditions_of(self, capture: Capture) -> set[int]:
        """The numbers of those that the file tests on this path."""

    def join(self, convert: Callable[[Captured_co], PathFile]) -> ir.Model:
        """The example is converted first."""

    def give_up(self, cause: str, way_out: str) -> None:
        """The paths cannot be joined. Refuses, or with `strict=False` warns."""


@dataclass(frozen=True)
class Subject:
    """What is exported."""

    model: torch.nn.Module
    arguments: object
    # Takes what to put in the place of each input tensor, and gives a function that calls the model eagerly on those.
    call_on: Callable[[Callable[[torch.Tensor], torch.Tensor]], Callable[[], object]]
    axes: Sequence[Axis]
    # As under torch.export. Large inputs then cost nothing, but the graph takes for granted what holds at their sizes.
    runs_on_stand_ins: bool


class StandIn:
    """Takes the place of a Python value during a run, and must not stay in the model afterwards."""

    plain: object


class LinkedNumber(StandIn):
    """One for a number, which a graph has as a tensor."""

    tensor: torch.Tensor

    def with_its_own_tensor(self) -> LinkedNumber:
        """An equal one, which adds nothing to the graph."""
        raise NotImplementedError

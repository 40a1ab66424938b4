"""What one export carries from stage to stage."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol, TypeVar

import torch

from .errors import ExportWarning, UnsupportedError
from .interruptions import ending_at_an_interruption
from .questions import Axis, Captured, Paths, Run, Subject
from .settings import Settings
from .value import Facts, Shape

if TYPE_CHECKING:
    import onnx
    import onnx_ir as ir

NORMAL, UNIFORM = "normal", "uniform"
RANDOM_NODES = {NORMAL: "RandomNormalLike", UNIFORM: "RandomUniformLike"}
_Made = TypeVar("_Made")
_MARK_UNIT = -(2.0**-100)  # no seed that a person would choose


@dataclass(frozen=True)
class Site:
    """A call in the model that draws. The exporter may drop it, and it still counts."""

    order: int  # in the program
    block: int  # the branch or loop body that it is in, or 0
    operator: str
    where: str


@dataclass(frozen=True)
class Mark:
    """What the Lower stage knows about one random node."""

    site: Site | None
    shape: Shape | None


@dataclass(frozen=True)
class SizeCheck:
    """A number in an argument, whose new value must equal the size of one output."""

    name: str
    output: int
    dim: int


@dataclass(frozen=True)
class Doubt:
    """Why a file might be wrong."""

    cause: str
    way_out: str


_MODEL_IS_NOT_RUN = Doubt(
    "here the export cannot try whether they matter", "Export the Python model itself, with symbolics installed"
)


@dataclass
class Export:
    settings: Settings
    will_finish: bool = False  # False for a translation table used alone
    is_standard_onnx: bool = True  # False where the user has asked for ATen operators in the file
    is_a_repair: bool = False  # of a file alone, with no model
    is_unsound: bool = False  # whether the file is known to be invalid or wrong
    has_guards: bool = False
    is_watched: bool = False  # whether the model was captured by runs that `symbolics` has planned
    open_question: str = ""  # the place of a Python condition on the input, until the paths are known
    number_at_risk: str = ""  # where Python takes one that another attempt can link or guard, if this one loses it
    loop_obstacle: str = ""  # a sentence on why a Python loop has not become an ONNX Loop
    returns_objects: bool = False  # as far as is known
    generators: Sequence[object] = ()  # among the arguments, which the exporter does not see
    size_checks: Sequence[SizeCheck] = ()
    # Each tensor of an object in the example, with the position of the output that takes its place at the next step.
    handed_on: Sequence[tuple[torch.Tensor, int]] = ()
    sites: list[Site] = field(default_factory=list)
    marks: dict[float, Mark] = field(default_factory=dict)
    # The name and facts of the first input, where the exporter may drop it and a draw should be tied to it.
    spare_input: tuple[str, Facts] | None = None
    # The place in the model that a value of the file comes from, where the file itself does not tell.
    locate: Callable[[str], str] = field(default=lambda name: "")
    # Takes a place that uses singular vectors or eigenvectors. Gives None if any valid ones will do there.
    doubt_about_vectors: Callable[[str], Doubt | None] = field(default=lambda place: _MODEL_IS_NOT_RUN)
    _claimed: set[Hashable] = field(default_factory=set)
    _warned: set[Hashable] = field(default_factory=set)
    _fixes: set[Hashable] = field(default_factory=set)
    _fixes_of_earlier_paths: set[Hashable] = field(default_factory=set)

    def start_another_path(self) -> None:
        """Each path through a model is lowered by itself, and numbers its own draws."""
        self.sites = []
        self._claimed = set()
        self._fixes_of_earlier_paths |= self._fixes

    def report(self, host: Host, operator: str, reason: str, where: str) -> None:
        """A fix that several paths share is in the file once."""
        self._fixes.add((operator, reason, where))
        if (operator, reason, where) not in self._fixes_of_earlier_paths:
            host.on_fix(operator, reason, where)

    def add_site(self, block: int, operator: str, where: str) -> Site:
        self.sites.append(Site(len(self.sites), block, operator, where))
        return self.sites[-1]

    def mark(self, site: Site | None, shape: Shape | None) -> float:
        """Returns a stand-in for the node's `seed`: the one attribute that every pass of both exporters keeps."""
        key = (len(self.marks) + 1) * _MARK_UNIT
        self.marks[key] = Mark(site, shape)
        return key

    def claim(self, key: Hashable) -> bool:
        """Return True the first time that this export sees `key`."""
        first = key not in self._claimed
        self._claimed.add(key)
        return first

    def refuse_if_strict(self, refusal: str) -> None:
        """For a file that PyTorch alone would write. If this returns, go on as PyTorch does."""
        if self.settings.strict:
            raise UnsupportedError(refusal)
        self.warn_once(refusal, f"{refusal} With strict=False the export goes on, and the file may be wrong.")

    def ours_or_stocks(self, ours: Callable[[], _Made], stocks: Callable[[], _Made]) -> _Made:
        """With `strict=False`, what we refuse is left to PyTorch. If that fails too, our refusal says more."""
        try:
            return ours()
        except UnsupportedError as refusal:
            if self.settings.strict:
                raise
            try:
                made = stocks()
            except Exception:
                raise refusal from None
            self.refuse_if_strict(str(refusal))
            return made

    def warn_of_a_generator(self, operator: str) -> None:
        """One that the model holds. The noise of one that the caller passes follows the `noise` setting."""
        self.warn_once(
            "generator",
            f"{operator}: ONNX has no generator objects, so this is exported as an ordinary draw and the "
            "generator's seed is lost. Pass seed= to symbolics for results that repeat.",
        )

    def warn_once(self, topic: Hashable, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warnings.warn(message, ExportWarning, stacklevel=2)


@dataclass(frozen=True)
class Exported:
    """A call of an exporter that has ended well."""

    model: object
    args: tuple[object, ...]  # a dict at the end holds keywords, unless there are `kwargs`
    kwargs: Mapping[str, object]
    file: object  # a path, a binary stream, or an ONNXProgram
    input_names: Sequence[str] | None
    training: bool | None = None  # the mode that the exporter has put the model in, if any
    axes: Sequence[Axis] = ()


@contextlib.contextmanager
def around_an_export(host: Host) -> Iterator[None]:
    try:
        with ending_at_an_interruption():
            yield
    except Exception:
        host.on_failure()
        raise


class Host(Protocol):
    """What an exporter's hooks need from whoever installs them."""

    def settings(self) -> Settings: ...

    def on_fix(self, operator: str, reason: str, where: str) -> None: ...

    def on_failure(self) -> None:
        """An export has raised."""

    def on_export(self, exported: Exported) -> None:
        """A file has been made."""

    def explore(self, subject: Subject, capture: Callable[[Run], Captured], export: Export) -> Paths[Captured]:
        """Find the model's paths. `capture` calls it once, and is called once for each side that is tried."""

    def rehearse(self, model: torch.nn.Module, export: Export, call: Callable[[], object]) -> list[torch.Tensor] | None:
        """Make an eager call of the model, and leave no trace of it. Returns its results, or None if it fails."""

    def finish(self, model: ir.Model | onnx.ModelProto, export: Export) -> onnx.ModelProto | None:
        """Finish an onnx-ir model in place; or a ModelProto, and return a new one if it changes."""

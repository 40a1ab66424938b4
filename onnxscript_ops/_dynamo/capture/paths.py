"""Capturing each path through a model with torch.export, and translating each for the join."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from ..._core.errors import UnsupportedError
from ..._core.export import Export, Host
from ..._core.questions import Groups, PathFile, Paths, Run, Subject
from ..._core.rolling import CannotRoll
from ..._objects import structure
from .. import private_torch, programs
from ..loops.lessons import LearnsOfALoop
from ..size_guards import SizeTests
from . import conditions, nested_roundings
from .answers import LearnsOfAFlag
from .axes import DynamicAxes
from .gradients import Differentiates
from .habits import Habits
from .nested_roundings import FormulasGrow
from .next_sizes import NextSizes
from .speed import Shortcuts
from .squeezes import RankIsUsed
from .watcher import PinsAnAxis, Watcher

if TYPE_CHECKING:
    import onnx_ir as ir


@dataclass
class Program:
    exported: torch.export.ExportedProgram
    form: Hashable
    identity: Hashable
    has_markers: bool
    narrowed: Collection[int]  # the conditions that torch.export has since simplified, by what holds on this path
    formulas: Mapping[int, private_torch.Expression]  # the conditions that have no marker
    next_sizes: NextSizes

    @property
    def size(self) -> int:
        return len(list(programs.calls(self.exported.graph_module)))

    def growing_alike(self, groups: Groups) -> Groups:
        return self.next_sizes.growing_alike(groups)


def find_paths(
    capture: Callable[..., torch.export.ExportedProgram],
    export: Export,
    host: Host,
    habits: Habits,
    model: torch.nn.Module,
    args: tuple,
    kwargs: dict[str, object],
    dynamic_shapes: object,
) -> Paths[Program]:
    """`capture` takes the last four arguments, and is torch's own."""
    dynamic = DynamicAxes(model, args, kwargs, dynamic_shapes)
    shortcuts = Shortcuts()

    def capture_with(run: Run, pinned: Collection[str]) -> Program:
        own_args, own_kwargs = structure.map_tensors(run.input_for, (args, kwargs))
        watcher = Watcher(model, private_torch.flat_arguments(own_args, own_kwargs), dynamic.axes, run, export, habits)
        as_given = run.is_like_the_example and not habits.loosens_named_axes
        described = dynamic.described(pinned, as_given)
        try:
            with watcher.watching(), shortcuts.around_a_capture(run.is_example), nested_roundings.noticing(habits):
                exported = capture(model, own_args, own_kwargs, described)
        except CannotRoll as error:
            if run.is_example or run.lengthens_loops:
                raise
            raise UnsupportedError(str(error)) from None  # only this side is lost
        except (Exception, RankIsUsed, Differentiates, LearnsOfALoop, LearnsOfAFlag, FormulasGrow) as error:
            is_loosened_now = as_given and habits.loosens_named_axes
            if not is_loosened_now and not _learns_a_habit(habits, error, watcher):
                if watcher.loops.has_rolled:  # the model may have failed for the length of a list
                    run.note_unknown_number()
                raise
            run.start_again()
            return capture_with(run, pinned)
        watcher.assume_for(exported)
        narrowed = {each.number: each for each in watcher.answers.kept if each.number is not None and each.is_narrowed}
        # One on sizes can still be tested on the file's inputs.
        as_asked = {number: each.expression for number, each in narrowed.items() if each.can_be_a_formula}
        formulas = {**as_asked, **watcher.formulas}
        has_markers = bool(watcher.answers.kept)
        return Program(
            exported, watcher.form, watcher.identity, has_markers, set(narrowed), formulas, watcher.next_sizes
        )

    def capture_path(run: Run) -> Program:
        try:
            return capture_with(run, ())
        except Exception as error:
            pinned: Collection[str]
            if private_torch.is_about_shapes(error) or type(error) is PinsAnAxis:
                pinned = run.pinned_axes()
            else:
                pinned = ()
            if not pinned:
                raise
        run.start_again()
        return capture_with(run, pinned)

    def call_on(input_for: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[], object]:
        own_args, own_kwargs = structure.map_tensors(input_for, (args, kwargs))
        return functools.partial(model, *own_args, **own_kwargs)

    habits.axes = list(dynamic.axes.values())
    subject = Subject(model, (args, kwargs), call_on, habits.axes, runs_on_stand_ins=True)
    return host.explore(subject, capture_path, export)


def _learns_a_habit(habits: Habits, error: BaseException, watcher: Watcher) -> bool:
    """With which another capture may get further."""
    suspects = [each for each in watcher.answers.comparisons if each not in habits.flags.plain]
    could_give_sizes = watcher.size_tensors.could_answer and not habits.reads_sizes_from_tensors
    if isinstance(error, (LearnsOfALoop, LearnsOfAFlag)):
        return True
    if isinstance(error, RankIsUsed):
        habits.uses_squeezed_ranks = True
    elif isinstance(error, Differentiates):
        habits.differentiates = True
    elif isinstance(error, FormulasGrow):
        habits.shortens_formulas = True
    elif isinstance(error, TypeError) and suspects and "SymBool" in str(error):
        habits.flags.plain.add(suspects[-1])  # a torch function before 2.16 rejects `is_causal=n > 1`
    elif could_give_sizes and private_torch.is_about_data(error):
        habits.reads_sizes_from_tensors = True
    else:
        return False
    return True


def path_file(program: Program, model: ir.Model, wanted: Collection[int], export: Export) -> PathFile:
    """`wanted` are the numbers of the conditions that the file tests."""
    numbered = ((conditions.number_of(private_torch.origin_of(node)), node) for node in model.graph)
    kept = {number: node.outputs[0] for number, node in numbered if number is not None}
    places = {each.name or "": place for place, each in enumerate(model.graph.inputs)}
    signature = program.exported.graph_signature
    usable = {number: value for number, value in kept.items() if number not in program.narrowed}
    tests = SizeTests(program.exported, model, export)
    usable.update({number: tests.holds(each).raw for number, each in program.formulas.items() if number in wanted})
    return PathFile(model, usable, places, {*signature.parameters, *signature.buffers})

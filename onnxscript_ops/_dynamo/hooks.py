"""Everything that is hooked into the dynamo exporter."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from .._core.errors import UnsupportedError, root_cause
from .._core.export import Export, Exported, Host, around_an_export
from .._core.failures import DYNAMO_EXPORTER, explain, explain_a_node
from .._core.interpreter import sparing_older_objects, with_room_for_frames
from .._core.patching import Patches
from .._core.questions import PathFile, Paths
from .._core.wrappers import as_given_or_unwrapped
from .._formulas.device_checks import sparing_the_gpu
from .._formulas.formula import name_of
from .._formulas.private_torch import Overload
from .._formulas.template import lines_to_fill_in
from .._loops import cut_loops
from .._objects.packed_call import holds_objects, name_arguments, runs_eagerly
from .._sparse.fallback import SparseFallback
from . import attempts, imitated_numpy, names, objects, private_torch, programs
from .capture import conditions, nested_roundings, paths, repairs, speed
from .capture.habits import Habits, LosesAnAxis
from .capture.sparse import ExportedSparse
from .loops import markers

_FOR_A_TRITON_KERNEL = (
    "  Or launch the kernel in a torch.autograd.Function, and give that a formula with symbolics.register."
)


class _Refused(BaseException):
    """Carries a refusal past the exporter, which would try its other ways to capture after an `Exception`."""


class _ReturnsObjects(BaseException):
    """The exporter must start again, and get their tensors."""


@dataclass
class _Attempt:
    """One call of the exporter."""

    export: Export
    translator: Any
    ours: set[Any]  # the overloads that the user's table leaves to us
    opset: int
    habits: Habits
    call: objects.ExportedCall | None  # where objects go in or come out
    options: Mapping[str, Any]  # the exporter's keyword arguments
    paths: Paths[paths.Program] | None = None  # until they are joined
    uncaptured: tuple[torch.nn.Module, tuple, dict[str, object]] | None = None  # a call that our capture fails on
    unfinished: Any = None  # the ONNXProgram, from when it is built until it is finished
    failed: tuple[str, str] | None = None
    unsupported: Overload | None = None  # the operator there, as a user would register it
    untranslated: list[str] = field(default_factory=list)


class DynamoHooks:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._thread = threading.local()
        self._can_finish = False

    def apply(self, patches: Patches) -> None:
        with patches.optional("generator=None and tensor_split on dynamic sizes, on the dynamo exporter"):
            patches.on_undo(repairs.kernel_repairs.hold())

        for each in private_torch.DESCRIBE_SHAPES:
            patches.hook(each, objects.describe_with_lists)

        def hook() -> None:
            patches.hook(private_torch.ENTRY, around_an_export(self._host)(self._export))
            patches.hook(private_torch.PREPARE, self._prepare)
            patches.hook(private_torch.DECOMPOSITIONS, self._decompositions)
            patches.hook(private_torch.TRANSLATION, self._translate)
            patches.hook(private_torch.CAPTURE, self._capture)
            if private_torch.can_fall_back_on_a_trace():
                patches.hook(private_torch.FALLBACK_TRACE, self._fallback_trace)
            patches.hook(private_torch.RUN, objects.run_with_lists)
            if hasattr(private_torch.NAME_AXES.owner(), private_torch.NAME_AXES.name):
                patches.hook(private_torch.NAME_AXES, self._name_axes)
            self._can_finish = (
                patches.hook(private_torch.BUILD, self._build)
                and patches.hook(private_torch.SAVE, self._finish_first)
                and patches.hook(private_torch.SERIALIZE, self._finish_first)
            )

        # The exporter imports onnxscript, which a TorchScript export should not wait for.
        with patches.optional("the dynamo exporter"):
            patches.after_import(private_torch.ENTRY_MODULE, hook)

    @property
    def _attempt(self) -> _Attempt | None:
        return getattr(self._thread, "attempt", None)

    def _export(self, original: Callable[..., Any], model: object, *args: Any, **kwargs: Any) -> Any:
        """Around a whole export."""

        def export(own: object) -> Any:
            return with_room_for_frames(functools.partial(self._export_one, original, own, *args, **kwargs))

        return as_given_or_unwrapped(export, model)

    def _export_one(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Make attempts until one succeeds, and tell the host of the file."""
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        model = given["model"]
        example = tuple(given["args"] or ())
        keywords = given.get("kwargs") or {}

        def export() -> tuple[Any, Habits]:
            return attempts.first_that_works(lambda own: self._attempt_with(own, original, args, kwargs))

        with sparing_older_objects(), sparing_the_gpu():
            if _is_python(model):
                sparse = SparseFallback(model, *objects.split_keywords(example, keywords), self._host)
                program, habits = sparse.as_given_or_as_entries(export, ExportedSparse())
            else:
                program, habits = export()
        file = program if given.get("f") is None else given["f"]
        self._host.on_export(Exported(model, example, keywords, file, given.get("input_names"), axes=habits.axes))
        return program

    def _attempt_with(
        self, habits: Habits, original: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Any:
        """One run of the exporter, with our table beneath the user's. It starts again if the results need packing."""
        from .translator import Translator

        export = Export(self._host.settings(), self._can_finish, returns_objects=habits.returns_objects)
        export.loop_obstacle = habits.rolling.obstacle
        model, example, *others = args
        call = None
        if _is_python(model) and (habits.returns_objects or holds_objects((example, kwargs.get("kwargs")))):
            call = objects.ExportedCall(model, example, kwargs, export, self._host)
        own_example = example
        options: Mapping[str, Any] = kwargs
        if call:
            own_example, options = call.exporters_arguments()
        translator = Translator(export.settings, export, self._host)
        theirs = kwargs.get("custom_translation_table") or {}
        # An entry may be keyed by an operator's packet, which stands for its default overload.
        taken = {*theirs, *(getattr(key, "default", key) for key in theirs)}
        ours = {overload: entry for overload, entry in translator.table().items() if overload not in taken}
        opset = kwargs.get("opset_version") or private_torch.BASE_OPSET
        self._thread.attempt = attempt = _Attempt(export, translator, set(ours), opset, habits, call, options)
        release = repairs.export_repairs.hold()
        try:
            options = {**options, "custom_translation_table": {**ours, **theirs}}
            unpacking = call.unpacked() if call else contextlib.nullcontext()
            with unpacking, nested_roundings.shortening(habits):
                program = original(model, own_example, *others, **options)
            self._finish(program)
            _warn_of_a_static_axis(attempt, model, objects.split_keywords(example, kwargs.get("kwargs")))
            return program
        except _Refused as refused:
            (failure,) = refused.args
            self._explain(failure, attempt, model, example, kwargs)
            raise failure from failure.__cause__
        except _ReturnsObjects:
            pass
        except Exception as error:
            if export.returns_objects or not habits.returns_objects:
                self._explain(error, attempt, model, example, kwargs)
                raise
        finally:
            self._thread.attempt = None
            release()
        return self._attempt_with(habits, original, args, kwargs)

    def _explain(self, error: Exception, attempt: _Attempt, model: Any, args: Any, options: Mapping[str, Any]) -> None:
        """Adds our note, or raises a refusal that says more."""
        cause = root_cause(error)
        call = objects.split_keywords(args, options.get("kwargs"))
        may_get_a_guard = attempt.habits.lost_number_at and not attempt.habits.guards_every_number
        for pin in attempt.habits.pins:
            if not may_get_a_guard and private_torch.is_about_a_static_axis(cause, pin.dim):
                message = pin.message(name_arguments(model, *call), attempt.export.loop_obstacle)
                raise UnsupportedError(f"The model cannot be exported: {message}") from error
        unsupported = attempt.unsupported or private_torch.operator_without_a_kernel(cause)
        if attempt.failed or unsupported:
            operator, where = attempt.failed or (name_of(unsupported), "")
            if unsupported:
                template = lines_to_fill_in(unsupported)
            elif operator.startswith("triton_kernel"):
                template = _FOR_A_TRITON_KERNEL
            else:
                template = ""
            explain_a_node(error, operator, where, attempt.untranslated, DYNAMO_EXPORTER, template)
        elif _is_python(model):
            explain(error, DYNAMO_EXPORTER, lambda: runs_eagerly(model, *call, attempt.export, self._host))

    def _capture(
        self, original: Callable[..., Any], strategy: Any, model: Any, args: Any, kwargs: Any, dynamic_shapes: object
    ) -> Any:
        """torch's first way to capture. Its others, which follow a failure, know nothing of paths."""
        attempt = self._attempt
        if attempt is None or not _is_python(model):
            return original(strategy, model, args, kwargs, dynamic_shapes)
        capture = functools.partial(original, strategy)
        try:
            found = paths.find_paths(
                capture, attempt.export, self._host, attempt.habits, model, args, kwargs, dynamic_shapes
            )
        except Exception as error:
            if isinstance(error, (UnsupportedError, LosesAnAxis)):
                raise _Refused(error) from None
            if attempt.habits.returns_objects and not attempt.export.returns_objects:
                raise _ReturnsObjects from None
            if attempt.call:  # the other ways cannot follow the hooks that unpack its objects
                raise _Refused(error) from None
            attempt.uncaptured = model, args, kwargs or {}
            if not attempt.habits.guards_every_number:
                attempt.export.number_at_risk = attempt.habits.lost_number_at
            raise
        if attempt.call:
            attempt.call.name_inputs(found.example.exported)
        attempt.export.open_question = ""
        attempt.export.is_watched = True
        if found.example.has_markers:
            conditions.drop_markers(found.example.exported, found.conditions_of(found.example))
        attempt.paths = found if found.must_be_joined else None
        return found.example.exported

    def _fallback_trace(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """It would keep the example's value of a number that Python takes. After a failure, that gets a guard."""
        if self._attempt and self._attempt.habits.lost_number_at:
            raise RuntimeError(f"A trace would lose the number in {self._attempt.habits.lost_number_at}")
        return original(*args, **kwargs)

    def _name_axes(self, original: Callable[..., Any], program: Any, dynamic_shapes: object) -> Any:
        call = self._attempt.call if self._attempt else None
        if call:
            dynamic_shapes = call.axes_of_inputs()
        return original(program, dynamic_shapes)

    def _build(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        program = original(*args, **kwargs)
        if self._attempt and self._can_finish:
            self._attempt.unfinished = program
        return program

    def _finish_first(self, original: Callable[..., Any], program: Any, *args: Any, **kwargs: Any) -> Any:
        """The exporter optimizes and names the axes after it has built the program, and then saves it itself."""
        self._finish(program)
        return original(program, *args, **kwargs)

    def _finish(self, program: Any) -> None:
        attempt = self._attempt
        if attempt and attempt.unfinished is program:
            attempt.unfinished = None
            input_names = attempt.options.get("input_names") or ()
            output_names = attempt.options.get("output_names") or ()
            names.make_way(program.model, input_names, output_names)
            self._host.finish(program.model, attempt.export)

    def _prepare(self, original: Callable[..., Any], program: Any, **kwargs: Any) -> Any:
        """Around the decomposition of a program, through which its draws keep their numbers."""
        attempt = self._attempt
        if attempt is None:
            return original(program, **kwargs)
        where = attempt.export.open_question
        if where:
            attempt.export.refuse_if_strict(
                f"The branch in {where} cannot be exported: torch.export fails on the model, and the exporter's "
                "fallback keeps only the example's side. Use dynamo=False."
            )
        if private_torch.is_a_draft_for_the_examples_values(program):
            attempt.export.refuse_if_strict(
                "The model cannot be exported: a size or a condition follows the input's values, and torch's draft "
                "export keeps only the example's. Export the model itself with torch 2.9 or later, or use dynamo=False."
            )
        if attempt.uncaptured:
            imitated_numpy.check(program, *attempt.uncaptured, attempt.export, self._host)
        with programs.numbered_draws(program, attempt.export):
            return original(program, **kwargs)

    def _decompositions(self, original: Callable[..., Any], translated: set[Any]) -> Any:
        """A table entry stops an operator's decomposition. Let it go ahead wherever it is right."""
        attempt = self._attempt
        if attempt is None:
            return original(translated)
        decomposed = {each for each in attempt.ours if not private_torch.stock_translation(each, attempt.opset)}
        table = original(set(translated) - decomposed)
        for overload in decomposed & set(table):
            table[overload] = functools.partial(_decompose_if_right, attempt, overload, table[overload])
        return table

    def _joined(self, found: Paths[paths.Program], example: Any, registry: Any, export: Export) -> Any:
        """`example` is decomposed already. torch optimizes the result as it would any other."""
        made = []

        def convert(path: paths.Program) -> PathFile:
            prepared = example
            if path is not found.example:
                conditions.drop_markers(path.exported, found.conditions_of(path))
                with speed.for_another_path():
                    prepared = private_torch.prepare(path.exported, registry)
            conditions.make_markers_translatable(prepared)
            program = private_torch.translate(prepared, registry)
            if path is found.example:
                made.append(program)
            return paths.path_file(path, program.model, found.conditions_of(path), export)

        model = found.join(convert)
        made[0].model = model
        return made[0]

    def _translate(self, original: Callable[..., Any], program: Any, **kwargs: Any) -> Any:
        """Around the translation to ONNX: join the paths if there are several, and note what a failure is about."""
        attempt = self._attempt
        if attempt and (found := attempt.paths):
            attempt.paths = None
            return self._joined(found, program, kwargs["registry"], attempt.export)
        try:
            has_loops = markers.make_translatable(program)
            translated = original(program, **kwargs)
            if attempt and has_loops:
                cut_loops(translated.model, markers.label_of, attempt.export)
            return translated
        except Exception as error:
            if attempt:
                calls = [call.node for call in programs.calls(program.graph_module)]
                missing = (node for node in calls if not kwargs["registry"].is_registered(node.target))
                attempt.untranslated = [name for name in map(programs.name_of, missing) if "::" in name]
                culprit = next((node for node in calls if (node.format_node() or "") in str(error)), None)
                if culprit:
                    attempt.failed = (programs.name_of(culprit), programs.where(culprit))
                else:
                    attempt.failed = None
                is_refusal = isinstance(root_cause(error), UnsupportedError)
                if culprit and not is_refusal:
                    attempt.unsupported = programs.operator_behind(culprit)
                else:
                    attempt.unsupported = None
            raise


def _warn_of_a_static_axis(attempt: _Attempt, model: torch.nn.Module, call: tuple[tuple, dict[str, object]]) -> None:
    narrowing = attempt.habits.narrowing
    if narrowing.pin:
        message = narrowing.pin.message(name_arguments(model, *call), attempt.export.loop_obstacle)
        attempt.export.warn_once("static axis", f"The file has a static axis: {message}")


def _is_python(model: object) -> bool:
    return isinstance(model, torch.nn.Module) and not isinstance(model, torch.jit.ScriptModule)


def _decompose_if_right(attempt: _Attempt, overload: Any, decompose: Any, *args: Any, **kwargs: Any) -> Any:
    if attempt.translator.needs_fix(overload, attempt.opset, args, kwargs):
        return NotImplemented
    return decompose(*args, **kwargs)

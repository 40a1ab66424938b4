"""Seeing each call that the model makes during one run under torch.export."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch

from ..._core import aten, calls, chunks, running_statistics
from ..._core.copies import follow_shallow_copies
from ..._core.errors import first_line
from ..._core.export import Export
from ..._core.failing_calls import MAY_FAIL, raise_if_it_fails
from ..._core.generators import without_generator
from ..._core.loans import Loans, is_borrowed
from ..._core.locations import calling_frame, is_the_users, is_the_users_function, users_line
from ..._core.patching import Patches
from ..._core.questions import Assumption, Axis, RolledLoops, Run
from ..._core.shapes import WholeShape
from ..._core.truths import GIVE_ELEMENTS, TRUTHS, as_a_number
from ..._core.writes import RESIZES, resized_copy, written_tensors
from ..._formulas.checks import failure_in_a_formula
from ..._formulas.library import packed
from ..._loops import indices, iterables
from ..._objects import structure
from ..._objects.packed_call import holds_numbers, holds_objects
from .. import formulas, private_torch
from ..loops.roller import ExportedRoller
from . import (
    broadcasts,
    buffers,
    long_bounds,
    mixed_indices,
    open_sizes,
    replaced_builtins,
    tensors_as_numbers,
    type_tests,
)
from .addresses import Address
from .answers import Answers
from .arrays import Arrays
from .assumptions import Record
from .complex_numbers import ExportedParts
from .conditions import ExportedCondition, SettledComparison, SizeFormula, marker
from .example_values import UNKNOWN, ExampleValues
from .gradients import Differentiates, Gradients
from .habits import Habits
from .next_sizes import NextSizes
from .numbers import Numbers, add_what_numbers_have, divide_as_python, follow_bit_operations, listen_for_numpy
from .open_graph import OpenGraph, describe_constant
from .size_keys import SizeKeys
from .size_tensors import SizeTensors
from .squeezes import SQUEEZES, Squeezes


class PinsAnAxis(Exception):
    """torch.export is about to make an axis static because this one path leaves it a single size."""


class Watcher:
    """`inputs` are the model's arguments as a flat list, and `axes` are by the position in that and the dimension."""

    graph: OpenGraph
    constants: ExampleValues
    example: ExampleValues

    def __init__(
        self,
        model: torch.nn.Module,
        inputs: Sequence[object],
        axes: Mapping[tuple[int, int], Axis],
        run: Run,
        export: Export,
        habits: Habits,
    ) -> None:
        self._model = model
        self._inputs = inputs
        self._input_axes = axes
        self._run = run
        self._export = export
        self._habits = habits
        self._stored = _stored_tensors(model)
        self._depth = 0
        self._calls = 0
        self.axes: dict[str, Axis] = {}
        self.answers = Answers(self, run, export, habits)
        self.formulas: dict[int, private_torch.Expression] = {}  # the conditions that are kept without a marker
        # Older versions cannot index with an unknown number, and the target runtimes take few forms of Loop.
        can_roll = aten.torch_version() >= (2, 9) and export.settings.runtime is None
        self.loops = ExportedRoller(self, run, habits, can_roll)
        self._start_a_call()
        self.form: Hashable = None
        self.identity: Hashable = None
        self.next_sizes = NextSizes({}, ())
        self._sizes: dict[Axis, int] = {}  # of the stand-ins
        self._read_symbols: set[private_torch.Expression] = set()

    def _start_a_call(self) -> None:
        self.answers.start_again()
        self.formulas = {}
        self.numbers = Numbers(self, self._run, self._habits, self._export.settings.widest_float)
        self._gradients = Gradients()
        self.size_tensors = SizeTensors(self._habits.reads_sizes_from_tensors)
        self._arrays = Arrays(self, self._run, self._habits)
        self._loans = Loans(aten.eager_mode)
        self._squeezes = Squeezes(self.answers.ask, self._habits, self._export.settings)

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """The hooks through which we see the model while torch.export runs it."""
        patches = Patches()
        try:
            patches.on_undo(self._model.register_forward_pre_hook(self._enter, prepend=True, with_kwargs=True).remove)
            patches.hook(private_torch.CAPTURED_CALL, self._call)
            if self._habits.splits_complex_numbers:
                ExportedParts(self).apply(self._model, patches)
            patches.on_undo(self._model.register_forward_hook(self._leave).remove)
            patches.hook(private_torch.RECORD_CALL, self._record)
            patches.hook(private_torch.TO_LIST, lambda original, x: self._arrays.to_list(original, x))
            patches.hook(private_torch.WATCH_BUFFERS, buffers.watch_assignments)
            packed.take_over_recurrent_layers(private_torch.is_stand_in, patches)
            patches.hook(private_torch.SYMBOLIC_TRUTH, self.answers.symbolic_truth)
            for hook in private_torch.TRUTH_AS_A_NUMBER:
                patches.hook(hook, self.answers.truth_as_a_number)
            patches.hook(iterables.ITERATE, self.loops.over_a_tensor)
            for hook in private_torch.GUARDS:
                patches.hook(hook, self._guard)
            for name, hook in private_torch.COMPARISONS.items():
                patches.hook(hook, functools.partial(self.answers.compare, name))
            for hook in private_torch.MAKE_A_FLAG:
                patches.hook(hook, self.answers.make_a_flag)
            patches.wrap(torch.SymBool, "__getattribute__", self.answers.overhear_a_use)
            for hook in private_torch.FORMATS:
                patches.hook(hook, self._format)
            patches.hook(private_torch.SPELL_A_NUMBER, self.answers.spell)
            patches.hook(private_torch.HASH_A_NUMBER, SizeKeys(self, self._run).hash_of)
            patches.on_undo(self._run.restore_caches)
            if private_torch.replaces_max_and_min():
                patches.hook(private_torch.MAX_OR_MIN, replaced_builtins.max_or_min)
                patches.hook(private_torch.REPLACE_BUILTINS, replaced_builtins.with_powers_as_floats)
            listen_for_numpy(self._run, patches)
            if not self._run.is_trial:
                type_tests.listen(self._run, patches)
            add_what_numbers_have(patches)
            divide_as_python(patches)
            follow_bit_operations(patches)
            follow_shallow_copies(self._is_the_models_to_copy, patches)
            patches.wrap(torch.utils, "swap_tensors", _swap_stand_ins)
            in_force = formulas.current()
            if in_force:
                patches.on_undo(functools.partial(setattr, in_force, "on_fix", in_force.on_fix))
                in_force.on_fix = self._run.on_fix
            with iterables.rolled_by(self.loops):
                yield
        finally:
            self._depth = 0
            patches.undo()

    @property
    def is_in_forward(self) -> bool:
        return self._depth > 0

    @property
    def is_watching(self) -> bool:
        """Not in another thread, nor in the body of a torch.cond."""
        is_running = self.is_in_forward and not torch.compiler.is_dynamo_compiling()
        return is_running and private_torch.current_tracer() is self.graph.tracer

    def _enter(self, _: object, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        """Before `forward`: tie the exporter's stand-ins to the example's tensors and axes."""
        self._depth += 1
        if self._depth > 1:
            return
        self._calls += 1
        if self._calls > 1:  # the exporter has narrowed the dynamic shapes
            if self._run.pinned_axes():
                raise PinsAnAxis
            self._run.start_again()
            self.loops.start_again()
        self._start_a_call()
        tracer = private_torch.current_tracer()
        stand_ins = private_torch.flat_arguments(args, kwargs)
        fed = _by_node(tracer, zip(stand_ins, self._inputs))
        stored = _by_node(
            tracer, ((each, self._stored.get(name)) for name, each in _stored_tensors(self._model).items())
        )
        numbers = [node for node in tracer.graph.nodes if isinstance(node.meta.get("val"), torch.SymInt)]
        self.graph = OpenGraph(tracer, {*fed, *numbers})
        self.constants = ExampleValues(self.graph, {**stored, **fed}, only_constants=True)
        self.example = ExampleValues(self.graph, {**stored, **fed}, only_constants=False)
        self._sizes = {axis: stand_ins[position].shape[dim] for (position, dim), axis in self._input_axes.items()}
        symbols = ((private_torch.symbol_of(size), axis) for axis, size in self._sizes.items())
        self.axes = {symbol.name: axis for symbol, axis in symbols if symbol is not None}
        if self._calls > 1 and self._run.is_example:
            self._habits.note_static_axes([axis for axis, size in self._sizes.items() if not aten.is_symbolic(size)])
        self._run.signs.before_forward()

    def _leave(self, _: object, args: object, results: object) -> None:
        """After `forward`: note the form and identity of its results."""
        if self._depth == 1 and self.numbers.failure:
            raise self.numbers.failure
        if self._depth == 1:
            self._loans.before_a_use(each.item for each in structure.tensors_in(results))
            self._arrays.refuse_stale_copies()
            self._squeezes.forget()
            self._run.signs.after_forward()
            self._habits.returns_objects |= holds_objects(results) or holds_numbers(results)
        if self._depth == 1 and (self.answers.kept or self.axes):
            leaves, nesting = private_torch.flat_results(results)
            self.form = nesting, tuple(each.dtype if isinstance(each, torch.Tensor) else None for each in leaves)
            self.identity = self._identity_of_all(leaves)
            successors = [(given, leaves[at]) for given, at in self._export.handed_on if at < len(leaves)]
            self.next_sizes = NextSizes(self._sizes, successors)
            self._read_symbols = self.graph.symbols_in_inner_sizes()
        if self._depth == 1:
            self.answers.after_forward(results)
            self._finish_loops(results)
        self._depth -= 1

    def _finish_loops(self, results: object) -> None:
        leaves, _ = private_torch.flat_results(results)
        self.loops.finish({private_torch.node_of(self.graph.tracer, each) for each in leaves})
        if not self.loops.has_rolled:
            return
        self.identity = self.identity, self.loops.identity()
        kept = [node for node in self.graph.nodes() if node.target is marker()]
        conditions = *map(self.graph.identity, kept), *map(str, self.formulas.values())
        self._run.note_loops(RolledLoops(self.loops.first_place, frozenset(conditions)))

    def forget_the_graph(self) -> None:
        self.graph.forget()
        self.constants.forget()
        self.example.forget()

    def _identity_of_all(self, leaves: Sequence[object]) -> Hashable:
        """Equal for the results of two runs only if they are computed alike."""
        results = [torch.scalar_tensor(each) if isinstance(each, structure.SYMBOLIC) else each for each in leaves]
        nodes = [private_torch.node_of(self.graph.tracer, each) for each in results]
        return tuple(map(self._identity_of, results)), self.numbers.answers_relied_on(filter(None, nodes))

    def _identity_of(self, result: object) -> Hashable:
        if not isinstance(result, torch.Tensor):
            return repr(result)
        node = private_torch.node_of(self.graph.tracer, result)
        if node is None:
            return describe_constant(result)
        return self.graph.identity(node)

    def value_of(self, node: torch.fx.Node) -> object:
        """Only the example's own run is computed in full. On another, any answer will do."""
        if not self.graph.varies(node):
            return self.constants.of(node)
        if not self._run.is_example:
            return UNKNOWN
        return self.example.of(node)

    def _call(
        self, original: Callable[..., Any], mode: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """Around each torch function that the model calls."""
        kwargs = kwargs or {}
        # A failed `torch._assert` is the model's own check.
        if self._depth == 0 or torch.compiler.is_dynamo_compiling() or function is torch._assert:
            return original(mode, function, types, args, kwargs)
        if is_the_users_function(function):
            self._run.link_builtins("dispatch")
        self._run.signs.before_call(kwargs)
        name = getattr(function, "__name__", "")
        self._loans.before_a_use((*args, *kwargs.values()))
        if self._loans.borrowers_among(written_tensors(name, args, kwargs)):
            self._run.signs.note_write_to_an_array(users_line())
        kwargs = without_generator(kwargs, self._export.generators)
        generator = kwargs.get("generator")
        if isinstance(generator, torch.Generator):  # which the exporter cannot take
            self._export.warn_of_a_generator(f"aten::{function.__name__}")
            kwargs = without_generator(kwargs, [generator])
        if self._run.has_linked_arrays:
            from_an_array = self._run.with_linked_arrays(function, args, kwargs)
            if from_an_array is not None:
                return from_an_array
        args = indices.with_tensors(function, args, changes=private_torch.is_stand_in)
        if function in indices.TAKE_AN_INDEX and self.is_watching:
            args = indices.with_bool_masks(args)
            args = long_bounds.with_bounds_inside(args)
            args = mixed_indices.with_numbers_applied(args)
        if tensors_as_numbers.needs_numbers_for_bounds(function) and self.is_watching:
            args = args[0], tensors_as_numbers.with_numbers_for_bounds(args[1]), *args[2:]
        if any(isinstance(each, iterables.CountedRange) for each in args[:2]):  # as in `torch.tensor(range(n))`
            self._run.link_builtins("arrays")
        for_a_loop = self.loops.in_place_of(function, args, kwargs)
        if for_a_loop is not None:
            return for_a_loop
        self._squeezes.before_call(args, kwargs)
        self.answers.before_a_call((*args, *kwargs.values()))
        if self._run.is_past_a_switch and (function in TRUTHS or name in GIVE_ELEMENTS) and self.is_watching:
            self._note_constants_among(args)
        if function in TRUTHS and self.is_watching and any(map(private_torch.is_stand_in, (*args, *kwargs.values()))):
            return TRUTHS[function](self.answers.ask, *args, **kwargs)
        if name == "chunk" and self.axes and self.is_watching and not _has_a_users_chunk():
            pieces = chunks.after_questions(calls.bind(function, args, kwargs), self._run, self.answers.ask)
            if pieces:
                return pieces
        if function in MAY_FAIL and self.is_watching and self._run.may_catch_an_error():
            raise_if_it_fails(self.answers.ask, function, args, kwargs)
        convert = as_a_number(function, args)
        if convert and self.is_watching and private_torch.is_stand_in(args[0]):
            return convert(self.answers.ask(args[0]))
        if function is torch.Tensor.numpy and private_torch.is_stand_in(args[0]) and self.is_watching:
            return self._arrays.to_numpy(args[0])
        if function is torch.autograd.grad and not self._habits.differentiates:
            raise Differentiates
        if function is torch.Tensor.data_ptr and private_torch.is_stand_in(args[0]):
            return Address(private_torch.storage_of(args[0]), args[0].storage_offset() * args[0].element_size())
        if function == torch.Tensor.data.__get__ and private_torch.is_stand_in(args[0]):  # type: ignore[attr-defined]
            function = torch.Tensor.detach  # which, unlike `data`, gets a node
        if function in RESIZES and len(args) > 1 and private_torch.is_stand_in(args[0]) and self.is_watching:
            return self._resize(function, args)
        if function is torch.Tensor.__deepcopy__ and private_torch.is_stand_in(args[0]) and self.is_watching:
            return args[0].detach().clone()
        if function is torch.Tensor.__format__ and private_torch.is_stand_in(args[0]):
            args = args[0], ""  # a stand-in takes no precision
        elif function is torch.Tensor.__len__ and args[0].dim() and aten.is_symbolic(args[0].shape[0]):
            self._run.link_builtins("len", "max", "min")
        try:
            torchs_call = functools.partial(original, mode, function, types)
            ours = functools.partial(tensors_as_numbers.as_given_or_copied, torchs_call, name, args, kwargs)
            if function in SQUEEZES and self.is_watching:
                ours = functools.partial(self._squeezes.call, calls.bind(function, args, kwargs), ours)
            elif function in (torch.unbind, torch.Tensor.unbind) and self.is_watching:
                ours = functools.partial(self.numbers.unbind, calls.bind(function, args, kwargs), ours)
            elif update := self._lost_update(function, args, kwargs):
                ours = functools.partial(update.around, ours)
            result = self._export.ours_or_stocks(ours, functools.partial(function, *args, **kwargs))
        except Exception as error:
            if not failure_in_a_formula(error):  # whose own calls have been watched
                self._run.note_failed_call()
            if self.loops.is_in_a_body:
                self.loops.give_up(f"in {users_line()}, a call fails on its symbolic index ({first_line(error)})")
            raise
        if function == torch.Tensor.data.__set__ and self.is_watching:  # type: ignore[attr-defined]
            self._follow_new_data(*args)
        if self.axes and type_tests.may_be_at_work(result):
            type_tests.note_a_test(self._run)
        if type(result) is torch.Size and self._run.compares_whole_shapes() and _is_called_by_the_user():
            return WholeShape(result)
        if function is torch.Tensor.item:
            return self.answers.as_a_flag(result, calling_frame())
        return result

    def _note_constants_among(self, args: Sequence[object]) -> None:
        nodes = [private_torch.node_of(self.graph.tracer, each) for each in aten.tensors_among(args)]
        known = [node for node in nodes if node is not None]
        if any(map(self.graph.varies, known)):
            return
        for node in known:
            self._run.note_a_constant(self.graph.recipe(node))

    def _lost_update(
        self, function: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> running_statistics.Update | None:
        """torch.export follows that of a batch norm. The update of a tensor that the model holds is state."""
        update = running_statistics.update_by(function, args, kwargs)
        if update is None or not update.is_of_each_instance or not self.is_watching:
            return None
        nodes = [private_torch.node_of(self.graph.tracer, each) for each in update.running]
        is_made_in_forward = all(node is not None and node.op == "call_function" for node in nodes)
        return update if is_made_in_forward else None

    def _record(
        self, original: Callable[..., Any], mode: Any, overload: Any, pre_dispatch: bool, args: Any, kwargs: Any
    ) -> Any:
        """One operator, on its way into the graph."""
        record = functools.partial(original, mode, overload, pre_dispatch, args, kwargs)
        if self._depth == 0 or mode.tracer is not self.graph.tracer:
            return record()
        if overload is torch.ops.aten.lift_fresh.default and is_borrowed(args[0]):
            return self._borrow(args[0], lambda copy: original(mode, overload, pre_dispatch, (copy,), kwargs))
        if torch.Tag.pointwise in overload.tags:
            broadcasts.assume_ones(args)
        if self._habits.differentiates:
            record = functools.partial(self._gradients.record, record, mode, overload, args, kwargs)
        record = functools.partial(open_sizes.with_answers, record, mode, self)
        result = self.size_tensors.record(record, mode, overload, args, kwargs)
        self._habits.has_complex_numbers |= isinstance(result, torch.Tensor) and result.dtype.is_complex
        return result

    def _borrow(self, lender: torch.Tensor, lift: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        with aten.eager_mode(), aten.without_function_modes():
            copy = lender.clone()
        borrower = lift(copy)
        self._loans.add(borrower, lender)
        self._habits.has_complex_numbers |= copy.dtype.is_complex
        return borrower

    def _resize(self, function: object, args: Sequence[Any]) -> torch.Tensor:
        """The exporter cannot take the operator itself."""
        tensor = args[0]
        contents = resized_copy(function, args)
        tensor.data = contents
        self._follow_new_data(tensor, contents)
        return tensor

    def _follow_new_data(self, tensor: torch.Tensor, data: torch.Tensor) -> None:
        """torch.export would go on reading the old value."""
        self._run.signs.note_write()
        node = private_torch.node_of(self.graph.tracer, data)
        if node is not None:
            private_torch.trace_as(self.graph.tracer, tensor, data)

    def _is_the_models_to_copy(self, tensor: torch.Tensor) -> bool:
        return self.is_watching and private_torch.is_stand_in(tensor)

    def _format(self, original: Callable[..., str], number: object, spec: str) -> str:
        """A symbolic number takes no precision, and a check's message must not hide the check."""
        if self.is_watching:
            return original(number, "")
        return original(number, spec)

    def note(self, condition: ExportedCondition | SettledComparison) -> None:
        self.answers.note(condition)

    def ask(self, truth: torch.SymBool) -> bool:
        return self.answers.ask(truth)

    def _guard(self, original: Callable[..., Any], number: Any, *place: Any) -> Any:
        """torch needs the value of a symbolic number."""
        tell_torch = functools.partial(original, number, *place)
        if not self._depth:
            return tell_torch()
        flag = self.answers.for_a_flag(number)
        return self.numbers.value_of(number, tell_torch) if flag is None else flag

    def assume_for(self, program: torch.export.ExportedProgram) -> None:
        """Tell the run what the captured program takes for granted."""
        if self._run.is_trial or not self.axes:
            return
        if self._run.is_example:
            self._habits.note_a_capture()
        record = Record(program)
        fixed = record.fixed_sizes(self.numbers.fixed_at)
        mispredicted = record.mispredictions(self._read_symbols)
        for each in (*fixed, *self.numbers.assumed_by_torch, *mispredicted, *record.findings_in_bodies()):
            if record.is_open(each.expression):
                formula = SizeFormula(each.expression, self.axes, self.formulas)
                message = each.where, each.cause, each.way_out
                details = each.is_in_the_translation, each.keeps_a_one, each.questions_before
                self._run.assume(Assumption(formula, *message, *details))


def _is_called_by_the_user() -> bool:
    return is_the_users(calling_frame().f_code.co_filename)


def _has_a_users_chunk() -> bool:
    in_force = formulas.current()
    return in_force is not None and in_force.is_the_users(torch.ops.aten.chunk.default)


def _swap_stand_ins(original: Callable[..., None], t1: torch.Tensor, t2: torch.Tensor) -> None:
    """A layer that `forward` makes and moves with `to` swaps its weights, which torch refuses for those of a graph."""
    try:
        original(t1, t2)
    except RuntimeError:
        if not private_torch.is_stand_in(t1) or not private_torch.is_stand_in(t2):
            raise
        first = t1.detach()
        t1.data = t2.detach()
        t2.data = first


def _stored_tensors(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    """While the model is captured, these are stand-ins."""
    return {**dict(model.named_parameters()), **dict(model.named_buffers())}


def _by_node(tracer: torch.fx.Tracer, pairs: Iterable[tuple[object, object]]) -> dict[torch.fx.Node, object]:
    """From pairs of a stand-in and what it stands for."""
    nodes = ((private_torch.node_of(tracer, stand_in), real) for stand_in, real in pairs)
    return {node: real for node, real in nodes if node is not None}

"""The mode that sees each torch call of a model while it is traced."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, cast

import torch

from onnxscript_ops._interface import (
    CUTTERS,
    DATA,
    GIVE_ELEMENTS,
    MAY_FAIL,
    RESIZES,
    TRUTHS,
    Assumption,
    Export,
    Run,
    as_a_number,
    aten,
    calls,
    chunks,
    failure_in_a_formula,
    indices,
    is_the_users,
    is_the_users_function,
    raise_if_it_fails,
    resize,
    resized_copy,
    running_statistics,
    sized_calls,
    structure,
    users_formulas,
    without_generator,
    written_tensors,
)

from .. import private_torch
from . import callers, devices, layouts, loose_weights, packed, pieces, plain_sizes, ranks, size_conditions
from .conditions import TracedCondition
from .fallbacks import Fallbacks
from .functions import ReplacedFunctions
from .loans import TracedLoans, takes_an_array
from .loops.roller import TracedRoller
from .losses import Losses
from .numbers import Number, as_argument, replace_numbers
from .open_trace import OpenTrace
from .python_numbers import PythonNumbers
from .traced_sizes import (
    SizedCalls,
    TorchCall,
    is_computed_from,
    is_number,
    is_size,
    numbers_in,
    with_numbers_for_elements,
)
from .unseen_writes import UnseenWrites
from .writes import Writes, is_stored

_COUNTING = ("add", "sub", "neg", "__add__", "__radd__", "__sub__", "__rsub__", "__neg__")
_MAKE_A_FLAG = ("eq", "ne", "lt", "le", "gt", "ge", "and", "or")
_POWERS = ("pow", "__pow__", "__rpow__")
_GRADIENTS = (torch.autograd.grad, torch.autograd.backward, torch.Tensor.backward)


class Watcher(torch.overrides.TorchFunctionMode):
    trace: OpenTrace
    losses: Losses
    sized_calls: SizedCalls

    def __init__(self, run: Run, export: Export, fallbacks: Fallbacks, has_dynamic_axes: bool) -> None:
        super().__init__()
        settings = export.settings
        self._generators = export.generators
        self._run = run
        self._fallbacks = fallbacks
        self._arguments: list[torch.Tensor] = []  # the model's
        self.widest_float = settings.widest_float
        self.is_open = False  # while the model runs
        self.has_dynamic_axes = has_dynamic_axes
        self.failed_at = "the model"  # the place of the last call that has raised
        self.reads: contextlib.AbstractContextManager[object] | None = None  # see `reads_mode`
        self.wrappers: dict[str, Callable[[Callable[[], Any]], Any]] = {}  # of the functions with these names
        self.functions = ReplacedFunctions()
        self._last_call: tuple[str, Sequence[Any], Mapping[str, Any]] = "", (), {}
        self.conditions: dict[int, torch.Value] = {}
        self._may_branch_on_ranks = settings.runtime is None
        self._squeezes: dict[int, tuple[torch.Tensor, calls.Arguments]] = {}  # by the id of their result, with that
        self.writes = Writes(run, fallbacks, self.changes)
        self.unseen_writes = UnseenWrites(export)
        self.loans = TracedLoans(self, run)
        self.numbers = PythonNumbers(self, run, fallbacks)
        self.loops = TracedRoller(self, run, fallbacks, export)

    def open(self, trace: OpenTrace, arguments: object, has_float64: bool) -> None:
        self._arguments = [each.item for each in structure.tensors_in(arguments)]
        self.trace = trace
        self.losses = Losses(trace.graph)
        self.sized_calls = SizedCalls(self.losses, has_float64, self.widest_float)
        self._fallbacks.flags.start_a_run()
        self.is_open = True

    def close(self) -> None:
        self.is_open = False

    @property
    def is_tracing(self) -> bool:
        return self.is_open and bool(private_torch.graph_being_traced())

    def unseen(self) -> contextlib.AbstractContextManager[Any]:
        """Operators pick other kernels under a dispatch mode, so that one is on only between the model's calls."""
        return private_torch.without_dispatch_mode(self.reads)

    @contextlib.contextmanager
    def unwatched(self) -> Iterator[None]:
        """For calls of our own, which are still traced."""
        was_open = self.is_open
        self.is_open = False
        try:
            with self.unseen():
                yield
        finally:
            self.is_open = was_open

    @contextlib.contextmanager
    def watching_again(self) -> Iterator[None]:
        """For a formula, which runs inside a call that is being watched."""
        with contextlib.ExitStack() as undo:
            for mode in (self.reads, self):
                if mode is not None and not private_torch.is_mode_on(mode):
                    undo.enter_context(mode)
            yield

    def spelled_call(self, operator: str) -> tuple[Sequence[Any], Mapping[str, Any]] | None:
        """The arguments of the call being watched, if its function has the name of this operator."""
        name, args, kwargs = self._last_call
        if name.partition(".")[0] == operator.partition("::")[2]:
            return (args, kwargs)
        return None

    def new_tensor(self, original: Callable[..., torch.Tensor], cls: type, *args: Any, **kwargs: Any) -> torch.Tensor:
        """`torch.Tensor(n, 3)`, which older versions cannot make under a dispatch mode."""
        sizes: Sequence[Any] = ()
        if len(args) > 1:
            sizes = args
        elif args and isinstance(args[0], torch.Size):
            sizes = args[0]
        if cls is torch.Tensor and numbers_in(sizes):
            return torch.empty(sizes, **kwargs)
        with self.unseen():
            return original(cls, *args, **kwargs)

    def __torch_function__(
        self, func: Callable[..., object], types: object, args: tuple = (), kwargs: dict | None = None
    ) -> object:
        kwargs = kwargs or {}
        with self.unseen():
            if self.is_tracing:
                return self.unseen_writes.around(func, args, kwargs, lambda: self._prepared_call(func, args, kwargs))
            result = func(*args, **kwargs)
            if self.is_open:
                self.unseen_writes.after_a_use((*args, *kwargs.values()))
            return result

    def outside_a_function(self, operator: Callable[..., object], args: tuple, kwargs: dict) -> object:
        """An operator that C++ code or a script calls."""
        if not self.is_open:
            return operator(*args, **kwargs)
        if self.is_tracing and self.has_dynamic_axes and operator is private_torch.read_scalar():
            self.losses.read(args[0], callers.place())
        if operator is torch.ops.aten.lift_fresh.default:  # as in `torch.from_numpy`
            self.loans.after_a_conversion(args[0])
        return self.unseen_writes.around(operator, args, kwargs, lambda: operator(*args, **kwargs))

    def _prepared_call(self, func: Callable[..., object], args: tuple, kwargs: dict) -> object:
        """Make a call, with tensors in the place of our stand-ins among its arguments."""
        self.functions.relink_results()
        self.losses.match_constructors()
        if func is torch._assert:  # whose failure is the model's own
            return func(*args, **kwargs)
        if is_the_users_function(func):
            self._run.link_builtins("dispatch")
        if self._fallbacks.has_loose_weights:
            loose_weights.enter(item for given in (*args, *kwargs.values()) for item in aten.as_list(given))
        self._run.signs.before_call(kwargs)
        if self._fallbacks.flags.unused:
            self._note_flags_among(func, (*args, *kwargs.values()))
        self.loans.before_a_use((*args, *kwargs.values()))
        kwargs = without_generator(kwargs, self._generators)
        if self._run.has_linked_arrays:
            with self.watching_again():
                from_an_array = self._run.with_linked_arrays(func, args, kwargs)
            if from_an_array is not None:
                return from_an_array
        if func in indices.TAKE_AN_INDEX:
            self.numbers.require_no_size_in(args[1])
        if func is torch.Tensor.__setitem__:
            args = tuple(indices.with_bool_masks(args))
        args = tuple(indices.with_tensors(func, args, self.changes))
        for_a_loop = self._for_a_loop(func, args, kwargs)
        if for_a_loop is not None:
            return for_a_loop
        if func is torch.Tensor.new and len(args) == 2 and type(args[1]) is Number:
            func = torch.Tensor.new_empty  # `new` would take the number's tensor for the contents
        if func is torch.nn.functional.interpolate:
            resized = self._resized_by_traced_factors(args[0], kwargs)
            if resized is not None:
                return resized
        if self.numbers.has_linked:
            args, kwargs = replace_numbers((args, kwargs), functools.partial(as_argument, arguments=args))
        if func in MAY_FAIL and self._run.may_catch_an_error():
            raise_if_it_fails(self.ask, func, args, kwargs)
        try:
            return self._around_a_call(func, args, kwargs)
        except Exception as error:
            if not failure_in_a_formula(error):  # whose own calls have been watched
                self.failed_at = callers.place_in_the_model().where
                self._run.note_failed_call()
            raise

    def _resized_by_traced_factors(self, input: torch.Tensor, options: Mapping[str, Any]) -> torch.Tensor | None:
        """The tracer takes a tensor for a factor of `interpolate` only to recompute it, and does that in float32."""
        options = dict(options)
        given = aten.as_list(options.pop("scale_factor"))
        is_recomputed = options["recompute_scale_factor"]
        if is_recomputed and not any(map(self.numbers.is_a_python_float, given)):
            return None
        factors: list[Any] = [self.numbers.as_a_wide_tensor(each) for each in given]
        traced = numbers_in(factors)
        changes = any(map(self.changes, traced))
        if not traced or (is_recomputed and not changes):
            return None
        # The exporter has made an input of such a number. Its failure leads to a call with a constant in that place.
        passed = set(map(private_torch.value_of, numbers_in(self._arguments)))
        if not changes and any(is_computed_from(each, passed) for each in traced):
            return None
        with self.watching_again():
            if changes:
                return resize.by_changing_factors(input, factors, **options)
            constants = list(map(float, factors)) if len(factors) > 1 else float(factors[0])
            return torch.nn.functional.interpolate(input, scale_factor=constants, **options)

    def _note_flags_among(self, func: Callable[..., object], arguments: Sequence[object]) -> None:
        for number in numbers_in(arguments):
            if func is torch.Tensor.__bool__:
                self._fallbacks.flags.note_a_question(number, callers.caller())
            else:
                self._fallbacks.flags.note_an_operand(number)

    def _around_a_call(self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, object]) -> object:
        name = getattr(func, "__name__", "")
        wrapper = self.wrappers.get(name.partition(".")[0])
        if wrapper is None:
            return self._call(func, args, kwargs)
        return wrapper(lambda: self._call(func, args, kwargs))

    def _for_a_loop(self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, object]) -> object:
        if func not in CUTTERS:
            return self.loops.in_place_of(func, args, kwargs)
        with self.watching_again():  # for the arithmetic on its count
            return self.loops.in_place_of(func, args, kwargs)

    def _call(self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, object]) -> object:
        """Most calls only compute. Some hand Python a truth, a number or a rank."""
        name = getattr(func, "__name__", "")
        if name == "_pad_packed_sequence":
            args = packed.without_the_default_length(args)
        self._last_call = name, args, kwargs
        if args and id(args[0]) in self._squeezes and ranks.reads_the_rank(func, args, kwargs):
            self._ask_about_the_rank(args[0])
        if func in _GRADIENTS:
            self.loops.before_a_gradient()
            # Autograd saves sizes as plain numbers: the gradient of `x.mean()` has the example's 1 / n.
            self._assume_the_examples_sizes("a gradient uses a size that changes with the input")
            func = devices.in_this_thread(func)
        if layouts.is_read_as_a_constant(func, args, kwargs):
            self._assume_the_examples_sizes("Python reads a memory layout that changes with the input")
        if self._run.is_past_a_switch and (func in TRUTHS or name in GIVE_ELEMENTS):
            self._note_constants_among(args)
        if func in TRUTHS:
            return TRUTHS[func](self.ask, *args, **kwargs)
        truth_to_number = as_a_number(func, args)
        if truth_to_number is not None:
            return truth_to_number(self.ask(args[0]))
        is_about_data = getattr(func, "__self__", None) is torch.Tensor.data
        if is_about_data and name == "__get__":
            return self.writes.get_data(args[0])
        if is_about_data and name == "__set__":
            self.writes.set_data(*args)
            return None
        replaced = self._in_place_of(func, args, kwargs)
        if replaced is not None:
            return replaced
        if name == "__len__" and args[0].dim():
            return self.numbers.length(args[0])
        if name == "stride" and is_the_users(callers.caller().f_code.co_filename):
            return self.numbers.strides(*args, *kwargs.values())
        if name in ("tolist", "numpy") and args[0].dim():
            return self.numbers.elements(func, args[0], kwargs)
        if devices.is_for_another_library(func, args):
            return self.numbers.lend(func, args[0])
        if name in GIVE_ELEMENTS:
            return self.numbers.convert(func, self.numbers.as_in_python(args[0]), args[1:], kwargs)
        call = TorchCall(func, callers.as_the_caller(func), args, kwargs, callers.place_in_the_model)
        if func is torch.Tensor.__setitem__ and isinstance(args[2], torch.Tensor):
            with self.writes.assigning(self.trace, args[2]):
                return self._compute(call)
        result = self._compute(call)
        if plain_sizes.reads_sizes(func):
            return self.numbers.sizes_for_the_model(cast(torch.Size, result))
        if name.strip("_") in _MAKE_A_FLAG and self._must_be_a_bool(result):
            return self.ask(result)
        return result

    def _must_be_a_bool(self, result: object) -> bool:
        if not is_number(result) or result.dtype != torch.bool:
            return False
        frame = callers.caller()
        if not is_the_users(frame.f_code.co_filename):
            return False
        return self.numbers.is_made_of_sizes(result) and self._fallbacks.flags.must_be_a_bool(result, frame)

    def _note_constants_among(self, args: Sequence[object]) -> None:
        tensors = aten.tensors_among(args)
        if any(map(self.changes, tensors)):
            return
        for value in map(private_torch.traced_value, tensors):
            with private_torch.not_tracing():
                self._run.note_a_constant(self.trace.lineage.recipe(value))

    def _in_place_of(self, func: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, object]) -> object:
        """The result of a call that the tracer would get wrong, by other calls. None for all the rest."""
        name = getattr(func, "__name__", "")
        arithmetic = plain_sizes.assigned_arithmetic(name)
        if arithmetic and self.numbers.is_a_size(args[0]):
            with self.watching_again():
                return arithmetic(*args)
        if name in _COUNTING and not kwargs and self._are_truths_about_sizes(args):
            with self.watching_again():
                return func(*(each.long() if isinstance(each, torch.Tensor) else each for each in args))
        if name in _POWERS and not kwargs and self._is_a_fraction(*(args[::-1] if name == "__rpow__" else args)):
            with self.watching_again():
                return func(*(each * 1.0 for each in args))
        if func is torch.numel:  # which the tracer takes for a constant, unlike the method
            return self._call(torch.Tensor.numel, [*args, *kwargs.values()], {})
        if name == "__repr__" and self.numbers.is_a_size(args[0]):
            return repr(self.numbers.size_to_spell(args[0]))
        if name == "__format__" and self.numbers.is_a_size(args[0]):
            return format(self.numbers.size_to_spell(args[0]), args[1])
        out = kwargs.get("out")
        if isinstance(out, torch.Tensor):
            others = {key: each for key, each in kwargs.items() if key != "out"}
            self.writes.into_out(out, cast(torch.Tensor, self._call(func, args, others)))
            self.loans.after_a_call([out])
            return out
        scale = kwargs.get("scale")
        if name == "scaled_dot_product_attention" and is_number(scale) and self.changes(scale):
            with self.watching_again():
                return sized_calls.scaled_attention(**(calls.bind(func, args, kwargs) or {}))
        if func in RESIZES and len(args) > 1:
            return self.writes.resize(args[0], resized_copy(func, args))
        if name == "__deepcopy__" and self.changes(args[0]):
            return args[0].detach().clone()
        return None

    def _is_a_fraction(self, base: object, exponent: object) -> bool:
        """Whether this is a negative power of Python's whole numbers, as in `2 ** -n`. That of tensors is 0."""
        is_whole = isinstance(base, int) or self.numbers.is_a_size(base)
        return is_whole and self.numbers.is_a_size(exponent) and self.ask(cast(torch.Tensor, exponent) < 0)

    def _are_truths_about_sizes(self, operands: Sequence[object]) -> bool:
        """Or sizes beside those. Python counts with them, as in `(height > 8) + (width > 8)`."""
        tensors = [each for each in operands if isinstance(each, torch.Tensor)]
        has_a_truth = any(each.dtype == torch.bool for each in tensors)
        return has_a_truth and all(is_size(each) and self.trace.sources(each) for each in tensors)

    def _compute(self, call: TorchCall) -> object:
        """Make one of the model's calls, and note its writes, and any rank or count of pieces that can vary."""
        written = written_tensors(call.name, call.args, call.kwargs)
        for target in written:
            self.writes.before(target)
        call = with_numbers_for_elements(call)
        if call.name == "chunk" and self.has_dynamic_axes and not _has_a_users_chunk():
            cut_up = chunks.after_questions(calls.bind(call.called, call.args, call.kwargs), self._run, self.ask)
            if cut_up:
                return cut_up
        result: Any = self._with_statistics_followed(call)
        if isinstance(result, torch.Tensor):
            with private_torch.not_tracing():
                self._run.note_a_tensor(result.numel() * result.element_size())
        if aten.tensors_among([result]):
            self._note_strangers_among(aten.tensors_among((*call.args, *call.kwargs.values())))
        self.loans.after_a_call(written)
        if takes_an_array((*call.args, *call.kwargs.values())):
            self.loans.after_a_conversion(result)
        if call.called in ranks.SQUEEZES and self._may_branch_on_ranks:
            arguments = call.named()
            if arguments:
                self._squeezes[id(result)] = result, arguments
        if call.name in pieces.CUTTERS:
            cut = pieces.cut_of(call.name, calls.bind(call.called, call.args, call.kwargs))
            if cut:
                return self._with_count_watched(call.name, cut, result)
        return result

    def _note_strangers_among(self, operands: Sequence[torch.Tensor]) -> None:
        for tensor in operands:
            value = private_torch.traced_value(tensor)
            if value is not None and value.node().kind() == "prim::Constant":
                with private_torch.not_tracing():
                    self._run.note_a_stranger(tensor, self._arguments)

    def _with_statistics_followed(self, call: TorchCall) -> object:
        update = running_statistics.update_by(call.called, call.args, call.kwargs)
        if update is None or any(map(is_stored, update.running)):  # the update of a buffer is state
            return self._with_sizes_linked(call)
        for each in update.running:
            self.writes.before(each)
        return update.around(lambda: self._with_sizes_linked(call))

    def _with_sizes_linked(self, call: TorchCall) -> object:
        if not numbers_in([*call.args, *call.kwargs.values()]):
            return call.run()
        self.losses.forget_type_checks(callers.place)
        return devices.with_sizes_at_hand(self.sized_calls.make, call, self._fallbacks)

    def _assume_the_examples_sizes(self, cause: str) -> None:
        """A trace at other sizes will show whether the graph holds one of them."""
        sizes = [cast(torch.Tensor, x.size(axis)) for x in self._arguments for axis in range(x.dim())]
        for size in filter(self.changes, sizes):
            with private_torch.not_tracing():
                example = int(size)
            assumption = Assumption(
                TracedCondition(self.trace, size == example, self.conditions),
                callers.place_in_the_model().where,
                cause,
                "Use dynamo=True, or make that axis static",
            )
            self._run.assume(assumption)

    def _ask_about_the_rank(self, squeezed: torch.Tensor) -> None:
        """The rank after a `squeeze` is a branch on whether each size was 1."""
        if is_the_users(callers.caller().f_code.co_filename):
            _, arguments = self._squeezes.pop(id(squeezed))
            for size in filter(self.changes, ranks.squeezed_sizes(arguments)):
                if not self.hangs_on_data(size):  # that side could not be run
                    self.loops.answer(TracedCondition(self.trace, size == 1, self.conditions))

    def _with_count_watched(self, name: str, cut: pieces.Cut, result: Sequence[torch.Tensor]) -> object:
        """`x.split(4)` gives Python a number of pieces, which the trace takes for fixed."""
        if not any(map(self.changes, cut.numbers())):
            return result
        count = cut.count()
        if self.hangs_on_data(count):
            taken = self.numbers.lose(count, name)
            with private_torch.not_tracing():
                other_count = int(taken)
            if taken is count:
                return result
            return cut.with_other_count(result, other_count)
        place = callers.place_in_the_model()
        assumption = Assumption(
            TracedCondition(self.trace, count == len(result), self.conditions),
            place.where,
            "Python gets a number of pieces that changes with the input",
            "Work on the whole tensor, or make that axis static",
            is_in_the_translation=cut.has_a_given_count,  # PyTorch's Split fails for any other count
        )
        self._run.assume(assumption)
        return result

    def ask(self, truth: object) -> bool:
        """Python wants a truth value, which the run may answer otherwise than the example."""
        if not isinstance(truth, torch.Tensor):
            return bool(truth)
        # torch's own layers compare sizes only to check them, some of them hundreds of times.
        is_torchs_check = not is_the_users(callers.caller().f_code.co_filename) and is_size(truth)
        if (
            is_torchs_check
            or private_torch.traced_value(truth) is None
            or callers.is_inside_a_function_with_a_symbolic()
        ):
            with private_torch.not_tracing():
                return bool(truth)
        may_be_spared = self.loops.is_in_a_body or (self._run.is_example and is_size(truth))
        if may_be_spared and callers.may_be_in("max", "min") and self.changes(truth):
            self._run.link_builtins("len", "max", "min")
        return self.loops.answer(TracedCondition(self.trace, truth, self.conditions))

    def changes(self, tensor: torch.Tensor) -> bool:
        """Whether its value may be another for another input."""
        raw = private_torch.traced_value(tensor)
        with private_torch.not_tracing():
            if raw is None or size_conditions.is_plainly_static(self.trace, raw):
                return False
            sources = self.trace.lineage.sources(raw)
            return DATA in sources or not all(size_conditions.is_static(self.trace, size) for size in sources)

    def hangs_on_data(self, tensor: torch.Tensor) -> bool:
        """Also through a count, such as that of the elements under a mask."""
        sources = self.trace.sources(tensor)
        probe = self.trace.probe
        if DATA in sources:
            return True
        return any(probe.number_at(cast(torch.Value, size), probe.sizes) is None for size in sources)


def _has_a_users_chunk() -> bool:
    has_a_symbolic = any(map(private_torch.has_users_symbolic, ("aten::chunk", "prim::ConstantChunk")))
    return has_a_symbolic or torch.ops.aten.chunk.default in users_formulas()


@functools.cache
def reads_mode() -> Callable[[Watcher], Any]:
    """The class is made on first use, since its base differs between torch versions."""

    class Reads(aten.dispatch_mode()):  # type: ignore[misc]
        """Sees C++ code outside any torch function: an extension, or a legacy constructor that reads a size."""

        def __init__(self, watcher: Watcher) -> None:
            super().__init__()
            self._watcher = watcher

        def __torch_dispatch__(
            self, func: Callable[..., object], types: object, args: tuple = (), kwargs: dict | None = None
        ) -> object:
            with aten.without_function_modes():
                return self._watcher.outside_a_function(func, args, kwargs or {})

    return Reads

"""Tracing a formula in the place of its operator."""

from __future__ import annotations

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator, Sequence
from typing import Any, cast

import torch

from onnxscript_ops._interface import (
    TORCHSCRIPT,
    Assumption,
    Call,
    Formula,
    Overload,
    Run,
    Target,
    aliases,
    aten,
    decompositions,
    interception,
    name_of,
    our_formulas,
    overloads_named,
    shares_memory,
    users_formulas,
)

from .. import private_torch
from . import callers, operator_calls
from .conditions import TracedCondition
from .decomposed import TracedInterpreter, traced_expression
from .fallbacks import Fallbacks
from .watcher import Watcher

_NO_TRANSLATION = "stock has no translation for this call"
_FROM_TORCH = f"{_NO_TRANSLATION}, so torch's own formula is used"


class TracedFormulas:
    """`used` collects those that have run."""

    def __init__(self, watcher: Watcher, run: Run, fallbacks: Fallbacks, used: set[Formula]) -> None:
        self._watcher = watcher
        self._run = run
        self._fallbacks = fallbacks
        self._used = used
        self._users = users_formulas()
        self._ours = our_formulas(TORCHSCRIPT)
        self._open_calls: list[Call] = []  # from the outside in

    def in_force(self) -> contextlib.AbstractContextManager[None]:
        """While this lasts, the calls that may need a formula come to us first."""
        targets: set[Target] = {*self._users, *self._fallbacks.inlined.classes}
        targets.update(target for target, formula in self._ours.items() if formula.fault or self._fallbacks.wanted)
        names = {*self._fallbacks.wanted, *map(name_of, targets)}
        for name in (*self._fallbacks.wanted, *aliases.aliases_of(names)):
            targets.update(overloads_named(name), overloads_named(f"{name}_"))
        factories = set(filter(_is_a_factory, targets))
        for name in map(name_of, factories):
            self._watcher.wrappers[name.partition("::")[2]] = functools.partial(self._call_factory, factories)
        return interception.intercepting(targets - factories, self._intercepted)

    def _call_factory(self, factories: set[Target], make_call: Callable[[], Any]) -> Any:
        """A function such as `torch.zeros` wraps our result in a new tensor, which the tracer takes for a constant."""
        made = []

        def intercepted(call: Call) -> Any:
            made.append(self._intercepted(call))
            return made[-1]

        with interception.intercepting(factories, intercepted):
            result = make_call()
        # Another overload may have run, and then those calls are ones that we have made meanwhile.
        if made and isinstance(result, torch.Tensor) and shares_memory(result, made[-1]):
            private_torch.set_traced_value(result, private_torch.traced_value(made[-1]))
        return result

    def _intercepted(self, call: Call) -> Any:
        """Trace a call as its formula if it needs one, and otherwise as it is."""
        is_traced = self._watcher.is_tracing and not private_torch.is_tracer_shut_out()
        chosen = self._choose(call) if is_traced else None
        if chosen is None and is_traced and call.target in self._fallbacks.inlined.classes:
            with interception.intercepting([call.target], self._intercepted):  # one may be inside another
                return self._watcher.functions.trace(call.target, call.run)
        if chosen is None:
            is_alias = is_traced and aliases.first_name(call.name)
            if is_alias:
                return aliases.run_under_first_name(call)
            return call.run()
        if not isinstance(call.target, Overload):
            return self._watcher.functions.trace(call.target, lambda: self._apply(call, *chosen))
        with self._watcher.unwatched():
            traced_call = operator_calls.with_traced_numbers(call, self._watcher.spelled_call(call.name))
        return self._apply(traced_call, *chosen)

    def _run_operator(self, call: Call) -> Any:
        """For a call inside a decomposition, which has its traced numbers."""
        self._fallbacks.origins.setdefault(call.name, self._open_calls[0].name.removesuffix("_"))
        with interception.leaving_alone(call.target):
            chosen = self._choose(call)
            if chosen:
                return self._apply(call, *chosen)
            return operator_calls.run_linked(call)

    def _choose(self, call: Call) -> tuple[Formula | None, str] | None:
        """The formula, or None for torch's own, and the reason. None if the operator stays."""
        name = call.name.removesuffix("_")
        formula = self._formula_for(call)
        if self._is_inside_itself(call) or private_torch.has_users_symbolic(name):
            return None
        with private_torch.not_tracing(), aten.without_function_modes():
            fault = formula.find_fault(call) if formula else None
        if fault:
            return formula, fault
        is_missing_inside = bool(self._open_calls) and not private_torch.has_symbolic(name)
        if name not in self._fallbacks.wanted and not is_missing_inside:
            return None
        if formula and not formula.fault:
            return formula, _NO_TRANSLATION
        if not decompositions.can_serve(cast(Overload, call.target)):
            return None
        return (None, _FROM_TORCH)

    def _formula_for(self, call: Call) -> Formula | None:
        return self._users.get(call.target) or self._ours.get(call.target)

    def _is_inside_itself(self, call: Call) -> bool:
        """One formula may serve several overloads, and the form with `_`."""
        formula = self._formula_for(call)
        if any(each.target is call.target for each in self._open_calls):
            return True
        return formula is not None and any(self._formula_for(each) is formula for each in self._open_calls)

    def _apply(self, call: Call, formula: Formula | None, reason: str) -> Any:
        """Trace the formula, or torch's decomposition where there is none, and report that."""
        place = callers.place_in_the_model()
        where = place.where
        self._watcher.sized_calls.replaced_calls += 1
        with self._inside(call):
            if formula:
                result = self._by_formula(formula, call)
            else:
                result = self._by_decomposition(call, where)
            if result is NotImplemented:  # the operator stays, and the exporter will name it
                return operator_calls.run_linked(call)
        if not self._open_calls or call.target in self._users:
            self._run.on_fix(call.name, reason, where)
        return result

    @contextlib.contextmanager
    def _inside(self, call: Call) -> Iterator[None]:
        self._open_calls.append(call)
        try:
            yield
        finally:
            self._open_calls.pop()

    def _by_formula(self, formula: Formula, call: Call) -> Any:
        self._used.add(formula)
        with self._watcher.watching_again():
            return formula(call)

    def _by_decomposition(self, call: Call, where: str) -> Any:
        """NotImplemented if torch has no decomposition that will do."""
        pure_call = decompositions.without_the_write(call)
        try:
            with self._watcher.unseen(), private_torch.keeping_the_trace():
                result = self._trace_decomposition(pure_call, where)
        except Exception as error:
            logging.getLogger("symbolics").debug("torch's formula for %s is not used: %r", call.name, error)
            return NotImplemented
        if pure_call is call:
            return result
        return call.args[0].copy_(result)

    def _trace_decomposition(self, call: Call, where: str) -> Any:
        """Trace the decomposition's graph, and note what that assumes about sizes."""
        leaves = call.leaves()
        plain = operator_calls.with_plain_numbers(call)
        numbers = {slot: each for slot, each in _numbers_of(leaves, plain.leaves()) if self._watcher.changes(each)}
        decomposition = self._decomposition_of(plain, list(numbers))
        if decomposition is None:
            raise NotImplementedError("none holds at other sizes")
        interpreter = TracedInterpreter(decomposition.graph, self._run_operator, self._watcher.widest_float)
        result = interpreter.run(*(leaves[position] for position in decomposition.inputs))
        values = {symbol: numbers[slot] for symbol, slot in decomposition.symbols.items()}
        truths = [traced_expression(doubt.condition, values) for doubt in decomposition.doubts]
        for doubt, truth in zip(decomposition.doubts, truths):
            assumption = Assumption(
                TracedCondition(self._watcher.trace, truth, self._watcher.conditions),
                where,
                f"torch's formula for {call.name} hangs on a size that changes with the input",
                "Make that axis static, or write the operator with symbolics.register",
                is_in_the_translation=doubt.is_wrong_beyond,
            )
            self._run.assume(assumption)
        return result

    def _decomposition_of(self, call: Call, slots: list[decompositions.Slot]) -> decompositions.Decomposition | None:
        with private_torch.not_tracing(), aten.without_function_modes(), interception.suspended(), torch.no_grad():
            return self._fallbacks.decomposed.of(call, slots, self._run.is_trial)


def _is_a_factory(target: Target) -> bool:
    is_atens = isinstance(target, Overload) and target.namespace == "aten"
    return is_atens and any(each.name == "pin_memory" for each in aten.schema_of(target).arguments)


def _numbers_of(
    leaves: Sequence[object], plain_leaves: Sequence[object]
) -> Iterator[tuple[decompositions.Slot, torch.Tensor]]:
    """Each size of a call's tensors, and each of its numbers that is traced."""
    for position, (leaf, plain) in enumerate(zip(leaves, plain_leaves)):
        if isinstance(plain, torch.Tensor):
            for dim in range(plain.dim()):
                yield decompositions.Slot(position, dim), cast(torch.Tensor, plain.size(dim))
        elif isinstance(leaf, torch.Tensor):
            yield decompositions.Slot(position, None), leaf

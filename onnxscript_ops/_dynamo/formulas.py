"""Formulas on the dynamo exporter, with the package installed or a table alone.

They go in while the model is captured, so that their branches and draws count as the model's. The exporter then takes
operators apart, and they go in once more for the pieces that it has no translation for.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch

from .._core import aten
from .._core.locations import describe, frames_in, users_line
from .._core.registry import DYNAMO
from .._formulas import aliases, interception
from .._formulas.checks import checking_formulas
from .._formulas.eager import where_operators_fail
from .._formulas.formula import Call, Formula, Target, UsersFormula, has_a_dynamic_size, name_of
from .._formulas.private_torch import Kernel, Overload, prims_in_aten
from .._formulas.registry import our_formulas, users_formulas
from .._objects import structure
from . import private_torch
from .capture import leading_numbers

if TYPE_CHECKING:
    from .translator import Translator

OnFix = Callable[[str, str, str], None]  # takes the operator, the reason and the place


class _Thread(threading.local):
    formulas: ExportedFormulas | None = None


_thread = _Thread()


def current() -> ExportedFormulas | None:
    """Those of the export that this thread is in."""
    return _thread.formulas


@contextlib.contextmanager
def in_force(
    translator: Translator, registry: Any, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Iterator[None]:
    """Around one export. `model` may be an exported program."""
    if isinstance(model, torch.export.ExportedProgram):
        args, kwargs = model.example_inputs or ((), {})

    def run_eagerly() -> object:
        own_args, own_kwargs = structure.map_tensors(torch.clone, (args, kwargs))
        if isinstance(model, torch.export.ExportedProgram):
            module = model.module()
        else:
            module = model
        return module(*own_args, **own_kwargs)

    with contextlib.ExitStack() as undo:
        used = undo.enter_context(checking_formulas(model, run_eagerly))
        formulas = ExportedFormulas(translator, registry, used)
        undo.callback(setattr, _thread, "formulas", _thread.formulas)
        _thread.formulas = formulas
        # The body of a torch.cond is first run on stand-ins, for which a library's operator may have no kernel.
        undo.enter_context(where_operators_fail())
        functions = [each for each in users_formulas() if not isinstance(each, Overload)]
        undo.enter_context(interception.intercepting(functions, formulas.for_a_function))
        yield


class ExportedFormulas:
    def __init__(self, translator: Translator, registry: Any, used: set[Formula]) -> None:
        self._translator = translator
        self._registry = registry
        self._used = used
        self._formulas: dict[Target, Formula] = {**our_formulas(DYNAMO), **users_formulas()}
        self._users_overloads = [each for each in users_formulas() if isinstance(each, Overload)]
        self._users_names = set(map(name_of, self._users_overloads))
        self._open_targets: list[Target] = []
        self._left_real: set[Target] = set()  # by a user's formula that calls its own operator
        self._is_decomposing = False
        self.on_fix: OnFix = translator.report

    def for_a_function(self, call: Call) -> Any:
        reason = self._reason_for(call)
        if reason:
            return self._apply(call, reason, users_line())
        return call.run()

    def before_sizes_are_fixed(self, as_usual: Callable[[], Any], function: object, args: Any, kwargs: Any) -> Any:
        """For a call of `torch.ops` with a dynamic size, which a schema with `int` would fix at the example's."""
        targets = [each for each in self._users_overloads if function is each or function is each.overloadpacket]
        if len(targets) != 1 or len(targets[0].overloadpacket.overloads()) > 1:
            return as_usual()
        call = Call(targets[0], args, kwargs)
        reason = None
        if has_a_dynamic_size(call.leaves()):
            reason = self._reason_for(call)
        if reason is None:
            return as_usual()
        with private_torch.capturing_calls_again():
            return self._apply(call, reason, users_line())

    def while_capturing(self, record: Callable[[], Any], mode: Any, call: Call) -> Any:
        """`record` adds the real operator to the graph. torch has switched its modes off for that."""
        if self._is_decomposing:
            return record()
        if aliases.first_name(call.name) in self._users_names and call.target not in self._open_targets:
            with mode, self._inside(call.target):
                return aliases.run_under_first_name(call)
        if leading_numbers.needs_a_tensor(call) and not self.is_the_users(call.target):
            self.on_fix(call.name, "stock expects a tensor for the first operand", users_line())
            with mode:
                return leading_numbers.call_with_a_tensor(call)
        reason = self._reason_for(call)
        if reason is None:
            return record()
        with mode, private_torch.capturing_calls_again():
            return self._apply(call, reason, users_line())

    @contextlib.contextmanager
    def decomposing(self) -> Iterator[None]:
        self._is_decomposing = True
        try:
            yield
        finally:
            self._is_decomposing = False

    def add_to(self, table: dict[Overload, Kernel]) -> None:
        """To the exporter's table of decompositions."""
        for prim, in_aten in prims_in_aten().items():
            if prim not in table and not self._registry.is_registered(prim):
                table[prim] = functools.partial(self._prim_in_aten, prim, in_aten)
        # The exporter promotes dtypes only for first names. Its `multiply` of whole numbers by 0.5 gives zeros.
        for alias, operator in aliases.first_operators().items():
            if self._registry.is_registered(alias) and not self.is_the_users(alias):
                table.setdefault(alias, operator)
        for target in self._formulas.keys() - self._left_real:
            if isinstance(target, Overload) and not aten.schema_of(target).is_mutable:
                table[target] = functools.partial(self._while_decomposing, target, table.get(target))

    def _prim_in_aten(self, prim: Overload, in_aten: Kernel, /, *args: Any, **kwargs: Any) -> Any:
        """The aten form may be translated, or may lead back here."""
        if prim in self._open_targets:
            return NotImplemented
        with self._inside(prim):
            return in_aten(*args, **kwargs)

    def _while_decomposing(self, target: Overload, otherwise: Kernel | None, /, *args: Any, **kwargs: Any) -> Any:
        """The decomposition of an operator that has a formula: that if it is needed, and `otherwise` if not."""
        call = Call(target, args, kwargs)
        reason = self._reason_for(call)
        if reason:
            where = describe("", frames_in(private_torch.stack_of_the_node_being_decomposed()))
            return self._apply(call, reason, where)
        if not otherwise:
            return NotImplemented
        return otherwise(*args, **kwargs)

    def _reason_for(self, call: Call) -> str | None:
        """None if the operator stays."""
        formula = self._formulas.get(call.target)
        if formula is None:
            return None
        if any(self._formulas.get(each) is formula for each in self._open_targets):
            if isinstance(formula, UsersFormula):
                self._left_real.add(call.target)
            return None
        if not isinstance(call.target, Overload):
            return formula.find_fault(call)
        entry = private_torch.entry_for(self._registry, call.target)
        if self._has_a_users_translation(call.target):
            return None
        is_missing = entry is None and not formula.fault and not aten.schema_of(call.target).is_mutable
        fault = formula.find_fault(call)
        if not fault and is_missing:
            return "stock has no translation"
        return fault or None

    def is_the_users(self, target: Target) -> bool:
        """Whether they have given a formula or a translation for it."""
        return target in self._users_overloads or self._has_a_users_translation(target)

    def _has_a_users_translation(self, target: Target) -> bool:
        entry = private_torch.entry_for(self._registry, target)
        return private_torch.is_custom(self._registry, target) and not self._translator.has_made(entry)

    def _apply(self, call: Call, reason: str, where: str) -> Any:
        formula = self._formulas[call.target]
        self._used.add(formula)
        self.on_fix(call.name, reason, where)
        with self._inside(call.target):
            return formula(call)

    @contextlib.contextmanager
    def _inside(self, target: Target) -> Iterator[None]:
        self._open_targets.append(target)
        try:
            yield
        finally:
            self._open_targets.pop()

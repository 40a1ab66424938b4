"""The variables that outlive a call of a helper: globals, and the attributes of classes and modules."""

from __future__ import annotations

import contextlib
import gc
import inspect
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FrameType, ModuleType

import numpy as np

from onnxscript_ops._interface import CONTAINERS, PLAIN, is_the_models, variables_of

_DATA = (*CONTAINERS, *PLAIN, tuple, np.ndarray)  # of a class or a module, whose functions each run may hook anew
_Namespace = Mapping[str, object]


class SharedVariables:
    """Those that the model's functions have named so far in one run."""

    def __init__(self) -> None:
        self._called: set[CodeType] = set()
        self._globals: dict[str, tuple[_Namespace, str]] = {}
        self._attributes: dict[str, tuple[_Namespace, str]] = {}

    @contextlib.contextmanager
    def collecting(self) -> Iterator[None]:
        with contextlib.ExitStack() as undo:
            if gc.isenabled():  # it calls functions that are not the model's, such as a profiler's that count
                gc.disable()
                undo.callback(gc.enable)
            undo.callback(sys.settrace, sys.gettrace())
            sys.settrace(self._on_a_call)
            yield

    def now(self) -> dict[str, object]:
        attributes = _values_of(self._attributes)
        data = {label: value for label, value in attributes.items() if issubclass(type(value), _DATA)}
        return {**_values_of(self._globals), **data}

    def _on_a_call(self, frame: FrameType, event: str, argument: object) -> None:
        code = frame.f_code
        if code in self._called:
            return
        self._called.add(code)
        if not is_the_models(code.co_filename):
            return
        owners = [owner for value in variables_of(frame).values() for owner in _owners_of_attributes(value)]
        for name in code.co_names:
            self._globals[f"{code.co_filename} {name}"] = frame.f_globals, name
            for owner in owners:
                self._attributes[f"{owner!r} {name}"] = vars(owner), name


def _owners_of_attributes(value: object) -> list[type | ModuleType]:
    if type(value) is ModuleType:
        return [value]
    if inspect.isclass(value):
        return list(value.__mro__)
    return list(type(value).__mro__)


def _values_of(variables: Mapping[str, tuple[_Namespace, str]]) -> dict[str, object]:
    return {label: namespace[name] for label, (namespace, name) in variables.items() if name in namespace}

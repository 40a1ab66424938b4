"""The writes that go around PyTorch, so that no trace holds them: by NumPy, `apply_`, or a kernel that gets an address.

We see one by its effect: a tensor has changed between two torch calls. Looking at every tensor would cost too much, so
two kinds are watched. Python has handed out the memory of an *opened* one. A *blank* one is all zeros so far, as the
result is that a C++ extension allocates, or is given, before its kernel runs.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, cast

import torch

from onnxscript_ops._interface import Export, aten, describe_tensor, is_the_users, shares_memory

from .. import private_torch
from ..graph import facts
from . import callers, devices

_OPENERS = ("numpy", "__array__", "__dlpack__", "apply_", "map_", "map2_")
_UNFILLED = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided"}
_MAY_GIVE_ZEROS = {"zeros", "zeros_like", "new_zeros", "zero_", "fill_", "full", "full_like", "new_full", *_UNFILLED}
_VIEWS = ("view", "view_as")  # autograd takes one of an argument that a Function returns, before the tracer knows


class _Opened(NamedTuple):
    tensor: torch.Tensor
    contents: str  # as the trace knows them
    where: str


class UnseenWrites:
    def __init__(self, export: Export) -> None:
        self._export = export
        self._opened: list[_Opened] = []
        self._blanks: dict[aten.Memory, str] = {}  # each with the place where it was made

    def around(
        self, function: object, args: Sequence[object], kwargs: Mapping[str, object], call: Callable[[], object]
    ) -> object:
        """Make a call of a torch function or an operator, and look at its watched tensors before and after."""
        name = getattr(function, "__name__", "").partition(".")[0]
        if name in _VIEWS:
            return call()
        if _hands_out_memory(name) or devices.is_for_another_library(function, args):
            self._open(cast(torch.Tensor, args[0]))
            return call()
        arguments = (*args, *kwargs.values())
        self.before_a_use(arguments)
        result = call()
        self.after_a_use(arguments)
        self._note_result(name, arguments, result)
        return result

    def before_a_use(self, arguments: Iterable[object]) -> None:
        if not self._opened and not self._blanks:
            return
        tensors = aten.tensors_among(arguments)
        for place in self._places_of(tensors):
            tensor, contents, where = self._opened[place]
            if _contents_of(tensor) != contents and not _will_show_any_write(tensor):
                self._refuse(where)
        for memory, tensor in self._blanks_among(tensors):
            if not _is_zero(tensor) and not _will_show_any_write(tensor):
                self._refuse(self._blanks[memory])

    def after_a_use(self, arguments: Iterable[object]) -> None:
        """That may have been a write which the trace has recorded."""
        if not self._opened and not self._blanks:
            return
        tensors = aten.tensors_among(arguments)
        for place in self._places_of(tensors):
            opened = self._opened[place]
            self._opened[place] = opened._replace(contents=_contents_of(opened.tensor))
        for memory, tensor in self._blanks_among(tensors):
            if not _is_zero(tensor):
                self._blanks.pop(memory, None)

    def _open(self, tensor: torch.Tensor) -> None:
        if not _will_show_any_write(tensor) and not self._is_inside_a_translated_function():
            self._opened.append(_Opened(tensor, _contents_of(tensor), callers.place_in_a_forward().where))

    def _note_result(self, function: str, arguments: Iterable[object], result: object) -> None:
        """A blank comes from a factory, or is a copy of another."""
        if not isinstance(result, torch.Tensor):
            return
        is_made_of_a_blank = bool(self._blanks) and bool(self._blanks_among(aten.tensors_among(arguments)))
        if function not in _MAY_GIVE_ZEROS and not is_made_of_a_blank:
            return
        memory = aten.memory_of(result)
        if memory is None or memory in self._blanks or self._is_inside_a_translated_function():
            return
        if function in _UNFILLED:  # or it may still hold what the kernel has written in an earlier call
            _clear(result)
        if private_torch.fills_its_memory(result) and _is_zero(result):
            self._blanks[memory] = callers.place_in_a_forward().where

    def _refuse(self, where: str) -> None:
        if not self._is_inside_a_translated_function():
            self._export.refuse_if_strict(
                "The model cannot be exported: it writes to a tensor through NumPy or a Python function, or in a "
                f"kernel of its own (see {where}), which a trace does not record, and then uses it. Write to it with "
                "PyTorch, or call the kernel in a torch.autograd.Function and give that a formula with "
                "symbolics.register."
            )

    def _is_inside_a_translated_function(self) -> bool:
        """The file gets another translation of such an autograd.Function than what its `forward` does."""
        functions = callers.functions_at_work()
        translates_all = not self._export.is_standard_onnx or private_torch.has_users_symbolic("prim::PythonOp")
        return any(translates_all or hasattr(each, "symbolic") for each in functions)

    def _places_of(self, tensors: list[torch.Tensor]) -> list[int]:
        """Among the opened tensors, of those that share memory with one of these."""
        sharing = (any(shares_memory(opened.tensor, each) for each in tensors) for opened in self._opened)
        return [place for place, does in enumerate(sharing) if does]

    def _blanks_among(self, tensors: list[torch.Tensor]) -> list[tuple[aten.Memory, torch.Tensor]]:
        memories = map(aten.memory_of, tensors)
        return [(memory, tensor) for memory, tensor in zip(memories, tensors) if memory and memory in self._blanks]


def _hands_out_memory(function: str) -> bool:
    if function == "data_ptr":  # which torch's own layers only compare
        return is_the_users(callers.caller().f_code.co_filename)
    return function in _OPENERS


def _will_show_any_write(tensor: torch.Tensor) -> bool:
    """A constant is read from its memory when the file is written, and a Function's `symbolic` makes its results."""
    if private_torch.graph_being_traced() is None:  # inside an operator
        return False
    value = private_torch.traced_value(tensor)
    if value is None:
        return True
    maker = facts.maker_of(value)
    return maker.kind() == "prim::Constant" or private_torch.has_its_own_symbolic(maker)


def _contents_of(tensor: torch.Tensor) -> str:
    with private_torch.not_tracing():
        return describe_tensor(tensor)


def _is_zero(tensor: torch.Tensor) -> bool:
    with private_torch.not_tracing(), contextlib.suppress(RuntimeError):  # a few dtypes have no `any`
        return not tensor.detach().any()
    return False


def _clear(tensor: torch.Tensor) -> None:
    with private_torch.not_tracing():
        tensor.data.zero_()  # which, through `data`, counts as no write

"""The writes that the tracer loses or gets wrong: to a constant, through `.data` or `out=`, and by resizing."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import torch

from onnxscript_ops._interface import Run

from .. import private_torch
from ..graph import facts, indexed_writes
from .fallbacks import Fallbacks, TraceAgain
from .open_trace import OpenTrace


class Writes:
    """`changes` tells whether a tensor's value may be another for another input."""

    def __init__(self, run: Run, fallbacks: Fallbacks, changes: Callable[[torch.Tensor], bool]) -> None:
        self._run = run
        self._fallbacks = fallbacks
        self._written_weights: set[torch.Value] = set()
        self._changes = changes
        self._data_reads: list[tuple[torch.Tensor, torch.Value]] = []  # of stored tensors, each with its `detach`

    def before(self, tensor: torch.Tensor) -> None:
        keep_the_constant_behind(tensor)
        self._note_a_written_weight(tensor)
        with private_torch.not_tracing():
            self._run.before_write(tensor)

    def _note_a_written_weight(self, tensor: torch.Tensor) -> None:
        """A file has a weight's last values. A model that binarizes it, uses it and puts it back needs the others."""
        if self._fallbacks.follows_weights:
            return
        source = _input_behind(tensor)
        if source is None:
            return
        if source in self._written_weights and not self._changes(tensor):
            self._fallbacks.follows_weights = True
            raise TraceAgain
        self._written_weights.add(source)

    @contextlib.contextmanager
    def assigning(self, trace: OpenTrace, values: torch.Tensor) -> Iterator[None]:
        """Around `x[index] = values`."""
        earlier_views = _views_of(values)
        yield
        for view in _views_of(values) - earlier_views:
            with private_torch.not_tracing():
                indexed_writes.unfreeze(trace.graph, view, trace.probe)

    def get_data(self, tensor: torch.Tensor) -> torch.Tensor:
        """The tracer would take it for a constant, whatever is written to it."""
        data = tensor.detach()
        if self._is_a_fixed_weight(tensor):
            self._data_reads.append((tensor, private_torch.value_of(data)))
        return data

    def set_data(self, tensor: torch.Tensor, data: torch.Tensor) -> None:
        """The tracer would go on reading the old value."""
        is_stored_with_the_model = self._is_a_fixed_weight(tensor) and not self._changes(data)
        self.before(tensor)
        tensor.data = data
        if not is_stored_with_the_model:
            private_torch.set_traced_value(tensor, private_torch.traced_value(data))

    def _is_a_fixed_weight(self, tensor: torch.Tensor) -> bool:
        """The file gets the values that it has after the trace."""
        if self._fallbacks.follows_weights:
            return False
        raw = private_torch.traced_value(tensor)
        return raw is not None and raw.node().kind() == "prim::Param" and not self._changes(tensor)

    def resize(self, tensor: torch.Tensor, contents: torch.Tensor) -> torch.Tensor:
        """The tracer would take a tensor that is resized for a constant from then on."""
        self.set_data(tensor, contents)
        private_torch.set_traced_value(tensor, private_torch.traced_value(contents))
        return tensor

    def into_out(self, out: torch.Tensor, result: torch.Tensor) -> None:
        """The exporter takes no `out=`."""
        with private_torch.not_tracing():
            is_resized = out.shape != result.shape
        if is_resized:
            self.resize(out, result.to(out.dtype))
        else:
            self.before(out)
            out.copy_(result)

    def fix_constants(self, graph: torch.Graph) -> None:
        """`weight.data` is a constant, as the tracer would have it, unless the input has been written to it."""
        for tensor, detached in self._data_reads:
            if not self._changes(tensor):
                with private_torch.not_tracing():
                    private_torch.replace_by_constant(graph, detached, tensor.detach())
        for node in filter(is_a_tensor_constant, facts.all_nodes(graph)):
            if node.t("value").requires_grad:  # which the exporter rejects
                give_its_own_copy(node)


def _views_of(tensor: torch.Tensor) -> set[torch.Node]:
    value = private_torch.traced_value(tensor)
    if value is None:
        return set()
    return {use.user for use in value.uses() if use.user.kind() == "aten::view"}


def keep_the_constant_behind(tensor: torch.Tensor) -> None:
    """A constant shares its memory with the tensor that it stands for.

    After `loss = torch.tensor(0.0)` and `loss += term`, it would hold the example's sum, and the file would add to it.
    """
    value = private_torch.traced_value(tensor)
    if value is None:
        return
    node = value.node()
    while _passes_on_its_memory(node):
        node = node.inputsAt(0).node()
    if is_a_tensor_constant(node):
        give_its_own_copy(node)


def is_stored(tensor: torch.Tensor) -> bool:
    """Whether it has the memory of a weight or an argument."""
    return _input_behind(tensor) is not None


def _input_behind(tensor: torch.Tensor) -> torch.Value | None:
    """The graph's input, which may be a weight, whose memory this tensor has."""
    value = private_torch.traced_value(tensor)
    while value is not None and value.node().kind() != "prim::Param":
        node = value.node()
        is_a_write = node.kind().startswith("aten::") and node.kind().endswith("_")
        if not is_a_write and not _passes_on_its_memory(node):
            return None
        value = node.inputsAt(0)
    return value


def _passes_on_its_memory(node: torch.Node) -> bool:
    """An earlier write has seen to the constant already."""
    if node.kind() == "prim::ListUnpack":
        return True
    is_a_write = node.kind().endswith("_")
    return node.kind().startswith("aten::") and not is_a_write and private_torch.returns_a_view(node)


def is_a_tensor_constant(node: torch.Node) -> bool:
    return node.kind() == "prim::Constant" and node.hasAttribute("value") and node.kindOf("value") == "t"


def give_its_own_copy(constant: torch.Node) -> None:
    with private_torch.not_tracing():
        constant.t_("value", constant.t("value").detach().clone())

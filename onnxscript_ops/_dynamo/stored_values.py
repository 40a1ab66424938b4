"""Computing a number that torch.export takes for data, where it follows from the model's stored tensors alone."""

from __future__ import annotations

import itertools
from typing import Any

import torch

from .._core import aten
from . import private_torch, programs


class _NotStored(Exception):
    pass


class StoredValues:
    def __init__(self, model: Any) -> None:
        self._model = model
        self._real = self._state()

    def _state(self) -> dict[str, torch.Tensor]:
        """While the model is captured, these are stand-ins."""
        if not isinstance(self._model, torch.nn.Module):
            return {}
        return dict(itertools.chain(self._model.named_parameters(), self._model.named_buffers()))

    def value_of(self, number: Any) -> Any:
        """The value of a symbolic number's expression, or None if that hangs on an input, a draw or a write."""
        expression, tracer = private_torch.expression_of(number), private_torch.current_tracer()
        if tracer is None:
            return None
        reads: dict[Any, torch.fx.Node] = {}
        for node in tracer.graph.nodes:
            if programs.name_of(node) in ("aten::item", "aten::_local_scalar_dense"):
                reads.setdefault(private_torch.symbol_of(node.meta.get("val")), node)
        stand_ins = {id(each): self._real.get(name) for name, each in self._state().items()}
        known = {node: stand_ins.get(id(fake)) for fake, node in private_torch.placeholders_of(tracer)}
        try:
            with aten.eager_mode(), private_torch.without_function_modes(), torch.no_grad():
                values = {each: _computed(reads.get(each), tracer, known) for each in expression.free_symbols}
        except _NotStored:
            return None
        return expression.subs({symbol: each + 0 for symbol, each in values.items()})


def _computed(node: Any, tracer: Any, known: dict[Any, Any]) -> Any:
    needed, pending = set(), [node]
    while pending:
        if (each := pending.pop()) is None or _is_written(each):
            raise _NotStored
        if each not in needed:
            needed.add(each)
            pending += each.all_input_nodes
    for each in (own for own in tracer.graph.nodes if own in needed and known.get(own) is None):
        if each.op == "get_attr":
            known[each] = private_torch.real_constant(tracer, each)
        elif each.op == "call_function" and not _is_unrepeatable(each):
            args, kwargs = torch.fx.map_arg((each.args, each.kwargs), known.__getitem__)
            known[each] = each.target(*args, **kwargs)
        if known.get(each) is None:
            raise _NotStored
    return known[node]


def _is_unrepeatable(node: torch.fx.Node) -> bool:
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) or "empty" in programs.name_of(node)


def _is_written(node: torch.fx.Node) -> bool:
    """Directly, or through a view."""
    for user in node.users:
        schema = aten.schema_of(user.target) if programs.is_operator(user) else None
        if schema and schema.is_mutable and programs.name_of(user) != "aten::detach_":
            if node is user.args[0] or node in user.kwargs.values():
                return True
        elif (schema is None or (schema.returns and schema.returns[0].alias_info)) and _is_written(user):
            return True
    return False

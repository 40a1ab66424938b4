"""Writing the new graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from onnxscript_ops._interface import Facts

from ... import private_torch
from ...graph import facts
from .values import UNSET, CannotEvaluate, Container, Instance, Symbol

_NUMBER_TYPES = {bool: torch.BoolType, int: torch.IntType, float: torch.FloatType, str: torch.StringType}


class Writer:
    def __init__(self) -> None:
        self.graph: Any = torch.Graph()
        self.place: Any = None  # the source node whose module and line new nodes get

    def add(self, kind: str, inputs: Sequence[Any], *types: Any) -> Any:
        node = self.graph.insertNode(self.graph.create(kind, [self.raw(each) for each in inputs], len(types)))
        if self.place is not None:
            node.copyMetadata(self.place)
        for raw, type_ in zip(facts.outputs_of(node), types):
            raw.setType(type_)
        return node

    def copy(self, node: Any, inputs: Sequence[Any]) -> list[Any]:
        raws = dict(zip(facts.inputs_of(node), map(self.raw, inputs)))
        return facts.outputs_of(self.graph.insertNode(self.graph.createClone(node, raws.get)))

    def raw(self, value: Any, type_: Any = None) -> Any:
        """`type_` is needed only for a value that is never read."""
        if isinstance(value, Symbol):
            return value.raw
        if isinstance(value, Instance) or (value is UNSET and type_ is None):
            raise CannotEvaluate("an object is needed at run time")
        if value is UNSET:
            return self.add("prim::Uninitialized", [], type_).output()
        if isinstance(value, tuple):
            return self.add("prim::TupleConstruct", value, type_of(value)).output()
        if isinstance(value, dict):
            return self.add(
                "prim::DictConstruct", [each for pair in value.items() for each in pair], type_of(value)
            ).output()
        if isinstance(value, list):
            return self.add("prim::ListConstruct", value, type_of(value)).output()
        return self.graph.insertConstant(value)


def type_of(value: Any) -> Any:
    if isinstance(value, Symbol):
        return private_torch.tensor_type(None, None) if facts.is_tensor(value.raw) else value.raw.type()
    if isinstance(value, Container):
        return value.type
    if isinstance(value, tuple):
        return torch.TupleType([type_of(each) for each in value])
    if value is not None and type(value) not in _NUMBER_TYPES:
        raise CannotEvaluate(f"a {type(value).__name__} is chosen at run time")
    return private_torch.none_type() if value is None else _NUMBER_TYPES[type(value)].get()  # type: ignore[attr-defined]


def described(symbol: Symbol) -> Symbol:
    """Tell the exporter what is known about a tensor. A tensor for an Optional one is no longer optional."""
    if isinstance(symbol.example, torch.Tensor) and facts.is_tensor(symbol.raw):
        if symbol.has_fixed_rank and symbol.shape is None:
            symbol.shape = (None,) * symbol.example.dim()
        facts.write(symbol.raw, Facts(symbol.example.dtype, symbol.shape))
    return symbol

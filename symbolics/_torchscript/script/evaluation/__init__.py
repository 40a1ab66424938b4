"""Partial evaluation of a scripted model, for the programs that the exporter cannot take as they are.

Whatever is fixed at export is worked out: lists, dicts, objects, ranks, dtypes, and the branches and loops that hang
on those. What hangs on the elements or the dynamic sizes of an input is written to a new graph.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from onnxscript_ops._interface import keeping_the_random_state

from ... import private_torch
from .evaluator import Evaluator
from .values import CannotEvaluate, KeepInGraph, Raised

__all__ = ["CannotEvaluate", "Evaluated", "evaluate", "flattened"]


@dataclass(frozen=True)
class Evaluated:
    graph: Any
    weights: list[torch.Tensor]  # the graph's last inputs
    left_out: list[str]  # where each branch is that only raises


def evaluate(
    model: Any, args: Sequence[Any], given: int, names: Sequence[str], dynamic: Mapping[str, Any]
) -> Evaluated:
    """The caller has passed the first `given` of `args`. Each tensor in them becomes an input, as in a trace."""
    source, kept = private_torch.inlined_graph(model), set[Any]()
    while True:
        evaluator = Evaluator(kept, names, dynamic)
        try:
            with keeping_the_random_state(), torch.jit.optimized_execution(False):
                results = evaluator.run(source, model, args, given)
        except KeepInGraph as request:
            if request.node is None or request.node in kept:
                raise CannotEvaluate("a container changes in a way that is known only at run time") from None
            kept.add(request.node)
        except Raised:
            raise CannotEvaluate("the model raises on its example") from None
        else:
            for each in flattened(results):
                evaluator.writer.graph.registerOutput(evaluator.writer.raw(each))
            return Evaluated(evaluator.writer.graph, evaluator.weights, evaluator.left_out)


def flattened(result: Any) -> list[Any]:
    """The outputs of the file: as in a trace, containers give their values in order, and None gives nothing."""
    if isinstance(result, (list, tuple, dict)):
        return [leaf for each in (result.values() if isinstance(result, dict) else result) for leaf in flattened(each)]
    return [] if result is None or isinstance(result, str) else [result]

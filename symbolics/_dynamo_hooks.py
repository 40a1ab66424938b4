"""Everything that is hooked into the dynamo exporter."""

from __future__ import annotations

import functools
import importlib
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch

from onnxscript_ops import _capture
from onnxscript_ops import _private_torch as private_torch
from onnxscript_ops._export import Settings
from onnxscript_ops._patching import Patches

from ._failure import explain
from ._locations import describe
from ._report import Fix

_FRAMES = re.compile(r'File "(.+?)", line (\d+)')


@dataclass
class _Attempt:
    """One call of the exporter."""

    translator: Any
    ours: set[Any]  # the overloads that the user's table leaves to us
    opset: int
    failed: tuple[str, str] | None = None
    untranslated: list[str] = field(default_factory=list)


class DynamoHooks:
    def __init__(self, settings: Callable[[], Settings], on_fix: Callable[[Fix], None]) -> None:
        self._settings, self._on_fix = settings, on_fix
        self._thread = threading.local()

    def apply(self, patches: Patches) -> None:
        with patches.optional("generator=None and tensor_split on dynamic sizes, on the dynamo exporter"):
            patches.on_undo(_capture.kernel_repairs.hold())

        def wrap() -> None:
            for (module, name), wrapper, covers in (
                (private_torch.DYNAMO_ENTRY, self._export, "the dynamo exporter; pass translation_table() to it"),
                (private_torch.DYNAMO_DECOMPOSITIONS, self._decompositions, "keeping stock's graph for some pools"),
                (private_torch.DYNAMO_TRANSLATION, self._translate, "the note on a failed dynamo export"),
            ):
                with patches.optional(covers):
                    patches.wrap(importlib.import_module(module), name, wrapper)

        # The exporter imports onnxscript, which a TorchScript export should not wait for.
        with patches.optional("the dynamo exporter"):
            patches.after_import(private_torch.DYNAMO_ENTRY[0], wrap)

    def _export(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        from onnxscript_ops._dynamo import Translator

        translator = Translator(self._settings(), self._record)
        theirs = kwargs.get("custom_translation_table") or {}
        # An entry may be keyed by an operator's packet, which stands for its default overload.
        taken = {*theirs, *(getattr(key, "default", key) for key in theirs)}
        ours = {overload: entry for overload, entry in translator.table().items() if overload not in taken}
        opset = kwargs.get("opset_version") or private_torch.DYNAMO_BASE_OPSET
        self._thread.attempt = attempt = _Attempt(translator, set(ours), opset)
        release = _capture.size_repairs.hold()
        try:
            return original(*args, **{**kwargs, "custom_translation_table": {**ours, **theirs}})
        except Exception as error:
            explain(error, attempt.failed, attempt.untranslated, other_exporter="dynamo=False")
            raise
        finally:
            self._thread.attempt = None
            release()

    def _record(self, operator: str, reason: str, node: torch.fx.Node) -> None:
        self._on_fix(Fix(operator, reason, _where(node)))

    def _decompositions(self, original: Callable[..., Any], translated: set[Any]) -> Any:
        """A table entry stops an operator's decomposition. Let it go ahead wherever it is right."""
        attempt = getattr(self._thread, "attempt", None)
        if attempt is None:
            return original(translated)
        decomposed = {each for each in attempt.ours if not private_torch.stock_translation(each, attempt.opset)}
        table = original(set(translated) - decomposed)
        for overload in decomposed & set(table):
            table[overload] = functools.partial(_decompose_if_right, attempt, overload, table[overload])
        return table

    def _translate(self, original: Callable[..., Any], program: Any, **kwargs: Any) -> Any:
        try:
            return original(program, **kwargs)
        except Exception as error:
            if attempt := getattr(self._thread, "attempt", None):
                graphs = (
                    each.graph for each in program.graph_module.modules() if isinstance(each, torch.fx.GraphModule)
                )
                calls = [node for graph in graphs for node in graph.nodes if node.op == "call_function"]
                missing = [node for node in calls if not kwargs["registry"].is_registered(node.target)]
                attempt.untranslated = [_name(node) for node in missing if "::" in _name(node)]
                culprit = next((node for node in calls if node.format_node() in str(error)), None)
                attempt.failed = (_name(culprit), _where(culprit)) if culprit else None
            raise


def _decompose_if_right(attempt: _Attempt, overload: Any, decompose: Any, *args: Any, **kwargs: Any) -> Any:
    if attempt.translator.needs_fix(overload, attempt.opset, args, kwargs):
        return NotImplemented
    return decompose(*args, **kwargs)


def _name(node: torch.fx.Node) -> str:
    is_operator = hasattr(node.target, "overloadpacket")
    return private_torch.schema_of(node.target).name if is_operator else str(node.target)


def _where(node: torch.fx.Node) -> str:
    modules = list(node.meta.get("nn_module_stack", {}).values())
    return describe(modules[-1][0] if modules else "", reversed(_FRAMES.findall(node.meta.get("stack_trace") or "")))

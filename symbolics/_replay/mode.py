"""Sending each of eager PyTorch's draws to its lowering."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch

from onnxscript_ops._interface import (
    Operator,
    RandomState,
    UnsupportedError,
    aten,
    sampler,
)

from .builder import EagerBuilder
from .numbering import Numbering


def sampling_mode(numbering: Numbering) -> contextlib.AbstractContextManager[object]:
    return _mode_class()(numbering)


@functools.cache
def _mode_class() -> Callable[[Numbering], contextlib.AbstractContextManager[object]]:
    """torch's base class is slow to import."""

    class Replay(aten.dispatch_mode()):  # type: ignore[misc]
        supports_higher_order_operators = True

        def __init__(self, numbering: Numbering) -> None:
            super().__init__()
            self._numbering = numbering

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True  # torch.cond compiles itself, and then runs its branch under this mode

        def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            kwargs = kwargs or {}
            if not hasattr(func, "overloadpacket"):
                return func(*(self._under_this_mode(each) for each in args), **kwargs)
            schema = aten.schema_of(func)
            operator = sampler(schema.name, schema.overload_name.removesuffix("out").removesuffix("_"))
            if operator and operator.is_drawing(given := aten.named_arguments(func, args, kwargs)):
                return _sample(operator, schema, given, self._numbering)
            if torch.Tag.nondeterministic_seeded in func.tags:
                return _without_drawing(func, args, kwargs)
            return func(*args, **kwargs)

        def _under_this_mode(self, given: Any) -> Any:
            """The branches and bodies of torch.cond and torch.while_loop."""

            def body(*args: Any) -> Any:
                with self:
                    return given(*args)

            return body if callable(given) else given

    return Replay


def _sample(operator: Operator, schema: Any, given: dict[str, Any], numbering: Numbering) -> Any:
    """Run a sampling operator's lowering eagerly, and hand back its results as the operator would."""
    b = EagerBuilder(schema.name, len(schema.returns), numbering)
    tensors = [each for each in given.values() if isinstance(each, torch.Tensor)]
    device = given.get("device")
    if not device and tensors:
        device = tensors[0].device
    arguments = {name: b.wrap(each.cpu()) if isinstance(each, torch.Tensor) else each for name, each in given.items()}
    if "out" in given:
        arguments["dtype"] = given["out"].dtype
    elif not isinstance(given.get("dtype"), torch.dtype):  # the schema's default is a bare code
        arguments["dtype"] = None
    made = operator.lower(b, {**arguments, "generator": None})
    results = [each.raw.to(device).contiguous() for each in aten.as_list(made)]
    if "noise" in given and schema.is_mutable:  # rrelu keeps its slopes for the backward pass
        given["noise"].copy_(results[1])
    if "out" in given:
        return given["out"].resize_(results[0].shape).copy_(results[0])
    if schema.name.endswith("_"):
        return tensors[0].copy_(results[0])
    if len(schema.returns) == 1:
        return results[0]
    return tuple(results)


def _without_drawing(func: Any, args: Any, kwargs: Any) -> Any:
    """Many operators can draw and mostly do not, such as attention and recurrent layers."""
    before = RandomState()
    result = func(*args, **kwargs)
    if before.has_moved():
        before.restore()
        raise UnsupportedError(
            f"{aten.schema_of(func).name} cannot be replayed: it draws inside a kernel of its own. Run the model on "
            "the CPU, outside torch.inference_mode, or turn that draw off."
        )
    return result

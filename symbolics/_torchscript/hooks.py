"""The hooks at the two ends of the TorchScript exporter: where it is called, and where it has made a file.

In every hook, `original` is torch's own function.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch

from onnxscript_ops._interface import (
    Export,
    Exported,
    Host,
    Patches,
    SparseFallback,
    around_an_export,
    as_given_or_unwrapped,
    aten,
    sparing_older_objects,
    sparing_the_gpu,
    without_compiling,
)

from . import attempts, joined, modes, private_torch
from .attempt import Attempt, Current, HasBranches
from .capture_hooks import CaptureHooks
from .conversion_hooks import ConversionHooks
from .trace.sparse import TracedSparse
from .trace.ways import UsersCall
from .weights import LightFile

_LARGEST_READ = 1024  # elements of a weight
_COSTLY_TO_COPY = 2**24  # bytes of a file

Given = Mapping[str, Any]  # the arguments of the exporter, by name


class TorchScriptHooks:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._current = Current(host)
        self._capture = CaptureHooks(self._current)
        self._can_finish = False

    def apply(self, patches: Patches) -> None:
        conversion = ConversionHooks(self._current, self._capture)
        self._can_finish = (
            patches.hook(private_torch.EXPORT, around_an_export(self._host)(self._export))
            and patches.hook(private_torch.SERIALIZE, self._serialize)
            and (not private_torch.ADDS_FUNCTIONS or patches.hook(private_torch.ADD_FUNCTIONS, self._add_functions))
        )
        self._capture.apply(patches)
        conversion.apply(patches)
        self._can_finish &= conversion.can_mark_draws

    # The call

    def _export(self, original: Callable[..., object], *args: object, **kwargs: object) -> object:
        """Around a whole export."""
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        with without_compiling(), sparing_the_gpu():
            return as_given_or_unwrapped(
                lambda own: self._export_one(original, {**given, "model": own}), given["model"]
            )

    def _export_one(self, original: Callable[..., object], given: Given) -> object:
        """Make attempts until one succeeds, and tell the host of the file."""
        model = given["model"]
        training_layers = modes.layers_left_training(model)

        def new() -> Attempt:
            return self._new_attempt(given, training_layers)

        def run(attempt: Attempt, **changed: object) -> object:
            try:
                return self._run(original, {**given, **changed}, attempt)
            except HasBranches as found:
                paths = found.paths
            return joined.export(paths, attempt, given, run)

        # torch 1.13 crashes on a copy of a graph that is made after a failed export.
        if private_torch.is_script(model) and self._capture.can_evaluate and aten.torch_version() >= (2, 0):
            # The target runtimes lack the sequences that the exporter makes of lists.
            results = attempts.export_script(run, new, evaluates_first=self._host.settings().runtime is not None)
        elif UsersCall.can_be_made(model):
            call = UsersCall(given)
            export = functools.partial(attempts.export_trace, run, new, call)
            sparse = SparseFallback(model, call.args, call.kwargs, self._host)
            results = sparse.as_given_or_as_entries(export, TracedSparse())
        else:
            results = attempts.export_trace(run, new, None)
        training = modes.mode_during_the_export(model, given.get("training"))
        self._host.on_export(Exported(model, _example(given), {}, given["f"], given.get("input_names"), training))
        return results

    def _new_attempt(self, given: Given, training_layers: list[torch.nn.Module]) -> Attempt:
        is_standard = given.get("operator_export_type") in (None, torch.onnx.OperatorExportTypes.ONNX)
        positional = list(_example(given))
        if positional and isinstance(positional[-1], dict):  # which holds the keywords
            positional.pop()
        return Attempt(
            self._host,
            Export(self._host.settings(), self._can_finish, is_standard),
            input_names=given.get("input_names") or (),
            dynamic_axes=given.get("dynamic_axes") or {},
            positional_count=len(positional),
            training_layers=training_layers,
        )

    def _run(self, original: Callable[..., object], given: Given, attempt: Attempt) -> object:
        """Call the exporter once."""
        with contextlib.ExitStack() as undo:
            undo.callback(modes.keep_training, attempt.training_layers)
            undo.callback(attempt.muting.close)
            undo.callback(setattr, self._current, "attempt", self._current.attempt)
            self._current.attempt = attempt
            undo.enter_context(sparing_older_objects())
            call = attempt.call
            if call is not None:
                undo.enter_context(call.unpacked())
                given = {
                    **given,
                    "args": call.inputs,
                    "input_names": call.input_names,
                    "output_names": call.output_names,
                }
            return original(**given)

    # The file

    def _serialize(
        self,
        original: Callable[..., tuple],
        graph: torch.Graph,
        weights: Mapping[str, torch.Tensor],
        *args: object,
        **kwargs: object,
    ) -> tuple:
        """`original` gives the file first, and then what the exporter needs to write it."""
        attempt = self._current.attempt
        if attempt and attempt.path:
            # A path's weights stay out of its file, and go to the join as they are.
            path = attempt.path
            path.weights = weights
            path.named_places = {each.debugName(): path.input_places.get(each.unique(), -1) for each in graph.inputs()}
            return original(graph, {}, *args, **kwargs)
        file, *others = original(graph, weights, *args, **kwargs)
        has_external_data = others[1]
        if attempt and len(file) > _COSTLY_TO_COPY and not has_external_data:
            large = {name: each for name, each in weights.items() if each.numel() > _LARGEST_READ}
            small = {name: each for name, each in weights.items() if name not in large}
            light = original(graph, small, *args, **kwargs)[0]
            attempt.light_file = LightFile(light, large, private_torch.lists_weights(args))
        if not private_torch.ADDS_FUNCTIONS:  # so this is the exporter's last step
            file = self._finished(file, add_functions=bytes)
        return file, *others

    def _add_functions(self, original: Callable[..., bytes], file: bytes, *args: object, **kwargs: object) -> bytes:
        return self._finished(file, lambda own: original(own, *args, **kwargs))

    def _finished(self, file: bytes, add_functions: Callable[[bytes], bytes]) -> bytes:
        """Run Finish, on the light twin of a large file. A file that needs nothing stays the same bytes."""
        import onnx

        attempt = self._current.attempt
        if attempt is None or attempt.path or not attempt.export.will_finish:
            return add_functions(file)
        light = attempt.light_file
        bare = light.file if light else file
        completed = bare
        proto = onnx.load_from_string(bare)
        if any(each.domain for each in proto.opset_import):  # otherwise there is no function to add
            completed = add_functions(bare)
            proto = onnx.load_from_string(completed)
        if light:
            light.add_stubs(proto)
        finished = attempt.finish(proto, attempt.export)
        if finished is not None:
            proto = finished
        elif completed == bare:
            return file
        if light:
            return light.whole(proto)
        return proto.SerializeToString()


def _example(given: Given) -> tuple[object, ...]:
    args = given["args"]
    if isinstance(args, (tuple, list)):
        return tuple(args)
    return (args,)

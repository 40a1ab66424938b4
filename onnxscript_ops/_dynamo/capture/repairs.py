"""Repairs to torch.export's capture, which no translation can make because they come before it."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from ..._core.aten import torch_version
from ..._core.locations import our_files
from ..._core.patching import Patches, SharedPatches
from ..._formulas import sized_operators
from ..._formulas.formula import Call
from .. import (
    formulas,
    optimizer_repairs,
    private_torch,
    program_repairs,
    program_state,
    size_arithmetic,
    size_guards,
    window_writes,
)
from . import sized_calls, speed
from .assumptions import Record

if TYPE_CHECKING:
    from ..translator import Translator

_GUARDS = "symbolics_guards"  # what adds them, from when a program is decomposed until it is translated


@SharedPatches
def kernel_repairs(patches: Patches) -> None:
    patches.on_undo(private_torch.register_meta_kernels(_META_KERNELS))
    patches.on_undo(private_torch.replace_traced_kernel(torch.ops.aten.tensor_split.sections, _tensor_split))
    for packet in (torch.ops.aten.random, torch.ops.aten.random_):
        patches.on_undo(private_torch.respell_overload(packet, "from", "from_"))


@SharedPatches
def export_repairs(patches: Patches) -> None:
    """Apart from the others, because these import torch.export, which a TorchScript export should not wait for."""
    private_torch.complete_the_interpreter(patches)
    speed.remember_sympys_answers(patches)
    speed.remember_source_lines(patches)
    patches.hook(private_torch.CAPTURED_CALL, _captured_call)
    patches.hook(private_torch.COMPILED_CALL, _compiled_call)
    patches.hook(private_torch.SKIPPED_FILES, _skip_our_files)
    for hook in private_torch.GUARDS:
        patches.hook(hook, private_torch.noting_the_asker)
        patches.hook(hook, private_torch.without_shortcuts_for_empty_tensors)
    if hasattr(private_torch.GUESS_CONTIGUITY.owner(), private_torch.GUESS_CONTIGUITY.name):
        patches.hook(private_torch.GUESS_CONTIGUITY, private_torch.without_guessing_a_size)
    if torch_version() < (2, 15) and hasattr(private_torch.REBUILD_SIZE.owner(), private_torch.REBUILD_SIZE.name):
        patches.hook(private_torch.REBUILD_SIZE, private_torch.two_terms_at_a_time)
    with patches.optional("a model whose __repr__ fails"):
        patches.put(private_torch.STRATEGIES(), "repr", _repr_for_progress)
    patches.hook(private_torch.BUILD, _build)
    patches.hook(private_torch.RECORD_CALL, _record_call)
    patches.hook(private_torch.DECOMPOSITIONS, _decompositions)
    patches.hook(private_torch.PREPARE, _prepare)
    if private_torch.finds_overloads_by_running():
        patches.hook(private_torch.FIND_OVERLOAD, _overlook_devices)
    patches.hook(private_torch.TRANSLATION, _translate)
    optimizer_repairs.apply(patches)
    patches.hook(private_torch.REWRITE, speed.skip_rules_for_other_operators)


def _repr_for_progress(model: object) -> str:
    """A model whose `__repr__` fails can still be exported."""
    try:
        return repr(model)
    except Exception:
        return type(model).__name__


def _our_translator(registry: Any) -> Translator | None:
    entry = private_torch.entry_for(registry, sized_operators.operator("unfold").default)
    return getattr(entry, "translator", None)


def _build(original: Callable[..., Any], model: Any, args: Any = (), kwargs: Any = None, **options: Any) -> Any:
    registry = options.get("registry")
    translator = _our_translator(registry) if registry else None
    if translator is None:
        return original(model, args, kwargs, **options)
    with formulas.in_force(translator, registry, model, args, kwargs or {}):
        return original(model, args, kwargs, **options)


def _record_call(
    original: Callable[..., Any], mode: Any, overload: Any, pre_dispatch: bool, args: Any, kwargs: Any
) -> Any:
    record = functools.partial(original, mode, overload, pre_dispatch, args, kwargs)
    in_force = formulas.current()
    if in_force:
        return in_force.while_capturing(record, mode, Call(overload, args, kwargs))
    return record()


def _decompositions(original: Callable[..., Any], translated: set[Any]) -> Any:
    table = original(translated)
    in_force = formulas.current()
    if in_force:
        in_force.add_to(table)
    return table


def _prepare(original: Callable[..., Any], program: Any, **kwargs: Any) -> Any:
    """Around the exporter's decomposition of a program: our checks and repairs, if it uses our table."""
    translator = _our_translator(kwargs["registry"])
    if translator is None:
        return original(program, **kwargs)
    private_torch.register_for_complex_arguments(kwargs["registry"], translator.table_for_complex_arguments())
    export = translator.export()
    if export.number_at_risk and Record(program).pins_a_number():
        raise RuntimeError(f"The strict capture has lost the number in {export.number_at_risk}")
    window_writes.refuse_lost_writes(program, export)
    program_repairs.refuse_float64(program, export)
    program_repairs.spell_out_hidden_casts(program)
    if export.is_watched:
        program_repairs.spell_out_inferred_ones(program)
        findings = []
    else:
        findings = size_guards.announced_findings(program, export)
    in_force = formulas.current()
    decomposing = in_force.decomposing() if in_force else contextlib.nullcontext()
    with decomposing:
        prepared = original(program, **kwargs)
    if not export.is_watched:
        program_state.refuse_state(prepared, export)
    program_repairs.follow_final_casts(prepared)
    program_repairs.drop_unused_negations(prepared)
    size_arithmetic.spell_out_strides(prepared.graph)
    if export.settings.widest_float == torch.float64:
        for module in prepared.graph_module.modules():
            size_arithmetic.compute_in_float64(module.graph)
    if findings:
        prepared.graph_module.meta[_GUARDS] = functools.partial(size_guards.add_guards, findings, program, export)
    return prepared


def _overlook_devices(original: Callable[..., Any], mode: object, function: Any, *args: Any, **kwargs: Any) -> Any:
    """Type promotion takes the first operator that it sees for the overload, though autocast asks for a device."""
    result = original(mode, function, *args, **kwargs)
    if function is torch.ops.prim.device.default:
        private_torch.forget_the_last_operator(mode)
    return result


def _translate(original: Callable[..., Any], program: Any, **kwargs: Any) -> Any:
    translated = original(program, **kwargs)
    if _our_translator(kwargs["registry"]):
        program_repairs.keep_float64_numbers(translated.model)
    add_guards = program.graph_module.meta.pop(_GUARDS, None)
    if add_guards:
        add_guards(translated.model)
    return translated


@functools.cache
def _skip_our_files(original: Callable[[], set[str]]) -> frozenset[str]:
    """torch names the innermost frame of any other file as the cause of an assumption."""
    return our_files() | original()


def _captured_call(
    original: Callable[..., Any], mode: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    # Nearly all calls are torch.export's own reads of one tensor's properties.
    if torch.compiler.is_dynamo_compiling() or (len(args) == 1 and not kwargs and isinstance(args[0], torch.Tensor)):
        return original(mode, function, types, args, kwargs)
    return sized_calls.reroute(lambda: original(mode, function, types, args, kwargs), function, args, kwargs or {})


def _compiled_call(original: Callable[..., Any], tracer: Any, node: Any, args: Any, kwargs: Any, module: Any) -> Any:
    sized_calls.reroute_node(node, args, kwargs)
    return original(tracer, node, args, kwargs, module)


def _empty(size: Sequence[int], dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    return torch.empty(size, dtype=dtype, device="meta")


def _integers(*bounds_and_size: Any, dtype: torch.dtype | None = None, **_: Any) -> torch.Tensor:
    return _empty(bounds_and_size[-1], dtype or torch.int64)


def _filled_like(fill: Callable[..., torch.Tensor], x: torch.Tensor, *bounds: Any, **options: Any) -> torch.Tensor:
    blank = torch.empty_like(x, **options)
    if blank.is_meta:
        return blank
    return fill(blank, *bounds)


def _quantized_and_mask(x: torch.Tensor, *_: object) -> tuple[torch.Tensor, torch.Tensor]:
    return torch.empty_like(x), torch.empty_like(x, dtype=torch.bool)


_META_KERNELS: dict[str, Callable[..., object]] = {
    # Passing `generator=`, even as None, picks these overloads, which cannot take symbolic sizes.
    "randn.generator": _empty,
    "rand.generator": _empty,
    "normal.float_float": lambda mean, std, size, **options: _empty(size, **options),
    "randint.generator": _integers,
    "randint.low_generator": _integers,
    "randperm.generator": lambda n, **options: _integers([n], **options),
    # These would fix a bound that comes from a size.
    **dict.fromkeys(("randint_like", "randint_like.low_dtype"), functools.partial(_filled_like, torch.Tensor.random_)),
    # These have no Meta kernel at all.
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams": _quantized_and_mask,
    "fake_quantize_per_tensor_affine_cachemask": _quantized_and_mask,
    "fake_quantize_per_channel_affine_cachemask": _quantized_and_mask,
    "binomial": lambda count, prob, generator=None: torch.empty_like(count + prob),
    **dict.fromkeys(("_sample_dirichlet", "_standard_gamma", "poisson"), lambda x, generator=None: torch.empty_like(x)),
}
if torch_version() < (2, 9):  # which crashes on these for 16-bit tensors of symbolic size
    _META_KERNELS["randn_like"] = functools.partial(_filled_like, torch.Tensor.normal_)
    _META_KERNELS["normal_functional"] = lambda x, *_, **__: torch.empty_like(x)


def _tensor_split(original: Callable[..., Any], x: torch.Tensor, sections: Any, dim: int = 0) -> Any:
    """PyTorch's version branches on the remainder, and so keeps the example's for every size."""
    sections = int(sections)  # which the file guards, if it comes from a size
    if sections < 1 or x.dim() == 0 or isinstance(x.shape[dim], int):
        return original(x, sections, dim)
    # Slices, unlike the pieces of a split, may be written to.
    lengths = [(x.shape[dim] + sections - 1 - i) // sections for i in range(sections)]
    return [x.narrow(dim, sum(lengths[:i]), length) for i, length in enumerate(lengths)]

"""Whether two results agree, up to rounding."""

from __future__ import annotations

import torch

from . import private_torch

# Of an element, or of a typical one where it is smaller. The tanh form of GELU is beyond float32's.
_TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-4, torch.float16: 1e-2, torch.bfloat16: 4e-2}


def difference(got: object, wanted: object, by_value: bool = True) -> str:
    """In words, or "" if there is none."""
    got_leaves = _without_none(got)
    wanted_leaves = _without_none(wanted)
    got_form = _form_of(got_leaves)
    wanted_form = _form_of(wanted_leaves)
    if got_form != wanted_form:
        return f"it gives {got_form}, and the operator gives {wanted_form}"
    if by_value:
        for one, other in zip(got_leaves, wanted_leaves):
            wrong = _wrong_elements(one, other)
            if wrong.any():
                return f"it gives {one[wrong][0].item():.6g} where the operator gives {other[wrong][0].item():.6g}"
    return ""


def _without_none(results: object) -> list[torch.Tensor]:
    leaves = private_torch.leaves(results)
    return [torch.as_tensor(each).detach() for each in leaves if isinstance(each, (torch.Tensor, int, float))]


def _form_of(tensors: list[torch.Tensor]) -> str:
    forms = [f"{str(each.dtype).removeprefix('torch.')}{list(each.shape)}" for each in tensors]
    return ", ".join(forms) or "nothing"


def _wrong_elements(got: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """A mask of the elements that differ by more than rounding."""
    dtype = wanted.real.dtype if wanted.is_complex() else wanted.dtype
    tolerance = _TOLERANCES.get(dtype)
    if tolerance is None:
        return got != wanted
    wide = torch.promote_types(wanted.dtype, torch.float32)
    got = got.to(wide)
    wanted = wanted.to(wide)
    sizes = wanted.abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    typical = sizes.median().item() if sizes.numel() else 0.0
    least = torch.finfo(wide).eps if typical == 0 else 0.0
    rounding_near_zero = max(tolerance * typical, least)
    return ~torch.isclose(got, wanted, rtol=tolerance, atol=rounding_near_zero, equal_nan=True)

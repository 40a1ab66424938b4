"""The functions of `torch.fft`, and `stft`, by one transform. They take the arguments of their originals."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from .._formulas.sized_operators import DFT, operator
from .pair import Pair, as_pair


def fft(input: Pair | Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Pair:
    if n is None:
        z = as_pair(input)
    else:
        z = as_pair(input).each(lambda part: _with_length(part, dim, n))
    result = operator(DFT)(torch.stack([z.real, z.imag], -1), dim % z.real.dim())
    spectrum = Pair(result.select(-1, 0), result.select(-1, 1))
    if norm in (None, "backward"):
        return spectrum
    divisor = _length(z.real, dim) ** {"ortho": 0.5, "forward": 1}[norm]
    return spectrum.each(lambda part: part / divisor)


def ifft(input: Pair | Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Pair:
    mirrored = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}[norm]
    return fft(as_pair(input).conjugate(), n, dim, mirrored).conjugate()


def rfft(input: Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Pair:
    return fft(input, n, dim, norm).each(lambda part: part.narrow(dim, 0, part.size(dim) // 2 + 1))


def irfft(input: Pair | Tensor, n: int | None = None, dim: int = -1, norm: str | None = None) -> Tensor:
    """The upper half of the spectrum is the conjugate of the lower, mirrored."""
    z = as_pair(input)
    if n is None:
        n = 2 * (z.real.size(dim) - 1)
    places = torch.arange(n, device=z.real.device)
    sources = torch.minimum(places, n - places)
    whole = z.each(lambda part: _with_length(part, dim, n // 2 + 1).index_select(dim, sources))
    is_upper = (places != sources).reshape(-1, *[1] * (z.real.dim() - 1 - dim % z.real.dim()))
    return ifft(Pair(whole.real, torch.where(is_upper, -whole.imag, whole.imag)), None, dim, norm).real


def _along_axes(
    last: Callable[..., Pair | Tensor],
    others: Callable[..., Pair],
    usual_axes: Sequence[int] | None,
    input: Pair | Tensor,
    s: Sequence[int] | None = None,
    dim: Sequence[int] | int | None = None,
    norm: str | None = None,
) -> Pair | Tensor:
    """A transform over several axes: `last` along the last of them, and `others` along the rest."""
    axes: Sequence[int]
    if isinstance(dim, int):
        axes = [dim]
    else:
        axes = dim or usual_axes or range(-len(s or as_pair(input).real.shape), 0)
    lengths = [None if isinstance(each, int) and each == -1 else each for each in s or [-1] * len(axes)]
    steps = list(zip([*[others] * (len(axes) - 1), last], lengths, axes))
    if last is rfft:  # which needs a real input
        steps.reverse()
    for transform, length, axis in steps:
        input = transform(input, length, axis, norm)
    return input


def stft(
    input: Pair | Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Pair | Tensor:
    if isinstance(input, Pair) or isinstance(window, Pair) or align_to_window:
        raise NotImplementedError
    width = win_length or n_fft
    if window is None:
        window = input.new_ones(width)
    window = functional.pad(window, [(n_fft - width) // 2, (n_fft - width + 1) // 2])
    if center:
        input = functional.pad(input.unsqueeze(-2), [n_fft // 2] * 2, pad_mode).select(-2, 0)
    frames = input.unfold(-1, n_fft, hop_length or n_fft // 4) * window
    transform = fft if onesided is False else rfft
    norm = "ortho" if normalized else None
    spectrum = transform(frames, norm=norm).each(lambda part: part.transpose(-1, -2))
    if return_complex:
        return spectrum
    return torch.stack([spectrum.real, spectrum.imag], -1)


def _length(x: Tensor, dim: int) -> Tensor:
    return x.new_ones(()) * x.size(dim)


def _with_length(x: Tensor, dim: int, length: int) -> Tensor:
    """Cut off, or padded with zeros."""
    shape = list(x.shape)
    shape[dim] = length
    return torch.cat([x, x.new_zeros(shape)], dim).narrow(dim, 0, length)


TRANSFORMS: dict[str, Callable[..., Pair | Tensor]] = {"stft": stft}
for _last, _others in ((fft, fft), (ifft, ifft), (rfft, fft), (irfft, ifft)):
    TRANSFORMS[f"fft_{_last.__name__}"] = _last
    TRANSFORMS[f"fft_{_last.__name__}2"] = functools.partial(_along_axes, _last, _others, (-2, -1))
    TRANSFORMS[f"fft_{_last.__name__}n"] = functools.partial(_along_axes, _last, _others, None)

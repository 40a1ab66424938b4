"""What each torch function does to pairs. A rule takes the function's own arguments, with pairs for complex tensors."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import pair
from .pair import Operand, Pair, as_pair, of_parts, parts, polar, product, reciprocal
from .transforms import TRANSFORMS

Function = Callable[..., Any]

# These only move or add up the elements of their first argument.
BY_PARTS = frozenset(
    """__getitem__ view reshape flatten unflatten squeeze unsqueeze permute transpose swapaxes movedim t T mT expand
    broadcast_to repeat tile repeat_interleave narrow select index_select gather flip roll split chunk unbind unfold
    sum mean cumsum neg clone contiguous detach cpu cuda tril triu diagonal zero_ new_zeros new_empty zeros_like
    empty_like fft_fftshift fft_ifftshift""".split()
)
OF_THE_REAL_PART = frozenset("size shape numel __len__ float double half real".split())
OF_THE_EXAMPLE = frozenset(
    "dtype device dim ndim is_complex is_floating_point is_cuda layout requires_grad is_contiguous __repr__".split()
)
FACTORIES = frozenset("zeros ones empty eye zeros_like ones_like empty_like new_zeros new_ones new_empty".split())
GIVE_COPIES = frozenset("view_as_real conj H mH adjoint".split())  # where PyTorch gives a view


def by_parts(function: Function, z: Pair, *args: Any, **kwargs: Any) -> Pair | tuple[Pair, ...]:
    if any(isinstance(each, torch.dtype) for each in (*args, *kwargs.values())):
        raise NotImplementedError
    real = function(z.real, *args, **kwargs)
    imag = function(z.imag, *args, **kwargs)
    if isinstance(real, Tensor):
        return Pair(real, imag)
    return tuple(map(Pair, real, imag))


def _sum(combine: Function, input: Operand, other: Operand) -> Pair:
    real, imag = (combine(*each) for each in zip(parts(input), parts(other)))
    return of_parts(real, imag)


def _quotient(input: Operand, other: Operand) -> Pair:
    inverse: Operand
    if isinstance(other, Pair):
        inverse = reciprocal(other)
    else:
        inverse = 1 / other
    return product(operator.mul, [input, inverse])


def _power(input: Pair, exponent: float) -> Pair:
    if not isinstance(input, Pair) or not isinstance(exponent, (int, float)):
        raise NotImplementedError
    return polar(input.squared_length() ** (exponent / 2), _angle(input) * exponent)


def _angle(input: Pair) -> Tensor:
    return torch.atan2(input.imag, input.real)


def _einsum(equation: str, *operands: Any) -> Pair:
    if isinstance(operands[0], (list, tuple)):
        flat = operands[0]
    else:
        flat = operands
    return product(functools.partial(torch.einsum, equation), flat)


def _joined(join: Function, tensors: Sequence[Pair | Tensor], dim: int = 0) -> Pair:
    pairs = list(map(as_pair, tensors))
    return Pair(join([each.real for each in pairs], dim), join([each.imag for each in pairs], dim))


def _where(condition: Tensor, input: Operand, other: Operand) -> Pair:
    return _sum(functools.partial(torch.where, condition), input, other)


def _set_item(z: Pair, index: Any, value: Operand) -> None:
    if not isinstance(z, Pair):
        raise NotImplementedError
    z.real[index], z.imag[index] = parts(value)


def _masked_fill(input: Pair, mask: Tensor, value: Operand) -> Pair:
    real, imag = parts(value)
    return Pair(input.real.masked_fill(mask, real), input.imag.masked_fill(mask, imag))


def _placed(place: Function, input: Pair, dim: int, index: Tensor, src: Operand) -> Pair:
    """By `scatter` or its like."""
    real, imag = parts(src)
    return Pair(place(input.real, dim, index, real), place(input.imag, dim, index, imag))


def _length(input: Pair) -> Tensor:
    return input.squared_length().sqrt()


def _direction(input: Pair) -> Pair:
    length = _length(input)
    divisor = length.masked_fill(length == 0, 1)
    return input.each(lambda part: part / divisor)


def _vector_norm(input: Pair, *args: Any, **kwargs: Any) -> Tensor:
    return torch.linalg.vector_norm(_length(input), *args, **kwargs)


def _norm(input: Pair, ord: float | str | None = None, *args: Any, **kwargs: Any) -> Tensor:
    """A matrix has other norms, which the lengths of its elements do not decide."""
    if ord not in (None, "fro"):
        raise NotImplementedError
    return torch.linalg.norm(_length(input), ord, *args, **kwargs)


def _tanh(input: Pair) -> Pair:
    decay = torch.exp(-2 * input.real.abs())  # which cannot overflow
    angle = 2 * input.imag
    divisor = 1 + decay * decay + 2 * decay * angle.cos()
    real = input.real.sign() * (1 - decay * decay)
    return Pair(real / divisor, 2 * decay * angle.sin() / divisor)


def _pad(input: Pair, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Pair:
    real = torch.nn.functional.pad(input.real, pad, mode, value)
    return Pair(real, torch.nn.functional.pad(input.imag, pad, mode))


def _to(input: Pair | Tensor, *args: Any, **kwargs: Any) -> Pair | Tensor:
    given = [*args, *kwargs.values()]
    dtypes = [each.dtype if isinstance(each, Tensor) else each for each in given]
    is_made_real = any(isinstance(each, torch.dtype) and not each.is_complex for each in dtypes)
    args = tuple(map(in_real_terms, args))
    kwargs = {name: in_real_terms(each) for name, each in kwargs.items()}
    z = as_pair(input).each(lambda part: part.to(*args, **kwargs))
    return z.real if is_made_real else z


def in_real_terms(argument: Any) -> Any:
    if isinstance(argument, torch.dtype) and argument.is_complex:
        return argument.to_real()
    return argument.real if isinstance(argument, Pair) else argument


def _like(reshape: Function, input: Pair | Tensor, other: Pair | Tensor) -> Pair | Tensor:
    shape = in_real_terms(other).shape
    if isinstance(input, Pair):
        return input.each(lambda part: reshape(part, shape))
    return reshape(input, shape)


def _bilinear(multiply: Function) -> Function:
    return lambda input, other: product(multiply, [input, other])


def _layer(
    apply: Function, input: Operand, weight: Operand, bias: Operand | None = None, *args: Any, **kwargs: Any
) -> Pair:
    """`linear` or a convolution. The bias of the second is for the axis before those of the window."""
    result = product(lambda x, w: apply(x, w, None, *args, **kwargs), [input, weight])
    if not isinstance(bias, (Pair, Tensor)):
        return result
    window_axes = in_real_terms(weight).dim() - 2
    aligned = as_pair(bias).each(lambda part: part.reshape(-1, *[1] * window_axes))
    return _sum(operator.add, result, aligned)


def _as_tensor(data: Pair | Tensor, dtype: torch.dtype | None = None, device: torch.device | None = None) -> Operand:
    if not isinstance(data, (Pair, Tensor)):
        raise NotImplementedError
    return _to(data, dtype=dtype, device=device)


_LAYERS = "linear conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d".split()
_PLACINGS = "scatter scatter_add index_add index_copy".split()
RULES: dict[str, Function] = {
    **TRANSFORMS,
    "complex": of_parts,
    "polar": lambda abs, angle: pair.polar(abs, angle),
    "view_as_complex": lambda input: Pair(input.select(-1, 0), input.select(-1, 1)),
    "view_as_real": lambda input: torch.stack([input.real, input.imag], -1),
    "imag": lambda input: input.imag,
    "abs": _length,
    "sgn": _direction,
    "linalg_vector_norm": _vector_norm,
    "linalg_norm": _norm,
    "tanh": _tanh,
    "angle": _angle,
    **dict.fromkeys(("conj", "conj_physical"), Pair.conjugate),
    **dict.fromkeys(("H", "mH", "adjoint"), lambda input: input.conjugate().each(lambda part: part.transpose(-1, -2))),
    **dict.fromkeys(("resolve_conj", "resolve_neg"), lambda input: input),
    "add": functools.partial(_sum, operator.add),
    "sub": functools.partial(_sum, operator.sub),
    "__rsub__": lambda input, other: _sum(operator.sub, other, input),
    "mul": _bilinear(operator.mul),
    **{name: _bilinear(getattr(torch, name)) for name in ("matmul", "mm", "bmm", "outer")},
    "einsum": _einsum,
    **{name: functools.partial(_layer, getattr(torch.nn.functional, name)) for name in _LAYERS},
    **dict.fromkeys(("div", "true_divide"), _quotient),
    "__rdiv__": lambda input, other: _quotient(other, input),
    "reciprocal": reciprocal,
    "pow": _power,
    "square": lambda input: product(operator.mul, [input, input]),
    "sqrt": lambda input: _power(input, 0.5),
    "exp": lambda input: polar(input.real.exp(), input.imag),
    "log": lambda input: Pair(input.squared_length().log() / 2, _angle(input)),
    **dict.fromkeys(("cat", "concat"), functools.partial(_joined, torch.cat)),
    "stack": functools.partial(_joined, torch.stack),
    "where": _where,
    "masked_fill": _masked_fill,
    **{name: functools.partial(_placed, getattr(torch, name)) for name in _PLACINGS},
    "pad": _pad,
    "__setitem__": _set_item,
    "copy": lambda input, src: as_pair(src),
    **dict.fromkeys(("to", "type", "type_as"), _to),
    "as_tensor": _as_tensor,
    "cfloat": lambda input: _to(input, torch.complex64),
    "cdouble": lambda input: _to(input, torch.complex128),
    **dict.fromkeys(("view_as", "reshape_as"), functools.partial(_like, torch.reshape)),
    "expand_as": functools.partial(_like, Tensor.expand),
}
MAKE_COMPLEX = frozenset({*TRANSFORMS, "complex", "polar", "view_as_complex", "cfloat", "cdouble"})

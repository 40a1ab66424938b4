"""Operators that are second names of others. A formula for the first name serves both, and torch does not list them."""

from __future__ import annotations

from collections.abc import Collection
from typing import cast

import torch

from .formula import Call
from .private_torch import Kernel, Overload, overloads_named

_ARCS = ("cos", "sin", "tan", "tan2", "cosh", "sinh", "tanh")
_SPECIAL = "digamma erf erfc erfinv exp2 expm1 i0 log1p log_softmax logit logsumexp polygamma round sinc softmax xlogy"
_FIRST_NAMES = {
    **{f"arc{name}": f"a{name}" for name in _ARCS},
    **{f"special_{name}": name for name in _SPECIAL.split()},
    "special_expit": "sigmoid",
    "special_gammainc": "igamma",
    "special_gammaincc": "igammac",
    "special_gammaln": "lgamma",
    "special_multigammaln": "mvlgamma",
    "special_psi": "digamma",
    "absolute": "abs",
    "adjoint": "mH",
    "clip": "clamp",
    "concat": "cat",
    "concatenate": "cat",
    "det": "linalg_det",
    "divide": "div",
    "fix": "trunc",
    "ger": "outer",
    "greater": "gt",
    "greater_equal": "ge",
    "inverse": "linalg_inv",
    "less": "lt",
    "less_equal": "le",
    "linalg_matmul": "matmul",
    "matrix_exp": "linalg_matrix_exp",
    "matrix_power": "linalg_matrix_power",
    "multiply": "mul",
    "orgqr": "linalg_householder_product",
    "row_stack": "vstack",
    "subtract": "sub",
}


def first_name(name: str) -> str | None:
    """`aten::erf` for `aten::special_erf`, and None for a name that is no alias."""
    found = _FIRST_NAMES.get(name.removeprefix("aten::").removesuffix("_"))
    return found and f"aten::{found}"


def aliases_of(names: Collection[str]) -> list[str]:
    return [f"aten::{alias}" for alias, name in _FIRST_NAMES.items() if f"aten::{name}" in names]


def first_operators() -> dict[Overload, Kernel]:
    """For each overload of an alias, the operator that it stands for."""
    return {
        overload: getattr(torch.ops.aten, name)
        for alias, name in _FIRST_NAMES.items()
        for overload in overloads_named(f"aten::{alias}")
    }


def run_under_first_name(call: Call) -> object:
    """The decomposition of an alias is the one operator that it stands for."""
    result = cast(Overload, call.target).decompose(*call.args, **call.kwargs)
    if result is not NotImplemented:
        return result
    return call.run()

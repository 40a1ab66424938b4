"""Whether a model's results hang on which singular vectors or eigenvectors it gets.

A matrix leaves their signs open, and also their directions where values repeat. A file chooses otherwise than LAPACK
does. That is harmless in `U @ Vh` or in whitening, but not in `x @ V`. So the model is called eagerly, on its example
and on other values, with several valid choices.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Sequence

import torch

from onnxscript_ops._interface import Call, Doubt, Subject, aten, formulas_are_available, interception, users_line

from .plans import Change
from .repeats import are_close, like_an_image, results_of_a_rehearsal, unlike_the_example

_CHOICES = 6  # on each input. A sign, or a product of signs, differs between two choices half of the time.
_CHOSEN = Doubt(
    "the model's results change with them",
    "Multiply each vector by the sign of its largest element, and use none whose value repeats",
)
_NOT_REACHED = Doubt(
    "no eager call shows that the model is indifferent to them", "Export with an example that reaches this call"
)
_BEHIND_A_BRANCH = Doubt(
    "a branch on the data may hide that they matter", "Write the model's branches on values with torch.where"
)
_NO_TRIALS = Doubt("only from torch 2.6 can the export try whether they matter", "Upgrade torch")


class VectorTrials:
    """They run only once a lowering asks. `resizings` give the inputs of each path."""

    def __init__(
        self, subject: Subject, generators: Sequence[object], resizings: Sequence[Change], branches_on_data: bool
    ) -> None:
        self._subject = subject
        self._generators = generators
        self._resizings = resizings
        self._branches_on_data = branches_on_data
        self._seeds = itertools.count()
        self._tried_lines: set[str] = set()
        self._default_device = aten.default_device()  # a trace is converted with the CPU's

    def doubt_at(self, place: str) -> Doubt | None:
        if not formulas_are_available():
            return _NO_TRIALS
        if self._results_change:
            return _CHOSEN
        if self._branches_on_data:
            return _BEHIND_A_BRANCH
        is_tried = any(place == line or place.endswith(f"({line})") for line in self._tried_lines)
        return None if is_tried else _NOT_REACHED

    @functools.cached_property
    def _results_change(self) -> bool:
        refills = torch.clone, like_an_image, unlike_the_example
        is_in_force = aten.default_device() == self._default_device
        with contextlib.nullcontext() if is_in_force else self._default_device:
            return any(self._change_on(resize, refill) for resize in self._resizings for refill in refills)

    def _change_on(self, resize: Change, refill: Change) -> bool:
        def input_for(tensor: torch.Tensor) -> torch.Tensor:
            return refill(resize(tensor).detach())

        lines: set[str] = set()
        first, *others = (self._results(self._subject.call_on(input_for), lines) for _ in range(_CHOICES))
        if first is None:
            return any(each is not None for each in others)
        if not any(each.isnan().any() for each in first):
            self._tried_lines |= lines
        return not all(each is not None and are_close(first, each) for each in others)

    def _results(self, call: Callable[[], object], lines: set[str]) -> list[torch.Tensor] | None:
        """With a new choice of vectors. Adds the lines that have got some."""
        chooser = _Chooser(next(self._seeds))

        def choose(made: Call) -> Sequence[torch.Tensor]:
            if made.named.get("compute_uv"):
                decompose = chooser.svd
            elif made.named.get("compute_v"):
                decompose = chooser.eigh
            else:
                return made.run()
            lines.add(users_line())
            with interception.suspended():
                factors = decompose(made)
            return [each.to(made.args[0].dtype) for each in factors]

        kernels = torch.ops.aten._linalg_svd.default, torch.ops.aten._linalg_eigh.default
        with interception.intercepting(kernels, choose):
            return results_of_a_rehearsal(self._subject.model, self._generators, call)


class _Chooser:
    """Decomposes a matrix as it looks in random mirrors, and gives the vectors random signs.

    It works in float64, so that rounding does not pass for a choice.
    """

    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)

    def svd(self, call: Call) -> Sequence[torch.Tensor]:
        matrices = call.args[0].double()
        *_, rows, columns = matrices.shape
        left = self._mirror(matrices, rows)
        right = self._mirror(matrices, columns)
        mirrored = right(left(matrices).mT).mT
        u, values, vh = torch.linalg.svd(mirrored, call.named["full_matrices"])
        signs = self._normals(matrices, 1, max(rows, columns)).sign()
        u = left(u) * signs[..., : u.size(-1)]
        v = right(vh.mT) * signs[..., : vh.size(-2)]
        return u, values, v.mT

    def eigh(self, call: Call) -> Sequence[torch.Tensor]:
        given = call.args[0].double()
        lower = given if call.named["UPLO"].upper() == "L" else given.mT
        matrices = lower.tril() + lower.tril(-1).mT
        mirror = self._mirror(matrices, matrices.size(-1))
        values, vectors = torch.linalg.eigh(mirror(mirror(matrices).mT))
        signs = self._normals(matrices, 1, matrices.size(-1)).sign()
        return values, mirror(vectors) * signs

    def _mirror(self, matrices: torch.Tensor, size: int) -> Change:
        """Reflects columns of that size. It is its own inverse."""
        normal = self._normals(matrices, size, 1)
        unit = normal / normal.norm(dim=-2, keepdim=True)
        return lambda columns: columns - 2 * unit * (unit.mT @ columns)

    def _normals(self, matrices: torch.Tensor, rows: int, columns: int) -> torch.Tensor:
        shape = *matrices.shape[:-2], rows, columns
        return torch.randn(shape, generator=self._generator, device="cpu").to(matrices)

"""The CTC loss. A target of n labels has 2n + 1 states: the labels, with a blank before, between and after them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ..registry import formula, formula_for_calls
from ..sized_operators import ALIGNMENTS, operator
from .common import MEAN, NO_REDUCTION, cast, places_up_to


@formula("ctc_loss", fault=lambda: "ONNX has no such loss")
def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Tensor | Sequence[int],
    target_lengths: Tensor | Sequence[int],
    blank: int,
    reduction: int,
    zero_infinity: bool,
) -> Tensor:
    has_a_batch = log_probs.dim() == 3
    if not has_a_batch:
        log_probs = log_probs.unsqueeze(1)
    steps = _as_a_vector(input_lengths, log_probs.device)
    counts = _as_a_vector(target_lengths, log_probs.device)
    states = _states(targets.to(log_probs.device, torch.int64), counts, blank)

    emissions = log_probs.gather(2, states.expand(log_probs.size(0), -1, -1))
    # The blank between two labels may be left out, unless they are equal.
    may_skip = states != functional.pad(states, (2, 0), value=blank)[:, :-2]
    scores = operator(ALIGNMENTS)(emissions, may_skip, steps)
    losses = -_total_at_the_end(scores, counts)
    if zero_infinity:
        losses = losses.masked_fill(losses == math.inf, 0)

    if reduction == MEAN:
        return (losses / cast(counts.clamp(min=1), losses.dtype)).mean()
    if reduction == NO_REDUCTION and has_a_batch:
        return losses
    return losses.sum()


@formula_for_calls(functional.ctc_loss)
def ctc_loss_with_dynamic_lengths(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Sequence[int],
    target_lengths: Sequence[int],
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """The operator's lists hold only plain integers."""
    steps = _as_a_vector(input_lengths, log_probs.device)
    counts = _as_a_vector(target_lengths, log_probs.device)
    return functional.ctc_loss(log_probs, targets, steps, counts, blank, reduction, zero_infinity)


def _as_a_vector(lengths: Tensor | Sequence[int], device: torch.device) -> Tensor:
    if isinstance(lengths, Tensor):
        return lengths.to(device, torch.int64).reshape(-1)
    zero = torch.zeros(1, dtype=torch.int64, device=device)
    return torch.cat([zero + length for length in lengths])


def _states(targets: Tensor, counts: Tensor, blank: int) -> Tensor:
    """The label of each, as [batch, states]. `targets` has a padded row for each sequence, or all of them in one."""
    if targets.dim() == 2:
        longest = targets.size(1)
        starts = places_up_to(targets.size(0), targets.device) * longest
    else:
        longest = counts.max().item()  # type: ignore[assignment]
        starts = counts.cumsum(0) - counts
    numbers = places_up_to(2 * longest + 1, targets.device)
    places = numbers // 2
    is_a_label = (numbers % 2 == 1) & (places < counts[:, None])
    labels = functional.pad(targets.reshape(-1), (1, 0), value=blank)
    return labels[(starts[:, None] + places + 1) * is_a_label]


def _total_at_the_end(scores: Tensor, counts: Tensor) -> Tensor:
    """An alignment ends in the last label or in the blank after it."""
    padded = functional.pad(scores, (1, 0), value=-math.inf)
    last_label = padded.gather(1, 2 * counts[:, None]).squeeze(1)
    last_blank = padded.gather(1, 2 * counts[:, None] + 1).squeeze(1)
    larger = torch.maximum(last_label, last_blank)
    shift = larger.masked_fill(larger == -math.inf, 0)
    return ((last_label - shift).exp() + (last_blank - shift).exp()).log() + shift

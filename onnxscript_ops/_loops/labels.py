"""What each marker says of its place in a loop. Each exporter has its own operator to carry that."""

from __future__ import annotations

from typing import NamedTuple

# Each role, with what the marker takes and gives.
INDEX = "index"  # the count of rounds -> the number of this round, from 1
ENTER = "enter"  # a carried tensor after the first round -> the same at the start of this round
LEAVE = "leave"  # a tensor at the end of this round -> the same after the loop
FIRST = "first"  # what the first round has added to a list -> nothing that is used
STACK = "stack"  # what this round adds to that list -> all its pieces, stacked
SPARE = "spare"  # stands for a tensor of a round that is not the body, and that no result may hang on
SPARE_INDEX = "spare index"  # the number of such a round
NO_SLOT = -1  # of a tensor that leaves the loop, and that the next round does not read


class Label(NamedTuple):
    role: str
    loop: int
    slot: int = NO_SLOT  # pairs an ENTER with a LEAVE, or a FIRST with a STACK

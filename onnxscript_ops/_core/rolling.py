"""What the search for paths and an adapter say to each other about a loop that is to become an ONNX Loop."""

from __future__ import annotations

from dataclasses import dataclass


class CannotRoll(BaseException):
    """The loop needs a guard after all. It is no `Exception`, so that the model's own handlers let it pass."""

    def __init__(self, where: str, cause: str) -> None:
        super().__init__(f"The loop in {where} cannot become an ONNX Loop: {cause}.")


@dataclass
class Rolling:
    """For one export."""

    is_allowed: bool = True
    is_tried: bool = False
    obstacle: str = ""  # a sentence on why it is no longer allowed

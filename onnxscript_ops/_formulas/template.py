"""The lines that a user fills in for an operator that has no translation."""

from __future__ import annotations

from .formula import Target, name_of
from .private_torch import Overload
from .registry import parameters_as_text


def lines_to_fill_in(target: Target) -> str:
    """The outline of a formula for this target, to show in an error."""
    name = name_of(target)
    bare_name = name.rpartition("::")[2].strip("_").lower()
    if isinstance(target, Overload):
        spelled = f'"{name}"'
    else:
        spelled = name
    return (
        "  Or write it in PyTorch, before the export:\n"
        f"      @symbolics.register({spelled})\n"
        f"      def {bare_name}({parameters_as_text(target)}):\n"
        "          return ..."
    )

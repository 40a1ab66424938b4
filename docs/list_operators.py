"""Rewrite the tables in operators.md from the table of operators."""

from __future__ import annotations

from pathlib import Path

from onnxscript_ops._core.registry import DYNAMO, TORCHSCRIPT, operators
from onnxscript_ops._formulas.registry import declared_formulas

PAGE = Path(__file__).with_name("operators.md")
MARKER = "<!-- The rest is written by list_operators.py. -->"
FAMILIES = {"sampling": "Sampling", "norms": "Normalization", "spectral": "Decompositions", "_ops": "Other operators"}


def overloads_by_name(family: str, exporter: str) -> dict[str, set[str]]:
    found: dict[str, set[str]] = {}
    for operator in operators(exporter):
        if family == operator.lowering.__module__.split(".")[-2]:
            for name, _, overload in (each.removeprefix("symbolics::").partition(".") for each in operator.overloads):
                found.setdefault(name, set()).add(overload or "default")
    return found


def cell(overloads: set[str]) -> str:
    return "yes" if overloads == {"default"} else ", ".join(sorted(overloads))


def page() -> str:
    lines = [PAGE.read_text().partition(MARKER)[0] + MARKER]
    for family, title in FAMILIES.items():
        columns = [overloads_by_name(family, exporter) for exporter in (TORCHSCRIPT, DYNAMO)]
        lines += ["", f"## {title}", "", "| Operator | trace, script | dynamo |", "| --- | --- | --- |"]
        for name in sorted(set().union(*columns), key=lambda name: (name.strip("_").lower(), name)):
            lines.append(f"| `{name}` | {' | '.join(cell(column.get(name, set())) for column in columns)} |")
    return "\n".join([*lines, *formula_lines()]) + "\n"


def formula_lines() -> list[str]:
    columns = [declared_formulas(exporter) for exporter in (TORCHSCRIPT, DYNAMO)]
    lines = ["", "## Formulas", "", "| Operator | trace | dynamo |", "| --- | --- | --- |"]
    for name in sorted(set().union(*columns)):
        lines.append(f"| `{name}` | {' | '.join('yes' if name in column else '' for column in columns)} |")
    return lines


if __name__ == "__main__":
    PAGE.write_text(page())

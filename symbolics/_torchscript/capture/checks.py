"""Telling a check from a computation: a number that only decides whether to raise cannot make a file wrong."""

from __future__ import annotations

import ast
import functools
import linecache


def only_checks(file: str, line: int) -> bool:
    """Whether that line is in an `assert`, or in an `if` that does nothing but raise or report."""
    return line in _checking_lines("".join(linecache.getlines(file)))


@functools.lru_cache(maxsize=64)
def _checking_lines(source: str) -> frozenset[int]:
    try:
        statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    except SyntaxError:
        return frozenset()
    lines: set[int] = set()
    for statement in statements:
        if _computes_nothing(statement):
            lines.update(range(statement.lineno, (statement.end_lineno or statement.lineno) + 1))
        elif isinstance(statement, ast.If) and any(map(_raises, (statement.body, statement.orelse))):
            lines.update(range(statement.test.lineno, (statement.test.end_lineno or statement.lineno) + 1))
    return frozenset(lines)


def _raises(block: list[ast.stmt]) -> bool:
    return bool(block) and isinstance(block[-1], ast.Raise)


def _computes_nothing(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        blocks = statement.body, statement.orelse
        return all(_raises(block) or all(map(_computes_nothing, block)) for block in blocks)
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        # A call that is given text and whose result is dropped is a message.
        arguments = (node for each in statement.value.args for node in ast.walk(each))
        return any(
            isinstance(node, ast.Constant) and isinstance(node.value, str) and " " in node.value for node in arguments
        )
    return isinstance(statement, (ast.Assert, ast.Raise, ast.Pass))

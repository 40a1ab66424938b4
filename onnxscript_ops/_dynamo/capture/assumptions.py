"""Finding, in torch.export's record of what it has assumed about sizes, the assumptions that a file may rely on.

The ONNX exporter drops the record. Most of it is harmless: that a size is not 1, say, only picks a memory layout. An
assumption counts if Python has got a number or a truth from it, or if some operator, run on shapes alone at sizes that
break it, gives another rank, size or number of results than the program says.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass

import torch

from ..._core import aten
from ..._core.locations import is_the_users
from .. import private_torch, programs
from ..private_torch import Expression
from .predictions import Miss, Predictions, Values

STATIC = "Make that axis static"
FIXED_SIZE = "torch.export fixes a size that changes with the input"
PINNED_ARGUMENT = "torch.export takes an argument that is computed from a dynamic size as a plain number"
_BY_PYTHON = "torch.export gives Python the example's answer about a dynamic size"


@dataclass(frozen=True)
class Finding:
    expression: Expression
    where: str
    cause: str
    way_out: str = STATIC
    is_in_the_translation: bool = False  # this and the next two are as in `Assumption`
    keeps_a_one: bool = False
    questions_before: int | None = None


_CAUSES = {
    Miss.COUNT: ("Python gets a number of pieces that changes with the input", "Work on the whole tensor"),
    Miss.RANK: ("a tensor's rank changes with the input", "In place of squeeze, index the axis with 0 or leave it"),
    Miss.SIZE: (FIXED_SIZE, "Give that axis a range"),
}


class Record:
    def __init__(self, program: torch.export.ExportedProgram) -> None:
        self._program = program
        self._sizes = private_torch.input_sizes(program)
        self._example: Values = {symbol: size.example for symbol, size in self._sizes.items()}
        if self._sizes:
            noted = private_torch.noted_assumptions(program)
        else:
            noted = []
        self._noted = [(expression, asker) for expression, asker in noted if self.is_open(expression)]

    def is_open(self, expression: Expression) -> bool:
        """Whether it is only about sizes that the file's inputs leave free, which torch may have fixed for itself."""
        symbols = expression.free_symbols
        return bool(symbols) and symbols <= self._sizes.keys()

    def is_false_nearby(self, expression: Expression) -> bool:
        """At twice or four times some size of the example, and so not only for small or odd ones."""
        larger = ({**self._example, each: self._example[each] * n} for each in expression.free_symbols for n in (2, 4))
        return any(_is_false(expression, values) for values in larger)

    def fixed_sizes(self, places: Mapping[Expression, str]) -> Iterator[Finding]:
        """Older versions put a number in the place of a Dim.AUTO, yet the file's input takes any size."""
        for symbol, size in self._sizes.items():
            if size.is_fixed:
                expression = private_torch.has_value(symbol, size.example)
                yield Finding(expression, places.get(symbol, "the model"), FIXED_SIZE, is_in_the_translation=True)

    def mispredictions(self, read: Set[Expression] = frozenset()) -> list[Finding]:
        """torch also takes each size to be more than 1, without noting that.

        `read` are the symbols in the sizes that the model has read from tensors of its own making.
        """
        predictions = Predictions(self._program)
        sizes = (size for size in predictions.sizes() if size.free_symbols <= self._example.keys())
        implied = [private_torch.is_not_one(size) for size in sizes]
        noted = [expression for expression, _ in self._noted]
        breaking = {each: self._breaking(each) for each in dict.fromkeys([*noted, *implied])}
        findings: dict[Expression, Finding] = {}
        for values in _distinct([each for tries in breaking.values() for each in (*tries[:1], *tries[-1:])]):
            for node, miss in predictions.misses(values):
                if any(_is_false(known, values) for known in findings):
                    break
                # One that is false only where this node is wrong stops no input for which the file is right.
                broken = [each for each in breaking if _is_false(each, values)]
                blamed = [each for each in broken if not any(predictions.is_right(node, at) for at in breaking[each])]
                is_dropped = _seems_to_cut_nothing(node)
                if is_dropped and not blamed:
                    blamed = broken
                if blamed:
                    widest = max(blamed, key=lambda each: len(breaking[each]))
                    cause, way_out = _CAUSES[miss]
                    way_out = f"{way_out}, or make that axis static"
                    # The file computes with a declared rank, a declared 1, and torch's formula for a size that is read.
                    keeps_a_one = miss is Miss.SIZE and self._holds_only_at_one(widest)
                    is_read = miss is Miss.SIZE and not read.isdisjoint(widest.free_symbols)
                    is_declared = keeps_a_one or is_read or is_dropped or miss is Miss.RANK
                    findings[widest] = Finding(widest, programs.where(node), cause, way_out, is_declared, keeps_a_one)
        for each in self._computed_ones():
            findings.setdefault(each.expression, each)
        return list(findings.values())

    def _holds_only_at_one(self, expression: Expression) -> bool:
        """As `n == 1` does, and the `64 // n == 64` that comes from the -1 of a `view`."""
        if _pinned_number(expression) == 1:
            return True
        ones = [symbol for symbol in expression.free_symbols if self._example[symbol] == 1]
        return expression.is_Equality and any(_is_false(expression, {**self._example, each: 2}) for each in ones)

    def _computed_ones(self) -> Iterator[Finding]:
        """The sizes, such as a number of chunks, that torch has come to take for 1.

        Every shape may still be right. But decomposition works them all out again, and then puts in a plain 1.
        """
        makers: dict[Expression, tuple[torch.SymInt, torch.fx.Node]] = {}
        for node, _, _ in programs.calls(self._program.graph_module):
            for size in _dynamic_sizes(node):
                makers.setdefault(private_torch.expression_of(size), (size, node))
        for expression, (size, node) in makers.items():
            is_one = private_torch.has_value(expression, 1)
            if expression.is_Symbol or not self.is_open(is_one) or private_torch.example_value(size) != 1:
                continue
            if aten.is_certain(size == 1) and self._breaking(is_one):
                way_out = "Export with a larger example, or make that axis static"
                where = programs.where(node) or "the model"
                yield Finding(is_one, where, FIXED_SIZE, way_out, True, keeps_a_one=True)

    def _breaking(self, expression: Expression) -> list[Values]:
        """Sizes near the example's at which it is false, from the smallest."""
        literals = private_torch.literals_in(expression)
        tries = (
            {**self._example, symbol: size}
            for symbol in sorted(expression.free_symbols, key=str)
            for size in _sizes_near(self._example[symbol], literals)
        )
        return [values for values in tries if _is_false(expression, values)]

    def unwatched_findings(self) -> Iterator[Finding]:
        """What has reached Python, in a program whose capture we have not watched."""
        for expression, asker in self._noted:
            if asker and is_the_users(asker.filename):
                yield Finding(expression, f"{asker.filename}:{asker.lineno}", _BY_PYTHON)
        yield from self._by_torch_for_python()
        yield from self._pinned_arguments(list(programs.calls(self._program.graph_module)))
        for expression, _ in self._noted:  # no operator checks a float, so a function such as `math.log` has taken it
            if expression.is_Equality and any(side.is_Float for side in expression.args):
                yield Finding(expression, "the model", _BY_PYTHON)

    def pins_a_number(self) -> bool:
        return any(_pinned_number(expression) is not None for expression, _ in self._noted)

    def findings_in_bodies(self) -> Iterator[Finding]:
        """The body of a torch.cond is never watched."""
        calls = [call for call in programs.calls(self._program.graph_module) if call.body]
        if calls:
            yield from self._pinned_arguments(calls)
            yield from self._by_torch_for_python()

    def _by_torch_for_python(self) -> Iterator[Finding]:
        for expression, asker in self._noted:
            if asker and private_torch.runs_python(asker):
                yield Finding(expression, "the model", _BY_PYTHON)

    def _pinned_arguments(self, calls: Sequence[programs.Call]) -> Iterator[Finding]:
        for expression, asker in self._noted:
            number = _pinned_number(expression)
            if number is not None and (asker is None or private_torch.calls_operators(asker)):
                takers = (call.node for call in calls if number in list(_plain_numbers(call.node)))
                taker = next(takers, None)
                if taker:
                    yield Finding(expression, programs.where(taker), PINNED_ARGUMENT)


def _seems_to_cut_nothing(node: torch.fx.Node) -> bool:
    """The optimizer drops a slice that is declared with the shape of its input."""
    if programs.name_of(node) != "aten::slice":
        return False
    whole = node.all_input_nodes[0].meta["val"]
    return all(aten.is_certain(before == after) for before, after in zip(whole.shape, node.meta["val"].shape))


def _dynamic_sizes(node: torch.fx.Node) -> list[torch.SymInt]:
    """Of its results."""
    tensors = [each for each in aten.as_list(node.meta.get("val")) if isinstance(each, torch.Tensor)]
    sizes: list[object] = [size for tensor in tensors for size in tensor.shape]
    return [size for size in sizes if isinstance(size, torch.SymInt)]


def _pinned_number(expression: Expression) -> float | None:
    """The number that an assumption sets a size equal to, if that is its form."""
    if expression.is_Equality:
        numbers = [float(side) for side in expression.args if side.is_Number]
    else:
        numbers = []
    # A remainder of 0 is how `view` and its like check their sizes.
    is_a_check = numbers == [0] and "Mod" in str(expression)
    if numbers and not is_a_check:
        return numbers[0]
    return None


def _plain_numbers(node: torch.fx.Node) -> Iterator[float]:
    """Those given for arguments that cannot be symbolic, other than axes."""
    if not programs.is_operator(node):
        return
    given = aten.named_arguments(node.target, node.args, node.kwargs)
    for parameter in aten.schema_of(node.target).arguments:
        if str(parameter.real_type) in ("int", "List[int]", "float") and "dim" not in parameter.name:
            items = given[parameter.name]
            if isinstance(items, (list, tuple)):
                yield from items
            else:
                yield items


def _sizes_near(size: int, literals: set[int]) -> list[int]:
    near_literals = [abs(number) + step for number in literals if abs(number) <= 2**20 for step in (-1, 0, 1)]
    return sorted({each for each in (1, size // 2, size - 1, size + 1, 2 * size, 4 * size, *near_literals) if each > 0})


def _distinct(samples: Sequence[Values]) -> list[Values]:
    """The largest first, since at size 1 many assumptions are false at once."""
    return sorted({tuple(each.values()): each for each in samples}.values(), key=lambda each: -sum(each.values()))


def _is_false(expression: Expression, values: Values) -> bool:
    try:
        return not private_torch.evaluator(expression)(values)
    except ArithmeticError:
        return False

"""The operators on lists, dicts and tuples, in Python's own terms."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from .values import Symbol, is_constant


def _update(entries: dict[Any, Any], other: Any) -> None:
    entries.update(other)


def _appended(items: list[Any], item: Any) -> Any:
    items.append(item)
    return items


def _assigned(container: Any, key: Any, item: Any) -> Any:
    container[key] = item
    return container


# For each operator: the function, and the arguments that must be known, and not merely carried along.
_Rule = tuple[Callable[..., Any], slice]
_NONE, _SECOND, _REST = slice(0), slice(1, 2), slice(1, None)
READS: dict[str, _Rule] = {
    "aten::len": (len, _NONE),
    "aten::Bool": (bool, _NONE),
    **dict.fromkeys(("aten::__getitem__", "prim::TupleIndex"), (operator.getitem, _SECOND)),
    "aten::slice": (lambda items, *bounds: items[slice(*bounds)], _REST),
    "aten::add": (lambda first, second: [*first, *second], _NONE),
    "aten::mul": (lambda items, times: list(items) * times, _REST),
    **dict.fromkeys(("aten::list", "aten::keys"), (list, _NONE)),
    "aten::copy": (lambda container: container.content(), _NONE),
    "aten::values": (lambda entries: list(entries.values()), _NONE),
    "aten::items": (lambda entries: list(entries.items()), _NONE),
    "aten::get": (lambda entries, *rest: entries.get(*rest), _SECOND),
    "aten::dict": (dict, _NONE),
}
WRITES: dict[str, _Rule] = {
    "aten::append": (_appended, _NONE),
    **dict.fromkeys(("aten::extend", "aten::add_"), (operator.iadd, _NONE)),
    "aten::mul_": (operator.imul, _REST),
    "aten::_set_item": (_assigned, _SECOND),
    "aten::Delete": (operator.delitem, _SECOND),
    "aten::update": (_update, _NONE),
    "aten::sort": (lambda items, reverse: items.sort(reverse=reverse), slice(None)),
    "aten::remove": (list.remove, slice(None)),
    **{
        f"aten::{name}": (lambda container, *rest, name=name: getattr(container, name)(*rest), _SECOND)
        for name in ("insert", "pop", "reverse", "clear", "setdefault")
    },
}


def can_apply(kind: str, rule: _Rule, arguments: list[Any]) -> bool:
    joins_a_symbol = kind in ("aten::add", "aten::add_", "aten::extend", "aten::update") and isinstance(
        arguments[1], Symbol
    )
    return not joins_a_symbol and is_constant(arguments[rule[1]])

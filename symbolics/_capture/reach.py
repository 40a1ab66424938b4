"""What a running function of the model names. That only suggests numbers to try, and a run then decides."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from types import FrameType, FunctionType, MethodType
from typing import cast

import numpy as np
import torch

from onnxscript_ops._interface import SEEN_IN_THE_GRAPH, variables_of

from . import statements

_TABLES = (dict, set, frozenset, torch.nn.ModuleDict, torch.nn.ParameterDict)
_LONGEST_PATH = 4  # as in `self.config.sizes.special`
_SAMPLED = 2  # of a container's items, any one of which shows that it matters
_LONGEST_KEY = 16  # letters. A longer text is for people.
_WHOLE_NUMBER = re.compile(r"\d+")
Path = tuple[str, ...]
Table = Collection[object]  # of its keys
Dict = dict[object, object]


def names_in_the_function(frame: FrameType) -> list[str]:
    code = frame.f_code
    return [*code.co_varnames, *code.co_cellvars, *code.co_freevars, *code.co_names]


def literal_keys(frame: FrameType) -> list[object]:
    """Of a set or a dict that the statement spells out, perhaps with its other numbers."""
    literals = statements.literals_in(frame)
    if not statements.spells_out_a_table(frame):
        return [each for each in literals if isinstance(each, frozenset)]
    named = [value for _, value in _values_named(frame, statements.names_in(frame))]
    return [*literals, *named]


def has_a_table(frame: FrameType) -> bool:
    """Whether the one that the statement looks into is spelled out or named there, or is a function's cache."""
    if statements.looks_into_a_result(frame) and _names_a_function(frame):  # which may return any
        return False
    if statements.spells_out_a_table(frame) or literal_keys(frame):
        return True
    return any(tables_named(frame, statements.names_in(frame))) or has_a_cached_function(frame)


def _names_a_function(frame: FrameType) -> bool:
    """One in Python, unlike the `keys` and `get` of a dict."""
    named = _values_named(frame, statements.names_in(frame))
    return any(type(value) in (FunctionType, MethodType, staticmethod, classmethod) for _, value in named)


def has_a_cached_function(frame: FrameType) -> bool:
    named = _values_named(frame, statements.names_in(frame))
    return any(hasattr(type(value), "cache_info") for _, value in named)


def lasting_tables(frame: FrameType) -> list[Table]:
    """Those that the statement names by way of an argument or a global, so that they may be caches."""
    code = frame.f_code
    own_variables = code.co_varnames[code.co_argcount :]
    tables = tables_named(frame, statements.names_in(frame))
    return [table for path, table in tables if path[0] not in own_variables]


def keys_of(table: Table) -> list[object]:
    """An OrderedDict would hash each of them again."""
    return list(dict.keys(table) if isinstance(table, dict) else table)


def has_a_set(frame: FrameType) -> bool:
    """Whether the statement names one or makes one."""
    tables = tables_named(frame, statements.names_in(frame))
    return statements.makes_a_set(frame) or any(isinstance(table, (set, frozenset)) for _, table in tables)


def attributes_to_spell(frame: FrameType) -> list[str]:
    """Those that `getattr(self, f"head_{n}", None)` may find: each has a text of the function in its name."""
    code = frame.f_code
    if {"getattr", "hasattr"}.isdisjoint(code.co_names):
        return []
    texts = [each for each in code.co_consts if type(each) is str and each]
    owners = [value for _, value in _values_named(frame, names_in_the_function(frame))]
    names = [name for owner in owners for namespace in _namespaces_of(owner) for name in namespace]
    return [name for name in names if any(text in name for text in texts)]


def tables_named(frame: FrameType, names: Collection[str]) -> Iterator[tuple[Path, Table]]:
    """The sets and dicts of these names, and those inside a list or a dict of these names."""
    for path, value in _values_named(frame, names):
        for each in (value, *_items_of(value)):
            if issubclass(type(each), _TABLES):
                yield path, cast(Table, each)


def numbers_named(frames: Iterable[FrameType]) -> list[float]:
    """A few for each literal, variable and attribute that is a number or holds some."""
    numbers: list[float] = []
    for frame in frames:
        values = [value for _, value in _values_named(frame, names_in_the_function(frame))]
        for value in (*frame.f_code.co_consts, *values):
            if type(value) is str and len(value) <= _LONGEST_KEY:
                numbers += numbers_in_texts([value])
            elif issubclass(type(value), (dict, set, frozenset, list, tuple)):
                sample = itertools.islice(cast(Table, value), _SAMPLED)
                numbers += numbers_in(sample)
            else:
                numbers += numbers_in([value])
    return numbers


def numbers_in(keys: Iterable[object]) -> list[float]:
    """Each once, and those inside tuples too. It goes by real types, since a linked number passes for an `int`."""
    numbers: set[float] = set()
    for key in keys:
        if issubclass(type(key), (tuple, frozenset)):
            numbers.update(numbers_in(cast(Table, key)))
        elif issubclass(type(key), (int, np.integer)) and type(key) is not bool:
            numbers.add(int(cast(int, key)))
        elif issubclass(type(key), (float, np.floating)):
            numbers.add(float(cast(float, key)))
    return sorted(filter(math.isfinite, numbers))


def numbers_in_texts(keys: Iterable[object]) -> list[float]:
    texts = [key for key in keys if isinstance(key, str)]
    return sorted({int(digits) for text in texts for digits in _WHOLE_NUMBER.findall(text)})


def _values_named(frame: FrameType, names: Collection[str]) -> Iterator[tuple[Path, object]]:
    """The frame's variables of these names, and their attributes of these names. Tensors are left out."""
    variables = variables_of(frame)
    names = dict.fromkeys(names)
    found: list[tuple[Path, object]] = [((name,), variables[name]) for name in names if name in variables]
    seen = set[int]()
    for path, value in found:
        is_a_function = type(value) is FunctionType
        if id(value) in seen or (issubclass(type(value), SEEN_IN_THE_GRAPH) and not is_a_function):
            continue
        seen.add(id(value))
        yield path, value
        if len(path) < _LONGEST_PATH and not is_a_function:
            found += [((*path, name), part) for name, part in _attributes(value, names)]


def _attributes(owner: object, names: Collection[str]) -> list[tuple[str, object]]:
    found = {name: namespace[name] for namespace in _namespaces_of(owner) for name in names if name in namespace}
    return list(found.items())


def _namespaces_of(owner: object) -> list[Mapping[str, object]]:
    """No property is called."""
    namespaces: list[Mapping[str, object]] = [vars(each) for each in reversed(type(owner).__mro__)]
    if type(owner).__dictoffset__:  # unlike `hasattr`, this wakes no lazy proxy
        namespaces.append(vars(owner))
    if issubclass(type(owner), torch.nn.Module):
        module = cast(torch.nn.Module, owner)
        namespaces.append(dict(module.named_children()))
        namespaces.append(dict(module.named_parameters(recurse=False)))
        namespaces.append(dict(module.named_buffers(recurse=False)))
    return namespaces


def _items_of(value: object) -> Iterable[object]:
    if type(value) is dict:
        return value.values()
    if type(value) is list or type(value) is tuple:
        return value
    return ()

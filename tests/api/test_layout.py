"""The rules that keep the code in its stages."""

import ast
import importlib.util
import inspect
from pathlib import Path

import pytest
from harness import TORCH

from onnxscript_ops._core import aten
from onnxscript_ops._core.registry import operators
from onnxscript_ops._formulas import sized_operators

ROOT = Path(__file__).parents[2]
LIBRARIES = {"torchvision": "torchvision", "transformers": "transformers.integrations.moe"}  # that define operators


def imported_modules(package):
    nodes = (node for file in (ROOT / package).rglob("*.py") for node in ast.walk(ast.parse(file.read_text())))
    found = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            found.add(node.module)
    return found


def test_imports_run_one_way_through_one_interface():
    assert not {name for name in imported_modules("onnxscript_ops") if name.startswith("symbolics")}
    ours = {name for name in imported_modules("symbolics") if name.startswith("onnxscript_ops")}
    assert ours == {"onnxscript_ops", "onnxscript_ops._interface"}


# Each part imports only from those before it.
TORCHSCRIPT_PARTS = [
    *("private_torch", "modes", "weights", "graph", "recovery", "lowering", "script", "trace"),
    *("attempt", "attempts", "joined", "capture_hooks", "conversion_hooks", "hooks"),
]


def test_imports_run_one_way_inside_the_torchscript_adapter():
    adapter = ROOT / "symbolics/_torchscript"
    for file in set(adapter.rglob("*.py")) - {adapter / "__init__.py"}:
        path = file.relative_to(adapter).with_suffix("").parts
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level == len(path):
                parts = [node.module.partition(".")[0]] if node.module else [alias.name for alias in node.names]
                assert max(map(TORCHSCRIPT_PARTS.index, parts)) <= TORCHSCRIPT_PARTS.index(path[0]), file


def argument_names(overload):
    namespace, _, name = overload.rpartition("::")
    if namespace in ("_operator", "builtins", "torch"):
        schemas = [aten.schema_of(getattr(importlib.import_module(namespace), name))]
    else:
        name, _, suffix = name.partition(".")
        sized_operators.define()
        is_a_copy = namespace == "symbolics" and aten.schemas(name)  # of an aten operator
        found = aten.schemas(name if is_a_copy or not namespace else f"{namespace}::{name}")
        schemas = [each for each in found if each.overload_name == suffix]
    assert schemas, f"{overload} does not exist"
    return {each.name for each in schemas[0].arguments}


@pytest.mark.skipif(TORCH < (2, 13), reason="older versions lack some overloads")
def test_every_declaration_fits_its_schema():
    offered = {}
    for declared in operators():
        for function, skipped in ((declared.lowering, 1), (declared.fault, 1), (declared.draws, 0)):
            parameters = list(inspect.signature(function).parameters.values())[skipped:] if function else []
            for overload in declared.overloads:
                if (library := overload.partition("::")[0]) in LIBRARIES:
                    if not importlib.util.find_spec(library):
                        continue
                    importlib.import_module(LIBRARIES[library])
                names = argument_names(overload)
                missing = {
                    each.name
                    for each in parameters
                    if each.default is each.empty and each.name.rstrip("_") not in names
                }
                assert not missing, f"{function.__name__} needs {missing}, which {overload} lacks"
                offered.setdefault(function, ({each.name.rstrip("_") for each in parameters}, set()))[1].update(names)
    for function, (wanted, names) in offered.items():
        assert wanted <= names, f"no overload of {function.__name__} has {wanted - names}"

"""What a failed export says: the user's line, the cause, and a way out that works."""

import pytest
import torch
from harness import TORCH, check, export, model_of, require, tensors

import symbolics

ROWS = (2, 4), (5, 4)


def note_on(model, route, inputs=None):
    with pytest.raises(Exception) as caught:
        export(model, inputs or tensors(*ROWS), route)
    return "\n".join([*map(str, caught.value.args), *getattr(caught.value, "__notes__", ())])


def test_a_loop_over_a_dynamic_axis_names_the_loop_and_the_axis():
    require("dynamo")
    model = model_of("y = x * 2\nreturn sum(tuple(row.cumsum(0) for row in y))")
    with pytest.raises(
        symbolics.UnsupportedError, match=r"py:4, Python loops over axis 0 of `x`.*Make that axis static"
    ):
        export(model, tensors(*ROWS), "dynamo")
    check(model, tensors((2, 4), (2, 6)), "dynamo")


def test_a_line_that_fails_only_at_export(exporter_route):
    model = model_of("y = x * 2\nassert not torch.jit.is_tracing() and not torch.compiler.is_compiling()\nreturn y")
    note = note_on(model, exporter_route)
    assert f"the export failed in {type(model).__name__}.py:4" in note
    assert "fails only at export" in note and "axis static" in note and "opset" not in note


def test_a_model_that_fails_without_an_exporter_too(exporter_route):
    note = note_on(model_of("x @ x"), exporter_route)
    assert ".py:3" in note and "without an exporter too" in note and "other exporter" not in note


def test_a_missing_folder_gets_no_advice(exporter_route, tmp_path):
    options = {"dynamo": exporter_route == "dynamo"} if TORCH >= (2, 5) else {}
    with symbolics.installed() as report, pytest.raises(OSError) as caught:
        torch.onnx.export(model_of("x + 1"), (torch.ones(2),), str(tmp_path / "missing" / "model.onnx"), **options)
    assert not getattr(caught.value, "__notes__", ())
    assert "an export failed" in str(report)

"""`verify=True`, which checks each file as it is exported."""

import pytest
import torch
from harness import export_as_is, model_of, require, tensors
from torch import nn

import symbolics

SIZES = (2, 3), (4, 3)


@pytest.mark.smoke
def test_a_right_file_passes_and_is_in_the_report(route, capsys):
    with symbolics.installed(verify=True) as report:
        export_as_is(model_of("x.softmax(0) + torch.randn_like(x)"), tensors(*SIZES), route)
    (result,) = report.verifications
    assert len(result.checks) == 4 and "ok: the file agrees" in str(report) and "verified" in capsys.readouterr().err


def test_a_library_that_computes_something_else_during_the_export(exporter_route):
    model = model_of("x.sum(0) if torch.onnx.is_in_onnx_export() else x.amax(0)")
    symbolics.install(verify=True)
    with pytest.raises(AssertionError, match="disagrees with PyTorch"):
        export_as_is(model, tensors(*SIZES), exporter_route)
    with symbolics.installed():
        export_as_is(model, tensors(*SIZES), exporter_route)


@pytest.mark.filterwarnings("ignore::symbolics.ExportWarning")
def test_a_guard_is_reported_with_its_line():
    model = model_of("sum(tuple(row for row in x))")
    symbolics.install(verify=True)
    with pytest.raises(AssertionError, match=r"a guard stops this input: .* in Model\d+\.py:3\n"):
        export_as_is(model, tensors(*SIZES), "trace")


def test_the_sides_that_were_tried_are_told(exporter_route, capsys):
    source = """
    if x.size(0) > 3:
        x = x.sin()
    if x.abs().sum() > 1e9:
        x = x.cos()
    return x
    """
    with symbolics.installed(verify=True):
        export_as_is(model_of(source), tensors(*SIZES), exporter_route)
    told = capsys.readouterr().err
    assert "only the false side of the If in Model" in told and ".py:5; both sides of the If in Model" in told


def test_a_bound_of_an_axis_is_kept():
    require("dynamo")
    model, shapes = model_of("x if x.size(0) <= 8 else -x"), ({0: torch.export.Dim("n", min=2, max=8)},)
    with symbolics.installed(verify=True) as report:
        torch.onnx.export(model, (torch.ones(2, 3),), dynamic_shapes=shapes, dynamo=True, verbose=False)
    assert "n=8" in str(report)


def test_the_model_is_checked_in_the_mode_that_the_tracer_gives_it(tmp_path):
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout()).train()
    options = {"dynamo": False} if hasattr(torch.onnx, "ONNXProgram") else {}
    with symbolics.installed(verify=True), open(tmp_path / "model.onnx", "wb") as file:
        torch.onnx.export(model, torch.randn(4, 3), file, **options)
    assert model.training

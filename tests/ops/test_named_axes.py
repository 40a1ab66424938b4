"""A named `Dim` stays dynamic where the exporter alone would quietly make it static."""

import pytest
import torch
from harness import assert_close, eager, export_warnings, model_of, needs_a_recent_torch, runner

import symbolics

pytestmark = needs_a_recent_torch

KEPT = {
    "loop": "torch.stack([row.cumsum(0) for row in x]) * mask[:, None]",
    "float": "x * float(x.size(0)) + mask[:, None]",
    "repeated_list": "torch.stack([x] * x.size(0)) + mask[:, None]",
    "range_as_an_index": "x[range(x.size(0)), (mask > 0).long()]",
    "batched_product": "torch.eye(2) @ x.view(-1, 2, 2) + mask[:, None, None]",
}


def batch_of(size):
    return torch.randn(size, 4), torch.randn(size)


def exported(model, size, description):
    """The file, and the warnings."""
    with symbolics.installed(), export_warnings() as messages:
        program = torch.onnx.export(
            model,
            batch_of(size),
            input_names=["in0", "in1"],
            dynamic_shapes=({0: description}, {0: description}),
            verbose=False,
        )
    return program.model_proto, messages


def assert_serves(proto, model, *sizes):
    run = runner(proto)
    for inputs in map(batch_of, sizes):
        assert_close(run(*inputs), eager(model, inputs))


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("name", KEPT)
def test_a_bounded_axis_stays_dynamic(name, size):
    model = model_of(KEPT[name], "x, mask")
    proto, messages = exported(model, size, torch.export.Dim("batch", min=1, max=64))
    assert not messages
    assert proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert_serves(proto, model, 1, 2, 7)


def test_a_size_of_one_that_python_takes_stays_linked():
    model = model_of(KEPT["repeated_list"], "x, mask")
    proto, messages = exported(model, 1, torch.export.Dim.DYNAMIC)
    assert not messages
    assert_serves(proto, model, 1, 5)


def test_an_axis_that_cannot_be_kept_is_static_with_a_warning():
    model = model_of("sum(tuple(row * 2 for row in x)) * mask.sum()", "x, mask")
    proto, (message,) = exported(model, 3, torch.export.Dim("batch"))
    assert ".py:3, Python loops over axis 0 of `x`" in message
    assert_serves(proto, model, 3)
    with pytest.raises(Exception, match="invalid dimensions"):
        assert_serves(proto, model, 4)


@pytest.mark.parametrize("size", [1, 3])
def test_an_axis_that_the_model_fixes_is_static_without_a_warning(size):
    model = model_of("self.layer(x.t()) * mask.sum()", "x, mask", layer=torch.nn.Linear(size, 2))
    proto, messages = exported(model, size, torch.export.Dim("batch"))
    assert not messages
    assert_serves(proto, model, size)

"""Models with Python branches, and inputs that take each side."""

import pytest
import torch
from harness import assert_close, eager, export, export_warnings, model_of
from torch import nn


def levels(*means):
    """One input near each mean, with a batch that grows."""
    return [(torch.rand(2 + number, 4) * 0.2 + mean,) for number, mean in enumerate(means)]


def lengths(*sizes):
    return [(torch.randn(2, size),) for size in sizes]


def batches(*sizes):
    return [(torch.randn(size, 4),) for size in sizes]


def model_with(source, arguments="x"):
    """It has three layers and some stored tensors, and returns `x.tanh()` unless `source` returns."""
    layers = {name: nn.Linear(4, 4) for name in "abc"}
    stored = {"steps": torch.tensor([2, 1, 0]), "gain": nn.Parameter(torch.ones(2))}
    model = model_of(f"{source}\nreturn x.tanh()", arguments, **layers, **stored)
    model.register_buffer("kept", torch.tensor([3.0, 4.0]))
    return model


def place_of(model, line):
    """Of a line of the source, counted from 1."""
    return f"{type(model).__name__}.py:{line + 2}"


def guarded(model, inputs, route, **options):
    """The file, and the one warning."""
    with export_warnings() as messages:
        proto = export(model, inputs, route, **options)
    (message,) = messages
    return proto, message


def assert_stops(run, args, model, line=1):
    with pytest.raises(Exception, match=f"symbolics guard.*{place_of(model, line)}"):
        run(*args)


def count_stopped(run, model, inputs):
    """The inputs that a guard stops. All others must give the model's results."""
    errors = []
    for args in inputs:
        try:
            got = run(*args)
        except Exception as error:
            errors.append(str(error))
        else:
            assert_close(got, eager(model, args))
    assert all("symbolics guard" in each for each in errors), errors
    return len(errors)

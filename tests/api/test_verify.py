"""symbolics.verify: what it rejects, what it accepts, and how it says so."""

import io
import random
import sys
import tracemalloc

import numpy as np
import onnx
import pytest
import torch
from harness import OLD_RUNTIME, TORCH, export, export_as_is, model_of, require, scrambled, tensors
from torch import nn

import symbolics

pytestmark = pytest.mark.smoke

LEGACY = {"dynamo": False} if TORCH >= (2, 5) else {}


def chances(*shapes, dtype=torch.float32):
    return [((torch.rand(shape) * 0.35 + 0.05).to(dtype),) for shape in shapes]


def file_of(source, inputs):
    return export(model_of(source), inputs, "trace")


@pytest.mark.skipif(TORCH < (2, 13), reason="stock's faults differ in older versions")
@pytest.mark.parametrize(
    ("source", "route", "shapes", "dtype"),
    [
        ("torch.bernoulli(x)", "dynamo", [(3, 4)], torch.float32),
        ("torch.normal(2.0, x)", "trace", [(3, 4)], torch.float32),
        ("F.dropout(x * 2, 0.3, True) + 1", "trace", [(3, 4)], torch.float32),
        ("x + torch.randn(3, 4, dtype=x.dtype)", "trace", [(3, 4)], torch.float16),
        ("torch.empty_like(x).normal_()", "trace", [(3, 4)], torch.float32),
        ("x.unfold(-2, 2, 2)", "trace", [(2, 4, 2)], torch.float32),
        ("F.adaptive_avg_pool2d(x, 3)", "dynamo", [(2, 2, 7, 10), (2, 2, 11, 8)], torch.float32),
    ],
)
def test_rejects_stocks_file_and_accepts_ours(source, route, shapes, dtype):
    model, inputs = model_of(source), chances(*shapes, dtype=dtype)
    assert not symbolics.verify(model, export_as_is(model, inputs, route), inputs, runs=200).ok
    symbolics.verify(model, export(model, inputs, route), inputs, runs=200).assert_ok()


@pytest.mark.parametrize("shape", [(3, 4), (40, 50)])
@pytest.mark.parametrize(
    ("wrong", "problem"),
    [
        ("x + torch.sin(x * 1000) * 1.4", "frozen"),
        ("x + torch.randn(1)", "shared"),
        ("x + torch.randn(x.size(0), 1)", "shared"),
        ("x + torch.randn_like(x) * 1.1", "spread"),
        ("x + torch.randn_like(x) + 0.15", "centred|distribution"),
        ("x + torch.randn_like(x).sign() * 0.8", "spread|distribution"),
        ("x + torch.randn_like(x) / (torch.rand_like(x) > 0.01)", "infinity"),
    ],
)
def test_wrong_noise_is_caught(wrong, problem, shape):
    inputs = chances(shape)
    result = symbolics.verify(model_of("x + torch.randn_like(x)"), file_of(wrong, inputs), inputs)
    with pytest.raises(AssertionError, match=problem):
        result.assert_ok()


def test_noise_shared_between_outputs_is_caught():
    inputs = chances((30, 40))
    file = file_of("z = torch.randn_like(x)\nreturn z, z + 1", inputs)
    result = symbolics.verify(model_of("torch.randn_like(x), torch.randn_like(x) + 1"), file, inputs, runs=200)
    assert [check.ok for check in result.checks] == [True, False] and "shared with" in str(result)


def test_noise_that_the_model_lacks_is_caught():
    inputs = chances((3, 4))
    assert "random where" in str(symbolics.verify(model_of("x"), file_of("x + torch.randn_like(x)", inputs), inputs))


def test_deterministic_parts_are_still_compared_by_value():
    inputs = chances((30, 40))
    source = "torch.randn_like(x), x * {0}, torch.cat([torch.rand_like(x), x[-1:, :] * {0}])"
    right = symbolics.verify(model_of(source.format(2)), file_of(source.format(2), inputs), inputs, runs=100)
    wrong = symbolics.verify(model_of(source.format(2)), file_of(source.format(2.01), inputs), inputs, runs=100)
    assert right.ok and [check.random for check in right.checks] == [True, False, True]
    assert [check.ok for check in wrong.checks] == [True, False, False]


@pytest.mark.parametrize(
    "source",
    [
        "torch.bernoulli(x / 500)",
        "torch.empty_like(x).cauchy_()",
        "x + torch.randn(1)",
        "torch.multinomial(x, 3)",
        "x[torch.rand_like(x) > 0.5]",
        "torch.randn_like(x).log()",
        "F.dropout(x, 0.5, True).softmax(1), x[:0]",
    ],
)
def test_awkward_distributions_raise_no_alarm(source):
    inputs = chances((3, 4))
    assert symbolics.verify(model_of(source), file_of(source, inputs), inputs, runs=300)


def test_the_tolerance_it_names_passes():
    inputs = tensors((3, 4))
    model, file = model_of("x"), file_of("x + 0.0123", inputs)
    (check,) = symbolics.verify(model, file, inputs).checks
    assert not check.ok and check.error == pytest.approx(0.0123, rel=1e-3)
    assert symbolics.verify(model, file, inputs, rtol=check.tolerance, atol=check.tolerance)
    assert not symbolics.verify(model, file, inputs, rtol=check.tolerance * 0.8, atol=check.tolerance * 0.8)


@pytest.mark.parametrize(
    ("wrong", "problem"),
    [("x.double()", "dtype float64"), ("x[0]", "shape [4]"), ("x + 0, x + 1", "the file 2"), ("x / 0", "infinity")],
)
def test_wrong_forms_are_named(wrong, problem):
    inputs = tensors((3, 4))
    result = symbolics.verify(model_of("x"), file_of(wrong, inputs), inputs[0])
    assert not result.ok and problem in str(result)


def test_every_form_of_file(tmp_path):
    model, inputs = nn.Linear(40, 40).eval(), tensors((2, 40))
    proto = export(model, inputs, "trace")
    before = proto.SerializeToString()
    onnx.save(onnx.load_from_string(before), tmp_path / "m.onnx", save_as_external_data=True)
    files = [proto, before, io.BytesIO(before), tmp_path / "m.onnx", str(tmp_path / "m.onnx")]
    if TORCH >= (2, 6):
        files.append(torch.onnx.export(model, inputs[0], dynamo=True, verbose=False))
    assert all(symbolics.verify(model, file, inputs) for file in files) and proto.SerializeToString() == before


@pytest.mark.parametrize("names", [None, ["p", "q", "r"]])
def test_keywords_unused_inputs_and_nested_outputs(names, exporter_route):
    nothing = "None" if exporter_route == "dynamo" and TORCH >= (2, 10) else ""  # the others refuse to return it
    model = model_of(f"{{'a': (pair[1] - late, {nothing}), 'b': [pair[1] * 2]}}", "pair, skipped=None, late=None")
    args = (torch.randn(2), torch.randn(2)), {"late": torch.randn(2)}
    if exporter_route == "dynamo":
        file = torch.onnx.export(model, args[:1], kwargs=args[1], dynamo=True, verbose=False, input_names=names)
    else:
        torch.onnx.export(model, args, file := io.BytesIO(), input_names=names, **LEGACY)
    assert symbolics.verify(model, file, args) and symbolics.verify(model, file, args[:1], kwargs=args[1])


def test_scripted_model_with_a_default():
    require("script")
    model, inputs = model_of("x * factor", "x, factor: float = 2.0"), tensors((2,))
    assert symbolics.verify(torch.jit.script(model), export(model, inputs, "script"), inputs)


def test_bfloat16_inputs_and_outputs():
    inputs, source = tensors((3, 4), dtype=torch.bfloat16), "(x.float() * 2).to(x.dtype)"
    if OLD_RUNTIME:
        with pytest.raises(ImportError, match="newer onnxruntime"):
            symbolics.verify(model_of(source), file_of(source, inputs), inputs)
        return
    assert symbolics.verify(model_of(source), file_of(source, inputs), inputs)
    assert not symbolics.verify(model_of("x"), file_of(source, inputs), inputs)


def test_a_file_that_does_not_load_or_run_is_a_result():
    inputs = tensors((2, 3), (2, 4))
    garbage = symbolics.verify(model_of("x"), b"not a model", inputs)
    assert not garbage.ok and "cannot load" in str(garbage)
    static = symbolics.verify(model_of("x + 1"), file_of("x + 1", inputs[:1]), inputs)
    assert [check.ok for check in static.checks] == [True, False] and "invalid dimensions" in str(static)


def test_untried_dynamic_axes_are_named():
    inputs = tensors((2, 3), (4, 5), (4, 3))
    model, file = model_of("x + 1"), file_of("x + 1", inputs)
    assert "only one size was tried for in0[0], in0[1]" in str(symbolics.verify(model, file, inputs[0]))
    assert "only one size was tried for in0[1]" in str(symbolics.verify(model, file, inputs[::2]))
    assert not symbolics.verify(model, file, inputs).notes


def test_nothing_is_left_changed():
    model = scrambled(model_of("self.norm(x.add_(1)) + torch.randn_like(x) + 0 * self.other()", norm=nn.BatchNorm1d(4)))
    model.other, inputs = lambda: random.random() + np.random.rand(), tensors((8, 4))
    file = export(model.train(), inputs, "trace")

    def state():
        tensors = [*model.buffers(), *inputs[0], torch.get_rng_state()]
        return [each.tolist() for each in tensors], random.getstate(), np.random.get_state()[2], model.norm.training

    before = state()
    assert symbolics.verify(model, file, inputs, runs=100)
    assert state() == before


def test_memory_does_not_grow_with_runs_times_size():
    inputs = tensors((100, 200))
    model, file = model_of("torch.randn_like(x)"), file_of("torch.randn_like(x)", inputs)

    def peak(runs):
        tracemalloc.start()
        symbolics.verify(model, file, inputs, runs=runs)
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    peak(10)
    assert peak(200)[0] < 1.5 * peak(20)[0]


def test_progress_shows_only_on_a_terminal(monkeypatch):
    inputs = tensors((2,))
    model, file = model_of("torch.randn_like(x)"), file_of("torch.randn_like(x)", inputs)
    for is_terminal in (True, False):
        stream = type("Stream", (io.StringIO,), {"isatty": lambda self, answer=is_terminal: answer})()
        monkeypatch.setattr(sys, "stderr", stream)
        symbolics.verify(model, file, inputs, runs=20)
        assert ("/20" in stream.getvalue()) == is_terminal


def test_the_callers_mistakes_name_their_cause(monkeypatch):
    x = torch.ones(2)
    model, file = model_of("x + 1"), file_of("x + 1", [(x,)])
    with pytest.raises(FileNotFoundError, match=r"nowhere.onnx does not exist"):
        symbolics.verify(model, "nowhere.onnx", (x,))
    with pytest.raises(ValueError, match="wrong number of inputs for the model"):
        symbolics.verify(model, file, (x, x))
    with pytest.raises(ValueError, match="wrong number of inputs for the file, which takes 2"):
        symbolics.verify(model, export(model_of("x + y", "x, y"), [(x, x)], "trace"), (x,))
    with pytest.raises(ValueError, match="MadeUpProvider is not available"):
        symbolics.verify(model, file, (x,), providers=["MadeUpProvider", "CPUExecutionProvider"])
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(ImportError, match="needs onnxruntime"):
        symbolics.verify(model, file, (x,))

"""Wrong files that could pass `verify`, and right ones that could fail."""

import dataclasses
import io
import threading

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from harness import TORCH, export, export_as_is, model_of, require, scrambled, tensors
from torch import nn

import symbolics
from symbolics._verify.runtime import OnnxRuntime

TRACE = {"dynamo": False} if TORCH >= (2, 5) else {}


def file_of(model, args, route="trace", **options):
    if route == "dynamo":
        return torch.onnx.export(model, args, dynamo=True, verbose=False, **options)
    torch.onnx.export(model, args, file := io.BytesIO(), **options, **TRACE)
    return file


@pytest.mark.smoke
@pytest.mark.parametrize("names", [None, ["a", "b"]])
def test_a_file_that_reads_another_argument_fails(names, exporter_route):
    args = torch.randn(3), torch.randn(3)
    reads_a, reads_b = model_of("a.exp()", "a, b"), model_of("b.exp()", "a, b")
    file = file_of(reads_b, args, exporter_route, input_names=names)
    assert symbolics.verify(reads_b, file, args) and not symbolics.verify(reads_a, file, args)


def test_names_that_leave_it_open_are_refused():
    args = torch.randn(3), torch.randn(3)
    reads_a, reads_b = model_of("a.exp()", "a, b"), model_of("b.exp()", "a, b")
    numbered, unnumbered = (file_of(reads_b, args, input_names=names) for names in (["in0", "in1"], ["p", "q"]))
    assert symbolics.verify(reads_b, numbered, args) and symbolics.verify(reads_b, unnumbered, args)
    for model, file in ((reads_a, numbered), (model_of("a + b", "a, b"), unnumbered)):
        with pytest.raises(ValueError, match=r"not clear which of the arguments \(a, b\).*input_names="):
            symbolics.verify(model, file, args)
    assert not symbolics.verify(reads_a, unnumbered, args, input_names=["p", "q"])


@pytest.mark.parametrize("names", [None, ["p", "q"]])
def test_the_order_of_a_dict_does_not_hide_swapped_arguments(names, exporter_route):
    a, b = torch.randn(3), torch.randn(3)
    right, swapped = model_of("a - b", "a, b"), model_of("b - a", "a, b")
    for model in (right, swapped):
        file = file_of(model, (a, b), exporter_route, input_names=names)
        assert symbolics.verify(right, file, {"b": b, "a": a}).ok == (model is right)


def test_keywords_in_another_order_on_dynamo():
    require("dynamo")
    model, kwargs = model_of("a - b", "a, b"), {"b": torch.randn(3), "a": torch.randn(3)}
    assert symbolics.verify(model, file_of(model, (), "dynamo", kwargs=kwargs, input_names=["p", "q"]), kwargs)


def test_an_argument_that_the_file_has_frozen_fails():
    model, args = model_of("a * float(b)", "a, b"), (torch.randn(3), torch.tensor(2.0))
    assert "the model reads `b`, and the file has no such input" in str(
        symbolics.verify(model, file_of(model, args), args)
    )


@pytest.mark.parametrize(
    "source",
    [
        "torch.manual_seed(1)\nreturn x + torch.randn_like(x)",
        "first = torch.randn_like(x)\ntorch.manual_seed(1)\nreturn first, torch.randn_like(x)",
        "x + torch.randn(x.shape, generator=torch.Generator().manual_seed(1))",
    ],
)
@pytest.mark.parametrize("noise", ["runtime", "inputs"])
def test_a_model_that_seeds_itself_fails_against_fresh_noise(source, noise):
    inputs = tensors((4, 5))
    fresh = "torch.randn_like(x), torch.randn_like(x)" if "first" in source else "x + torch.randn_like(x)"
    result = symbolics.verify(model_of(source), export(model_of(fresh), inputs, "trace", noise=noise), inputs, runs=100)
    assert not result and "seeds its own generator" in str(result)


@pytest.mark.parametrize(
    ("source", "size"),
    [("y = self.conv(x)\nreturn y / int(y.size(2))", "in0_2=2061"), ("x if x.size(2) > 1 else -x", "in0_2=1.")],
)
def test_resizing_goes_far_and_down_to_one(source, size):
    model = model_of(source, conv=nn.Conv1d(1, 2, 10, stride=320))
    inputs = tensors((1, 1, 20), (1, 1, 21))
    result = symbolics.verify(model, export_as_is(model, inputs, "trace"), inputs[0], resize=True)
    (failed,) = {check.input for check in result.checks if not check.ok}
    assert f"Input {failed} is input 0 with {size}" in str(result)


STEP = """
keys = torch.cat([past, x], 1)
return (keys * mask[:, : keys.size(1)]).sum(1) + mask.size(1)
"""


@pytest.mark.parametrize("length", [{}, {1: "new"}], ids=["static", "dynamic"])
@pytest.mark.parametrize("batches", [("n", "n", "n"), ("a", "b", "c")], ids=["shared", "apart"])
def test_resizing_keeps_a_sum_of_axes(length, batches):
    """The file holds only while the mask is as long as the keys."""
    args = torch.randn(2, 2), torch.randn(2, 5), torch.ones(2, 7)
    axes = [length, {1: "old"}, {1: "all"}]
    dynamic_axes = {f"in{place}": {0: batches[place], **own} for place, own in enumerate(axes)}
    file = export(
        model_of(STEP.replace("mask.size(1)", "keys.size(1)"), "x, past, mask"),
        [args],
        "trace",
        dynamic_axes=dynamic_axes,
    )
    result = symbolics.verify(model_of(STEP, "x, past, mask"), file, args, resize=True)
    assert result and "old=6, all=8" in str(result) and "only one size" not in str(result)


class Cache:
    def __init__(self, keys):
        self.keys, self.length, self.lock = keys, keys.size(1), threading.Lock()


@dataclasses.dataclass
class Result:
    mean: torch.Tensor
    cache: Cache


class Step(nn.Module):
    def forward(self, x, cache):
        cache.keys = torch.cat([cache.keys, x], 1)
        cache.length += x.size(1)
        return Result(cache.keys.sum(1) / cache.length, cache)


@pytest.mark.skipif(TORCH < (2, 6), reason="objects need torch 2.6")
def test_objects_are_lent_and_resized_with_their_counters(exporter_route):
    args = torch.randn(2, 1), Cache(torch.randn(2, 5))
    axes = {"dynamic_axes": {"cache.keys": {1: "past"}}}
    if exporter_route == "dynamo":
        axes = {"dynamic_shapes": (None, [{1: torch.export.Dim("past")}])}
    with symbolics.installed():
        file = file_of(Step().eval(), args, exporter_route, **axes)
    result = symbolics.verify(Step().eval(), file, args, resize=True)
    assert result and "past=6" in str(result) and args[1].length == 5 == args[1].keys.size(1)


@pytest.mark.smoke
def test_numpy_inputs_and_a_sparse_buffer():
    model, inputs = model_of("x * 2"), tensors((2, 3))
    file = export(model, inputs, "trace")
    model.register_buffer("edges", torch.eye(3).to_sparse())
    array = inputs[0][0].numpy()
    assert all(symbolics.verify(model, file, given) for given in (array, (array[::-1],), {"x": array}))


@pytest.mark.parametrize(
    "source", ["x.topk(40).indices", "x.sort(descending=True).indices", "x.argmax(1), x.max(0)[1]"]
)
def test_ties_pass(source):
    inputs = [(torch.randint(3, (4, 200)).float(),)]
    assert symbolics.verify(model_of(source), export(model_of(source), inputs, "trace"), inputs)


def test_a_tie_is_named_only_where_it_matters():
    inputs = [(torch.randint(3, (4, 20)).float(),)]
    file = export(model_of("19 - x.flip(1).argmax(1), x.max(1)[0] + 1"), inputs, "trace")
    result = symbolics.verify(model_of("x.argmax(1), x.max(1)[0]"), file, inputs)
    assert ["tie in argmax" in check.problem for check in result.checks] == [True, False]
    assert not any(check.ok for check in result.checks)


@pytest.mark.parametrize("keep_io_types", [True, False])
@pytest.mark.parametrize("tool", ["onnxruntime.transformers.float16", "onnxconverter_common.float16"])
@pytest.mark.parametrize("noise", ["", " + torch.randn_like(x) * torch.rand_like(x)"], ids=["plain", "noisy"])
@pytest.mark.slow_with(tool="onnxconverter_common.float16", keep_io_types=False)
@pytest.mark.slow_with(tool="onnxruntime.transformers.float16", keep_io_types=True)
def test_a_file_converted_to_float16(tool, keep_io_types, noise):
    layers = scrambled(nn.Sequential(nn.Linear(32, 64), nn.LayerNorm(64), nn.Tanh(), nn.Linear(64, 32)))
    model, inputs = model_of(f"self.layers(x){noise}", layers=layers), tensors((4, 32))
    for factor in (1.0, 1.1):
        proto = export(model_of(f"(self.layers(x){noise}) * {factor}", layers=layers), inputs, "trace", 17)
        original = export(model, inputs, "trace", 17)
        converted = pytest.importorskip(tool).convert_float_to_float16(proto, keep_io_types=keep_io_types)
        for source in (model, original):
            result = symbolics.verify(source, converted, inputs, runs=200)
            assert result.ok == (factor == 1) and "computes in float16" in str(result), result


def test_cuda_is_asked_for_full_float32(monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    given = ["CUDAExecutionProvider", ("CUDAExecutionProvider", {"use_tf32": 1})]
    assert [options["use_tf32"] for _, options in OnnxRuntime(given)._providers] == [0, 1]


@pytest.mark.smoke
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"atol": float("nan")}, "atol must be a finite number"),
        ({"rtol": -1}, "rtol must be a finite number"),
        ({"atol": np.inf}, "atol must be a finite number"),
        ({"runs": 10.5}, "runs must be a whole number"),
        ({"model": 3}, "model must be a module"),
        ({"onnx_file": 3}, "onnx_file must be a path"),
        ({"kwargs": [1]}, "kwargs must be a dict"),
        ({"inputs": (torch.ones(2, 5),)}, "the model fails on input 0: RuntimeError"),
    ],
)
def test_a_bad_argument_gets_one_sentence(arguments, message):
    model, inputs = nn.Linear(3, 2).eval(), tensors((2, 3))
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        symbolics.verify(**{"model": model, "onnx_file": export(model, inputs, "trace"), "inputs": inputs, **arguments})
    assert "\n" not in str(caught.value)


def test_many_outputs_show_their_failures_and_a_sum():
    inputs = tensors((3,))
    file = export(
        model_of("[x + n + int(n == 37) for n in range(50)]"),
        inputs,
        "trace",
        output_names=list(map("y{}".format, range(50))),
    )
    lines = str(symbolics.verify(model_of("[x + n for n in range(50)]"), file, inputs)).splitlines()
    assert len(lines) == 4 and "y37" in lines[2] and lines[3].startswith("49 checks pass")


def test_a_released_record_still_serves():
    """As the first release wrote it, with a draw that the exporter has dropped."""
    proto = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[4, 5] x) => (float[4, 5] y) { noise = RandomNormalLike(x)  y = Add(x, noise) }""")
    draws = '[{"value":null,"kind":null,"block":0},{"value":"noise","kind":"normal","block":0}]'
    onnx.helper.set_model_props(proto, {"symbolics.draws": f'{{"version":1,"noise":"runtime","draws":{draws}}}'})
    result = symbolics.verify(model_of("torch.rand(3)\nreturn x + torch.randn_like(x)"), proto, tensors((4, 5)))
    assert result and result.checks[0].compared_by == "value, same noise"


@pytest.mark.skipif(TORCH < (2, 13), reason="not tested on older versions")
def test_draws_inside_a_cond():
    model = model_of("torch.cond(x.sum() > 0, lambda y: y + torch.randn_like(y), torch.neg, (x,))")
    args = (torch.rand(3, 4),)
    result = symbolics.verify(model, export(model, [args], "dynamo"), args)
    assert result.ok and result.checks[0].compared_by == "value, same noise"

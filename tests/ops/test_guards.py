"""What a file cannot hold makes it fail at run time, with the user's line."""

import signal

import onnxslim
import pytest
import torch
from branching import assert_stops, guarded, lengths, levels, model_with, place_of
from deployed import build_engine, openvino_runner
from harness import (
    OLD_RUNTIME,
    TORCH,
    assert_close,
    check,
    eager,
    export,
    export_warnings,
    model_of,
    op_counts,
    require,
    runner,
    tensors,
)

import symbolics

OTHER_RESULTS = "if x.mean() < 0:\n    return x, x"
GAPS = {
    "other_results": (OTHER_RESULTS, "number, nesting or dtype"),
    "no_translation": ("if x.mean() < 0:\n    x = torch.special.airy_ai(x)", "cannot be exported"),
    "pythons_own_error": ("if x.mean() < 0:\n    first, second = [x]", "not enough values"),
    "reworded_failure": (
        "if x.mean() < 0:\n    try:\n        x.view(7)\n    except Exception:\n        raise ValueError('bad')",
        "fails at export",
    ),
    "absorbed_failure": (
        "if x.mean() < 0:\n    try:\n        x = x.view(3, 4)\n    except Exception:\n        x = x * 2",
        "the model goes on",
    ),
}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.smoke] * (name == "other_results")) for name in GAPS]
)
def test_a_side_that_cannot_be_captured(name, exporter_route):
    source, cause = GAPS[name]
    model, (example, other, bad) = model_with(source), levels(1, 2, -1)
    if name in ("reworded_failure", "absorbed_failure"):  # with a dynamic batch, torch.export would assume a size
        other, bad = (example[0] * 2,), (-example[0],)
    proto, message = guarded(model, [example, other], exporter_route)
    assert place_of(model, 1) in message and cause in message
    run = runner(proto)
    assert_close(run(*other), eager(model, other))
    assert_stops(run, bad, model)


def test_an_eager_call_at_other_sizes_is_stopped_before_it_takes_much_memory():
    require("dynamo")
    lengths_seen = []

    def note(scores):
        if type(scores) is torch.Tensor:  # and no stand-in
            lengths_seen.append(scores.size(1))

    source = "self.note(x[:, :, None] * x[:, None])\nif x.size(1) > 5000:\n    first, second = [x]"
    model = model_with(source)
    model.note = note
    proto, message = guarded(model, lengths(3, 7), "dynamo")
    assert place_of(model, 2) in message and max(lengths_seen) == 3
    assert_stops(runner(proto), lengths(5001)[0], model, line=2)


class SineOfIntegers(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return -x

    @staticmethod
    def symbolic(g, x):
        return g.op("Sin", g.op("Cast", x, to_i=7)).setType(x.type())


def test_a_side_that_is_invalid_does_not_keep_the_file_from_loading():
    model, inputs = model_of("self.odd(x) if x.mean() < 0 else x + 1", odd=SineOfIntegers.apply), levels(1, -1)
    run = runner(guarded(model, inputs, "trace")[0])
    assert_close(run(*inputs[0]), eager(model, inputs[0]))
    assert_stops(run, inputs[1], model)


def test_a_failed_call_that_the_example_survives_is_refused():
    model = model_with("try:\n    x = x.view(-1, 3)\nexcept RuntimeError:\n    x = x * 2")
    with pytest.raises(symbolics.UnsupportedError, match=place_of(model, 2)):
        export(model, levels(1, 2), "trace")


@pytest.mark.skipif(OLD_RUNTIME, reason="its time to load doubles with each nested If")
def test_a_loop_on_the_data_holds_32_paths():
    model = model_with("while x.abs().max() > 1:\n    x = x / 2")
    inputs = levels(3, 0.1, 2**31, 2**32)
    proto, message = guarded(model, inputs, "trace")
    assert "more than 32 paths" in message
    run = runner(proto)
    for args in inputs[:3]:
        assert_close(run(*args), eager(model, args))
    assert_stops(run, inputs[3], model)


def test_32_paths_need_no_guard():
    model = model_with("for i in range(5):\n    x = x * 1.5 if x[0, i % 4] > i else x + 1")
    assert op_counts(check(model, levels(-3, 0.5, 1.5, 9), "trace"))["If"] == 5


def test_the_limit_is_seen_after_a_few_runs():
    model, calls = model_with("for _ in range(70):\n    x = x * 1.2\n    if x.max() > 1e9:\n        x = x / 4"), []
    model.register_forward_pre_hook(lambda *_: calls.append(None))
    proto, _ = guarded(model, levels(1, 2), "trace")
    assert len(calls) <= 5
    assert_stops(runner(proto), levels(1e4)[0], model, line=3)


@pytest.mark.parametrize("rule", ["count > 3", "count == 2"])
def test_branches_that_only_count_are_not_taken_for_logging(rule):
    source = f"count = 0\nfor i in range(8):\n    if x.max() > i:\n        count += 1\nx = x * 2 if {rule} else x"
    model, inputs = model_with(source), levels(5.5, 1.5)
    assert_stops(runner(guarded(model, inputs, "trace")[0]), inputs[1], model, line=3)


@pytest.mark.skipif(OLD_RUNTIME, reason="its time to load doubles with each nested If")
def test_a_loop_that_never_ends_on_the_other_side():
    model = model_with("n = x.new_zeros(())\nwhile n + x.sum() * 0 != 0:\n    n = n - 1")
    assert_close(runner(guarded(model, levels(1), "trace")[0])(torch.zeros(2, 4)), [torch.zeros(2, 4)])


def test_a_loop_before_a_failure_is_not_tried_for_ever():
    model = model_with("if x.mean() < 0:\n    while x.max() > 9:\n        x = x / 2\n    first, second = [x]")
    inputs = levels(1, -1)
    assert_stops(runner(guarded(model, inputs, "trace")[0]), inputs[1], model)


def test_an_assert_that_fails_only_at_the_examples_size_is_no_check():
    model = model_with("if x.size(1) == 1:\n    x = x.squeeze(1)\n    assert x.dim() == 1\n    return x, x")
    inputs = lengths(4, 1)
    assert_stops(runner(guarded(model, inputs, "trace")[0]), inputs[1], model)


def test_the_guard_speaks_before_the_examples_path_fails(exporter_route):
    model = model_with("if x.size(1) % 2:\n    return x, x\nx = x.view(2, -1, 2)")
    inputs = lengths(4, 5)
    assert_stops(runner(guarded(model, inputs, exporter_route)[0]), inputs[1], model)


LOST_NUMBERS = [
    "self.kept.copy_(x[0, :2]); x = x + self.kept[0].long().tolist()",
    "x = x / math.atan2(x.size(0), 0.5)",
    "x = sum(tuple(x[i] for i in range(len(x))))",
    "x = x * 2 if x.min().long().tolist() == -1 or x.min().tolist() < -0.5 else x",
    "x = x * (x[0] > 0).tolist()[0]",
    "x = {'0': self.a, '1': self.b}[str((x.mean() > 0).long().item())](x)",
]


@pytest.mark.parametrize("source", LOST_NUMBERS)
def test_a_number_that_leaves_the_trace_is_held_to_the_examples(source):
    model, inputs = model_with(source), levels(1, -1)
    proto, message = guarded(model, inputs, "trace")
    assert place_of(model, 1) in message
    run = runner(proto)
    assert_close(run(*inputs[0]), eager(model, inputs[0]))
    assert_stops(run, inputs[1], model)


def test_a_loop_over_chunks_keeps_running_at_the_sizes_that_it_serves(exporter_route):
    model = model_with("x = sum(tuple(x[:, i : i + 64].amax(1) for i in range(0, x.size(1), 64)))")
    inputs = lengths(8, 64)
    proto, message = guarded(model, inputs, exporter_route)
    assert place_of(model, 1) in message
    assert_close(runner(proto)(*inputs[1]), eager(model, inputs[1]))
    assert_stops(runner(proto), lengths(65)[0], model)


def test_a_number_is_guarded_only_on_the_path_that_uses_it():
    model = model_with("peak = x.max().tolist()\nif x.mean() < 0:\n    x = x * peak")
    inputs = levels(1, 2, -1)
    run = runner(guarded(model, inputs, "trace")[0])
    assert_close(run(*inputs[1]), eager(model, inputs[1]))
    assert_stops(run, inputs[2], model)


@pytest.mark.parametrize(
    "source", ["print(float(x.mean()), int(x.size(0)), x[0].tolist(), x.argmax().item())", "assert int(x.max()) < 99"]
)
def test_a_number_that_is_only_logged_or_checked_gets_no_guard(source, exporter_route):
    if exporter_route == "dynamo" and TORCH < (2, 9):
        pytest.skip("this exporter keeps the nodes that compute them")
    assert set(op_counts(check(model_with(source), levels(1, -1), exporter_route))) == {"Tanh"}


def test_guards_copy_one_output_and_survive_onnxslim(exporter_route):
    model = model_of("if x.mean() < 0:\n    return x\nif x.max() > 9:\n    return x\nreturn x + 1, x * 2")
    inputs = levels(1, -1, 20)
    proto, _ = guarded(model, inputs, exporter_route)
    assert op_counts(proto)["Gather"] == 1
    run = runner(onnxslim.slim(proto))
    assert_close(run(*inputs[0]), eager(model, inputs[0]))
    assert_stops(run, inputs[1], model, line=1)
    assert_stops(run, inputs[2], model, line=3)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_openvino_takes_branches_and_stops_at_a_guard(is_dynamic, exporter_route):
    model = model_with(f"{OTHER_RESULTS}\nx = self.a(x).mean(1) if x.max() > 1.5 else x[:, 1]")
    inputs = levels(1, 2) if is_dynamic else [*levels(1), *levels(2)]
    run = openvino_runner(guarded(model, inputs, exporter_route, target="openvino")[0])
    for args in inputs:
        assert_close(run(*args), eager(model, args))
    assert_stops(run, (-inputs[0][0],), model)


def test_tensorrt_builds_a_branch_and_is_refused_a_guard(exporter_route):
    inputs = levels(1, -1)
    build_engine(
        check(model_with("x = self.a(x) if x.mean() > 0 else x"), inputs, exporter_route, target="tensorrt"), inputs
    )
    model = model_with(OTHER_RESULTS)
    with pytest.raises(Exception, match=f"{place_of(model, 1)}.*TensorRT for RTX cannot be made to fail.*strict=False"):
        export(model, inputs, exporter_route, target="tensorrt")


@pytest.mark.parametrize("target", ["portable", "tensorrt"])
def test_without_strict_there_is_a_warning_and_no_guard(target, exporter_route):
    model, inputs = model_with(f"{OTHER_RESULTS}\nx = x + 1 if x.max() > 1.5 else x"), levels(1, 2)
    proto, message = guarded(model, inputs, exporter_route, strict=False, target=target)
    assert place_of(model, 1) in message and "wrong result" in message
    assert (op_counts(proto)["If"], op_counts(proto)["Gather"]) == (1, 0)
    assert_close(runner(proto)(*inputs[1]), eager(model, inputs[1]))


@pytest.mark.skipif(TORCH < (2, 1), reason="this exporter has no translation to fall back on")
def test_without_strict_a_refused_operator_is_left_to_stock():
    model = model_of("x.scatter_reduce(0, torch.zeros_like(x).long(), x, 'amax')")
    with pytest.raises(symbolics.UnsupportedError):
        export(model, levels(1), "trace", 16)
    _, message = guarded(model, levels(1), "trace", opset=16, strict=False)
    assert "may be wrong" in message


def function_of(forward):
    return type("Custom", (torch.autograd.Function,), {"forward": staticmethod(lambda ctx, x: forward(x))})


def test_a_branch_inside_an_autograd_function_is_kept():
    model = model_of("self.custom.apply(x) + 1", custom=function_of(lambda x: x * 2 if x.sum() > 0 else x - 5))
    assert op_counts(check(model, [(torch.ones(3),), (-torch.ones(3),)], "trace"))["If"] == 1


def test_a_number_that_leaves_the_graph_inside_an_autograd_function_gets_a_guard():
    model = model_of("self.custom.apply(x) + 1", custom=function_of(lambda x: x * x.max().tolist()))
    with export_warnings() as messages:
        run = runner(export(model, [(torch.ones(3),)], "trace"))
    assert len(messages) == 1
    assert_close(run(torch.tensor([0.0, 1.0, -2.0])), [torch.tensor([1.0, 2.0, -1.0])])
    with pytest.raises(Exception, match="symbolics guard"):
        run(torch.full((3,), 2.0))


def test_numpy_inside_a_function_with_a_symbolic_gets_no_guard():
    class Relu(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return torch.from_numpy(x.detach().numpy().clip(min=0))

        @staticmethod
        def symbolic(g, x):
            return g.op("Relu", x)

    check(model_of("self.relu(x)", relu=Relu.apply), tensors((2, 4), (3, 4)), "trace")


def test_a_time_limit_on_another_side_ends_the_export(exporter_route):
    def give_up(*_):
        raise TimeoutError("out of time")

    model = model_of("if x.mean() < 0:\n    self.alarm()\n    x = x * 2\nreturn x + 1")
    model.alarm = lambda: signal.raise_signal(signal.SIGTERM)
    before = signal.signal(signal.SIGTERM, give_up)
    try:
        with pytest.raises(TimeoutError, match="out of time"):
            export(model, [(torch.ones(2, 3),)], exporter_route)
        assert signal.getsignal(signal.SIGTERM) is give_up
    finally:
        signal.signal(signal.SIGTERM, before)

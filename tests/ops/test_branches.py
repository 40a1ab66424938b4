"""Python branches on the input become If nodes; checks and fixed conditions do not. The corpus has more."""

import itertools
import json
import math
import random

import numpy as np
import onnx
import pytest
import torch
from branching import batches, count_stopped, guarded, lengths, levels, model_with, place_of
from distribution_checks import assert_fits
from harness import (
    RUNTIME,
    TORCH,
    assert_close,
    check,
    eager,
    export,
    export_as_is,
    model_of,
    needs_a_recent_torch,
    no_export_warning,
    op_counts,
    require,
    runner,
    tensors,
)
from scipy import stats
from torch import nn

import symbolics

BOTH_SIGNS = 1, -1, 3, -3, 0.1
FOUND = "found = x[x[:, 0] > 0]\n"
ON_VALUES = {
    "item": "v = x.max().item()\nv += 1\nif 2 * v > 3:\n    x = x / v",
    "whole_item": "n = (x > 0).sum().item()\nif n == 0:\n    x = -x\nelif n % 3:\n    x = x + n",
    "len": FOUND + "if len(found) == 0:\n    return x.new_zeros(1, 4)\nx = found.amax(0, keepdim=True)",
    "count": FOUND + "if found.shape[0] > 2:\n    found = found[:2]\nx = found.sum(0) / (found.size(0) + 1)",
    "equal": "if torch.equal(x, x.abs()):\n    x = x * 2",
    "allclose": "if torch.allclose(x, x.abs(), atol=0.5):\n    x = x * 2",
    "contains": "if 1 in x.sign():\n    x = x * 2",
    "no_grad": "with torch.no_grad():\n    if x.mean() > 0:\n        x = self.a(x)",
    "write_between": "x = x.clone()\nif x.mean() > 0:\n    x[0] *= -50\nif x.mean() > 0:\n    x = x + 1",
    "write_to_a_buffer": "self.kept[0] = x.mean()\nx = x + 1 if self.kept[0] > 0 else x - 1",
    "assert_on_the_other_side": "if x.max() < 0:\n    assert (x < 0).all()\n    x = (-x).log()",
    "other_rank": "if x.mean() > 0:\n    return x[0]",
    "input_as_a_result": "if x.mean() > 0:\n    return x, x\nif True:\n    return x * 2, self.a(x)",
    "same_condition_often": "signs = x[0] > 0\nfor _ in range(12):\n    x = x * 1.1 if signs.any() else x + 1",
}
ON_SIZES = {
    "odd": ("if x.size(1) % 2:\n    x = F.pad(x, [0, 1])\nx = x.view(2, -1, 2).sum(2)", lengths(4, 5, 8, 3)),
    "size_read_after": ("if x.size(1) > 6:\n    x = x[:, :6]\nx = x / x.size(1)", lengths(4, 9, 6, 7)),
    "rare_size": ("if x.size(1) == 17:\n    x = x * 2", lengths(4, 17, 18)),
    "far_size": ("if x.size(1) > 50000:\n    x = x * 2", lengths(4, 50001, 18)),
    "inner_size": ("x = F.avg_pool1d(x, 4)\nif x.size(1) % 2:\n    x = x * 2", lengths(8, 12, 13, 16)),
    "same_condition_often": ("for _ in range(12):\n    x = x * 1.1 if x.size(1) > 5 else x + 1", lengths(4, 8)),
    "kept_for_a_flag": (
        "causal = x.size(1) > 5 and True\nq = x[None, :, :, None]\n"
        "x = F.scaled_dot_product_attention(q, q, q, is_causal=bool(causal) if torch.jit.is_tracing() else causal)",
        lengths(4, 8),
    ),
    "unfit_example": (
        "if x.size(1) % 4 == 0:\n    assert x.size(1) % 2 == 0\n    x = x.view(2, -1, 4)[..., 0]",
        lengths(7, 8),
    ),
}
# Before 2.9, torch.export makes an axis static where its example is 0 or 1.
ON_SMALL_SIZES = {
    "one": ("if x.size(0) == 1:\n    x = x.squeeze(0).softmax(0).unsqueeze(0)", batches(3, 1, 2)),
    "one_in_the_example": ("if x.size(0) == 1:\n    x = x.squeeze(0).softmax(0).unsqueeze(0)", batches(1, 3, 2)),
    "one_after_a_slice": (
        "y = F.conv1d(x.T[None], torch.ones(4, 4, 3), padding=2)[..., : x.size(0)]\nx = y * 2 if y.size(2) == 1 else y",
        batches(3, 1, 2),
    ),
    "short_slice": ("x = x * 2 if x[:2].size(0) == 2 else x", batches(3, 1, 2)),
    "length_of_a_short_slice": ("x = x * len(x[-2:])", batches(3, 1, 2)),
    "empty": ("if x.numel() == 0:\n    return x.new_ones(4)\nx = x.amax(0)", batches(3, 0, 2)),
}
CHECKS = {
    "or": "if x.min() < -99 or x.max() > 99:\n    raise ValueError(f'{x.shape}: {x.max():.2f}, {x.min().item():.3f}')",
    "and": "if x.min() < -99 and x.max() > 99:\n    raise ValueError('too wide')",
    "else": "if (x < 99).all():\n    x = x + 1\nelse:\n    raise ValueError",
    "sizes": "assert len(x) > 1 and x.size(0) < 99",
    "torch_check": "torch._check(bool(x.max() < 99))",
    "torch_assert": "torch._assert(bool(x.max() < 99), 'too large')",
    "exit": "if not torch.isfinite(x).all().item():\n    print('oops')\n    raise SystemExit(1)",
}
FIXED = {
    "attribute": "for step in self.steps:\n    x = x * 2 if step > 0 else x - 1",
    "buffer": "for step in self.kept.long():\n    x = x + int(step) if step.item() % 2 else x.sin()",
    "parameter": "x = x[:1] if self.gain.sum() > 1 else x * 3",
    "static_size": "x = x * 2 if x.size(1) > 3 and self.kept[0] < x.size(1) else x",
    "size_after_a_view": "y = x.view(x.size(0), 2, -1)\nif y.size(1) == 2:\n    x = y.view(y.size(0), -1).neg()\nif x.size(1) == 4:\n    x = x * 2",
    "equal_sizes": "y = self.a(x)\nx = y if y.size(0) * 4 == x.numel() else x",
}


def reasons(report):
    return {(fix.reason, fix.where) for fix in report}


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.smoke] * (name in ("item", "len"))) for name in ON_VALUES]
)
def test_a_branch_on_values(name, exporter_route):
    if name in ("count", "whole_item") and exporter_route == "dynamo" and TORCH < (2, 9):
        pytest.skip("this exporter cannot translate the condition, and says so")
    if name == "write_to_a_buffer" and TORCH < (2, 1):
        pytest.skip("this tracer's copy gives a needless warning")
    assert op_counts(check(model_with(ON_VALUES[name]), levels(*BOTH_SIGNS), exporter_route))["If"]


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.smoke] * (name == "odd")) for name in ON_SIZES])
def test_a_branch_on_sizes(name, exporter_route):
    if name == "kept_for_a_flag" and TORCH < (2, 9):
        pytest.skip("an older exporter fails on this attention")
    source, inputs = ON_SIZES[name]
    assert op_counts(check(model_with(source), inputs, exporter_route))["If"] == 1


@pytest.mark.parametrize("name", ON_SMALL_SIZES)
def test_a_branch_on_a_small_size(name, exporter_route):
    if exporter_route == "dynamo" and TORCH < (2, 9):
        pytest.skip("this torch.export makes such an axis static")
    source, inputs = ON_SMALL_SIZES[name]
    check(model_with(source), inputs, exporter_route)


@pytest.mark.parametrize("check_of_the_mask", ["mask.size(0) == total", "total <= mask.size(0) <= total"])
def test_a_side_that_needs_another_axis_to_change_too(check_of_the_mask, exporter_route):
    if exporter_route == "dynamo" and TORCH < (2, 9):
        pytest.skip("this torch.export makes such an axis static")
    source = f"total = past.size(0) + new.size(0)\nassert {check_of_the_mask}\nx = torch.cat([past, new]) * mask\n"
    model = model_with(source + "x = x + 1 if new.size(0) > 1 else x - 1", "past, new, mask")
    inputs = [(torch.randn(past), torch.randn(new), torch.randn(past + new)) for past, new in ((5, 2), (5, 1), (3, 6))]
    assert op_counts(check(model, inputs, exporter_route))["If"] == 1


def test_a_side_for_one_row_that_changes_nothing_has_no_if():
    require("dynamo")
    model = model_with("several = x.size(0) > 1 and self.training\nx = x.view(x.size(0), -1) * (2 if several else 3)")
    assert not op_counts(check(model, batches(3, 1, 2), "dynamo"))["If"]


@pytest.mark.skipif(TORCH < (2, 9), reason="an older exporter has other fallbacks")
def test_a_branch_on_a_size_that_the_fallback_drops_gets_a_guard():
    source = "if x.size(0) > 2:\n    x = x * 2\nif not torch.compiler.is_dynamo_compiling():\n    raise ValueError"
    inputs = levels(1, 1)
    run = runner(guarded(model_with(source), inputs, "dynamo")[0])
    assert_close(run(*inputs[0]), [inputs[0][0].tanh()])
    with pytest.raises(Exception, match="symbolics guard"):
        run(*inputs[1])


@pytest.mark.skipif(not hasattr(getattr(torch, "export", None), "draft_export"), reason="no draft export")
def test_a_draft_that_holds_the_examples_side_is_refused():
    program = torch.export.draft_export(model_with("if x.mean() < 0:\n    x = -x"), levels(1)[0])
    with symbolics.installed(), pytest.raises(Exception, match="draft export keeps only the example's"):
        torch.onnx.export(program, dynamo=True, verbose=False)


@pytest.mark.parametrize("test", ["x[0, place] > 0", "x.size(0) == 3 * place + 3"])
def test_branches_whose_order_changes_from_call_to_call_are_guarded(test, exporter_route):
    """So it does in a loop over a set of new tensors."""
    model = model_with(f"for place in next(ORDERS):\n    if {test}:\n        x = x * (place + 2)")
    model.forward.__globals__["ORDERS"] = itertools.cycle([(0, 1, 2), (1, 2, 0), (2, 0, 1)])
    inputs = batches(5, 2, 3, 4, 6, 7, 8, 9)
    run = runner(guarded(model, inputs, exporter_route)[0])
    assert 0 < count_stopped(run, model, inputs) < len(inputs)


def test_a_side_that_needs_other_data_than_the_example(exporter_route):
    check(model_with(ON_VALUES["len"]), levels(-1, 1, 2), exporter_route)


@pytest.mark.parametrize("write", ["self.gain.data.copy_(x[0, :2])", "self.gain.data = x[0, :2].clone()"])
def test_the_input_reaches_a_traced_branch_through_a_parameter(write):
    check(model_with(f"{write}\nx = x + 1 if self.gain[0] > 0 else x - 1"), levels(1, -1), "trace")


def test_named_dimensions_keep_their_names_and_their_range():
    require("dynamo")
    model = model_with(
        "if x.size(0) > 3:\n    x = x[:3]\nif x.size(0) > 50 or x.size(0) > y.size(0):\n    x = -x", "x, y"
    )
    inputs = [(x, x + 1) for (x,) in batches(2, 5)]
    batch = torch.export.Dim("batch", min=2, max=50)
    with symbolics.installed(), no_export_warning():
        options = {"dynamic_shapes": ({0: batch}, {0: batch}), "input_names": ["in0", "in1"]}
        proto = torch.onnx.export(model, inputs[0], dynamo=True, verbose=False, **options).model_proto
    assert op_counts(proto)["If"] == 1
    assert TORCH < (2, 8) or proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    for args in inputs:
        assert_close(runner(proto)(*args), eager(model, args))


def test_an_input_that_only_the_other_side_uses(exporter_route):
    inputs = [(x, x.flip(0), x * 2) for (x,) in levels(1, -1)]
    proto = check(
        model_with("x = x + y if x.mean() < 0 else x * z", "x, y, z"), inputs, exporter_route, output_names=["out"]
    )
    assert [each.name for each in (*proto.graph.input, *proto.graph.output)] == ["in0", "in1", "in2", "out"]


# What is in the file once


def inside_ifs(proto):
    outer = [node for node in proto.graph.node if node.op_type != "If"]
    return op_counts(proto) - op_counts(onnx.ModelProto(graph=onnx.GraphProto(node=outer)))


@pytest.mark.parametrize(
    ("later_test", "ifs"), [("x.size(1) > 4", 1), ("x.size(1) > (4 if is_large else 6)", 2)], ids=["same", "another"]
)
def test_an_idle_branch_before_another_has_no_if_unless_it_changes_that_ones_test(later_test, ifs, exporter_route):
    model = model_with(f"is_large = bool(x.size(0) > 3)\nx = x.sin() if {later_test} else x.cos()")
    inputs = [(torch.randn(batch, length),) for batch in (2, 5) for length in (3, 5, 7)]
    assert op_counts(check(model, inputs, exporter_route))["If"] == ifs


@pytest.mark.smoke
@pytest.mark.skipif(RUNTIME < (1, 23), reason="its optimizer aborts on a Conv in an If")
def test_work_before_and_after_a_branch_is_outside_it_and_each_side_inside(exporter_route):
    layers = {name: nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4)) for name in ("stem", "left", "right", "head")}
    model = model_of(
        "y = self.stem(x)\ny = self.left(y) if x.mean() > 0 else self.right(y).sin()\nreturn self.head(y)", **layers
    )
    inputs = [(x.unsqueeze(2),) for (x,) in levels(1, -1)]
    proto = check(model, inputs, exporter_route)
    assert (op_counts(proto)["If"], op_counts(proto)["Conv"]) == (1, 4)
    assert (inside_ifs(proto)["Conv"], inside_ifs(proto)["Sin"]) == (2, 1)
    weights = [each for node in proto.graph.node for attribute in node.attribute for each in attribute.g.initializer]
    assert sum(len(each.dims) == 3 for each in (*proto.graph.initializer, *weights)) == 4


@pytest.mark.parametrize(
    ("source", "ifs", "layers"),
    [
        (
            "for i, f in enumerate([self.a, self.b, self.c]):\n    if x[0, i] > 0:\n        x = x + f(x).tanh()",
            3,
            3,
        ),
        ("c = bool(x[0, 0] > 0)\nx = x.sin() if c else x\nx = self.b(self.a(x).relu())\nx = x.cos() if c else x", 2, 2),
        (
            "if x[0, 0] > 0:\n    x = x + self.a(x)\n    x = x + self.a(x)\nelse:\n    x = x + self.b(x)\n    x = x + self.c(x)",
            1,
            4,
        ),
        ("x = self.a(self.b(x)) if x[0, 0] > 0 else self.b(self.a(x))", 2, 3),
    ],
    ids=["gates", "one_condition_twice", "different_blocks", "swapped_layers"],
)
def test_paths_that_meet_again_share_their_layers(source, ifs, layers):
    signs = [1, 1, 1, 1], [-1, 1, -1, 1], [1, -1, -1, -1], [-1, -1, 1, -1]
    inputs = [(torch.tensor([each] * (2 + number), dtype=torch.float32),) for number, each in enumerate(signs)]
    counts = op_counts(check(model_with(source), inputs, "trace"))
    assert (counts["If"], counts["Gemm"]) == (ifs, layers)


def test_a_node_that_only_some_paths_can_run_is_not_run_on_the_others():
    source = """
        if x.mean() > 0:
            x = x.view(-1, 3).sum(1) if x.size(1) % 3 == 0 else x.sum(1)
        elif x.size(1) == 6:
            x = x.view(-1, 3).sum(1)
        else:
            x = x.amax(1)
        return x
    """
    inputs = [(torch.full((2, length), mean),) for mean in (1.0, -1.0) for length in (6, 4, 9)]
    check(model_of(source), inputs, "trace")


def test_an_operator_with_a_loop_inside_a_branch(exporter_route):
    check(model_with("if x.mean() > 0:\n    x = x.cumprod(0)\nx = x.cummax(0)[0]"), levels(1, -1, 0.5), exporter_route)


# What is no branch


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.smoke] * (name == "or")) for name in CHECKS])
def test_a_check_is_left_out_and_reported(name, exporter_route, capfd):
    if name.startswith("torch") and TORCH < (2, 1):
        pytest.skip("this torch has no such checks, or hides them in a mode")
    model = model_with(CHECKS[name])
    with symbolics.installed() as report:
        proto = check(model, levels(1, -1), exporter_route)
    assert ("a branch that only raises is left out", place_of(model, 1)) in reasons(report)
    assert set(op_counts(proto)) <= {"Tanh", "Add", "Constant", "Cast"}
    assert "oops" not in capfd.readouterr().out


@pytest.mark.parametrize(
    "source", ["x = x * 1", "x = torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))"], ids=["rejected", "unknown"]
)
def test_dynamo_passes_checks_whatever_the_examples_values(source):
    require("dynamo")
    model, (args,) = model_with(f"{source}\nassert x.isfinite().all()\nassert x.max() < 9"), levels(1)
    with no_export_warning():
        proto = export(model, [(args[0] * math.nan,)], "dynamo")
    assert_close(runner(proto)(*args), eager(model, args))


def test_repeated_checks_go_through_the_exporter_once(exporter_route):
    model, captured = model_with("for _ in range(8):\n    x = x * 2\n    assert x.max() < 1e9"), []
    model.register_forward_pre_hook(
        lambda _, args: captured.append(torch.jit.is_tracing() or type(args[0]) is not torch.Tensor)
    )
    export(model, levels(1), exporter_route)
    assert sum(captured) == 2


def test_a_line_that_is_a_check_in_some_layers_only(exporter_route):
    source = """
        for layer in range(4):
            try:
                if x[0, layer] < 0:
                    if layer != 1:
                        raise ValueError(f"{x.min().item():.1f}")
                    x = x * 2
            except ValueError:
                if layer != 3:
                    raise
                x = x + 7
        return x
    """
    inputs = [(torch.tensor([signs]),) for signs in ([1.0, 1, 1, 1], [1.0, -1, 1, 1], [1.0, 1, 1, -1])]
    assert op_counts(check(model_of(source), inputs, exporter_route))["If"] == 2


@pytest.mark.parametrize("name", FIXED)
@pytest.mark.on_the_cpu
def test_a_condition_that_cannot_vary_takes_one_run(name, exporter_route):
    model, calls = model_with(FIXED[name]), []
    model.register_forward_pre_hook(lambda *_: calls.append(None))
    inputs = levels(1, -1)
    assert not op_counts(check(model, inputs, exporter_route))["If"]
    assert len(calls) == 1 + len(inputs)


def test_a_check_of_sizes_leaves_stocks_graph():
    require("dynamo")
    model, shapes = model_with("assert x.size(0) == 2\nx = x.view(x.size(0), 2, 2)"), ({0: torch.export.Dim.AUTO},)
    ours, stocks = (each(model, levels(1), "dynamo", dynamic_shapes=shapes) for each in (export, export_as_is))
    assert (op_counts(ours), ours.graph.input[0].type) == (op_counts(stocks), stocks.graph.input[0].type)


@pytest.mark.parametrize("action", ["print('large', x.max())", "assert x.min() > -99"])
def test_many_branches_that_only_log_need_no_guard(action):
    model = model_with(f"for _ in range(8):\n    x = x * 1.2\n    if x.max() > 2:\n        {action}")
    assert not op_counts(check(model, levels(*BOTH_SIGNS), "trace"))["If"]


def test_a_branch_in_a_function_that_has_a_symbolic_is_not_the_files():
    class Rectified(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return x.clone() if x.min() > 0 else x.clamp(min=0)

        @staticmethod
        def symbolic(g, x):
            return g.op("Relu", x)

    if TORCH < (2, 0):
        pytest.skip("this torch applies a Function without a Python frame")
    assert set(op_counts(check(model_of("self.f(x)", f=Rectified.apply), levels(1, -1), "trace"))) == {"Relu"}


# Draws

NOISY = {
    "inside": "if x.mean() > 0:\n    x = x + torch.randn_like(x)\nreturn self.a(x) + torch.rand_like(self.a(x))",
    "unused_on_one_side": "e = torch.randn_like(x)\nx = x + e if x.mean() > 0 else x\nreturn x + torch.rand_like(x)",
    "in_the_condition": "e = torch.randn_like(x)\nx = x + e if e[0, 0] > 0 else F.dropout(x)\nreturn x + e",
    "in_two_branches": "e = torch.rand_like(x)\ny = x + e if x[0, 0] > 0 else x\nreturn y - e if y.max() > 0 else y",
}


@pytest.mark.skipif(TORCH < (2, 1), reason="needs opset 18")
@pytest.mark.parametrize("name", NOISY)
def test_a_seed_gives_replays_noise_on_every_path(name, exporter_route):
    model, inputs = model_with(NOISY[name]), levels(1, -1, -0.15)
    proto = export(model, inputs, exporter_route, 18, noise="seed")
    assert op_counts(proto)["Gemm"] <= 1
    run = runner(proto)
    for seed in range(6):
        for args in inputs:
            with symbolics.replay(seed):
                want = eager(model, args)
            assert_close(run(*args, noise_seed=np.int64(seed)), want)


@pytest.mark.parametrize("name", ["inside", "unused_on_one_side"])
def test_verify_gives_both_sides_the_same_noise_on_every_path(name):
    model, inputs = model_with(NOISY[name]), levels(1, -1)
    proto = export(model, inputs, "trace")
    assert [json.loads(each.value)["version"] for each in proto.metadata_props if "symbolics" in each.key] == [2]
    result = symbolics.verify(model, proto, inputs, runs=100)
    result.assert_ok()
    assert {each.compared_by for each in result.checks if each.random} == {"value, same noise"}, result


def test_draws_in_a_branch_are_fresh_and_independent(exporter_route):
    source = "a = torch.randn_like(x)\nif x.mean() > 0:\n    return a, torch.randn_like(x), torch.randn_like(x)"
    model = model_of(f"{source}\nreturn a, x, x")
    run = runner(export(model, levels(-1, -1), exporter_route))
    draws = np.array([*run(torch.ones(25000, 4)), *run(torch.ones(25000, 4))]).reshape(6, -1)
    for each in draws:
        assert_fits(each, stats.norm())
    assert np.abs(np.corrcoef(draws) - np.eye(6)).max() < 0.02


def test_noise_as_inputs_is_refused_where_a_draws_number_follows_the_path():
    with pytest.raises(symbolics.UnsupportedError, match='noise="seed"'):
        export(model_with(NOISY["inside"]), levels(1, -1), "trace", noise="inputs")


# The model afterwards

STATEFUL = """
    self.calls += 1
    self.log.append(random.random() + np.random.rand())
    self.kept += 1
    self.large.add_(1)
    x = self.norm(x) + torch.rand(4)
    if x.mean() > 9:
        self.was_large = True
        self.gain.data.zero_()
        self.kept.data = self.kept * 2
        self.large[0] = 5
        torch.rand(3)
        x = x * 2
    return x
"""


def test_the_model_and_the_generators_are_left_as_by_stock(exporter_route):
    if exporter_route == "dynamo" and TORCH < (2, 9):
        pytest.skip("this torch.export cannot take the writes")

    def state_after(exporter, source):
        torch.manual_seed(1), random.seed(1), np.random.seed(1)
        model = model_of(source, calls=0, log=[], norm=nn.BatchNorm1d(4), gain=nn.Parameter(torch.ones(2))).train()
        type(model).forward.__globals__.update(random=random, np=np)
        model.register_buffer("kept", torch.ones(2))
        model.register_buffer("large", torch.ones(2**17))
        exporter(model, levels(1), exporter_route)
        plain = {key: each for key, each in vars(model).items() if not key.startswith("_")}
        tensors = {key: each.tolist() for key, each in model.state_dict().items()}
        return plain, tensors, torch.rand(1).item(), random.random(), np.random.rand()

    # Alone, torch.export cannot pass the branch. The example does not take it.
    without_the_branch = STATEFUL.replace("x.mean() > 9", "False")
    assert state_after(export, STATEFUL) == state_after(export_as_is, without_the_branch)


def test_a_number_kept_by_the_model_is_a_plain_one():
    model = model_with("self.peak = x.max().item()\nx = x * len(x)")
    export(model, levels(1, 2), "trace")
    assert type(model.peak) is float
    assert "len" not in type(model).forward.__globals__


def test_a_model_that_needs_a_real_number_gets_one():
    model = model_with("import json\njson.dumps([x.max().item(), len(x)])")
    check(model, levels(1, 2), "trace")


# The TorchScript exporter's options


def test_weights_as_inputs():
    model, inputs = model_with("x = self.a(x) if x.mean() > 0 else self.b(x)"), levels(1, -1)
    weights = {"a.weight", "a.bias", "b.weight", "b.bias"}
    listed = check(model, inputs, "trace", keep_initializers_as_inputs=True)
    assert {each.name for each in listed.graph.input} == {"in0", *weights}
    bare = export(model, inputs, "trace", export_params=False)
    assert not bare.graph.initializer
    feed = {name: each.numpy() for name, each in model.state_dict().items()}
    assert_close(runner(bare)(*inputs[1], **feed), eager(model, inputs[1]))


@pytest.mark.parametrize(
    "options", [{"opset": 11}, {"opset": 16, "export_modules_as_functions": True}], ids=["opset_11", "functions"]
)
def test_other_options(options):
    check(model_with("x = self.a(x) if x.mean() > 0 else self.b(x)"), levels(1, -1), "trace", **options)


@needs_a_recent_torch
@pytest.mark.parametrize(
    "side",
    [
        "x[:3] * len(x)",
        "x * math.sqrt(x.size(0))",
        "torch.stack([x[row] * 2 for row in range(x.size(0))])",
    ],
)
def test_a_number_that_only_the_other_side_takes_stays_linked(side, exporter_route):
    model = model_with(f"x = self.a(x) if x.mean() > 0 else {side}")
    check(model, levels(1, -1, -1, 1), exporter_route)


@needs_a_recent_torch
@pytest.mark.parametrize(
    "loss",
    [
        "F.mse_loss(x[y > 0], y[y > 0])",
        "F.binary_cross_entropy_with_logits(x[y[:, 0] > 0], y[y[:, 0] > 0].sigmoid())",
        "F.l1_loss(x.masked_select(y[:, :1] > 0), y.masked_select(y[:, :1] > 0))",
    ],
)
def test_selections_by_one_mask_have_one_count(loss, exporter_route):
    proto = check(f"y = x.flip(0)\nreturn {loss}", tensors((6, 4), (9, 4)), exporter_route)
    assert "If" not in op_counts(proto)


@needs_a_recent_torch
def test_a_loss_of_selections_from_two_inputs_gives_no_warning(exporter_route):
    model = model_of("F.l1_loss(x.masked_select(mask > 0), y.masked_select(mask > 0))", "x, y, mask")
    inputs = [(torch.randn(2, n, m), torch.randn(2, n, m), torch.randn(2, n, 1)) for n, m in ((6, 4), (9, 3))]
    check(model, inputs, exporter_route)


@needs_a_recent_torch
@pytest.mark.parametrize("change", ["mask = x > 1", "mask &= x > 1", "mask[0] = False"])
def test_selections_by_a_changed_mask_may_differ(change, exporter_route):
    source = f"mask = x > 0\nfirst = x[mask]\n{change}\nreturn x * 2 if len(first) == len(x[mask]) else x"
    check(source, [(torch.tensor([-1.0, 2.0, 3.0]),), (torch.tensor([0.5, 2.0, 3.0, 4.0]),)], exporter_route)


@pytest.mark.parametrize(
    "before", ["if x.size(1) > 6:\n    print('cut short')", "if x.sum() > 0:\n    assert x.size(1) <= 6"]
)
@pytest.mark.parametrize("result", ["x[:, :6].flatten(1) * 2", "x[:, :6] * x[:, :6].size(1)"])
def test_a_condition_on_a_size_that_is_no_check_is_not_taken_for_granted(before, result, exporter_route):
    example, *others = tensors((2, 5, 3), (3, 9, 3), (4, 2, 3))
    inputs = [(example[0].abs(),), *[(-x.abs(),) for (x,) in others]]
    proto = check(model_of(f"{before}\nreturn {result}"), inputs, exporter_route)
    assert not op_counts(proto)["If"]


@pytest.mark.parametrize(
    "first, second",
    [
        ("m > n", "x.view(1, m) * 2 if n == 1 else x * 3"),
        ("m > n", "x.view(3, m) * 2 if n == 3 else x * 3"),
        ("x.sum() > n * m - 10", "x.view(3, m) * 2 if n == 3 else x * 3"),
    ],
)
@pytest.mark.smoke
def test_a_side_that_fixes_a_size_does_not_fix_it_in_an_earlier_condition(first, second, exporter_route):
    model = model_of(f"n, m = x.shape\nif {first}:\n    return {second}\nreturn x + 1")
    shapes = (5, 4), (3, 4), (7, 2), (6, 9), (2, 2), (3, 12), (1, 5), (9, 4), (2, 5)
    check(model, [(torch.full(shape, 0.5),) for shape in shapes], exporter_route)

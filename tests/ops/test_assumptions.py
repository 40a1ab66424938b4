"""What an exporter takes for granted about a dynamic size is right beyond it, or gets a guard."""

import contextlib
import io

import pytest
import torch
from branching import assert_stops, batches, guarded, model_with, place_of
from harness import (
    TORCH,
    assert_close,
    check,
    eager,
    export,
    export_as_is,
    export_warnings,
    model_of,
    needs_a_recent_torch,
    op_counts,
    require,
    runner,
    tensors,
)
from torch import nn

import symbolics

needs_size_one = pytest.mark.skipif(TORCH < (2, 9), reason="this exporter cannot capture a dynamic axis at 1")

# With a batch at which the file is right, beside the example's 8, and one at which it stops.
GUARDED = {
    "last_piece": ("x = x.split(4)[-1]", 7, 16),
    "fewer_pieces": ("x = torch.cat(torch.split(x, split_size_or_sections=4)[::-1])", 5, 4),
    "many_chunks": ("x = torch.cat([each * at for at, each in enumerate(x.chunk(9))])", 16, 4),
    "sections": ("x = torch.cat(x.tensor_split(x.size(0) // 4)[::-1])", 9, 12),
    "rounded": ("x = x * sum(range(math.ceil(x.size(0) / 4)))", 5, 9),
    "counted": ("x = x * len([0] * (x.size(0) // 4))", 11, 12),
    "layer": ("x = self.layers[: x.size(0) % 2 + 1][-1](x)", 4, 7),
}


def with_layers(source):
    model = model_with(source)
    model.layers = nn.ModuleList([nn.Linear(4, 4), nn.Tanh()]).eval()
    return model


def assert_guarded(model, route, right, wrong, line=1):
    proto, message = guarded(model, [right[0], *right[1:], wrong], route)
    assert place_of(model, line) in message
    run = runner(proto)
    for args in right:
        assert_close(run(*args), eager(model, args))
    assert_stops(run, wrong, model, line)


@pytest.mark.parametrize(
    "name", [pytest.param(each, marks=[pytest.mark.smoke] * ("piece" in each)) for each in GUARDED]
)
def test_a_file_runs_as_far_as_it_is_right(name, exporter_route):
    source, right, wrong = GUARDED[name]
    assert_guarded(with_layers(source), exporter_route, batches(8, right), *batches(wrong))


@pytest.mark.parametrize(
    "source",
    [
        "x = torch.cat(x.chunk(2)[::-1])",
        "x = torch.cat([self.a(each) * at for at, each in enumerate(torch.chunk(x, chunks=3, dim=0))])",
        pytest.param("x = x.t().chunk(4, -1)[-1]", marks=pytest.mark.slow),
        "x = x.clone()\nfor at, each in enumerate(x.chunk(2)):\n    each.add_(at)",
    ],
)
@needs_size_one
def test_the_count_of_a_few_chunks_is_a_branch(source, exporter_route):
    assert op_counts(check(model_with(source), batches(9, 1, 2, 3, 4, 5, 6, 0), exporter_route))["If"]


@needs_size_one
def test_a_users_formula_for_chunk_wins_over_the_branch(exporter_route):
    @symbolics.register("aten::chunk")
    def chunk(self, chunks, dim=0):
        return [each.neg().neg() for each in self.chunk(chunks, dim)]

    model = model_with("x = torch.cat(x.chunk(2)[::-1])")
    try:
        file = check(model, batches(9, 4), exporter_route, quiet=False)
    finally:
        symbolics.unregister("aten::chunk")
    assert op_counts(file)["Neg"]


@needs_size_one
def test_dynamo_warns_where_a_branch_on_the_last_piece_hides_their_count():
    model = model_with("x = torch.stack([each.squeeze(0) for each in list(x.split(1))[::-1]])")
    example, shorter = batches(8, 3)
    proto, message = guarded(model, [example, shorter], "dynamo")
    assert "goes another way before that line" in message
    assert_stops(runner(proto), shorter, model)


@needs_a_recent_torch
def test_a_traced_selection_in_chunks():
    check(model_with("x = torch.cat(x[x[:, 0] > 0].chunk(2)[::-1])"), batches(9, 1, 1, 2, 3, 4), "trace")


@pytest.mark.parametrize(
    "source",
    [
        "x = torch.stack(list(map(self.a, x)))",
        "x = F.layer_norm(x, [4], eps=x.size(0) / 4)",
        "x = torch.FloatTensor(x.size(0), 8).fill_(1.0)",
        "x = x * math.atan(x.size(0))",
    ],
)
def test_a_trace_that_holds_one_size(source):
    assert_guarded(model_with(source), "trace", batches(8), *batches(5))


@pytest.mark.smoke
def test_an_argument_that_torch_export_pins():
    require("dynamo")
    assert_guarded(
        model_with("x = torch.ops.aten.diagonal(x, x.size(0) // 4 - 1)"), "dynamo", batches(8, 11), *batches(12)
    )


def auto_batch(model, example):
    """The file and the warnings, for an axis that torch.export may fix without failing."""
    require("dynamo")
    with symbolics.installed(), export_warnings() as messages:
        program = torch.onnx.export(
            model, example, dynamo=True, verbose=False, input_names=["in0"], dynamic_shapes=[{0: torch.export.Dim.AUTO}]
        )
    return runner(program.model_proto), messages


@pytest.mark.smoke
@pytest.mark.parametrize("source", ["x = x * float(x.size(0))", "x = x * list(range(9))[x.size(0)]"])
def test_dynamo_guards_a_number_taken_from_an_auto_axis(source):
    model, (example, other) = model_with(source), batches(5, 3)
    run, (message,) = auto_batch(model, example)
    assert place_of(model, 1) in message
    assert_close(run(*example), eager(model, example))
    assert_stops(run, other, model)


def test_an_auto_axis_that_only_the_other_side_fixes():
    model = model_with("if x.size(0) <= 4:\n    x = x * float(x.size(0))")
    example, larger, smaller = batches(5, 9, 3)
    run, (message,) = auto_batch(model, example)
    assert place_of(model, 2) in message
    assert_close(run(*larger), eager(model, larger))
    assert_stops(run, smaller, model, 2)


def test_an_auto_axis_that_the_weights_fix_has_no_guard():
    model, (example,) = model_with("x = self.a(x.T)"), batches(4)
    run, messages = auto_batch(model, example)
    assert not messages
    assert_close(run(*example), eager(model, example))


@needs_size_one
def test_a_side_that_torch_export_takes_only_at_a_size_of_one():
    require("dynamo")
    model = model_with("if x.size(0) <= 4:\n    x = x * list(range(9))[x.size(0)]")
    assert_guarded(model, "dynamo", batches(5, 9, 1), *batches(3), line=2)


@needs_size_one
@pytest.mark.parametrize(
    "source",
    [
        "x @ y.transpose(1, 2)\nx = x * 2 + y * 2",
        "x = x.transpose(0, 1).contiguous().transpose(0, 1) * 2 + x * y",
        "x = F.scaled_dot_product_attention(x[:, None], y[:, None], y[:, None])[:, 0] + x",
    ],
)
def test_dynamo_does_not_keep_the_examples_sizes_of_one(source):
    require("dynamo")
    model = model_with(f"{source}\nx = x.reshape(-1, 4)\nx = x * torch.arange(x.size(0))[:, None]", "x, y")
    check(model, [(torch.randn(*sizes, 4), torch.randn(*sizes, 4)) for sizes in ((1, 1), (3, 1), (2, 5))], "dynamo")


@needs_size_one
@pytest.mark.parametrize("ending", ["", "if length % 8:\n    y = y[:, :, :length]"])
def test_dynamo_does_not_keep_the_examples_one_chunk(ending):
    """The einsum tells torch that there is one chunk, after the shape of `y` has been written down rightly."""
    require("dynamo")
    lines = [
        "batch, length = x.shape",
        "chunks = F.pad(x, (0, -length % 8)).reshape(batch, -1, 4, 2)",
        "y = (chunks + 1).transpose(1, 2).flatten(2)",
        ending,
        "return y, torch.einsum('bclh,bcsh->bcls', chunks, chunks)",
    ]
    check("\n".join(lines), tensors((3, 5), (2, 20), (4, 16), (3, 8)), "dynamo")


@needs_size_one
def test_a_computed_size_that_has_to_be_one_gives_no_warning():
    require("dynamo")
    model = model_of("x[:, None] * torch.ones(7) + y[x.size(0) :].cos()", "x, y")
    check(model, [(torch.randn(size), torch.randn(size + 1)) for size in (3, 5)], "dynamo")


@needs_size_one
@pytest.mark.parametrize("lengths", [(5, 1), (1, 5)])
def test_dynamo_squeezes_an_inferred_axis_on_the_side_for_one_token(lengths):
    require("dynamo")
    source = """
    batch, length, _ = x.shape
    if length < 2:
        x = x * 2
    keys = x.sin().split(2, -1)[0].reshape(batch, length, -1, 2).squeeze(2)
    return torch.cat([keys, x], -1), x.transpose(0, 1) @ x.transpose(0, 1).mT
    """
    check(source, tensors((3, lengths[0], 4), (2, lengths[1], 4)), "dynamo")


@pytest.mark.smoke
def test_dynamo_reads_the_size_of_a_slice_that_may_end_early():
    """Older versions take the slice to reach its end, and then the file has a guard."""
    require("dynamo")
    model = model_with("x = x[: y.size(0)].sin()\nx = x.sum(0) / x.size(0)", "x, y")
    example, shorter = [tuple(each for (each,) in batches(*sizes)) for sizes in ((7, 3), (4, 6))]
    with export_warnings() as messages:
        run = runner(export(model, [example, shorter], "dynamo"))
    assert_close(run(*example), eager(model, example))
    if messages:
        assert_stops(run, shorter, model)
    else:
        assert_close(run(*shorter), eager(model, shorter))


def test_an_argument_that_is_pinned_in_a_body():
    require("dynamo")
    source = "pool = lambda t: t.diag_embed(t.size(0) // 4 - 2).cos().sum()\nx = torch.cond(x.sum() > 0, pool, lambda t: -pool(t), (x,))"
    model, inputs = model_with(source), batches(12, 18)
    run = runner(guarded(model, inputs, "dynamo")[0])
    assert_close(run(*inputs[0]), eager(model, inputs[0]))
    with pytest.raises(Exception, match="symbolics guard"):
        run(*inputs[1])


def signs(*rows):
    return (torch.tensor(rows, dtype=torch.float32)[:, None].expand(-1, 4).contiguous(),)


@pytest.mark.parametrize(
    ("source", "same", "other"),
    [
        ("x = sum(tuple(x * each for each in x.sign().unique()))", (3, -2, 1), (1, 2)),
        ("x = sum(tuple(x * at for at, _ in enumerate((x[:, 0] > 0).nonzero(), 1)))", (3, -2, -1), (1, 2)),
        ("x = self.layers[: (x[0, 0] < 0).long() + 1][-1](x)", (3, 2, 1), (-1, 2)),
    ],
)
def test_python_that_follows_the_data(source, same, other, exporter_route):
    if exporter_route == "dynamo" and TORCH < (2, 9):
        pytest.skip("this exporter cannot capture them")
    assert_guarded(with_layers(source), exporter_route, [signs(1, -1), signs(*same)], signs(*other))


@pytest.mark.parametrize(
    "source",
    [
        pytest.param("x = x.split(4)[0]", marks=pytest.mark.smoke),
        "first, second = x.chunk(2)\nx = first.sum(0) + second.sum(0)",
        "query, key = x.chunk(2, -1)\nx = query @ key.T",
        "x = x.T.reshape(-1) * math.ceil(x.size(0) / 3) * int(x.sum() > 0)",
    ],
)
def test_a_file_that_is_right_beyond_an_assumption_has_no_guard(source, exporter_route):
    sizes = (8, 3, 16) if "first" in source or TORCH < (2, 9) else (8, 3, 16, 1)
    check(model_with(source), batches(*sizes), exporter_route)


@pytest.mark.parametrize("count", ["len((x > 99).tolist())", "x.numpy().size"])
def test_a_count_of_the_elements_that_leave_a_trace(count):
    model = model_with(f"x = x * {count}")
    example, longer = batches(3, 5)
    proto, message = guarded(model, [example, longer], "trace")
    assert place_of(model, 1) in message
    run = runner(proto)
    assert_close(run(*example), eager(model, example))
    with pytest.raises(Exception, match="Reshape"):
        run(*longer)


def test_a_loop_that_only_logs_has_no_guard():
    check(model_with("for place in (x > 0).nonzero():\n    print(place)"), batches(2, 3), "trace")


def test_a_static_size_beside_a_count_has_no_guard():
    check("y = torch.stack([x, x], -1)[x > 0]\nreturn y / float(y.shape[1])", batches(2, 3), "trace")


@needs_size_one
@pytest.mark.parametrize(
    "source",
    [
        "x.squeeze(axis=0) * 2",
        "x[None].squeeze(0, 1)",
        "x[::4].squeeze(0)",
        "x[x[:, 0] == x[0, 0]].squeeze(0), x[x[:, 0] > -9].squeeze(0)",
        "y = x.squeeze()\nreturn y.flatten() * y.size(0) * y.dim()",
    ],
)
@pytest.mark.parametrize("sizes", [(8, 1, 3), (1, 8)], ids=str)
def test_squeeze_is_right_at_every_size(source, sizes):
    check(source, batches(*sizes), "dynamo")


@pytest.mark.skipif(TORCH < (2, 9), reason="an older torch.export makes such an axis static")
def test_the_side_for_a_batch_of_one_is_found_where_all_sizes_are_equal():
    model = model_of("(x.reshape(len(x), -1).squeeze() * y.reshape(len(x), -1).squeeze()).sum()", "x, y")
    inputs = [(torch.randn(shape), torch.randn(shape)) for shape in ((4, 4, 4), (1, 3, 5))]
    check(model, inputs, "dynamo", quiet=False)  # an input of one element has a guard


@pytest.mark.skipif(TORCH < (2, 1), reason="eager takes one axis")
def test_squeeze_of_several_axes_in_a_trace():
    check("x[None].squeeze((0, 1))", batches(3, 1), "trace")


def test_python_reads_the_rank_after_a_squeeze_in_a_trace():
    check("y = x.sum(1).squeeze()\nreturn y[None] if y.ndim == 0 else y * y.dim() * 2", batches(3, 1), "trace")


def test_a_squeeze_that_is_only_returned_keeps_stocks_graph():
    require("dynamo")
    model, inputs = model_of("self.layer(x).squeeze()", layer=nn.Linear(4, 1)), batches(3, 1)
    assert op_counts(check(model, inputs, "dynamo")) == op_counts(export_as_is(model, inputs, "dynamo"))


def test_a_target_gets_a_guard_at_a_squeeze():
    require("dynamo")
    model, inputs = model_with("x = x.squeeze(0)"), batches(3, 4, 1)
    run = runner(guarded(model, inputs, "dynamo", target="openvino")[0])
    assert_close(run(*inputs[1]), eager(model, inputs[1]))
    assert_stops(run, inputs[2], model)


def unwatched(model, inputs, way):
    """A file from a table alone, or from a program that the caller has captured."""
    require("dynamo")
    if way == "table":
        return export_as_is(model, inputs, "dynamo", custom_translation_table=symbolics.translation_table())
    shapes = ({0: torch.export.Dim.AUTO},)
    program = torch.export.export(model, inputs[0], dynamic_shapes=shapes, strict=False)
    with symbolics.installed():
        return torch.onnx.export(program, dynamo=True, verbose=False, input_names=["in0"]).model_proto


@pytest.mark.smoke
@pytest.mark.parametrize("way", ["table", "program"])
@pytest.mark.parametrize(
    ("source", "right", "wrong"),
    [
        GUARDED["last_piece"],
        GUARDED["layer"],
        ("x = self.layers[x.size(0) % 2](x)", 4, 7),
        ("x = torch.nn.Sequential(*self.layers)[x.size(0) % 2](x)", 4, 7),
        ("x = torch.ops.aten.diagonal(x, x.size(0) // 4 - 1)", 11, 12),
        ("x = x * 2 if x.size(0) < 10 else x", 9, 10),
        ("x = x.squeeze(0)", 16, 1),
    ],
)
def test_a_capture_that_we_have_not_watched(source, right, wrong, way):
    model, inputs = with_layers(source), batches(8, right, wrong)
    run = runner(unwatched(model, inputs, way))
    for args in inputs[:2]:
        assert_close(run(*args), eager(model, args))
    with pytest.raises(Exception, match="symbolics guard"):
        run(*inputs[2])


@pytest.mark.parametrize("way", ["table", "program"])
def test_such_a_capture_keeps_running_at_a_batch_of_one(way):
    model, inputs = model_with("x = (self.a(x)[None] @ x.T).softmax(-1).transpose(1, 2).reshape(-1)"), batches(8, 1)
    with export_warnings() as messages:
        run = runner(unwatched(model, inputs, way))
    assert not messages
    assert_close(run(*inputs[1]), eager(model, inputs[1]))


@pytest.mark.skipif(TORCH < (2, 10), reason="older versions take none of these sizes")
@pytest.mark.parametrize(
    "source",
    [
        "x * torch.tensor(data=[x.size(0)]) + torch.as_tensor(data=x.size(1)) + x.new_tensor(data=[x.size(0)])",
        "x + x.new(size=(x.size(0), 1, 1)).zero_()",
        "F.avg_pool1d(x[:, :, None, None].squeeze(2, 3), [x.size(-1) // 2]), x[:, None].squeeze(axis=1)",
        "F.max_pool1d(input=x, kernel_size=x.size(2) // 2), torch.roll(input=x, dims=2, shifts=x.size(0))",
        "F.one_hot(num_classes=x.size(2), input=x.argmax(2)), x.unfold(step=2, size=x.size(2) // 2, dimension=2)",
    ],
)
def test_a_call_may_be_spelled_in_any_way(source, exporter_route):
    check(source, tensors((2, 3, 8), (3, 3, 12)), exporter_route)


@pytest.mark.smoke
def test_a_table_leaves_a_plain_torch_export_alone():
    require("dynamo")
    model = model_of("x[:, None, None].squeeze(1, 2) + x[:, None].squeeze(axis=1) + torch.as_tensor(data=2.0)")

    def code():
        return torch.export.export(model, batches(3)[0], dynamic_shapes=({0: torch.export.Dim.AUTO},), strict=False)

    alone = code().graph_module.code
    table = symbolics.translation_table()
    assert table and code().graph_module.code == alone


def test_the_data_of_a_buffer_is_a_constant_unless_the_input_is_written_to_it():
    model = model_with(
        "self.kept.data[0].copy_(x[0, 0])\nx = x * self.kept.data[0] / torch.linalg.svdvals(self.m.data)[0]"
    )
    model.register_buffer("m", torch.randn(3, 3))
    check(model, batches(2, 3), "trace")


@needs_size_one
def test_torchs_own_errors_name_the_users_line():
    model = model_with("x = x * 2 if x.sum().item() > 0 else x")
    table = symbolics.translation_table()
    with pytest.raises(Exception) as raised, contextlib.redirect_stderr(io.StringIO()):
        export_as_is(model, batches(2), "dynamo", custom_translation_table=table)
    assert f"Caused by: ({place_of(model, 1)} in forward)" in str(raised.value.__cause__)


def test_a_size_times_a_float_is_rounded_as_python_rounds_it():
    """In float32, 0.7 * 90 is 63 and 0.1 * 3 * 10 is 3."""
    check("x * math.floor(0.7 * x.size(0)) + math.ceil(0.1 * 3 * x.size(0))", batches(4, 90, 10), "trace")
    check("x * int(0.7 * x.size(0))", batches(4, 90, 10), "trace")


@pytest.mark.parametrize("sizes", [(5, 1), (1, 5)], ids=str)
def test_attention_that_is_causal_unless_it_has_one_query(sizes, exporter_route):
    if TORCH < (2, 9):
        pytest.skip("this torch cannot capture a dynamic axis at 1")
    source = """
    is_causal = x.size(2) > 1 and x.dim() == 4
    is_causal = bool(is_causal) if torch.jit.is_tracing() else is_causal
    return F.scaled_dot_product_attention(x, x.cos(), x.sin(), is_causal=is_causal)
    """
    check(source, tensors(*((2, 2, size, 4) for size in sizes)), exporter_route)

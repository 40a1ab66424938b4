"""What is lost on the way into torch's graph: sizes that become plain numbers, and writes through views."""

import contextlib
import io

import onnx
import pytest
import torch
from harness import (
    TORCH,
    assert_close,
    check,
    eager,
    export,
    export_as_is,
    fixed_operators,
    model_of,
    op_counts,
    require,
    runner,
    tensors,
)

import symbolics

pytestmark = pytest.mark.smoke

SEQUENCES = (2, 4, 8), (3, 4, 14)


@pytest.mark.parametrize(
    "source",
    [
        "F.pad(x, [1, 0], value=x.size(0))",
        "F.pad(x, [1, 0], value=x.mean())",
        "x.split(x.size(2) // 2, 2)[0]",
        "torch.split(x, split_size_or_sections=x.size(2) // 3, dim=2)[1]",
        "F.max_pool1d(x, kernel_size=x.size(0), stride=2)",
        "F.conv1d(x, x[:1, :, :2], stride=[x.size(0)], padding=[x.size(2) // 4])",
        "torch.tensor([[x.size(0), 2], [2, x.size(2)]]) * 2",
        "torch.FloatTensor(3, x.size(0)).fill_(2.0)",
    ],
)
def test_a_size_is_linked_where_it_is_passed(source):
    assert fixed_operators(source, tensors(*SEQUENCES), "trace")


@pytest.mark.parametrize(
    "source",
    [
        "n = x.shape[0]\nreturn F.max_pool1d(x, 2) * n",
        "F.avg_pool1d(x, 2, 2) * x.shape[0]",
        "n = x.size(0)\nreturn torch.FloatTensor(2).fill_(2.0) * n",
        "F.conv1d(x.reshape(x.size(0), 2, -1), x[:2, :1, :2], groups=2)",
        "x.data * 2",
    ],
)
def test_a_literal_that_equals_a_size_stays_a_literal(source):
    check(source, tensors(*SEQUENCES), "trace")


def test_a_static_size_keeps_stocks_graph():
    model, inputs = (
        model_of("F.max_pool1d(x, [2], x.size(1) // 2) + F.pad(x, [0, -4], value=x.size(1))[..., :1]"),
        tensors(*SEQUENCES),
    )
    assert op_counts(check(model, inputs, "trace"))["MaxPool"] == 1


@pytest.mark.parametrize(
    "source",
    [
        "x / math.sqrt(x.size(1))",
        "x / math.sqrt(x.reshape(x.size(0), x.size(2), 2, -1).size(-1))",
    ],
)
def test_a_number_that_cannot_change_the_result_gives_none(source):
    check(source, tensors(*SEQUENCES), "trace")


@pytest.mark.parametrize(
    "source",
    [
        "x / len(x)",
        "x * max(x.size(0), 3) * min(x.shape[1:])",
        "x * torch.tensor(x.max().item())",
        "x.clamp(max=x.mean().item())",
        "x.view(len(x), -1)[: len(x) - 1]",
    ],
)
def test_len_max_and_item_stay_linked(source):
    if "[: len" in source and TORCH < (2, 1):
        pytest.skip("this torch takes the plain number for a slice, which gets a guard")
    assert not op_counts(check(source, tensors(*SEQUENCES), "trace"))["If"]


def test_nothing_warns_of_sizes_in_a_static_export():
    check("x / math.sqrt(x.size(2)) / len(x)", tensors(SEQUENCES[0]), "trace")


@pytest.mark.parametrize(
    "step", ["x.squeeze(-1)", "x.unflatten(1, [2, 2])", "x.tensor_split(2, 2)[1]", "x.view(-1, 2, x.size(2))"]
)
def test_the_examples_sizes_stay_out_of_the_file(step, torchscript_route):
    source = f"v = {step}\nreturn v.sum(-1) / v.size(-1) + v.size(0), torch.ones(v.shape)"
    check(source, tensors(*SEQUENCES), torchscript_route)


def test_attention_on_a_dynamic_length():
    model = model_of("self.attention(x, x, x, need_weights=False)[0]", attention=torch.nn.MultiheadAttention(8, 2))
    check(model, tensors((2, 5, 8), (3, 7, 8)), "trace")


WRITES = {
    "view": "y.view(-1, 2).masked_fill_(torch.tensor([True, False]), -1.0)",
    "transposed": "y.transpose(0, 2)[1].add_(3)",
    "piece": "a, b = y.chunk(2, 1)\nb.relu_()",
    "kept_slice": "v = y[1]\nv.mul_(3)",
    "stale_view": "v = y.permute(2, 0, 1)\ny.add_(1)\ny = v",
    "two_views": "a, b = y[:, :3], y[:, 1:]\na.mul_(3)\nb.add_(1)\ny = a + b",
    "windows": "y.unfold(2, 2, 2)[..., 0].neg_()",
    "chain": "y[:, 0].sub_(1).div_(2)",
    "chain_after_an_assignment": "y[0] = 1\ny.relu_().add_(1)",
    "chain_in_a_branch": "if y.dim() > 1 and bool(y.abs().sum() > 0):\n    y.add_(1).mul_(2)",
    "result_of_a_copy": "y = y[0].copy_(x[1]) * 2",
    "written_view": "v = y[0]\nv.add_(1)\ny = v * 2",
    "data": "y.data.neg_()",
    "in_a_function": "F.elu(y[:, 0], inplace=True)",
    "mask_of_a_row": "y[0][x[0] > 0] = -1.0",
    "mask_after_a_slice": "y[:, x[0] > 0] = -1.0",
}


@pytest.mark.parametrize("name", WRITES)
def test_a_write_through_a_view_is_kept(name, torchscript_route):
    check(f"y = x * 2\n{WRITES[name]}\nreturn y", tensors(*SEQUENCES), torchscript_route)


@pytest.mark.parametrize(
    "source",
    [
        "z = y if x.size(0) > 2 else x * 3\nz *= 2\nreturn y",
        "z = y if x.size(0) > 2 else x * 3\ny *= 2\nreturn z",
        "z = y\nfor _ in range(x.size(0)):\n    z += 1\n    z = z * 2\nreturn y + z",
        "ys = [y, x * 3]\nfor i in range(x.size(0)):\n    ys[i % 2].relu_()\nreturn torch.stack(ys)",
    ],
)
def test_a_scripts_write_through_a_branch_a_loop_or_a_list_is_refused(source):
    require("script")
    with pytest.raises(symbolics.UnsupportedError, match="may share memory"):
        export(model_of(f"y = x * 2\n{source}"), tensors(*SEQUENCES), "script")


@pytest.mark.parametrize(
    "source",
    [
        "ys = [y, x * 3]\nfor each in ys:\n    each.relu_()\nreturn ys",
        "ys = [x]\nys.append(y)\ny.relu_()\nreturn torch.cat(ys)",
    ],
)
@pytest.mark.skipif(TORCH < (2, 0), reason="evaluating a script needs torch 2.0")
def test_a_scripts_write_to_an_item_of_a_fixed_list_is_kept(source):
    require("script")
    check(f"y = x * 2\n{source}", tensors(*SEQUENCES), "script")


def test_a_script_may_write_to_what_a_branch_or_a_loop_passes_on():
    require("script")
    source = """
    y = x * 2
    for _ in range(x.size(0)):
        for _ in range(x.size(2)):
            y += x
        if x.size(0) > 2:
            y = y.sin()
        y *= 0.5
    return y
    """
    check(source, tensors(*SEQUENCES), "script")


@pytest.mark.parametrize("source", ["x.unbind(1)[0] * 2", "torch.stack(x.unbind(1))", "x.unbind(2)[-1].sum(1)"])
def test_a_scripts_list_from_unbind_lacks_that_axis(source):
    require("script")
    assert "unbind" in fixed_operators(source, tensors(*SEQUENCES), "script")


def test_a_script_loops_over_as_many_chunks_as_pytorch_gives():
    require("script")
    source = "torch.stack([piece.sum() for piece in x.chunk(3, 1)])"
    assert "chunk" in fixed_operators(source, tensors((2, 4), (3, 9), (2, 1)), "script")


def test_a_script_writes_at_its_index_in_a_loop_that_is_converted_again():
    require("script")
    source = "y = torch.zeros_like(x)\nfor t in range(x.size(1)):\n    y[:, t] = y[:, t - 1] + x[:, t]\nreturn y"
    check(source, tensors((2, 4, 3), (3, 9, 3)), "script")


@pytest.mark.parametrize("loop", ["for row in x.unbind(2):\n    row.add_(1)", "for _ in x:\n    x.copy_(x.sin())"])
def test_a_scripts_loop_may_write_to_its_input(loop):
    require("script")
    check(f"{loop}\nreturn x * 2", tensors(*SEQUENCES), "script")


@pytest.mark.parametrize(
    "source",
    [
        "x[:, :2] += 1\nx[:, :2] += x[:, :2].sin()\nx.addcmul_(x.mean(), x.max())",
        "v = x.narrow(1, 1, 2)\nv[v > 0] = -1.0\nv += 1\nx.clamp_(-1, 1)",
    ],
)
def test_several_writes_to_an_input_keep_their_order(source, torchscript_route):
    check(f"{source}\nreturn x * 2", tensors(*SEQUENCES), torchscript_route)


def test_a_write_through_a_view_in_a_loop():
    require("script")
    check(
        "y = x * 2\nv = y.transpose(0, 1)\nfor i in range(x.size(0)):\n    v[0].add_(y.sum())\nreturn y",
        tensors(*SEQUENCES),
        "script",
    )


def test_reshape_is_a_view_only_where_the_trace_shows_it():
    source = "y, z = x * 2, (x * 2).transpose(1, 2)\ny.reshape(-1).add_(1)\nz.reshape(-1).add_(1)\nreturn y, z"
    check(source, tensors(*SEQUENCES), "trace")


def test_plain_assignments_keep_stocks_graph(torchscript_route):
    if torchscript_route == "trace" and TORCH < (2, 1):
        pytest.skip("this tracer gives the parts of `+=` different source lines")
    model, inputs = model_of("y = x * 2\ny[:, 0] = 1\ny[0] += 2\nreturn y.view(-1).relu_()"), tensors(*SEQUENCES)
    assert op_counts(check(model, inputs, torchscript_route)) == op_counts(
        export_as_is(model, inputs, torchscript_route)
    )


def test_dynamo_keeps_a_write_to_a_piece():
    require("dynamo")
    check("y = x * 2\na, b = y.tensor_split(2, 2)\nb.relu_()\nreturn y", tensors(*SEQUENCES), "dynamo")


@pytest.mark.skipif(TORCH < (2, 9), reason="this exporter fixes an axis of size 1")
def test_dynamo_squeezes_a_dynamic_axis_that_is_one():
    shapes = (dict.fromkeys(range(3), torch.export.Dim.AUTO),)
    proto = export(model_of("x.squeeze(-1)"), tensors((5, 2, 1)), "dynamo", dynamic_shapes=shapes)
    assert runner(proto)(torch.ones(3, 4, 1))[0].shape == (3, 4)


@pytest.mark.parametrize(
    "source", ["self.conv(x)", "assert x.min() > -99\nreturn F.relu(x)", "x.chunk(2, 1)[0] * self.conv.bias.data[0]"]
)
def test_a_traced_file_keeps_stocks_default_names(source):
    def names(context):
        file, options = io.BytesIO(), {"dynamo": False} if TORCH >= (2, 5) else {}
        with context:
            torch.onnx.export(model_of(source, conv=torch.nn.Conv1d(4, 4, 1)), (torch.ones(2, 4, 8),), file, **options)
        graph = onnx.load_from_string(file.getvalue()).graph
        return [each.name for each in (*graph.input, *graph.output)]

    assert names(symbolics.installed()) == names(contextlib.nullcontext())


@pytest.mark.parametrize(
    ("input_names", "output_names"),
    [(["x", "mask"], []), ([], ["softmax", "x"]), (["linear", "scale"], ["mean", "mul"])],
)
def test_the_users_names_may_be_those_of_other_values(input_names, output_names):
    require("dynamo")
    source = "(self.layer(x).softmax(1) * self.scale).mean(0) + 1, mask"
    model = model_of(source, "x, mask", layer=torch.nn.Linear(4, 4), scale=torch.nn.Parameter(torch.randn(4)))
    example = torch.randn(3, 4), torch.randn(3)
    with symbolics.installed():
        program = torch.onnx.export(
            model, example, input_names=input_names, output_names=output_names, dynamo=True, verbose=False
        )
    proto = program.model_proto
    assert [each.name for each in proto.graph.input[: len(input_names)]] == input_names
    assert [each.name for each in proto.graph.output[: len(output_names)]] == output_names
    feed = {each.name: tensor for each, tensor in zip(proto.graph.input, example)}
    assert_close(runner(proto)(**feed), eager(model, example))


@pytest.mark.skipif(TORCH < (2, 1), reason="this tracer passes no defaults")
def test_a_boolean_default_that_a_torch_function_refuses_as_a_tensor():
    model = model_of("F.max_pool1d(x, 3, ceil_mode=up)", "x, up=True")
    with symbolics.installed() as report:
        check(model, tensors(*SEQUENCES), "trace")
    assert "arguments" in {fix.operator for fix in report}


def test_a_model_whose_repr_fails_is_exported(exporter_route):
    model = model_of("x * 2")
    type(model).extra_repr = lambda self: self.no_such_attribute
    check(model, tensors((2, 3), (4, 3)), exporter_route)

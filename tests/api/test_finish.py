"""What the Finish stage does to files apart from their draws."""

import io

import onnx
import onnxruntime
import pytest
import torch
from harness import (
    OLD_RUNTIME,
    TORCH,
    check,
    export,
    export_as_is,
    export_warnings,
    model_of,
    no_export_warning,
    op_counts,
    require,
    runner,
    tensors,
)

import symbolics
from onnxscript_ops._interface import Export, Settings
from symbolics._finish import finish

pytestmark = pytest.mark.smoke
TYPE = onnx.TensorProto


def require_folded_constants(route):
    if route == "dynamo" and TORCH < (2, 7):
        pytest.skip("this exporter leaves its file unoptimized, as docs/limits.md says")


def test_external_weights_are_left_unread(tmp_path):
    model, inputs = model_of("self.layer(x) + torch.randn(2, 64)", layer=torch.nn.Linear(64, 64)), tensors((2, 64))
    onnx.save(export_as_is(model, inputs, "trace"), tmp_path / "m.onnx", save_as_external_data=True, location="weights")
    (tmp_path / "weights").rename(tmp_path / "away")
    onnx.save(
        finish(onnx.load(tmp_path / "m.onnx", load_external_data=False), Export(Settings(seed=1))), tmp_path / "m.onnx"
    )
    (tmp_path / "away").rename(tmp_path / "weights")
    first, again = (runner(onnx.load(tmp_path / "m.onnx"))(*inputs[0])[0] for _ in range(2))
    assert (first == again).all()


@pytest.mark.parametrize("kind", ["path", "file"])
def test_every_destination_is_finished(kind, exporter_route, tmp_path):
    if (kind, exporter_route) == ("file", "dynamo") and TORCH < (2, 10):
        pytest.skip("this exporter writes only to a path")
    destination = str(tmp_path / "m.onnx") if kind == "path" else io.BytesIO()
    options = {"dynamo": exporter_route == "dynamo"} if TORCH >= (2, 5) else {}
    with symbolics.installed(noise="inputs"):
        torch.onnx.export(model_of("x + torch.randn_like(x)"), (torch.ones(2),), destination, **options)
    proto = onnx.load(destination) if kind == "path" else onnx.load_from_string(destination.getvalue())
    assert proto.graph.input[-1].name == "noise_0"


def test_an_invalid_file_gives_a_warning_with_the_node_and_the_module():
    torch.onnx.register_custom_op_symbolic("aten::tanh", lambda g, x: g.op("Not", x), 11)
    try:
        with export_warnings() as messages, symbolics.installed():
            export_as_is(model_of("self.block(x)", block=model_of("x.tanh()")), tensors((2,)), "trace")
    except RuntimeError:
        assert TORCH < (2, 0)  # which runs the checker itself
    finally:
        torch.onnx.unregister_custom_op_symbolic("aten::tanh", 11)
    (message,) = messages
    assert "The Not node" in message and " in block (Model" in message and "is not valid ONNX" in message


def test_a_node_without_a_kernel_gives_a_warning(exporter_route):
    model = model_of("self.block(x)", block=torch.nn.Upsample(scale_factor=2.0))
    with pytest.warns(symbolics.ExportWarning, match=r"Resize node .* in block.* float64.*\.float\(\)"):
        export(model, tensors((1, 2, 3), dtype=torch.double), exporter_route)
    check("F.interpolate(x.float(), scale_factor=2.0).double()", tensors((1, 2, 3), dtype=torch.double), exporter_route)


def test_a_list_of_known_length_needs_no_sequence():
    require("script")
    source = "rows = list(x.split([1, 1, 1], 1))\nrows.insert(2, -x[:, :1])\ndel rows[0]\nreturn torch.stack(rows, -1)"
    assert not [kind for kind in op_counts(check(source, tensors((2, 3), (4, 3)), "script")) if "Sequence" in kind]


def test_narrow_types_are_widened(route):
    require(route)
    source = """
    a, b, n = x > 0, x > 1, (x * 9).to(torch.int16)
    return torch.where(a, b, ~b), torch.maximum(a, b), torch.where(a, n, n.flip([0])), (x * 2**40).long().relu()
    """
    check(source, tensors((2, 3), (4, 5)), route, opset=17 if route != "dynamo" else None)


@pytest.mark.skipif(TORCH < (2, 1), reason="this exporter cannot convert it")
def test_a_move_of_bfloat16_without_a_kernel_is_made_in_float32():
    check("x.bfloat16().expand(2, -1).float()", tensors((3,), (4,)), "trace")


def test_the_warning_of_a_missing_kernel_names_the_provider():
    with pytest.warns(symbolics.ExportWarning, match=r"Erf node .* float64 .*CPUExecutionProvider"):
        export(model_of("x.double().erf()"), tensors((3,), (4,)), "trace")


def file_of_one_node(op_type, opset, inputs, **attributes):
    make = onnx.helper
    fed = [make.make_tensor_value_info(f"in{at}", *each) for at, each in enumerate(inputs)]
    node = make.make_node(op_type, [each.name for each in fed], ["y"], name="only", **attributes)
    graph = make.make_graph([node], "g", fed, [make.make_tensor_value_info("y", inputs[0][0], [None] * 4)])
    return make.make_model_gen_version(graph, opset_imports=[make.make_opsetid("", opset)])


IMAGE = [1, 1, 4, 4]
ONE_NODE = {
    "late_opset": ("RoiAlign", 22, [(TYPE.FLOAT, IMAGE), (TYPE.FLOAT, [1, 4]), (TYPE.INT64, [1])], {}),
    "half_draw": ("RandomNormalLike", 18, [(TYPE.FLOAT16, IMAGE)], {"seed": 1.0}),
}


@pytest.mark.skipif(OLD_RUNTIME, reason="this runtime has no opset 22")
@pytest.mark.parametrize("name", ONE_NODE)
def test_the_warning_about_a_kernel_agrees_with_the_runtime(name):
    *arguments, attributes = ONE_NODE[name]
    proto = file_of_one_node(*arguments, **attributes)
    with export_warnings() as messages:
        finish(proto, Export(Settings()))
    try:
        runner(proto)
        assert not messages
    except onnxruntime.capi.onnxruntime_pybind11_state.NotImplemented:
        assert len(messages) == 1 and arguments[0] in messages[0]


def test_no_warning_where_another_installed_provider_has_the_kernel(monkeypatch):
    real = onnxruntime.InferenceSession
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["Other", "CPUExecutionProvider"])
    monkeypatch.setattr(
        onnxruntime, "InferenceSession", lambda *args, providers: providers == ["Other"] or real(*args, providers)
    )
    with no_export_warning():
        finish(file_of_one_node("Acosh", 17, [(TYPE.DOUBLE, IMAGE)]), Export(Settings()))


def test_a_constant_whose_data_is_external_gives_no_warning(tmp_path):
    model, inputs = model_of("x + self.table", table=torch.randn(64, 64)), tensors((64, 64))
    options = {"save_as_external_data": True, "convert_attribute": True}
    onnx.save(export_as_is(model, inputs, "trace"), tmp_path / "m.onnx", **options)
    with no_export_warning():
        finish(onnx.load(tmp_path / "m.onnx", load_external_data=False), Export(Settings()))


@pytest.mark.parametrize("lists_weights", [False, True])
def test_large_weights_come_through_whole(lists_weights):
    source = "self.layer(x) + torch.randn_like(x) * 0, self.kept * x[:1, :1].half()"
    model = model_of(source, layer=torch.nn.Linear(2304, 2304))
    model.register_buffer("kept", torch.randn(40, 50).half().T)
    options = {"keep_initializers_as_inputs": lists_weights, "do_constant_folding": False}
    proto = check(model, tensors((2, 2304), (3, 2304)), "trace", seed=1, tolerance=1e-2, **options)
    assert {each.name for each in proto.graph.input} == {"in0", *(model.state_dict() if lists_weights else ())}


@pytest.mark.skipif(TORCH < (2, 9), reason="this exporter needs the weights")
def test_a_model_without_weights_exports():
    model, x = torch.nn.Linear(3, 3, device="meta").eval(), torch.ones(2, 3, device="meta")
    with symbolics.installed(), no_export_warning():
        program = torch.onnx.export(model, (x,), dynamo=True, verbose=False, optimize=False)
    assert set(program.model.graph.initializers) == {"weight", "bias"}


@pytest.mark.parametrize(
    "padding", ["F.pad(x, (0, 1, 0, 1))", "F.pad(x, (1, 1), value=0.0)", "F.pad(x, (1, 0), value=-1.0)"]
)
def test_padding_takes_part_in_a_maximum(padding, route):
    check(f"F.max_pool2d({padding}, [2, 2], [1, 1])", tensors((2, 2, 3, 4), (3, 2, 5, 6), mean=-9), route)


@pytest.mark.parametrize(
    "mean",
    [
        "x[x > 0].mean()",
        "x[x[:, 0] > 0].mean(0)",
        "x[x[:, 0] > 0].flatten().var()",
        "x[:, x[0] > 0].mean(-1)",
        pytest.param(
            "F.mse_loss(x[x > 0], x.flip(0)[x > 0])",
            marks=pytest.mark.skipif(TORCH < (2, 6), reason="torch 1.13 has no translation for mse_loss"),
        ),
    ],
)
def test_the_mean_of_an_empty_selection_is_nan(mean, exporter_route):
    (x,), (other,) = tensors((6, 4), (5, 4))
    check(mean, [(x,), (other,), (-other.abs(),)], exporter_route)


@pytest.mark.parametrize("idle", ["y.float()", "y * 1", "y + 0", "y[0:]", "y.clone()"])
def test_a_product_with_a_reciprocal_loads_beside_a_node_that_does_nothing(idle, route):
    source = f"y = x.tanh()\ny = {idle}\nreturn y * x.abs().rsqrt()"
    check(source, tensors((6, 4), (5, 4)), route)


@pytest.mark.parametrize(
    "source", ["y = x.tanh().float()\nreturn y * y.square().mean().rsqrt()", "x.abs().rsqrt() * x.tanh().float()"]
)
def test_a_product_with_a_reciprocal_that_loads_stays_as_it_is(source):
    assert "Reciprocal" not in op_counts(check(source, tensors((6, 4), (5, 4)), "trace"))


@pytest.mark.parametrize(
    "source",
    [
        "x * (torch.ones(1, 1, 1) / x.exp())",
        "k = x.abs().long() + 1\nreturn (k + 5) * torch.div(torch.tensor(1), k, rounding_mode='trunc')",
    ],
    ids=["axes", "integers"],
)
def test_a_product_with_a_reciprocal_is_no_quotient(source, route):
    require_folded_constants(route)
    check(source, tensors((6, 4), (5, 4)), route)


def scaled(source):
    """`y` is square, so that a mean without its axis can be broadcast."""
    body = f"y = x.t() @ x / 9\nd = y - y.mean(-1, keepdim=True)\nreturn {source} * self.gain + self.gain"
    return model_of(body, gain=torch.nn.Parameter(torch.randn(4)))


@pytest.mark.parametrize(
    "source",
    [
        "d / (d.pow(4).mean(-1, keepdim=True) + 0.1).sqrt()",
        "d / (torch.pow(2, d).mean(-1, keepdim=True) + 0.1).sqrt()",
        "d / (d.pow(2).mean(-1) + 0.1).sqrt()",
        "(d.pow(2).mean(-1, keepdim=True) + 0.1).sqrt() / d",
        "(y.mean(-1, keepdim=True) - y) / (d.pow(2).mean(-1, keepdim=True) + 0.1).sqrt()",
        "(y - y.mean(-1)) / ((y - y.mean(-1)).pow(2).mean(-1, keepdim=True) + 0.1).sqrt()",
        "y * (y.pow(2).mean(-1) + 0.1).rsqrt()",
        "y * (y.pow(2).mean(-1, keepdim=True) + self.gain.abs()).rsqrt()",
    ],
)
def test_arithmetic_that_only_looks_like_a_norm_is_not_fused(source, route):
    require_folded_constants(route)
    check(scaled(source), tensors((6, 4), (5, 4)), route)


@pytest.mark.parametrize(
    "source",
    [
        "d / (d.pow(2).mean(-1, keepdim=True) + 0.1).sqrt()",
        "y * (y.pow(2).mean(-1, keepdim=True) + 0.1).rsqrt()",
        "y / (y.pow(2).mean(0) + 0.1).sqrt()",
        "d / (y.pow(2).mean(-1) + 0.1).sqrt()",
    ],
)
def test_a_norm_and_what_is_not_taken_for_one_keep_their_root(source, exporter_route):
    assert op_counts(check(scaled(source), tensors((6, 4), (5, 4)), exporter_route))["Sqrt"] == 1


def test_a_mean_over_the_features_of_a_selection_stays_as_it_is(exporter_route):
    proto = check("x[x[:, 0] > 0].square().mean(-1)", tensors((6, 4), (5, 4)), exporter_route)
    assert "Size" not in op_counts(proto)

"""Each refusal and warning names the user's line, and the way out that it gives leads to a right file."""

import re
from typing import NamedTuple

import pytest
import torch
from harness import TORCH, check, export, export_as_is, export_warnings, model_of, require, tensors

import symbolics

BOTH = ("trace", "dynamo")
STATIC = {"shapes": [(8, 6)]}


class Row(NamedTuple):
    source: str
    routes: tuple
    message: str
    options: dict
    ways_out: list  # each changes the source, the route, the shapes or the options
    is_refused: bool = True


def warned(*fields):
    return Row(*fields, is_refused=False)


ROWS = {
    "math": warned(
        "x * math.atan(x.size(0))",
        BOTH,
        r"torch\.full.*static",
        {},
        [{"source": "x * torch.full((), x.size(0)).atan()"}, STATIC],
    ),
    "data": warned(
        "sum(tuple(x * each for each in x.sign().unique()))",
        BOTH,
        r"t.long\(\).*every case",
        {},
        [
            {"source": "x * x.max().long()"},
            {"source": "x + sum(x * each for each in (-1, 1) if (x.sign() == each).any())"},
        ],
    ),
    "pieces": warned("torch.cat(x.split(3)) * 2", BOTH, "whole tensor.*static", {}, [{"source": "x * 2"}, STATIC]),
    "diagonal": warned("x.diag_embed(x.size(0) // 2)", ("dynamo",), "static", {}, [STATIC]),
    "constructor": warned(
        "torch.FloatTensor(x.size(0), 8).fill_(1.0)",
        ("trace",),
        "torch.empty",
        {},
        [{"source": "torch.empty(x.size(0), 8).fill_(1.0)"}],
    ),
    "erf": warned(
        "torch.erf(x.double().std() + 1e-9)",
        (*BOTH, "script"),
        r"\.float\(\)",
        {},
        [{"source": "torch.erf((x.double().std() + 1e-9).float()).double()", "tolerance": 1e-6}],
    ),
    "windows": Row(
        "y = x * 2; n = y.size(0) // 2; y.unfold(0, n, n).mul_(2); return y",
        ("dynamo",),
        "clone.*dynamo=False",
        {},
        [{"source": "n = x.size(0) // 2; return x.unfold(0, n, n).clone().mul_(2)"}, {"route": "trace"}],
    ),
    "windows_of_a_dynamic_axis": Row(
        "y = x * 2; y.unfold(0, 2, 2).mul_(2); return y",
        ("dynamo",),
        "dynamic size.*clone.*dynamo=False",
        {},
        [{"source": "x.unfold(0, 2, 2).clone().mul_(2)"}, {"route": "trace"}, STATIC],
    ),
    "windows_with_gaps": Row(
        "y = x.sum(0); y.unfold(0, 2, 3)[0].mul_(2); return y",
        ("dynamo",),
        "leave elements out.*dynamo=False",
        {},
        [{"route": "trace"}],
    ),
    "view": Row(
        "y = x * 2; y.reshape(-1).add_(1); return y",
        ("script",),
        "clone.*dynamo=True",
        {},
        [{"source": "y = x * 2; z = y.reshape(-1).clone().add_(1); return y, z"}, {"route": "dynamo"}],
    ),
    "list": Row(
        "sizes = [x.size(0), x.size(1)]; sizes.sort(); return x * sizes[0]",
        ("script",),
        "without torch.jit.script",
        {},
        [{"route": "trace"}],
    ),
    "old_scatter": Row(
        "x.index_add(0, torch.zeros_like(x[:, 0]).long(), x)",
        ("trace",),
        "opset_version=11",
        {"opset": 10},
        [{"opset": 11}],
    ),
    "old_resize": Row(
        "F.interpolate(x[None, None], scale_factor=2.0, mode='bilinear')",
        ("trace",),
        "opset_version=11",
        {"opset": 9},
        [{"opset": 11}],
    ),
    "old_draws": Row(
        "x + 0 * torch.rand_like(x) * torch.randn_like(x)",
        ("trace",),
        "opset_version=11",
        {"opset": 9},
        [{"opset": 11}],
    ),
    "float64": Row(
        "(x.double() * 3).float()",
        BOTH,
        "float32",
        {"target": "tensorrt"},
        [{"source": "x * 3"}, {"target": "portable"}],
    ),
    "wide_randint": Row(
        "x + 0 * torch.randint(2**40, x.shape)",
        BOTH,
        r"2\*\*24.*Narrow",
        {"target": "openvino"},
        [{"source": "x + 0 * torch.randint(2**20, x.shape)"}],
    ),
    "wide_constant": Row("x.long() + 2**40", BOTH, "32 bits", {"target": "openvino"}, [{"source": "x.long() + 2**20"}]),
    "pad_value": Row(
        "F.pad(x, [1, 0], value=x.size(0))",
        ("trace",),
        "torch.where",
        {"target": "openvino"},
        [{"source": "torch.where(torch.arange(7) < 1, x.size(0), F.pad(x, [1, 0]))"}],
    ),
    "stable_sort": Row(
        "x.sort(stable=True)[0]", BOTH, "stable=True", {"target": "openvino"}, [{"source": "x.sort()[0]"}]
    ),
    "seed": Row(
        "x + 0 * torch.randn_like(x)",
        ("trace",),
        'noise="seed"',
        {"target": "tensorrt", "seed": 1},
        [],  # test_runtimes.py runs that mode
    ),
}
CASES = [(name, route) for name, row in ROWS.items() for route in row.routes]
pytestmark = pytest.mark.skipif(TORCH < (2, 9), reason="older versions fail on several of these by themselves")


def told(error):
    """Where PyTorch has no translation either, our refusal is a note on its error."""
    if isinstance(error, symbolics.UnsupportedError):
        return str(error)
    return told(error.__cause__) if error.__cause__ else " ".join(error.__notes__)


@pytest.mark.parametrize(("name", "route"), CASES)
def test_the_way_out_works(name, route):
    require(route)
    row, inputs = ROWS[name], tensors((8, 6), (12, 6))
    model = model_of(row.source)
    if row.is_refused:
        with pytest.raises(Exception) as raised:
            export(model, inputs, route, **row.options)
        message = told(raised.value)
    else:
        with export_warnings() as messages:
            export(model, inputs, route, **row.options)
        (message,) = messages
    assert f"{type(model).__name__}.py:3" in message
    assert re.search(row.message, message), message

    for way_out in row.ways_out:
        options = {"source": row.source, "route": route, "shapes": [(8, 6), (12, 6)], **row.options, **way_out}
        check(options.pop("source"), tensors(*options.pop("shapes")), options.pop("route"), **options)


@pytest.mark.parametrize(
    "source",
    [
        "torch.bernoulli((x > 0).float())",
        "F.group_norm(F.pad(x, [1, 1]), 2)",
        "x.var(dim=None, keepdim=True) + 0 * torch.rand_like(x) * torch.randn_like(x)",
    ],
)
def test_opset_10_is_not_refused_where_it_can_be_right(source):
    check(source, tensors((2, 4, 3), (4, 4, 3)), "trace", opset=10)


def test_ctrl_c_leaves_the_exporters_log_on():
    def interrupt(g, x):
        raise KeyboardInterrupt

    require("script")
    torch.onnx.register_custom_op_symbolic("aten::tanh", interrupt, 11)
    try:
        with pytest.raises(KeyboardInterrupt):
            export(model_of("x.tanh()"), tensors((2,)), "script")
    finally:
        torch.onnx.unregister_custom_op_symbolic("aten::tanh", 11)
    assert torch._C._jit_is_onnx_log_enabled()


def test_a_table_alone_refuses_float64_for_a_target():
    table = symbolics.translation_table(target="openvino")
    with pytest.raises(Exception) as raised:
        export_as_is(model_of("x * 3"), tensors((2,), dtype=torch.double), "dynamo", custom_translation_table=table)
    assert "float64 in float32" in told(raised.value)

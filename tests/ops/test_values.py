"""Operators on which stock's file gives wrong values. Each row names the lowerings that it must reach."""

import math

import pytest
import torch
from harness import (
    DTYPES,
    ROUTES,
    TORCH,
    assert_close,
    check,
    eager,
    export,
    export_as_is,
    fixed_operators,
    model_of,
    needs_a_recent_torch,
    needs_cpu_half,
    op_counts,
    require,
    runner,
    tensors,
)

import symbolics

ROWS_OF = (2, 5), (3, 8)
TORCHSCRIPT = ROUTES[:2]
GROUPS = "index = torch.arange(x.size(0)) // 2\nwide = index[:, None].expand_as(x)\nreturn "

ROWS = {
    "atan2": (
        "y = x.round() * (x.abs() < 2)\nreturn torch.atan2(y, y.flip([1])), torch.atan2(x, -x.flip([0]))",
        ROUTES,
    ),
    "floor_divide": (
        "x // 0.75, (x * 4).long() // 3, (x * 4).int() // -3, x.round() // 0.1, x // (x * 0)",
        TORCHSCRIPT,
    ),
    "softplus": ("F.softplus(x, 3.0, 0.2), F.softplus(x * 20, 0.5, 4.0)", TORCHSCRIPT),
    "log_sigmoid": ("F.logsigmoid(x * 60)", ROUTES),
    "logaddexp": (
        "torch.logaddexp(x * 200, x[0] * -200), torch.logaddexp(x.relu().log(), x[0].relu().log())",
        ["dynamo"],
    ),
    "binary_cross_entropy_with_logits": (
        "y = x.sigmoid()\n"
        "each = F.binary_cross_entropy_with_logits(x * 60, y, y, reduction='none', pos_weight=y[0])\n"
        "return each, F.binary_cross_entropy_with_logits(x * 60, y)",
        TORCHSCRIPT,
    ),
    "logaddexp2": ("torch.logaddexp2(x * 200, x[0] * -200)", ["dynamo"]),
    "special_erfcx": ("torch.special.erfcx(x.abs() * 9), torch.special.erfcx(-x.abs() / 9)", ROUTES),
    "special_log_ndtr": ("torch.special.log_ndtr(x * 9)", ROUTES),
    "outer": ("torch.outer(torch.arange(x.size(0)), x[0])", TORCHSCRIPT),
    "logsumexp": ("x.long().logsumexp([1])", TORCHSCRIPT),
    "addcmul": ("torch.addcmul(x.long(), x.int(), x.long(), value=2)", TORCHSCRIPT),
    "logit": ("torch.logit(x, 0.6)", ROUTES),
    "any": (
        "(x / 9).any(1), torch.stack([x, -x]).any(0, True), (x * (x > 0)).all(0), x.to(torch.uint8).any()",
        TORCHSCRIPT,
    ),
    "cdist": (
        "torch.cdist(x, x * 2, 1.0), torch.cdist(x[None], x * 2, 3.0), torch.cdist(x, -x, math.inf)",
        TORCHSCRIPT,
    ),
    "pairwise_distance": (
        "F.pairwise_distance(x, x.flip([1]), 1.0), F.pairwise_distance(x[0], x[1], 3.0, 0.5)",
        TORCHSCRIPT,
    ),
    "cosine_similarity": (
        "F.cosine_similarity(x * 1e-5, x.flip([1]) * 1e-5), F.cosine_similarity(x, x[:1], 0)",
        TORCHSCRIPT,
    ),
    "linalg_norm": ("torch.linalg.norm(x, keepdim=True), torch.linalg.norm(x, 0.0, 1)", TORCHSCRIPT),
    "index_add": (GROUPS + "x.index_add(0, index, x, alpha=2), x.long().index_add(0, index, x.long())", TORCHSCRIPT),
    "roll": ("x.roll(7, 1), x.roll([-5, 9], [0, 1]), x.roll([x.size(0)], [1])", ROUTES),
    "hstack": ("torch.hstack([x[:, :1], x[:, :3]]), torch.hstack([x[0], x.sum()])", TORCHSCRIPT),
    "permute": ("x[None].permute(0, -1, 1)", TORCHSCRIPT),
    "repeat_interleave": ("x.view(x.size(0), -1, 1).repeat_interleave(2, -1)", TORCHSCRIPT),
    "pad": ("F.pad(x[None, None], [-1, 1, -1, 1], mode='circular')", TORCHSCRIPT),
    "baddbmm": ("torch.baddbmm(x[:1, :1] * math.nan, x[None], x.t()[None], beta=0, alpha=2)", ROUTES),
    "arange": (
        "x + torch.arange(x.size(1), dtype=torch.half), x.int()[:, :3] + torch.arange(3, dtype=torch.int32)",
        ROUTES,
    ),
    "max_pool2d": (
        "F.max_pool2d((x[None] * 2**40).long() + 1, [2, 2]), F.max_pool2d((x[None] * 2**26).int() + 1, [2, 1])",
        TORCHSCRIPT,
    ),
    "avg_pool2d": ("F.avg_pool2d((x[None, None] * 2**56).long() + 3, [2, 2])", ROUTES),
    "adaptive_max_pool2d": (
        "y = x.masked_fill(x > 3, math.nan)[None, None]\nreturn F.adaptive_max_pool2d(y, [2, 3])",
        ROUTES,
    ),
}
if TORCH < (2, 1):  # eager cannot take the maximum of integers
    del ROWS["max_pool2d"]
FLOAT64 = (
    "atan2 softplus log_sigmoid special_erfcx special_log_ndtr cdist cosine_similarity index_add floor_divide".split()
)
CASES = [pytest.param(name, route, id=f"{name}-{route}") for name, (_, routes) in ROWS.items() for route in routes]


@pytest.mark.parametrize(("name", "route"), CASES)
def test_matches_eager(name, route):
    require(route)
    assert name in fixed_operators(ROWS[name][0], tensors(*ROWS_OF), route)


@pytest.mark.smoke
@pytest.mark.parametrize("name", ROWS)
def test_matches_eager_at_opset_11(name):
    if name == "baddbmm" and TORCH < (2, 1):
        pytest.skip("with beta=0, this torch's eager kernel reads memory that it has not set")
    if name.startswith("logaddexp") and TORCH < (2, 6):
        pytest.skip("a trace takes this operator from a formula, which needs torch 2.6")
    check(ROWS[name][0], tensors(*ROWS_OF), "trace", opset=11)


@pytest.mark.parametrize("name", FLOAT64)
def test_matches_eager_in_float64(name):
    check(ROWS[name][0], tensors(*ROWS_OF, dtype=torch.double), "trace")


@pytest.mark.skipif(TORCH < (2, 1), reason="no opset 18")
@pytest.mark.parametrize("dtype", [torch.float32, torch.int64], ids=str)
def test_scatter_reduce(dtype, route):
    calls = (
        f"x.scatter_reduce(0, wide, x * 2, '{name}', include_self={own})"
        for name in ("sum", "mean", "prod", "amax", "amin")
        for own in (True, False)
    )
    assert "scatter_reduce" in fixed_operators(
        GROUPS + ", ".join(calls), tensors((3, 5), (6, 4), dtype=dtype), route, opset=18
    )


def test_sums_of_repeated_indices_before_opset_16_keep_infinity_local():
    source = "x = x.masked_fill(x > 4, math.inf)\n" + GROUPS + "x.scatter_add(0, wide, x.flip([0]))"
    assert "scatter_add" in fixed_operators(source, tensors((3, 5), (9, 8)), "trace", opset=11)


def test_stock_does_not_change_a_negative_axis_for_the_next_operator():
    source = "y = x.repeat_interleave(2, -1).unsqueeze(0)\na, b = y.tensor_split(2, -1)\nreturn a - b, y.cumsum(-1)"
    check(source, tensors((3, 4), (3, 4)), "trace")


@pytest.mark.parametrize("source", ["s.log10()", "s.nan_to_num()", "torch.addcmul(s, s, s)"])
def test_a_tensor_of_rank_0_gets_no_axis(source, torchscript_route):
    assert fixed_operators(f"s = x.mean().abs()\nreturn {source}", tensors(*ROWS_OF), torchscript_route)


def test_logarithms_of_integers_and_of_float64(route):
    source = "n = x.abs().long() + 1\nreturn n.log10(), n.log2(), n.log1p(), n.double().log10(), n.double().log2()"
    assert {"log10", "log2"} <= fixed_operators(source, tensors(*ROWS_OF), route)


@pytest.mark.parametrize(
    "source", ["x.long().clamp(min=0.5)", "x.long().clamp_max(x)", "(x > 0).clamp(0, 1)", "x.clamp(x.double() / 2)"]
)
def test_a_bound_of_a_wider_dtype_widens_the_result(source, torchscript_route):
    assert fixed_operators(source, tensors(*ROWS_OF), torchscript_route) & {"clamp", "clamp_max"}


@pytest.mark.parametrize("source", ["x.clamp(1e-6, 1)", "x.long().clip(0, 1.5)", "x.half().clamp_(0.5, x.size(1))"])
def test_a_whole_number_and_a_float_for_bounds(source):
    require("dynamo")
    assert fixed_operators(source, tensors(*ROWS_OF), "dynamo")


@pytest.mark.skipif(TORCH < (2, 6), reason="formulas need torch 2.6")
@pytest.mark.parametrize(
    ("operator", "source", "route"),
    [
        *(("hstack", "torch.hstack([n, x])", route) for route in ("trace", "dynamo")),
        ("dstack", "torch.dstack([n, x])", "dynamo"),
        ("column_stack", "torch.column_stack([n, x])", "dynamo"),
        ("angle", "(n - 2).angle()", "dynamo"),
        ("mean", "n.mean(1, dtype=x.dtype), (n > 2).mean(0, True, dtype=x.dtype)", "dynamo"),
        ("hardtanh", "F.hardtanh((n - 3) * 100_000_001, -100_000_003, 200_000_005)", "dynamo"),
        ("binary_cross_entropy_with_logits", "F.binary_cross_entropy_with_logits(x, (n > 2).half())", "trace"),
        ("lt", "n.byte() < 256, n.byte() > -1, n.char() == 259", "trace"),
        *(("index_fill", "x.index_fill(1, torch.tensor([0]), n.sum())", route) for route in ("trace", "dynamo")),
        *(("nonzero", "n.sum().nonzero(), torch.argwhere(n.sum() * 0)", route) for route in ("trace", "dynamo")),
        *(("vstack", "torch.vstack([n, x])", route) for route in ("trace", "dynamo")),
        ("pow", "n.pow(x / 9), x.abs().pow(x.double() / 9).float()", "dynamo"),
        ("floor_divide", "n // 1.5, n // (x.abs() + 1)", "dynamo"),
        ("stack", "torch.stack([n > 2, n], 1)", "dynamo"),
        ("pow", "(n > 2).pow(2), (n > 2).pow(0.5)", "dynamo"),
        ("div", "torch.div(n > 2, -1, rounding_mode='trunc')", "trace"),
        ("rsqrt", "(n > 2).rsqrt()", "trace"),
        *(("square", "(n > 2).square()", route) for route in ("trace", "dynamo")),
        *(
            ("einsum", "torch.einsum('ab->a', n > 2), torch.einsum('ab,ab->ab', n.int(), x)", route)
            for route in ("trace", "dynamo")
        ),
    ],
)
def test_integers_where_stock_expects_floats(operator, source, route):
    assert operator in fixed_operators(f"n = x.abs().long() + 1\nreturn {source}", tensors(*ROWS_OF), route)


@pytest.mark.parametrize(
    "source",
    [
        "torch.divide(n, n.flip(0)), n.divide(3), torch.multiply(n, 0.5), torch.subtract(n, 0.5)",
        "torch.multiply(x, x > 0), torch.multiply(x, x.size(0)), torch.subtract(n, x, alpha=2), torch.divide(x, n)",
        "torch.greater(n, x), torch.greater_equal(x, n), torch.less(x, n), torch.less_equal(n, x)",
        "torch.special.erf(n), torch.special.erfc(n), torch.special.expm1(n), torch.special.sinc(n)",
        "torch.concat([n, x]), torch.concatenate([x, n], 1)",
    ],
)
@pytest.mark.parametrize("way", ["installed", "table"])
@needs_a_recent_torch
def test_a_second_name_of_an_operator_promotes_as_the_first(source, way):
    require("dynamo")
    model = model_of(f"n = x.abs().long() + 1\nreturn {source}")
    inputs = tensors(*ROWS_OF)
    if way == "table":
        proto = export_as_is(model, inputs, "dynamo", custom_translation_table=symbolics.translation_table())
    else:
        proto = export(model, inputs, "dynamo")
    assert_close(runner(proto)(*inputs[1]), eager(model, inputs[1]))


@pytest.mark.skipif(TORCH < (2, 6), reason="formulas need torch 2.6")
@pytest.mark.parametrize(
    ("operator", "source"),
    [
        ("mean", "x.mean(None, True), x.mean(dim=None), x.mean(()), x.mean([], True), x.sum().mean(None, True)"),
        ("any", "(x > 1).any(dim=()), (x > 0).byte().any(dim=(), keepdim=True)"),
        ("all", "x.relu().all(dim=())"),
    ],
)
def test_a_reduction_that_is_given_no_axis(operator, source, exporter_route):
    assert operator in fixed_operators(source, tensors(*ROWS_OF), exporter_route)


@needs_a_recent_torch
def test_a_script_fills_with_a_truth():
    """TorchScript makes whole numbers of it, where eager mode makes booleans."""
    require("script")
    model = model_of("torch.full([2], x.size(0) > 4)")
    inputs = tensors(*ROWS_OF)
    run = runner(export(model, inputs, "script"))
    for args in inputs:
        assert_close(run(*args), eager(torch.jit.script(model), args))


def test_a_mean_of_everything_keeps_its_axes(torchscript_route):
    source = "x.mean(None, True), x.long().mean(None, True, dtype=torch.float64)"
    assert "mean" in fixed_operators(source, tensors(*ROWS_OF), torchscript_route)


@pytest.mark.parametrize("mode", ["floor", "trunc"])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_a_quotient_of_large_whole_numbers(mode, dtype):
    require("dynamo")
    source = f"""
    n = ((x * 9).long() * 2**24 + 1).to(torch.{dtype})
    return [torch.div(n, divisor, rounding_mode="{mode}") for divisor in (3, -7, x.size(1), n.flip(0) % 5 + 1)]
    """
    assert "div" in fixed_operators(source, tensors(*ROWS_OF), "dynamo")


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_a_softmax_computes_in_the_given_dtype(name, route):
    source = (
        f"x.long().{name}(1, dtype=x.dtype), x.{name}(0, dtype=torch.float64), x.sum().{name}(0, dtype=torch.float64)"
    )
    assert name in fixed_operators(source, tensors(*ROWS_OF), route)


@pytest.mark.parametrize("route", ["trace", "script"])
@pytest.mark.parametrize("name", ["norm", "matrix_norm"])
def test_a_matrix_norm_computes_in_the_given_dtype(name, route):
    require(route)
    orders = "'fro'", 1, -1, "math.inf", "-math.inf"
    norms = [f"torch.linalg.{name}(x, {order}, dtype=torch.float64)" for order in orders]
    norms.append(f"torch.linalg.{name}(x[None], 1, (2, 1), True, dtype=torch.float64)")
    assert f"linalg_{name}" in fixed_operators(", ".join(norms), tensors(*ROWS_OF), route)


def test_a_softmax_of_16_bits_in_float32_keeps_stocks_graph(exporter_route):
    model = model_of("x.softmax(1, dtype=torch.float32).half()")
    inputs = tensors(*ROWS_OF, dtype=torch.float16)
    assert op_counts(export(model, inputs, exporter_route)) == op_counts(export_as_is(model, inputs, exporter_route))


@needs_a_recent_torch
def test_a_second_name_keeps_stocks_graph_where_that_is_right():
    require("dynamo")
    model = model_of("torch.concat([torch.multiply(x, x), torch.divide(x, 2), torch.subtract(x, 1)]).less(x.sum())")
    inputs = tensors(*ROWS_OF)
    assert op_counts(check(model, inputs, "dynamo")) == op_counts(export_as_is(model, inputs, "dynamo"))


@needs_a_recent_torch
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int64"])
def test_shifts_of_bits(dtype, exporter_route):
    source = f"""
        n = (x * 40).long().to(torch.{dtype})
        counts = (x > 1).to(n.dtype) * 3
        shifted = n.clone()
        shifted <<= 2
        shifted >>= counts
        return shifted, n << 1, (n >> 4) & 15, n << counts, n >> counts.long(), 1 << counts, (x > 1) * n << x.size(0)
    """
    assert "__irshift__" in fixed_operators(source, tensors(*ROWS_OF), exporter_route)


@pytest.mark.smoke
@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_a_shift_to_the_right_rounds_down(dtype, torchscript_route):
    last_bit = torch.iinfo(getattr(torch, dtype)).bits - 1
    source = f"n = (x * 40).long().to(torch.{dtype})\nreturn n >> 3, n >> {last_bit}, n >> (x < 0).to(n.dtype)"
    fixed = fixed_operators(source, tensors(*ROWS_OF), torchscript_route)
    assert ("__rshift__" in fixed) == (TORCH < (2, 14))


@needs_a_recent_torch
@pytest.mark.parametrize(
    ("dtype", "results"),
    [
        ("uint8", "n.triu(), n @ n.t(), n**2, -n, n.sum(1, dtype=n.dtype), n[0].outer(n[0])"),
        ("int16", "n.tril(), n @ n.t(), n**2"),
        ("int64", "n.floor(), n.ceil(), n.round(), n.isnan(), n.nansum()"),
        ("bool", "n.sign(), n.sort(1)[0], n.isnan()"),
    ],
)
def test_operators_that_onnx_lacks_for_whole_numbers(dtype, results, exporter_route):
    check(f"n = (x.relu() * 40).long().to(torch.{dtype})\nreturn {results}", tensors(*ROWS_OF), exporter_route)


@pytest.mark.parametrize("dtype", ["torch.uint8", "torch.int32", "torch.int64"])
def test_inverting_the_bits_of_integers(dtype, torchscript_route):
    assert "bitwise_not" in fixed_operators(f"~x.abs().to({dtype})", tensors(*ROWS_OF), torchscript_route)


def test_integer_relu_before_opset_14():
    check("(x * 9).int().relu()", tensors(*ROWS_OF), "trace", opset=13)


@pytest.mark.parametrize(
    "source",
    [
        "x.index_put([torch.tensor([0, 0, -1])], x[:3], accumulate=True)",
        "x.index_put([torch.tensor([[0], [0]]), torch.tensor([1, 1, -1])], x[0, 0], accumulate=True)",
        "x.index_put([x[:, :, 0] > 1], x[0, 0], accumulate=True)",
    ],
)
@pytest.mark.parametrize(("opset", "dtype"), [(11, torch.float32), (15, torch.int64), (None, torch.float16)], ids=str)
def test_index_put_accumulates(source, opset, dtype, route):
    if (route == "dynamo" and opset) or (dtype == torch.float16 and TORCH < (2, 2)):
        pytest.skip("dynamo has no old opsets, and older versions no float16 kernel")
    assert "index_put" in " ".join(
        fixed_operators(source, tensors((3, 4, 5), (5, 4, 6), dtype=dtype), route, opset=opset)
    )


@pytest.mark.parametrize("indices", ["[None, rows]", "[rows, None, rows]"])
def test_index_put_accumulates_beside_whole_axes(indices):
    source = f"rows = torch.tensor([1, 1])\nreturn torch.ops.aten.index_put(x, {indices}, x[0, 0, 0], True)"
    assert "index_put" in fixed_operators(source, tensors((3, 4, 5), (5, 4, 6)), "trace")


def test_a_sum_before_opset_16_keeps_a_small_value_beside_a_huge_one():
    inputs = [(torch.tensor(each),) for each in ([-1e30, 0.0, 1.0, 2.0], [1e30, 0.0, 1.0, 2.0, math.inf, 3.0])]
    source = "torch.zeros(3).index_add(0, torch.arange(x.size(0)) // 2, x)"
    assert "index_add" in fixed_operators(source, inputs, "trace", opset=14)


@pytest.mark.parametrize("dtype", ["int", "byte", "long"])
def test_integer_extremes_at_opset_11(dtype):
    source = (
        f"n = (x.abs() * 9).{dtype}()\nreturn torch.maximum(n, n.flip([0])), torch.minimum(n, n.flip([1])).clamp(2, 9)"
    )
    assert not {"Max", "Min", "Clip"} & set(op_counts(check(source, tensors(*ROWS_OF), "trace", opset=11)))


@pytest.mark.parametrize(
    ("source", "operator"),
    [
        ("torch.full([x.size(0), 2], 5)", "full"),
        ("torch.full([x.size(0)], x.size(1))", "full"),
        ("torch.full([x.size(0)], x.size(1) / 2, dtype=torch.int32)", "full"),
        ("x.long().new_full([2], x.size(1) / 2)", "new_full"),
        ("x.long().masked_fill(x > 0, x.size(1) / 2)", "masked_fill"),
        ("torch.linspace(0, 1, x.size(1))", "linspace"),
        ("torch.linspace(0, x.size(1), 3, dtype=torch.long)", "linspace"),
    ],
)
def test_a_filled_tensor_has_pytorchs_dtype(source, operator, torchscript_route):
    assert operator in fixed_operators(source, tensors(*ROWS_OF, (1, 1)), torchscript_route)


def test_whole_numbers_that_are_evenly_spaced(exporter_route):
    check("torch.linspace(-1.5, 17.5, x.size(1), dtype=torch.int32)", tensors(*ROWS_OF, (1, 1)), exporter_route)


@pytest.mark.parametrize("options", ["", "periodic=False", "dtype=torch.float32, device=x.device"])
@pytest.mark.parametrize("name", ["hann", "hamming", "blackman", "bartlett"])
@needs_a_recent_torch
def test_a_window_of_a_dynamic_length(name, options, exporter_route):
    check(f"x * torch.{name}_window(x.size(1), {options})", tensors(*ROWS_OF, (1, 1)), exporter_route)


@pytest.mark.parametrize(
    "source", ["x.narrow(1, -2, 2)", "x.narrow(1, -x.size(0), x.size(0))", "x.narrow(1, x.size(0) * 0 - 1, 1)"]
)
def test_a_piece_that_is_counted_from_the_end_and_reaches_it(source, torchscript_route):
    assert "narrow" in fixed_operators(source, tensors(*ROWS_OF), torchscript_route)


@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_the_place_of_an_extreme_keeps_every_axis(name):
    assert name in fixed_operators(f"x.{name}(keepdim=True)", tensors(*ROWS_OF), "dynamo")


@pytest.mark.parametrize("write", ["y.ge_(1).mul_(2)", "y[0].lt_(x[1])", "y.logical_not_()", "y.copy_(x > 1)"])
def test_a_write_keeps_the_dtype_of_its_tensor(write, torchscript_route):
    assert fixed_operators(f"y = x * 1\n{write}\nreturn y", tensors(*ROWS_OF), torchscript_route) & {"copy", "copy_"}


@pytest.mark.parametrize("write", ["y &= n", "y %= n", "y **= n", "y[0] %= n[1]"])
def test_a_write_with_a_wider_operand_keeps_the_dtype(write):
    source = f"y, n = (x * 3).int(), x.abs().long() % 3 + 1\n{write}\nreturn y"
    opset = 18 if TORCH >= (2, 6) else None
    if "&" in write and opset is None:
        pytest.skip("bitwise operators need opset 18")
    assert fixed_operators(source, tensors(*ROWS_OF), "trace", opset=opset) & {"copy", "copy_"}


@pytest.mark.parametrize("source", ["x[0]", "x[:, :1].long()"])
def test_a_copy_broadcasts_its_source(source):
    assert "copy_" in fixed_operators(f"torch.empty_like(x).copy_({source})", tensors(*ROWS_OF), "dynamo")


@pytest.mark.parametrize("name", ["scatter", "scatter_add"])
@needs_a_recent_torch
def test_a_source_may_be_larger_than_the_index(name, exporter_route):
    assert name in fixed_operators(f"x.{name}(1, x.argsort(1)[1:, :2], x * 2)", tensors(*ROWS_OF), exporter_route)


@pytest.mark.parametrize("kernel", [3, 4])
def test_a_dilated_convolution_that_keeps_the_length(kernel, torchscript_route):
    model = torch.nn.Conv1d(4, 2, kernel, padding="same", dilation=3).eval()
    assert fixed_operators(model, tensors((2, 4, 12), (3, 4, 17)), torchscript_route)


@needs_a_recent_torch
def test_an_embedding_with_a_largest_norm():
    model = torch.nn.Embedding(9, 4, max_norm=1.0).eval()
    inputs = [(torch.arange(count) % 9,) for count in (3, 12)]
    assert "embedding_renorm" in fixed_operators(model, inputs, "trace", opset=18)


def test_a_diagonal_whose_offset_comes_from_a_size():
    source = "x.diagonal(x.size(0) // 2, 2, 0), x.diagonal(1 - x.size(0) // 2, 1, 2)"
    assert "diagonal" in fixed_operators(source, tensors((3, 4, 5), (6, 4, 9)), "trace")


@pytest.mark.skipif(TORCH < (2, 9), reason="this exporter cannot capture them")
def test_math_on_a_size_on_dynamo():
    assert fixed_operators("x / math.sqrt(x.size(0)) * float(x.size(1))", tensors(*ROWS_OF), "dynamo")


def test_every_convolution_that_is_grouped_by_the_batch(exporter_route):
    source = """
    kernels = x[:, :, None, :3, :3].expand(-1, -1, 4, -1, -1).flatten(0, 1) * 0.1
    for _ in range(3):
        x = F.conv2d(x.flatten(0, 1)[None], kernels, padding=1, groups=x.size(0)).view(x.shape)
    return x
    """
    assert op_counts(check(source, tensors((2, 4, 5, 5), (3, 4, 5, 5)), exporter_route, tolerance=1e-3))["Scan"] == 3


def test_a_singular_matrix_has_no_finite_inverse(exporter_route):
    run = runner(export(model_of("torch.linalg.inv(x)"), tensors((2, 3, 3), (3, 4, 4)), exporter_route))
    for size in (3, 4, 8):
        singular = torch.randint(-9, 9, (200, size, size - 1)) @ torch.randint(-9, 9, (200, size - 1, size))
        assert not torch.from_numpy(run(singular.float())[0]).isfinite().flatten(1).all(1).any()


@pytest.mark.parametrize("count", [1, 3])
def test_multinomial_of_weights_that_eager_rejects_gives_a_class(count, exporter_route):
    run = runner(export(model_of(f"x.multinomial({count}, True)"), [(torch.rand(2, 4),)], exporter_route))
    (classes,) = run(torch.tensor([[0.0] * 4, [math.nan] * 4]))
    assert classes.min() >= 0 and classes.max() < 4


def test_randint_of_an_empty_range_gives_its_lower_bound(exporter_route):
    run = runner(export(model_of("torch.randint(3, x.size(0), [50])"), tensors((9,), (5,)), exporter_route))
    assert set(run(torch.ones(1))[0]) == {3} and set(run(torch.ones(5))[0]) == {3, 4}


@pytest.mark.skipif(TORCH < (2, 1), reason="eager cannot resize bytes")
def test_resized_bytes_saturate(route):
    source = "F.interpolate(x, size=[24, 20], mode='bicubic', antialias=True)"
    inputs = [((torch.rand(shape) > 0.5).to(torch.uint8) * 255,) for shape in ((1, 3, 16, 16), (1, 3, 9, 12))]
    check(source, inputs, route)


@pytest.mark.parametrize("dtype", DTYPES[:1], ids=str)
def test_half_reductions_stay_half(dtype, route):
    check(GROUPS + "x.index_add(0, index, x)", tensors(*ROWS_OF, dtype=dtype), route)
    check("x.sum(1), x.sum(), x.cumsum(1), F.cosine_similarity(x, x.flip([1]))", tensors(*ROWS_OF, dtype=dtype), route)


def test_float64_numbers_keep_their_digits(route):
    if route == "script" and TORCH < (2, 1):
        pytest.skip("this exporter makes a scripted full_like float32")
    source = """
    return (torch.full_like(x, 0.1), x.new_full([2], 0.1), x.masked_fill(x > 0, 0.1), x.clone().fill_(0.1),
            x * 1.000001, torch.where(x > 0, x, 0.1), F.pad(x, [1, 0], value=0.1), x.abs() ** 0.3)
    """
    check(source, tensors(*ROWS_OF, dtype=torch.double), route, tolerance=1e-12)


def test_arithmetic_on_sizes_is_float64_beside_float64(torchscript_route):
    check("x * (x.size(1) / 7) * x.size(0) ** -0.5", tensors(*ROWS_OF, dtype=torch.double), torchscript_route, 1e-12)


def test_the_optimizer_keeps_tiny_terms_and_factors_near_one():
    require("dynamo")
    model = model_of("(x * 1e-9 - 5e-9) * 1e9, (x * 1e-9 + self.eps) * 1e9, x * 1.000009 - x", eps=torch.tensor(5e-9))
    check(model, tensors(*ROWS_OF, mean=99), "dynamo")


def test_a_size_quotient_that_turns_negative(route):
    check("x * ((x.size(1) - 7) // 2)", tensors((2, 9), (2, 4)), route)


def test_a_scripts_floats_round_as_pythons():
    require("script")
    check(
        "x[: int(x.size(0) * 0.7)], x[: math.ceil(x.size(0) / 10 * 3)]", tensors((10,), (30,), (90,), (170,)), "script"
    )
    source = "y = x.double()\nreturn (y.mean() * 0.1) * y, y * math.sqrt(x.size(0))"
    check(source, tensors(*ROWS_OF), "script")


def test_adding_to_every_row_is_not_taken_for_overwriting():
    require("dynamo")
    check(
        "x.index_add(1, torch.arange(3), x * 2), x.t().index_put([torch.arange(3)], x.t(), True)",
        tensors((2, 3), (4, 3)),
        "dynamo",
    )


def test_a_traced_squeeze_of_a_dynamic_axis_that_is_not_1():
    check("x.squeeze(0).sum(-1)", tensors((3, 2), (1, 5), (4, 4)), "trace")
    check(
        "a, b = x.squeeze(-1)[:, 1:].softmax(-1).chunk(2, -1)\nreturn a, b",
        tensors((2, 3, 4), (3, 5, 7)),
        "trace",
        opset=11,
    )
    check("a, b = x.squeeze(0).select(0, 1).tensor_split(2, -1)\nreturn a * 2, -b", tensors((2, 2), (6, 4)), "trace")


@needs_cpu_half
def test_cumsum_of_half_before_opset_14():
    assert "cumsum" in fixed_operators("x.cumsum(1)", tensors((2, 3), (4, 5), dtype=torch.half), "trace", opset=13)


@pytest.mark.parametrize(
    "source",
    [
        "x.clamp(-1, -0.5).clamp(0, 1)",
        "x.clamp(max=-0.5).relu()",
        "torch.maximum(torch.minimum(x, torch.ones(1, 1, 1)), torch.zeros(1, 1, 1))",
    ],
)
def test_two_limits_in_a_row_are_not_fused_into_another(source, route):
    check(source, tensors(*ROWS_OF), route)


@needs_a_recent_torch
def test_two_limits_that_overlap_are_still_fused():
    assert op_counts(check("x.clamp(-1, 2).relu()", tensors(*ROWS_OF), "dynamo")) == {"Clip": 1}

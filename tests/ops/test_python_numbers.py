"""Python's own numbers in a model: `int` and `float` of a size, sizes as operands, strides, and True and False."""

import copy
import functools
import numbers

import numpy as np
import pytest
import torch
from branching import assert_stops, guarded
from harness import (
    TORCH,
    assert_close,
    check,
    eager,
    export,
    export_as_is,
    export_warnings,
    fixed_operators,
    model_of,
    needs_a_recent_torch,
    op_counts,
    runner,
    tensors,
)

import symbolics

SHAPES = (3, 8), (4, 13), (7, 6)


def with_sizes(expression, **attributes):
    return model_of(f"n, m = x.shape\nreturn {expression}", **attributes)


@pytest.mark.parametrize(
    "expression",
    [
        "x[: int(n / 2)]",
        "x[:, : int(m**0.5)]",
        "x[:, : int(math.sqrt(m))]",
        "x[:, : int(math.sqrt(m - 5))]",
        "x[:, : int((m - 5) ** 0.5)]",
        "x * (1.0 / float(n * m))",
        "x / math.sqrt(math.sqrt(m // 2))",
        "x.split(int(m / 2), 1)[0]",
        "x * divmod(m, 3)[0] + divmod(20, n)[1]",
        "F.interpolate(x[None], size=int(m * 1.5))",
    ],
)
@needs_a_recent_torch
def test_int_and_float_of_a_size_follow_the_input(expression, exporter_route):
    model = with_sizes(expression)
    check(model, tensors(*SHAPES), exporter_route)
    assert model.forward.__globals__.keys().isdisjoint(["int", "float", "type"])


@pytest.mark.parametrize(
    "expression",
    [
        "x[:, : max((x > 0).sum(1))], min(x.argmax(1))",
        "max(x[:, 0].log()), min(x[:, 0].log().flip(0)), max(x[:, 1].log())",
        "sum(x), sum(x > 0), sum(x.int()[:, 0], 3)",
        "x * 2 if any(x[:, 0] > 3) else x",
        "x * 2 if all(x[:, 0].relu()) else x",
    ],
)
@needs_a_recent_torch
def test_pythons_reductions_of_a_tensor(expression, exporter_route):
    model = model_of(expression)
    check(model, tensors(*SHAPES, (1, 8), (2, 8), (12, 8)), exporter_route)
    assert model.forward.__globals__.keys().isdisjoint(["max", "min", "sum", "any", "all"])


def test_int_and_float_of_a_value_follow_the_input_in_a_trace():
    check("x * float(x.max()) + int(x.min())", tensors(*SHAPES), "trace")


@pytest.mark.parametrize(
    "use",
    [
        "type(2) is int and type(2.0) is float and type(x) is not int",
        "isinstance(2, int) and isinstance(2.0, (str, float)) and not isinstance(2, float) and issubclass(bool, int)",
        "isinstance(torch.Tensor, type) and self.kind == int and {int: True}[self.kind]",
        "isinstance(int(n / 2), int) and type(int(n / 2)) is int and type(float(n + m)) is float",
        "int('11', 2) == 3 and float('inf') > 1 and int() == 0",
        "self.np.ones(1, dtype=float).dtype == self.np.float64",
    ],
)
@needs_a_recent_torch
def test_other_uses_of_int_and_float_stay_as_they_are(use, exporter_route):
    model = with_sizes(f"x[: int(n / 2)] * (2 if {use} else 3)", kind=int, np=np)
    check(model, tensors(*SHAPES), exporter_route)


@pytest.mark.parametrize("use", ["(2 if self.kind is int else 3)", "torch.ones(1, dtype=float).float()"])
@needs_a_recent_torch
def test_a_model_that_tells_our_int_from_pythons_gets_a_guard(use, exporter_route):
    model = with_sizes(f"x[: int(n / 2)] * {use}", kind=int)
    inputs = tensors(*SHAPES)
    run = runner(guarded(model, inputs, exporter_route)[0])
    np.testing.assert_allclose(run(*inputs[0])[0], model(*inputs[0]))
    assert_stops(run, inputs[2], model, line=2)


@pytest.mark.parametrize("count", ["math.floor(m * 0.29)", "math.ceil(m * 0.07)", "int(m * 0.58)", "round(m * 0.545)"])
@needs_a_recent_torch
def test_a_product_with_a_size_is_rounded_as_in_python(count, exporter_route):
    check(with_sizes(f"x[:, : {count}]"), tensors((2, 40), (3, 100), (2, 50)), exporter_route)


@pytest.mark.parametrize(
    "expression",
    [
        "F.pad(x, [0, max((math.ceil(m / 2) - 1) * 2 + 3 - m, 0)]).sum(1) if math.ceil(m / 3) > 3 else x[:, 0]",
        "x[:, : max(1, round(min(n, m) / 2))].view(n, -1, 1)",
    ],
)
@needs_a_recent_torch
def test_a_rounded_quotient_inside_max(expression):
    check(with_sizes(expression), tensors(*SHAPES), "dynamo")


@pytest.mark.parametrize(
    "expression",
    [
        "x * torch.tensor(x.shape).prod().item()",
        "x * 2 if torch.tensor([n, m]).max() > 7 else x",
        "x * 2 if torch.Tensor(m, 5).size(0) > 7 else x",
        "x * len(F.avg_pool1d(torch.ones(1, 60), [m])[0])",
    ],
)
@needs_a_recent_torch
def test_what_python_reads_from_a_tensor_that_is_made_of_sizes(expression):
    check(with_sizes(expression), tensors(*SHAPES), "trace")


@pytest.mark.parametrize(
    "expression",
    [
        "x / torch.numel(x)",
        "x.view(x.shape[:2].numel())",
        "x * 2 if x.is_same_size(x[:3]) else x",
        "x * 2 if torch.is_tensor(n) else x",
    ],
)
@needs_a_recent_torch
def test_other_ways_to_ask_about_sizes(expression, exporter_route):
    check(with_sizes(expression), tensors(*SHAPES), exporter_route)


@pytest.mark.parametrize(
    "expression",
    [
        "x[:, : m // 2 + (m % 2 > 0)]",
        "x * int(m > 7)",
        "x * ((m > 7) + (n > 3))",
        "x.sort(1, descending=m > 7)[0]",
        "F.scaled_dot_product_attention(*[x[None, None]] * 3, is_causal=n > 3)",
    ],
)
@needs_a_recent_torch
def test_a_comparison_of_sizes_as_a_number_or_a_flag(expression, exporter_route):
    check(with_sizes(expression), tensors(*SHAPES), exporter_route)


@pytest.mark.parametrize(
    "source",
    [
        "count = int((x > 0).sum())\nreturn (x if x.size(1) % 2 else -x) / math.sqrt(count + 1)",
        "peak = float(x.max())\nreturn x / peak if peak > 5 else x",
        "lengths = (x > 0).sum(1)\nreturn torch.stack([x[i, : int(lengths[i])].sum() for i in range(len(x))])",
    ],
)
@needs_a_recent_torch
def test_int_and_float_of_a_tensor_beside_a_branch_or_in_a_loop(source, exporter_route):
    check(source, tensors(*SHAPES), exporter_route)


@needs_a_recent_torch
def test_the_strict_capture_gets_a_guard_for_the_truth_of_a_size():
    """Only that capture follows this function of NumPy's."""
    model = model_of("y = torch.from_numpy(np.roll(x.numpy(), 1, 1))\nreturn y if x.size(1) % 2 else -y")
    model.forward.__globals__["np"] = np
    inputs = tensors((2, 5), (3, 8), (4, 7))
    run = runner(guarded(model, inputs, "dynamo")[0])
    assert_close(run(*inputs[2]), eager(model, inputs[2]))
    with pytest.raises(Exception, match="symbolics guard"):
        run(*inputs[1])


@needs_a_recent_torch
def test_a_shape_of_ours_is_never_taken_for_elements():
    with pytest.raises(symbolics.UnsupportedError, match="dynamo=True"):
        export(with_sizes("torch.FloatTensor(x.shape).fill_(1) * x.shape.numel()"), tensors(*SHAPES), "trace")


@pytest.mark.parametrize(
    ("expression", "operator"),
    [
        ("x.long() % (2 * n - 2)", "remainder"),
        ("x.long() & n", "bitwise_and"),
        ("x.int() | n", "bitwise_or"),
        ("x.long() ^ n", "bitwise_xor"),
        ("x.abs().long() << n", "__lshift__"),
        ("(x.abs() * 99).long() >> n", "__rshift__"),
        ("(x / 4) ** n", "pow"),
        ("x.scatter(1, torch.zeros_like(x[:, :1]).long(), n)", "scatter"),
        ("x % (m / 2)", "remainder"),
        ("(x > 0) * n, torch.arange(m) * (1 / m)", "mul"),
        ("x.long() - m / 2", "sub"),
        ("x.abs().float_power(m / 8)", "float_power"),
        ("x.addcmul(x, x, value=1 / n)", "addcmul"),
        ("x.clone().addcdiv_(x, x.exp() + 1, value=n)", "addcdiv_"),
        ("torch.addmm(x[:1] / 0 * 0, x.T, x, beta=0, alpha=1 / n)", "addmm"),
        ("F.hardtanh(x, -n / 4, n / 4)", "hardtanh"),
    ],
)
@needs_a_recent_torch
def test_a_size_as_an_operand(expression, operator):
    assert operator in fixed_operators(with_sizes(expression), tensors(*SHAPES), "dynamo")


@pytest.mark.parametrize(
    "expression",
    [
        "F.pad(x.long(), (1, 1, 0, n), value=m)",
        "F.pad(x, (1, 1), 'constant', x.min().item())",
    ],
)
@needs_a_recent_torch
def test_a_number_for_an_argument_that_torch_takes_as_a_float(expression):
    check(with_sizes(expression), tensors(*SHAPES), "dynamo")


@pytest.mark.parametrize("scale", ["m**-0.5", "math.log(n) / 4", "x.std().item() / 9"])
@needs_a_recent_torch
def test_attention_takes_a_scale_that_follows_the_input(scale, exporter_route):
    expression = f"F.scaled_dot_product_attention(*[x[None, None]] * 3, is_causal=True, scale={scale})"
    check(with_sizes(expression), tensors(*SHAPES), exporter_route)


@needs_a_recent_torch
def test_attention_with_a_scale_from_a_static_size_keeps_its_graph():
    model = with_sizes("F.scaled_dot_product_attention(*[x[None, None]] * 3, scale=m**-0.5)")
    inputs = tensors((3, 4), (5, 4))
    assert op_counts(check(model, inputs, "trace")) == op_counts(export_as_is(model, inputs, "trace"))


@pytest.mark.parametrize(
    ("expression", "route"),
    [
        ("torch.logit(x.sigmoid(), 0.4 / m)", "trace"),
        ("F.cross_entropy(x, x.argmax(1), label_smoothing=0.1 / m)", "trace"),
        ("torch.isclose(x / 99, x / 50, atol=m)", "trace"),
        ("torch.float_power(m / 2, x)", "dynamo"),
    ],
)
@needs_a_recent_torch
def test_a_size_that_an_operator_takes_as_a_float_gets_a_guard(expression, route):
    model, inputs = with_sizes(expression), tensors((2, 5), (3, 5), (2, 3), (3, 8))
    run = runner(guarded(model, inputs, route)[0])
    assert_close(run(*inputs[1]), eager(model, inputs[1]))
    for args in inputs[2:]:
        assert_stops(run, args, model, line=2)


@pytest.mark.parametrize(
    "expression",
    [
        "x.new([n, 2, m])",
        "torch.diag(x, n - 2)",
        "x.t().diagonal(1 - n) * 2",
        "torch.zeros(len(x), 3) + x[:, :1]",
        "x.new_ones(len(x), 2) * x[:1, :1].expand(len(x), -1)",
        "x * x.stride(0) + x.t().stride()[1]",
        "x + 1 if x.stride()[0] == 13 else x",
    ],
)
@needs_a_recent_torch
def test_sizes_and_strides_as_arguments(expression, exporter_route):
    check(with_sizes(expression), tensors(*SHAPES), exporter_route)


@pytest.mark.parametrize(
    "expression", ["x.as_strided((n, m - 2, 3), (x.stride(0), 1, 1))", "x.as_strided((2, 2), (1, 1), m - 1)"]
)
@pytest.mark.skipif(TORCH < (2, 6), reason="linked strides need torch 2.6")
def test_windows_by_dynamic_strides_in_a_trace(expression):
    assert "as_strided" in fixed_operators(with_sizes(expression), tensors(*SHAPES), "trace")


@pytest.mark.parametrize("view", ["x.t()", "x.t() * 2", "x[1:].t()", "x[:, :, None].repeat(1, 1, 3).permute(2, 0, 1)"])
@needs_a_recent_torch
def test_as_strided_reads_the_memory_of_a_transposed_tensor(view, exporter_route):
    model = model_of(f"y = {view}\nreturn y.as_strided((2, y.size(1)), y.stride()[:2])")
    assert "as_strided" in fixed_operators(model, tensors(*SHAPES), exporter_route)


@pytest.mark.parametrize(("view", "offset"), [("x[:, 1:]", None), ("x[:1].expand(3, -1)", None), ("x[1:]", 1)])
@needs_a_recent_torch
def test_as_strided_is_refused_where_a_file_lacks_the_memory(view, offset, exporter_route):
    source = f"y = {view}{{}}\nreturn y.as_strided((2, 2), (y.stride(0), 2), {offset})"
    with pytest.raises(symbolics.UnsupportedError, match=r"as_strided.*clone"):
        check(model_of(source.format("")), tensors(*SHAPES), exporter_route)
    check(model_of(source.format(".clone(memory_format=torch.contiguous_format)")), tensors(*SHAPES), exporter_route)


@needs_a_recent_torch
def test_a_traced_write_to_a_band_through_as_strided():
    source = """
        n, m = x.shape
        band = x.new_zeros(n * (n + m - 1)).view(n, n + m - 1)
        band.as_strided((n, m), (n + m, 1)).copy_(x)
        return band
    """
    check(source, tensors(*SHAPES), "trace")


def test_a_traced_write_to_strides_that_overlap_is_refused():
    model = model_of("y = x.clone()\ny.as_strided((2, 2), (1, 1)).add_(1)\nreturn y")
    with pytest.raises(symbolics.UnsupportedError, match="may share memory"):
        check(model, tensors(*SHAPES), "trace")


@needs_a_recent_torch
def test_resize_of_a_transposed_tensor_is_refused(exporter_route):
    with pytest.raises(symbolics.UnsupportedError, match="not contiguous"):
        check(model_of("x.t().clone().resize_(x.numel())"), tensors(*SHAPES), exporter_route)
    check(model_of("x.t().contiguous().resize_(x.numel())"), tensors(*SHAPES), exporter_route)


@pytest.mark.parametrize("rounding", ["trunc", "floor"])
@needs_a_recent_torch
def test_a_size_that_torch_div_computes_stays_a_size(rounding, exporter_route):
    pairs = f"x.t().view(torch.div(m, 2, rounding_mode='{rounding}'), 2, n)"
    check(with_sizes(f"F.avg_pool2d({pairs}, 2).flatten()"), tensors((3, 8), (4, 14), (7, 6)), exporter_route)


@pytest.mark.parametrize(
    "expression",
    [
        "(x > 1) == True",
        "x.long() != False",
        "(x > 1) & True, (x > 1) | False",
        "(x > 1).masked_fill(x > 2, False), (x > 1).fill_(True)",
        "torch.full(x.shape, True), torch.full_like(x, True), x.new_full((2,), False)",
        "torch.where(x > 1, True, False), torch.where(x > 1, x > 2, True)",
        "(x > 1).index_fill(1, torch.tensor([0]), True)",
        "x * True, x.long() + True, x / True, x * False",
        "(x > 1) * True, (x > 1) * False, (x > 1) + True",
        "x * 2 if ((x > 3) == True).sum() > 5 else -x",
    ],
)
@needs_a_recent_torch
def test_true_and_false_as_numbers_in_a_trace(expression):
    check(expression, tensors(*SHAPES), "trace")


def test_a_loop_in_a_trace_is_named_with_its_axis():
    model = model_of("for t in range(x.size(1)):\n    x = x.sin() if t % 3 else x\nreturn x")
    _, message = guarded(model, tensors((2, 3), (2, 5)), "trace")
    assert "the count of a Python loop changes with a dynamic axis (" in message and "=3)" in message
    assert "make that axis static" in message and "may go either way" in message


@pytest.mark.parametrize(
    "expression",
    [
        "x / np.sqrt(n) + np.log(m)",
        "x * np.prod(x.shape)",
        "x[: int(np.ceil(n / 2))]",
        "x[: int(np.round(n / 2))] * np.round(m)",
        "x * 3 * np.ceil(np.log(n)).astype('int').item()",
        "x[: np.floor(np.sqrt(n)).astype(np.int32)] / np.sqrt(m).astype(float)",
        "x * np.log(m) / (np.sqrt(self.table.size(0)) * n) * np.log(self.table.size(0)).astype(int)",
        "x[np.arange(n), x.argmax(1)]",
        "x[range(n), x.argmax(1)], x[range(len(x))]",
    ],
)
@needs_a_recent_torch
def test_numpy_and_ranges_of_a_size(expression, exporter_route):
    model = with_sizes(expression, table=torch.ones(9))
    model.forward.__globals__["np"] = np
    check(model, tensors(*SHAPES), exporter_route)
    assert model.forward.__globals__["np"] is np


@pytest.mark.parametrize(
    "source",
    [
        "rows = n = x.size(0)\nrows *= 2\nrows //= 3\nreturn x.reshape(n, -1) * rows",
        "half = n = x.size(0)\nhalf /= 2\nreturn x.reshape(n, -1) * half",
        "count = torch.tensor(0)\nsame = count\ncount += 2\nreturn x * same",
        "x * 2 if x.size(1) in {4, 5} else x",
        "x * {4: 2.0}[x.size(1)] * {'4': 3.0}[str(x.size(1))]",
        "x * torch.Tensor([x.size(1)]) + torch.LongTensor([x.size(1), 1, 2, 3])",
        "torch.tensor([x.mean(), x.max()])",
    ],
)
@needs_a_recent_torch
def test_a_traced_size_behaves_as_an_int(source):
    check(source, tensors((3, 4), (5, 4)), "trace")


@pytest.mark.parametrize("use", ["math.atan(n)", "abs(complex(n, 1))", "len(str(n * 3))"])
@needs_a_recent_torch
def test_a_dynamic_size_that_is_read_or_spelled_gets_a_guard(use):
    model, inputs = with_sizes(f"x * {use}"), tensors((3, 4), (4, 4))
    run = runner(guarded(model, inputs, "trace")[0])
    np.testing.assert_allclose(run(*inputs[0])[0], model(*inputs[0]))
    assert_stops(run, inputs[1], model, line=2)


@needs_a_recent_torch
@pytest.mark.parametrize("then", ["y", "y if n % 2 else -y"])
def test_a_cache_of_recipes_takes_a_converted_size(then):
    """As that of einops does, in `rearrange(x, "b (h w) -> b h w", h=int(n**0.5))`."""
    recipe = functools.lru_cache(lambda shape, side: (shape[0], side, shape[1] // side))
    source = f"n, m = x.shape\ny = x.reshape(self.recipe(x.shape, int(m**0.5)))\nreturn {then}"
    check(model_of(source, recipe=recipe), tensors((3, 16), (4, 9), (5, 36)), "trace")


@needs_a_recent_torch
@pytest.mark.parametrize("then", ["y", "y if n % 2 else -y"])
def test_a_cache_that_has_the_examples_number_gets_a_guard(then):
    ramp = functools.lru_cache(lambda start, side: torch.arange(start, side))
    model = model_of(f"n, m = x.shape\ny = x.sum() * self.ramp(1, int(m**0.5))\nreturn {then}", ramp=ramp)
    inputs = tensors((3, 16), (3, 9))
    with export_warnings() as messages:
        run = runner(export(model, inputs, "trace"))
    assert "leaves the graph" in messages[0]
    assert_stops(run, inputs[1], model, line=2)


def test_a_cache_by_shape_does_not_freeze_a_dynamic_size():
    flat_shape = functools.lru_cache(lambda shape: (shape[0] * shape[1],))
    model = model_of("x.reshape(self.flat_shape(x.shape))", flat_shape=flat_shape)
    inputs = tensors(*SHAPES)
    model(*inputs[0])
    check(model, inputs, "trace")


@pytest.mark.parametrize(
    "expression",
    [
        "x * (2 if isinstance(m, int) else 3)",
        "x + torch.from_numpy(self.np.where(self.np.arange(8) >= self.table.size(0), 1, 0)).sum() * m",
        "x.reshape(x.shape[1:] + (n,)) / x.shape.numel() * self.table.size(0).bit_length()",
        "torch.zeros(n, m) + x[: n - 1].sum() * (self.table.size(0) / 2).is_integer()",
    ],
)
@needs_a_recent_torch
def test_a_trace_gets_sizes_as_numbers_where_tensors_will_not_do(expression):
    check(with_sizes(expression, np=np, table=torch.ones(4)), tensors(*SHAPES), "trace")


@needs_a_recent_torch
def test_a_dynamic_size_passes_a_check_that_it_is_an_int(exporter_route):
    model = model_of("n = x.size(0)\nif not isinstance(n, int):\n    raise TypeError\nreturn x.sum(0) / n")
    check(model, tensors(*SHAPES), exporter_route)
    assert model.forward.__globals__.keys().isdisjoint(["int", "float", "type"])


@pytest.mark.parametrize(
    "expression",
    [
        "x * (2 if isinstance(m, int) else 3)",
        "x[:, : m - 2] if isinstance(m, (list, int)) else x",
        "x + (1 if type(n) is int else 2)",
        "x * (2 if isinstance(m / 2, float) else 3)",
        "self.cut(x, n - 1)",
    ],
)
@needs_a_recent_torch
def test_a_test_of_a_dynamic_sizes_type_goes_as_in_eager_mode(expression):
    cut = model_of("x[:count] if isinstance(count, int) else x[1:3]", "x, count")
    check(with_sizes(expression, cut=cut), tensors(*SHAPES), "dynamo")


@pytest.mark.parametrize(
    ("test", "number"),
    [
        ("isinstance(value, int)", "m"),
        ("isinstance(value, float)", "m / 2"),
        ("isinstance(value, self.numbers.Integral)", "m - 1"),
        ("self.np.isscalar(value)", "m"),
    ],
)
@needs_a_recent_torch
def test_a_helper_that_only_tests_a_sizes_type(test, number, exporter_route):
    scale = model_of(f"2 if {test} else 3", "value", numbers=numbers, np=np)
    check(with_sizes(f"x * self.scale({number})", scale=scale), tensors(*SHAPES), exporter_route)
    assert not any("__getattribute__" in vars(each) for each in (torch.Tensor, torch.SymInt, torch.SymFloat))


@pytest.mark.parametrize(
    "number",
    [
        "len(f'{n * 3}')",
        "x.nbytes",
        "x.t().contiguous()[1:].storage_offset()",
        "x.t().contiguous()[::2].stride(0)",
    ],
)
@needs_a_recent_torch
def test_a_traced_size_in_a_text_or_a_layout_gets_a_guard(number):
    model, inputs = with_sizes(f"x * {number}"), tensors((3, 4), (4, 4))
    run = runner(guarded(model, inputs, "trace")[0])
    np.testing.assert_allclose(run(*inputs[0])[0], model(*inputs[0]))
    assert_stops(run, inputs[1], model, line=2)


@needs_a_recent_torch
def test_an_offset_that_follows_no_dynamic_size_gets_no_guard():
    check("x * x[:, 1:].storage_offset()", tensors(*SHAPES), "trace")


@needs_a_recent_torch
def test_a_guard_names_the_models_line_and_not_numpys():
    model, inputs = with_sizes("x * self.np.hanning(m)[1]", np=np), tensors((3, 4), (3, 5))
    proto, _ = guarded(model, inputs, "trace")
    assert_stops(runner(proto), inputs[1], model, line=2)


@needs_a_recent_torch
def test_a_model_that_knows_of_symbolic_sizes_keeps_the_side_that_serves_them():
    check(
        with_sizes("x * math.atan(m) if isinstance(m, int) else x * torch.full((), m).atan()"),
        tensors(*SHAPES),
        "dynamo",
    )


@needs_a_recent_torch
def test_a_model_that_knows_of_traced_sizes_keeps_its_graph():
    model = with_sizes("x * (torch.tensor(m) if isinstance(m, int) else m)")
    assert "Shape" in op_counts(check(model, tensors((3, 8), (4, 8)), "trace"))


@pytest.mark.parametrize(
    "expression", ["x + math.log(float(n))", "x * math.exp(-float(len(x)))", "x * (2 if (n / 3).is_integer() else 3)"]
)
@needs_a_recent_torch
def test_a_float_that_is_made_of_a_size_is_not_frozen(expression, exporter_route):
    check(with_sizes(expression), tensors(*SHAPES, (6, 5)), exporter_route)


@needs_a_recent_torch
def test_a_float_of_a_size_that_cannot_be_linked_gets_a_guard(exporter_route):
    model, inputs = with_sizes("x + math.atan(float(n))"), tensors(*SHAPES)
    proto, _ = guarded(model, inputs, exporter_route)
    assert_stops(runner(proto), inputs[1], model, line=2)


@needs_a_recent_torch
def test_the_stride_of_a_padded_tensor():
    source = """
    frames = math.ceil((max(x.size(1), 4) - 4) / 3) + 1
    padded = F.pad(x, (0, (frames - 1) * 3 + 4 - x.size(1))).contiguous()
    return padded.as_strided((x.size(0), frames, 4), (padded.stride(0), 3, 1))
    """
    check(source, tensors(*SHAPES), "dynamo")


@pytest.mark.parametrize("number", ["math.log(n, 3)", "math.pow(n, 0.3) * math.pow(2, n)", "math.tanh(math.log1p(n))"])
@needs_a_recent_torch
def test_more_functions_of_a_size(number, exporter_route):
    check(f"n = x.size(1)\nreturn x * {number}", tensors((2, 3), (4, 5)), exporter_route)


@needs_a_recent_torch
def test_the_array_of_a_constant(exporter_route):
    source = "kind = torch.tensor(0, dtype=x.dtype).numpy().dtype\nreturn x * kind.itemsize"
    check(source, tensors((2, 3), (4, 5)), exporter_route)


@pytest.mark.parametrize(
    "expression",
    [
        "7 // k, -7 // k.int(), 2.5 // k, 7 // x.exp(), 2.5 // x.exp(), n // x.exp()",
        "n % k, (n / 2) % k, n**k",
        "torch.mul(0.5, x), torch.mul(7, k), torch.sub(2.5, k, alpha=2), torch.div(n / 2, k), torch.add(True, x > 0)",
        "torch.div(2.5, x.exp(), rounding_mode='trunc'), torch.div(7, k.int(), rounding_mode='trunc')",
    ],
)
@needs_a_recent_torch
def test_a_number_as_the_first_operand(expression, exporter_route):
    model = model_of(f"n = x.size(0)\nk = x.abs().long() + 1\nreturn {expression}")
    fixed = fixed_operators(model, tensors(*SHAPES, mean=0, std=1), exporter_route)
    assert fixed or exporter_route == "trace"


@pytest.mark.parametrize("quotient", ["k.int() // k", "k.sum() // k.int()", "y // y.double().exp()", "7 // k.int()"])
def test_a_floored_quotient_of_positive_numbers_has_the_promoted_dtype(quotient):
    source = f"y = x.abs() + 1\nk = y.long().abs() + 1\nreturn {quotient}"
    assert "floor_divide" in fixed_operators(source, tensors(*SHAPES), "trace")


@pytest.mark.smoke
@pytest.mark.parametrize(
    "source",
    [
        "torch.arange((x > 0).sum().item() + 1)",
        "torch.full((2,), x.max().item()) + x.new_full((2,), x.min().item())",
        "torch.full_like(x, len(x))",
    ],
)
def test_a_linked_number_is_a_scalar_argument(source):
    check(source, tensors((3, 4), (5, 7)), "trace")


@pytest.mark.parametrize(
    "number",
    [
        "max(n, m, 5)",
        "min(800 / n, 1333 / m)",
        "max([n / 2, m / 3, 1.2])",
        "min(1.0, 4 / n)",
        "x[: min(n + 1, m, 1e9)].sum()",
        "int(min(8 / n, 13 / m) * n)",
        "min([2, 4, 8], key=lambda size: abs(size - n))",
        "max([n, m], default=0)",
        "max((n, 1), (m, 2))[1]",
    ],
)
@needs_a_recent_torch
def test_another_size_may_win_in_max_or_min(number, exporter_route):
    check(with_sizes(f"x * {number}"), tensors((5, 4), (3, 4), (7, 2), (6, 9), (2, 2), (3, 12)), exporter_route)


@pytest.mark.parametrize(
    "expression",
    [
        "x * 2 ** (4 - n)",
        "x * m ** -(n // 4)",
        "x * 2 ** (4 - len(x))",
        "x.long() * math.pow(n, 2)",
        "x.long() * math.pow(2, 3)",
    ],
)
@pytest.mark.parametrize("example", [(3, 4), (5, 2)])
@needs_a_recent_torch
def test_a_power_of_whole_numbers_may_be_a_float(expression, example, exporter_route):
    check(with_sizes(expression), tensors(example, (2, 3), (4, 4), (9, 2)), exporter_route)


@needs_a_recent_torch
def test_a_power_that_cannot_be_negative_is_no_branch():
    assert op_counts(check(with_sizes("x * 2**n"), tensors(*SHAPES), "trace"))["If"] == 0


@pytest.mark.parametrize(
    "number", ["n % 0.75", "(n / 2) % 2", "(3 - n) / 4 % -0.3", "7.5 % n", "x.mean().item() % 0.7"]
)
@needs_a_recent_torch
def test_the_remainder_of_a_float(number, exporter_route):
    check(with_sizes(f"x * ({number})"), tensors(*SHAPES), exporter_route)


@pytest.mark.parametrize(
    "number",
    [
        "n % 0.3 + (3 - n) % 0.7 + n * 0.1 % 0.3",
        "n // 0.1 + n // 1.6 + n / 10 // 0.1 + 7 // (n * 0.1)",
        "len(x) % 0.1 + len(x) // 0.1",
        "2 if n * 0.1 > 0.3 else 1",
        "2 if len(x) * 0.1 > 0.3 else 1",
        "2 if (1 / (x[:, 0] * 0 + 1).sum()).item() > 0.1 else 1",
        "2 if (x.double().sum() * 0 + 1 + n * 2**-40).item() > 1 + 6.5 * 2**-40 else 1",
    ],
)
@needs_a_recent_torch
def test_the_last_digit_of_a_float_decides_as_in_python(number, exporter_route):
    check(with_sizes(f"x * ({number})"), tensors(*[(n, 2) for n in (5, 2, 3, 7, 8, 10)]), exporter_route)


@pytest.mark.parametrize(
    "count",
    [
        "torch.tensor(n) * 0.7",
        "torch.tensor([n, 1]).max() * 0.7",
        "torch.as_tensor(n) * 0.7 / 2 + int(n * 0.7) / 2",
        "torch.tensor(n).item() * n // n * 0.7",
    ],
)
@needs_a_recent_torch
def test_a_tensor_that_is_made_of_a_size_computes_in_float32(count, exporter_route):
    """90 * 0.7 is 63 in float32, and just below for Python."""
    check(with_sizes(f"x.sum() * 0 + ({count}) * 2 // 1"), tensors((5, 2), (90, 2)), exporter_route)


@pytest.mark.parametrize("expression", ["x.double() * (1 / n)", "n**-0.5 * x.double()"])
@needs_a_recent_torch
def test_a_float_keeps_its_digits_beside_a_tensor_that_is_cast_to_float64(expression, exporter_route):
    check(with_sizes(expression), tensors(*SHAPES), exporter_route)


@pytest.mark.parametrize("expression", ["x / math.sqrt(n)", "x - x.mean().item()", "x.clamp(max=1 / n)"])
@needs_a_recent_torch
def test_a_float_keeps_its_digits_beside_a_float64_tensor(expression, exporter_route):
    model, inputs = with_sizes(expression), tensors(*SHAPES, dtype=torch.float64)
    run = runner(export(model, inputs, exporter_route))
    np.testing.assert_allclose(run(*inputs[2])[0], model(*inputs[2]), rtol=0, atol=1e-13)


@needs_a_recent_torch
def test_a_shallow_copy_requires_a_gradient_if_its_original_does(exporter_route):
    model = with_sizes("x * (1 + self.copy(x.clone().requires_grad_()).requires_grad)", copy=copy.copy)
    check(model, tensors(*SHAPES), exporter_route)


@pytest.mark.parametrize(
    "expression", ["self.copy(x) * 2", "x * self.copy(n)", "self.copy(x + 1).mul_(2) * self.copy(self.gain)"]
)
@needs_a_recent_torch
def test_a_shallow_copy_of_a_tensor_stays_in_the_graph(expression, exporter_route):
    model = with_sizes(expression, copy=copy.copy, gain=torch.nn.Parameter(torch.randn(1)))
    check(model, tensors(*SHAPES), exporter_route)
    assert not hasattr(torch.Tensor, "__copy__")


@needs_a_recent_torch
def test_a_deep_copy_of_sizes(exporter_route):
    model = with_sizes("x.flatten()[: self.copy({'shape': x.shape, 'n': n})['n']]", copy=copy.deepcopy)
    check(model, tensors(*SHAPES), exporter_route)


@needs_a_recent_torch
def test_singledispatch_takes_a_size_for_an_int(exporter_route):
    scale = functools.singledispatch(lambda _: 1.0)
    scale.register(int, lambda number: 2.0 * number)
    check(with_sizes("x * self.scale(n)", scale=scale), tensors(*SHAPES), exporter_route)


@pytest.mark.parametrize(
    "count",
    ["int(n * (29 / n))", "math.floor(len(x) * (29 / len(x)))", "math.ceil(4 * (1 + 7 / n))", "int(1 / n * n) + 1"],
)
@needs_a_recent_torch
def test_a_count_from_a_quotient_is_pythons(count, exporter_route):
    model = model_of(f"n = x.size(0)\ny = x[:1].repeat({count}, 1)\nreturn y.reshape(y.size(0), 2, 2)")
    check(model, tensors(*[(n, 4) for n in (18, 7, 9, 27, 49, 70)]), exporter_route)


@needs_a_recent_torch
def test_the_truth_of_a_float_is_a_branch(exporter_route):
    check(with_sizes("x * ((n - 4) / 2 or 7.0)"), tensors(*SHAPES), exporter_route)

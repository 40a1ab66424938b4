"""`symbolics.register`: each kind of target on each way to export, and what is said when a formula is at fault."""

import contextlib
import functools
import re

import numpy as np
import pytest
import torch
from harness import (
    TORCH,
    assert_close,
    draws_in,
    eager,
    export,
    export_as_is,
    model_of,
    no_export_warning,
    op_counts,
    runner,
    tensors,
)
from torch.nn import functional

import symbolics

if TORCH < (2, 6):
    pytest.skip("formulas need torch 2.6", allow_module_level=True)

SHAPES = (3, 4), (5, 7), (1, 2)


@torch.library.custom_op("formulas::swish", mutates_args=())
def swish(x: torch.Tensor, beta: float) -> torch.Tensor:
    return torch.from_numpy(x.numpy() / (1 + np.exp(-beta * x.numpy())))


@torch.library.custom_op("formulas::gpu_only", mutates_args=(), device_types="cuda")
def gpu_only(x: torch.Tensor, count: int) -> torch.Tensor:
    return x * count


@torch.library.custom_op("formulas::double_into", mutates_args=("out",))
def double_into(out: torch.Tensor, x: torch.Tensor) -> None:
    out.copy_(2 * x)


@torch.library.custom_op("formulas::jitter", mutates_args=())
def jitter(x: torch.Tensor) -> torch.Tensor:
    return x + torch.randn_like(x)


LIBRARY = torch.library.Library("formulas", "FRAGMENT")
LIBRARY.define("plain_int(Tensor[] xs, int count, *, float shift=0.) -> Tensor")  # as C++ extensions declare theirs


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor=1.0):
        ctx.save_for_backward(x)
        return torch.from_numpy(x.detach().numpy() ** 3 * factor)

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient

    @staticmethod
    def symbolic(g, x, factor=1.0):
        return g.op("extension::Cube", x)


class GpuPair(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        raise RuntimeError("the extension was built without CPU support")


def plain_swish(x, beta):
    return x * torch.sigmoid(beta * x)


@pytest.fixture
def register():
    with contextlib.ExitStack() as undo:

        def register_for_this_test(target, formula, **options):
            symbolics.register(target, **options)(formula)
            undo.callback(symbolics.unregister, target)

        yield register_for_this_test


@pytest.fixture(params=["trace", "dynamo", "table"])
def way(request):
    return request.param


def exported(model, inputs, way):
    if way == "table":
        return export_as_is(model, inputs, "dynamo", custom_translation_table=symbolics.translation_table())
    return export(model, inputs, way)


def assert_exports_as(source, reference, way, **attributes):
    inputs = tensors(*SHAPES)
    with no_export_warning():
        proto = exported(model_of(source, **attributes), inputs, way)
    for args in inputs:
        assert_close(runner(proto)(*args), eager(model_of(reference, **attributes), args))
    return proto


@pytest.mark.parametrize(
    "target", ["formulas::swish", torch.ops.formulas.swish, torch.ops.formulas.swish.default, swish], ids=type
)
def test_each_spelling_of_a_custom_operator(target, way, register):
    register(target, plain_swish)
    source = "torch.ops.formulas.swish(x, 1.5) + 1"
    assert op_counts(assert_exports_as(source, source, way))["Sigmoid"] == 1


@pytest.mark.smoke
def test_an_operator_that_cannot_run_here_and_takes_a_size(way, register):
    register(gpu_only, lambda x, count: x * count)
    assert_exports_as("torch.ops.formulas.gpu_only(x, x.size(0))", "x * x.size(0)", way)


def test_an_operator_with_a_list_a_plain_int_and_a_keyword(way, register):
    register("formulas::plain_int", lambda xs, count, shift: xs[0] * count + xs[1] + shift)
    assert_exports_as("torch.ops.formulas.plain_int([x, -x], x.size(0), shift=2.0)", "x * x.size(0) - x + 2", way)


def test_a_function_that_takes_a_list_or_hands_its_argument_back(way, register):
    register(GpuPair, lambda xs: xs[0] + xs[1] if isinstance(xs, list) else xs)
    assert_exports_as(
        "self.pair.apply([x + 1, x.cos()]) + self.pair.apply(x)", "2 * x + 1 + x.cos()", way, pair=GpuPair
    )


def test_an_operator_that_writes_to_an_argument(way, register):
    def formula(out, x):
        out.copy_(x + x)

    register(double_into, formula)
    source = "y = torch.zeros_like(x)\ntorch.ops.formulas.double_into(y[:, 1:], x[:, 1:])\nreturn y"
    assert_exports_as(source, source, way)


@pytest.mark.parametrize(
    "source", ["self.cube(x, 0.5) / int(self.cube(x.sum(1, True)).size(1))", "self.cube(self.cube(x / 4))"]
)
def test_a_function_whose_apply_was_bound_earlier(source, way, register):
    bound = Cube.apply
    register(Cube, lambda x, factor=1.0: x * x * x * factor)
    assert_exports_as(source, source, way, cube=bound)


@pytest.mark.smoke
def test_a_function_that_cannot_run_here_and_gives_two_results(way, register):
    register(GpuPair, lambda x: (x.sin(), x.sum(1)))
    assert_exports_as("a, b = self.pair.apply(x)\nreturn a + 1, b", "x.sin() + 1, x.sum(1)", way, pair=GpuPair)


def test_an_operator_inside_a_python_function_of_torchs(way, register):
    register("aten::linalg_vector_norm", lambda x, order, dim, keepdim: (x * x).sum(dim, keepdim).sqrt())
    counts = op_counts(assert_exports_as("F.normalize(x)", "F.normalize(x)", way))
    assert counts["Sqrt"] == 1 and not counts["ReduceL2"]


@pytest.mark.parametrize(
    ("target", "formula", "source", "node"),
    [
        ("aten::narrow", lambda x, dim, start, n: x.index_select(dim, torch.arange(n) + start), "x.narrow(1, 1, x.size(1) - 1)", "Range"),
        ("aten::eye", lambda n, dtype: torch.arange(n).unsqueeze(1).eq(torch.arange(n)).float(), "torch.eye(x.size(1)) + x[0]", "Range"),
        ("aten::tanh", lambda x: 2 * torch.sigmoid(2 * x) - 1, "(x + 1).tanh_()", "Sigmoid"),
        ("aten::erf", lambda x: torch.erf(-x).neg(), "torch.special.erf(x)", "Neg"),
        ("aten::cumprod", lambda x, dim: x.log().cumsum(dim).exp(), "(x.abs() + 0.5).cumprod(1)", "CumSum"),
    ],
    ids=["a size", "a factory", "in place", "an alias", "over our lowering"],
)  # fmt: skip
@pytest.mark.on_the_cpu
def test_an_operator_of_torchs(target, formula, source, node, exporter_route, register):
    register(target, formula)
    with symbolics.installed() as report:
        assert op_counts(assert_exports_as(source, source, exporter_route))[node]
    assert any("your formula" in fix.reason for fix in report)


def test_a_formula_may_call_its_own_operator(way, register):
    register("aten::relu", lambda x: torch.relu(x - 1), check=False)
    assert_exports_as("x.relu() + (x * 2).relu_()", "(x - 1).clamp(min=0) + (x * 2 - 1).clamp(min=0)", way)


def test_a_result_is_no_view_of_an_argument_where_the_operators_is_none(way, register):
    register(gpu_only, lambda x, count: x)
    assert_exports_as("y = x + 1\nreturn torch.ops.formulas.gpu_only(y, 1).mul_(2), y", "(x + 1) * 2, x + 1", way)


def test_a_formula_in_the_body_of_a_cond(register):
    register(swish, plain_swish)
    inputs = [(x.abs() * sign,) for (x,), sign in zip(tensors(*SHAPES), (1, -1, 1))]
    model = model_of("torch.cond(x.sum() > 0, lambda z: torch.ops.formulas.swish(z, 2.0), lambda z: z + 1, (x,))")
    run = runner(export(model, inputs, "dynamo"))
    for (x,) in inputs:
        assert_close(run(x), [plain_swish(x, 2.0) if x.sum() > 0 else x + 1])


def test_a_program_that_was_exported_earlier(register):
    register("aten::special_bessel_j0", lambda x: 1 - x * x / 4)
    model, inputs = model_of("torch.special.bessel_j0(x / 100)"), tensors((3, 4), (3, 4))
    with symbolics.installed():
        proto = torch.onnx.export(torch.export.export(model, inputs[0]), input_names=["in0"], dynamo=True).model_proto
    assert_close(runner(proto)(*inputs[1]), eager(model, inputs[1]))


@pytest.mark.on_the_cpu
def test_our_fixes_apply_inside_a_formula(exporter_route, register):
    def formula(x, count):
        assert x.size(0) < 100, "too many rows"
        if x.size(1) > 5:
            return functional.layer_norm(x, x.shape[1:])
        return x.cummax(1)[0] * len(x)

    register(gpu_only, formula)
    inputs = tensors((3, 4), (5, 7), (2, 3))
    with no_export_warning():
        proto = export(model_of("torch.ops.formulas.gpu_only(x, 0)"), inputs, exporter_route)
    for (x,) in inputs:
        assert_close(runner(proto)(x), [formula(x, 0)])


def test_a_formula_that_draws_is_seeded_and_replayed(exporter_route, register):
    register(jitter, lambda x: x + torch.randn_like(x))
    model, inputs = model_of("torch.ops.formulas.jitter(x), torch.rand_like(x)"), tensors(*SHAPES)
    proto = export(model, inputs, exporter_route, opset=18, noise="seed")
    assert not draws_in(proto)
    with symbolics.replay(7):
        wanted = eager(model, inputs[1])
    assert_close(runner(proto)(*inputs[1], noise_seed=np.array(7)), wanted)


def test_verify_uses_a_formula_only_where_the_operator_cannot_run(register, tmp_path):
    register(gpu_only, lambda x, count: x * count)
    register(swish, lambda x, beta: x.relu(), check=False)
    for source, is_right in (("gpu_only(x, 3)", True), ("swish(x, 1.0)", False)):
        model, inputs = model_of(f"torch.ops.formulas.{source}"), tensors((3, 4))
        (file := tmp_path / "model.onnx").write_bytes(export(model, inputs, "trace").SerializeToString())
        assert symbolics.verify(model, file, inputs[0]).ok is is_right


def test_eager_runs_and_training_never_use_a_formula(register):
    calls, forward = [], Cube.forward
    register(Cube, lambda x: calls.append(x) or x**3)
    register("aten::tanh", lambda x: calls.append(x) or torch.tanh(x))
    x = torch.tensor([2.0], requires_grad=True)
    with symbolics.installed():
        export(model_of("self.cube.apply(x).tanh()", cube=Cube), tensors((2,)), "trace")
        calls.clear()
        with symbolics.replay(0):
            Cube.apply(x).backward()
        x.tanh()
    assert not calls and x.grad == 12 and Cube.forward is forward


def test_a_formula_has_no_effect_while_nothing_is_installed(exporter_route, register):
    register("aten::tanh", lambda x: x.sigmoid(), check=False)
    assert op_counts(export_as_is(model_of("x.tanh()"), tensors((2,)), exporter_route))["Tanh"] == 1


def test_a_later_formula_replaces_an_earlier_one_until_it_is_removed(way, register):
    def nodes():
        return op_counts(exported(model_of("x.tanh()"), tensors((2,)), way))

    register("aten::tanh", lambda x: x.sin(), check=False)
    if way != "table":
        symbolics.install()
    register(torch.ops.aten.tanh, lambda x: x.cos(), check=False)
    assert nodes() == {"Cos": 1}
    symbolics.unregister("aten::tanh")
    assert nodes() == {"Tanh": 1}


def test_the_users_own_symbolic_wins(register):
    register("aten::tanh", lambda x: x.sin(), check=False)
    torch.onnx.register_custom_op_symbolic("aten::tanh", lambda g, x: g.op("Neg", x), 11)
    try:
        assert op_counts(export(model_of("x.tanh()"), tensors((2,)), "trace")) == {"Neg": 1}
    finally:
        torch.onnx.unregister_custom_op_symbolic("aten::tanh", 11)


def test_the_report_names_the_formula(exporter_route, register):
    register(swish, plain_swish)
    with symbolics.installed() as report:
        export(model_of("torch.ops.formulas.swish(x, 1.0)"), tensors((2,)), exporter_route)
    (fix,) = report
    assert fix.operator == "formulas::swish" and fix.count == 1 and re.search(r"Model\d+.py:3", fix.where)
    assert f"{__file__}:{plain_swish.__code__.co_firstlineno}" in fix.reason


@pytest.mark.parametrize(
    ("target", "formula", "source", "complaint"),
    [
        (swish, lambda x, beta: x * torch.sigmoid(x), "torch.ops.formulas.swish(x, 2.0)", "differs .* it gives"),
        (swish, lambda x, beta: x.double(), "torch.ops.formulas.swish(x, 2.0)", r"float64\[3, 4\]"),
        (swish, lambda x, beta: x[0], "torch.ops.formulas.swish(x, 2.0).sum(1)", r"float32\[4\]"),
        ("aten::gelu", functools.partial(lambda x: functional.gelu(x, approximate="tanh")), "F.gelu(x)", "check=False"),
        (double_into, lambda out, x: None, "y = x + 1\ntorch.ops.formulas.double_into(y, x)\nreturn y", "writes to"),
        ("aten::t", lambda x: x.permute(1, 0) * 1, "y = x + 1\ny.t().mul_(2)\nreturn y", "gives a copy"),
        (Cube, lambda x: x * x, "self.cube.apply(x)", "differs"),
        (gpu_only, lambda x, count: x.no_such_method(), "torch.ops.formulas.gpu_only(x, 2)", "fails at .*AttributeError"),
        ("aten::gelu", lambda x: functional.gelu(x), "F.gelu(x, approximate='tanh')", "no parameter for `approximate`"),
    ],
)  # fmt: skip
def test_a_formula_at_fault_is_refused_with_its_line(target, formula, source, complaint, way, register):
    register(target, formula)
    line = getattr(formula, "func", formula).__code__.co_firstlineno
    with pytest.raises(symbolics.UnsupportedError, match=complaint) as refusal:
        exported(model_of(source, cube=Cube), tensors(*SHAPES), way)
    assert f"{__file__}:{line}" in str(refusal.value)


@pytest.mark.parametrize(
    ("target", "error", "complaint"),
    [
        ("formulas::swoosh", ValueError, "no such operator"),
        ("swish", ValueError, "namespace::name"),
        ("aten::tanh.nonsense", ValueError, "no such operator"),
        (torch.tanh, TypeError, "is no operator"),
        (swish, TypeError, r"takes \(\), but formulas::swish is called with \(x, beta\)"),
        (Cube, TypeError, r"called with \(x, factor\)"),
    ],
)
def test_a_target_or_signature_that_does_not_fit(target, error, complaint):
    def formula():
        return torch.ones(1)

    with pytest.raises(error, match=complaint) as raised:
        symbolics.register(target)(formula)
    assert f"{__file__}:{formula.__code__.co_firstlineno}" in str(raised.value)


@pytest.mark.parametrize(
    ("source", "body"),
    [
        ("torch.ops.formulas.swish(x, 2.0)", "x * torch.sigmoid(beta * x)"),
        ("torch.special.bessel_j0(x / 100)", "1 - self * self / 4"),
        ("torch.special.zeta(x.abs() + 30, x * 0 + 1)", "torch.ones_like(self)"),
        ("torch.special.gammainc(x.abs() + 1, x.abs() + 99)", "torch.ones_like(self)"),
    ],
)
def test_the_error_shows_lines_that_work_once_they_are_filled_in(source, body, exporter_route):
    with pytest.raises(Exception) as failure:
        export(model_of(source), tensors(*SHAPES), exporter_route)
    note = "\n".join([*map(str, failure.value.args), *getattr(failure.value, "__notes__", ())])
    lines = re.search(r'@symbolics.register\("(.+)"\)\n +(def .*:)\n +return \.\.\.', note)
    exec(f'@symbolics.register("{lines[1]}")\n{lines[2]}\n    return {body}', {"symbolics": symbolics, "torch": torch})
    try:
        assert_exports_as(source, source, exporter_route)
    finally:
        symbolics.unregister(lines[1])

"""Operators that export as formulas, ours or torch's. Each row must appear in the report on the routes that it lists."""

import math
import subprocess
import sys

import pytest
import torch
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
    needs_formulas,
    op_counts,
    runner,
    tensors,
)

import symbolics

pytestmark = needs_formulas
BOTH, TRACE, DYNAMO = ("trace", "dynamo"), ("trace",), ("dynamo",)
SHAPES = (3, 5), (4, 11), (1, 2)
POSITIVE_DEFINITE = "a = x[:, :, None] * x[:, None] / 9 + torch.eye(x.size(1), dtype=x.dtype)\nb = x[:, :, None].cos() + x[:, None, :2]\nreturn "
LABELS = "y = x[:, :, None] * x[:, None, :2].cos()\nlabels, w = y.argmin(1), x[0].abs() + 1\nreturn "

OURS = {
    "linalg_cholesky": (POSITIVE_DEFINITE + "torch.linalg.cholesky(a.tril()), torch.linalg.cholesky(a.triu(), upper=True)", BOTH),
    "linalg_cholesky_ex": (POSITIVE_DEFINITE + "torch.linalg.cholesky_ex(a), torch.linalg.cholesky_ex(a - 2 * torch.diag(x[0] * 0 + 9))[1]", BOTH),
    "linalg_solve_triangular": (
        POSITIVE_DEFINITE + "torch.linalg.solve_triangular(a, b, upper=True), torch.linalg.solve_triangular(a[0], b, upper=False), "
        "torch.linalg.solve_triangular(a / 9, b[0].t(), upper=True, left=False, unitriangular=True)",
        BOTH,
    ),
    "triangular_solve": (POSITIVE_DEFINITE + "torch.triangular_solve(b, a[0], False, True)", BOTH),
    "cholesky_solve": (POSITIVE_DEFINITE + "torch.cholesky_solve(b, a), torch.cholesky_solve(b, a, True)", BOTH),
    "cholesky_inverse": (POSITIVE_DEFINITE + "torch.cholesky_inverse(a)", BOTH),
    "linalg_matrix_exp": (POSITIVE_DEFINITE + "(a - a[:, :1] * a[:, :, :1]).sin().matrix_exp(), (30 * (a.tril() - a.triu())).matrix_exp(), (a[0] * 0).matrix_exp()", BOTH),
    "cov": ("torch.cat([x, x.cos()]).cov(), x[0].cov(correction=0, aweights=x[0].abs())", BOTH),
    "corrcoef": ("torch.cat([x, x.cos()]).corrcoef()", BOTH),
    "masked_select": ("x.masked_select(x[:, :1] > 0), x[0].masked_select(x > 1), x.masked_select(x > 99)", DYNAMO),
    "fft_fftfreq": ("torch.fft.fftfreq(x.size(1)), torch.fft.fftfreq(x.size(0), 0.3), torch.fft.fftfreq(5)", BOTH),
    "fft_rfftfreq": ("torch.fft.rfftfreq(x.size(1), 1 / x.size(0)), torch.fft.rfftfreq(4, d=2.0)", BOTH),
    "triu_indices": ("torch.triu_indices(x.size(0), x.size(1), 1), torch.triu_indices(2, x.size(1), -1, dtype=torch.int32)", TRACE),
    "tril_indices": ("x[tuple(torch.tril_indices(x.size(0), x.size(1)))]", TRACE),
    "unique_consecutive": (
        "y = (x > 1).to(x.dtype)\nreturn y.unique_consecutive(True, True), y.unique_consecutive(True, True, dim=-1), y[0].unique_consecutive()",
        BOTH,
    ),
    "histc": ("x.histc(7), x.histc(4, -1, 2), (x * 0).histc(3)", BOTH),
    "bincount": ("n = x.abs().long().flatten()\nreturn n.bincount(x.flatten()), n.bincount(minlength=20), n[n > 99].bincount()", BOTH),
    "amax": ("x.amax(), x.amax(keepdim=True), x.sum().amax()", DYNAMO),
    "amin": ("x.amin(), x.aminmax()", DYNAMO),
    "cross_entropy_loss": (
        LABELS + "F.cross_entropy(y, y.cos().softmax(1), w, label_smoothing=0.1), F.cross_entropy(y, y.softmax(1), reduction='none'), "
        "F.cross_entropy(y, labels, w, ignore_index=4, label_smoothing=0.2), F.cross_entropy(x[0], labels[0, 0], reduction='sum')",
        BOTH,
    ),
    "put": ("x.put(torch.tensor([0, -1]), x[0, :2]), x.put(torch.tensor([1, 1]), x[0, :2], accumulate=True)", BOTH),
    "nonzero_static": ("torch.nonzero_static(x > 1, size=9, fill_value=-7)", BOTH),
    "diagonal_scatter": ("x.diagonal_scatter(x.diagonal(1).cos(), 1)", BOTH),
    "pdist": ("F.pdist(x.t()), F.pdist(x.t(), 1.0)", BOTH),
    "_upsample_nearest_exact1d": ("F.interpolate(x[:, None], scale_factor=1.7, mode='nearest-exact'), F.interpolate(x[None, None], (x.size(1), 6), mode='nearest-exact')", TRACE),
    "slice_scatter": ("x.slice_scatter(x[:, 1::2].cos(), 1, 1, None, 2)", TRACE),
    "take_along_dim": ("x.take_along_dim(x.argsort(1), 1), x.take_along_dim(x[:1].argsort(1), 1), x.take_along_dim(x.argmax())", BOTH),
    "isin": ("torch.isin(x.long(), x[0].long() + 1), torch.isin(x, x[0], invert=True)", TRACE),
    "kron": ("torch.kron(x, x.cos()), torch.kron(x[0], x)", BOTH),
    "bilinear": ("F.bilinear(x, x[:, :2], x[:, :, None] * x[:, None, :2].cos(), x[:, 0])", TRACE),
    "addbmm": ("torch.addbmm(x[0], x[:, :, None], x[:, None], beta=0.5, alpha=2), torch.addbmm(x[0].long(), x[:, :, None].long(), x[:, None].long(), beta=1.5)", TRACE),
    "_sparse_addmm": ("torch.sparse.addmm(x[0], x.t(), x.cos(), beta=0.5, alpha=2), torch.sparse.mm(x, x.t())", BOTH),
    "channel_shuffle": ("F.channel_shuffle(torch.cat([x, x.cos()], 1)[:, :, None], 2)", TRACE),
    "fmax": ("x.masked_fill(x > 2, math.nan).fmax(x[0].masked_fill(x[0] < 0, math.nan)), x.long().fmax(x[0])", BOTH),
    "fmin": ("x.masked_fill(x > 2, math.nan).fmin(x[0].masked_fill(x[0] < 0, math.nan))", BOTH),
}  # fmt: skip
TORCHS = {
    "renorm": "x.renorm(2, 0, 0.5), (x + 1).renorm_(1, 1, 3.0)",
    "fliplr": "x.fliplr(), x.flipud(), x.rot90(), x.mT.ravel()",
    "smooth_l1_loss": "F.smooth_l1_loss(x, x.cos()), F.huber_loss(x, x.cos(), reduction='none')",
    "binary_cross_entropy": "F.binary_cross_entropy(x.sigmoid(), x.cos().abs())",
    "logaddexp": "torch.logaddexp(x, x[0]), torch.xlogy(x, x[:, :1].abs())",
    "threshold": "F.threshold(x, 1.0, 2.0)",
    "narrow_copy": "torch.narrow_copy(x, 1, 1, x.size(1) - 1)",
    "block_diag": "torch.block_diag(x, x.t())",
    "trapezoid": "torch.trapezoid(x)",
    "nanmean": "x.masked_fill(x > 4, math.nan).nanmean(1), x.long().nansum(), x.count_nonzero(), x.isclose(x.round(), atol=0.2)",
    "mvlgamma": "torch.mvlgamma(x.abs() + 2, 3)",
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(("name", "route"), [(name, route) for name, (_, routes) in OURS.items() for route in routes])
@pytest.mark.slow_with(route="dynamo", dtype=torch.float32)
def test_our_formulas(name, route, dtype):
    shapes = SHAPES if route == "trace" else SHAPES[:2]
    assert name in fixed_operators(OURS[name][0], tensors(*shapes, dtype=dtype), route)


@pytest.mark.parametrize("shapes", [SHAPES, SHAPES[::-1], SHAPES[:1]], ids=["dynamic", "example of 1", "static"])
@pytest.mark.parametrize("name", TORCHS)
def test_torchs_formulas_on_a_trace(name, shapes):
    assert name in fixed_operators(TORCHS[name], tensors(*shapes), "trace")


def test_indices_of_a_triangle_stay_dynamic_on_dynamo():
    check(
        "x[tuple(torch.triu_indices(x.size(0), x.size(1), 1))], torch.tril_indices(x.size(1), 3)",
        tensors(*SHAPES),
        "dynamo",
    )


EDGES = [0.0, -0.0, 1.0, -1.0, 2.0, -3.0, math.inf, math.nan]
SPECIAL = {
    "lgamma": "x.lgamma()",
    "digamma": "x.digamma()",
    "polygamma": "[torch.special.polygamma(n, x.masked_fill((x == x.round()) & (x < 0), 0.5).clamp(max=1e4)) for n in range(4)]",
    "erfinv": "(x / 30).erfinv(), x.erfinv()",
    "special_ndtri": "torch.special.ndtri(x.abs() / 30), torch.special.ndtri(x)",
    "i0": "x.i0(), torch.special.i1(x)",
    "special_i0e": "torch.special.i0e(x), torch.special.i1e(x)",
    "hypot": "torch.hypot(x * 30, x.flip(0))",
    "copysign": "x.flip(0).copysign(x.nan_to_num()), x.copysign(-1)",
}  # fmt: skip
SPECIAL_ON_A_TRACE = {
    "expm1": "x.expm1(), x.exp2()",
    "erfc": "x.erfc()",
    "trunc": "x.trunc(), x.nan_to_num().signbit()",
}


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float16, 4e-3), (torch.float32, 1e-4), (torch.float64, 1e-8)], ids=str
)
@pytest.mark.parametrize(
    ("name", "route"), [*((name, route) for name in SPECIAL for route in BOTH), *((name, "trace") for name in SPECIAL_ON_A_TRACE)]
)  # fmt: skip
@pytest.mark.slow_with(route="dynamo", dtype={torch.float16, torch.float32})
@pytest.mark.slow_with(route="dynamo", name={"polygamma", "special_ndtri", "i0", "special_i0e"})
def test_special_functions_over_their_whole_range(name, route, dtype, tolerance):
    if (name, dtype) == ("special_ndtri", torch.float16):
        pytest.skip("eager has no such kernel")
    sizes = torch.cat([torch.logspace(-3, 1.45, 150, dtype=torch.float64), torch.tensor([1e-4, 77.7, 1234.5])])
    inputs = [(sizes[:5].to(dtype),), (torch.cat([sizes, -sizes, torch.tensor(EDGES)]).to(dtype),)]
    model = model_of({**SPECIAL, **SPECIAL_ON_A_TRACE}[name])
    with symbolics.installed() as report:
        proto = export(model, inputs, route)
    assert f"aten::{name}" in {fix.operator for fix in report}
    # Eager's own narrow kernels lose digits near the poles.
    wanted = [each.to(dtype) if each.is_floating_point() else each for each in eager(model, [inputs[1][0].double()])]
    assert_close(runner(proto)(*inputs[1]), wanted, tolerance)


def test_small_results_keep_their_digits():
    model, x = (
        model_of("x.expm1(), x.erfinv(), (x * 1e7 + 7).erfc(), torch.hypot(x * 1e-20, x * 2e-20)"),
        torch.tensor([1e-7, -3e-8]),
    )
    for got, wanted in zip(runner(export(model, [(x,)], "trace"))(x), eager(model, [x])):
        torch.testing.assert_close(torch.from_numpy(got), wanted, rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    "source",
    [
        "F.one_hot(x.argmax(1)), F.one_hot(x[0].argmin()), F.one_hot(x.argmax(1), 20)",
        "F.gaussian_nll_loss(x, x.sin(), x.exp()), F.gaussian_nll_loss(x, -x, x[:, 0].abs(), True, 0.5, 'none')",
        "t = x.argsort(1).masked_fill(x > 2, -1)\nloss = F.multilabel_margin_loss\n"
        "return loss(x, t), loss(x, t // 2, reduction='none'), loss(x[0], t[0], reduction='sum')",
        "torch.cat([torch.zeros(0), x.new_zeros(0).double()]).sum() + x[0, 0]",
    ],
)
@pytest.mark.skipif(TORCH < (2, 13), reason="older versions fix a size")
def test_calls_that_stock_cannot_translate(source, exporter_route):
    check(source, tensors(*SHAPES), exporter_route)


def test_a_full_covariance_and_a_beta_density(exporter_route):
    source = (
        POSITIVE_DEFINITE + "D.MultivariateNormal(x.cos(), a).log_prob(x), D.Beta(x.exp(), 2.0).log_prob(x.sigmoid())"
    )
    check(source, tensors(*SHAPES[:2]), exporter_route)


@pytest.mark.smoke
def test_torchs_formula_serves_the_first_export_of_a_process():
    """It imports torch.compile in the middle of a trace."""
    script = (
        "import io, torch, symbolics\n"
        "class Flip(torch.nn.Module):\n    def forward(self, x): return x.fliplr()\n"
        "with symbolics.installed() as report:\n"
        "    torch.onnx.export(Flip(), (torch.ones(2, 3),), io.BytesIO(), dynamo=False)\n"
        "print(*[fix.operator for fix in report])"
    )
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert finished.stdout.strip() == "aten::fliplr", finished.stderr


def test_a_formula_that_fixes_a_size_gets_a_guard():
    model, inputs = model_of("torch.unbind_copy(x, 0)[-1]"), tensors((3, 5), (3, 7), (4, 5))
    with export_warnings() as messages:
        run = runner(export(model, inputs, "trace"))
    assert len(messages) == 1 and "torch's formula for aten::unbind_copy" in messages[0]
    assert_close(run(*inputs[1]), eager(model, inputs[1]))
    with pytest.raises(Exception, match="symbolics guard"):
        run(*inputs[2])


def test_a_size_stays_linked_where_no_formula_can_be_used():
    """The exporter needs a constant here, and would take the example's if it were given one."""
    with pytest.raises(torch.onnx.errors.SymbolicValueError):
        export(
            model_of("F.hardshrink(x, x.size(1) / 9)"),
            tensors(*SHAPES),
            "trace",
        )


def test_an_operator_that_the_exporter_folds_away_keeps_stocks_graph():
    model, inputs = model_of("x + torch.triu_indices(2, 3).sum() + torch.tensor(3.0).lgamma()"), tensors(*SHAPES)
    assert export(model, inputs, "trace") == export_as_is(model, inputs, "trace")


def test_a_formula_on_a_side_that_the_example_does_not_take():
    inputs = [(x.abs() * sign,) for (x,), sign in zip(tensors(*SHAPES), (1, -1, -1))]
    assert op_counts(check("x + 1 if x.sum() > 0 else x.fliplr().expm1()", inputs, "trace"))["If"] == 1


def test_the_error_names_the_models_operator_and_not_a_piece_of_its_formula():
    with pytest.raises(torch.onnx.errors.UnsupportedOperatorError, match="aten::geqrf"):
        export(model_of("x.fliplr().geqrf()"), tensors(*SHAPES), "trace")


def test_a_discarded_attempt_is_neither_reported_nor_printed(capfd):
    with symbolics.installed() as report:
        export(model_of("x.cummax(1)[0].fliplr()"), tensors(*SHAPES), "trace")
    assert {fix.operator: fix.count for fix in report} == {"aten::cummax": 1, "aten::fliplr": 1}
    assert "graph(" not in capfd.readouterr().out


def test_sizes_stay_dynamic_in_the_body_of_a_cond():
    source = (
        "torch.cond(x.sum() > 0, lambda z: F.avg_pool1d(z, z.size(2) // 2).sum(2) + z.unfold(2, z.size(2) // 2, 2).sum((2, 3)), "
        "lambda z: F.max_pool1d(z, 2).sum(2), (x,))"
    )
    check(source, [(torch.rand(2, 3, 8),), (torch.rand(3, 3, 12),), (-torch.rand(3, 3, 13),)], "dynamo")


@pytest.mark.skipif(not hasattr(torch, "float8_e4m3fn"), reason="needs float8")
def test_a_cast_that_no_formula_serves_still_fails():
    model = model_of("self.layer(x).to(torch.float8_e4m3fn).float()", layer=torch.nn.Linear(4, 4))
    with pytest.raises(ValueError, match="JitScalarType"):
        export(model, tensors((2, 4), (3, 4)), "trace")

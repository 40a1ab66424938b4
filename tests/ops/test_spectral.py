"""QR, singular values and eigenvalues, and the trial of whether a model cares which vectors it gets."""

import dataclasses

import numpy as np
import onnx
import pytest
import torch
from harness import (
    RUNTIME,
    TORCH,
    assert_close,
    check,
    eager,
    export,
    export_warnings,
    fixed_operators,
    model_of,
    needs_formulas,
    op_counts,
    require,
    runner,
    tensors,
)

import symbolics

SHAPES = (2, 5, 3), (3, 4, 7), (1, 6, 6), (2, 1, 4), (2, 4, 1)
SYMMETRIC = "s = x @ x.transpose(-2, -1).cos()\nreturn "  # by one triangle

LOWERED = {
    "svdvals": "torch.linalg.svdvals(x), torch.linalg.svdvals(x[0]), torch.linalg.svd(x)[1], torch.svd(x)[1]",
    "qr": "torch.linalg.qr(x), torch.linalg.qr(x[0], 'complete'), torch.linalg.qr(x, 'r')",
    "eig": SYMMETRIC + "torch.linalg.eigvalsh(s), torch.linalg.eigvalsh(s[0], 'U'), torch.linalg.eigh(s)[0]",
    "pinv": "torch.linalg.pinv(x), x[0].pinverse(), torch.linalg.pinv(x, 0.3), torch.linalg.pinv(x, atol=2.0), "
    "torch.linalg.pinv(x, rtol=x[:, 0, 0].sigmoid() / 2)",
    "reflections": "y = torch.cat([x, x[:, :1].cos() * x.transpose(1, 2)[:, :, :1].sin()], 1) / 9\n"
    "return torch.linalg.householder_product(y, x[:, 0]), torch.linalg.householder_product(y[0], x[0, 0, :1])",
    "hermitian": SYMMETRIC + "torch.linalg.pinv(s, rtol=0.1, hermitian=True)",
}
BY_FORMULAS = [
    "torch.svd(x, compute_uv=False)",
    "torch.linalg.matrix_rank(x), torch.linalg.matrix_rank(x, atol=2.0), torch.linalg.cond(x)",
    "torch.linalg.matrix_norm(x, 2), torch.linalg.matrix_norm(x, 'nuc', keepdim=True), torch.norm(x[0], 'nuc')",
    "torch.linalg.norm(x[0], 2), torch.linalg.norm(x, -2, (2, 0), True), torch.linalg.norm(x, 2, 1)",
    "torch.linalg.matrix_norm(x, -1), torch.linalg.norm(x, torch.inf, (2, 0), True), torch.linalg.norm(x, 2, (1, 2))",
    pytest.param(  # a GPU has another driver
        "torch.linalg.lstsq(x, x.sin()), torch.linalg.lstsq(x[0], x[0, :, 0].cos())", marks=pytest.mark.on_the_cpu
    ),
    "torch.linalg.lstsq(x, x.sin(), driver='gels')",
    "torch.linalg.lstsq(x, x[..., 0].cos(), 0.3, driver='gelsd')",
]
INDIFFERENT = {
    "nearest_orthogonal": "u, s, vh = torch.linalg.svd(x, full_matrices=False)\nreturn u @ vh, (u * s[:, None]) @ vh",
    "full_bases": "u, s, v = torch.svd(x, some=False)\nreturn u @ u.mT, v @ v.mT",
    "whitening": "w, v = torch.linalg.eigh(x.mT @ x + torch.eye(x.size(2)))\nreturn x @ (v / w[:, None].sqrt()) @ v.mT",
    "signs_fixed": "v = torch.svd(x)[2]\nreturn x @ (v * v.gather(1, v.abs().argmax(1, True)).sign())",
    "no_direction": "u, s, vh = torch.linalg.svd(x * 0)\nreturn u @ u.mT + s.sum()",
}
PARTICULAR = {
    "projection": "x @ torch.svd(x)[2]",
    "eigenvectors": "torch.linalg.eigh(x.mT @ x)[1]",
    "product_of_signs": "torch.linalg.svd(x)[0].det()",
    "null_space": "torch.linalg.svd(x)[0][..., -1].square()",
    "repeated_values": "torch.linalg.eigh(torch.eye(3) * x.sum())[1].square()",
    "diluted": "x[..., :1] + torch.svd(x)[0][..., :1] / 500",
}


def require_a_recent_dynamo(route):
    if route == "dynamo" and TORCH < (2, 11):
        pytest.skip("older versions of torch.export fail on this with dynamic sizes")


@pytest.mark.parametrize("name", LOWERED)
def test_lowerings_match_eager_for_tall_wide_and_square(name, route):
    if name == "pinv":
        require_a_recent_dynamo(route)
    fixed = fixed_operators(LOWERED[name], tensors(*SHAPES), route, tolerance=5e-4)
    assert any("linalg" in each for each in fixed)


@pytest.mark.smoke
@pytest.mark.parametrize("name", LOWERED)
def test_lowerings_on_static_sizes_at_opset_11(name):
    check(LOWERED[name], tensors(SHAPES[1], SHAPES[1]), "trace", opset=11, tolerance=5e-4)


@pytest.mark.parametrize("target", ["tensorrt", "openvino"])
@pytest.mark.parametrize("name", LOWERED)
def test_lowerings_without_float64(name, target):
    check(LOWERED[name], tensors(*SHAPES[:2]), "trace", target=target, tolerance=2e-3)


def hard_matrices():
    left = torch.linalg.qr(torch.randn(24, 24, dtype=torch.double))[0]
    right = torch.linalg.qr(torch.randn(24, 24, dtype=torch.double))[0]
    spectra = torch.ones(24), torch.logspace(0, -14, 24), torch.arange(24) // 8, torch.zeros(24)
    made = [(left * each) @ right for each in spectra]
    return torch.stack([*made, torch.ones_like(left), torch.eye(24), left * 1e200, left[0] * right * 1e-200])


def test_float64_keeps_its_digits_on_hard_matrices():
    model = model_of("torch.linalg.svdvals(x), torch.linalg.eigvalsh(x)")
    matrices = hard_matrices()
    proto = export(model, [(matrices[:2, :3, :3],), (matrices,)], "trace")
    for got, want in zip(runner(proto)(matrices), eager(model, (matrices,))):
        scale = want.abs().amax(1, keepdim=True).numpy()
        assert (np.abs(got - want.numpy()) <= 1e-13 * scale).all()


@needs_formulas
@pytest.mark.skipif(RUNTIME < (1, 22), reason="older runtimes cannot load a float64 `u.mT @ u`")
def test_vectors_are_orthonormal_and_give_back_hard_matrices():
    model = model_of(
        "u, s, vh = torch.linalg.svd(x)\nw, v = torch.linalg.eigh(x)\nq, r = torch.linalg.qr(x)\n"
        "return u.mT @ u, vh @ vh.mT, v.mT @ v, q.mT @ q, (u * s[:, None]) @ vh, (v * w[:, None]) @ v.mT, q @ r"
    )
    check(model, [*tensors((2, 3, 3), dtype=torch.double), (hard_matrices()[:6],)], "trace", tolerance=1e-12)


@pytest.mark.skipif(RUNTIME < (1, 22), reason="older runtimes crash on an empty batch")
def test_an_empty_batch_and_empty_matrices():
    source = "torch.linalg.svdvals(x), torch.linalg.pinv(x), torch.linalg.qr(x)"
    check(source, tensors((2, 5, 3), (0, 4, 2), (2, 0, 3), (2, 3, 0)), "trace", opset=14)


@needs_formulas
@pytest.mark.parametrize("source", BY_FORMULAS)
def test_what_follows_from_them(source, exporter_route):
    require_a_recent_dynamo(exporter_route)
    assert op_counts(check(source, tensors(*SHAPES[:3]), exporter_route, tolerance=5e-4))["Loop"]


@needs_formulas
@pytest.mark.on_the_cpu
def test_a_large_rcond_is_refused_for_the_driver_that_truncates_otherwise():
    with pytest.raises(symbolics.UnsupportedError, match='Pass driver="gelsd"'):
        export(model_of("torch.linalg.lstsq(x, x, 0.3)[0]"), tensors(*SHAPES), "trace")


@needs_formulas
@pytest.mark.parametrize("name", INDIFFERENT)
def test_vectors_export_where_any_choice_will_do(name, exporter_route):
    assert op_counts(check(INDIFFERENT[name], tensors(*SHAPES[:3]), exporter_route, tolerance=5e-4))["Loop"]


@needs_formulas
@pytest.mark.parametrize("name", PARTICULAR)
def test_vectors_are_refused_where_the_choice_shows(name, exporter_route):
    with pytest.raises(Exception, match=r"Model\d+.py:3.* the model's results change with them"):
        export(model_of(PARTICULAR[name]), tensors(SHAPES[0]), exporter_route)


@needs_formulas
def test_an_example_of_zeros_hides_nothing():
    with pytest.raises(symbolics.UnsupportedError, match="results change with them"):
        export(model_of(PARTICULAR["projection"]), [(torch.zeros(2, 5, 3),)], "trace")


@needs_formulas
def test_vectors_are_tried_on_each_side_of_a_branch_on_sizes():
    model = model_of("u, s, v = torch.svd(x)\nreturn x @ v if x.size(0) > 4 else u @ v.mT")
    with pytest.raises(symbolics.UnsupportedError, match="results change with them"):
        export(model, tensors((2, 5, 3), (3, 5, 3)), "trace")


@needs_formulas
def test_a_branch_on_the_data_may_hide_the_choice():
    model = model_of("u, s, v = torch.svd(x)\nreturn u if s.max() > 1000 else u @ v.mT")
    with pytest.raises(symbolics.UnsupportedError, match="a branch on the data"):
        export(model, tensors(SHAPES[0]), "trace")


@needs_formulas
def test_vectors_that_no_eager_call_reaches_are_refused():
    model = model_of("torch.svd(x)[0] if torch.jit.is_tracing() else x")
    with pytest.raises(symbolics.UnsupportedError, match="no eager call"):
        export(model, tensors(SHAPES[0]), "trace")


def test_a_script_cannot_be_tried():
    require("script")
    with pytest.raises(symbolics.UnsupportedError, match="Export the Python model itself"):
        export(model_of(INDIFFERENT["nearest_orthogonal"]), tensors(*SHAPES), "script")


def test_without_strict_the_vectors_differ_only_in_sign():
    model = model_of("torch.svd(x)[0]")
    inputs = tensors(*SHAPES)
    with export_warnings() as messages:
        proto = export(model, inputs, "trace", strict=False)
    assert "other signs" in messages[0]
    assert_close([np.abs(runner(proto)(*inputs[1])[0])], [model(*inputs[1]).abs()])


@dataclasses.dataclass
class Points:
    places: torch.Tensor


@needs_formulas
def test_the_trials_take_objects_and_draws(exporter_route, tmp_path):
    model = model_of("u, s, v = torch.svd(points.places + torch.randn(5, 3))\nreturn u @ v.T", "points")
    points = Points(torch.randn(5, 3))
    path = str(tmp_path / "model.onnx")
    with symbolics.installed():
        torch.onnx.export(model, (points,), path, dynamo=exporter_route == "dynamo")
    (orthogonal,) = runner(onnx.load(path))(**{"points.places": points.places})
    assert_close([orthogonal.T @ orthogonal], [torch.eye(3)])


@needs_formulas
@pytest.mark.parametrize("sizes", [(3, 5), (5, 3)])
def test_an_orthogonal_weight_that_is_not_square(sizes, exporter_route):
    layer = torch.nn.utils.parametrizations.orthogonal(torch.nn.Linear(*sizes))
    layer.parametrizations.weight.original.data += torch.randn(sizes[::-1]).tril(-1) / 4
    inputs = tensors((2, sizes[0]), (4, sizes[0]))
    assert "linalg_householder_product" in fixed_operators(layer.eval(), inputs, exporter_route)


def test_matrix_transpose(route):
    check("x.mT * 2, x[0].mT", tensors(*SHAPES[:2]), route)

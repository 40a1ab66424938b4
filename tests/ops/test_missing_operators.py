"""Operators that stop stock's export. Each row names a lowering that it must reach, and the routes that need it."""

import pytest
import torch
from harness import ROUTES, TORCH, check, fixed_operators, model_of, nodes, op_counts, require, tensors

TORCHSCRIPT = ROUTES[:2]
SHAPES = (3, 5), (4, 11)
TIES = "y = x.round().masked_fill(x > 4, math.nan).masked_fill(x < -3, math.inf)\nreturn "
SQUARE = (
    "a = (x[:, None] + x[:, :, None].sin() * x[:, None].cos() * 3).sin() + torch.eye(x.size(1)).flip([0]) * 5\nreturn "
)
IMAGE = "y = x[:, None, :, None] * x[:, None, None, :].cos() * torch.tensor([1.0, -2.0])[:, None, None]\nreturn "

ROWS = {
    "cumprod": (
        "(x / 2).cumprod(1), (x.abs().long() + 1).cumprod(0), (x > -1).cumprod(-1), x.sum().cumprod(0)",
        ROUTES,
    ),
    "cummax": (TIES + "y.cummax(1), x.long().cummax(0), (x > 0).cummax(-1)", ROUTES),
    "cummin": (TIES + "y.cummin(-2), y.cummin(1)", ROUTES),
    "logcumsumexp": ("(x * 200).logcumsumexp(1), x.masked_fill(x < 1, -math.inf).logcumsumexp(0)", ROUTES),
    "sort": (
        TIES + "y.sort(stable=True, dim=1), y.sort(stable=True, dim=0, descending=True), (x > 0).sort(stable=True)",
        ROUTES,
    ),
    "argsort": (TIES + "y.argsort(stable=True, dim=1, descending=True)", TORCHSCRIPT),
    "msort": ("x.msort()", TORCHSCRIPT),
    "median": (TIES + "x.median(), x.median(0, True), y.median(1)[0], x.long().median()", ROUTES),
    "nanmedian": (TIES + "y.nanmedian(), y.nanmedian(1)[0], x.nanmedian(0)", ROUTES),
    "kthvalue": ("x.kthvalue(2), x.kthvalue(1, 0, True)", ROUTES),
    "quantile": (
        "q = torch.tensor([0.0, 0.125, 0.3, 0.375, 0.5, 1.0], dtype=x.dtype)\nreturn x.quantile(0.8), x.quantile(q, 0, True), "
        "x.quantile(q, keepdim=True), x.masked_fill(x > 4, math.nan).quantile(0.4, -1), "
        + ", ".join(f"x.quantile(q, 1, interpolation='{each}')" for each in ("lower", "higher", "nearest", "midpoint")),
        TORCHSCRIPT,
    ),
    "nanquantile": ("x.masked_fill(x > 2, math.nan).nanquantile(0.7, 0)", TORCHSCRIPT),
    "searchsorted": (
        "y = x.round()\nedges, order = y.sort(1)\nreturn torch.searchsorted(edges, y), torch.searchsorted(edges[0], y, right=True),"
        "torch.searchsorted(y, x, side='right', sorter=order, out_int32=True), torch.searchsorted(edges[0], 1.0)",
        ROUTES,
    ),
    "bucketize": (
        "e = x[0].round().sort()[0]\nreturn torch.bucketize(x.round(), e), torch.bucketize(x.long(), e, right=True)",
        ROUTES,
    ),
    "linalg_inv": (
        SQUARE + "torch.linalg.inv(a), torch.linalg.inv(a[0, :3, :3] + 9 * torch.eye(3)), a[0].inverse()",
        ROUTES,
    ),
    "linalg_inv_ex": (SQUARE + "torch.linalg.inv_ex(a), torch.linalg.inv_ex(a * 0)[1]", ROUTES),
    "linalg_solve": (
        SQUARE
        + "torch.linalg.solve(a, x[0]), torch.linalg.solve(a[0], a[:, :, :2]), torch.linalg.solve(a, a[0, :2][None], left=False)",
        ROUTES,
    ),
    "linalg_solve_ex": (SQUARE + "torch.linalg.solve_ex(a[:1], a)", ROUTES),
    "hamming_window": (
        "x * torch.hamming_window(x.size(1)), torch.hamming_window(7, False, 0.6, 0.4) + x[0, 0]",
        ROUTES,
    ),
    "linalg_slogdet": (SQUARE + "torch.linalg.slogdet(a * 1e9), torch.linalg.slogdet(a * 0)", TORCHSCRIPT),
    "linalg_det": (SQUARE + "torch.linalg.det(a.double() / 5)", TORCHSCRIPT),
    "diag": ("x.diag(), x.diag(2), x.diag(-1), x[0].diag(), (x[0] / 0).diag(-2), (x[0] > 0).diag(1)", TORCHSCRIPT),
    "eye": (
        "x.masked_fill(torch.eye(x.size(0), x.size(1), dtype=torch.bool), 0), torch.eye(x.size(0), dtype=torch.uint8)",
        TORCHSCRIPT,
    ),
    "diag_embed": ("x.diag_embed(), x.diag_embed(1, 2, 0), x.diagflat(-1), x.trace(), x.int().trace()", TORCHSCRIPT),
    "col2im": (
        IMAGE
        + "F.fold(F.unfold(y, [2, 3], 2, 1, 2), y.shape[2:], [2, 3], 2, 1, 2), F.fold(F.unfold(y, 2)[0], y.shape[2:], 2)",
        TORCHSCRIPT,
    ),
    "bitwise_xor": (
        "m = x > 0\nv = m[0]\nm &= x < 2\nm |= x < -1\nv ^= x[1] > 1\nm[1:] &= x[:-1] > 0\nreturn m, m ^ m.flip([0])",
        (),
    ),
    "log": ("n = x.abs().long() + 1\nreturn n.log(), n.sqrt(), n.sin(), (x > 0).exp(), n.sigmoid()", TORCHSCRIPT),
    "l1_loss": (
        "F.l1_loss(x, x.sin()), F.l1_loss(x, -x, reduction='none'), F.l1_loss(x, -x, reduction='sum')",
        TORCHSCRIPT,
    ),
    "pad_sequence": (
        "pad = torch.nn.utils.rnn.pad_sequence\nreturn pad([x[0], x[:, 0]], True, 2.0), pad([x[1:], x, x[:1]])",
        ROUTES[:1],
    ),
}
# TorchScript has no functions as values and no `&=` in place, and torch.export fixes some sizes.
RESPELT = {
    ("pad_sequence", "script"): "torch.nn.utils.rnn.pad_sequence([x[0], x[:, 0]], True, 2.0)",
    ("bitwise_xor", "script"): "m = x > 0\nm &= x < 2\nm ^= x > 1\nreturn m, m ^ m.flip([0])",
    (
        "hamming_window",
        "dynamo",
    ): "x[:, :1] * torch.hamming_window(6), torch.hamming_window(7, False, 0.6, 0.4) + x[0, 0]",
    ("col2im", "dynamo"): IMAGE + "F.fold(F.unfold(y, 2), y.shape[2:], 2)",
}
FLOAT64 = ["cumprod", "cummax", "sort", "median", "quantile", "searchsorted", "linalg_inv", "diag", "col2im"]


@pytest.mark.parametrize("name", ROWS)
def test_matches_eager(name, route):
    source, needed = ROWS[name]
    source = RESPELT.get((name, route), source)
    assert name in fixed_operators(source, tensors(*SHAPES), route, tolerance=2e-4) or route not in needed


@pytest.mark.smoke
@pytest.mark.parametrize("name", ROWS)
def test_matches_eager_on_static_sizes_at_opset_11(name):
    check(ROWS[name][0], tensors(SHAPES[1], SHAPES[1]), "trace", opset=11, tolerance=2e-4)


@pytest.mark.parametrize("name", FLOAT64)
def test_matches_eager_in_float64(name):
    check(ROWS[name][0], tensors(*SHAPES, dtype=torch.double), "trace")


@pytest.mark.parametrize("source", ["x.cumprod(1)", "x.cummax(1)", "torch.searchsorted(x.sort()[0], x)"])
def test_a_long_axis_needs_no_table_of_n_by_n(source):
    """Such a table would take 160 GB here."""
    proto = check(source, tensors((1, 5), (1, 200_000), mean=1.0, std=1e-3), "trace")
    assert op_counts(proto)["Loop"] == 1 and len(nodes(proto)) < 80


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("axes", [2, 3])
def test_affine_grid_follows_the_size(axes, align_corners, route):
    model = model_of(f"F.affine_grid(theta, x.size(), {align_corners})", "x, theta")
    inputs = [
        (torch.ones(size[: axes + 2]), torch.randn(size[0], axes, axes + 1))
        for size in ((2, 2, 3, 4, 5), (3, 2, 1, 6, 2))
    ]
    assert "affine_grid_generator" in fixed_operators(model, inputs, route, opset=18 if route == "dynamo" else 16)


@pytest.mark.parametrize("target", ["portable", "tensorrt"])
def test_deformable_convolution(target, route):
    ops = pytest.importorskip("torchvision.ops")
    model = model_of(
        "s = self.steer(x) * 3\nreturn self.conv(x, s[:, :24], s[:, 24:].sigmoid()), self.conv(x, s[:, :12])",
        steer=torch.nn.Conv2d(4, 36, (3, 2), (2, 1), (1, 2), (1, 2)),
        conv=ops.DeformConv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2),
    )
    assert "deform_conv2d" in fixed_operators(
        model, tensors((2, 4, 5, 6), (3, 4, 8, 7)), route, target=target, opset=18
    )


@pytest.mark.skipif(TORCH < (2, 9), reason="older versions fix the sizes of a Fourier transform")
@pytest.mark.parametrize(
    "source",
    [
        "torch.fft.irfft2(torch.fft.rfft2(x, norm='ortho'), s=x.shape[-2:], norm='ortho')",
        "torch.fft.irfft(torch.fft.rfft(x, dim=0), x.size(0), 0, 'forward') / 9",
        "torch.fft.irfftn(torch.complex(x, x.cos()), dim=(2, 1))",
        "torch.istft(torch.complex(x[:, :3], x[:, 1:4]), 4, 2, window=torch.ones(4))",
        "torch.istft(x[0, :3].cos() * torch.exp(1j * x[1, :3]), 4, 2, window=torch.hamming_window(4))",
        "torch.istft(torch.complex(x, -x)[:, :3], 4, 2, window=torch.hann_window(4), length=x.size(2))",
        "torch.fft.irfft(torch.complex(x, x.cos())[0], n=30)",
        "torch.istft(torch.stft(x.flatten(1), 8, 2, 6, torch.ones(6), return_complex=True), 8, 2, 6, torch.ones(6))",
    ],
)
def test_fourier_transforms_on_dynamic_sizes(source):
    assert "_fft_c2r" in fixed_operators(source, tensors((2, 4, 6), (3, 7, 9), (4, 6, 8)), "dynamo", tolerance=5e-4)


@pytest.mark.parametrize(
    "source",
    [
        "F.lp_pool1d(x, 2.0, x.size(2) // 2), F.lp_pool2d(x.abs(), 3.0, [2, x.size(2) // 3], 1)",
        "F.max_pool1d(x, 2), F.max_pool1d(x, 3, 2, 1, ceil_mode=True)",
        "x[0, 0, 0] + torch.linspace(0.5, x.size(2) - 0.5, (x.size(2) - 1) // 2 + 1)",
        "F.one_hot(x.argmax(2), x.size(2))",
        "torch.as_tensor([(x.size(2) // 2, 3), (x.size(0), x.size(2))]) + x[0, 0, 0].long()",
        "F.interpolate(x, scale_factor=13 / x.size(2), mode='linear', recompute_scale_factor=True)",
    ],
)
@pytest.mark.skipif(TORCH < (2, 10), reason="older versions take none of these sizes")
def test_sizes_stay_dynamic_inside_functional_calls(source, exporter_route):
    check(source, tensors((2, 4, 6), (3, 4, 10)), exporter_route)


def test_a_script_recomputes_its_scale_factor():
    require("script")
    source = "F.interpolate(x, scale_factor=1.3, mode='linear', recompute_scale_factor=True)"
    assert "__interpolate" in fixed_operators(source, tensors((2, 4, 6), (3, 4, 11)), "script")

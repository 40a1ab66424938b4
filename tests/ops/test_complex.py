"""Complex numbers, which a trace holds as two real tensors, and dynamo where it has to."""

import pytest
import torch
from harness import (
    TORCH,
    assert_close,
    check,
    export,
    export_as_is,
    model_of,
    needs_a_recent_torch,
    op_counts,
    runner,
    tensors,
)

import symbolics

pytestmark = pytest.mark.skipif(TORCH < (2, 6), reason="formulas need torch 2.6")

SIGNALS = (2, 6, 8), (3, 9, 8)


def with_z(expression):
    source = f"z = torch.complex(x, x.cos())\nreturn torch.view_as_real(({expression}).resolve_conj())"
    model = model_of(source)
    model.register_buffer("table", torch.polar(torch.ones(12, 8), torch.randn(12, 8)))
    return model


@pytest.mark.parametrize(
    "expression",
    [
        "torch.polar(x.abs(), x) * z",
        "z * self.table[: x.size(1)]",
        "self.table[None].repeat(x.size(0), 1, 1)",
        "self.table[torch.arange(x.size(1)) // 2]",
        "self.table.index_select(0, torch.arange(x.size(1)))",
        "z.flip(1)",
        "torch.fft.fftshift(z, 2)",
        "z.sum(1)",
        "torch.view_as_complex(x.unflatten(-1, (-1, 2))) * 2",
    ],
)
def test_on_both_exporters(expression, exporter_route):
    check(with_z(expression), tensors(*SIGNALS), exporter_route)


@pytest.mark.parametrize(
    "expression",
    [
        "(z + 1j) * (2 - z) / (z.conj() + 3)",
        "x - z + torch.arange(8)",
        "1 / z",
        "torch.as_tensor(x, dtype=torch.complex64) * (x - 1).angle()",
        "F.linear(z, self.table, self.table[:, 0])",
        "F.conv1d(z.transpose(1, 2), self.table.view(4, 8, 3), self.table[:4, 0], padding=1)",
        "torch.exp(1j * x)",
        "z.abs() * torch.exp(1j * z.angle())",
        "z**2 + z.sqrt() + z.log()",
        "z @ self.table.T",
        "torch.einsum('bti,oi->bto', z, self.table)",
        "torch.cat([z, x], 1).transpose(0, 1).reshape(-1, z.shape[-1])",
        "torch.where(x > 0, z, 0)",
        "x.to(torch.complex64) + z.real * z.imag",
        "z.chunk(2, -1)[1].mul_(1j)",
        "F.pad(z, [1, 2])",
        "z.masked_fill(x > 0, 2j) + z.sgn() + (z * 40).tanh()",
        "z.scatter_add(2, x.argsort(-1), z) / torch.linalg.norm(z, dim=1, keepdim=True)",
        "z @ z.mH",
    ],
)
def test_arithmetic(expression, exporter_route):
    check(with_z(expression), tensors(*SIGNALS), exporter_route, tolerance=1e-3)


@pytest.mark.parametrize(
    "expression",
    [
        "torch.fft.fft(z, dim=1)",
        "torch.fft.ifft(x, n=5, norm='ortho')",
        "torch.fft.rfft(x, n=12, dim=1, norm='forward')",
        "torch.fft.rfft2(x)",
        "torch.fft.fftn(z)",
        "torch.fft.irfft(z, dim=1) + 0j",
        "torch.fft.irfft2(z, s=x.shape[1:], norm='ortho') + 0j",
        "torch.stft(x.flatten(1), 16, 4, 12, torch.hann_window(12), return_complex=True)",
        "torch.stft(x.flatten(), 8, window=torch.ones(8), center=False, normalized=True, return_complex=True)",
    ],
)
def test_transforms_in_a_trace(expression):
    check(with_z(expression), tensors(*SIGNALS), "trace", tolerance=1e-3, opset=17)


@pytest.mark.parametrize("opset", [18, 20])
@pytest.mark.parametrize(
    "spectrum",
    [
        "torch.fft.rfft(x, dim=1)",
        "torch.fft.fft(x, n=10, dim=0, norm='ortho')",
        "torch.fft.ifft(x, dim=1)",
        "torch.fft.rfft(x.double(), dim=1).conj()",
        "torch.fft.rfft2(x)",
        "torch.fft.fftn(x)",
        "torch.stft(x.flatten(1), 12, 3, window=torch.hann_window(12), center=False, return_complex=True)",
    ],
)
def test_the_phase_of_a_real_bin_keeps_its_sign(spectrum, opset, exporter_route):
    inputs = tensors((2, 6, 12), (3, 9, 12), (4, 10, 12), mean=-1.0)  # so that the first bin's phase is pi
    check(f"{spectrum}.angle()", inputs, exporter_route, tolerance=1e-3, opset=opset)


@pytest.mark.parametrize("signal", ["x.flatten(1)", "x.flatten()"])
@pytest.mark.parametrize("options", ["window=torch.hann_window(8)", "win_length=6, center=False, onesided=False"])
def test_a_traced_stft_with_a_real_result_is_valid(signal, options):
    source = f"torch.stft({signal}, 8, 2, {options}, return_complex=False)"
    proto = check(source, tensors((2, 6, 12), (3, 9, 12)), "trace", tolerance=1e-3)
    assert op_counts(proto)["STFT"] == 1


@pytest.mark.parametrize(
    "source",
    [
        "torch.fft.fft(x * 1j, {n}, 0, 'ortho').real",
        "torch.fft.rfft(x, n={n}, dim=0).imag",
        "torch.fft.irfft(x * (1 + 1j), 2 * {n} - 2, 0)",
        "torch.fft.ifftn(x, s=({n}, 6)).real",
        "torch.fft.hfft2(x.t() * (1 + 1j), s=(-1, 2 * {n} - 2))",
    ],
)
@pytest.mark.parametrize("length", ["5", "8", "(x.size(0) // 2 * 2)"])
@pytest.mark.slow_with(length={"8", "(x.size(0) // 2 * 2)"})
@needs_a_recent_torch
def test_dynamo_pads_a_signal_that_is_shorter_than_the_examples(source, length):
    check(source.format(n=length), tensors((8, 4), (3, 4), (5, 4), (13, 4)), "dynamo", tolerance=1e-3)


def test_a_spectrum_without_a_phase_keeps_pytorchs_graph():
    model, inputs = model_of("torch.fft.rfft(x, dim=1).abs()"), tensors(*SIGNALS)
    assert op_counts(check(model, inputs, "dynamo", tolerance=1e-3)) == op_counts(export_as_is(model, inputs, "dynamo"))


def test_the_angle_on_the_axes(exporter_route):
    source = "torch.complex(x.round(), x.flip(1).round().abs()).angle()"
    check(source, tensors(*SIGNALS, mean=0.0, std=1.0), exporter_route)


def test_a_spectral_layer_fills_a_tensor_of_zeros(exporter_route):
    source = """
        spectrum = torch.fft.rfft(x, dim=1)
        kept = torch.zeros(x.size(0), x.size(1) // 2 + 1, 8, dtype=torch.cfloat)
        kept[:, :3] = spectrum[:, :3] * self.weight
        kept *= 2
        return torch.fft.irfft(kept, n=x.size(1), dim=1)
    """
    model = model_of(source, weight=torch.nn.Parameter(torch.randn(3, 8, dtype=torch.cfloat)))
    opset = 17 if exporter_route == "trace" else 18  # the lowest that each has a Fourier transform at
    check(model, tensors(*SIGNALS), exporter_route, tolerance=1e-3, opset=opset)


def test_complex_zeros_of_a_dynamic_size():
    source = "torch.fft.irfft(torch.zeros(*x.shape[:2], 5, dtype=torch.cfloat) + torch.fft.rfft(x))"
    check(source, tensors(*SIGNALS), "dynamo", tolerance=1e-3)


@pytest.mark.parametrize("write", ["z[z.abs() < 3] = 0", "z[:, 0] = 1j", "z[:, 1:] *= 2"])
def test_a_write_to_a_spectrum(write, exporter_route):
    source = f"z = torch.fft.rfft(x)\nview = z[:1]\n{write}\nreturn torch.fft.irfft(z), view.real"
    check(source, tensors(*SIGNALS), exporter_route, tolerance=1e-3, opset=18)


@pytest.mark.parametrize("write", ["z.real = x", "torch.view_as_real(z).mul_(2)", "z.swapdims(0, 1)[0] = 1"])
def test_dynamo_does_not_lose_a_write_that_the_parts_would_miss(write):
    model = model_of(f"z = torch.complex(x, x).masked_fill(x > 0, 0) + 1\n{write}\nreturn z.abs()")
    with pytest.raises(torch.onnx.OnnxExporterError):
        export(model, tensors(*SIGNALS), "dynamo")


def test_a_complex_result_has_an_axis_for_its_parts(exporter_route):
    model, inputs = model_of("torch.polar(x.abs(), x)"), tensors(*SIGNALS)
    run = runner(export(model, inputs, exporter_route))
    assert_close(run(*inputs[1]), [torch.view_as_real(model(*inputs[1]))])


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("torch.complex(x, x).asin().real", r"asin in Model\d+\.py:3"),
        ("z = torch.complex(x, x)\ntorch.view_as_real(z).mul_(2)\nreturn z.real", "Write to a clone"),
        ("torch.fft.ihfft(x).real", "cannot split"),
    ],
)
def test_what_a_trace_cannot_hold_is_refused(source, words):
    with pytest.raises(symbolics.UnsupportedError, match=words):
        export(model_of(source), tensors(*SIGNALS), "trace")


def test_a_complex_input_of_a_trace_is_refused():
    with pytest.raises(symbolics.UnsupportedError, match="is an input"):
        export(model_of("(x * 2).real"), [(torch.randn(2, dtype=torch.cfloat),)], "trace")

"""What only a model on a GPU meets, and the CUDA provider. These skip where there is no GPU.

`pytest --device cuda` exports the other tests' models from the GPU too.
"""

import numpy as np
import onnxruntime
import pytest
import torch
from branching import guarded, levels, model_with
from distribution_checks import assert_fits
from harness import (
    TORCH,
    assert_close,
    check,
    eager,
    export,
    export_as_is,
    fixed_operators,
    model_of,
    runner,
    scrambled,
    tensors,
)
from scipy import stats
from torch import nn

import symbolics

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

NORMS = "self.group(x), F.instance_norm(x), F.layer_norm(x, x.shape[1:]), self.batch(x)"


@pytest.fixture(params=["CPUExecutionProvider", "CUDAExecutionProvider"])
def provider(request):
    if request.param not in onnxruntime.get_available_providers():
        pytest.skip(f"needs onnxruntime-gpu for the {request.param}")
    return request.param


def on_gpu(inputs):
    return [tuple(tensor.cuda() for tensor in args) for args in inputs]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
def test_norms_of_a_cuda_model(dtype, route, provider):
    model = scrambled(model_of(NORMS, group=nn.GroupNorm(2, 4), batch=nn.BatchNorm2d(4, affine=False))).to(
        "cuda", dtype
    )
    inputs = on_gpu(tensors((2, 4, 5, 6), (3, 4, 40, 64), dtype=dtype, std=400))
    assert_close(runner(export(model, inputs, route), provider)(*inputs[1]), eager(model, inputs[1]))


@pytest.mark.parametrize(
    "source",
    ["torch.cuda.FloatTensor(x.size()).normal_()", "torch.randn(x.shape, dtype=x.dtype, device=x.device).float()"],
)
def test_draws_of_a_cuda_model(source, exporter_route, provider):
    inputs = on_gpu(tensors((3, 4), (400, 300), dtype=torch.half))
    run = runner(export(model_of(source).cuda(), inputs, exporter_route), provider)
    assert_fits(run(*inputs[1])[0], stats.norm())


@pytest.mark.parametrize(
    "source",
    [
        "x = self.a(x) if x.mean() > 0 else self.b(x) / x.abs().max().item()",
        "assert x.isfinite().all()\nx = x[:3] * len(x) if x.size(0) > 2 else self.a(x) * int(self.kept[0])",
        "e = torch.randn_like(x) * 0\nif x.mean() + e.sum() > 0:\n    self.kept.mul_(1)\n    x = x + e.exp()",
    ],
    ids=["values", "sizes", "draws"],
)
def test_branches_of_a_cuda_model(source, exporter_route, provider):
    if "assert" in source and exporter_route == "dynamo" and TORCH < (2, 13):
        pytest.skip("torch.export fails on this check, on the CPU too")
    model, inputs = model_with(source).cuda(), on_gpu(levels(1, -1, 2))
    run = runner(export(model, inputs, exporter_route), provider)
    for args in inputs:
        assert_close(run(*args), eager(model, args))


def test_other_sides_leave_the_cuda_generator_alone(exporter_route):
    def next_number(exporter, test):
        torch.manual_seed(0)
        model = model_with(f"x = x + torch.rand_like(x)\nif {test}:\n    x = x + torch.rand_like(x)").cuda()
        exporter(model, on_gpu(levels(1)), exporter_route)
        return torch.rand(1, device="cuda").item()

    assert next_number(export, "x.mean() < 0") == next_number(export_as_is, "False")


def test_a_guard_in_a_cuda_model(exporter_route, provider):
    inputs = on_gpu(levels(1, -1))
    with pytest.warns(symbolics.ExportWarning):
        proto = export(model_with("if x.mean() < 0:\n    return x, x").cuda(), inputs, exporter_route)
    with pytest.raises(Exception, match="symbolics guard"):
        runner(proto, provider)(*inputs[1])


SHAPES = (3, 5, 8), (2, 7, 8)
LAYERS = {
    "linear": lambda: nn.Linear(8, 8),
    "gru_cell": lambda: nn.GRUCell(8, 8),
    "lstm_cell": lambda: nn.LSTMCell(8, 4, bias=False),
    "lstm": lambda: nn.LSTM(8, 4, 2, batch_first=True, bidirectional=True),
    "gru": lambda: nn.GRU(8, 4, batch_first=True),
    "rnn": lambda: nn.RNN(8, 4, batch_first=True),
    "rms_norm": lambda: nn.RMSNorm(8),
}
PACKED = """
    rnn = torch.nn.utils.rnn
    lengths = (x[:, :, 0] > 0).sum(1).clamp(min=1)
    packed = rnn.pack_padded_sequence(x, lengths.cpu(), batch_first=True, enforce_sorted=False)
    return rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True, padding_value=3.0)
"""


def gpu_model(source, dtype=torch.float32):
    layers = {name: make() for name, make in LAYERS.items() if f"self.{name}" in source}
    return scrambled(model_of(source, **layers)).to("cuda", dtype)


@pytest.fixture(autouse=True)
def full_precision(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize(
    ("operator", "source"),
    [
        ("gru_cell", "self.gru_cell(x[:, 0], x[:, 1]), self.gru_cell(x[0, 0])"),
        ("lstm_cell", "self.lstm_cell(x[:, 0], self.lstm_cell(x[:, 1]))"),
        ("mm", "torch.mm(x[0].half(), x[1].half().T, out_dtype=torch.float32)"),
        ("bmm", "torch.bmm(x.bfloat16(), x.bfloat16().mT, out_dtype=torch.float32)"),
        ("addmm", "torch.addmm(x[0] @ x[0].T, x[0].half(), x[1].half().T, torch.float32, beta=2)"),
        ("baddbmm", "torch.baddbmm(x @ x.mT, x.half(), x.half().mT, torch.float32, alpha=2)"),
    ],
)
def test_a_kernel_that_only_a_gpu_has(operator, source, exporter_route):
    assert operator in fixed_operators(gpu_model(source), on_gpu(tensors(*SHAPES)), exporter_route, opset=18)


@pytest.mark.parametrize(
    "source",
    [
        "self.rms_norm(x), F.rms_norm(x.half() / 4096, x.shape[1:])",
        "self.rnn(x)",
        "x.argmax(2).int().histc(8, 0, 7), x.argmax(2).histc(3)",
        PACKED,
        "F.grid_sample(x[:, None], x.unflatten(2, (4, 2)).sin(), align_corners=True)",
        "x.clamp(max=x.size(0)), x.repeat_interleave(x.size(1), 0), x.view(x.size(0), -1)",
        "x + self.linear.weight[torch.tensor([0, 2])].sum(0)",
        "y = x.cpu()\ny += 1\nz = y.cuda()\nz[:, 0] = 0\nreturn x * 1, y, z",
        "y = x.clone()\ny[:, 1] = torch.arange(8.0)\nreturn y",
        "torch.cuda.LongTensor([x.size(0), 2]), torch.cuda.FloatTensor(len(x), 2).fill_(1)",
        "y = x + torch.ones(8).pin_memory().cuda(non_blocking=True)\ny.record_stream(torch.cuda.Stream())\nreturn y",
    ],
)
def test_everyday_code_for_a_gpu(source, exporter_route):
    check(gpu_model(source), on_gpu(tensors(*SHAPES)), exporter_route, opset=18)


@pytest.mark.parametrize(
    "source",
    [
        "self.linear(x).sum(1), self.linear(x).softmax(1)",
        "(x.half() * 999).square()",
        "y = self.linear(x)\nreturn F.interpolate(y, scale_factor=2), F.interpolate(y[None], (3, 4), mode='bilinear')",
        "self.gru_cell(x[:, 0], x[:, 1].tanh()), self.lstm_cell(x[:, 0])",
        "y = self.linear(x)[:, None]\nreturn F.scaled_dot_product_attention(y, y / 64, y, is_causal=True)",
    ],
)
def test_an_export_under_autocast(source, exporter_route):
    with torch.autocast("cuda"):
        check(gpu_model(source), on_gpu(tensors(*SHAPES, std=0.5)), exporter_route, tolerance=1e-2, opset=18)


@pytest.mark.parametrize("layer", ["lstm", "gru", "rnn"])
def test_a_traced_recurrent_layer_under_autocast(layer):
    model = gpu_model(f"self.{layer}(self.linear(x)), self.{layer}(x)")
    with torch.autocast("cuda"):
        check(model, on_gpu(tensors(*SHAPES, std=0.5)), "trace", tolerance=1e-2)


def test_a_traced_gradient_stays_in_the_graph():
    source = """
        with torch.enable_grad():
            w = x[0, 0].detach().requires_grad_()
            return x + torch.autograd.grad((w * w).sum(), w)[0]
    """
    check(source, on_gpu(tensors(*SHAPES)), "trace")


def test_a_trace_with_the_gpu_as_the_default_device():
    inputs = on_gpu(tensors(*SHAPES))
    with torch.device("cuda"):
        proto = export(
            model_of("x.index_fill(1, torch.tensor([0]), 2) + torch.arange(x.size(1))[:, None]"), inputs, "trace"
        )
    x = inputs[1][0].cpu()
    assert_close(runner(proto)(x), [x.index_fill(1, torch.tensor([0]), 2) + torch.arange(7)[:, None]])


@pytest.mark.parametrize(
    "call",
    [
        "x[places]",
        "F.embedding(places, x)",
        "x.index_put([places], x)",
        "x.scatter(0, places[:, None], x)",
        "x * F.one_hot(places, 4)",
        "x * F.cross_entropy(x, places)",
        "x * F.binary_cross_entropy(x + 99, x * 0)",
        "x * torch.multinomial(x - 99, 1)",
    ],
)
def test_a_side_that_the_example_breaks_leaves_the_gpu_alive(call):
    model = model_with(f"places = x[:, 0].long() + 99\nif places.max() < 2:\n    x = {call}").cuda()
    inputs = on_gpu(levels(1, 2))
    proto, _ = guarded(model, inputs, "trace", opset=18)
    assert_close(runner(proto)(*inputs[1]), eager(model, inputs[1]))


def test_verify_at_a_size_that_the_model_rejects_leaves_the_gpu_alive():
    model = model_of("x + self.table(torch.arange(x.size(1), device=x.device))", table=nn.Embedding(5, 8)).cuda()
    inputs = on_gpu(tensors((2, 5, 8), (3, 4, 8)))
    assert symbolics.verify(model, export(model, inputs, "trace"), inputs[0], resize=True)
    assert model(*inputs[1]).isfinite().all()


def test_a_triton_kernel_is_refused_until_it_has_a_formula():
    kernels = pytest.importorskip("triton_kernel")
    model, inputs = model_of("self.double_it(x) + x", double_it=kernels.Double.apply), on_gpu(tensors(*SHAPES))
    model(*inputs[0])
    with pytest.raises(symbolics.UnsupportedError, match="kernel of its own"):
        export(model, inputs, "trace")
    symbolics.register(kernels.Double)(lambda x: x * 2)
    try:
        check(model, inputs, "trace")
    finally:
        symbolics.unregister(kernels.Double)


DRAWS = [
    "x + torch.randn_like(x), torch.rand(x.shape, device=x.device), torch.randn(x.shape).cuda()",
    "F.dropout(x, 0.3, training=True), F.dropout2d(x[:, :, None], 0.3, training=True)",
    "torch.multinomial(x[0].softmax(1), 2), torch.randperm(x.size(1), device=x.device), torch.randint_like(x, 9)",
    "torch.bernoulli(x.sigmoid()), x.clone().exponential_(), F.gumbel_softmax(x), torch.normal(2.0, x.abs())",
]


@pytest.mark.parametrize("source", DRAWS)
def test_replay_on_the_gpu_gives_the_files_noise(source, exporter_route):
    model, inputs = model_of(source), on_gpu(tensors(*SHAPES))
    run = runner(export(model, inputs, exporter_route, opset=18, noise="seed"))
    with symbolics.replay(7):
        replayed = eager(model, inputs[1])
    assert_close(run(*inputs[1], noise_seed=np.int64(7)), replayed)


@pytest.mark.parametrize("source", ["self.linear(x).softmax(1)", *DRAWS])
def test_verify_takes_a_model_on_the_gpu(source, exporter_route):
    model, inputs = gpu_model(source), on_gpu(tensors(*SHAPES))
    proto = export(model, inputs, exporter_route, opset=18)
    state = torch.cuda.get_rng_state()
    assert symbolics.verify(model, proto, inputs, resize=True)
    assert torch.equal(torch.cuda.get_rng_state(), state)


def test_verify_finds_a_wrong_file_of_a_model_on_the_gpu(exporter_route):
    model, inputs = gpu_model("self.linear(x).relu()"), on_gpu(tensors(*SHAPES))
    proto = export(model, inputs, exporter_route)
    model.linear.bias.data += 1
    assert not symbolics.verify(model, proto, inputs)


def test_the_gradient_of_the_fused_norm():
    source = """
        with torch.enable_grad():
            y = x.detach().requires_grad_()
            return torch.autograd.grad(self.rms_norm(y).sin().sum(), y)[0]
    """
    check(gpu_model(source), on_gpu(tensors(*SHAPES)), "dynamo")

"""Ways of writing that research code has: experts, gradients, checkpoints, `.data`, and sizes kept in tensors."""

import copy

import onnx
import pytest
import torch
from harness import (
    TORCH,
    assert_close,
    available,
    check,
    eager,
    export,
    export_warnings,
    fixed_operators,
    model_of,
    needs_a_recent_torch,
    no_export_warning,
    runner,
    tensors,
)
from torch import nn
from torch.utils.checkpoint import checkpoint

pytestmark = pytest.mark.skipif(TORCH < (2, 6), reason="formulas need torch 2.6")

ROWS = (2, 4), (5, 4)


@pytest.mark.skipif(TORCH < (2, 13), reason="no grouped product on the CPU")
@pytest.mark.parametrize(
    ("source", "opset"),
    [
        ("torch._grouped_mm(x, self.weight, ends)", 12),
        ("torch._grouped_mm(x, self.weight, ends)", 18),
        ("torch._grouped_mm(self.weight, x.t(), ends).t()", 18),
        ("torch._grouped_mm(x.t(), x.cos(), ends)", 18),
    ],
)
def test_a_grouped_product(source, opset):
    model = model_of(source, "x, ends", weight=nn.Parameter(torch.randn(3, 8, 8)))
    ends = [torch.tensor(each, dtype=torch.int32) for each in ([4, 4, 8], [0, 12, 16])]
    inputs = [(torch.randn(own[-1], 8), own) for own in ends]
    assert "_grouped_mm" in fixed_operators(model, inputs, "trace", opset=opset)


@pytest.mark.parametrize("shapes", [[(2, 5), (3, 7)], [(2, 1, 5), (3, 1, 7)]])
def test_the_inverse_of_unique_has_the_inputs_shape(shapes):
    inputs = [(torch.randint(5, shape),) for shape in shapes]
    assert "_unique2" in fixed_operators("x.unique(return_inverse=True, return_counts=True)", inputs, "trace")


@pytest.mark.parametrize(
    "index",
    ["torch.arange(x.size(1) - 1, -1, -1)", "torch.arange(x.size(1) - 1, -1, -2)", "torch.arange(-2, x.size(0))"],
)
def test_an_index_that_falls_or_starts_below_zero(index, route):
    check(f"x[:, {index}]", tensors((2, 4), (3, 7)), route)


def test_one_tensor_clamped_twice(exporter_route):
    check("x.clamp(0, 1) + x.clamp(-1, 2) + x.clamp(-2, 3)", tensors(*ROWS), exporter_route)


@pytest.mark.parametrize(
    "layers",
    [
        lambda: [nn.Linear(4, 8), nn.GELU(), nn.LayerNorm(8), nn.Softmax(-1)],
        lambda: [nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 3, 2), nn.BatchNorm1d(3), nn.SiLU(), nn.MaxPool1d(2)],
    ],
)
def test_a_bfloat16_model_loads_and_keeps_its_weights_narrow(layers, exporter_route):
    model = model_of("self.layers(x.bfloat16()).float()", layers=nn.Sequential(*layers()).bfloat16())
    proto = check(model, tensors(*ROWS), exporter_route, tolerance=3e-2)
    assert onnx.TensorProto.BFLOAT16 in {each.data_type for each in proto.graph.initializer}


@pytest.mark.parametrize(
    "source",
    [
        "x @ self.layer.weight.data + self.layer.bias.data",
        "self.layer.weight.data.mul_(torch.ones(4, 4).tril())\nreturn self.layer(x)",
        "self.layer.weight.data *= torch.ones(4, 4).tril()\nreturn self.layer(x)",
        "(x * 2).data + x.data.max()",
        "self.layer(x) if x.data_ptr() == x.view(-1).data_ptr() != (x + 1).data_ptr() else x",
        "self.layer(x) if self.layer.weight.data_ptr() % 16 == 0 else x",
        "x * math.sqrt(x.size(0)) + math.ceil(x.size(0) / 2)",
        "x * math.log2(len(x)) + round(x.size(0) / 2)",
    ],
)
@needs_a_recent_torch
def test_data_addresses_and_arithmetic_on_sizes(source, exporter_route):
    check(model_of(source, layer=nn.Linear(4, 4)), tensors(*ROWS), exporter_route)


@pytest.mark.parametrize(
    "source",
    [
        "h, w = torch.as_tensor(x.shape[1:])\nreturn x.flatten().reshape(-1, w, h)",
        "sizes = torch.tensor([[x.size(1), x.size(2)]])\nreturn x.flatten().reshape(-1, sizes.prod(1)[0])",
    ],
)
@needs_a_recent_torch
def test_sizes_that_pass_through_a_tensor(source, exporter_route):
    check(source, tensors((2, 3, 4), (3, 5, 6)), exporter_route)


@needs_a_recent_torch
def test_a_tensor_of_sizes_in_inference_mode():
    source = "x * torch.tensor([x.size(0), 2]).sum() if x.sum() > 0 else -x"
    with torch.inference_mode():
        check(source, tensors(*ROWS), "dynamo")


class OwnCheckpoint(torch.autograd.Function):
    @staticmethod
    def forward(ctx, function, x):
        with torch.no_grad():
            return function(x)


@pytest.mark.parametrize(
    "call",
    [
        lambda block, x: checkpoint(block, x, use_reentrant=True),
        lambda block, x: checkpoint(lambda y: checkpoint(block, y, use_reentrant=True) * y, x, use_reentrant=True),
        OwnCheckpoint.apply,
    ],
)
@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_a_function_that_uses_weights_beside_its_arguments(call, exporter_route):
    model = model_of("x + self.call(self.block, x)", call=call, block=nn.Sequential(nn.LayerNorm(4), nn.Linear(4, 4)))
    check(model, tensors(*ROWS), exporter_route)


def test_an_fx_module(exporter_route):
    model = torch.fx.symbolic_trace(model_of("self.layer(x).view(x.size(0), 2, -1)", layer=nn.Linear(4, 4)))
    check(model.eval(), tensors(*ROWS), exporter_route)


GRADIENT = """
    with torch.enable_grad():
        x = x.detach().requires_grad_()
        first = torch.autograd.grad(self.net(x).square().sum(), x, create_graph=True)[0]
        return {}
"""


class Straight(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.sign()

    @staticmethod
    def backward(ctx, gradient):
        return gradient * 3


def smooth_net():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))


@pytest.mark.skipif(TORCH < (2, 13), reason="not tested on older versions")
@pytest.mark.parametrize(
    ("source", "net"),
    [
        (GRADIENT.format("first"), lambda: nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.SiLU(), nn.Softmax(1))),
        (
            GRADIENT.format("first"),
            lambda: nn.Sequential(nn.Unflatten(1, (1, 2, 2)), nn.Conv2d(1, 4, 3, 2, 1), nn.GELU()),
        ),
        (GRADIENT.format("first"), lambda: Straight.apply),
        (GRADIENT.format("torch.autograd.grad(first.sum(), x)[0]"), smooth_net),
        ("torch.func.grad(lambda y: self.net(y).square().sum())(x)", smooth_net),
        ("torch.func.vjp(self.net, x)[1](x[:, :2])[0]", smooth_net),
        ("torch.autograd.functional.vjp(self.net, x, x[:, :2])[1]", smooth_net),
        ("torch.func.jacrev(self.net)(x.sum(0))", smooth_net),
    ],
)
def test_a_gradient_inside_forward(source, net):
    model, inputs = model_of(source, net=net()), tensors(*ROWS)
    with no_export_warning():
        proto = export(model, inputs, "dynamo")
    for args in inputs:
        assert_close(runner(proto)(*args), eager(model, args))


@pytest.mark.parametrize(
    "source", ["1.0 - x.long()", "torch.rsub(x.int(), 2.5, alpha=2)", "x.size(0) * 0.5 - x.long()"]
)
def test_a_float_less_an_integer_mask(source):
    assert "rsub" in fixed_operators(source, tensors(*ROWS), "dynamo")


def test_a_traced_gradient_that_holds_a_size_gets_a_guard():
    source = """
        with torch.enable_grad():
            w = x[0].detach().requires_grad_()
            return torch.autograd.grad((w * w * x).mean(), w)[0]
    """
    model, inputs = model_of(source), tensors((3, 4), (1, 4))
    with export_warnings() as messages:
        run = runner(export(model, inputs, "trace"))
    assert len(messages) == 1 and "a gradient uses a size" in messages[0]
    assert_close(run(*inputs[0]), eager(model, inputs[0]))
    with pytest.raises(Exception, match="symbolics guard"):
        run(*inputs[1])


def test_a_traced_gradient_that_holds_no_size_needs_no_guard():
    source = """
        with torch.enable_grad():
            w = x[0].detach().requires_grad_()
            return x + torch.autograd.grad((w * w).sum(), w)[0]
    """
    check(source, tensors((3, 4), (5, 4)), "trace")


def test_a_weight_that_is_replaced_through_data_is_followed(exporter_route):
    source = "self.fused.weight.data = self.first.weight @ self.second.weight\nreturn self.fused(x)"
    layers = {name: nn.Linear(4, 4) for name in ("first", "second", "fused")}
    check(model_of(source, **layers), tensors(*ROWS), exporter_route)


def test_a_stored_tensor_as_a_result(exporter_route):
    model = model_of("x + 1, self.zero, self.ones", ones=torch.ones(2))
    model.register_buffer("zero", torch.tensor(0.0), persistent=False)
    check(model, tensors(*ROWS), exporter_route)


def test_one_row_of_state_serves_a_whole_batch():
    model = model_of("x + torch.mm(self.state * x.mean(), self.weight)", state=torch.randn(1, 4), weight=torch.eye(4))
    assert "addmm" in fixed_operators(model, tensors(*ROWS), "trace")


@pytest.mark.skipif(not available("script"), reason="this torch has no scripts")
def test_a_function_whose_forward_calls_a_script():
    @torch.jit.script
    def script(x):
        return x * x.exp().log1p().tanh()

    class Mish(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return script(x)

    check(model_of("self.mish(self.mish(x) + 1)", mish=Mish.apply), tensors(*ROWS), "trace")


@needs_a_recent_torch
def test_a_computed_size_of_one_is_broadcast():
    model = model_of("x + self.table[max(0, 1 - x.size(0)) :]", table=torch.randn(1, 4))
    check(model, tensors(*ROWS), "dynamo")


@needs_a_recent_torch
def test_an_example_of_one_chunk_serves_more():
    source = """
        chunks = F.pad(x, [0, 8 - x.size(1) % 8]).view(x.size(0), -1, 8)
        mixed = self.layer(chunks)[0].transpose(1, 2).contiguous()
        return mixed - mixed.mean((1, 2), keepdim=True)
    """
    check(model_of(source, layer=nn.LSTM(8, 4, batch_first=True)), tensors((2, 5), (3, 20)), "dynamo")


@pytest.mark.parametrize(
    "source",
    [
        "x.new().resize_(x.size(0), 4).fill_(1) + x",
        "y = x.new()\ny.resize_as_(x)\ny.zero_()\nreturn y + x",
        "y = x * 2\ny.resize_(x.size(0) * 2)\nreturn y + 1",
        "y = torch.empty(x.shape)\ntorch.mul(x, 2, out=y)\nreturn y + 1",
        "y = torch.empty(0)\ntorch.add(x, 2, out=y)\nreturn y + 1",
        "loss = torch.tensor(0.0)\nloss += x.sum()\nloss += x.max()\nreturn loss",
        "sums = torch.FloatTensor([1, 2])\nsums[0] += x.sum()\nsums *= 2\nreturn sums",
        "torch.arange(0.0, x.size(0))[:, None] + x",
        "torch.tensor(1.0, requires_grad=True) + x",
        "self.deepcopy(x.detach()) + 1",
        "pairs = x @ x.t()\npairs.fill_diagonal_(-1)\nreturn pairs",
        "F.cross_entropy(x, x.argmin(1), reduction='none').sum(0)",
        "F.nll_loss(x, x.argmax(1), torch.arange(4.0), ignore_index=2, reduction='none').cumsum(0)",
        "F.max_unpool1d(*F.max_pool1d(x[:, None], 2, return_indices=True), 2)",
    ],
)
@needs_a_recent_torch
def test_writes_copies_and_losses_of_older_code(source, exporter_route):
    check(model_of(source, deepcopy=copy.deepcopy), tensors(*ROWS), exporter_route)


@pytest.mark.parametrize(
    ("change", "put_back"),
    [
        ("weight.data = kept.sign()", "weight.data = kept"),
        ("weight.data.mul_(2)", "weight.data.copy_(kept)"),
        ("weight.data[0] = 0", "weight.data[0] = kept[0]"),
        ("weight.data.zero_()", "weight.data = kept"),
    ],
)
@needs_a_recent_torch
def test_a_weight_that_is_changed_for_one_call_and_put_back(change, put_back, exporter_route):
    source = f"weight = self.layer.weight\nkept = weight.data.clone()\n{change}\ny = self.layer(x)\n{put_back}\n"
    model = model_of(source + "return y, self.layer(x)", layer=torch.nn.Linear(4, 4))
    check(model, tensors((2, 4), (3, 4)), exporter_route)

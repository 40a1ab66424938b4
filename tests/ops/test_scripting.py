"""What scripting loses: facts through lists, branches and loops; shape arithmetic; Optional arguments."""

import io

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
    model_of,
    op_counts,
    runner,
    scrambled,
    tensors,
)
from torch import nn

import symbolics

pytestmark = [pytest.mark.smoke, pytest.mark.skipif(not available("script"), reason="this torch cannot script")]

IMAGES = (2, 4, 6, 6), (3, 4, 7, 6)

# Each leaves `y`, a tensor of rank 4 with 4 channels whose facts stock loses.
SOURCES = {
    "list": "items = []\nfor k in (1.0, 2.0):\n    items.append(x * k)\ny = items[-1]",
    "computed_index": "items = [x, x * 2]\nitems.append(x * 3)\ny = items[x.size(0) - 1]",
    "edited_list": "items = [x[0], x * 2]\nitems.insert(0, x * 3)\nitems[1] = x + 1\ny = items[1]",
    "extended": "items = [x]\nitems.extend([x * 2, x * 3])\ny = items[-1]",
    "popped": "items = [x, x * 2]\nitems.append(x * 3)\nitems.pop()\ny = items.pop() + items[0]",
    "list_from_loop": (
        "items: List[torch.Tensor] = []\nfor i in range(x.size(0)):\n    items.append(x + i)\ny = items[-1]"
    ),
    "stack_from_loop": "items = []\nfor i in range(x.size(0)):\n    items.append(x[i] * 2)\ny = torch.stack(items)",
    "cat_of_list": "items = [x]\nitems.append(x * 2)\ny = torch.cat(items, 2)",
    "sliced_list": "items = [x[0]]\nitems.append(x * 2)\nitems.append(x * 3)\ny = items[1:][::-1][0]",
    "reversed": "items = [x]\nitems.append(x * 2)\nitems.append(x[0])\nitems.reverse()\ny = items[2] - items[1]",
    "sliced_pieces": "y = torch.cat(x.chunk(2, 2)[::-1] + x.chunk(3, 2)[1:], 2)",
    "split": "y = x.split(4, 2)[0]",
    "branch": "y = x\nif x.size(0) > 2:\n    y = F.pad(x, [0, 0, 1, 1])",
    "loop": "y = x\nfor _ in range(x.size(0)):\n    y = torch.cat([y, y[:, :, :1] * 2], 2)",
    "view": "y = x.flatten(1).view(list(x.shape[:2]) + [-1, 6])",
    "expand": "y = x[:1].expand(x.shape).repeat(1, 1, x.size(0), 1)",
    "resize": "y = F.interpolate(x, size=[x.size(2) * 2, 6], mode='bilinear')",
}
CONSUMERS = """
return (y.transpose(1, 2), y.flatten(2), y.softmax(1), self.conv(y), F.interpolate(y, scale_factor=2.0),
        F.pixel_shuffle(y, 2), self.linear(y), y[:, torch.tensor([2, 0]), :, torch.tensor([1, 3])], (y > 0).type_as(y),
        y.relu(), self.norm(y), F.instance_norm(y), torch.zeros(2, dtype=y.dtype), y.permute(0, 2, 3, 1))
"""


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("name", SOURCES)
def test_layers_export_after(name, opset):
    layers = {"conv": nn.Conv2d(4, 3, 2), "linear": nn.Linear(6, 2), "norm": nn.GroupNorm(2, 4)}
    check(scrambled(model_of(SOURCES[name] + CONSUMERS, **layers)), tensors(*IMAGES), "script", opset=opset)


@pytest.mark.parametrize("name", ["list", "computed_index", "list_from_loop", "stack_from_loop"])
def test_dtype_is_kept_after(name):
    source = SOURCES[name] + "\nreturn (y > 0).type_as(y), y.relu(), torch.ones(2, dtype=y.dtype), y.std(1), y / 3"
    check(source, tensors(*IMAGES, dtype=torch.double), "script")


def test_constant_index_leaves_no_sequence_in_the_file():
    proto = check(SOURCES["list"] + "\nreturn y.transpose(1, 2)", tensors(*IMAGES), "script")
    assert not any("Sequence" in op for op in op_counts(proto))


def test_tensor_that_grows_in_a_loop_from_a_static_shape():
    source = """
    for _ in range(int(x.flatten()[0])):
        x = torch.cat([x, x.new_ones(2, 1) * x.size(1)], 1)
    return x, x.view(-1, x.size(1)).transpose(0, 1)
    """
    check(source, [(torch.full((2, 3), count),) for count in (2.0, 4.0, 0.0)], "script")


def test_tensor_that_changes_rank_in_a_loop():
    source = "for _ in range(x.size(0)):\n    x = x.unsqueeze(0) * x.dim()\nreturn x.reshape(-1)"
    check(source, tensors((2, 3), (3, 3)), "script")


# The branches differ in rank, so nothing can recover it.
UNKNOWN_RANK = """
y = x
if bool(x.mean() > 0):
    y = x.flatten(2)
"""


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize(
    "call",
    [
        "self.group(y)",
        "F.group_norm(y, 2)",
        "F.group_norm(y, 4, None, self.group.bias)",
        "F.instance_norm(y, weight=self.group.weight)",
        "F.layer_norm(y, y.size()[1:])",
        "F.layer_norm(y, [y.size(-1)])",
        "F.batch_norm(y, None, None, self.group.weight, None, True)",
        "F.adaptive_avg_pool2d(y, [3, 2])",
    ],
)
def test_rank_cannot_be_recovered(call, dtype, opset):
    model = scrambled(model_of(f"{UNKNOWN_RANK}return {call}.reshape(-1)", group=nn.GroupNorm(2, 4))).to(dtype)
    inputs = tensors(IMAGES[0], mean=3, dtype=dtype) + tensors(IMAGES[1], mean=-3, dtype=dtype)
    assert "If" in op_counts(check(model, inputs, "script", opset=opset))


ARITHMETIC = {
    "multiplied": "return x.view([1] * 2 + list(x.shape) + 2 * [1]), x.view([-1] + [1] * x.dim())",
    "multiplied_at_run_time": "return torch.tensor(len([3, 4] * x.size(0))), x.repeat(([2] * x.size(0) + [1, 1])[-4:])",
    "concatenated": "return x.reshape(list(x.shape[:1]) + [2, -1] + list(x.shape[3:])).transpose(1, 2)",
    "sliced": "return x.reshape(x.shape[::-1]), x.reshape([x.size(0), x.size(1), -1, 9][:3]).transpose(0, 2)",
    "reversed": "shape = list(x.shape)\nshape.reverse()\nreturn x.reshape(shape).transpose(1, 3)",
    "assigned": "shape = list(x.shape)\nshape[1] = 2\nshape[-1] = -1\nreturn x.reshape(shape).transpose(1, 3)",
    "assigned_in_loop": """
        pads = [0] * (2 * (x.dim() - 2))
        for i in range(x.dim() - 2):
            if x.shape[-i - 1] % 2 == 1:
                pads[2 * i + 1] = 1
        return F.instance_norm(F.pad(x, pads, 'replicate'))
        """,
    "appended": "shape = [x.size(0)]\nshape.append(-1)\nshape.insert(1, 2)\nshape.extend([3, 1])\nreturn x.view(shape)",
    "in_place": "shape = [x.size(0)]\nshape += [2, -1]\nreturn x.view(shape).transpose(1, 2)",
    "popped": "shape = list(x.shape)\nlast = shape.pop()\nreturn x.sum(-1).view(shape) * last",
    "comprehension": "return F.interpolate(x, size=[size * 2 - 1 for size in x.shape[2:]])",
    "comprehension_pad": "pads: List[int] = []\nfor n in x.shape[2:]:\n    pads += [n % 2, 1]\nreturn F.pad(x, pads)",
    "from_branch": (
        "shape = [-1, 4]\nif x.size(0) > 2:\n    shape = [x.size(0), -1]\nreturn x.view(shape).transpose(0, 1)"
    ),
    "compared": (
        "y = x[:, :, :6]\nif x.shape[2:] != y.shape[2:]:\n    y = y * 2\nif x.shape == [2, 4]:\n    y = y + 1\nreturn y"
    ),
    "ceil": "return x[:, :, : math.ceil(x.size(2) / 4)], x.new_ones([math.floor(x.size(2) / 2), int(x.size(2) * 0.7)])",
    "floor_division": (
        "n = x.size(2)\nreturn F.pad(x, [0, -n // 4 + 3, (-n) % 4, n // 2]), x.new_ones([n // 2]) * (n // 2.5)"
    ),
    "extremes": "return x[:, :, : max(x.size(2) - 3, 1), : min(x.size(0), 4)].transpose(2, 3)",
    "true_division": "return x * (x.size(2) / x.size(0)), x * x.size(2) ** -0.5",
}


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("name", ARITHMETIC)
def test_shape_arithmetic(name, opset):
    check(ARITHMETIC[name], tensors(*IMAGES), "script", opset=opset)


OPTIONAL = """
if before is not None:
    x = x * before
if after is None:
    after = torch.ones_like(x)
return self.norm(x + after + (0 if times is None else times))
"""
OPTIONAL_ARGUMENTS = (
    "x, before: Optional[torch.Tensor] = None, after: Optional[torch.Tensor] = None, times: Optional[int] = None,"
    "targets: Optional[List[Dict[str, torch.Tensor]]] = None"
)


def optional_model():
    return scrambled(model_of(OPTIONAL, OPTIONAL_ARGUMENTS, norm=nn.GroupNorm(2, 4)))


@pytest.mark.parametrize("opset", [11, 17])
@pytest.mark.parametrize("given", [1, 2, 3])
def test_optional_tensors_stay_inputs_only_if_given(given, opset):
    inputs = [tuple(torch.randn(shape) for _ in range(given)) for shape in IMAGES]
    proto = check(optional_model(), inputs, "script", opset=opset)
    assert [each.type.HasField("tensor_type") for each in proto.graph.input] == [True] * given


def export_script(script, args, names):
    file = io.BytesIO()
    with symbolics.installed():
        torch.onnx.export(script, args, file, input_names=names, **({"dynamo": False} if TORCH >= (2, 5) else {}))
    return runner(onnx.load_from_string(file.getvalue()))


def test_none_between_given_arguments():
    model, x, after = optional_model(), torch.randn(IMAGES[0]), torch.randn(IMAGES[0])
    run = export_script(torch.jit.script(model), (x, None, after), ["in0", "in1"])
    assert_close(run(after, x), [model(after, None, x).detach()])


def test_optional_argument_of_a_loaded_script():
    model, saved, x = optional_model(), io.BytesIO(), torch.randn(IMAGES[0])
    torch.jit.save(torch.jit.script(model), saved)
    run = export_script(torch.jit.load(io.BytesIO(saved.getvalue())), (x,), ["in0"])
    assert_close(run(x * 2), eager(model, (x * 2,)))


def test_the_users_script_is_left_as_it_was():
    script, x = torch.jit.script(optional_model()), torch.randn(IMAGES[0])
    want = script(x, x, x, 2)
    export_script(script, (x,), ["in0"])
    assert torch.equal(script(x, x, x, 2), want)


def test_an_unknown_rank_that_is_needed_is_named():
    with pytest.raises(Exception, match=r"(?s)aten::movedim.*rank of its input is not known"):
        export(model_of(f"{UNKNOWN_RANK}return y.movedim(-1, 1)"), tensors(*IMAGES), "script")


def test_squeezing_a_dynamic_axis_keeps_the_dtype():
    check("x.squeeze(1) * 0.1", tensors((2, 3, 4), (2, 1, 4), dtype=torch.double), "script")

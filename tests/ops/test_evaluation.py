"""Scripted programs that only partial evaluation can export: containers, objects, and paths that are never taken."""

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
    no_export_warning,
    op_counts,
    runner,
    scrambled,
    tensors,
)
from torch import nn

import symbolics

pytestmark = pytest.mark.skipif(
    not available("script") or TORCH < (2, 0), reason="needs torch.jit.script, and torch 2.0"
)
INPUTS = [(torch.arange(n * 3.0 * m).view(n, 3, m).sin() + mean,) for n, m, mean in ((2, 4, 3), (3, 6, -3), (5, 2, 3))]
NEEDS_IT = "names = {'x': x}\nnames['y'] = x\nx = names['y']\n"  # a dict, so that the program is evaluated

PROGRAMS = {
    "dict of outputs": "return {'a': x.sum(1), 'b': x * 2}",
    "dict edits": """
d = {'a': x, 'b': x + 1}
d['c'] = d.pop('a') * 3
del d['b']
for key, value in dict(d).items():
    d[key + '2'] = value.sin()
return list(d.values()), d.get('z', x)""",
    "nested sizes": """
shapes: List[List[int]] = []
for level in [x, x[:, :, 1:], x[1:]]:
    shapes.append([level.shape[0], level.shape[2]])
shapes[1][0] += 1
return [torch.ones(shape) * sum(shape) * max(shape) for shape in shapes]""",
    "a table of sizes": "s = torch.tensor([[x.size(0), x.size(2)], [2, 3]])\nreturn x * s.prod(1).cumsum(0)[1]",
    "membership in values": "found: List[int] = x[0, 0].long().tolist()\nreturn x * 2 if 3 in found else x",
    "membership": "y = x * 2 if x.size(0) in [3, 5] else x\nreturn y + 1 if x.size(2) not in [x.size(0), 6] else y",
    "a branch assigns to a list": """
levels = [x, x * 2]
alias = levels
if bool(x.mean() > 0):
    levels[0] = levels[0] + levels[1]
else:
    alias[1] = -x
return levels[0], alias[1]""",
    "a branch changes a length": """
levels = [x]
if bool(x.mean() > 0):
    levels.append(x + 1)
return torch.cat(levels, 1)""",
    "a branch assigns to a dict": "d = {'a': x}\nif x.size(0) > 2:\n    d['a'] = x[1:]\nreturn d",
    "a branch picks a list": "pair = [x, x + 1] if bool(x.mean() > 0) else [-x, x * 2]\n"
    "pair.append(x)\nreturn pair[0] - pair[1] * pair[2]",
    "a loop over the input fills a list": """
rows: List[torch.Tensor] = []
for i in range(x.size(0)):
    rows.append(x[i] * i)
return torch.stack(rows)""",
    "a while loop on values": "y = x.abs()\nwhile bool(y.sum() > 4):\n    y = y / 2\nreturn y",
    "a while loop on constants": "n = 5\nwhile n > 1:\n    x = x + n\n    n = n // 2\nreturn x",
    "an early return": "if x.size(0) == 3:\n    return x.sum(2), x\ny = x.mean(2)\nreturn y, x + 1",
    "a break on values": """
for level in [x, x * 2, x * 3]:
    x = x + level
    if bool(x.mean() > 8):
        break
return x""",
    "a rank that hangs on a size": "y = x[:, :, 1:].squeeze(2)\nreturn y.sum() + y.dim()",
    "lists joined": "kids = [x]\nkids.append(x.sin())\nreturn torch.cat([x * 2] + kids + kids[::-1], 1)",
    "a list sorted": "sizes = [3, 1, 2]\nsizes.sort()\nreturn x * sizes[0] + sizes[2]",
    "writes through slices": "y = x.new_zeros([2, 9, 3, 9])\nfor i, each in enumerate([x, -x]):\n"
    "    y[i, : x.size(0), :, : x.size(2)].copy_(each)\nreturn y",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_matches_eager(name):
    with symbolics.installed() as report:
        check(NEEDS_IT + PROGRAMS[name].strip(), INPUTS, "script")
    assert "script" in {fix.operator for fix in report}


def test_a_branch_on_values_stays_and_one_that_only_raises_is_reported():
    source = (
        "if bool(x.isnan().any()):\n    raise ValueError('NaN')\nreturn {'y': x + 1 if bool(x.mean() > 0) else x * 2}"
    )
    with symbolics.installed() as report:
        assert op_counts(check(source, INPUTS, "script"))["If"] == 1
    (left_out,) = (fix for fix in report if "only raises" in fix.reason)
    assert left_out.where.endswith(".py:3")


def test_containers_as_arguments_become_one_input_for_each_tensor():
    arguments = "maps: Dict[str, torch.Tensor], more: List[List[torch.Tensor]], scale: float = 2.0"
    model = torch.jit.script(model_of("{k: v * scale + more[0][1].sum() for k, v in maps.items()}", arguments))
    example, other = ([torch.randn(n, 2) for _ in range(4)] for n in (2, 5))
    names, file = [f"in{i}" for i in range(4)], io.BytesIO()

    def nested(a, b, c, d):
        return {"a": a, "b": b}, [[c, d]]

    options = {"dynamo": False} if TORCH >= (2, 5) else {}
    with symbolics.installed():
        torch.onnx.export(
            model, nested(*example), file, input_names=names, dynamic_axes={name: [0] for name in names}, **options
        )
    assert_close(runner(onnx.load_from_string(file.getvalue()))(*other), list(model(*nested(*other)).values()))


@pytest.mark.skipif(TORCH < (2, 1), reason="older versions have no translation for attention")
@pytest.mark.parametrize("is_frozen", [False, True])
@pytest.mark.parametrize(
    "source",
    [
        "self.attention(x, x, x)",
        "self.attention(x, x, x, x[:, :, 0] > 4, need_weights=False)[0]",
        "self.attention(x, x * 2, x, average_attn_weights=False)",
        "self.first(x), self.last(x, src_key_padding_mask=x[:, :, 0] > 4)",
        "self.first(x, torch.ones(x.size(1), x.size(1)).triu(1) > 0)",
    ],
)
def test_attention_with_and_without_its_fused_path(source, is_frozen, torchscript_route):
    layers = {
        "attention": nn.MultiheadAttention(8, 2, batch_first=True),
        "first": nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True, norm_first=True),
        "last": nn.TransformerEncoderLayer(8, 2, 16, batch_first=True),
    }
    model = scrambled(model_of(source, **layers)).requires_grad_(not is_frozen)
    with symbolics.installed() as report:
        check(model, tensors((2, 5, 8), (3, 7, 8)), torchscript_route, tolerance=5e-4)
    if is_frozen and torchscript_route == "script" and "x * 2" not in source:
        assert {"aten::_native_multi_head_attention", "aten::_transformer_encoder_layer_fwd"} & {
            fix.operator for fix in report
        }


@pytest.mark.skipif(TORCH < (2, 1), reason="older versions have no translation for attention")
def test_a_default_flag_of_the_model_itself(torchscript_route):
    check(
        nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval(), tensors((2, 5, 8), (3, 7, 8)), torchscript_route
    )


def test_a_discarded_attempt_prints_and_warns_nothing_and_changes_no_state(capfd):
    model = model_of("{'y': self.norm(x) + torch.rand_like(x) * 0}", norm=scrambled(nn.BatchNorm1d(3)))
    with no_export_warning():
        proto = export(model, INPUTS, "script")
    assert capfd.readouterr().out == ""
    assert "norm.running_mean" in {each.name for each in proto.graph.initializer}
    assert_close(runner(proto)(*INPUTS[1]), eager(model, INPUTS[1]))


def test_a_change_to_a_list_that_a_branch_has_picked_is_never_lost():
    source = "a, b = [x], [-x]\npicked = a if bool(x.mean() > 0) else b\npicked[0] = x * 2\nreturn a[0] + b[0]"
    with pytest.raises(RuntimeError):
        export(model_of(NEEDS_IT + source), INPUTS, "script")

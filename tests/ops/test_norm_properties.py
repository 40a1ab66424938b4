"""Any norm, at any rank, shape, dtype and opset, with any axes dynamic."""

import torch
from harness import ROUTES, TORCH, assert_close, available, eager, export, model_of, runner
from hypothesis import given, settings
from hypothesis import strategies as st

CALLS = {
    "instance": "F.instance_norm(x, None, None, {weight}, {bias})",
    "group": "F.group_norm(x, 2, {weight}, {bias})",
    "batch": "F.batch_norm(x, None, None, {weight}, {bias}, True)",
    "layer": "F.layer_norm(x, x.shape[{axis}:], {weight}, {bias})",
    **({"rms": "F.rms_norm(x, x.shape[{axis}:], {weight}, 1e-5)"} if TORCH >= (2, 4) else {}),
}
DTYPES = [torch.float32, torch.float64, *([torch.float16] if TORCH >= (2, 2) else [])]
HIGHEST_OPSET = 17 if TORCH < (2, 1) else 18 if TORCH < (2, 3) else 20


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_any_norm_matches_eager(data):
    def pick(*choices):
        return data.draw(st.sampled_from(choices))

    kind, dtype, route = pick(*CALLS), pick(*DTYPES), pick(*filter(available, ROUTES))
    opset = (
        pick(18, *([21, 23] if TORCH >= (2, 9) else [])) if route == "dynamo" else pick(*range(11, HIGHEST_OPSET + 1))
    )
    rank = pick(*range(3 if kind == "instance" else 2, 6))
    example = [pick(4, 6) for _ in range(rank)]
    other = [size + pick(0, 2) for size in example]
    axis = pick(*range(rank))
    weight, bias = pick("w", "None"), pick("b", "None")

    def arguments(shape):
        own = shape[axis:] if kind in ("layer", "rms") else shape[1:2]
        return tuple(torch.randn(sizes).to(dtype) for sizes in (shape, own, own))

    model = model_of(CALLS[kind].format(weight=weight, bias=bias, axis=axis), "x, w, b")
    inputs = [arguments(example), arguments(other)]
    run = runner(export(model, inputs, route, opset=opset))
    assert_close(run(*inputs[1]), eager(model, inputs[1]))

"""Python conditions on tensors, which stop torch.export. Only evidence lets one be left out."""

import pytest
import torch
from harness import TORCH, check, export, model_of, tensors

import symbolics

pytestmark = pytest.mark.skipif(TORCH < (2, 6), reason="needs the dynamo exporter")
INPUTS = tensors((2, 3), (4, 5))
CHECKS = [
    "if x.min() < -99 or x.max() > 99:\n    raise ValueError(f'out of range: {x.shape}')",
    "if x.min() < -99 and x.max() > 99:\n    raise ValueError('too wide')",
    "if not torch.isfinite(x).all().item():\n    print('oops')\n    raise ValueError",
    "assert bool((x < 99).all()), 'too large'",
    "if (x < 99).all():\n    x = x + 1\nelse:\n    raise ValueError",
    "for row in (x, -x):\n    if row.isnan().any():\n        raise ValueError",
]
STORED = [
    "for step in self.steps:\n    x = x * 2 if step > 0 else x - 1",
    "for step in self.kept:\n    x = x + int(step) if step.item() % 2 else x.sin()",
    "x = x[:1] if self.gain.sum() > 1 else x * 3",
    "for _ in range(self.steps.max()):\n    x = x.cos()",
]
NO_EVIDENCE = [
    "if x.sum() > 0:\n    x = x + 1",
    "if x.sum() > 0:\n    x = x + 1\n    if x.size(0) > 99:\n        raise ValueError",
    "try:\n    if x.sum() > 0:\n        raise ValueError\nexcept ValueError:\n    x = -x",
    "if (self.steps + x[0, 0]).sum() > 0:\n    x = x + 1",
    "if (self.gain * torch.rand(2)).sum() > 1:\n    x = x + 1",
    "y = self.gain.clone()\ny[0].add_(x[0, 0])\nif y.sum() > 1:\n    x = x + 1",
    "self.kept += 1\nif self.kept[0] > 4:\n    x = x + 1",
]


def model_with(source):
    model = model_of(
        f"{source}\nreturn x.tanh()", steps=torch.tensor([2, 1, 0]), gain=torch.nn.Parameter(torch.ones(2))
    )
    model.register_buffer("kept", torch.tensor([3, 4]))
    return model


@pytest.mark.parametrize(
    ("source", "reason"), [*((each, "only raises") for each in CHECKS), *((each, "stored") for each in STORED)]
)
def test_is_settled_and_reported(source, reason):
    with symbolics.installed() as report:
        check(model_with(source), INPUTS, "dynamo")
    assert [fix for fix in report if reason in fix.reason and "Model" in fix.where]


@pytest.mark.parametrize("source", NO_EVIDENCE)
def test_still_fails_without_evidence(source):
    with pytest.raises(torch.onnx.errors.OnnxExporterError, match=r"torch\.export"):
        export(model_with(source), INPUTS, "dynamo")

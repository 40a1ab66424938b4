"""PyTorch's own OpInfo samples. All the samples of an operator share one export."""

import pytest
import torch
from harness import TORCH, assert_close, eager, export, runner

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(TORCH < (2, 6), reason="the samples need eager's float16 kernels, and rms_norm"),
]

NAMES = [
    "nn.functional.instance_norm",
    "nn.functional.layer_norm",
    "nn.functional.group_norm",
    "nn.functional.rms_norm",
    "nn.functional.batch_norm",
    "native_layer_norm",
    "native_batch_norm",
    "_native_batch_norm_legit",
    "native_group_norm",
    "var",
    "std",
    "var_mean",
    "std_mean",
    "nn.functional.normalize",
    "nn.functional.local_response_norm",
]
OTHERS = [
    *"cumprod cummax cummin logcumsumexp median nanmedian kthvalue msort quantile nanquantile".split(),
    *"searchsorted bucketize diag diagflat diag_embed trace nn.functional.l1_loss".split(),
    *"linalg.inv linalg.solve linalg.det linalg.slogdet logdet".split(),
]


@pytest.fixture(scope="module")
def op_db():
    from torch.testing._internal.common_methods_invocations import op_db

    return op_db


class Samples(torch.nn.Module):
    """Calls an operator on each sample; every tensor in a sample is an input of the file."""

    def __init__(self, op, samples):
        super().__init__()
        self.op, self.samples = op, samples

    def tensors(self):
        arguments = (each for s in self.samples for each in (s.input, *s.args, *s.kwargs.values()))
        return [each.detach() for each in arguments if isinstance(each, torch.Tensor)]

    def forward(self, *tensors):
        fed = iter(tensors)

        def fill(argument):
            return next(fed).clone() if isinstance(argument, torch.Tensor) else argument

        return [
            self.op(fill(s.input), *map(fill, s.args), **{key: fill(each) for key, each in s.kwargs.items()})
            for s in self.samples
        ]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", NAMES)
def test_every_sample_holds(name, dtype, exporter_route, op_db):
    info = next((each for each in op_db if each.name == name and not each.variant_test_name), None)
    if info is None:
        pytest.skip(f"this torch has no OpInfo for {name}")
    samples = list(info.sample_inputs("cpu", dtype))
    model = Samples(info.op, samples).eval()
    # Not the export example, but still positive where a variance must be.
    example, other = model.tensors(), [each * 0.75 for each in model.tensors()]
    run = runner(export(model, [example], exporter_route))
    assert_close(run(*other), eager(model, other), 1e-2 if dtype == torch.half else None)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", OTHERS)
def test_every_sample_of_the_other_operators_holds(name, dtype, exporter_route, op_db):
    info = next(each for each in op_db if each.name == name and not each.variant_test_name)
    samples = list(info.sample_inputs("cpu", dtype))
    model = Samples(info.op, samples[:: len(samples) // 40 + 1]).eval()
    inputs = [model.tensors(), [each * 0.75 if each.is_floating_point() else each for each in model.tensors()]]
    run = runner(export(model, inputs[:1], exporter_route))
    assert_close(run(*inputs[1]), eager(model, inputs[1]))

"""NumPy arrays of constants that share their memory with tensors, and are written to from either side."""

import numpy as np
import pytest
from harness import check, export, model_of, needs_a_recent_torch, tensors

import symbolics

pytestmark = [needs_a_recent_torch, pytest.mark.on_the_cpu]
SHAPES = (2, 4), (3, 4)


def with_an_array(source):
    model = model_of(f"array = np.zeros(4, 'float32')\n{source}")
    model.forward.__globals__["np"] = np
    return model


@pytest.mark.parametrize(
    "use",
    [
        "x * torch.from_numpy(array)",
        "x * torch.from_numpy(array).double()",
        "x * torch.from_numpy(array[::2])[1]",
        "x * torch.tensor(array)",
        "x * torch.as_tensor(array)",
        "x * torch.as_tensor(array, dtype=torch.float64)",
        "x * torch.Tensor(array)",
        "x * torch.FloatTensor(array)",
        "x * x.new_tensor(array)",
        "x[:, places]",
    ],
)
def test_each_use_of_an_array_has_the_values_of_its_time(use, exporter_route):
    source = f"""places = np.zeros(4, "int64")
results = []
for step in range(3):
    array[step] = step + 1
    places[step] = step + 1
    results.append({use})
return torch.stack(results)"""
    check(with_an_array(source), tensors(*SHAPES), exporter_route)


@pytest.mark.parametrize(
    "source",
    [
        "array[:] = 1\nreturn x + shared",
        "y = x + shared\narray[:] = 1\nreturn y + shared",
        "tail = shared[1:]\ny = x[:, 1:] + tail\narray[:] = 3\nreturn y * tail",
        "y = x + shared\narray[2] = 3\nreturn y, shared",
        "array[1] = 2\nshared += x[0]\nreturn x * shared",
        "torch.add(x[0], 1, out=shared)\nreturn x * shared",
    ],
)
def test_a_tensor_shows_the_writes_of_both_sides(source, exporter_route):
    check(with_an_array(f"shared = torch.from_numpy(array)\n{source}"), tensors(*SHAPES), exporter_route)


@pytest.mark.parametrize(
    "use", ["return x * float(array.sum())", "return x * torch.from_numpy(array)", "array[0] = 3\nreturn x * shared"]
)
def test_an_array_that_is_used_after_a_tensors_write_is_refused(use, exporter_route):
    model = with_an_array(f"shared = torch.from_numpy(array)\nshared += x[0]\n{use}")
    with pytest.raises(symbolics.UnsupportedError, match=r"py:5 it writes to a tensor that shares the memory"):
        export(model, tensors(*SHAPES), exporter_route)


def test_a_trace_lets_an_array_show_a_write_of_constants():
    source = "torch.from_numpy(array).add_(2)\nreturn x * float(array.sum())"
    check(with_an_array(source), tensors(*SHAPES), "trace")

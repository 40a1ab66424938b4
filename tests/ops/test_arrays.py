"""NumPy arrays and lists that are made of a dynamic size, or of a tensor."""

import numpy as np
import pytest
import torch
from branching import assert_stops, guarded
from harness import assert_close, check, eager, export, model_of, needs_a_recent_torch, require, runner, tensors

pytestmark = needs_a_recent_torch
SHAPES = (2, 5, 4), (3, 8, 4), (1, 1, 4)


def with_numpy(source):
    model = model_of(f"batch, steps, _ = x.shape\n{source}")
    model.forward.__globals__["np"] = np
    return model


ARRAYS = {
    "causal mask": """
mask = np.triu(np.ones((1, steps, steps)), k=1).astype("uint8")
return x @ x.transpose(1, 2) * torch.from_numpy(mask).eq(0)""",
    "positions": """
table = np.arange(steps)[:, None] / np.power(10000, np.arange(4) // 2 / 2)
table[:, 0::2] = np.sin(table[:, 0::2])
table[:, 1::2] = np.cos(table[:, 1::2])
return x + torch.FloatTensor(table)""",
    "grid": """
columns, rows = np.meshgrid(np.linspace(-1, 1, steps), np.arange(batch, 0, -1))
return x[..., :2] + torch.as_tensor(np.stack([columns, rows], -1)).float()""",
    "sines of a grid": """
grid = np.stack(np.meshgrid(np.arange(steps, dtype=np.float32), np.arange(batch, dtype=np.float32)))
rates = 1.0 / 100 ** (np.arange(2) / 2)
angles = [np.einsum("m,d->md", grid[0].reshape(-1), rates), np.outer(grid[1].flatten(), rates)]
return x.flatten(0, 1) + torch.from_numpy(np.sin(np.concatenate(angles, axis=1))).float()""",
    "mgrid and its like": """
rows, columns = np.mgrid[:batch, 1 : 2 * steps : 2]
down, across = np.ogrid[:batch, :steps]
return torch.from_numpy(rows - columns + down * across), torch.from_numpy(np.indices((batch, steps, 2)))""",
    "diagonals": """
matrices = np.eye(batch, steps, k=1), np.identity(steps, int), np.tri(steps), np.tri(N=batch, M=steps, k=-1, dtype=bool)
return [torch.from_numpy(each) for each in matrices]""",
    "pairs": """
first, second = np.triu_indices(steps, k=1)
return x[:, first] * x[:, second], x[np.tril_indices(batch, 1, steps)]""",
    "mirrored padding": """
places = np.fmod(np.arange(-3, steps + 3) + 0.5, 2 * steps)
places = np.where(places < 0, places + 2 * steps, places)
places = np.where(places >= steps, 2 * steps - places, places) - 0.5
return x[:, np.array(places, dtype=int)]""",
    "choices and bounds": """
places = np.arange(steps, dtype=np.float32)
results = np.where(places > 2, 1, 0), np.where(places > 1, places, -1.5), np.cumsum(places > 0), np.cumsum(places, 0)
return [torch.from_numpy(each) for each in results], x[:, np.clip(np.arange(steps) + 2, 0, steps - 1)]""",
    "evenly spaced frames": "return x[:, np.linspace(0, steps - 1, 3).round().astype(int)]",
    "write by a mask": """
scale = np.eye(steps, dtype=np.float32)
scale[scale == 0] = -2
return torch.tensor(scale) @ x""",
    "a constant for each sample": """
positions = np.tile(np.arange(4), [batch, 1]) + np.repeat(np.ones((1, 4), int), batch, axis=0)
return x + torch.tensor(positions, dtype=torch.long)[:, None]""",
    "index": "return x[np.tile(np.arange(batch), 2)], torch.from_numpy(np.array(x.shape))",
    "dtypes as in NumPy": """
places = np.arange(steps, dtype=np.int32)
return torch.from_numpy(places / 2), torch.from_numpy(places % 2 == 0), torch.from_numpy((places - 3) // 2)""",
    "shared memory": """
array = np.zeros(steps, np.float32)
shared, legacy, copy = torch.from_numpy(array), torch.FloatTensor(array), torch.tensor(array)
array[0] = 3
return shared + 0, legacy + 0, copy + x[0, :, 0]""",
}
LISTS = {
    "legacy constructors": "return x * torch.Tensor([steps]), torch.LongTensor([batch, steps])",
    "repeated": "return torch.LongTensor([steps] * batch), x + x.new_tensor([[[0.5]] * steps] * batch)",
    "repeated tensors": "return torch.stack([x[:, 0]] * steps, 1) + x, torch.cat([x, x[..., :1]] * batch, dim=-1)",
    "a tensor's own dtype": "return torch.stack([x.sum().double()] * steps)",
    "beside a plain list": "return torch.as_tensor([0.1] * steps, dtype=torch.float64), torch.tensor([batch, 3])",
    "range": "return torch.tensor(range(steps)), torch.FloatTensor(range(1, batch + 4, 2))",
    "a list of a range": """
rising, falling = list(range(steps)), list(reversed(range(1, steps + 2, 2)))
return x[:, rising[::-1]], torch.LongTensor([rising] * batch), torch.tensor(falling)""",
    "joined": "return torch.tensor([7] + [0] * batch + [1] * (steps - 3) + list(range(steps)))",
    "tensors for numbers": """
corner = x[0, 0, :1]
return torch.tensor([corner, corner * 2]), torch.Tensor([x.sum(), 1.5]), x.new([corner])""",
    "each tensor is a copy": """
ones = [1] * steps
first = torch.LongTensor(ones)
first += 1
return first, torch.LongTensor(ones)""",
    "legacy types serve as before": """
is_float = isinstance(x, torch.FloatTensor)
return x.type(torch.LongTensor) + torch.LongTensor([steps]) * is_float""",
}


@pytest.mark.parametrize("source", ARRAYS.values(), ids=ARRAYS)
def test_an_array_follows_the_input(source, exporter_route):
    check(with_numpy(source), tensors(*SHAPES), exporter_route)


@pytest.mark.parametrize("source", LISTS.values(), ids=LISTS)
def test_a_list_follows_the_input(source, exporter_route):
    check(with_numpy(source), tensors(*SHAPES), exporter_route)


@pytest.mark.parametrize(
    "line",
    [
        "torch.from_numpy(np.arange(steps).cumsum())",
        "torch.tensor([1.0] * steps + [2.0])[1:]",
        "torch.tensor(sorted(list(range(steps))))",
        "torch.ones(math.ceil(np.float64(steps)))",
    ],
)
def test_any_other_use_gets_a_guard(line):
    """At a length of 1, the example's array would be broadcast."""
    model = with_numpy(f"return x + {line}[:, None]")
    inputs = tensors(*SHAPES)
    run = runner(guarded(model, inputs, "trace")[0])
    assert_close(run(*inputs[0]), eager(model, inputs[0]))
    assert_stops(run, inputs[2], model, line=2)


@pytest.mark.parametrize(
    "array", ["np.hypot(places, 2)", "((places * 2**24 + 1) / (places.min() + 1) % 2).astype('float32')"]
)
def test_numpy_that_torch_imitates_in_float32_is_refused(array):
    require("dynamo")
    model = with_numpy(f"places = np.arange(steps)\nreturn x * torch.from_numpy({array})[:, None]")
    with pytest.raises(Exception, match=r"it uses NumPy from Model\d+.py:4 on"):
        export(model, tensors(*SHAPES), "dynamo")


def test_numpy_that_torch_imitates_well_stays_dynamic():
    require("dynamo")
    source = "places = np.arange(steps)\nreturn x * torch.from_numpy(places / places.sum()).float()[:, None]"
    check(with_numpy(source), tensors(*SHAPES[:2]), "dynamo")


def test_a_draw_beside_imitated_numpy_is_no_difference():
    require("dynamo")
    model = with_numpy("return torch.from_numpy(np.arange(steps).cumsum()), torch.randn_like(x)")
    inputs = tensors(*SHAPES)
    sums, _ = runner(export(model, inputs, "dynamo"))(*inputs[1])
    assert_close([sums], eager(model, inputs[1])[:1])


@pytest.mark.parametrize("change", ["alias += [1]", "alias.reverse()", "alias[0] = 4"])
def test_a_list_of_a_range_that_is_changed_gets_a_guard(change):
    model = with_numpy(f"places = alias = list(range(steps))\n{change}\nreturn torch.tensor(places)")
    inputs = tensors(*SHAPES)
    run = runner(guarded(model, inputs, "trace")[0])
    assert_close(run(*inputs[0]), eager(model, inputs[0]))
    assert_stops(run, inputs[1], model, line=2)


@pytest.mark.parametrize(
    "made",
    [
        "torch.LongTensor(batch)",
        "torch.Tensor(batch)",
        "x.long().new(batch)",
        "x.new(len(x))",
        "torch.FloatTensor(len(x), (x[0, 0] > 0).sum().item() + 1)",
    ],
)
def test_a_legacy_constructor_takes_a_traced_size_for_a_size(made):
    check(with_numpy(f"return {made}.fill_(3), x * batch"), tensors(*SHAPES), "trace")


def test_a_legacy_constructor_takes_a_static_size_for_a_size():
    check(with_numpy("return torch.LongTensor(batch).fill_(3), x * batch"), tensors(SHAPES[0]), "trace")


@pytest.mark.parametrize(("stored", "kind"), [("np.ones(steps)", np.ndarray), ("[1.0] * steps", list)])
def test_the_model_keeps_no_stand_in(stored, kind):
    model = with_numpy(f"self.last = [{stored}]\nreturn x + torch.FloatTensor(self.last[0])[:, None]")
    guarded(model, tensors(*SHAPES), "trace")
    assert type(model.last[0]) is kind


def test_numpy_and_torch_are_left_as_they_were(exporter_route):
    def watched():
        return np.ones, np.array, torch.from_numpy, id(torch.FloatTensor), torch.Tensor.__rmul__

    before = watched()
    check(with_numpy("return x + torch.FloatTensor(np.ones((steps, 1)))"), tensors(*SHAPES), exporter_route)
    assert watched() == before


# The lists and arrays of tensors


def with_lengths(source):
    """Each length is between 0 and the number of steps."""
    return with_numpy(f"lengths = (x[..., 0] > 1).sum(1)\n{source}")


ELEMENTS = {
    "a loop": """
kept = torch.zeros_like(x)
for row, length in enumerate(lengths.tolist()):
    kept[row, :length] = x[row, :length] * 2
return kept""",
    "an index": """
own = lengths.int().tolist()
return torch.stack([x[row, : own[row]].sum(0) for row in range(len(own))]), x * own[-1]""",
    "rows": """
sizes = x[:, 0, :2].abs().long().tolist()
return torch.stack([each[:height, :width].sum() for each, (height, width) in zip(x, sizes)])""",
    "reductions": "own = lengths.tolist()\nreturn x[:, : max(own)] * min(own) + sum(own[1:])",
    "floats": "own = x[:, 0, 0].tolist()\nreturn torch.tensor(own) * max(own) + sum(own) / len(own)",
    "constructors": "own = lengths.tolist()\nreturn torch.LongTensor(own), torch.Tensor(own), x.new_tensor(own)",
    "a padding mask": """
own = lengths.tolist()
places = torch.arange(0, int(max(own)) + 1).unsqueeze(0).expand(int(len(own)), -1)
return places >= places.new(own).unsqueeze(-1)""",
    "a list of a tensor": """
packed = torch.nn.utils.rnn.pack_padded_sequence(x, list(lengths.clamp(min=1)), True, False)
return packed.data.sum(0)""",
    "indices": "best = x[..., 0].argmax(1).tolist()\nreturn x[:, best], x[range(batch), best]",
    "pieces": """
rows = x.flatten(0, 1)[: lengths.sum()]
return torch.stack([piece.sum(0) for piece in rows.split(lengths.tolist())])""",
    "a fixed count": """
height, width, *others = (x[0, 0].abs().long() + 1).tolist()
return F.interpolate(x[None], size=(height, width)) * max([height, *others])""",
    "an array of lengths": """
own = lengths.cpu().numpy()
mask = x.new_zeros(len(own), steps)
for row, length in enumerate(own):
    mask[row, :length] = 1
return mask[:, : max(own)] * own[0]""",
    "arithmetic in NumPy": "return torch.from_numpy(np.exp(x.detach().numpy() / 4).transpose(0, 2, 1) + 1)",
    "a write through NumPy": "y = x.clone()\narray = y.numpy()\narray[0] = 3\ny += 1\nreturn y, torch.tensor(array)",
}


@pytest.mark.parametrize("source", ELEMENTS.values(), ids=ELEMENTS)
def test_the_elements_of_a_tensor_follow_the_input(source, exporter_route):
    empty = (torch.zeros(2, 3, 4),)
    check(with_lengths(source), [*tensors((3, 5, 4), (4, 8, 4), (1, 2, 4)), empty], exporter_route)


@pytest.mark.parametrize(
    "source",
    [
        "own = (lengths + 9).tolist()\nreturn x * 2 if 0 in own else x",
        "own = lengths.tolist()\nown.append(3)\nreturn x * sum(own)",
        "own = lengths.tolist()\nreturn x * (sum(own) if type(own) is list else 0)",
        "own = lengths.numpy()\nreturn x * (max(own) if type(own) is np.ndarray else 0)",
        "own = x[:, 0, :2].long().tolist()\nown[0][0] = 9\nreturn x * own[0][0] * own[0][1]",
    ],
)
def test_elements_that_are_searched_changed_or_told_from_real_ones_get_a_guard(source):
    model, (example,) = with_lengths(source), tensors((3, 5, 4))
    run = runner(guarded(model, [example, *tensors((4, 8, 4))], "trace")[0])
    assert_close(run(*example), eager(model, example))
    assert_stops(run, [example[0] * -9], model, line=3)


@pytest.mark.parametrize("axis", ["0, 0", ":, 0, 0"])
def test_the_model_keeps_plain_elements(axis):
    model, inputs = with_numpy(f"self.last = x[{axis}].tolist()\nreturn x * batch"), tensors(*SHAPES)
    export(model, inputs, "trace")
    assert type(model.last) is list and {type(each) for each in model.last} == {float}

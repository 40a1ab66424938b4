"""A Python `for` whose count changes with the input becomes a Loop, or gets a guard that says why not."""

import re
import textwrap

import pytest
import torch
from branching import guarded, model_with
from harness import assert_close, check, eager, export, model_of, needs_a_recent_torch, op_counts, runner

import symbolics

pytestmark = needs_a_recent_torch
on_both_exporters = pytest.mark.parametrize("route", ["trace", "dynamo"])

ROLLED = {
    "running_offset": """
        flat, offset, sums = x.flatten(), 0, []
        for length in ((x > 0).sum(1) + 1).clamp(max=4).tolist():
            sums.append(flat[offset : offset + length].sum())
            offset += length
        return torch.stack(sums) / offset""",
    "squeezed_pieces": """
        h = x.new_zeros(4)
        for piece in x.split(1):
            h = self.a(h + piece.squeeze(0)).tanh()
        return h""",
    "running_bounds": """
        packed, start = x.new_zeros(x.numel()), 0
        for row, length in enumerate((x > 0).sum(1).tolist()):
            end = start + length
            packed[start:end] = x[row, :length]
            start = end
        return packed[:start]""",
    "running_count_of_a_selection": """
        count, places = 0, []
        for row in x:
            chosen = row[row > 0]
            places.append(chosen + count)
            count += chosen.size(0)
        return torch.cat(places)""",
    "recurrence": """
        h, outputs = x.new_zeros(4), []
        for t in range(x.size(0)):
            h = torch.tanh(self.a(x[t]) + self.b(h))
            outputs.append(h)
        return torch.stack(outputs, dim=-1), h""",
    "state_that_passes_through_dropout": """
        h, outputs = x.new_zeros(4), []
        for t in range(x.size(0)):
            kept = F.dropout(h, 0.5, False).type_as(x)
            h = torch.tanh(x.float()[t] + self.b(kept.to(x.device)))
            outputs.append(h)
        return torch.stack(outputs) + x, h""",
    "growing_tensor": """
        for i, row in enumerate(x):
            grown = row[None] if i == 0 else torch.cat([grown, self.a(grown[-1:] + row)])
        return F.layer_norm(grown, grown.shape[1:]) + x""",
    "growing_from_its_first_piece": """
        for t in range(len(x)):
            y = self.a(x[t : t + 1])
            if t == 0:
                grown, first = y, y
            else:
                grown = torch.cat([y / grown.size(0), grown])
        return grown, first, y""",
    "growing_by_a_dynamic_size": """
        grown = x[0, :1]
        for row in x:
            grown = torch.cat([grown, x @ row])
        return grown""",
    "sum_from_its_first_term": """
        total = None
        for row in x:
            term = self.a(row)
            total = term if total is None else total * 0.5 + term
        return total, term""",
    "generator": "return sum(self.a(x[i]) * i for i in range(len(x))), sum((row.norm() for row in x), x[0])",
    "generator_that_writes": """
        h = x[0] * 1
        return sum(h.add_(row) for row in x)""",
    "plain_lengths": """
        total = 0
        for row in x:
            length = int((row > 0).sum()) + 1
            total += row[:length].mean()
        return total""",
    "conversions_of_the_index": "return torch.stack([x[int(i / 2)] * float(i) for i in range(len(x))])",
    "tensors_for_sizes": """
        counts = (x > 0).sum(1) + 1
        return torch.cat([row.expand(int(count), -1) + torch.ones(count, 1) for row, count in zip(x, counts)])""",
    "comprehension": "return torch.stack([self.a(row) for row in x])",
    "python_number_at_first": """
        total = 0
        for i in range(len(x)):
            total = total + x[i] * i
        total /= 2
        return total""",
    "none_at_first": """
        h = None
        for i in range(x.size(0)):
            h = x[i] if h is None else h * 0.5 + x[i]
            if i > 0:
                h = h - x[i - 1]
        return h""",
    "writes": """
        out, total = torch.zeros_like(x), torch.zeros(4)
        column = out[:, 0]
        for t in range(x.size(0)):
            total += x[t]
            out[t] = total + out[t - 1]
        return out, total, column * 2""",
    "writes_along_another_axis": """
        out = x.new_ones(2, 4, x.size(0))
        for t in range(x.size(0)):
            out[0, :, t] = x[t : t + 1] + out[0, :, t - 1]
            out[1, ..., -t - 1] = t
            out[1, 1:, t] += 0.5
        return out""",
    "blocks": """
        pieces = []
        for start in range(0, x.size(0), 2):
            pieces.append(x[start : start + 2].softmax(0))
        return torch.cat(pieces) + x""",
    "backwards": """
        h, outputs = x[0] * 0, []
        for t in reversed(range(x.size(0))):
            h = h * 0.5 + x[t]
            outputs.insert(0, h[None])
        return torch.cat(outputs), torch.stack(outputs[::-1], 1)""",
    "falling": """
        outputs = [x[-1]]
        for t in range(x.size(0) - 2, -1, -1):
            outputs.append(outputs[-1] * 0.5 + x[t])
        return torch.stack([*outputs, x[0]])""",
    "mean_of_a_list": """
        losses = [self.a(row).square().mean() for row in x]
        return sum(losses) / len(losses)""",
    "branch_on_a_lists_length": """
        kept = []
        for i in range(len(x)):
            kept.append(x[i] * i)
        return sum(kept, x[0]) if len(kept) > 8 else kept[-1]""",
    "zip_and_enumerate": """
        rows = []
        for i, (one, other) in enumerate(zip(x, x.flip(0)), 1):
            rows.append(one * other / i)
        return torch.stack(rows)""",
    "two_last_values": """
        older, newer = x[0], x[0] + 1
        for _ in range(x.size(0)):
            older, newer = newer, (older + newer).sin()
        return older, newer""",
    "state_in_a_list": """
        states = [x[0] * 0, x[0] * 0]
        for row in x:
            for layer, cell in enumerate((self.a, self.b)):
                row = states[layer] = cell(row + states[layer]).tanh()
        return row""",
    "nested": """
        rows = []
        for i in range(x.size(0)):
            h = x[i]
            for j in range(x.size(0)):
                h = (h + x[j] * i).sin()
            rows.append(h)
        return torch.stack(rows)""",
    "branch_afterwards": """
        h = torch.ones(4)
        for _ in range(x.size(0)):
            h = h * 2
        return x + h if h.sum() > 100 else x - h""",
    "count_from_the_data": """
        total = torch.zeros(4)
        for row in x[x[:, 0] > 0]:
            total = total * 0.5 + row
        return total""",
    "no_grad": """
        with torch.no_grad():
            h = x[0]
            for row in x:
                h = F.dropout(self.a(h + row), 0.5, False)
        return h""",
    "unbind": """
        h, rows = x[0], x.unbind(0)
        for i in range(len(rows)):
            h = self.a(h + rows[i]).tanh() + rows[i - 1]
        return h""",
    "split": """
        blocks = torch.split(x, 3)
        assert isinstance(blocks, tuple)
        return torch.cat([block.softmax(0) * number for number, block in enumerate(blocks)])""",
    "new_data": """
        h = x[0].clone()
        for row in x:
            h.data = h.data * 0.5 + row
        return h""",
    "calls_that_return_their_argument": """
        h = x[0]
        for t in range(len(x)):
            h = h * self.gain.to(x.device)[0] + x.contiguous().float()[t]
        return h + x[0]""",
    "nested_writes": """
        out = x.new_zeros(len(x), len(x))
        for i in range(len(x)):
            for j in range(len(x)):
                out[i, j] = x[i] @ x[j] + j
        return out""",
    "mask_from_lengths": """
        lengths, mask = (x > 0).sum(1), torch.zeros_like(x)
        for i in range(len(x)):
            mask[i, : lengths[i]] = 1
        return mask""",
    "padded_pieces": """
        lengths = (x > 0).sum(1).tolist()
        return torch.stack([F.pad(row[:length], [0, 4 - length]) for row, length in zip(x, lengths)])""",
    "other_joins": """
        rows = [self.a(row) for row in x]
        sums = [row.sum() for row in x]
        return torch.vstack([x, *rows]), torch.column_stack(rows), torch.dstack(rows), torch.hstack(sums)""",
    "pad_sequence": """
        kept = [self.a(row)[row > 0] for row in x]
        return torch.nn.utils.rnn.pad_sequence(kept, batch_first=True, padding_value=-1)""",
    "pad_sequence_on_the_left": """
        prefixes = [x[: t + 1] for t in range(len(x))]
        return torch.nn.utils.rnn.pad_sequence([x[:1], *prefixes[::-1]], padding_side="left")""",
    "pad_sequence_of_one_length": "return torch.nn.utils.rnn.pad_sequence([self.a(row) for row in x])",
    "sliding_window": """
        count = x.size(0)
        return torch.stack([x[max(0, t - 2) : min(t + 3, count)].mean(0) for t in range(count)])""",
}

# On dynamo, torch.export makes the count of `chunk` static, and does not take this arithmetic.
ROLLED_IN_A_TRACE = {
    "index_after_the_loop": """
        total = 0
        for i, row in enumerate(x):
            total = total + self.a(row)
        return total / (i + 1)""",
    "running_float": """
        total = 0.0
        for row in x:
            total += row.abs().sum().item()
        return x / total""",
    "chunk": "return torch.stack([self.a(piece.squeeze(0)) for piece in x.chunk(len(x))])",
    "python_arithmetic": """
        h = x[0]
        for t in range(len(x)):
            h = h + 0.9**t * x[t] * float(t) + int(t / 2) + x[t].max().item()
        return h""",
    "branch_that_holds_in_every_round": """
        h, is_rising = x[0], x[0].sum() > 0
        for row in x:
            h = h + row if is_rising else h - row
        return h""",
}


def rows(*counts):
    return [(torch.randn(count, 4),) for count in counts]


@pytest.mark.parametrize("name", ROLLED)
@pytest.mark.slow_with(name={"comprehension", "state_in_a_list", "no_grad", "nested_writes", "new_data"})
@on_both_exporters
def test_a_loop_serves_every_count(name, route):
    proto = check(model_with(textwrap.dedent(ROLLED[name])), rows(5, 1, 2, 3, 12), route)
    assert op_counts(proto)["Loop"] >= 1


@on_both_exporters
def test_a_loop_over_the_columns_of_a_computed_count(route):
    source = """
        best, _ = (x @ x.t()).topk(int(math.log(len(x) + 2)), dim=1)
        total = torch.zeros_like(x)
        for i in range(best.size(1)):
            total += best[:, i, None] * x
        return total"""
    proto = check(model_with(textwrap.dedent(source)), rows(24, 3, 9, 60), route)
    assert op_counts(proto)["Loop"] >= 1


@pytest.mark.parametrize("name", ROLLED_IN_A_TRACE)
def test_a_traced_loop_serves_every_count(name):
    proto = check(model_with(textwrap.dedent(ROLLED_IN_A_TRACE[name])), rows(5, 1, 2, 3, 12, 12, 12), "trace")
    assert op_counts(proto)["Loop"] >= 1


NUMBERS = {
    "constructors": """
        halves = [(count + 1) // 2 for count in counts.tolist()]
        return torch.LongTensor(halves), x.new_tensor(halves), x[range(len(x)), halves]""",
    "floats": """
        weights = [0.5**i for i in range(len(x))]
        return torch.tensor(weights), torch.tensor(weights, dtype=torch.float64), counts * sum(weights)""",
    "reductions": """
        ends = []
        for count in counts.tolist():
            ends.append(count + 1)
        return x[:, : max(ends)] * min(ends) / len(ends)""",
    "rows": "return torch.tensor([[i, 0.5] for i in reversed(range(len(x)))])",
    "padded_rows": "return torch.tensor([list(range(count)) + [-1] * (4 - count) for count in counts.tolist()] )",
    "tensors": "return torch.tensor([row.sum() for row in x]), torch.LongTensor([count // 2 for count in counts])",
}


@pytest.mark.parametrize("name", NUMBERS)
@on_both_exporters
def test_a_loop_may_gather_numbers(name, route):
    model = model_with("counts = (x[:, 1:] > 0).sum(1) + 1\n" + textwrap.dedent(NUMBERS[name]).strip())
    assert op_counts(check(model, rows(5, 1, 2, 12), route))["Loop"] >= 1


@on_both_exporters
def test_a_number_that_an_earlier_trace_has_left_in_a_list_is_passed_over(route):
    left = []
    earlier = model_with("keep(x.sum().item())\nreturn x * 2")
    earlier.forward.__globals__["keep"] = left.append
    export(earlier, rows(3), "trace")
    del left[1:]
    assert op_counts(check(model_with("return torch.stack([row * 2 for row in x])"), rows(5, 2), route))["Loop"] >= 1


@pytest.mark.parametrize("use", ["places[-1] * x.long()", "torch.tensor(places[1:])", "torch.tensor(sorted(places))"])
def test_any_other_use_of_a_loops_numbers_gets_a_guard(use):
    model, inputs = model_with(f"places = [i / -2 for i in range(len(x))]\nreturn {use}"), rows(3, 12)
    run = runner(guarded(model, inputs, "trace")[0])
    assert_close(run(*inputs[0]), eager(model, inputs[0]))
    with pytest.raises(Exception, match="symbolics guard"):
        run(*inputs[1])


def test_the_model_keeps_a_loops_numbers_as_numbers():
    model = model_with("self.places = [2 * i for i in range(len(x))]\nreturn torch.tensor(self.places)")
    assert op_counts(export(model, rows(4, 7), "trace"))["Loop"] == 1
    assert [(type(each), each) for each in model.places] == [(int, 0), (int, 2), (int, 4), (int, 6)]


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("opset", [11, 18])
def test_a_short_example_gives_a_traced_loop_too(count, opset):
    proto = check(model_with(textwrap.dedent(ROLLED["recurrence"])), rows(count, 1, 2, 9), "trace", opset=opset)
    assert op_counts(proto)["Loop"] == 1
    assert {each.domain for each in proto.opset_import} == {""}


class _Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, level):
        return (level > 0).float()


def test_a_traced_loop_may_call_a_function_and_keep_its_state_in_the_model():
    source = """
    self.level, spikes = torch.zeros(4), []
    for row in x:
        self.level = self.level * 0.5 + row
        spikes.append(self.fire(self.level - 0.3))
        self.level = self.level * (1 - spikes[-1])
    return torch.stack(spikes)
    """
    model = model_of(source, fire=_Spike.apply)
    assert op_counts(check(model, rows(5, 1, 12), "trace"))["Loop"] == 1


def test_a_traced_loop_passes_over_a_tensor_that_the_tracer_cannot_hold():
    model = model_with(textwrap.dedent(ROLLED["recurrence"]))
    model.last_loss = torch.ones(2, requires_grad=True).sum()
    assert op_counts(check(model, rows(5, 12), "trace"))["Loop"] == 1


def test_a_traced_loop_whose_count_does_not_matter_leaves_the_graph_as_it_is():
    model = model_with("for t in range(len(x)):\n    pass")
    assert op_counts(check(model, rows(3, 12), "trace")) == {"Tanh": 1}


@on_both_exporters
def test_pieces_that_go_to_a_torch_function_are_a_tuple_after_all(route):
    model = model_with("y = torch.stack(x.split(2)[:1])\nfor layer in (self.a, self.b):\n    y = layer(y)\nreturn y")
    assert not op_counts(check(model, rows(5, 9), route))["Loop"]


# Each does the same in its first three rounds, or looks as if it did, and something else later.
NOT_ROLLED = {
    "counter": ("step += 1\nif step % 8 == 0:\n    h = h * 0", "h", "changes `step`"),
    "counter_in_an_object": ("notes['step'] += 1\nh = h * (notes['step'] < 8)", "h", "changes `notes.step`"),
    "counter_in_a_tensor": (
        "count += 1\nh = h * 0 if count.item() == 8 else h",
        "h",
        "counts in a tensor|number|either way",
    ),
    "counter_in_a_closure": ("h = h * (next_step() < 8)", "h", "changes `next_step.steps.0`"),
    "counter_that_stops": ("step = min(step + 1, 3)\nh = h * step", "h", "changes `step`"),
    "short_last_block": ("h = h * [1, 2, 3][len(x[i : i + 2])]", "h", "number"),
    "write_under_another_name": ("x[i] = other[i - 1] * 2", "x", "another name"),
    "iterator": ("h = h * next(factors)", "h", "changes `factors`"),
    "earlier_index": ("h = h + x[last]\nlast = i", "h", "how many rounds"),
    "branch_on_the_index": ("h = h * 0 if i == 8 else h", "h", "may go either way"),
    "branch_on_the_data": ("h = h * 0.5 if h.max() > 9e9 else h", "h", "may go either way"),
    "index_into_a_list": ("h = h * ([1.0] * 8 + [2.0] * 8)[i]", "h", "Python needs a number"),
    "length_in_the_loop": ("h = h * 0 if len(kept) > 8 else h\nkept.append(h)", "torch.stack(kept)", "how many rounds"),
    "length_after_it": ("kept.append(h)", "h * 2 if len(kept) > 8 else h", "how many rounds"),
    "window": ("kept.append(h)", "torch.stack(kept[-8:])", "used otherwise"),
    "bounded_list": ("kept.append(h)\ndel kept[:-8]", "torch.stack(kept)", "does not grow"),
    "second_piece": ("kept.append(h)", "kept[1] + kept[-1]", "used otherwise|used after it"),
    "growing_tensor": ("grown = F.pad(grown, (0, 1, 0, 1)) + h[0]", "grown", "changes its shape"),
    "grown_long": ("grown = F.pad(grown, (0, 1)) + (2 if grown.size(1) > 8 else 1)", "grown", "either way"),
    "both_names_are_read": ("total = total + term + h if i else x[0]\nterm = x[i] if i else total", "total", "rounds"),
    "counter_beside_a_slice": ("step += 1\nh = h + self.a(x[i : i + 1])[0] * step", "h", "changes `step`"),
    "earlier_index_after_it": ("step, last = last, i", "h * step", "is used after it|how many rounds|changes `step`"),
    "written_piece": ("total += h\nkept.append(total)", "torch.stack(kept)", "another name"),
    "written_after_it": ("row = x[i]", "(x.mul_(2), row * 1, h)[1]", "later written to"),
    "draw": ("h = h + torch.rand(4).floor()", "h", "draws noise"),
}
_BEFORE = """
x, h, total, grown, kept = x * 1, torch.zeros(4), torch.zeros(4), torch.zeros(1, 1), []
step, last, count, notes = 0, 0, torch.tensor(0), {"step": 0}
other, next_step = x[:], (lambda steps: lambda: steps.__setitem__(0, steps[0] + 1) or steps[0])([0])
"""


@pytest.mark.parametrize("name", NOT_ROLLED)
@pytest.mark.slow_with(
    name={"branch_on_the_data", "counter_in_an_object", "second_piece", "bounded_list", "index_into_a_list"}
)
@on_both_exporters
def test_a_loop_whose_rounds_may_differ_gets_a_guard_that_says_why(name, route):
    body, result, cause = NOT_ROLLED[name]
    first = "factors = iter([1.0] * 8 + [2.0] * 8)" if name == "iterator" else ""
    loop = "for i in range(x.size(0)):\n" + textwrap.indent(f"h = h * 0.5 + x[i]\n{body}", " " * 4)
    model, inputs = model_with(f"{_BEFORE}{first}\n{loop}\nreturn {result}"), rows(3, 12)
    proto, message = guarded(model, inputs, route)
    assert re.search(f"cannot become an ONNX Loop: .*({cause})", message)
    run = runner(proto)
    assert_close(run(*inputs[0]), eager(model, inputs[0]))
    with pytest.raises(Exception, match="symbolics guard"):
        run(*inputs[1])


@pytest.mark.parametrize(
    "rounds",
    ["itertools.islice(range(len(x)), 8)", "(j for j in range(len(x)))", "dict(zip(range(len(x)), 'abcdefgh'))"],
)
@on_both_exporters
def test_rounds_that_other_code_counts_are_not_rolled(rounds, route):
    model = model_with(f"import itertools\nh = x[0]\nfor i in {rounds}:\n    h = h + x[i]\nreturn h")
    proto, _ = guarded(model, rows(3, 12), route)
    assert not op_counts(proto)["Loop"]


def test_a_range_that_no_loop_takes_is_still_a_range():
    source = "places = range(len(x))\nassert isinstance(places, range) and places[-1] == 2\nreturn x[places, 0]"
    model, inputs = model_with(source), rows(3, 4)
    proto, _ = guarded(model, inputs, "dynamo")
    assert_close(runner(proto)(*inputs[0]), eager(model, inputs[0]))


def test_an_axis_that_may_be_static_stays_dynamic():
    model, (example,) = model_with(textwrap.dedent(ROLLED["recurrence"])), rows(3)
    with symbolics.installed():
        program = torch.onnx.export(model, example, dynamic_shapes=({0: torch.export.Dim.AUTO},), verbose=False)
    assert symbolics.verify(model, program, rows(7))


def test_a_recurrent_layer_that_is_stepped_keeps_its_weights_once_and_the_axis_name():
    source = """
    state, outputs = None, []
    for t in range(x.size(1)):
        y, state = self.layer(x[:, t : t + 1], state)
        outputs.append(self.cell(y[:, 0])[0])
    return torch.stack(outputs, 1) + torch.randn(()).abs().floor() * 0
    """
    model = model_of(source, layer=torch.nn.GRU(4, 32, batch_first=True), cell=torch.nn.LSTMCell(32, 32))
    shapes = ({0: torch.export.Dim("batch"), 1: torch.export.Dim("time")},)
    with symbolics.installed() as report:
        program = torch.onnx.export(
            model, (torch.randn(2, 5, 4),), input_names=["in0"], dynamic_shapes=shapes, verbose=False
        )
    proto = program.model_proto
    assert [size.dim_param for size in proto.graph.input[0].type.tensor_type.shape.dim[:2]] == ["batch", "time"]
    assert proto.ByteSize() < 1.5 * 4 * sum(each.numel() for each in model.parameters()) + 100_000
    assert "becomes a Loop" in str(report)
    for shape in ((3, 9, 4), (1, 1, 4)):
        x = torch.randn(shape)
        assert_close(runner(proto)(x), eager(model, (x,)))


def test_nested_loops_over_the_pairs_of_two_rows_get_a_guard():
    source = """
    pairs = []
    for i in range(len(x) - 1):
        for j in range(i + 1, len(x)):
            pairs.append((i, j))
    return torch.cat([x[i] * x[j] * 2 for i, j in pairs])
    """
    model, inputs = model_of(source), rows(2, 3)
    proto, _ = guarded(model, inputs, "trace")
    with pytest.raises(Exception, match="symbolics guard"):
        runner(proto)(*inputs[1])


def test_a_count_is_not_mistaken_for_a_call_in_its_comprehension():
    """In Python 3.11, `range` and the slice are called by instructions with one number, on one line."""
    source = """
    b, n, d = x.shape
    L = (x[..., 0] > 0).sum(1)
    return torch.stack([x[i, :L[i]].sum(0) / (L[i].item() or 1) for i in range(b)])
    """
    inputs = [(torch.ones(batch, 5, 4),) for batch in (2, 3)]
    with pytest.raises(Exception, match="symbolics guard"):
        runner(guarded(model_of(source), inputs, "trace")[0])(*inputs[1])

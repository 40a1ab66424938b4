"""Packed sequences, the LSTM with a projection, attention with hidden rows, and the CTC loss."""

import pytest
import torch
from harness import TORCH, check, fixed_operators, model_of, needs_a_recent_torch, op_counts, tensors

from onnxscript_ops._formulas.library import packed

pytestmark = pytest.mark.skipif(TORCH < (2, 6), reason="formulas need torch 2.6")

PACKED = """
    rnn = torch.nn.utils.rnn
    packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted={is_sorted})
    output, state = self.rnn(packed)
    return rnn.pad_packed_sequence(output, batch_first=True, {options}), state
"""


def padded_batches(*lengths, spare=0):
    return [(torch.randn(len(own), max(own) + spare, 5), torch.tensor(own)) for own in lengths]


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (torch.nn.LSTM, {"bidirectional": True, "num_layers": 2}),
        (torch.nn.GRU, {"bias": False}),
        (torch.nn.RNN, {"nonlinearity": "relu", "bidirectional": True}),
    ],
)
def test_a_packed_layer_and_its_last_state(kind, options, exporter_route):
    model = model_of(PACKED.format(is_sorted=False, options=""), "x, lengths", rnn=kind(5, 4, **options))
    proto = check(model, padded_batches([3, 5], [4, 7, 1]), exporter_route)
    assert op_counts(proto)[kind.__name__] == options.get("num_layers", 1)


@pytest.mark.parametrize("options", [{}, {"bidirectional": True, "num_layers": 2}])
@pytest.mark.parametrize("kind", [torch.nn.LSTM, torch.nn.GRU])
def test_only_the_last_state_of_a_packed_layer(kind, options):
    source = "return self.rnn(torch.nn.utils.rnn.pack_padded_sequence(x, lengths, True, False))[1]"
    model = model_of(source, "x, lengths", rnn=kind(5, 4, **options))
    assert kind.__name__ in fixed_operators(model, padded_batches([3, 5], [4, 7, 1], spare=1), "trace")


@pytest.mark.parametrize("lengths", ["lengths.tolist()", "lengths.cpu().numpy()", "lengths.numpy().tolist()"])
def test_lengths_that_leave_pytorch_on_their_way_to_the_packing(lengths, exporter_route):
    source = PACKED.format(is_sorted=False, options="").replace("x, lengths", f"x, {lengths}")
    model = model_of(source, "x, lengths", rnn=torch.nn.GRU(5, 4))
    check(model, padded_batches([3, 5], [4, 7, 1]), exporter_route)


@pytest.mark.parametrize("conversion", ["tolist", "numpy"])
def test_a_later_write_to_the_lengths_shows_in_an_array_and_not_in_a_list(conversion, exporter_route):
    source = f"""
    own = lengths.clone()
    lengths = own.{conversion}()
    own += 1
    """ + PACKED.format(is_sorted=False, options="").lstrip()
    model = model_of(source, "x, lengths", rnn=torch.nn.GRU(5, 4))
    check(model, padded_batches([3, 5], [4, 7, 1], spare=1), exporter_route)


@pytest.mark.parametrize("options", ["padding_value=-9.0", "total_length=x.size(1)", "total_length=12"])
@pytest.mark.slow_with(exporter_route="dynamo", options="total_length=12")
def test_the_padding_of_an_unpacked_sequence(options, exporter_route):
    model = model_of(PACKED.format(is_sorted=True, options=options), "x, lengths", rnn=torch.nn.GRU(5, 4))
    check(model, padded_batches([5, 3], [7, 4, 1], spare=2), exporter_route)


@pytest.mark.parametrize("options", [{}, {"bidirectional": True, "num_layers": 2, "bias": False, "batch_first": True}])
@needs_a_recent_torch
def test_an_lstm_with_a_projection(options, exporter_route):
    model = model_of("self.rnn(x)", rnn=torch.nn.LSTM(5, 6, proj_size=3, **options))
    assert "lstm" in fixed_operators(model, tensors((2, 4, 5), (3, 7, 5)), exporter_route)


def test_a_packed_lstm_with_a_projection():
    rnn = torch.nn.LSTM(5, 6, proj_size=3, bidirectional=True)
    model = model_of(PACKED.format(is_sorted=False, options=""), "x, lengths", rnn=rnn)
    check(model, padded_batches([3, 5], [4, 7, 1]), "dynamo")


@pytest.mark.parametrize(
    "mask", ["allowed", "torch.zeros_like(allowed, dtype=x.dtype).masked_fill(~allowed, -math.inf)"]
)
@pytest.mark.parametrize("opset", [18, 23] if TORCH >= (2, 9) else [18])
def test_attention_with_a_row_that_sees_nothing(mask, opset, exporter_route):
    if opset > 20 and exporter_route == "trace":
        pytest.skip("the TorchScript exporter ends at opset 20")
    source = f"""
        steps = torch.arange(x.size(2))
        allowed = ((steps[:, None] >= steps) & (steps >= 2))[None, None]
        return F.scaled_dot_product_attention(x, x.cos(), x.sin(), {mask})
    """
    check(source, tensors((2, 2, 4, 8), (3, 2, 6, 8)), exporter_route, opset=opset)


@needs_a_recent_torch
@pytest.mark.parametrize("mask", ["is_causal=True", "attn_mask=x[..., :1].mT > -3"])
def test_traced_attention_in_half_precision_stays_half(mask):
    source = f"F.scaled_dot_product_attention(x, x.cos(), x.sin(), {mask})"
    inputs = tensors((2, 2, 4, 8), (3, 2, 6, 8), dtype=torch.half)
    assert "scaled_dot_product_attention" in fixed_operators(source, inputs, "trace", opset=18)


@pytest.mark.parametrize(
    "options", [{"num_layers": 2, "nonlinearity": "relu"}, {"batch_first": True, "bidirectional": True, "bias": False}]
)
@needs_a_recent_torch
def test_a_plain_rnn_takes_any_number_of_steps(options):
    model = model_of("self.layer(x)", layer=torch.nn.RNN(4, 3, **options))
    assert op_counts(check(model, tensors((3, 5, 4), (6, 2, 4), (1, 1, 4)), "dynamo"))["RNN"]


@pytest.mark.parametrize(
    "between",
    [
        "packed = packed._replace(data=self.linear(packed.data))",
        "packed = self.rnn(packed._replace(data=self.linear(packed.data).tanh()))[0]",
        "packed = self.rnn(packed)[0]\npacked = rnn.PackedSequence(packed.data.relu(), *packed[1:])",
    ],
)
@needs_a_recent_torch
def test_other_work_on_the_data_of_a_packed_sequence(between, exporter_route):
    source = f"""
rnn = torch.nn.utils.rnn
packed = rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
{between}
return packed.data, rnn.pad_packed_sequence(packed, batch_first=True)
"""
    model = model_of(source, "x, lengths", rnn=torch.nn.LSTM(5, 4, bidirectional=True), linear=torch.nn.Linear(5, 5))
    check(model, padded_batches([3, 5], [4, 7, 1], spare=1), exporter_route)


def labelled_batches(*lengths):
    """Scores of 4 classes, and targets with repeated labels. One has no label, and one is too long for its input."""
    batches = []
    for steps, counts in lengths:
        targets = torch.randint(1, 3, (len(steps), max(counts) + 1))
        batches.append((torch.randn(max(steps), len(steps), 4), targets, torch.tensor(steps), torch.tensor(counts)))
    return batches


@pytest.mark.parametrize(
    "arguments",
    [
        "scores, targets, steps, counts, reduction='none'",
        "scores, targets, steps, counts, blank=3, zero_infinity=True",
        "scores, targets[torch.arange(targets.size(1)) < counts[:, None]], steps, counts, 0, 'sum', True",
        "scores[:, 0], targets[0, :2], steps[0], counts[1].clamp(2, 2), reduction='none'",
        "scores[:, :2], targets[:2], [x.size(0), 4], [2, 1]",
    ],
)
@needs_a_recent_torch
def test_the_ctc_loss(arguments, exporter_route):
    model = model_of(f"scores = x.log_softmax(2)\nreturn F.ctc_loss({arguments})", "x, targets, steps, counts")
    inputs = labelled_batches(([6, 5], [3, 2]), ([9, 2, 7], [4, 3, 0]))
    assert "ctc_loss" in fixed_operators(model, inputs, exporter_route)


@needs_a_recent_torch
@pytest.mark.parametrize("options", ["batch_first=True", "padding_value=2.0, padding_side='left'"])
def test_any_sequence_may_be_the_longest(options, monkeypatch):
    monkeypatch.setattr(packed, "_LONGEST_IS_RIGHT_FROM", (99, 0))  # so that every torch runs our formula
    model = model_of(f"torch.nn.utils.rnn.pad_sequence([x, y], {options})", "x, y")
    inputs = [(torch.randn(one, 2), torch.randn(other, 2)) for one, other in ((3, 5), (7, 4), (2, 2))]
    assert "pad_sequence" in fixed_operators(model, inputs, "dynamo")


@needs_a_recent_torch
@pytest.mark.parametrize(
    "layer",
    [
        lambda: torch.nn.LSTM(4, 3, num_layers=2, bidirectional=True, batch_first=True),
        lambda: torch.nn.LSTM(4, 3, proj_size=2, batch_first=True),
        lambda: torch.nn.GRU(4, 3, batch_first=True),
    ],
)
def test_a_layer_takes_a_length_that_comes_from_the_data(layer):
    model = model_of("self.layer(x[:, : (x[0, :, 0] > 0).sum() + 1])", layer=layer())
    assert {"lstm", "gru"} & fixed_operators(model, tensors((2, 7, 4), (3, 12, 4)), "dynamo")

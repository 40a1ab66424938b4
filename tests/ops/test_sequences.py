"""Packed sequences, the LSTM with a projection, and attention with hidden rows."""

import pytest
import torch
from harness import TORCH, check, fixed_operators, model_of, needs_a_recent_torch, op_counts, tensors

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


@pytest.mark.parametrize("lengths", ["lengths.tolist()", "lengths.cpu().numpy()"])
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


@pytest.mark.parametrize(
    "options", [{"num_layers": 2, "nonlinearity": "relu"}, {"batch_first": True, "bidirectional": True, "bias": False}]
)
@needs_a_recent_torch
def test_a_plain_rnn_takes_any_number_of_steps(options):
    model = model_of("self.layer(x)", layer=torch.nn.RNN(4, 3, **options))
    assert op_counts(check(model, tensors((3, 5, 4), (6, 2, 4), (1, 1, 4)), "dynamo"))["RNN"]

"""Everyday programs from public reports: recurrent layers, attention, caches, experts, masks and low precision."""

import torch
import torch.nn.functional as F
from judge import Case, case
from parts import Parts, PartsOfPair, PartsOfThree, standard_batches
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

TOKENS = (2, 5, 8), (3, 7, 8)
HEADS = (2, 4, 5, 8), (3, 4, 7, 8)


def with_lengths(*lengths):
    return [(torch.randn(len(each), max(each), 8), torch.tensor(each)) for each in lengths]


def mirror(x, lengths):
    order = (lengths[:, None] - 1 - torch.arange(x.size(1))).clamp(min=0)
    return x.gather(1, order[..., None].expand(-1, -1, x.size(2)))


def both_ways(m, x, lengths):
    return torch.cat([m.ahead(x)[0], mirror(m.back(mirror(x, lengths))[0], lengths)], -1)


@case("trace", "dynamo")
def two_way_lstm_by_hand():
    """A tagger that runs one LSTM forwards and another over each row mirrored by its length."""
    model = PartsOfPair(both_ways, ahead=nn.LSTM(8, 4, batch_first=True), back=nn.LSTM(8, 4, batch_first=True))
    return Case(model, with_lengths([5, 3], [4, 7, 2]))


@case("trace", "dynamo")
def stacked_gru_with_head():
    """A two-layer GRU and a linear head, with dynamic batch and time."""
    model = Parts(lambda m, x: m.head(m.gru(x)[0]), gru=nn.GRU(8, 4, 2, batch_first=True), head=nn.Linear(4, 3))
    return Case(model, standard_batches(*TOKENS))


def over_packed(m, x, lengths, fill=0.0):
    packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
    return pad_packed_sequence(m.rnn(packed)[0], batch_first=True, padding_value=fill)[0]


@case("trace", "dynamo")
def packed_lstm():
    """A text encoder that packs a padded batch for a bidirectional LSTM."""
    model = PartsOfPair(over_packed, rnn=nn.LSTM(8, 4, batch_first=True, bidirectional=True))
    return Case(model, with_lengths([5, 3], [4, 7, 2]))


@case("trace")
def unpack_with_padding_value():
    """A packed LSTM whose padding is a large negative number, ready for a maximum over time."""
    model = PartsOfPair(lambda m, x, n: over_packed(m, x, n, -100.0).amax(1), rnn=nn.LSTM(8, 4, batch_first=True))
    return Case(model, with_lengths([5, 2], [1, 7, 2]))


@case("trace", "dynamo")
def lstm_with_projection():
    """A speech encoder's LSTM that projects its hidden state."""
    return Case(
        Parts(lambda m, x: m.rnn(x)[0], rnn=nn.LSTM(8, 6, proj_size=3, batch_first=True)), standard_batches(*TOKENS)
    )


def attend_past_left_padding(m, x, padding):
    steps = torch.arange(x.size(2))
    allowed = (steps[:, None] >= steps) & (steps >= padding[:, None, None, None])
    return F.scaled_dot_product_attention(x, x.cos(), x.sin(), allowed)


@case("trace", "dynamo")
def attention_row_fully_masked():
    """Causal attention over a left-padded batch, where the padding's rows see no key."""
    inputs = [(torch.randn(HEADS[0]), torch.tensor([0, 2])), (torch.randn(HEADS[1]), torch.tensor([3, 0, 1]))]
    return Case(PartsOfPair(attend_past_left_padding), inputs)


def share_key_heads(m, x):
    return F.scaled_dot_product_attention(x, x[:, :2].cos(), x[:, 2:].sin(), is_causal=True, enable_gqa=True)


@case("trace", "dynamo")
def grouped_query_attention():
    """Causal attention where four query heads share two key heads."""
    return Case(Parts(share_key_heads), standard_batches(*HEADS))


@case("trace", "dynamo")
def attention_without_head_axis():
    """Single-head attention on tensors of rank 3."""
    return Case(Parts(lambda m, x: F.scaled_dot_product_attention(x, x.cos(), x.sin())), standard_batches(*TOKENS))


def block_attention(m, x, bounds):
    allowed = torch.zeros(x.size(2), x.size(2), dtype=torch.bool)
    for i in range(2):
        first, last = bounds[i], bounds[i + 1]
        allowed[first:last, first:last] = True
    return F.scaled_dot_product_attention(x, x, x, allowed)


@case("trace", "dynamo")
def block_mask_from_offsets():
    """A vision encoder that keeps two images' patches apart with a mask filled between offsets."""
    inputs = [(torch.randn(1, 2, n, 4), torch.tensor([0, cut, n])) for cut, n in [(2, 5), (4, 7)]]
    return Case(PartsOfPair(block_attention), inputs)


def decode_into_cache(m, x, cache, position):
    start = int(position)
    cache = cache.clone()
    cache[:, :, start : start + x.size(2)] = x
    seen = cache[:, :, : start + x.size(2)]
    return F.scaled_dot_product_attention(x, seen, seen), cache


@case("dynamo", "trace?")
def cache_written_at_position():
    """A decoder step that writes new keys into a fixed cache at a given position and attends to what is filled."""
    inputs = [(torch.randn(1, 2, n, 4), torch.randn(1, 2, 12, 4), torch.tensor(at)) for n, at in [(2, 3), (3, 6)]]
    return Case(PartsOfThree(decode_into_cache), inputs)


def turns(length):
    angles = torch.arange(length)[:, None] * 0.3 ** torch.arange(4)
    return torch.polar(torch.ones_like(angles), angles)


def rotate(x, by):
    return torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (-1, 2))) * by).flatten(-2)


@case("trace", "dynamo")
def rotary_from_polar():
    """Rotary positions as complex numbers, made in forward from the length."""
    return Case(Parts(lambda m, x: rotate(x, turns(x.size(2)))), standard_batches(*HEADS))


def rotate_memory(m, x):
    frames = x.size(2) // 4
    return rotate(x, m.table[None, None].repeat(1, 1, frames, 1))


@case("trace", "dynamo")
def rotary_table_repeated():
    """A video tracker's stored complex rotary table, repeated once for each remembered frame."""
    return Case(Parts(rotate_memory, table=turns(4)), standard_batches((1, 2, 8, 8), (1, 2, 12, 8)))


def rotary_outside_autocast(m, x):
    with torch.autocast("cpu", dtype=torch.float16):
        y = m.project(x)
        with torch.autocast("cpu", enabled=False):
            angles = torch.arange(x.size(1)).float()[:, None] @ m.rates
            wave = angles.cos() * 1.0
        return y * wave.to(y.dtype)


@case("trace", "dynamo")
def float_island_in_autocast():
    """A float16 autocast block that switches autocast off for its rotary angles."""
    model = Parts(rotary_outside_autocast, project=nn.Linear(8, 8), rates=torch.rand(1, 8))
    return Case(model, standard_batches(*TOKENS))


def place_image_tokens(m, text, ids, image):
    slots = (ids == 9)[..., None]
    if slots.sum() != image.size(0):
        raise ValueError("one image feature is needed for each placeholder")
    return text.masked_scatter(slots, image)


@case("trace", "dynamo")
def image_tokens_into_text():
    """A multimodal model that counts its placeholders and scatters image features over them."""
    prompts = [[1, 9, 9, 2, 3]], [[9, 9, 4, 1, 9, 2, 5]]
    inputs = [(torch.randn(1, len(p[0]), 8), torch.tensor(p), torch.randn(p[0].count(9), 8)) for p in prompts]
    return Case(PartsOfThree(place_image_tokens), inputs)


class Experts(nn.Module):
    """Tokens go to the expert that their first three features favour."""

    def __init__(self):
        super().__init__()
        self.experts = nn.ModuleList(nn.Linear(8, 8) for _ in range(3))

    def route(self, x):
        return x[:, :3].softmax(-1).max(-1)


def routed(*choices):
    return [(torch.randn(len(each), 8) + 9 * F.one_hot(torch.tensor(each), 8),) for each in choices]


class SkipsIdle(Experts):
    def forward(self, x):
        weight, choice = self.route(x)
        y = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            mine = choice == number
            if mine.any():
                y[mine] += expert(x[mine]) * weight[mine, None]
        return y


@case("dynamo", "trace")
def experts_skipped_when_idle():
    """A mixture of experts that skips an expert with no tokens; one is idle in the example."""
    return Case(SkipsIdle(), routed([0, 1, 0, 1], [2, 0, 2, 2, 0]))


class VisitsBusy(Experts):
    def forward(self, x):
        weight, choice = self.route(x)
        y = torch.zeros_like(x)
        for number in F.one_hot(choice, 3).sum(0).nonzero():
            (rows,) = torch.where(choice == number)
            y.index_add_(0, rows, self.experts[number](x[rows]) * weight[rows, None])
        return y


@case("trace?", "dynamo?")
def loop_over_busy_experts():
    """A mixture of experts that loops over a tensor of the experts that got tokens."""
    return Case(VisitsBusy(), routed([0, 1, 0, 1], [2, 0, 2, 2, 0]))


class VisitsAll(Experts):
    def forward(self, x):
        weight, choice = self.route(x)
        y = torch.zeros_like(x)
        for number, expert in enumerate(self.experts):
            (rows,) = torch.where(choice == number)
            y.index_add_(0, rows, expert(x[None, rows].reshape(-1, 8)) * weight[rows, None])
        return y


@case("trace", "dynamo")
def every_expert_gathers_its_tokens():
    """A mixture of experts with no branch: each gathers its tokens, which may be none."""
    return Case(VisitsAll(), routed([0, 1, 2, 1], [2, 0, 2, 2, 0]))


def stream(m, x):
    joined = torch.cat([m.tail, x], -1)
    m.tail.copy_(joined[..., -2:].detach())
    return m.conv(joined)


@case("trace", "dynamo")
def streaming_state_in_buffer():
    """A streaming convolution that keeps its last samples in a buffer; a file has no state, so a refusal is right."""
    model = Parts(stream, conv=nn.Conv1d(2, 2, 3), tail=torch.zeros(1, 2, 2))
    return Case(model, standard_batches(*[(1, 2, 4)] * 3), may_refuse=True)


def zero_padding(m, x, lengths):
    longest = lengths.max().item()
    padding = torch.arange(longest)[None] >= lengths[:, None]
    return x.masked_fill(padding[..., None], 0.0)


@case("dynamo", "trace")
def padding_mask_from_longest():
    """A speech encoder's padding mask, as wide as the largest of the lengths."""
    return Case(PartsOfPair(zero_padding), with_lengths([5, 3], [4, 7, 2]))


def frame_offsets(m, grid):
    return F.pad((grid[:, 1] * grid[:, 2]).repeat_interleave(grid[:, 0]).cumsum(0, dtype=torch.int32), (1, 0))


@case("trace", "dynamo")
def offsets_by_repeat_interleave():
    """Patch offsets of video frames, from one row of frames, height and width for each clip."""
    return Case(
        Parts(frame_offsets),
        [(torch.tensor([[1, 2, 2], [2, 3, 2]]),), (torch.tensor([[3, 1, 2], [0, 2, 2], [2, 4, 4]]),)],
    )


@case("trace", "dynamo")
def drop_repeated_keys():
    """A cache that drops each step that equals the one before it."""
    steps = torch.randn(1, 2, 4, 3)
    inputs = [(steps[:, :, order],) for order in ([0, 0, 1, 2, 2], [3, 1, 1, 1, 0, 2, 3])]
    return Case(Parts(lambda m, x: x.unique_consecutive(dim=2)), inputs)


@case("trace", "dynamo")
def unique_with_inverse_and_counts():
    """The distinct labels of a map, with each pixel's rank and each label's count."""
    inputs = [(torch.randint(5, shape),) for shape in [(2, 5), (3, 7)]]
    return Case(Parts(lambda m, x: x.unique(return_inverse=True, return_counts=True)), inputs)


def sample_levels(m, fine, coarse, points):
    shapes = torch.as_tensor([fine.shape[2:], coarse.shape[2:]])
    memory = torch.cat([fine.flatten(2), coarse.flatten(2)], 2)
    pieces = memory.split([h * w for h, w in shapes], 2)
    maps = [piece.reshape(-1, 4, h, w) for piece, (h, w) in zip(pieces, shapes)]
    return sum(F.grid_sample(each, points, align_corners=False) for each in maps)


@case("trace", "dynamo")
def deformable_attention_levels():
    """A detector that stores its levels' sizes in a tensor, splits the memory by them and samples each level."""
    sizes = (2, 4, 6), (3, 6, 10)
    inputs = [
        (torch.randn(n, 4, h, w), torch.randn(n, 4, h // 2, w // 2), torch.rand(n, 3, 2, 2) * 2 - 1)
        for n, h, w in sizes
    ]
    return Case(PartsOfThree(sample_levels), inputs)


def log_mel(m, x):
    power = torch.stft(x, 16, 4, window=m.window, return_complex=True).abs() ** 2
    return (m.filters @ power + 1e-3).log()


@case("trace", "dynamo")
def mel_front_end():
    """A log-mel front end over a complex STFT of dynamic length."""
    model = Parts(log_mel, window=torch.hann_window(16), filters=torch.rand(4, 9))
    return Case(model, standard_batches((2, 40), (3, 57)), tolerance=1e-3)


@case("trace", "dynamo")
def bfloat16_classifier():
    """A text classifier whose weights are all bfloat16."""
    layers = nn.Sequential(nn.Embedding(10, 8), nn.LayerNorm(8), nn.Linear(8, 8), nn.GELU(), nn.Linear(8, 3))
    model = Parts(lambda m, ids: m.layers(ids).mean(1).float(), layers=layers.bfloat16())
    return Case(model, [(torch.randint(10, shape),) for shape in [(2, 5), (3, 7)]], tolerance=3e-2)


def trained(norm):
    for each in norm.running_mean, norm.running_var, norm.weight.data, norm.bias.data:
        each.uniform_(0.5, 2)
    return norm


@case("trace", "dynamo")
def conv_norm_from_batch_of_one():
    """A convolution and batch norm classifier, exported with a dynamic batch from an example of one."""
    blocks = [
        layer for c in (3, 4) for layer in (nn.Conv2d(c, 4, 3, bias=False), trained(nn.BatchNorm2d(4)), nn.ReLU())
    ]
    layers = nn.Sequential(*blocks, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2))
    return Case(Parts(lambda m, x: m.layers(x), layers=layers), standard_batches((1, 3, 6, 6), (3, 3, 6, 6)))


def norm_in_autocast(m, x):
    with torch.autocast("cpu", dtype=torch.float16):
        return m.norm(m.project(x))


@case("trace", "dynamo")
def batch_norm_under_autocast():
    """A float32 batch norm fed float16 by autocast."""
    model = Parts(norm_in_autocast, project=nn.Linear(8, 4), norm=trained(nn.BatchNorm1d(4)))
    return Case(model, standard_batches((2, 8), (3, 8)))


@case("trace", "dynamo")
def multinomial_count_from_size():
    """A sampler that draws one class for each element of another input."""
    model = PartsOfPair(lambda m, odds, slots: odds.multinomial(slots.size(0), replacement=True))
    return Case(model, [(torch.rand(2, 4) + 0.1, torch.zeros(n)) for n in (3, 5)], random=True, draws=500)


@case("dynamo")
def idle_dropout_at_opset_22():
    """An encoder with dropout layers, in eval mode, at opset 22."""
    layers = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.3), nn.GELU(), nn.Linear(8, 4), nn.Dropout(0.3))
    return Case(Parts(lambda m, x: m.layers(x), layers=layers), standard_batches(*TOKENS), export={"opset_version": 22})

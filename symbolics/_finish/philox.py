"""PyTorch's stateless random stream as local ONNX functions. `_replay.stream` computes the same in numpy."""

from __future__ import annotations

import math

import onnx
import onnx_ir as ir

from onnxscript_ops._interface import NORMAL

from .._replay.stream import KEY_STEPS, MULTIPLIERS, ROUNDS

DOMAIN = "symbolics"

_WORDS = """
    low = Constant<value = uint64 {4294967295}>()
    half = Constant<value = uint64 {32}>()
"""


def _function(opset: int, signature: str, body: str) -> ir.Function:
    header = f'<domain: "{DOMAIN}", opset_import: ["": {opset}, "{DOMAIN}": 1]>'
    return ir.serde.deserialize_function(onnx.parser.parse_function(f"{header} {signature} {{ {body} }}"))


def block_function(opset: int) -> ir.Function:
    """Philox4x32-10 of 64-bit counters under one 64-bit key. Only the low halves of `b` and `d` count."""
    lines = [_WORDS, 'a0 = BitwiseAnd(counter, low) b0 = BitShift<direction = "RIGHT">(counter, half)']
    lines.append('key1 = BitShift<direction = "RIGHT">(key, half)')
    for lane, key in enumerate(("key", "key1")):
        steps = ", ".join(str(KEY_STEPS[lane] * each % 2**32) for each in range(ROUNDS))
        lines.append(f"""
            m{lane} = Constant<value = uint64 {{{MULTIPLIERS[lane]}}}>()
            steps{lane} = Constant<value = uint64[{ROUNDS}] {{{steps}}}>()
            keys{lane} = Add({key}, steps{lane})
            {", ".join(f"k{lane}_{each}" for each in range(ROUNDS))} = Split<num_outputs = {ROUNDS}>(keys{lane})
        """)
    # The upper two words of the counter are zero, which leaves little of the first round.
    lines.append("""
        d1 = Mul(a0, m0) x0 = BitwiseXor(b0, k0_0) a1 = BitwiseAnd(x0, low)
        y0 = BitShift<direction = "RIGHT">(d1, half) z0 = BitwiseAnd(k1_0, low) c1 = BitwiseXor(y0, z0)
    """)
    for now, then in zip(range(1, ROUNDS), range(2, ROUNDS + 1)):
        lines.append(f"d{then} = Mul(a{now}, m0) b{then} = Mul(c{now}, m1)")
        for lane, (word, product) in enumerate((("a", "b"), ("c", "d"))):
            new, mixed = f"{word}{then}", f"{word}{then}_keyed" if (product, now) == ("b", 1) else f"{word}{then}_mixed"
            lines.append(f'{new}_high = BitShift<direction = "RIGHT">({product}{then}, half)')
            lines.append(f"{new}_keyed = BitwiseXor({new}_high, k{lane}_{now})")
            if mixed.endswith("mixed"):
                lines.append(f"{mixed} = BitwiseXor({new}_keyed, {product}{now})")
            lines.append(f"{new} = BitwiseAnd({mixed}, low)")
    last = ", ".join(f"{word}{ROUNDS}" for word in "abcd")
    return _function(opset, f"Philox(counter, key) => ({last})", "\n".join(lines))


_PREPARE = f"""
    {_WORDS}
    zero = Constant<value = int64 {{0}}>() one = Constant<value = int64 {{1}}>()
    three = Constant<value = int64 {{3}}>() four = Constant<value = int64 {{4}}>()
    start = Constant<value = int64[1] {{0}}>() flat = Constant<value = int64[1] {{-1}}>()
    rows = Constant<value = int64[2] {{4, -1}}>()
    user_key = Cast<to = 13>(seed) position = Cast<to = 13>(number)
    f0, f1, f2, f3 = {DOMAIN}.Philox(position, user_key)
    key_high = BitShift<direction = "LEFT">(f1, half) key = BitwiseOr(f0, key_high)
    offset_high = BitShift<direction = "LEFT">(f3, half) offset = BitwiseOr(f2, offset_high)
    count = ReduceProd<keepdims = 0>(shape) end = Unsqueeze(count, start)
    spare = Add(count, three) whole = Div(spare, four) blocks = Max(whole, one)
    signed = Range(zero, blocks, one) places = Cast<to = 13>(signed) counter = Add(places, offset)
    w0, w1, w2, w3 = {DOMAIN}.Philox(counter, key)
"""
_ARRANGE = """
    joined = Concat<axis = 0>(v0, v1, v2, v3) table = Reshape(joined, rows) woven = Transpose(table)
    line = Reshape(woven, flat) exact = Slice(line, start, end) noise = Reshape<allowzero = 1>(exact, shape)
"""


def draw_function(opset: int, kind: str, is_double: bool) -> ir.Function:
    """The draw of a given number and shape under a seed. Float64 draws are within 1e-6 of the float32 ones."""
    type_, code = ("double", 11) if is_double else ("float", 1)

    def constant(name: str, value: float) -> str:
        return f"{name} = Constant<value = {type_} {{{value!r}}}>()"

    if kind == NORMAL:
        lines = [constant("unit", 2.0**-32), constant("centre", 2.0**-33), constant("twice", -2.0)]
        lines.append(constant("turn", 2 * math.pi))
        for n in range(4):
            lines.append(f"i{n} = Cast<to = 12>(w{n}) r{n} = Cast<to = {code}>(i{n})")
            lines.append(f"s{n} = Mul(r{n}, unit) u{n} = Add(s{n}, centre)")
        for n in (0, 2):
            lines.append(f"l{n} = Log(u{n}) q{n} = Mul(l{n}, twice) radius{n} = Sqrt(q{n}) t{n} = Mul(u{n + 1}, turn)")
            if is_double:  # older ONNX Runtime has no float64 Cos
                lines.append(f"{constant(f'quarter{n}', math.pi / 2)} e{n} = Add(t{n}, quarter{n}) x{n} = Sin(e{n})")
            else:
                lines.append(f"x{n} = Cos(t{n})")
            lines.append(f"y{n} = Sin(t{n}) v{n} = Mul(radius{n}, x{n}) v{n + 1} = Mul(radius{n}, y{n})")
    else:
        lines = [constant("unit", 2.0 ** (-32 if is_double else -24)), "bits = Constant<value = uint32 {16777215}>()"]
        lines.append("byte = Constant<value = uint32 {8}>() rest = Constant<value = uint32 {24}>()" * is_double)
        for n in range(4):
            lines.append(f"i{n} = Cast<to = 12>(w{n})")
            if is_double:  # the top byte, which float32 leaves out, goes below the others
                lines.append(f'p{n} = BitShift<direction = "LEFT">(i{n}, byte)')
                lines.append(f'q{n} = BitShift<direction = "RIGHT">(i{n}, rest) j{n} = BitwiseOr(p{n}, q{n})')
            else:
                lines.append(f"j{n} = BitwiseAnd(i{n}, bits)")
            lines.append(f"r{n} = Cast<to = {code}>(j{n}) v{n} = Mul(r{n}, unit)")
    name = f"{kind.title()}{'64' * is_double}"
    return _function(opset, f"{name}(seed, number, shape) => (noise)", "\n".join([_PREPARE, *lines, _ARRANGE]))

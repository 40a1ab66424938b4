"""Python's bit operations, logarithms and roots of a dynamic size, as in padding to a power of two."""

import numpy as np
import pytest
import torch
from branching import batches
from harness import check, export, fixed_operators, model_of, needs_a_recent_torch, op_counts, runner

from symbolics._capture import memory

pytestmark = needs_a_recent_torch
SIZES = 5, 2, 3, 8, 9, 16, 17, 64


def with_a_size(source):
    ending = source if "return " in source else f"return {source}"
    model = model_of(f"n = x.size(0)\n{ending}")
    model.forward.__globals__["np"] = np
    return model


@pytest.mark.parametrize(
    "number, operator",
    [
        ("(n >> 1) + (3 - n >> 1) + (1024 >> n // 8)", "rshift"),
        ("(n << 2) + (1 << n // 4)", "lshift"),
        ("(n & 7) + (n + 7 & ~7)", "and_"),
        ("(n | 1) + (n ^ 5)", "or_"),
    ],
)
def test_bit_operations_on_dynamo(number, operator):
    assert operator in fixed_operators(with_a_size(f"x * ({number})"), batches(*SIZES), "dynamo")


def test_bit_operations_on_a_length_in_a_trace():
    number = "(len(x) >> 1) + (1 << len(x) // 4) + (len(x) & 6) + (1 | len(x)) + (len(x) ^ 5) + ~len(x)"
    check(with_a_size(f"x * ({number})"), batches(*SIZES), "trace")


@pytest.mark.parametrize(
    "length",
    [
        "1 << (n - 1).bit_length()",
        "2 ** math.ceil(math.log2(n))",
        "2 ** math.ceil(math.log(n, 2))",
        "2 ** int(np.ceil(np.log2(n)))",
    ],
)
def test_padding_to_a_power_of_two(length, exporter_route):
    proto = check(with_a_size(f"F.pad(x, (0, 0, 0, ({length}) - n))"), batches(*SIZES), exporter_route)
    assert op_counts(proto)["If"] == 0


@pytest.mark.parametrize("base, exponents", [(2, range(1, 50)), (10, range(1, 15))])
def test_the_logarithm_of_a_power_is_whole(base, exponents, exporter_route):
    model = model_of(f"x.new_zeros(()) + int(math.log{base}(x.item()))")
    run = runner(export(model, [(torch.tensor(5),)], exporter_route))
    assert [run(torch.tensor(base**each))[0] for each in exponents] == list(exponents)


@pytest.mark.parametrize(
    "number",
    [
        "math.isqrt(n) + math.hypot(n, 3) + math.fabs(n - 6)",
        "(3 - n).bit_length() + 2 ** (len(x) - 1).bit_length()",
        "np.minimum(n, 8) + np.abs(n - 6) + np.power(n, 0.5)",
        "np.clip(n, 3, 9)",
        "np.max(x.shape) + np.mean(x.shape) + np.sum([n, 3])",
    ],
)
def test_functions_of_a_size(number, exporter_route):
    check(with_a_size(f"x * ({number})"), batches(*SIZES), exporter_route)


def test_a_loop_that_doubles_a_size_does_not_take_all_memory(monkeypatch):
    monkeypatch.setattr(memory, "_HARMLESS_BYTES", 2**16)
    model = with_a_size("m = 1\nwhile m < n:\n    m *= 2\nself.note(m)\nreturn F.pad(x, (0, 0, 0, m - n))")
    lengths = []
    model.note = lengths.append
    check(model, batches(*SIZES), "trace")
    assert max(lengths) < 2**22

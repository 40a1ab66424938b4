"""Short random programs, made of the operators that we touch and their usual neighbours."""

import itertools
import textwrap
from dataclasses import dataclass, replace

import torch
from harness import TORCH, eager, model_of
from hypothesis import strategies as st

# In a step, {d} is an axis, {k} and {j} are small literals, and {n} is a number made from a size.
SIZES = [
    "x.size({d})",
    "x.shape[{d}]",
    "x.size({d}) // 2",
    "(x.size({d}) + 1) // 2",
    "x.size({d}) % 3 + 1",
    "x.size(0)",
]
VIEWS = [
    "x = x.transpose(0, {d})",
    "x = x.permute(0, -1, 1)",
    "x = x.movedim({d}, 0)",
    "x = x.flatten(1)",
    "x = x.flatten(0, 1)",
    "x = x.unsqueeze({d})",
    "x = x.squeeze({d})",
    "x = x.unsqueeze(-1).squeeze(-1)",
    "x = x.unflatten(1, [2, -1])",
    "x = x.reshape(x.size(0), -1, 2)",
    "x = x.reshape(-1, x.size(-1))",
    "x = x.reshape(list(x.shape[:-1]) + [1, x.size(-1)])",
    "x = x.narrow({d}, 0, {n})",
    "x = x[:, 1:]",
    "x = x[..., ::{k}]",
    "x = x[..., : {n}]",
    "x = x.select({d}, 1)",
    "x = x.unsqueeze(1).expand([-1, {k}] + list(x.shape[1:]))",
    "x = x.unfold({d}, {k}, {j})",
    "x = x.unfold(-1, {n}, {j})",
    "x = x.flip([{d}])",
    "x = x.roll({k}, {d})",
]
PIECES = [
    "x = x.tensor_split({k}, {d})[-1]",
    "a, b = x.tensor_split(2, {d})\nx = torch.cat([b, a], {d})",
    "a, b = x.tensor_split([{n}], {d})\nx = torch.cat([b, a], {d})",
    "a, b = x.chunk(2, {d})\nx = torch.cat([b, a], {d})",
    "x = x.split({n}, {d})[0]",
    "x = x.split({k}, {d})[0]",
    "x = torch.cat([x, x * 2], {d})",
    "x = torch.stack([x, -x], {d})",
    "x = x.repeat_interleave({k}, {d})",
    "x = x.repeat_interleave({n}, {d})",
    "x = F.pad(x, [{k}, {j}])",
    "x = F.pad(x, [{n}, 0], value=2.0)",
    "x = F.pad(x, [1, 0], value=float({k}))",
    "x = F.pad(x, [1, 1], mode='replicate')",
    "x = F.pad(x, [1, 0], mode='circular')",
    "x = x.diff(1, {d})",
    "x = x.cumsum({d})",
    "x = x.sum({d})",
    "x = x.amax({d}, True)",
    "x = F.max_pool1d(x, {k})",
    "x = F.max_pool2d(x, {k})",
    "x = F.max_pool1d(x, [{n}])",
    "x = F.adaptive_max_pool1d(x, [{k}])",
    "x = F.interpolate(x, scale_factor=2.0)",
    "x = x.index_add({d}, torch.arange(x.size({d})) // 2, x)",
    "x = x.scatter_add({d}, torch.zeros_like(x).long(), x)",
]
WRITES = [
    "x = x.clone()\nx[:, 0] = {k}",
    "x = x.clone()\nx[..., -1:] += {k}",
    "x = x.clone()\nx[x > 1] = {k}",
    "x = x.clone()\nv = x[0]\nv.mul_({k})",
    "x = x.clone()\nx.transpose(0, {d})[0].add_({k})",
    "x = x.clone()\nx.unsqueeze(0).mul_({k})",
    "x = x.clone()\nv = x.transpose(0, {d})\nx.add_({k})\nx = v",
    "x = x.clone()\na, b = x.tensor_split(2, {d})\nb.neg_()",
    "x = x.clone()\nx.narrow({d}, 1, 1).zero_()",
]
ARITHMETIC = [
    "x = x * ({n})",
    "x = x + x.new_ones([x.size(-1)]) * ({n})",
    "x = x + torch.arange(x.size(-1), dtype=x.dtype)",
    "x = x + torch.full_like(x, {k})",
    "x = x * (({n} - 5) // {k})",
    "x = x.clamp(-{k}, {j})",
    "x = x.relu()",
]
# Each is safe only while the values are exact, since a rounding error could change the outcome.
STEPWISE = [
    "x = x // {k}",
    "x = x % {k}",
    "x = torch.where(x > 0, x, x * {k})",
    "x = x * (x > 0).any({d}, True)",
    "x = x * x.any({d}, True)",
    "x = x.masked_fill(x < 0, {k})",
    "x = torch.atan2(x + 0.125, x.flip([{d}]))",
]
ROUNDING = [
    "x = x / ({n})",
    "x = x / math.sqrt(x.size({d}))",
    "x = x.sum({d}) / x.size({d})",
    "x = x.mean({d}, True)",
    "x = x.softmax({d})",
    "x = F.layer_norm(x, x.shape[1:], eps=0.1)",
    "x = F.instance_norm(x, eps=0.1)",
    "x = F.group_norm(x, 2, eps=0.1)",
    "x = x.var({d}, keepdim=True)",
    "x = torch.linalg.norm(x, dim={d}, keepdim=True)",
    "x = F.softplus(x, 2.0, 30.0)",
    "x = F.avg_pool1d(x, {k})",
    "x = F.avg_pool1d(x, [{n}])",
    "x = F.avg_pool2d(x, [{k}, {j}], ceil_mode=True)",
    "x = F.adaptive_avg_pool1d(x, [{k}])",
    "x = F.adaptive_avg_pool2d(x, [{k}, {n}])",
    "x = F.conv1d(x, x.new_ones([2, x.size(1), {k}]), padding={j})",
]
# Python's own control flow, which scripts have in another form. {then} and {otherwise} are steps that keep the shape.
BRANCHES = [
    "if {test}:\n{then}",
    "if {test}:\n{then}\nelse:\n{otherwise}",
    "for _ in range(2):\n    if {test}:\n        break\n{then}",
    "if {test}:\n{then}\n    return x",
    "try:\n    if {test}:\n        raise ValueError\n{then}\nexcept ValueError:\n{otherwise}",
    "try:\n    assert {test}\nexcept AssertionError:\n{then}\nfinally:\n{otherwise}",
    "if x.abs().max() > 1000 or x.size({d}) > 1000:\n    raise ValueError('too large')",
]
ON_SIZES = ["x.size({d}) % 2", "x.size({d}) > {k} + {j}", "len(x) == {k}", "x.size(0) < x.size(-1)"]
ON_VALUES = ["x.flatten()[0] > 0", "x.float().sum() > 0", "x.flatten()[-1].item() < {j}", "(x > {k}).any()"]
SHAPE_KEEPING = [*WRITES[:3], *ARITHMETIC, "x = x.flip([{d}])", "x = x.roll({k}, {d})", "x = x.cumsum({d})"]
DTYPES = [torch.float32, torch.float32, torch.float64, torch.int64, torch.int32, *[torch.float16] * (TORCH >= (2, 2))]
_MOST_BRANCHES = 2
_LARGEST, _MOST_ELEMENTS = 500, 20_000  # float16 holds quarters exactly up to 512


@dataclass
class Program:
    source: str
    shapes: list
    dtype: torch.dtype
    opset: int

    def inputs(self):
        """Multiples of a quarter, so that most operators are exact in every dtype."""
        generator = torch.Generator().manual_seed(0)
        quarters = (torch.randint(-12, 13, shape, generator=generator) for shape in self.shapes)
        return [((each / 4 if self.dtype.is_floating_point else each).to(self.dtype),) for each in quarters]

    def runs_alike_on_every_path(self, tests):
        """A side on which eager fails, or gives another dtype, would rightly get a guard."""
        if tests and "math." in self.source:  # so would a lost number, on a path that no input here may take
            return False
        variants = [self]
        for answers in itertools.product(["True", "False"], repeat=len(tests)) if tests else ():
            source = self.source
            for test, answer in zip(tests, answers):
                source = source.replace(f" {test}:", f" {answer}:").replace(f"assert {test}\n", f"assert {answer}\n")
            variants.append(replace(self, source=source))
        if not all(each.runs_alike() for each in variants):
            return False
        return len({eager(model_of(each.source), each.inputs()[0])[0].dtype for each in variants}) == 1

    def runs_alike(self):
        """Whether eager takes every input, and gives each a result of one rank and of moderate values."""
        try:
            results = [eager(model_of(self.source), args)[0] for args in self.inputs()]
        except (RuntimeError, IndexError, ValueError, TypeError, AssertionError, ZeroDivisionError):
            return False
        is_moderate = all(0 < y.numel() < _MOST_ELEMENTS and y.double().abs().max() < _LARGEST for y in results)
        return is_moderate and len({y.dim() for y in results}) == 1 and 0 < results[0].dim() < 6


def _with_sides(step, rng):
    then, otherwise = (textwrap.indent(rng.choice(SHAPE_KEEPING), "    ") for _ in range(2))
    return step.replace("{then}", then).replace("{otherwise}", otherwise)


def _filled(step, rng):
    step = step.replace("{n}", rng.choice(SIZES))
    return step.format(d=rng.choice([0, 1, 2, -1, -2]), k=rng.choice([2, 2, 3, 4]), j=rng.choice([1, 2]))


@st.composite
def programs(draw, route):
    """Example sizes come from the same few numbers as the literals, so that the two are often equal."""
    rng = draw(st.randoms(use_true_random=True))
    example = [rng.choice([2, 2, 3, 4, 4, 6]) for _ in range(rng.choice([2, 3, 3, 4]))]
    dynamic = [axis for axis in range(len(example)) if rng.random() < 0.6]
    others = [
        [size + rng.choice(steps) * (axis in dynamic) for axis, size in enumerate(example)]
        for steps in ([2, 4], [1, 3, 6])
    ]
    highest = 17 if TORCH < (2, 1) else 18 if TORCH < (2, 3) else 20
    opset = rng.choice([18, 18, 21 if TORCH >= (2, 9) else 18] if route == "dynamo" else [11, 13, 16, highest, highest])
    program = Program("return x + 0", [example, *others], rng.choice(DTYPES), opset)

    lines, tests, is_exact, length = [], [], True, draw(st.integers(2, 6))
    for _ in range(20 * length):
        kinds = [VIEWS, VIEWS, PIECES, PIECES, WRITES, ARITHMETIC, ROUNDING, *[STEPWISE] * is_exact]
        may_branch = route != "script" and len(tests) < _MOST_BRANCHES
        kind = rng.choice([*kinds, *[BRANCHES] * 2 * may_branch])
        test = _filled(rng.choice(ON_SIZES + ON_VALUES * is_exact), rng)
        step = _filled(_with_sides(rng.choice(kind), rng).replace("{test}", test), rng)
        longer = replace(program, source="\n".join([*lines, step, "return x"]))
        its_tests = [*tests, test] if kind is BRANCHES else tests
        is_safe = is_exact or "x > " not in step
        if len(lines) < length and is_safe and longer.runs_alike_on_every_path(its_tests):
            program, lines, tests = longer, [*lines, step], its_tests
            is_exact = is_exact and kind is not ROUNDING and "atan2" not in step
    return program

"""A Triton kernel behind an autograd.Function, as libraries ship theirs."""

import torch
import triton
import triton.language as tl

BLOCK = 64


@triton.jit
def _double(source, target, count, block: tl.constexpr):
    places = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(target + places, tl.load(source + places, mask=places < count) * 2, mask=places < count)


class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        y = torch.empty_like(x)
        count = int(x.numel())
        _double[(triton.cdiv(count, BLOCK),)](x, y, count, BLOCK)
        return y

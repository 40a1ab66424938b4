"""The noise of a seed, as ONNX nodes. `_replay.stream` computes the same in numpy, and docs/noise.md states it.

Philox gives the same bits in two forms. `wide` needs 64-bit products and bitwise operators, and is fast. `narrow`
computes on single bytes, which every runtime can. `numbers` turns the words of either into a draw.
"""

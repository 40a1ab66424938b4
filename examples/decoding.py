"""Decode 20 tokens from DistilGPT2 through one exported step, with no wrapper around the model.

Needs transformers, and downloads the model (350 MB) on first use.
"""

from __future__ import annotations

import tempfile
from pathlib import Path

import onnxruntime
import torch
import transformers

import symbolics

NAME, PROMPT, COUNT = "distilbert/distilgpt2", "The quickest way to learn a language is", 20


def export_step(model: transformers.PreTrainedModel, path: Path) -> None:
    """The example is a step as any other: some new tokens, and the cache of those before them."""
    cache = model(torch.zeros(2, 3, dtype=torch.int64), use_cache=True).past_key_values
    example = {"input_ids": torch.zeros(2, 2, dtype=torch.int64), "past_key_values": cache}
    shapes = torch.export.ShapesCollection()
    shapes[example["input_ids"]] = {0: "batch", 1: "new"}
    for layer in cache.layers:
        shapes[layer.keys] = shapes[layer.values] = {0: "batch", 2: "past"}
    with symbolics.installed():
        described = shapes.dynamic_shapes(model, (), example)
        torch.onnx.export(model, (), path, kwargs=example, dynamic_shapes=described, verbose=False)


def decode(path: Path, model: transformers.PreTrainedModel, prompt: torch.Tensor, count: int) -> list[int]:
    """Each step's cache feeds the next. The first needs one that is not empty, so PyTorch reads one token."""
    layers = model(prompt[:, :1], use_cache=True).past_key_values.layers
    cache = [tensor.numpy() for layer in layers for tensor in (layer.keys, layer.values)]
    session = onnxruntime.InferenceSession(path)
    names = [each.name for each in session.get_inputs()]
    ids, tokens = prompt[:, 1:].numpy(), []
    for _ in range(count):
        logits, *cache = session.run(None, dict(zip(names, [ids, *cache])))
        ids = logits[:, -1:].argmax(-1)
        tokens.append(ids.item())
    return tokens


def decode_eagerly(model: transformers.PreTrainedModel, prompt: torch.Tensor, count: int) -> list[int]:
    ids = prompt
    for _ in range(count):
        ids = torch.cat([ids, model(ids).logits[:, -1:].argmax(-1)], 1)
    return ids[0, -count:].tolist()


@torch.no_grad()
def main() -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    prompt = tokenizer(PROMPT, return_tensors="pt").input_ids
    with tempfile.TemporaryDirectory() as folder:
        export_step(model, Path(folder, "step.onnx"))
        tokens = decode(Path(folder, "step.onnx"), model, prompt, COUNT)
    print(PROMPT + tokenizer.decode(tokens))
    assert tokens == decode_eagerly(model, prompt, COUNT)
    print(f"The file and PyTorch give the same {COUNT} tokens.")


if __name__ == "__main__":
    main()

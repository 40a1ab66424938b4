"""Export transformers' language models unmodified, from tiny configs, on dynamo, and judge them at two sizes.

A batch is padded on the left, and only its real positions are compared. With --cache the file is a decoding step:
the model's own cache object goes in and comes out, and the file's cache outputs are fed back to it, in order.
"""

from __future__ import annotations

import argparse
import collections
import contextlib
import copy
import functools
import logging
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import warnings
import zlib
from typing import Any

sys.dont_write_bytecode = True
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["HF_HUB_OFFLINE"] = "1"

import numpy as np  # noqa: E402
import onnxruntime as ort  # noqa: E402
import torch  # noqa: E402
import transformers  # noqa: E402
from judge import Shortfall, stage  # noqa: E402
from transformers.models.auto import modeling_auto  # noqa: E402

KINDS = {
    "causal": (transformers.AutoModelForCausalLM, modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES),
    "masked": (transformers.AutoModelForMaskedLM, modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES),
}
TINY = {
    2: "num_hidden_layers num_layers n_layer n_layers decoder_layers encoder_layers num_experts_per_tok moe_topk",
    4: "num_attention_heads n_head n_heads decoder_attention_heads encoder_attention_heads num_key_value_heads "
    "num_experts num_local_experts n_routed_experts",
    1: "n_group topk_group first_k_dense_replace pad_token_id bos_token_id eos_token_id",
    16: "head_dim rotary_dim kv_lora_rank q_lora_rank v_head_dim qk_head_dim",
    8: "qk_rope_head_dim qk_nope_head_dim",
    64: "hidden_size n_embd d_model embedding_size intermediate_size moe_intermediate_size ffn_dim decoder_ffn_dim "
    "encoder_ffn_dim shared_expert_intermediate_size word_embed_proj_dim",
    128: "vocab_size",
}
BATCHES = [(2, 5), (3, 9)]


def build(kind: str, name: str) -> torch.nn.Module:
    usual = transformers.AutoConfig.for_model(name).to_dict()
    sizes = {key: size for size, keys in TINY.items() for key in keys.split() if isinstance(usual.get(key), int)}
    if usual.get("layer_types"):
        kinds = list(dict.fromkeys(usual["layer_types"]))
        sizes["layer_types"] = [kinds[0], kinds[-1]]
    config = transformers.AutoConfig.for_model(name, **sizes, initializer_range=0.1)
    if "is_decoder" in usual and kind == "causal":
        config.is_decoder = True
    with torch.device("meta"):
        if sum(each.numel() for each in KINDS[kind][0].from_config(config).parameters()) > 1e7:
            raise ValueError("the config does not shrink")
    torch.manual_seed(0)
    return KINDS[kind][0].from_config(config, dtype=torch.float32).eval()


def padded(batch: int, length: int) -> dict[str, Any]:
    mask = (torch.arange(length) >= torch.arange(batch)[:, None]).long()
    return {"input_ids": torch.randint(3, 100, (batch, length)), "attention_mask": mask}


def tensors_in(value: Any) -> list[torch.Tensor]:
    """A cache's tensors, in the order of its attributes."""
    if isinstance(value, torch.Tensor):
        return [value]
    parts = value if isinstance(value, (list, tuple)) else getattr(value, "__dict__", value)
    parts = parts.values() if isinstance(parts, dict) else parts if isinstance(parts, (list, tuple)) else ()
    return [each for part in parts for each in tensors_in(part)]


def next_step(before: dict[str, Any], cache: Any, length: int) -> dict[str, Any]:
    ids = torch.randint(3, 100, (len(before["input_ids"]), length))
    mask = torch.cat([before["attention_mask"], torch.ones_like(ids)], 1)
    return {"input_ids": ids, "attention_mask": mask, "past_key_values": cache, "use_cache": True}


def calls(model: Any, args: argparse.Namespace) -> list[dict[str, Any]]:
    prompts = [padded(*size) for size in BATCHES]
    if not args.cache:
        return [each | ({"use_cache": False} if args.kind == "causal" else {}) for each in prompts]
    return [next_step(each, model(**each, use_cache=True).past_key_values, n) for each, n in zip(prompts, (2, 1))]


def export(model: Any, example: dict[str, Any], path: str, args: argparse.Namespace) -> None:
    if args.exporter == "transformers":
        from transformers.exporters.exporter_onnx import OnnxConfig, OnnxExporter

        exported = OnnxExporter().export(model, example, config=OnnxConfig(dynamic=True))
        return OnnxExporter.save_program(exported.program, path)
    sizes = torch.export.ShapesCollection()
    for tensor in (example["input_ids"], example["attention_mask"]):
        sizes[tensor] = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    for tensor in tensors_in(example.get("past_key_values")):
        sizes[tensor] = dict.fromkeys(range(tensor.dim()), torch.export.Dim.AUTO)
    torch.onnx.export(model, (), path, kwargs=example, dynamic_shapes=sizes.dynamic_shapes(model, (), example))


def compare(got: np.ndarray, want: torch.Tensor, call: dict[str, Any]) -> None:
    real = call["attention_mask"][:, -want.size(1) :].bool().numpy()
    if got.shape != want.shape or not np.allclose(got[real], want.numpy()[real], rtol=2e-3, atol=2e-3):
        raise Shortfall("WRONG", f"the logits differ at shape {tuple(want.shape)}")


def judge(name: str, args: argparse.Namespace, path: str) -> None:
    with stage("case"), torch.no_grad():
        model = build(args.kind, name)
        given = calls(model, args)
        results = [model(**copy.deepcopy(call)) for call in given]
        if not all(each.logits.isfinite().all() for each in results):
            raise ValueError("eager's logits are not finite")
    with stage("export"):
        export(model, copy.deepcopy(given[0]), path, args)
    with stage("load"):
        session = ort.InferenceSession(path)
    names = [each.name for each in session.get_inputs()]

    def run(call: dict[str, Any], cache: list[np.ndarray]) -> list[np.ndarray]:
        feed = {key: call[key].numpy() for key in ("input_ids", "attention_mask") if key in names}
        return session.run(None, feed | dict(zip([key for key in names if key not in feed], cache)))

    for call, result in zip(given, results):
        with stage("run"), torch.no_grad():
            logits, *cache = run(call, [each.numpy() for each in tensors_in(call.get("past_key_values"))])
            compare(logits, result.logits, call)
            if args.cache:
                later = next_step(call, result.past_key_values, 1)
                compare(run(later, cache)[0], model(**later).logits, later)


def verdict(args: argparse.Namespace, name: str) -> tuple[str, str, str]:
    def give_up(*_: Any) -> None:
        raise TimeoutError(f"no answer in {args.timeout} s")

    sink = os.open(os.devnull, os.O_WRONLY)
    os.dup2(sink, 1), os.dup2(sink, 2)
    signal.signal(signal.SIGPROF, give_up)
    signal.setitimer(signal.ITIMER_PROF, args.timeout, 1)
    with warnings.catch_warnings(record=True) as caught, tempfile.TemporaryDirectory() as folder:
        warnings.simplefilter("always")
        try:
            judge(name, args, f"{folder}/model.onnx")
            outcome = "ok", f"{time.process_time():.0f} s"
        except Shortfall as shortfall:
            outcome = shortfall.stage, str(shortfall)
        signal.setitimer(signal.ITIMER_PROF, 0)
    if any(each.category.__name__ == "ExportWarning" for each in caught) and outcome[0] != "export":
        outcome = "alarm" if outcome[0] == "ok" else "warned", outcome[1]
    return name, *outcome


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="model types; all by default")
    parser.add_argument("--kind", choices=KINDS, default="causal")
    parser.add_argument("--exporter", choices=("symbolics", "stock", "transformers"), default="symbolics")
    parser.add_argument("--cache", action="store_true")
    parser.add_argument("--part", default="0/1", help="K/N takes the Kth of N fixed parts")
    parser.add_argument("--need", type=float, default=1, help="the share of right files that exits 0")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--timeout", type=int, default=90, help="processor seconds for one model")
    args = parser.parse_args()

    logging.disable(logging.CRITICAL)
    torch.set_num_threads(1)
    part, parts = map(int, args.part.split("/"))
    names = args.names or [name for name in KINDS[args.kind][1] if zlib.crc32(name.encode()) % parts == part]
    if args.exporter == "symbolics":
        __import__("symbolics").install()
    with contextlib.redirect_stdout(None), warnings.catch_warnings(), tempfile.TemporaryDirectory() as folder:
        warnings.simplefilter("ignore")  # pay the imports once, before forking
        export(build("causal", "llama"), padded(2, 3) | {"use_cache": False}, f"{folder}/model.onnx", args)

    counts: collections.Counter[str] = collections.Counter()
    with multiprocessing.get_context("fork").Pool(args.jobs, maxtasksperchild=1) as pool:
        for name, outcome, detail in pool.imap_unordered(functools.partial(verdict, args), names):
            counts[outcome] += 1
            print(f"{outcome:8}{name}  {detail[:170]}", flush=True)
    tried = sum(counts.values()) - counts["case"]
    print(f"{counts['ok']} of {tried} right, {counts['WRONG']} silently wrong; {counts['case']} have no tiny config")
    return int(counts["WRONG"] > 0 or counts["ok"] < args.need * tried)


if __name__ == "__main__":
    sys.exit(main())

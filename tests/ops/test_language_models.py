"""transformers' models from tiny configs, called as people call them."""

import copy
import io
import runpy
from pathlib import Path

import onnxruntime
import pytest
import torch
from harness import TORCH, assert_close, no_export_warning

import symbolics

transformers = pytest.importorskip("transformers")
pytestmark = pytest.mark.skipif(TORCH < (2, 11), reason="not tested on older versions")

TINY = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "initializer_range": 0.2}
HEADS = {"num_attention_heads": 4, "num_key_value_heads": 2}


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


def built(name, **options):
    return transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(name, **options)).eval()


def test_the_example_decodes_as_pytorch_does(tmp_path):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "decoding.py"))
    model = built("gpt2", vocab_size=64, n_embd=32, n_layer=2, n_head=4, initializer_range=0.3)
    with no_export_warning():
        example["export_step"](model, tmp_path / "step.onnx")
    prompt = torch.randint(64, (1, 4))
    assert example["decode"](tmp_path / "step.onnx", model, prompt, 20) == example["decode_eagerly"](model, prompt, 20)


def test_a_sliding_cache_past_its_window():
    model = built("mistral", sliding_window=4, **TINY, **HEADS)
    cache = model(torch.randint(64, (2, 7)), use_cache=True).past_key_values
    example = {"input_ids": torch.randint(64, (2, 1)), "past_key_values": copy.deepcopy(cache)}
    with symbolics.installed():
        program = torch.onnx.export(model, (), kwargs=example, verbose=False)
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    names = [each.name for each in session.get_inputs()]
    assert names[-1] == "past_key_values.layers.0.cumulative_length"
    layer = cache.layers[0]
    state = [torch.as_tensor(getattr(layer, name.rpartition(".")[2])).numpy() for name in names[1:]]
    for ids in torch.randint(64, (5, 2, 1)):
        logits, *state = session.run(None, dict(zip(names, [ids.numpy(), *state])))
        assert_close([logits], [model(ids, past_key_values=cache).logits], 1e-3)


def test_a_mixture_of_experts(exporter_route):
    model, file = built("mixtral", num_local_experts=4, **TINY, **HEADS), io.BytesIO()
    example = {"input_ids": torch.randint(64, (2, 5)), "use_cache": False}
    options = {"input_names": ["ids"], "dynamic_axes": {"ids": {0: "batch", 1: "length"}}, "dynamo": False}
    if exporter_route == "dynamo":
        options = {"dynamic_shapes": {"input_ids": {0: "batch", 1: "length"}, "use_cache": None}}
    with symbolics.installed() as report:
        torch.onnx.export(model, (), file, kwargs=example, verbose=False, **options)
    assert any("grouped_mm" in fix.operator for fix in report)
    assert symbolics.verify(model, file.getvalue(), (torch.randint(64, (3, 9)),), kwargs={"use_cache": False}).ok


def test_whispers_decoder_takes_keywords_in_a_trace():
    sizes = {"d_model": 16, "decoder_layers": 1, "encoder_layers": 1, "decoder_ffn_dim": 16, "encoder_ffn_dim": 16}
    config = transformers.WhisperConfig(decoder_attention_heads=2, encoder_attention_heads=2, **sizes)
    decoder, file = transformers.WhisperModel(config).decoder.eval(), io.BytesIO()

    def call(batch, length):
        return {"input_ids": torch.randint(64, (batch, length)), "encoder_hidden_states": torch.randn(batch, 6, 16)}

    axes = {"input_ids": {0: "batch", 1: "length"}, "encoder_hidden_states": {0: "batch"}}
    with symbolics.installed():
        torch.onnx.export(decoder, (), file, kwargs=call(2, 3), dynamic_axes=axes, dynamo=False)
    assert symbolics.verify(decoder, file.getvalue(), (), kwargs=call(3, 5)).ok


@pytest.mark.slow
def test_a_side_for_one_token_gives_no_warning_about_inputs_that_the_model_rejects():
    layers = {"num_hidden_layers": 2, "layer_types": ["full_attention", "linear_attention"]}
    model = built("minimax", num_local_experts=2, num_attention_heads=4, num_key_value_heads=4, **(TINY | layers))

    def call(length):
        mask = torch.ones(2, length, dtype=torch.int64)
        return {"input_ids": torch.randint(64, (2, length)), "attention_mask": mask, "use_cache": False}

    axes = dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)
    shapes = {"input_ids": axes, "attention_mask": axes, "use_cache": None}
    with symbolics.installed(), no_export_warning():
        program = torch.onnx.export(model, (), kwargs=call(5), dynamic_shapes=shapes, verbose=False)
    for length in (1, 9):
        assert symbolics.verify(model, program.model_proto.SerializeToString(), (), kwargs=call(length)).ok

"""Make a downloaded Piper voice repeatable: the same audio for one seed, and other audio for another.

Needs `pip install huggingface_hub`, and downloads 60 MB.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import symbolics

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
PHONEMES = "həlˈoʊ wˈɜːld."  # noqa: RUF001

original = hf_hub_download("rhasspy/piper-voices", VOICE)
config = json.loads(Path(hf_hub_download("rhasspy/piper-voices", f"{VOICE}.json")).read_bytes())

# Piper begins with "^", ends with "$", and puts "_" after every phoneme.
symbols = ["^", "_", *(each for phoneme in PHONEMES for each in (phoneme, "_")), "$"]
ids = np.array([[number for symbol in symbols for number in config["phoneme_id_map"][symbol]]])


def speak(path, noise_scale, **more):
    scales = np.array([0.667 * noise_scale, 1, 0.8 * noise_scale], np.float32)
    feed = {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales, **more}
    return onnxruntime.InferenceSession(path).run(None, feed)[0]


with tempfile.TemporaryDirectory() as folder:
    seeded = Path(folder, "seeded.onnx")
    print(symbolics.repair(original, seeded, noise="seed"))

    first, again, other = (speak(seeded, 1, noise_seed=np.array(seed)) for seed in (7, 7, 8))
    assert np.array_equal(first, again) and not np.array_equal(first, other)
    print(f"Seed 7 gives the same {first.size} samples twice. Seed 8 gives {other.size} others.")

    np.testing.assert_allclose(speak(seeded, 0, noise_seed=np.array(7)), speak(original, 0), atol=1e-6)
    print("With its noise scales at 0, the voice is the original's.")

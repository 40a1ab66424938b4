"""`repair` loses nothing of a file, and writes it safely."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from harness import no_export_warning, runner
from onnx import helper, numpy_helper
from onnx_files import parsed, repaired, repaired_bytes, run_with_seed

import symbolics

pytestmark = pytest.mark.smoke
NOISY = "g (float[4] in0) => (float[4] y) { noise = RandomNormalLike(in0)  y = Add(noise, weight) }"
WEIGHT = np.array([0, 100, 0, 200], np.float32)


def noisy():
    proto = parsed(NOISY)
    proto.graph.initializer.append(numpy_helper.from_array(WEIGHT, "weight"))
    return proto


def assert_adds_the_weight(result):
    np.testing.assert_allclose(result, WEIGHT, atol=6)


@pytest.fixture
def stored(tmp_path):
    """The path of a file with external weights."""
    (tmp_path / "source").mkdir()
    path = tmp_path / "source" / "model.onnx"
    onnx.save(noisy(), path, save_as_external_data=True, location="weights.data", size_threshold=0)
    return path


def run_file(path):
    session = onnxruntime.InferenceSession(str(path))
    feed = {"in0": WEIGHT, "noise_seed": np.array(0)}
    return session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})[0]


@pytest.mark.parametrize("settings", [{}, {"seed": 1}, {"noise": "seed"}, {"noise": "inputs"}], ids=str)
def test_a_file_without_draws_comes_out_byte_for_byte(settings):
    text = """g (float[N] in0) => (int64 y) {
        off = Constant<value = bool {0}>()
        t = Dropout(in0, , off)
        y = ArgMax<keepdims = 0>(t)
    }"""
    content = parsed(text).SerializeToString() + b"\xf8\x07\x01"  # and a field of a later ONNX
    assert repaired_bytes(content, **settings) == content


def test_a_sound_draw_needs_nothing():
    content = noisy().SerializeToString()
    assert repaired_bytes(content) == content


def test_sparse_tensors_stay_sparse():
    values, places = numpy_helper.from_array(WEIGHT[1::2], "weight"), numpy_helper.from_array(np.array([1, 3]))
    sparse = helper.make_sparse_tensor(values, places, [4])
    as_a_weight, as_a_constant = parsed(NOISY), parsed(NOISY)
    as_a_weight.graph.sparse_initializer.append(sparse)
    as_a_constant.graph.node.insert(0, helper.make_node("Constant", [], ["weight"], sparse_value=sparse))
    with no_export_warning():
        results = [repaired(each, noise="seed") for each in (as_a_weight, as_a_constant)]
    assert list(results[0].graph.sparse_initializer) == [sparse] and not results[0].graph.initializer
    assert results[1].graph.node[0].attribute[0].sparse_tensor == sparse
    for result in results:
        assert_adds_the_weight(run_with_seed(result, 0, torch.zeros(4))[0])


def test_descriptions_maps_and_other_domains_stay():
    proto = noisy()
    proto.opset_import[0].domain = "ai.onnx"
    proto.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    zip_map = helper.make_node("ZipMap", ["y"], ["z"], domain="ai.onnx.ml", classlabels_int64s=[1, 2, 3, 4])
    a_map = helper.make_map_type_proto(onnx.TensorProto.INT64, helper.make_tensor_type_proto(1, []))
    proto.graph.node.append(zip_map)
    proto.graph.output.append(helper.make_value_info("z", helper.make_sequence_type_proto(a_map)))
    proto.doc_string, proto.model_version, proto.domain, proto.producer_name = "model", 7, "org.example", "maker"
    proto.graph.doc_string, proto.graph.node[1].doc_string, proto.graph.input[0].doc_string = "graph", "node", "input"
    proto.metadata_props.add(key="licence", value="MIT")
    proto.training_info.add().algorithm.name = "training"
    with no_export_warning():
        result = repaired(proto, seed=1)
    for field in ("doc_string", "model_version", "domain", "producer_name", "training_info"):
        assert getattr(result, field) == getattr(proto, field)
    for field in ("doc_string", "input", "output", "initializer"):
        assert getattr(result.graph, field) == getattr(proto.graph, field)
    assert result.metadata_props[0].value == "MIT" and result.graph.node[1].doc_string == "node"
    assert_adds_the_weight(list(runner(result)(torch.zeros(4))[1][0].values()))


def test_the_models_that_onnx_ships_lose_nothing():
    """Later releases of onnx ship few. An earlier one has over a thousand."""
    paths = sorted((Path(onnx.__file__).parent / "backend/test/data").rglob("*.onnx"))
    assert paths
    for path in paths[:: len(paths) // 20 + 1]:
        content = path.read_bytes()
        before, after = (onnx.load_from_string(each) for each in (content, repaired_bytes(content)))
        assert (after.graph.input, after.graph.output) == (before.graph.input, before.graph.output), path


@pytest.mark.parametrize("noise", ["runtime", "seed"])
@pytest.mark.parametrize("destination", ["source/model.onnx", "source/other.onnx", "model.onnx"])
def test_external_weights_are_found_from_the_destination(stored, destination, noise, tmp_path):
    report = symbolics.repair(stored, tmp_path / destination, noise=noise)
    assert [fix.operator for fix in report] == ["RandomNormalLike"] * (noise == "seed")
    assert_adds_the_weight(run_file(tmp_path / destination))
    assert (stored.parent / "weights.data").read_bytes() == WEIGHT.tobytes()
    assert not list(tmp_path.rglob("*.tmp"))


@pytest.mark.parametrize("noise", ["runtime", "seed"])
def test_another_models_weights_are_not_overwritten(stored, noise, tmp_path):
    (tmp_path / "weights.data").write_bytes(b"another model's")
    symbolics.repair(stored, tmp_path / "model.onnx", noise=noise)
    assert (tmp_path / "weights.data").read_bytes() == b"another model's"
    assert_adds_the_weight(run_file(tmp_path / "model.onnx"))
    with pytest.raises(ValueError, match="holds the weights"):
        symbolics.repair(stored, stored.parent / "weights.data")


def test_a_download_cache_of_links_is_read(stored, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for each in stored.parent.iterdir():
        (tmp_path / "snapshot" / each.name).symlink_to(each)
    symbolics.repair(tmp_path / "snapshot/model.onnx", tmp_path / "model.onnx", noise="seed")
    assert_adds_the_weight(run_file(tmp_path / "model.onnx"))


def relocate(path, location):
    proto = onnx.load(path, load_external_data=False)
    proto.graph.initializer[0].external_data[0].value = location
    path.write_bytes(proto.SerializeToString())


def link_to_the_outside(path):
    (path.parent / "weights.data").rename(path.parent.parent / "outside")
    (path.parent / "weights.data").symlink_to(path.parent.parent / "outside")


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda path: path.unlink(), FileNotFoundError, "does not exist"),
        (lambda path: path.write_bytes(path.read_bytes()[:50]), ValueError, "cut short"),
        (lambda path: path.write_bytes(b""), ValueError, "cut short"),
        (lambda path: relocate(path, "gone"), FileNotFoundError, "'gone', which does not exist"),
        (lambda path: (path.parent / "weights.data").write_bytes(b"1"), ValueError, "cut short"),
        (lambda path: relocate(path, "../outside"), ValueError, "outside its folder"),
        (lambda path: relocate(path, str(path.parent.parent / "outside")), ValueError, "outside its folder"),
        (link_to_the_outside, ValueError, "outside its folder"),
    ],
)
def test_a_spoilt_file_gives_one_line_and_leaves_the_destination(stored, spoil, error, message, tmp_path):
    (tmp_path / "model.onnx").write_text("earlier")
    spoil(stored)
    with pytest.raises(error, match=message) as caught:
        symbolics.repair(stored, tmp_path / "model.onnx", noise="seed")
    assert "\n" not in str(caught.value) and (tmp_path / "model.onnx").read_text() == "earlier"


def test_a_failed_write_leaves_nothing(stored, tmp_path):
    (tmp_path / "taken.onnx").mkdir()
    with pytest.raises(IsADirectoryError):
        symbolics.repair(stored, tmp_path / "taken.onnx", noise="seed")
    assert {each.name for each in tmp_path.iterdir()} == {"source", "taken.onnx"}


def test_the_command(stored, tmp_path):
    def command(*arguments):
        return subprocess.run([sys.executable, "-m", "symbolics", *map(str, arguments)], capture_output=True, text=True)

    done = command(stored, "--output", tmp_path / "seeded.onnx", "--noise", "seed")
    assert done.returncode == 0 and "noise_seed" in done.stderr
    assert_adds_the_weight(run_file(tmp_path / "seeded.onnx"))
    failed = command("--noise", "seed", tmp_path / "missing.onnx", "--output", tmp_path / "seeded.onnx")
    assert failed.returncode == 1 and failed.stderr.endswith("does not exist\n") and failed.stderr.count("\n") == 1

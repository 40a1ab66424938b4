"""Draws survive the tools that people run on a file."""

import numpy as np
import onnx
import onnxslim
import pytest
import torch
from distribution_checks import assert_fits
from harness import export, export_as_is, model_of, require, runner, tensors
from scipy import stats

import symbolics

SOURCES = {
    "like_a_weight": "x + torch.randn_like(self.weight), x + torch.rand_like(self.weight)",
    "twins": "torch.randn_like(x.sin()), torch.randn_like(x.sin()), torch.rand_like(x), torch.rand_like(x)",
    "static": "x + torch.randn(4, 8), x + torch.randn(4, 8), x + torch.rand(4, 8), x + torch.normal(0.0, 1.0, (4, 8))",
    "from_sizes": "x + torch.randn(x.shape), x + x.new_empty(x.shape).uniform_(), x + torch.randint(999, x.shape)",
    "input_unused": "torch.randn(4, 8), torch.randn(4, 8)",
}


def assert_fresh_and_apart(proto):
    run = runner(proto)
    results = [each for _ in range(2) for each in run(torch.zeros(4, 8))]
    for position, result in enumerate(results):
        assert not any((result == earlier).mean() > 0.2 for earlier in results[:position])


def model_for(name):
    return model_of(SOURCES[name].replace("x", "c_in"), "c_in", weight=torch.nn.Parameter(torch.ones(4, 8)))


@pytest.mark.parametrize("options", [{}, {"seed": 1}, pytest.param({"target": "cpu"}, marks=pytest.mark.slow)], ids=str)
@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.slow_with(exporter_route="dynamo", options={"seed": 1})
def test_draws_survive_onnxslim(name, options, exporter_route):
    assert_fresh_and_apart(onnxslim.slim(export(model_for(name), tensors((4, 8)), exporter_route, **options)))


def test_a_table_alone_survives_onnxslim():
    require("dynamo")
    table = symbolics.translation_table()
    assert_fresh_and_apart(
        onnxslim.slim(export_as_is(model_for("static"), tensors((4, 8)), "dynamo", custom_translation_table=table))
    )


def test_the_input_stays_where_our_own_draw_is_all_that_is_left():
    proto = export(model_of("torch.randint(999, (4, 8))"), tensors((4, 8)), "trace")
    assert [each.name for each in proto.graph.input] == ["in0"]
    assert_fresh_and_apart(onnxslim.slim(proto))


def test_a_program_is_finished_and_survives_being_optimized_again(tmp_path):
    require("dynamo")
    with symbolics.installed():
        program = torch.onnx.export(
            model_for("static"),
            tensors((4, 8))[0],
            tmp_path / "m.onnx",
            dynamo=True,
            verbose=False,
            input_names=["in0"],
        )
    assert_fresh_and_apart(onnxslim.slim(onnx.load(tmp_path / "m.onnx")))
    program.optimize()
    assert_fresh_and_apart(onnxslim.slim(program.model_proto))


@pytest.mark.parametrize("tool", ["onnxruntime.transformers.float16", "onnxconverter_common.float16"])
def test_draws_survive_conversion_to_float16(tool, exporter_route):
    model, x = (
        model_of("torch.randint(0, 10, x.shape), torch.rand_like(x) - torch.rand_like(x), torch.randn_like(x) + x"),
        torch.zeros(200_000),
    )
    proto = pytest.importorskip(tool).convert_float_to_float16(
        export(model, [(x,)], exporter_route), keep_io_types=True
    )
    digits, difference, normal = runner(proto)(x)
    assert np.abs(np.bincount(digits, minlength=10) / len(x) - 0.1).max() < 0.005 and digits.max() == 9
    assert difference.var() == pytest.approx(1 / 6, abs=0.003)
    assert_fits(normal, stats.norm())


def test_a_lone_normal_draw_survives_onnxconverter_common():
    x = torch.zeros(200_000)
    proto = export(model_of("torch.randn_like(x)"), [(x,)], "trace")
    converter = pytest.importorskip("onnxconverter_common.float16")
    assert_fits(runner(converter.convert_float_to_float16(proto, keep_io_types=True))(x)[0], stats.norm())


def test_a_draw_stays_fresh_when_onnxslim_fixes_its_dynamic_size(route):
    proto = export(model_of("x + torch.randn(x.shape)"), tensors((2, 8), (3, 8)), route)
    run, x = runner(onnxslim.slim(proto, input_shapes=["in0:4,8"])), torch.ones(4, 8)
    assert (run(x)[0] != run(x)[0]).all()

"""verify on models that sample, and how close a file has to be."""

import json

import onnx
import pytest
import torch
from harness import OLD_RUNTIME, TORCH, export, model_of, needs_cpu_half, require, runner, tensors
from torch import nn

import symbolics

RECORD = "symbolics.draws"
needs_opset_18 = pytest.mark.skipif(TORCH < (2, 1), reason='noise="seed" needs opset 18')


def without_record(proto):
    del proto.metadata_props[:]
    return proto


def counted(model):
    model.calls = []
    model.register_forward_hook(lambda module, *_: module.calls.append(1))
    return model


def wrong_pair(name):
    """The model, the file's program, the input, and verify's options."""
    x, masked = torch.randn(8, 50), torch.rand(8, 6) * torch.tensor([1.0, 1, 0, 1, 1, 1])
    hidden = "torch.cat([torch.randn_like(x), torch.full_like(x, {})])"
    return {
        "gain": ("x + torch.randn_like(x)", "x * 1.02 + torch.randn_like(x)", x * 2, {}),
        "gain_of_normal": ("torch.normal(x, 0.5)", "torch.normal(x * 0.98, 0.5)", x, {}),
        "temperature": ("torch.multinomial(x.softmax(1), 1)", "torch.multinomial((x / 0.8).softmax(1), 1)", x, {}),
        "categorical": ("D.Categorical(logits=x).sample()", "D.Categorical(logits=x * 1.25).sample()", x, {}),
        "offset": ("torch.randn_like(x)", "torch.randn_like(x) + 1000", x, {"runs": 10}),
        "offset_of_one": ("torch.rand(1) * x[0, 0]", "torch.rand(1) * x[0, 0] - 50", x, {"runs": 10}),
        "bound": ("torch.randint(100, x.shape)", "torch.randint(101, x.shape)", x, {}),
        "lower_bound": ("torch.randint_like(x, 0, 100)", "torch.randint_like(x, -1, 100)", x, {}),
        "zero_weight": ("torch.multinomial(x, 1)", "torch.multinomial(x + 0.02, 1)", masked, {"runs": 1000}),
        "zero_weight_replaced": (
            "torch.multinomial(x, 4, True)",
            "torch.multinomial(x + 0.01, 4, True)",
            masked,
            {"runs": 1000},
        ),
        "replacement": ("torch.multinomial(x.exp(), 4)", "torch.multinomial(x.exp(), 4, True)", x / 9, {}),
        "permutation": ("torch.randperm(50) + x[0].long()", "torch.randint(50, (50,)) + x[0].long()", x * 0, {}),
        "nan": (hidden.format("-math.inf"), hidden.format("math.nan"), x, {}),
        "nan_masked": (
            "x.masked_fill(torch.rand_like(x) < 0.1, -math.inf)",
            "x.masked_fill(torch.rand_like(x) < 0.1, math.nan)",
            x,
            {},
        ),
        "no_noise": ("x + 0.01 * torch.randn_like(x)", "x + 0", x + 100, {}),
        "no_uniform_noise": ("x + 0.01 * torch.rand_like(x)", "x + 0 * torch.rand_like(x)", x + 100, {}),
    }[name]


WRONG = "gain gain_of_normal temperature categorical offset offset_of_one bound lower_bound zero_weight"
WRONG += " zero_weight_replaced replacement permutation nan nan_masked no_noise no_uniform_noise"


@pytest.mark.parametrize("has_record", [True, False], ids=["recorded", "unrecorded"])
@pytest.mark.parametrize("name", WRONG.split())
@pytest.mark.slow_with(
    has_record=False, name={"gain_of_normal", "offset_of_one", "lower_bound", "zero_weight_replaced", "nan_masked"}
)
def test_plainly_wrong_files_fail(name, has_record):
    source, wrong, x, options = wrong_pair(name)
    strip = (lambda proto: proto) if has_record else without_record
    options = {"runs": 400, **options}
    assert not symbolics.verify(model_of(source), strip(export(model_of(wrong), [(x,)], "trace")), (x,), **options)
    right = symbolics.verify(model_of(source), strip(export(model_of(source), [(x,)], "trace")), (x,), **options)
    assert right and right.checks[0].compared_by == ("value, same noise" if has_record else "distribution")


@needs_cpu_half
@pytest.mark.parametrize("source", ["x.softmax(-1)", "x.log_softmax(-1).exp()"])
def test_a_flat_half_softmax_fails(source):
    model, inputs = model_of(source), tensors((2, 32000), dtype=torch.half, std=1)
    assert not symbolics.verify(model, export(model_of("(x * 0).softmax(-1)"), inputs, "trace"), inputs)
    symbolics.verify(model, export(model, inputs, "trace"), inputs).assert_ok()


def test_small_noise_of_the_wrong_size_on_large_values_fails():
    inputs = tensors((8, 8), mean=100)
    file = export(model_of("x + 0.012 * torch.randn_like(x)"), inputs, "trace")
    assert "another effect" in str(symbolics.verify(model_of("x + 0.01 * torch.randn_like(x)"), file, inputs))


@pytest.mark.parametrize(
    ("model", "shape", "size"),
    [
        (model_of("x @ x.T"), (128, 1024), 30),
        (nn.Linear(4096, 64), (8, 4096), 3000),
        (nn.Conv1d(1, 8, 400), (1, 1, 16000), 8000),
        (nn.Conv2d(16, 8, 5, bias=False), (1, 16, 32, 32), 1e-9),
        (model_of("(x - x.mean(1, keepdim=True)).sum(1)"), (16, 1000), 1),
    ],
    ids=["gram", "linear", "audio", "tiny", "cancelling"],
)
def test_tolerance_follows_the_scale_and_eagers_rounding(model, shape, size):
    inputs = tensors(shape, mean=0, std=size)
    file = export(model.eval(), inputs, "trace")
    symbolics.verify(model, file, inputs).assert_ok()
    if len(model(*inputs[0]).shape) > 1:
        assert not symbolics.verify(lambda x: model(x) * 1.002, file, inputs)


def test_explicit_tolerances_get_nothing_added():
    model, inputs = model_of("x @ x.T"), tensors((128, 1024), mean=0, std=30)
    assert not symbolics.verify(lambda x: model(x) + 0.002, export(model, inputs, "trace"), inputs, rtol=0, atol=1e-3)


@needs_cpu_half
def test_a_flip_on_a_threshold_is_no_alarm():
    model, inputs = model_of("torch.bernoulli((x * 0.3).sigmoid() * 0.9)"), tensors((100, 200), dtype=torch.half)
    symbolics.verify(model, export(model, inputs, "trace"), inputs).assert_ok()


SAMPLERS = "x + torch.randn_like(x), F.dropout(x, 0.3, True), torch.poisson(x.abs()), torch.randint(7, x.shape), x * 2"


@pytest.mark.smoke
@pytest.mark.parametrize("noise", ["runtime", pytest.param("seed", marks=needs_opset_18), "inputs"])
@pytest.mark.slow_with(route="dynamo", noise={"seed", "inputs"})
def test_a_model_that_samples_needs_few_eager_runs(noise, route):
    model, inputs = model_of(SAMPLERS), tensors((2, 3), (4, 5))
    file = export(model, inputs, route, opset=18 if TORCH >= (2, 1) else 17, noise=noise)
    result = symbolics.verify(counted(model), file, inputs[1])
    assert result and len(model.calls) <= 30 and "distribution" not in str(result)
    assert [check.random for check in result.checks] == [True] * 4 + [False]


@pytest.mark.parametrize("options", [{"seed": 3}, {"target": "cpu"}], ids=str)
def test_other_settings_are_recorded_too(options):
    model, inputs = model_of("x + torch.randn_like(x), torch.randn_like(x)"), tensors((2, 3), (4, 5))
    result = symbolics.verify(model, export(model, inputs, "trace", **options), inputs)
    assert result and {check.compared_by for check in result.checks} == {"value, same noise"}


def test_draws_in_bodies_and_functions_are_compared_by_value():
    require("script")
    source = "for _ in range(x.size(0)):\n    x = x * {} + torch.randn_like(x)\nreturn x + torch.rand_like(x)"
    model, inputs = counted(model_of(source.format(1.0))), tensors((2, 3), (4, 5))
    right, wrong = (export(model_of(source.format(gain)), inputs, "script") for gain in (1.0, 1.01))
    assert symbolics.verify(model, right, inputs[1], runs=100) and len(model.calls) <= 30
    assert not symbolics.verify(model, wrong, inputs[1], runs=100)
    layer = model_of("x + torch.randn_like(x)")
    twice = model_of("self.layer(self.layer(x))", layer=layer)
    file = export(twice, inputs, "trace", opset=16, export_modules_as_functions={type(layer)})
    assert file.functions and "same noise" in str(result := symbolics.verify(twice, file, inputs)) and result


def random_nodes(proto):
    return [node for node in proto.graph.node if node.op_type.startswith("Random")]


def widen_first(proto):
    random_nodes(proto)[0].attribute.append(onnx.helper.make_attribute("scale", 1.05))


def share(proto):
    for node in random_nodes(proto):
        kept = [each for each in node.attribute if each.name != "seed"]
        del node.attribute[:]
        node.attribute.extend([*kept, onnx.helper.make_attribute("seed", 5e5)])


@pytest.mark.parametrize(("spoil", "problem"), [(widen_first, "not a standard normal"), (share, "share their noise")])
def test_the_files_own_draws_are_tested(spoil, problem):
    model, inputs = model_of("torch.randn_like(x) + 1, torch.randn_like(x) - 1"), tensors((6, 7))
    spoil(file := export(model, inputs, "trace", seed=1))
    assert problem in str(result := symbolics.verify(model, file, inputs)) and not result


def with_record(proto, change):
    (entry,) = (each for each in proto.metadata_props if each.key.startswith(RECORD))
    record = json.loads(entry.value)
    change(record)
    entry.value = json.dumps(record)
    return proto


@pytest.mark.parametrize(
    "change",
    [
        lambda record: record.update(version=99),
        lambda record: record.pop("draws"),
        lambda record: record["draws"].clear(),
        lambda record: record["draws"][0].update(value="nowhere"),
        lambda record: record["draws"][0].update(value="y"),
        lambda record: record["draws"][0].update(kind="uniform"),
    ],
    ids=["version", "malformed", "empty", "missing", "elsewhere", "kind"],
)
def test_a_record_that_does_not_fit_is_no_pass(change):
    model, inputs = model_of("torch.randn_like(x)"), tensors((6, 7))
    wrong = export(model_of("torch.randn_like(x) * 1.5"), inputs, "trace", output_names=["y"])
    assert not symbolics.verify(model, with_record(wrong, change), inputs, runs=200)


def test_a_model_that_draws_otherwise_gets_the_test_of_distributions():
    inputs = tensors((6, 7))
    file = export(model_of("torch.randn_like(x)"), inputs, "trace")
    result = symbolics.verify(model_of("(torch.randn_like(x) + torch.randn_like(x)) / 2**0.5"), file, inputs, runs=300)
    assert result and "by distribution" in str(result) and "does not fit" in str(result)


def test_too_few_runs_are_named():
    model, inputs = model_of("torch.randn_like(x)"), tensors((2,))
    file = without_record(export(model, inputs, "trace"))
    assert "too few" in str(symbolics.verify(model, file, inputs, runs=200))


@pytest.mark.skipif(OLD_RUNTIME, reason="this runtime finds weights only beside a path")
def test_weights_outside_the_file_are_found_by_the_cut_copy(tmp_path):
    model, inputs = model_of("self.layer(x + torch.randn_like(x))", layer=nn.Linear(40, 40)), tensors((2, 40))
    onnx.save(export(model, inputs, "trace"), tmp_path / "m.onnx", save_as_external_data=True)
    result = symbolics.verify(model, tmp_path / "m.onnx", inputs)
    assert result and result.checks[0].compared_by == "value, same noise"


@pytest.mark.parametrize(("noise", "method"), [("inputs", "value, same noise"), ("runtime", "distribution")])
def test_a_runner_stands_in_for_onnx_runtime(noise, method):
    model, inputs = model_of("x + torch.randn_like(x)"), tensors((6, 7))
    run = runner(file := export(model, inputs, "trace", noise=noise))
    result = symbolics.verify(model, file, inputs, runs=100, runner=lambda feed: run(**feed))
    assert result and result.checks[0].compared_by == method
    assert not symbolics.verify(model, file, inputs, runs=100, runner=lambda feed: [run(**feed)[0] + 1])
    assert "the runner cannot run" in str(symbolics.verify(model, file, inputs, runner=lambda feed: feed["nothing"]))

"""A model exports as training code leaves it: compiled, or inside `DataParallel`."""

import pytest
import torch
from harness import TORCH, assert_close, check, eager, export, model_of, require, runner, tensors

pytestmark = pytest.mark.parametrize("route", ["trace", "dynamo"])
needs_the_switch = pytest.mark.skipif(TORCH < (2, 15), reason="a trace cannot run a compiled part as plain Python")
needs_compile = pytest.mark.skipif(TORCH < (2, 6), reason="torch.compile is missing, or lacks this Python")
SHAPES = (2, 5, 4), (3, 7, 4), (4, 2, 4)


def branching(layer=None):
    return model_of("self.layer(x).relu() if x.size(1) > 3 else -x", layer=layer or torch.nn.Linear(4, 4))


def compiled(model):
    return torch.compile(model, backend="eager")


@pytest.mark.parametrize(
    "wrap",
    [
        torch.nn.DataParallel,
        pytest.param(compiled, marks=needs_compile),
        pytest.param(lambda model: compiled(torch.nn.DataParallel(model)), marks=needs_compile, id="both"),
    ],
)
def test_a_wrapped_model(wrap, route):
    require(route)
    model = branching()
    inputs = tensors(*SHAPES)
    run = runner(export(wrap(model).eval(), inputs, route))
    for args in inputs:
        assert_close(run(*args), eager(model, args))


@needs_the_switch
def test_a_compiled_part_is_never_compiled_by_the_export(route):
    def backend(graph, example):
        graphs.append(graph)
        return graph

    graphs = []
    layer = torch.nn.Linear(4, 4)
    inputs = tensors(*SHAPES)
    model = branching(torch.compile(torch.nn.Sequential(layer, branching()), backend=backend))
    run = runner(export(model, inputs, route))
    assert not graphs
    for args in inputs:
        assert_close(run(*args), eager(model, args))
    assert graphs


def test_a_wrapper_with_a_hook_is_not_left_out(route):
    require(route)
    model = torch.nn.DataParallel(branching()).eval()
    model.register_forward_hook(lambda module, args, result: result + 1)
    with pytest.raises(Exception, match=r"DataParallel|mismatch"):
        export(model, tensors(*SHAPES), route)


@pytest.mark.skipif(torch.cuda.is_available(), reason="DataParallel would move the model to the GPU")
def test_a_subclass_is_not_left_out(route):
    class Doubling(torch.nn.DataParallel):
        def forward(self, x):
            return 2 * super().forward(x)

    require(route)
    model = Doubling(branching()).eval()
    if route == "dynamo":
        check(model, tensors(*SHAPES), route)
        return
    with pytest.raises(ValueError, match="DataParallel"):
        export(model, tensors(*SHAPES), route)

"""An autograd.Function that has no `symbolic`."""

import pytest
import torch
from branching import batches
from harness import check, export, export_as_is, model_of, needs_a_recent_torch, op_counts
from torch.utils.checkpoint import checkpoint

import symbolics

pytestmark = pytest.mark.filterwarnings("ignore:None of the inputs")


def function_of(compute):
    class Function(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            return compute(x)

    return Function.apply


def backwards(x):
    first, second = x.exp(), x.sin()
    return second, first


def with_a_column_set(x):
    y = x.clone()
    y[:, 0] = 3
    y[:, 2:].mul_(2)
    return y


def difference(pair):
    return pair[0] - 2 * pair[1]


INNER = function_of(backwards)
OUTER = function_of(lambda x: difference(INNER(x)))
NUMBERED = function_of(lambda x: (3, x.cos(), None, x.sin()))
CALLS = {
    "not as they were made": INNER,
    "of one operator": function_of(lambda x: tuple(x.split(2, 1)[::-1])),
    "one tensor twice": function_of(lambda x: (x.exp(),) * 2),
    "its argument": function_of(lambda x: (x.exp(), x)),
    "beside a number": lambda x: NUMBERED(x)[1::2],
    "inside another": lambda x: (OUTER(x), x),
    "checkpoint": lambda x: checkpoint(backwards, x, use_reentrant=True),
}


@pytest.mark.parametrize("name", [pytest.param(each, marks=[pytest.mark.smoke] * ("made" in each)) for each in CALLS])
def test_each_result_stays_in_its_place(name, exporter_route):
    model = model_of("first, second = self.call(x)\nreturn first - 2 * second", call=CALLS[name])
    check(model, batches(5, 3), exporter_route)


@needs_a_recent_torch
def test_a_write_through_a_view(exporter_route):
    check(model_of("self.call(x)", call=function_of(with_a_column_set)), batches(5, 3), exporter_route)


@needs_a_recent_torch
def test_a_result_that_is_the_argument_shares_its_memory(exporter_route):
    model = model_of("y = x + 1\nz = self.call(y)\ny += 1\nreturn z * y", call=function_of(lambda x: x))
    check(model, batches(5, 3), exporter_route)


def test_a_class_that_each_call_defines():
    check(model_of("self.define(torch.sin)(x)", define=function_of), batches(5, 3), "trace")


@pytest.mark.parametrize("compute", [backwards, with_a_column_set])
def test_such_a_class_is_refused_where_pytorchs_copy_may_be_wrong(compute, exporter_route):
    model = model_of("self.define(self.compute)(x)", define=function_of, compute=compute)
    if exporter_route == "dynamo":
        check(model, batches(5, 3), "dynamo")
        return
    with pytest.raises(symbolics.UnsupportedError, match="Define it outside"):
        export(model, batches(5, 3), "trace")


@needs_a_recent_torch
def test_on_the_side_that_the_example_does_not_take():
    check(model_of("x if x.size(0) > 4 else self.call(x)[0]", call=INNER), batches(5, 3), "trace")


@pytest.mark.parametrize(
    "compute",
    [lambda x: x * x.sigmoid(), lambda x: x.view_as(x), lambda x: (x * 4).round_(), lambda x: (x.exp(), x.sin())],
    ids=["swish", "gradient reversal", "rounding", "in the order of their making"],
)
def test_one_that_pytorch_copies_rightly_keeps_its_graph(compute):
    model = model_of("self.call(x)", call=function_of(compute))
    inputs = batches(5, 3)
    assert op_counts(check(model, inputs, "trace")) == op_counts(export_as_is(model, inputs, "trace"))

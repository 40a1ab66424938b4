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


@pytest.mark.parametrize("name", CALLS)
def test_the_model_returns_them_at_once(name):
    check(model_of("self.call(x * 2)", call=CALLS[name]), batches(5, 3), "trace")


class Base(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return backwards(x)


class Heir(Base):
    pass


class Delegating(Base):
    @staticmethod
    def forward(context, x):
        return Base.forward(context, x)[::-1]


class Translated(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return Base.apply(x)[0]

    @staticmethod
    def symbolic(g, x):
        return g.op("Neg", g.op("Sin", g.op("Neg", x)))


class Extension(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        with torch._C.DisableTorchFunction():  # as in an extension
            return x.clone(), x.neg()

    @staticmethod
    def symbolic(g, x):
        return g.op("Identity", x), g.op("Neg", x)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: Heir.apply(x)[0],
        lambda x: Delegating.apply(x)[0],
        lambda x: Base.forward(None, x * 2)[0],
        lambda x: Extension.apply(Base.apply(x)[1])[1],
    ],
    ids=["inherited", "delegated", "called directly", "before a symbolic"],
)
def test_beside_a_related_function(call):
    model = model_of("self.base(x)[0] - 2 * self.call(x)", base=Base.apply, call=call)
    check(model, batches(5, 3), "trace")


def test_a_symbolic_stays_around_one_without():
    model = model_of("self.base(x)[1] * self.call(x)", base=Base.apply, call=Translated.apply)
    assert op_counts(check(model, batches(5, 3), "trace"))["Neg"] == 2


@pytest.mark.parametrize("is_the_root", [False, True])
def test_a_layer_with_a_backward_hook(is_the_root):
    model = model_of("self.layer(self.layer(x))", layer=torch.nn.Linear(4, 4))
    hooked = model if is_the_root else model.layer
    hooked.register_full_backward_hook(lambda *gradients: None)
    check(model, batches(5, 3), "trace")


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

"""A model that catches the error of a factorization goes on in the file as it does in PyTorch."""

import pytest
import torch
from branching import assert_stops, guarded
from harness import assert_close, check, eager, model_of, needs_a_recent_torch, op_counts, runner

pytestmark = needs_a_recent_torch
REGULAR, SINGULAR, LARGER = torch.eye(2) + 1, torch.ones(2, 2), torch.eye(3) + 1
CALLS = ["torch.linalg.cholesky({})", "torch.linalg.inv({})", "({}).inverse()", "torch.linalg.solve({}, x + 1)"]


def with_a_fallback(call):
    jittered = "x + torch.eye(x.size(0))"
    return model_of(f"try:\n    return {call.format('x')}\nexcept RuntimeError:\n    return {call.format(jittered)}")


@pytest.mark.parametrize("call", CALLS)
def test_the_handler_is_a_side_of_a_branch(call, exporter_route):
    inputs = [(REGULAR,), (SINGULAR,), (LARGER,), (torch.zeros(3, 3),)]
    assert op_counts(check(with_a_fallback(call), inputs, exporter_route))["If"] == 1


def test_the_example_may_take_the_handler_on_dynamo():
    check(with_a_fallback(CALLS[0]), [(SINGULAR,), (REGULAR,), (LARGER,)], "dynamo")


def test_a_trace_needs_an_example_on_which_the_call_succeeds():
    model = with_a_fallback(CALLS[0])
    proto, message = guarded(model, [(SINGULAR,)], "trace")
    assert "Export with an example that takes that side" in message
    assert_close(runner(proto)(SINGULAR), eager(model, (SINGULAR,)))
    assert_stops(runner(proto), (REGULAR,), model, line=2)


def test_a_handler_of_other_errors_leaves_the_graph_as_it_is(exporter_route):
    inputs = [(REGULAR,), (LARGER,)]
    handling = model_of("try:\n    return torch.linalg.cholesky(x)\nexcept KeyError:\n    return x")
    plain = model_of("torch.linalg.cholesky(x)")
    assert op_counts(check(handling, inputs, exporter_route)) == op_counts(check(plain, inputs, exporter_route))


def test_a_bare_except_is_a_handler_too():
    model = model_of("try:\n    return x.inverse()\nexcept:\n    return x * 2")
    check(model, [(REGULAR,), (SINGULAR,), (LARGER,)], "trace")


def test_a_loop_around_such_a_call_stays_a_loop_inside_a_with(exporter_route):
    source = """
        with torch.autocast("cpu", enabled=False):
            state = torch.eye(2)
            for step in range(x.size(0)):
                state = torch.linalg.inv(state + x[step].diag())
        return state
    """
    assert op_counts(check(model_of(source), [(torch.rand(rows, 2),) for rows in (4, 7)], exporter_route))["Loop"]

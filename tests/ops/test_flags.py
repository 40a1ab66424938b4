"""A comparison of sizes is no `bool` during an export, and the model may test it with `is` or `isinstance`."""

import pytest
import torch
from branching import batches
from harness import check, export, export_as_is, model_of, needs_a_recent_torch, op_counts

pytestmark = needs_a_recent_torch
ROWS = "(x[:, 0] * 0 + 1).sum()"  # the size, as a number from the data


def doubled_if_true(x, flag):
    return x * 2 if flag is True else x


def doubled_if_a_true_bool(x, flag):
    return x * 2 if isinstance(flag, bool) and flag else x


def with_a_flag(flag, rest, **attributes):
    return model_of(f"n = x.size(0)\nflag = {flag}\n{rest}", **attributes)


@pytest.mark.parametrize(
    "flag",
    [
        "n > 4",
        "n < 4",
        "x.size(1) > 2",
        "n > 2 and n < 6",
        "n > 5 or n < 3",
        "(n > 5) | (n < 3)",
        "n / 2 > 2",
        f"{ROWS}.item() > 4",
        f"({ROWS} > 4).item()",
    ],
)
def test_a_flag_that_another_function_tests(flag, exporter_route):
    model = with_a_flag(flag, "return self.use(x, flag)", use=doubled_if_true)
    check(model, batches(5, 2, 3, 6), exporter_route)


@pytest.mark.parametrize(
    "rest",
    [
        "return x * 2 if flag is not False else x",
        "return self.use(x, flag)",
        "x = x + 1 if flag is True else x\nreturn x * 2 if flag else x",
        "return x * {True: 2.0}.get(flag, 3.0)",
        "return x * 2 if n > 2 and (n < 6) is False else x",
    ],
)
def test_ways_to_test_a_flag(rest, exporter_route):
    check(with_a_flag("n > 4", rest, use=doubled_if_a_true_bool), batches(5, 2, 3, 6), exporter_route)


def test_the_first_half_of_a_flag(exporter_route):
    model = with_a_flag("n > 4 and n < 8", "return x * 2 if flag is False else x")
    check(model, batches(5, 3, 9), exporter_route)


def test_a_flag_on_the_side_that_the_example_does_not_take(exporter_route):
    model = model_of("n = x.size(0)\nreturn self.use(x, n > 6) if n > 4 else x.sin()", use=doubled_if_true)
    check(model, batches(3, 5, 7), exporter_route)


@pytest.mark.parametrize(
    "rest",
    [
        "return x + self.table[:n]",  # which no input fits whose flag is true
        "return x * flag if self.training is False else x",
        "return x * torch.tensor([flag, n > 2]).sum()",
    ],
)
def test_a_flag_that_is_idle_or_an_operand_keeps_the_graph(rest):
    model, inputs = with_a_flag("n > 16", rest, table=torch.randn(8, 4)), batches(5, 3)
    assert op_counts(check(model, inputs, "trace"))["If"] == 0


def test_an_idle_flag_changes_nothing(exporter_route):
    model, inputs = with_a_flag("n > 4", "return x.sin()"), batches(5, 3)
    assert op_counts(export(model, inputs, exporter_route)) == op_counts(export_as_is(model, inputs, exporter_route))

"""A number that has left the graph, and matters only for some of its values or only to a later condition."""

import numpy as np
import pytest
import torch
from branching import count_stopped, guarded
from harness import assert_close, check, eager, export, model_of, needs_a_recent_torch, op_counts, runner

pytestmark = needs_a_recent_torch
USUAL = torch.tensor([[1.0, 1.0], [2.0, 1.5]])


def with_first(value):
    x = USUAL.clone()
    x[0, 0] = value
    return x


@pytest.mark.parametrize(
    "test",
    [
        "math.isnan(x.sum().item())",
        "math.isinf(float(x.sum()))",
        "not math.isfinite(x[0, 0].item())",
    ],
)
def test_a_test_for_nan_or_infinity_is_a_branch(test, exporter_route):
    inputs = [(x,) for x in (USUAL, with_first(torch.nan), with_first(torch.inf), -USUAL)]
    proto = check(f"x[1] * 2 if {test} else x[1] + 1", inputs, exporter_route)
    assert op_counts(proto)["If"] == 1


def test_a_check_for_nan_leaves_nothing(exporter_route):
    model = model_of("assert not math.isnan(x.sum().item())\nreturn x * 2")
    assert op_counts(check(model, [(USUAL,), (-USUAL,)], exporter_route))["If"] == 0


@pytest.mark.parametrize(
    "test, other",
    [
        ("self.np.isnan(x.numpy()).any()", with_first(torch.nan)),
        ("self.np.isinf(x.numpy()).any()", with_first(torch.inf)),
        ("x.numpy().std() > 3", with_first(20)),
        ("len(self.np.unique(x.numpy())) == x.numel()", with_first(7)),
        ("torch.tensor(self.np.median(x.numpy())) > 1.6", with_first(7)),
        ("x[1, 1] > float(self.np.median(x.numpy()))", with_first(7)),
        ("math.atan(x[0, 0]) > math.atan(x[1, 0])", with_first(7)),
        ("str(x.long().numpy()[0, 0]) == '7'", with_first(7)),
    ],
)
def test_what_numpy_decides_gets_a_guard(test, other):
    model = model_of(f"x[1] * 2 if {test} else x[1] + 1", np=np)
    run = runner(guarded(model, [(USUAL,)], "trace")[0])
    assert_close(run(USUAL), eager(model, (USUAL,)))
    with pytest.raises(Exception, match="symbolics guard"):
        run(other)


@pytest.mark.parametrize(
    "line",
    [
        "assert x[1, 1] > float(self.np.median(x.numpy()))",
        "assert torch.tensor(self.np.median(x.numpy())) > 0",
        "assert not self.np.isnan(x.numpy()).any()",
        "print(self.np.unique(x.numpy()))",
    ],
)
def test_what_numpy_only_checks_or_logs_gets_none(line):
    check(model_of(f"{line}\nreturn x * 2", np=np), [(USUAL,), (USUAL * 3,)], "trace")


def test_a_list_of_a_dynamic_length_that_cannot_be_linked_ends_in_an_error():
    model = model_of("x * sorted(x.flatten().tolist())[0]")
    with pytest.raises(Exception, match=f"{type(model).__name__}.py"):
        export(model, [(USUAL,), (USUAL[:1],)], "dynamo")


@pytest.mark.parametrize(
    "test, route", [("(x > 5).nonzero().tolist()", "trace"), ("x.sign().unique().tolist() == [1.0]", "dynamo")]
)
def test_a_list_that_matters_only_at_another_length_gets_a_guard(test, route):
    model, example = model_of(f"x * 2 if {test} else x + 1"), with_first(-1)
    run = runner(guarded(model, [(example,)], route)[0])
    assert_close(run(example), eager(model, (example,)))
    with pytest.raises(Exception, match="Reshape"):
        run(with_first(7))


@pytest.mark.parametrize(
    "source",
    [
        "x * 2 if x.split(4)[-1].sum() > 0 else x + 1",
        "x * 2 if x.split(4)[-1].size(0) == 2 else x + 1",
        "(x * 2 if x.size(0) > 8 else x * 3) if x.split(4)[-1].sum() > 0 else x + 1",
        "(x * 2 if x.size(0) > 8 else x * 3) if x.sum() < 9 * math.atan(x.size(0)) else x + 1",
    ],
)
def test_a_number_that_only_a_condition_needs_gets_a_guard(source, exporter_route):
    model = model_of(source)
    inputs = [(torch.full((rows, 2), value),) for rows in (6, 7, 10, 13) for value in (0.65, 1.0)]
    for (x,) in inputs[1::2]:
        x[-1] = -2.5
    run = runner(guarded(model, inputs, exporter_route)[0])
    assert 0 < count_stopped(run, model, inputs) < len(inputs)


@pytest.mark.parametrize("test", ["x.split(4)[0].sum() > 0", "x.size(0) % 2"])
def test_a_condition_that_needs_no_count_of_pieces_gets_none(test, exporter_route):
    model = model_of(f"x.split(4)[0] * 2 if {test} else x[:4] + 1")
    check(model, [(torch.randn(rows, 2),) for rows in (6, 7, 10, 13)], exporter_route)

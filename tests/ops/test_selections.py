"""Operators on a tensor whose size comes from the data, which torch.export cannot know."""

import pytest
import torch
from harness import (
    check,
    fixed_operators,
    model_of,
    needs_a_recent_torch,
    op_counts,
    runner,
    tensors,
)

pytestmark = needs_a_recent_torch


def selecting(*counts):
    """Inputs of different sizes, each with so many rows that begin with a positive number."""
    inputs = tensors(*[(6 + place, 4) for place in range(len(counts))])
    for (x,), count in zip(inputs, counts):
        x[:, 0] = x[:, 0].abs() * torch.where(torch.arange(len(x)) < count, 1, -1)
    return inputs


def on_rows(call):
    return model_of(f"rows = x[x[:, 0] > 0]\nreturn {call}")


@pytest.mark.parametrize("example", [3, 1, 0])
@pytest.mark.parametrize(
    "call", ["rows.diff(dim=0)", "rows.cummax(0).values", "torch.tensordot(rows, rows, ([0], [0]))"]
)
def test_an_operator_that_asks_for_the_count_serves_every_count(call, example):
    check(on_rows(call), selecting(example, 0, 1, 2, 5), "dynamo")


@pytest.mark.parametrize("call", ["F.adaptive_max_pool1d(rows.T[None], 1)", "torch.fft.rfft(rows, dim=0).abs()"])
def test_an_operator_that_rejects_an_empty_selection_does_so_in_the_file(call):
    model = on_rows(call)
    *inputs, empty = selecting(3, 1, 2, 5, 0)
    proto = check(model, inputs, "dynamo")
    assert not op_counts(proto)["If"]
    with pytest.raises((RuntimeError, IndexError)):
        model(*empty)
    with pytest.raises(Exception, match="symbolics guard"):
        runner(proto)(*empty)


@pytest.mark.parametrize("example", [3, 0])
@pytest.mark.parametrize("result", ["rows.diff(dim=0)", "x * 2 if rows.diff(dim=0).abs().sum() > 0 else x"])
def test_an_answer_that_only_leads_to_a_message_does_not_fix_the_count(result, example):
    source = f"""
        rows = x[x[:, 0] > 0]
        if len(rows) < 1:
            print("nothing is selected")
        return {result}
    """
    check(model_of(source), selecting(example, 0, 1, 2, 5), "dynamo")


def test_a_pool_over_a_length_from_the_data_gives_no_warning():
    check("F.adaptive_avg_pool1d(x[: (x[:, 0] > 0).sum()].T, 1)", selecting(3, 1, 5), "dynamo")


def test_a_write_before_such_an_operator_is_made_once():
    check(on_rows("rows.add_(1).cummax(0).values"), selecting(3, 0, 5), "dynamo")


def test_a_side_of_the_models_own_that_fails_still_warns():
    source = """
        rows = x[x[:, 0] > 0].cummax(0).values
        if x.sum() > 1e3:
            return rows.no_such_method()
        return rows
    """
    with pytest.warns(Warning, match="has a side that the file lacks"):
        check(model_of(source), selecting(3, 5), "dynamo", quiet=False)


def test_max_of_a_float_from_the_data_beside_a_branch():
    source = """
        total = max((x[:, 0] > 0).float().sum().item(), 2.0)
        if x[0, 0] > 0:
            return x / total
        return x - total
    """
    check(model_of(source), selecting(3, 0, 1, 5), "dynamo")


@pytest.mark.parametrize(
    ("call", "operator"),
    [
        ("F.batch_norm(rows[..., 0], w - 1, w, w, w)", "batch_norm"),
        ("F.batch_norm(rows, w - 1, w)", "batch_norm"),
        ("F.instance_norm(rows, weight=w, bias=w)", "instance_norm"),
        ("F.instance_norm(rows, w - 1, w, use_input_stats=False)", "instance_norm"),
        ("F.group_norm(rows.permute(2, 1, 0), 2, w, w)", "group_norm"),
        ("torch.cdist(rows[:, 0], x[0])", "cdist"),
    ],
)
def test_a_layer_takes_the_rows_that_a_mask_selects(call, operator):
    source = f"rows = x[x[:, 0, 0] > 0]\nw = x[0, :, 0].abs() + 1\nreturn {call}"
    assert operator in fixed_operators(source, tensors((6, 4, 3), (9, 4, 3)), "dynamo")


def test_a_selection_from_a_multiple_of_another(exporter_route):
    source = (
        "rows = torch.where(x[:, 0] > 0)[0]\nnear = (rows[:, None] + torch.arange(27)).flatten()\nreturn near[near > 3]"
    )
    check(source, selecting(3, 0, 1, 5), exporter_route)

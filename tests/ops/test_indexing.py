"""`x[indices]` and `x[indices] = values`, where some indices are tensors."""

import pytest
import torch
from branching import assert_stops, guarded
from harness import (
    TORCH,
    check,
    export_as_is,
    fixed_operators,
    model_of,
    needs_a_recent_torch,
    op_counts,
    require,
    runner,
    tensors,
)

SHAPES = (3, 4, 5, 6), (5, 4, 3, 6), (2, 4, 7, 6)
BEFORE = """
y, rows, column = x * 1, torch.tensor([0, -1]), torch.tensor([[0], [1]])
last, mask, wide, nothing = torch.tensor([-1]), x[0, :, 0, 0] > 1, x[0, :, :, 0] > 1, x[0, :, 0, 0] > 99
"""

sees_assignments = pytest.mark.skipif(TORCH < (2, 0), reason="torch 1.13 shows a mode no assignment")


def reading(index):
    return model_of(f"{BEFORE}return x[{index}]")


def writing(statement):
    return model_of(f"{BEFORE}{statement}\nreturn y")


@pytest.mark.parametrize("index", ["column, rows", "rows, :, rows", "0, rows, rows, :", ":, rows, :, rows"])
def test_a_negative_index_beside_others_counts_from_the_end(index):
    assert "index" in fixed_operators(reading(index), tensors(*SHAPES), "trace")


@pytest.mark.parametrize("index", [":, wide, last", "last, mask, :, 1:", "column, nothing", "column, wide"])
def test_a_mask_beside_other_indices(index, exporter_route):
    check(reading(index), tensors(*SHAPES), exporter_route)


def test_an_empty_index_beside_another():
    assert "index" in fixed_operators(reading("rows[:0], [], 0, 0"), tensors(*SHAPES), "trace")


LISTED = [
    "[0, x.size(0) - 1]",
    ":, :, [x.size(2) - 1, 0]",
    "[0, 1], [[x.size(1) - 1], [0]], [x.size(2) // 2, 0]",
    "..., [x[0, 0, 0].argmax(), x[0, 0, :1].argmin(1)]",
    ":, [x.size(0) > 2, True, False, x.sum() > 0]",
]


@needs_a_recent_torch
@pytest.mark.parametrize("index", LISTED)
def test_a_list_in_an_index_follows_the_input(index, exporter_route):
    check(model_of(f"y = x * 1\ny[{index}] = 7\nreturn y, x[{index}]"), tensors(*SHAPES), exporter_route)


@sees_assignments
def test_a_list_of_static_sizes_is_not_taken_for_one_index_to_each_axis():
    check(model_of("x[[0, x.size(0) - 1]]"), tensors(SHAPES[0]), "trace")


@needs_a_recent_torch
@pytest.mark.parametrize(
    "index", ["rows, 1, x.size(2) - 1, rows", "x.size(0) // 2, None, wide, 1:", "..., x.size(2) - 1, [0, 2]"]
)
def test_a_dynamic_number_beside_tensors_in_an_index(index):
    check(model_of(f"{BEFORE}y[{index}] += 1\nreturn y, x[{index}]"), tensors(*SHAPES), "dynamo")


@needs_a_recent_torch
@pytest.mark.filterwarnings("ignore:.*uint8")
@pytest.mark.parametrize(
    "source", ["x[:, mask.byte()]", "torch.where((x > 0).byte(), x, -x), x.where((x > 1).byte(), 0.0)"]
)
def test_a_mask_of_bytes(source, exporter_route):
    check(model_of(f"{BEFORE}return {source}"), tensors(*SHAPES), exporter_route)


@needs_a_recent_torch
@pytest.mark.filterwarnings("ignore:.*uint8")
def test_a_write_through_a_mask_of_bytes(exporter_route):
    source = "y, chosen = x.clone(), (x > 1).byte()\ny[chosen] = y[chosen] * 2\nreturn y"
    check(source, tensors(*SHAPES), exporter_route)


@needs_a_recent_torch
@pytest.mark.parametrize("values", ["x[:, :1]", "x[0]"])
def test_a_traced_masked_select_broadcasts_its_input(values):
    assert "masked_select" in fixed_operators(f"{values}.masked_select(x > 1)", tensors(*SHAPES), "trace")


def test_a_mask_of_two_axes_after_a_slice():
    check(reading(":, wide"), tensors(*SHAPES), "trace")


@pytest.mark.parametrize(
    "statement",
    [
        "y[:, mask] = x[:, :1]",
        "y[:, wide] = x[0, 0, 0]",
        "y[last, wide] = 7.0",
        "y[:, mask, :, last] = x[:, :1, :, 0].transpose(0, 1)",
        "y[:, nothing, last] = x[:, :1, 0]",
    ],
)
def test_a_write_under_a_mask_beside_other_indices(statement, exporter_route):
    check(writing(statement), tensors(*SHAPES), exporter_route)


@pytest.mark.parametrize(
    "statement",
    [
        "y[rows] = x[0]",
        "y[1:] = x.sum(0)",
        "y[:, 1] = x[0, 0, 0]",
        "y[...] = x[0, 0, 0]",
        "y.transpose(0, 1)[0] = x[0, 0, 0]",
        "y[None, rows] = 7.0",
        "y[x[:, 0, 0, 0] > 1] = x.max()",
        "y[:, nothing, last] = x[:, nothing, last] * 2",
        "y[:, rows] = x[:, :1]",
        "y[rows, :, rows] = 7.0",
        "y[1:, rows, 0, rows] += 1",
        "y[column, rows, :, :] = 7.0",
        "y[1:, column, rows] = x[1:, :2, :2] * 2",
        "y = y.index_put((rows, rows), x[0, 0, :1])",
    ],
)
@pytest.mark.parametrize("opset", [11, 17])
@sees_assignments
def test_a_traced_write_broadcasts_and_has_its_indices_anywhere(statement, opset):
    check(writing(statement), tensors(*SHAPES), "trace", opset=opset)


@pytest.mark.parametrize(
    "statement",
    [
        "y[:, 0] = x[:, 1, :1]",
        "y[0] = x[:1] * 2",
        "y[torch.arange(x.size(0)), last] = x[:, 1]",
        "y[torch.arange(x.size(0)), 0, 0, last] = x[:, 1, 1, 1]",
        "y[torch.arange(x.size(0))] = x[0, 0, 0]",
        "y[x[:, 0, 0, 0] > -99] = x * 2",
    ],
)
@sees_assignments
def test_a_traced_write_with_a_batch_of_one_serves_other_batches(statement):
    check(writing(statement), tensors((1, 4, 5, 6), *SHAPES), "trace")


@pytest.mark.parametrize(
    "statement",
    [
        "y[:, 0][0] = 7.0",
        "y[1:][1:] += x[:1]",
        "y[..., 1][:, 0] = x[:, 1, :, 1]",
        "first = y[:, 0]\nfirst[:, 1] = x[:, 1, 1]",
        "y[1:][last] = 7.0",
        "y.transpose(0, 1)[:, rows] = torch.tensor(7.0)",
        "y[:, mask, :] = torch.tensor(7.0)",
        "y[:, 1:][:, rows] = x[:, :2]",
    ],
)
@sees_assignments
def test_a_write_through_one_index_after_another(statement, torchscript_route):
    check(writing(statement), tensors(*SHAPES), torchscript_route)


@pytest.mark.parametrize(
    "source",
    [
        "return x[torch.arange(x.size(0)), x[:, :, 0, 0].argmax(1)]",
        "return x[column, torch.arange(2)]",
        "y[rows, rows] = 7.0\nreturn y",
        "y[:, rows] = x[:, :2]\nreturn y",
        "y[0][1] = x[1, 0]\nreturn y",
        "y[0, :, 0] = x[0, 0, 0]\nreturn y",
        "y[:, 1] = self.row\nreturn y",
        "return x[:, [0, x.size(1) - 1]]",
        "y[x > 1] = x[x > 1] * 2\nreturn y",
    ],
)
def test_what_pytorch_gets_right_keeps_its_graph(source):
    model, inputs = model_of(BEFORE + source, row=torch.rand(6)), tensors(*SHAPES)
    assert op_counts(check(model, inputs, "trace")) == op_counts(export_as_is(model, inputs, "trace"))


def test_indices_that_are_inputs_may_be_negative(route):
    model = model_of("x[first, second]", "x, first, second")
    inputs = [(torch.randn(3, 4), torch.tensor([0, 2]), torch.tensor(second)) for second in ([1, 3], [-1, -4])]
    check(model, inputs, route)


@pytest.mark.parametrize(
    "source",
    [
        "(x @ x.T)[~torch.eye(len(x), dtype=torch.bool)].view(len(x), -1).logsumexp(1)",
        "x[x[:, 0] > 0].logsumexp(1)",
        "x[x[:, 0] > 0].logsumexp(0)",
    ],
)
@needs_a_recent_torch
def test_what_a_mask_picks_goes_through_a_formula_that_asks_whether_it_is_empty(source):
    check(source, [*tensors((3, 4), (5, 4)), (-torch.ones(2, 4),)], "dynamo")


@pytest.mark.parametrize(
    "source",
    [
        "mask = torch.zeros(7)\nmask[-10:0] = 1\nreturn x + mask.sum()",
        "return x.sum() + self.table[-6:], x.sum() + self.table[:, -9:2]",
    ],
)
@needs_a_recent_torch
def test_a_slice_of_a_constant_may_start_before_its_first_element(source):
    model = model_of(source, table=torch.nn.Parameter(torch.randn(4, 3)))
    assert fixed_operators(model, tensors((2, 3), (4, 3)), "trace")


@pytest.mark.parametrize(
    ("expression", "operator", "opset"),
    [
        ("squeeze()", "squeeze", 11),
        ("squeeze((2, 3))", "squeeze", 17),
        ("squeeze().t()", "squeeze", 17),
        ("prod(1) * self.kernel[:, 0]", "prod", 18),
    ],
)
@needs_a_recent_torch
def test_a_weight_is_folded_right(expression, operator, opset):
    model = model_of(f"x.sum() + self.kernel.{expression}", kernel=torch.nn.Parameter(torch.randn(4, 3, 1, 1)))
    assert operator in fixed_operators(model, tensors((2, 3), (4, 3)), "trace", opset=opset)


@needs_a_recent_torch
@pytest.mark.parametrize("write", ["y[:, :count] *= 2", "y[:, :count] += x[:, :count]", "y[0, count:] = 1"])
def test_a_write_to_a_slice_whose_bound_comes_from_the_data(write, exporter_route):
    source = f"y, count = x * 1, (x[0, :3, 0, 0] > 1).sum() + 1\n{write}\nreturn y"
    check(source, tensors((3, 6, 5, 2), (5, 8, 3, 2)), exporter_route)


@pytest.mark.smoke
@pytest.mark.parametrize("source", ["x[:, :8] * x[:, :8].size(1)", "x[..., -8:].flatten() * 2"])
def test_a_bound_beyond_the_examples_axis_cuts_a_longer_input_on_dynamo(source):
    require("dynamo")
    model, inputs = model_of(source), tensors((3, 6), (2, 13), (4, 2))
    if TORCH >= (2, 8):
        check(model, inputs, "dynamo")
    else:
        assert_stops(runner(guarded(model, inputs, "dynamo")[0]), inputs[1], model)

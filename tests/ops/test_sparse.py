"""Sparse tensors that a model holds or makes, which a file computes with as indices and values."""

import onnx
import pytest
import torch
from harness import assert_close, check, eager, export, model_of, needs_a_recent_torch, runner, tensors

import symbolics

pytestmark = needs_a_recent_torch


def graphs(*sizes):
    """Features, edges and weights. Some edges repeat."""
    made = []
    for nodes, count in sizes or ((5, 9), (8, 30), (3, 2), (7, 4)):
        edges = torch.randint(nodes, (2, count))
        edges[:, -1] = edges[:, 0]
        made.append((torch.randn(nodes, 4), edges, torch.randn(count)))
    return made


def on_a_graph(source):
    make = "n = x.size(0)\na = torch.sparse_coo_tensor(edges, weights, (n, n))\n"
    return model_of(make + (source if "return " in source else f"return {source}"), "x, edges, weights")


def stored_matrix(size=6):
    return (torch.randn(size, size).relu() + torch.eye(size)).to_sparse()


CALLS = {
    "products": "torch.sparse.mm(a, x), torch.spmm(a, x), a @ x, a.mm(x), torch.mv(a, x[:, 0]), x.t() @ a",
    "with_a_sum": "torch.addmm(x, a, x, beta=0.5, alpha=2), torch.sparse.addmm(x, a, x), F.linear(a, x.t(), x[0])",
    "batches": "both = torch.cat([edges[:1] % 2, edges])\n"
    "return torch.bmm(torch.sparse_coo_tensor(both, weights, (2, n, n)), torch.stack([x, -x]))",
    "two_sparse": "b = torch.sparse.mm(a, a.t()).coalesce()\nreturn b.indices(), b.values()",
    "dense_again": "a.to_dense(), a.t().to_dense(), x.to_dense(), a.double().to(x.device).detach().clone().to_dense()",
    "listing": "a._indices(), a._values(), a.t()._indices(), (a * 2)._values()",
    "sizes": "x * a._nnz(), x * a.shape[0] * a.size(1)",
    "coalesce": "b = a.coalesce()\nreturn b.indices(), b.values(), b._indices()",
    "from_dense": "b = x.relu().to_sparse()\nreturn b.indices(), b.values(), b.t() @ x",
    "compressed": "x.relu().to_sparse_csr() @ x.t()",
    "arithmetic": "(a + a.t() / 3).to_dense(), (a - 2 * a.t()).to_dense(), x @ x.t() + a, (a * x[:, :1]).to_dense(), "
    "(x[:, 0] * a).to_dense()",
    "keeping_zero": "a.abs().sqrt().to_dense(), (-a).to_dense(), a.pow(2).to_dense(), a.tanh().to_dense()",
    "sums": "torch.sparse.sum(a), torch.sparse.sum(a, 1).to_dense(), torch.sparse.sum(a, (0, 1)), a.sum(0).to_dense()",
    "softmax": "torch.sparse.softmax(a * 50, 1).to_dense(), torch.sparse.softmax(a, dim=0).to_dense()",
    "rows_as_values": "torch.sparse_coo_tensor(edges, weights[:, None] * x[0], (n, n, 4)).coalesce().to_dense()",
    "booleans": "torch.sparse_coo_tensor(edges, weights > 0, (n, n)).to_dense()",
    "integers": "torch.sparse_coo_tensor(edges, edges[0], (n, n)).to_dense()",
    "size_from_the_indices": "torch.sparse_coo_tensor(edges, weights).to_dense()",
    "size_from_a_number": "m = int(edges.max()) + 2\nb = torch.sparse_coo_tensor(edges, weights, (m, n))\nreturn b @ x",
    "old_constructor": "b = torch.sparse.FloatTensor(edges, weights, torch.Size([n, n]))\n"
    "return b @ x * (2 if isinstance(b, torch.sparse.FloatTensor) else 3)",
    "kind": "x * 2 if a.is_sparse and a.layout == torch.sparse_coo and a.dim() == 2 and a.dtype == x.dtype else x",
    "branch": "a @ x if weights.sum() > 0 else a.t() @ x",
    "loop": "for _ in range(n):\n    x = (a @ x).tanh()\nreturn x",
}


@pytest.mark.parametrize("name", CALLS)
def test_calls_follow_the_nodes_and_the_edges(name, exporter_route):
    check(on_a_graph(CALLS[name]), graphs(), exporter_route, opset=18)


def test_a_loop_that_carries_a_sparse_tensor_gets_a_guard(exporter_route):
    model = on_a_graph("for _ in range(n):\n    a = a * 0.5\n    x = x + a @ x\nreturn x")
    example, other, *_ = graphs()
    with pytest.warns(symbolics.ExportWarning, match="holds only the example's"):
        run = runner(export(model, [example, other], exporter_route))
    assert_close(run(*example), eager(model, example))
    with pytest.raises(Exception, match="Non-zero status"):
        run(*other)


def test_a_graph_without_edges(exporter_route):
    empty = torch.randn(3, 4), torch.zeros(2, 0, dtype=torch.int64), torch.zeros(0)
    check(on_a_graph("a @ x, a.to_dense()"), [*graphs(), empty], exporter_route)


@pytest.mark.parametrize("opset", [11, 14])
def test_older_opsets(opset):
    check(on_a_graph("a @ x, a.coalesce().values()"), graphs(), "trace", opset=opset)


@pytest.mark.parametrize("kept_as", ["attribute", "list", "buffer", "parameter", "compressed"])
def test_a_stored_matrix_exports_and_is_left_as_it_was(kept_as, exporter_route):
    model = model_of("a = self.a[0] if isinstance(self.a, list) else self.a\nreturn torch.sparse.mm(a.to(x.device), x)")
    matrix = stored_matrix()
    if kept_as == "buffer":
        model.register_buffer("a", matrix)
    else:
        forms = {"list": [matrix], "parameter": torch.nn.Parameter(matrix), "compressed": matrix.to_sparse_csr()}
        model.a = forms.get(kept_as, matrix)
    held = model.a[0] if kept_as == "list" else model.a
    before = list(model.state_dict()), set(vars(model)), torch.sparse.FloatTensor
    check(model, tensors((6, 3), (6, 5)), exporter_route)
    assert (model.a[0] if kept_as == "list" else model.a) is held
    assert (list(model.state_dict()), set(vars(model)), torch.sparse.FloatTensor) == before


def test_a_large_matrix_never_becomes_dense(exporter_route):
    """That would take 4 TB."""
    size = 1_000_000
    matrix = torch.sparse_coo_tensor(torch.randint(size, (2, 500)), torch.randn(500), (size, size))
    proto = check(model_of("self.a @ (self.a.t() @ x)", a=matrix), tensors((size, 2), (size, 3)), exporter_route)
    assert proto.ByteSize() < 100_000


def test_a_matrix_that_is_made_on_first_use_stays_a_true_one(exporter_route):
    source = "if self.a is None:\n    self.a = self.dense.to_sparse()\nreturn self.a @ x"
    model = model_of(source, a=None, dense=stored_matrix().to_dense())
    (x,), other = tensors((6, 3), (6, 5))
    (got,) = runner(export(model, [(x,), other], exporter_route))(x)
    torch.testing.assert_close(torch.from_numpy(got), model.dense @ x)
    torch.testing.assert_close(model(x), model.dense @ x)


class Product(torch.autograd.Function):
    """As mesh models and graph attention write it, for its gradient."""

    @staticmethod
    def forward(ctx, sparse, dense):
        ctx.save_for_backward(sparse, dense)
        return torch.matmul(sparse, dense)


def test_a_function_with_a_gradient_of_its_own(exporter_route):
    source = "y = self.product(self.a, x * self.gain)\nreturn self.product(self.a.t(), y), self.a @ y"
    model = model_of(source, a=stored_matrix(), product=Product.apply, gain=torch.nn.Parameter(torch.tensor(2.0)))
    check(model, tensors((6, 3), (6, 5)), exporter_route)


def test_verify_takes_such_a_model(exporter_route, tmp_path):
    model, path = model_of("self.a @ x", a=stored_matrix()), tmp_path / "model.onnx"
    inputs = tensors((6, 3), (6, 5))
    onnx.save(export(model, inputs, exporter_route), path)
    assert symbolics.verify(model, path, inputs).ok


REFUSED = {
    "a": "results cannot be sparse",
    "a.index_select(0, edges[0]).to_dense()": r"index_select in Model\d+.py:5 .* to_dense\(\)",
    "(a + a.t())._values()": "_values in",
    "a.mul_(2).to_dense()": "mul_ in",
    "x.relu().to_sparse_csr().t().values()": "t in",
}


@pytest.mark.parametrize("source", REFUSED)
def test_what_has_no_rule_is_refused(source, exporter_route):
    with pytest.raises(symbolics.UnsupportedError, match=REFUSED[source]):
        export(on_a_graph(source), graphs(), exporter_route)


def test_a_sparse_input_is_refused_with_a_way_out(exporter_route):
    model = model_of("x * a.to_sparse().coalesce().values().sum()", "x, a")
    x = torch.randn(6, 3)
    with pytest.raises(symbolics.UnsupportedError, match="pass it dense"):
        export(model, [(x, stored_matrix())], exporter_route)
    check(model, [(x, stored_matrix().to_dense()), (x[:4], stored_matrix(4).to_dense())], exporter_route)


def test_a_write_to_stored_entries_is_refused(exporter_route):
    model = model_of("self.a._values().mul_(0.5)\nreturn self.a @ x", a=stored_matrix())
    with pytest.raises(symbolics.UnsupportedError, match="keeps nothing between runs"):
        export(model, tensors((6, 3)), exporter_route)

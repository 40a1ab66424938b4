"""Keeping the NumPy arrays and the lists that are made of dynamic sizes or of tensors linked to the graph.

    torch.from_numpy(np.triu(np.ones((n, n))))
    torch.LongTensor([n] * batch)
    x[:, : max(lengths.tolist())]

Each is computed by PyTorch from the start. At the first use that we cannot follow, the run begins again without any.
"""

"""Making an ONNX Loop of a Python `for` whose count changes with the input. This is called rolling the loop.

    for t in range(x.size(0)):          h = cell(x[0], h)
        h = cell(x[t], h)               h = Loop(x.size(0) - 1, h) { (t, h) -> cell(x[t + 1], h) }

Python runs the first round as it is, and one more with a symbolic index. That one becomes the body, and the variables
to which it gives new tensors are what the Loop carries. A trial then runs a spare round before the body, with far
longer lists. It must leave Python's other variables as they were, and give the same graph.
"""

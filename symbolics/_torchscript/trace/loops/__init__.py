"""Rolling a Python loop in a trace. `onnxscript_ops._loops` has the method, and what both exporters share.

A trace computes real values, so the rounds after the body are run too, as spare ones. The model then goes on with its
true results, while in the graph those stand for what the Loop gives.
"""

"""Turning each node of a graph into ONNX, by our lowering or by the exporter's own symbolic."""

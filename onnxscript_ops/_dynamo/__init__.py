"""The dynamo exporter's adapter. Only `translator` and `builder` import onnxscript, and only when they are used."""

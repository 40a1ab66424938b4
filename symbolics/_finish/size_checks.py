"""Testing that each number which is read from a size still equals that size after the step."""

from __future__ import annotations

from onnxscript_ops._interface import Facts, Value, guards

from .file import File


def check_sizes(file: File) -> None:
    """The numbers are the file's last outputs, and are taken out of them."""
    checks = file.export.size_checks
    graph = file.model.graph
    if not checks:
        return
    numbers = [graph.outputs.pop() for _ in checks][::-1]
    b = file.builder(graph)
    status = guards.all_clear(b)
    for check, number in zip(checks, numbers):
        size = b.gather(b.op("Shape", Value(b, graph.outputs[check.output], Facts(None, None))), check.dim)
        agrees = b.op("Equal", size, b.wrap(number))
        status = guards.guard(b, status, agrees, True, guards.message_about_a_number(check.name))
    first = graph.outputs[0]
    guarded = guards.depending_on(b, status, b.wrap(first)).raw
    guarded.type = first.type
    guarded.shape = first.shape
    guarded.name, first.name = first.name, file.new_name("unguarded")
    graph.outputs[0] = guarded
    file.has_changed = True

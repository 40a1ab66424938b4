"""Generated programs. Where stock's file is right, ours is. Ours is right, refused, or fails after a warning. And a
right file comes with no warning."""

import contextlib

import pytest
import torch
from harness import assert_close, eager, export_as_is, export_warnings, model_of, runner
from hypothesis import HealthCheck, Phase, given, seed, settings
from programs import programs

import symbolics

TOLERANCE = {torch.float16: 3e-2, torch.float32: 2e-4, torch.float64: 1e-9}
SHARE = {"trace": 0.5, "script": 0.3, "dynamo": 0.2}


def outcome(program, route, installed):
    """One of right, alarm, refused, warned and wrong, and the reason."""
    model, inputs = model_of(program.source), program.inputs()
    with export_warnings() as messages, symbolics.installed() if installed else contextlib.nullcontext():
        try:
            proto = export_as_is(model, inputs, route, program.opset)
        except Exception as error:
            return "refused", repr(error)
    try:
        run = runner(proto)
        for args in inputs:
            (want,) = eager(model, args)
            # Rounding errors are relative to the largest values on the way.
            scale = max(1.0, want.abs().max().item() / 10)
            assert_close(run(*args), [want], TOLERANCE.get(want.dtype, 0) * scale)
    except Exception as error:
        is_loud = messages and not isinstance(error, AssertionError)
        return "warned" if is_loud else "wrong", " ".join([*messages, str(error)])
    return ("alarm", messages[0]) if messages else ("right", "")


def problem(program, route):
    verdict, reason = outcome(program, route, installed=True)
    if verdict in ("wrong", "alarm"):
        return f"{verdict}: {reason}"
    if verdict != "right" and outcome(program, route, installed=False)[0] == "right":
        return f"{verdict} where stock is right: {reason}"
    return None


@pytest.mark.on_the_cpu
def test_generated_programs(route, request):
    count = round(request.config.getoption("--programs") * SHARE[route])
    problems = []

    @seed(request.config.getoption("--programs-seed"))
    @settings(
        max_examples=count,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(programs(route))
    def check(program):
        if found := problem(program, route):
            problems.append(f"{program.source}\n{program.shapes} {program.dtype} opset {program.opset}\n{found}")

    check()
    assert not problems, f"{len(problems)} of {count} programs:\n\n" + "\n\n".join(problems)

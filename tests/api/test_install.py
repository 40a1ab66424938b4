"""Installing, uninstalling, and whose translation wins."""

import dataclasses
import gc
import inspect
import logging
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import torch
from harness import (
    TORCH,
    assert_close,
    eager,
    export,
    export_as_is,
    model_of,
    needs_a_recent_torch,
    nodes,
    op_counts,
    require,
    runner,
    tensors,
)

import onnxscript_ops
import symbolics
from symbolics._torchscript import private_torch

pytestmark = pytest.mark.smoke

NEEDS_A_FIX = model_of("F.instance_norm(x)")
INPUTS = tensors((2, 3, 4), (3, 5, 6), dtype=torch.double)


def is_fixed(route="trace", **options):
    try:
        run = runner(export_as_is(NEEDS_A_FIX, INPUTS, route, **options))
    except Exception:
        return False
    assert_close(run(*INPUTS[1]), eager(NEEDS_A_FIX, INPUTS[1]))
    return True


def torch_state():
    registry = private_torch.module("registration").registry
    modules = [private_torch.module(name) for name in ("utils", "jit_utils", "_C")]
    modules += [module for name, module in sys.modules.items() if name.startswith("torch.onnx._internal.exporter.")]
    functions = [{name: each for name, each in vars(module).items() if callable(each)} for module in modules]
    symbols = {name: dict(private_torch.custom_symbolics(name)) for name in registry.all_functions()}
    split = torch.ops.aten.tensor_split.sections
    has_meta = torch._C._dispatch_has_kernel_for_dispatch_key("aten::randn.generator", "Meta")
    return functions, symbols, list(sys.meta_path), dict(split.py_kernels), has_meta, set(vars(torch.Tensor))


def in_fresh_python(code):
    paths = [
        str(Path(__file__).parent),
        str(Path(__file__).parents[1] / "support"),
        str(Path(symbolics.__file__).parents[1]),
    ]
    subprocess.run([sys.executable, "-c", f"import sys; sys.path[:0] = {paths}\n{code}"], check=True)


def test_install_and_uninstall_are_idempotent(route):
    gc.collect()
    assert not is_fixed(route)
    before = torch_state()
    symbolics.install()
    symbolics.install()
    assert is_fixed(route)
    symbolics.uninstall()
    symbolics.uninstall()
    assert torch_state() == before
    assert not is_fixed(route)


def test_blocks_nest_and_restore_on_any_exit():
    with symbolics.installed():
        with pytest.raises(KeyboardInterrupt), symbolics.installed():
            symbolics.uninstall()
            assert not is_fixed()
            raise KeyboardInterrupt
        assert is_fixed()
    assert not is_fixed()
    symbolics.install()
    with symbolics.installed():
        pass
    assert is_fixed()


def test_the_innermost_settings_hold():
    def is_seeded():
        proto = export_as_is(model_of("torch.randn_like(x)"), tensors((2,)), "trace")
        return any(attribute.name == "seed" for node in nodes(proto) for attribute in node.attribute)

    symbolics.install(seed=1)
    with symbolics.installed():
        assert not is_seeded()
    assert is_seeded()


def test_as_a_decorator():
    decorated = symbolics.installed()(is_fixed)
    assert decorated() and decorated() and not is_fixed()


def test_blocks_of_two_threads_may_overlap():
    entered, leave = threading.Event(), threading.Event()

    def other():
        with symbolics.installed():
            entered.set()
            leave.wait()

    thread = threading.Thread(target=other)
    with symbolics.installed():
        thread.start()
        entered.wait()
    still_fixed = is_fixed()
    leave.set()
    thread.join()
    assert still_fixed and not is_fixed()


@pytest.mark.parametrize("call", [symbolics.install, symbolics.installed, symbolics.translation_table])
def test_bad_settings_are_refused_at_once(call):
    with pytest.raises(ValueError, match=r"'gpu'.*'portable', 'cpu'"):
        call(target="gpu")
    with pytest.raises(TypeError, match="seed must be an integer"):
        call(seed=1.5)
    with pytest.raises(ValueError, match=r"'fixed'.*'runtime', 'seed', 'inputs'"):
        call(noise="fixed")
    with pytest.raises(ValueError, match="seed= belongs to noise='runtime'"):
        call(seed=0, noise="seed")
    assert not is_fixed()


def test_importing_changes_nothing_and_torchscript_needs_no_onnxscript():
    in_fresh_python("""
import torch
before = list(sys.meta_path), torch.onnx.export
import symbolics, onnxscript_ops, test_install
assert before == (list(sys.meta_path), torch.onnx.export) and not test_install.is_fixed()
had_onnxscript = "onnxscript" in sys.modules
symbolics.install()
assert test_install.is_fixed() and ("onnxscript" in sys.modules) == had_onnxscript
""")


def test_dynamo_is_fixed_when_export_was_imported_first_and_the_exporter_last():
    require("dynamo")
    in_fresh_python("""
from torch.onnx import export
import symbolics, harness, test_install as t
symbolics.install()
proto = export(t.NEEDS_A_FIX, t.INPUTS[0], dynamo=True, verbose=False, input_names=["in0"]).model_proto
harness.runner(proto)(*t.INPUTS[0])
symbolics.uninstall()
assert not t.is_fixed("dynamo")
""")


@pytest.mark.parametrize("opset", [9, 13])
@pytest.mark.parametrize("users_first", [True, False])
def test_a_users_symbolic_wins_and_survives(users_first, opset):
    def register():
        torch.onnx.register_custom_op_symbolic("aten::instance_norm", lambda g, x, *_: g.op("Neg", x), opset)

    try:
        for step in (register, symbolics.install) if users_first else (symbolics.install, register):
            step()
        assert op_counts(export_as_is(NEEDS_A_FIX, INPUTS, "trace", 13)) == {"Neg": 1}
        symbolics.uninstall()
        assert op_counts(export_as_is(NEEDS_A_FIX, INPUTS, "trace", 13)) == {"Neg": 1}
        symbolics.install()
    finally:
        torch.onnx.unregister_custom_op_symbolic("aten::instance_norm", opset)
    assert is_fixed(opset=13)


def test_torch_export_is_stocks_before_and_after():
    require("dynamo")
    model = model_of("torch.randn(x.shape, generator=None) + torch.randn_like(x)")
    x = torch.ones(2, 3)
    before = str(torch.export.export(model, (x,)).graph)
    export(model, tensors((2, 3), (4, 5)), "dynamo")
    assert str(torch.export.export(model, (torch.ones(4, 5),)).graph) == before.replace("2, 3", "4, 5")


def test_a_users_table_entry_wins():
    require("dynamo")
    from onnxscript import opset18

    def negate(input, **_):
        return opset18.Neg(input)

    negate.signature, negate.__signature__ = (), inspect.Signature()  # so that older exporters match it
    table = {torch.ops.aten.randn_like.default: negate}
    model = model_of("torch.randn_like(x), torch.randn(3, dtype=torch.half)")
    counts = op_counts(export(model, tensors((2,), dtype=torch.half), "dynamo", custom_translation_table=table))
    assert counts["Neg"] == counts["RandomNormalLike"] == 1 and len(table) == 1


def test_the_table_works_with_nothing_installed():
    require("dynamo")
    assert is_fixed("dynamo", custom_translation_table=dict(onnxscript_ops.translation_table()))
    source = "(torch.randn(x.shape, generator=None) * 0, F.adaptive_avg_pool1d(x, 3), *x.tensor_split(2, 2))"
    model, inputs = model_of(source), tensors((2, 3, 6), (3, 3, 11))
    proto = export_as_is(model, inputs, "dynamo", custom_translation_table=symbolics.translation_table())
    assert_close(runner(proto)(*inputs[1]), eager(model, inputs[1]))


@pytest.mark.skipif(TORCH >= (2, 6), reason="this torch takes a table")
def test_the_table_on_an_old_torch_says_what_to_do():
    with pytest.raises(symbolics.UnsupportedError, match=r"torch 2.6 or later"):
        symbolics.translation_table()


def test_a_hook_that_torch_lacks_gives_one_warning(monkeypatch):
    monkeypatch.setattr(private_torch, "REFUSE_NONE", dataclasses.replace(private_torch.REFUSE_NONE, name="_gone"))
    with pytest.warns(symbolics.ExportWarning, match="Not covered: None arguments") as caught:
        symbolics.install()
    assert len(caught) == 1 and is_fixed()


@pytest.mark.parametrize("changed", [lambda original, jit_flattened, more: None, lambda flattened: None])
def test_a_hook_whose_signature_changed_gives_the_same_warning(changed, monkeypatch):
    monkeypatch.setattr(private_torch.module("utils"), private_torch.REFUSE_NONE.name, changed)
    with pytest.warns(symbolics.ExportWarning, match="Not covered: None arguments") as caught:
        symbolics.install()
    assert len(caught) == 1 and is_fixed()


def test_draws_protect_themselves_if_the_file_cannot_be_finished(monkeypatch):
    monkeypatch.setattr(private_torch, "EXPORT", dataclasses.replace(private_torch.EXPORT, name="_gone"))
    with pytest.warns(symbolics.ExportWarning, match="Not covered: finishing"):
        symbolics.install()
    run = runner(export_as_is(model_of("torch.rand_like(x), torch.rand_like(x)"), tensors((9,)), "trace"))
    assert len({each.tobytes() for _ in range(2) for each in run(torch.ones(9))}) == 4


def test_an_untested_torch_gives_a_warning(monkeypatch):
    monkeypatch.setattr("onnxscript_ops._core.aten.torch_version", lambda: (3, 0))
    monkeypatch.setattr("symbolics._install._FIRST_DYNAMO", (9, 9))
    with pytest.warns(symbolics.ExportWarning, match=r"tested up to torch 2.16"):
        symbolics.install()


def test_below_opset_11_nothing_is_fixed_in_silence():
    with pytest.raises(symbolics.UnsupportedError, match=r"aten::index_add.*opset_version=11"):
        export(model_of("x.index_add(0, torch.tensor([0, 0]), x)"), tensors((2,)), "trace", opset=9)
    with pytest.raises(Exception, match="opset_version=11"):
        export(NEEDS_A_FIX, tensors((2, 3, 4), (2, 5, 4)), "trace", opset=10)


def twice_a_fix():
    inner = model_of("y = x + 1\nreturn F.instance_norm(y)")
    return model_of("self.block(x) + self.block(x * 2)", block=inner), f"{type(inner).__name__}.py:4"


def test_the_report_names_operator_reason_count_and_place(route):
    model, line = twice_a_fix()
    with symbolics.installed() as outer, symbolics.installed() as report:
        export_as_is(model, INPUTS, route)
    assert sum(fix.count for fix in report if "norm" in fix.operator) == 2
    assert "float64" in str(report) and "block" in str(report) and str(outer) == str(report)
    if route != "script":  # a scripted call into torch.nn.functional keeps only torch's own line
        assert line in str(report)


def test_an_empty_report_says_so():
    with symbolics.installed() as report:
        export_as_is(torch.nn.ReLU().eval(), tensors((2,)), "trace")
    assert str(report) == "symbolics: no fixes were needed"


def test_install_logs_and_is_silent_by_default(caplog):
    symbolics.install()
    assert is_fixed() and not [record for record in caplog.records if record.name == "symbolics"]
    with caplog.at_level(logging.INFO, "symbolics"):
        assert is_fixed()
    assert "fixed aten::instance_norm" in caplog.text


def test_a_failed_export_keeps_its_type_and_gains_a_note(route):
    model = model_of("y = torch.special.airy_ai(x)\nreturn torch.special.bessel_y0(y) + F.instance_norm(x)")
    with pytest.raises(Exception) as stock:
        export_as_is(model, tensors((2, 3, 4)), route)
    with pytest.raises(stock.type) as ours:
        export(model, tensors((2, 3, 4)), route)
    note = "\n".join([str(ours.value), *getattr(ours.value, "__notes__", [])]).partition("symbolics: ")[2]
    assert f"failed at aten::special_airy_ai, in {type(model).__name__}.py:3" in note
    assert "no translation: aten::special_bessel_y0\n" in note and "the other exporter" in note


def test_our_table_makes_torch_log_nothing(caplog, monkeypatch):
    require("dynamo")
    for name in ("torch", "torch.onnx"):  # which keep their records from pytest's handler
        monkeypatch.setattr(logging.getLogger(name), "propagate", True)
    with caplog.at_level(logging.WARNING, "torch.onnx"):
        export(model_of("x.roll(1)"), tensors((3,)), "dynamo")
    assert "Translator" not in caplog.text


@needs_a_recent_torch
def test_torch_compile_learns_nothing_of_our_stand_ins():
    in_fresh_python("""
import importlib, numpy as np, torch
from harness import check, model_of, tensors

source = "y = x + torch.from_numpy(np.arange(x.size(1)))\\nreturn torch.cond(x.sum() > 0, torch.sin, torch.cos, (y,))"
model = model_of(source)
model.forward.__globals__["np"] = np
importlib.import_module("torch._dynamo.trace_rules").clear_lru_cache()  # as torch does when a backend is added
check(model, tensors((2, 3), (3, 4)), "dynamo")
compiled = torch.compile(lambda x: torch.from_numpy(x.numpy() * 2), backend="eager", fullgraph=True)
assert compiled(torch.ones(2)).tolist() == [2, 2]
""")

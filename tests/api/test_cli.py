"""python -m symbolics, against what python itself does."""

import os
import subprocess
import sys
from pathlib import Path

import onnx
import pytest
from harness import TORCH, nodes

import symbolics

PROBE = """
import pickle, sys, sibling
class Own: pass
pickle.dumps(Own())
print(sys.argv, __name__, __file__, sys.path[0], __package__, sys.modules["__main__"].Own is Own)
sys.exit(3)
"""
EXPORT = f"""
import torch
class Noise(torch.nn.Module):
    def forward(self, x):
        return x + torch.randn_like(x)
torch.onnx.export(Noise().eval(), (torch.ones(2).half(),), "m.onnx"{", dynamo=False" if TORCH >= (2, 5) else ""})
raise LookupError("after the export")
"""


def python(folder, *args):
    environment = {**os.environ, "PYTHONPATH": str(Path(symbolics.__file__).parents[1])}
    return subprocess.run([sys.executable, *args], cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("command", [["tools/probe.py"], ["-m", "probe"]], ids=["script", "module"])
def test_behaves_as_python(command, tmp_path):
    folder = tmp_path / "tools"
    folder.mkdir()
    (folder / "probe.py").write_text(PROBE)
    (folder / "sibling.py").touch()
    arguments = [*command, "--seed", "4", "-m", "--", "--help"]
    where = folder if "-m" in command else tmp_path
    plain, ours = python(where, *arguments), python(where, "-m", "symbolics", *arguments)
    assert (ours.returncode, ours.stdout) == (plain.returncode, plain.stdout) and plain.returncode == 3
    assert "symbolics: no fixes were needed" in ours.stderr


@pytest.mark.smoke
def test_no_strict_leaves_out_guards(tmp_path):
    options = ", dynamo=False" if TORCH >= (2, 5) else ""
    (tmp_path / "export.py").write_text(
        "import torch\n"
        "class Model(torch.nn.Module):\n"
        "    def forward(self, x):\n"
        "        return x + 1 if x.sum() > 0 else (x, x)\n"
        f"torch.onnx.export(Model(), (torch.ones(2),), 'm.onnx'{options})\n"
    )
    result = python(tmp_path, "-m", "symbolics", "--no-strict", "export.py")
    assert result.returncode == 0 and "strict=False leaves out guards" in result.stderr
    assert b"symbolics guard" not in (tmp_path / "m.onnx").read_bytes()


def test_fixes_the_export_and_reports_even_after_an_error(tmp_path):
    (tmp_path / "export.py").write_text(EXPORT)
    result = python(tmp_path, "-m", "symbolics", "--target", "cpu", "--seed", "3", "export.py")
    assert result.returncode == 1 and "LookupError: after the export" in result.stderr and "runpy" not in result.stderr
    assert "aten::randn_like" in result.stderr and "export.py:5" in result.stderr
    assert any(
        attribute.name == "seed" for node in nodes(onnx.load(tmp_path / "m.onnx")) for attribute in node.attribute
    )


VERIFIED = f"""
import sys, torch
from torch.onnx import export
class Model(torch.nn.Sequential):
    def forward(self, x):
        return self[0](x) + torch.randn_like(x) + DRIFT * torch.jit.is_tracing()
x = torch.ones(2, 3)
export(Model(torch.nn.Dropout()), x, "m.onnx"{", dynamo=False" if TORCH >= (2, 5) else ""})
sys.exit(0)
"""


@pytest.mark.parametrize(("drift", "status", "verdict"), [(0, 0, "ok: the file agrees"), (1, 1, "FAILED")])
def test_verify_checks_each_export_and_sets_the_status(drift, status, verdict, tmp_path):
    (tmp_path / "export.py").write_text(VERIFIED.replace("DRIFT", str(drift)))
    result = python(tmp_path, "-m", "symbolics", "--verify", "--noise", "inputs", "export.py")
    assert result.returncode == status and "verifying m.onnx" in result.stderr and verdict in result.stderr
    assert onnx.load(tmp_path / "m.onnx").graph.input[-1].name == "noise_0"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--version"], 0, symbolics.__version__),
        (["--seed", "1", "--noise", "seed", "."], 2, "seed= belongs to"),
        ([], 2, "give a script"),
        (["missing.py"], 2, "can't open file 'missing.py'"),
        (["-m", "missing.module"], 1, "No module named missing"),
    ],
)
def test_messages(arguments, status, message, tmp_path):
    result = python(tmp_path, "-m", "symbolics", *arguments)
    assert result.returncode == status and message in result.stdout + result.stderr

"""Every snippet and command in the README and docs runs, and every link leads somewhere."""

import importlib.util
import multiprocessing
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import TORCH

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
SOURCES = "symbolics onnxscript_ops tests examples benchmarks docs pyproject.toml README.md CONTRIBUTING.md"

# The commands run as written, but offline, outside this environment, and without their long part.
SHORTENED = {
    "pip": "-m pip {} --no-deps --no-index --no-build-isolation --target installed",
    "pytest": "-m pytest {} -n 0 -m smoke -k test_an_empty_report_says_so",
    "python": "{}",
    "ruff": "-m ruff {}",
    "mypy": "-m mypy {} --follow-imports=silent --no-site-packages --disable-error-code=return-value",
}
QUICK = {
    "benchmarks/branches": " --rounds 1 --only one",
    "benchmarks/experts": " --seconds 0",
    "benchmarks/grouped": " --seconds 0",
    "benchmarks/installing": " --rounds 1 --only hand",
    "benchmarks/repairing": " --gigabytes 0.01",
    "benchmarks/speed": " --seconds 0 --only randn",
    "benchmarks/noise": " --seconds 0 --only randn",
    "corpus/run.py": " --limit 1 --routes trace",
}
NEEDS = {
    "seeded_diffusion": ["diffusers"],
    "run.py core": ["diffusers"],
    "benchmarks/": ["diffusers", "matplotlib", "torchvision"],
    "ruff": ["ruff"],
    "mypy": ["mypy"],
}

needs_dynamo_default = pytest.mark.skipif(TORCH < (2, 9), reason="the docs use the default exporter of torch 2.9")


def blocks(page, language):
    return [(title, code) for own, title, code in BLOCK.findall(page.read_text()) if own == language]


def pages_with(language):
    return pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, language)], ids=lambda p: p.stem)


def run(arguments, folder, *paths):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, paths))}
    result = subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, f"{arguments}\n{result.stdout}\n{result.stderr}"


@needs_dynamo_default
@pages_with("python")
def test_snippets(page, tmp_path):
    for module in ("openvino", "tensorrt_rtx") if page.stem == "runtimes" else ():
        pytest.importorskip(module, reason="needs the openvino and tensorrt extras")
    (tmp_path / "snippets.py").write_text("\n".join(code for title, code in blocks(page, "python") if not title))
    if page == PAGES[0] or sys.platform != "linux":
        run(["snippets.py"], tmp_path, ROOT, ROOT / "tests/support")
        return
    # A fork has imported torch already, and takes with it whatever a snippet registers.
    child = multiprocessing.get_context("fork").Process(target=run_snippets, args=(tmp_path,))
    child.start()
    child.join()
    assert child.exitcode == 0


def run_snippets(folder):
    os.chdir(folder)
    runpy.run_path("snippets.py", run_name="__main__")


@needs_dynamo_default
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] * (page != PAGES[0]), id=page.stem)
        for page in PAGES
        if blocks(page, "sh")
    ],
)
def test_commands(page, tmp_path):
    lines = [line for _, code in blocks(page, "sh") for line in code.splitlines()]
    commands = [command for line in lines for command in line.split(" && ")]
    for word, modules in NEEDS.items():
        if any(word in command for command in commands) and not all(map(importlib.util.find_spec, modules)):
            pytest.skip(f"needs {', '.join(modules)}")
    for name in SOURCES.split():
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    for title, code in blocks(page, "python"):
        if title:
            (tmp_path / title).write_text(code)

    for command in commands:
        program, _, rest = command.partition(" ")
        quick = "".join(options for word, options in QUICK.items() if word in command)
        run(shlex.split(SHORTENED[program].format(rest) + quick), tmp_path, tmp_path / "installed", tmp_path)


def test_no_block_is_left_out():
    assert {language for page in PAGES for language, _, _ in BLOCK.findall(page.read_text())} == {
        "python",
        "sh",
        "text",
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for link in re.findall(r"\]\((.+?)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], link


def test_the_list_of_operators_is_current():
    written = runpy.run_path(str(ROOT / "docs/list_operators.py"))["page"]()
    assert (ROOT / "docs/operators.md").read_text() == written, "run `python docs/list_operators.py`"

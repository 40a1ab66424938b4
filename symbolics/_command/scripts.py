"""`python -m symbolics script.py`: running a script or a module as python would, with the fixes installed."""

from __future__ import annotations

import argparse
import atexit
import contextlib
import importlib.machinery
import importlib.util
import os
import pkgutil
import runpy
import sys
import types

from onnxscript_ops._interface import Settings

from .._install import block
from .._verify.result import Verification


def run_a_script(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    """Run it with the fixes installed. Exits with 1 if it raises, or if a file fails to verify."""
    name = options.command[0]
    if not options.is_module and not os.path.exists(name):
        parser.exit(2, f"{parser.prog}: can't open file {name!r}: no such file or directory\n")

    # The fixes stay in place for the script's own threads and exit handlers, which end before these.
    session = contextlib.ExitStack()
    results: list[Verification] = []

    def show(file_name: str, result: Verification) -> None:
        results.append(result)
        print(f"symbolics: verifying {file_name}\n{result}", file=sys.stderr)

    try:
        settings = Settings(options.seed, options.target, options.noise, options.strict)
    except ValueError as error:
        parser.error(str(error))
    on_verified = show if options.verify else None
    report = session.enter_context(block(settings, on_verified=on_verified))
    atexit.register(session.close)
    sys.argv = options.command
    if options.is_module and not _is_module(name):
        parser.exit(1, f"{parser.prog}: No module named {name}\n")
    atexit.register(lambda: print(report, file=sys.stderr))

    try:
        _run(name, options.is_module)
    except SystemExit as leaving:
        if leaving.code or all(results):
            raise
    except Exception as error:
        _show_without_our_frames(error)
        sys.exit(1)
    if options.verify and not results:
        print("symbolics: the script exported no file to verify", file=sys.stderr)
    if not all(results):
        sys.exit(1)


def _is_module(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except (ModuleNotFoundError, ValueError):
        return False


def _run(name: str, is_module: bool) -> None:
    """Run a script, a folder or a module with the `sys.path` and `__main__` that python would give it."""
    if is_module:
        runpy.run_module(name, run_name="__main__", alter_sys=True)
        return
    is_folder_or_zip = pkgutil.get_importer(name) is not None
    if not getattr(sys.flags, "safe_path", False):
        if is_folder_or_zip:
            sys.path[:1] = []
        else:
            sys.path[:1] = [os.path.dirname(os.path.realpath(name))]
    if is_folder_or_zip:
        runpy.run_path(name, run_name="__main__")
        return
    # runpy would give __file__ and argv[0] one value, and python does not.
    module = types.ModuleType("__main__")
    module.__file__ = os.path.abspath(name)
    loader = importlib.machinery.SourceFileLoader("__main__", module.__file__)
    module.__loader__ = loader
    sys.modules["__main__"] = module
    exec(compile(loader.get_data(module.__file__), module.__file__, "exec", dont_inherit=True), vars(module))


def _show_without_our_frames(error: Exception) -> None:
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_globals.get("__spec__") in (__spec__, runpy.__spec__):
        traceback = traceback.tb_next
    sys.excepthook(type(error), error.with_traceback(traceback), traceback)

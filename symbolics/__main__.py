"""`python -m symbolics script.py`: run someone else's export script with the fixes installed."""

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

from onnxscript_ops._interface import NOISE_MODES, TARGETS, Patches

from . import __version__, installed
from ._verify.exports import ExportChecker


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m symbolics",
        usage="%(prog)s [--target T] [--seed N] [--noise MODE] [--no-strict] [--verify] "
        "(script.py | -m module) [ARGS ...]",
        description="Run a script as python would, with the ONNX export fixes installed, and report them on stderr.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"symbolics {__version__}")
    parser.add_argument("--target", choices=TARGETS, default="portable", help="what to tune the graphs for")
    parser.add_argument("--seed", type=int, metavar="N", help="seed the random nodes, for results that repeat")
    parser.add_argument("--noise", choices=NOISE_MODES, default="runtime", help="where the random numbers come from")
    parser.add_argument(
        "--no-strict", dest="strict", action="store_false", help="leave out guards, and warn in place of refusing"
    )
    parser.add_argument("--verify", action="store_true", help="check each exported file; exit with 1 if one fails")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module instead of a file")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the script or module, and its arguments")
    return parser


def _run_script(path: str) -> None:
    is_folder_or_zip = pkgutil.get_importer(path) is not None
    if not getattr(sys.flags, "safe_path", False):
        sys.path[:1] = [] if is_folder_or_zip else [os.path.dirname(os.path.realpath(path))]
    if is_folder_or_zip:
        runpy.run_path(path, run_name="__main__")
        return
    # runpy would give __file__ and argv[0] one value, and python does not.
    module = types.ModuleType("__main__")
    module.__file__ = os.path.abspath(path)
    loader = importlib.machinery.SourceFileLoader("__main__", module.__file__)
    module.__loader__ = loader
    sys.modules["__main__"] = module
    exec(compile(loader.get_data(module.__file__), module.__file__, "exec", dont_inherit=True), vars(module))


def _is_module(name: str) -> bool:
    try:
        return importlib.util.find_spec(name) is not None
    except (ModuleNotFoundError, ValueError):
        return False


def _main() -> None:
    parser = _parser()
    options = parser.parse_args()
    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        parser.error("give a script, or -m and a module")
    if not options.is_module and not os.path.exists(command[0]):
        parser.exit(2, f"{parser.prog}: can't open file {command[0]!r}: no such file or directory\n")

    # The fixes stay in place for the script's own threads and exit handlers, which end before these.
    session = contextlib.ExitStack()
    try:
        fixes = installed(seed=options.seed, target=options.target, noise=options.noise, strict=options.strict)
        report = session.enter_context(fixes)
    except ValueError as error:
        parser.error(str(error))
    atexit.register(session.close)
    sys.argv = command
    if options.is_module and not _is_module(command[0]):
        parser.exit(1, f"{parser.prog}: No module named {command[0]}\n")
    atexit.register(lambda: print(report, file=sys.stderr))
    checker, patches = ExportChecker(), Patches()
    if options.verify:
        checker.apply(patches)
        session.callback(patches.undo)
    try:
        if options.is_module:
            runpy.run_module(command[0], run_name="__main__", alter_sys=True)
        else:
            _run_script(command[0])
    except SystemExit as leaving:
        if leaving.code or all(checker.results):
            raise
    except Exception as error:
        traceback = error.__traceback__
        while traceback and traceback.tb_frame.f_globals.get("__spec__") in (__spec__, runpy.__spec__):
            traceback = traceback.tb_next
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        sys.exit(1)
    if options.verify and not checker.results:
        print("symbolics: the script exported no file to verify", file=sys.stderr)
    if not all(checker.results):
        sys.exit(1)


if __name__ == "__main__":
    _main()

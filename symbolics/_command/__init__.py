"""The command line's options."""

from __future__ import annotations

import argparse

from onnxscript_ops._interface import NOISE_MODES, TARGETS

from .._version import __version__
from .files import repair_a_file
from .scripts import run_a_script

_PROGRAM = "python -m symbolics"
_SETTINGS = "[--target T] [--seed N] [--noise MODE] [--no-strict]"
_USAGE = f"""%(prog)s {_SETTINGS} [--verify] (script.py | -m module) [ARGS ...]
       %(prog)s model.onnx --output FILE {_SETTINGS}"""


def main() -> None:
    """`python -m symbolics`: repair the file or run the script that the command names."""
    parser = _parser_for_scripts()
    options = parser.parse_args()
    if options.command[:1] == ["--"]:
        del options.command[0]
    if not options.command:
        parser.error("give a script, -m and a module, or an ONNX file")
    if options.command[0].lower().endswith(".onnx") and not options.is_module:
        parser = _parser_for_files()
        repair_a_file(parser, parser.parse_args())
    elif options.output is not None:
        parser.error("--output belongs to a file whose name ends in .onnx")
    else:
        run_a_script(parser, options)


def _parser() -> argparse.ArgumentParser:
    """The options that scripts and files share."""
    parser = argparse.ArgumentParser(
        prog=_PROGRAM,
        usage=_USAGE,
        description="Run a script as python would, with the ONNX export fixes installed; or repair an ONNX file. "
        "The fixes are reported on stderr.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"symbolics {__version__}")
    parser.add_argument("--target", choices=TARGETS, default="portable", help="what to tune the graphs for")
    parser.add_argument("--seed", type=int, metavar="N", help="seed the random nodes, for results that repeat")
    parser.add_argument("--noise", choices=NOISE_MODES, default="runtime", help="where the random numbers come from")
    parser.add_argument(
        "--no-strict", dest="strict", action="store_false", help="leave out guards, and warn in place of refusing"
    )
    parser.add_argument("--output", metavar="FILE", help="where to write the repaired file, which may be the same")
    return parser


def _parser_for_scripts() -> argparse.ArgumentParser:
    """All that follows the script's name is the script's."""
    parser = _parser()
    parser.add_argument("--verify", action="store_true", help="check each exported file; exit with 1 if one fails")
    parser.add_argument("-m", dest="is_module", action="store_true", help="run a module instead of a file")
    parser.add_argument("command", nargs=argparse.REMAINDER, help="the script or module, and its arguments")
    return parser


def _parser_for_files() -> argparse.ArgumentParser:
    parser = _parser()
    parser.add_argument("source", metavar="model.onnx", help="the file to repair")
    return parser

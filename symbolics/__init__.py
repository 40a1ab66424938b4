"""Makes unmodified PyTorch models export to ONNX, and export right."""

from onnxscript_ops import translation_table
from onnxscript_ops._interface import ExportWarning, UnsupportedError, register, unregister

from ._install import install, installed, uninstall
from ._repair import repair
from ._replay import replay
from ._verify import verify
from ._version import __version__

__all__ = [
    "ExportWarning",
    "UnsupportedError",
    "__version__",
    "install",
    "installed",
    "register",
    "repair",
    "replay",
    "translation_table",
    "uninstall",
    "unregister",
    "verify",
]

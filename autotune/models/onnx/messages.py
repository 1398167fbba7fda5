"""Stands in for the package `onnx`, whose import takes 11 MiB, though most files need only its message types.

Any other name is fetched from the package, which is then imported.
"""

import importlib
import importlib.util
import sys
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from google.protobuf.internal import api_implementation

if TYPE_CHECKING:
    from onnx import *  # noqa: F403


def _message_types() -> dict[str, Any]:
    """Protobuf's usual implementation gives the package these very classes, should it be imported later."""
    package = None if "onnx" in sys.modules else importlib.util.find_spec("onnx")
    file = Path(package.origin).with_name("onnx_ml_pb2.py") if package and package.origin else None
    if not file or not file.is_file() or api_implementation.Type() != "upb":
        return {}
    loader = SourceFileLoader("onnx_ml_pb2", str(file))
    loader.exec_module(module := ModuleType(loader.name))
    return {name: value for name, value in vars(module).items() if name.endswith("Proto")}


def __getattr__(name: str) -> Any:
    if name.startswith("__") and name != "__version__":
        raise AttributeError(name)
    return getattr(importlib.import_module("onnx"), name)


globals().update(_message_types())

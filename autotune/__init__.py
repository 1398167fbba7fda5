"""Tunes a neural network's kernels for each device, and picks the fastest backend for each layer.

import autotune
autotune.tune("model.onnx", budget=60, cache="app.atc")
session = autotune.load("model.onnx", cache="app.atc")
choice = autotune.picker.choose("matmul", (67, 512, 8691))
"""

import importlib
from typing import TYPE_CHECKING, Any

from autotune.errors import AutotuneError
from autotune.locks import delays_forks

if TYPE_CHECKING:
    from autotune import functional
    from autotune.compiling.report import compile_report
    from autotune.custom.decorators import implementation, operator
    from autotune.custom.loading import load_kernel
    from autotune.models import save_onnx
    from autotune.runtime.choice import Choice
    from autotune.runtime.load import load
    from autotune.runtime.picker import Picker, picker
    from autotune.runtime.session import Session
    from autotune.tuning.api import tune
    from autotune.tuning.search import search

__version__ = "0.1.0"
__all__ = [
    "AutotuneError",
    "Choice",
    "Picker",
    "Session",
    "compile_report",
    "functional",
    "implementation",
    "load",
    "load_kernel",
    "operator",
    "picker",
    "save_onnx",
    "search",
    "tune",
]

# Imported on first use, so that an application that only chooses and runs never loads the tuner.
_MODULES = {
    "Choice": "runtime.choice",
    "Picker": "runtime.picker",
    "picker": "runtime.picker",
    "Session": "runtime.session",
    "compile_report": "compiling.report",
    "implementation": "custom.decorators",
    "operator": "custom.decorators",
    "load": "runtime.load",
    "load_kernel": "custom.loading",
    "save_onnx": "models",
    "search": "tuning.search",
    "tune": "tuning.api",
}


@delays_forks
def __getattr__(name: str) -> Any:
    if name == "functional":
        return importlib.import_module("autotune.functional")
    if name not in _MODULES:
        raise AttributeError(f"module 'autotune' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"autotune.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})

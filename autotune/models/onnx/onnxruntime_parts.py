"""Parts of an ONNX model that run in onnxruntime, which is imported only when one is opened."""

import ctypes
import importlib.util
import os
import re
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autotune.errors import InputError, pass_interrupt
from autotune.locks import delays_forks, in_forked_child
from autotune.ops import Array, Shape, format_shape
from autotune.ops.dims import are_fixed
from autotune.ops.dtypes import FP32, DType
from autotune.ops.fallback import Head, Subgraph, joined

INSTALL = 'install it with `pip install onnxruntime`, or `pip install ".[fallback]"` in a checkout'


class OnnxruntimeError(InputError):
    """onnxruntime refused a part, or its input."""


def is_installed() -> bool:
    return importlib.util.find_spec("onnxruntime") is not None


@dataclass(frozen=True)
class Part:
    """Some nodes as a model of their own."""

    model: bytes = field(repr=False)
    inputs: tuple[tuple[str, str], ...]
    """Each one's name and numpy type."""
    outputs: tuple[str, ...]
    operators: tuple[str, ...]

    def open(self, threads: int) -> "Runner":
        return Runner(self, threads)


class Runner:
    def __init__(self, part: Part, threads: int) -> None:
        self._part, self._threads = part, threads
        self._session: Any = None
        _runners.add(weakref.ref(self, _runners.discard))
        self._open()

    @delays_forks
    def _open(self) -> Any:
        part, threads = self._part, self._threads
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        try:
            import onnxruntime
        except ImportError:
            raise InputError(f"{', '.join(part.operators)} can only run in onnxruntime; {INSTALL}") from None
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = threads, 1, 4
        # Its threads would otherwise spin on after a run, on the cores that our next layer needs.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        self._options = onnxruntime.RunOptions()
        self._options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(
                part.model, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # its errors share no other base
            pass_interrupt(error)
            raise self._failure(error, "upgrade onnxruntime, or export the model without them") from None
        return self._session

    def abandon(self) -> None:
        """A forked child has none of the session's threads, and its destructor would wait for them."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._session))
        self._session = None

    def __call__(self, *operands: Array) -> list[Any]:
        """Operands beyond the part's inputs are ignored."""
        with np.errstate(invalid="ignore"):
            feeds = {
                name: np.asarray(x, kind, "C") for (name, kind), x in zip(self._part.inputs, operands, strict=False)
            }
        if "GRU" in self._part.operators and any(x.ndim == 3 and not len(x) for x in feeds.values()):
            raise InputError("onnxruntime ends the process on a GRU of an empty sequence; give it at least one step")
        session = self._session or self._open()
        try:
            return list(session.run(self._part.outputs, feeds, self._options))
        except Exception as error:
            pass_interrupt(error)
            raise self._failure(error, "check the model's input") from None

    def stop(self) -> None:
        """From another thread: makes the run in progress fail, and all later ones."""
        self._options.terminate = True

    def _failure(self, error: Exception, remedy: str) -> OnnxruntimeError:
        cause = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))[:300]
        return OnnxruntimeError(f"onnxruntime cannot run {', '.join(self._part.operators)}: {cause}; {remedy}")


_runners: set[weakref.ref[Runner]] = set()


@in_forked_child
def _abandon_sessions() -> None:
    for reference in _runners.copy():
        if runner := reference():
            runner.abandon()


@dataclass(frozen=True)
class Region(Subgraph):
    """A part between our layers."""

    part: Part
    shapes: tuple[Shape, ...]
    operators: tuple[str, ...]
    result: Shape
    dtype: DType = FP32
    framework = "onnxruntime"

    def open(self, threads: int) -> Callable[..., Array]:
        runner = self.part.open(threads)

        def run(*operands: Array) -> Array:
            values = runner(*operands)
            for name, value, shape in zip(self.part.outputs, values, self.shapes, strict=True):
                if value.shape != shape and are_fixed(*shape):
                    raise InputError(
                        f"tensor {name!r} is {format_shape(value.shape)} for this input, not {format_shape(shape)}; "
                        "cut the model before it with onnx.utils.extract_model"
                    )
            return joined(values)

        return run


@dataclass(frozen=True)
class OnnxHead(Head):
    part: Part
    outputs: tuple[str, ...]
    framework = "onnxruntime"

    def open(self, threads: int) -> Callable[[Mapping[str, Array]], dict[str, Any]]:
        runner = self.part.open(threads)

        def run(given: Mapping[str, Array]) -> dict[str, Any]:
            made = runner(*(given[name] for name, _ in self.part.inputs))
            values = {**given, **dict(zip(self.part.outputs, made, strict=True))}
            return {name: values[name] for name in self.outputs}

        return run

"""How each engine loads and runs a model, on given threads and numpy arrays: in fp32, and in its faster modes."""

import importlib.util
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Inference = Callable[[Mapping[str, Any]], list[Any]]
"""Inputs by name to outputs in the model's order."""


@dataclass(frozen=True)
class Setup:
    model: str
    """As the user named it."""
    onnx: str
    input_shapes: dict[str, list[int]]
    threads: int
    options: dict[str, Any]
    """More arguments of `autotune.load`."""
    outputs: list[str]
    is_tflite: bool
    states: list[str]
    """The last of the inputs, which an engine in `CARRY_STATES` is not given."""

    @staticmethod
    def read(folder: Path) -> "Setup":
        return Setup(**json.loads((folder / "setup.json").read_text()))

    @property
    def int8(self) -> str:
        return str(Path(self.onnx).with_name("int8.onnx"))

    @property
    def mnn(self) -> str:
        return str(Path(self.onnx).with_name("model.mnn"))

    def samples(self, folder: Path, purpose: str) -> Iterator[dict[str, Any]]:
        for number in range(len(list(folder.glob(f"{purpose} *.npz")))):
            with np.load(folder / f"{purpose} {number}.npz") as arrays:
                yield dict(zip(self.input_shapes, arrays.values(), strict=True))


def _autotune(setup: Setup) -> Inference:
    import autotune

    shapes: Any = setup.input_shapes
    session = autotune.load(setup.model, threads=setup.threads, input_shapes=shapes, **setup.options)
    return lambda inputs: list(session.run(inputs).values())


def _onnxruntime(setup: Setup) -> Inference:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = setup.threads, 3
    session = onnxruntime.InferenceSession(setup.onnx, options, providers=["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def _openvino(setup: Setup, in_fp32: bool = True) -> Inference:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # it then uses its own silent stand-in
    import openvino

    core = openvino.Core()
    model = core.read_model(setup.onnx)
    model.reshape(setup.input_shapes)
    settings = {"INFERENCE_NUM_THREADS": setup.threads, "PERFORMANCE_HINT": "LATENCY"}
    settings |= {"INFERENCE_PRECISION_HINT": "f32"} if in_fp32 else {}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda inputs: list(request.infer(dict(inputs), share_inputs=True, share_outputs=True).values())


def _ncnn(setup: Setup, in_fp32: bool = True) -> Inference:
    import ncnn

    net, stem = ncnn.Net(), setup.onnx.removesuffix(".onnx")
    net.opt.num_threads, net.opt.use_vulkan_compute = setup.threads, False
    for option in ("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic", "use_bf16_storage", "use_bf16_packed"):
        if in_fp32 and hasattr(net.opt, option):
            setattr(net.opt, option, False)
    if net.load_param(f"{stem}.ncnn.param") or net.load_model(f"{stem}.ncnn.bin"):
        raise RuntimeError("ncnn cannot load the converted model")
    names = [f"out{index}" for index in range(len(net.output_names()))]

    def run(inputs: Mapping[str, Any]) -> list[Any]:
        with net.create_extractor() as extractor:
            for index, array in enumerate(inputs.values()):
                extractor.input(f"in{index}", ncnn.Mat(array[0]))  # it has no batch axis
            return [np.array(extractor.extract(name)[1]) for name in names]

    return run


def _litert(setup: Setup) -> Inference:
    """XNNPACK is its default delegate, and with its latest features takes the most operators."""
    from ai_edge_litert.interpreter import Interpreter

    net = Interpreter(setup.model, num_threads=setup.threads, experimental_default_delegate_latest_features=True)
    places, results = ([x["index"] for x in own] for own in (net.get_input_details(), net.get_output_details()))
    for place, shape in zip(places, setup.input_shapes.values(), strict=not setup.states):
        net.resize_tensor_input(place, shape)
    net.allocate_tensors()

    def run(inputs: Mapping[str, Any]) -> list[Any]:
        for place, array in zip(places, inputs.values(), strict=True):
            net.set_tensor(place, array)
        net.invoke()
        return [net.get_tensor(result) for result in results]

    return run


def _mnn(setup: Setup) -> Inference:
    from MNN import expr, nn

    runtime = nn.create_runtime_manager(({"backend": 0, "precision": "high", "numThread": setup.threads},))
    options = {"runtime_manager": runtime, "shape_mutable": False, "rearrange": True}
    net = nn.load_module_from_file(setup.mnn, list(setup.input_shapes), setup.outputs, **options)
    order = expr.NHWC if setup.is_tflite else expr.NCHW
    types = {"float32": expr.float, "uint8": expr.uint8, "int32": expr.int, "int64": expr.int}

    def given(array: Any) -> Any:
        if array.dtype.name not in types:
            raise RuntimeError(f"its Python package takes no input of {array.dtype.name}")
        return expr.const(
            array.astype(np.int32) if array.itemsize == 8 else array, array.shape, order, types[array.dtype.name]
        )

    def run(inputs: Mapping[str, Any]) -> list[Any]:
        results = [expr.convert(y, order) for y in net.forward(list(map(given, inputs.values())))]
        return [np.array(y.read()) for y in results]

    return run


def _torch(setup: Setup) -> Inference:
    from autotune.comparison.eager import eager_runner
    from autotune.models import read_model

    shapes: Any = setup.input_shapes
    return eager_runner(read_model(setup.model, shapes), setup.threads)


ENGINES: dict[str, Callable[[Setup], Inference]] = {
    "autotune": _autotune,
    "onnxruntime": _onnxruntime,
    "openvino": _openvino,
    "ncnn": _ncnn,
    "litert": _litert,
    "mnn": _mnn,
    "torch": _torch,
}
PEERS = tuple(ENGINES)[1:]
CARRY_STATES = ("autotune", "litert")
_MODULES = {"litert": "ai_edge_litert", "mnn": "MNN"}
NARROW_MODES: dict[str, Callable[[Setup], Inference]] = {
    "onnxruntime int8": lambda setup: _onnxruntime(replace(setup, onnx=setup.int8)),
    "openvino default": partial(_openvino, in_fp32=False),
    "openvino int8": lambda setup: _openvino(replace(setup, onnx=setup.int8), in_fp32=False),
    "ncnn default": partial(_ncnn, in_fp32=False),
}
"""By the peer's name and the mode's. A default is bf16 or fp16 where the processor has it."""


def find_pnnx() -> str | None:
    """ncnn's converter. The program inside the package needs no torch, though the package's own launcher does."""
    package = importlib.util.find_spec("pnnx")
    return shutil.which("pnnx", path=Path(package.origin).parent if package and package.origin else None)


def missing_package(peer: str) -> str | None:
    if importlib.util.find_spec(module := _MODULES.get(peer, peer)) is None:
        return module.replace("_", "-")
    return "pnnx" if peer == "ncnn" and not find_pnnx() else None

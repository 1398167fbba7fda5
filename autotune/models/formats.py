"""Tells a model file's format: by how it starts, so that a renamed file works, and failing that by its suffix."""

import os
import re
from pathlib import Path

from autotune.errors import InputError
from autotune.models.files import decode

TFLITE_MARK = b"TFL3"
NCNN_MAGIC = 7767517
TNN_VERSIONS = {4206624770: 1, 4206624772: 2}
"""By magic number."""

_STARTS = {"ncnn": re.compile(rf"\s*{NCNN_MAGIC}\s"), "tnn": re.compile(r'[\s"]*(\d+\s+){3}42066247\d\d\b')}
_SUFFIXES = {".param": "ncnn", ".tnnproto": "tnn", ".pt2": "torch", ".tflite": "tflite", ".lite": "tflite"}
_WEIGHTS = {".bin": ("ncnn", ".param"), ".tnnmodel": ("TNN", ".tnnproto")}
_ZIP_START = b"PK\x03\x04"
_CHECKPOINTS = (".pt", ".pth", ".ckpt", ".safetensors")
_ONNX_START = b"\x08"  # the key of a model's first field
_OTHER_STARTS = {
    rb"(?s).{4}ORTM": "an onnxruntime model in its own format (.ort)",
    rb"(?s).{4}ET\d\d": "an ExecuTorch program",
    rb"(?s).{4}CIR0": "a Circle model",
    rb"GGUF": "a GGUF file of llama.cpp",
    rb"LITERTLM": "a LiteRT-LM bundle",
    rb"RKNN": "a model compiled for Rockchip's NPU",
    rb"[fp]trt": "a TensorRT engine",
    rb"\x89HDF\r\n": "an HDF5 file, as Keras saves",
    rb"\x93NUMPY": "a numpy array",
    rb"\x01HEF": "a model compiled for Hailo's NPU",
    rb"lmgg|fmgg|tjgg": "a GGML file of whisper.cpp or llama.cpp",
    rb'(?s)\s*{.*"(modelTopology|weightsManifest|graph-model|layers-model)"': "a TensorFlow.js model",
    rb"\x89PNG|\xff\xd8\xff": "an image",
    rb"(<\?xml[^>]*>)?\s*<net\s": "an OpenVINO model",
}
_OTHER_SUFFIXES = {
    ".mnn": "an MNN model",
    ".keras": "a Keras model",
    ".pb": "a TensorFlow graph",
    ".pbtxt": "a TensorFlow or MediaPipe graph",
    ".mlmodel": "a Core ML model",
    ".nb": "a Paddle Lite model",
    ".dlc": "a Qualcomm DLC file",
    ".ms": "a MindSpore Lite model",
    ".msgpack": "the weights of a Flax model",
    ".npz": "an archive of numpy arrays",
    **dict.fromkeys((".engine", ".plan", ".trt"), "a TensorRT engine"),
    **dict.fromkeys((".pkl", ".pickle", ".joblib"), "a Python pickle"),
    **dict.fromkeys((".pdmodel", ".pdiparams"), "a Paddle model"),
    **dict.fromkeys((".caffemodel", ".prototxt"), "a Caffe model"),
    **dict.fromkeys((".cfg", ".weights"), "a Darknet model"),
}
_ARCHIVE = re.compile(rb"(?s)\x1f\x8b\x08|\xfd7zXZ|BZh\d1AY|\x28\xb5\x2f\xfd|.{257}ustar[\0 ]")
_MODELS_IN_ZIP = re.compile(rb"(?s)\0+PK\x03\x04|PK\x03\x04.{26}[ -~]+?\.(tflite|task|mlpackage|onnx|param)")
"""MediaPipe's .task files begin with zeros, which align the models that they hold."""
_FOLDERS = {
    "saved_model.pb": "a TensorFlow SavedModel",
    **dict.fromkeys(("Manifest.json", "coremldata.bin"), "a Core ML model"),
}
"""By a file that they hold."""


def format_of(path: Path) -> str:
    """One of "ncnn", "tnn", "tflite", "torch" and "onnx". Other formats and files of weights are refused by name."""
    with path.open("rb") as file:
        start = file.read(4096)
    text, suffix, magic = decode(start), path.suffix.lower(), int.from_bytes(start[:4], "little")
    if start[4:8] == TFLITE_MARK:
        return "tflite"
    for name, pattern in _STARTS.items():
        if pattern.match(text):
            return name
    if _ARCHIVE.match(start) or (_MODELS_IN_ZIP.match(start) and suffix not in (".pt2", *_CHECKPOINTS)):
        raise InputError(f"{str(path)!r} is an archive; unpack it, and give the model that it holds")
    for what in (what for pattern, what in _OTHER_STARTS.items() if re.match(pattern, start)):
        raise _not_read(path, f"is {what}")
    if start.startswith(_ZIP_START):
        refuse_by_suffix(path)
    if start.startswith(_ZIP_START) and suffix != ".onnx" and (b"/data.pkl" not in start[:300] or suffix == ".pt2"):
        return "torch"
    is_pickle = start.startswith(_ZIP_START) and b"/data.pkl" in start[:300]
    if is_pickle or start[8:10] == b'{"' or (suffix in _CHECKPOINTS and not start.startswith(_ONNX_START)):
        what = "a PyTorch checkpoint, which is never unpickled here"
        what = "a checkpoint in safetensors, which holds only weights" if start[8:10] == b'{"' else what
        raise InputError(
            f"{str(path)!r} is {what}; give it as --weights with "
            "--model package.module:function, or convert the model to .pt2 with torch.export.save"
        )
    if magic == NCNN_MAGIC:
        raise InputError(f"{str(path)!r} is a binary ncnn graph; give the text .param that ncnn2mem made it from")
    if magic in TNN_VERSIONS:
        suffix = ".tnnmodel"
    if suffix in _WEIGHTS:
        engine, wanted = _WEIGHTS[suffix]
        graph = path.with_suffix(wanted)
        if graph.is_file():
            raise InputError(f"{str(path)!r} holds only {engine} weights; give the graph, {str(graph)!r}")
        if path.with_suffix(".xml").is_file() and not start.startswith(_ONNX_START):
            raise _not_read(path, "looks like the weights of an OpenVINO model")
        if not start.startswith(_ONNX_START):
            raise InputError(f"{str(path)!r} looks like {engine} weights, with no graph; give their {wanted} file")
    return _SUFFIXES.get(suffix, "onnx")


def refuse_folder(path: Path) -> None:
    for name, what in _FOLDERS.items():
        if os.path.isfile(path / name):  # noqa: PTH113  (which raises nothing)
            raise _not_read(path, f"is {what}")


def refuse_by_suffix(path: Path) -> None:
    """For a file that is in none of our formats. These others have no mark, and some start as ONNX does."""
    if what := _OTHER_SUFFIXES.get(path.suffix.lower()):
        raise _not_read(path, f"looks like {what}")


def _not_read(path: Path, verdict: str) -> InputError:
    return InputError(f"{str(path)!r} {verdict}, which is not read here; convert the model to ONNX or TFLite")

"""Tells a model file's format: by how it starts, so that a renamed file works, and failing that by its suffix."""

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


def format_of(path: Path) -> str:
    """One of "ncnn", "tnn", "tflite", "torch" and "onnx". A file of weights is refused, with the name of the file to give."""
    with path.open("rb") as file:
        start = file.read(4096)
    text, suffix, magic = decode(start), path.suffix.lower(), int.from_bytes(start[:4], "little")
    if start[4:8] == TFLITE_MARK:
        return "tflite"
    for name, pattern in _STARTS.items():
        if pattern.match(text):
            return name
    if start.startswith(_ZIP_START) and suffix != ".onnx" and (b"/data.pkl" not in start[:300] or suffix == ".pt2"):
        return "torch"
    is_pickle = start.startswith(_ZIP_START) and b"/data.pkl" in start[:300]
    if is_pickle or start[8:10] == b'{"' or (suffix in _CHECKPOINTS and not start.startswith(_ONNX_START)):
        raise InputError(
            f"{str(path)!r} is a PyTorch checkpoint, which is never unpickled here; give it as --weights with "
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
        if not start.startswith(_ONNX_START):
            raise InputError(f"{str(path)!r} looks like {engine} weights, with no graph; give their {wanted} file")
    return _SUFFIXES.get(suffix, "onnx")

"""Where graphs come from: the zoo and model files. A format's library is imported only when a file needs it."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from autotune.backends.torch.backend import require_torch
from autotune.errors import InputError, unknown_name
from autotune.graph import Graph
from autotune.graph.cut import cut
from autotune.models import zoo
from autotune.models.axes import OpenShapes
from autotune.models.files import check_file
from autotune.models.formats import format_of, refuse_folder
from autotune.models.ranges import several_sizes
from autotune.models.sizes import InputShapes, resolve_shapes
from autotune.models.torch_model import TorchModel, is_factory, is_torch_object
from autotune.ops import format_shape
from autotune.ops.dims import FixedSizeError
from autotune.output_files import OutputFiles

__all__ = ["ZOO", "InputShapes", "read_model", "save_onnx"]

ZOO = tuple(zoo.NETWORKS)


def read_model(
    model: str | os.PathLike[str] | Graph, input_shapes: InputShapes | None = None, outputs: Sequence[str] | None = None
) -> Graph:
    """The graph of a zoo name or a file, with every size fixed. The key None stands for the only input.
    Of several sizes it takes the first.

    read_model("resnet18", {None: "4x3x224x224"})
    read_model("model.onnx", {"x": (1, 3, 48, 192)})
    read_model("model.param", {None: "3x224x224"})
    read_model("model.onnx", outputs=["logits"])  # cut at the file's tensors, or at layers as `inspect` lists them
    """
    names = [outputs] if isinstance(outputs, str) else list(dict.fromkeys(outputs or ()))
    graph = _read(model, several_sizes(input_shapes)[0], names)
    return cut(graph, names) if names else graph


def read_open(model: Any, axes: OpenShapes, outputs: Sequence[str] | None = None) -> Graph:
    """The graph with `axes` in its shapes. Raises FixedSizeError if those cannot express them."""
    try:
        graph = axes.settle(lambda: read_model(model, cast(Any, axes), outputs))
    except InputError as error:
        with suppress(InputError):  # a check of a size may know no expressions, and so refuse what numbers pass
            if axes.typical and read_model(model, axes.typical_shapes, outputs):
                raise FixedSizeError(f"with open ones {str(error).partition('; ')[0]}") from None
        raise
    graph.open_axes = {name: own for name, own in axes.open_axes.items() if name in graph.inputs}
    return graph


def _read(model: str | os.PathLike[str] | Graph, input_shapes: InputShapes | None, outputs: Sequence[str]) -> Graph:
    if isinstance(model, Graph):
        for name, shape in resolve_shapes(model.input_shapes, input_shapes).items():
            if shape != model.shapes[name]:
                built = format_shape(model.shapes[name])
                raise InputError(f"input {name!r} of this graph is fixed at {built}; build the graph at the new size")
        return model
    if isinstance(model, TorchModel):
        return _read_torch(model, input_shapes)
    if is_torch_object(model) or is_factory(model):
        return _read_torch(TorchModel(model), input_shapes)
    if not isinstance(model, str | os.PathLike):
        raise InputError(
            f"a model cannot be a {type(model).__name__}; give a zoo name, a file's path, a torch module or a Graph"
        )
    if isinstance(model, str):
        if model in ZOO:
            return zoo.build(model, input_shapes)
        if not os.path.lexists(model) and not _looks_like_path(model):
            raise unknown_name("model", model, ZOO)
    path = Path(model)
    refuse_folder(path)
    check_file(path)
    match format_of(path):
        case "torch":
            return _read_torch(TorchModel(path), input_shapes)
        case "ncnn":
            from autotune.models.ncnn.reader import read_ncnn

            return read_ncnn(path, input_shapes, outputs)
        case "tnn":
            from autotune.models.tnn.reader import read_tnn

            return read_tnn(path, input_shapes, outputs)
        case "tflite":
            from autotune.models.tflite.reader import read_tflite

            return read_tflite(path, input_shapes, outputs)

    from autotune.models.onnx.reader import read_onnx

    return read_onnx(path, input_shapes, outputs)


def _read_torch(model: TorchModel, input_shapes: InputShapes | None) -> Graph:
    require_torch(repr(str(model)))
    from autotune.models.pytorch.reader import read_torch

    return read_torch(model, input_shapes)


def save_onnx(model: str | Graph, path: str | os.PathLike[str]) -> None:
    """Write a zoo model, or a graph from before any fusion, as an ONNX file."""
    from autotune.models.onnx.writer import to_onnx

    written = OutputFiles({"saving": Path(path)})
    content = to_onnx(read_model(model)).SerializeToString()
    with written.writing("saving") as file:
        file.write_bytes(content)


def _looks_like_path(text: str) -> bool:
    """A suffix of digits is a version, as in squeezenet1.1."""
    return "/" in text or os.sep in text or Path(text).suffix[1:2].isalpha()

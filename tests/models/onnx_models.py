"""Makes small ONNX models, and compares what we read from them with onnxruntime."""

import os

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from autotune.models import read_model

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def model_of(text, opset=17, **weights):
    """A model from ONNX's text form, from the signature on. A tuple among `weights` is a shape to fill at random."""
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> main {text}')
    if "com.microsoft." in text:
        model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    generator = np.random.default_rng(0)
    for name, value in weights.items():
        array = generator.uniform(-1, 1, value).astype(np.float32) if isinstance(value, tuple) else np.asarray(value)
        model.graph.initializer.append(
            numpy_helper.from_array(array.astype("f4") if array.dtype == "f8" else array, name)
        )
    return model


def saved(model, folder):
    path = folder / "model.onnx"
    onnx.save(model, path)
    return path


def run_onnxruntime(path, inputs, optimise=True):
    onnxruntime = pytest.importorskip("onnxruntime")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    if not optimise:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return dict(zip([output.name for output in session.get_outputs()], session.run(None, inputs), strict=True))


def relative_error(found, expected):
    assert found.shape == expected.shape
    return np.linalg.norm(found - expected) / max(np.linalg.norm(expected), 1e-30)


def assert_matches_onnxruntime(graph, path, tolerance=1e-5):
    inputs = graph.random_inputs()
    expected, found = run_onnxruntime(path, inputs), graph.reference(inputs)
    assert list(found) == list(expected)
    for name in expected:
        assert graph.output_shapes[name] == expected[name].shape
        assert relative_error(found[name], expected[name]) < tolerance, name


def read_checked(model, folder, input_shapes=None):
    path = saved(model, folder)
    graph = read_model(path, input_shapes)
    assert_matches_onnxruntime(graph, path)
    return graph


def ops(graph):
    return [node.op for node in graph.nodes]

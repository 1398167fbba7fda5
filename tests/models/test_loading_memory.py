"""Loading a file never holds its weights twice."""

import subprocess
import sys
import weakref

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16, int4, uint4
from models.onnx_models import model_of, relative_error, saved
from models.test_bad_input import refusal

import autotune
from autotune.backends.launch import Packed
from autotune.models import read_model
from autotune.models.onnx.file import OnnxFile
from autotune.models.onnx.parsing import parse_model

CHAIN = "(float[2,96] x) => (float[] y) { a = MatMul(x, u) b = MatMul(a, v) c = MatMul(b, u) y = MatMul(c, w) }"


@pytest.fixture
def path(tmp_path):
    return saved(model_of(CHAIN, u=(96, 96), v=(96, 96), w=(96, 3)), tmp_path)


def test_a_usual_file_is_read_without_the_package_onnx(tmp_path):
    """And its messages are the package's own, if that is imported afterwards."""
    text = """(float[1,2,4,4] x) => (float[] y) {
        q = QuantizeLinear(x, s, z) a = DequantizeLinear(q, s, z) c = Conv<strides=[2,2]>(a, w) y = Elu<alpha=0.5>(c)
    }"""
    script = """if True:
        import sys, autotune.models
        autotune.models.read_model(sys.argv[1])
        assert not {"onnx", "ml_dtypes", "tflite"} & sys.modules.keys()
        import onnx
        assert autotune.models.onnx.messages.NodeProto is onnx.NodeProto"""
    path = saved(model_of(text, s=0.1, z=np.uint8(3), w=(2, 2, 1, 1)), tmp_path)
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_large_tensors_are_left_in_the_file(path):
    model, whole = parse_model(path), onnx.load(path)
    assert model.ByteSize() < 3000
    assert model.graph.node == whole.graph.node
    found = sorted(values.tobytes() for values in read_model(path).constants.values())
    assert found == sorted(tensor.raw_data for tensor in whole.graph.initializer)


@pytest.mark.parametrize("dtype", [int4, uint4, bfloat16, np.int64])
def test_large_tensors_of_other_types(dtype, tmp_path):
    values = np.random.default_rng(0).integers(-8, 8, (183, 183)).astype(dtype)
    file = OnnxFile(saved(model_of("(float[1] x) => (float[] y) { y = Relu(x) }", 21, w=values), tmp_path))
    (tensor,) = file.graph.initializer
    assert tensor.external_data
    np.testing.assert_array_equal(file.array(tensor), values, strict=True)


@pytest.mark.parametrize("kept", [0.2, 0.7, 0.999])
def test_a_file_that_is_cut_off_in_or_after_a_large_tensor(kept, path):
    content = path.read_bytes()
    path.write_bytes(content[: int(kept * len(content))])
    assert "cut off" in refusal(path)


def test_large_data_that_does_not_fit_its_shape(path):
    model = onnx.load(path)
    model.graph.initializer[0].dims[0] += 1
    onnx.save(model, path)
    assert "does not fit its shape" in refusal(path)


def test_weights_are_freed_as_they_are_packed(path, cache, monkeypatch):
    compute, sources, alive = Packed.compute, [], []

    def watched(packed, constants):
        alive.append(sum(source() is not None for source in sources))
        sources.extend(weakref.ref(constants[view.buffer]) for view in packed.operands)
        return compute(packed, constants)

    monkeypatch.setattr(Packed, "compute", watched)
    session = autotune.load(path, cache, device="cpu")
    assert alive == [0, 0, 0]
    inputs = (graph := read_model(path)).random_inputs()
    assert relative_error(session.run(inputs)["y"], graph.reference(inputs)["y"]) < 1e-5


def test_a_callers_graph_keeps_its_weights(path, cache):
    inputs = (graph := read_model(path)).random_inputs()
    np.testing.assert_array_equal(*(autotune.load(graph, cache, device="cpu").run(inputs)["y"] for _ in range(2)))

"""Running sums, computed indices and random numbers, from an ONNX file to a session."""

import numpy as np
import pytest
from models.onnx_models import model_of, run_onnxruntime, saved

import autotune
from autotune.errors import InputError
from autotune.graph.single import single_graph
from autotune.models import read_model, save_onnx
from autotune.ops.catalogue import parse_problem
from autotune.tuning.measure.expected import random_operands

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 7


def read(folder, nodes, **inputs):
    types = {"f": "float", "i": "int64"}
    declared = ", ".join(f"{types[x.dtype.kind]}{list(x.shape)} {name}" for name, x in inputs.items())
    path = saved(model_of(f"({declared}) => (y) {{ {nodes} }}", opset=18), folder)
    graph = read_model(path)
    assert not graph.notes
    return graph, path


@pytest.mark.parametrize(
    ("node", "indices", "updates"),
    [
        ("ScatterND(x, i, u)", [[1, -1], [0, 1]], (2, 4)),
        ("ScatterND(x, i, u)", [[[1, 2, 3]], [[0, 0, -4]]], (2, 1)),
        ('ScatterND <reduction = "add"> (x, i, u)', [[1], [-1], [0]], (3, 3, 4)),
        ('ScatterElements <axis = 1, reduction = "max"> (x, i, u)', [[[2, 0], [2, -3]]], (1, 2, 2)),
        ("GatherND <batch_dims = 1> (x, i)", [[[2, -1]], [[0, 1]]], (1,)),
        ("GatherElements <axis = 2> (x, i)", [[[3, -4], [0, 1]]], (1,)),
    ],
)
def test_computed_indices(node, indices, updates, tmp_path):
    inputs = {"x": X, "i": np.array(indices), "u": np.random.default_rng(0).standard_normal(updates, np.float32)}
    graph, path = read(tmp_path, f"y = {node}", **inputs)
    np.testing.assert_allclose(graph.reference(inputs)["y"], run_onnxruntime(path, inputs)["y"], rtol=1e-6)


def test_each_index_is_checked_against_its_own_axis(tmp_path, cache):
    inputs = {"x": X, "i": np.array([[0, 2]]), "u": np.ones((1, 4), np.float32)}
    graph, path = read(tmp_path, "y = ScatterND(x, i, u)", **inputs)
    session = autotune.load(graph, cache, device="cpu")
    with pytest.raises(InputError, match="has an index outside -3 to 2"):
        session.run(inputs | {"i": [[0, 3]]})
    np.testing.assert_array_equal(session.run(inputs)["y"], run_onnxruntime(path, inputs)["y"])


@pytest.mark.parametrize(
    "text",
    [
        "top_k 4x7 axis=0 count=3 largest=0",
        "nonzero 3x5 count=4",
        "nonzero 3x5 count=15",
        "scatter 4x3 9x3 reduction=min dtype=fp32,int32,fp32",
    ],
)
def test_saved_as_onnx(text, tmp_path):
    graph = single_graph(problem := parse_problem(text))
    inputs = dict(zip(graph.inputs, random_operands(problem), strict=True))
    save_onnx(graph, path := tmp_path / "model.onnx")
    np.testing.assert_array_equal(run_onnxruntime(path, inputs)["result"], graph.reference(inputs)["result"])


def test_noise_differs_between_runs_and_nodes_and_has_its_distribution(tmp_path, cache):
    nodes = """a = RandomNormalLike <mean = 3.0, scale = 2.0> (x)  b = RandomNormalLike <mean = 3.0, scale = 2.0> (x)
        c = RandomUniform <shape = [1, 40000], low = -1.0, high = 5.0> ()  y = Concat <axis = 0> (a, b, c)"""
    inputs = {"x": np.zeros((1, 40000), np.float32)}
    graph, _ = read(tmp_path, nodes, **inputs)
    session = autotune.load(graph, cache, device="cpu")
    assert session.inputs == graph.input_shapes == {"x": (1, 40000)}
    y = np.concatenate([session.run(inputs)["y"] for _ in range(2)])
    np.testing.assert_allclose(np.corrcoef([*y, np.roll(y[0], 1)]), np.eye(7), atol=0.04)
    np.testing.assert_allclose(np.quantile(y[0], [0.0228, 0.5, 0.8413]), [-1, 3, 5], atol=0.2)
    np.testing.assert_allclose(np.quantile(y[2], [0, 0.25, 1]), [-1, 0.5, 5], atol=0.1)
    save_onnx(graph, path := tmp_path / "saved.onnx")
    np.testing.assert_allclose(run_onnxruntime(path, inputs)["y"].std(1), [2, 2, 3**0.5], atol=0.1)


def test_a_seed_fixes_the_noise(tmp_path):
    graphs = (read(tmp_path, f"y = RandomUniformLike <seed = {seed}> (x)", x=X)[0] for seed in (1.5, 1.5, 2.0))
    first, again, other = (graph.reference({"x": X})["y"] for graph in graphs)
    assert (first == again).all()
    assert (first != other).all()

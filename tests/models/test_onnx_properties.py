"""Random graphs agree with onnxruntime. AUTOTUNE_RANDOM_GRAPHS=first:end chooses other seeds."""

import os

import numpy as np
import pytest
from models.onnx_models import saved
from models.random_onnx import RandomGraph

import autotune
from autotune.graph.rewrites import fuse, simplify
from autotune.models import read_model

SEEDS = range(*map(int, os.environ.get("AUTOTUNE_RANDOM_GRAPHS", "0:150").split(":")))


def check(seed, folder, run):
    made = RandomGraph(seed, foreign=seed % 3 == 0)
    graph = read_model(saved(made.model, folder))
    assert seed % 3 == 0 or not graph.notes, made.text
    inputs = graph.random_inputs()
    found = run(graph, inputs)
    for name, expected in made.expected(inputs).items():
        assert found[name].shape == expected.shape, f"seed {seed}\n{made.text}"
        slack = 2e-5 * max(np.abs(expected).max(), 1)
        np.testing.assert_allclose(found[name], expected, atol=slack, err_msg=f"seed {seed}\n{made.text}")


def test_rewrites_keep_the_meaning(tmp_path):
    for seed in SEEDS:
        check(seed, tmp_path, lambda graph, inputs: fuse(simplify(graph)).reference(inputs))


@pytest.mark.parametrize(("backend", "spacing"), [("cpu", 10), ("opencl", 70)])
@pytest.mark.slow
def test_sessions_agree(backend, spacing, request, cache, tmp_path):
    request.getfixturevalue(f"{backend}_machine")
    for seed in SEEDS[::spacing]:
        check(seed, tmp_path, lambda g, inputs: autotune.load(g, cache, backend, placement=backend).run(inputs))

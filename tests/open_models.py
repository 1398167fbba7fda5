"""Tiny models with open axes, and caches that know them."""

import numpy as np
from models.onnx_models import model_of, run_onnxruntime, saved

from autotune.backends.machine import find_machine
from autotune.cache import Store
from autotune.graph.outline import to_outline
from autotune.models.open_sizes import read_to_tune, with_axes
from autotune.models.ranges import several_sizes
from autotune.planning.model import Model
from autotune.planning.planner import decide
from autotune.selection.lookup import Knowledge

DECODER = """(int64[batch,length] ids, float[batch,past,64] keys, float[batch,length] gate)
    => (float[batch,length,64] y, float[batch,total,64] present) {
    shape = Shape<start=1>(ids)  places = Slice(positions, zero, shape, zero)  words = Gather(table, ids)
    x = Add(words, places)  k = MatMul(x, w)  present = Concat<axis=1>(keys, k)
    g = Unsqueeze(gate, two)  y = Mul(x, g)
}"""
PICKER = """(float[rows,64] x, float[rows] score) => (float[kept,64] y) {
    good = Greater(score, nought)  found = NonZero(good)  at = Squeeze(found, zero)
    picked = Gather(x, at)  y = MatMul(picked, w)
}"""


def decoder(folder):
    """It takes at most 20 new tokens."""
    numbers = {"zero": np.array([0]), "two": np.array([2])}
    return saved(model_of(DECODER, table=(50, 64), positions=(20, 64), w=(64, 64), **numbers), folder)


def decoder_inputs(batch, length, past):
    random = np.random.default_rng(length)
    keys, gate = (random.standard_normal(shape, np.float32) for shape in ((batch, past, 64), (batch, length)))
    return {"ids": random.integers(0, 50, (batch, length)), "keys": keys, "gate": gate}


def picker(folder):
    """The size of its output depends on the data."""
    return saved(model_of(PICKER, w=(64, 64), zero=np.array([0]), nought=0.0), folder)


def picker_inputs(rows, kept):
    score = np.where(np.random.default_rng(0).permutation(rows) < kept, 1, -1).astype(np.float32)
    return {"x": np.random.default_rng(rows).standard_normal((rows, 64), np.float32), "score": score}


def tiny_lstm(folder):
    text = "(float[steps,1,8] x) => (float[steps,1,1,64] y) { y = LSTM<hidden_size=64>(x, w, r) }"
    return saved(model_of(text, w=(1, 256, 8), r=(1, 256, 64)), folder)


def assert_right(path, inputs, outputs):
    expected = run_onnxruntime(path, inputs)
    assert list(outputs) == list(expected)
    for name, y in expected.items():
        np.testing.assert_allclose(outputs[name], y, atol=1e-4, strict=True)


def store_plans(path, cache, **axes):
    """As if this machine had been tuned at these sizes."""
    machine, store = find_machine("cpu"), Store(cache)
    store.open_for_tuning({machine.cpu.key: machine.cpu.description})
    with store.editing() as (contents, _):
        for shapes in several_sizes(with_axes(path, None, axes)):
            model = Model(read_to_tune(path, shapes))
            contents.plans[model.key(machine, "cpu")] = decide(model, machine, "cpu", Knowledge(contents)).stored()
            contents.graphs[model.digest] = to_outline(model.graph)

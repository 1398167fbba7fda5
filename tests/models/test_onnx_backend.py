"""ONNX's own node tests, for each operator that has a converter. Run with -s to see the counts.

They run on the numpy reference, and every 25th on the CPU's kernels too. AUTOTUNE_NODE_TESTS=cpu, or opencl, runs all
of them on that backend.
"""

import importlib
import os
import pkgutil
import warnings
from collections import Counter

import numpy as np
import onnx
import pytest
from models.onnx_models import run_onnxruntime, saved
from onnx.backend.test.case import node as node_cases

import autotune
from autotune.models import read_model
from autotune.models.onnx.converters import CONVERTERS
from autotune.models.onnx.file import OLDEST_OPSET, OnnxFile
from autotune.models.onnx.types import is_number
from autotune.models.onnx.walk import Walk
from autotune.models.open_sizes import read_to_tune

BACKEND = os.environ.get("AUTOTUNE_NODE_TESTS")

# Forms that are left to onnxruntime. Any other fails the test.
FALLS_BACK = (
    "in training mode",
    "MaxPool with its output 2 in use",
    "with peepholes",
    "with a window or a static cache",
    "Attention with its output 4 in use",
    "of fractions",
    "with a mean",
    "with a diagonal or three operands",
    "of integers",
    "on integers past 2^24",
)
# Its expected values count the taps beyond the padding, which onnxruntime and torch leave out.
AS_ONNXRUNTIME = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def cases():
    """Importing a module makes its cases. The public collector imports every operator's, which is slow."""
    claimed = {op.lower() for op in CONVERTERS} | {"greaterequal", "lessequal", "if", "loop"}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(node_cases.__path__):
            if module.name.replace("_", "") in claimed:
                importlib.import_module(f"{node_cases.__name__}.{module.name}")
    return [case for case in node_cases._NodeTestCases if "_expanded" not in case.name]


def arrays(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


def has_our_types(inputs, outputs):
    """Tensors are of numpy's real types, and never empty."""
    if not all(isinstance(value, np.ndarray | np.generic) and is_number(value.dtype) for value in (*inputs, *outputs)):
        return False
    return all(value.size for value in (*inputs[:1], *outputs))


def run(case, inputs, expected, folder, backend):
    """Inputs after the first become constants, as weights and settings are in a network."""
    model = onnx.ModelProto()
    model.CopyFrom(case.model)
    model.opset_import[0].version = max(model.opset_import[0].version, OLDEST_OPSET)
    values = {value.name: np.asarray(array) for value, array in zip(model.graph.input, inputs, strict=True)}
    for name in list(values)[1:]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.pop(name), name))
    path = saved(model, folder)
    expected = list(run_onnxruntime(path, values).values()) if case.name == AS_ONNXRUNTIME else expected
    walk = Walk(file := OnnxFile(path), {name: value.shape for name, value in values.items()}, defers=True)
    walk.read(file.graph)
    if walk.unsupported and not walk.has_deferred:
        assert all(form.endswith(FALLS_BACK) for form in walk.unsupported), f"{case.name}: {walk.unsupported}"
        return "fall back"
    graph = read_model(path)
    results = [] if walk.has_deferred else [graph.reference(values)]
    if walk.has_deferred:  # only a run can read a size from the data
        session = autotune.load(path, folder / "none.atc", device=backend or "cpu", placement=backend or "cpu")
        assert not session.notes, case.name
        graph = read_to_tune(path, None)
        results.append(session.run(values))
    elif backend:
        results.append(autotune.load(graph, folder / "none.atc", device=backend, placement=backend).run(values))
    for result in results:
        for (name, found), wanted in zip(result.items(), expected, strict=True):
            assert (found.shape, graph.types.get(name, "float32")) == (wanted.shape, wanted.dtype.name), case.name
            # The expected values of float16 cases are rounded at every step.
            rounding = 4 * float(np.finfo("f2").eps) * any(value.dtype == "f2" for value in (*inputs, wanted))
            np.testing.assert_allclose(found, wanted, rtol=1e-3 + rounding, atol=1e-5 + rounding, err_msg=case.name)
    return "passed"


@pytest.mark.slow
def test_node_cases(tmp_path):
    pytest.importorskip("onnxruntime")
    counts, passed, failures = Counter(), set(), []
    for number, case in enumerate(cases()):
        inputs, outputs = map(arrays, case.data_sets[0])
        if not has_our_types(inputs, outputs):
            counts["of other types, or empty"] += 1
            continue
        try:
            outcome = run(case, inputs, outputs, tmp_path, BACKEND or ("cpu" if number % 25 == 0 else None))
        except (AssertionError, autotune.errors.InputError) as error:
            failures.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
            continue
        counts[outcome] += 1
        if outcome == "passed":
            passed.add(case.model.graph.node[0].op_type)
    print(dict(counts))
    assert not failures, "\n".join(failures)
    assert passed >= {op for op in CONVERTERS if onnx.defs.has(op) and not op.startswith("Random")}

"""ONNX's own node tests, for each operator that has a converter. Run with -s to see the counts."""

import importlib
import pkgutil
import warnings
from collections import Counter

import numpy as np
import onnx
from models.onnx_models import saved
from onnx.backend.test.case import node as node_cases

from autotune.errors import InputError
from autotune.models import read_model
from autotune.models.onnx.converters import CONVERTERS
from autotune.models.onnx.file import OLDEST_OPSET

# Forms that are refused, by a part of the refusal. Any other refusal fails the test.
REFUSED = (
    "in 3 dimensions",
    "in training mode",
    "Dropout with its output 2",
    "MaxPool with its output 2",
    "LSTM with its output 3",
    "LSTM with peepholes",
    "Pow with several exponents",
    "Resize in mode 'cubic'",
    "Resize with antialiasing",
    "Resize with the coordinates 'tf_crop_and_resize'",
    "Resize with the coordinates 'half_pixel_symmetric'",
)


def cases():
    """Importing a module makes its cases. The public collector imports every operator's, which is slow."""
    claimed = {op.lower() for op in CONVERTERS}
    with warnings.catch_warnings(action="ignore"):
        for module in pkgutil.iter_modules(node_cases.__path__):
            if module.name.replace("_", "") in claimed:
                importlib.import_module(f"{node_cases.__name__}.{module.name}")
    return [case for case in node_cases._NodeTestCases if "_expanded" not in case.name]


def has_our_types(inputs, outputs):
    """Tensors are fp32 and never empty, and shape arithmetic is in int32 or int64."""
    if not all(isinstance(value, np.ndarray | np.generic) for value in (*inputs, *outputs)):
        return False
    return all(value.size and value.dtype.name in ("float32", "int32", "int64") for value in (*inputs[:1], outputs[0]))


def run(case, folder, constant):
    """Inputs after the first become constants, as weights and settings are in a network."""
    (inputs, expected), model = case.data_sets[0], onnx.ModelProto()
    model.CopyFrom(case.model)
    model.opset_import[0].version = max(model.opset_import[0].version, OLDEST_OPSET)
    values = {value.name: np.asarray(array) for value, array in zip(model.graph.input, inputs, strict=True)}
    for name in list(values)[0 if constant else 1 :]:
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.pop(name), name))
    try:
        graph = read_model(saved(model, folder))
    except InputError as error:
        assert any(form in str(error) for form in REFUSED), f"{case.name}: {error}"
        return "refused"
    for found, wanted in zip(graph.reference(values).values(), expected, strict=True):
        assert found.shape == wanted.shape, case.name
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-5, err_msg=case.name)
    return "passed"


def test_node_cases(tmp_path):
    counts, passed = Counter(), set()
    for case in cases():
        inputs, outputs = case.data_sets[0]
        if not has_our_types(inputs, outputs):
            counts["of other types, or empty"] += 1
            continue
        constant = not inputs or inputs[0].dtype != np.float32
        outcome = run(case, tmp_path, constant)
        counts[outcome + " as constants" * constant] += 1
        if outcome == "passed":
            passed.add(case.model.graph.node[0].op_type)
    print(dict(counts))
    known = {op for op in CONVERTERS if onnx.defs.has(op)}
    assert known - passed <= {"Cast", "CastLike", "ReduceLogSumExp"}  # none of whose cases is in fp32 alone

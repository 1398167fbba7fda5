"""The table of element types, and views of memory in each."""

import pickle

import numpy as np
import pytest

from autotune.errors import InputError
from autotune.graph.view import View
from autotune.ops.dtypes import DTYPES, FP16, DType, TensorType, find_dtype


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_a_type_is_found_by_each_of_its_names(dtype: DType) -> None:
    for given in (dtype, dtype.name, dtype.numpy_name, dtype.numpy, dtype.numpy.type, f"torch.{dtype.numpy_name}"):
        assert find_dtype(given) is dtype
    assert pickle.loads(pickle.dumps(dtype)) is dtype
    assert TensorType((2, 3), dtype).bytes == np.zeros((2, 3), dtype.numpy).nbytes


def test_an_unknown_type_is_refused() -> None:
    with pytest.raises(InputError, match=f"did you mean '{FP16}'"):
        find_dtype("f16")
    for given in (np.complex64, [1], None):
        with pytest.raises(InputError):
            find_dtype(given)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=str)
def test_a_view_counts_elements_in_any_buffer(dtype: DType) -> None:
    values = np.arange(12).reshape(3, 4).astype(dtype.numpy)
    view = View.dense("x", (3, 4), dtype=dtype).sliced(1, 1, 2).transposed((1, 0))
    for memory in (values, values.view(np.uint8), bytearray(values.tobytes())):
        np.testing.assert_array_equal(view.of(memory), values[:, 1:3].T, strict=True)

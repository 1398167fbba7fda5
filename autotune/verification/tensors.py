"""Arrays and scipy's matrices as torch tensors, and back."""

import warnings
from typing import Any

import numpy as np
import torch

from autotune.backends.torch.typed import from_numpy, to_numpy
from autotune.ops.operators.sparse import scipy_module

warnings.filterwarnings("ignore", "Sparse .* (is in beta state|implicitly disabled)")


def as_tensor(value: Any) -> Any:
    """On the same values in memory, with the same strides or the same indices."""
    if isinstance(value, np.ndarray):
        return from_numpy(value)
    if value.format not in ("csr", "csc"):
        entries = value.tocoo()
        indices, values = torch.from_numpy(np.array(entries.coords, np.int64)), torch.from_numpy(entries.data)
        return torch.sparse_coo_tensor(indices, values, value.shape, check_invariants=False)
    parts = map(torch.from_numpy, (value.indptr, value.indices, value.data))
    return getattr(torch, f"sparse_{value.format}_tensor")(*parts, value.shape, check_invariants=False)


def of_tensor(tensor: Any) -> Any:
    if tensor.layout == torch.strided:
        return to_numpy(tensor)
    tensor = tensor.to_sparse_csr()
    parts = tuple(part.numpy() for part in (tensor.values(), tensor.col_indices(), tensor.crow_indices()))
    return scipy_module("sparse", "checking a sparse result").csr_array(parts, tuple(tensor.shape))

"""torch tensors in place of arrays, without importing torch: whoever holds a tensor has done that."""

import sys
from typing import Any

import numpy as np


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return type(value) is not np.ndarray and torch is not None and isinstance(value, torch.Tensor)


def from_tensor(tensor: Any) -> Any:
    """Its own memory, where that is fp32 on the host."""
    tensor = tensor.detach()
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)


def like(tensor: Any, result: Any) -> Any:
    """A result as a tensor on the same device. On the host it keeps its memory."""
    if not isinstance(result, np.ndarray) or result.dtype.kind not in "biufc":
        return result
    return sys.modules["torch"].from_numpy(result).to(tensor.device)

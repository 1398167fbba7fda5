"""torch tensors in place of arrays, without importing torch: whoever holds a tensor has done that."""

import sys
from typing import Any

import numpy as np


def is_tensor(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and torch.Tensor in type(value).__mro__  # its metaclass makes isinstance slow


def from_tensor(tensor: Any) -> Any:
    """Its own memory, where that is fp32 on the host."""
    if tensor.dtype is sys.modules["torch"].float32 and tensor.is_cpu and not (tensor.requires_grad or tensor.is_neg()):
        return tensor.numpy()
    tensor = tensor.detach()
    return (tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor).numpy(force=True)


def like(tensor: Any, result: Any) -> Any:
    """A result as a tensor on the same device. On the host it keeps its memory."""
    if not isinstance(result, np.ndarray) or result.dtype.kind not in "biufc":
        return result
    on_host = sys.modules["torch"].from_numpy(result)
    return on_host if tensor.is_cpu else on_host.to(tensor.device)

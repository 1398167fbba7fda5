"""Copies between the host's arrays and one of torch's devices."""

from typing import Any

import torch

from autotune.backends.torch.device import TorchDevice
from autotune.graph.view import View

_STAGED = ("cuda", "cpu")  # the second only rehearses


class Copier:
    """CUDA waits for the device at each copy from or to memory that is not pinned. So values pass through a pinned
    tensor: they enter it before a segment starts, or leave it after the segment's one wait."""

    def __init__(self, device: TorchDevice, view: View, there: Any, to_device: bool) -> None:
        self.view, self.to_device, self._there, self._staging = view, to_device, there, None
        if device.type in _STAGED:
            # Any other order than that of a dense tensor, or the plain one, would cost torch an unpinned copy.
            strides = there.stride() if is_dense(view) else torch.empty(there.shape, device="meta").stride()
            with torch.inference_mode(False):
                self._staging = torch.empty_strided(
                    there.shape, strides, dtype=there.dtype, pin_memory=device.type == "cuda"
                )
            self._staged = _bits(self._staging)

    def point_at(self, host: Any) -> None:
        self._host = host if self._staging is None else _bits(host)

    def stage(self) -> None:
        if self.to_device and self._staging is not None:
            self._staged[...] = self._host

    def enqueue(self) -> None:
        near, is_staged = (self._host, False) if self._staging is None else (self._staging, True)
        target, source = (self._there, near) if self.to_device else (near, self._there)
        target.copy_(source, non_blocking=is_staged)

    def collect(self) -> None:
        if not self.to_device and self._staging is not None:
            self._host[...] = self._staged


def is_dense(view: View) -> bool:
    """Whether it fills a span of memory, each value once."""
    runs = view.runs(view.order)
    return len(runs) <= 1 and all(stride == 1 for _, stride in runs)


def _bits(tensor: Any) -> Any:
    """As an array, since torch would wake its threads for a copy."""
    return tensor.view(getattr(torch, f"int{8 * tensor.itemsize}")).numpy()

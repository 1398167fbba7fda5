"""Notices when weights change after they were packed, without reading them at each call.

A tensor's version counter misses writes through `.data`, and a checksum of every weight costs as much as a run. So each
storage is marked as copy-on-write, with no second owner: torch then clears the mark at the first access that may write,
and copies nothing. Only then is the checksum needed. Memory that torch does not own cannot be marked, and numpy writes
without asking, so version counters and a few values of each tensor are compared too.
"""

import ctypes
import zlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from operator import attrgetter
from typing import Any

import numpy as np
import torch

from autotune.models.pytorch.regions import address_of
from autotune.native.memory import lent

SAMPLES = 4
SAMPLES_UNMARKED = 32

_is_marked = torch._C._is_cow_tensor
_version = attrgetter("_version")
_stamps = count(1)
_last_stamp = 0


def _mark(tensor: Any) -> int | None:
    """Returns a stamp that changes whenever the mark is set anew, since another watch may be the one to do that."""
    global _last_stamp
    storage = tensor.untyped_storage()
    if not _is_marked(tensor):
        with suppress(RuntimeError):
            if not storage.is_shared():
                storage.autotune_stamp = _last_stamp = next(_stamps)  # first, or an interrupt would hide a write
                tensor.detach()._lazy_clone()
    return getattr(storage, "autotune_stamp", 0) if _is_marked(tensor) else None


def _checksum(tensor: Any) -> int:
    dense = tensor.detach().contiguous()
    return zlib.crc32(lent(address_of(dense), (dense.nbytes,), (1,), np.uint8).data) if dense.nbytes else 0


class Watch:
    """Of tensors that stay at the same addresses. It does not keep them alive."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._stamps = list(map(_mark, tensors))
        self._last_stamp, self._marks = _last_stamp, [stamp is not None for stamp in self._stamps]
        self._checksums = [_checksum(x) if marked else 0 for x, marked in zip(tensors, self._marks, strict=True)]
        self._counted = [i for i, x in enumerate(tensors) if not self._marks[i] and not x.is_inference()]
        self._versions = [tensors[index]._version for index in self._counted]
        addresses = np.concatenate([np.empty(0, np.int64), *map(_sampled_addresses, tensors, self._marks)])
        first, last = (int(addresses.min()), int(addresses.max())) if addresses.size else (0, -4)
        # One array over all of them, so that one call reads the samples. Nothing else of it is ever touched.
        self._memory = np.frombuffer(memoryview((ctypes.c_char * (last + 4 - first)).from_address(first)), np.uint32)
        self._places = (addresses - first) // 4
        self._samples = self._memory[self._places].tobytes()

    def sees_change(self, tensors: Sequence[Any]) -> bool:
        """Once this is true, the watch is spent."""
        if self._counted and list(map(_version, map(tensors.__getitem__, self._counted))) != self._versions:
            return True
        if self._memory[self._places].tobytes() != self._samples:
            return True
        if self._last_stamp == _last_stamp and list(map(_is_marked, tensors)) == self._marks:
            return False
        for index, tensor in enumerate(tensors):
            if (stamp := _mark(tensor)) != self._stamps[index]:
                if stamp is None or _checksum(tensor) != self._checksums[index]:
                    return True
                self._stamps[index] = stamp
        self._last_stamp = _last_stamp
        return False


def _sampled_addresses(tensor: Any, is_marked: bool) -> Any:
    if tensor.element_size() < 4 or not tensor.numel() or address_of(tensor) % 4:
        return np.empty(0, np.int64)
    picked = np.linspace(0, tensor.numel() - 1, min(SAMPLES if is_marked else SAMPLES_UNMARKED, tensor.numel()))
    indices = np.unravel_index(picked.astype(np.int64), tuple(tensor.shape) or (1,))
    offsets = sum(index * stride for index, stride in zip(indices, tensor.stride() or (0,), strict=True))
    return address_of(tensor) + tensor.element_size() * offsets

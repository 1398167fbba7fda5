"""Torch's global settings, changed for the length of a call and then put back."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from autotune.locks import ForkSafeLock, in_forked_child

_BACKENDS: Any = torch.backends
_PRECISIONS = {
    "cpu": (_BACKENDS.mkldnn.matmul, _BACKENDS.mkldnn.conv, _BACKENDS.mkldnn.rnn),
    "cuda": (_BACKENDS.cuda.matmul, _BACKENDS.cudnn.conv, _BACKENDS.cudnn.rnn),
}
_PRECISIONS["xpu"] = _PRECISIONS["cpu"]
settings_lock = ForkSafeLock()
"""Two threads would put back each other's settings. An interrupt can leave a generator, so callers hold it."""
_is_forked = False


@in_forked_child
def _keep_to_one_thread() -> None:
    """OpenMP would wait for the parent's threads."""
    global _is_forked
    _is_forked = True


def _restore_precision(holder: Any, value: str) -> None:
    """A precision that followed a more general setting goes on following it."""
    holder.fp32_precision = "none"
    if holder.fp32_precision != value:
        holder.fp32_precision = value


@contextmanager
def _on_threads(threads: int) -> Iterator[None]:
    threads = 1 if _is_forked else threads
    if threads in (0, before := torch.get_num_threads()):
        yield
        return
    try:
        torch.set_num_threads(threads)
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def _in_tf32(kind: str) -> Iterator[None]:
    with ExitStack() as stack:
        for holder in _PRECISIONS[kind]:
            stack.callback(_restore_precision, holder, holder.fp32_precision)
            holder.fp32_precision = "tf32"
        yield


@contextmanager
def exact_on(kind: str, threads: int = 0) -> Iterator[None]:
    """Plain fp32 on this kind of device: no TF32, no autocast and no gradients. 0 leaves the threads as they are."""
    with ExitStack() as stack, torch.no_grad(), _on_threads(threads):
        for holder in _PRECISIONS.get(kind, ()):
            if (precision := holder.fp32_precision) not in ("none", "ieee"):
                stack.callback(_restore_precision, holder, precision)
                holder.fp32_precision = "ieee"
        if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextmanager
def using(kind: str, algorithm: str, threads: int, *, tf32: bool = False) -> Iterator[None]:
    """`library` is oneDNN or cuDNN, `benchmark` lets cuDNN time its algorithms, and `native` is torch's own code."""
    flags: Any = torch._C
    before = flags._get_mkldnn_enabled(), flags._get_cudnn_enabled(), flags._get_cudnn_benchmark()

    def put(onednn: bool, cudnn: bool, benchmark: bool) -> None:
        flags._set_mkldnn_enabled(onednn)
        flags._set_cudnn_enabled(cudnn)
        flags._set_cudnn_benchmark(benchmark)

    enabled = algorithm != "native"
    try:
        with _on_threads(threads), _in_tf32(kind) if tf32 else nullcontext():
            put(enabled if kind == "cpu" else before[0], enabled, algorithm == "benchmark")
            yield
    finally:
        put(*before)

"""Finds torch's devices, waits for them, and records work on them for replay."""

import importlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import Any

import torch

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.torch.device import TORCH, TorchDevice
from autotune.errors import InputError, first_line, warn

SEPARATE = "separate"
WARM_UPS = 2  # before a capture: libraries allocate and choose their algorithms in the first runs


def plug_in_name() -> str:
    return str(torch._C._get_privateuse1_backend_name())


def module_of(kind: str) -> Any:
    """Such as `torch.cuda`; None where this torch has no such device. A plug-in registers itself when imported."""
    if not hasattr(torch, kind):
        with suppress(ImportError):
            importlib.import_module(f"torch_{kind}")
    return getattr(torch, kind, None)


def find_device(name: str, index: str, cpu: CpuDevice) -> TorchDevice:
    version = f"torch {torch.__version__}"
    if name == TORCH:
        if index not in ("", SEPARATE):
            raise InputError(f"there is no device 'torch:{index}'; give torch, or a GPU's own name such as cuda:0")
        return TorchDevice(cpu.name, "CPU", "cpu", bool(index), cpu.threads, version)
    module = module_of(name)
    if not module or not module.is_available():
        remedy = "install a build of torch for it and its driver, or use --device opencl, torch or cpu"
        raise InputError(f"{version} has no {name} device here; {remedy}")
    count = module.device_count() if hasattr(module, "device_count") else 1
    if index and not (index.isdecimal() and int(index) < count):
        raise InputError(f"there is no device '{name}:{index}'; {version} has {name}:0 to {name}:{count - 1}")
    number = int(index or 0)
    title = module.get_device_name(number) if hasattr(module, "get_device_name") else f"{name} of {cpu.name}"
    library = f", cuDNN {torch.backends.cudnn.version()}" if name == "cuda" else ""
    return TorchDevice(title, "GPU", f"{name}:{number}", True, 1, version + library)


def waiter(device: TorchDevice) -> Callable[[], None]:
    """The function that returns when the device has done all that it was given."""
    module = module_of(device.type)
    return module.synchronize if device.type == "mps" else lambda: module.synchronize(device.address)


@cache
def _capturing_stream(address: str) -> Any:
    """One for all graphs, since cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(address)


def replayable(device: TorchDevice, work: Callable[[], None]) -> Callable[[], None]:
    """On CUDA, the work as one graph, which costs one launch. Capturing runs it, on whatever its tensors hold.

    Torch remembers cuDNN's plan for a convolution whether that was timed or guessed, but only in the thread that asked.
    So a new thread captures, where `benchmark` cannot get the plan of `library`, or of the user's own code."""
    if device.type != "cuda":
        return work
    torch.cuda.synchronize(device.address)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(_captured, device, work).result()


def _captured(device: TorchDevice, work: Callable[[], None]) -> Callable[[], None]:
    with torch.cuda.device(device.address), torch.no_grad():
        graph, stream = torch.cuda.CUDAGraph(), _capturing_stream(device.address)
        with torch.cuda.stream(stream):
            for _ in range(WARM_UPS):
                work()
        stream.synchronize()
        try:
            with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
                work()
        except RuntimeError as error:
            _capturing_stream.cache_clear()
            warn(f"layers on {device.name} are launched one by one, since capturing failed: {first_line(error)}")
            return work
    return lambda kept=work: graph.replay()  # type: ignore[misc]  # the graph reads tensors that only `work` holds

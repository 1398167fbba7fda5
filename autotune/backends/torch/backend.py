"""Torch behind the backend protocol. It is not imported here, unless a device's name can only be a plug-in's."""

import difflib
import importlib.util
import sys
from collections.abc import Callable
from typing import Any

from autotune.backends.backend import Backend, backend_names
from autotune.backends.torch.device import TORCH, TorchDevice
from autotune.errors import InputError

PLUG_INS = ("mlu", "npu", "musa", "gcu", "sdaa")
"""Each is registered by a package called torch_<name>."""


def has_torch() -> bool:
    return sys.modules["torch"] is not None if "torch" in sys.modules else bool(importlib.util.find_spec("torch"))


def require_torch(subject: str, alternative: str = "") -> None:
    if not has_torch():
        install = 'install it with `pip install torch`, or `pip install ".[torch]"` in a checkout'
        raise InputError(f"{subject} needs PyTorch; {install}{alternative}")


class TorchBackend(Backend[TorchDevice]):
    name, title, device_type = TORCH, "torch", TorchDevice

    device_help = "a device of torch; use --device torch, cuda, mps or xpu"
    precisions = ("fp32", "tf32", "bf16", "fp16")
    aliases = ("cuda", "mps", "xpu", "hpu", "mtia", *PLUG_INS)

    def claims(self, name: str) -> bool:
        if super().claims(name):
            return True
        is_slip = difflib.get_close_matches(name, ("auto", "gpu", *backend_names()), cutoff=0.75)
        if is_slip or not name.isidentifier() or not has_torch():
            return False
        from autotune.backends.torch.discovery import plug_in_name

        return name == plug_in_name()

    def find(self, name: str, index: str | None, host: Any) -> TorchDevice:
        require_torch(f"the device {name!r}", ", or use --device opencl or cpu")
        from autotune.backends.torch.discovery import find_device

        return find_device(name, index or "", host)

    def runner(self, segment: Any) -> Callable[[list[int]], None]:
        from autotune.backends.torch.runner import TorchRunner

        return TorchRunner(segment)


BACKEND = TorchBackend()

"""Which device names are torch's. This module does not import torch, unless a name can only be a plug-in's."""

import difflib
import importlib.util
import sys

from autotune.backends.device import CPU, OPENCL, TORCH, CpuDevice, TorchDevice
from autotune.errors import InputError

PLUG_INS = ("mlu", "npu", "musa", "gcu", "sdaa")
"""Each is registered by a package called torch_<name>."""
TORCH_NAMES = (TORCH, "cuda", "mps", "xpu", "hpu", "mtia", *PLUG_INS)


def has_torch() -> bool:
    return sys.modules["torch"] is not None if "torch" in sys.modules else bool(importlib.util.find_spec("torch"))


def require_torch(subject: str, alternative: str = "") -> None:
    if not has_torch():
        install = 'install it with `pip install torch`, or `pip install ".[torch]"` in a checkout'
        raise InputError(f"{subject} needs PyTorch; {install}{alternative}")


def is_torch_name(name: str) -> bool:
    if name in TORCH_NAMES:
        return True
    if not name.isidentifier() or difflib.get_close_matches(name, ("auto", "gpu", CPU, OPENCL), cutoff=0.75):
        return False
    if not has_torch():
        return False
    from autotune.backends.torch.devices import plug_in_name

    return name == plug_in_name()


def find_torch(name: str, index: str, cpu: CpuDevice) -> TorchDevice:
    require_torch(f"the device {name!r}", ", or use --device opencl or cpu")
    from autotune.backends.torch.devices import find_device

    return find_device(name, index, cpu)

"""The one way to run a layer that has no kernel: its own framework does, on the host, whatever the placement."""

from typing import Any

from autotune.backends.device import CPU, CpuDevice
from autotune.backends.kernel import NO_KERNEL
from autotune.families.family import Family, Pick
from autotune.families.launch import Launch
from autotune.graph.layers import Layer


class _Fallback(Pick):
    def launch(self, layer: Layer, device: Any, open_sizes: Any = False) -> Launch:
        assert isinstance(device, CpuDevice)
        return Launch(NO_KERNEL, (*layer.operands, layer.result), (), device.threads, function=layer.problem["runs"])


FALLBACK = _Fallback(Family(CPU, "fallback"), ())

"""The one way to run a layer that has no kernel: its own framework does, on the host, whatever the placement."""

from typing import Any

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.cpu.launch import FunctionLaunch
from autotune.backends.device import CPU
from autotune.backends.kernel import NO_KERNEL
from autotune.backends.launch import Launch
from autotune.families.family import Family, Pick
from autotune.graph.layers import Layer
from autotune.ops.fallback import Reference


class _Fallback(Pick):
    def launch(self, layer: Layer, device: Any, open_sizes: Any = False) -> Launch:
        assert isinstance(device, CpuDevice)
        function = layer.problem["runs"] if layer.problem.falls_back else Reference.of(layer.problem)
        return FunctionLaunch(NO_KERNEL, (*layer.operands, layer.result), threads=device.threads, function=function)


FALLBACK = _Fallback(Family(CPU, "fallback"), ())
BY_NUMPY = _Fallback(Family(CPU, "numpy"), ())

"""The one way to run a layer that has no kernel: its own framework does, on the host, whatever the placement."""

from pathlib import Path
from typing import Any

from autotune.backends.device import CPU, CpuDevice
from autotune.backends.kernel import Kernel
from autotune.families.family import Family, Pick
from autotune.families.launch import Launch
from autotune.graph.layers import Layer


class _NoKernel(Kernel):
    symbol = "fallback"


class _Fallback(Pick):
    def launch(self, layer: Layer, device: Any, open_sizes: Any = False) -> Launch:
        assert isinstance(device, CpuDevice)
        arguments, subgraph = (*layer.operands, layer.result), layer.problem["runs"]
        return Launch(_NoKernel(CPU, Path(), (), ()), arguments, (), device.threads, subgraph=subgraph)


FALLBACK = _Fallback(Family(CPU, "fallback"), ())

"""A dynamic quantisation's range, in parts that threads share."""

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.launch import Launch
from autotune.families.common.items import CpuItems
from autotune.families.common.reductions import RangeItems
from autotune.families.spec import KernelSpec


class ByteRange(RangeItems, CpuItems):
    def describe(self, spec: KernelSpec, device: CpuDevice) -> Launch:
        return self.in_parts(spec, spec.pieces, lambda is_last: spec.on_threads(alone=is_last))

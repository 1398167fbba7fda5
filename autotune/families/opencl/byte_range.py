"""A dynamic quantisation's range, with a work-item for each part."""

import math

from autotune.backends.launch import Launch
from autotune.backends.opencl.device import OpenclDevice
from autotune.families.common.items import OpenclItems
from autotune.families.common.reductions import RangeItems
from autotune.families.spec import KernelSpec


class ByteRange(RangeItems, OpenclItems):
    def describe(self, spec: KernelSpec, device: OpenclDevice) -> Launch:
        """Both passes then take about as many steps."""
        parts = math.isqrt(spec.layer.operands[0].size // (4 * spec.config["lanes"])) + 1
        return self.in_parts(spec, parts, lambda is_last: spec.on_grid(1, 1 if is_last else parts))

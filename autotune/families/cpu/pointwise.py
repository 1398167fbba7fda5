"""1×1 convolution and matmul."""

from autotune.backends.device import CpuDevice
from autotune.families.call import Call
from autotune.families.common.cpu_products import CpuProduct
from autotune.families.common.products import describe_product, is_pointwise
from autotune.families.launch import Launch
from autotune.ops import Problem


class Pointwise(CpuProduct):
    def applies(self, problem: Problem) -> bool:
        return is_pointwise(problem)

    def describe(self, call: Call, device: CpuDevice) -> Launch:
        self.blocks(call, describe_product(call, windowed=False))
        return call.on_threads()

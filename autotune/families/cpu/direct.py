"""Any convolution, as a product whose rows are found by pointer."""

from autotune.backends.device import CpuDevice
from autotune.families.call import Call
from autotune.families.common.cpu_products import CpuProduct, describe_zeros
from autotune.families.common.products import describe_product, is_windowed
from autotune.families.launch import Launch
from autotune.ops import Problem


class Direct(CpuProduct):
    tap_cycles = 2.5

    def applies(self, problem: Problem) -> bool:
        return is_windowed(problem)

    def describe(self, call: Call, device: CpuDevice) -> Launch:
        product = describe_product(call, windowed=True)
        describe_zeros(call, product.inputs)
        self.blocks(call, product)
        return call.on_threads()

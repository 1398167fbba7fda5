"""1×1 convolution of relu(x · scale + shift)."""

from autotune.backends.device import CpuDevice
from autotune.families.call import Call
from autotune.families.common.cpu_products import CpuProduct, scratch_row
from autotune.families.common.products import describe_product
from autotune.families.launch import Launch


class Preactivated(CpuProduct):
    operators = ("preact_conv2d",)

    def describe(self, call: Call, device: CpuDevice) -> Launch:
        product = describe_product(call, windowed=False)
        row = scratch_row(product.inputs)
        call.sizes(SCRATCH_ROW=row)
        return call.on_threads(scratch=self.blocks(call, product) * row)

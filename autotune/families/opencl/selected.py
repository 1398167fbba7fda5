"""1×1 convolution of some of the input's channels."""

from autotune.families.common.opencl_products import OpenclProduct


class Selected(OpenclProduct):
    operators = ("selected_conv2d",)

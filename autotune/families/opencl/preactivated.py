"""1×1 convolution of relu(x · scale + shift)."""

from autotune.families.common.opencl_products import OpenclProduct


class Preactivated(OpenclProduct):
    operators = ("preact_conv2d",)

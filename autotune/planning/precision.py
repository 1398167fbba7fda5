"""Which tensors a plan stores in a narrower float than fp32.

A tensor's type follows its maker. Whatever crosses to or from the host stays fp32, so a copy never converts, and so do
biases and other small constants. Kernels read either type.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from autotune.graph.layers import Network
from autotune.ops.dtypes import FP32, DType


def narrowed(network: Network, dtype: DType, on_device: Sequence[bool], in_fp32: Collection[str]) -> Network:
    """With this type for the tensors and weights of the layers on a device, but for those that `in_fp32` names."""
    single = {view.buffer for view in (*network.inputs.values(), *network.outputs.values())}
    for layer, there in zip(network.layers, on_device, strict=True):
        if not there or layer.name in in_fp32:
            single.add(layer.result.buffer)
        if not there:
            single.update(view.buffer for view in layer.operands)
    narrow = network.buffer_sizes.keys() - single
    pairs = zip(network.layers, on_device, strict=True)
    layers = (layer.stored_as(dtype, narrow, weights=there and layer.name not in in_fp32) for layer, there in pairs)
    return replace(network, layers=tuple(layers))


def needing_fp32(network: Network, dtype: DType) -> dict[str, str]:
    """The layers that this type cannot serve whatever the input, by name, each with the reason."""
    found, largest = {}, float(dtype.limits.max)
    for layer in network.layers:
        weights = (network.constants[layer.operands[index].buffer] for index in layer.problem.weights[:1])
        if layer.problem.dtype is FP32 and any(max(values.max(), -float(values.min())) > largest for values in weights):
            found[layer.name] = f"its weights overflow {dtype}"
    # Halves hold whole numbers only up to 2048.
    exact = {layer.operands[1].buffer for layer in network.layers if layer.problem.op == "gather"}
    whole = [name for name, kind in network.types.items() if np.dtype(kind).kind != "f"]  # format 1 has them in fp32
    exact |= {view.buffer for name, view in network.outputs.items() if name in whole}
    for layer in reversed(network.layers):
        is_whole = not all(dtype.is_float for dtype in layer.problem.step_types)
        if (is_whole or layer.result.buffer in exact) and not layer.problem.flops:
            found[layer.name] = "it computes integers"
            exact.update(view.buffer for view in layer.operands)
    return found

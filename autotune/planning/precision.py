"""Which tensors a plan in fp16 stores as halves.

A tensor's type follows its maker. Whatever crosses to or from the host stays fp32, so a copy never converts, and so do
biases and other small constants. Kernels read either type.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from autotune.graph.layers import Layer, Network
from autotune.graph.view import View
from autotune.ops.dtypes import FP16, FP32
from autotune.ops.halves import LARGEST_HALF


def in_halves(network: Network, on_device: Sequence[bool], in_fp32: Collection[str]) -> list[Layer]:
    """The layers, each told which of its tensors are halves. `in_fp32` names those that keep full precision."""
    single = {view.buffer for view in (*network.inputs.values(), *network.outputs.values())}
    for layer, there in zip(network.layers, on_device, strict=True):
        if not there or layer.name in in_fp32:
            single.add(layer.result.buffer)
        if not there:
            single.update(view.buffer for view in layer.operands)
    halves = network.buffer_sizes.keys() - single

    def stored(view: View) -> View:
        return replace(view, dtype=FP16) if view.buffer in halves and view.dtype == FP32 else view

    return [
        replace(
            layer,
            operands=tuple(map(stored, layer.operands)),
            result=stored(layer.result),
            in_fp16=there and layer.name not in in_fp32,
        )
        for layer, there in zip(network.layers, on_device, strict=True)
    ]


def needing_fp32(network: Network) -> dict[str, str]:
    """The layers that halves cannot serve whatever the input, by name, each with the reason."""
    found, whole = {}, {name for name, kind in network.types.items() if np.dtype(kind).kind != "f"}
    for layer in network.layers:
        weights = (network.constants[layer.operands[index].buffer] for index in layer.problem.weights[:1])
        if any(max(values.max(), -values.min()) > LARGEST_HALF for values in weights):
            found[layer.name] = "its weights overflow fp16"
    # Halves hold whole numbers only up to 2048.
    exact = {layer.operands[1].buffer for layer in network.layers if layer.problem.op == "gather"}
    exact |= {view.buffer for name, view in network.outputs.items() if name in whole}
    for layer in reversed(network.layers):
        if layer.result.buffer in exact and not layer.problem.flops:
            found[layer.name] = "it computes indices"
            exact.update(view.buffer for view in layer.operands)
    return found

"""Places each layer on the host or on the device, for the least total cost. It takes plain cost tables.

With two sides this is a minimum cut. A tensor is charged once, however many layers on the other side read it: an extra
node stands for "some reader is on the device", and another for "some reader is on the host". Layers run in
their order, and the host waits wherever one on the device is followed by one on the host, or is the last.
"""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise


@dataclass(frozen=True)
class Tensor:
    maker: int | None
    """A layer, or None for an input, which starts on the host."""
    readers: tuple[int, ...]
    upload: float
    download: float
    is_output: bool = False
    """The host reads it at the end."""


@dataclass(frozen=True)
class Costs:
    host: Sequence[float]
    device: Sequence[float]
    """For each layer, with its launch; inf where it cannot run there."""
    tensors: Sequence[Tensor]
    wait: float = 0

    def total(self, on_device: Sequence[bool]) -> float:
        total = sum((self.device if there else self.host)[layer] for layer, there in enumerate(on_device))
        total += self.wait * sum(there and not after for there, after in pairwise([*on_device, False]))
        for tensor in self.tensors:
            sides = {on_device[reader] for reader in tensor.readers}
            if tensor.maker is not None and on_device[tensor.maker]:
                total += tensor.download if tensor.is_output or False in sides else 0
            elif True in sides:
                total += tensor.upload
        return total


def solve(costs: Costs) -> list[bool]:
    """For each layer, whether it runs on the device. A tie goes to the host."""
    layers = len(costs.host)
    host, device = layers, layers + 1
    # An edge from a to b is paid when a is on the device and b on the host.
    edges: list[dict[int, float]] = [{} for _ in range(layers + 2 + 2 * len(costs.tensors))]

    def charge(a: int, b: int, cost: float) -> None:
        edges[a][b] = edges[a].get(b, 0) + cost
        edges[b].setdefault(a, 0)

    for layer in range(layers):
        charge(device, layer, costs.host[layer])
        charge(layer, host, costs.device[layer])
        charge(layer, layer + 1 if layer + 1 < layers else host, costs.wait)
    for number, tensor in enumerate(costs.tensors):
        maker = host if tensor.maker is None else tensor.maker
        some_on_device, some_on_host = layers + 2 + 2 * number, layers + 3 + 2 * number
        charge(some_on_device, maker, tensor.upload)
        charge(maker, some_on_host, tensor.download)
        for reader in (*tensor.readers, *[host] * tensor.is_output):
            charge(reader, some_on_device, math.inf)
            charge(some_on_host, reader, math.inf)
    reached = _saturate(edges, device, host)
    return [layer in reached for layer in range(layers)]


def _saturate(edges: list[dict[int, float]], source: int, sink: int) -> dict[int, int]:
    """Push flow along shortest paths until none is left, and return the nodes that the source still reaches."""
    while True:
        parents, queue = {source: source}, deque([source])
        while queue:
            node = queue.popleft()
            for other, room in edges[node].items():
                if room > 1e-12 and other not in parents:
                    parents[other] = node
                    if other != sink:
                        queue.append(other)
        if sink not in parents:
            return parents
        # One search serves every edge into the sink; most paths are a single layer's two costs.
        for last in [node for node in edges[sink] if node in parents]:
            path = [(last, sink)]
            while path[-1][0] != source:
                path.append((parents[path[-1][0]], path[-1][0]))
            flow = min(edges[a][b] for a, b in path)
            if flow == math.inf:
                raise ValueError("a layer can run on neither side")
            for a, b in path:
                edges[a][b] -= flow
                edges[b][a] += flow

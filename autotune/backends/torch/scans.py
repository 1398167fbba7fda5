"""Running sums, scatters, `nonzero` and random numbers in torch, none of which waits for a value on the device."""

import math
from typing import Any

import torch

from autotune.ops import Problem
from autotune.ops.operators.uniform import fractions


def cumsum(p: Problem, x: Any) -> Any:
    x = x.movedim(p["axis"], 0)
    x = x.flip(0) if p["reverse"] else x
    y = (torch.cat([torch.zeros_like(x[:1]), x[:-1]]) if p["exclusive"] else x).cumsum(0, dtype=x.dtype)
    return (y.flip(0) if p["reverse"] else y).movedim(0, p["axis"])


def scatter(p: Problem, x: Any, indices: Any, updates: Any) -> Any:
    axis, size, indices = p["axis"], x.shape[p["axis"]], indices.long()
    indices = torch.where((indices >= -size) & (indices < size), indices, 0) % size
    if p["reduction"] != "none":
        kind = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}[p["reduction"]]
        return x.scatter_reduce(axis, indices, updates, kind)
    # Torch's own leaves any of the updates that share a place.
    order = torch.ones_like(indices).cumsum(axis)
    last = indices.new_zeros(x.shape).scatter_reduce(axis, indices, order, "amax")
    return torch.where(last > 0, updates.gather(axis, (last - 1).clamp(min=0)), x)


def nonzero(p: Problem, x: Any) -> Any:
    seen = (x != 0).flatten().cumsum(0)
    places = torch.searchsorted(seen, torch.arange(1, p["count"] + 1, device=x.device))  # one past the end for none
    return torch.stack([places // math.prod(x.shape[axis + 1 :]) % size for axis, size in enumerate(x.shape)])


def uniform(p: Problem, seed: Any) -> Any:
    places = torch.arange(math.prod(p.result), device=seed.device) + (p["stream"] << 32)
    return fractions(places + seed).float().reshape(p.result)


FUNCTIONS: dict[str, Any] = {function.__name__: function for function in (cumsum, scatter, nonzero, uniform)}

"""Scans, rankings and random numbers in torch, none of which waits for a value on the device."""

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


def top_k(p: Problem, x: Any) -> Any:
    """Torch's own leaves equal values in any order."""
    return x.argsort(dim=p["axis"], descending=p["largest"], stable=True).narrow(p["axis"], 0, p["count"])


def suppress(p: Problem, scores: Any, boxes: Any, limits: Any) -> Any:
    order = scores.argsort(dim=2, descending=True, stable=True)
    is_kept = (scores.gather(2, order) > limits[1]) | limits[1].isnan()
    low, high = boxes[:, None].take_along_dim(order[..., None], 2).chunk(2, -1)
    areas = (high - low).prod(-1)
    for at in range(scores.shape[2] - 1):
        own, later = (..., slice(at, at + 1)), (..., slice(at + 1, None))
        sides = high[*own, :].minimum(high[*later, :]) - low[*own, :].maximum(low[*later, :])
        shared = sides.prod(-1)
        covers = (sides > 0).all(-1) & (shared / (areas[own] + areas[later] - shared) > limits[0])
        is_kept[later] &= ~(covers & is_kept[own])
    is_kept &= is_kept.cumsum(2) - 1 < limits[2]
    return ((order + 1) * is_kept).gather(2, is_kept.byte().argsort(dim=2, descending=True, stable=True)).int()


def uniform(p: Problem, seed: Any) -> Any:
    places = torch.arange(math.prod(p.result), device=seed.device) + (p["stream"] << 32)
    return fractions(places + seed).float().reshape(p.result)


FUNCTIONS: dict[str, Any] = {
    function.__name__: function for function in (cumsum, scatter, nonzero, top_k, suppress, uniform)
}

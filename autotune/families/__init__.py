"""Kernel families: one algorithm on one backend each, found by scanning `cpu/`, `opencl/` and `torch/`."""

from autotune.backends.launch import Launch, Packed
from autotune.families.catalogue import all_families, default_pick, families_for, find_family
from autotune.families.family import Family, Pick
from autotune.families.space import Config

__all__ = [
    "Config",
    "Family",
    "Launch",
    "Packed",
    "Pick",
    "all_families",
    "default_pick",
    "families_for",
    "find_family",
]

"""The instructions of the integer tile (`dot.h`), and the order in which they read weights."""

from typing import Any, NamedTuple

import numpy as np

from autotune.families.constraints import ceil_div
from autotune.families.space import Config
from autotune.ops import Array, Problem
from autotune.ops.arithmetic import is_vector, reads_bytes


class Dot(NamedTuple):
    terms: int
    """In a step."""
    weight_bytes: int
    cycles: float
    """Of a step, against a multiply-add of floats."""
    peak: float
    features: tuple[str, ...] = ()


DOTS = {
    "bytes": Dot(4, 1, 1, 4, ("vnni",)),
    "words": Dot(2, 2, 1, 2, ("vnni",)),
    "pairs": Dot(2, 2, 1.3, 2),
    "widened": Dot(2, 1, 1.3, 2),
    "bounded": Dot(4, 1, 1.6, 8 / 3),
    "amx": Dot(4, 1, 0.25, 32, ("amx", "vnni")),  # its tiles wait for L2
    "smlal": Dot(2, 2, 2, 1),
    "sdot": Dot(4, 1, 1, 4, ("dotprod",)),
    "usmmla": Dot(4, 1, 0.6, 8, ("i8mm",)),
}


def trait(dot: Any, name: str) -> Any:
    """Of one instruction, or of a column of them."""
    return sum((dot == key) * getattr(traits, name) for key, traits in DOTS.items())


def in_steps(matrices: Array, width: int, patch: int, dot: str) -> Array:
    """(matrix, output, depth) as [matrix][panel][step][width] words, each with a step's weights of one channel, or as
    `dot_arm.h` has them. The depth is padded to `patch`."""
    (count, outputs, depth), (terms, size, *_) = matrices.shape, DOTS[dot]
    padded = np.zeros((count, ceil_div(outputs, width) * width, patch), f"i{size}")
    padded[:, :outputs, :depth] = matrices
    together = terms * size * (1 + (dot == "usmmla"))
    packed = np.ascontiguousarray(padded.view(f"i{together}").reshape(count * padded.shape[1] // width, width, -1).mT)
    if dot == "smlal":
        packed = np.ascontiguousarray(packed.view(np.int16).reshape(-1, 4, 2).mT)
    return packed.ravel().view(f"i{terms * size}")


def weight_totals(weights: Array, groups: int, width: int) -> Array:
    totals = weights.sum(0 if weights.ndim == 2 else (1, 2, 3), np.int32).reshape(groups, -1)
    return np.pad(totals, ((0, 0), (0, -totals.shape[1] % width)))


class OnBytes:
    """A family whose tunable `dot` names the instruction."""

    has_generic_kernels = False
    does_every_multiplication = False  # by the peak of floats

    def peak_factor(self, config: Config) -> float:
        return DOTS[config["dot"]].peak

    def has_types(self, problem: Problem) -> bool:
        return reads_bytes(problem) and is_vector(problem)

    def features(self, config: Config) -> tuple[str, ...]:
        return DOTS[config["dot"]].features

"""What can be said for a configuration before any measurement: linear trends under the process."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from statistics import median

import numpy as np

from autotune.tuning.candidates import Candidates
from autotune.tuning.surrogate.geometry import Geometry, powers_of_two

# Kernel Tuner's, CUDA's and OpenCL's words. With no axis, a "block size" is as often a count of elements.
GROUP_SIDE = re.compile(r"(?:block|local|group|workgroup)(?:size|dim)(?P<axis>[xyz])")
TILE_SIDE = re.compile(r"(?:tilesize|workperthread)(?P<axis>[xyz]?)")

WARP, MAX_GROUP = 32, 1024
# Smaller groups run into the limit on resident groups, and larger ones leave registers unused and wait at barriers.
SMALL_GROUP, LARGE_GROUP = 64, 256
MAX_OCTAVES = 4  # the most that a rule counts for or against a point

Tables = Mapping[int, np.ndarray]  # by parameter: a number for each value


@dataclass(frozen=True)
class Trend:
    """The sum of a point's entries in `tables`, through `shape`. A unit of it is believed to add `belief` standard
    deviations to the score, give or take `doubt`."""

    tables: Tables
    belief: float
    doubt: float
    shape: Callable[[np.ndarray], np.ndarray] = np.positive

    def at(self, points: np.ndarray) -> np.ndarray:
        entries = (table.take(points[:, j]) for j, table in self.tables.items())
        return self.shape(sum(entries, np.zeros(len(points), np.float32)))


def find_trends(candidates: Candidates, geometry: Geometry, *, cold: bool) -> list[Trend]:
    """Rules of thumb are for a cold start. Results of related problems already hold whatever is true of them."""
    # A rank has a variance near 1/9, so this gives the overall size of a point's numbers one near 1.
    scale = (9 / max(len(geometry.ranks), 1)) ** 0.5
    trends = [
        Trend(geometry.aligned, 0.8 if cold else 0.4, 0.1),
        Trend(geometry.ranks, 0, 0.3, lambda total: total * scale),
    ]
    if not cold:
        return trends
    sizes = {
        j: np.array(values, float)
        for j, values in enumerate(candidates.values)
        if all(isinstance(value, int) and 0 < value < 2**31 for value in values)
    }
    # Whether counts such as 1, 2, 3, 4 are better as powers of two depends on the kernel, so it is only learnt.
    counts = {
        j: powers_of_two(candidates.values[j]) for j in geometry.ranks if j in sizes and j not in geometry.aligned
    }
    return [*trends, Trend(counts, 0, 0.3), *_gpu_trends(candidates.names, sizes)]


def _gpu_trends(names: tuple[str, ...], sizes: Tables) -> list[Trend]:
    """For a space whose names tell the sides of a work-group. All sizes count in octaves."""

    def octaves(role: re.Pattern[str], *axes: str) -> Tables:
        matches = {j: role.fullmatch(names[j].replace("_", "").lower()) for j in sizes}
        return {
            j: np.log2(sizes[j], dtype=np.float32) for j, match in matches.items() if match and match["axis"] in axes
        }

    def misfit(group: np.ndarray) -> np.ndarray:
        return _capped(np.abs(group - group.clip(math.log2(SMALL_GROUP), math.log2(LARGE_GROUP))))

    group = octaves(GROUP_SIDE, "x", "y", "z")
    # Blocks of a loop on a CPU may bear the same names, but most are then too large for a work-group.
    if not group or sum(map(median, group.values())) > math.log2(MAX_GROUP):
        return []
    return [
        Trend(group, -0.4, 0.1, misfit),
        # A warp's loads coalesce if it lies along x.
        Trend(octaves(GROUP_SIDE, "x"), 0.15, 0.1, lambda width: np.minimum(width, math.log2(WARP))),
        # More results for each thread share more loads, but along x they also spread a warp's accesses apart.
        Trend(octaves(TILE_SIDE, "", "y", "z"), 0.1, 0.1, _capped),
        Trend(octaves(TILE_SIDE, "x"), -0.1, 0.15, _capped),
    ]


def _capped(octaves: np.ndarray) -> np.ndarray:
    return np.minimum(octaves, MAX_OCTAVES)

"""The search of one family's space for one task: what to try next, and what more trials may gain."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from autotune.backends.device import CPU
from autotune.families import Config, Family, Pick
from autotune.ops import Array
from autotune.tuning.candidates import Candidates
from autotune.tuning.settings import Settings
from autotune.tuning.study import Study
from autotune.tuning.surrogate.prior import Prior
from autotune.tuning.task import Task

PRIOR_POINTS = 48
SMALL_SPACE = 24  # kernels; so few are all tried
FIRST_REGION = 12  # kernels with the lowest estimates that the sampler may draw from at first
LIKELY_LAUNCH = 1.35  # times the estimate of a kernel's best launch: the others wait until these are tried
SKIPS = 8  # draws that may turn out to be repeats before a batch goes without


class FamilySearch:
    """Points that share their compiled parameters are one kernel. A new kernel is tried with its most promising launch
    parameters; those of the best kernels are then searched with no rebuild."""

    def __init__(self, task: Task, family: Family[Any], settings: Settings) -> None:
        space = settings.spaces.get(family.key, family.space)
        self.task, self.family, self._space, self._settings = task, family, space, settings
        points = family.points(task.problem, task.device, space)
        self.size = len(points)
        if not self.size:
            return
        self._candidates = Candidates(points.names, points.values, points.codes)
        self._estimates = np.log(family.estimate(task.problem, task.device, points.columns)).astype(np.float32)
        # Compiled parameters are enumerated first, so each kernel's points are adjacent.
        compiled = points.codes[:, : len(space.compiled)]
        self._starts = np.flatnonzero(np.r_[True, (compiled[1:] != compiled[:-1]).any(axis=1)])
        self._kernel_of = np.repeat(
            np.arange(len(self._starts), dtype=np.int32), np.diff(np.r_[self._starts, self.size])
        )
        self._tried_kernels = np.zeros(len(self._starts), bool)
        # Dealt out in the order of their estimates, so that every share has promising ones.
        ranks = np.argsort(np.argsort(np.minimum.reduceat(self._estimates, self._starts), kind="stable"))
        self._own_kernels = ranks % task.share.among == task.share.number
        self._study: Study | None = None
        self._told: dict[Pick, float] = {}
        self._indices: dict[Pick, int | None] = {}
        self._gain: float | None = None
        self._dry = not self._own_kernels.any()

    @property
    def kernels_tried(self) -> int:
        return int(self._tried_kernels.sum())

    @property
    def _untried_kernels(self) -> Array:
        return self._own_kernels & ~self._tried_kernels

    @property
    def _is_trusted(self) -> bool:
        """The estimates have been checked against measurements on CPUs, and on no GPU."""
        return self.task.backend == CPU or self.task.device.kind == "CPU"

    def _index(self, pick: Pick) -> int | None:
        if pick not in self._indices:
            self._indices[pick] = self._candidates.index(pick.config)
        return self._indices[pick]

    def _pick(self, index: int) -> Pick:
        pick = Pick.of(self.family, self._candidates.config(index))
        self._indices[pick] = index
        return pick

    @property
    def favourite(self) -> tuple[float, Pick]:
        """The lowest estimate, and its point."""
        return math.exp(self._estimates.min()), self._pick(int(self._estimates.argmin()))

    def _results(self) -> dict[Pick, float]:
        return {pick: cost for pick, cost in self.task.costs.items() if pick.family is self.family}

    def results(self) -> Prior:
        return [(pick.config, cost) for pick, cost in self._results().items()]

    def update(self) -> None:
        """Catch up with the task's measurements."""
        for pick, cost in self._results().items():
            if self._told.get(pick) != cost and (index := self._index(pick)) is not None:
                self._tried_kernels[self._kernel_of[index]] = True
                self._gain = None
                if self._study:
                    self._study.tell(index, cost)
                    self._told[pick] = cost

    def open(self, related: Sequence[Prior]) -> None:
        """Start the study. Its priors are the family's estimate and the results of similar problems."""
        if self._study:
            return
        ranked = np.argsort(self._estimates, kind="stable")
        sample = np.unique(ranked[(np.linspace(0, 1, PRIOR_POINTS) ** 3 * (self.size - 1)).astype(int)])
        estimated = [(self._candidates.config(index), float(np.exp(self._estimates[index]))) for index in sample]
        settings, name = self._settings, f"{self.family.key} {self.task.problem}"
        self._study = Study(
            self._candidates,
            sampler=settings.sampler,
            seed=settings.seed,
            priors=[estimated, *related] if self.family.has_estimate else related,
            storage=settings.storage,
            name=name,
        )
        self.update()

    def expected_gain(self) -> float:
        """The share of the task's time that a few more trials here are expected to save."""
        task, best = self.task, min(self._results().values(), default=None)
        if self._dry or not task.winner or (self._study and self._study.exhausted):
            return 0
        if best is None:  # only the estimates compare this family with the winner's, and they are rough
            behind = float(self._estimates.min()) - math.log(task.winner.estimate(task.problem, task.device))
            return 0.15 * math.exp(-3 * max(behind, 0))
        if self._gain is None:
            # The model needs some results before its own expectation means anything.
            early = 0.3 / (1 + self.kernels_tried) ** 1.3
            small = 0.02 * (len(self._starts) <= SMALL_SPACE and bool(self._untried_kernels.any()))
            self._gain = max(early, small, min(self._study.expected_gain(), 4 * early) if self._study else 0)
        if not self.family.has_estimate and len(self._results()) < SMALL_SPACE:  # its first tries were blind
            return max(self._gain, 0.02)
        behind = min(best / task.costs[task.winner], 2) - 1
        return self._gain * math.exp(-5 * max(behind, 0))

    def _best_launches(self) -> tuple[Array, Array]:
        """Each kernel's most promising point, and its score: the estimate, drawn towards the leader's launch."""
        scores, results = self._estimates.copy(), self._results()
        leader = self._index(min(results, key=results.__getitem__)) if results else None
        codes = self._candidates.codes
        if leader is not None:
            for column in range(len(self._space.compiled), codes.shape[1]):
                scores += 0.3 * (codes[:, column] != codes[leader, column])
        lowest = np.minimum.reduceat(scores, self._starts)
        ties = np.flatnonzero(scores == lowest[self._kernel_of])
        return ties[np.unique(self._kernel_of[ties], return_index=True)[1]], lowest

    def new_kernels(self, count: int, hints: Iterable[Config]) -> list[Pick]:
        """First what worked elsewhere, then the sampler's choice from a region that widens with each kernel."""
        points, scores = self._best_launches()
        width = FIRST_REGION * 1.25 ** min(self.kernels_tried, 60) * (1 if self._is_trusted else 100)
        width = max(width / self.task.share.among, 1) if self.family.has_estimate else self.size
        hinted = (self._candidates.nearest(hint) for hint in hints)

        def draws() -> Iterator[int]:
            for index in (*hinted, *([] if self.kernels_tried else [int(points[scores.argmin()])])):
                if self._untried_kernels[self._kernel_of[index]]:
                    yield index
            while len(untried := np.flatnonzero(self._untried_kernels)):
                yield from self._ask(points[untried[np.argsort(scores[untried], kind="stable")[: int(width)]]])

        return self._take(count, draws())

    def new_launches(self, count: int) -> list[Pick]:
        """Other launch parameters for the leading kernel, or for the runner-up once those are exhausted."""
        assert self._study
        study = self._study

        def draws() -> Iterator[int]:
            working = sorted((i for i, cost in study.costs.items() if cost < math.inf), key=study.costs.__getitem__)
            kernels = list(dict.fromkeys(self._kernel_of[working].tolist()))
            leading = kernels[:2] if self._untried_kernels.any() else kernels
            for kernel in (kernel for kernel in leading if self._own_kernels[kernel]):
                own = np.flatnonzero(self._kernel_of == kernel)
                # A large layer on fewer threads wins only while a core happens to be slow.
                likely = own[self._estimates[own] < self._estimates[own].min() + math.log(LIKELY_LAUNCH)]
                for among in (likely, own) if self._is_trusted else (own,):
                    while drawn := list(self._ask(among)):
                        yield from drawn

        picks = self._take(count, draws())
        self._dry = not picks and not self._untried_kernels.any()
        return picks

    def _ask(self, among: Array) -> Iterator[int]:
        assert self._study
        allowed = np.zeros(self.size, bool)
        allowed[among] = True
        if (index := self._study.ask(allowed)) is not None:
            yield index
        else:
            self._tried_kernels[self._kernel_of[among]] = True

    def _take(self, count: int, draws: Iterator[int]) -> list[Pick]:
        """A point that gives the same code and launch as another is not measured again."""
        picks: list[Pick] = []
        for _, index in zip(range(count + SKIPS), draws, strict=False):
            self._tried_kernels[self._kernel_of[index]] = True
            pick = self._pick(index)
            twin = self.task.twin(pick)
            if twin == pick and pick not in self.task.costs:
                picks.append(pick)
            elif twin in self.task.costs:
                self.task.costs.setdefault(pick, self.task.costs[twin])
            if len(picks) == count:
                break
        self._gain = None
        return picks

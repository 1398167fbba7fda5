"""Optuna samplers that draw only from an enumerated valid space, and never the same point twice."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from autotune.errors import InputError
from autotune.tuning.candidates import Candidates, Value
from autotune.tuning.surrogate.acquisition import Surrogate
from autotune.tuning.surrogate.prior import Prior

MAX_CHOICES = 128


class CandidateSampler(optuna.samplers.BaseSampler):
    """The bookkeeping that the samplers share. Each serves one study, from one thread.

    `hints` are tried first, each as its nearest valid point. A trial that fails or is pruned counts as the worst.
    """

    def __init__(
        self,
        candidates: Candidates,
        *,
        seed: int = 0,
        hints: Sequence[Mapping[str, Any]] = (),
        priors: Sequence[Prior] = (),
    ) -> None:
        self.candidates = candidates
        self.distributions = dict(zip(candidates.names, map(_distribution, candidates.values), strict=True))
        self.costs: dict[int, float] = {}
        self.untried = np.ones(len(candidates), bool)
        self.allowed: np.ndarray | None = None  # a mask that narrows the next draw
        self._rng = np.random.default_rng(seed % 2**64)
        self._model = Surrogate(candidates, self._rng, priors)
        self._hints = list(hints)
        self._hinted: list[int] | None = None
        self._points: dict[int, int] = {}  # by trial number
        self._running: dict[int, int] = {}  # the part of `_points` that has no result yet
        self._read: set[int] = set()

    @abstractmethod
    def _draw(self, study: optuna.Study, trial: FrozenTrial, available: np.ndarray) -> int:
        """One point out of the mask `available`, which is not empty."""

    def point(self, study: optuna.Study, trial: FrozenTrial) -> int:
        """The point of `trial`, drawn on the first call."""
        if trial.number not in self._points:
            self._read_results(study)
            available = self.untried if self.allowed is None else self.untried & self.allowed
            if not available.any():
                raise InputError(f"all {len(self.candidates):,} configurations have been tried; ask for fewer trials")
            if self._hinted is None:
                self._hinted = [self.candidates.nearest(hint) for hint in self._hints]
            hint = next((index for index in self._hinted if available[index]), None)
            index = self._draw(study, trial, available) if hint is None else hint
            self._points[trial.number] = self._running[trial.number] = index
            self.untried[index] = False
        return self._points[trial.number]

    def record(self, number: int, index: int, cost: float) -> None:
        """Takes the result of trial `number`. A later result for the same point replaces it."""
        self.costs[index] = cost if math.isfinite(cost) else math.inf
        self.untried[index] = False
        self._running.pop(number, None)
        self._read.add(number)

    def expected_gain(self) -> float:
        """The fraction of the best cost that a few more trials are expected to save."""
        return self._model.expected_gain(self.costs, self.untried) if self.untried.any() else 0.0

    def _read_results(self, study: optuna.Study) -> None:
        sign = -1 if study.direction == StudyDirection.MAXIMIZE else 1
        for trial in study.get_trials(deepcopy=False):
            if trial.number in self._read or not trial.state.is_finished():
                continue
            # An enqueued or added trial has values that this sampler did not draw.
            index = self.candidates.index(trial.params)
            drawn = self._points.get(trial.number)
            if index is None and drawn is not None and trial.params.items() <= self.candidates.config(drawn).items():
                index = drawn
            if index is None:
                self._running.pop(trial.number, None)
                self._read.add(trial.number)
            elif trial.state == TrialState.COMPLETE and trial.value is not None:
                self.record(trial.number, index, sign * trial.value)
            else:
                self.record(trial.number, index, math.inf)
            if drawn is not None and drawn not in self.costs:
                self.untried[drawn] = True

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        # Values go out through `sample_independent`, which lets an objective declare them as integers or categories.
        return {}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        if param_name not in self.distributions:
            raise InputError(f"the sampler's space has no parameter {param_name!r}; add it to the candidates")
        return self.candidates.config(self.point(study, trial))[param_name]

    def after_trial(
        self, study: optuna.Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        # `stop` raises under ask and tell, and optuna offers no public way to tell the two modes apart.
        if getattr(study._thread_local, "in_optimize_loop", False) and not self.untried.any():
            study.stop()


class ModelSampler(CandidateSampler):
    """Draws the point with the largest expected improvement under a Gaussian process.

    `priors` are lists of (config, cost) from related problems, each list in a unit of its own.

        study = optuna.create_study(sampler=ModelSampler(Candidates.from_configs(configs)))
    """

    def _draw(self, study: optuna.Study, trial: FrozenTrial, available: np.ndarray) -> int:
        return self._model.suggest(self.costs, list(self._running.values()), available)


class UniformSampler(CandidateSampler):
    """Draws at random, without replacement."""

    def _draw(self, study: optuna.Study, trial: FrozenTrial, available: np.ndarray) -> int:
        return int(self._rng.choice(np.flatnonzero(available)))


class NearestTPESampler(CandidateSampler):
    """Optuna's TPE, moved to the nearest untried valid point."""

    def _draw(self, study: optuna.Study, trial: FrozenTrial, available: np.ndarray) -> int:
        tpe = optuna.samplers.TPESampler(seed=int(self._rng.integers(2**32)))
        space = {name: choices for name, choices in self.distributions.items() if not choices.single()}
        wish = tpe.sample_relative(study, trial, tpe.infer_relative_search_space(study, trial))
        for name, choices in space.items():
            if name not in wish:
                wish[name] = tpe.sample_independent(study, trial, name, choices)
        return self.candidates.nearest(wish, available)


def _distribution(values: tuple[Value, ...]) -> BaseDistribution:
    """Optuna compares categories one by one in every trial, so a long list of numbers is declared as its range."""
    if len(values) <= MAX_CHOICES or any(isinstance(value, str) for value in values):
        return CategoricalDistribution(values)
    return FloatDistribution(float(min(values)), float(max(values)))

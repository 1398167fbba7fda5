"""Ask and tell over an enumerated space, on top of an optuna study."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import optuna
from optuna.trial import TrialState

from autotune.errors import InputError, unknown_name
from autotune.tuning.candidates import Candidates
from autotune.tuning.sampler import CandidateSampler, ModelSampler, NearestTPESampler, UniformSampler
from autotune.tuning.surrogate.prior import Prior

_SAMPLERS: dict[str, type[CandidateSampler]] = {
    "model": ModelSampler,
    "tpe": NearestTPESampler,
    "random": UniformSampler,
}
SAMPLERS = tuple(_SAMPLERS)

# Opening a database checks its schema, which takes far longer than making a study, so live studies share one.
_storages: WeakValueDictionary[str, optuna.storages.BaseStorage] = WeakValueDictionary()


class Study:
    """Minimises a cost over `candidates`, whose points are named by their index.

    `hints` are configurations to try first, best first. `priors` are lists of (config, cost) from related problems,
    each list in a unit of its own. With `storage`, an optuna URL, trials are also written there, under `name`, or
    under "name (2)" and so on if that is taken. A storage is never read.
    """

    def __init__(
        self,
        candidates: Candidates,
        *,
        sampler: str = "model",
        seed: int = 0,
        hints: Sequence[Mapping[str, Any]] = (),
        priors: Sequence[Prior] = (),
        storage: str | None = None,
        name: str | None = None,
    ) -> None:
        if sampler not in _SAMPLERS:
            raise unknown_name("sampler", sampler, SAMPLERS)
        self.candidates = candidates
        self._sampler = _SAMPLERS[sampler](candidates, seed=seed, hints=hints, priors=priors)
        self._pending: dict[int, optuna.Trial] = {}
        self._trial_count = 0
        with _quiet():
            self._study = _create_study(self._sampler, storage, name or "search")

    @property
    def name(self) -> str:
        return self._study.study_name

    @property
    def costs(self) -> Mapping[int, float]:
        """The latest cost of each point that was told, in the order of first telling."""
        return self._sampler.costs

    @property
    def best(self) -> int | None:
        """The point with the lowest cost; None until one has succeeded."""
        return min((i for i, cost in self.costs.items() if cost < math.inf), key=self.costs.__getitem__, default=None)

    @property
    def exhausted(self) -> bool:
        """Whether every point has been asked or told."""
        return not self._sampler.untried.any()

    def ask(self, allowed: np.ndarray | None = None) -> int | None:
        """The next point to try within the mask `allowed`, or None if none is left.

        Points that are asked before earlier ones are told keep their distance from them.
        """
        if self.exhausted or (allowed is not None and not (allowed & self._sampler.untried).any()):
            return None
        self._sampler.allowed = allowed
        trial = self._study.ask(self._sampler.distributions)
        self._trial_count += 1
        index = self._sampler.point(self._study, self._study.get_trials(deepcopy=False)[trial.number])
        self._pending[index] = trial
        return index

    def tell(self, index: int, cost: float) -> None:
        """Records the cost of any point, asked or not, in place of an earlier one. inf and NaN are failures."""
        index, cost = int(index), float(cost)
        value, state = (cost, TrialState.COMPLETE) if math.isfinite(cost) else (None, TrialState.FAIL)
        if (trial := self._pending.pop(index, None)) is not None:
            self._study.tell(trial, value, state)
            number = trial.number
        else:
            self._study.add_trial(
                optuna.trial.create_trial(
                    state=state,
                    value=value,
                    params=self.candidates.config(index),
                    distributions=self._sampler.distributions,
                )
            )
            number = self._trial_count
            self._trial_count += 1
        self._sampler.record(number, index, cost)

    def expected_gain(self) -> float:
        """The fraction of the best cost that a few more trials are expected to save: 0 when exhausted."""
        return self._sampler.expected_gain()


def _create_study(sampler: CandidateSampler, url: str | None, name: str) -> optuna.Study:
    storage = None if url is None else open_storage(url)
    names = itertools.chain([name], (f"{name} ({run})" for run in itertools.count(2)))
    while True:
        with suppress(optuna.exceptions.DuplicatedStudyError):
            return optuna.create_study(storage=storage, sampler=sampler, study_name=next(names))


def open_storage(url: str) -> optuna.storages.BaseStorage:
    storage = _storages.get(url)
    if storage is None:
        try:
            storage = _storages[url] = optuna.storages.get_storage(url)
        except Exception as error:  # SQLAlchemy, its drivers and optuna share no base class
            cause = str(error).partition("\n")[0]
            raise InputError(f"cannot open the storage ({cause}); give a URL such as sqlite:///trials.db") from error
    return storage


@contextmanager
def _quiet() -> Iterator[None]:
    """Silences optuna's notice of a new study, and leaves the application's own setting as it was."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)

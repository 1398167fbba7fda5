"""Times an operator's cases beside its peers: each in a process of its own, in alternating rounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autotune.backends.machine import Machine
from autotune.comparison import contestant
from autotune.comparison.rounds import timing
from autotune.runtime.choice import Choice
from autotune.runtime.picker import Picker
from autotune.tuning.measure.worker import Worker, WorkerError, stop_all
from autotune.verification.candidates import named_pick
from autotune.verification.judging import Judgement
from autotune.verification.suite import Case, Suite

TURN_SECONDS = 0.05
CALL_SECONDS = 600
CROWDED = 0.2  # the share of a turn that threads may wait for a core


@dataclass(frozen=True)
class CaseResult:
    """One engine on one case. The figures are those of a `ModelResult`."""

    case: str
    settings: str
    engine: str
    status: str
    ms: float | None = None
    spread: float | None = None
    ratio: float | None = None
    ratio_low: float | None = None
    ratio_high: float | None = None
    error: float | None = None
    kernel: str | None = None
    """autotune's backend and family."""
    origin: str | None = None
    shape: str | None = None
    """The text that `tune --shape` takes."""


class Contest:
    def __init__(self, suite: Suite, picker: Picker, peers: Sequence[str]) -> None:
        self._suite, self._picker, self._builder = suite, picker, picker._builder()
        machine, runtime = self._builder.machine, self._builder.runtime().content
        self._workers = {"autotune": Worker(machine, runtime, 0)}
        self._workers |= {peer: Worker(Machine(machine.cpu), runtime, 0) for peer in peers}
        self.was_crowded = False

    def close(self) -> None:
        stop_all(self._workers.values())

    def _ask(self, engine: str, function: Any, *arguments: Any) -> Any:
        """A text says why it failed."""
        try:
            return self._workers[engine].call(CALL_SECONDS, function, *arguments)
        except WorkerError as error:
            return str(error)

    def compare(self, case: Case, rounds: int) -> list[CaseResult]:
        """autotune's result, then each peer's."""
        if case.settings.get("out") == "in_place":  # each call would start from the last one's result
            case = replace(case, settings=case.settings | {"out": "given"})
        problem = self._suite.problem(case, self._picker)
        choice = self._picker.choose(problem.op, problem.shape_text) if problem else None
        if problem and choice and self._suite.families:
            device = choice._machine.devices[choice.backend]
            if (pick := named_pick(self._suite, problem, device, self._picker, choice._pick)) != choice._pick:
                stored = self._picker._open().knowledge.stored(problem, device)
                origin = next((known.origin for known in stored if known.pick == pick), "default")
                choice = replace(choice, family=pick.family.name, origin=origin, _pick=pick, _last=[])
        entry = self._builder, self._suite, case, choice
        verdicts = {engine: self._ask(engine, contestant.enter, engine, *entry) for engine in self._workers}
        times: dict[str, list[float]] = {engine: [] for engine in verdicts if isinstance(verdicts[engine], Judgement)}
        waits: dict[str, list[float]] = {engine: [] for engine in times}
        for number in range(rounds):
            for engine in list(times)[:: -1 if number % 2 else 1]:
                if isinstance(answer := self._ask(engine, contestant.turn, TURN_SECONDS), str):
                    verdicts[engine] = answer
                    del times[engine]
                else:
                    times[engine].append(answer[0])
                    waits[engine].append(answer[1])
        self.was_crowded |= any(own and np.median(own) > CROWDED for own in waits.values())
        ours, *others = (self._result(case, engine, verdict, times) for engine, verdict in verdicts.items())
        return [_with_choice(ours, choice), *others]

    def _result(
        self, case: Case, engine: str, verdict: Judgement | str, times: Mapping[str, list[float]]
    ) -> CaseResult:
        named = case.name, self._suite.describe(case), engine
        if isinstance(verdict, str):
            return CaseResult(*named, f"failed: {verdict}")
        figures: Any = timing(engine, {name: np.array(own) for name, own in times.items()})
        return CaseResult(*named, "wrong output" if verdict.failure else "ok", **figures, error=verdict.error)


def _with_choice(result: CaseResult, choice: Choice | None) -> CaseResult:
    if choice is None:
        return result
    kernel = f"{choice.backend}/{choice.family}"
    return replace(result, kernel=kernel, origin=choice.origin, shape=choice._problem.shape_text)

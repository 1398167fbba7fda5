"""Records what a fleet's orders take for zoo models on this CPU, for the simulation in fleet.py.

python benchmarks/fleet_recording.py MODEL...   adds them to fleet_timings.json, or replaces them there
"""

import argparse
import json
import os
import random
import shutil
import tempfile
import time
from dataclasses import astuple
from pathlib import Path
from statistics import mean

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.cpu.discovery import find_cpu
from autotune.backends.machine import Machine
from autotune.cache import Record
from autotune.families import default_pick
from autotune.fleet import parts
from autotune.fleet.coordinator import fusion_kinds, likely_problems
from autotune.fleet.order_runner import OrderRunner
from autotune.fleet.orders import BaselineDone, BaselineOrder, LayersOrder, Order, RefineOrder, SearchOrder, SwapsOrder
from autotune.fleet.request import checked_request
from autotune.fleet.shared_cache import SharedCache
from autotune.graph.rewrites import OPTIONAL
from autotune.planning.planner import usual_fusions
from autotune.runtime.builder import Builder
from autotune.runtime.sources import Sources
from autotune.selection.lookup import Knowledge
from autotune.tuning.results import Results
from autotune.tuning.stages.baseline import RETIMED
from autotune.tuning.stages.context import Delegated
from autotune.tuning.task import Share

TIMINGS = Path(__file__).with_name("fleet_timings.json")
BUDGET, WORKERS = 600, 64  # the fleet whose orders are recorded
SAMPLED, SLICE, MOST_SLICES = 2, 2.0, 12  # the problems of a model whose search is recorded, and how
ESTIMATES = ("refine_seconds", "playoff_seconds", "swap_seconds", "start_seconds")


def stand_ins(search: SearchOrder, cpu: CpuDevice) -> list[Record]:
    """Finalists for a problem that was not searched, so that refining has as much to build and to race."""
    problem, family = search.layer.problem, default_pick(search.layer.problem, cpu).family
    points = family.points(problem, cpu)
    likely = family.estimate(problem, cpu, points.columns).argsort(kind="stable")[:50].tolist()
    drawn = random.Random(problem.text).sample(likely, min(RETIMED, len(likely)))
    return [Record(family.name, points.config(index), 1, 0, family.source_digest(cpu)) for index in drawn]


class Recorder:
    """A worker on this CPU, and the cache of its tune. No order finds on disk what an earlier one has compiled."""

    def __init__(self, name: str, folder: Path, worker: OrderRunner) -> None:
        self.request = checked_request([name], budget=BUDGET, cache=str(folder / f"{name}.atc"), shipped=False)
        self.cache, (self.subject,) = SharedCache(self.request.files, True), self.request.subjects
        self.worker, self.machine, self.binaries, self._folder = worker, worker.member.machine, [], folder
        self.kernel_seconds = []
        self.cache.open(self.machine)

    def timed(self, work, seconds: float, searches: list, delegated: Delegated, binaries=(), subject="") -> tuple:
        shutil.rmtree(home := self._folder / "home")
        shutil.copytree(home.with_name("new"), home)
        excerpt = self.cache.for_problems([search.key for search in searches])
        started, order = (
            time.monotonic(),
            Order(work, seconds, self.request.settings, *excerpt, delegated, binaries, subject),
        )
        answer = self.worker.fulfil(order, lambda message: isinstance(message, Results) and self.cache.add(message))
        return round(time.monotonic() - started, 2), answer

    def layers(self, searches: list[SearchOrder], finalists: bool) -> dict:
        """The seconds for each problem: half of them in one order, and the others in orders as short as parts."""

        def take(own: list[SearchOrder]) -> float:
            took, done = self.timed(LayersOrder(own, finalists), BUDGET, own, Delegated(), tuple(self.binaries))
            self.binaries += done.binaries
            self.kernel_seconds.append(done.kernel_seconds)
            return took

        if not finalists:
            take(searches[-1:])  # the worker's own start is counted elsewhere
            self.kernel_seconds.clear()
        together, rest = take(lighter := searches[1::2]), searches[::2]
        count = min(max(round(together / parts.PART_SECONDS), 1), len(rest))
        apart = sum(take(rest[first::count]) for first in range(count))
        return {"alone": round(together / len(lighter), 4), "in_parts": round(apart / len(rest), 4)}

    def baseline(self) -> tuple[dict, BaselineDone]:
        """The defaults, and the race of each kind of fusion by itself. The last one that gains stands for all."""
        subject, asked = self.subject, (self.machine, self.request.settings, Knowledge(self.cache.contents, False))
        likely = [search for search, *_ in likely_problems(subject.model, *asked)]
        defaults, races, chosen, built = (
            self.layers(likely, False) | {"problems": len(likely)},
            {},
            None,
            tuple(self.binaries),
        )
        for kind in fusion_kinds(subject.model, *asked) or [""]:
            delegated = Delegated({search.key for search in likely}, set(OPTIONAL) - {kind})
            took, done = self.timed(BaselineOrder(subject.source, ()), BUDGET, likely, delegated, built)
            races[kind] = [took, gains := done.form.fusions != usual_fusions(self.machine)]
            chosen = done if gains or not chosen else chosen
            self.binaries += done.binaries
        return {"defaults": defaults, "races": races, "kernel_seconds": round(mean(self.kernel_seconds), 3)}, chosen

    def search(self, search: SearchOrder) -> list:
        slices = []
        while len(slices) < MOST_SLICES and (not slices or slices[-1][-1]):
            took, searched = self.timed(search, SLICE, [search], Delegated())
            slices.append([took, searched.trials, *(float(f"{value:.3g}") for value in astuple(searched.state))])
        return slices

    def refining(self, baseline: BaselineDone) -> dict:
        """The finalists, and what follows them: on one worker, and as the longest part of the swaps and the rest."""
        searches = [search for search, *_ in baseline.problems]
        found, built = {"finalists": self.layers(searches, True)}, tuple(self.binaries)
        settled, subject = {search.key for search in searches}, (self.subject.source, (), baseline.form)
        seconds = baseline.refine_seconds - baseline.playoff_seconds
        count = max(parts.swap_count(baseline, WORKERS), 2)
        own, order = parts.swap_seconds(baseline, count), SwapsOrder(*subject, Share(0, count))
        slack = (own + seconds - baseline.swap_seconds) / 2
        took, done = self.timed(order, own + slack, searches, Delegated(settled), built, "kept")
        rest = searches, Delegated(settled, swaps=done.steps), (*built, *done.binaries), "kept"
        last, _ = self.timed(RefineOrder(*subject), 1.5 * (seconds - baseline.swap_seconds), *rest)
        found["shared"] = {"parts": count, "part": took, "last": last}
        found["refine"], _ = self.timed(RefineOrder(*subject), 1.5 * seconds, searches, Delegated(settled), built)
        return found


def record(name: str, folder: Path, worker: OrderRunner) -> dict:
    recorder = Recorder(name, folder, worker)
    found, baseline = recorder.baseline()
    searchable = [search for search, _, state in baseline.problems if state.gain]
    searches = {s.key.problem: recorder.search(s) for s in random.Random(name).sample(searchable, SAMPLED)}
    others = (search for search in searchable if search.key.problem not in searches)
    recorder.cache.add(Results({search.key: stand_ins(search, recorder.machine.cpu) for search in others}))
    return (
        found
        | recorder.refining(baseline)
        | {
            "estimates": {name: round(getattr(baseline, name), 2) for name in ESTIMATES},
            "problems": [
                [s.key.problem, n, float(f"{state.seconds:.3g}"), state.gain] for s, n, state in baseline.problems
            ],
            "searches": searches,
        }
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="+", metavar="MODEL")
    timings = json.loads(TIMINGS.read_text()) if TIMINGS.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["XDG_CACHE_HOME"] = str(home := Path(folder, "home"))
        Builder(Machine(find_cpu()), Sources.of()).runtime()
        shutil.copytree(home, home.with_name("new"))
        for name in parser.parse_args().models:
            worker = OrderRunner("cpu", None, None, print)
            timings[name] = record(name, Path(folder), worker)
            worker.rest(0)
            lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in timings.items())
            TIMINGS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()

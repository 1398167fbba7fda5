"""How a fleet scales: A SIMULATION. No device is measured, and no Dask runs.

python benchmarks/fleet.py                    replays fleet_timings.json on 1 to 64 workers
python benchmarks/fleet.py --record MODEL...  measures these zoo models on this CPU, and adds them to that file

The code of `autotune tune --scheduler` runs as it is, with its dispatcher and a real cache file. Only the cluster is
replaced: each order takes, on a simulated clock, what it took when it was recorded. The coordinator's own time is real,
and is added to that clock. Every fleet searches until nothing is left to gain, so all do the same work, and

    efficiency = seconds on one worker for each kind / (workers for each kind × their seconds)
"""

import argparse
import heapq
import itertools
import json
import math
import pickle
import random
import tempfile
import time
from collections import Counter
from dataclasses import astuple, replace
from pathlib import Path

from tabulate import tabulate

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.machine import Machine
from autotune.cache import Key, Record, Trial
from autotune.families import default_pick
from autotune.fleet.coordinator import Coordinator
from autotune.fleet.members import Member, release
from autotune.fleet.order_runner import OrderRunner
from autotune.fleet.orders import (
    BaselineDone,
    BaselineOrder,
    Order,
    RefineDone,
    RefineOrder,
    SearchDone,
    SearchOrder,
    SearchState,
)
from autotune.fleet.request import checked_request
from autotune.fleet.shared_cache import SharedCache
from autotune.graph.layers import lone_layer
from autotune.graph.sites import Fusions
from autotune.ops.catalogue import parse_problem
from autotune.tuning.report import Progress, Report
from autotune.tuning.results import Results
from autotune.tuning.stages.baseline import RETIMED, Form

TIMINGS = Path(__file__).with_name("fleet_timings.json")
TARGET = 0.8
BUDGET = 600  # seconds, for 64 workers
SAMPLED, SLICE, MOST_SLICES = 2, 2.0, 12  # the problems of a model whose search is recorded, and how
LATENCY = 0.025  # of a message, each way
START_SECONDS = 1.0  # before a worker's first search


def stand_ins(search: SearchOrder, cpu: CpuDevice) -> list[Record]:
    """Finalists for a problem that was not searched, so that refining has as much to build and to race."""
    problem, family = search.layer.problem, default_pick(search.layer.problem, cpu).family
    points = family.points(problem, cpu)
    likely = family.estimate(problem, cpu, points.columns).argsort(kind="stable")[:50].tolist()
    drawn = random.Random(problem.text).sample(likely, min(RETIMED, len(likely)))
    return [Record(family.name, points.config(index), 1, 0, family.source_digest(cpu)) for index in drawn]


def record(name: str, folder: Path) -> dict:
    """A real baseline, the searches of a random few problems, and the refining, as a worker does them."""
    request = checked_request([name], budget=BUDGET, cache=str(folder / f"{name}.atc"), shipped=False)
    order_runner, cache, (subject,) = (
        OrderRunner("cpu", None, None, print),
        SharedCache(request.files, True),
        request.subjects,
    )
    cache.open(order_runner.member.machine)

    def timed(work, seconds, excerpt):
        started, order = time.monotonic(), Order(work, seconds, request.settings, *excerpt)
        answer = order_runner.fulfil(order, lambda message: isinstance(message, Results) and cache.add(message))
        return round(time.monotonic() - started, 2), answer

    first, baseline = timed(BaselineOrder(subject.source, ()), BUDGET, cache.for_model("", (), ()))
    searchable, searches = [search for search, _, state in baseline.problems if state.gain], {}
    for search in random.Random(name).sample(searchable, SAMPLED):
        slices = searches[search.key.problem] = []
        while len(slices) < MOST_SLICES and (not slices or slices[-1][-1]):
            took, searched = timed(search, SLICE, cache.for_search(search.key, ()))
            slices.append([took, searched.trials, *(float(f"{value:.3g}") for value in astuple(searched.state))])
    cpu = order_runner.member.machine.cpu
    cache.add(Results({s.key: stand_ins(s, cpu) for s in searchable if s.key.problem not in searches}))
    excerpt = cache.for_model("", (), [search.key for search, *_ in baseline.problems])
    rivals = RETIMED * baseline.kernel_seconds["cpu"] * len(searchable)
    refine, _ = timed(RefineOrder(subject.source, (), baseline.form), 1.5 * (baseline.refine_seconds + rivals), excerpt)
    order_runner.rest(0)
    return {
        "baseline": first,
        "refine": refine,
        "refine_estimate": round(baseline.refine_seconds, 2),
        "kernel_seconds": round(baseline.kernel_seconds["cpu"], 3),
        "problems": [
            [s.key.problem, n, float(f"{state.seconds:.3g}"), state.gain] for s, n, state in baseline.problems
        ],
        "searches": searches,
    }


class ReplayedCluster:
    """A problem whose search was not recorded replays the one that is nearest in operator and in time."""

    def __init__(self, timings: dict, kinds: int, each: int, reading: float) -> None:
        self._timings, self._skipped, self._members = timings, reading - time.perf_counter(), {}
        for kind, number in itertools.product(range(kinds), range(each)):
            name, cpu = f"{kind}.{number}", CpuDevice(f"kind {kind}", "", "avx2", 32 << 10, 1 << 20, 2)
            self._members[name] = Member(name, Machine(cpu), name, name, release())
        self._searches = {text: slices for model in timings.values() for text, slices in model["searches"].items()}
        self._seconds = {text: seconds for model in timings.values() for text, _, seconds, _ in model["problems"]}
        self._due, self._serials, self._replayed, self._warm = [], itertools.count(), Counter(), set()

    def now(self) -> float:
        return time.perf_counter() + self._skipped

    def members(self) -> dict:
        return self._members

    def send(self, address: str, order: Order) -> None:
        pickle.dumps(order)
        sent, work, cpu = self.now(), order.work, self._members[address].machine.cpu
        messages = self._search(address, order) if isinstance(work, SearchOrder) else self._whole(work, cpu)
        for after, message in messages:
            heapq.heappush(self._due, (sent + after + 2 * LATENCY, next(self._serials), address, pickle.dumps(message)))
        self._skipped -= self.now() - sent  # that was the worker's time

    def receive(self) -> list:
        self._skipped += max(self._due[0][0] - self.now(), 0) if self._due else 0.25
        found = []
        while self._due and self._due[0][0] <= self.now():
            *_, address, message = heapq.heappop(self._due)
            found.append((address, pickle.loads(message)))
        return found

    def _whole(self, work: BaselineOrder | RefineOrder, cpu: CpuDevice) -> list:
        model = self._timings[name := work.source[0]]
        done = {"trials": len(model["problems"]), "failed": 0, "phases": {}}
        if isinstance(work, RefineOrder):
            return [(model["refine"], RefineDone(Report(name, "", {}, 0, {}, 0, []), **done))]
        problems = [
            (
                SearchOrder(Key(cpu.key, cpu.core_set, text), "cpu", lone_layer(parse_problem(text)), 0),
                n,
                SearchState(t, 1, gain),
            )
            for text, n, t, gain in model["problems"]
        ]
        costs = ({"cpu": model["kernel_seconds"]}, model["refine_estimate"])
        return [(model["baseline"], BaselineDone(Form(Fusions(), cpu.core_set), problems, *costs, **done))]

    def _search(self, address: str, order: Order) -> list:
        key = order.work.key

        def distance(text: str) -> tuple:
            gap = abs(math.log(self._seconds[text] / self._seconds[key.problem]))
            return text != key.problem, text.split()[0] != key.problem.split()[0], gap

        slices, messages, total = self._searches[min(self._searches, key=distance)], [], 0
        spent = 0 if address in self._warm else START_SECONDS
        self._warm.add(address)
        for took, trials, _, speed_up, gain in slices[self._replayed[key] :]:
            if messages and spent + took / 2 > order.seconds:
                break
            self._replayed[key] += 1
            spent, total, configs = spent + took, total + trials, ({"n": next(self._serials)} for _ in range(trials))
            made = [(key, Trial("replayed", config, 1.0, "", "")) for config in configs]
            messages.append((spent, Results({key: [Record("replayed", {}, 1, 0, "")]}, made)))
            state = SearchState(
                self._seconds[key.problem] / speed_up, speed_up, gain * (self._replayed[key] < len(slices))
            )
        return [*messages, (spent, SearchDone(state, trials=total, failed=0, phases={}))]


def simulate(timings: dict, kinds: int, sizes: list[int]) -> list[list]:
    started = time.perf_counter()
    request, rows = checked_request(list(timings), budget=BUDGET), []
    reading = time.perf_counter() - started
    for each in sizes:
        with tempfile.TemporaryDirectory() as folder:
            files, progress = replace(request.files, cache=Path(folder, "fleet.atc")), Progress()
            own, progress.started = (
                replace(request, settings=replace(request.settings, budget=BUDGET * 64 / each), files=files),
                1e-9,
            )
            outcome = Coordinator(own, ReplayedCluster(timings, kinds, each, reading), progress).run()
        outcome.check()
        alone = rows[0][2] if rows else outcome.seconds
        rows.append([kinds * each, outcome.trials, outcome.seconds, alone / each / outcome.seconds])
    return rows


def main() -> None:
    timings = json.loads(TIMINGS.read_text()) if TIMINGS.exists() else {}
    fleets = {
        "four-kinds": (timings, 4, [1, 16]),
        "one-kind": (timings, 1, [1, 16, 32, 64]),
        "search-alone": ({name: {**model, "baseline": 0, "refine": 0} for name, model in timings.items()}, 1, [1, 64]),
        "one-model": (dict(list(timings.items())[:1]), 1, [1, 4, 16, 64]),
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=fleets)
    parser.add_argument("--record", nargs="+", default=[], metavar="MODEL")
    arguments = parser.parse_args()
    for model in arguments.record:
        with tempfile.TemporaryDirectory() as folder:
            timings[model] = record(model, Path(folder))
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in timings.items())
        TIMINGS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    if not arguments.record:
        rows = [[name, *row] for name in fleets if arguments.only in (None, name) for row in simulate(*fleets[name])]
        print(f"A simulation, on replayed timings. The target is an efficiency of {TARGET:.0%} at 64 workers.\n")
        print(
            tabulate(rows, ["Fleet", "Workers", "Trials", "Seconds", "Efficiency"], floatfmt=[""] * 3 + [".0f", ".0%"])
        )


if __name__ == "__main__":
    main()

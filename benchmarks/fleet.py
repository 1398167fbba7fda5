"""How a fleet scales: A SIMULATION. No device is measured, and no Dask runs.

python benchmarks/fleet.py                    replays fleet_timings.json on 1 to 64 workers
python benchmarks/fleet.py --record MODEL...  measures these zoo models on this CPU, and adds them to that file
python benchmarks/fleet.py --record-parts MODEL...  adds what their baseline and refining take, alone and in parts

The code of `autotune tune --scheduler` runs as it is, with its dispatcher and a real cache file. Only the cluster is
replaced: each order takes, on a simulated clock, what it took when it was recorded. The coordinator's processor time is
real, and is added to that clock. Every fleet searches until nothing is left to gain, so all do the same trials, and

    efficiency = seconds on one worker for each kind / (workers for each kind × their seconds)
"""

import argparse
import heapq
import itertools
import json
import math
import os
import pickle
import random
import shutil
import tempfile
import time
from collections import Counter
from dataclasses import astuple, replace
from pathlib import Path

from tabulate import tabulate

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.cpu.discovery import find_cpu
from autotune.backends.machine import Machine
from autotune.cache import Contents, Key, Record, Trial
from autotune.families import default_pick
from autotune.fleet.coordinator import Coordinator, fusion_kinds, likely_problems
from autotune.fleet.members import Member, release
from autotune.fleet.order_runner import OrderRunner
from autotune.fleet.orders import (
    BaselineDone,
    BaselineOrder,
    LayersDone,
    LayersOrder,
    Order,
    RefineDone,
    RefineOrder,
    SearchDone,
    SearchOrder,
    SearchState,
)
from autotune.fleet.parts import PART_SECONDS
from autotune.fleet.request import checked_request
from autotune.fleet.shared_cache import SharedCache
from autotune.graph.layers import lone_layer
from autotune.graph.rewrites import OPTIONAL
from autotune.ops.catalogue import parse_problem
from autotune.planning.planner import usual_fusions
from autotune.runtime.builder import Builder
from autotune.runtime.sources import Sources
from autotune.selection.lookup import Knowledge
from autotune.tuning.report import Progress, Report
from autotune.tuning.results import Results
from autotune.tuning.stages.baseline import RETIMED
from autotune.tuning.stages.context import Delegated
from autotune.tuning.stages.forms import Form

TIMINGS = Path(__file__).with_name("fleet_timings.json")
TARGET = 0.8
BUDGET = 600  # seconds, for 64 workers
PARTS_BUDGET = 60  # only the time for whole plans follows from it, which parts do not change
SAMPLED, SLICE, MOST_SLICES = 2, 2.0, 12  # the problems of a model whose search is recorded, and how
LATENCY = 0.025  # of a message, each way
START_SECONDS = 1.0  # before a worker's first search
FLEETS = {  # how many of the models, the kinds of device, and the workers of each kind
    "four-kinds": (None, 4, [1, 16]),
    "one-kind": (None, 1, [1, 4, 16, 32, 64]),
    "one-model": (1, 1, [1, 4, 16, 64]),
}


def stand_ins(search: SearchOrder, cpu: CpuDevice) -> list[Record]:
    """Finalists for a problem that was not searched, so that refining has as much to build and to race."""
    problem, family = search.layer.problem, default_pick(search.layer.problem, cpu).family
    points = family.points(problem, cpu)
    likely = family.estimate(problem, cpu, points.columns).argsort(kind="stable")[:50].tolist()
    drawn = random.Random(problem.text).sample(likely, min(RETIMED, len(likely)))
    return [Record(family.name, points.config(index), 1, 0, family.source_digest(cpu)) for index in drawn]


class Recorder:
    """A worker on this CPU that has compiled only the runtime, and the cache of its tune."""

    def __init__(self, name: str, folder: Path) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=folder))
        self.request = checked_request([name], budget=BUDGET, cache=str(self._folder / "cache.atc"), shipped=False)
        self.cache, (self.subject,), self.worker = SharedCache(self.request.files, True), self.request.subjects, None
        self.change_worker()
        self.cache.open(self.worker.member.machine)

    def change_worker(self) -> None:
        if self.worker:
            self.worker.rest(0)
        os.environ["XDG_CACHE_HOME"] = str(home := self._folder.with_name("home"))
        if not (new := home.with_name("new")).exists():
            Builder(Machine(find_cpu()), Sources.of()).runtime()
            shutil.copytree(home, new)
        shutil.rmtree(home)
        shutil.copytree(new, home)
        self.worker = OrderRunner("cpu", None, None, print)

    def timed(self, work, seconds: float, excerpt: tuple, *done) -> tuple:
        started, order = time.monotonic(), Order(work, seconds, self.request.settings, *excerpt, *done)
        answer = self.worker.fulfil(order, lambda message: isinstance(message, Results) and self.cache.add(message))
        return round(time.monotonic() - started, 2), answer

    def add_finalists(self, searches: list[SearchOrder]) -> None:
        self.cache.add(Results({search.key: stand_ins(search, self.worker.member.machine.cpu) for search in searches}))

    def in_parts(self, searches: list[SearchOrder], seconds: float, finalists: bool, given: list) -> tuple:
        """With what they have compiled."""
        count, total, binaries = max(int(seconds / PART_SECONDS), 1), 0, []
        for own in (searches[first::count] for first in range(count)):
            excerpt = self.cache.for_problems([search.key for search in own])
            took, done = self.timed(LayersOrder(own, finalists), BUDGET, excerpt, Delegated(), given)
            total, binaries = total + took, [*binaries, *done.binaries]
        return round(total, 2), binaries


def record(name: str, folder: Path) -> dict:
    """A real baseline, the searches of a random few problems, and the refining, as a worker does them."""
    recorder = Recorder(name, folder)
    timed, cache, subject = recorder.timed, recorder.cache, recorder.subject
    first, baseline = timed(BaselineOrder(subject.source, ()), BUDGET, cache.for_model("", (), ()))
    searchable, searches = [search for search, _, state in baseline.problems if state.gain], {}
    for search in random.Random(name).sample(searchable, SAMPLED):
        slices = searches[search.key.problem] = []
        while len(slices) < MOST_SLICES and (not slices or slices[-1][-1]):
            took, searched = timed(search, SLICE, cache.for_search(search.key, ()))
            slices.append([took, searched.trials, *(float(f"{value:.3g}") for value in astuple(searched.state))])
    recorder.add_finalists([search for search in searchable if search.key.problem not in searches])
    excerpt = cache.for_model("", (), [search.key for search, *_ in baseline.problems])
    rivals = RETIMED * baseline.kernel_seconds["cpu"] * len(searchable)
    refine, _ = timed(RefineOrder(subject.source, (), baseline.form), 1.5 * (baseline.refine_seconds + rivals), excerpt)
    recorder.worker.rest(0)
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


def record_parts(name: str, folder: Path) -> dict:
    """A baseline and a refining on one worker, and then again in parts. Whole plans get the same time in both."""
    alone, shared = Recorder(name, folder), Recorder(name, folder)
    source, found = alone.subject.source, {}
    found["baseline_alone"], baseline = alone.timed(
        BaselineOrder(source, ()), PARTS_BUDGET, alone.cache.for_problems(())
    )
    searches, each = [search for search, *_ in baseline.problems], baseline.kernel_seconds["cpu"]
    searchable, keys = [search for search, _, state in baseline.problems if state.gain], [s.key for s in searches]
    rivals, refining = RETIMED * each * len(searchable), RefineOrder(source, (), baseline.form)
    alone.add_finalists(searchable)
    found["refine_alone"], _ = alone.timed(refining, baseline.refine_seconds + rivals, alone.cache.for_problems(keys))
    alone.worker.rest(0)

    shared.change_worker()
    machine, cache, settings = shared.worker.member.machine, shared.cache, shared.request.settings
    knowledge = Knowledge(cache.contents, shipped=False)
    likely = [search for search, *_ in likely_problems(shared.subject.model, machine, settings, knowledge)]
    found["defaults"], binaries = shared.in_parts(likely, each * len(likely), False, [])
    shared.change_worker()
    timed = [search.key for search in likely]
    delegated = Delegated(timed, OPTIONAL, baseline.form.fusions)
    order = BaselineOrder(source, ()), PARTS_BUDGET, cache.for_problems(timed)
    found["baseline"], _ = shared.timed(*order, delegated, binaries)
    shared.add_finalists(searchable)
    found["finalists"], built = shared.in_parts(searches, rivals + baseline.playoff_seconds, True, binaries)
    seconds = baseline.refine_seconds - baseline.playoff_seconds
    found["refine"], _ = shared.timed(refining, seconds, cache.for_problems(keys), Delegated(keys), binaries + built)
    shared.worker.rest(0)
    return found | {"problems": len(searches), "kernel_seconds": round(each, 3)}


def parts_of(model: dict, timings: dict) -> dict:
    """What the orders take for a model that is shared, from the recording of parts that is nearest in its count of
    problems. Their seconds scale by their count and cost, and those of starting by the rest of the baseline."""
    count, recorded = len(model["problems"]), (other["parts"] for other in timings.values() if "parts" in other)
    near = min(recorded, key=lambda other: abs(math.log(other["problems"] / count)))
    layers = count * model["kernel_seconds"] / (near["problems"] * near["kernel_seconds"])
    defaults = min(layers * near["defaults"], 0.8 * model["baseline"])
    rest = (model["baseline"] - defaults) / (near["baseline_alone"] - near["defaults"])
    return {
        "defaults": defaults,
        "baseline": rest * near["baseline"],
        "finalists": layers * near["finalists"],
        "refine": max(model["refine"] - layers * (near["refine_alone"] - near["refine"]), 0.2 * model["refine"]),
    }


def made_up_cpu(kind: int) -> CpuDevice:
    return CpuDevice(f"kind {kind}", "", "avx2", 32 << 10, 1 << 20, 2)


class ReplayedCluster:
    """A problem whose search was not recorded replays the one that is nearest in operator and in time."""

    def __init__(self, timings: dict, kinds: int, each: int, reading: float) -> None:
        self._timings, self._skipped, self._members = timings, reading - time.process_time(), {}
        for kind, number in itertools.product(range(kinds), range(each)):
            name = f"{kind}.{number}"
            self._members[name] = Member(name, Machine(made_up_cpu(kind)), name, name, release())
        self._searches = {text: slices for model in timings.values() for text, slices in model["searches"].items()}
        self._seconds = {text: seconds for model in timings.values() for text, _, seconds, _ in model["problems"]}
        self._gains = {text: gain for model in timings.values() for text, _, _, gain in model["problems"]}
        self._models = {text: model for model in timings.values() for text, *_ in model["problems"]}
        self._due, self._serials, self._replayed, self._warm = [], itertools.count(), Counter(), set()

    def now(self) -> float:
        return time.process_time() + self._skipped

    def members(self) -> dict:
        return self._members

    def send(self, address: str, order: Order) -> None:
        pickle.dumps(order)
        sent, work, cpu = self.now(), order.work, self._members[address].machine.cpu
        if isinstance(work, SearchOrder):
            messages = self._search(address, order)
        else:
            messages = self._layers(address, work) if isinstance(work, LayersOrder) else self._whole(order, cpu)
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

    def _start(self, address: str) -> float:
        is_cold = address not in self._warm
        self._warm.add(address)
        return START_SECONDS * is_cold

    def _model_of(self, text: str) -> dict:
        """One that the recording lacks was guessed from the usual form, which lost."""
        return self._models.get(text) or max(self._timings.values(), key=lambda model: model["kernel_seconds"])

    def _layers(self, address: str, work: LayersOrder) -> list:
        seconds, states = self._start(address), {}
        for key in (search.key for search in work.problems):
            model = self._model_of(key.problem)
            seconds += model["shared"]["finalists" if work.finalists else "defaults"] / len(model["problems"])
            states[key] = SearchState(self._seconds.get(key.problem, 0), 1, self._gains.get(key.problem, 0))
        done = LayersDone(states, model["kernel_seconds"], (), trials=len(states), failed=0, phases={})
        return [(seconds, done)]

    def _whole(self, order: Order, cpu: CpuDevice) -> list:
        work, delegated = order.work, order.delegated
        model = self._timings[name := work.source[0]]
        shared, timed = model["shared"], {key.problem for key in delegated.timed}
        left = sum(text not in timed for text, *_ in model["problems"])
        done, undone = {"trials": left, "failed": 0, "phases": {}}, left / len(model["problems"])
        if isinstance(work, RefineOrder):
            seconds = shared["refine"] + undone * (model["refine"] - shared["refine"])
            return [(seconds, RefineDone(Report(name, "", {}, 0, {}, 0, []), **done))]
        racing = model["baseline"] - shared["defaults"] - shared["baseline"]
        rest = shared["baseline"] + racing / (model["fusion_kinds"] if delegated.raced else 1)
        problems = [
            (
                SearchOrder(Key(cpu.key, cpu.core_set, text), "cpu", lone_layer(parse_problem(text)), 0),
                n,
                SearchState(t, 1, gain),
            )
            for text, n, t, gain in model["problems"]
        ]
        costs = ({"cpu": model["kernel_seconds"]}, model["refine_estimate"])
        answer = BaselineDone(Form(usual_fusions(Machine(cpu)), cpu.core_set), problems, *costs, **done)
        return [(rest + undone * shared["defaults"], answer)]

    def _search(self, address: str, order: Order) -> list:
        key = order.work.key

        def distance(text: str) -> tuple:
            gap = abs(math.log(self._seconds[text] / self._seconds[key.problem]))
            return text != key.problem, text.split()[0] != key.problem.split()[0], gap

        slices, messages, total = self._searches[min(self._searches, key=distance)], [], 0
        spent = self._start(address)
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
    started = time.process_time()
    request, rows = checked_request(list(timings), budget=BUDGET), []
    reading, machine = time.process_time() - started, Machine(made_up_cpu(0))
    for subject in request.subjects:
        kinds_raced = fusion_kinds(subject, machine, request.settings, Knowledge(Contents(), shipped=False))
        timings[subject.name]["fusion_kinds"] = len(kinds_raced)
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
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=FLEETS)
    parser.add_argument("--record", nargs="+", default=[], metavar="MODEL")
    parser.add_argument("--record-parts", nargs="+", default=[], metavar="MODEL")
    arguments, timings = parser.parse_args(), json.loads(TIMINGS.read_text()) if TIMINGS.exists() else {}
    with tempfile.TemporaryDirectory() as folder:
        for name in dict.fromkeys(arguments.record + arguments.record_parts):
            if name in arguments.record or name not in timings:
                timings[name] = timings.get(name, {}) | record(name, Path(folder))
            if name in arguments.record_parts:
                timings[name]["parts"] = record_parts(name, Path(folder))
            lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in timings.items())
            TIMINGS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    if arguments.record or arguments.record_parts:
        return
    models, rows = [(name, model | {"shared": parts_of(model, timings)}) for name, model in timings.items()], []
    for name, (count, kinds, sizes) in FLEETS.items():
        if arguments.only in (None, name):
            rows += [[name, *row] for row in simulate(dict(models[:count]), kinds, sizes)]
    print(f"A simulation, on replayed timings. The target is an efficiency of {TARGET:.0%} at 64 workers.\n")
    print(tabulate(rows, ["Fleet", "Workers", "Trials", "Seconds", "Efficiency"], floatfmt=[""] * 3 + [".0f", ".0%"]))


if __name__ == "__main__":
    main()

"""How a fleet scales: A SIMULATION. No device is measured, and no Dask runs.

python benchmarks/fleet.py   replays fleet_timings.json, which fleet_recording.py has made, on 1 to 64 workers

The code of `autotune tune --scheduler` runs as it is, with its dispatcher and a real cache file. Only the cluster is
replaced: each order takes, on a simulated clock, what it took when it was recorded. The coordinator's processor time is
real, and is added to that clock. Every fleet searches until nothing is left to gain, and

    efficiency = seconds on one worker for each kind / (workers for each kind × their seconds)
"""

import argparse
import heapq
import itertools
import json
import math
import pickle
import tempfile
import time
from collections import defaultdict
from functools import cache, reduce
from pathlib import Path

from fleet_recording import BUDGET, TIMINGS, WORKERS
from tabulate import tabulate

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.machine import Machine
from autotune.cache import Key, Record, StoredLayer, StoredPlan, Trial
from autotune.families import default_pick
from autotune.fleet.coordinator import Coordinator
from autotune.fleet.members import Member, release
from autotune.fleet.orders import (
    BaselineDone,
    BaselineOrder,
    LayersDone,
    LayersOrder,
    Order,
    RefineDone,
    SearchDone,
    SearchOrder,
    SearchState,
    SwapsDone,
    SwapsOrder,
)
from autotune.fleet.request import checked_request
from autotune.graph.layers import lone_layer
from autotune.graph.sites import Fusions
from autotune.ops.catalogue import parse_problem
from autotune.planning.planner import usual_fusions
from autotune.selection.plan_keys import plan_key
from autotune.tuning.api import read_subject
from autotune.tuning.report import Progress, Report
from autotune.tuning.results import Results
from autotune.tuning.stages.forms import Form

TARGET = 0.8
LATENCY = 0.025  # of a message, each way
START_SECONDS = 1.0  # before a worker's first search
FLEETS = {  # how many of the models, the kinds of device, and the workers of each kind
    "one-kind": (None, 1, [64, 32, 16, 4, 1]),  # the largest first, before this process has remembered anything
    "four-kinds": (None, 4, [16, 1]),
    "one-model": (1, 1, [64, 16, 4, 1]),
}
NO_TRIALS = {"trials": 0, "failed": 0, "phases": {}}


def made_up_cpu(kind: int) -> CpuDevice:
    return CpuDevice(f"kind {kind}", "", "avx2", 32 << 10, 1 << 20, 2)


@cache
def default_record(text: str) -> Record:
    pick = default_pick(parse_problem(text), cpu := made_up_cpu(0))
    return Record(pick.family.name, pick.config, 1, 0, pick.family.source_digest(cpu))


@cache
def default_plan(name: str, fusions: Fusions) -> tuple[str, StoredPlan]:
    """With the model's digest. It stands for a tuned one, so that the coordinator has as much to read and write."""
    model = read_subject(name, None, None)[1]
    network = model.network(fusions)
    records = (default_record(layer.problem.text) for layer in network.layers)
    sites = zip(records, network.kernel_sites, strict=True)
    layers = tuple(StoredLayer(f"cpu/{one.family}", one.config, one.source, site) for one, site in sites)
    chosen = {site.id: choice for site, choice in network.fusions.items()}
    return model.digest, StoredPlan(layers, fusions.declined, made_up_cpu(0).core_set, 0, fusions=chosen)


class ReplayedCluster:
    """A problem whose search was not recorded replays the one that is nearest in operator and in time."""

    def __init__(self, timings: dict, kinds: int, each: int) -> None:
        self._timings, self._skipped, self._members = timings, -time.process_time(), {}
        for kind, number in itertools.product(range(kinds), range(each)):
            name = f"{kind}.{number}"
            self._members[name] = Member(name, Machine(made_up_cpu(kind)), name, name, release())
        self._searches = {text: slices for model in timings.values() for text, slices in model["searches"].items()}
        self._seconds = {text: seconds for model in timings.values() for text, _, seconds, _ in model["problems"]}
        self._gains = {text: gain for model in timings.values() for text, _, _, gain in model["problems"]}
        self._models = {text: model for model in timings.values() for text, *_ in model["problems"]}
        self._due, self._serials, self._warm, self._subjects = [], itertools.count(), set(), {}
        self._replayed = defaultdict(list)
        """For each problem, when each slice so far has ended or will."""

    def now(self) -> float:
        return time.process_time() + self._skipped

    def members(self) -> dict:
        return self._members

    def send(self, address: str, order: Order) -> None:
        pickle.dumps(order)
        sent, work, machine = self.now(), order.work, self._members[address].machine
        if isinstance(work, SearchOrder):
            messages = self._search(address, order, sent)
        elif isinstance(work, LayersOrder):
            messages = self._layers(address, work)
        elif isinstance(work, BaselineOrder):
            messages = self._baseline(order, machine)
        else:
            messages = self._refining(order, machine, has_read=self._subjects.get(address) == order.subject)
        self._subjects[address] = order.subject
        for after, message in messages:
            heapq.heappush(self._due, (sent + after + 2 * LATENCY, next(self._serials), address, pickle.dumps(message)))
        self._skipped -= self.now() - sent  # that was the worker's time

    def receive(self, *, waits: bool = True) -> list:
        if waits:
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
            seconds += model["finalists" if work.finalists else "defaults"]["in_parts"]
            states[key] = SearchState(self._seconds.get(key.problem, 0), 1, self._gains.get(key.problem, 0))
        records = {key: [default_record(key.problem)] for key in states}
        return [(seconds, Results(records)), (seconds, LayersDone(states, model["kernel_seconds"], **NO_TRIALS))]

    def _baseline(self, order: Order, machine: Machine) -> list:
        """Each kind of fusion was recorded as an order by itself. Together they start only once."""
        model, delegated, cpu = self._timings[order.work.source[0]], order.delegated, machine.cpu
        races = {kind: race for kind, race in model["races"].items() if kind not in delegated.raced}
        start = model["estimates"]["start_seconds"]
        seconds = start + sum(took - start for took, _ in races.values())
        seconds += max(model["defaults"]["problems"] - len(delegated.timed), 0) * model["defaults"]["alone"]
        gaining = (kind for kind, (_, gains) in races.items() if gains)
        form = Form(reduce(Fusions.flipped, gaining, delegated.fusions or usual_fusions(machine)), cpu.core_set)
        problems = [
            (
                SearchOrder(Key(cpu.key, cpu.core_set, text), "cpu", lone_layer(parse_problem(text)), 0),
                n,
                SearchState(t, 1, gain),
            )
            for text, n, t, gain in model["problems"]
        ]
        costs = {"cpu": model["kernel_seconds"]}
        return [(seconds, BaselineDone(form, problems, costs, **model["estimates"], **NO_TRIALS))]

    def _refining(self, order: Order, machine: Machine, *, has_read: bool) -> list:
        """Every part of the swaps takes what the longest did, and more in proportion where there are fewer."""
        work, model = order.work, self._timings[name := order.work.source[0]]
        if isinstance(work, SwapsOrder):
            shared, start = model["shared"], min(model["estimates"]["start_seconds"], model["shared"]["part"])
            seconds = start + (shared["part"] - start) * max(shared["parts"] / work.share.among, 1)
            return [(seconds, SwapsDone([], **NO_TRIALS))]
        seconds = model["refine"]
        if order.delegated.swaps is not None:
            seconds = model["shared"]["last"] + (0 if has_read else model["estimates"]["start_seconds"])
        seconds += (len(model["problems"]) - len(order.delegated.timed)) * model["finalists"]["alone"]
        digest, plan = default_plan(name, work.form.fusions)
        stored = Results(tables={"plans": {plan_key(digest, machine, "cpu"): plan}})
        return [(seconds, stored), (seconds, RefineDone(Report(name, "", {}, 0, {}, 0, []), **NO_TRIALS))]

    def _search(self, address: str, order: Order, now: float) -> list:
        """An order goes on from the slices that had ended when it was sent, so a share knows nothing of what the others
        do meanwhile, and runs past the end. One that starts past the end replays the last slice."""
        key, others = order.work.key, order.work.share.among - 1

        def distance(text: str) -> tuple:
            gap = abs(math.log(self._seconds[text] / self._seconds[key.problem]))
            return text != key.problem, text.split()[0] != key.problem.split()[0], gap

        slices, messages, total = self._searches[min(self._searches, key=distance)], [], 0
        spent = self._start(address) + others * self._model_of(key.problem)["kernel_seconds"]
        first = min(sum(ended <= now for ended in self._replayed[key]), len(slices) - 1)
        for number, (took, trials, _, speed_up, gain) in enumerate(slices[first:], first + 1):
            if messages and spent + took / 2 > order.seconds:
                break
            spent, total, configs = spent + took, total + trials, ({"n": next(self._serials)} for _ in range(trials))
            self._replayed[key].append(now + spent)
            made = [(key, Trial("replayed", config, 1.0, "", "")) for config in configs]
            messages.append((spent, Results({key: [default_record(key.problem)]}, made)))
            state = SearchState(self._seconds[key.problem] / speed_up, speed_up, gain * (number < len(slices)))
        return [*messages, (spent, SearchDone(state, **NO_TRIALS | {"trials": total}))]


def simulate(timings: dict, kinds: int, each: int) -> tuple[int, float]:
    """The search's trials, and the seconds from before the models are read."""
    with tempfile.TemporaryDirectory() as folder:
        cluster, progress = ReplayedCluster(timings, kinds, each), Progress()
        progress.started = 1e-9
        request = checked_request(list(timings), budget=BUDGET * WORKERS / each, cache=str(Path(folder, "fleet.atc")))
        outcome = Coordinator(request, cluster, progress).run()
        outcome.check()
        return outcome.trials, cluster.now()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=FLEETS)
    only, models, rows = parser.parse_args().only, list(json.loads(TIMINGS.read_text()).items()), []
    for name, (count, kinds, sizes) in FLEETS.items():
        if only in (None, name):
            found = {each: simulate(dict(models[:count]), kinds, each) for each in sizes}
            rows += [[name, kinds * each, *found[each], found[1][1] / each / found[each][1]] for each in sorted(found)]
    print(f"A simulation, on replayed timings. The target is an efficiency of {TARGET:.0%} at 64 workers.\n")
    print(tabulate(rows, ["Fleet", "Workers", "Trials", "Seconds", "Efficiency"], floatfmt=[""] * 3 + [".0f", ".0%"]))


if __name__ == "__main__":
    main()

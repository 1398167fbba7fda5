"""The tuner's timing and placement on the tests' mock driver, which adds 600 µs to each wait. It is not a GPU.

python benchmarks/mock_gpu.py wait
python benchmarks/mock_gpu.py placement [--speed 100 30 20 6] [--budget 10s]

`wait` prints what is recorded for a small layer, beside its true time. `placement` tunes a network of a few layers with
the device so many times as fast as PoCL, and then times the tuned plan beside every possible placement.
"""

import argparse
import itertools
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

import autotune
from autotune.backends.machine import find_machine
from autotune.cache import Store
from autotune.graph import Graph
from autotune.native.steps import Steps, time_interleaved
from autotune.planning import placement
from autotune.planning.binding import BoundPlan
from autotune.planning.model import Model
from autotune.planning.plan import Planned
from autotune.planning.planner import cost_tables, decide
from autotune.runtime.builder import Builder
from autotune.selection.lookup import Knowledge
from autotune.tuning.race import paired_ratio

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from mock_driver import MockDriver
from networks import Net

WAIT_US, LAYER_US, FINALISTS = 600, 13, 4
SMALL_LAYER = "conv2d 1x32x8x8 out_channels=64 kernel=1"
RECORD = f"from mock_driver import recorded_seconds; print(1e6 * recorded_seconds(problem={SMALL_LAYER!r}))"


def waits(mock: MockDriver) -> None:
    os.environ["POCL_MAX_PTHREAD_COUNT"] = "1"  # as beside a GPU, the thread that queues has a core to itself

    def recorded(**settings: object) -> float:
        return float(mock.python("-c", RECORD, **settings).stdout)

    manners = {"after the work": {}, "during the work": {"wait_overlaps": 1}}
    for device, made_up in ((f"made up, {LAYER_US} µs", {"launch_us": LAYER_US}), ("PoCL's", {})):
        true = made_up.get("launch_us") or float(np.median([recorded() for _ in range(3)]))
        idling = {"after the work, and a clock that idles at a third": {"ramp_ms": 100}} if made_up else {}
        for name, manner in (manners | idling).items():
            found = recorded(wait_us=WAIT_US, **made_up, **manner)
            print(f"time {device}; delay {name}: {found:.1f} µs of {true:.1f}, {found / true - 1:+.0%}")


def network() -> Graph:
    """Heavy and light layers, with a branch."""
    net = Net("mixed")
    x = net.conv(net.input("x", (1, 32, 64, 64)), 96, 7)
    y = net.conv(net.depthwise(x), 96, 5)
    z = net.add("softmax", x, axis=1)
    return net.done(net.conv(net.add("mul", y, z), 8))


def bound(planned: Planned, cache: Path) -> Steps:
    plan = planned.plan()
    own = BoundPlan(Builder(planned.machine, cache).engine(plan.kernels), plan, planned.network.constants)
    for base, tensor in enumerate((*own.program.inputs.values(), *own.program.outputs.values())):
        own.steps.bind(base, np.ones(tensor.shape, np.float32))
    return own.steps


def place(cache: Path, budget: str) -> None:
    """In a process on the mock."""
    autotune.tune(graph := network(), device="opencl", budget=budget, cache=cache, shipped=False)
    machine, knowledge = find_machine("opencl"), Knowledge(Store(cache).read(), shipped=False)
    tuned = decide(Model(graph), machine, "auto", knowledge)
    known = [[knowledge.best(a.problem, device) for a in tuned.network.layers] for device in machine.devices.values()]
    host, device = ([one.time_ms or 0 for one in side] for side in known)
    (link,) = (knowledge.contents.links[key] for key in knowledge.contents.links)
    solved = tuple(placement.solve(cost_tables(tuned.network, host, device, link)))
    plans = {
        sides: bound(tuned.deciding(picks=tuple(known[there][at].pick for at, there in enumerate(sides))), cache)
        for sides in itertools.product((False, True), repeat=len(host))
    }
    first = np.min(time_interleaved(list(plans.values()), [1] * len(plans), 2), axis=0)
    finalists = [list(plans)[index] for index in np.argsort(first)[:FINALISTS]]
    field = [bound(tuned, cache), plans[solved], *(plans[sides] for sides in finalists)]
    samples = time_interleaved(field, [1] * len(field), 21)
    best = 2 + int(np.argmin(np.median(samples[:, 2:], axis=0)))
    stored = tuple(pick.backend != "cpu" for pick in tuned.decisions.picks)
    print(f"  all on the CPU (C): {1e3 * first[0]:.1f} ms; all on the device (G): {1e3 * first[-1]:.1f} ms")
    print(f"  best of {len(plans)}: {letters(finalists[best - 2])}, {1e3 * np.median(samples[:, best]):.2f} ms")
    for index, (name, sides) in enumerate((("tuned plan", stored), ("minimum cut", solved))):
        print(f"  {name}: {letters(sides)}, {paired_ratio(samples[:, index], samples[:, best]).median - 1:+.1%}")


def letters(sides: tuple[bool, ...]) -> str:
    return "".join("CG"[there] for there in sides)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=("wait", "placement", "one-placement"))
    parser.add_argument("--speed", type=float, nargs="+", default=[100, 30, 20, 6])
    parser.add_argument("--budget", default="10s")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.part == "one-placement":
            place(Path(folder, "cache.atc"), arguments.budget)
        elif arguments.part == "wait":
            waits(MockDriver(Path(folder)))
        else:
            mock, own = MockDriver(Path(folder)), (__file__, "one-placement", "--budget", arguments.budget)
            for speed in arguments.speed:
                print(
                    f"the device at {speed:g}× PoCL:\n{mock.python(*own, wait_us=WAIT_US, speed=speed).stdout}", end=""
                )


if __name__ == "__main__":
    main()

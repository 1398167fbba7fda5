"""Where a model's time goes on the CPU: each problem's time inside the model, beside the multiply-add peak.

python benchmarks/layers.py resnet18 [--cache FILE] [--threads N] [--top N]
"""

import argparse

import numpy as np

from autotune.backends.machine import find_machine
from autotune.cache import Store
from autotune.models import read_model
from autotune.paths import cache_path
from autotune.planning.binding import BoundPlan
from autotune.planning.model import Model
from autotune.planning.plan import make_plan
from autotune.planning.planner import decide
from autotune.reports.tables import settings, table
from autotune.runtime.builder import Builder
from autotune.selection.lookup import Knowledge
from autotune.tuning.measure import probes
from autotune.tuning.measure.target import LocalTarget


def profile(name: str, cache: str | None, threads: int | None, top: int) -> None:
    graph, path = read_model(name), cache_path(cache)
    planned = decide(Model(graph), find_machine("cpu", threads), "cpu", Knowledge(Store(path).read()))
    network, cpu, picks = planned.network, planned.machine.cpu, planned.decisions.picks
    plan = make_plan(network, planned.machine, picks)
    engine = Builder(planned.machine, path).engine([*plan.kernels, probes.peak_kernel(cpu)])
    bound, inputs = BoundPlan(engine, plan, network.constants), list(graph.random_inputs().values())
    outputs = [np.empty(view.shape, view.dtype.numpy) for view in network.outputs.values()]
    bound.steps.run([*inputs, *outputs])  # the plan keeps pointing at them
    runs = int(np.clip(1 / bound.steps.time(3), 15, 300))
    seconds = np.median([bound.steps.profile() for _ in range(runs)], axis=0)
    peak, rows = probes.measure_peak(LocalTarget(engine, planned.machine)) * cpu.threads, []
    for problem, layers in sorted(network.distinct.items(), key=lambda entry: -seconds[entry[1]].sum())[:top]:
        each, pick = seconds[layers].mean(), picks[layers[0]]
        rates = f"{problem.flops / each / peak:.0%}", f"{problem.bytes / each / 1e9:.0f}"
        rows.append(
            [f"{1e6 * each * len(layers):.0f}", len(layers), *rates, problem, pick.family.name, settings(pick.config)]
        )
    print(table(["µs", "Layers", "Of peak", "GB/s", "Problem", "Family", "Configuration"], rows, range(4)))
    share = graph.flops / seconds.sum() / peak
    print(f"{name}: {1e3 * seconds.sum():.3f} ms, {share:.0%} of {peak / 1e9:.0f} GFLOP/s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+")
    parser.add_argument("--cache")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--top", type=int, default=25)
    arguments = parser.parse_args()
    for model in arguments.models:
        profile(model, arguments.cache, arguments.threads, arguments.top)

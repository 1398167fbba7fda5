import itertools
import math
import random
from dataclasses import replace

import pytest
from networks import random_network
from simulation import DESK, GPU

from autotune.cache import TransferCosts
from autotune.families import default_pick
from autotune.planning.model import Model
from autotune.planning.placement import Costs, Tensor, solve
from autotune.planning.plan import Run, make_plan
from autotune.planning.planner import cost_tables


def random_costs(seed):
    rng = random.Random(seed)
    layers = rng.randint(1, 9)
    tensors = []
    for maker in (None, *range(layers)):
        later = range(0 if maker is None else maker + 1, layers)
        readers = tuple(rng.sample(later, min(len(later), rng.randint(1, 3))))
        tensors.append(
            Tensor(maker, readers, rng.random() * 2, rng.random() * 2, maker is not None and rng.random() < 0.3)
        )
    device = [math.inf if rng.random() < 0.1 else rng.random() * 5 for _ in range(layers)]
    return Costs([rng.random() * 6 for _ in range(layers)], device, tensors, rng.choice([0, 1, 4]))


@pytest.mark.parametrize("seed", range(200))
def test_the_cut_equals_brute_force(seed):
    costs = random_costs(seed)
    best = min(map(costs.total, itertools.product([False, True], repeat=len(costs.host))))
    assert costs.total(solve(costs)) == pytest.approx(best)


def test_a_tensor_is_charged_once_however_many_read_it():
    costs = Costs([2, 2, 2], [1, 1, 1], [Tensor(None, (0, 1, 2), upload=2.5, download=2.5)])
    assert solve(costs) == [True] * 3
    assert costs.total([True] * 3) == 5.5


def test_a_wait_is_charged_once_however_many_tensors_come_back_with_it():
    outputs = [Tensor(layer, (), 0, 0, is_output=True) for layer in range(3)]
    costs = Costs([3, 3, 3], [1, 1, 1], outputs, wait=5)
    assert solve(costs) == [True] * 3
    assert [costs.total(sides) for sides in ([True] * 3, [True, False, True], [False, True, False])] == [8, 15, 12]


@pytest.mark.parametrize("seed", range(20))
def test_a_plan_waits_as_often_as_placement_is_charged(seed):
    network, machine = Model(random_network(seed)).network(), replace(DESK, beside=GPU)
    sides = random.Random(seed).choices([False, True], k=len(network.layers))
    picks = [
        default_pick(a.problem, GPU if there else DESK.cpu) for a, there in zip(network.layers, sides, strict=True)
    ]
    queued = [not isinstance(step, Run) or sides[step.layer] for step in make_plan(network, machine, picks).steps]
    costs = cost_tables(network, [0] * len(sides), [0] * len(sides), TransferCosts(0, 0, 0, 0, 0, wait_ms=1))
    assert costs.total(sides) == sum(there for there, _ in itertools.groupby(queued))


def test_a_tie_stays_on_the_host():
    assert solve(Costs([1, 1], [1, 1], [])) == [False, False]


# Milliseconds by operator type, as a user of Tencent/TNN published them: Kirin 955 CPU, GPU; Snapdragon 845 CPU, GPU.
ESPNET = [
    (171.77, 162.58, 149.52, 23.41),
    (9.71, 7.95, 4.81, 1.60),
    (8.76, 3.09, 4.96, 0.55),
    (8.67, 9.34, 3.51, 2.20),
    (8.00, 7.83, 4.55, 1.65),
    (6.69, 3.70, 4.93, 0.78),
    (4.06, 8.49, 2.20, 0.72),
    (3.82, 8.19, 2.18, 0.56),
    (3.75, 0.55, 2.74, 0.07),
    (2.06, 1.40, 1.07, 0.24),
]


def phone(cpu_kernels, cpu_wall, gpu_kernels, gpu_wall, repeats=20):
    """A chain of layers. A tenth of the GPU's time outside its kernels is the two copies, and the rest is launches."""
    layers, outside = len(cpu_kernels) * repeats, gpu_wall - sum(gpu_kernels)
    host = [ms / repeats + (cpu_wall - sum(cpu_kernels)) / layers for ms in cpu_kernels] * repeats
    device = [ms / repeats + 0.9 * outside / layers for ms in gpu_kernels] * repeats
    tensors = [Tensor(i if i >= 0 else None, (i + 1,), outside / 20, outside / 20) for i in range(-1, layers - 1)]
    costs = Costs(host, device, [*tensors, Tensor(layers - 1, (), outside / 20, outside / 20, is_output=True)])
    assert (costs.total([False] * layers), costs.total([True] * layers)) == pytest.approx((cpu_wall, gpu_wall))
    return costs


def test_the_kirin_keeps_shufflenet_on_its_cpu():
    assert not any(solve(phone([8.64], 9.47, [10.13], 38.15)))


def test_the_kirin_keeps_espnet_on_its_cpu_though_the_gpu_kernels_are_faster():
    cpu, gpu = [row[0] for row in ESPNET], [row[1] for row in ESPNET]
    assert sum(gpu) < sum(cpu)
    assert not any(solve(phone(cpu, 230.9, gpu, 293.3)))


def test_the_snapdragon_runs_espnet_on_its_gpu():
    assert all(solve(phone([row[2] for row in ESPNET], 183.6, [row[3] for row in ESPNET], 36.2)))

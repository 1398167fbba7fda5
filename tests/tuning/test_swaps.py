"""Deciding inside the model."""

import itertools
import pickle
import zlib
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from networks import Net
from simulation import DESK, SimulatedModel, layers_of, served, simulated_tune

from autotune.families import Pick, default_pick
from autotune.graph.sites import Fusions
from autotune.planning.model import Model
from autotune.runtime.builder import Builder
from autotune.tuning.measure.executor import Executor
from autotune.tuning.measure.target import LocalTarget
from autotune.tuning.stages import refine
from autotune.tuning.stages.swaps import MOST_ROUNDS, _mixed, best_mix, timed_steps, with_steps
from autotune.tuning.stages.threads import threads_of
from autotune.tuning.stages.variants import default_plan
from autotune.tuning.task import Share


def chain(layers, seed=0):
    net = Net(seed)
    x = net.input("x", (1, 32, 16, 16))
    for _ in range(layers):
        x = net.conv(x, 32)
    return net.done(x)


@pytest.mark.parametrize("layers", [1, 2, 7])
def test_the_mix_is_the_best_of_all_where_a_layer_depends_on_the_one_before(layers):
    table = np.random.default_rng(layers).uniform(1, 2, (layers, 2, 2))

    def times(sides):
        return table[range(layers), [0, *sides[:-1]], sides]

    plans = [times([(even, odd)[at % 2] for at in range(layers)]) for even, odd in np.ndindex(2, 2)]
    best = min(map(list, itertools.product((0, 1), repeat=layers)), key=lambda sides: times(sides).sum())
    assert best_mix([np.tile(plans, (5, 1, 1))], np.zeros((1, layers))) == best


def test_rivals_of_different_steps_are_neighbours_only_if_each_gained_whatever_the_one_before_did():
    def step(*layers):
        """Each layer's time as [the one before has its rival][it has its own]."""
        sides = [[(even, odd)[at % 2] for at in range(len(layers))] for even, odd in np.ndindex(2, 2)]
        return np.tile([np.array(layers)[range(len(layers)), [0, *own[:-1]], own] for own in sides], (5, 1, 1))

    gains, loses, touchy = [[1, 0.8], [1, 0.8]], [[1, 1.5], [1, 1.5]], [[1, 0.9], [1, 1.4]]
    assert best_mix([step(gains, loses), step(loses, gains)], np.zeros((2, 2))) == [1, 2]
    assert best_mix([step(gains, loses), step(loses, touchy)], np.zeros((2, 2))) == [1, 0]
    assert best_mix([step(gains, loses), step(loses, gains)], np.array([[np.inf, 0], [0, 0]])) == [0, 2]


@pytest.mark.parametrize(("saved", "split"), [(0.5e-6, "pixels"), (5e-6, "channels")])
def test_a_split_by_channels_must_gain_what_it_would_lose_on_cores_that_are_far_apart(saved, split):
    """32 KiB of each layer would pass between them."""
    network = Model(chain(2)).network()
    own = default_pick(network.layers[0].problem, DESK.cpu)
    picks = {way: Pick.of(own.family, own.config | {"split": way}) for way in ("pixels", "channels")}
    by_channels = np.tile(20e-6 - saved * np.array(list(np.ndindex(2, 2))), (5, 1, 1))
    for first, rival, samples in (("pixels", "channels", by_channels), ("channels", "pixels", by_channels[:, ::-1])):
        layers = network.layers[:2]
        found = _mixed(replace(network, layers=layers), [picks[first]] * 2, [([picks[rival]] * 2, samples, 0)])
        assert found == [picks[split]] * 2


def test_noise_alone_swaps_few_sites_and_hides_no_plain_gain():
    samples = np.random.default_rng(0).lognormal(0, 0.05, (15, 4, 200))
    assert sum(best_mix([samples], doubts := np.full((1, 200), 1.5))) < 30
    samples[:, 2:, 100] *= 0.85
    assert best_mix([samples], doubts)[100] == 1


@pytest.mark.parametrize("devices", [1, 2, 25])
def test_a_run_of_layers_goes_to_one_thread_where_each_alone_would_lose(devices, cache, monkeypatch):
    """One thread is slower alone, and faster from the fifth layer of the model on. Each change of threads is dear."""

    def at_once(whole, planned, tasks, clock, _):
        steps = [step for n in range(devices) for step in timed_steps(whole, planned, tasks, clock, Share(n, devices))]
        rounds = Counter()
        for step in steps:
            rounds[step.rivals] += len(step.samples)
        assert min(rounds.values()) >= MOST_ROUNDS
        assert with_steps(planned, tasks, [*steps, replace(steps[0], picks=steps[0].rivals)]) is None
        return with_steps(planned, tasks, pickle.loads(pickle.dumps(steps)))

    if devices > 1:
        monkeypatch.setattr(refine, "swapped", at_once)

    def seconds(problem, pick, _):
        return 1e-5 * (1.2 if threads_of(pick) == 1 else 1)

    def layers(_, planned):
        counts = [threads_of(pick) for pick in planned.decisions.picks]
        own = [1 if count > 1 else 0.8 if at >= 4 else 1.2 for at, count in enumerate(counts)]
        return [1e-5 * (time + 0.3 * (counts[at] != counts[max(at - 1, 0)])) for at, time in enumerate(own)]

    monkeypatch.setattr(SimulatedModel, "_layers", layers)
    simulated_tune(graph := chain(8), cache, 6, seconds=seconds)
    counts = list(map(threads_of, served(graph, cache).decisions.picks))
    assert (counts[:4], set(counts[4:])) == ([2] * 4, {1})


@pytest.mark.parametrize(("most", "rest", "is_kept"), [(0.99, 0.99, True), (0.9, 1.1, True), (0.99, 1.1, False)])
def test_the_defaults_stay_unless_the_last_samples_rule_out_a_loss(most, rest, is_kept, cache, monkeypatch):
    def is_default(problem, pick):
        return pick == default_pick(problem, DESK.cpu)

    def time(_, contenders, rounds):
        are_untuned = [all(itertools.starmap(is_default, layers_of(one.planned))) for one in contenders]
        return 1e-3 * np.where(are_untuned, 1, np.where(np.arange(rounds)[:, None] <= rounds // 2, most, rest))

    monkeypatch.setattr(SimulatedModel, "time", time)
    simulated_tune(graph := chain(2), cache, 3, seconds=lambda problem, pick, _: 1e-4 * (1 + is_default(problem, pick)))
    assert all(itertools.starmap(is_default, layers_of(served(graph, cache)))) != is_kept


def test_a_random_start_meets_the_lowest_estimate_first(cache):
    def start(problem, device):
        points = (family := default_pick(problem, device).family).points(problem, device)
        return Pick.of(family, points.config(zlib.crc32(problem.text.encode()) % len(points)))

    def seconds(problem, pick, machine):
        return (
            1e-4
            * pick.estimate(problem, machine.cpu)
            / default_pick(problem, machine.cpu).estimate(problem, machine.cpu)
        )

    report = simulated_tune(graph := chain(3), cache, 4, seconds=seconds, start=start)
    best = 0.1 * len(served(graph, cache).network.layers)
    assert report.latency_ms["untuned"] > 1.2 * best
    assert report.latency_ms["tuned"] == pytest.approx(best, rel=0.011)


def test_forms_share_only_equal_weights_and_no_results(cpu_machine, cache):
    """The second has the first one's names and arena, and one other weight."""
    planned = default_plan(network := Model(graph := chain(2)).network(), Fusions(), cpu_machine, "cpu")
    plan, inputs, arrays = planned.plan(), graph.random_inputs(), dict(enumerate(network.constants.values()))
    executor = Executor(LocalTarget(Builder(cpu_machine, cache).engine(plan.kernels), cpu_machine), 0)
    keys = {name: key for key, name in enumerate(network.constants)}
    executor.add_constants(arrays | {-1: 2 * arrays[0]})
    executor.name_constants("first", keys)
    (first,) = executor.add_plan("first", "first", plan, inputs).values()
    executor.name_constants("second", keys | {next(iter(keys)): -1})
    (second,) = executor.add_plan("second", "second", plan, inputs).values()
    np.testing.assert_allclose(second, 2 * first, rtol=1e-6)
    (rest,) = executor.add_plan("rest", "first", replace(plan, steps=plan.steps[-1:]), inputs).values()
    assert first.any() and not rest.any()

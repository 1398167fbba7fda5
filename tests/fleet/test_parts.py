"""Equal devices share a baseline and a refining: real orders on this CPU, one after another, with no Dask."""

import itertools
import pickle
from dataclasses import replace

import pytest
from networks import Net, worst_error

import autotune
from autotune.cache import Record, Store
from autotune.families import default_pick
from autotune.fleet import order_runner, parts
from autotune.fleet.coordinator import Coordinator
from autotune.fleet.order_runner import OrderRunner
from autotune.fleet.orders import BaselineOrder, LayersOrder, RefineOrder, SearchOrder, SwapsOrder
from autotune.fleet.request import checked_request
from autotune.fleet.shared_cache import with_winners
from autotune.graph.layers import lone_layer
from autotune.graph.rewrites import OPTIONAL
from autotune.ops.catalogue import parse_problem
from autotune.tuning.family_search import FamilySearch
from autotune.tuning.jobs import with_coverage
from autotune.tuning.report import Progress
from autotune.tuning.settings import checked_settings
from autotune.tuning.stages import refine
from autotune.tuning.stages.baseline import measure_first_kernels
from autotune.tuning.stages.search import search_task
from autotune.tuning.task import Share, Task

SPACES = "cpu/pointwise: {mr: [5, 7], nv: 1, merge: 1, prefetch: 0, order: pixels, block_kib: 64, threads: 1}"


class InlineCluster:
    def __init__(self, count):
        self.runner, self.log, self._heard = OrderRunner("cpu", 1, None, print), [], []
        self._members = {n: replace(self.runner.member, name=n, measures_on=n, host=n) for n in map(str, range(count))}

    def now(self):
        return len(self.log)

    def members(self):
        return self._members

    def send(self, address, order):
        answer = self.runner.fulfil(pickle.loads(pickle.dumps(order)), lambda said: self._heard.append((address, said)))
        self._heard.append((address, pickle.loads(pickle.dumps(answer))))
        self.log.append((address, order, answer))

    def receive(self, waits=True):
        heard, self._heard = self._heard, []
        return heard

    def orders(self, kind):
        return [entry for entry in self.log if isinstance(entry[1].work, kind)]


@pytest.mark.slow
def test_no_worker_repeats_what_an_equal_one_has_verified_compiled_and_timed(cache, tmp_path, monkeypatch):
    net = Net("siblings")
    x = net.input("x", (1, 16, 6, 6))
    preactivated = net.conv(net.add("relu", net.norm(x)), 16)
    graph = net.done(*(net.conv(net.conv(x, 16), 16) for _ in range(2)), preactivated)
    autotune.save_onnx(graph, path := tmp_path / "siblings.onnx")
    (spaces := tmp_path / "spaces.yaml").write_text(SPACES)
    monkeypatch.setattr(parts, "PART_SECONDS", 1e-3)
    monkeypatch.setattr(parts, "swap_count", lambda *_: 2)
    monkeypatch.setattr(refine, "swapped", None)  # the last order has no need to swap
    request = checked_request([str(path)], budget=600, cache=str(cache), shipped=False, spaces=str(spaces))
    try:
        outcome = Coordinator(request, cluster := InlineCluster(3), Progress()).run()
    finally:
        cluster.runner.rest(0)
    outcome.check()

    defaults = [(address, order) for address, order, _ in cluster.orders(LayersOrder) if not order.work.finalists]
    assert len({address for address, _ in defaults}) > 1
    races = cluster.orders(BaselineOrder)[:2]
    assert [set(OPTIONAL) - order.delegated.raced for _, order, _ in races] == [{"preactivation"}, {"siblings"}]
    assert len({address for address, *_ in races}) == 2
    for _, order, baseline in races:
        taken_over = [search for search, *_ in baseline.problems if search.key in order.delegated.timed]
        assert taken_over and baseline.trials == len(baseline.problems) - len(taken_over)
    ((_, last, refined),) = cluster.orders(RefineOrder)
    assert refined.trials == 0 and len(last.delegated.timed) == refined.report.problems and last.binaries
    (result,) = outcome.results
    swaps = [answer for *_, answer in cluster.orders(SwapsOrder)]
    assert [answer.trials for answer in swaps] == [0, 0]
    assert [step.rivals for step in last.delegated.swaps] == [step.rivals for one in swaps for step in one.steps]
    held = request.subjects[0].model, cluster.runner.member.machine, request.settings, Store(cache).read()
    assert result.report == with_coverage(result.report, *held) and result.report.trials == outcome.trials

    session, inputs = autotune.load(path, cache, "cpu", 1), graph.random_inputs(3)
    assert worst_error(session.run(inputs), graph.reference(inputs)) < 1e-4
    assert {layer.origin for layer in session.layers} == {"exact"}


@pytest.mark.slow
def test_three_workers_search_one_operator(cache, tmp_path, monkeypatch):
    (spaces := tmp_path / "spaces.yaml").write_text(SPACES.replace("[5, 7]", "[4, 5, 6, 7]"))

    def unfinished_until_divided(context, task, *others):
        if task.share.among > 1:
            return search_task(context, task, *others)
        measure_first_kernels(context, [task], lambda: None)
        return 1

    monkeypatch.setattr(order_runner, "search_task", unfinished_until_divided)
    monkeypatch.setattr(InlineCluster, "now", lambda cluster: 20 * len(cluster.log))  # so the search proves long
    problem = parse_problem("conv2d 1x16x6x6 out_channels=16 kernel=1")
    request = checked_request([problem], budget=600, cache=str(cache), shipped=False, spaces=str(spaces))
    try:
        Coordinator(request, cluster := InlineCluster(3), Progress()).run().check()
    finally:
        cluster.runner.rest(0)
    shares = [(address, order) for address, order, _ in cluster.orders(SearchOrder) if order.work.share.among > 1]
    assert len({address for address, _ in shares}) == len({order.work.share for _, order in shares}) == 3
    ((_, last, refined),) = cluster.orders(RefineOrder)
    (trials,) = last.trials.values()
    assert {trial.config["mr"] for trial in trials if trial.family == "pointwise"} >= {4, 5, 6, 7}
    assert refined.trials > 1  # the best few have raced on one device


def test_the_winners_of_other_shares_come_next_to_the_first():
    a, b, c, d = (Record("family", {"n": number}, 1, 0, "") for number in range(4))
    assert with_winners([a, b, c], [c, replace(a, time_ms=2), d]) == [a, c, d, b]


def test_shares_draw_every_kernel_once(cpu_machine):
    problem = parse_problem("conv2d 1x16x6x6 out_channels=16 kernel=1")
    family = default_pick(problem, cpu_machine.cpu).family
    few = {name: values[:1] for name, values in family.space.compiled.items()} | {"mr": (4, 5, 6, 7)}
    settings = replace(checked_settings(1), spaces={family.key: replace(family.space, compiled=few)})

    def drawn(share):
        search = FamilySearch(Task(lone_layer(problem), 1, cpu_machine.cpu, share=share), family, settings)
        search.open([])
        return [pick.config["mr"] for pick in search.new_kernels(9, [default_pick(problem, cpu_machine.cpu).config])]

    shares = [drawn(Share(number, 3)) for number in range(3)]
    assert all(shares) and sorted(itertools.chain(*shares)) == sorted(drawn(Share())) == [4, 5, 6, 7]

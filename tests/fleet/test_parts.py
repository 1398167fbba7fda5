"""Equal devices share a baseline and a refining: real orders on this CPU, one after another, with no Dask."""

import pickle
from dataclasses import replace

import pytest
from networks import Net, worst_error

import autotune
from autotune.fleet import parts
from autotune.fleet.coordinator import Coordinator
from autotune.fleet.order_runner import OrderRunner
from autotune.fleet.orders import BaselineOrder, LayersOrder, RefineOrder
from autotune.fleet.request import checked_request
from autotune.graph.rewrites import OPTIONAL
from autotune.tuning.report import Progress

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

    def receive(self):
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
    assert result.report.coverage["searched"]["share"] == 1 and result.report.trials == outcome.trials

    session, inputs = autotune.load(path, cache, "cpu", 1), graph.random_inputs(3)
    assert worst_error(session.run(inputs), graph.reference(inputs)) < 1e-4
    assert {layer.origin for layer in session.layers} == {"exact"}

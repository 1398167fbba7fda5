"""Real schedulers and workers, each a process on loopback."""

import signal

import numpy as np
import psutil
import pytest
from boards import SSHD, Sshd, wait_for
from networks import worst_error

import autotune
from autotune.cache import Store
from autotune.fleet import coordinator
from autotune.fleet.cluster import Cluster
from autotune.fleet.orders import RefineOrder, SearchOrder
from autotune.models import read_model

CPU = ("--device", "cpu")
MATMUL = ("--op", "matmul", "--shape", "24x16x32")


@pytest.fixture
def tune(call, cache, spaces):
    def tune(address, *options, budget="10m", status=0):
        common = ("--cache", cache, "--spaces", spaces, "--budget", budget, "--no-shipped", "--json")
        return call("tune", "--scheduler", address, *common, *options, status=status)

    return tune


@pytest.fixture
def watch(monkeypatch):
    """Calls a function with the worker's process id and the order, just after each is sent."""

    def watch(function):
        send = Cluster.send

        def watched(cluster, address, order):
            send(cluster, address, order)
            function(int(cluster._members[address].name.split()[0].rpartition("/")[2]), order)

        monkeypatch.setattr(Cluster, "send", watched)

    return watch


def listening(process):
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    return [c.laddr.ip for member in family for c in member.net_connections() if c.status == psutil.CONN_LISTEN]


def assert_loads_its_plan(path, cache, **settings):
    graph, session = read_model(path), autotune.load(path, cache=cache, **settings)
    inputs = graph.random_inputs(3)
    assert worst_error(session.run(inputs), graph.reference(inputs)) < 1e-4
    assert {layer.origin for layer in session.layers} == {"exact"}


@pytest.mark.slow
def test_two_kinds_share_the_work_and_outlive_a_killed_worker(processes, tune, watch, chain, cache, opencl_machine):
    address, models = processes.stock_scheduler(), [chain("a", 8, 16, 32), chain("b", 8, 16, 48)]
    kinds = [(*CPU, "--machine", "one"), (*CPU, "--machine", "two"), ("--device", "opencl", "--machine", "three")]
    *equal, with_opencl = workers = processes.workers(address, *kinds)
    orders, killed = [], []

    def kill_the_first_to_search(pid, order):
        orders.append((pid, order.work))
        if isinstance(order.work, SearchOrder) and pid != with_opencl.pid and not killed:
            killed.append((pid, order.work.key))
            next(worker for worker in equal if worker.pid == pid).kill()

    watch(kill_the_first_to_search)
    options = ("--model", models[0], "--model", models[1], "--threads", 1)
    report = tune(address, *options)

    assert {pid for pid, _ in orders} == {worker.pid for worker in workers}
    searches = [(pid, work) for pid, work in orders if isinstance(work, SearchOrder)]
    assert {pid for pid, work in searches if work.backend == "opencl"} == {with_opencl.pid}
    ((victim, key),) = killed
    assert any(work.key == key and pid != victim for pid, work in searches)
    assert any("lost the worker" in note and key.problem in note for note in report["notes"])
    assert sum(isinstance(work, RefineOrder) for _, work in orders) == len(report["results"]) == 4
    assert report["trials"] == sum(worker["trials"] for worker in report["workers"]) > report["problems"]
    assert report["max_error"] < 1e-5 and not report["unfinished"]

    plans = Store(cache).read_whole().plans
    assert len({(key.model, key.machine) for key in plans}) == 4
    for model in models:
        assert_loads_its_plan(model, cache, device="cpu", threads=1)
    assert_loads_its_plan(models[0], cache, device="opencl", threads=1)
    again = tune(address, *options)
    assert (again["trials"], again["latency_ms"]) == (0, report["latency_ms"])


@pytest.mark.slow
def test_a_tune_over_tls_resumes_after_an_interruption(
    processes, certificates, tune, watch, chain, cache, call, spaces
):
    scheduler, model = processes.scheduler(*certificates()), chain("a", 8, 16, 32)
    address, options = scheduler.address, ("--model", model, *certificates())
    workers = processes.workers(address, *[(*CPU, *certificates())] * 2)
    assert address.startswith("tls://127.0.0.1:")
    assert [listening(process) for process in (scheduler, *workers)] == [["127.0.0.1"]] * 3

    assert "--tls-ca-file" in tune(address, *MATMUL, status=2)
    assert "write tls://" in tune(address.replace("tls:", "tcp:"), *MATMUL, status=2)
    assert "is not trusted" in tune(address, *MATMUL, *certificates(trusts="other"), status=2)
    assert "signed --tls-cert" in tune(address, *MATMUL, *certificates("stranger"), status=2)
    assert "signed --tls-cert" in call("worker", "--scheduler", address, *CPU, *certificates("stranger"), status=2)
    assert not cache.exists()

    orders = []

    def interrupt_the_refining(pid, order):
        orders.append(order)
        if [isinstance(o.work, RefineOrder) for o in orders].count(True) == 1 and isinstance(order.work, RefineOrder):
            raise KeyboardInterrupt

    watch(interrupt_the_refining)
    assert "resumes" in tune(address, *options, status=130)
    tried, interrupted = {key: len(trials) for key, trials in orders[-1].trials.items()}, len(orders)
    assert max(tried.values()) > 1 and not Store(cache).read_whole().plans

    report = tune(address, *options)
    assert any("going on from" in note for note in report["notes"])
    assert {key: len(trials) for key, trials in orders[interrupted].trials.items()} == tried
    assert_loads_its_plan(model, cache, device="cpu")
    local = call("tune", "--model", model, *CPU, "--cache", cache, "--spaces", spaces, "--budget", "10m", "--json")
    assert local["trials"] == 0

    workers[0].send_signal(signal.SIGTERM)
    scheduler.send_signal(signal.SIGINT)
    assert (workers[0].wait(60), scheduler.wait(60)) == (0, 0)
    wait_for(lambda: "the scheduler has gone" in workers[1].said(), 60)
    assert not any("Traceback" in process.said() for process in (scheduler, *workers))


@pytest.mark.skipif(not SSHD, reason="OpenSSH is not installed")
@pytest.mark.slow
def test_a_board_tunes_an_operator_until_the_scheduler_dies(processes, tune, watch, cache, tmp_path, monkeypatch):
    scheduler, board = processes.scheduler(), Sshd(tmp_path / "board")
    try:
        with monkeypatch.context() as hurried:
            hurried.setattr(coordinator, "WAIT_SECONDS", 0.3)
            assert "has no workers" in tune(scheduler.address, *MATMUL, status=2)
        (worker,) = processes.workers(scheduler.address, ("--device", f"{board.name}#cpu"), **board.client)
        report = tune(scheduler.address, *MATMUL)
        assert report["trials"] > 2 and board.name in report["workers"][0]["name"]
        assert [key.problem for key in Store(cache).read_whole().records] == ["matmul 24x16x32"]

        watch(lambda pid, order: scheduler.kill())
        assert "lost the scheduler" in tune(scheduler.address, *MATMUL, "--retune", status=2)
        worker.terminate()
        wait_for(board.is_clean)
    finally:
        board.close()


@pytest.mark.slow
def test_a_quantised_layer(processes, tune):
    processes.workers(address := processes.scheduler().address, CPU)
    shape = "24x16x32 dtype=uint8,int8,uint8 post=cast:fp32,mul:c,add:c,saturate:uint8"
    report = tune(address, "--op", "matmul", "--shape", shape, "--threads", 1, budget="8s")
    assert report["trials"] and not report["failed"]
    assert report["max_error"] < report["rounding_error"]


@pytest.mark.slow
def test_number_formats_are_chosen_by_a_worker(processes, tune, chain, cache, tmp_path):
    address, model = processes.scheduler().address, chain("wide", 512, 512)
    processes.workers(address, (*CPU, "--threads", 1))
    (folder := tmp_path / "samples").mkdir()
    for seed in range(4):
        np.savez(folder / f"{seed}.npz", **read_model(model).random_inputs(seed))
    found = tune(address, "--model", model, "--precision", "int8", "--tolerance", 0.1, "--input", folder, budget="8s")
    assert (found["tolerance"], found["max_error"] < 0.1) == (0.1, True)
    (layer,) = autotune.load(model, cache, "cpu", 1, precision="int8").layers
    assert [row["format"] for row in found["formats"]] == [layer.precision]
    assert layer.precision == "fp32" or found["plans_tried"]  # which is faster depends on the processor

"""A busy machine is noticed, and its times are not kept."""

import os
from types import SimpleNamespace

import pytest
from networks import small_network
from simulation import DESK, scattered, simulated_tune

from autotune.bundles.checking import check_model
from autotune.bundles.making import shortfall_notes
from autotune.cache import Store
from autotune.planning.model import Model
from autotune.planning.planner import decide
from autotune.planning.stored import stored_plans
from autotune.reports.cache import describe_checked
from autotune.runtime.sources import Sources
from autotune.selection.lookup import Knowledge
from autotune.tuning.measure.other_load import IGNORE, OtherLoad
from autotune.tuning.stages.threads import threads_of

OWN, ELDER, WORKER, COMPILER, STRANGER = range(os.getpid(), os.getpid() + 5)


@pytest.mark.parametrize(
    ("cores", "quota", "seconds", "share"),
    [
        (2, None, {OWN: 0.2, WORKER: 0.8, COMPILER: 0.5, "ended": 0.5}, 0),
        (2, None, {WORKER: 1, "stolen": 1}, 0),
        (2, None, {WORKER: 1, STRANGER: 1}, 0.5),
        (2, None, {WORKER: 1.2, ELDER: 0.8}, 0.4),
        (8, None, {WORKER: 2, STRANGER: 5}, 0),
        (8, 2, {WORKER: 1, STRANGER: 1}, 0.5),
        (8, 0.5, {WORKER: 0.5}, 0),
    ],
)
def test_only_other_programs_on_the_cores_that_are_needed_count(cores, quota, seconds, share, tmp_path, monkeypatch):
    def write(path, text):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)

    def account(ticks, parents):
        total = sum(count for name, count in ticks.items() if name != "stolen")
        rows = [f"cpu0 {total} 0 0 9 9 9 9 {ticks.get('stolen', 0)}", f"cpu{cores} {9 * total} 0 0 0 0 0 0 0"]
        write("proc/stat", "\n".join([f"cpu {10 * total} 0 0 0 0 0 0 0", *rows]))
        write("sys/fs/cgroup/cpu.max", f"{int(1000 * quota) if quota else 'max'} 1000")
        write("sys/fs/cgroup/cpu.stat", f"usage_usec {10_000 * total}\nnr_periods 3\n")
        for process, parent in parents.items():
            ended = ticks.get("ended", 0) * (process == OWN)
            write(
                f"proc/{process}/stat", f"{process} (a) b) R {parent} {'0 ' * 9}{ticks.get(process, 0)} 0 {ended} 0 7"
            )

    monkeypatch.delenv(IGNORE)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(cores)))
    account({}, parents := {OWN: 1, ELDER: OWN})
    clock = SimpleNamespace(now=0)
    others = OtherLoad(2, tmp_path, lambda: clock.now)
    account(
        {name: round(100 * s) for name, s in seconds.items()}, parents | {WORKER: OWN, COMPILER: WORKER, STRANGER: 1}
    )
    clock.now = 1
    assert (others.is_busy(), others.share) == (bool(share), pytest.approx(share))
    clock.now = 2
    assert (others.is_busy(), others.busy_seconds) == (False, bool(share))


def test_a_system_with_no_accounts_is_never_busy(tmp_path, monkeypatch):
    monkeypatch.delenv(IGNORE)
    assert not OtherLoad(2, tmp_path).is_busy()


@pytest.fixture
def machine(monkeypatch):
    """Two threads are twice as fast when it is idle. When it is busy, they are far slower than one."""
    state = SimpleNamespace(busy=False, timings=0, busy_at=(), was_busy=False)

    def seconds(problem, pick, desk):
        state.timings += 1
        state.busy = state.timings in state.busy_at if state.busy_at else state.busy
        state.was_busy |= state.busy
        return scattered(problem, pick, desk) * (30 * threads_of(pick) ** 3 if state.busy else 1 / threads_of(pick))

    def is_busy(others):
        """Like the real one it looks back, so a race that ends just after the load is disturbed too."""
        others.busy_seconds = 1e6 * (state.busy and not state.busy_at)
        was_busy, state.was_busy = state.was_busy, False
        return state.busy or was_busy

    monkeypatch.setattr(OtherLoad, "is_busy", is_busy)
    state.tune = lambda cache, budget=5, **more: simulated_tune(
        small_network(size=96), cache, budget, seconds=seconds, **more
    )
    return state


def served(cache):
    return decide(Model(small_network(size=96)), DESK, "auto", Knowledge(Store(cache).read(), shipped=False)).decisions


def stored_times(cache):
    return [record.time_ms for records in Store(cache).read().records.values() for record in records]


def test_a_busy_tune_leaves_a_plan_and_no_times_and_is_done_again(machine, cache, tmp_path):
    machine.busy = True
    report, threads = machine.tune(cache), list(map(threads_of, served(tmp_path / "none").picks))
    assert report.busy and any("machine is busy" in note for note in report.notes)
    assert (set(served(cache).reasons), list(map(threads_of, served(cache).picks))) == ({"exact"}, threads)
    (job,) = Store(cache).read().jobs.values()
    assert (set(stored_times(cache)), job.report["latency_ms"], Store(cache).trials(DESK.cpu.key, "2")) == ({0}, {}, {})
    model, knowledge = Model(small_network(size=96)), Knowledge(Store(cache).read(), shipped=False)
    assert "on a busy machine" in describe_checked(
        check_model(model, DESK, "auto", knowledge, Sources(cache, binaries=False))
    )
    assert "on a busy machine" in shortfall_notes(stored_plans(knowledge.contents, [model]), knowledge)[0]
    machine.busy = False
    report = machine.tune(cache)
    assert not report.busy and report.trials > 4 * report.problems
    assert all(0 < records[0].time_ms < 2 for records in Store(cache).read().records.values())
    assert machine.tune(cache).trials == 0


@pytest.mark.parametrize("again", [{"budget": 10}, {"retune": True}])
def test_a_busy_tune_changes_nothing_that_an_idle_one_found(machine, cache, again):
    machine.tune(cache)
    before, picks, machine.busy = Store(cache).read(), served(cache).picks, True
    assert machine.tune(cache, **again).busy
    after = Store(cache).read()
    assert (after.records, after.jobs, served(cache).picks) == (before.records, before.jobs, picks)


@pytest.mark.parametrize("moment", [range(1, 4), range(15, 40)])
def test_a_busy_moment_does_not_spoil_a_tune(machine, cache, moment):
    machine.busy_at = moment
    report = machine.tune(cache, 8)
    assert not report.busy and any("machine is busy" in note for note in report.notes)
    assert 0 < min(stored_times(cache)) <= max(stored_times(cache)) <= 2
    assert max(t.cost for trials in Store(cache).trials(DESK.cpu.key, "2").values() for t in trials) <= 4

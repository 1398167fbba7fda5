"""The dispatcher on made-up workers and a made-up clock."""

import random
import tempfile
from collections import Counter
from dataclasses import replace

import pytest

from autotune.backends.cpu.device import CpuDevice
from autotune.backends.machine import Machine
from autotune.backends.opencl.device import OpenclDevice
from autotune.cache import Key
from autotune.fleet import parts
from autotune.fleet.dispatch import DEATHS, Dispatcher
from autotune.fleet.machine_lock import MachineBusyError, machine_lock
from autotune.fleet.members import Member
from autotune.fleet.orders import (
    BaselineDone,
    Failed,
    LayersDone,
    MachineBusy,
    RefineDone,
    SearchDone,
    SearchOrder,
    SearchState,
    SwapsDone,
)
from autotune.fleet.work import Goal, Part, ProblemSearch, SearchShare, Stage, WorkerState, kind_of
from autotune.graph.sites import Fusions
from autotune.tuning.stages.forms import Form

DESK = Machine(CpuDevice("desk", "1", "avx2", 32768, 1 << 20, 4))
GPU = replace(DESK, beside=OpenclDevice("gpu", "v", "OpenCL 3.0", "GPU", 8, 256, (256,) * 3, 32768, 4, 0, "1"))
PHONE = Machine(CpuDevice("phone", "2", "neon", 32768, 1 << 19, 8))
DONE = {"trials": 1, "failed": 0, "phases": {}}
MODELS = {"a": range(12), "b": range(8, 20)}


def member(name, machine=DESK, on=None, host=None):
    return Member(name, machine, on or name, host or on or name, "")


def problems_of(goal, machine):
    return [
        (SearchOrder(Key(d.key, d.core_set, f"p{n}"), d.backend, None, 0), 1, SearchState(1e-4 * (1 + n % 5), 1, 0.1))
        for d in machine.devices.values()
        for n in MODELS[goal.name]
    ]


def whole(work):
    return work.search if isinstance(work, SearchShare) else work


class Run:
    """`fate` may replace the answer to an order. "dies" loses the worker."""

    def __init__(self, members, budget=200, fate=lambda worker, work: None, decay=0.9, fusions=(), swaps=0):
        self.notes, self.orders, self.now, self.decay, self.swaps = [], [], 1.0, decay, swaps
        self.delegated = {}
        self.dispatcher = dispatcher = Dispatcher(budget, self.notes.append)
        kinds = dict.fromkeys(kind_of(m.machine) for m in members)
        self.goals = dispatcher.goals = [Goal(name, kind) for kind in kinds for name in MODELS]
        for goal in self.goals if fusions else ():
            dispatcher.pose(goal, problems_of(goal, DESK), {"cpu": 1})
            goal.unraced, goal.usual = list(fusions), Fusions()
        for one in members:
            dispatcher.join(WorkerState(one.name, one), self.now)
        running = {}
        while dispatcher.stage is not Stage.OVER:
            assert self.now < budget + 100, "it does not end"
            for worker, seconds in dispatcher.assign(self.now):
                assert not any(other.member.disturbs(worker.member) or other.work is worker.work for other in running)
                if not (isinstance(worker.work, Goal) and worker.work.stage is Stage.BASELINE):
                    assert not any(whole(other.work) in getattr(worker.work, "searches", ()) for other in running)
                settling = (o.work for o in running if isinstance(o.work, Part) and o.work.stage is Stage.REFINE)
                assert not any(whole(worker.work) in part.searches for part in settling)
                assert not (isinstance(worker.work, ProblemSearch) and worker.work.shares)
                self.orders.append((worker, worker.work))
                if isinstance(goal := worker.work, Goal):
                    self.delegated[goal.name, goal.stage] = parts.delegated(goal)
                running[worker] = self.now + {Part: 1, Goal: 3}.get(type(worker.work), seconds)
            if not running:
                self.now += 1
                continue
            self.now = running.pop(worker := min(running, key=running.get))
            if (answer := fate(worker, whole(worker.work)) or self._answer(worker, whole(worker.work))) == "dies":
                dispatcher.lose(worker.address, self.now)
            else:
                dispatcher.hear(worker.address, answer, self.now)

    def _answer(self, worker, work):
        if isinstance(work, ProblemSearch):
            return SearchDone(replace(work.state, gain=self.decay * work.state.gain), **DONE)
        if isinstance(work, Part) and work.searches:
            return LayersDone({search.order.key: search.state for search in work.searches}, 0.1, **DONE)
        if isinstance(work, Part) and work.swaps:
            return SwapsDone([work.swaps], **DONE)
        if work.stage is Stage.REFINE:
            return RefineDone(None, **DONE)
        goal, fusion = (work.goal, work.fusion) if isinstance(work, Part) else (work, "")
        form, machine = Form(Fusions((fusion,) * fusion.startswith("gains")), ""), worker.member.machine
        costs = dict.fromkeys(machine.devices, 0.1), 6 + self.swaps, {}, 3, self.swaps, 1
        return BaselineDone(form, problems_of(goal, machine), *costs, **DONE)

    def parts(self, stage):
        return [(worker, work) for worker, work in self.orders if isinstance(work, Part) and work.stage is stage]

    @property
    def finished(self):
        return [isinstance(goal.outcome, RefineDone) for goal in self.goals]

    def searches(self, problem=None):
        searches = [(worker, whole(work)) for worker, work in self.orders if isinstance(whole(work), ProblemSearch)]
        return [(worker, work) for worker, work in searches if problem in (None, work.order.key.problem)]


def poses(work, problem):
    return isinstance(work, ProblemSearch) and work.order.key.problem == problem


@pytest.mark.parametrize("seed", range(12))
def test_any_fleet_keeps_to_devices_machines_and_the_budget(seed):
    rng = random.Random(seed)
    members = [member(f"w{n}", rng.choice([DESK, GPU]), f"m{rng.randrange(4)}") for n in range(rng.randint(1, 6))]
    members += [member(f"phone{n}", PHONE, host=f"m{rng.randrange(5)}") for n in range(rng.randint(0, 3))]
    run = Run(members, swaps=seed % 2 * 8)
    assert all(run.finished) and run.now <= 200 and run.searches()
    for worker, work in run.orders:
        keys = [device.key for device in worker.member.machine.devices.values()]
        goal = work.goal if isinstance(work := whole(work), Part) else work
        assert work.order.key.device in keys if isinstance(work, ProblemSearch) else goal.kind[0] == "+".join(keys)


def test_equal_devices_share_the_work_and_models_share_their_problems():
    alone, four = (Run([member(f"w{n}") for n in range(count)], 10_000, decay=0.3) for count in (1, 4))
    assert len(four.dispatcher.searches) == 20 and all(goal.converged for goal in four.goals)
    shares = Counter(worker for worker, _ in four.searches())
    assert len(shares) == 4 and min(shares.values()) > 0.7 * max(shares.values())
    assert four.now < alone.now / 2.5


def test_spare_workers_share_each_baseline_and_refining():
    run = Run([member(f"w{n}") for n in range(8)], fusions=["gains", "gains too", "loses"])
    assert all(run.finished) and run.now <= 200
    defaults = [search for _, part in run.parts(Stage.BASELINE) for search in part.searches]
    assert len(defaults) == len(set(defaults)) == 20  # once, also where both models have the problem
    assert min(len({worker for worker, _ in run.parts(stage)}) for stage in (Stage.BASELINE, Stage.REFINE)) > 2
    for name in MODELS:
        first, last = run.delegated[name, Stage.BASELINE], run.delegated[name, Stage.REFINE]
        assert len(first.timed) == len(last.timed) == 12
        # The two that gained were timed on different devices, so the second has to meet the first.
        assert (first.fusions, first.raced) == (Fusions(("gains",)), {"gains", "loses"})


@pytest.mark.parametrize(("kind", "declined"), [("gains", ("gains",)), ("loses too", ())])
def test_a_part_stands_for_the_baseline_unless_two_fusions_gain(kind, declined):
    run = Run([member(f"w{n}") for n in range(8)], fusions=["loses", kind])
    assert all(run.finished) and {stage for _, stage in run.delegated} == {Stage.REFINE}
    assert {goal.baseline.form.fusions for goal in run.goals} == {Fusions(declined)}


def test_a_baseline_is_not_shared_while_each_worker_has_a_model():
    run = Run([member("x"), member("y")], fusions=["gains"])
    assert all(run.finished) and not run.parts(Stage.BASELINE) and not run.delegated["a", Stage.BASELINE].timed


@pytest.mark.parametrize("answer", [Failed("too little memory"), Failed("unplugged", device_down=True), "dies"])
@pytest.mark.parametrize("stage", [Stage.BASELINE, Stage.REFINE])
def test_what_a_part_has_not_done_is_not_taken_over(answer, stage):
    lost = []

    def fate(worker, work):
        if isinstance(work, Part) and work.stage is stage and work.goal.name == "a" and not lost:
            lost.extend(search.order.key for search in work.searches)
            return answer
        return None

    run = Run([member(f"w{n}") for n in range(8)], fate=fate, fusions=["gains", "loses"])
    assert all(run.finished) and lost
    if stage is Stage.REFINE:
        is_retried = getattr(answer, "device_down", False)
        own = [key for key in lost if int(key.problem[1:]) not in MODELS["b"]]
        assert own and all((key in run.delegated["a", stage].timed) == is_retried for key in own)


@pytest.mark.parametrize("answer", [None, Failed("too little memory"), "dies"])
def test_the_last_order_gets_the_swaps_only_if_every_part_has_timed_its_share(answer):
    def fate(_, work):
        return answer if isinstance(work, Part) and work.goal.name == "a" and work.swaps == (1, 4) else None

    run = Run([member(f"w{n}") for n in range(8)], fate=fate, swaps=8)
    every = [(number, 4) for number in range(4)]
    assert all(run.finished) and run.now <= 200 and run.delegated["b", Stage.REFINE].swaps == every
    assert run.delegated["a", Stage.REFINE].swaps == (None if answer else every)
    own = [(worker, work) for worker, work in run.orders if run.goals[1] in (work, getattr(work, "goal", None))]
    assert own[-1][0] in [worker for worker, part in own[:-1] if getattr(part, "swaps", None)]  # it has read the model


def test_a_long_search_is_divided_and_the_short_ones_are_not():
    def run(count):
        slices = Counter()

        def fate(_, work):
            if not isinstance(work, ProblemSearch):
                return None
            slices[work] += 1
            return SearchDone(replace(work.state, gain=0.1 * (poses(work, "p9") and slices[work] < 12)), **DONE)

        return Run([member(f"w{n}") for n in range(count)], 10_000, fate)

    alone, eight = run(1), run(8)
    assert not any(search.shares for search in alone.dispatcher.searches.values())
    assert [key.problem for key, search in eight.dispatcher.searches.items() if search.shares] == ["p9"]
    assert {work.share for _, work in eight.orders if isinstance(work, SearchShare)} == {(0, 3), (1, 3), (2, 3)}
    assert all(eight.finished) and all(goal.converged for goal in eight.goals) and eight.now < 12 * 8 / 2


def test_long_searches_leave_the_others_their_turns_where_the_budget_ends_them():
    run = Run([member(f"w{n}") for n in range(8)])
    assert all(search.slices for search in run.dispatcher.searches.values()) and not run.goals[0].converged


def test_a_divided_search_that_kills_workers_is_given_up():
    run = Run(
        [member(f"w{n}") for n in range(30)], fate=lambda _, work: "dies" if poses(work, "p9") and work.shares else None
    )
    assert all(run.finished) and DEATHS["problem"] <= 30 - len(run.dispatcher.workers) <= DEATHS["problem"] + 2


def test_workers_on_one_machine_take_turns_and_boards_on_one_host_do_not():
    turns = Run([member("x", on="m"), member("y", on="m")]).searches()
    assert {worker.address for worker, _ in turns} == {"x", "y"}
    boards = [member(name, PHONE, host="m") for name in "xy"]
    assert not boards[0].disturbs(boards[1]) and boards[0].disturbs(member("z", on="m"))
    assert sum(worker.busy_seconds for worker in Run(boards, 60).dispatcher.workers.values()) > 90


def test_a_problem_that_kills_workers_is_given_up_and_the_plans_are_made():
    run = Run([member(f"w{n}") for n in range(5)], fate=lambda worker, work: "dies" if poses(work, "p9") else None)
    assert len(run.searches("p9")) == DEATHS["problem"] == 5 - len(run.dispatcher.workers)
    assert all(run.finished) and any("p9 is searched no further" in note for note in run.notes)


def test_a_model_that_kills_workers_costs_the_others_nothing():
    run = Run([member(f"w{n}") for n in range(5)], fate=lambda _, w: "dies" if getattr(w, "name", "") == "a" else None)
    assert run.finished == [False, True] and "workers died" in run.goals[0].outcome.message


def test_a_kind_that_loses_its_last_worker_is_not_waited_for_for_ever():
    run = Run(
        [member("desk"), member("phone", PHONE)], fate=lambda worker, _: "dies" if worker.address == "phone" else None
    )
    assert run.finished == [True, True, False, False] and "no worker is left" in run.goals[-1].outcome.message


@pytest.mark.parametrize("answer", [Failed("no compiler"), Failed("unplugged", device_down=True), MachineBusy()])
def test_a_broken_worker_does_not_spoil_the_work(answer):
    run = Run([member("bad"), member("good")], fate=lambda worker, _: answer if worker.address == "bad" else None)
    assert all(run.finished) and all(search.state.gain for search in run.dispatcher.searches.values())


def test_a_machine_that_is_never_free_and_a_model_that_always_fails_end_the_tune():
    assert not any(Run([member("w")], 10, lambda *_: MachineBusy()).finished)
    run = Run([member(f"w{n}") for n in range(8)], fate=lambda *_: Failed("too little memory"))
    assert [goal.outcome.message for goal in run.goals] == ["too little memory"] * 2 and len(run.orders) == 6


def test_a_budget_too_small_to_search_still_gives_plans():
    run = Run([member("w")], budget=2)
    assert all(run.finished) and not run.searches()


def test_spare_workers_search_during_a_baseline_whose_older_results_are_then_dropped():
    dispatcher, key = Dispatcher(100, print), Key(DESK.cpu.key, DESK.cpu.core_set, "guessed")
    dispatcher.goals.append(goal := Goal("a", kind_of(DESK)))
    dispatcher.pose(goal, [(SearchOrder(key, "cpu", None, 0), 1, SearchState(1e-3, 1, 0.1))], {"cpu": 0.1})
    for name in "xy":
        dispatcher.join(WorkerState(name, member(name)), 1)
    (first, _), (searcher, _) = dispatcher.assign(1)
    assert first.work is goal and searcher.work.order.key == key and not dispatcher.is_overtaken(searcher, key)
    dispatcher.hear(searcher.address, SearchDone(SearchState(1e-3, 2, 0.1), **DONE), 2)
    assert dispatcher.is_overtaken(first, key) and not dispatcher.is_overtaken(first, key._replace(problem="other"))
    dispatcher.hear(first.address, BaselineDone(Form(Fusions(), ""), [], {}, 3, **DONE), 3)
    assert [worker.work for worker, _ in dispatcher.assign(3)] == [goal]  # the form that won has no such problem


def test_the_lock_holds_a_machine_and_shares_a_host(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    local, boards = member("x", on="m"), [member(name, PHONE, host="m") for name in "yz"]
    for holder, waiter in ((local, local), (local, boards[0]), (boards[0], local), (boards[0], boards[0])):
        with machine_lock(holder, 0), pytest.raises(MachineBusyError), machine_lock(waiter, 0.02):
            pass
    with machine_lock(boards[0], 0), machine_lock(boards[1], 0), machine_lock(member("elsewhere"), 0):
        assert len(list(tmp_path.iterdir())) == 4


def test_who_is_on_one_machine():
    here, there = Member.here("cpu", DESK, None), Member.here("ssh://pi@board.example:22", PHONE, None)
    assert (
        there.measures_on
        == Member.here("ssh://root@Board.example#cpu", PHONE, None).measures_on
        != there.host
        == here.measures_on
    )
    assert Member.here("ssh://127.0.0.1:2222", DESK, None).measures_on == here.measures_on
    assert not Member.here("adb://A", PHONE, None).disturbs(Member.here("adb://B", PHONE, None))
    assert not Member.here("cpu", DESK, "other").disturbs(here)
    assert Member.from_json(Member.here("opencl", GPU, None).to_json()).machine == GPU


@pytest.mark.parametrize("machine", [DESK, GPU])
def test_what_a_worker_says_of_itself_arrives_whole(machine):
    said = Member("w", machine, "one", "host", "release")
    assert Member.from_json(said.to_json()) == said


def test_a_worker_gets_no_work_of_the_same_chip_with_other_instructions():
    members = [member("hidden"), member("shown", Machine(replace(DESK.cpu, features=("vnni",))))]
    goals = {one.name: set() for one in members}
    for worker, work in Run(members).orders:
        goals[worker.address] |= {work} if isinstance(work, Goal) else set()
    assert len(goals["hidden"]) == len(goals["shown"]) == len(MODELS)
    assert goals["hidden"].isdisjoint(goals["shown"])

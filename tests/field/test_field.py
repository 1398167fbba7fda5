"""What can go wrong around an application: misses, drivers, disks, locks, threads, forks and kills."""

import os
import pickle
import random
import re
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
from disturbances import in_a_child
from networks import small_network, worst_error

import autotune
from autotune.backends.opencl.backend import OpenclBackend
from autotune.cache import Contents, Key, Record, Store, misses
from autotune.cache.binaries import all_binaries
from autotune.errors import AutotuneWarning, InputError
from autotune.families import default_pick
from autotune.families.catalogue import find_family, lowest_estimate
from autotune.native.library import DeviceError
from autotune.ops import make_problem
from autotune.runtime import builder
from autotune.selection.lookup import Knowledge

LAYER = ("conv2d", "1x16x20x20 out_channels=16 kernel=1")


def test_stats_count_calls_and_give_each_miss_its_reason(tuned, cache):
    picker = autotune.Picker(tuned.cache, "cpu", shipped=False)
    for _ in range(3):
        picker.choose(*LAYER)
        picker.choose("conv2d", (1, 16, 9, 9), out_channels=16, kernel=1)
    picker.reload()
    picker.choose("softmax", (4, 4))
    stats = picker.stats()
    assert (stats["hits"], stats["misses"]) == (3, 4)
    assert stats["reasons"] == {"this shape is not tuned": 3, "this operator is not tuned": 1}
    assert stats["missed"][0] == {
        "problem": "conv2d 1x16x9x9 out_channels=16 kernel=1",
        "origin": "near-shape",
        "reason": "this shape is not tuned",
        "calls": 3,
    }
    first_run = autotune.Picker(cache, "cpu")
    first_run.choose(*LAYER)
    assert first_run.stats()["reasons"] == {"the cache is missing or empty": 1}


def test_a_borrowed_pick_states_the_mean_loss_of_picks_that_were_left_out(own_cache, cpu_machine):
    def loss(*query):
        return autotune.Picker(own_cache, "cpu", shipped=False).choose(*query).expected_loss

    place, near = (cpu_machine.cpu.key, cpu_machine.cpu.core_set), ("conv2d", "1x16x9x9 out_channels=16 kernel=1")
    with Store(own_cache).editing() as (contents, _):
        contents.losses.clear()
    assert (loss(*LAYER), loss(*near)) == (0, None)
    samples = {"conv2d 1": 0.1, "conv2d 2": 0.2, "relu 1": 0.9}
    Store(own_cache).save(losses={(*place, problem, "near-shape"): share for problem, share in samples.items()})
    assert loss(*near) == pytest.approx(0.4)
    Store(own_cache).save(losses={(*place, "conv2d 3", "near-shape"): 0.3, (*place, "relu 1", "default"): 0.7})
    assert (loss(*near), loss("softmax", (4, 4))) == pytest.approx((0.2, 0.7))


def test_an_entry_that_is_left_out_does_not_answer_for_itself(tuned, cpu_machine):
    knowledge, problem = Knowledge(Store(tuned.cache).read(), shipped=False), make_problem(*LAYER)
    near = [knowledge.neighbours(problem, cpu_machine.cpu, "near-shape", leave_out=out) for out in (False, True)]
    assert [problem in {other.bare for other, _ in found} for found in near] == [True, False]


def test_logged_misses_are_tuned_later(own_cache, tuned, call, tmp_path):
    log = tmp_path / "misses.log"
    picker = autotune.Picker(own_cache, "cpu", misses=log)
    queries = [("dense", (5, 6, 7)), ("relu", (3, 40)), ("relu", "3x40"), LAYER]
    for query in queries:
        picker.choose(*query)
    assert [line.partition("\t")[0] for line in log.read_text().splitlines()] == ["matmul 5x6x7", "relu 3x40"]
    settings = {"device": "cpu", "input_shapes": {"x": (1, 3, 6, 6)}, "misses": log}
    autotune.load(tuned.model, own_cache, **settings)
    log.write_text(log.read_text() + "conv2d 1x3")
    tune = ("tune", "--from-misses", log, "--device", "cpu", "--cache", own_cache, "--budget", "3s", "--json")
    assert call(*tune)["problems"] == 6
    assert {picker.choose(*query).origin for query in queries} == {"exact"}
    assert {layer.origin for layer in autotune.load(tuned.model, own_cache, **settings).layers} == {"exact"}
    assert call(*tune)["trials"] == 0
    log.write_text("some notes\n")
    assert "lists no problem" in call(*tune[:-1], status=2)


def test_the_log_is_bounded_and_never_stops_the_picker(cache, tmp_path, monkeypatch):
    monkeypatch.setattr(misses, "LARGEST_LOG", 200)
    for log in (tmp_path / "misses.log", tmp_path / "no folder" / "misses.log"):
        picker = autotune.Picker(cache, "cpu", misses=log, shipped=False)
        with pytest.warns(AutotuneWarning, match="no more misses") as caught:
            assert all(picker.choose("relu", (size,)) for size in range(1, 20))
        assert len(caught) == 1
    assert 100 < (tmp_path / "misses.log").stat().st_size <= 200


def test_the_nearest_of_very_many_shapes_is_found(cpu_machine):
    cpu, contents = cpu_machine.cpu, Contents()
    record = Record("pointwise", default_pick(make_problem("matmul", (64, 64, 64)), cpu).config, 1, 0, "-")
    for m, k, n in np.ndindex(12, 12, 12):
        contents.records[Key(cpu.key, cpu.core_set, f"matmul {2**m}x{2**k}x{2**n}")] = [record]
    (nearest, _), *_ = Knowledge(contents).neighbours(make_problem("matmul", (500, 17, 130)), cpu, "near-shape")
    assert nearest.text == "matmul 512x16x128"


def test_a_quantised_layer_does_not_borrow_from_one_in_floats(cpu_machine):
    cpu, contents = cpu_machine.cpu, Contents()
    floats = make_problem("conv2d", "1x64x28x28 out_channels=64 kernel=3 padding=1")
    quantised = make_problem("conv2d", f"{floats.shape_text} dtype=uint8,int8 post=cast:fp32,mul:c")
    _, pick = lowest_estimate(find_family("cpu/winograd"), floats, cpu)
    assert pick.family.runs(quantised)
    contents.records[Key(cpu.key, cpu.core_set, floats.text)] = [Record(pick.family.name, pick.config, 1, 0, "-")]
    assert not Knowledge(contents).neighbours(quantised, cpu, "near-shape")


@pytest.fixture(scope="module")
def tuned_on_opencl(tuned, opencl_machine, tmp_path_factory):
    cache = tmp_path_factory.mktemp("opencl") / "test.atc"
    autotune.tune(tuned.model, "opencl", budget=0.1, cache=cache, placement="opencl")
    contents = Store(cache).read()  # as if the device had also won the automatic placement
    Store(cache).save(plans={key._replace(placement="auto"): plan for key, plan in contents.plans.items()})
    return cache


def pose_as(monkeypatch, device):
    monkeypatch.setattr("autotune.backends.opencl.backend.find_opencl", lambda: iter([device]))


def test_a_new_driver_makes_decisions_stale_and_drops_binaries(tuned, tuned_on_opencl, opencl_machine, monkeypatch):
    old = replace(opencl_machine.beside, kind="CPU")
    new = replace(old, driver="99.0")
    pose_as(monkeypatch, new)
    session = autotune.load(tuned.model, tuned_on_opencl, "opencl")
    assert {(layer.backend, layer.origin) for layer in session.layers} == {("opencl", "stale")}
    assert worst_error(session.run(tuned.inputs), tuned.expected) < 1e-5
    assert OpenclBackend().toolchain(new) != OpenclBackend().toolchain(old)
    picker = autotune.Picker(tuned_on_opencl, "opencl")
    picker.choose(*LAYER)
    assert picker.stats()["reasons"] == {f"the driver has changed to 99.0 ({new.version})": 1}


def test_a_stored_work_group_above_the_limit_is_not_used(tuned, tuned_on_opencl, opencl_machine, monkeypatch, cache):
    text = Store(tuned_on_opencl).read()
    with Store(cache).editing() as (contents, _):
        for name, rows in text.rows.items():
            contents.rows[name].update({k: re.sub(r"group_rows=\d+", "group_rows=16", v) for k, v in rows.items()})
    pose_as(monkeypatch, replace(opencl_machine.beside, max_group=4, max_group_sizes=(4, 4, 4)))
    session = autotune.load(tuned.model, cache, "opencl", placement="opencl")
    assert max(layer.config["group_rows"] * layer.config["group_columns"] for layer in session.layers) <= 4
    assert worst_error(session.run(tuned.inputs), tuned.expected) < 1e-5


def test_a_driver_that_refuses_the_plan_leaves_the_model_to_the_cpu(
    tuned, tuned_on_opencl, opencl_machine, monkeypatch
):
    def refuse(*_):
        raise DeviceError("OpenCL error -11 while building")

    pose_as(monkeypatch, replace(opencl_machine.beside, driver="broken"))
    monkeypatch.setattr(OpenclBackend, "load", refuse)
    with pytest.warns(AutotuneWarning, match="runs on the CPU"):
        session = autotune.load(tuned.model, tuned_on_opencl, "opencl")
    assert worst_error(session.run(tuned.inputs), tuned.expected) < 1e-5


@pytest.fixture
def full_disk(monkeypatch):
    """No database can grow. Holds the files that were opened for writing."""
    opened, connect = [], sqlite3.connect

    def limited(name, *arguments, **options):
        db = connect(name, *arguments, **options)
        if "mode=rwc" in str(name):
            opened.append(name)
            db.execute("PRAGMA max_page_count = 1")
        return db

    monkeypatch.setattr(sqlite3, "connect", limited)
    monkeypatch.setattr(builder, "_unwritable", set())
    return opened


def test_a_full_disk_gives_one_warning_and_no_retry(tuned, own_cache, full_disk):
    before, picker = own_cache.read_bytes(), autotune.Picker(tuned.bundle, "cpu", overlay=own_cache)
    with pytest.warns(AutotuneWarning, match="disk is full") as caught:
        for size in range(6):  # the file has a few free pages
            x = np.ones((3, 1013 + size + os.getpid() % 1000))
            assert picker.choose("exp", x.shape)(x) == pytest.approx(np.e)
            assert picker.choose("matmul", (*x.shape, 77))(x, np.ones((x.shape[1], 77))) == pytest.approx(x.shape[1])
    assert len(caught) == 1
    assert len(full_disk) < 8
    assert Store(own_cache).read_whole() == Store(tuned.cache).read()
    assert None not in all_binaries(own_cache)
    assert own_cache.stat().st_size == len(before)


@pytest.mark.filterwarnings("ignore:compiled kernels are not kept")
def test_a_tune_on_a_full_disk_says_so_and_loses_nothing(tuned, own_cache, full_disk):
    with pytest.raises(InputError, match=r"disk is full.*intact"):
        autotune.tune(small_network(size=21), "cpu", budget=6, cache=own_cache)
    assert Store(own_cache).read_whole().records.rows.items() >= Store(tuned.cache).read().records.rows.items()


def test_a_lock_that_another_process_holds_stops_nothing(tuned, own_cache, application):
    program = """
        session = autotune.load(sys.argv[1], sys.argv[2])
        say([is_right(session), autotune.Picker(sys.argv[2]).choose(*sys.argv[3:]).origin])
        """
    with closing(sqlite3.connect(own_cache, isolation_level=None)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        assert application(program, tuned.model, own_cache, *LAYER) == [True, "exact"]


def test_many_threads_share_a_picker_and_its_choices(tuned):
    picker = autotune.Picker(tuned.bundle, "cpu")

    def use(turn):
        size = 3 + turn % 3
        x, w = np.full((2, size), turn), np.full((size, 4), turn % 2)
        return (picker.choose("matmul", (2, size, 4))(x, w) == turn * (turn % 2) * size).all()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(use, range(120)))
    assert picker.stats()["misses"] == 120
    choice = pickle.loads(pickle.dumps(picker.choose("matmul", (2, 3, 4))))
    assert choice(np.ones((2, 3)), np.ones((3, 4))).tolist() == [[3] * 4] * 2


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_that_is_forked_in_the_middle_of_a_run_works(tuned):
    session, picker = autotune.load(tuned.bundle, device="cpu"), autotune.Picker(tuned.bundle, "cpu")
    stop = threading.Event()

    def is_right():
        return worst_error(session.run(tuned.inputs), tuned.expected) < 1e-5 and picker.choose(*LAYER)

    def keep_running():
        while not stop.is_set():
            session.run(tuned.inputs)
            picker.stats()

    with ThreadPoolExecutor(2) as pool:
        running = [pool.submit(keep_running) for _ in range(2)]
        results = [in_a_child(is_right) for _ in range(10)]
        stop.set()
    assert (results, [future.result() for future in running]) == ([True] * 10, [None] * 2)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_refused_opencl(tuned, tuned_on_opencl):
    session = autotune.load(tuned.model, tuned_on_opencl, "opencl")

    def is_refused():
        with pytest.raises(autotune.AutotuneError, match="forked child"):
            session.run(tuned.inputs)
        return True

    assert in_a_child(is_refused)


def test_writers_that_are_killed_lose_nothing_that_they_committed(cache):
    """benchmarks/field.py does this to whole tunes."""
    program = """
import itertools, os, pathlib, sys
from autotune.cache import *
for number in itertools.count():
    keys = [Key(f"cpu-{os.getpid()}", str(number), f"relu {size}") for size in range(50)]
    Store(pathlib.Path(sys.argv[1])).save(records={key: [Record("f", {}, 1, 0, "-")] for key in keys})
    print(*keys[0][:2], flush=True)
"""
    committed, generator = set(), random.Random(0)
    for _ in range(3):
        writers = [
            subprocess.Popen([sys.executable, "-c", program, cache], stdout=subprocess.PIPE, text=True)
            for _ in range(4)
        ]
        for writer in writers:
            lines = [writer.stdout.readline()]
            time.sleep(generator.random() / 50)
            writer.kill()
            committed |= {tuple(line.split()) for line in (*lines, *writer.communicate()[0].splitlines())}
    held = Counter(key[:2] for key in Store(cache).read_whole().records)
    assert (committed <= held.keys(), set(held.values())) == (True, {50})

import os
import sqlite3
import subprocess
import sys

import pytest

from autotune.cache import Key, Record, Store
from autotune.cache.binaries import Binary, find_binaries, save_binaries
from autotune.cache.text import shipped_contents
from autotune.errors import InputError
from autotune.families import all_families
from autotune.ops.catalogue import parse_problem

KEY = Key("cpu-1", "2", "matmul 4x4x4")


def record(mr, time_ms=1.0):
    return Record("pointwise", {"mr": mr, "order": "pixels"}, time_ms, 0, "-")


def sql(path, *statements):
    with sqlite3.connect(path) as db:
        results = [db.execute(statement).fetchall() for statement in statements]
    db.close()
    return results


def test_the_file_identifies_itself(tmp_path):
    path = tmp_path / "odd ?#% name" / "app.atc"
    Store(path).save(records={KEY: [record(1)]})
    assert sql(path, "PRAGMA application_id", "PRAGMA user_version", "PRAGMA journal_mode") == [
        [(0x41544331,)],
        [(2,)],
        [("delete",)],
    ]
    assert list(path.parent.iterdir()) == [path]
    assert Store(path).read().records == {KEY: [record(1)]}


def test_a_new_ranking_goes_before_what_was_there(cache):
    Store(cache).save(records={KEY: [record(1), record(2)]})
    Store(cache).save(records={KEY: [record(3), record(1, 0.5)]})
    assert Store(cache).read().records[KEY] == [record(3), record(1, 0.5), record(2)]


def cut_off(path):
    path.write_bytes(path.read_bytes()[:5000])


def scrambled(path):
    path.write_bytes(path.read_bytes()[:4096] + b"\xa5" * (path.stat().st_size - 4096))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_text("some notes\n" * 50), "not an autotune cache"),
        (lambda path: path.write_text("\n"), "not an autotune cache"),
        (lambda path: (path.unlink(), sql(path, "CREATE TABLE mine (x)")), "another program's"),
        (lambda path: sql(path, "PRAGMA user_version = 99"), "newer autotune"),
        (lambda path: sql(path, "DROP TABLE records"), "damaged"),
        (lambda path: sql(path, "INSERT INTO links VALUES ('cpu-1', '{')"), "damaged"),
        (cut_off, "damaged"),
        (scrambled, "damaged"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_and_left_as_it_is(spoil, message, cache):
    Store(cache).save(records={KEY: [record(1)]})
    spoil(cache)
    before = cache.read_bytes()
    for use in (Store(cache).read, lambda: Store(cache).open_for_tuning({"cpu-1": {}})):
        with pytest.raises(InputError, match=message):
            use()
    assert cache.read_bytes() == before


def test_writers_in_several_processes_lose_nothing(cache):
    program = """
import sys, pathlib
from autotune.cache import *
for number in range(25):
    Store(pathlib.Path(sys.argv[1])).save(records={Key(sys.argv[2], "", str(number)): [Record("f", {}, 1, 0, "")]})
"""
    writers = [subprocess.Popen([sys.executable, "-c", program, cache, str(number)]) for number in range(4)]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert len(Store(cache).read().records) == 100


def test_a_damaged_binary_is_never_returned(cache):
    save_binaries(cache, [Binary("x86/gcc 12", ("a", "b"), b"code")])
    assert [(b.symbols, b.content) for b in find_binaries(cache, "x86/gcc 12", ["a", "c"])] == [(("a",), b"code")]
    sql(cache, "UPDATE binaries SET content = X'636f6466'")
    with pytest.warns(RuntimeWarning, match="damaged"):
        assert find_binaries(cache, "x86/gcc 12", ["a"]) == []


def test_a_new_compiler_drops_the_old_ones_binaries_and_no_compiler_takes_any(cache):
    save_binaries(cache, [Binary("x86/gcc 12", ("a",), b"old"), Binary("arm/gcc 12", ("a",), b"arm")])
    assert find_binaries(cache, "x86/gcc 13", ["a"]) == []
    save_binaries(cache, [Binary("x86/gcc 13", ("b",), b"new")])
    assert [binary.content for binary in find_binaries(cache, "x86/", ["a", "b"])] == [b"new"]
    assert sql(cache, "SELECT COUNT(*) FROM binaries") == [[(2,)]]


def test_a_limit_evicts_the_oldest_binaries(cache):
    for symbol in "abc":
        save_binaries(cache, [Binary("t/c", (symbol,), os.urandom(100))], limit=250)
    assert sorted(binary.symbols for binary in find_binaries(cache, "t/c", "abc")) == [("b",), ("c",)]


def test_shipped_tunings_name_todays_problems_and_parameters():
    records = shipped_contents().records
    assert records
    for key, (winner,) in records.items():
        family, problem = all_families()[f"{key.device.partition('-')[0]}/{winner.family}"], parse_problem(key.problem)
        assert (problem.text, family.applies(problem)) == (key.problem, True)
        assert winner.config.keys() <= family.space.parameters.keys()

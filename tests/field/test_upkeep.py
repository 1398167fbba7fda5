"""merge, import, diff, pin, prune and check."""

import itertools
import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from networks import small_network, worst_error

import autotune
from autotune.backends import machine as machine_module
from autotune.backends.cpu import backend as cpu_backend
from autotune.cache import Contents, Key, ModelKey, Pin, Record, Store, StoredLayer, StoredPlan
from autotune.cache.binaries import all_binaries
from autotune.cache.text import from_text, to_text

DATES = st.sampled_from(["2026-01-01T00:00:00.000Z", "2026-02-01T00:00:00.000Z"])
KEYS = st.builds(Key, st.just("cpu-1"), st.sampled_from(["", "2"]), st.just("relu 4"))
CONFIGS = st.fixed_dictionaries({"mr": st.integers(1, 3)})
RECORDS = st.builds(
    Record,
    st.just("f"),
    CONFIGS,
    st.sampled_from([1.0, 2.0]),
    st.just(0),
    st.sampled_from("ab"),
    st.integers(0, 2),
    DATES,
)
LAYERS = st.tuples(st.builds(StoredLayer, st.just("cpu/f"), CONFIGS, st.just("a")))


@st.composite
def caches(draw):
    contents = Contents()
    rankings = st.lists(RECORDS, min_size=1, max_size=4, unique_by=lambda r: (r.config["mr"], r.source))
    contents.records.update(draw(st.dictionaries(KEYS, rankings)))
    contents.pins.update(draw(st.dictionaries(KEYS, st.builds(Pin, st.sampled_from(["", "f"]), CONFIGS, DATES))))
    plans = st.builds(StoredPlan, LAYERS, st.just(()), st.just("2"), st.just(0), DATES)
    contents.plans.update(draw(st.dictionaries(st.just(ModelKey("m", "cpu-1", 2, "cpu")), plans)))
    return contents


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(caches(), caches(), caches())
def test_merging_ignores_order_and_repeats_and_text_reads_back(a, b, c):
    merged = a.merged(b).merged(c)
    assert all(x.merged(y.merged(z)) == merged for x, y, z in itertools.permutations([a, b, c]))
    assert merged.merged(b) == merged == from_text(to_text(merged), "text")


def test_of_two_winners_the_faster_leads_and_a_later_measurement_replaces_its_own():
    key, (a, b) = Key("cpu-1", "2", "relu 4"), (Contents(), Contents())
    a.records[key] = [Record("f", {"mr": 1}, 1, 0, "s", 0, "2026-01"), Record("f", {"mr": 2}, 5, 0, "s", 1, "2026-01")]
    b.records[key] = [Record("f", {"mr": 3}, 2, 0, "s", 0, "2026-02")]
    assert [record.config["mr"] for record in a.merged(b).records[key]] == [1, 3, 2]
    b.records[key] = [*b.records[key], Record("f", {"mr": 1}, 3, 0, "s", 1, "2026-02")]
    assert [record.config["mr"] for record in a.merged(b).records[key]] == [3, 1, 2]


def test_merge_and_diff_of_files(tuned, call, tmp_path):
    other, ab, ba = (tmp_path / f"{name}.atc" for name in ("other", "ab", "ba"))
    autotune.tune(small_network(size=20), "cpu", budget=0.1, cache=other, threads=1)
    autotune.tune(small_network(size=6), "cpu", budget=0.1, cache=other)
    call("cache", "merge", tuned.cache, other, "--output", ab)
    call("cache", "merge", other, tuned.cache, "--output", ba)
    assert Store(ab).read() == Store(ba).read()
    assert len({frozenset((b.symbols, b.content) for b in all_binaries(path)) for path in (ab, ba)}) == 1
    before = ab.read_bytes()
    assert call("cache", "merge", other, ba, "--cache", ab, "--json")["changed"] == 0
    assert len(ab.read_bytes()) == len(before)
    assert "the same" in call("cache", "diff", ab, ba)
    added = [c for c in call("cache", "diff", tuned.cache, ab, "--json")["changes"] if "6x6" in c["subject"]]
    assert {(change["change"], change["kind"]) for change in added} == {("added", "winner")}
    assert "removed" in call("cache", "diff", ab, tuned.cache)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", " \n\n").encode("utf-16"),
    ],
)
def test_the_text_form_is_sorted_and_restores_the_plan(saved, tuned, call, cache, tmp_path):
    text = call("cache", "export", "--cache", tuned.cache, "--output", "-")
    assert text.splitlines() == sorted(text.splitlines())
    (tmp_path / "tuning.tsv").write_bytes(saved(text))
    call("cache", "import", tmp_path / "tuning.tsv", "--cache", cache)
    call("cache", "export", "--cache", cache, "--output", tmp_path / "again.tsv")
    assert (tmp_path / "again.tsv").read_text() == text
    call("cache", "check", "--model", tuned.model, "--cache", cache)


def test_a_pin_is_served_and_survives_tuning_merging_and_pruning(tuned, own_cache, call):
    def served():
        session = autotune.load(tuned.model, own_cache, "cpu")
        assert worst_error(session.run(tuned.inputs), tuned.expected) < 1e-5
        choice = autotune.Picker(own_cache, "cpu").choose(layer.op, layer.shape)
        return session.layers[0].family, session.layers[0].config["mr"], choice.pinned and choice.config["mr"]

    layer, options = autotune.load(tuned.model, own_cache, "cpu").layers[0], ("--cache", own_cache, "--device", "cpu")
    pin = ("cache", "pin", "--model", tuned.model, "--layer", layer.name, *options)
    assert "breaks the constraint" in call(*pin, "--config", "mr=999", status=2)
    call(*pin, "--family", "direct", "--config", "mr=9 nv=1")
    assert served() == ("direct", 9, 9)
    call("tune", "--model", tuned.model, "--budget", "2s", *options)
    call("cache", "merge", tuned.cache, "--cache", own_cache)
    call("cache", "prune", "--cache", own_cache)
    assert served() == ("direct", 9, 9)
    assert "Pinned" in call("cache", "show", "--cache", own_cache)
    call("cache", "export", "--cache", own_cache, "--output", own_cache.with_suffix(".tsv"))
    call("cache", "pin", "--op", layer.op, "--shape", layer.shape, "--remove", *options)
    call("cache", "import", own_cache.with_suffix(".tsv"), "--cache", own_cache)
    assert served()[2] is False


@pytest.fixture
def new_compiler(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))  # or its binaries would replace those that the tests share
    for module in (machine_module, cpu_backend):
        monkeypatch.setattr(module, "compiler_identity", lambda *_: "cc 99")


def test_a_new_compiler_is_reported_and_repaired_without_a_search(tuned, own_cache, call, new_compiler):
    check = ("cache", "check", "--model", tuned.model, "--cache", own_cache)
    (result,) = call(*check, "--json", status=1)["results"]
    assert {(gap["origin"], gap["reason"]) for gap in result["gaps"]} == {
        ("stale", "the compiler has changed to cc 99")
    }
    call("cache", "check", "--model", tuned.model, "--cache", tuned.bundle)  # it brings the code that was measured
    report = autotune.tune(tuned.model, "cpu", budget=6, cache=own_cache)
    assert report.problems < report.trials <= 4 * report.problems
    assert "100%" in call(*check)
    assert autotune.tune(tuned.model, "cpu", budget=6, cache=own_cache).trials == 0
    assert "stale" in {key.origin for key in Store(own_cache).read().losses}


def test_stale_entries_are_repaired_without_their_model(tuned, own_cache, call, new_compiler):
    problems = [key.problem.split(" ", 1) for key in Store(own_cache).read().records]
    tune = ("tune", "--stale", "--device", "cpu", "--cache", own_cache, "--json")
    assert 0 < call(*tune)["trials"] <= 4 * len(problems)
    assert {autotune.Picker(own_cache, "cpu").choose(*problem).origin for problem in problems} == {"exact"}
    assert call(*tune)["trials"] == 0
    call("cache", "check", "--model", tuned.model, "--cache", own_cache)


def test_prune_drops_what_is_stale(own_cache, call, new_compiler):
    before = own_cache.read_bytes()
    counted = call("cache", "prune", "--cache", own_cache, "--dry-run", "--json")["removed"]
    assert own_cache.read_bytes() == before
    assert call("cache", "prune", "--cache", own_cache, "--json")["removed"] == counted
    assert {name for name, rows in Store(own_cache).read().rows.items() if rows} == {"devices"}
    assert own_cache.stat().st_size < len(before)


def test_prune_keeps_what_serves(tuned, own_cache, call, cpu_machine):
    assert call("cache", "prune", "--cache", own_cache, "--json")["removed"].keys() <= {"binaries"}
    autotune.tune(small_network(size=5), "cpu", budget=0.1, cache=own_cache)
    call("cache", "prune", "--cache", own_cache, "--model", tuned.model)
    assert Store(own_cache).read() == Store(tuned.cache).read()
    call("cache", "prune", "--cache", own_cache, "--drop-device", cpu_machine.cpu.key)
    assert Store(own_cache).read() == Contents()


def test_check_names_each_gap(tuned, call, cpu_machine, tmp_path):
    check = ("cache", "check", "--model", tuned.model)
    assert "this shape is not tuned" in call(*check, "--cache", tuned.cache, "--input-shape", "1x3x9x9", status=1)
    other = replace(cpu_machine.cpu, name="another chip")
    text = to_text(Store(tuned.cache).read()).replace(cpu_machine.cpu.key, other.key)
    (tmp_path / "other.tsv").write_text(text.replace(f'"{cpu_machine.cpu.name}"', '"another chip"'))
    call("cache", "import", tmp_path / "other.tsv", "--cache", tmp_path / "other.atc")
    assert "--all-devices" in call(*check, "--cache", tmp_path / "other.atc", status=1)
    assert "another chip" in call(*check, "--cache", tmp_path / "other.atc", "--all-devices")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("export --output test.atc", "would be lost"),
        ("export --output notes.txt", "would be lost"),
        ("export --output .", "is a folder"),
        ("export --output a.atc --with-weights", "one model"),
        ("export --output notes.txt/a.atc", "cannot make the folder"),
        ("import notes.txt", "neither a cache nor its text form"),
        ("import conflict.tsv", "line 3 of .* is a conflict marker"),
        ("import cut.tsv", "malformed or cut off"),
        ("import newer.tsv", "newer autotune"),
        ("merge good.tsv missing.atc", "no cache at"),
        ("diff missing.atc", "no cache at"),
        ("pin --op matmul", "--op with --shape"),
        ("pin --op matmul --shape 4x4x4 --family winograd", "does not run"),
        ("pin --op matmul --shape 4x4x4 --config mr", "malformed configuration"),
        ("pin --op matmul --shape 4x4x4 --config mrr=1", "did you mean 'mr'"),
        ("prune --drop-device phone", "unknown device"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(arguments, message, own_cache, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    header = to_text(Contents())
    texts = {
        "notes.txt": "mine",
        "conflict.tsv": f"{header}<<<<<<< HEAD\n",
        "newer.tsv": "# autotune cache, format 99\n",
    }
    texts |= {"cut.tsv": f"{header}records\tcpu-1\t2\trelu 4\t0\tf", "good.tsv": f"{header}devices\tcpu-1\t{{}}\n"}
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    (line,) = call("cache", *arguments.split(), "--cache", own_cache, status=2).splitlines()
    assert re.search(message, line)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before

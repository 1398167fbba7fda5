"""Bundles of models with open sizes."""

import json
import pickle
import sqlite3
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from models.onnx_models import model_of, saved
from open_models import assert_right, decoder, decoder_inputs, picker, picker_inputs, store_plans

import autotune
from autotune.backends.cpu import compiler
from autotune.cache import Store
from autotune.cli.app import run
from autotune.errors import InputError
from autotune.graph.outline import from_outline, to_outline
from autotune.models import read_open
from autotune.models.axes import OpenShapes
from autotune.models.open_sizes import read_to_tune
from autotune.ops.dims import Scope
from autotune.ops.limits import refusal
from autotune.planning.anchors import anchor_sizes
from autotune.planning.model import Model
from autotune.planning.model_source import ModelSource
from autotune.planning.planner import decide
from autotune.runtime import load
from autotune.selection.lookup import Knowledge

RUN = """
    import pickle
    with open(sys.argv[1], "rb") as file:
        jobs = pickle.load(file)
    sessions = [autotune.load(model, **options) for model, options, _ in jobs]
    outputs = [[session.run(inputs) for inputs in job[2]] for session, job in zip(sessions, jobs)]
    with open(sys.argv[1], "wb") as file:
        pickle.dump(outputs, file)
    say([[note for s in sessions for note in s.notes], "autotune.planning.planner" in sys.modules])
    """
STEPS = [decoder_inputs(*size) for size in ((1, 7, 0), (1, 1, 7), (3, 20, 40), (1, 4, 3))]
PICKS = [picker_inputs(*size) for size in ((30, 11), (5, 0), (200, 200))]


def shipped(folder, write, **axes):
    files = SimpleNamespace(model=write(folder), cache=folder / "cache.atc", bundle=folder / "app.atc")
    store_plans(files.model, files.cache, **axes)
    options = ("--model", files.model, "--cache", files.cache, "--output", files.bundle, "--with-weights")
    assert run(["cache", "export", *map(str, options)]) == 0
    return files


@pytest.fixture(scope="module")
def steps(tmp_path_factory):
    return shipped(tmp_path_factory.mktemp("decoder"), decoder, length="4,16", past=3)


@pytest.fixture(scope="module")
def picks(tmp_path_factory):
    return shipped(tmp_path_factory.mktemp("picker"), picker, rows=24)


@pytest.fixture
def without_a_compiler(application, tmp_path):
    """Runs jobs of a model's file, what to load, how, and inputs. Returns the notes, and whether it planned."""

    def without_a_compiler(*jobs):
        (file := tmp_path / "jobs").write_bytes(pickle.dumps([job[1:] for job in jobs]))
        found = application(RUN, file)
        for (path, _, _, given), made in zip(jobs, pickle.loads(file.read_bytes()), strict=True):
            for inputs, outputs in zip(given, made, strict=True):
                assert_right(path, inputs, outputs)
        return found

    return without_a_compiler


def test_every_size_runs_with_no_compiler_and_no_planner(steps, picks, without_a_compiler):
    jobs = (steps.model, steps.bundle, {}, STEPS), (picks.model, picks.bundle, {}, PICKS)
    assert without_a_compiler(*jobs) == [[], False]
    with closing(sqlite3.connect(steps.bundle)) as db:
        sizes = [size for (size,) in db.execute("SELECT length(content) FROM arrays")]
    assert sum(sizes) < 4 * 64 * (50 + 2 * 20 + 2.5 * 64)  # the product's as they are, and packed


def test_a_bundle_has_the_kernels_that_load_asks_for(steps, picks, without_a_compiler, call, tmp_path):
    bare = tmp_path / "bare.atc"
    call("cache", "export", "--model", steps.model, "--axis", "length=4,16", "--cache", steps.cache, "--output", bare)
    ways = ({}, {"axes": {"length": "4,16", "past": 3}}, {"axes": {"length": 2}})
    jobs = [(steps.model, steps.model, {"cache": bare, **way}, STEPS) for way in ways]
    jobs += [(steps.model, steps.bundle, {"axes": {"length": 9}}, STEPS)]
    jobs += [(picks.model, picks.model, {"cache": picks.bundle}, PICKS)]
    assert without_a_compiler(*jobs) == [[], True]


def test_a_size_from_the_data_is_taken_as_it_was_tuned_whatever_size_is_read(picks, cpu_machine):
    tuned = Model(read_to_tune(picks.model, {"x": (24, 64), "score": (24,)}))
    anchor = decide(tuned, cpu_machine, "cpu", Knowledge(Store(picks.cache).read()))
    graph = read_open(picks.model, axes := OpenShapes({"x": (1, 64), "score": (1,)}))
    (found,), (kept, _) = axes.read, anchor.network.outputs["y"].shape
    assert kept != axes.typical[found]
    assert anchor_sizes(anchor, graph, axes) == {"rows": 24, found: kept}


def test_a_bad_size_is_named_and_the_session_goes_on(steps):
    session = autotune.load(steps.bundle)
    assert (session.inputs["ids"], session.open_axes["keys"]) == ((1, 16), (0, 1))
    for inputs, message in (
        (decoder_inputs(1, 21, 3), "^length is 21; this model takes at most 20$"),
        (STEPS[0] | {"gate": np.zeros((1, 5))}, "^axis 1 of input 'gate' is 5; .* length there, which is 7$"),
        (STEPS[0] | {"keys": np.zeros((1, 3, 9))}, r"give \?x\?x64"),
    ):
        with pytest.raises(InputError, match=message):
            session.run(inputs)
    first = session.run(STEPS[0])
    assert_right(steps.model, second := STEPS[1] | {"keys": first["present"]}, session.run(second))
    with pytest.raises(InputError, match="length is 30"):
        autotune.load(steps.bundle, input_shapes={"ids": (1, 30), "keys": (1, 0, 64)})


def test_its_outline_is_planned_again_where_its_code_is_not_trusted(steps, picks):
    for files, given in ((steps, STEPS), (picks, PICKS)):
        session = autotune.load(files.bundle, binaries=False)
        for inputs in given:
            assert_right(files.model, inputs, session.run(inputs))
        assert session.notes == []


def test_another_processor_with_no_compiler_borrows_the_program(picks, cpu_machine, monkeypatch):
    monkeypatch.setattr(load, "machine_for", lambda *_: replace(cpu_machine, cpu=replace(cpu_machine.cpu, name="twin")))
    monkeypatch.setattr(compiler, "_find", lambda _: [])
    session = autotune.load(picks.bundle)
    assert {layer.origin for layer in session.layers} == {"near-device"}
    assert_right(picks.model, PICKS[0], session.run(PICKS[0]))


def test_an_open_batch_starts_at_one_and_serves_the_others(tmp_path, cache, call, without_a_compiler):
    path = saved(model_of("(float[n,64] x) => (float[n,64] y) { y = MatMul(x, w) }", w=(64, 64)), tmp_path)
    store_plans(path, cache, n=1)
    call("cache", "export", "--model", path, "--cache", cache, "--with-weights", "--output", tmp_path / "app.atc")
    given = [{"x": picker_inputs(rows, 0)["x"]} for rows in (1, 9)]
    assert without_a_compiler((path, tmp_path / "app.atc", {}, given)) == [[], False]


def test_pruning_and_checking_find_what_a_tune_stored(picks, call, cache):
    store_plans(picks.model, cache, rows="8,24")
    for sizes, left in (((), 2), (("--axis", "rows=8,24"), 2), (("--axis", "rows=24"), 1)):
        options = ("--model", picks.model, "--cache", cache, *sizes)
        call("cache", "prune", *options)
        results = call("cache", "check", *options, "--json")["results"]
        assert [result["covered"] for result in results] == [result["layers"] for result in results]
        assert (len(results), len(Store(cache).read().plans)) == (left, left)


def test_an_outline_cannot_lose_its_guards_or_use_a_size_too_early(tmp_path):
    def changed(write, change):
        graph = (
            ModelSource(write(tmp_path))
            .open(axes := OpenShapes(values={"length": 4} if write is decoder else {}))
            .graph
        )
        header, *lines = to_outline(graph, axes)
        change(header := json.loads(header))
        return from_outline([json.dumps(header), *lines], None, axes := Scope()), axes

    graph, axes = changed(decoder, lambda header: header["axes"][0].clear())
    shapes = {name: x.shape for name, x in decoder_inputs(1, 21, 0).items()}
    assert refusal(graph.input_shapes, axes.guards, shapes) == "length is 21; this model takes at most 20"

    def read_at_once(header):
        for atom in header["sizes"]["atoms"]:
            atom[2] = 0

    for change in (
        read_at_once,
        lambda header: header["axes"][1].clear(),
        lambda header: header["sizes"]["sizes"][0].append(["1", 0]),
        lambda header: header["sizes"]["atoms"].append(["quotient", "", 0, [[1, 0]], [[0]]]),
    ):
        with pytest.raises(InputError, match="a stored graph cannot be read"):
            changed(picker, change)


def test_limits_in_words():
    scope = Scope()
    scope.typical, scope.batches = {"n": 1, "side/8": 4, "new": 3, "past": 2}, {"n"}
    n, steps, new, past = map(scope.axis, scope.typical)
    inputs, guards = {"x": (n, 8 * steps), "y": (new, past)}, [steps // 2 - 1, 100 - new - past, 9000 - 2 * n * new]
    for x, y, message in (
        ((1, 16), (0, 100), None),
        ((1, 20), (1, 1), "side is 20; this model takes steps of 8, such as 16"),
        ((1, 8), (1, 1), "side is 8; this model takes at least 16"),
        ((1, 16), (1, 100), "new+past is 101; this model takes at most 100"),
        ((50, 16), (91, 0), "n*new is 4550; this model takes at most 4500"),
    ):
        assert refusal(inputs, guards, {"x": x, "y": y}) == message


def test_other_instructions_and_no_compiler_give_generic_kernels(tmp_path, cpu_machine, monkeypatch):
    text = "(float[1,3,5,n] x) => (float[1,4,3,m] y) { y = Conv(x, w) }"
    files = shipped(tmp_path, lambda folder: saved(model_of(text, w=(4, 3, 3, 3)), folder), n="8,16")
    cpu = replace(cpu_machine.cpu, name="older", instruction_set="generic", features=(), driver="")
    monkeypatch.setattr(load, "machine_for", lambda *_: replace(cpu_machine, cpu=cpu))
    monkeypatch.setattr(compiler, "_find", lambda _: [])
    session = autotune.load(files.bundle)
    assert all(layer.generic for layer in session.layers)
    for width in (16, 3, 41):
        assert_right(
            files.model, x := {"x": np.sin(np.arange(15 * width, dtype="f4")).reshape(1, 3, 5, -1)}, session.run(x)
        )
    with pytest.raises(InputError, match="n is 2; this model takes at least 3"):
        session.run({"x": np.zeros((1, 3, 5, 2))})


def test_sizes_that_cannot_be_expressed_are_held_one_by_one(tmp_path, call):
    text = '(float[1,2,n,n] x) => (float[1,2,m,m] y) { y = Pad<mode="reflect">(x, pads) }'
    path, bundle = saved(model_of(text, pads=np.array([0, 0, 9, 9] * 2)), tmp_path), tmp_path / "app.atc"
    options = ("--model", path, "--axis", "n=3,4", "--with-weights", "--no-binaries", "--output", bundle, "--json")
    assert (
        "only at the sizes that were given or tuned, since layer 'y'" in call("cache", "export", *options)["notes"][0]
    )
    session = autotune.load(bundle)
    assert session.run({"x": np.ones((1, 2, 4, 4))})["y"].shape == (1, 2, 22, 22)
    with pytest.raises(InputError, match="load the model's own file"):
        session.run({"x": np.ones((1, 2, 5, 5))})

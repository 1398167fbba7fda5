import os
import platform
import random
import shutil
import sqlite3
import warnings
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from libraries import require
from networks import small_network, worst_error

import autotune
from autotune.backends.cpu.discovery import find_cpu
from autotune.backends.opencl.device import OpenclDevice
from autotune.bundles.weights.recipes import Recipes
from autotune.cache import Contents, Store
from autotune.cache.binaries import Binary, all_binaries, save_binaries
from autotune.cache.bundle import reading_bundle, writing_bundle
from autotune.cache.text import to_text
from autotune.errors import InputError
from autotune.native import engine as engine_module
from autotune.runtime import builder


@pytest.mark.slow
def test_a_start_with_no_home_no_compiler_and_a_read_only_folder(tuned, application, tmp_path):
    folder = tmp_path / "my app ?#%41"
    folder.mkdir()
    bundle = Path(shutil.copy(tuned.bundle, folder / "app.atc"))
    bundle.chmod(0o444)
    folder.chmod(0o555)
    found = application(
        """
        warnings.simplefilter("error")
        started = []
        sys.addaudithook(lambda event, _: started.append(event) if event == "subprocess.Popen" else None)
        session = autotune.load(sys.argv[1])
        right, imported = is_right(session), {"onnx", "yaml", "optuna", "numpy.random"} & set(sys.modules)
        choice = autotune.Picker(sys.argv[1]).choose("conv2d", (2, 5, 9, 11), out_channels=7, kernel=(2, 3), stride=2)
        chosen = choice(np.ones((2, 5, 9, 11)), np.ones((7, 5, 2, 3)), np.arange(7.0))
        from_file = autotune.load(sys.argv[2], sys.argv[1])
        layers = {(layer.origin, layer.generic) for layer in (*session.layers, *from_file.layers)}
        say([right, is_right(from_file), list(imported), started, list(layers), chosen[1, :, 3, 4].tolist()])
        """,
        bundle,
        tuned.model,
    )
    assert found == [True, True, [], [], [["exact", False]], [30, 31, 32, 33, 34, 35, 36]]
    assert (list(folder.iterdir()), bundle.read_bytes()) == ([bundle], tuned.bundle.read_bytes())


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the bundle is not for x86-64")
@pytest.mark.parametrize(("processor", "instruction_set"), [("Haswell", "avx2"), ("Nehalem", "generic")])
def test_an_emulated_processor_gets_code_that_it_can_execute(processor, instruction_set, tuned, application):
    require("qemu-x86_64")
    if instruction_set == "avx2" and find_cpu().instruction_set == "generic":
        pytest.skip("this processor lacks AVX2")
    program = """
    from autotune.backends.cpu.discovery import find_cpu
    say([find_cpu().instruction_set, find_cpu().features, is_right(autotune.load(sys.argv[1], device="cpu"))])
    """
    emulator = [shutil.which("qemu-x86_64"), "-cpu", processor]
    assert application(program, tuned.bundle, emulator=emulator) == [instruction_set, [], True]


def test_another_model_runs_on_generic_kernels_and_fewer_cores_on_the_tuned_ones(tuned, application):
    found = application(
        """
        other = autotune.load("mobilenet_v2", sys.argv[1], input_shapes={"input": (1, 3, 32, 32)})
        from autotune.models import read_model
        graph = read_model("mobilenet_v2", {"input": (1, 3, 32, 32)})
        inputs = graph.random_inputs()
        close = np.allclose(other.run(inputs)["output"], graph.reference(inputs)["output"], atol=1e-3)
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        alone = autotune.load(sys.argv[1])
        layers = {(layer.config["threads"], layer.generic) for layer in alone.layers}
        say([bool(close), all(layer.generic for layer in other.layers), is_right(alone), list(layers)])
        """,
        tuned.bundle,
    )
    assert found == [True, True, True, [[1, False]]]


@pytest.mark.slow
def test_opencl_starts_from_a_bundle_without_a_build_from_source(tuned, opencl_machine, call, application, tmp_path):
    cache, bundle = tmp_path / "both.atc", tmp_path / "both-bundle.atc"
    autotune.tune(tuned.model, "opencl", budget=0.1, cache=cache, placement="opencl")
    call("cache", "export", "--cache", cache, "--output", bundle)
    program = """
        from autotune.backends.opencl.backend import BACKEND
        build, kinds = BACKEND.load, []
        BACKEND.load = lambda *given: kinds.append(type(given[2]).__name__) or build(*given)
        session = autotune.load(sys.argv[1], sys.argv[2], device="opencl", placement="opencl")
        say([is_right(session), sorted(set(kinds)), list({layer.backend for layer in session.layers})])
        """
    # Without a linker on the path, PoCL cannot make machine code either.
    path = {"PATH": os.environ["PATH"]} if "3.0" in opencl_machine.beside.driver else {}
    assert application(program, tuned.model, bundle, **path) == [True, ["bytes"], ["opencl"]]


@pytest.mark.slow
def test_a_gpu_that_is_not_attached_brings_the_binaries_of_its_tune(tuned, opencl_machine, call, cache, monkeypatch):
    monkeypatch.setattr(OpenclDevice, "is_cpu", False)
    autotune.tune(small_network(size=4), "opencl", budget=0.1, cache=cache, placement="opencl")
    monkeypatch.setattr("autotune.backends.opencl.backend.OpenclBackend.attached", lambda self, device: None)
    notes = call("cache", "export", "--cache", cache, "--output", cache.with_name("app.atc"), "--json")["notes"]
    assert [note for note in notes if "only a timed default" not in note] == []
    driver = opencl_machine.beside.driver_build
    held = [binary for binary in all_binaries(cache.with_name("app.atc")) if binary.toolchain.endswith(driver)]
    assert {type(binary.code) for binary in held} == {bytes}


@pytest.fixture
def loaded_code(monkeypatch):
    """All the libraries that a new engine is given."""
    loaded, load = [], engine_module.Engine.load
    monkeypatch.setattr(
        builder, "_engine", builder.Builder(autotune.Picker(None, "cpu")._state.machine, Path()).engine()
    )
    monkeypatch.setattr(builder._engine, "functions", {})
    monkeypatch.setattr(
        engine_module.Engine, "load", lambda self, code, names: loaded.append(code) or load(self, code, names)
    )
    return loaded


def test_damage_never_gives_a_wrong_output_or_loads_a_damaged_binary(tuned, loaded_code, tmp_path):
    """AUTOTUNE_CORRUPTIONS asks for more."""
    whole, path, generator = tuned.bundle.read_bytes(), tmp_path / "damaged.atc", random.Random(0)
    outcomes = {"right": 0, "refused": 0}
    for turn in range(int(os.environ.get("AUTOTUNE_CORRUPTIONS", "150"))):
        data, start = bytearray(whole), generator.randrange(generator.choice([100, 50_000, len(whole), len(whole)]))
        if turn % 4 == 0:
            del data[start:]
        elif turn % 4 == 1:
            data[start : start + 512] = generator.randbytes(len(data[start : start + 512]))
        for _ in range(generator.choice([1, 1, 30]) * (turn % 4 > 1)):
            data[start] ^= 1 << generator.randrange(8)
            start = generator.randrange(len(whole))
        path.write_bytes(data)
        builder._engine.functions.clear()
        try:
            with warnings.catch_warnings(action="ignore"):
                assert worst_error(autotune.load(path, device="cpu").run(tuned.inputs), tuned.expected) < 1e-5
                assert autotune.Picker(path, "cpu").choose("matmul", (8, 8, 8)).backend == "cpu"
            outcomes["right"] += 1
        except autotune.AutotuneError as error:
            assert "\n" not in str(error)
            outcomes["refused"] += 1
    built = all_binaries(autotune.runtime.sources.Sources(path).built)
    assert set(loaded_code) <= {binary.content for binary in (*all_binaries(tuned.bundle), *built)}
    assert min(outcomes.values()) > 10, outcomes


def test_weights_are_stored_once_unless_they_are_wanted_packed(tuned, call, tmp_path):
    def held(path):
        with closing(sqlite3.connect(path)) as db:
            queries = ("PRAGMA user_version", "SELECT sum(length(content)) FROM arrays")
            return [db.execute(query).fetchone()[0] for query in queries]

    export = ("cache", "export", "--cache", tuned.cache, "--model", tuned.model, "--output", tmp_path / "packed.atc")
    assert "--with-weights too" in call(*export, "--packed-weights", status=2)
    call(*export, "--with-weights", "--packed-weights")
    (lean_format, lean), (packed_format, packed) = map(held, (tuned.bundle, tmp_path / "packed.atc"))
    assert (lean_format, packed_format) == (3, 2)
    assert lean < tuned.model.stat().st_size < packed
    sessions = [autotune.load(tmp_path / "packed.atc"), autotune.load(tuned.model, tuned.cache, device="cpu")]
    sessions += [autotune.load(tuned.bundle), autotune.load(tuned.bundle, binaries=False)]
    assert len({session.run(tuned.inputs)["y"].tobytes() for session in sessions}) == 1


def test_a_recipe_from_elsewhere_stays_inside_its_memory(tmp_path):
    """As in a bundle whose checksums were made to fit."""
    values, generator = np.arange(600, dtype=np.float32).reshape(20, 30).T, random.Random(0)
    words, arrays = Recipes([values]).of_constant(values)
    with writing_bundle(tmp_path / "app.atc", Contents()) as writer:
        changes = [(generator.randrange(len(words)), generator.choice([-1, 0, 3, 99, 2**62])) for _ in range(300)]
        stored = [writer.add_constant(words, arrays)]
        for number, (at, word) in enumerate(changes):
            writer.manifest[f"changed {number}"] = [*words[:at], word, *words[at + 1 :]]
            stored.append({f"changed {number}": next(iter(stored[0].values()))})
    with reading_bundle(tmp_path / "app.atc") as bundle:
        assert bundle.constant(stored[0]).tobytes() == values.tobytes()
        refusals = []
        for constant in stored[1:]:
            try:
                bundle.constant(constant)
            except InputError as error:
                refusals.append(str(error))
    assert len(refusals) > 100
    assert all("recipe" in refusal for refusal in refusals)


def test_damaged_code_is_named_once_and_replaced(tuned, application, call, tmp_path):
    bundle = Path(shutil.copy(tuned.bundle, tmp_path / "app.atc"))
    with closing(sqlite3.connect(bundle)) as db, db:
        holding = "SELECT binary FROM symbols WHERE symbol LIKE"
        tuned_code = f"{holding} 'depthwise%' EXCEPT {holding} 'softmax%'"  # the generic library has both
        db.execute(f"UPDATE binaries SET content = zeroblob(length(content)) WHERE id IN ({tuned_code})")
    program = """
        with warnings.catch_warnings(record=True) as caught:
            sessions = [autotune.load(sys.argv[1]) for _ in range(2)]
        say([is_right(sessions[1]), any(layer.generic for layer in sessions[1].layers), len(caught)])
        """
    assert application(program, bundle) == [True, True, 2]  # that it is damaged, and that generic kernels stand in
    assert "checksums" in call("cache", "check", "--model", tuned.model, "--cache", bundle, status=1)


def test_code_that_is_not_trusted_is_not_loaded(tuned, own_cache, loaded_code):
    planted = [Binary(b.toolchain, b.symbols, b.content + b"planted") for b in all_binaries(own_cache)]
    save_binaries(own_cache, planted)
    for model, cache in ((tuned.model, own_cache), (tuned.bundle, None)):
        session = autotune.load(model, cache, device="cpu", binaries=False)
        assert worst_error(session.run(tuned.inputs), tuned.expected) < 1e-5
    assert not [code for code in loaded_code if code.endswith(b"planted")]
    builder._engine.functions.clear()
    autotune.load(tuned.model, own_cache, device="cpu")
    assert [code for code in loaded_code if code.endswith(b"planted")]


def test_an_overlay_takes_local_tuning_and_the_bundle_stays(tuned, call, tmp_path):
    before, overlay = tuned.bundle.read_bytes(), tmp_path / "local.atc"
    tune = (
        "tune",
        "--device",
        "cpu",
        "--op",
        "matmul",
        "--shape",
        "9x10x11",
        "--budget",
        "0.1",
        "--cache",
        tuned.bundle,
    )
    assert "is a bundle" in call(*tune, status=2)
    call(*tune, "--overlay", overlay)
    picker = autotune.Picker(tuned.bundle, "cpu", overlay=overlay)
    session = autotune.load(tuned.bundle, device="cpu", overlay=overlay)
    assert {picker.choose(layer.op, layer.shape).origin for layer in session.layers} == {"exact"}
    assert picker.choose("matmul", (9, 10, 11)).origin == "exact"
    assert tuned.bundle.read_bytes() == before


def test_a_bundle_is_replaced_whole_or_not_at_all(tuned, call, tmp_path, monkeypatch):
    folder = tmp_path / "app"
    export = ("cache", "export", "--cache", tuned.cache, "--no-binaries", "--output", folder / "app.atc")
    call(*export)
    before = (folder / "app.atc").read_bytes()
    assert all_binaries(folder / "app.atc") == []

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in call(*export, "--model", tuned.model, "--with-weights", status=2)
    assert {path.name: path.read_bytes() for path in folder.iterdir()} == {"app.atc": before}


def test_only_the_named_models_are_exported(tuned, own_cache, call, tmp_path):
    autotune.tune(small_network(size=5), "cpu", budget=0.1, cache=own_cache)
    call(
        "cache", "export", "--cache", own_cache, "--model", tuned.model, "--no-binaries", "--output", tmp_path / "a.atc"
    )
    kept, first = Store(tmp_path / "a.atc").read(), Store(tuned.cache).read()
    assert (kept.records.rows, kept.plans.rows) == (first.records.rows, first.plans.rows)


def test_a_processor_that_was_not_tuned_borrows_the_plan_of_its_like(tuned, call, cpu_machine, tmp_path):
    text = to_text(Store(tuned.cache).read()).replace(cpu_machine.cpu.key, "cpu-0123456789abcdef")
    (tmp_path / "other.tsv").write_text(text)
    call("cache", "import", tmp_path / "other.tsv", "--cache", tmp_path / "other.atc")
    own, borrowed = (autotune.load(tuned.model, cache, "cpu") for cache in (tuned.cache, tmp_path / "other.atc"))
    assert {layer.origin for layer in borrowed.layers} == {"near-device"}
    assert [layer.config.get("mr") for layer in borrowed.layers] == [layer.config.get("mr") for layer in own.layers]


def test_what_is_not_a_bundle_with_weights_is_named(tuned, call, tmp_path):
    call("cache", "export", "--cache", tuned.cache, "--no-binaries", "--output", tmp_path / "bare.atc")
    shutil.copy(tuned.cache, tmp_path / "cache.atc")
    for path, message in ((tmp_path / "bare.atc", "holds no weights"), (tmp_path / "cache.atc", "holds no model")):
        with pytest.raises(InputError, match=message):
            autotune.load(path)
    with pytest.raises(InputError, match="for inputs of 1x3x20x20"):
        autotune.load(tuned.bundle, input_shapes={"x": (1, 3, 8, 8)})


@pytest.mark.slow
def test_a_bundle_serves_the_sizes_of_a_range_with_no_compiler(tuned, application, call, tmp_path):
    sizes = ("--model", tuned.model, "--input-shape", "1x3x20x20..40", "--cache", tmp_path / "sizes.atc")
    call("tune", *sizes, "--device", "cpu", "--budget", "0.1")
    call("cache", "export", *sizes, "--with-weights", "--output", tmp_path / "app.atc")
    program = """
        from autotune.runtime import start as starting
        starting.generic_pick = None  # the tuned kernels have to do
        session = autotune.load(sys.argv[1], sys.argv[2], input_shapes={"x": "1x3x20x20..40"})
        held, wide = autotune.load(sys.argv[2]), np.concatenate([x, x], axis=3)
        results = [one.run({"x": wide[..., :width]}) for one, width in ((session, 33), (held, 33), (held, 40))]
        say([is_right(held), [bool(np.allclose(r["y"][..., :18], y[..., :18], atol=1e-4)) for r in results]])
        """
    assert application(program, tuned.model, tmp_path / "app.atc") == [True, [True, True, True]]

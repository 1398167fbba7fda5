"""Files that are cut off, damaged, half written or named twice neither lose work nor block it."""

import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from itertools import count
from pathlib import Path

import numpy as np
import onnx
import pytest
from networks import small_network
from release.surface import FILES

import autotune
from autotune import drafts
from autotune.cache import Contents, Key, Pin, Store
from autotune.cache.binaries import Binary, all_binaries, find_binaries, save_binaries
from autotune.cache.misses import read_misses
from autotune.cache.text import from_text, to_text
from autotune.errors import AutotuneWarning, InputError
from autotune.export.folder import staged
from autotune.paths import built_path

RELEASED = (FILES / "early-text.tsv").read_text()


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def opens(text):
    try:
        return from_text(text, "text") is not None
    except InputError:
        return False


def test_a_text_form_that_is_cut_anywhere_is_refused():
    text = to_text(from_text(RELEASED, "text"))
    assert [size for size in range(len(text)) if opens(text[:size])] == [len(text) - 1]


def test_a_text_form_of_the_first_release_is_refused_where_a_cut_shows():
    inside = [size for size in range(1, len(RELEASED)) if "\n" not in RELEASED[size - 1 : size + 1]]
    assert [size for size in inside if opens(RELEASED[:size])] == []
    graphs, plans = RELEASED.index("\ngraphs"), RELEASED.index("\nplans")
    assert not any(opens(RELEASED[: end + 1]) for end in range(graphs + 1, plans + 1) if RELEASED[end] == "\n")


@pytest.mark.parametrize("text", [RELEASED, to_text(from_text(RELEASED, "text"))], ids=["released", "current"])
def test_a_text_form_may_be_reordered_and_edited(text):
    (header, *lines), whole = text.splitlines(), from_text(text, "text")
    random.Random(0).shuffle(lines)
    for last in lines:
        assert from_text("\n".join([header, "# ours", *lines, last]), "text") == whole
    kept = from_text("\n".join([header, *(line for line in lines if not line.startswith("records"))]), "text")
    assert kept == Contents(whole.rows | {"records": {}})


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_text_forms_merge_in_git():
    base = from_text(RELEASED, "text")
    ours, theirs = Contents(), Contents()
    ours.pins[Key("cpu-1", "2", "relu 4")] = Pin("elementwise", {}, "2026-01-01")
    theirs.devices["cpu-1"] = {}
    for name, contents in {"base": base, "ours": base.merged(ours), "theirs": base.merged(theirs)}.items():
        Path(name).write_text(to_text(contents))
    subprocess.run(["git", "merge-file", "ours", "base", "theirs"], check=True)
    assert from_text(Path("ours").read_text(), "text") == base.merged(ours).merged(theirs)


def _foreign(path):
    path.unlink()
    with closing(sqlite3.connect(path)) as db:
        db.execute("CREATE TABLE notes (text)")


DAMAGE = {
    "cut": lambda path: os.truncate(path, path.stat().st_size // 2),
    "one byte": lambda path: os.truncate(path, 1),
    "noise": lambda path: path.write_bytes(random.Random(0).randbytes(9000)),
    "pages": lambda path: path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"\xff")),
    "foreign": _foreign,
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("reads_first", [True, False])
def test_damaged_compiled_code_heals_but_an_overlay_is_never_deleted(damage, reads_first, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    binary, overlay = Binary("target/compiler", ("kernel",), b"code"), tmp_path / "overlay.atc"
    for path in (built_path(), overlay):
        save_binaries(path, [binary], limit=1 << 20)
        DAMAGE[damage](path)
    if reads_first:
        assert find_binaries(built_path(), binary.toolchain, binary.symbols) == []
    save_binaries(built_path(), [binary], limit=1 << 20)
    assert [found.content for found in all_binaries(built_path())] == [b"code"]
    before = overlay.read_bytes()
    with pytest.raises(InputError):
        save_binaries(overlay, [binary], limit=1 << 20)
    assert overlay.read_bytes() == before


def test_an_export_that_is_interrupted_at_any_step_does_not_block_the_next(tmp_path, monkeypatch):
    def export(*names):
        with staged(tmp_path / "out") as draft:
            (draft / "src").mkdir()
            for name in names:
                (draft / name).write_text(" ".join(names))

    def interrupting(method):
        def step(*arguments):
            if next(steps) == last:
                raise KeyboardInterrupt
            return method(*arguments)

        return step

    for last in count():  # noqa: B007
        export("a.h", "src/b.c", "src/old.c")
        expected, steps = files(tmp_path), count()
        with monkeypatch.context() as patch:
            for name in ("replace", "unlink"):
                patch.setattr(Path, name, interrupting(getattr(Path, name)))
            try:
                export("a.h", "src/b.c", "new.h")
                break
            except KeyboardInterrupt:
                assert len({text for name, text in files(tmp_path).items() if name.endswith((".c", ".h"))}) <= 1
        export("a.h", "src/b.c", "src/old.c")
        assert files(tmp_path) == expected
    assert last == 7


@pytest.mark.parametrize("writer", ["drafts.replacing", "export.folder.staged"])
def test_the_draft_of_a_killed_writer_goes_and_that_of_a_live_one_stays(writer, tmp_path):
    module, _, name = f"autotune.{writer}".rpartition(".")
    program = f"import pathlib, {module}\nwith {module}.{name}(pathlib.Path('out')): print(flush=True); input()"

    def drafts_after_writing():
        with staged(tmp_path / "out") if name == "staged" else drafts.replacing(tmp_path / "other") as draft:
            draft.touch()
        return list(tmp_path.rglob(".*draft"))

    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            assert len(drafts_after_writing()) == 1
        finally:
            process.kill()
    assert drafts_after_writing() == []


@pytest.fixture
def project(tmp_path, only_built_in_families):
    """A model with its weights in a second file, an input, a cache, an overlay, a bundle and a kernel."""
    autotune.save_onnx(small_network(), "m.onnx")
    onnx.save(onnx.load("m.onnx"), "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    np.save("x.npy", small_network().random_inputs()["x"])
    for name in ("c.atc", "local.atc"):
        Store(tmp_path / name).open_for_tuning({})
    shutil.copy(FILES / "early-bundle.atc", "app.atc")
    Path("k.h").write_text("#define SIGN -1")
    Path("k.c").write_text(
        '#include "k.h"\nvoid k(float *y, const float *x, int n) { while (n--) y[n] = SIGN * x[n]; }'
    )
    kernel = {"source": "k.c", "sizes": {"n": 8}, "arguments": {"y": "out[n]", "x": "in[n]", "n": "int"}}
    Path("k.yaml").write_text(json.dumps(kernel | {"reference": "-x"}))
    Path("a.mtx").write_text("%%MatrixMarket matrix coordinate real general\n1 1 1\n1 1 2\n")
    Path("cases.json").write_text(
        json.dumps({"op": "spmm", "cases": [{"seed": 1, "m": 1, "n": 1, "k": 1, "nnz": 1, "matrices": ["a.mtx"]}]})
    )
    os.link("local.atc", "hard")
    Path("soft").symlink_to("x.npy")
    Path("here").symlink_to(".")


@pytest.mark.parametrize(
    "line",
    [
        "run --model m.onnx --output here/./m.onnx",
        "run --model m.onnx --output m.data",
        "run --model m.onnx --input x=x.npy --output soft",
        "run --model m.onnx --overlay local.atc --output hard",
        "run --model m.onnx --overlay new.atc --output here/new.atc",
        "run --model m.onnx --cache c.atc --output c.atc",
        "explain --model m.onnx --overlay local.atc --html hard",
        "explain --model m.onnx --html new --trace here/new",
        "explain --model m.onnx --layer LAYER --html m.data",
        "verify --kernel k.yaml --save-cases k.yaml",
        "verify --kernel k.yaml --save-cases k.h",
        "verify --op spmm --matrix a.mtx --save-cases a.mtx",
        "verify --cases cases.json --save-cases a.mtx",
        "verify --op relu --cache c.atc --save-cases c.atc",
        "cache export --cache app.atc --no-binaries --output here/app.atc",
        "tune --op relu --shape 8 --cache c.atc --storage sqlite:///c.atc",
    ],
)
def test_no_command_overwrites_what_it_reads(line, project, call, tmp_path):
    if "LAYER" in line:
        line = line.replace("LAYER", call("inspect", "--model", "m.onnx", "--json")["layers"][0]["name"])
    before = files(tmp_path)
    assert "would overwrite" in call(*line.split(), status=2).splitlines()[-1]
    assert files(tmp_path) == before


@pytest.mark.parametrize("target", ["m.onnx", "here/m.data"])
def test_saving_a_model_spares_its_source(target, project, tmp_path):
    before = files(tmp_path)
    with pytest.raises(InputError, match="would overwrite"):
        autotune.save_onnx("m.onnx", target)
    assert files(tmp_path) == before


@pytest.mark.parametrize("target", ["m.onnx", "m.data", "c.atc", "app.atc", "k.c", "k.yaml", "soft"])
def test_misses_are_logged_to_no_other_kind_of_file(target, project, tmp_path):
    before = files(tmp_path)
    with pytest.warns(AutotuneWarning, match="holds something else"):
        autotune.Picker("c.atc", "cpu", misses=target).choose("matmul", (3, 5, 7))
    assert files(tmp_path) == before


@pytest.mark.parametrize("start", ["", "# board 7\n\n", "relu 4\r\n", "relu 4\tnot tuned\n"])
def test_misses_are_added_to_a_log(start, project):
    Path("log").write_text(start)
    autotune.Picker("c.atc", "cpu", misses="log").choose("matmul", (3, 5, 7))
    assert read_misses(Path("log"))[-1] == "matmul 3x5x7"


def test_a_file_that_is_not_read_is_overwritten(project, call):
    call("run", "--model", "m.onnx", "--device", "cpu", "--output", "k.c")
    assert list(np.load("k.c")) == ["y"]


def test_a_lone_quote_in_the_compilers_name_gets_one_line(call, monkeypatch):
    monkeypatch.setenv("CC", "gcc '")
    (line,) = call("tune", "--op", "relu", "--shape", "8", "--device", "cpu", "--cache", "c.atc", status=2).splitlines()
    assert "named in CC" in line

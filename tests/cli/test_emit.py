"""`inspect --emit`"""

import json
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from networks import small_network

import autotune
from autotune.backends.cpu.compiler import compile_library
from autotune.backends.machine import Machine
from autotune.cache import Contents, Store
from autotune.cli.app import run
from autotune.export.kernel_files import emit
from autotune.families import Pick
from autotune.graph.single import single_graph
from autotune.ops.catalogue import parse_problem
from autotune.planning.model import Model
from autotune.planning.planner import decide
from autotune.selection.lookup import Knowledge

PRODUCT = "matmul 12x16x24 post=relu"


@pytest.fixture
def inspect(tmp_path, capsys):
    autotune.save_onnx(small_network(), tmp_path / "small.onnx")

    def inspect(*arguments, status=0):
        line = ["inspect", "--model", tmp_path / "small.onnx", "--emit", tmp_path / "out", "--json", *arguments]
        found, (out, err) = run(list(map(str, line))), capsys.readouterr()
        assert found == status, err
        return err if status else list(map(Path, json.loads(out)["files"]))

    return inspect


def compiles(compiler, file, *flags):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    done = subprocess.run(
        [compiler, *flags, "-c", file, "-o", f"{file}.o"], capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr


def planned_product(machine):
    return decide(Model(single_graph(parse_problem(PRODUCT))), machine, "cpu", Knowledge(Contents()))


def test_each_kernel_of_the_plan_is_a_file_that_compiles(inspect, tmp_path):
    files = inspect("--device", "cpu")
    assert sorted(files) == sorted((tmp_path / "out").iterdir())
    texts = [file.read_text() for file in files]
    for layer in autotune.load(tmp_path / "small.onnx", device="cpu").layers:
        assert any(f"{layer.name}\n" in text and f"{layer.op} {layer.shape}\n" in text for text in texts)
    for file, text in zip(files, texts, strict=True):
        assert "/* A vector of LANES floats" in text and text.index("#define LANES") < text.index("void run(")
        compiles("cc", file)
    assert compile_library(texts[0], re.search(r"Flags +(.*)", texts[0])[1].split())


def test_opencl_kernels_compile(inspect, opencl_machine):
    files = inspect("--placement", "opencl", "--precision", "fp16")
    assert {file.suffix for file in files} == {".cl"}
    for file in files:
        assert re.search(r"Launch +grid=\d+x\d+x\d+ group=", file.read_text())
        compiles("clang", file, "-x", "cl")


@pytest.mark.parametrize("compiler", ["cc", "clang"])
@pytest.mark.parametrize("instruction_set", ["avx512", "avx2", "neon"])
def test_a_kernel_for_any_instruction_set_needs_no_flags(tmp_path, cpu_machine, compiler, instruction_set):
    machine = Machine(replace(cpu_machine.cpu, instruction_set=instruction_set))
    for file in emit(planned_product(machine), tmp_path):
        compiles(compiler, file)


def test_the_tuned_plan_is_written(inspect, tmp_path, cache, cpu_machine):
    model = Model(autotune.models.read_model(tmp_path / "small.onnx"))
    planned = decide(model, cpu_machine, "cpu", Knowledge(Contents()))
    usual, *rest = planned.decisions.picks
    points = usual.family.points(planned.network.layers[0].problem, cpu_machine.cpu)
    config = next(config for config in map(points.config, range(len(points))) if config["mr"] != usual.config["mr"])
    tuned = replace(planned, decisions=replace(planned.decisions, picks=(Pick.of(usual.family, config), *rest)))
    Store(cache).save(plans={model.key(cpu_machine, "cpu"): tuned.stored()})
    for arguments, is_tuned in [((), False), (("--cache", cache), True)]:
        text = inspect(*arguments)[0].read_text()
        assert (f"#define MR {config['mr']}\n" in text, "(exact)" in text) == (is_tuned, is_tuned)


@pytest.mark.parametrize("name", ["*/ no code /*", "a\n#error b", "../../up\\", "*??/\n/", "ünï\ud800\0" * 100])
def test_names_stay_inside_their_remark_and_their_folder(tmp_path, cpu_machine, name):
    planned = planned_product(cpu_machine)
    network = replace(
        planned.network, name=name, layers=tuple(replace(one, name=name) for one in planned.network.layers)
    )
    for file in emit(replace(planned, network=network), tmp_path):
        assert file.parent == tmp_path and re.fullmatch(r"\w{1,80}\.c", file.name, re.ASCII)
        assert "Flags" in file.read_text().partition("*/")[0]
        compiles("cc", file, "-trigraphs", "-Werror=comment")


def test_only_its_own_unchanged_files_are_replaced(inspect, tmp_path):
    out = tmp_path / "out"
    first, second, *_ = files = inspect()
    kept = [out / "notes.c", out / "copy.c"]
    kept[0].touch()
    shutil.copy(first, kept[1])
    assert inspect() == files

    fewer = inspect("--outputs", small_network().nodes[0].name)
    assert sorted(out.iterdir()) == sorted([*fewer, *kept]) and len(fewer) < len(files)

    inspect()
    second.write_text(f"// mine\n{second.read_text()}")
    before = {file: file.read_bytes() for file in out.iterdir()}
    assert f"{second} is not from --emit" in inspect(status=2)
    assert {file: file.read_bytes() for file in out.iterdir()} == before

    second.unlink()
    second.symlink_to(tmp_path / "elsewhere.c")
    assert "is not from --emit" in inspect(status=2) and not (tmp_path / "elsewhere.c").exists()


def test_a_file_in_place_of_the_folder_is_refused(inspect, tmp_path):
    (tmp_path / "out").write_text("mine")
    assert "cannot write to" in inspect(status=2)
    assert (tmp_path / "out").read_text() == "mine"

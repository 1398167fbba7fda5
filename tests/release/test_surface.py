"""A program that was written against the release keeps working: anything may be added, and nothing taken away."""

import ast
import json
import os
import pkgutil
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import yaml
from marks import slow
from release import haswell, surface

import autotune
from autotune import errors
from autotune.cli.app import run

HERE = Path(__file__).parent
ROOT = HERE.parents[1]


def expected(name):
    return yaml.safe_load((HERE / "expected" / f"{name}.yaml").read_text())


def lacking(old, new):
    return [item for item in old if item not in new]


def lacking_keys(old, new):
    return lacking(surface.paths(old), set(surface.paths(new)))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    surface.prepare(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AUTOTUNE_TOKEN", surface.TOKEN)
    return tmp_path


def promises(signature):
    """What a call can rely on, and the parameters that it has to give."""
    taken = ast.parse(f"def f{signature}: ...").body[0].args
    by_place = [*taken.posonlyargs, *taken.args]
    defaults = [None] * (len(by_place) - len(taken.defaults)) + taken.defaults + taken.kw_defaults
    pairs = [(parameter.arg, default) for parameter, default in zip(by_place + taken.kwonlyargs, defaults, strict=True)]
    facts = {f"{parameter.arg} is argument {place}" for place, parameter in enumerate(by_place, start=1)}
    facts |= {f"{parameter.arg} is a keyword" for parameter in (*taken.args, *taken.kwonlyargs)}
    facts |= {f"{name} defaults to {ast.unparse(default)}" for name, default in pairs if default}
    facts |= {fact for fact, given in (("takes *", taken.vararg), ("takes **", taken.kwarg)) if given}
    return facts, {name for name, default in pairs if not default}


def broken(old, new):
    (old_facts, old_needed), (new_facts, new_needed) = promises(old), promises(new)
    return sorted(old_facts - new_facts) + [f"{name} may be left out" for name in sorted(new_needed - old_needed)]


@pytest.mark.parametrize(
    ("new", "breaks"),
    [
        ("(a, b=1, d=0, *, e=0, c=2)", False),
        ("(a=0, b=1, c=2)", False),
        ("(a, b=1)", True),
        ("(a, b=3, *, c=2)", True),
        ("(a, d=0, b=1, *, c=2)", True),
        ("(a, *, b=1, c=2)", True),
        ("(a, /, b=1, *, c=2)", True),
        ("(a, b=1, *, c=2, d)", True),
    ],
)
def test_a_signature_may_only_grow(new, breaks):
    assert bool(broken("(a, b=1, *, c=2)", new)) == breaks


def test_keys_are_told_apart_by_their_place():
    found = surface.outline(surface.keys_of({"a": [{"b": 1}, {"c": {"d": 2}}], "config": {"mr": 4}, "d": []}))
    assert surface.paths(found) == ["a", "a.[]", "a.[].b", "a.[].c", "a.[].c.d", "config", "config.*", "d"]
    assert lacking_keys("a{[]{b d}} d", found) == ["a.[].d"]


def test_names_and_signatures():
    problems = {}
    for name, old in expected("python").items():
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError) as error:
            problems[name] = [str(error)]
        else:
            problems[name] = broken(old, surface.signature(name)) if old else []
    assert {name: found for name, found in problems.items() if found} == {}
    assert lacking(expected("zoo"), autotune.models.ZOO) == []


def test_errors_are_caught_as_they_were():
    assert autotune.AutotuneError is errors.AutotuneError
    assert {autotune.AutotuneError, ValueError} <= set(errors.InputError.mro())
    assert issubclass(errors.CheckError, autotune.AutotuneError)
    assert issubclass(errors.AutotuneWarning, RuntimeWarning)


def test_attributes_of_what_is_returned(tmp_path):
    found = surface.objects(tmp_path)
    gone = {name: [a for a in old if not hasattr(found[name], a)] for name, old in expected("objects").items()}
    assert {name: names for name, names in gone.items() if names} == {}
    stats = found["Picker()"].stats()
    assert lacking(["hits", "misses", "reasons", "missed"], stats) == []
    assert lacking(["tuned", "untuned", "cpu"], found["tune()"].latency_ms) == []


def test_commands_and_flags():
    found, problems = surface.commands(), []
    for command, flags in expected("commands").items():
        now = found.get(command, {})
        problems += [f"{command} {flag} is gone" for flag in lacking(flags, now)]
        for flag, new in now.items():
            old = flags.get(flag, {})
            changed = ["required"] if new.get("required") and not old.get("required") else []
            if flag in flags:
                changed += [fact for fact in ("switch", "default") if old.get(fact) != new.get(fact)]
                changed += ["repeats"] if old.get("repeats") and not new.get("repeats") else []
                changed += lacking(old.get("choices", ()), new["choices"]) if "choices" in new else []
            problems += [f"{command} {flag} has changed: {fact}" for fact in changed]
    assert problems == []
    assert [run(["tune", flag]) for flag in ("-h", "--help")] == [0, 0]


def is_slow(line):
    return line.startswith("bench --model") or "--scheduler" in line or "falls_back" in line


@pytest.mark.parametrize(
    "line",
    [slow(line) if is_slow(line) else line for line in expected("json") if line != "serve" and "URL" not in line],
)
def test_json_of_a_command(line, folder):
    if line.startswith("haswell") and not haswell.CAN_POSE:
        pytest.skip("needs an x86-64 with AVX2")
    if "onnxruntime" in line or "falls_back" in line:
        pytest.importorskip("onnxruntime")
    if "ADDRESS" in line:
        pytest.importorskip("distributed")
        with surface.fleet() as address:
            found = surface.keys_printed(line.replace("ADDRESS", address))
    else:
        found = surface.keys_printed(line)
    gone = lacking_keys(expected("json")[line], found)
    # Whether there is a finding depends on what is measured.
    assert [key for key in gone if "findings{" in found or not key.startswith("findings.")] == []


def test_routes_and_the_commands_that_use_them(folder):
    pytest.importorskip("fastapi")
    with surface.server("served.atc") as served:
        assert lacking(expected("json")["serve"].split(), served) == []
        assert served["writable"]
        found = surface.routes(served["url"])
        for route, old in expected("routes").items():
            assert (route, lacking_keys(old.replace("!", ""), found[route].replace("!", ""))) == (route, [])
            # Only a new part of a body may have new keys that are required.
            required = [key for key in lacking_keys(found[route], old) if key.endswith("!")]
            assert [key for key in required if key.rpartition(".")[0] in surface.paths(old)] == []
        assert b"/v1/choose" in surface.get(f"{served['url']}/docs")
        for line, old in expected("json").items():
            if "URL" in line:
                assert (line, lacking_keys(old, surface.keys_printed(line.replace("URL", served["url"])))) == (line, [])


def test_a_file_of_spaces_may_name_every_family_parameter_and_value(cache):
    spaces = HERE / "expected" / "spaces.yaml"
    assert autotune.tune(op="relu", shape=(8,), device="cpu", budget=0.1, cache=cache, spaces=spaces).problems == 1


def test_operators_with_every_attribute(cache):
    picker = autotune.Picker(cache, device="cpu", shipped=False)
    origins = {op: picker.choose(op, **problem).origin for op, problem in expected("operators").items()}
    assert set(origins.values()) == {"default"}
    assert lacking(["problem", "origin", "reason", "calls"], picker.stats()["missed"][0]) == []


def test_a_plug_in_with_every_key_of_a_kernel_file(tmp_path):
    (tmp_path / "halves-1.dist-info").mkdir()
    (tmp_path / "halves-1.dist-info" / "METADATA").write_text("Name: halves\nVersion: 1\n")
    (tmp_path / "halves-1.dist-info" / "entry_points.txt").write_text("[autotune.families]\nhalves = halves\n")
    shutil.copytree(HERE / "plugin", tmp_path, dirs_exist_ok=True)
    program = """
import autotune, numpy as np
picker = autotune.Picker("none.atc", device="cpu")
print([picker.choose(op, (4,))(np.full(4, 6, np.float32)).tolist() for op in ("halve", "third")])
"""
    path = os.pathsep.join([str(tmp_path), str(Path(autotune.__file__).parents[1])])
    command = [sys.executable, "-W", "error::RuntimeWarning", "-c", program]
    output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path})
    assert json.loads(output) == [[3] * 4, [2] * 4]


def entry_point(*keys):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for key in keys:
        project = project[key]
    return project


def test_the_script_and_the_extras():
    assert callable(pkgutil.resolve_name(entry_point("scripts", "autotune")))
    extras = ["all", "bench", "cross", "dev", "fallback", "fleet", "serve", "sparse", "torch"]
    assert lacking(extras, entry_point("optional-dependencies")) == []


@pytest.mark.slow
def test_the_backend_of_torch_compile_takes_its_options(cache, tmp_path):
    torch = pytest.importorskip("torch")
    backend = pkgutil.resolve_name(entry_point("entry-points", "torch_dynamo_backends", "autotune"))
    options = {"tune": False, "budget": 1, "sizes": 2, "cache": cache, "overlay": tmp_path / "overlay.atc"}
    options |= {"device": "cpu", "placement": "cpu", "threads": 1, "precision": "fp32", "max_memory": "64MB"}
    fast = torch.compile(lambda x: torch.relu(x - 1), backend=backend, options=options | {"shipped": False})
    with torch.no_grad():
        assert fast(torch.arange(4.0)).tolist() == [0, 0, 1, 2]


def test_variables_that_name_files(folder, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_CACHE", str(folder / "cache.atc"))
    monkeypatch.setenv("AUTOTUNE_MISSES", str(folder / "named.log"))
    assert surface.printed("cache show")["cache"] == str(folder / "cache.atc")
    autotune.Picker(device="cpu").choose("matmul", (3, 5, 7))
    assert "matmul 3x5x7" in (folder / "named.log").read_text()


@pytest.mark.parametrize(("variable", "device"), [("AUTOTUNE_SSH", "ssh://me@localhost"), ("AUTOTUNE_ADB", "adb://1")])
def test_variables_that_name_commands(variable, device, tmp_path, monkeypatch):
    (tmp_path / "stand_in.sh").write_text(f"echo > {shlex.quote(str(tmp_path / 'called'))}; exit 1")
    monkeypatch.setenv(variable, shlex.join(["/bin/sh", str(tmp_path / "stand_in.sh")]))
    monkeypatch.setenv("PATH", str(tmp_path))  # so that the real ones are out of reach
    assert run(["devices", "--device", device]) == 2
    assert (tmp_path / "called").exists()


@pytest.mark.parametrize(
    "variable", ["AUTOTUNE_LAUNCHER", "ANDROID_NDK_HOME", "ANDROID_HOME", "ANDROID_SDK_ROOT", '"CC"']
)
def test_variables_that_act_elsewhere_are_still_read(variable):
    sources = [*ROOT.glob("autotune/**/*.py"), *ROOT.glob("kernels/**/*.sh")]
    assert any(variable in path.read_text() for path in sources)


def export_library():
    surface.printed("export --model tagger.onnx --placement cpu --cache cache.atc --output out")


def test_a_client_of_the_c_library_compiles(folder):
    export_library()
    written = [path.name for path in (folder / "out").iterdir()]
    assert lacking(["model.h", "model.weights", "CMakeLists.txt", "example.c", "src"], written) == []
    compiled = subprocess.run(["cc", "-fsyntax-only", "-Wall", "-Werror", "-Iout", HERE / "client.c"], check=False)
    assert compiled.returncode == 0


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cmake"), reason="cmake is not installed")
def test_a_client_of_the_c_library_runs(folder):
    export_library()
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.16)\nproject(client C)\nadd_subdirectory(out)\n"
        f'add_executable(client "{HERE / "client.c"}")\ntarget_link_libraries(client model_static)\n'
    )
    subprocess.run(["cmake", "-S", ".", "-B", "build"], check=True)
    subprocess.run(["cmake", "--build", "build", "--target", "client", "model_shared"], check=True)
    lines = [
        line.split() for line in subprocess.check_output(["build/client", "out/model.weights"], text=True).splitlines()
    ]
    assert [" ".join(line[:5]) for line in lines] == [
        *("image float32 4 96 27648", "ids int64 2 5 5"),
        *("scores float32 2 6 6", "label int64 1 1 1", "shifted int64 2 5 5"),
    ]
    right = json.loads((folder / "outputs.json").read_text())
    values = [float(word) for line in lines[2:] for word in line[5:]]
    assert values == pytest.approx([*right["scores"][0], *right["label"], *right["shifted"][0]], abs=1e-5)

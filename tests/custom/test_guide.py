"""Follows docs/own-kernels.md as a reader would: its files in one folder, and its commands in new processes."""

import re
import shlex
import tomllib
from pathlib import Path

import pytest

from autotune.custom.formulas import FUNCTIONS
from autotune.custom.kernel_file import KEYS
from autotune.plugins import GROUP

GUIDE = (Path(__file__).parents[2] / "docs" / "own-kernels.md").read_text(encoding="utf-8")
FILES = dict(re.findall(r'```\w+ title="(.*?)"\n(.*?)```', GUIDE, re.DOTALL))
COMMANDS = re.findall(r"```sh\n(.*?)\n```", GUIDE)


@pytest.fixture
def follow(tmp_path, python):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)

    def command(line):
        program, *arguments = shlex.split(line)
        return python(*{"autotune": ["-m", "autotune"], "python": []}[program], *arguments).stdout

    return command


@pytest.mark.slow
def test_the_c_and_opencl_kernels(follow, request):
    in_c, app, verify, bench, in_opencl, _ = COMMANDS
    assert re.search(r"cpu/rmsnorm +LANES=\d+ .* 0\n", follow(in_c))
    assert re.fullmatch(r"rmsnorm exact \{'LANES': .*\} 1.0\n", follow(app))
    assert "9 of 9" in follow(verify) and re.search(r"cpu/rmsnorm.*\n", follow(bench))
    request.getfixturevalue("opencl_machine")
    assert re.search(r"opencl/rmsnorm_groups +GROUP=\d+ .* 0\n", follow(in_opencl))


def test_the_functions_from_a_script_and_as_a_plug_in(follow, python, tmp_path):
    assert re.fullmatch(r"pairwise\.(blocked|by_product) exact 64.0\n", follow(COMMANDS[-1]))

    entries = tomllib.loads(FILES["pyproject.toml"])["project"]["entry-points"][GROUP]
    (installed := tmp_path / "site" / "variants-1.0.dist-info").mkdir(parents=True)
    (installed / "METADATA").write_text("Name: variants\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text(f"[{GROUP}]\n" + "".join(f"{k} = {v}\n" for k, v in entries.items()))
    code = (
        "import sys, autotune; picker = autotune.Picker('app.atc'); picker.choose('relu', (8,));"
        "print('variants' in sys.modules, picker.choose('pairwise', (128, 64, 200)).origin,"
        "{'optuna', 'joblib', 'click', 'cloudpickle'} & sys.modules.keys())"
    )
    assert python("-c", code, path=[installed.parent]).stdout == "False exact set()\n"


def test_it_lists_every_key_and_function():
    assert all(f"`{key}`" in GUIDE for key in KEYS)
    assert re.search(r"\n\n((?:    \w.*\n)+)", GUIDE.partition("## The YAML file")[2])[1].split() == list(FUNCTIONS)

"""A backend is one folder. `toy/` goes into a copy of the package, in which nothing else changes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from networks import Net

import autotune
from autotune.paths import DATA

UPLOAD = """
from pathlib import Path
from autotune.cache import Contents, Store, exchange
from autotune.service import messages, validation
contents = Store(Path("tuned.atc").absolute()).read_whole()
(document,) = exchange.to_documents(contents)
upload = messages.Results.model_validate_json(exchange.json_line(document))
assert validation.Validator({}).checked(upload, Contents()).records.rows == contents.records.rows
"""


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    tree = tmp_path_factory.mktemp("tree")
    shutil.copytree(Path(autotune.__file__).parent, tree / "autotune")
    shutil.copytree(Path(__file__).with_name("toy"), tree / "autotune" / "backends" / "toy")
    for part in ("kernels", "search_spaces", "cache"):
        (tree / part).symlink_to(DATA / part)
    return tree


def python(tree, *arguments):
    environment = os.environ | {"PYTHONPATH": str(tree)}
    done = subprocess.run([sys.executable, *arguments], cwd=tree, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def command(tree, line):
    return json.loads(python(tree, "-m", "autotune", *line.split(), "--json"))


ON_TOY = "--model model.onnx --device toy --placement toy"


@pytest.fixture(scope="module")
def tuned(tree):
    """The model, once it has been tuned."""
    net = Net("toyed")
    net.done(net.add("softmax", net.add("relu", net.conv(net.input("x", (1, 3, 8, 8)), 8, 3)), axis=1))
    autotune.save_onnx(net, tree / "model.onnx")
    command(tree, f"tune {ON_TOY} --threads 1 --cache tuned.atc")
    return net


def test_it_is_discovered(tree):
    devices = {row["device"]: row for row in command(tree, "devices")["devices"]}
    assert (devices["toy:0"]["name"], devices["toy:0"]["kind"]) == ("Abacus", "accelerator")


@pytest.mark.slow
def test_its_space_is_searched_and_its_wrong_kernels_are_rejected(tree, tuned):
    records = command(tree, "cache show --cache tuned.atc")["records"]
    winners = [(r["backend"], r["family"], r["config"]) for r in records if r["rank"] == 0]
    assert winners == [("toy", "beads", {"passes": 1, "width": 16})] * 2
    assert {record["config"]["width"] for record in records} == {16}


def test_its_plan_runs_from_the_text_form_until_its_library_changes(tree, tuned):
    command(tree, "cache export --cache tuned.atc --output tuned.tsv")
    command(tree, "cache import tuned.tsv --cache imported.atc")
    inputs = tuned.random_inputs()
    np.savez(tree / "x.npz", **inputs)
    run = f"run {ON_TOY} --threads 1 --cache imported.atc --input x.npz --output y.npz"
    ran = command(tree, run)
    assert (ran["backends"], ran["origins"]) == ({"toy": 2}, {"exact": 2})
    np.testing.assert_allclose(np.load(tree / "y.npz")["y"], tuned.reference(inputs)["y"], rtol=1e-5)

    library = tree / "autotune" / "backends" / "toy" / "library.py"
    library.write_text(library.read_text().replace("range(passes)", "range(passes + 1)"))
    assert command(tree, run)["origins"] == {"stale": 2}


def test_the_service_accepts_its_results(tree, tuned):
    pytest.importorskip("pydantic")
    python(tree, "-c", UPLOAD)

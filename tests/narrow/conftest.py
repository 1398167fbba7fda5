"""One small model, tuned once in narrow numbers, for every command that has to carry its plan."""

import json
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from simulation import make_narrow_faster
from tuning.test_formats import QUICK, network, samples

import autotune
from autotune.cli.app import run
from autotune.models import save_onnx


@pytest.fixture(scope="session")
def tuned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("narrow")
    files = SimpleNamespace(cache=folder / "tuned.atc", samples=folder / "samples")
    files.model, files.retrained = folder / "outlier.onnx", folder / "retrained.onnx"
    save_onnx(network(), files.model)
    save_onnx(network(1), files.retrained)
    files.samples.mkdir()
    for number, sample in enumerate(samples(6)):
        np.save(files.samples / f"{number}.npy", sample["x"])
    with pytest.MonkeyPatch.context() as monkeypatch:
        make_narrow_faster(monkeypatch)
        monkeypatch.setattr("autotune.tuning.stages.formats.FORMATS", ("int16", "int8"))
        options = {"precision": "auto", "tolerance": 0.05, "inputs": files.samples}
        files.report = autotune.tune(files.model, cache=files.cache, **options, **QUICK)
    return files


@pytest.fixture
def cache(tuned, tmp_path):
    return shutil.copy(tuned.cache, tmp_path / "test.atc")


@pytest.fixture
def call(capsys):
    """Runs a command. Gives `out` and `err`, and for --json the `document`."""

    def call(*arguments, status=0):
        found = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert found == status, out + err
        assert status != 2 or (out, err.count("\n")) == ("", 1)
        return SimpleNamespace(out=out, err=err, document=json.loads(out) if "--json" in arguments and out else None)

    return call

import json
import zipfile

import ml_dtypes
import numpy as np
import onnx
import pytest

from autotune.cli.app import run
from autotune.cli.arrays import write_outputs
from autotune.errors import InputError
from autotune.tuning.sample_files import read_inputs

X = np.arange(6, dtype=np.float32).reshape(2, 3)


def test_an_array_that_was_saved_without_a_name_is_the_only_input(tmp_path):
    np.savez(file := tmp_path / "x.npz", X)
    assert [list(read_inputs([text])) for text in (str(file), f"image={file}")] == [[None], ["image"]]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("save", [np.save, np.savez_compressed])
def test_damage_to_any_byte_gets_one_line(save, tmp_path):
    with (path := tmp_path / "x").open("wb") as file:
        save(file, X)
    whole, refused = path.read_bytes(), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        try:
            read_inputs([str(path)])
        except InputError:
            refused += 1
    assert refused > len(whole) / 3


@pytest.mark.parametrize("names", [[], ["notes.txt"]])
def test_an_archive_of_no_arrays_is_refused(names, tmp_path):
    with zipfile.ZipFile(tmp_path / "x.npz", "w") as archive:
        for name in names:
            archive.writestr(name, "text")
    with pytest.raises(InputError, match="file of numbers"):
        read_inputs([str(tmp_path / "x.npz")])


def test_every_kind_of_output_reads_back_without_pickle(tmp_path):
    outputs = {"text": np.array(["cat", "é"], object), "maps": [{"cat": 0.5}], "none": None}
    write_outputs(tmp_path / "y.npz", outputs | {"short": np.array([1.5], ml_dtypes.bfloat16)})
    written = {name: array.tolist() for name, array in np.load(tmp_path / "y.npz").items()}
    assert written == {"text": ["cat", "é"], "maps/0/cat": 0.5, "short": [1.5]}


def test_run_reports_and_writes_a_sequence(tmp_path, monkeypatch, capsys):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    text = '<ir_version: 9, opset_import: ["": 17]> g (float[2,3] x) => (seq(float[1,3]) y) { y = SplitToSequence(x) }'
    onnx.save(onnx.parser.parse_model(text), "m.onnx")
    np.savez("x.npz", X)
    assert run(["run", "--model", "m.onnx", "--device", "cpu", "--input", "x.npz", "--output", "y.npz", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["outputs"] == {"y": [2]}
    assert np.array_equal(np.concatenate([np.load("y.npz")[name] for name in ("y/0", "y/1")]), X)

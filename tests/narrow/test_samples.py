import shutil

import numpy as np
import onnx
import pytest
from simulation import make_narrow_faster
from tuning.test_formats import network

import autotune
from autotune.errors import InputError
from autotune.models import read_model
from autotune.reports.tuning import summary
from autotune.tuning.api import read_subject
from autotune.tuning.measure.expected import relative_error
from autotune.tuning.sample_files import given_samples, read_samples
from autotune.tuning.samples import checked_samples, resized_samples, spanning_sizes


@pytest.fixture
def folder(tuned, tmp_path):
    return shutil.copytree(tuned.samples, tmp_path / "samples")


def filled(folder, values):
    folder.mkdir()
    for value in values:
        np.save(folder / f"{value:03}.npy", np.float32([value]))
    return folder


def test_a_folder_is_read_by_name_without_its_stray_files(tmp_path):
    folder = filled(tmp_path / "a=b", [2, 0])
    np.savez(folder / "001.npz", np.float32([1]))
    for name in (".DS_Store", "._000.npy", "README"):
        (folder / name).write_text("not numbers")
    (folder / "old.npy").mkdir()
    assert [sample[None].item() for sample in given_samples(folder, pytest.fail)] == [0, 1, 2]


def test_the_folders_of_two_inputs_are_paired(tmp_path):
    a, b, c = (filled(tmp_path / name, values) for name, values in {"a": [0, 1], "b": [5, 6], "c": [7]}.items())
    assert [(x["a"].item(), x["b"].item()) for x in read_samples([f"a={a}", f"b={b}"], pytest.fail)] == [(0, 5), (1, 6)]
    with pytest.raises(InputError, match="has 1 samples, and the input before it 2"):
        read_samples([f"a={a}", f"b={c}"], pytest.fail)


def test_a_large_folder_is_thinned_evenly(tmp_path):
    found = given_samples(str(filled(tmp_path / "many", range(128))), (notes := []).append)
    assert [sample[None].item() for sample in found] == list(range(0, 128, 2)) and "64 of the 128" in notes[0]


@pytest.mark.parametrize(
    ("values", "message"),
    [(np.zeros((8, 3)), "the shape 8x3; give 8x64"), (np.full((8, 64), np.nan), "NaN"), (np.array(["a"]), "values")],
)
def test_a_bad_sample_is_named(values, message, tuned, folder, call, tmp_path):
    np.save(folder / "0.npy", values)
    options = "--precision", "auto", "--input", folder, "--cache", tmp_path / "new.atc", "--device", "cpu"
    line = call("tune", "--model", tuned.model, *options, status=2).err
    assert f"{folder / '0.npy'}: " in line and message in line and not (tmp_path / "new.atc").exists()


def test_an_empty_folder_is_named(tuned, call, tmp_path):
    assert f"{tmp_path} holds no .npy" in call("tune", "--model", tuned.model, "--input", tmp_path, status=2).err


def test_samples_may_lack_the_batch_axis(tuned):
    graph, _ = read_subject(tuned.model, None, None, given := [{None: np.ones(64)}])
    assert checked_samples(graph, given)[0]["x"].shape == (1, 64)


@pytest.fixture
def open_model(tuned, tmp_path):
    model = onnx.load(tuned.model)
    for tensor in (*model.graph.input, *model.graph.output):
        tensor.type.tensor_type.shape.dim[0].dim_param = "rows"
    onnx.save(model, tmp_path / "open.onnx")
    return tmp_path / "open.onnx"


def test_samples_of_other_sizes_are_cut_or_repeated(open_model, folder, call):
    graph, rows = read_model(open_model, {"x": (4, 64)}), np.arange(6 * 64, dtype=np.float32).reshape(6, 64)
    found = resized_samples(graph, [{"x": rows[:count]} for count in (6, 3, 0)], graph.open_axes)
    np.testing.assert_equal([sample["x"] for sample in found], [rows[:4], rows[[0, 1, 2, 0]]])
    assert spanning_sizes(graph, [{"x": rows[:n]} for n in (6, 2, 3, 5, 1)]) == {"x": [(1, 64), (3, 64), (6, 64)]}
    np.save(folder / "narrow.npy", np.ones((5, 63)))
    command = "tune", "--model", open_model, "--precision", "auto", "--input", folder, "--device", "cpu"
    line = call(*command, "--axis", "rows=8,16", status=2).err
    assert "narrow.npy" in line and "8x63" in line


@pytest.mark.slow
def test_each_size_is_checked_on_its_own_samples(open_model, folder, cache, monkeypatch):
    make_narrow_faster(monkeypatch)
    for number in range(4):
        np.save(folder / f"short {number}.npy", np.load(folder / f"{number}.npy")[:5])
    options = {"precision": "int8", "input_shapes": {"x": "5,8x64"}, "device": "cpu", "threads": 1, "cache": cache}
    report = autotune.tune(open_model, budget=60, only_retime=True, tolerance=0.05, inputs=folder, **options)
    assert 1e-6 < min(errors := [size["max_error"] for size in report.sizes]) <= max(errors) == report.max_error < 0.05
    assert sum(row["layers"] for row in report.formats) == 3 and len(report.formats) > 1
    assert "Untuned fp32 ms" in summary(report)
    session, x = autotune.load(open_model, **options), np.load(folder / "5.npy")
    whole = network().reference({"x": x})["y"]
    assert 1e-6 < relative_error(session.run({"x": x[:7]}), {"y": whole[:7]}) < 0.05

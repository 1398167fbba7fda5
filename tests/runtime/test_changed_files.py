"""A session may have to read its model again for a new size, and must never take other weights than it began with."""

import mmap
import os

import numpy as np
import onnx
import pytest
from models.onnx_models import model_of
from text_models import write_param

import autotune
from autotune.cli.app import run
from autotune.errors import InputError
from autotune.models.onnx import reader

FIRST, SECOND = ({"x": np.ones((1, 2, 1, width), np.float32)} for width in (4, 6))
WEIGHTS = np.full((2, 2, 1, 1), 0.75, np.float32)


def onnx_file(folder, tail="Identity", **options):
    text = f"(float[1, 2, 1, n] x) => (float[1, 2, 1, n] y) {{ h = Conv(x, w)  y = {tail}(h) }}"
    onnx.save(model_of(text, w=WEIGHTS), path := folder / "model.onnx", **options)
    return path, path


def external_file(folder):
    return onnx_file(folder, save_as_external_data=True, location="data", size_threshold=0)[0], folder / "data"


def ncnn_file(folder):
    path = write_param(folder, "Input x 0 1 x 0=4 1=1 2=2\nConvolution c 1 1 x y 0=2 1=1 6=4")
    path.with_suffix(".bin").write_bytes(bytes(4) + WEIGHTS.tobytes())
    return path, path.with_suffix(".bin")


def retrained(path):
    return path.read_bytes().replace(WEIGHTS.tobytes(), (-WEIGHTS).tobytes())


def rewrite(path):
    status = path.stat()
    path.write_bytes(retrained(path))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def started(path, **options):
    return autotune.load(path, device="cpu", threads=1, **{"input_shapes": {"x": (1, 2, 1, 4)}} | options)


@pytest.mark.parametrize("change", [rewrite, os.unlink])
@pytest.mark.parametrize("make", [onnx_file, external_file, ncnn_file, lambda folder: onnx_file(folder, "Atan")])
def test_a_new_size_is_refused_and_the_old_keeps_its_weights(tmp_path, make, change):
    path, weights = make(tmp_path)
    before = (session := started(path)).run(FIRST)
    change(weights)
    with pytest.raises(InputError, match=r"has changed|does not exist"):
        session.run(SECOND)
    np.testing.assert_equal(session.run(FIRST), before)


def test_a_write_through_a_memory_map_is_seen(tmp_path):
    path, weights = external_file(tmp_path)
    with weights.open("r+b") as file, mmap.mmap(file.fileno(), 0) as memory:
        memory[0] = memory[0]  # only a page's first write sets the dates
        session = started(path)
        memory[:] = retrained(weights)
        with pytest.raises(InputError, match="has changed"):
            session.run(SECOND)


def test_the_same_content_in_a_new_file_serves(tmp_path):
    session = started(path := onnx_file(tmp_path)[0])
    (copy := tmp_path / "copy").write_bytes(path.read_bytes())
    copy.replace(path)
    assert (session.run(SECOND)["y"] == 1.5).all()


def test_weights_that_arrive_later_do_not_join_random_ones(tmp_path):
    path, weights = ncnn_file(tmp_path)
    weights.rename(tmp_path / "aside")
    session = started(path)
    (tmp_path / "aside").rename(weights)
    with pytest.raises(InputError, match="has changed"):
        session.run(SECOND)


def test_a_file_that_is_replaced_during_the_load_is_refused(tmp_path, monkeypatch):
    (path, weights), finish = external_file(tmp_path), reader._finish
    (other := tmp_path / "other").write_bytes(retrained(weights))
    monkeypatch.setattr(reader, "_finish", lambda *arguments: other.replace(weights) and finish(*arguments))
    with pytest.raises(InputError, match="changed while it was being read"):
        started(path)


def test_a_bundle_of_the_same_network_with_other_weights(tmp_path):
    path, bundle = onnx_file(tmp_path)[0], tmp_path / "app.atc"
    sizes = ["--model", str(path), "--input-shape", "1x2x1x4,6", "--cache", str(tmp_path / "cache.atc")]
    export = ["cache", "export", *sizes, "--with-weights", "--output", str(bundle)]
    assert run(["tune", *sizes, "--device", "cpu", "--threads", "1", "--budget", "0.1"]) == run(export) == 0
    session = started(bundle, input_shapes=None)
    rewrite(path)
    assert run(export) == 0
    assert (session.run(SECOND)["y"] == 1.5).all()
    with pytest.raises(InputError, match="has been replaced"):
        session.prepare({"x": (1, 2, 1, 2**31)})  # only a size that its program does not serve needs the file


def test_torch_weights_in_a_module_or_a_checkpoint(tmp_path):
    torch = pytest.importorskip("torch")
    shrink = torch.nn.Upsample(scale_factor=(1, 0.7))  # for which each size is read again
    module, sizes = torch.nn.Sequential(torch.nn.Conv2d(2, 2, 1), shrink).eval(), {"input": "1x2x1x4,5"}
    torch.save(module.state_dict(), checkpoint := tmp_path / "weights.pt")
    own, stored = (started(module, input_shapes=sizes, weights=weights) for weights in (None, checkpoint))
    torch.nn.init.zeros_(module[0].weight)
    with pytest.raises(InputError, match="has changed"):
        own.prepare({"input": (1, 2, 1, 6)})
    stored.prepare({"input": (1, 2, 1, 6)})
    torch.save(module.state_dict(), checkpoint)
    with pytest.raises(InputError, match="has changed"):
        stored.prepare({"input": (1, 2, 1, 7)})
    with pytest.raises(InputError, match="past the limit"):
        stored.prepare({"input": (1, 2, 1, 2**31)})

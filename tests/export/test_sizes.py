"""A C library for all sizes."""

import ctypes
import json
import subprocess
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest
from libraries import build, export
from models.onnx_models import model_of, saved
from open_models import assert_right, decoder, decoder_inputs, picker, picker_inputs, store_plans

from autotune.cli.app import run


class Buffer(ctypes.Structure):
    _fields_ = (("values", c_void_p), ("shape", c_size_t * 8), ("bytes", c_size_t), ("capacity", c_size_t))


def buffers(arrays):
    return (Buffer * len(arrays))(*(Buffer(x.ctypes.data, x.shape, 0, x.nbytes) for x in arrays))


class Library:
    def __init__(self, built):
        self.c, self.session = ctypes.CDLL(built / "libmodel.so"), c_void_p()
        self.c.model_error.restype = ctypes.c_char_p
        assert self.c.model_create(bytes(built / "model.weights"), None, byref(self.session)) == 0

    def call(self, function, inputs, outputs):
        """Returns the message of a refusal."""
        status = getattr(self.c, f"model_{function}")(self.session, inputs, outputs)
        assert status in (0, 1)
        return self.c.model_error().decode() if status else None


def addresses(arrays):
    return (c_void_p * len(arrays))(*(x.ctypes.data for x in arrays))


def by_example(built, inputs, names, *options):
    for name, x in inputs.items():
        np.save(built / name, x)
    files = [built / f"{name}.npy" for name in (*inputs, *names)]
    printed = subprocess.check_output([built / "example", "--repeat", "2", *options, *files], text=True)
    return {name: np.load(built / f"{name}.npy") for name in names}, printed


def test_any_size_runs_and_a_bad_one_is_named(tmp_path, cache):
    store_plans(path := decoder(tmp_path), cache, length="4,16", past=3)
    library = Library(build(export(path, tmp_path / "out", cache, "--axis", "length=4,16", "--axis", "past=3")))
    for size in ((1, 7, 0), (1, 1, 7), (3, 20, 40), (2, 0, 5), (1, 4, 3)):
        given, shapes = buffers(list((inputs := decoder_inputs(*size)).values())), (Buffer * 2)()
        assert not library.call("output_shapes", given, shapes)
        outputs = [np.empty(one.shape[:3], np.float32) for one in shapes]
        assert [one.bytes for one in shapes] == [y.nbytes for y in outputs]
        assert not library.call("run_shaped", given, buffers(outputs))
        assert_right(path, inputs, dict(zip(("y", "present"), outputs, strict=True)))

    def refusal(**changes):
        return library.call("run_shaped", buffers(list((inputs | changes).values())), buffers(outputs))

    assert refusal(**decoder_inputs(1, 21, 3)) == "length is 21; this model takes at most 20"
    assert refusal(gate=np.zeros((1, 5))) == "axis 1 of input 'gate' is 5; this model takes length there, which is 4"
    assert refusal(keys=np.zeros((1, 3, 9))) == "axis 2 of input 'keys' is 9; this model takes 64"
    assert refusal(**decoder_inputs(1, 5, 3)) == "output y needs 1280 bytes, and its capacity is 1024"
    assert "layer 'words'" in refusal(ids=np.full((1, 4), 50))
    outputs = [np.zeros_like(y) for y in outputs]
    assert not library.call("run_typed", addresses(list(inputs.values())), addresses(outputs))
    assert_right(path, inputs, dict(zip(("y", "present"), outputs, strict=True)))
    library.c.model_destroy(library.session)


def test_sizes_that_depend_on_the_data_and_threads_that_run_at_once(tmp_path, cache):
    built = build(export(path := picker(tmp_path), tmp_path / "out", cache))
    for rows, kept in ((30, 11), (5, 0)):
        outputs, printed = by_example(built, inputs := picker_inputs(rows, kept), ["y"])
        assert_right(path, inputs, outputs)
        assert "output y: float32 (?, 64)" in printed
    subprocess.run([built / "example"], check=True)
    library, arrays = Library(built), addresses(list(inputs.values()))
    assert library.call("run", arrays, arrays) == "the size of y depends on the data; call model_run_shaped"
    library.c.model_destroy(library.session)
    sources = [Path(__file__).with_name("at_once.c"), built / "libmodel.a", "-fsanitize=address"]
    subprocess.run(["cc", *sources, "-I", built.parent, "-pthread", "-ldl", "-lm", "-o", built / "both"], check=True)
    subprocess.run([built / "both", built / "model.weights"], check=True)


@pytest.mark.slow
def test_opencl_steps_at_any_size(tmp_path, cache, installed_opencl):
    path = decoder(tmp_path)
    built = build(export(path, tmp_path / "out", cache, "--axis", "length=4,16", "--placement", "opencl"))
    outputs, printed = by_example(built, inputs := decoder_inputs(2, 9, 0), ["y", "present"])
    assert f"opencl: {installed_opencl.beside.name}" in printed
    assert_right(path, inputs, outputs)


def test_more_sizes_take_no_more_weights(tmp_path, cache, capsys):
    store_plans(path := decoder(tmp_path), cache, length="1,5,16")
    export(path, tmp_path / "out", cache, "--json")
    library = json.loads(capsys.readouterr().out)
    assert [plan["open_sizes"] for plan in library["plans"]] == [True] * len(library["plans"])
    assert library["weights_bytes"] < 4 * 64 * (50 + 20 + 64 * (len(library["plans"]) + 0.5))


def test_sizes_that_cannot_be_expressed_are_exported_one_by_one(tmp_path, cache, capsys):
    text = '(float[1,2,n,n] x) => (float[1,2,m,m] y) { y = Pad<mode="reflect">(x, pads) }'
    path = saved(model_of(text, pads=np.array([0, 0, 9, 9] * 2)), tmp_path)
    assert (
        run(["export", *map(str, ("--model", path, "--output", tmp_path / "out", "--cache", cache)), "--axis=n=3,4"])
        == 2
    )
    assert "runs model at one size, since layer 'y' pads by more" in capsys.readouterr().err

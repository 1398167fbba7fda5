"""The usual run is one call of C. Whatever that does not take, Python does, with the same answers."""

import gc
import pickle
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from models.onnx_models import model_of, saved

import autotune
from autotune.errors import InputError

TABLE = np.arange(40, dtype=np.float32).reshape(5, 8)
LOOKUP = "(int64[{0}] i) => (float[{0}, 8] y) {{ y = Gather(table, i) }}"


@pytest.fixture(params=[1500, "n"])
def session(request, tmp_path, cache):
    session = autotune.load(saved(model_of(LOOKUP.format(request.param), table=TABLE), tmp_path), cache, device="cpu")
    session.run({"i": np.zeros(1500, np.int64)})
    return session


def python_calls(action):
    calls = []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame.f_code.co_name))
    try:
        result = action()
    finally:
        sys.setprofile(None)
    return result, calls[1:]


def test_a_run_is_one_call(session):
    places = np.arange(1500) % 5
    frozen = np.frombuffer(places.tobytes(), np.int64)
    for x in (places, frozen, pickle.loads(pickle.dumps(places))):
        outputs, calls = python_calls(lambda x=x: session.run({"i": x}))
        assert calls == ["run"] and list(outputs) == ["y"]
        assert outputs["y"].flags.carray and outputs["y"].ctypes.data % 64 == 0
        np.testing.assert_array_equal(outputs["y"], TABLE[places])


def test_other_forms_of_an_input_are_converted(session):
    places = np.arange(1500) % 5
    unaligned = np.frombuffer(b"\0" + places.tobytes(), np.int64, offset=1)
    for x in (places.tolist(), places.astype(np.int32), places.astype(">i8"), places.repeat(2)[::2], unaligned):
        np.testing.assert_array_equal(session.run({"i": x})["y"], TABLE[places])


def test_bad_inputs_keep_their_messages(session):
    places = np.zeros(1500, np.int64)
    for inputs, cause in [
        ({"j": places}, "'j'"),
        ({}, "'i' is missing"),
        ([places], "by name"),
        ({"i": places[:, None]}, "has the shape 1500x1"),
        ({"i": places + 5}, "outside"),
    ]:
        with pytest.raises(InputError, match=cause):
            session.run(inputs)
    assert (session.run({"i": places})["y"] == TABLE[0]).all()


def test_a_run_keeps_no_reference(session):
    places, dtype = np.zeros(1500, np.int64), np.dtype(np.float32)
    gc.collect()
    before = sys.getrefcount(places), sys.getrefcount(dtype)
    for _ in range(50):
        memory = weakref.ref(session.run({"i": places})["y"].base)
    assert memory() is None and (sys.getrefcount(places), sys.getrefcount(dtype)) == before


def test_threads_each_get_their_own_answer(session):
    def is_right(number):
        return (session.run({"i": np.full(1500, number % 5)})["y"] == TABLE[number % 5]).all()

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(is_right, range(400)))


def test_an_output_whose_size_the_data_decide(tmp_path, cache):
    model = model_of("(float[6] x) => (int64[1, n] y) { y = NonZero(x) }")
    session = autotune.load(saved(model, tmp_path), cache, device="cpu")
    for x in np.array([[0, 1, 0, 2, 3, 0], [0] * 6, [1] * 6], np.float32):
        outputs, calls = python_calls(lambda x=x: session.run({"x": x}))
        assert calls == ["run"] and outputs["y"].tolist() == [x.nonzero()[0].tolist()]

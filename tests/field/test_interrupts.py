"""Ctrl-C, or another signal whose handler raises: the caller gets the exception, and the next call is right."""

import _thread
import operator
import os
import pkgutil
import signal
from functools import partial

import numpy as np
import onnx
import pytest
from disturbances import in_a_thread, interruptions, raising_on_signal
from networks import PythonLayer, worst_error

import autotune
from autotune.backends.cpu import compiler
from autotune.errors import AutotuneError, pass_interrupt


@pytest.fixture
def layer(cache):
    layer = PythonLayer()
    layer.session = autotune.load(layer.graph, cache, "cpu")
    layer.first, second = map(layer.graph.random_inputs, (1, 2))
    expected = layer.graph.reference(second)
    layer.is_right = lambda: worst_error(layer.session.run(second), expected) < 1e-5
    return layer


def test_an_interrupt_at_any_place_of_a_run(layer):
    for _ in interruptions(lambda: layer.session.run(layer.first), files=[""]):
        assert in_a_thread(layer.is_right)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_signal_that_is_pending_as_a_layer_fails(layer):
    """It is raised while the first exception is being put aside."""

    def raise_with_a_signal_pending():
        layer.before = lambda: None
        # Both are called from C, so nothing looks for signals between them.
        list(map(operator.call, [partial(_thread.interrupt_main, signal.SIGUSR1), partial(divmod, 1, 0)]))

    layer.before = raise_with_a_signal_pending
    with raising_on_signal(KeyboardInterrupt), pytest.raises((ZeroDivisionError, KeyboardInterrupt)):
        layer.session.run(layer.first)
    assert layer.is_right()


def test_a_handler_that_runs_the_interrupted_session_is_refused(layer):
    layer.before = lambda: layer.session.run(layer.first)
    with pytest.raises(AutotuneError, match="its own run"):
        layer.session.run(layer.first)
    layer.before = lambda: None
    assert layer.is_right()


def test_a_layer_that_runs_another_model_leaves_denormals_as_they_were(layer, cache):
    other = autotune.load(PythonLayer().graph, cache, "cpu")
    layer.before = lambda: other.run(layer.first)
    assert layer.is_right()
    assert (np.float32(1e-38) / np.float32(16)).view(np.uint32)


def test_only_what_a_handler_raises_is_passed_on():
    def caught(action):
        try:
            action()
        except OSError as error:
            return error

    pass_interrupt(caught(lambda: os.close(-1)))
    with raising_on_signal(TimeoutError) as send, pytest.raises(TimeoutError):
        pass_interrupt(caught(send))


@pytest.mark.parametrize("error", [TimeoutError, SystemExit])
def test_a_handlers_error_is_not_blamed_on_onnxruntime(error, tmp_path, cache, monkeypatch):
    text = '<ir_version: 9, opset_import: ["": 17]> g (float[4,8] x) => (float[4,8] y) {a = Hardmax(x) y = Neg(a)}'
    onnx.save(onnx.parser.parse_model(text), path := tmp_path / "m.onnx")
    session = autotune.load(path, cache, "cpu")
    with raising_on_signal(error) as send, pytest.raises(error):
        monkeypatch.setattr("onnxruntime.InferenceSession.run", lambda *_: send())
        session.run(session.random_inputs())


@pytest.mark.parametrize("function", ["pathlib.Path.open", "sqlite3.connect"])
def test_a_timeout_during_a_load_is_not_taken_for_an_unreadable_file(function, tuned, monkeypatch):
    """At each of the function's calls in turn."""

    def load():
        return autotune.load(tuned.model, tuned.cache, "cpu")

    def signalling(*arguments, **options):
        calls.append(arguments)
        if len(calls) == place:
            send()
        return original(*arguments, **options)

    load()
    original, calls, place = pkgutil.resolve_name(function), [], 0
    monkeypatch.setattr(function, signalling)
    load()
    assert calls
    for place in range(1, len(calls) + 1):  # noqa: B007
        calls.clear()
        with raising_on_signal(TimeoutError) as send, pytest.raises(TimeoutError):
            load()


def test_a_timeout_is_not_blamed_on_the_compiler(monkeypatch):
    with raising_on_signal(TimeoutError) as send, pytest.raises(TimeoutError):
        monkeypatch.setattr(compiler, "run_compiler", lambda *_: send())
        compiler.compile_library("", ())

import os
import sys
import tempfile
import threading
from pathlib import Path

import pytest
from threadpoolctl import threadpool_limits

# Tests never touch the user's caches. The workers of one run share a folder, and so what they compile.
if "AUTOTUNE_TEST_HOME" not in os.environ:
    _home = tempfile.TemporaryDirectory(prefix="autotune-tests-")
    os.environ["AUTOTUNE_TEST_HOME"] = _home.name
os.environ["XDG_CACHE_HOME"] = os.environ["AUTOTUNE_TEST_HOME"]
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["AUTOTUNE_IGNORE_LOAD"] = "1"  # the other worker keeps the machine busy
os.environ.pop("AUTOTUNE_CACHE", None)


@pytest.fixture(scope="session", autouse=True)
def references_on_one_thread():
    """BLAS threads spin after each product, on the core that the other worker needs. Child processes keep theirs."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture(scope="session", autouse=True)
def tunes_on_work_time():
    from simulation import use_work_time

    with pytest.MonkeyPatch.context() as monkeypatch:
        use_work_time(monkeypatch)
        yield


@pytest.fixture(scope="session")
def cpu_machine():
    from autotune.backends.machine import find_machine

    return find_machine("cpu")


@pytest.fixture(scope="session")
def opencl_machine():
    from autotune.backends.machine import find_machine
    from autotune.backends.opencl.discovery import find_opencl

    if not list(find_opencl()):
        pytest.skip("no OpenCL driver is installed")
    return find_machine("opencl")


@pytest.fixture(scope="session")
def installed_opencl(opencl_machine):
    """For what runs without Python, and so cannot reach the PoCL inside pyopencl's wheel."""
    if opencl_machine.beside.driver.startswith("3.0-rc"):
        pytest.skip("no OpenCL driver is installed, other than pyopencl's own")
    return opencl_machine


@pytest.fixture
def mock_driver(installed_opencl, tmp_path_factory):
    from mock_driver import MockDriver

    return MockDriver(tmp_path_factory.mktemp("mock"))


@pytest.fixture(autouse=True)
def warnings_not_yet_given(monkeypatch):
    monkeypatch.setattr("autotune.errors._warned", set())


@pytest.fixture
def only_built_in_families(monkeypatch):
    """What a test adds is gone after it."""
    from autotune.families import all_families, default_pick
    from autotune.ops import OPERATORS

    families, operators = dict(all_families()), dict(OPERATORS)
    monkeypatch.setattr("autotune.plugins._done", threading.Event())
    monkeypatch.setattr(sys, "path", list(sys.path))

    def forget():
        for catalogue, before in ((all_families(), families), (OPERATORS, operators)):
            for name in catalogue.keys() - before.keys():
                del catalogue[name]
        default_pick.cache_clear()

    yield forget
    forget()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "test.atc"


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the folder of published files is not beside this checkout")
    return folder

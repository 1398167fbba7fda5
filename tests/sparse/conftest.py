import pytest

from autotune import Picker


@pytest.fixture(scope="module", params=["cpu", "opencl"])
def picker(request, tmp_path_factory):
    """Forced to one backend."""
    request.getfixturevalue(f"{request.param}_machine")
    return Picker(tmp_path_factory.mktemp("sparse") / "empty.atc", request.param, placement=request.param)

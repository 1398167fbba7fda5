import importlib.metadata
import tomllib
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def entry_point(tmp_path_factory):
    """In a checkout that is not installed, the entry points of pyproject.toml are put where installing would."""
    group = "torch_dynamo_backends"
    with pytest.MonkeyPatch.context() as patch:
        if not importlib.metadata.entry_points(group=group, name="autotune"):
            project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
            (folder := tmp_path_factory.mktemp("site") / "autotune-0.dist-info").mkdir()
            (folder / "METADATA").write_text("Name: autotune\nVersion: 0\n")
            (folder / "entry_points.txt").write_text(
                f"[{group}]\nautotune = {project['entry-points'][group]['autotune']}"
            )
            patch.syspath_prepend(folder.parent)
            importlib.import_module("torch._dynamo.backends.registry")._discover_entrypoint_backends.__wrapped__()
        yield

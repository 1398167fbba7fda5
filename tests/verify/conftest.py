import json

import pytest

from autotune.backends.kernel import expanded_source
from autotune.cli.app import run
from autotune.families import all_families, default_pick


@pytest.fixture
def call(capsys):
    """Standard output, parsed if it is JSON; for bad input, the one line on standard error."""

    def call(*arguments, status=0):
        found = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert found == status, out + err
        if status == 2:
            assert (out, err.count("\n")) == ("", 1)
            return err
        return json.loads(out) if "--json" in arguments else out

    return call


@pytest.fixture
def miswrite(monkeypatch, tmp_path):
    """Changes the source of a real kernel."""

    def miswrite(key, right, wrong):
        real = all_families()[key]
        family, source = type(real)(real.backend, real.name), expanded_source(real.file)
        assert right in source
        family.file = tmp_path / real.file.name
        family.file.write_text(source.replace(right, wrong))
        monkeypatch.setitem(all_families(), key, family)
        default_pick.cache_clear()

    yield miswrite
    default_pick.cache_clear()

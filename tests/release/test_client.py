"""The release's client pulls from today's server. It sends this request, and reads format 1 alone."""

import shutil
from dataclasses import replace

import pytest

pytest.importorskip("fastapi", reason="the serve extra is not installed")
from release.surface import FILES
from release.test_files import rows
from served import decisions, in_thread

from autotune.cache import Store
from autotune.cache.client import Client
from autotune.cache.codecs import TABLES
from autotune.cache.store import checksum
from autotune.planning.stored import stored_device


def test_it_gets_the_entries_that_it_would_have_written(tmp_path):
    store = Store(shutil.copy(FILES / "cache.atc", tmp_path / "served.atc"))
    written = {name: {row[:-1]: row[-1] for row in rows(store.path)[1][name]} for name in TABLES}
    with store.editing() as (contents, _):
        devices = sorted(contents.devices)
        sited, mixed = sorted(key for key in contents.plans if key.model in contents.graphs)[:2]
        for key, bands in {sited: ["fused"] * 2, mixed: ["fused", "separate"]}.items():
            plan = contents.plans[key]
            layers = tuple(replace(layer, site=f"kernel.0.{n}") for n, layer in enumerate(plan.layers))
            contents.plans[key] = replace(plan, layers=layers, fusions={f"bands.0.{n}": b for n, b in enumerate(bands)})
        cpu = stored_device(contents, devices[0])
        contents.records.update(decisions(cpu, {"mul 8 dtype=int64": 1.0, "relu 8 post=cast:fp16": 1.0}).records)
    del written["plans"][tuple(map(str, mixed))]

    path, tag = f"/v1/devices/{'+'.join(devices)}/bundle", f'"{checksum(written)[:32]}"'
    with in_thread(store.path) as server:
        (bundle := tmp_path / "bundle.atc").write_bytes(server.get(path, headers={"If-None-Match": '"0"'}).content)
        assert server.get(path, headers={"If-None-Match": tag}).status_code == 304
        assert Client(server.url).bundle(devices, tag)[0] == contents
    version, tables = rows(bundle)
    assert (version, {name: {row[:-1]: row[-1] for row in tables[name]} for name in TABLES}) == (1, written)
    assert contents.merged(Store(bundle).read_whole()).plans[sited] == contents.plans[sited]

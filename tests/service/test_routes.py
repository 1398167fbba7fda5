import time
from dataclasses import fields, replace

import pytest
from served import ADRENO, ARM, BEARER, CONVOLUTION, decisions, in_thread, save, upload_of

import autotune
from autotune.cache import Pin, Store
from autotune.cache.exchange import for_devices
from autotune.cache.text import shipped_contents
from autotune.families import all_families
from autotune.families.space_files import read_overrides
from autotune.ops import OPERATORS
from autotune.service import answers, holdings, limits


def choose(server, op, shape, **more):
    response = server.post("/v1/choose", json={"op": op, "shape": shape, **more})
    assert response.status_code == 200, response.text
    return response.json()


def post(server, path, document):
    response = server.post(path, json=document, headers=BEARER)
    assert response.status_code == 200, response.text
    return response.json()


def queue(server, **filters):
    return [(miss["problem"], miss["calls"]) for miss in server.get("/v1/misses", params=filters).json()["misses"]]


def test_devices(unchanging, contents, cpu_machine):
    listed = {device["key"]: device for device in unchanging.get("/v1/devices").json()["devices"]}
    assert set(listed) == {cpu_machine.cpu.key, ARM.key, ADRENO.key}
    assert (listed[ARM.key]["name"], listed[ARM.key]["problems"]) == (
        "Cortex-A76",
        {"4": len(for_devices(contents, [ARM.key]).records)},
    )


def test_a_plan_without_sites_from_the_first_release_is_taken(server, served_cache, contents):
    document = upload_of(contents)
    for plan in document["plans"]:
        plan["date"] = "2999-01-01T00:00:00.000Z"
        del plan["fusions"]
        for layer in plan["layers"]:
            del layer["site"]
    assert post(server, "/v1/results", document)["changed"] == len(contents.plans) == 2
    for key, plan in Store(served_cache).read().plans.items():
        assert plan.layers == tuple(replace(layer, site="-") for layer in contents.plans[key].layers)


def test_choose_answers_as_a_picker_does(unchanging):
    picker = autotune.Picker(unchanging.cache, "cpu", shipped=False)
    public = [field.name for field in fields(autotune.Choice) if not field.name.startswith("_")]
    window = {"out_channels": 32, "kernel": [3, 3], "padding": 1}
    queries = [
        ("matmul", [64, 48, 96], {}),
        ("matmul", "64x48x96", {}),
        ("dense", [64, 48, 96], {}),
        ("matmul", [70, 48, 96], {}),
        ("conv2d", [1, 16, 28, 28], window),
        ("conv2d", CONVOLUTION.removeprefix("conv2d "), {}),
        ("add", [[4, 8], [1, 8]], {}),
        *((name, operator.example, {}) for name, operator in OPERATORS.items()),
    ]
    origins = []
    for op, shape, attributes in queries:
        expected, found = (
            picker.choose(op, shape, **attributes),
            choose(unchanging, op, shape, device="cpu", **attributes),
        )
        assert {name: found[name] for name in public} == {name: getattr(expected, name) for name in public}
        origins.append(found["origin"])
    assert origins[:7] == ["exact", "exact", "exact", "near-shape", "exact", "exact", "default"]
    assert choose(unchanging, "conv2d", [1, 16, 28, 28], attributes=window)["origin"] == "exact"


def test_choose_for_a_phone_starts_no_program(unchanging, monkeypatch):
    monkeypatch.setattr("subprocess.Popen.__init__", lambda *_, **__: pytest.fail("a program was started"))

    def side(size, **more):
        found = choose(unchanging, "matmul", [size] * 3, **more)
        return found["device"], found["origin"]

    assert side(512, device=ARM.key) == side(512, device="cortex-a76") == (ARM.key, "exact")
    assert side(512, device=ADRENO.key) == side(512, device=f"{ARM.key}+{ADRENO.key}") == (ADRENO.key, "exact")
    assert side(8, device=ADRENO.key) == (ARM.key, "exact")  # the copies cost more than the GPU gains
    assert side(8, device=ADRENO.key, resident=True) == side(8, device=ADRENO.key, placement="opencl")
    assert side(8, device=ADRENO.key, resident=True) == (ADRENO.key, "exact")
    assert side(512, device=ARM.key, threads=1) == (ARM.key, "near-device")
    assert side(500, device=ARM.key) == (ARM.key, "near-shape")


def test_a_gpu_that_was_tuned_beside_no_known_cpu(cache):
    with in_thread(save(cache, decisions(ADRENO, {"matmul 8x8x8": 5.0}))) as server:
        assert choose(server, "matmul", [8, 8, 8], device=ADRENO.key)["time_ms"] == 5


def test_an_upload_changes_the_answers_at_once(server, served_cache, monkeypatch):
    def relu(size):
        found = choose(server, "relu", [size, 64], device=ARM.key)
        return found["origin"], found["time_ms"]

    assert relu(32) == relu(64) == ("default", None)
    upload = upload_of(decisions(ARM, {"relu 32x64": 2.0}))
    assert [post(server, "/v1/results", upload)["changed"] for _ in range(2)] == [1, 0]
    assert (relu(32), relu(64)) == (("exact", 2), ("near-shape", 4))
    monkeypatch.setattr(answers, "REVISING_BURST", 0)  # as under load: only a problem's own entries count at once
    post(server, "/v1/results", upload_of(decisions(ARM, {"relu 32x64": 3.0}, "2025-02-02T00:00:00.000Z")))
    post(server, "/v1/results", upload)  # the earlier measurement
    assert (relu(32), relu(64)) == (("exact", 3), ("near-shape", 4))
    assert [r.time_ms for r in Store(served_cache).read_whole().records[ARM.key, "4", "relu 32x64"]] == [3]


def test_a_pin_is_served(server):
    contents, query = decisions(ARM, {"matmul 8x8x8": 0.01}), {"op": "matmul", "shape": "8x8x8", "device": ARM.key}
    ((key, (record,)),) = contents.records.items()
    contents.pins[key] = Pin(record.family, record.config | {"block_kib": 1024})
    assert not choose(server, **query)["pinned"]
    post(server, "/v1/results", upload_of(contents))
    assert (choose(server, **query)["pinned"], choose(server, **query)["config"]["block_kib"]) == (True, 1024)


def test_what_another_process_writes_is_served(served_cache, monkeypatch):
    monkeypatch.setattr(holdings, "WATCH_SECONDS", 0.05)
    with in_thread(served_cache) as server:
        save(served_cache, decisions(ARM, {"relu 32x64": 2.0}))
        post(server, "/v1/results", upload_of(decisions(ARM, {"relu 8x8": 2.0})))  # which must not hide that write
        deadline = time.monotonic() + 60
        while choose(server, "relu", [32, 64], device=ARM.key)["origin"] != "exact":
            assert time.monotonic() < deadline


def test_the_shipped_tunings_and_other_spaces_pass_validation(cache, tmp_path):
    odd = upload_of(decisions(ARM, {"matmul 8x8x8": 1.0}))
    odd["records"][0]["config"]["block_kib"] = 48
    (tmp_path / "spaces.yaml").write_text("cpu/pointwise: {block_kib: [48]}")
    spaces = read_overrides(tmp_path / "spaces.yaml", {key: family.space for key, family in all_families().items()})
    with in_thread(cache, spaces=spaces) as server:
        post(server, "/v1/results", upload_of(shipped_contents()))
        assert Store(cache).read_whole().records.keys() == shipped_contents().records.keys()
        assert post(server, "/v1/results", odd)["changed"] == 2


def test_a_bundle_and_its_tag(server, served_cache, contents, cpu_machine, tmp_path):
    path = f"/v1/devices/{ADRENO.key}/bundle?format=2"
    first = server.get(path)
    (bundle := tmp_path / "phone.atc").write_bytes(first.content)
    held = Store(bundle).read_whole()
    assert held == for_devices(contents, [ARM.key, ADRENO.key])
    assert [len(table) for table in (held.devices, held.links, held.graphs, held.plans)] == [2, 1, 1, 1]

    def status(tag=first.headers["ETag"]):
        return server.get(path, headers={"If-None-Match": tag}).status_code

    assert (status(), status(f'"other", W/{first.headers["ETag"]}'), status('"other"')) == (304, 304, 200)
    with in_thread(served_cache) as restarted:
        assert restarted.get(path).headers["ETag"] == first.headers["ETag"]
    post(server, "/v1/results", upload_of(decisions(cpu_machine.cpu, {"relu 4x4": 1.0})))
    assert status() == 304
    post(server, "/v1/results", upload_of(decisions(ARM, {"relu 4x4": 1.0})))
    assert status() == 200
    bundle.write_bytes(server.get("/v1/devices/cpu/bundle").content)
    assert autotune.Picker(bundle, "cpu").choose("relu", (4, 4)).origin == "exact"


def test_the_queue(server, served_cache, monkeypatch):
    def report(device=ARM.key, **calls):
        misses = [{"problem": text.replace("_", " "), "calls": n, "device": device} for text, n in calls.items()]
        return post(server, "/v1/misses", {"misses": misses})["queued"]

    assert report(relu_4=2, dense_3x4x5=5, matmul_8x8x8=9, relu_5=1) == 3  # one is tuned already
    report(relu_4=4)
    report(ADRENO.key, relu_6=3)
    assert queue(server) == [("relu 4", 6), ("matmul 3x4x5", 5), ("relu 6", 3), ("relu 5", 1)]
    assert queue(server, device=ADRENO.key) == [("relu 6", 3)]
    post(server, "/v1/results", upload_of(decisions(ARM, {"relu 4": 1.0})))
    assert server.delete("/v1/misses", params={"problem": "relu 6"}, headers=BEARER).json() == {"removed": 1}
    with in_thread(served_cache) as restarted:
        assert queue(restarted) == [("matmul 3x4x5", 5), ("relu 5", 1)]
    monkeypatch.setattr(limits, "QUEUED_MISSES", 3)
    report(relu_7=1, relu_8=2)
    assert queue(server) == [("matmul 3x4x5", 5), ("relu 8", 2), ("relu 7", 1)]


def test_a_new_device_reports_by_describing_itself(server, served_cache):
    new, held = replace(ARM, name="Cortex-A55"), served_cache.read_bytes()
    report = {"misses": [{"problem": "relu 4", "device": new.key, "cores": "2"}]}
    assert server.post("/v1/misses", json=report, headers=BEARER).status_code == 404
    post(server, "/v1/misses", report | upload_of(decisions(new, {})))
    (miss,) = server.get("/v1/misses").json()["misses"]
    assert (miss["name"], miss["cores"], served_cache.read_bytes()) == ("Cortex-A55", "2", held)

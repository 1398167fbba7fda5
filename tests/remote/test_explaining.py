"""`autotune explain` through the runner."""

import pytest
from boards import Phone
from explain.test_command import briefly  # noqa: F401

from autotune.explanation import sides


@pytest.mark.slow
def test_a_phones_gpu_that_loses_by_its_wait(attach, call, model, cache, mock_driver):
    phone = attach(Phone, {"getprop": "true"}, mock_driver.environment(wait_us=10_000))
    report = call("explain", "--model", model, "--device", phone.name, "--cache", cache, "--placement", "opencl")
    assert (report["verdict"]["winner"], report["verdict"]["cause"]) == ("cpu", "outside the kernels")
    assert "Mali" in report["devices"]["opencl"]
    assert report["sides"]["opencl"]["split_ms"]["waiting"] > 5
    assert all(row["time_ms"] > 0 and row["roofline"] > 0 for row in report["layers"])
    assert "placement" in [finding["kind"] for finding in report["findings"]]
    assert phone.name in "".join(report["notices"])


def test_a_link_that_drops_costs_no_report(relay, call, model, cache, monkeypatch):
    without_clock, cuts = sides.without_clock, [relay.cut]

    def cutting(*arguments):
        if cuts:
            cuts.pop()()
        return without_clock(*arguments)

    monkeypatch.setattr(sides, "without_clock", cutting)
    report = call("explain", "--model", model, "--device", f"{relay.name}#cpu", "--cache", cache, "--threads", 1)
    assert relay.connections > 1
    assert report["sides"].keys() == report["roofs"].keys() == {"cpu"}
    assert 0 < report["sides"]["cpu"]["split_ms"]["compute"] < 5 * report["sides"]["cpu"]["wall_ms"]

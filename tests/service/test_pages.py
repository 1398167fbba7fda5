import re
from pathlib import Path

import pytest
from browser import seen_in_browser
from served import ADRENO, ARM, BEARER, MARKUP, decisions, fleet, in_thread, upload_of

from autotune.cache.records import LossKey


@pytest.mark.slow
@pytest.mark.parametrize("width", [1400, 500])
def test_the_coverage_page_in_a_browser(server, cpu_machine, tmp_path, width):
    report = {"misses": [{"problem": "relu 4", "device": ARM.key, "calls": 1200, "reason": MARKUP}]}
    server.post("/v1/misses", json=report, headers=BEARER).raise_for_status()
    assert server.get("/").text.count("<td>not searched</td>") == 2
    searched = fleet(cpu_machine.cpu)
    searched.losses.update({LossKey(*key, "default"): 0 for key in searched.records})
    server.post("/v1/results", json=upload_of(searched), headers=BEARER).raise_for_status()
    seen = seen_in_browser(server.get("/").text, Path(__file__).with_name("probe.js"), tmp_path, width)
    assert (seen["title"], seen["scripts"], seen["overflows"]) == ("Coverage · autotune serve", 2, False)
    own, phone = cpu_machine.cpu.name, f"{ARM.name} + {ADRENO.name}"
    states = {(row[0], row[2]): row[4] for row in seen["models"]}
    assert states == {
        (MARKUP, phone): "tuned",
        (MARKUP, own): "not tuned",
        ("second", phone): "not tuned",
        ("second", own): "tuned",
    }
    # The two models share their first layers, so each partly covers the other.
    assert seen["bars"][:2] == [100, 100] and all(0 < share < 100 for share in seen["bars"][2:])
    assert [row[5] for row in seen["models"]] == [f"{share}%" for share in seen["bars"]]
    assert seen["models"][0][7:10] == [f"{seen['models'][0][6]} (100%)", "0", "0"]
    assert {row[1] for row in seen["devices"]} == {cpu_machine.cpu.key, ARM.key, ADRENO.key}
    assert seen["misses"] == [["1,200", "relu 4", ARM.name, "4", MARKUP]]


def test_a_new_compiler_shows_as_stale(server):
    assert "<td>stale</td>" not in server.get("/").text
    upload = upload_of(decisions(ARM, {}))
    upload["devices"][0]["description"] |= {"driver": "clang 18", "date": "2025-06-01T00:00:00.000Z"}
    server.post("/v1/results", json=upload, headers=BEARER).raise_for_status()
    assert server.get("/").text.count("<td>stale</td>") == 1


def test_an_empty_cache_and_the_page_of_routes(cache):
    with in_thread(cache) as server:
        assert "No model is tuned yet" in server.get("/").text
        page, description = server.get("/docs").text, server.get("/openapi.json").json()
    assert not re.search(r"https?:|src=|url\(|@import", page)
    routes = {f"{method.upper()} {path}" for path, methods in description["paths"].items() for method in methods}
    assert routes < set(re.findall("<h2>(.*?)</h2>", page))
    assert not cache.exists()

import json
from dataclasses import replace

import pytest

from autotune.fleet.outcome import FleetOutcome, Result
from autotune.reports.tuning import fleet_summary, summary
from autotune.tuning.series import combined

HERE = "--device", "cpu", "--threads", 1
NARROW = "--precision", "auto", *HERE


def test_a_tune_shows_its_trade_again(tuned, cache, call):
    command = "tune", "--model", tuned.model, "--cache", cache, *NARROW, "--budget", 30, "--input", tuned.samples
    text = call(*command, "--tolerance", 0.05).out
    assert "untuned, in fp32" in text and f"{tuned.report.max_error:.1e}, with a tolerance of 0.05" in text
    assert "int8 would save" in text.partition("Stays wide")[2] and "Weights MiB" in text
    assert call(*command, "--tolerance", 0.05, "--json").document["formats"] == tuned.report.formats


def test_many_wide_layers_are_counted_and_a_metric_is_named(tuned):
    wide = [{"layer": f"layer{number}", "format": "fp32", "reason": "why"} for number in range(8)]
    text = summary(replace(tuned.report, kept_wide=wide, loss=0.25))
    assert "layer4" in text and "layer5" not in text and "and 3 more" in text and "loss by the metric: 0.25" in text


def test_sizes_count_by_their_time(tuned):
    def part(name, ms, loss):
        formats = [{"format": name, "layers": 2, "share": 1, "weights_mib": 1, "fp32_mib": 4}]
        return replace(tuned.report, formats=formats, latency_ms={"tuned": ms}, loss=loss)

    total = combined(parts := [part("int16", 3, 0.01), part("int8", 1, 0.04)], "both", mean=True)
    assert [row["share"] for row in total.formats] == [0.75, 0.25] and (total.loss, total.tolerance) == (0.04, 0.05)
    assert "int16 100%" in fleet_summary(FleetOutcome([Result("desk", parts[0])], {}, [], 0, 0, 1, {}, []))


def test_explain_plots_the_plans_that_were_tried(tuned, call, tmp_path):
    command = "explain", "--model", tuned.model, "--cache", tuned.cache, *NARROW
    found = call(*command, "--json", "--html", tmp_path / "page.html").document
    assert found["trade"]["plans_tried"] == json.loads(json.dumps(tuned.report.plans_tried))
    assert [row["format"] for row in found["trade"]["kept_wide"]] == ["int16"] and not found["notices"]
    for row in found["layers"]:  # only the weights shrink
        assert row["bytes"] - 64 * 64 * {"int8": 1, "int16": 2}[row["precision"]] in range(2 * 4 * 8 * 64, 4500)
    plot = (tmp_path / "page.html").read_text().partition('aria-label="Time against error"')[2].partition("</svg>")[0]
    assert plot.count("<circle") == len(tuned.report.plans_tried)
    assert all(plot.count(f'class="{style}"') == 1 for style in ("chosen", "limit cache"))


def test_explain_makes_no_claim_for_a_retrained_model(tuned, call):
    found = call("explain", "--model", tuned.retrained, "--cache", tuned.cache, *NARROW, "--json").document
    assert (found["trade"], found["price"]) == (None, None) and "its weights are not those" in found["notices"][0]


@pytest.mark.parametrize("command", ["inspect", "run"])
def test_formats_are_listed(command, tuned, call):
    options = "--cache", tuned.cache, *NARROW
    assert "int16" in call(command, "--model", tuned.model, *options).out
    retrained = call(command, "--model", tuned.retrained, *options)
    assert "int16" not in retrained.out and retrained.err.count("its weights are not those") == 1

import pytest

from autotune.comparison.rounds import ModelResult
from autotune.reports.comparison import speed_up


def test_each_mode_is_judged_on_the_samples(tuned, call):
    options = "--cache", tuned.cache, "--device", "cpu", "--threads", 1, "--input", tuned.samples, "--rounds", 1
    found = call("bench", "--model", tuned.model, "--precision", "auto", "--against", "onnxruntime", *options, "--json")
    ours, wide, narrow = found.document["results"]
    assert (ours["status"], ours["tolerance"]) == ("ok", 0.05) and 1e-5 < ours["error"] <= tuned.report.max_error * 1.01
    assert (wide["status"], narrow["engine"], narrow["status"]) == ("ok", "onnxruntime int8", "past the tolerance")
    assert found.document["speed_ups"] == {str(tuned.model): wide["ratio"]}


def test_the_fastest_mode_within_the_tolerance_is_the_one_to_beat():
    rows = [("autotune", "ok", 1), ("a", "ok", 3), ("a default", "ok", 2), ("a int8", "past the tolerance", 0.5)]
    assert speed_up([ModelResult("m", engine, status, ratio=ratio) for engine, status, ratio in rows]) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model resnet18 --tolerance 0.1", "add --precision auto"),
        ("--model resnet18 --precision auto --tolerance -1", "give a positive"),
        ("--op dist --precision auto", "belong to --model"),
    ],
)
def test_bad_options(arguments, message, call):
    assert message in call("bench", *arguments.split(), "--device", "cpu", status=2).err

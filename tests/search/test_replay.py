import gzip
import json
import math
import zipfile

import numpy as np
import pytest

from autotune.errors import InputError
from autotune.tuning.replay import read_space, replay

RESULTS = [({"x": 1}, 4.0), ({"x": 2}, math.inf), ({"x": 4}, 2.0)]
KERNEL_TUNER = {
    "tune_params_keys": ["x"],
    "cache": {"1": {"x": 1, "time": 4.0}, "2": {"x": 2, "time": "RuntimeFailedConfig"}, "4": {"x": 4, "time": 2}},
}
T4 = {
    "metadata": {"timeunit": "seconds"},
    "results": [
        {"configuration": {"x": x}, "invalidity": invalidity, "measurements": [{"name": "time", "value": value}]}
        for x, invalidity, value in [(1, "correct", 0.004), (2, "correctness", 0.001), (4, "correct", 0.002)]
    ],
}
CLBLAST = {"results": [{"parameters": {"x": x}, "time": time} for x, time in [(1, 4), (2, -1), (4, 2), (4, 3)]]}


@pytest.mark.parametrize("document", [KERNEL_TUNER, T4, CLBLAST])
@pytest.mark.parametrize("name", ["space.json", "space.json.gz", "all.zip", "all.zip/space.json"])
def test_every_format_in_every_wrapping(tmp_path, document, name):
    text = json.dumps(document)
    (tmp_path / "space.json").write_text(text)
    (tmp_path / "space.json.gz").write_bytes(gzip.compress(text.encode()))
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("notes.json", "[]")
        archive.writestr("smaller.json", json.dumps({"results": CLBLAST["results"][:1]}))
        archive.writestr("folder/space.json", text)
    space = read_space(tmp_path / name)
    assert (space.name, space.results(), space.optimum) == ("space", RESULTS, 2)


def test_the_cache_of_an_interrupted_run(tmp_path):
    (tmp_path / "open.json").write_text(json.dumps(KERNEL_TUNER)[:-2] + ",\n")
    assert read_space(tmp_path / "open.json").results() == RESULTS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", None, "No such file"),
        ("a.json", b"", "not a recorded space"),
        ("a.json", b"\xff\x00\xfe", "not a recorded space"),
        ("a.json", b"[1]", "not a JSON object"),
        ("a.json", b"{}", "'results' is missing"),
        ("a.json", b'{"results": [1]}', "not a recorded space"),
        ("a.json", b'{"results": []}', "empty space"),
        ("a.json", b'{"results": [{"parameters": {"x": 1}, "time": null}]}', "every configuration"),
        ("a.json.gz", gzip.compress(b"{}" * 99, mtime=0)[:-9], "cannot read"),
        ("a.zip", b"text", "cannot read"),
    ],
)
def test_a_bad_file_gets_one_line(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message) as caught:
        read_space(tmp_path / name)
    assert "\n" not in str(caught.value)


def test_a_missing_member_of_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("gemm.json", "{}")
    with pytest.raises(InputError, match=r"did you mean 'gemm\.json'"):
        read_space(tmp_path / "all.zip" / "gem.json")
    with pytest.raises(InputError, match="holds no recorded space"):
        read_space(tmp_path / "all.zip")


def test_a_replay_reports_its_best_trial(kernel):
    result = replay(kernel, trials=12, seed=3)
    assert len(result.trials) == 12
    assert (result.config, result.cost) == min(result.trials, key=lambda trial: trial[1])
    assert result.share == 1 / result.cost
    assert result == replay(kernel, trials=12, seed=3)


def test_a_warm_start_needs_a_third_of_the_trials(kernel, related_kernel):
    warm = np.mean([replay(kernel, trials=10, seed=seed, warm_start=[related_kernel]).share for seed in range(4)])
    assert warm >= np.mean([replay(kernel, trials=30, seed=seed).share for seed in range(8)])


def test_a_warm_start_from_another_kernel_is_refused(kernel, tmp_path):
    (tmp_path / "other.json").write_text(json.dumps({"results": [{"parameters": {"z": 1}, "time": 1}]}))
    with pytest.raises(InputError, match="shares no parameter"):
        replay(kernel, warm_start=[read_space(tmp_path / "other.json")])


def test_two_published_formats_of_one_space_agree(recordings):
    cache, t4 = (read_space(recordings / f"convolution_milo-A100{suffix}.json.gz") for suffix in ("", "_T4"))
    assert len(cache.candidates) == 4362
    assert cache.results() == t4.results()


def test_a_published_space_is_searched_well(recordings):
    space = read_space(recordings / "Adreno_730_tuning_results.zip")
    assert space.name == "clblast_xgemm_1_32"
    assert np.mean([replay(space, seed=seed).share for seed in range(10)]) > 0.86

"""Verdicts, comparisons and timelines from plain tables. The phones' figures are from Tencent/TNN issue 1230."""

from collections import Counter

import numpy as np
import pytest

from autotune.cache import Job
from autotune.explanation.findings.batches import predicted_turn
from autotune.explanation.price import price_of
from autotune.explanation.side_by_side import DeviceTimes, side_by_side
from autotune.explanation.timeline import StepRole, spans_of
from autotune.explanation.verdict import Side, Split, judge

KIRIN_SHUFFLENET = (8.64, 9.47, 10.13, 38.15)
KIRIN_ESPNET = (227.3, 230.9, 213.1, 293.3)
SNAPDRAGON_ESPNET = (180.5, 183.6, 31.8, 36.2)
BY_OPERATOR = {
    "Convolution": (171.77, 162.58, 149.52, 23.41),
    "Upsample": (8.76, 3.09, 4.96, 0.55),
    "Pad": (4.06, 8.49, 2.20, 0.72),
}


def phone(cpu_kernels, cpu_wall, gpu_kernels, gpu_wall):
    return [Side("cpu", cpu_wall, Split(compute=cpu_kernels)), Side("opencl", gpu_wall, Split(compute=gpu_kernels))]


def sampled(name, samples):
    return Side(name, float(np.median(samples)), Split(compute=float(np.median(samples))), samples_ms=list(samples))


@pytest.mark.parametrize("row", [KIRIN_SHUFFLENET, KIRIN_ESPNET])
def test_the_kirin_keeps_the_cpu_and_blames_time_outside_the_kernels(row):
    verdict = judge(phone(*row))
    assert (verdict.winner, verdict.tie, verdict.cause) == ("cpu", False, "outside the kernels")
    assert verdict.speedup == pytest.approx(row[3] / row[1])
    assert verdict.sentences[0].startswith("The CPU wins")
    assert ("kernel time would pick the wrong side" in verdict.sentences[-1]) == (row == KIRIN_ESPNET)
    assert phone(*row)[1].rest_ms == pytest.approx(row[3] - row[2])


def test_the_snapdragon_takes_the_gpu():
    verdict = judge(phone(*SNAPDRAGON_ESPNET))
    assert (verdict.winner, verdict.cause, verdict.interval) == ("opencl", "kernels", None)
    assert "5.07× as fast" in verdict.sentences[0]


def test_drift_cancels_and_noise_is_a_tie():
    rng = np.random.default_rng(0)
    drift = np.linspace(1, 2, 41)
    cpu, close = drift * rng.normal(1, 0.01, 41), drift * rng.normal(0.95, 0.01, 41)
    verdict = judge([sampled("cpu", cpu), sampled("opencl", close)])
    assert (verdict.winner, verdict.tie) == ("opencl", False)
    assert 1.02 < verdict.interval[0] < verdict.speedup < verdict.interval[1] < 1.08

    verdict = judge([sampled("opencl", drift * np.resize([0.7, 1.3, 0.9, 1.1], 41)), sampled("cpu", cpu)])
    assert (verdict.winner, verdict.tie, verdict.cause) == ("cpu", True, None)
    assert verdict.sentences[0].startswith("It is a tie")


def test_a_mixed_placement_wins_only_if_it_is_faster():
    assert judge([*phone(*KIRIN_ESPNET), Side("mixed", 200, Split())]).winner == "mixed"
    assert judge([*phone(*KIRIN_ESPNET), Side("mixed", 230, Split())]).winner == "cpu"


def test_the_batch_at_which_the_other_side_should_win():
    assert predicted_turn(*phone(*KIRIN_ESPNET), 1, {}) == 6  # 227.3 b + 3.6 > 213.1 b + 80.2
    assert predicted_turn(*phone(*KIRIN_SHUFFLENET), 1, {}) is None
    assert predicted_turn(*phone(*KIRIN_SHUFFLENET), 1, {"opencl": 0.5}) == 10  # 8.64 n + 9.47 > 5.065 n + 38.15
    cpu, gpu = phone(160, 160, 16, 56)
    assert predicted_turn(gpu, cpu, 16, {}) == 4  # 10 b < b + 40


def test_two_phones_side_by_side():
    places = [(machine, backend) for machine in ("Kirin", "Snapdragon") for backend in ("cpu", "opencl")]
    walls = (*KIRIN_ESPNET[1::2], *SNAPDRAGON_ESPNET[1::2])
    columns = [
        DeviceTimes(*place, "", wall, {op: times[number] for op, times in BY_OPERATOR.items()})
        for number, (place, wall) in enumerate(zip(places, walls, strict=True))
    ]
    found = side_by_side("espnetv2", columns)
    text = " ".join(found.sentences)
    assert text.startswith("Snapdragon OpenCL is fastest")
    assert all(part in text for part in ("On Kirin, the CPU wins", "On Snapdragon, OpenCL wins", "backend flips"))
    assert [flip.name for flip in found.flips] == ["Convolution", "Upsample"]


def test_the_price_of_tuning():
    def price(**times):
        return price_of(Job("m", 60, 60, report={"latency_ms": times}), "auto")

    assert (price(untuned=5, tuned=3).saved_ms, price(untuned=5, tuned=3).break_even_runs) == (2, 30_000)
    assert "never breaks even" in price(untuned=5, tuned=5).sentence
    assert "interrupted" in price().sentence
    job = Job("m", 1, 1, report={"latency_ms": {"untuned": 5, "tuned": 5}, "useful_budget": 40})
    unsearched = price_of(job, "auto", {"searched": {"layers": 0}, "timed_default": {"layers": 3}}).sentence
    assert "had no time to search" in unsearched and "--budget 40s" in unsearched


@pytest.mark.parametrize("clock", [0, 5000])
def test_a_trace_splits_the_wall_time_whatever_the_devices_clock(clock):
    tasks = [
        StepRole("a", "cpu", "layout", 0, launch_ms=1),
        StepRole("upload", "opencl", "transfer"),
        StepRole("b", "opencl", "compute", 1),
        StepRole("download", "opencl", "transfer"),
        StepRole("c", "cpu", "compute", 2),
    ]
    host = [(0, 10), (10, 12), (12, 14), (14, 16), (60, 70)]
    device = [(0, 0, 0), (11, 20, 3), (13, 25, 20), (15, 46, 4), (0, 0, 0)]
    times = np.array(
        [(*h, queued + clock, start + clock, ms) for h, (queued, start, ms) in zip(host, device, strict=True)]
    )
    parts = Counter()
    for span in spans_of(tasks, 0.07, times / 1e3):
        parts[span.part] += span.ms
    assert parts == pytest.approx({"layout": 9, "compute": 30, "transfer": 7, "launch": 10, "waiting": 14})

"""What the worker process of one contestant does for `bench --op`."""

import time
from contextlib import suppress
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from autotune.comparison import peers
from autotune.comparison.child import await_silence, median_ms
from autotune.errors import first_line
from autotune.runtime.builder import Builder
from autotune.runtime.choice import Choice
from autotune.verification.judging import Judgement
from autotune.verification.storage import on_host
from autotune.verification.suite import Call, Case, FixedPicker, Suite
from autotune.verification.suites.layers import LayerSuite

PEER_FACTOR = 100  # times our own tolerance, since a peer may sum a million values in a row

_entered: list[peers.TimedCall] = []


def _peer_call(peer: str, suite: Suite, case: Case, trial: Call, threads: int) -> peers.TimedCall:
    operands, options = peers.plain_operands(suite.op, trial)
    problem = suite.problem(case) if isinstance(suite, LayerSuite) else None
    if peer == "torch":
        from autotune.comparison import torch_peer

        torch_peer.torch.set_num_threads(threads)
        if problem:
            return torch_peer.layer_call(problem, operands, threads)
        return torch_peer.function_call(suite.op, operands, options)
    if peer == "scipy":
        return peers.scipy_call(suite.op, operands, options)
    return peers.numpy_call(problem, operands, options)


def enter(_: object, engine: str, builder: Builder, suite: Suite, case: Case, choice: Choice | None) -> Judgement | str:
    """Gets the case's call ready and judges its result. Returns the reason if there is none."""
    *_earlier, trial = suite.trials(case, "")
    threads = builder.machine.cpu.threads
    _entered.clear()
    try:
        if engine == "autotune":
            call = suite.call(case, trial, FixedPicker(builder, choice))
            verdict = trial.judge(call(), choice._pick.family.error_factor(choice._pick.config) if choice else 1)
        else:
            call = _peer_call(engine, suite, case, trial, threads)
            result = on_host(call())
            if (out := trial.options.get("out")) is not None:
                np.asarray(out)[...], result = result, out
            verdict = trial.judge(trial.conformed(result), PEER_FACTOR)
    except Exception as error:  # each library has exceptions of its own
        return first_line(error)
    threadpool_limits(threads, "blas")
    _entered.append(call)
    await_silence()
    return verdict


def _waited_seconds() -> float:
    """How long this process's threads have been ready to run without a core. Only Linux says."""
    total = 0
    for file in Path("/proc/self/task").glob("*/schedstat"):
        with suppress(OSError):  # the thread has ended
            total += int(file.read_text().split()[1])
    return 1e-9 * total


def turn(_: object, seconds: float) -> tuple[float, float]:
    """The milliseconds of a call, and the share of the turn that was spent waiting for a core."""
    started, waited = time.perf_counter(), _waited_seconds()
    with np.errstate(all="ignore"):
        milliseconds = median_ms(_entered[0], seconds)
    share = (_waited_seconds() - waited) / (time.perf_counter() - started)
    await_silence()
    return milliseconds, share

"""Times a model on a remote device. The other engines need Python, so there it runs alone."""

from typing import Any

import numpy as np

from autotune.comparison.rounds import TOLERANCE, TURN_SECONDS, Result
from autotune.models import InputShapes, read_model
from autotune.remote.board import Board
from autotune.remote.session import load_remote
from autotune.tuning.measure import probes
from autotune.tuning.measure.expected import relative_error


def time_remotely(model: str, shapes: InputShapes | None, board: Board, options: dict[str, Any], rounds: int) -> Result:
    """`options` are arguments of `autotune.load`."""
    options = options | {"device": board, "input_shapes": shapes}
    graph, session = read_model(model, shapes), load_remote(model, **options)
    inputs, cpu = graph.random_inputs(), session.target.machine.cpu
    error = relative_error(session.run(inputs), graph.reference(inputs))
    session.load([probes.peak_kernel(cpu)])
    peaks, turns = [], []
    for _ in range(rounds):
        turns.append(1e3 * np.median(session.times(TURN_SECONDS)))
        peaks.append(session.call(lambda: probes.measure_peak(session.target)) * cpu.threads)
    session.target.channel.close()
    low, median, high = map(float, np.quantile(turns, [0.25, 0.5, 0.75]))
    return Result(
        model,
        "autotune",
        "ok" if error < TOLERANCE else "wrong output",
        median,
        (high - low) / (2 * median),
        roofline=graph.flops / (1e-3 * median) / float(np.median(peaks)),
        error=error if error < np.inf else None,
    )

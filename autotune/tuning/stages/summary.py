"""Sums a tune's tasks and plans up into its report."""

from collections import Counter
from typing import Any

from autotune.tuning.added import family_results
from autotune.tuning.report import Report
from autotune.tuning.request import Request
from autotune.tuning.stages.finals import Outcome, Tasks


def report_of(request: Request, tasks_by_backend: Tasks, outcome: Outcome) -> Report:
    tuned = outcome.plans["auto"]
    operators: dict[str, dict[str, Any]] = {}
    for layer, pick in zip(tuned.planned.network.layers, tuned.planned.decisions.picks, strict=True):
        row = operators.setdefault(
            layer.problem.op, {"op": layer.problem.op, "layers": 0, "ms": {}, "placed": Counter()}
        )
        row["layers"] += 1
        row["placed"][pick.backend] += 1
        for backend, tasks in tasks_by_backend.items():
            task, so_far = tasks.get(layer.problem), row["ms"].get(backend, 0)
            row["ms"][backend] = so_far + 1e3 * task.seconds if task and task.winner and so_far is not None else None
    return Report(
        model=request.model.graph.name,
        cache=str(request.store.path),
        devices={backend: request.machine.devices[backend].name for backend in request.backends},
        problems=len(tasks_by_backend[request.backends[0]]),
        latency_ms=outcome.latency_ms,
        max_error=tuned.error,
        operators=[{**row, "placed": dict(row["placed"])} for row in operators.values()],
        failed=sum(len(task.failures) for tasks in tasks_by_backend.values() for task in tasks.values()),
        families=family_results(task for tasks in tasks_by_backend.values() for task in tasks.values()),
        interval_ms=request.job.interval_ms,
    )

"""The last stage: saves the plans, with the binaries that let them start with no compiler, and reports."""

from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

import numpy as np

from autotune.backends.backend import backend_named
from autotune.families import default_pick
from autotune.graph.outline import to_outline
from autotune.ops.formats import in_format
from autotune.planning.plan import Planned
from autotune.tuning.added import family_results
from autotune.tuning.lone import LoneModel
from autotune.tuning.measure.whole_model import Contender, WholeModel
from autotune.tuning.report import Report
from autotune.tuning.results import Results
from autotune.tuning.stages.baseline import Baseline
from autotune.tuning.stages.context import Context
from autotune.tuning.stages.refine import Refined
from autotune.tuning.stages.search import Answers, losses
from autotune.tuning.task import Tasks


def store(context: Context, baseline: Baseline, refined: Refined, answers: Answers) -> Report:
    """The report's cache, notes and times are left to the caller, who knows them."""
    model, machine, plans, tasks = baseline.model, context.machine, refined.plans, baseline.all_tasks
    sides = [side for side in plans if side != "auto" or len(baseline.tasks) > 1]
    weights = model.checksum if context.settings.tolerance else ""
    tables: dict[str, Any] = {
        "plans": {model.key(machine, side): plans[side].planned.stored(weights) for side in sides},
        "graphs": {} if isinstance(model, LoneModel) else {model.digest: to_outline(model.graph)},
        "losses": losses(answers),
    }
    context.save(Results({task.key: task.records() for task in tasks if task.winner}, tables=tables))
    context.save(Results(binaries=context.measurer.binaries(*(contender.plan.kernels for contender in plans.values()))))
    report = Report(
        model=model.graph.name,
        cache="",
        devices={backend: machine.devices[backend].name for backend in baseline.tasks},
        problems=len(next(iter(baseline.tasks.values()))),
        latency_ms=refined.latency_ms,
        max_error=plans["auto"].error,
        operators=_operators(plans["auto"].planned, baseline.tasks),
        trials=context.measurer.trials,
        failed=sum(len(task.failures) for task in tasks),
        precision=context.settings.precision,
        kept_in_fp32=baseline.tolerance.kept(plans.get(list(machine.devices)[-1], plans["auto"]).planned),
        interval_ms=context.settings.interval_ms,
        fallback=_fallback_shares(context.whole, refined),
        families=family_results(tasks),
        rounding_error=context.rounding_error,
        busy=refined.is_disturbed,
    )
    return _with_trade(report, baseline, plans["auto"]) if baseline.tolerance.accuracy else report


def _with_trade(report: Report, baseline: Baseline, tuned: Contender) -> Report:
    accuracy, trade = baseline.tolerance.accuracy, baseline.trade
    assert accuracy
    accuracy.errors(tuned, accuracy.samples)
    (error, loss), wide_ms = accuracy.worst(tuned), report.latency_ms.get("untuned", 0)
    tried = [{"ms": row["share"] * wide_ms} | {k: v for k, v in row.items() if k != "share"} for row in trade.tried]
    return replace(
        report,
        max_error=error,
        tolerance=accuracy.tolerance,
        loss=loss,
        formats=_formats(tuned.planned, baseline.tasks),
        kept_in_fp32={name: why for name, (kept, why) in trade.kept_wide.items() if kept == "fp32"}
        | report.kept_in_fp32,
        kept_wide=[{"layer": name, "format": kept, "reason": why} for name, (kept, why) in trade.kept_wide.items()],
        plans_tried=tried,
    )


def _formats(planned: Planned, tasks: Tasks) -> list[dict[str, Any]]:
    rows: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for layer, pick, name in zip(planned.network.layers, planned.decisions.picks, planned.formats, strict=True):
        problem, wide, own = layer.problem, in_format(layer.problem, "fp32"), tasks.get(pick.backend, {})
        # A plan that an earlier tune stored, or the one in fp32, may have layers that this one has not timed.
        task = own.get(problem) or next((t for p, t in own.items() if in_format(p, "fp32") == wide), None)
        as_wide = default_pick(wide, planned.machine.cpu) if problem.arithmetic else pick
        floats, wide_floats = (
            0 if problem.falls_back else float(one.family.weight_floats(form, one.config))
            for one, form in ((pick, problem), (as_wide, wide))
        )
        floats /= 2 if name in ("fp16", "bf16") and not pick.family.formats else 1
        sizes = {"weights_mib": floats / 2**18, "fp32_mib": wide_floats / 2**18}
        rows[name].update({"layers": 1, "share": task.seconds if task and task.winner else 0, **sizes})
    total = sum(row["share"] for row in rows.values()) or 1
    return [{"format": name, **row, "share": row["share"] / total} for name, row in sorted(rows.items())]


def _operators(planned: Planned, tasks: Tasks) -> list[dict[str, Any]]:
    rows: dict[str, dict[str, Any]] = {}
    for layer, pick in zip(planned.network.layers, planned.decisions.picks, strict=True):
        row = rows.setdefault(layer.problem.op, {"op": layer.problem.op, "layers": 0, "ms": {}, "placed": Counter()})
        row["layers"] += 1
        row["placed"][pick.backend] += 1
        for backend, own in tasks.items():
            task, so_far = own.get(layer.problem), row["ms"].get(backend, 0)
            row["ms"][backend] = so_far + 1e3 * task.seconds if task and task.winner and so_far is not None else None
    return [{**row, "placed": dict(row["placed"])} for row in rows.values()]


def _fallback_shares(whole: WholeModel, refined: Refined) -> list[dict[str, Any]]:
    """The layers that another framework runs, timed inside the tuned plan: a row for each set of operators."""
    tuned, groups = refined.plans["auto"], defaultdict(list)
    for index, layer in enumerate(tuned.planned.network.layers):
        if layer.problem.falls_back:
            groups[layer.problem["runs"].framework, layer.problem["runs"].operators].append(index)
    if not groups:
        return []
    total = refined.latency_ms["tuned"]
    times = 1e3 * np.median(whole.profile([tuned], int(np.clip(100 / total, 1, 15)))[0], axis=0)
    if tuned.plan.slots:  # each layer of a segment shows the time of them all
        in_segment = np.array([not backend_named(pick.backend).is_native for pick in tuned.planned.decisions.picks])
        times[1:][in_segment[1:] & in_segment[:-1]] = 0
    times *= total / max(times.sum(), 1e-9)  # the machine's speed drifts, so only shares carry over
    rows = [
        {"framework": framework, "operators": list(operators), "layers": len(layers), "ms": float(times[layers].sum())}
        for (framework, operators), layers in groups.items()
    ]
    return sorted(({**row, "share": min(row["ms"] / total, 1)} for row in rows), key=lambda row: -row["share"])

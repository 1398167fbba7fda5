"""The part of a tune that is about the families which users add: naming them, and saying how they fared."""

import math
import os
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from autotune.backends.backend import backend_names
from autotune.backends.device import CPU
from autotune.backends.machine import Machine
from autotune.cache.codecs import config_text
from autotune.custom.family import AddedFamily
from autotune.custom.loading import SUFFIXES, load_file
from autotune.custom.source_family import SourceFamily
from autotune.errors import CheckError, InputError
from autotune.families import Family, Pick, all_families, families_for
from autotune.graph import Graph
from autotune.ops import Problem, make_problem
from autotune.ops.catalogue import find_operator, problem_for
from autotune.paths import PathLike
from autotune.planning.model import Model
from autotune.plugins import load_plugins
from autotune.runtime.sources import Sources
from autotune.tuning.measure.expected import Sample
from autotune.tuning.task import Task

Files = PathLike | Sequence[PathLike] | None
LISTED_FAILURES = 20


def load_files(kernel: Files, sources: Sources) -> list[AddedFamily]:
    """The families of these files. One may add to an operator that the cache knows."""
    load_plugins()
    sources.recall_kernels()
    paths = [kernel] if isinstance(kernel, str | os.PathLike) else kernel or ()
    return [family for path in paths for family in load_file(path)]


def subject_and_kernels(
    model: Any, op: str | None, shape: str | Sequence[Any] | None, kernel: Files, sources: Sources
) -> tuple[Any, list[AddedFamily]]:
    """A kernel's file, or an operator with its shape, may stand in a model's place."""
    if kernel is None and isinstance(model, str | os.PathLike) and os.fspath(model).lower().endswith(SUFFIXES):
        model, kernel = None, os.fspath(model)
    named = load_files(kernel, sources)
    for family in named:
        if isinstance(family, SourceFamily):
            family.leave_to_caches()
    if model is not None and (op is not None or shape is not None):
        raise InputError("op and shape stand in a model's place; leave out the model, or set its input_shapes")
    return named_problem(op, shape, named) if model is None else model, named


def operator_of(families: Sequence[AddedFamily]) -> str:
    if len(names := sorted({family.operators[0] for family in families})) != 1:
        raise InputError(f"these kernels are for {' and '.join(names)}; choose one with --op")
    return names[0]


def named_problem(op: str | None, shape: str | Iterable[Any] | None, families: Sequence[AddedFamily]) -> Problem:
    """With no shape, or with attributes alone, the sizes are those of the kernel's file."""
    if op is None and not families:
        raise InputError("there is nothing to tune; give a model, an op with its shape, or a kernel")
    operator = find_operator(op or operator_of(families))
    described = (f for f in families if isinstance(f, SourceFamily) and f.operators == (operator.name,))
    has_sizes = shape is not None and not (isinstance(shape, str) and all("=" in word for word in shape.split()))
    if shape is not None and has_sizes:
        return make_problem(operator.name, shape)
    if not (family := next(described, None)) or not family.signature:
        raise InputError(f"{operator.name} needs a shape; for example: --shape '{operator.example}'")
    try:
        if family.defines:
            sizes = "x".join(map(str, family.example_sizes.values()))
        else:
            sizes = problem_for(operator.name, family.signature.shapes(family.example_sizes)[:-1], {}).shape_text
        make_problem(operator.name, sizes)
    except InputError as error:
        raise InputError(f"{family.file}: sizes and arguments: {error}") from None
    return make_problem(operator.name, f"{sizes} {shape or ''}")


def sides_for(model: object, named: Collection[Family[Any]], device: str, placement: str) -> tuple[str, str]:
    """The device and the placement, for kernels that one backend alone may have."""
    if device == "auto" and placement == "auto":
        device = next((family.backend for family in named if family.backend != CPU), device)
    for problem in model if isinstance(model, list | tuple) else [model]:
        if isinstance(problem, Problem) and problem.operator.added:
            sides = [backend for backend in backend_names() if families_for(problem, backend)]
            name = str(device).strip().lower().partition(":")[0]
            within_reach = sides if name == "auto" or "://" in str(device) else (CPU, name)
            if not (usable := [side for side in sides if placement in ("auto", side) and side in within_reach]):
                remedy = f"use --device {sides[0]}, with no --placement" if sides else "add an implementation"
                raise InputError(f"no kernel runs {problem} on that device; {remedy}")
            placement = usable[0] if len(usable) == 1 else placement
    return device, placement


def check_references(graph: Graph, checks: Sequence[Sample]) -> None:
    """Values that a reference leaves undefined are not judged, so with no others any kernel would pass."""
    for node in (node for node in graph.nodes if node.problem.operator.added):
        for name in (name for name, tensor in graph.outputs.items() if tensor == node.name):
            if not any(np.isfinite(outputs[name]).any() for _, outputs in checks):
                raise InputError(f"the reference of {node.op} has no finite value on random inputs; give their ranges")


def check_added(model: Model, named: Collection[AddedFamily], machine: Machine, side: str) -> None:
    """A kernel that was asked for, and that could not be tried at all, is a mistake in the request."""
    added = [family for family in all_families().values() if family.added]
    problems = {*model.network().distinct, *model.layer_by_layer.distinct} if added else set()
    for family in (family for family in added if any(map(family.runs, problems))):
        family.check_ready()
    devices = {backend: device for backend, device in machine.devices.items() if side in ("auto", backend)}
    here = [family for family in named if family.backend in devices]
    if named and not here:
        family = next(iter(named))
        raise InputError(f"{family.name} runs on {family.backend}; use --device {family.backend}, with no --placement")
    served = [(family, problem) for family in here for problem in problems if family.runs(problem)]
    if here and not served:
        what = next(iter(problems)) if len(problems) == 1 else "any layer of this model"
        needs = f"{here[0].operators[0]} {here[0].signature or ''}".strip()
        raise InputError(f"{here[0].name} does not apply to {what}; it takes plain {needs}, so check the shape")
    if served and not any(family.points(problem, devices[family.backend]) for family, problem in served):
        family, problem = served[0]
        raise InputError(f"no configuration of {family.name} is valid for {problem} here; loosen its constraints")


def failure_of(task: Task, family: Family[Any], unbuilt: Collection[str]) -> InputError | CheckError | None:
    """Why none of a family's configurations works. `unbuilt` are the symbols of the kernels that did not compile."""
    failures = {pick: why for pick, why in task.failures.items() if pick.family is family}
    if not failures or any(pick.family is family and cost < math.inf for pick, cost in task.costs.items()):
        return None
    for pick, why in failures.items():
        if task.launch(pick).kernel.symbol not in unbuilt:
            tried = f"none of the {len(failures)} configurations tried of {family.name} works"
            tried = tried if len(failures) > 1 else f"{family.name} does not work"
            return CheckError(f"{tried} for {task.problem} ({_with_config(pick, why)}); correct it, or its reference")
    return InputError(f"{next(iter(failures.values()))}; correct it, so that {family.name} compiles")


def _with_config(pick: Pick, why: str) -> str:
    return f"with {config_text(pick.config)}: {why}" if pick.items else why


def family_results(tasks: Iterable[Task]) -> list[dict[str, Any]]:
    """For each problem that an added family competed for, every family's best."""
    rows = []
    for task in (task for task in tasks if task.winner and any(pick.family.added for pick in task.costs)):
        assert task.winner
        ranked = list(dict.fromkeys([task.winner, *task.timings, *sorted(task.costs, key=task.costs.__getitem__)]))
        for family in dict.fromkeys(pick.family for pick in ranked):
            best, *_ = picks = [pick for pick in ranked if pick.family is family]
            timing, works = task.timings.get(best), task.costs[best] < math.inf
            seconds = timing.seconds if timing else task.seconds * task.costs[best] / task.costs[task.winner]
            failed = [pick for pick in picks if task.costs[pick] == math.inf]
            causes = [{"config": p.config, "cause": task.failures[p]} for p in failed if p in task.failures]
            row: dict[str, Any] = {"problem": task.problem.text, "backend": task.backend, "family": family.name}
            row |= {"config": best.config if works else None, "ms": 1e3 * seconds if works else None}
            rows.append({**row, "tried": len(picks), "rejected": len(failed), "failures": causes[:LISTED_FAILURES]})
    return rows

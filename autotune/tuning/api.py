"""`autotune.tune`: checks a request, finds what is left of it to do, and runs the stages."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

from autotune.backends.cpu.compiler import require_compiler
from autotune.backends.device import CPU
from autotune.backends.machine import Machine
from autotune.custom.family import AddedFamily
from autotune.custom.source_family import SourceFamily
from autotune.errors import InputError
from autotune.families import default_pick
from autotune.graph import Graph
from autotune.models import InputShapes, read_model
from autotune.models.open_sizes import read_to_tune, with_axes
from autotune.models.ranges import several_sizes
from autotune.models.torch_model import with_torch_options
from autotune.ops import Problem
from autotune.ops.formats import NO_FORMAT_ALONE
from autotune.output_files import OutputFiles
from autotune.paths import PathLike, built_path
from autotune.planning.model import Model
from autotune.remote.board import Board, check_runs_on, reach_machine
from autotune.runtime.builder import Builder
from autotune.runtime.picker import reload_pickers
from autotune.runtime.session import open_axes
from autotune.runtime.sources import Sources
from autotune.selection.lookup import Knowledge
from autotune.tuning.added import Files, check_added, check_references, sides_for, subject_and_kernels
from autotune.tuning.budget import Clock, OutOfTimeError
from autotune.tuning.jobs import NOTHING_TO_DO, JobStatus, with_coverage
from autotune.tuning.lone import LoneModel, lone_model
from autotune.tuning.measure.expected import Sample
from autotune.tuning.report import Notes, Progress, Report
from autotune.tuning.results import ResultCache, Results
from autotune.tuning.sample_files import given_samples
from autotune.tuning.samples import (
    Inputs,
    Metric,
    at_size_of,
    check_metric,
    checked_samples,
    checked_tolerance,
    resized_samples,
    rounding_error,
    sample_cautions,
    shapes_of,
    spanning_sizes,
    values_digest,
    with_references,
)
from autotune.tuning.series import combined, in_series
from autotune.tuning.settings import Settings, checked_settings
from autotune.tuning.task import Start

DEFAULT_BUDGET = 120.0


@dataclass(frozen=True)
class Request:
    subject: Any
    """A model in any form, or problems."""
    settings: Settings
    files: Sources
    device: str = "auto"
    input_shapes: InputShapes | None = None
    outputs: Sequence[str] | None = None
    inputs: Sequence[Inputs] = ()
    kernels: Sequence[AddedFamily] = ()
    only_retime: bool = False
    measuring: Callable[..., Any] | None = None
    """In place of `stages.pipeline.measuring`."""
    start: Start = default_pick
    """Another shows how much of a result the search finds by itself."""


def tune(
    model: str | os.PathLike[str] | Graph | Problem | Sequence[Problem] | Any = None,
    device: str = "auto",
    budget: float | str = DEFAULT_BUDGET,
    cache: str | os.PathLike[str] | None = None,
    threads: int | None = None,
    input_shapes: InputShapes | None = None,
    placement: str = "auto",
    *,
    axes: Mapping[str, Any] | None = None,
    op: str | None = None,
    shape: str | Sequence[Any] | None = None,
    kernel: Files = None,
    example_inputs: Any = None,
    weights: str | os.PathLike[str] | None = None,
    outputs: Sequence[str] | None = None,
    precision: str = "fp32",
    inputs: Inputs | PathLike | Sequence[Inputs | PathLike] | None = None,
    tolerance: float | None = None,
    metric: Metric | None = None,
    interval: float | str | None = None,
    retune: bool = False,
    shipped: bool = True,
    max_memory: int | str | None = None,
    overlay: str | os.PathLike[str] | None = None,
    spaces: str | os.PathLike[str] | None = None,
    with_scipy: bool = False,
    sampler: str = "model",
    seed: int = 0,
    storage: str | None = None,
    progress: Progress | None = None,
    only_retime: bool = False,
) -> Report:
    """Search the fastest way to run each layer of a zoo model, a file or a torch module, and store it in the cache.

    The same call resumes an interrupted one and does nothing after a finished one; a larger `budget` goes on.
    After a change of driver, compiler or kernel, it times the stored best few again. With an `overlay`, the results go
    there, and `cache` is only read. `only_retime` never searches. `with_scipy` lets scipy compete for sparse
    operators.

    `axes` gives sizes by the file's own names, such as `{"sequence_length": "8..128"}`, in place of `input_shapes`.

    In a model's place, `op` and `shape` name one operator. `kernel` is a kernel's YAML file, or several; alone, it is
    tuned at the sizes that it gives.

    `inputs` are samples to check the plan on, or a folder of .npy or .npz files. With `precision="auto"` each layer
    gets the fastest number format that keeps the outputs' relative error on them within `tolerance`; `"int16"`,
    `"int8"`, `"bf16"`, `"fp16"` or `"tf32"` allows only that one beside fp32. `metric(reference_outputs, outputs)`
    gives a loss of your own for `tolerance` to bound.

    With an `interval`, in seconds or as text such as `33ms`, plans are judged at one run in that time, idle in between.

    report = autotune.tune("model.onnx", device="opencl", budget=60, cache="app.atc")
    report.latency_ms["tuned"]
    """
    progress, files = progress or Progress(), Sources.of(cache, overlay)
    clock = Clock(progress.started)
    subject, kernels = subject_and_kernels(with_torch_options(model, example_inputs, weights), op, shape, kernel, files)
    device, placement = sides_for(subject, kernels, device, placement)
    settings = checked_settings(
        budget,
        placement=placement,
        threads=threads,
        precision=precision,
        tolerance=tolerance,
        metric=metric,
        max_memory=max_memory,
        interval=interval,
        spaces=spaces,
        with_scipy=with_scipy,
        sampler=sampler,
        seed=seed,
        storage=storage,
        shipped=shipped,
        retune=retune,
    )
    given, input_shapes = given_samples(inputs, progress.note), with_axes(subject, input_shapes, axes, outputs)
    request = Request(subject, settings, files, device, input_shapes, outputs, given, kernels, only_retime)
    if not input_shapes and any(shapes_of([sample]) != shapes_of(given[:1]) for sample in given):
        own = spanning_sizes(at_size_of(given, lambda shapes: read_model(subject, shapes, outputs)), given)
        request = replace(request, input_shapes=own)
    if len(sizes := several_sizes(request.input_shapes)) > 1 or (sizes[0] and given and (axes or not input_shapes)):
        return _tune_sizes(request, progress, clock.started)
    return tune_request(request, progress, clock)


def _tune_sizes(request: Request, progress: Progress, started: float) -> Report:
    """Each size gets an equal share of the budget. Times in the report are means over the sizes."""
    sizes = several_sizes(request.input_shapes)
    (notes := Notes(progress)).started = started
    frames = [_inputs_alone(read_model(request.subject, size, request.outputs)) for size in sizes]
    shapes = [frame.input_shapes for frame in frames]
    free, samples = open_axes(shapes, frames[0].open_axes), {}
    are_placed = all(any(_has_size(x, frame) for frame in frames) for x in request.inputs)
    for size, frame in zip(sizes, frames, strict=True):  # a bad size or sample is named before any is tuned
        own = samples[str(size)] = [x for x in request.inputs if _has_size(x, frame)]
        checked_samples(frame, own)
        if not (are_placed and own) and (others := [x for x in request.inputs if not _has_size(x, frame)]):
            own += resized_samples(frame, others, free)
            notes.note("samples of other sizes than those that are tuned were cut or repeated along the open axes")

    def one(number: int, share: float, part: Progress) -> Report:
        settings, size = replace(request.settings, budget=share, shares=len(sizes)), sizes[number]
        own, clock = (
            replace(request, settings=settings, input_shapes=size, inputs=samples[str(size)]),
            Clock(part.started),
        )
        left = request.settings.budget - (clock.started - started)  # the others may have overrun their shares
        clock.allowed = max(left, 0) / (len(sizes) - number)
        return tune_request(own, part, clock)

    reports = in_series([partial(one, n) for n in range(len(sizes))], request.settings.budget, notes, optional=False)
    rows = [{"inputs": shape, "latency_ms": report.latency_ms} for shape, report in zip(shapes, reports, strict=True)]
    for row, report in zip(rows, reports, strict=True):
        row |= {name: getattr(report, name) for name in ("max_error", "formats", "plans_tried") if report.tolerance}
    return replace(combined(reports, reports[0].model, mean=True), sizes=rows)


def _inputs_alone(graph: Graph) -> Graph:
    frame = copy(graph)  # of any subclass
    frame.nodes, frame.constants, frame.outputs = [], {}, {}
    return frame


def _has_size(sample: Inputs, graph: Graph) -> bool:
    sizes: dict[Any, Any] = graph.input_shapes
    sizes = {None: sizes[graph.inputs[0]]} | sizes
    return all(sizes.get(name, shape) in (shape, (1, *shape)) for name, shape in shapes_of([sample]).items())


def tune_request(request: Request, progress: Progress, clock: Clock) -> Report:
    """One model at one size."""
    settings, notes = request.settings, Notes(progress)
    machine = reach_machine(request.device, settings.threads, settings.placement, progress.note)
    machine = machine.in_precision(settings.precision)
    settings = replace(settings, tolerance=checked_tolerance(settings.precision, settings.tolerance, settings.metric))
    graph, model = read_subject(request.subject, request.input_shapes, request.outputs, request.inputs)
    if isinstance(model, LoneModel) and settings.tolerance:
        machine = machine.in_precision(machine.narrow.name if machine.narrow else "fp32")
        settings = replace(settings, precision=machine.precision)
        if not machine.narrow:
            settings = replace(settings, tolerance=None, metric=None)
            notes.note(NO_FORMAT_ALONE)
    samples = checked_samples(graph, request.inputs)
    if settings.metric:
        check_metric(settings.metric, graph)
    _check(request, model, machine)
    own_spaces = {family.key: family.space for family in request.kernels if isinstance(family, SourceFamily)}
    request = replace(request, settings=(settings := replace(settings, spaces={**own_spaces, **settings.spaces})))
    cache = ResultCache(request.files, settings.retune)
    cache.open(machine)
    found = [*(machine.notes if isinstance(machine, Board) else ()), *graph.notes]
    for note in with_cautions(found, machine, settings.placement) + sample_cautions(settings.precision, len(samples)):
        notes.note(note)

    knowledge = Knowledge(cache.contents, settings.shipped)
    status = JobStatus.of(model, machine, settings, knowledge, values_digest(graph, samples, settings.tolerance))
    if status.is_done:
        notes.note(NOTHING_TO_DO)
        report = status.stored_report(model=graph.name, cache="")
    else:
        status.announce(notes)
        clock.allowed = min(clock.allowed, status.seconds_left)
        with ThreadPoolExecutor(1) as beside, clock.phase("whole model"):
            if not (request.measuring or isinstance(machine, Board)):
                beside.submit(Builder(machine, request.files).runtime)  # the stages find it on disk, or fail likewise
            checks = with_references(
                graph, samples, settings.tolerance, only_first=is_checked_natively(machine, settings)
            )
            rounding = rounding_error(graph, checks)
            import_module("autotune.tuning.stages.pipeline")  # while the compiler runs
        check_references(graph, checks)
        del graph  # its weights have been folded into others
        report = _run_stages(request, model, machine, checks, rounding, cache, status, notes, clock)
    report = with_coverage(report, model, machine, settings, cache.read())
    return replace(report, cache=str(cache.store.path), notes=notes.given, seconds=clock.elapsed)


def _check(request: Request, model: Model, machine: Machine) -> None:
    """What can be refused is refused before the cache is touched."""
    check_runs_on(model, machine)
    request.settings.check_spaces(model, machine)
    check_added(model, request.kernels, machine, request.settings.placement)
    require_compiler(machine.cpu.target)
    if request.settings.storage:
        from autotune.tuning.study import open_storage

        if file := re.match(r"sqlite[+\w]*:///(?:file:)?([^?]+)", request.settings.storage):
            OutputFiles({"the storage": file[1]}, [request.files.cache, request.files.overlay, built_path()])
        open_storage(request.settings.storage)


def _run_stages(
    request: Request,
    model: Model,
    machine: Machine,
    checks: Sequence[Sample],
    rounding: float,
    cache: ResultCache,
    status: JobStatus,
    notes: Notes,
    clock: Clock,
) -> Report:
    # Only now: a tune with nothing to do should not wait for optuna.
    from autotune.tuning.stages import baseline, context, pipeline

    settings, measuring = request.settings, request.measuring or pipeline.measuring
    with measuring(model, machine, checks, request.files, clock, settings.interval_ms, notes) as (measurer, whole):

        def idle_seconds() -> float:
            """Only these count against the budget of a later run."""
            return max(clock.elapsed - measurer.others.busy_seconds, 0)

        def save(results: Results) -> None:
            cache.add(results)
            cache.write({status.key: status.unfinished(idle_seconds(), measurer.trials, results.shares)})

        knowledge = Knowledge(cache.contents, settings.shipped)
        given = context.Context(
            settings, machine, knowledge, cache.trials, measurer, whole, save, notes, rounding, len(request.inputs)
        )
        given = replace(given, start=request.start)
        searching, spent = not (status.repair or request.only_retime), status.job.spent_seconds
        deadline, found = pipeline.deadline_for(given, model, status.earlier.report.get("unfinished")), None
        try:
            with suppress(OutOfTimeError):
                found = baseline.baseline(given, model, deadline=deadline)
            report = (
                pipeline.finish(given, found, searching=searching, spent=spent)
                if found
                else pipeline.stop(given, model, deadline)
            )
        except BaseException:
            save(Results())  # the time since the last round is spent too
            raise
        finally:
            reload_pickers()
    cache.write({status.key: status.finished(report, idle_seconds()) if found else status.stopped(report)})
    return replace(report, phases=dict(clock.phases))


def read_subject(
    model: Any, input_shapes: InputShapes | None, outputs: Sequence[str] | None, samples: Sequence[Inputs] = ()
) -> tuple[Graph, Model]:
    """With no `input_shapes`, at the samples' size."""
    problems = [model] if isinstance(model, Problem) else model
    if isinstance(problems, list | tuple) and problems and all(isinstance(problem, Problem) for problem in problems):
        if outputs:
            raise InputError("only a model can be cut at outputs; give --model, or leave out --outputs")
        return lone_model(problems)
    graph = read_graph(model, input_shapes, outputs, samples)
    return graph, Model(graph)


def read_graph(
    model: Any, input_shapes: InputShapes | None, outputs: Sequence[str] | None, samples: Sequence[Inputs]
) -> Graph:
    sized = () if input_shapes else samples
    return at_size_of(sized, lambda shapes: read_to_tune(model, input_shapes or shapes, outputs))


def is_checked_natively(machine: Machine, settings: Settings) -> bool:
    """Whether the CPU's plan in fp32 is the reference for all but the first sample, since float64 is slow."""
    return bool(settings.tolerance) and CPU in settings.backends(machine)


def with_cautions(notes: Sequence[str], machine: Machine, placement: str) -> list[str]:
    has_caution = machine.beside and machine.beside.caution and placement != CPU
    return [machine.beside.caution, *notes] if machine.beside and has_caution else list(notes)

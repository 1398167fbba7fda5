"""`autotune tune`, and `autotune replay`, which runs its search on a recorded space."""

import json
import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from autotune.cli import fleet, options
from autotune.errors import CheckError, InputError

if TYPE_CHECKING:
    from autotune.tuning.report import Report

LARGEST_ERROR = 1e-3


@click.command()
@options.models(False, f"{options.MODEL_HELP} Repeat it for a fleet.")
@options.weights
@click.option("--op", metavar="OPERATOR", help="Tune one operator instead of a model.")
@options.kernel
@click.option("--shape", metavar="TEXT", help="Its shape: 67x512x8691, or the text that `inspect` prints.")
@click.option(
    "--matrix",
    "matrices",
    multiple=True,
    metavar="FILE",
    help="A sparse operator's matrix, in Matrix Market. --shape then takes k=64, or nrhs=8.",
)
@click.option("--with-scipy", is_flag=True, help="Let scipy compete for sparse operators.")
@click.option("--from-misses", "misses", metavar="FILE|URL", help="Tune what applications logged, or told a server.")
@click.option("--stale", is_flag=True, help="Time again every entry that a new driver, compiler or kernel made stale.")
@options.input_shapes
@options.outputs
@options.any_device
@options.placement
@options.precision
@options.samples
@click.option(
    "--tolerance",
    type=float,
    metavar="ERROR",
    help="The relative error that a narrow --precision may add. Default: 0.01.",
)
@options.threads
@options.max_memory
@options.interval
@click.option("--budget", default="120s", show_default=True, metavar="TIME", help="The most wall time to take.")
@options.cache
@options.overlay
@click.option("--retune", is_flag=True, help="Search again. Stored winners stay unless they are beaten.")
@options.shipped
@click.option("--spaces", metavar="FILE", help="A YAML file that overrides the search spaces.")
@options.sampler
@click.option("--seed", default=0, metavar="N", help="The sampler's seed.")
@click.option("--storage", metavar="URL", help="Also write the trials to this optuna storage.")
@click.option("--scheduler", metavar="ADDRESS", help="Tune on the workers of this Dask scheduler.")
@fleet.tls_files
@options.as_json
def tune(
    models: Sequence[str],
    scheduler: str | None,
    tls: fleet.Tls,
    op: str | None,
    shape: str | None,
    matrices: Sequence[str],
    misses: str | None,
    stale: bool,
    files: Sequence[str],
    as_json: bool,
    **settings: Any,
) -> None:
    """Search the fastest way to run each layer, and store it in the cache.

    The same command resumes an interrupted run, and a larger budget goes on from a finished one.
    """
    from autotune.cli.progress import Display
    from autotune.ops import OPERATORS
    from autotune.ops.operators.sparse import SPARSE
    from autotune.reports.tuning import summary
    from autotune.tuning.api import tune
    from autotune.tuning.backlog import tune_backlog
    from autotune.tuning.sample_files import read_samples

    model = next(iter(models), None)
    if scheduler is None and (len(models) > 1 or any(tls)):
        raise InputError("several models, and TLS, are for a fleet; add --scheduler, or tune one model at a time")
    kernels = settings.pop("kernel")
    if kernels and scheduler is not None:
        raise InputError("a fleet tunes only the built-in kernels; leave out --scheduler, and tune on each device")
    if (misses is not None or stale) and (model is not None or op is not None or settings["input_shapes"]):
        raise InputError("--from-misses and --stale name their own problems; leave out --model, --op and their shapes")
    alone = bool(kernels) and model is None and misses is None and not stale and not matrices
    if (model is None) == (op is None) and misses is None and not stale and not alone:
        raise InputError("give either --model, such as espnetv2, or --op with --shape, such as matmul and 67x512x8691")
    if op is None and (shape is not None or matrices) and not alone:
        raise InputError("--shape and --matrix belong to --op; set a model's size with --input-shape")
    if (op is not None or alone) and settings["input_shapes"]:
        raise InputError("--input-shape belongs to --model; set an operator's size with --shape")
    if op in OPERATORS and not matrices and not alone and (shape is None or shape.lstrip().startswith(("k=", "nrhs="))):
        needs = "--matrix FILE, or a shape" if OPERATORS[op] in SPARSE else "a shape"
        raise InputError(f"--op needs {needs}; for example: --shape '{OPERATORS[op].example}'")
    settings["inputs"] = read_samples(files, options.note)
    if scheduler is not None:
        if model is None and op is None:
            raise InputError("a fleet tunes --model or --op; run --from-misses and --stale on each device")
        subjects = models or [_problem(op or "", shape, matrices)]
        _check(fleet.tune_on_fleet(subjects, scheduler, tls, as_json, **settings))
        return
    settings["kernel"] = kernels
    with closing(Display()) as display:
        if misses is not None or stale:
            report = tune_backlog(misses, stale, progress=display, **settings)
        else:
            settings |= {} if matrices else {"op": op, "shape": shape}
            subject = _problem(op or "", shape, matrices) if matrices else model
            report = tune(subject, progress=display, **settings)
    fields = json.loads(json.dumps(asdict(report)), parse_constant=lambda _: None)  # JSON has no NaN
    options.show(as_json, summary(report), **fields)
    _check(report)


def _check(report: "Report") -> None:
    if report.max_error > max(report.tolerance or 0, LARGEST_ERROR, report.rounding_error):
        past = f", past the tolerance of {report.tolerance:g}" if report.tolerance else ""
        raise CheckError(f"the outputs differ from float64 by {report.max_error:.1e}{past}; check them on real inputs")


def _problem(op: str, shape: str | None, matrices: Sequence[str]) -> Any:
    from autotune import functional
    from autotune.models.matrix_market import operands_for, read_matrix
    from autotune.ops import make_problem

    if not matrices:
        return make_problem(op, shape or "")
    operands, settings = operands_for(op, list(map(read_matrix, matrices)), shape)
    return functional.problem(op, *operands, **settings)


@click.command()
@click.argument("space", metavar="FILE")
@click.option("--trials", default=30, show_default=True, metavar="N", help="How many configurations to look up.")
@options.sampler
@click.option("--seed", default=0, metavar="N", help="The same seed gives the same trials.")
@click.option("--warm-start", multiple=True, metavar="FILE", help="The same kernel's results on another device.")
@click.option("--storage", metavar="URL", help="Write the trials to this optuna storage.")
@options.as_json
def replay(space: str, warm_start: Sequence[str], as_json: bool, **settings: Any) -> None:
    """Run the search on a recorded space, with no device.

    FILE is a Kernel Tuner cache, T4 results or CLBlast's JSON; it may be gzipped or in a zip.
    """
    from autotune.reports import tables
    from autotune.tuning.replay import read_space, replay

    recorded = read_space(space)
    result = replay(recorded, warm_start=[read_space(path) for path in warm_start], **settings)
    if as_json:
        trials = [{"config": config, "ms": cost if math.isfinite(cost) else None} for config, cost in result.trials]
        best = {"config": result.config, "ms": result.cost, "optimum_ms": recorded.optimum, "share": result.share}
        options.print_json({"space": recorded.name, "size": len(recorded.candidates), **best, "trials": trials})
        return
    rows, lowest = [], math.inf
    for number, (config, cost) in enumerate(result.trials, start=1):
        if cost < lowest:
            lowest = cost
            rows.append([number, tables.milliseconds(cost), f"{recorded.optimum / cost:.1%}", tables.settings(config)])
    click.echo(tables.table(["Trial", "ms", "Of the optimum", "New best"], rows, right=(0, 1, 2)))
    size = len(recorded.candidates)
    click.echo(f"\n{result.share:.1%} of the optimum after {len(result.trials)} of {size:,} configurations.")

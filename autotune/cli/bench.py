"""`autotune bench`"""

import shlex
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from autotune.cli import options
from autotune.cli.cases import case_options, named_cases
from autotune.errors import CheckError, InputError
from autotune.paths import cache_path

if TYPE_CHECKING:
    from autotune.verification.suite import Case, Suite


@click.command()
@options.models(required=False)
@case_options
@click.option(
    "--against",
    metavar="ENGINES",
    help="Some of onnxruntime,openvino,ncnn,litert,mnn,torch; for --op, of scipy,numpy,torch. Default: all installed.",
)
@options.input_shapes
@options.any_device
@options.placement
@options.precision
@click.option(
    "--tolerance",
    type=float,
    metavar="ERROR",
    help="With a narrow --precision, the relative error that any engine may make. Default: the tune's.",
)
@options.samples
@options.threads
@options.max_memory
@options.cache
@options.shipped
@click.option("--rounds", type=click.IntRange(1, 1000), default=11, show_default=True, help="Turns for each engine.")
@options.style
@options.as_json
def bench(
    models: Sequence[str],
    op: str | None,
    shape: str | None,
    matrices: Sequence[str],
    file: str | None,
    against: str | None,
    input_shapes: dict[str | None, str],
    tolerance: float | None,
    files: Sequence[str],
    rounds: int,
    style: str,
    as_json: bool,
    **settings: Any,
) -> None:
    """Time models, or an operator's fixed cases, beside other engines: each in its own process, in turns, on equal
    threads, in fp32 or as the file is quantised.

    With a narrow --precision the peers also run in their narrow modes, and the fastest that keeps the tolerance on the
    samples is the one to beat.

    autotune runs with what the cache knows, so tune first.
    """
    style = "json" if as_json else style
    if bool(models) == (op is not None or file is not None or bool(settings["kernel"])):
        raise InputError("give either --model, such as resnet18, or --op, such as sddmm")
    if models and (shape is not None or matrices):
        raise InputError("--shape and --matrix belong to --op; set a model's size with --input-shape")
    if models:
        del settings["kernel"]
        _bench_models(models, input_shapes, against, rounds, style, tolerance, files, **settings)
    elif settings.pop("precision") != "fp32" or tolerance is not None or files:
        raise InputError("--precision, --tolerance and --input belong to --model; --shape takes arithmetic=int16")
    elif input_shapes or settings.pop("max_memory") is not None:
        raise InputError("--input-shape and --max-memory belong to --model; set an operator's size with --shape")
    else:
        suite, cases = named_cases(op, shape, matrices, file, None, settings)
        _bench_operator(suite, cases, against, rounds, style, **settings)


def _bench_models(
    models: Sequence[str],
    shapes: Any,
    against: str | None,
    rounds: int,
    style: str,
    tolerance: float | None,
    files: Sequence[str],
    threads: int | None,
    **loading: Any,
) -> None:
    from autotune.cache import Store
    from autotune.comparison.rounds import Allowance, choose_peers, compare, time_remotely
    from autotune.models import read_model
    from autotune.planning.model import Model
    from autotune.remote.address import is_remote
    from autotune.remote.board import Board, reach_machine
    from autotune.reports import comparison
    from autotune.tuning.jobs import stored_tolerance
    from autotune.tuning.sample_files import read_samples
    from autotune.tuning.samples import at_size_of, checked_samples, checked_tolerance

    if (remote := is_remote(loading["device"])) and against:
        raise InputError("other engines cannot run on a remote device; leave out --against")
    peers, placement = choose_peers(against) if against else [], loading["placement"]
    precision, samples = loading["precision"], read_samples(files, options.note)
    machine = reach_machine(loading["device"], threads, placement)
    asked, contents = machine.in_precision(precision), Store(cache_path(loading["cache"])).read()
    allowed = checked_tolerance(precision, tolerance)
    if samples and not allowed:
        raise InputError("samples are for judging narrow numbers; add --precision auto, or leave out --input")
    names = dict.fromkeys(name for text in models for name in ([text] if Path(text).exists() else text.split(",")))
    entries = {}
    for name in names:  # a bad name or sample is reported before minutes go to the others
        graph = read_model(name, shapes) if shapes else at_size_of(samples, partial(read_model, name))
        checked_samples(graph, samples)
        key = (model := Model(graph)).key(asked, placement)
        if key not in contents.plans or not model.has_weights_of(contents.plans[key]):
            command = "autotune tune" + f" --precision {precision}" * bool(allowed)
            options.note(f"{name} is not tuned for this machine; `{command}` does that")
        own = (tolerance or stored_tolerance(contents, key) or allowed) if allowed else None
        allowance = Allowance(own, samples[::2], samples[1::2] or samples) if own else None
        entries[name] = graph.input_shapes if samples else shapes, allowance
    if against is None and not remote:
        peers = choose_peers(None, list(entries))
    if allowed and not samples:
        options.note("errors are judged on random noise, which says little; give real samples with --input")
    if isinstance(machine, Board):
        options.note(*machine.notes)
    elif not peers and against is None:
        click.echo(
            "Note: no other engine is installed; pip install onnxruntime openvino ncnn pnnx ai-edge-litert MNN",
            err=True,
        )
    results = []
    for name, (size, allowance) in entries.items():
        click.echo(f"Timing {name}", err=True)
        if isinstance(machine, Board):
            results.append(time_remotely(name, size, machine, loading, rounds, allowance))
        else:
            results += compare(name, size, machine, loading, peers, rounds, allowance)
    described = comparison.described(machine, placement)
    tolerances = ", ".join(dict.fromkeys(f"{one.tolerance:g}" for _, one in entries.values() if one))
    heading = comparison.heading(machine) + f"; tolerance {tolerances}" * bool(allowed)
    text = partial(comparison.as_text, results, heading, "+".join(described["devices"]), is_narrow=bool(allowed))
    _show(results, style, text, described | {"speed_ups": comparison.speed_ups(results)})
    if failed := [result for result in results if result.engine == "autotune" and result.status != "ok"]:
        raise CheckError(f"{failed[0].model} did not run correctly in autotune ({failed[0].status})")


def _bench_operator(
    suite: "Suite", cases: Sequence["Case"], against: str | None, rounds: int, style: str, **picking: Any
) -> None:
    from autotune.comparison.operators import Contest
    from autotune.comparison.peers import choose_peers
    from autotune.reports import comparison
    from autotune.reports.tables import printable
    from autotune.runtime.picker import Picker
    from autotune.selection.plan_keys import check_placement
    from autotune.tuning.api import with_cautions

    peers, picker = choose_peers(suite.operator, against), Picker(**picking)
    machine, rows = picker._builder().machine, []
    options.note(*with_cautions([], machine, picking["placement"]))
    if not peers and against is None:
        options.note(f"no other library that has {suite.op} is installed; pip install torch")
    with closing(Contest(suite, picker, peers)) as contest:
        for case in cases:
            click.echo(f"Timing {printable(case.name)}", err=True)
            rows.append(contest.compare(case, rounds))
    if contest.was_crowded:
        options.note("threads had to wait for cores, which slows OpenMP most; time again on an idle machine")
    device = check_placement(picking["placement"], picking["device"])
    for shape in dict.fromkeys(row[0].shape for row in rows if row[0].shape and row[0].origin != "exact"):
        given = {"--shape": shape, "--device": device, "--threads": picking["threads"], "--cache": picking["cache"]}
        words = [str(word) for pair in given.items() if pair[1] not in (None, "auto") for word in pair]
        words += dict.fromkeys(f"--kernel={family.file}" for family in suite.families)
        click.echo(printable(f"Note: not tuned; run autotune tune --op {suite.op} {shlex.join(words)}"), err=True)

    text = partial(comparison.cases_as_text, rows, f"{suite.op} on {comparison.heading(machine)}")
    summary = {"op": suite.op, **comparison.described(machine, picking["placement"])}
    _show(list(chain(*rows)), style, text, summary | {"speed_ups": comparison.case_speed_ups(rows)})
    for ours in (row[0] for row in rows if row[0].status != "ok"):
        raise CheckError(f"{ours.case} did not run correctly in autotune ({ours.status}); `autotune verify` says more")


def _show(results: Sequence[Any], style: str, as_text: Callable[[str], str], summary: dict[str, Any]) -> None:
    from autotune.reports.comparison import as_csv

    text = as_csv(results) if style == "csv" else as_text("github" if style == "markdown" else "simple")
    options.show(style == "json", text, **summary, results=list(map(asdict, results)))

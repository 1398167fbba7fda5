"""`autotune verify`"""

import shlex
import sys
import time
from collections.abc import Sequence
from typing import Any

import click
from click.core import ParameterSource

from autotune.cli import options
from autotune.cli.cases import case_options, named_cases
from autotune.errors import CheckError, InputError


@click.command()
@case_options
@click.option("--start", type=click.IntRange(0), default=1, metavar="N", help="The first case, counting from 1.")
@click.option("--end", type=click.IntRange(1), metavar="N", help="The last case.")
@click.option("--seed", type=click.IntRange(0, 1 << 32), default=0, metavar="N", help="Draw other cases.")
@click.option("--save-cases", metavar="FILE", help="Write the cases to this JSON file.")
@click.option(
    "--variants",
    type=click.IntRange(0, 1000),
    default=1,
    show_default=True,
    metavar="N",
    help="Other configurations to run each case on, besides the picker's choice.",
)
@click.option(
    "--timeout",
    type=click.IntRange(1, 86400),
    default=120,
    show_default=True,
    metavar="SECONDS",
    help="For one kernel on one case.",
)
@options.device
@click.option("--placement", default="auto", metavar="auto|cpu|opencl|torch", help="Check only this side.")
@options.threads
@options.cache
@options.shipped
@options.as_json
def verify(
    op: str | None,
    shape: str | None,
    matrices: Sequence[str],
    file: str | None,
    start: int,
    end: int | None,
    seed: int,
    save_cases: str | None,
    variants: int,
    timeout: int,
    as_json: bool,
    **settings: Any,
) -> None:
    """Check an operator on 200 seeded cases against a float64 reference, the fixed cases first.

    Every case runs on the CPU and on the device beside it, wherever the picker would place it. The exit status is 1
    if one fails.
    """
    from tqdm import tqdm

    from autotune.backends.machine import find_machine
    from autotune.reports import verification
    from autotune.runtime.picker import Picker
    from autotune.selection.plan_keys import check_placement
    from autotune.tuning.api import with_cautions
    from autotune.verification.files import write_cases
    from autotune.verification.verifier import Verifier

    written = options.output_files({"--save-cases": save_cases})
    suite, every = named_cases(op, shape, matrices, file, seed, settings)
    placement = settings.pop("placement")
    if not (cases := every[max(start, 1) - 1 : end]):
        raise InputError(f"there is no case from {start} to {end or len(every)}; they run from 1 to {len(every)}")
    machine = find_machine(check_placement(placement, settings["device"]), settings["threads"])
    devices = {backend: device for backend, device in machine.devices.items() if placement in ("auto", backend)}
    if settings["device"] == "auto" and machine.beside:
        settings["device"] = machine.beside.backend
    pickers = {backend: Picker(placement=backend, **settings) for backend in devices}
    if save_cases:
        with written.writing("--save-cases") as path:
            write_cases(path, suite, cases)
    options.note(*with_cautions([], machine, placement))

    with tqdm(total=len(cases), unit="case", leave=False, disable=None, file=sys.stderr) as bar:
        outcomes = Verifier(suite, pickers, variants, timeout).verify(cases, bar.update)
    if not outcomes:
        raise InputError(f"no {' or '.join(devices)} kernel runs these cases of {suite.op}; use another --device")

    def repeat(outcome: Any) -> str:
        side = {"placement": outcome.backend} if machine.beside else {}
        return _command({"start": outcome.number, "end": outcome.number, **side}, "save_cases", "as_json")

    found = verification.document(suite, cases, outcomes, devices, repeat)
    seconds = time.monotonic() - click.get_current_context().obj
    options.show(as_json, verification.as_text(found), **found, seconds=seconds)
    if found["failed"]:
        first = found["failures"][0]["repeat"]
        raise CheckError(f"{found['failed']} of {len(cases)} cases failed; repeat the first: {first}")


def _command(changed: dict[str, Any], *dropped: str) -> str:
    """The running command, with some of its options changed."""
    context, words = click.get_current_context(), ["autotune", "verify"]
    for parameter in context.command.params:
        name = parameter.name or ""
        if name in changed or (name not in dropped and context.get_parameter_source(name) != ParameterSource.DEFAULT):
            value = changed.get(name, context.params.get(name))
            for item in value if isinstance(value, tuple) else (value,):
                words += parameter.opts[:1] if isinstance(item, bool) else [parameter.opts[0], str(item)]
    return shlex.join(words)

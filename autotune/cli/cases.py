"""The options that name an operator's cases, for `verify` and `bench --op`."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from autotune.errors import InputError

if TYPE_CHECKING:
    from autotune.verification.suite import Case, Suite

_OPTIONS = (
    click.option("--op", metavar="OPERATOR", help="The operator, such as conv2d, dist or sddmm."),
    click.option("--shape", metavar="TEXT", help="This shape alone, as `tune` takes it."),
    click.option(
        "--matrix", "matrices", multiple=True, metavar="FILE", help="The pattern of this Matrix Market file alone."
    ),
    click.option("--cases", "file", metavar="FILE", help="Read the cases from this JSON file."),
)


def case_options(command: Callable[..., Any]) -> Any:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def named_cases(
    op: str | None, shape: str | None, matrices: Sequence[str], file: str | None, seed: int | None, cache: str | None
) -> tuple["Suite", list["Case"]]:
    """Without a seed, only the fixed ones."""
    from autotune.runtime.sources import Sources
    from autotune.verification.files import read_cases
    from autotune.verification.suites import suite_for

    Sources.of(cache).recall_kernels()
    if file is not None:
        if shape is not None or matrices or seed:
            raise InputError("--cases names its own cases; leave out --shape, --matrix and --seed")
        return read_cases(Path(file), op)
    if op is None:
        raise InputError("give --op, such as conv2d or sddmm, or a file of --cases")
    suite = suite_for(op)
    if matrices and "matrices" not in suite.settings:
        raise InputError(f"--matrix belongs to the sparse operators; give {op} its sizes with --shape")
    given = suite.shaped(shape, matrices) if shape is not None or matrices else {}
    return suite, suite.fixed_cases(given) if seed is None else suite.cases(seed, given)

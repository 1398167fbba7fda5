"""The options that name an operator's cases, for `verify` and `bench --op`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from autotune.cli import options
from autotune.errors import InputError

if TYPE_CHECKING:
    from autotune.verification.suite import Case, Suite

case_options = options.together(
    click.option("--op", metavar="OPERATOR", help="The operator, such as conv2d, dist or sddmm."),
    options.kernel,
    click.option("--shape", metavar="TEXT", help="This shape alone, as `tune` takes it."),
    click.option(
        "--matrix", "matrices", multiple=True, metavar="FILE", help="The pattern of this Matrix Market file alone."
    ),
    click.option("--cases", "file", metavar="FILE", help="Read the cases from this JSON file."),
)


def named_cases(
    op: str | None,
    shape: str | None,
    matrices: Sequence[str],
    file: str | None,
    seed: int | None,
    settings: dict[str, Any],
) -> tuple["Suite", list["Case"]]:
    """Without a seed, only the fixed ones. `settings` lose their kernels, and get the side that runs those."""
    from autotune.ops import make_problem
    from autotune.runtime.sources import Sources
    from autotune.tuning.added import load_files, sides_for

    named = load_files(settings.pop("kernel"), Sources.of(settings["cache"]))
    suite, cases = _cases(op, shape, matrices, file, seed, named)
    if suite.operator.added or named:
        example, sides = make_problem(suite.op, cases[0]["shape"]), {family.backend for family in suite.families}
        if len(sides) == 1 and settings["placement"] == "auto":
            settings["placement"] = sides.pop()
        settings["device"], settings["placement"] = sides_for(example, named, settings["device"], settings["placement"])
    return suite, cases


def _cases(
    op: str | None, shape: str | None, matrices: Sequence[str], file: str | None, seed: int | None, named: Sequence[Any]
) -> tuple["Suite", list["Case"]]:
    from autotune.tuning.added import named_problem, operator_of
    from autotune.verification.files import read_cases
    from autotune.verification.suites import suite_for
    from autotune.verification.suites.layers import AddedSuite

    def suite_of(op: str) -> "Suite":
        if not named:
            return suite_for(op)
        if not (own := [family for family in named if family.operators == (op,)]):
            raise InputError(f"no kernel of --kernel is for {op}; give --op {named[0].operators[0]}")
        has_sizes = any(hasattr(family, "example_sizes") for family in own)
        return AddedSuite(named_problem(op, None if has_sizes else suite_for(op).operator.example, own), own)

    if file is not None:
        if shape is not None or matrices or seed:
            raise InputError("--cases names its own cases; leave out --shape, --matrix and --seed")
        suite, cases = read_cases(Path(file), op)
        return suite_of(suite.op), cases
    if op is None and not named:
        raise InputError("give --op, such as conv2d or sddmm, or a file of --cases")
    suite = suite_of(op or operator_of(named))
    if matrices and "matrices" not in suite.settings:
        raise InputError(f"--matrix belongs to the sparse operators; give {op} its sizes with --shape")
    given = suite.shaped(shape, matrices) if shape is not None or matrices else {}
    return suite, suite.fixed_cases(given) if seed is None else suite.cases(seed, given)

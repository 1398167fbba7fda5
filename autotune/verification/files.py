"""Cases as JSON: `{"op": ..., "cases": [{"name": ..., "seed": ..., ...}]}`."""

import json
from collections.abc import Sequence
from pathlib import Path

from autotune.errors import InputError, naming
from autotune.paths import read_text_file
from autotune.verification.suite import Case, Suite
from autotune.verification.suites import suite_for

MOST_CASES = 10_000
MOST_MIB = 16


def write_cases(path: Path, suite: Suite, cases: Sequence[Case]) -> None:
    """One to a line."""
    lines = ",\n".join(f"  {json.dumps({'name': case.name, **suite.written(case)})}" for case in cases)
    path.write_text(f'{{"op": {json.dumps(suite.op)}, "cases": [\n{lines}\n]}}\n', encoding="utf-8")


def read_cases(path: Path, op: str | None) -> tuple[Suite, list[Case]]:
    text, remedy = read_text_file(path, MOST_MIB, "a file of cases"), "see one that --save-cases wrote"
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON ({error}); {remedy}") from None
    named, entries = (document.get("op", op), document.get("cases")) if isinstance(document, dict) else (op, document)
    if not isinstance(named, str) or not isinstance(entries, list) or not entries:
        raise InputError(f'{path} lacks an "op" or a list of "cases"; {remedy}')
    if op not in (None, named):
        raise InputError(f"{path} holds cases of {named}, not of {op}; change --op, or leave it out")
    if len(entries) > MOST_CASES:
        raise InputError(f"{path} is past the limit of {MOST_CASES:,} cases; split it")
    suite, cases = suite_for(named), []
    for number, entry in enumerate(entries, start=1):
        with naming(f"case {number} of {path}"):
            if not isinstance(entry, dict) or not isinstance(name := entry.pop("name", f"ACC{number:03}"), str):
                raise InputError(f"it is not an object with a text as its name; {remedy}")
            cases.append(suite.case(number, name, entry))
    return suite, cases

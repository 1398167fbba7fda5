"""What a worker process does for `verify`: it builds kernels, runs cases and judges them."""

from collections.abc import Sequence
from contextlib import suppress

from autotune.backends.compiler import NoCompilerError
from autotune.backends.device import TORCH
from autotune.backends.kernel import Kernel
from autotune.errors import AutotuneError, InputError
from autotune.runtime.builder import Builder
from autotune.runtime.choice import Choice
from autotune.tuning.worker import refusal
from autotune.verification.candidates import Run
from autotune.verification.judging import Verdict
from autotune.verification.suite import FixedPicker, Suite

_planned: dict[object, list[Kernel]] = {}


def _kernels(suite: Suite, choice: Choice | None) -> list[Kernel]:
    if choice is None:
        return []
    if (key := (choice._problem, choice._pick.family.key, choice._pick.items)) not in _planned:
        _planned[key] = [kernel for kernel in suite.kernels(choice) if kernel.backend != TORCH]
    return _planned[key]


def build(_: object, builder: Builder, suite: Suite, choices: Sequence[Choice]) -> str:
    """All at once, which saves most of a compiler's time. Returns what is missing if nothing can be built."""
    with suppress(Exception):  # the run of the kernel that is to blame will say why
        try:
            builder.engine([kernel for choice in choices for kernel in _kernels(suite, choice)])
        except NoCompilerError as error:
            return str(error)
    return ""


def check(_: object, builder: Builder, suite: Suite, run: Run) -> Verdict:
    choice, picker, verdict = run.choice, FixedPicker(builder, run.choice), Verdict()
    factor = choice._pick.family.error_factor(choice._pick.config) if choice else 1
    try:
        builder.engine(_kernels(suite, choice))  # a call would quietly take a generic kernel for one that fails here
        for trial in suite.trials(run.case, f"{run.backend} {run.variant}"):
            try:
                result = suite.call(run.case, trial, picker)()
            except InputError:
                if not trial.must_be_refused:
                    raise
            else:
                verdict |= Verdict("it was not refused") if trial.must_be_refused else trial.judge(result, factor)
    except AutotuneError as error:
        return Verdict(str(refusal(error)))
    except Exception as error:  # a user's function may raise anything
        return Verdict(" ".join(f"{type(error).__name__}: {error}".split()))
    return verdict

"""What a worker process does for `verify`: it builds kernels, runs cases and judges them."""

from collections.abc import Sequence
from contextlib import suppress

from autotune.backends.backend import backend_named
from autotune.backends.cpu.compiler import NoCompilerError
from autotune.backends.kernel import Kernel
from autotune.errors import AutotuneError, InputError
from autotune.runtime.builder import Builder
from autotune.runtime.choice import Choice
from autotune.tuning.measure.harness import LayerHarness, isolated
from autotune.tuning.measure.target import LocalTarget
from autotune.tuning.measure.worker import refusal
from autotune.verification.candidates import KernelRun
from autotune.verification.judging import Judgement
from autotune.verification.suite import Case, FixedPicker, Suite

GUARDED = 4  # built-in kernels run between guard bands in one case of so many
ANY_ERROR = 1e4  # there: the call's own judge knows the tolerance better

_planned: dict[object, list[Kernel]] = {}


def _kernels(suite: Suite, choice: Choice | None) -> list[Kernel]:
    if choice is None:
        return []
    if (key := (choice._problem, choice._pick.family.key, choice._pick.items)) not in _planned:
        _planned[key] = suite.kernels(choice)
    return _planned[key]


def build(_: object, builder: Builder, suite: Suite, choices: Sequence[Choice]) -> str:
    """All at once, which saves most of a compiler's time. Returns what is missing if nothing can be built."""
    with suppress(Exception):  # the run of the kernel that is to blame will say why
        try:
            builder.engine([kernel for choice in choices for kernel in _kernels(suite, choice)])
        except NoCompilerError as error:
            return str(error)
    return ""


def _stray_access(builder: Builder, suite: Suite, case: Case, choice: Choice) -> str:
    """A call's own buffers have no guard bands, so the kernel runs once more on the tuner's, which do."""
    problem = suite.problem(case, FixedPicker(builder, choice))
    assert problem
    layer, machine = isolated(suite.layer(problem)), choice._machine
    launch = choice._pick.launch(layer, machine.devices[choice.backend])
    target = LocalTarget(builder.engine([launch.kernel]), machine)
    return LayerHarness(target, layer, machine.devices[choice.backend]).verify(launch, ANY_ERROR)


def check(_: object, builder: Builder, suite: Suite, run: KernelRun) -> Judgement:
    choice, picker, verdict = run.choice, FixedPicker(builder, run.choice), Judgement()
    factor = choice._pick.family.error_factor(choice._pick.config) if choice else 1
    try:
        builder.engine(_kernels(suite, choice))  # a call would quietly take a generic kernel for one that fails here
        is_native = choice and backend_named(choice.backend).is_native
        guarded = choice and is_native and (choice._pick.family.added or not run.case["seed"] % GUARDED)
        if choice and guarded and (fault := _stray_access(builder, suite, run.case, choice)):
            return Judgement(fault)
        for trial in suite.trials(run.case, f"{run.backend} {run.variant}"):
            try:
                result = suite.call(run.case, trial, picker)()
            except InputError:
                if not trial.must_be_refused:
                    raise
            else:
                verdict |= Judgement("it was not refused") if trial.must_be_refused else trial.judge(result, factor)
    except AutotuneError as error:
        return Judgement(str(refusal(error)))
    except Exception as error:  # a user's function may raise anything
        return Judgement(" ".join(f"{type(error).__name__}: {error}".split()))
    return verdict

"""Checks a plan's values against the CPU's, once, where a driver has compiled it that no tune has checked.

Some drivers' compilers make wrong code without an error. `kernels/export/check.h` does the same in C.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from autotune.backends.backend import backend_of
from autotune.backends.device import Device, digest
from autotune.backends.machine import Machine
from autotune.cache import Contents, database
from autotune.cache.binaries import Binary
from autotune.errors import warn
from autotune.native.program import Enqueue, Program, symbols_of
from autotune.ops import Array
from autotune.ops.dims import Sizes, at
from autotune.ops.problem import FAULT, SIZE
from autotune.runtime.builder import Builder, is_as_described
from autotune.runtime.runner import Runner
from autotune.runtime.sources import Sources

if TYPE_CHECKING:
    from autotune.planning.plan import Planned

AGREES = "agrees"
_PATTERNS = (None, 1, 0)  # of whole numbers: 0 and 1 at random, or else all the same
_TRIES = 2


def has_new_driver(machine: Machine, contents: Contents) -> bool:
    """Whether the device beside the CPU was tuned with another driver than it has now."""
    device = machine.beside
    return device is not None and device.key in contents.devices and not is_as_described(device, contents)


def is_trusted(
    planned: "Planned",
    runner: Runner,
    sources: Sources,
    on_cpu: Callable[[], tuple["Planned", Runner]],
    *,
    is_new: bool,
) -> bool:
    """If not, it has warned that the CPU takes over. `on_cpu` starts the same in fp32, if there is no verdict yet."""
    if not runner.bound.program.slots or not planned.runs_on_cpu_too:
        return True
    builder, network = Builder(planned.machine, sources), planned.network
    check = DriverCheck.of(runner.bound.program, builder, sources, is_new=is_new or planned.is_stale_beside)
    if not check:
        return True
    if not (verdict := check.verdict):
        (wide, reference), sizes = on_cpu(), network.axes.typical if network.axes else {}
        verdict = check.make(runner, reference, sizes, planned.usual_error + wide.usual_error)
    if verdict != AGREES:
        where = f"{network.name} runs on the CPU and not on {check.device.name}"
        warn(f"{where}, since {verdict}; tune again with this driver")
    return verdict == AGREES


@dataclass(frozen=True)
class DriverCheck:
    """Its verdict is kept with the compiled kernels, and so goes when the driver changes again."""

    builder: Builder
    device: Device
    name: str

    @staticmethod
    def of(program: Program, builder: Builder, sources: Sources, *, is_new: bool) -> "DriverCheck | None":
        """For a program whose kernels are loaded. None where it needs no check."""
        device, symbols = builder.machine.beside, symbols_of(program.steps, Enqueue)
        if not device or not symbols or not backend_of(device).builds_on_device:
            return None
        if is_new or (builder.has_rebuilt(symbols) and database.is_bundle(sources.cache)):
            return DriverCheck(builder, device, f"verdict_{digest(*sorted(symbols))}")
        return None

    @property
    def verdict(self) -> str | None:
        """AGREES, or what is wrong, if the check has been made."""
        return next((binary.content.decode() for binary in self.builder.stored(self.device, [self.name])), None)

    def make(self, runner: Runner, reference: Runner, sizes: Sizes, limit: float) -> str:
        verdict = _compared(runner, reference, sizes, limit)
        self.builder.remember([Binary(backend_of(self.device).toolchain(self.device), (self.name,), verdict.encode())])
        return verdict


def _compared(runner: Runner, reference: Runner, sizes: Sizes, limit: float) -> str:
    """Wrong code is wrong on any input, so a second one is allowed for a near tie before an argmax or a rounding."""
    generator, verdict = np.random.default_rng(0), "no made-up input suits the model, so its values cannot be checked"
    for pattern in _PATTERNS:
        for _ in range(_TRIES):
            inputs = _made_up(reference.bound.program, sizes, pattern, generator)
            if not (expected := _outputs(reference, inputs)) or not _are_mostly_finite(expected.values()):
                break
            found = _outputs(runner, inputs)
            if (error := max(_error(found.get(name), values) for name, values in expected.items())) <= limit:
                return AGREES
            verdict = f"its driver gives wrong values (a relative error of {error:.2g} beside the CPU's)"
        else:
            break
    return verdict


def _made_up(program: Program, sizes: Sizes, pattern: int | None, generator: "np.random.Generator") -> dict[str, Array]:
    """Floats are positive too unless the whole numbers are random."""
    inputs = {}
    for name, tensor in program.inputs.items():
        shape = tuple(at(size, sizes) for size in tensor.shape)
        if tensor.dtype.is_float:
            values = generator.uniform(-1 if pattern is None else 0, 1, shape)
        elif pattern is None:
            values = generator.integers(0, 128 if tensor.dtype.is_byte else 2, shape).astype(float)
        else:
            values = np.full(shape, pattern)
        inputs[name] = np.array(tensor.dtype.convert(values), order="C")
    return inputs


def _outputs(runner: Runner, inputs: Mapping[str, Array]) -> dict[str, Array]:
    """As float64. None of them if the model refuses the inputs. A seed is among those, so noise is the same."""
    program = runner.bound.program
    made = dict(zip(program.outputs, runner.bound.run([inputs[name] for name in program.inputs]) or (), strict=False))
    if any(values.any() for name, values in made.items() if name.startswith(FAULT)):
        return {}
    return {name: y.astype(np.float64) for name, y in made.items() if not name.startswith((FAULT, SIZE))}


def _are_mostly_finite(outputs: Collection[Array]) -> bool:
    return 2 * sum(np.isfinite(values).sum() for values in outputs) > sum(values.size for values in outputs)


def _error(found: Array | None, expected: Array) -> float:
    if found is None or found.shape != expected.shape:
        return np.inf
    judged = np.isfinite(expected)
    distance, length = (float(np.linalg.norm(x)) for x in (found[judged] - expected[judged], expected[judged]))
    return distance / max(length, 1e-30) if np.isfinite(distance) else np.inf

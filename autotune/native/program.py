"""A plan as the C runtime sees it: kernels by name, and addresses. Plain data, which a bundle or a C file can hold.

Sizes and offsets are in bytes. Host memory is a base and an offset; the bases are the inputs, the outputs, the arena,
and then the constants. Device memory is a buffer and an offset; the buffers are the slots, and then the constants. A
constant has a number on both sides, and lives on one.

Steps reach C in one encoding, the words that `at_plan_add_steps` reads: in a session, on a board and in an export.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from autotune.ops.dims import Scope
from autotune.ops.dtypes import DTYPES, TensorType
from autotune.ops.stored_dims import SizeTable, size_reader

Address = tuple[int, int]
_CALL, _LAUNCH, _COPY = range(3)


@dataclass(frozen=True)
class HostCall:
    """A kernel on the host's threads. With no `threads` it has its own, and the pool's make room for them."""

    symbol: str
    operands: tuple[Address, ...]
    integers: tuple[int, ...] = ()
    threads: int = 1
    grain: int = 1

    def words(self, codes: Mapping[str, int], buffers: Sequence[int]) -> list[int]:
        """`codes` numbers the kernels by symbol, and `buffers` what the step's device addresses count."""
        counts, addresses = (len(self.operands), len(self.integers)), (word for pair in self.operands for word in pair)
        return [_CALL, codes[self.symbol], self.threads, self.grain, *counts, *addresses, *self.integers]


def plane_word(value_bytes: int, width: int, height: int, *, is_constant: bool) -> int:
    """A 2D image of a buffer, from the operand's offset on."""
    return value_bytes + 8 * is_constant + width * 2**4 + height * 2**24


@dataclass(frozen=True)
class Enqueue:
    """A kernel on a device's queue. Its arguments are whole buffers, so its first integers say where to begin."""

    symbol: str
    buffers: tuple[int, ...]
    images: tuple[int, ...]
    """For each buffer that it reads as an image, the bytes of a value, or a `plane_word`; else 0."""
    integers: tuple[int, ...]
    grid: tuple[int, ...]
    group: tuple[int, ...]
    fixed_group: bool = False

    @property
    def reads_planes(self) -> bool:
        return any(image not in (0, 2, 4) for image in self.images)

    def words(self, codes: Mapping[str, int], buffers: Sequence[int]) -> list[int]:
        pairs = zip(self.buffers, self.images, strict=True)
        memory = [word for buffer, image in pairs for word in (buffers[buffer], image)]
        geometry = (*self.grid, *self.group, int(self.fixed_group))
        return [_LAUNCH, codes[self.symbol], *geometry, len(self.buffers), len(self.integers), *memory, *self.integers]


@dataclass(frozen=True)
class Copy:
    host: Address
    device: Address
    rows: tuple[int, int, int]
    """The length of a row, the number of rows, and the distance from one row to the next."""
    to_device: bool

    def words(self, codes: Mapping[str, int], buffers: Sequence[int]) -> list[int]:
        return [_COPY, int(self.to_device), *self.host, buffers[self.device[0]], self.device[1], *self.rows]


@dataclass(frozen=True)
class Handoff:
    """Python code of another framework, so it can be neither stored nor exported."""

    open: Callable[[], Callable[[list[int]], None]]
    """Makes the function that takes the operands' addresses, and then the values of `sizes`."""
    operands: tuple[Address, ...]
    sizes: tuple[int, ...] = ()

    def words(self, codes: Mapping[str, int], buffers: Sequence[int]) -> list[int]:
        raise TypeError("a step of another framework runs only in Python")


@dataclass(frozen=True)
class When:
    """The sizes at which a step runs. A row of expressions holds if none of them is negative."""

    holds: tuple[int, ...] = ()
    unless: tuple[tuple[int, ...], ...] = ()


ALWAYS = When()


@dataclass(frozen=True)
class Stage:
    """The steps between two sizes that are read from tensors."""

    first_step: int
    arena: int
    """The bytes of it that have their place by then."""
    scratch: int
    output: str = ""
    """Where the size that it begins with is read."""
    size: int = 0
    """What that has to be."""
    back: int = 0
    """After a loop, the stages of its body. They run again for as long as the size is above 0."""


@dataclass(frozen=True)
class Opening:
    """What a program with open sizes has besides. Any number in such a program may be a `Dim`."""

    whens: tuple[When, ...]
    """For each step."""
    stages: tuple[Stage, ...]
    guards: tuple[int, ...]
    """It serves the sizes at which none of these is negative."""
    late: Mapping[str, int]
    """The outputs whose size depends on the data, each with its offset in the arena."""
    caches: tuple[tuple[str, str, int, int, int], ...] = ()
    """Each as the fields of an `autotune.graph.graph.Cache`."""

    def to_json(self) -> dict[str, Any]:
        """Many steps share a condition, which is stored once."""
        numbers = {when: number for number, when in enumerate(dict.fromkeys(self.whens))}
        return vars(self) | {
            "conditions": [(when.holds, when.unless) for when in numbers],
            "whens": [numbers[when] for when in self.whens],
            "stages": [tuple(vars(stage).values()) for stage in self.stages],
            "late": list(self.late.items()),
        }

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Opening":
        conditions = [When(*pair) for pair in stored["conditions"]]
        whens, stages = (conditions[number] for number in stored["whens"]), (Stage(*row) for row in stored["stages"])
        return Opening(tuple(whens), tuple(stages), stored["guards"], dict(stored["late"]), stored["caches"])


Step = HostCall | Enqueue | Copy | Handoff
_STORED: dict[str, Any] = {"call": HostCall, "enqueue": Enqueue, "copy": Copy}


def symbols_of(steps: Sequence[Step], kind: Any = HostCall | Enqueue) -> list[str]:
    return list(dict.fromkeys(step.symbol for step in steps if isinstance(step, kind)))


@dataclass(frozen=True)
class Program:
    inputs: Mapping[str, TensorType]
    outputs: Mapping[str, TensorType]
    arena: int
    scratch: int
    """For each thread."""
    slots: tuple[int, ...]
    on_device: tuple[bool, ...]
    """For each constant."""
    flush_period: int
    steps: tuple[Step, ...]
    opening: Opening | None = None

    @property
    def arena_base(self) -> int:
        return len(self.inputs) + len(self.outputs)

    def to_json(self) -> dict[str, Any]:
        names = {kind: name for name, kind in _STORED.items()}
        steps = [[names[type(step)], *(getattr(step, field.name) for field in fields(step))] for step in self.steps]
        tensors = {
            side: [(name, tensor.shape, tensor.dtype.name) for name, tensor in getattr(self, side).items()]
            for side in ("inputs", "outputs")
        }
        stored, table = (
            {**{k: v for k, v in vars(self).items() if k != "opening"}, **tensors, "steps": steps},
            SizeTable(),
        )
        if not self.opening:
            return stored
        return {**table.plain(stored | {"opening": self.opening.to_json()}), "sizes": table.to_json()}

    @staticmethod
    def from_json(stored: Mapping[str, Any]) -> "Program":
        if "opening" in stored:
            stored = size_reader(stored["sizes"], Scope())({k: v for k, v in stored.items() if k != "sizes"})
            stored = {**stored, "opening": Opening.from_json(stored["opening"])}
        tensors = {
            side: {name: TensorType(tuple(shape), DTYPES[dtype]) for name, shape, dtype in stored[side]}
            for side in ("inputs", "outputs")
        }
        steps = tuple(_STORED[name](*values) for name, *values in stored["steps"])
        return Program(**{**stored, **tensors, "steps": steps})


def from_floats(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Today's JSON for a program of format 1, whose tensors were all fp32 and whose sizes counted floats."""
    steps: list[Any] = []
    for kind, *values in stored["steps"]:
        if kind == "call":
            steps.append([kind, values[0], [(base, 4 * offset) for base, offset in values[1]], *values[2:]])
        elif kind == "enqueue":
            symbol, operands, images, integers, *geometry = values
            buffers, offsets = zip(*operands, strict=True)
            steps.append([kind, symbol, buffers, images, [*offsets, *integers], *geometry])
        else:
            (base, offset), (buffer, start), (length, rows, pitch), to_device = values
            steps.append([kind, (base, 4 * offset), (buffer, 4 * start), (4 * length, rows, 4 * pitch), to_device])
    tensors = {side: [(name, shape, "fp32") for name, shape in stored[side]] for side in ("inputs", "outputs")}
    sizes = {"arena": 4 * stored["arena"], "scratch": 4 * stored["scratch"], "slots": [4 * n for n in stored["slots"]]}
    return {**stored, **tensors, **sizes, "steps": steps}

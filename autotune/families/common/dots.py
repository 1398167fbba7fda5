"""The instructions of the narrow tile (`dot.h`), and the order in which they read weights."""

from typing import Any, NamedTuple

import numpy as np

from autotune.backends.cpu.device import INSTRUCTION_SETS
from autotune.errors import InputError
from autotune.families.common.cpu_products import step_cycles
from autotune.families.common.products import describe_window
from autotune.families.constraints import ceil_div
from autotune.families.space import Columns, Config
from autotune.families.spec import KernelSpec
from autotune.graph.view import View
from autotune.ops import Array, Problem
from autotune.ops.arithmetic import is_vector, reads_bytes
from autotune.ops.dims import least, most, whole
from autotune.ops.operators.window import slides

PACKED_AT_ONCE = 1 << 17  # weights


class Dot(NamedTuple):
    terms: int
    """In a step."""
    weight_bytes: int
    cycles: float
    """Of a step, against a multiply-add of floats."""
    peak: float
    features: tuple[str, ...] = ()
    floats: str = ""
    """The format of its weights, if it sums floats."""


DOTS = {
    "bytes": Dot(4, 1, 1, 4, ("vnni",)),
    "words": Dot(2, 2, 1, 2, ("vnni",)),
    "pairs": Dot(2, 2, 1.3, 2),
    "widened": Dot(2, 1, 1.3, 2),
    "bounded": Dot(4, 1, 1.6, 8 / 3),
    "fours": Dot(4, 1, 1.6, 8 / 3),
    "amx": Dot(4, 1, 0.25, 32, ("amx", "vnni")),  # its tiles wait for L2
    "smlal": Dot(2, 2, 2, 1),
    "sdot": Dot(4, 1, 1, 4, ("dotprod",)),
    "usmmla": Dot(4, 1, 0.6, 8, ("i8mm",)),
    "halves": Dot(1, 2, 1.05, 1, (), "fp16"),
    "fmla16": Dot(2, 2, 1.3, 2, ("fp16",), "fp16"),
    "bfloats": Dot(1, 2, 1.08, 1, (), "bf16"),
    "dpbf16": Dot(2, 2, 1.1, 2, ("bf16",), "bf16"),
    "amx_bf16": Dot(2, 2, 0.25, 16, ("amx_bf16",), "bf16"),
    "bfmmla": Dot(2, 2, 0.7, 4, ("bf16",), "bf16"),
}


def trait(dot: Any, name: str) -> Any:
    """Of one instruction, or of a column of them."""
    return sum((dot == key) * getattr(traits, name) for key, traits in DOTS.items())


def dot_step_cycles(c: Columns, vectors: Any) -> Array:
    """Compilers spill a tile of Arm's that needs every register."""
    held = c["mr"] * c["nv"] + c["nv"] + c["mr"] + (c["dot"] == "sdot")
    spills = np.isin(c["dot"], ("smlal", "sdot")) & (held >= INSTRUCTION_SETS["neon"][1])
    return step_cycles(c["mr"], vectors) * trait(c["dot"], "cycles") * np.where(spills, 1.3, 1)


def as_matrices(weights: Array, groups: int, merge: int, run: int) -> Array:
    """(group, output, depth), in the order of `unfold.h`. With a `run` that is the planar one."""
    if weights.ndim == 2:
        return weights.T[None]
    outputs, inputs, rows, columns = weights.shape
    blocks = weights.reshape(groups // merge, merge, outputs // groups, inputs, rows, columns)
    if merge > 1:
        blocks = np.einsum("gmoihw,mn->gmonihw", blocks, np.eye(merge, dtype=weights.dtype))
    blocks = blocks.reshape(groups // merge, -1, merge * inputs, rows, columns)
    if run:
        blocks = np.pad(blocks, (*[(0, 0)] * 4, (0, run - columns)))
    return blocks.transpose((0, 1, 3, 2, 4) if run else (0, 1, 3, 4, 2)).reshape(*blocks.shape[:2], -1)


def whole_steps(dot: str, steps: int) -> int:
    """Some tiles take them in twos, and AMX in equal parts of at most 16."""
    unit = ceil_div(steps, 16) if dot.startswith("amx") else 1 + (dot in ("usmmla", "bfmmla", "bounded", "fours"))
    return int(ceil_div(steps, unit) * unit)


def read_windows(spec: KernelSpec) -> View:
    """Describes any product's input as an image under a window, and returns it. A matmul's has one column."""
    problem, x = spec.problem, spec.layer.operands[0]
    if problem.op == "matmul":
        x = View(x.buffer, x.offset, (*x.shape, 1, 1), (*x.strides, 0, 0), x.dtype)
    if problem.op == "conv2d":
        describe_window(spec)
    else:
        spec.define(KH=1, KW=1, SH=1, SW=1, DH=1, DW=1, TOP=0, LEFT=0, PADDED=0, OH=x.shape[2], OW=x.shape[3])
    spec.read_image(x)
    return x


def describe_bands(spec: KernelSpec, terms: int, line: int, planes: int, depth: int) -> int:
    """Passes the sizes of `lines.h`, for lines of `line` words, and returns the words of a band."""
    config, rows = spec.config, slides(spec.problem)[0]
    words, width = config["block_kib"] << 8, config["nv"] * config["lanes"]
    band = least(most(words // (line * planes * rows.stride), 1), rows.steps)
    spec.sizes(LINE=line * terms)
    spec.pass_at_launch(MC=band, NC=1 if config["order"] == "pixels" else max(words * terms // (width * depth), 1))
    return whole(((band - 1) * rows.stride + rows.span) * planes * line)


def in_steps(matrices: Array, width: int, patch: int, dot: str) -> Array:
    """(matrix, output, depth) as [matrix][panel][step][width] words, each with a step's weights of one channel, or as
    `dot_arm.h` has them. The depth is padded to `patch`."""
    (count, outputs, depth), (terms, size, *_) = matrices.shape, DOTS[dot]
    together, panels = terms * size * (1 + dot.endswith("mmla")), ceil_div(outputs, width)
    packed = np.empty((count, panels, patch * size // together, width), f"i{together}")
    for first in range(0, panels, step := ceil_div(PACKED_AT_ONCE, count * width * patch)):
        part, target = matrices[:, first * width : (first + step) * width], packed[:, first : first + step]
        padded = np.zeros((count, target.shape[1] * width, patch), f"i{size}")
        padded[:, : part.shape[1], :depth] = part
        target[:] = padded.view(packed.dtype).reshape(count, -1, width, packed.shape[2]).mT
    if dot == "smlal":
        packed = np.ascontiguousarray(packed.view(np.int16).reshape(-1, 4, 2).mT)
    return packed.ravel().view(f"i{terms * size}")


def weight_offsets(weights: Array, groups: int, width: int) -> Array:
    """What takes each channel's weights, and 0, into a signed byte. Padded to whole panels."""
    axes = 0 if weights.ndim == 2 else (1, 2, 3)
    low, high = (end(weights, axes, initial=0).astype(np.int32) for end in (np.min, np.max))
    if (high - low).max() > 255:
        raise InputError("int16 weights must be bytes less a zero point: with 0, an output's may span only 256 values")
    return _in_panels(np.clip(0, high - 127, low + 128), groups, width)


def _in_panels(values: Array, groups: int, width: int) -> Array:
    return np.pad(values.reshape(groups, -1), ((0, 0), (0, -(values.size // groups) % width)))


def weight_totals(weights: Array, groups: int, width: int) -> Array:
    return _in_panels(weights.sum(0 if weights.ndim == 2 else (1, 2, 3), np.int32), groups, width)


class OnDots:
    """A family whose tunable `dot` names the instruction."""

    has_generic_kernels = False
    does_every_multiplication = False  # by the peak of floats

    def peak_factor(self, config: Config) -> float:
        return DOTS[config["dot"]].peak

    def features(self, config: Config) -> tuple[str, ...]:
        return DOTS[config["dot"]].features


class OnBytes(OnDots):
    def has_types(self, problem: Problem) -> bool:
        return reads_bytes(problem) and is_vector(problem)

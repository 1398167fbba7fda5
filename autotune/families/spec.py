"""Describes a layer to a kernel's source: its constants, its operands and its fused tail.

A kernel sees each tensor as rows `p` and columns `c`, and its vectors run along the columns. For a tensor `x`:

    X_AT(p)           the offset of row p          X_STEP   the distance between columns
    READ_X(at, n)     n lanes from offset `at`     STORE(value, p, c, n)   applies the tail and writes the result
    X_LANES(at, n)    the same, never aligned      X_VALUE(at)             one value

On OpenCL a tensor may hold halves, so a kernel reads it through these alone.

MOVE_TO(p, c) moves the result's and the tail's pointers to a tile's corner, and takes the distance off `p` and `c`.
The tile's addresses are then one register and a constant each, which compilers do not work out for themselves.
"""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from autotune.backends.cpu.launch import CpuLaunch
from autotune.backends.device import Device
from autotune.backends.kernel import Kernel, Parameter, words_in
from autotune.backends.launch import Launch, Packed, Workspace
from autotune.backends.opencl.device import OPENCL, OpenclDevice
from autotune.backends.opencl.launch import OpenclLaunch
from autotune.families import scalars
from autotune.families.space import Config, Space
from autotune.graph.layers import Layer
from autotune.graph.view import View
from autotune.ops import Array, TailOp
from autotune.ops.dims import QUOTE, Dim, FixedSizeError, most, stage_of
from autotune.ops.dtypes import FP16, FP32, INT32, DType
from autotune.ops.operators.elementwise import Cast
from autotune.ops.problem import Elementwise


def _integer(value: int) -> int:
    return value if isinstance(value, Dim) else int(value)


def literal(value: float) -> str:
    if math.isfinite(value):
        return f"({np.format_float_scientific(np.float32(value), trim='0')}f)"
    return "(INFINITY - INFINITY)" if math.isnan(value) else f"({'-' * (value < 0)}INFINITY)"


def float_bits(value: float) -> int:
    """A number as a launch argument."""
    return int(np.float32(value).view(np.int32))


def _in_stages(tail: str, roundings: Sequence[str]) -> str:
    """A tail as one loop over some vectors for each rounding. As one chain for each vector it would mostly wait."""
    stages = ""
    for rounded in reversed(roundings):
        if "(value)" not in tail.replace(rounded, ""):  # no later step looks back past it
            stages, tail = f" EACH value = {tail.replace(rounded, '(value)')};{stages}", rounded
    return f"EACH value = {tail};{stages}"


class KernelSpec:
    generic = False

    def __init__(
        self, file: Path, space: Space, config: Config, layer: Layer, device: Device, open_sizes: bool
    ) -> None:
        self.layer, self.problem, self.config, self.device = layer, layer.problem, config, device
        self._file, self._backend, self._open, self._words = file, device.backend, open_sizes, words_in(file)
        self._constants: dict[str, str] = {}
        self._integers: dict[str, int] = {}
        self._parameters: dict[Parameter, View | Packed] = {}
        self._planes: list[tuple[str, int, int]] = []
        for name, value in config.items():
            if space.takes_text(name):
                self.fix(**{f"{name}_{option}".upper(): option == value for option in space.parameters[name]})
            else:
                (self.fix if name in space.compiled else self.pass_at_launch)(**{name.upper(): value})

    def fix(self, **constants: int | str) -> None:
        """Constants of the source. Those that it does not use are left out, so they cannot cause a rebuild."""
        for name in self._words.intersection(constants):
            self._constants[name] = str(constants[name] if isinstance(constants[name], str) else int(constants[name]))

    def define(self, **constants: int | str) -> None:
        """Attributes of the problem: constants, unless they are open sizes or the kernel is a generic one."""
        self.sizes(**{name: value for name, value in constants.items() if isinstance(value, Dim)})
        self.fix(**{name: value for name, value in constants.items() if not isinstance(value, Dim)})

    def define_number(self, name: str, value: float) -> None:
        self.fix(**{name: literal(value)})

    def macro(self, head: str, body: str) -> None:
        self._constants[head] = body

    def pass_at_launch(self, **integers: int) -> None:
        self._integers |= {name: _integer(value) for name, value in integers.items() if name in self._words}

    def sizes(self, **sizes: int) -> None:
        """Dimensions: constants for speed, or launch arguments where one binary must serve many shapes."""
        for name, value in sizes.items():
            if name in self._words:
                self.size(name, value, named=True)

    def constant(self, name: str) -> int | None:
        """A size that has been given, unless it is open."""
        return int(self._constants[name]) if name in self._constants else None

    def is_open(self, name: str) -> bool:
        return self._open or name in self._integers

    def size(self, name: str, value: int, *, named: bool = False) -> str:
        """As the source reads it."""
        if self._open or isinstance(value, Dim):
            self._integers[name] = _integer(value)
        elif named:
            self.fix(**{name: value})
        else:
            return f"({value})"
        return name

    def _step(self, name: str, step: int) -> str:
        return str(step) if step in (0, 1) else self.size(name, step)

    def index(self, name: str, view: View, axes: Sequence[int]) -> None:
        """Defines NAME(p), the offset of the p-th position along `axes`, slowest first."""
        terms, below = [], 1
        runs = view.runs(axes)
        for level, (size, stride) in reversed(list(enumerate(runs))):
            if stride:
                position = "(unsigned)(p)" if len(runs) > 1 else "(p)"
                position += f" / {self.size(f'{name}_BELOW{level}', below)}" if below != 1 else ""
                position += f" % {self.size(f'{name}_SIZE{level}', size)}" if level else ""
                terms.append(f"(idx)({position}) * {self.size(f'{name}_STRIDE{level}', stride)}")
            below *= size
        self.macro(f"{name}(p)", f"({' + '.join(terms) or 0})")

    def _tensor(self, name: str, view: View, rows: Sequence[int], columns: Sequence[int]) -> bool:
        """Defines NAME_AT and NAME_STEP, and returns whether every vector of the tensor is whole and aligned."""
        (width, step), *others = view.runs(columns) or [(1, 1)]
        assert not others, "the columns must be one run of memory"
        self.index(f"{name}_AT", view, rows)
        self.macro(f"{name}_STEP", self._step(f"{name}_COLUMN", step))
        strides = (stride for axis, stride in enumerate(view.strides) if axis not in columns)
        return self._is_aligned(view.offset, width, *strides) and step == 1

    def _is_aligned(self, *offsets: int) -> bool:
        lanes = self.config["lanes"]
        return self._backend == OPENCL and not self._open and all(offset % lanes == 0 for offset in offsets)

    def _reader(self, name: str, argument: View | Packed, aligned: bool, step: str, image: bool = False) -> None:
        half = argument.dtype is FP16
        self._parameters[Parameter(name, "image" if image else "in", argument.dtype)] = argument
        load, upper = "load_half" if half else "load", name.upper()
        lanes = f"{load}({name} + (at), {step}, n)"
        value, read = f"vload_half(0, {name} + (at))" if half else f"{name}[at]", f"{load}_aligned({name} + (at))"
        if argument.dtype.bytes <= 2 and not argument.dtype.is_float and name != "indices":
            zero = self.less_zero if name == "x" else ""
            self.macro(f"{upper}_FROM(place, n)", f"(load_{argument.dtype}(place, {step}, n){zero})")
            lanes, value, aligned = f"{upper}_FROM({name} + (at), n)", f"((float){value}{zero})", False
        read = read if aligned else lanes
        self.macro(f"READ_{upper}(at, n)", f"READ_IMAGE({name}, {name}_offset + (at))" if image else read)
        if f"{upper}_LANES" in self._words:
            self.macro(f"{upper}_LANES(at, n)", lanes)
        if f"{upper}_VALUE" in self._words:
            self.macro(f"{upper}_VALUE(at)", value)

    @property
    def less_zero(self) -> str:
        """What takes a product's zero point, if it has one, off a value of its input."""
        if len(self.problem.dtypes) < 3:
            return ""
        self._parameters[Parameter("zero", "in", self.problem.dtype)] = self.layer.operands[2]
        return " - (float)*zero"

    def read(
        self, name: str, view: View, rows: Sequence[int], columns: Sequence[int], *, unit: int = 0, image: bool = False
    ) -> None:
        """An operand. `unit` is what the kernel's columns start from multiples of, besides the vector's width."""
        aligned = self._tensor(name.upper(), view, rows, columns) and self._is_aligned(unit)
        self._reader(name, view, aligned, f"{name.upper()}_STEP", image)

    def read_values(self, name: str, view: View, rows: Sequence[int], columns: Sequence[int]) -> str:
        """An operand of any type, read a value at a time. Returns the one `at` on from row `p` and column `c`."""
        self._tensor(upper := name.upper(), view, rows, columns)
        self._parameters[Parameter(name, "in", view.dtype)] = view
        return scalars.loaded(f"{name} + {upper}_AT(p) + (c) * {upper}_STEP + (at)", view.dtype)

    def write_values(self, rows: Sequence[int], columns: Sequence[int], value: str) -> str:
        """The result, in any type. Returns the statement that stores a value at row `p` and column `c`."""
        self._tensor("Y", result := self.layer.result, rows, columns)
        self._parameters[Parameter("y", "out", result.dtype)] = result
        return scalars.saved("y + Y_AT(p) + c * Y_STEP", value, result.dtype)

    def read_image(self, view: View, *, unit: int = 0, image: bool = False) -> None:
        """The operand `x` of a window, with its vectors along the channels."""
        self.read("x", view, (), (1,), unit=unit, image=image)
        self.sizes(H=view.shape[2], W=view.shape[3], X_N=view.strides[0], X_H=view.strides[2], X_W=view.strides[3])

    def can_read_as_image(self, *multiples: int) -> bool:
        """Whether the configuration asks for the input as an image, it fits in one, and its texels are whole."""
        x = self.layer.operands[0]
        if self.config.get("input") != "image" or not isinstance(self.device, OpenclDevice) or not x.dtype.is_float:
            return False
        if x.buffer == self.layer.result.buffer:  # nothing may write to the buffer under an image that is being read
            return False
        offsets = (x.offset, *multiples, x.strides[0], *x.strides[2:])
        return x.strides[1] == 1 and x.end <= 4 * self.device.image_texels and all(n % 4 == 0 for n in offsets)

    def pack(
        self,
        name: str,
        function: Callable[..., Array],
        *arguments: Any,
        unit: int = 0,
        image: bool = False,
        dtype: DType | None = None,
    ) -> None:
        """A constant made by `function`. The leading `arguments` that are views stand for their values.
        Unless `dtype` is given, it has the type of the first."""
        views = tuple(argument for argument in arguments if isinstance(argument, View))
        packed = Packed(function, views, arguments[len(views) :], dtype or (views[0].dtype if views else FP32))
        self._check_fixed(packed)
        self._reader(name, packed, self._is_aligned(unit), "1", image and packed.dtype.is_float)

    def table(self, name: str, function: Callable[..., Array], *arguments: Any) -> None:
        self._parameters[Parameter(name, "in", INT32)] = self._check_fixed(Packed(function, (), arguments, INT32))

    def _check_fixed(self, packed: Packed) -> Packed:
        if self.problem.is_open and QUOTE in str(packed.arguments):
            raise FixedSizeError(f"the kernel of {self.problem.op} reads a table that depends on its sizes")
        return packed

    def pointer(self, name: str, view: View) -> None:
        """An operand or the result as a plain pointer. A matrix has NAME_ROW floats from one row to the next."""
        assert view.strides[-1] in (0, 1), "its rows must be runs of memory"
        self._parameters[Parameter(name, "out" if view is self.layer.result else "in")] = view
        self.pass_at_launch(**{f"{name.upper()}_ROW": view.strides[0]})

    def workspace(self, name: str, values: int, dtype: DType = FP32) -> Workspace:
        memory = Workspace(f"workspace:{name}:{stage_of(values)}", 0, (most(values, 1),), (1,), dtype)
        self.parameter(name, "out", memory)
        return memory

    def parameter(self, name: str, kind: str, argument: View | Packed) -> None:
        """With no macros, for a kernel that has its own ways to read it."""
        self._parameters[Parameter(name, kind, argument.dtype)] = argument

    def plane(self, name: str, argument: View | Packed, width: int, height: int) -> None:
        """As a 2D image on OpenCL, whose first texel is the argument's first four values."""
        self.parameter(name, "plane", argument)
        self._planes.append((name, width, height))

    def tail(self) -> list[tuple[TailOp, View | None]]:
        """The elementwise steps before the store, each with its operand in the result's shape."""
        problem, links = self.problem, list(self.problem.post)
        first = len(problem.own_operands)
        if isinstance(problem.operator, Elementwise):
            parameters = tuple(value for _, value in problem.attributes)
            links.insert(0, TailOp(problem.operator, problem.own_operands[1] if first == 2 else None, parameters))
            first = 1
        operands = iter(self.layer.operands[first:])
        return [(link, None if link.operand is None else next(operands).expanded(problem.result)) for link in links]

    def write(
        self, rows: Sequence[int], columns: Sequence[int], *, unit: int = 0, start: bool = False, done: int = 0
    ) -> None:
        """The result. With `start`, the kernel begins its sums from START(p, c, n), which holds a leading bias. `done`
        counts the steps of the tail that the kernel has taken itself."""
        value, initial, whole = "(value)", "ZERO", self._is_aligned(unit)
        links, dtype = list(enumerate(self.tail()))[done:], self.layer.result.dtype
        values, roundings = list[str](), list[str]()
        for number, (link, view) in links:
            values.append(value)
            if link.operator.name == "saturate" and number < links[-1][0]:
                roundings.append(value := f"nearest_{link.parameters[0]}({value})")
            if isinstance(link.operator, Cast):  # vectors hold floats, and the store converts them
                continue
            arguments = [values[-1 - link.back]] if link.back else [*map(literal, link.parameters)]
            if view:
                self.read(f"e{number}", view, rows, columns, unit=unit)
                arguments.append(f"READ_E{number}(E{number}_AT(p) + (c) * E{number}_STEP, n)")
            if start and number == 0 and link.operator.name == "add":
                initial = arguments[0]
            elif (
                link.operator.name == "mul" and value.startswith("op_prelu(") and dtype.is_byte and self.problem.dtypes
            ):
                value = f"op_scaled_{value.removeprefix('op_')[:-1]}, {arguments[0]})"
            else:
                value = f"op_{link.operator.name}({', '.join([value, *arguments])})"
        aligned = self._tensor("Y", self.layer.result, rows, columns) and whole
        self._parameters[Parameter("y", "out", dtype)] = self.layer.result
        address, store = "y + Y_AT(p) + (c) * Y_STEP", "store_half" if dtype is FP16 else "store"
        store += f"_aligned({address}, {value})" if aligned else f"({address}, Y_STEP, {value}, n)"
        if dtype.bytes <= 2 and not dtype.is_float and not (links and links[-1][1][0].operator.name == "cast"):
            store = f"store_{dtype}({address}, Y_STEP, {value}, n)"
            if dtype.is_byte and "FINISH_EACH" in self._words:
                self.macro("FINISH_EACH(EACH, value, p, c, n)", _in_stages(value, roundings))
                self.fix(Y_IS_SIGNED=dtype.limits.min < 0)
        elif self.problem.result_type is not FP32:
            self.macro("SAVE_LANE(to, x)", scalars.saved("to", scalars.converted("x", FP32, dtype), dtype))
            store = f"STORE_LANES({address}, Y_STEP, {value}, n)"
        self.macro("START(p, c, n)", initial)
        views = {f"e{number}": view for number, (_, view) in enumerate(self.tail()) if view} | {"y": self.layer.result}
        even = all(len(view.runs(rows)) <= 1 for view in views.values())
        moves = [f"{name} += {name.upper()}_AT(p) * {int(even)} + (c) * {name.upper()}_STEP" for name in views]
        self.macro("MOVE_TO(p, c)", ", ".join([*moves, *["p = 0"] * even, "c = 0"]))
        self.macro("STORE(value, p, c, n)", store)

    def _launch(self, kind: type[Launch], local_floats: int = 0, **how: Any) -> Launch:
        constants, parameters = tuple(sorted(self._constants.items())), tuple(self._parameters)
        if self.problem.is_open and any(QUOTE in body for _, body in constants):
            raise FixedSizeError(f"the kernel of {self.problem.op} needs its sizes as constants")
        integers = dict(sorted(self._integers.items()))
        kernel = Kernel(self._backend, self._file, constants, parameters, tuple(integers), local_floats)
        return kind(kernel, tuple(self._parameters.values()), tuple(integers.values()), **how)

    @property
    def pieces(self) -> int:
        return self.config["threads"] * self.config["grain"] if self.config["threads"] > 1 else 1

    def on_threads(self, scratch: int = 0, *, alone: bool = False, across: bool = False) -> Launch:
        """`scratch` is the floats for each thread. `alone` is for a pass that is too short to share. With `across`,
        a thread's share of the pixels is cut into pieces along the channels."""
        threads, split = 1 if alone else self.config["threads"], self.config.get("split")
        grain = self.config["grain"] if threads > 1 else 1
        parts = {"channels": 0, "both": 2}.get(str(split), grain if across else 1)
        self.pass_at_launch(CHANNEL_PARTS=1 if threads == 1 else parts)
        return self._launch(CpuLaunch, threads=threads, grain=grain, scratch=scratch * FP32.bytes)

    def on_grid(self, columns: int, rows: int, local_floats: int = 0, *, fixed_group: bool = False) -> Launch:
        """A work-item for each of `columns` by `rows`, and `split_k` of them where they share a sum."""
        group = [self.config["group_columns"], self.config["group_rows"]]
        order = -1 if self.config.get("order") == "pixels" else 1
        # Local memory has the group's shape. Without any, one kernel serves groups of all shapes.
        for name, size, dimension in zip(("GROUP_COLUMNS", "GROUP_ROWS"), group, (0, 1)[::order], strict=True):
            self._integers.pop(name, None)
            self.fix(**{name: size if local_floats else f"((idx)get_local_size({dimension}))"})
        self.define(ORDER_PIXELS=order < 0)
        depth = self.config.get("split_k", 1)
        grid = (*[columns, rows][::order], depth)
        return self._launch(
            OpenclLaunch,
            local_floats,
            grid=grid,
            group=(*group[::order], depth),
            fixed_group=fixed_group or local_floats > 0,
            planes=tuple(self._planes),
        )

"""A launch on OpenCL: a grid of work-items, in groups."""

from dataclasses import dataclass

from autotune.backends.kernel import Parameter
from autotune.backends.launch import Launch, Packed
from autotune.graph.view import View
from autotune.native.program import Address, Enqueue, Step, plane_word


@dataclass(frozen=True, kw_only=True)
class OpenclLaunch(Launch):
    grid: tuple[int, ...]
    group: tuple[int, ...]
    fixed_group: bool = False
    """The kernel's results depend on its group's size, so a driver's lower limit cannot be met by shrinking it."""
    planes: tuple[tuple[str, int, int], ...] = ()
    """The name, the width and the height of each 2D image that it reads. Those of other passes are left out."""

    is_native = True

    @property
    def geometry(self) -> dict[str, object]:
        return {"grid": "x".join(map(str, self.grid)), "group": "x".join(map(str, self.group))}

    def end_of(self, view: View) -> int:
        """A 2D image is a view only of a buffer that holds all of its last row."""
        names = [p.name for p, argument in zip(self.kernel.parameters, self.arguments, strict=True) if argument == view]
        planes = (plane for one in (self, *self.then) if isinstance(one, OpenclLaunch) for plane in one.planes)
        return next((view.offset + 4 * width * height for name, width, height in planes if name in names), view.end)

    def _image(self, parameter: Parameter, argument: View | Packed) -> int:
        for name, width, height in self.planes:
            if name == parameter.name:
                return plane_word(parameter.dtype.bytes, width, height, is_constant=isinstance(argument, Packed))
        if parameter.kind == "plane":
            return plane_word(parameter.dtype.bytes, 1, 1, is_constant=True)
        return parameter.dtype.bytes * (parameter.kind == "image")

    def step(self, addresses: tuple[Address, ...]) -> Step:
        parameters, buffers = self.kernel.parameters, tuple(buffer for buffer, _ in addresses)
        images = tuple(map(self._image, parameters, self.arguments))
        offsets = (offset // p.dtype.bytes for p, (_, offset) in zip(parameters, addresses, strict=True))
        integers = (*offsets, *self.integers)
        return Enqueue(self.kernel.symbol, buffers, images, integers, self.grid, self.group, self.fixed_group)

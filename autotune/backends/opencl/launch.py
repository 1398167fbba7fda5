"""A launch on OpenCL: a grid of work-items, in groups."""

from dataclasses import dataclass

from autotune.backends.launch import Launch
from autotune.native.program import Address, Enqueue, Step


@dataclass(frozen=True, kw_only=True)
class OpenclLaunch(Launch):
    grid: tuple[int, ...]
    group: tuple[int, ...]
    fixed_group: bool = False
    """The kernel's results depend on its group's size, so a driver's lower limit cannot be met by shrinking it."""

    is_native = True

    @property
    def geometry(self) -> dict[str, object]:
        return {"grid": "x".join(map(str, self.grid)), "group": "x".join(map(str, self.group))}

    def step(self, addresses: tuple[Address, ...]) -> Step:
        parameters, buffers = self.kernel.parameters, tuple(buffer for buffer, _ in addresses)
        images = tuple(p.dtype.bytes * (p.kind == "image") for p in parameters)
        offsets = (offset // p.dtype.bytes for p, (_, offset) in zip(parameters, addresses, strict=True))
        integers = (*offsets, *self.integers)
        return Enqueue(self.kernel.symbol, buffers, images, integers, self.grid, self.group, self.fixed_group)

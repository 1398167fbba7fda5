"""What a vendor's GPUs are like inside, which no driver reports. It shapes defaults, which a tune may overrule."""

from typing import NamedTuple


class Traits(NamedTuple):
    name: str
    words: tuple[str, ...]
    """A device is the vendor's if its name or its vendor's has one of these, in any case."""
    registers: int
    """The 32-bit values that a work-item can hold before it spills, or before too few run at once."""
    wave: int
    """The work-items that run in step."""
    group: int
    """The size of a work-group where nothing else decides it."""
    images_pay: bool
    """Whether images are read through a faster cache than buffers."""
    local_memory_pays: bool
    """False where local memory lies in the same cache as global memory."""
    flush_period: int
    """Commands between flushes of the queue; 0 is never. Phones' drivers start no command before one."""
    multipliers: int = 64
    """The multiply-adds of floats that a compute unit does in a cycle."""
    weights_in_images: bool = False
    """Whether even weights, which a wave reads in order, come faster from an image."""


VENDORS = (
    Traits("Mali", ("mali",), 64, 16, 64, images_pay=True, local_memory_pays=False, flush_period=4),
    Traits(
        "Adreno",
        ("adreno", "qualcomm"),
        96,
        64,
        128,
        images_pay=True,
        local_memory_pays=False,
        flush_period=16,
        multipliers=512,
        weights_in_images=True,
    ),
    Traits("PowerVR", ("powervr",), 64, 32, 32, images_pay=True, local_memory_pays=True, flush_period=16),
    Traits(
        "NVIDIA", ("nvidia",), 128, 32, 128, images_pay=False, local_memory_pays=True, flush_period=0, multipliers=128
    ),
    Traits("AMD", ("advanced micro", "amd"), 128, 64, 128, images_pay=False, local_memory_pays=True, flush_period=0),
    Traits("Intel", ("intel",), 64, 16, 64, images_pay=False, local_memory_pays=True, flush_period=0, multipliers=8),
    Traits("Apple", ("apple",), 96, 32, 64, images_pay=False, local_memory_pays=False, flush_period=0, multipliers=128),
)
OTHER_GPU = Traits("other", (), 64, 32, 64, images_pay=False, local_memory_pays=False, flush_period=0)
ANY_CPU = Traits("CPU", (), 512, 1, 64, images_pay=False, local_memory_pays=False, flush_period=0)


def traits_of(name: str, vendor: str, kind: str) -> Traits:
    if kind == "CPU":
        return ANY_CPU
    text = f"{name} {vendor}".lower()
    return next((traits for traits in VENDORS if any(word in text for word in traits.words)), OTHER_GPU)

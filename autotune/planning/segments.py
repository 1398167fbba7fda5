"""Groups the steps of a plan that are torch's, so that the C runtime hands each group over in one call."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from autotune.backends.device import TorchDevice
from autotune.families.launch import TorchLaunch
from autotune.graph.view import View
from autotune.ops import Array
from autotune.planning.plan import Plan, Run, Transfer


@dataclass(frozen=True, eq=False)
class Residence:
    """What the segments of one plan share: where its buffers live on the device, and its constants."""

    device: TorchDevice
    slots: Mapping[str, int]
    slot_sizes: Sequence[int]
    constants: Mapping[str, Array]
    tensors: dict[Any, Any] = field(default_factory=dict)
    """Slots and constants on the device, made when a segment first needs them."""


@dataclass(frozen=True, eq=False)
class Segment:
    """Layers and transfers with no layer of ours between them. The device is idle again when it ends."""

    residence: Residence
    steps: tuple[Run | Transfer, ...]

    @property
    def host_views(self) -> list[View]:
        """The function that `open` makes takes the address of each."""
        if self.residence.device.separate:
            return [step.view for step in self.steps if isinstance(step, Transfer)]
        arguments = (view for step in self.steps if isinstance(step, Run) for view in step.launch.arguments)
        return [view for view in arguments if isinstance(view, View) and view.buffer not in self.residence.constants]

    def open(self) -> Callable[[list[int]], None]:
        from autotune.planning.torch_runner import TorchRunner

        return TorchRunner(self)


def with_segments(plan: Plan, constants: Mapping[str, Array]) -> Iterator[Run | Transfer | Segment]:
    """In the host's memory each layer is a segment by itself, so that a profile can tell them apart."""
    if not (device := plan.machine.torch):
        yield from plan.steps
        return
    residence = Residence(device, plan.slots, plan.slot_sizes, constants)
    for is_torch, steps in groupby(plan.steps, lambda s: isinstance(s, Transfer) or isinstance(s.launch, TorchLaunch)):
        if not is_torch:
            yield from steps
        elif device.separate:
            yield Segment(residence, tuple(steps))
        else:
            yield from (Segment(residence, (step,)) for step in steps)

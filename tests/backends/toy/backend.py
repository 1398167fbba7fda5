from ctypes import c_char
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from autotune.backends.toy.library import compute

from autotune.backends.backend import Backend
from autotune.backends.device import Device
from autotune.backends.launch import Transfer


@dataclass(frozen=True)
class ToyDevice(Device):
    name: str = "Abacus"
    driver: str = "1.0"
    widest: int = 16

    backend, kind, separate = "toy", "accelerator", True

    @property
    def facts(self):
        return {"widest": self.widest}


def on_host(view, address):
    view = replace(view, offset=0)
    return view.of((c_char * (view.end * view.dtype.bytes)).from_address(address))


class ToyBackend(Backend):
    name, title, device_type = "toy", "Toy", ToyDevice
    families = __package__

    def folder(self, part):
        return Path(__file__).parent

    def devices(self):
        yield ToyDevice()

    def find(self, name, index, host):
        return ToyDevice()

    def runner(self, segment):
        memory = segment.memory

        def on_device(view):
            if view.buffer in memory.constants:
                return view.of(np.ascontiguousarray(memory.constants[view.buffer]))
            slot = memory.slots[view.buffer]
            if slot not in memory.tensors:
                memory.tensors[slot] = np.zeros(memory.slot_sizes[slot], np.uint8)
            return view.of(memory.tensors[slot])

        def run(addresses):
            host = dict(zip(segment.host_views, addresses, strict=True))
            for step in segment.steps:
                if isinstance(step, Transfer):
                    sides = on_device(step.view), on_host(step.view, host[step.view])
                    np.copyto(*sides if step.to_device else sides[::-1])
                else:
                    *operands, result = map(on_device, step.launch.arguments)
                    result[...] = compute(step.launch.problem, operands, **dict(step.launch.settings))

        return run


BACKEND = ToyBackend()

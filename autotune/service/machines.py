"""Which machine a request means. Any device of the cache will do, attached or not."""

import re
from collections.abc import Mapping
from dataclasses import replace

from autotune.backends.backend import backend_named, native_backends
from autotune.backends.cpu.device import CpuDevice
from autotune.backends.device import CPU, Device
from autotune.backends.machine import Machine, find_machine
from autotune.cache import Contents
from autotune.errors import InputError, NoDeviceError
from autotune.planning.stored import stored_device
from autotune.selection.plan_keys import machine_for
from autotune.service.holdings import Holdings

_OWN = re.compile("|".join(["auto", CPU, *(name + "(:[0-9]{1,3})?" for name in native_backends()[1:])]), re.IGNORECASE)
_REMEDY = "give a key that /v1/devices lists"


class UnknownDeviceError(InputError):
    pass


def held_devices(contents: Contents) -> dict[str, Device]:
    return {key: device for key in sorted(contents.devices) if (device := stored_device(contents, key))}


def device_keys(name: str, contents: Contents) -> list[str]:
    """For a key, a name, or several keys joined by `+`. A GPU brings the CPU that it was last tuned beside."""
    if _OWN.fullmatch(name):
        keys = [d.key for d in _own(name, None, "auto", contents).devices.values() if d.key in contents.devices]
        if not keys:
            raise UnknownDeviceError(f"the server's own device {name!r} is not in its cache; {_REMEDY}")
        return keys
    keys = sorted(set(re.split("[+ ]", name)))
    if not all(stored_device(contents, key) for key in keys):
        keys = [key for key, device in held_devices(contents).items() if device.name.lower() == name.lower()]
        if len(keys) != 1:
            cause = f"{len(keys)} devices have the name" if keys else "unknown device"
            raise UnknownDeviceError(f"{cause} {name[:80]!r}; {_REMEDY}")
    if len(keys) == 1 and not keys[0].startswith(CPU):
        dated = [(contents.jobs[key].date, key.devices) for key in contents.jobs if keys[0] in key.machine]
        keys = max(dated)[1] if dated else keys
    return keys


def find(holdings: Holdings, name: str, threads: int | None, side: str) -> tuple[Machine, str]:
    """The machine, on the cores that the cache knows most about, and the side that layers may go to."""
    contents = holdings.contents
    if _OWN.fullmatch(name):
        machine = _own(name, threads, side, contents)
        known = holdings.problems.get(machine.cpu.key, dict[str, int]())
        return max(machine.core_sets(), key=lambda option: known.get(option.cpu.core_set, 0)), side
    keys = device_keys(name, contents)
    first, *others = (stored_device(contents, key) for key in keys)
    alone = not isinstance(first, CpuDevice)  # no CPU was tuned beside it, so the server's only stands in
    cpu, beside = (first, others) if isinstance(first, CpuDevice) else (find_machine(CPU).cpu, [first, *others])
    cpu = _on_known_cores(cpu, threads, holdings.problems.get(cpu.key, {}))
    match beside:
        case []:
            machine = Machine(cpu)
        case [Device() as device] if device.backend != CPU:
            machine = Machine(cpu, device.beside(cpu.threads))
        case _:
            raise InputError(f"{name[:80]!r} is not one machine; name one device, or a CPU and one beside it")
    sides = [backend for backend in machine.devices if not (alone and backend == CPU)]
    if side not in ("auto", *sides):
        raise InputError(f"{name[:80]!r} has no {side} side; leave out placement, or name another device")
    return machine, sides[0] if alone else side


def _own(name: str, threads: int | None, side: str, contents: Contents) -> Machine:
    if side != "auto" and not backend_named(side).is_native:
        raise InputError(f"the server does not look for devices of {side}; {_REMEDY}")
    try:
        return machine_for(name.lower(), threads, side, contents)
    except NoDeviceError:
        raise UnknownDeviceError(f"the server has no OpenCL device of its own; {_REMEDY}") from None


def _on_known_cores(cpu: CpuDevice, threads: int | None, known: Mapping[str, int]) -> CpuDevice:
    options = [cpu.on_cores(cores) for cores in sorted(known, key=lambda c: (-known[c], c)) if cores[:1].isdecimal()]
    fitting = (option for option in options if threads in (None, option.threads))
    return next(fitting, replace(cpu, threads=threads or cpu.threads))

"""Which machine a cache is asked about, and which of its plans serve that machine."""

from collections.abc import Iterable
from dataclasses import replace

from autotune.backends.backend import backend_named, backend_names, native_backends
from autotune.backends.device import CPU
from autotune.backends.machine import Machine, claimant, find_machine
from autotune.cache import Contents, ModelKey
from autotune.errors import InputError, unknown_name


def check_placement(side: str, device: str) -> str:
    """The device to look for, given the placement that is asked for."""
    if side not in ("auto", *backend_names()):
        raise unknown_name("placement", side, ("auto", *backend_names()))
    if side in ("auto", CPU):
        return device
    wanted, is_remote = backend_named(side), "://" in str(device)
    if not wanted.is_native if is_remote else claimant(device) not in (wanted, None):
        raise InputError(f"placement {side} needs {wanted.device_help}")
    return side if device == "auto" else device


def machine_for(device: str, threads: int | None, side: str, contents: Contents, brings_code: bool = False) -> Machine:
    """Only measurements move a layer off the CPU, so with none of a GPU, `auto` need not load any driver."""
    has_gpu = any(d.get("kind") == "GPU" and d.get("backend") in native_backends() for d in contents.devices.values())
    device = check_placement(side, device)
    return find_machine(CPU if device == "auto" and not has_gpu else device, threads, not brings_code)


def plan_key(model: str, machine: Machine, side: str) -> ModelKey:
    """A plan for the CPU alone is the same plan whatever device is beside it."""
    alone = side == CPU or machine.beside is None
    return ModelKey(
        model, (replace(machine, beside=None) if alone else machine).key, machine.cpu.threads, CPU if alone else side
    )


def nearest_keys(keys: Iterable[ModelKey], own: ModelKey, machine: Machine, contents: Contents) -> list[ModelKey]:
    """The plans of a model that can run here, nearest first: this machine's, with the closest count of threads, and
    then the CPU plans of other processors with the same instructions. Those in the precision that is asked for come
    first, under `auto` those in any other narrow one next, and those in fp32 last."""

    def rank(key: ModelKey) -> tuple[int, int, bool, int] | None:
        threads = (key.threads < own.threads, abs(key.threads - own.threads))
        if own.precision != "auto" and key.precision not in (own.precision, "fp32"):
            return None
        width = 0 if key.precision == own.precision else 2 if key.precision == "fp32" else 1
        if (key.devices, key.placement) == (own.devices, own.placement):
            # fp16 beside the CPU runs when it is asked for, tuned or not.
            return None if width and own.precision == "fp16" and len(own.devices) > 1 else (width, 0, *threads)
        if key.placement != CPU or own.placement not in ("auto", CPU):
            return None
        if key.devices == [machine.cpu.key]:
            return width, 1, *threads
        other = contents.devices.get(key.devices[0], {})
        return (width, 2, *threads) if other.get("instruction_set") == machine.cpu.instruction_set else None

    ranked = [(place, key) for key in keys if key.model == own.model and (place := rank(key))]
    return [key for _, key in sorted(ranked)]

"""The machines and the plans that a cache holds, whether or not their devices are attached."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from autotune.backends.device import CpuDevice, Device, OpenclDevice, TorchDevice, described_device, in_precision
from autotune.backends.machine import Machine
from autotune.backends.opencl.discovery import find_opencl
from autotune.cache import Contents, ModelKey
from autotune.errors import InputError
from autotune.graph.outline import from_outline
from autotune.planning.plan import Planned
from autotune.planning.planner import Model, stored_plan, with_pins
from autotune.selection.lookup import Knowledge


def stored_device(contents: Contents, key: str, cores: str = "") -> Device | None:
    """None where the cache does not describe it."""
    try:
        device = described_device(contents.devices[key])
        if isinstance(device, CpuDevice):
            return device.on_cores(cores) if cores else device
        if isinstance(device, TorchDevice):
            return replace(device, threads=int(cores)) if cores else device
        return in_precision(device, cores or "fp32")
    except (KeyError, TypeError, ValueError):
        return None


def stored_machine(contents: Contents, key: ModelKey) -> Machine | None:
    cpu, *others = (stored_device(contents, device) for device in key.machine.removesuffix("+fp16").split("+"))
    if isinstance(cpu, CpuDevice) and len(others) == 1 and isinstance(device := others[0], TorchDevice):
        threads = key.threads if device.kind == "CPU" else device.threads
        return Machine(replace(cpu, threads=key.threads), torch=replace(device, threads=threads))
    precision = "fp16" if key.machine.endswith("+fp16") else "fp32"
    beside = [in_precision(device, precision) for device in others if isinstance(device, OpenclDevice)]
    whole = isinstance(cpu, CpuDevice) and len(beside) == len(others)
    return (
        Machine(replace(cpu, threads=key.threads), next(iter(beside), None))
        if whole and isinstance(cpu, CpuDevice)
        else None
    )


def attached(device: OpenclDevice) -> OpenclDevice | None:
    """The same hardware on this machine, with today's driver."""
    here = (in_precision(found, device.precision) for found in find_opencl() if found.key == device.key)
    first = next(here, None)
    return first if first == device else next((found for found in here if found == device), first)


def stored_models(contents: Contents) -> dict[str, Model]:
    """By digest, each with ones for its weights."""
    models = {}
    for digest, outline in contents.graphs.items():
        try:
            models[digest] = Model(from_outline(outline), simplified=True)
        except InputError:  # it has an operator of a later version
            continue
    return models


def stored_plans(
    contents: Contents, models: Mapping[str, Model] | Sequence[Model]
) -> Iterator[tuple[ModelKey, Model, Planned]]:
    """Each plan of these models that is still valid, with the pins applied."""
    by_digest = models if isinstance(models, Mapping) else {model.digest: model for model in models}
    knowledge = Knowledge(contents, shipped=False)
    for key in sorted(key for key in contents.plans if key.model in by_digest):
        model, machine = by_digest[key.model], stored_machine(contents, key)
        if machine and (planned := stored_plan(model, machine, key.placement, knowledge)):
            yield key, model, with_pins(planned, key.placement, knowledge)


def problems_of(contents: Contents, models: Sequence[Model]) -> set[str]:
    """All that these models pose in any stored plan, or as `inspect` lists them."""
    forms = {(key.model, contents.plans[key].declined) for key in contents.plans}
    networks = [model.layer_by_layer for model in models]
    networks += [model.network(declined) for model in models for digest, declined in forms if digest == model.digest]
    networks += [model.network(declined) for model in models for declined in model.usual_forms]
    return {form.text for network in networks for problem in network.distinct for form in (problem, problem.bare)}


def only_for(contents: Contents, models: Sequence[Model]) -> Contents:
    """Without the other models, and the problems that only they pose."""
    problems, digests = problems_of(contents, models), {model.digest for model in models}
    rows = {name: dict(table) for name, table in contents.rows.items()}
    for name in ("records", "pins", "losses"):
        rows[name] = {key: text for key, text in rows[name].items() if key[2] in problems}
    for name in ("graphs", "plans", "jobs"):
        rows[name] = {key: text for key, text in rows[name].items() if key[0] in digests}
    return Contents(rows)

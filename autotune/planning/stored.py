"""The machines and the plans that a cache holds, whether or not their devices are attached."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from autotune.backends.backend import described_device
from autotune.backends.cpu.device import CpuDevice
from autotune.backends.device import Device
from autotune.backends.machine import Machine
from autotune.cache import Contents, ModelKey
from autotune.errors import InputError
from autotune.graph.outline import from_outline
from autotune.ops.formats import PRECISIONS
from autotune.planning.inherited import with_inherited
from autotune.planning.model import Model
from autotune.planning.plan import Planned
from autotune.planning.planner import stored_plan, with_pins
from autotune.selection.lookup import Knowledge


def stored_device(contents: Contents, key: str, cores: str = "") -> Device | None:
    """None where the cache does not describe it."""
    try:
        device = described_device(contents.devices[key])
        return device.on_cores(cores) if cores else device
    except (KeyError, TypeError, ValueError):
        return None


def stored_machine(contents: Contents, key: ModelKey) -> Machine | None:
    cpu, *others = (stored_device(contents, device) for device in key.devices)
    if not isinstance(cpu, CpuDevice) or None in others or key.precision not in PRECISIONS:
        return None
    beside = next((device.beside(key.threads) for device in others if device), None)
    return Machine(replace(cpu, threads=key.threads), beside).in_precision(key.precision)


def stored_models(contents: Contents) -> dict[str, Model]:
    """By digest, each with ones for its weights."""
    models = {}
    for digest, outline in contents.graphs.items():
        try:
            models[digest] = Model(from_outline(outline), simplified=True)
            models[digest].has_weights = False
        except InputError:  # it has an operator of a later version
            continue
    return models


def stored_plans(
    contents: Contents, models: Mapping[str, Model] | Sequence[Model]
) -> Iterator[tuple[ModelKey, Model, Planned]]:
    """Each plan of these models that is still valid, with the pins applied."""
    by_digest = models if isinstance(models, Mapping) else {model.digest: model for model in models}
    contents = contents if isinstance(models, Mapping) else with_inherited(contents, *models)
    knowledge = Knowledge(contents, shipped=False)
    for key in sorted(key for key in contents.plans if key.model in by_digest):
        model, machine = by_digest[key.model], stored_machine(contents, key)
        if machine and (planned := stored_plan(model, machine, key.placement, knowledge, whole=False)):
            yield key, model, with_pins(planned, key.placement, knowledge)


def problems_of(contents: Contents, models: Sequence[Model]) -> set[str]:
    """All that these models pose in any stored plan, or as `inspect` lists them."""
    networks = [model.layer_by_layer for model in models]
    networks += [
        model.network(model.fusions_of(contents.plans[key]))
        for model in models
        for key in contents.plans
        if key.model == model.digest
    ]
    networks += [model.network(fusions) for model in models for fusions in model.usual_forms]
    return {form.text for network in networks for problem in network.distinct for form in (problem, problem.bare)}


def only_for(contents: Contents, models: Sequence[Model]) -> Contents:
    """Without the other models, and the problems that only they pose."""
    contents = with_inherited(contents, *models)
    problems, digests = problems_of(contents, models), {model.digest for model in models}
    rows = {name: dict(table) for name, table in contents.rows.items()}
    for name in ("records", "pins", "losses"):
        rows[name] = {key: text for key, text in rows[name].items() if key[2] in problems}
    for name in ("graphs", "plans", "jobs"):
        rows[name] = {key: text for key, text in rows[name].items() if key[0] in digests}
    return Contents(rows)

"""Pins: decisions that a user fixes, which tuning, merging and pruning then leave alone."""

from collections.abc import Mapping
from typing import Any

from autotune.backends.device import Device
from autotune.backends.machine import Machine
from autotune.cache import Contents, Pin
from autotune.errors import InputError, unknown_name
from autotune.families import Pick, families_for
from autotune.families.catalogue import lowest_estimate
from autotune.ops import Problem
from autotune.selection.lookup import Knowledge, key_of


def chosen_pick(
    problem: Problem, device: Device, knowledge: Knowledge, name: str | None, changes: Mapping[str, Any]
) -> Pick:
    """The best known pick on a device, of the named family if one is, with some of its parameters changed."""
    pick = knowledge.best(problem, device).pick
    if name and name != pick.family.name:
        families = {family.name: family for family in families_for(problem, device.backend, added=True)}
        if name not in families:
            raise InputError(f"{name!r} does not run {problem} on {device.backend}; choose from {', '.join(families)}")
        measured = (known.pick for known in knowledge.stored(problem, device) if known.pick.family.name == name)
        estimated = lowest_estimate(families[name], problem, device)
        if not estimated:
            raise InputError(f"{name!r} has no configuration for {problem} on this device; choose another family")
        pick = next(measured, estimated[1])
    space, config = pick.family.space, pick.config | dict(changes)
    for parameter, value in changes.items():
        if parameter not in space.parameters:
            raise unknown_name(f"{space.name} parameter", parameter, space.parameters)
        if not space.accepts(parameter, value):
            raise InputError(
                f"{parameter} cannot be {value!r}; choose from {', '.join(map(str, space.parameters[parameter]))}"
            )
    scope = {**pick.family.all_facts(problem, device), **config}
    for constraint in (constraint for constraint in space.constraints if not constraint.evaluate(scope)):
        raise InputError(f"this configuration breaks the constraint `{constraint.text}` of {space.name}; change it")
    return Pick.of(pick.family, config)


def set_pin(contents: Contents, machine: Machine, problem: Problem, pick: Pick | None) -> bool:
    """Pin a problem to one side of a machine, or with no pick to neither. Returns whether that changed anything."""
    changed = False
    for backend, device in machine.devices.items():
        key = key_of(problem, device)
        held = contents.pins.get(key, Pin("", {}))
        wanted = Pin(pick.family.name, pick.config) if pick and pick.backend == backend else Pin("", {})
        if (held.family, held.config) != (wanted.family, wanted.config):
            contents.pins[key], changed = wanted, True
    return changed

"""Starts a model straight from the program and the packed weights in a bundle: no graph, no planning, no packing."""

from autotune.backends.bound import Bound, Placer
from autotune.backends.machine import Machine
from autotune.backends.program import Program
from autotune.cache import ModelKey
from autotune.cache.bundle import Bundle
from autotune.runtime.builder import Builder
from autotune.runtime.plan_keys import nearest_keys, plan_key
from autotune.runtime.session import PlannedLayer, Session
from autotune.runtime.sources import Sources


def program_entry(key: ModelKey) -> str:
    """Its name in the manifest."""
    return " ".join(map(str, ("program", *key)))


def frozen_session(bundle: Bundle, model: str, machine: Machine, side: str, sources: Sources) -> Session | None:
    """None unless the bundle has a program for this very machine, and all its code for today's driver."""
    own = plan_key(model, machine, side)
    for key in nearest_keys(bundle.contents.plans, own, machine, bundle.contents)[:1]:
        stored = bundle.entry(program_entry(key))
        options = {option.cpu.core_set: option for option in machine.core_sets()}
        if not stored or not key.machine.startswith(machine.cpu.key) or stored["cores"] not in options:
            return None
        machine, program = options[stored["cores"]], Program.from_json(stored["program"])
        builder = Builder(machine, sources)
        if not builder.holds(program):
            return None
        engine = builder.engine()
        placer = Placer(engine, machine, program, stored["floats"])
        arrays = zip(stored["constants"], program.on_device, strict=True)
        constants = [placer.place(bundle.array(names), on_device) for names, on_device in arrays]
        layers = [PlannedLayer(*fields) for fields in stored["layers"]]
        return Session(Bound(engine, machine, program, placer, constants), layers, stored["types"], stored["notes"])
    return None

"""Decides how a model runs, from what a cache knows. It never measures."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from autotune.backends.device import CPU, OPENCL, digest
from autotune.backends.machine import Machine, find_machine
from autotune.cache import Link, ModelKey
from autotune.errors import InputError, unknown_name
from autotune.families import all_families
from autotune.families.fallback import FALLBACK
from autotune.graph import Graph
from autotune.graph.layers import Network
from autotune.graph.lowering import lower
from autotune.graph.rewrites import BANDS, SHUFFLES, SIBLINGS, fuse, simplify
from autotune.runtime import placement
from autotune.runtime.knowledge import Knowledge
from autotune.runtime.plan import Decisions, Planned

PLACEMENTS = ("auto", CPU, OPENCL)


class Model:
    """A simplified graph, and its networks with and without the optional fusions."""

    def __init__(self, graph: Graph) -> None:
        self.graph = replace(simplify(graph), types=graph.types, notes=graph.notes)
        self._networks: dict[frozenset[str], Network] = {}

    @cached_property
    def digest(self) -> str:
        """Equal for models that differ only in their weights and names."""
        graph = self.graph
        numbers = {name: i for i, name in enumerate((*graph.inputs, *(node.name for node in graph.nodes)))}
        nodes = [(node.problem.text, [numbers.get(tensor) for tensor in node.inputs]) for node in graph.nodes]
        return digest(nodes, list(graph.input_shapes.values()), [numbers.get(t) for t in graph.outputs.values()])

    def network(self, declined: Collection[str] = ()) -> Network:
        if frozenset(declined) not in self._networks:
            self._networks[frozenset(declined)] = replace(lower(fuse(self.graph, declined)), types=self.graph.types)
        return self._networks[frozenset(declined)]

    @property
    def layer_by_layer(self) -> Network:
        """With no layer cut into bands or runs, or joined to its siblings: the model as `inspect` lists it."""
        return self.network([BANDS, SHUFFLES, SIBLINGS])

    def key(self, machine: Machine, side: str) -> ModelKey:
        """A plan for the CPU alone is the same plan whatever device is beside it."""
        alone = side == CPU or machine.opencl is None
        return ModelKey(
            self.digest, machine.cpu.key if alone else machine.key, machine.cpu.threads, CPU if alone else side
        )


def check_placement(side: str, device: str) -> str:
    """The device to look for, given the placement that is asked for."""
    if side not in PLACEMENTS:
        raise unknown_name("placement", side, PLACEMENTS)
    if side == OPENCL and device == CPU:
        raise InputError("placement opencl needs an OpenCL device; use --device opencl")
    return OPENCL if side == OPENCL and device == "auto" else device


def cost_tables(network: Network, host: Sequence[float], device: Sequence[float], link: Link) -> placement.Costs:
    readers: dict[int | str, list[int]] = {source: [] for source in (*network.inputs, *range(len(network.layers)))}
    for index, layer in enumerate(network.layers):
        for source in layer.sources:
            readers[source].append(index)
    tensors = []
    for source, layers in readers.items():
        floats, maker = network.made_by(source).size, None if isinstance(source, str) else source
        is_output = source in network.output_layers
        tensors.append(placement.Tensor(maker, tuple(layers), link.upload(floats), link.download(floats), is_output))
    return placement.Costs(host, device, tensors)


def usually_declined(machine: Machine) -> tuple[str, ...]:
    """Bands keep a few cores' caches warm; they are too small to share among many, or to fill a GPU. Joining siblings
    only saves reading an input again, so it waits for a measurement in its favour."""
    return (BANDS, SIBLINGS) if machine.opencl or machine.cpu.threads > 4 else (SIBLINGS,)


def machine_for(device: str, threads: int | None, side: str, knowledge: Knowledge) -> Machine:
    """Only measurements move a layer off the CPU, so with none of a GPU, `auto` need not load any driver."""
    has_gpu = any(description.get("kind") == "GPU" for description in knowledge.contents.devices.values())
    device = check_placement(side, device)
    return find_machine(CPU if device == "auto" and not has_gpu else device, threads)


def stored_plan(model: Model, machine: Machine, side: str, knowledge: Knowledge) -> Planned | None:
    """The plan that a tune stored, if every part of it is still valid here."""
    stored = knowledge.contents.plans.get(model.key(machine, side))
    try:
        return _from_json(stored, model, machine) if stored else None
    except (KeyError, TypeError, ValueError, AttributeError):  # a plan is a shortcut; the records still serve
        return None


def _from_json(stored: Mapping[str, Any], model: Model, machine: Machine) -> Planned | None:
    network = model.network(stored["declined"])
    machine = {option.cpu.core_set: option for option in machine.core_sets()}[stored["cores"]]
    picks = []
    for layer, (key, config, _) in zip(network.layers, stored["layers"], strict=True):
        family = None if layer.problem.falls_back else all_families()[key]
        pick = family.pick(layer.problem, machine.devices[family.backend], config) if family else FALLBACK
        if not pick:
            return None
        picks.append(pick)
    reasons = tuple(str(reason) for _, _, reason in stored["layers"])
    decisions = Decisions(
        tuple(picks), reasons, tuple(stored["declined"]), stored["cores"], int(stored["flush_period"])
    )
    return Planned(network, machine, decisions)


def tuned_cores(machine: Machine, knowledge: Knowledge) -> Machine:
    """The set of cores that the cache knows most about."""
    options = machine.core_sets()
    if len(options) == 1:
        return options[0]
    keys = [key[:2] for key in knowledge.contents.records]
    return max(options, key=lambda option: keys.count((option.cpu.key, option.cpu.core_set)))


def decide(model: Model, machine: Machine, side: str, knowledge: Knowledge) -> Planned:
    """The stored plan, or else one made layer by layer. A layer leaves the CPU only on the strength of measurements."""
    if planned := stored_plan(model, machine, side, knowledge):
        return planned
    link = knowledge.contents.links.get(machine.opencl.key) if machine.opencl else None
    if side == "auto" and link is None and (planned := stored_plan(model, machine, CPU, knowledge)):
        return planned
    declined = usually_declined(machine)
    network, machine = model.network(declined), tuned_cores(machine, knowledge)
    backends = [CPU, OPENCL] if side == "auto" and link else [OPENCL if side == OPENCL else CPU]
    known = []
    for backend in backends:
        by_problem = {problem: knowledge.best(problem, machine.devices[backend]) for problem in network.distinct}
        known.append([by_problem[layer.problem] for layer in network.layers])
    chosen = known[0]
    if len(known) == 2 and link:
        pairs = list(zip(*known, strict=True))
        host = [first.time_ms or 0 for first, _ in pairs]
        device = [second.time_ms if first.time_ms and second.time_ms else math.inf for first, second in pairs]
        on_device = placement.solve(cost_tables(network, host, device, link))
        chosen = [pair[there] for pair, there in zip(pairs, on_device, strict=True)]
    decisions = Decisions(
        tuple(k.pick for k in chosen), tuple(k.origin for k in chosen), declined, machine.cpu.core_set
    )
    return Planned(network, machine, decisions)

"""Makes a bundle of a cache."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from autotune.backends.backend import backend_of
from autotune.backends.device import digest
from autotune.backends.machine import find_machine
from autotune.bundles.code import Gatherer
from autotune.bundles.sizes import Sized
from autotune.bundles.weights.recipes import Recipes
from autotune.cache import Contents, ModelKey
from autotune.cache.bundle import BundleWriter, writing_bundle
from autotune.custom.loading import without_paths
from autotune.errors import InputError
from autotune.families.generic import has_generic_kernel
from autotune.graph import Graph
from autotune.graph.layers import Layer
from autotune.graph.outline import to_outline
from autotune.ops import format_shape
from autotune.ops.dims import FixedSizeError, axes_of
from autotune.ops.limits import refusal
from autotune.planning.binding import flatten
from autotune.planning.coverage import coverage_of, shortfall
from autotune.planning.model import Model
from autotune.planning.open_plans import OpenPlanned
from autotune.planning.plan import Plan, Planned
from autotune.planning.planner import decide
from autotune.planning.stored import stored_machine, stored_models, stored_plans
from autotune.runtime.bundled import OPEN, program_entry
from autotune.runtime.factory import SessionFactory
from autotune.runtime.sources import Sources
from autotune.runtime.start import planned_layers
from autotune.selection.lookup import Knowledge
from autotune.selection.plan_keys import plan_key


@dataclass(frozen=True)
class Bundled:
    plans: int
    kernels: int
    notes: list[str]
    coverage: list[dict[str, Any]]
    """For each stored plan: its `model`, `inputs`, `machine`, `threads`, `placement` and `coverage`."""


@dataclass(frozen=True)
class _Opened:
    """A model's plan for all its sizes on one machine."""

    key: ModelKey
    model: Model
    outline: list[str]
    planned: OpenPlanned
    plan: Plan


def write_bundle(
    path: Path,
    cache: Path,
    contents: Contents,
    subjects: Sequence[Sized],
    *,
    binaries: bool,
    weights: bool,
    packed_weights: bool = False,
) -> Bundled:
    """`contents` are the decisions that it gets. With `weights` there is one subject."""
    models = [model for subject in subjects for model in subject.models]
    contents, notes = _only_native(contents, models) if weights else (contents, [])
    contents = _without_other_weights(contents, models, notes)
    Sources(cache).recall_kernels()
    found = list(stored_plans(contents, models or stored_models(contents)))
    plans = [planned for _, _, planned in found]
    opened = [_open_plans(subject, found, cache, contents, notes, weights=weights) for subject in subjects]
    for subject, own in zip(subjects, opened, strict=True):
        untuned = [model for model in subject.models if all(model is not tuned for _, tuned, _ in found)]
        if untuned and not (own and len(untuned) < len(subject.models)):
            name = untuned[0].graph.name
            notes.append(f"{name} has no plan in this cache, so it gets what this machine would run untuned")
            plans += [decide(model, find_machine("cpu"), "cpu", Knowledge(contents)) for model in untuned]
    for model, precision in _only_narrow(found).items():
        notes.append(f"{model.graph.name} is tuned only in narrow numbers; load it with precision={precision!r}")
        machines = dict.fromkeys(planned.machine.in_precision("fp32") for _, own, planned in found if own is model)
        plans += [decide(model, machine, "cpu", Knowledge(contents)) for machine in machines]
    gatherer = Gatherer(cache, contents)
    with writing_bundle(path, contents) as bundle:  # a bad path is named before anything is compiled
        layers = _without_generic_kernels([*models, *(model for _, model, _ in found)], plans)
        for_any_size = [one.planned for own in opened for one in own]
        code = gatherer.binaries(plans, list(layers), for_any_size) if binaries else []
        bundle.add_binaries([*code, *without_paths(Sources(cache, binaries=binaries).kernel_files())])
        if weights:
            graph = (opened[0][0].model if opened[0] else models[0]).graph
            recipes = Recipes(graph.constants.values(), packed=packed_weights)
            _add_model(bundle, recipes, subjects[0], opened[0], programs=binaries)
            if binaries and (subjects[0].starts_fixed or not opened[0]):
                for key, _, planned in found:
                    rows = list(map(astuple, planned_layers(planned)))
                    _add_program(bundle, recipes, key, planned, planned.plan(), rows)
            notes += recipes.notes
    notes += gatherer.notes + shortfall_notes(found, knowledge := Knowledge(contents, shipped=False))
    coverage = [_coverage(*plan, knowledge) for plan in found]
    return Bundled(len(found), sum(len(binary.symbols) for binary in code), notes, coverage)


def _coverage(key: ModelKey, model: Model, planned: Planned, knowledge: Knowledge) -> dict[str, Any]:
    where = {"model": model.graph.name, "inputs": model.graph.input_shapes, "machine": _name_of(planned)}
    return where | {
        "threads": key.threads,
        "placement": key.placement,
        "coverage": coverage_of(model, planned, knowledge),
    }


def _name_of(planned: Planned) -> str:
    return " and ".join(device.name for device in planned.machine.devices.values())


def shortfall_notes(found: Iterable[tuple[ModelKey, Model, Planned]], knowledge: Knowledge) -> list[str]:
    """For the stored plans that a device would choose."""
    notes = []
    for key, model, planned in found:
        is_chosen = key.placement == "auto" or key._replace(placement="auto") not in knowledge.contents.plans
        if is_chosen and (lack := shortfall(model, planned, knowledge)):
            sizes = ", ".join(map(format_shape, list(model.graph.input_shapes.values())[:1]))
            notes.append(f"{model.graph.name} ({sizes}) on {_name_of(planned)} {lack}")
    return list(dict.fromkeys(notes))


def _without_other_weights(contents: Contents, models: Sequence[Model], notes: list[str]) -> Contents:
    """A retrained model ships with neither the narrow plans of its old weights, nor what their tunes reported."""
    kept = contents.copy()
    for key, plan in contents.plans.items():
        own = [model for model in models if model.digest == key.model]
        if own and not any(model.has_weights_of(plan) for model in own):
            del kept.plans[key]
            kept.jobs.pop(key, None)
            cause = f"the weights of {own[0].graph.name} are not those that its narrow plan was tuned with"
            note = f"{cause}, so that is left out; run `autotune tune --precision {key.precision}` again"
            notes += [note] * (note not in notes)
    return kept


def _only_narrow(found: Sequence[tuple[ModelKey, Model, Planned]]) -> dict[Model, str]:
    """The models with no plan in fp32, which a plain `load` asks for; each with a precision that it has."""
    wide = {model for key, model, _ in found if key.precision == "fp32"}
    return {model: key.precision for key, model, _ in found if model not in wide}


def _only_native(contents: Contents, models: Sequence[Model]) -> tuple[Contents, list[str]]:
    """A program that calls Python cannot be stored. Returns the other decisions, and a note for each device."""
    for model in models:
        refuse_fallback(model, "a bundle cannot hold")
    kept, notes = contents.copy(), {}
    for key, model, planned in stored_plans(contents, models):
        if (device := planned.machine.beside) and not backend_of(device).is_native:
            del kept.plans[key]
            plan = f"the plan of {model.graph.name} in {device.backend}, on {device.name}"
            notes[f"a bundle with weights cannot hold {plan}"] = model
    for cause, model in notes.items():
        if all(key.model != model.digest for key in kept.plans):
            raise InputError(f"{cause}; tune with --device cpu or opencl")
    return kept, [f"{cause}, so that is left out" for cause in notes]


def _open_plans(
    subject: Sized,
    found: Sequence[tuple[ModelKey, Model, Planned]],
    cache: Path,
    contents: Contents,
    notes: list[str],
    *,
    weights: bool,
) -> list[_Opened]:
    """Those that `load` would make on each machine that has tuned the model, or else on this one."""
    if not subject.is_open or (subject.starts_fixed and not weights):
        return []
    keys = [key for key, model, _ in found if model in subject.models]
    places = [(machine, key.placement) for key in keys if (machine := stored_machine(contents, key))]
    if all(key.precision != "fp32" for key in keys):
        places += [(machine.in_precision("fp32"), "cpu") for machine, _ in places] or [(find_machine("cpu"), "cpu")]
    opened: list[_Opened] = []
    for key, (machine, side) in {plan_key(OPEN, *place): place for place in places}.items():
        factory = SessionFactory(machine, side, Sources(cache), Knowledge(contents), None, None, share=True)
        try:
            model, axes = subject.open(opened[0].model if opened else None, is_native=weights)
            outline = to_outline(model.graph, axes) if weights else []
            planned = factory.planned_open(subject.source, model, axes, subject.sizes)
            flatten(plan := planned.plan(), planned.network.constants)
            opened.append(_Opened(key, model, outline, planned, plan))
        except FixedSizeError as cause:
            note = f"the bundle has {subject.source.name} only at the sizes that were given or tuned, since {cause}"
            notes += [note] * (note not in notes)
    if weights and subject.reads_sizes and not opened:
        refuse_fallback(subject.source(subject.sizes[0]), "a bundle cannot hold")
    return opened


def _without_generic_kernels(models: Sequence[Model], plans: Sequence[Planned]) -> Iterator[Layer]:
    """Such layers, as the plans fuse them and as a processor would that has no plan."""
    typed = [model for model in models if not all(has_generic_kernel(node.problem) for node in model.graph.nodes)]
    usual = (model.network(fusions) for model in typed for fusions in model.usual_forms)
    for network in (*(planned.network for planned in plans), *usual):
        built_in = (layer for layer in network.layers if not (layer.problem.falls_back or layer.problem.operator.added))
        yield from (layer for layer in built_in if not has_generic_kernel(layer.problem))


def refuse_fallback(model: Model, start: str) -> None:
    if model.graph.head:
        outputs = ", ".join(map(repr, model.graph.head.outputs))
        raise InputError(
            f"{start} the head that makes {outputs} in {model.graph.head.framework}; cut it off with --outputs"
        )
    for node in (node for node in model.graph.nodes if node.problem.falls_back):
        runs = node.problem["runs"]
        what = f"layer {node.label or node.name!r} ({', '.join(runs.operators)}), which runs in {runs.framework}"
        raise InputError(f"{start} {what}; cut the graph before it with --outputs")


def _add_model(
    bundle: BundleWriter, recipes: Recipes, subject: Sized, opened: Sequence[_Opened], *, programs: bool
) -> None:
    """Its graphs share their weights, as all equal arrays do."""
    sizes = [
        {"digest": model.digest, "inputs": list(model.graph.input_shapes.items())}
        | _add_graph(bundle, recipes, model.digest, model.graph, to_outline(model.graph))
        for model in subject.models
    ]
    bundle.manifest |= {} if subject.reads_sizes else {"models": sizes}
    if not opened:
        return
    graph = opened[0].model.graph
    bundle.manifest[OPEN] = _add_graph(bundle, recipes, OPEN, graph, opened[0].outline) | {
        "digest": OPEN,
        "sizes": sizes,
        "open_axes": list(graph.open_axes.items()),
        "starts_fixed": subject.starts_fixed,
        "programs": [one.key for one in opened],
    }
    for one in opened if programs else ():
        inputs, axes, layers = one.model.graph.input_shapes, one.plan.axes, {}
        assert axes
        for shapes in (list(size.values()) for size in subject.sizes if not refusal(inputs, axes.guards, size)):
            planned = one.planned.at(axes.typical | axes_of(list(inputs.values()), shapes))
            layers[str(shapes)] = list(map(astuple, planned_layers(planned)))
        _add_program(bundle, recipes, one.key, one.planned, one.plan, layers)


def _add_graph(bundle: BundleWriter, recipes: Recipes, name: str, graph: Graph, outline: list[str]) -> dict[str, Any]:
    """Returns its weights' checksum, by which a running session knows the file from one that has replaced it."""
    constants = {name: bundle.add_constant(*recipes.of_constant(values)) for name, values in graph.constants.items()}
    bundle.manifest[f"graph {name}"] = {"outline": outline, "constants": constants}
    return {"weights": digest(constants)}


def _add_program(
    bundle: BundleWriter, recipes: Recipes, key: ModelKey, planned: Planned, plan: Plan, layers: object
) -> None:
    """A plan that calls Python has no program, and is made again from its graph at each start."""
    network = planned.network
    if not all(launch.is_native for launch in plan.launches):
        return
    flat = flatten(plan, network.constants)
    bundle.manifest[program_entry(key)] = {
        "program": flat.program.to_json(),
        "cores": planned.decisions.cores,
        "features": planned.features,
        "constants": [bundle.add_constant(*recipes.of_packed(packed, network.constants)) for packed in flat.packed],
        "bytes": sum(values.nbytes for values in network.constants.values()),
        "layers": layers,
        "reentrant": True,
        "types": network.types,
        "notes": network.notes,
        "states": network.states,
    }

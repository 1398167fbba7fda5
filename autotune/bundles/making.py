"""Makes a bundle of a cache."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from autotune.backends.backend import backend_of
from autotune.backends.device import digest
from autotune.backends.machine import find_machine
from autotune.bundles.code import Gatherer
from autotune.cache import Contents, ModelKey
from autotune.cache.bundle import BundleWriter, writing_bundle
from autotune.custom.loading import without_paths
from autotune.errors import InputError
from autotune.families.generic import has_generic_kernel
from autotune.graph.layers import Layer
from autotune.graph.outline import to_outline
from autotune.models.axes import OpenShapes
from autotune.ops.dims import FixedSizeError
from autotune.planning.binding import flatten
from autotune.planning.model import Model
from autotune.planning.model_source import ModelSource
from autotune.planning.open_plans import plan_open
from autotune.planning.plan import Planned
from autotune.planning.planner import decide
from autotune.planning.stored import stored_models, stored_plans
from autotune.runtime.load import program_entry
from autotune.runtime.session import open_axes, volume
from autotune.runtime.sources import Sources
from autotune.runtime.start import planned_layers
from autotune.selection.lookup import Knowledge


@dataclass(frozen=True)
class Bundled:
    plans: int
    kernels: int
    notes: list[str]


def write_bundle(
    path: Path, cache: Path, contents: Contents, models: Sequence[Model], *, binaries: bool, weights: bool
) -> Bundled:
    """`contents` are the decisions that it gets. With `weights`, `models` are the sizes of one model."""
    contents, notes = _only_native(contents, models) if weights else (contents, [])
    contents = _without_other_weights(contents, models, notes)
    Sources(cache).recall_kernels()
    found = list(stored_plans(contents, models or stored_models(contents)))
    plans = [planned for _, _, planned in found]
    for model in (model for model in models if all(model is not tuned for _, tuned, _ in found)):
        notes.append(f"{model.graph.name} has no plan in this cache, so it gets what this machine would run untuned")
        plans.append(decide(model, find_machine("cpu"), "cpu", Knowledge(contents)))
    for model, precision in _only_narrow(found).items():
        notes.append(f"{model.graph.name} is tuned only in narrow numbers; load it with precision={precision!r}")
        machines = dict.fromkeys(planned.machine.in_precision("fp32") for _, own, planned in found if own is model)
        plans += [decide(model, machine, "cpu", Knowledge(contents)) for machine in machines]
    gatherer = Gatherer(cache, contents)
    with writing_bundle(path, contents) as bundle:  # a bad path is named before anything is compiled
        layers = _without_generic_kernels([*models, *(model for _, model, _ in found)], plans)
        code = (
            gatherer.binaries([*plans, *_between_sizes(found, Knowledge(contents))], list(layers)) if binaries else []
        )
        bundle.add_binaries([*code, *without_paths(Sources(cache, binaries=binaries).kernel_files())])
        if weights:
            for model in models:
                _add_graph(bundle, model)
        if weights and binaries:
            for key, _, planned in found:
                _add_program(bundle, key, planned)
    return Bundled(len(found), sum(len(binary.symbols) for binary in code), notes + gatherer.notes)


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
    for refusal, model in notes.items():
        if all(key.model != model.digest for key in kept.plans):
            raise InputError(f"{refusal}; tune with --device cpu or opencl")
    return kept, [f"{refusal}, so that is left out" for refusal in notes]


def _between_sizes(found: Sequence[tuple[ModelKey, Model, Planned]], knowledge: Knowledge) -> Iterator[Planned]:
    """The plans whose kernels serve the other sizes of a model that is given at several."""
    places: dict[tuple[Any, ...], list[tuple[Model, Planned]]] = {}
    for key, model, planned in found:
        places.setdefault((model.at_size, *key[1:]), []).append((model, planned))
    for (source, *_), own in places.items():
        if isinstance(source, ModelSource) and len(own) > 1:
            sizes = [model.graph.input_shapes for model, _ in own]
            axes = OpenShapes(max(sizes, key=volume), open_axes=open_axes(sizes, own[0][0].graph.open_axes))
            with suppress(FixedSizeError):
                planned = plan_open(source.open(axes), axes, [planned for _, planned in own], knowledge)
                planned.plan()
                yield planned


def _without_generic_kernels(models: Sequence[Model], plans: Sequence[Planned]) -> Iterator[Layer]:
    """Such layers, as the plans fuse them and as a processor would that has no plan."""
    typed = [model for model in models if not all(has_generic_kernel(node.problem) for node in model.graph.nodes)]
    usual = (model.network(fusions) for model in typed for fusions in model.usual_forms)
    for network in (*(planned.network for planned in plans), *usual):
        built_in = (layer for layer in network.layers if not (layer.problem.falls_back or layer.problem.operator.added))
        yield from (layer for layer in built_in if not has_generic_kernel(layer.problem))


def refuse_fallback(model: Model, refusal: str) -> None:
    if model.graph.head:
        outputs = ", ".join(map(repr, model.graph.head.outputs))
        raise InputError(
            f"{refusal} the head that makes {outputs} in {model.graph.head.framework}; cut it off with --outputs"
        )
    for node in (node for node in model.graph.nodes if node.problem.falls_back):
        runs = node.problem["runs"]
        what = f"layer {node.label or node.name!r} ({', '.join(runs.operators)}), which runs in {runs.framework}"
        raise InputError(f"{refusal} {what}; cut the graph before it with --outputs")


def _add_graph(bundle: BundleWriter, model: Model) -> None:
    graph = model.graph
    constants = {name: bundle.add_array(values) for name, values in graph.constants.items()}
    # With its weights' checksum, by which a running session knows the file from one that has replaced it.
    entry = {"digest": model.digest, "inputs": list(graph.input_shapes.items()), "weights": digest(constants)}
    bundle.manifest.setdefault("models", []).append(entry)
    bundle.manifest[f"graph {model.digest}"] = {"outline": to_outline(graph), "constants": constants}


def _add_program(bundle: BundleWriter, key: ModelKey, planned: Planned) -> None:
    """A plan that calls Python has no program, and is made again from its graph at each start."""
    network, plan = planned.network, planned.plan()
    if not all(launch.is_native for launch in plan.launches):
        return
    flat = flatten(plan, network.constants)
    bundle.manifest[program_entry(key)] = {
        "program": flat.program.to_json(),
        "cores": planned.decisions.cores,
        "features": planned.features,
        "constants": [bundle.add_array(packed.compute(network.constants)) for packed in flat.packed],
        "bytes": sum(values.nbytes for values in network.constants.values()),
        "layers": list(map(astuple, planned_layers(planned))),
        "reentrant": plan.is_reentrant,
        "types": network.types,
        "notes": network.notes,
    }

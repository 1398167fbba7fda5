"""`autotune.load`. The planner and the readers are imported only if they are needed, which a bundle's start is not."""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from autotune.backends.machine import Machine
from autotune.cache import Contents, ModelKey, database
from autotune.cache.bundle import Bundle, reading_bundle
from autotune.errors import InputError
from autotune.locks import delays_forks
from autotune.native.bound import Bound, Placer
from autotune.native.library import DeviceError
from autotune.native.program import Program, from_floats
from autotune.ops import Shape, format_shape
from autotune.paths import PathLike, absolute
from autotune.runtime.builder import Builder
from autotune.runtime.runner import Runner
from autotune.runtime.session import PlannedLayer, Session, open_axes, with_open_axes
from autotune.runtime.sources import Sources
from autotune.selection.plan_keys import machine_for, nearest_keys, plan_key

if TYPE_CHECKING:
    from autotune.graph import Graph
    from autotune.models import InputShapes
    from autotune.planning.model import Model
    from autotune.runtime.factory import SessionFactory


@delays_forks
def load(
    model: "PathLike | Graph | Any",
    cache: PathLike | None = None,
    device: str = "auto",
    threads: int | None = None,
    input_shapes: "InputShapes | None" = None,
    placement: str = "auto",
    *,
    axes: Mapping[str, Any] | None = None,
    example_inputs: Any = None,
    weights: PathLike | None = None,
    outputs: Sequence[str] | None = None,
    precision: str = "fp32",
    shipped: bool = True,
    max_memory: int | str | None = None,
    overlay: PathLike | None = None,
    binaries: bool = True,
    misses: PathLike | None = None,
) -> Session:
    """Make a model ready to run, with the best that the cache knows. Nothing is tuned.

    session = autotune.load("model.onnx", cache="app.atc")
    session = autotune.load("app.atc")  # a bundle that was exported with its weights
    session = autotune.load(module, example_inputs=(x,))  # PyTorch
    outputs = session.run({"x": x})
    """
    if example_inputs is not None or weights is not None:
        from autotune.models.torch_model import with_torch_options

        model = with_torch_options(model, example_inputs, weights)
    sources = sources_for(model, cache, overlay, binaries, outputs)

    def find(contents: Contents) -> Machine:
        return machine_for(device, threads, placement, contents, sources.brings_code).in_precision(precision)

    def factory(contents: Contents, machine: Machine) -> "SessionFactory":
        from autotune.runtime.factory import SessionFactory
        from autotune.selection.lookup import Knowledge

        share = not isinstance(model, str | os.PathLike)  # torch.compile loads its graph again for each size
        knowledge = Knowledge(contents, shipped)
        return SessionFactory(machine, placement, sources, knowledge, max_memory, misses, share)

    def from_bundle(bundle: Bundle, held: dict[str, Any]) -> Session:
        contents = sources.read() if overlay else bundle.contents
        machine, own = find(contents), bundle.contents
        if (
            sources.brings_code
            and not max_memory
            and (contents.plans.rows, contents.pins.rows) == (own.plans.rows, own.pins.rows)
        ):
            with suppress(DeviceError):  # the planner can do without the device
                if session := frozen_session(bundle, held["digest"], machine, placement, sources):
                    return session
        return factory(contents, machine).session(lambda own: own.of_model(bundled_model(bundle, held)))

    if holds_model(model):
        return _of_bundle(sources.cache, input_shapes, from_bundle)
    from autotune.models.open_sizes import with_axes
    from autotune.planning.model_source import ModelSource

    machine = find(contents := sources.read())
    source, input_shapes = ModelSource(model, outputs=outputs), with_axes(model, input_shapes, axes, outputs)
    return factory(contents, machine).session(lambda own: own.of_source(source, input_shapes))


def _of_bundle(path: Path, input_shapes: Any, start: Callable[[Bundle, dict[str, Any]], Session]) -> Session:
    """A bundle that was exported at several sizes serves each of them."""
    with reading_bundle(path) as bundle:
        first, models = start(bundle, held_entry(bundle, input_shapes)), bundle.entry("models")
        graphs = [f"graph {model['digest']}" for model in models if len(models) > 1]
        loaded = list(map(bundle.entry, graphs))  # with the checksums of their weights, which a digest leaves out

    @functools.cache
    @delays_forks
    def at(shapes: tuple[tuple[str, Shape], ...]) -> Session:
        with reading_bundle(path) as bundle:
            if bundle.entry("models") != models or list(map(bundle.entry, graphs)) != loaded:
                raise InputError(f"{path} has been replaced since it was loaded; load it again")
            return start(bundle, held_entry(bundle, dict(shapes)))

    axes = open_axes([{name: tuple(shape) for name, shape in model["inputs"]} for model in models], {})
    return with_open_axes(first, axes, lambda shapes: [at(tuple(shapes.items()))._runner])


def holds_model(model: object) -> bool:
    """Whether what is given as a model is meant as a bundle."""
    if not isinstance(model, str | os.PathLike):
        return False
    if database.is_bundle(path := absolute(model)):
        return True
    if path.suffix == ".atc" and path.is_file():
        with database.reading(path):
            raise InputError(f"{path} holds no model; make a bundle with `autotune cache export --with-weights`")
    return False


def sources_for(
    model: Any, cache: PathLike | None, overlay: PathLike | None, binaries: bool, outputs: Sequence[str] | None
) -> Sources:
    if not holds_model(model):
        return Sources.of(cache, overlay, binaries)
    if outputs:
        raise InputError(f"{model} is a bundle, whose outputs are fixed; give --outputs to `autotune cache export`")
    if cache and absolute(cache) != absolute(model):
        raise InputError(f"{model} is a bundle, and so its own cache; give the other file as the overlay")
    return Sources.of(model, overlay, binaries)


def held_entry(bundle: Bundle, input_shapes: "InputShapes | None") -> dict[str, Any]:
    """The manifest's entry for the model, at the size that is asked for."""
    models: list[dict[str, Any]] = bundle.entry("models")
    if not models:
        raise InputError(f"{bundle.path} holds no weights; give it as the cache, or export it again --with-weights")
    if not input_shapes:
        return models[0]
    from autotune.models.ranges import several_sizes
    from autotune.models.sizes import resolve_shapes

    for model in models:
        shapes = {name: tuple(shape) for name, shape in model["inputs"]}
        if resolve_shapes(shapes, several_sizes(input_shapes)[0]) == shapes:
            return model
    sizes = " or ".join(", ".join(format_shape(shape) for _, shape in model["inputs"]) for model in models)
    raise InputError(f"{bundle.path} holds the model for inputs of {sizes}; for others, load the model's own file")


def bundled_model(bundle: Bundle, held: dict[str, Any]) -> "Model":
    from autotune.graph.outline import from_outline
    from autotune.planning.model import Model

    stored = bundle.entry(f"graph {held['digest']}")
    return Model(
        from_outline(stored["outline"], lambda name: bundle.array(stored["constants"][name])),
        simplified=True,
    )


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
        if key.precision == "fp32" != machine.precision:  # the planner says why
            return None
        if not set(stored.get("features", ())).issubset(machine.cpu.features):
            return None
        is_in_floats = "floats" in stored  # as format 1 counted
        program = from_floats(stored["program"]) if is_in_floats else stored["program"]
        machine, program = options[stored["cores"]], Program.from_json(program)
        builder = Builder(machine, sources)
        if not builder.holds(program):
            return None
        size = program.arena + (4 * stored["floats"] if is_in_floats else stored["bytes"])
        placer = Placer(machine.context(builder.engine(), bool(program.slots)), size)
        arrays = zip(stored["constants"], program.on_device, strict=True)
        constants = [placer.place(bundle.array(names), on_device) for names, on_device in arrays]
        layers = [PlannedLayer(*fields) for fields in stored["layers"]]
        runner = Runner(Bound(program, placer, constants), stored["types"], is_reentrant=stored.get("reentrant", False))
        return Session(runner, layers, stored["types"], stored["notes"])
    return None

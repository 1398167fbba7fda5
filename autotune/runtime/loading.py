"""`autotune.load`. The planner and the readers are imported only if they are needed, which a bundle's start is not."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from autotune.backends.device import CPU, OPENCL
from autotune.backends.machine import Machine
from autotune.backends.native import DeviceError
from autotune.cache import Contents, database
from autotune.cache.bundle import Bundle, reading_bundle
from autotune.errors import InputError, warn
from autotune.ops import format_shape
from autotune.paths import absolute
from autotune.runtime.frozen import frozen_session
from autotune.runtime.plan_keys import machine_for
from autotune.runtime.session import Session
from autotune.runtime.sources import PathLike, Sources

if TYPE_CHECKING:
    from autotune.graph import Graph
    from autotune.models import InputShapes
    from autotune.runtime.planner import Model


def load(
    model: "PathLike | Graph",
    cache: PathLike | None = None,
    device: str = "auto",
    threads: int | None = None,
    input_shapes: "InputShapes | None" = None,
    placement: str = "auto",
    *,
    shipped: bool = True,
    max_memory: int | str | None = None,
    overlay: PathLike | None = None,
    binaries: bool = True,
    misses: PathLike | None = None,
) -> Session:
    """Make a model ready to run, with the best that the cache knows. Nothing is tuned.

    session = autotune.load("model.onnx", cache="app.atc")
    session = autotune.load("app.atc")  # a bundle that was exported with its weights
    outputs = session.run({"x": x})
    """
    options: dict[str, Any] = {"shipped": shipped, "max_memory": max_memory, "misses": misses}
    if not (isinstance(model, str | os.PathLike) and holds_model(absolute(model))):
        from autotune.models import read_model
        from autotune.runtime.planner import Model

        sources = Sources.of(cache, overlay, binaries)
        contents = sources.read()
        machine = machine_for(device, threads, placement, contents, sources.brings_code)
        return _planned(Model(read_model(model, input_shapes)), machine, placement, sources, contents, **options)

    if cache and absolute(cache) != absolute(model):
        raise InputError(f"{model} is a bundle, and so its own cache; give the other file as the overlay")
    sources = Sources.of(model, overlay, binaries)
    with reading_bundle(sources.cache) as bundle:
        held = bundled_model(bundle, input_shapes)
        contents = sources.read() if overlay else bundle.contents
        machine = machine_for(device, threads, placement, contents, sources.brings_code)
        unchanged = (contents.plans.rows, contents.pins.rows) == (bundle.contents.plans.rows, bundle.contents.pins.rows)
        try:
            if sources.brings_code and unchanged and not max_memory:
                return frozen_session(bundle, held["digest"], machine, placement, sources) or _replanned(
                    bundle, held, machine, placement, sources, contents, **options
                )
        except DeviceError:
            pass  # the planner can do without the device
        return _replanned(bundle, held, machine, placement, sources, contents, **options)


def holds_model(path: Path) -> bool:
    """Whether a file that is given as a model is meant as a bundle."""
    if database.is_bundle(path):
        return True
    if path.suffix == ".atc" and path.is_file():
        with database.reading(path):
            raise InputError(f"{path} holds no model; make a bundle with `autotune cache export --with-weights`")
    return False


def bundled_model(bundle: Bundle, input_shapes: "InputShapes | None") -> dict[str, Any]:
    """The manifest's entry for the model, at the size that is asked for."""
    models: list[dict[str, Any]] = bundle.entry("models")
    if not models:
        raise InputError(f"{bundle.path} holds no weights; give it as the cache, or export it again --with-weights")
    if not input_shapes:
        return models[0]
    from autotune.models.sizes import resolve_shapes

    for model in models:
        shapes = {name: tuple(shape) for name, shape in model["inputs"]}
        if resolve_shapes(shapes, input_shapes) == shapes:
            return model
    sizes = " or ".join(", ".join(format_shape(shape) for _, shape in model["inputs"]) for model in models)
    raise InputError(f"{bundle.path} holds the model for inputs of {sizes}; for others, load the model's own file")


def _replanned(bundle: Bundle, held: dict[str, Any], *arguments: Any, **options: Any) -> Session:
    from autotune.runtime.planner import Model

    return _planned(Model(bundled_graph(bundle, held), simplified=True), *arguments, **options)


def bundled_graph(bundle: Bundle, held: dict[str, Any]) -> "Graph":
    from autotune.graph.outline import from_outline

    stored = bundle.entry(f"graph {held['digest']}")
    return from_outline(stored["outline"], lambda name: bundle.array(stored["constants"][name]))


def _planned(
    model: "Model",
    machine: Machine,
    side: str,
    sources: Sources,
    contents: Contents,
    *,
    shipped: bool,
    max_memory: int | str | None,
    misses: PathLike | None,
) -> Session:
    from autotune.runtime.coverage import log_misses
    from autotune.runtime.footprint import fit_memory, parse_size
    from autotune.runtime.knowledge import Knowledge
    from autotune.runtime.planner import decide
    from autotune.runtime.starting import start

    knowledge = Knowledge(contents, shipped)

    def session(side: str) -> Session:
        planned = decide(model, machine, side, knowledge)
        log_misses(planned, knowledge, misses)
        return start(planned if max_memory is None else fit_memory(planned, parse_size(max_memory), knowledge), sources)

    try:
        return session(side)
    except DeviceError as error:
        if side == OPENCL or not machine.opencl:
            raise
        warn(f"the model runs on the CPU, since {machine.opencl.name} refused its plan: {str(error).splitlines()[0]}")
        return session(CPU)

"""`autotune.load`. The planner and the readers are imported only if they are needed, which a bundle's start is not."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from autotune.backends.machine import Machine
from autotune.cache import Contents, database
from autotune.errors import InputError
from autotune.locks import delays_forks
from autotune.paths import PathLike, absolute
from autotune.runtime.bundled import BundleLoader
from autotune.runtime.session import Session
from autotune.runtime.sources import Sources
from autotune.selection.plan_keys import machine_for

if TYPE_CHECKING:
    from autotune.graph import Graph
    from autotune.models import InputShapes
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
        from autotune.planning.model_source import Reading
        from autotune.runtime.factory import SessionFactory
        from autotune.selection.lookup import Knowledge

        is_in_memory = not isinstance(model, str | os.PathLike)
        share = is_in_memory and not isinstance(model, Reading)
        knowledge = Knowledge(contents, shipped)
        return SessionFactory(machine, placement, sources, knowledge, max_memory, misses, share, is_in_memory)

    if holds_model(model):
        return BundleLoader(sources, placement, find, factory, not max_memory).load(input_shapes, axes)
    from autotune.models.open_sizes import with_axes
    from autotune.planning.model_source import ModelSource, Reading

    machine = find(contents := sources.read())
    if isinstance(model, Reading):
        return factory(contents, machine).session(lambda own: own.of_reading(model))
    source, input_shapes = ModelSource(model, outputs=outputs), with_axes(model, input_shapes, axes, outputs)
    return factory(contents, machine).session(lambda own: own.of_source(source, input_shapes))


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

"""Starts a session of a bundle with weights: from a stored program where one suits, without importing the planner."""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from autotune.backends.cpu.compiler import NoCompilerError, require_compiler
from autotune.backends.machine import Machine
from autotune.cache import Contents, ModelKey
from autotune.cache.bundle import Bundle, reading_bundle
from autotune.errors import InputError
from autotune.locks import delays_forks
from autotune.native.bound import Bound, Memory, Placer
from autotune.native.library import DeviceError
from autotune.native.open_bound import OpenBound
from autotune.native.program import Program, from_floats
from autotune.ops import Shape, format_shape
from autotune.ops.dims import axes_of
from autotune.runtime.builder import Builder
from autotune.runtime.driver_check import AGREES, DriverCheck, has_new_driver
from autotune.runtime.runner import Runner
from autotune.runtime.session import PlannedLayer, Session, Shapes, open_axes, with_open_axes
from autotune.runtime.sources import Sources
from autotune.selection.plan_keys import nearest_keys, plan_key

if TYPE_CHECKING:
    from autotune.models import InputShapes
    from autotune.planning.bundled_source import BundledSource
    from autotune.runtime.factory import SessionFactory

OPEN = "open"
"""The manifest's entry for a model with open sizes, and what stands for its digest in the keys of its programs."""


def program_entry(key: ModelKey) -> str:
    """Its name in the manifest."""
    return " ".join(map(str, ("program", *key)))


def shapes_of(inputs: Iterable[tuple[str, Iterable[int]]]) -> Shapes:
    return {name: tuple(shape) for name, shape in inputs}


def held_entry(bundle: Bundle, input_shapes: "InputShapes | None") -> dict[str, Any]:
    """The manifest's entry for the model, at the size that is asked for."""
    models: list[dict[str, Any]] = bundle.entry("models")
    if not models and bundle.entry(OPEN):
        raise InputError(f"the sizes of the model in {bundle.path} depend on the data; give the model's own file")
    if not models:
        raise InputError(f"{bundle.path} holds no weights; give it as the cache, or export it again --with-weights")
    if not input_shapes:
        return models[0]
    from autotune.models.ranges import several_sizes
    from autotune.models.sizes import resolve_shapes

    for model in models:
        if resolve_shapes(shapes := shapes_of(model["inputs"]), several_sizes(input_shapes)[0]) == shapes:
            return model
    sizes = " or ".join(", ".join(format_shape(shape) for _, shape in model["inputs"]) for model in models)
    raise InputError(f"{bundle.path} holds the model for inputs of {sizes}; for others, load the model's own file")


def _identity(bundle: Bundle) -> object:
    """With the checksums of the weights, which a digest leaves out."""
    models = bundle.entry("models") or []
    graphs = [bundle.entry(f"graph {model['digest']}") for model in models if "weights" not in model and models[1:]]
    return models, graphs, bundle.entry(OPEN)


@dataclass
class BundleLoader:
    sources: Sources
    side: str
    find: Callable[[Contents], Machine]
    factory: Callable[[Contents, Machine], "SessionFactory"]
    takes_programs: bool
    _loaded: object = None
    _placed: dict[object, Memory] = field(default_factory=dict)

    @contextmanager
    def _reading(self) -> Iterator[Bundle]:
        """A size that comes later needs the file again."""
        with reading_bundle(path := self.sources.cache) as bundle:
            if self._loaded not in (None, identity := _identity(bundle)):
                raise InputError(f"{path} has been replaced since it was loaded; load it again")
            self._loaded = identity
            yield bundle

    def load(self, input_shapes: Any, axes: Any) -> Session:
        with self._reading() as bundle:
            self._contents = self.sources.read() if self.sources.overlay else bundle.contents
            self._machine = self.find(self._contents)
            if held := bundle.entry(OPEN):
                return self._of_open(bundle, held, input_shapes, axes)
            first, models = self._fixed(bundle, held_entry(bundle, input_shapes)), bundle.entry("models")

        @functools.cache
        @delays_forks
        def at(shapes: tuple[tuple[str, Shape], ...]) -> Runner:
            with self._reading() as bundle:
                return self._fixed(bundle, held_entry(bundle, dict(shapes)))._runner

        free = open_axes([shapes_of(model["inputs"]) for model in models], {})
        return with_open_axes(first, free, lambda shapes: [at(tuple(shapes.items()))])

    def _fixed(self, bundle: Bundle, held: Mapping[str, Any]) -> Session:
        if found := self._stored(bundle, held["digest"], bundle.contents.plans):
            runner, stored = found
            layers = [PlannedLayer(*row) for row in stored["layers"]]
            return Session(runner, layers, stored["types"], stored["notes"], None, stored.get("states"))
        from autotune.planning.bundled_source import bundled_model

        return self._planner().session(lambda own: own.of_model(bundled_model(bundle, held["digest"])))

    def _planner(self) -> "SessionFactory":
        return self.factory(self._contents, self._machine)

    def _of_open(self, bundle: Bundle, held: Mapping[str, Any], input_shapes: Any, axes: Any) -> Session:
        keys, free = [ModelKey(*key) for key in held["programs"]], shapes_of(held["open_axes"])

        @functools.cache
        def source() -> "BundledSource":
            from autotune.planning.bundled_source import BundledSource

            return BundledSource(self._reading, held)

        @functools.cache
        @delays_forks
        def stored() -> tuple[Runner, dict[str, Any]] | None:
            with self._reading() as bundle:
                return self._stored(bundle, OPEN, keys)

        first = shapes_of(held["sizes"][0]["inputs"])
        shapes = source().asked_for(input_shapes, axes) if input_shapes or axes else first
        starts_fixed = held["starts_fixed"] and shapes == first
        ready = self._fixed(bundle, held["sizes"][0]) if starts_fixed else self._stored_open(bundle, keys, shapes)
        session = ready or self._planned_open(source(), shapes)

        @functools.cache
        @delays_forks
        def planned() -> Callable[[Shapes], Iterable[Runner]]:
            return self._planner().other_sizes(ready, source(), free, []) if ready else session._others

        def others(shapes: Shapes) -> Iterator[Runner]:
            if starts_fixed and (found := stored()) and found[0].serves(list(shapes.values())):
                yield found[0]
            delays_forks(source)().check(shapes)
            yield from planned()(shapes)

        return with_open_axes(copy.copy(session), free, others)  # with no cycle, its memory goes when it does

    def _planned_open(self, source: "BundledSource", shapes: Shapes) -> Session:
        from autotune.models.axes import OpenShapes

        return self._planner().session(lambda own: own.of_open(source, OpenShapes(), [shapes, *source.sizes_held]))

    def _stored_open(self, bundle: Bundle, keys: Iterable[ModelKey], shapes: Shapes) -> Session | None:
        """At a size whose layers the bundle lists."""
        if not (found := self._stored(bundle, OPEN, keys, shapes)):
            return None
        (runner, stored), program = found, found[0].bound.program
        layers = [PlannedLayer(*row) for row in stored["layers"][str(list(shapes.values()))]]
        if "borrowed" in stored:
            layers = [replace(layer, origin="near-device") for layer in layers]
        values = axes_of([program.inputs[name].shape for name in shapes], list(shapes.values()))
        return Session(runner, layers, stored["types"], stored["notes"], values, stored.get("states"))

    def _stored(
        self, bundle: Bundle, model: str, keys: Iterable[ModelKey], shapes: Shapes | None = None
    ) -> tuple[Runner, dict[str, Any]] | None:
        """None unless the bundle has a program for this very machine, and all its code for today's driver. Where no
        other can be compiled, a program with open sizes also serves any processor with its instructions."""
        contents, own, machine = self._contents, bundle.contents, self._machine
        is_as_bundled = (contents.plans.rows, contents.pins.rows) == (own.plans.rows, own.pins.rows)
        if not (self.takes_programs and is_as_bundled and self.sources.brings_code):
            return None
        for key in nearest_keys(keys, plan_key(model, machine, self.side), machine, own)[:1]:
            stored, options = bundle.entry(program_entry(key)), {m.cpu.core_set: m for m in machine.core_sets()}
            if not stored or not set(stored.get("features", ())).issubset(machine.cpu.features):
                return None
            if shapes and str(list(shapes.values())) not in stored["layers"]:
                return None
            if key.precision == "fp32" != machine.precision:  # the planner says why
                return None
            if not key.machine.startswith(machine.cpu.key) or stored["cores"] not in options:
                if model != OPEN or _has_compiler():
                    return None
                stored |= {"borrowed": True, "cores": next(iter(options))}
            with suppress(DeviceError):  # the planner can do without the device
                if runner := self._runner(bundle, stored, options[stored["cores"]]):
                    return runner, stored
        return None

    def _runner(self, bundle: Bundle, stored: Mapping[str, Any], machine: Machine) -> Runner | None:
        is_in_floats = "floats" in stored  # as format 1 counted
        program = Program.from_json(from_floats(stored["program"]) if is_in_floats else stored["program"])
        builder, is_reentrant = Builder(machine, self.sources), stored.get("reentrant", False)
        if not builder.holds(program):
            return None
        check = DriverCheck.of(program, builder, self.sources, is_new=has_new_driver(machine, self._contents))
        if check and check.verdict != AGREES:
            return None
        size = (0 if program.opening else program.arena) + (4 * stored["floats"] if is_in_floats else stored["bytes"])
        placer, constants = Placer(machine.context(builder.engine(), bool(program.slots)), size), []
        for constant, on_device in zip(stored["constants"], program.on_device, strict=True):
            placed = self._placed if is_reentrant else {}  # in older bundles one of them may be a workspace
            if (key := (on_device, str(constant))) not in placed:
                placed[key] = placer.place(bundle.constant(constant), on_device)
            constants.append(placed[key])
        bound = OpenBound(program, placer.context, constants) if program.opening else Bound(program, placer, constants)
        return Runner(bound, stored["types"], is_reentrant=is_reentrant)


def _has_compiler() -> bool:
    with suppress(NoCompilerError):
        return bool(require_compiler())
    return False

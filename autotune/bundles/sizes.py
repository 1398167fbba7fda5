"""The sizes at which a command takes a model: those that are given, or else those that a cache has tuned."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from autotune.cache import Contents
from autotune.errors import InputError
from autotune.models.axes import OpenShapes
from autotune.models.sizes import OpenSizesError
from autotune.ops.dims import FixedSizeError
from autotune.ops.shapes import volume
from autotune.planning.anchors import tuned_shapes, tuned_sizes
from autotune.planning.model import Model
from autotune.planning.model_source import ModelSource
from autotune.runtime.session import Shapes, open_axes


@dataclass(frozen=True)
class Sized:
    source: ModelSource
    models: Sequence[Model]
    """At each size, as a tune reads it."""
    were_given: bool
    reads_sizes: bool
    """Whether one of its sizes depends on the data. Then `models` do its work, and do not give its answers."""
    is_open: bool
    """Whether it is to serve every size."""
    starts_fixed: bool
    """Whether `load` would begin with the plan for its one size, which is the fastest."""

    @property
    def sizes(self) -> list[Shapes]:
        return [model.graph.input_shapes for model in self.models]

    def with_tuned(self, contents: Contents) -> "Sized":
        """Also at the other sizes that the cache has, whose kernels a plan for all sizes takes."""
        graph, free = self.models[0].graph, open_axes(self.sizes, self.models[0].graph.open_axes)
        models = {model.digest: model for model in self.models}
        for tuned in tuned_sizes(graph, free, contents) if self.is_open else ():
            with suppress(InputError):  # another model may have the same layers
                if tuned.digest not in models and (own := self.source.to_tune(tuned.graph.input_shapes)):
                    models |= {own.digest: own} if own.digest == tuned.digest else {}
        return replace(self, models=list(models.values()), starts_fixed=self.starts_fixed and len(models) == 1)

    def open(self, earlier: Model | None, *, is_native: bool) -> tuple[Model, OpenShapes]:
        """Planning adds to the guards, so each plan needs a reading of its own. It takes an `earlier` one's weights."""
        axes = OpenShapes(max(self.sizes, key=volume), open_axes=open_axes(self.sizes, self.models[0].graph.open_axes))
        model = self.source.open(axes)
        if is_native and (model.graph.head or any(node.problem.falls_back for node in model.graph.nodes)):
            raise FixedSizeError("at open sizes some of it runs in another framework")
        model.graph.constants.update(earlier.graph.constants if earlier else {})
        return model, axes


def read_sized(name: Any, input_shapes: Any, outputs: Sequence[str], contents: Contents) -> Sized:
    source, has_size = ModelSource(name, outputs=outputs), True
    try:
        read = source.sizes(input_shapes)
    except OpenSizesError:
        if input_shapes:
            raise
        with suppress(FixedSizeError):
            source.open(axes := OpenShapes(guesses=list(tuned_shapes(contents).values())))
        read, has_size = [source(axes.typical_shapes)], False
    models = [source.to_tune(model.graph.input_shapes) if model.graph.head else model for model in read]
    reads_sizes = bool(read[0].graph.head) and not any(model.graph.head for model in models)
    is_open = len(models) > 1 or reads_sizes or (not input_shapes and any(models[0].graph.open_axes.values()))
    starts_fixed = has_size and len(models) == 1 and not reads_sizes
    sized = Sized(source, models, bool(input_shapes), reads_sizes, is_open, starts_fixed)
    if input_shapes:
        return sized
    sized = sized.with_tuned(contents)
    is_tuned = any(key.model == models[0].digest for key in contents.plans)  # else its size was only a guess
    return sized if starts_fixed or is_tuned else replace(sized, models=sized.models[1:] or models)

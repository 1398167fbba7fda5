"""Finds a model's plans in a cache of format 1. The first release read some files into other graphs, with their
integers in fp32 for one, so its digests need not be today's."""

import itertools
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher

from autotune.cache import Contents
from autotune.cache.contents import row_key
from autotune.cache.records import NO_SITE
from autotune.errors import InputError
from autotune.graph import Graph
from autotune.graph.outline import from_outline, input_lines, to_outline
from autotune.planning.model import Model


def with_inherited(contents: Contents, *models: Model) -> Contents:
    """With such plans under these models' own digests too. The layers that both graphs have keep their picks."""
    positional = [key for key in contents.plans if f"\t{NO_SITE}\t" in contents.plans.rows[row_key(key)]]
    for model, key in itertools.product([m for m in models if (m.digest,) not in contents.graphs.rows], positional):
        own, stored = key._replace(model=model.digest), contents.plans.get(key)
        earlier = _earlier_reading(model, contents.graphs.get(key.model))
        if not stored or not earlier:
            continue
        old, new = (reading.network(reading.fusions_of(stored)) for reading in (earlier, model))
        if len(old.layers) == len(stored.layers):
            before, after = ([layer.problem.text for layer in network.layers] for network in (old, new))
            blocks = SequenceMatcher(None, before, after, autojunk=False).get_matching_blocks()
            sites = {a + step: new.kernel_sites[b + step] for a, b, size in blocks for step in range(size)}
            layers = tuple(replace(stored.layers[place], site=site) for place, site in sites.items())
            kept = tuple(index for index, place in enumerate(sites) if place in stored.in_fp32)
            contents = contents.copy()
            contents.plans[own] = replace(stored, layers=layers, in_fp32=kept)
            contents.jobs.update({own: job} if (job := contents.jobs.get(key)) else {})
            contents.graphs[model.digest] = to_outline(model.graph)
    return contents


def _earlier_reading(model: Model, outline: list[str] | None) -> Model | None:
    """The outline's model, if it has the same inputs, outputs and products."""

    def frame(graph: Graph) -> object:
        return graph.input_shapes, graph.output_shapes, [a.problem.bare.text for a in graph.nodes if a.problem.flops]

    with suppress(InputError):
        if outline and outline[1 : 1 + len(model.graph.inputs)] == input_lines(model.graph):  # reading it takes a while
            return (
                Model(graph, simplified=True) if frame(graph := from_outline(outline)) == frame(model.graph) else None
            )
    return None

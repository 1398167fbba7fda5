"""Rewrites that keep a graph's results and make it cheaper to run. Each matches a pattern, never a model."""

from collections.abc import Collection

from autotune.graph.editor import Rule, pruned, rewrite, without_repeats
from autotune.graph.graph import Graph
from autotune.graph.rewrites import activations, affine, canonical, norms, regions, tails, views
from autotune.graph.rewrites.bands import in_bands
from autotune.graph.rewrites.shuffles import without_shuffles
from autotune.graph.rewrites.siblings import with_siblings_joined

_REGIONS: dict[str, Rule] = {"depthwise_branches": regions.depthwise_branches, "preactivation": regions.preactivation}
BANDS, SHUFFLES, SIBLINGS = "bands", "shuffles", "siblings"
OPTIONAL = (*_REGIONS, SHUFFLES, SIBLINGS, BANDS)
"""Fusions that are not a gain on every device. A tune measures the model with and without each."""


def simplify(graph: Graph) -> Graph:
    """The rewrites that always pay."""
    graph = rewrite(without_repeats(pruned(graph)), canonical.RULES)
    return rewrite(
        graph, (*canonical.RULES, *activations.RULES, *norms.RULES, *affine.RULES, *views.RULES, *regions.RULES)
    )


def fuse(graph: Graph, declined: Collection[str] = ()) -> Graph:
    """Fuse a simplified graph's regions, but for the `declined` kinds, and then its elementwise tails."""
    graph = rewrite(graph, [rule for name, rule in _REGIONS.items() if name not in declined])
    graph = rewrite(graph if SHUFFLES in declined else without_shuffles(graph), tails.RULES)
    graph = graph if SIBLINGS in declined else with_siblings_joined(graph)
    return graph if BANDS in declined else in_bands(graph)

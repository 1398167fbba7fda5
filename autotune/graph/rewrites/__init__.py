"""Rewrites that make a graph cheaper to run. Each matches a pattern, never a model, and all keep one rule:

A rewrite may change how a value is rounded, by a few last bits of its terms, and only where those decide nothing.

So it leaves alone the arithmetic that a cast, a comparison or a pole depends on (`Editor.exact`), and it combines only
constants of ordinary size, which neither overflow nor swallow a value. `graph.exactness` has both tests.
"""

from functools import partial

from autotune.graph.editor import for_any_type, pruned, rewrite, without_repeats
from autotune.graph.graph import Graph
from autotune.graph.rewrites import (
    activations,
    affine,
    branches,
    canonical,
    columns,
    norms,
    open_sizes,
    regions,
    tails,
    views,
)
from autotune.graph.rewrites.attention import attention
from autotune.graph.rewrites.bands import in_bands
from autotune.graph.rewrites.ends import in_callers_layout
from autotune.graph.rewrites.narrow_weights import with_narrow_weights
from autotune.graph.rewrites.quantisation import in_integers
from autotune.graph.rewrites.rotary import rotary
from autotune.graph.rewrites.shuffles import without_shuffles
from autotune.graph.rewrites.siblings import with_siblings_joined
from autotune.graph.sites import COLUMNS, ENDS, RESIDUAL_BANDS, Chooser, Fusions

BANDS, BRANCHES, SHUFFLES, SIBLINGS = "bands", "depthwise_branches", "shuffles", "siblings"
ATTENTION, PREACTIVATION, ROTARY = "attention", "preactivation", "rotary"
IN_BANDS = BANDS, RESIDUAL_BANDS
_REGIONS = {BRANCHES: branches.of_floats, PREACTIVATION: regions.preactivation, ATTENTION: attention, ROTARY: rotary}
OPTIONAL = (*_REGIONS, SHUFFLES, SIBLINGS, *IN_BANDS, ENDS)
"""The kinds of fusion that are not a gain on every device. Each offers its sites, and a tune decides them."""
LAYER_BY_LAYER = Fusions((*IN_BANDS, SHUFFLES, SIBLINGS))
"""No layer is cut into bands or runs, or joined to its siblings: the model as `inspect` lists it."""
_SIMPLIFYING = (*canonical.RULES, *activations.RULES, *norms.RULES, *affine.RULES, *views.RULES, *regions.RULES)


def simplify(graph: Graph) -> Graph:
    """The rewrites that always pay. A model's digest is of the result, so a new one here hides its stored plans."""
    graph = without_repeats(in_integers(with_narrow_weights(pruned(graph))))
    graph = rewrite(graph, (*canonical.RULES, affine.scales_of_sums))
    return rewrite(graph, _SIMPLIFYING)


def fuse(graph: Graph, chooser: Chooser | None = None) -> Graph:
    """Fuse a simplified graph's elementwise tails, and the sites that the chooser takes: with none, all of them."""
    fuses = (chooser or Chooser(Fusions())).fuses
    spreading = (columns.wide_filter, columns.line_of_one_channel)
    if (spread := rewrite(graph, [partial(rule, offer=partial(fuses, COLUMNS)) for rule in spreading])) is not graph:
        graph = rewrite(spread, _SIMPLIFYING)
    offered = [partial(rule, partial(fuses, kind)) for kind, rule in _REGIONS.items()]
    graph = rewrite(graph, (*offered, *open_sizes.RULES, canonical.chained_reshapes, canonical.identity))
    rounded_branches = for_any_type(partial(branches.of_bytes, partial(fuses, BRANCHES)))
    graph = rewrite(without_shuffles(graph, partial(fuses, SHUFFLES)), (*tails.RULES, rounded_branches))
    graph = rewrite(graph, [for_any_type(partial(regions.preactivation_of_bytes, partial(fuses, PREACTIVATION)))])
    graph = with_siblings_joined(graph, partial(fuses, SIBLINGS))
    graph = in_bands(graph, partial(fuses, BANDS), partial(fuses, RESIDUAL_BANDS))
    return in_callers_layout(graph, partial(fuses, ENDS))

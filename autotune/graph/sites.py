"""Sites: the places in a model where there is a choice, named so that a decision outlives changes elsewhere.

An id is `kind.digest.ordinal`. The digest is of the local subgraph's problems and wiring, and of no name, weight or
position. The ordinal counts equal subgraphs in the order in which they run, so each can have its own decision.
"""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from autotune.graph.graph import Node

FUSED, SEPARATE = "fused", "separate"
FORMAT = "format"
"""The kind of site whose alternatives are number formats."""
COLUMNS, RESIDUAL_BANDS, ENDS = LATER_KINDS = "columns", "residual_bands", "ends"
"""In the order of their rewrites. A plan of format 1 has the layers that they would replace."""
T = TypeVar("T")

Offer = Callable[[Sequence[Node]], bool]
"""A rewrite offers the nodes that it could fuse, and hears whether to."""


@dataclass(frozen=True)
class Site:
    id: str
    alternatives: tuple[str, ...]
    labels: frozenset[str] = field(default=frozenset(), compare=False)
    """The names that its layers may have, under any alternative."""


def kind_of(site: str) -> str:
    return site.partition(".")[0]


def agreed(decisions: Iterable[Mapping[str, T]]) -> dict[str, T]:
    """What still holds in a model that has changed. Equal subgraphs may have come, gone or moved, so ordinals no longer
    tell them apart, and a decision counts only if all of them had it."""
    pairs, equal = [pair for decided in decisions for pair in decided.items()], defaultdict(list)
    for site, choice in pairs:
        equal[site.rpartition(".")[0]].append(choice)
    return {site: choice for site, choice in pairs if all(other == choice for other in equal[site.rpartition(".")[0]])}


def site_id(kind: str, subgraph: str, ordinal: int) -> str:
    return f"{kind}.{hashlib.sha256(subgraph.encode()).hexdigest()[:12]}.{ordinal}"


@dataclass(frozen=True, order=True)
class Fusions:
    """The alternative at each site of the optional fusions, and at each site of a number format."""

    declined: tuple[str, ...] = ()
    """The kinds whose sites stay separate unless `exceptions` names them, as at a size that was not tuned."""
    exceptions: tuple[tuple[str, str], ...] = ()
    """Ids and their alternatives."""

    @staticmethod
    def of(declined: Iterable[str], decided: Mapping[str, str]) -> "Fusions":
        """Equal decisions give equal values, however many of the usual ones are spelled out."""
        usual = Fusions(tuple(sorted(declined)))
        exceptions = sorted((site, choice) for site, choice in decided.items() if choice != usual.usual(site))
        return Fusions(usual.declined, tuple(exceptions))

    def usual(self, site: str) -> str:
        return "fp32" if (kind := kind_of(site)) == FORMAT else SEPARATE if kind in self.declined else FUSED

    @property
    def formats(self) -> dict[str, str]:
        """Those other than fp32."""
        return {site: choice for site, choice in self.exceptions if kind_of(site) == FORMAT}

    def with_formats(self, formats: Mapping[str, str]) -> "Fusions":
        """In place of those that it has."""
        return Fusions.of(self.declined, {**{s: c for s, c in self.exceptions if kind_of(s) != FORMAT}, **formats})

    @property
    def wide(self) -> "Fusions":
        return self.with_formats({})

    def flipped(self, kind: str) -> "Fusions":
        """With every site of this kind at the alternative that is not its usual one."""
        return Fusions.of({*self.declined} ^ {kind}, {s: choice for s, choice in self.exceptions if kind_of(s) != kind})


class Chooser:
    """Answers the offers of one graph's rewrites, and keeps what it answered."""

    def __init__(self, fusions: Fusions) -> None:
        self._fusions, self._exceptions = fusions, dict(fusions.exceptions)
        self._counts: Counter[tuple[str, str]] = Counter()
        self._offered: dict[tuple[str, str], Site] = {}
        """By kind and last node: a rule offers the same nodes again in each pass over the graph."""
        self.chosen: dict[Site, str] = {}

    def fuses(self, kind: str, nodes: Sequence[Node]) -> bool:
        if not (site := self._offered.get((kind, nodes[-1].name))):
            numbers = {node.name: number for number, node in enumerate(nodes)}
            subgraph = str(
                [(node.problem.typical.text, [numbers.get(tensor) for tensor in node.inputs]) for node in nodes]
            )
            labels = frozenset(node.label or node.name for node in nodes)
            site = Site(site_id(kind, subgraph, self._counts[kind, subgraph]), (FUSED, SEPARATE), labels)
            self._counts[kind, subgraph] += 1
            self._offered[kind, nodes[-1].name] = site
            choice = self._exceptions.get(site.id, "")
            self.chosen[site] = choice if choice in site.alternatives else self._fusions.usual(site.id)
        return self.chosen[site] == FUSED

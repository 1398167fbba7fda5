"""What ran where, for each graph that Dynamo has handed over."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from autotune.ops import Shape
from autotune.ops.dims import QUOTE
from autotune.planning.coverage import Coverage, in_words
from autotune.runtime.session import Session

KEPT_GRAPHS = 1024
_SHOWN_INPUTS = 4


@dataclass(frozen=True)
class PlanRecord:
    inputs: str
    """Their shapes, with the names of the axes that are open."""
    layers: tuple[tuple[str, int], ...]
    """How many run on each backend. Those that have no kernel are left out."""
    tuned: int
    """How many of those have a measured kernel, whether or not it was searched."""
    notes: tuple[str, ...]
    """They name the operators that torch runs."""
    coverage: Coverage = field(default_factory=dict, hash=False)
    """The layers that were searched, those with only a timed default, and the others, as a tune reports them."""

    @staticmethod
    def of(session: Session, names: Sequence[str], shapes: Sequence[Shape], coverage: Coverage) -> "PlanRecord":
        texts = [f"{name} {list(shape)}".replace(QUOTE, "") for name, shape in zip(names, shapes, strict=True)]
        more = f" and {len(texts) - _SHOWN_INPUTS} more" * (len(texts) > _SHOWN_INPUTS)
        ours = [layer for layer in session.layers if layer.op != "fallback"]
        layers, tuned = Counter(layer.backend for layer in ours), sum(layer.origin == "exact" for layer in ours)
        inputs = ", ".join(texts[:_SHOWN_INPUTS]) + more
        return PlanRecord(inputs, tuple(layers.items()), tuned, tuple(session.notes), coverage)


@dataclass
class GraphRecord:
    name: str
    plans: Counter[PlanRecord] = field(default_factory=Counter)
    """The calls that each has run."""
    in_torch: Counter[str] = field(default_factory=Counter)
    """The calls that torch has run whole, by their reason."""
    notes: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        lines = [self.name, *(f"  {note}" for note in self.notes)]
        for plan, calls in self.plans.items():
            layers = " and ".join(f"{count} on {backend}" for backend, count in plan.layers) or "none"
            lines += [f"  {_calls(calls)} by a plan for {plan.inputs}", f"    our layers: {layers}"]
            lines += [f"    {note}" for note in (in_words(plan.coverage), *plan.notes)]
        return "\n".join(lines + [f"  {_calls(calls)} in torch: {why}" for why, calls in self.in_torch.items()])


class Report(list[GraphRecord]):
    def __str__(self) -> str:
        return "\n".join(map(str, self)) or "torch.compile has given autotune no graph"


_records = deque[GraphRecord](maxlen=KEPT_GRAPHS)


def _calls(count: int) -> str:
    return f"{count} call{'s' * (count != 1)}"


def new_record(name: str) -> GraphRecord:
    _records.append(record := GraphRecord(name))
    return record


def compile_report() -> Report:
    """What `torch.compile(backend="autotune")` has run so far in this process, where, and why there.

    print(autotune.compile_report())
    """
    return Report(_records)

"""Cases for the kernels that `--kernel` names: shapes that their constraints admit, and no other family."""

from collections.abc import Sequence

from autotune.custom.family import AddedFamily
from autotune.custom.source_family import SourceFamily
from autotune.ops import Problem, make_problem
from autotune.ops.catalogue import problem_for
from autotune.verification.suite import Generator, Settings, one_of
from autotune.verification.suites.layers import LayerSuite
from autotune.verification.suites.shapes import draw_shape, like


class AddedSuite(LayerSuite):
    def __init__(self, example: Problem, families: Sequence[AddedFamily]) -> None:
        super().__init__(example.operator)
        self._example, self.families = example.shape_text, tuple(families)

    def fixed(self) -> dict[str, Settings]:
        return {"FIX01": {"seed": 1, "shape": self._example}}

    def _any_shape(self, generator: Generator) -> str:
        """A kernel's file names sizes of its own, even for a built-in operator."""
        family = one_of(generator, *self.families)
        if not isinstance(family, SourceFamily) or not family.signature:
            return draw_shape(self.operator, generator)
        (sizes,) = like([tuple(family.example_sizes.values())], generator)
        if family.defines:
            return make_problem(self.op, sizes).shape_text
        operands = family.signature.shapes(dict(zip(family.example_sizes, sizes, strict=True)))[:-1]
        return problem_for(self.op, operands, {}).shape_text

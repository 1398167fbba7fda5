"""What the kernels of both backends are told of a product with packed weights."""

from typing import Any

import numpy as np

from autotune.families.spec import KernelSpec
from autotune.ops import Array, Problem
from autotune.ops.dtypes import UINT32


def _panels(rows: Array, width: int) -> Array:
    """(outputs, depth) as (panel, depth, width), with zeros after the last output."""
    whole, rest = divmod(len(rows), width)
    panels = np.zeros((whole + bool(rest), rows.shape[1], width), rows.dtype)
    panels[:whole] = rows[: whole * width].reshape(whole, width, rows.shape[1]).swapaxes(1, 2)
    panels[whole:, :, :rest] = rows[whole * width :].T
    return panels


def _words(codes: Array, width: int) -> Array:
    return _panels(np.ascontiguousarray(codes).reshape(len(codes), -1).view("<u4"), width)


class NbitsProduct:
    operators: tuple[str, ...] = ("matmul_nbits",)
    has_generic_kernels = False

    def tile_room(self, problem: Problem, config: Any) -> int:
        return problem.result[0]

    def weight_floats(self, problem: Problem, config: Any) -> Any:
        sizes = (np.prod(problem.operands[index]) * problem.dtypes[index].bytes for index in problem.weights)
        return int(sum(sizes)) // 4

    def describe_operands(self, spec: KernelSpec, width: int, *, start: bool) -> None:
        """`width` is the outputs in one panel."""
        problem = spec.problem
        x, codes, scales, *zeros = spec.layer.operands[: len(problem.own_operands)]
        spec.read("x", x, (0,), (1,))
        spec.pack("w", _words, codes, width, dtype=UINT32)
        for name, view in zip(("scales", "zeros"), (scales, *zeros), strict=False):
            spec.pack(name, _panels, view, width, unit=1)
        spec.fix(BITS=problem["bits"], SPAN=problem["block"], HAS_ZEROS=bool(zeros))
        spec.sizes(PIXELS=x.shape[0], K=x.shape[1], N=codes.shape[0])
        spec.write((0,), (1,), start=start)
